//! The home node's side of a pop: holds each consumer's credit, and spends it wherever the search leads.
//!
//! It speaks to this node's dispatcher as it does to any other's. Only the hops differ.

use std::collections::{BTreeMap, BTreeSet};

use fabriq_protocol::{
    GroupId, Micros, NodeId, SECOND,
    fault::Fault,
    limits::{self, check_size},
    reply::{Done, Leased, Subscribed},
    request::{Credit, Pop},
};

use super::{
    cluster::Cluster,
    outbox::Outbox,
    search::{Outlook, Progress, Search, Step},
    waiters::{Waiter, WaiterId, Waiters, abandon},
};
use crate::{
    QueueId,
    mail::{ClientId, Order},
    metadata::Serial,
    peer::{Abandon, Fetch, FetchDone, Fetched, Holding, Lookup, ReadyCount, Watch, Watched},
};

/// More may have come since a node gave its ready count, so a fetch asks for at least this many.
const FETCH_MESSAGES_MIN: u64 = 32;
const ANSWER_WITHIN: Micros = 5 * SECOND;
/// How long past its wait a pop may go on trying to prove the queue empty.
const PROOF_WITHIN: Micros = 2 * SECOND;
/// Longer than an election. While this node is cut off from some leaders, its waiters try another this often.
const STRANDED_TICKS: u64 = 30;

/// A request to a leader that is not yet answered.
struct PendingRequest {
    node: NodeId,
    queue: QueueId,
    deadline: Micros,
    /// `None` for a part of a sweep.
    fetch: Option<PendingFetch>,
}

struct PendingFetch {
    waiter: WaiterId,
    /// The credit that its leases have not used yet.
    reserved: u32,
    progress: Progress,
    is_served: bool,
    /// How many of its leases wait for their bodies from this node's copies.
    filling: usize,
    /// Once the leader has ended it: whether it is broken.
    ended: Option<bool>,
}

pub(super) struct ConsumerRouter {
    waiters: Waiters,
    searches: BTreeMap<QueueId, Search>,
    requests: BTreeMap<u64, PendingRequest>,
    last_request: u64,
    /// Queues with overdue pops, to be looked at again at the next tick.
    unfinished: BTreeSet<QueueId>,
    /// Queues whose last sweep found neither messages nor every shard. They wait for a tick or a new leader.
    resting: BTreeSet<QueueId>,
    /// For how long this node has been cut off from some leaders.
    stranded_ticks: u64,
    rng: fastrand::Rng,
    leases_by_hops: [[u64; 4]; 2],
    sweeps: u64,
}

impl ConsumerRouter {
    pub fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        Self {
            waiters: Waiters::default(),
            searches: BTreeMap::new(),
            requests: BTreeMap::new(),
            // So that no answer from before a restart is taken for a new one.
            last_request: rng.u64(..1 << 62),
            unfinished: BTreeSet::new(),
            resting: BTreeSet::new(),
            stranded_ticks: 0,
            rng,
            leases_by_hops: Default::default(),
            sweeps: 0,
        }
    }

    pub fn open_pops(&self) -> usize {
        self.waiters.count()
    }

    pub fn leases_by_hops(&self) -> [[u64; 4]; 2] {
        self.leases_by_hops
    }

    pub fn sweeps(&self) -> u64 {
        self.sweeps
    }

    pub fn open(
        &mut self,
        id: WaiterId,
        key: Serial,
        pop: Pop,
        cluster: &Cluster,
        outbox: &mut Outbox,
    ) -> Result<(), Fault> {
        if self.waiters.get(id).is_some() {
            return Err(Fault::invalid("this call is already open"));
        }
        let open = self.waiters.count_on(id.0);
        check_size("the number of open pops", open + 1, limits::POPS_PER_CONNECTION_MAX, "pops on one connection")?;
        check_size("the pop", pop.credit as usize, limits::PREFETCH_MAX as usize, "messages")?;
        check_size("the client's name", pop.client.name.len(), limits::NAME_BYTES_MAX, "bytes")?;
        limits::check_span("the wait", pop.wait.unwrap_or(0), 0, limits::WAIT_MAX)?;
        if pop.lease > 0 {
            limits::check_lease(pop.lease)?;
        }
        let (queue, _) = cluster.metadata.queue(&pop.queue)?;
        if pop.wait.is_none() {
            if cluster.routes.led_shards() == 0 && self.stranded_ticks >= STRANDED_TICKS {
                return Err(cluster.why_not_served(0));
            }
            outbox.reply(id.0, id.1, Subscribed);
        }
        let first_sweep = self.searches.entry(queue).or_default().next_sweep();
        self.waiters.add(id, Waiter::new(key, queue, pop, cluster.now(), self.last_request, first_sweep), outbox);
        Ok(())
    }

    pub fn credit(&mut self, id: WaiterId, credit: &Credit, now: Micros, outbox: &mut Outbox) {
        self.waiters.credit(id, credit, now, outbox);
    }

    pub fn receiving(&mut self, client: ClientId, now: Micros) {
        self.waiters.receiving(client, now);
    }

    pub fn stop(&mut self, id: WaiterId, outbox: &mut Outbox) {
        self.waiters.end(id, Done, outbox);
    }

    /// Ends a connection's waiters, and tells them of a fault if it is still there to hear.
    pub fn close(&mut self, client: ClientId, fault: Option<&Fault>, outbox: &mut Outbox) {
        if let Some(fault) = fault {
            self.waiters.of(client).into_iter().for_each(|id| self.waiters.end(id, fault.clone(), outbox));
        }
        self.waiters.client_closed(client, outbox);
    }

    /// Sends the waiters that can go to another node there.
    pub fn send_away(&mut self, why: &str, outbox: &mut Outbox) {
        for id in self.waiters.remote() {
            self.waiters.end(id, Fault::elsewhere(why), outbox);
        }
    }

    pub fn has_remote_waiters(&self) -> bool {
        !self.waiters.remote().is_empty()
    }

    pub fn forget_dropped(&mut self, cluster: &Cluster, outbox: &mut Outbox) {
        for id in self.waiters.matching(|waiter| cluster.metadata.is_dropped(waiter.queue)) {
            self.waiters.end(id, Fault::elsewhere("the queue was purged or deleted"), outbox);
        }
        self.searches.retain(|&queue, _| !cluster.metadata.is_dropped(queue));
    }

    /// This node's ready count of a queue has changed.
    pub fn touch(&mut self, queue: QueueId) {
        self.waiters.touch(queue);
    }

    /// A queue whose waiters may have somewhere new to look. They are to be [sent](Self::next_local_fetch) there.
    pub fn next_touched(&mut self) -> Option<QueueId> {
        self.waiters.touched.pop_first()
    }

    /// Sends a queue's waiters, in turn, wherever messages may be. It stops at each that is to fetch from this node, since
    /// that changes `local`.
    pub fn next_local_fetch(
        &mut self,
        queue: QueueId,
        local: ReadyCount,
        own_list: &[Holding],
        cluster: &Cluster,
        outbox: &mut Outbox,
    ) -> Option<Fetch> {
        while let Some(id) = self.waiters.next_hungry(queue) {
            let leaders = cluster.routes.shard_leaders();
            let outlook = Outlook { id: cluster.id(), local, leaders, owner: cluster.list_owner(queue), own_list };
            let search = self.searches.entry(queue).or_default();
            if let Some(owner) = outlook.owner
                && leaders.len() > 1
                && search.is_lookup_due(local, cluster.now())
            {
                outbox.send(owner, Lookup { queue });
            }
            let waiter = self.waiters.get(id).expect("it is hungry");
            let mut progress = waiter.progress;
            let step = search.next(&mut progress, &outlook, &mut self.rng);
            let Step::Fetch(node, available) = step else {
                waiter.progress = Progress { swept: progress.swept, ..Progress::default() };
                self.waiters.enqueue(id, true);
                if step == Step::Sweep {
                    self.sweep(queue, cluster, outbox);
                }
                break;
            };
            let is_local = node == cluster.id();
            let is_exact = is_local && !waiter.takes_successors();
            let wanted = if is_exact { available } else { available.max(FETCH_MESSAGES_MIN) };
            let fetch = waiter.begin_fetch(self.last_request + 1, wanted);
            if !is_local {
                progress.hops += 1;
                search.asked(node, fetch.max);
            }
            self.waiters.enqueue(id, false);
            let pending =
                PendingFetch { waiter: id, reserved: fetch.max, progress, is_served: false, filling: 0, ended: None };
            self.add_request(node, queue, Some(pending), cluster);
            if is_local {
                return Some(fetch);
            }
            outbox.send(node, fetch);
        }
        self.end_overdue(queue, cluster, outbox);
        None
    }

    fn add_request(&mut self, node: NodeId, queue: QueueId, fetch: Option<PendingFetch>, cluster: &Cluster) -> u64 {
        self.last_request += 1;
        let deadline = cluster.now() + ANSWER_WITHIN;
        self.requests.insert(self.last_request, PendingRequest { node, queue, deadline, fetch });
        self.last_request
    }

    fn pending_fetch(&mut self, request: u64) -> Option<&mut PendingFetch> {
        self.requests.get_mut(&request)?.fetch.as_mut()
    }

    pub fn fetched(&mut self, fetched: Fetched, cluster: &Cluster, outbox: &mut Outbox) {
        match self.pending_fetch(fetched.request) {
            Some(fetch) if fetched.leased.messages.batch.is_empty() => {
                fetch.filling += 1;
                outbox.order(cluster.config.worker_of(fetched.leased.shard), Order::Fill(fetched));
            }
            _ => self.deliver(fetched, cluster, outbox),
        }
    }

    pub fn filled(&mut self, fetched: Fetched, cluster: &Cluster, outbox: &mut Outbox) {
        let request = fetched.request;
        self.deliver(fetched, cluster, outbox);
        if let Some(fetch) = self.pending_fetch(request) {
            fetch.filling -= 1;
            self.finish_fetch(request, outbox);
        }
    }

    fn deliver(&mut self, Fetched { request, leased }: Fetched, cluster: &Cluster, outbox: &mut Outbox) {
        let unwanted = match self.pending_fetch(request).filter(|_| !leased.messages.batch.is_empty()) {
            Some(fetch) => {
                fetch.reserved -= leased.messages.spans.iter().map(|span| span.count).sum::<u32>();
                fetch.is_served = true;
                let PendingFetch { waiter, progress: Progress { hops, swept, .. }, .. } = *fetch;
                let unwanted =
                    self.waiters.deliver(waiter, request, Leased { hops, swept, ..leased }, cluster.now(), outbox);
                self.leases_by_hops[usize::from(swept)][usize::from(hops)] += u64::from(unwanted.is_none());
                unwanted
            }
            None => Some(leased),
        };
        if let Some(Leased { shard, lease, .. }) = unwanted {
            abandon(Abandon { shard, lease, was_sent: false }, cluster, outbox);
        }
    }

    pub fn fetch_done(&mut self, done: FetchDone, cluster: &Cluster, outbox: &mut Outbox) {
        let Some(&mut PendingRequest { node, queue, fetch: Some(ref mut fetch), .. }) =
            self.requests.get_mut(&done.request)
        else {
            return;
        };
        fetch.ended = Some(done.broken);
        fetch.progress.has_list |= done.holders.is_some();
        self.learn(queue, node, done.ready, cluster);
        self.learn_holders(queue, done.holders.as_deref().unwrap_or_default(), cluster);
        self.finish_fetch(done.request, outbox);
    }

    /// Ends a fetch that its leader has ended, once its leases have their bodies.
    fn finish_fetch(&mut self, request: u64, outbox: &mut Outbox) {
        if self.pending_fetch(request).is_some_and(|fetch| fetch.ended.is_some() && fetch.filling == 0) {
            let pending = self.requests.remove(&request).expect("it was just found");
            self.waiters.touch(pending.queue);
            self.end_fetch(request, &pending.fetch.expect("it is a fetch"), outbox);
        }
    }

    fn end_fetch(&mut self, request: u64, fetch: &PendingFetch, outbox: &mut Outbox) {
        let Some(waiter) = self.waiters.sender_of(fetch.waiter, request) else { return };
        waiter.end_fetch(fetch.reserved);
        if !fetch.is_served {
            waiter.progress = fetch.progress;
        }
        if fetch.ended == Some(false) && fetch.filling == 0 {
            self.waiters.review(fetch.waiter, outbox);
        } else {
            // Only the client knows which leases it got, so it cancels the rest.
            self.waiters.end(
                fetch.waiter,
                Fault::interrupted("the pop was cancelled, or lost a leader; make a new one"),
                outbox,
            );
        }
    }

    /// Takes a node's own word on its ready messages.
    pub fn learn(&mut self, queue: QueueId, node: NodeId, ready: ReadyCount, cluster: &Cluster) {
        if let Some(search) = self.searches.get_mut(&queue).filter(|_| node != cluster.id()) {
            search.learn(node, ready);
        }
        self.waiters.touch(queue);
    }

    pub fn learn_holders(&mut self, queue: QueueId, holders: &[Holding], cluster: &Cluster) {
        if let Some(search) = self.searches.get_mut(&queue) {
            search.learn_holders(holders, cluster.id(), cluster.routes.shard_leaders());
        }
    }

    /// Ends the overdue pops that a sweep has covered, and starts one for the others.
    fn end_overdue(&mut self, queue: QueueId, cluster: &Cluster, outbox: &mut Outbox) {
        let proved = self.searches.get(&queue).map_or(0, Search::proved);
        let mut needs_sweep = false;
        for id in self.waiters.take_overdue(queue) {
            let Some(waiter) = self.waiters.get(id).filter(|waiter| waiter.queue == queue && waiter.is_open()) else {
                continue;
            };
            let is_late = waiter.deadline.is_some_and(|deadline| cluster.now() > deadline + PROOF_WITHIN);
            if !waiter.is_fetching() && proved >= waiter.first_sweep {
                self.waiters.end(id, Done, outbox);
            } else if !waiter.is_fetching() && is_late {
                let fault = cluster.leaderless_shard().map(|shard| cluster.why_not_served(shard));
                self.waiters.end(id, fault.unwrap_or_else(|| Fault::elsewhere("not every shard answered")), outbox);
            } else {
                waiter.progress.swept |= waiter.is_hungry();
                needs_sweep |= waiter.is_hungry();
                self.waiters.keep_overdue(queue, id);
                self.unfinished.insert(queue);
            }
        }
        if needs_sweep {
            self.sweep(queue, cluster, outbox);
        }
    }

    /// Asks every leader, once for all of this node's waiters.
    fn sweep(&mut self, queue: QueueId, cluster: &Cluster, outbox: &mut Outbox) {
        let leaders = cluster.routes.shard_leaders();
        let search = self.searches.entry(queue).or_default();
        if self.resting.contains(&queue) || !search.begin_sweep(cluster.id(), leaders, cluster.config.shards) {
            return;
        }
        self.sweeps += 1;
        for &node in leaders {
            let request = self.add_request(node, queue, None, cluster);
            outbox.send(node, Watch { request, queue });
        }
    }

    pub fn watched(&mut self, watched: &Watched, cluster: &Cluster) {
        let Some(PendingRequest { node, queue, .. }) = self.requests.remove(&watched.request) else { return };
        self.learn(queue, node, watched.ready, cluster);
        self.sweep_answered(queue, &watched.empty, watched.ready.available > 0);
    }

    fn sweep_answered(&mut self, queue: QueueId, empty: &[GroupId], has_found: bool) {
        if self.searches.get_mut(&queue).is_some_and(|search| search.sweep_answered(empty, has_found)) {
            self.resting.insert(queue);
        }
    }

    /// Gives up on requests, whose outcome is then unknown.
    fn fail_requests(&mut self, has_failed: impl Fn(&PendingRequest) -> bool, outbox: &mut Outbox) {
        for (number, request) in self.requests.extract_if(.., |_, request| has_failed(request)).collect::<Vec<_>>() {
            if let Some(search) = self.searches.get_mut(&request.queue) {
                search.retain_sources(|node| node != request.node);
            }
            match &request.fetch {
                Some(fetch) => self.end_fetch(number, fetch, outbox),
                None => self.sweep_answered(request.queue, &[], false),
            }
            self.waiters.touch(request.queue);
        }
    }

    /// Drops all that was known or expected of a node, since frames between the two may have been lost.
    pub fn lost_touch(&mut self, node: NodeId, outbox: &mut Outbox) {
        self.fail_requests(|request| request.node == node, outbox);
        self.searches.values_mut().for_each(|search| search.retain_sources(|source| source != node));
        self.waiters.touch_all();
    }

    /// Nodes that lead nothing are no sources, and new leaders must be asked.
    pub fn leaders_changed(&mut self, cluster: &Cluster) {
        let leaders = cluster.routes.shard_leaders();
        self.searches.values_mut().for_each(|search| search.retain_sources(|node| leaders.contains(&node)));
        self.resting.clear();
        self.waiters.touch_all();
    }

    pub fn tick(&mut self, cluster: &Cluster, outbox: &mut Outbox) {
        self.fail_requests(|request| cluster.now() > request.deadline, outbox);
        self.waiters.touched.append(&mut self.resting);
        self.waiters.touched.append(&mut self.unfinished);
        self.waiters.tick(cluster, outbox);
        // A shard that has no leader anywhere holds up only its own messages, so that is no reason to leave.
        let is_cut_off = cluster.is_in_minority() || cluster.routes.led_shards() == 0;
        let Some(shard) = cluster.leaderless_shard().filter(|_| is_cut_off) else {
            self.stranded_ticks = 0;
            return;
        };
        self.stranded_ticks += 1;
        if self.stranded_ticks.is_multiple_of(STRANDED_TICKS) {
            self.send_away(&cluster.why_not_served(shard).detail, outbox);
        }
    }
}

#[cfg(test)]
mod tests {
    use fabriq_protocol::reply::{Messages, Reply, Span};

    use super::*;
    use crate::{
        node::{io::Output, testing},
        peer::{Extend, PeerMessage},
    };

    const CONSUMER: WaiterId = (1, 1);
    const PLENTY: ReadyCount = ReadyCount { available: 7, oldest: 0, is_tenant_backlog: false };

    /// A router with a consumer that has this much credit, on a node that leads every shard.
    fn consuming(credit: u32) -> (ConsumerRouter, Cluster, Outbox) {
        let (cluster, _, mut outbox) = testing::node_parts();
        let mut router = ConsumerRouter::new(1);
        let pop = Pop {
            queue: "q".into(),
            holder: 1,
            credit,
            wait: None,
            lease: 0,
            terms: Default::default(),
            client: Default::default(),
        };
        router.open(CONSUMER, 1, pop, &cluster, &mut outbox).unwrap();
        outbox.outputs.clear();
        (router, cluster, outbox)
    }

    fn lease_of_one(fetch: &Fetch, batch: &'static [u8]) -> Fetched {
        let spans = vec![Span { count: 1, ..Span::default() }];
        let messages = Messages { spans, batch: batch.into() };
        let leased =
            Leased { shard: 0, lease: 1, granted_at: 0, duration: 3 * SECOND, hops: 0, swept: false, messages };
        Fetched { request: fetch.request, leased }
    }

    fn done(fetch: &Fetch) -> FetchDone {
        FetchDone { request: fetch.request, broken: false, ready: ReadyCount::default(), holders: None }
    }

    fn replies(outbox: &mut Outbox) -> Vec<Reply> {
        let reply = |output| if let Output::Reply { reply, .. } = output { Some(reply) } else { None };
        outbox.outputs.drain(..).filter_map(reply).collect()
    }

    #[test]
    fn fetches_never_ask_for_more_than_the_credit_and_give_back_what_they_did_not_use() {
        let (mut router, cluster, mut outbox) = consuming(10);
        let next = |router: &mut ConsumerRouter, outbox: &mut Outbox| {
            router.next_local_fetch(1, PLENTY, &[], &cluster, outbox)
        };
        let fetches: Vec<Fetch> = std::iter::from_fn(|| next(&mut router, &mut outbox)).collect();
        assert!(fetches.iter().map(|fetch| fetch.max).eq([7, 3]));
        router.fetched(lease_of_one(&fetches[1], b"body"), &cluster, &mut outbox);
        router.fetch_done(done(&fetches[1]), &cluster, &mut outbox);
        assert_eq!(next(&mut router, &mut outbox).unwrap().max, 2);
    }

    #[test]
    fn a_waiter_ends_only_after_the_lease_whose_bodies_were_being_read() {
        let (mut router, cluster, mut outbox) = consuming(1);
        let fetch = router.next_local_fetch(1, PLENTY, &[], &cluster, &mut outbox).unwrap();
        router.fetched(lease_of_one(&fetch, b""), &cluster, &mut outbox);
        router.fetch_done(done(&fetch), &cluster, &mut outbox);
        router.stop(CONSUMER, &mut outbox);
        assert_eq!(replies(&mut outbox), []);
        router.filled(lease_of_one(&fetch, b"body"), &cluster, &mut outbox);
        assert!(matches!(replies(&mut outbox)[..], [Reply::Leased(_), Reply::Done(_)]));
    }

    #[test]
    fn a_delivery_is_kept_alive_while_it_arrives_and_given_back_after_silence() {
        let (mut router, mut cluster, mut outbox) = consuming(1);
        let fetch = router.next_local_fetch(1, PLENTY, &[], &cluster, &mut outbox).unwrap();
        router.fetched(lease_of_one(&fetch, b"body"), &cluster, &mut outbox);
        router.fetch_done(done(&fetch), &cluster, &mut outbox);
        for second in 1..=15 {
            cluster.clock.now.monotonic = second * SECOND;
            if second <= 10 {
                router.receiving(CONSUMER.0, cluster.now());
            }
            router.tick(&cluster, &mut outbox);
        }
        let mut expected = vec![PeerMessage::from(Extend { shard: 0, lease: 1, duration: 3 * SECOND }); 10];
        expected.push(Abandon { shard: 0, lease: 1, was_sent: true }.into());
        assert_eq!(outbox.loopback, expected);
    }
}
