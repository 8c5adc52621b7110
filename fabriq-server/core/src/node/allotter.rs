//! Holds queues to their rates and caps, by sharing out [permits](super::permits) among the leading nodes.
//!
//! The owner of a queue's metadata list does this for the queue. It stores nothing: a new owner learns all from the claims.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use fabriq_protocol::{MILLISECOND, Micros, NodeId, settings::Pace};

use super::{cluster::Cluster, outbox::Outbox, permits::CLAIM_EVERY};
use crate::{
    QueueId,
    metadata::Metadata,
    peer::{Allotment, Claim},
};

/// A dead node's leases count for this long, by when the new leaders of its shards have claimed them.
const CLAIM_LASTS: Micros = 3 * CLAIM_EVERY;
/// Once leaders have changed or a cap is set, this much time lets the claims arrive that a cap must count.
const CLAIMS_ARRIVE_WITHIN: Micros = 300 * MILLISECOND;
/// What may go at once: one message, and those of this much time.
const BURST: Micros = 100 * MILLISECOND;
/// One round in so many goes by age alone, so that no priority starves.
const OLDEST_FIRST_SHARE: u32 = 8;

#[derive(Default)]
struct Claimant {
    claim: Claim,
    claimed_at: Micros,
    /// The allotments that the claim does not include, and when the last was sent.
    unseen: VecDeque<Allotment>,
    allotted_at: Micros,
}

impl Claimant {
    fn on_the_way(&self) -> u64 {
        self.unseen.iter().map(|allotment| allotment.permits).sum()
    }

    fn permits(&self) -> u64 {
        self.claim.permits + self.on_the_way()
    }

    fn wanted(&self) -> u64 {
        self.claim.demand.messages.saturating_sub(self.on_the_way())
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
    claimants: BTreeMap<NodeId, Claimant>,
    bucket: Bucket,
    rounds: u32,
}

impl Pool {
    fn new(now: Micros) -> Self {
        Self { claimants: BTreeMap::new(), bucket: Bucket { tokens: f64::INFINITY, filled_at: now }, rounds: 0 }
    }

    fn take_claim(&mut self, from: NodeId, claim: Claim, pace: Pace, now: Micros) {
        self.fill(pace, now);
        self.bucket.tokens += claim.returned as f64;
        let claimant = self.claimants.entry(from).or_default();
        claimant.unseen.retain(|allotment| allotment.number > claim.seen);
        claimant.claim = claim;
        claimant.claimed_at = now;
    }

    fn fill(&mut self, pace: Pace, now: Micros) -> bool {
        self.bucket.fill(pace, self.claimants.values().map(Claimant::permits).sum(), now)
    }

    /// How many permits each node gets now. The bucket must have been filled.
    fn share_out(&mut self, pace: Pace) -> Vec<(NodeId, u64)> {
        let out: u64 = self.claimants.values().map(|claimant| claimant.claim.leased + claimant.permits()).sum();
        let by_cap = if pace.max_leased > 0 { pace.max_leased.saturating_sub(out) } else { u64::MAX };
        let mut left = by_cap.min(if pace.rate > 0 { self.bucket.tokens as u64 } else { u64::MAX });
        let mut wanting: Vec<_> = self.claimants.iter().filter(|(_, claimant)| claimant.wanted() > 0).collect();
        if left == 0 || wanting.is_empty() {
            return Vec::new();
        }
        self.rounds = (self.rounds + 1) % OLDEST_FIRST_SHARE;
        wanting.sort_by_key(|(_, Claimant { claim: Claim { demand, .. }, .. })| {
            (Reverse(if self.rounds == 0 { 0 } else { demand.top_priority }), demand.oldest)
        });
        let mut shares = Vec::new();
        for (&node, claimant) in wanting {
            let permits = left.min(claimant.wanted());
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
    /// The settings that were replaced so lately that claims may still go by them, each with when that ends.
    replaced: VecDeque<(Micros, Arc<Metadata>)>,
}

impl Allotter {
    /// Allotments are numbered from a later start with each boot, so that no claim seems to include one that it lacks.
    pub fn new(boot: u64) -> Self {
        Self {
            pools: BTreeMap::new(),
            waiting: BTreeSet::new(),
            last_number: boot << 40,
            claims_complete_at: 0,
            replaced: VecDeque::new(),
        }
    }

    pub fn take_claim(&mut self, from: NodeId, claim: Claim, cluster: &Cluster, outbox: &mut Outbox) {
        let pool = self.pools.entry(claim.queue).or_insert_with(|| Pool::new(cluster.now()));
        pool.take_claim(from, claim, cluster.metadata.pace(claim.queue), cluster.now());
        self.allot(claim.queue, cluster, outbox);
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
        let claimant =
            self.pools.get_mut(&queue).and_then(|pool| pool.claimants.get_mut(&node)).expect("it has claimed");
        claimant.unseen.push_back(allotment.clone());
        claimant.allotted_at = cluster.now();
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
            pool.claimants.retain(|_, claimant| now < claimant.claimed_at + CLAIM_LASTS);
            let is_in_doubt =
                |claimant: &Claimant| !claimant.unseen.is_empty() && now > claimant.allotted_at + CLAIM_EVERY;
            doubts.extend(pool.claimants.iter().filter(|(_, one)| is_in_doubt(one)).map(|(&node, _)| (queue, node)));
            !pool.fill(cluster.metadata.pace(queue), now) || !pool.claimants.is_empty()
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
    use crate::peer::Demand;

    fn wanting(messages: u64, top_priority: u16, oldest: Micros) -> Claim {
        Claim { demand: Demand { messages, top_priority, oldest }, ..Claim::default() }
    }

    fn shares(pool: &mut Pool, pace: Pace, now: Micros) -> Vec<(NodeId, u64)> {
        pool.fill(pace, now);
        pool.share_out(pace)
    }

    #[test]
    fn a_cap_counts_leases_and_permits_and_serves_priority_and_then_age() {
        let pace = Pace { max_leased: 10, ..Pace::default() };
        let mut pool = Pool::new(0);
        pool.take_claim(1, Claim { leased: 2, permits: 1, ..wanting(50, 1, 30) }, pace, 0);
        pool.take_claim(2, wanting(4, 1, 20), pace, 0);
        pool.take_claim(3, wanting(1, 9, 40), pace, 0);
        assert_eq!(shares(&mut pool, pace, 0), [(3, 1), (2, 4), (1, 2)]);
    }

    #[test]
    fn permits_that_lie_unused_add_nothing_to_a_burst() {
        let pace = Pace { rate: 100, period: SECOND, max_leased: 0 };
        let mut pool = Pool::new(0);
        pool.take_claim(1, wanting(1000, 1, 0), pace, 0);
        assert_eq!(shares(&mut pool, pace, 0), [(1, 11)]);
        pool.take_claim(1, Claim { permits: 11, ..wanting(1000, 1, 0) }, pace, 0);
        assert_eq!(shares(&mut pool, pace, 60 * SECOND), []);
        pool.take_claim(1, wanting(1000, 1, 0), pace, 120 * SECOND);
        assert_eq!(shares(&mut pool, pace, 120 * SECOND), []);
        assert_eq!(shares(&mut pool, pace, 120 * SECOND + SECOND / 20), [(1, 5)]);
    }
}
