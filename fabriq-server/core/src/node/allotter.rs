//! Holds queues to their rates and caps, by sharing out [permits](super::permits) among the leading nodes.
//!
//! The owner of a queue's metadata list does this for the queue. It stores nothing: a new owner learns all from the requests.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use fabriq_protocol::{MILLISECOND, Micros, NodeId, settings::Pace};

use super::{cluster::Cluster, dispatcher::OLDEST_FIRST_SHARE, outbox::Outbox, permits::CLAIM_EVERY};
use crate::{
    QueueId,
    metadata::Metadata,
    peer::{Allotment, PermitRequest},
};

/// A dead node's leases count for this long, by when the new leaders of its shards have reported them.
const CLAIM_LASTS: Micros = 3 * CLAIM_EVERY;
/// Once leaders have changed or a cap is set, this much time lets the requests arrive that a cap must count.
const CLAIMS_ARRIVE_WITHIN: Micros = 300 * MILLISECOND;
/// What may go at once: one message, and those of this much time.
const BURST: Micros = 100 * MILLISECOND;

#[derive(Default)]
struct Requester {
    request: PermitRequest,
    claimed_at: Micros,
    /// The allotments that the request does not include, and when the last was sent.
    unseen: VecDeque<Allotment>,
    allotted_at: Micros,
}

impl Requester {
    fn on_the_way(&self) -> u64 {
        self.unseen.iter().map(|allotment| allotment.permits).sum()
    }

    fn permits(&self) -> u64 {
        self.request.permits + self.on_the_way()
    }

    fn wanted(&self) -> u64 {
        self.request.wanted.messages.saturating_sub(self.on_the_way())
    }
}

/// A token bucket. Permits that are not used yet take room in it, so they add nothing to a burst.
struct Bucket {
    tokens: f64,
    filled_at: Micros,
}

impl Bucket {
    /// Returns whether it is full.
    fn fill(&mut self, pace: Pace, unused_permits: u64, now: Micros) -> bool {
        let earned_in = |span: Micros| span as f64 * pace.rate as f64 / pace.period.max(1) as f64;
        let room = (1.0 + earned_in(BURST) - unused_permits as f64).max(0.0);
        self.tokens = room.min(self.tokens + earned_in(now - self.filled_at));
        self.filled_at = now;
        pace.rate == 0 || self.tokens >= room
    }
}

/// One queue's permits.
struct Pool {
    requesters: BTreeMap<NodeId, Requester>,
    bucket: Bucket,
    rounds: u32,
}

impl Pool {
    fn new(now: Micros) -> Self {
        Self { requesters: BTreeMap::new(), bucket: Bucket { tokens: f64::INFINITY, filled_at: now }, rounds: 0 }
    }

    fn take_request(&mut self, from: NodeId, request: PermitRequest, pace: Pace, now: Micros) {
        self.fill(pace, now);
        self.bucket.tokens += request.returned as f64;
        let requester = self.requesters.entry(from).or_default();
        requester.unseen.retain(|allotment| allotment.number > request.seen);
        requester.request = request;
        requester.claimed_at = now;
    }

    fn fill(&mut self, pace: Pace, now: Micros) -> bool {
        self.bucket.fill(pace, self.requesters.values().map(Requester::permits).sum(), now)
    }

    /// How many permits each node gets now. The bucket must have been filled.
    fn share_out(&mut self, pace: Pace) -> Vec<(NodeId, u64)> {
        let out: u64 = self.requesters.values().map(|requester| requester.request.leased + requester.permits()).sum();
        let by_cap = if pace.max_leased > 0 { pace.max_leased.saturating_sub(out) } else { u64::MAX };
        let mut left = by_cap.min(if pace.rate > 0 { self.bucket.tokens as u64 } else { u64::MAX });
        let mut wanting: Vec<_> = self.requesters.iter().filter(|(_, requester)| requester.wanted() > 0).collect();
        if left == 0 || wanting.is_empty() {
            return Vec::new();
        }
        self.rounds = (self.rounds + 1) % OLDEST_FIRST_SHARE;
        wanting.sort_by_key(|(_, Requester { request: PermitRequest { wanted, .. }, .. })| {
            (Reverse(if self.rounds == 0 { 0 } else { wanted.top_priority }), wanted.oldest)
        });
        let mut shares = Vec::new();
        for (&node, requester) in wanting {
            let permits = left.min(requester.wanted());
            left -= permits;
            self.bucket.tokens -= permits as f64;
            shares.extend((permits > 0).then_some((node, permits)));
        }
        shares
    }
}

pub(super) struct Allotter {
    pools: BTreeMap<QueueId, Pool>,
    /// The queues that wait for time to pass.
    waiting: BTreeSet<QueueId>,
    last_number: u64,
    claims_complete_at: Micros,
    /// The settings that were replaced so lately that requests may still go by them, each with when that ends.
    replaced: VecDeque<(Micros, Arc<Metadata>)>,
}

impl Allotter {
    /// Allotments are numbered from a later start with each boot, so that no request seems to include one that it lacks.
    pub fn new(boot: u64) -> Self {
        Self {
            pools: BTreeMap::new(),
            waiting: BTreeSet::new(),
            last_number: boot << 40,
            claims_complete_at: 0,
            replaced: VecDeque::new(),
        }
    }

    pub fn take_request(&mut self, from: NodeId, request: PermitRequest, cluster: &Cluster, outbox: &mut Outbox) {
        let pool = self.pools.entry(request.queue).or_insert_with(|| Pool::new(cluster.now()));
        pool.take_request(from, request, cluster.metadata.pace(request.queue), cluster.now());
        self.allot(request.queue, cluster, outbox);
    }

    pub fn leaders_changed(&mut self, now: Micros) {
        self.claims_complete_at = now + CLAIMS_ARRIVE_WITHIN;
        self.waiting.extend(self.pools.keys());
    }

    pub fn settings_replaced(&mut self, old: Arc<Metadata>, now: Micros) {
        self.replaced.push_back((now + CLAIMS_ARRIVE_WITHIN, old));
    }

    /// Nodes count the leases only of a queue that they know to have a cap.
    fn may_miss_leases(&self, queue: QueueId, now: Micros) -> bool {
        let had_no_cap = |old: &Metadata| old.queues.contains_key(&queue) && old.pace(queue).max_leased == 0;
        now < self.claims_complete_at || self.replaced.iter().any(|(_, old)| had_no_cap(old))
    }

    fn allot(&mut self, queue: QueueId, cluster: &Cluster, outbox: &mut Outbox) {
        let pace = cluster.metadata.pace(queue);
        if !pace.is_limited() || cluster.list_owner(queue) != Some(cluster.id()) {
            return;
        }
        if pace.max_leased > 0 && self.may_miss_leases(queue, cluster.now()) {
            self.waiting.insert(queue);
            return;
        }
        let Some(pool) = self.pools.get_mut(&queue) else { return };
        let is_full = pool.fill(pace, cluster.now());
        let shares = pool.share_out(pace);
        if !is_full || !shares.is_empty() {
            self.waiting.insert(queue);
        }
        for (node, permits) in shares {
            self.send(queue, node, permits, cluster, outbox);
        }
    }

    fn send(&mut self, queue: QueueId, node: NodeId, permits: u64, cluster: &Cluster, outbox: &mut Outbox) {
        self.last_number += 1;
        let allotment = Allotment { queue, number: self.last_number, permits, pace: cluster.metadata.pace(queue) };
        let requester =
            self.pools.get_mut(&queue).and_then(|pool| pool.requesters.get_mut(&node)).expect("it has asked");
        requester.unseen.push_back(allotment.clone());
        requester.allotted_at = cluster.now();
        outbox.send(node, allotment);
    }

    /// Shares out what the time since the last tick has earned.
    pub fn tick(&mut self, cluster: &Cluster, outbox: &mut Outbox) {
        self.replaced.retain(|(until, _)| cluster.now() < *until);
        for queue in std::mem::take(&mut self.waiting) {
            self.allot(queue, cluster, outbox);
        }
    }

    /// Forgets what is over. An allotment that seems lost is followed by an empty one, whose answer settles both.
    pub fn review(&mut self, cluster: &Cluster, outbox: &mut Outbox) {
        let now = cluster.now();
        let mut doubts = Vec::new();
        self.pools.retain(|&queue, pool| {
            pool.requesters.retain(|_, requester| now < requester.claimed_at + CLAIM_LASTS);
            let is_in_doubt =
                |requester: &Requester| !requester.unseen.is_empty() && now > requester.allotted_at + CLAIM_EVERY;
            doubts.extend(pool.requesters.iter().filter(|(_, one)| is_in_doubt(one)).map(|(&node, _)| (queue, node)));
            !pool.fill(cluster.metadata.pace(queue), now) || !pool.requesters.is_empty()
        });
        for (queue, node) in doubts {
            self.send(queue, node, 0, cluster, outbox);
        }
    }
}

#[cfg(test)]
mod tests {
    use fabriq_protocol::SECOND;

    use super::*;
    use crate::peer::Wanted;

    fn wanting(messages: u64, top_priority: u16, oldest: Micros) -> PermitRequest {
        PermitRequest { wanted: Wanted { messages, top_priority, oldest }, ..PermitRequest::default() }
    }

    fn shares(pool: &mut Pool, pace: Pace, now: Micros) -> Vec<(NodeId, u64)> {
        pool.fill(pace, now);
        pool.share_out(pace)
    }

    #[test]
    fn a_cap_counts_leases_and_permits_and_serves_priority_and_then_age() {
        let pace = Pace { max_leased: 10, ..Pace::default() };
        let mut pool = Pool::new(0);
        pool.take_request(1, PermitRequest { leased: 2, permits: 1, ..wanting(50, 1, 30) }, pace, 0);
        pool.take_request(2, wanting(4, 1, 20), pace, 0);
        pool.take_request(3, wanting(1, 9, 40), pace, 0);
        assert_eq!(shares(&mut pool, pace, 0), [(3, 1), (2, 4), (1, 2)]);
    }

    #[test]
    fn permits_that_lie_unused_add_nothing_to_a_burst() {
        let pace = Pace { rate: 100, period: SECOND, max_leased: 0 };
        let mut pool = Pool::new(0);
        pool.take_request(1, wanting(1000, 1, 0), pace, 0);
        assert_eq!(shares(&mut pool, pace, 0), [(1, 11)]);
        pool.take_request(1, PermitRequest { permits: 11, ..wanting(1000, 1, 0) }, pace, 0);
        assert_eq!(shares(&mut pool, pace, 60 * SECOND), []);
        pool.take_request(1, wanting(1000, 1, 0), pace, 120 * SECOND);
        assert_eq!(shares(&mut pool, pace, 120 * SECOND), []);
        assert_eq!(shares(&mut pool, pace, 120 * SECOND + SECOND / 20), [(1, 5)]);
    }
}
