//! Metadata lists: for each queue, the nodes that hold ready messages. The leader of the shard of the queue's name
//! keeps the list. It is a hint, outside Raft and unsynced: a wrong one costs time and never a message.

use std::collections::{BTreeMap, BTreeSet};

use fabriq_protocol::{Micros, NodeId, SECOND, codec::Record, ring};

use super::Node;
use crate::{
    QueueId,
    peer::{Holders, Holding, Stock},
    store::keys,
};

/// The owner is told the age of a node's oldest message to within this.
const AGE_STEP: Micros = SECOND / 2;

#[derive(Default)]
pub(super) struct Lists {
    /// The queues that this node has said it holds, with the oldest time that it gave.
    published: BTreeMap<QueueId, Micros>,
    /// Touched since the last tick.
    unchecked: BTreeSet<QueueId>,
    must_republish: bool,
    /// The lists that this node keeps, or once kept.
    owned: BTreeMap<QueueId, Vec<Holding>>,
    unsaved: BTreeSet<QueueId>,
}

impl Lists {
    /// Notes that a queue has changed, and returns whether its list lacks this node.
    pub fn note(&mut self, queue: QueueId) -> bool {
        self.unchecked.insert(queue);
        !self.published.contains_key(&queue)
    }

    /// An owner has changed, or may have missed something.
    pub fn republish(&mut self) {
        self.must_republish = true;
    }
}

impl Node {
    pub(super) fn list_owner(&self, queue: QueueId) -> Option<NodeId> {
        let name = &self.catalog.queues.get(&queue)?.name;
        self.leader_of(ring::shard_of(ring::hash(name.as_bytes()), self.config.shards))
    }

    /// Becoming ready is told at once. Becoming empty, and ages, wait for the tick, so a busy queue costs no more.
    pub(super) fn publish_first(&mut self, queue: QueueId, stock: Stock) {
        if !self.lists.published.contains_key(&queue) {
            self.publish(queue, stock);
        }
    }

    fn publish(&mut self, queue: QueueId, stock: Stock) {
        if stock.available > 0 {
            self.lists.published.insert(queue, stock.oldest);
        } else {
            self.lists.published.remove(&queue);
        }
        if let Some(owner) = self.list_owner(queue) {
            self.send(owner, Holding { queue, node: self.config.id, version: self.clock.cluster(), stock });
        }
    }

    pub(super) fn tick_lists(&mut self) {
        let must_republish = std::mem::take(&mut self.lists.must_republish);
        if must_republish {
            self.lists.unchecked.extend(self.lists.published.keys());
        }
        for queue in std::mem::take(&mut self.lists.unchecked) {
            let stock = self.stock(queue);
            let is_news = match self.lists.published.get(&queue) {
                Some(told) => must_republish || stock.available == 0 || told.abs_diff(stock.oldest) > AGE_STEP,
                None => stock.available > 0,
            };
            if is_news {
                self.publish(queue, stock);
            }
        }
        for queue in std::mem::take(&mut self.lists.unsaved) {
            match self.lists.owned.get(&queue).filter(|holders| !holders.is_empty()) {
                Some(holders) => {
                    self.store.put(keys::list(queue), Holders { queue, holders: holders.clone() }.encode())
                }
                None => self.store.delete(keys::list(queue)),
            }
        }
    }

    fn list(&mut self, queue: QueueId) -> &mut Vec<Holding> {
        let stored = || self.store.record::<Holders>(&keys::list(queue)).map(|list| list.holders).unwrap_or_default();
        self.lists.owned.entry(queue).or_insert_with(stored)
    }

    pub(super) fn holders(&mut self, queue: QueueId) -> Vec<Holding> {
        self.list(queue).clone()
    }

    pub(super) fn handle_holding(&mut self, holding: Holding) {
        if self.catalog.is_dropped(holding.queue) {
            return;
        }
        let list = self.list(holding.queue);
        let before = list.len();
        // A node's frames arrive in order, so its latest word stands.
        list.retain(|line| line.node != holding.node);
        list.extend((holding.stock.available > 0).then_some(holding));
        if list.len() != before {
            self.lists.unsaved.insert(holding.queue);
        }
    }

    pub(super) fn handle_lookup(&mut self, home: NodeId, queue: QueueId) {
        let holders = self.holders(queue);
        self.send(home, Holders { queue, holders });
    }

    /// Clears what this node remembers of queues that were deleted or purged.
    pub(super) fn forget_dropped_queues(&mut self) {
        let dropped: BTreeSet<QueueId> =
            self.waiters.queues().filter(|&queue| self.catalog.is_dropped(queue)).collect();
        self.dismiss_waiters(|queue| dropped.contains(&queue), "the queue was purged or deleted");
        let exists = |queue| !self.catalog.is_dropped(queue);
        self.supply.retain(exists);
        self.demands.retain(exists);
        self.lists.published.retain(|&queue, _| exists(queue));
        self.lists.unsaved.extend(self.lists.owned.extract_if(.., |&queue, _| !exists(queue)).map(|(queue, _)| queue));
    }
}
