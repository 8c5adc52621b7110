//! The leader's side of a pop: shares a fetch out among the shards that this node leads, and tells the home nodes that
//! wait when there is more.
//!
//! It sees no shard's memory. Each shard tells it of its candidate, and it counts down what it has ordered meanwhile.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fabriq_protocol::{GroupId, Micros, NodeId, SECOND};

use super::{cluster::Cluster, lists::Lists, outbox::Outbox, permits::Permits};
use crate::{
    QueueId,
    mail::{Candidate, LeaseOrder, LeaseResult, Order},
    metadata::Metadata,
    peer::{Allotment, Fetch, FetchDone, Fetched, ReadyCount, Wake, Wanted, Watch, Watched},
    state::run::TENANT_BACKLOG,
};

/// One fetch takes from at most this many shards.
const FETCH_SHARDS_MAX: usize = 16;
/// Once a message has waited this long behind higher priorities, one fetch in `OLDEST_FIRST_SHARE` ignores them.
const PASSED_OVER: Micros = 5 * SECOND;
/// One round in so many goes by age alone, so that no priority starves.
pub(super) const OLDEST_FIRST_SHARE: u32 = 8;

/// What is known of one queue on one shard.
struct Slot {
    candidate: Option<Candidate>,
    /// The last job that has ordered from it. A word from before the shard had that order would count messages twice.
    last_job: u64,
}

/// A fetch whose leases have been ordered.
struct Job {
    home: NodeId,
    request: u64,
    queue: QueueId,
    unanswered: usize,
    /// How many permits it has taken, and how many messages it has leased.
    permits: u64,
    leased: u64,
    is_broken: bool,
}

/// One request of a sweep, while the workers are asked.
struct Probe {
    home: NodeId,
    watch: Watch,
    /// Workers.
    unanswered: BTreeSet<usize>,
    empty: Vec<GroupId>,
}

/// One shard's part in a fetch.
#[derive(Debug, PartialEq)]
struct Share {
    shard: GroupId,
    max: u32,
    reserved: u64,
}

pub(super) struct Dispatcher {
    queues: BTreeMap<QueueId, BTreeMap<GroupId, Slot>>,
    jobs: BTreeMap<u64, Job>,
    probes: BTreeMap<u64, Probe>,
    /// Of jobs and probes.
    last_id: u64,
    /// The home nodes that were told "nothing" and are owed a wake-up.
    watchers: BTreeMap<QueueId, BTreeSet<NodeId>>,
    /// The queues whose ready count has changed since someone last took this.
    changed: BTreeSet<QueueId>,
    /// The shards of the workers that hang. Nothing is asked of them.
    stalled: BTreeSet<GroupId>,
    permits: Permits,
    rng: fastrand::Rng,
}

impl Dispatcher {
    pub fn new(seed: u64) -> Self {
        Self {
            queues: BTreeMap::new(),
            jobs: BTreeMap::new(),
            probes: BTreeMap::new(),
            last_id: 0,
            watchers: BTreeMap::new(),
            changed: BTreeSet::new(),
            stalled: BTreeSet::new(),
            permits: Permits::default(),
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn take_candidate(&mut self, queue: QueueId, shard: GroupId, last_job: u64, candidate: Option<Candidate>) {
        let slots = self.queues.entry(queue).or_default();
        if slots.get(&shard).is_some_and(|slot| slot.last_job > last_job) {
            return;
        }
        self.changed.insert(queue);
        if candidate.is_some() {
            slots.insert(shard, Slot { candidate, last_job });
            return;
        }
        slots.remove(&shard);
        if slots.is_empty() {
            self.queues.remove(&queue);
        }
    }

    pub fn take_leased_count(&mut self, queue: QueueId, shard: GroupId, messages: u64) {
        self.permits.set_leased(queue, shard, messages);
        self.changed.insert(queue);
    }

    pub fn take_allotment(&mut self, from: NodeId, allotment: &Allotment, cluster: &Cluster) {
        self.permits.take_allotment(from, allotment, cluster);
        self.changed.insert(allotment.queue);
    }

    pub fn repeat_permit_requests(&mut self) {
        self.changed.extend(self.permits.repeat());
    }

    pub fn tick(&mut self, now: Micros) {
        self.changed.extend(self.permits.due(now));
    }

    pub fn set_stalled(&mut self, worker: usize, is_stalled: bool, cluster: &Cluster, outbox: &mut Outbox) {
        let is_its_own = |shard: &GroupId| cluster.config.worker_of(*shard) == worker;
        self.changed.extend(self.queues.keys());
        self.stalled.retain(|shard| !is_its_own(shard));
        if is_stalled {
            self.stalled.extend((0..cluster.config.shards).filter(is_its_own));
            for probe in self.probes.keys().copied().collect::<Vec<_>>() {
                self.probed(probe, worker, Vec::new(), cluster, outbox);
            }
        }
    }

    fn candidates(&self, queue: QueueId) -> impl Iterator<Item = (GroupId, &Candidate)> {
        let slots = self.queues.get(&queue).into_iter().flatten().filter(|(shard, _)| !self.stalled.contains(shard));
        slots.filter_map(|(&shard, slot)| Some((shard, slot.candidate.as_ref()?)))
    }

    /// What this node could lease now.
    pub fn ready_count(&self, queue: QueueId) -> ReadyCount {
        let mut ready = ReadyCount { available: 0, oldest: Micros::MAX, is_tenant_backlog: true };
        for (_, candidate) in self.candidates(queue) {
            ready.available += candidate.available();
            ready.oldest = ready.oldest.min(candidate.oldest);
            ready.is_tenant_backlog &= candidate.ready[0].0 == TENANT_BACKLOG;
        }
        ready.available = ready.available.min(self.permits.left(queue));
        if ready.available == 0 { ReadyCount::default() } else { ready }
    }

    /// What it could lease if it had the permits.
    fn wanted(&self, queue: QueueId) -> Wanted {
        let mut wanted = Wanted { oldest: Micros::MAX, ..Wanted::default() };
        for (_, candidate) in self.candidates(queue) {
            wanted.messages += candidate.available() + candidate.behind_key;
            wanted.top_priority = wanted.top_priority.max(candidate.ready[0].0);
            wanted.oldest = wanted.oldest.min(candidate.oldest);
        }
        wanted
    }

    /// The ready count, and in the same step, if there is nothing, the promise of a wake-up.
    fn ready_or_watch(&mut self, home: NodeId, queue: QueueId, cluster: &Cluster) -> ReadyCount {
        let ready = self.ready_count(queue);
        if ready.available == 0 && home != cluster.id() {
            self.watchers.entry(queue).or_default().insert(home);
        }
        ready
    }

    /// The next queue that has changed, with its ready count. The home nodes that wait for it are woken.
    pub fn next_changed(&mut self, cluster: &Cluster, outbox: &mut Outbox) -> Option<(QueueId, ReadyCount)> {
        let queue = self.changed.pop_first()?;
        if self.permits.are_needed(queue) {
            let wanted = self.wanted(queue);
            self.permits.request(queue, wanted, |shard| !self.stalled.contains(&shard), cluster, outbox);
        }
        let ready = self.ready_count(queue);
        if ready.available > 0 {
            for home in self.watchers.remove(&queue).unwrap_or_default() {
                outbox.send(home, Wake { queue, ready });
            }
        }
        Some((queue, ready))
    }

    pub fn changed(&self) -> impl Iterator<Item = QueueId> {
        self.changed.iter().copied()
    }

    /// The shards to lease from, in order, and whether to ignore priorities.
    fn share_out(&mut self, fetch: &Fetch, now: Micros) -> (Vec<Share>, bool) {
        let mut left = self.permits.left(fetch.queue).min(fetch.max.into()) as u32;
        let mut rng = self.rng.fork();
        let mut candidates: Vec<(GroupId, &Candidate)> = self.candidates(fetch.queue).collect();
        candidates.sort_by_key(|(_, candidate)| candidate.oldest);
        let top = candidates.iter().map(|(_, candidate)| candidate.ready[0].0).max().unwrap_or(0);
        let share = |shard, candidate: &Candidate, ready: u64, left: u32| {
            let successors = if fetch.terms.with_successors { candidate.behind_key } else { 0 };
            let max = (ready + successors).min(left.into());
            Share { shard, max: max as u32, reserved: ready.min(max) }
        };
        let passed_over =
            candidates.iter().find(|(_, one)| one.oldest_priority < top && one.oldest + PASSED_OVER < now);
        if let Some(&(shard, candidate)) = passed_over.filter(|_| left > 0 && rng.u32(..OLDEST_FIRST_SHARE) == 0) {
            return (vec![share(shard, candidate, candidate.available(), left)], true);
        }
        candidates.retain(|(_, candidate)| candidate.ready[0].0 == top);
        if top == TENANT_BACKLOG {
            // Tenants take turns whatever the age of their backlogs.
            rng.shuffle(&mut candidates);
        }
        // A message that may crash its consumer could be on its last attempt, which a pop must get alone.
        let suspect = candidates.iter().position(|(_, candidate)| candidate.is_suspect && !fetch.prefetch);
        candidates.truncate(suspect.map_or(usize::MAX, |at| at.max(1)).min(FETCH_SHARDS_MAX));
        let mut shares = Vec::new();

        let mut bytes = 0;
        for (shard, candidate) in candidates {
            if left == 0 || bytes >= u64::from(fetch.bytes_max) {
                break;
            }
            let share = share(shard, candidate, candidate.ready[0].1, left);
            left -= share.max;
            bytes += u64::from(share.max) * candidate.message_bytes;
            shares.push(share);
        }
        (shares, false)
    }

    pub fn fetch(&mut self, home: NodeId, fetch: &Fetch, lists: &Lists, cluster: &Cluster, outbox: &mut Outbox) {
        let &Fetch { request, queue, key, .. } = fetch;
        let is_broken = cluster.metadata.rights(key).is_err();
        let (shares, ignore_priority) = self.share_out(fetch, cluster.clock.cluster());
        let job = Job { home, request, queue, unanswered: shares.len(), permits: 0, leased: 0, is_broken };
        if shares.is_empty() || is_broken {
            return self.finish(&job, lists, cluster, outbox);
        }
        self.last_id += 1;
        let permits = self.permits.order(queue, shares.iter().map(|share| u64::from(share.max)).sum());
        self.jobs.insert(self.last_id, Job { permits, ..job });
        let bytes_max = (fetch.bytes_max / shares.len() as u32).max(1);
        let is_alone = shares.len() == 1;
        for Share { shard, max, reserved } in shares {
            let slot = self.queues.get_mut(&queue).and_then(|slots| slots.get_mut(&shard)).expect("it was chosen");
            slot.candidate = slot.candidate.take().and_then(|candidate| candidate.without(reserved));
            slot.last_job = self.last_id;
            let fetch = Fetch { max, bytes_max, ..fetch.clone() };
            let order = LeaseOrder { job: self.last_id, home, fetch, reserved, is_alone, ignore_priority };
            outbox.order(cluster.config.worker_of(shard), Order::Lease(shard, order));
        }
    }

    pub fn leased(&mut self, id: u64, result: LeaseResult, lists: &Lists, cluster: &Cluster, outbox: &mut Outbox) {
        let mut job = self.jobs.remove(&id).expect("a job lasts until its last order is answered");
        match result {
            LeaseResult::Granted(leased) => {
                job.leased += leased.messages.spans.iter().map(|span| u64::from(span.count)).sum::<u64>();
                outbox.send(job.home, Fetched { request: job.request, leased });
            }
            LeaseResult::Nothing => {}
            LeaseResult::Broken => job.is_broken = true,
        }
        job.unanswered -= 1;
        if job.unanswered == 0 {
            self.finish(&job, lists, cluster, outbox);
        } else {
            self.jobs.insert(id, job);
        }
    }

    fn finish(&mut self, job: &Job, lists: &Lists, cluster: &Cluster, outbox: &mut Outbox) {
        let &Job { home, request, queue, permits, leased, is_broken, .. } = job;
        if permits > 0 {
            self.permits.settle(queue, permits, if is_broken { 0 } else { permits.saturating_sub(leased) });
            self.changed.insert(queue);
        }
        let gives_list = leased == 0 && cluster.list_owner(queue) == Some(cluster.id());
        let holders = gives_list.then(|| lists.holders(queue).to_vec());
        let ready =
            if home == cluster.id() { ReadyCount::default() } else { self.ready_or_watch(home, queue, cluster) };
        outbox.send(home, FetchDone { request, broken: is_broken, ready, holders });
    }

    /// What is known of the shards may be old, so only their workers can prove them empty.
    pub fn watch(&mut self, home: NodeId, watch: Watch, cluster: &Cluster, outbox: &mut Outbox) {
        let ready = self.ready_count(watch.queue);
        if ready.available > 0 {
            return outbox.send(home, Watched { request: watch.request, ready, empty: Vec::new() });
        }
        self.last_id += 1;
        // Each worker's first shard has its number.
        let workers = (0..cluster.config.workers).filter(|shard| !self.stalled.contains(shard));
        let unanswered: BTreeSet<usize> = workers.map(usize::from).collect();
        for &worker in &unanswered {
            outbox.order(worker, Order::Probe { probe: self.last_id, queue: watch.queue });
        }
        self.review_probe(self.last_id, Probe { home, watch, unanswered, empty: Vec::new() }, cluster, outbox);
    }

    /// A worker that has hung may answer a probe that has ended without it.
    pub fn probed(&mut self, id: u64, worker: usize, empty: Vec<GroupId>, cluster: &Cluster, outbox: &mut Outbox) {
        let Some(mut probe) = self.probes.remove(&id) else { return };
        probe.empty.extend(empty);
        probe.unanswered.remove(&worker);
        self.review_probe(id, probe, cluster, outbox);
    }

    fn review_probe(&mut self, id: u64, mut probe: Probe, cluster: &Cluster, outbox: &mut Outbox) {
        if !probe.unanswered.is_empty() {
            self.probes.insert(id, probe);
            return;
        }
        let ready = self.ready_or_watch(probe.home, probe.watch.queue, cluster);
        if self.permits.left(probe.watch.queue) == 0 {
            // To a pop, messages that may not go yet are not there.
            probe.empty.extend(self.candidates(probe.watch.queue).map(|(shard, _)| shard));
        }
        outbox.send(probe.home, Watched { request: probe.watch.request, ready, empty: probe.empty });
    }

    pub fn set_metadata(&mut self, metadata: Arc<Metadata>) {
        self.permits.set_metadata(metadata);
    }

    pub fn forget_dropped(&mut self, metadata: &Metadata) {
        self.watchers.retain(|&queue, _| !metadata.is_dropped(queue));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{node::testing, state::run::PLAIN};

    fn candidate(ready: &[(u16, u64)], oldest: Micros) -> Option<Candidate> {
        let ready = ready.to_vec();
        Some(Candidate { ready, behind_key: 0, message_bytes: 100, oldest, oldest_priority: PLAIN, is_suspect: false })
    }

    fn fetch(max: u32, bytes_max: u32) -> Fetch {
        let terms = Default::default();
        Fetch {
            request: 1,
            queue: 1,
            key: 1,
            holder: 1,
            max,
            bytes_max,
            duration: 0,
            prefetch: true,
            terms,
            client: Default::default(),
        }
    }

    fn shares(dispatcher: &mut Dispatcher, fetch: &Fetch) -> Vec<(GroupId, u32)> {
        dispatcher.share_out(fetch, 0).0.into_iter().map(|share| (share.shard, share.max)).collect()
    }

    #[test]
    fn a_fetch_takes_the_top_priority_oldest_first_and_stops_at_its_bytes() {
        let mut dispatcher = Dispatcher::new(1);
        dispatcher.take_candidate(1, 0, 0, candidate(&[(PLAIN, 10)], 30));
        dispatcher.take_candidate(1, 1, 0, candidate(&[(PLAIN, 10)], 20));
        assert_eq!(shares(&mut dispatcher, &fetch(15, 9000)), [(1, 10), (0, 5)]);
        assert_eq!(shares(&mut dispatcher, &fetch(15, 900)), [(1, 10)]);
        dispatcher.take_candidate(1, 2, 0, candidate(&[(PLAIN + 3, 2), (PLAIN, 50)], 40));
        assert_eq!(shares(&mut dispatcher, &fetch(15, 9000)), [(2, 2)]);
    }

    #[test]
    fn a_word_from_before_an_order_does_not_bring_its_messages_back() {
        let (cluster, lists, mut outbox) = testing::node_parts();
        let mut dispatcher = Dispatcher::new(1);
        dispatcher.take_candidate(1, 0, 0, candidate(&[(PLAIN, 10)], 0));
        dispatcher.fetch(2, &fetch(7, 9000), &lists, &cluster, &mut outbox);
        dispatcher.take_candidate(1, 0, 0, candidate(&[(PLAIN, 12)], 0));
        assert_eq!(dispatcher.ready_count(1).available, 3);
        dispatcher.take_candidate(1, 0, 1, candidate(&[(PLAIN, 5)], 0));
        assert_eq!(dispatcher.ready_count(1).available, 5);
    }

    #[test]
    fn a_sweep_is_answered_once_every_worker_has_and_is_owed_one_wake_up() {
        let (cluster, _, mut outbox) = testing::node_parts();
        let mut dispatcher = Dispatcher::new(1);
        dispatcher.watch(2, Watch { request: 9, queue: 1 }, &cluster, &mut outbox);
        dispatcher.probed(1, 0, vec![0], &cluster, &mut outbox);
        assert!(outbox.messages.is_empty());
        dispatcher.probed(1, 1, vec![1], &cluster, &mut outbox);
        for count in [4, 5] {
            dispatcher.take_candidate(1, 0, 0, candidate(&[(PLAIN, count)], 7));
            dispatcher.next_changed(&cluster, &mut outbox);
        }
        let watched = Watched { request: 9, ready: ReadyCount::default(), empty: vec![0, 1] };
        let wake = Wake { queue: 1, ready: ReadyCount { available: 4, oldest: 7, is_tenant_backlog: false } };
        assert_eq!(outbox.messages, [(2, watched.into()), (2, wake.into())]);
    }
}
