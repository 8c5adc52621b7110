//! Tells the dispatcher what a shard could lease, and how much of it is leased.

use std::collections::BTreeSet;

use fabriq_protocol::GroupId;

use crate::{
    QueueId,
    context::Context,
    mail::{Candidate, LeaseOrder, Notice},
};

/// Remembers what it has said, so that it says that a queue has nothing only once.
pub(super) struct Announcer {
    shard: GroupId,
    /// The queues that the dispatcher may have a candidate of.
    with_candidate: BTreeSet<QueueId>,
    /// Those that it may count leases of.
    with_leases: BTreeSet<QueueId>,
    last_job: u64,
}

impl Announcer {
    pub fn new(shard: GroupId) -> Self {
        Self { shard, with_candidate: BTreeSet::new(), with_leases: BTreeSet::new(), last_job: 0 }
    }

    /// The queues that the dispatcher believes something of.
    pub fn announced(&self) -> impl Iterator<Item = QueueId> {
        self.with_candidate.union(&self.with_leases).copied()
    }

    /// The dispatcher waits to hear what is left after an order, even if that is nothing.
    pub fn ordered(&mut self, order: &LeaseOrder) {
        self.last_job = order.job;
        self.with_candidate.insert(order.fetch.queue);
    }

    /// Returns whether the queue had nothing ready before, and has now.
    pub fn candidate(&mut self, queue: QueueId, candidate: Option<Candidate>, context: &mut Context) -> bool {
        let is_new = candidate.is_some() && self.with_candidate.insert(queue);
        if candidate.is_some() || self.with_candidate.remove(&queue) {
            context.notify(Notice::Candidate { queue, shard: self.shard, last_job: self.last_job, candidate });
        }
        is_new
    }

    pub fn leased_count(&mut self, queue: QueueId, messages: u64, context: &mut Context) {
        if messages > 0 {
            self.with_leases.insert(queue);
        } else if !self.with_leases.remove(&queue) {
            return;
        }
        context.notify(Notice::LeasedCount { queue, shard: self.shard, messages });
    }
}
