//! Metadata lists: for each queue, the nodes that hold ready messages. The leader of the shard of the queue's name
//! keeps the list. It is a hint, outside Raft and unsynced: a wrong one costs time and never a message.

use std::collections::{BTreeMap, BTreeSet};

use fabriq_protocol::{Micros, SECOND, codec::Record};

use super::{cluster::Cluster, outbox::Outbox};
use crate::{
    QueueId,
    metadata::Metadata,
    peer::{Holders, Holding, ReadyCount},
    store::{Store, keys, wait_for},
};

/// The owner is told the age of a node's oldest message to within this.
const AGE_STEP: Micros = SECOND / 2;

/// The lists that this node keeps, or once kept.
pub(super) struct Lists {
    store: Store,
    lists: BTreeMap<QueueId, Vec<Holding>>,
    unsaved: BTreeSet<QueueId>,
}

impl Lists {
    pub fn open(store: Store) -> Self {
        let rows = wait_for(&store, store.scan(&keys::list(0), &keys::list(QueueId::MAX), usize::MAX));
        let stored = rows.iter().filter_map(|(_, row)| Holders::decode(row).ok());
        Self { lists: stored.map(|list| (list.queue, list.holders)).collect(), store, unsaved: BTreeSet::new() }
    }

    pub fn holders(&self, queue: QueueId) -> &[Holding] {
        self.lists.get(&queue).map_or(&[], Vec::as_slice)
    }

    /// A node's frames arrive in order, so its latest word stands.
    pub fn take(&mut self, holding: Holding) {
        let list = self.lists.entry(holding.queue).or_default();
        let before = list.len();
        list.retain(|known| known.node != holding.node);
        if holding.ready.available > 0 {
            list.push(holding);
        }
        if list.len() != before {
            self.unsaved.insert(holding.queue);
        }
    }

    pub fn forget_dropped(&mut self, metadata: &Metadata) {
        self.unsaved.extend(self.lists.extract_if(.., |&queue, _| metadata.is_dropped(queue)).map(|(queue, _)| queue));
    }

    pub fn save(&mut self) {
        for queue in std::mem::take(&mut self.unsaved) {
            match self.holders(queue).to_vec() {
                holders if holders.is_empty() => self.store.delete(keys::list(queue)),
                holders => self.store.put(keys::list(queue), Holders { queue, holders }.encode()),
            }
        }
    }
}

/// Keeps this node's own place in the lists up to date.
#[derive(Default)]
pub(super) struct Publisher {
    /// The queues that this node has said it holds, with the oldest time that it gave.
    published: BTreeMap<QueueId, Micros>,
    /// Changed since the last tick.
    unchecked: BTreeSet<QueueId>,
    must_republish: bool,
}

impl Publisher {
    /// Becoming ready is told at once. Becoming empty, and ages, wait for the tick, so a busy queue costs no more.
    pub fn changed(&mut self, queue: QueueId, ready: ReadyCount, cluster: &Cluster, outbox: &mut Outbox) {
        self.unchecked.insert(queue);
        if ready.available > 0 && !self.published.contains_key(&queue) {
            self.publish(queue, ready, cluster, outbox);
        }
    }

    /// An owner has changed, or may have missed something.
    pub fn republish(&mut self) {
        self.must_republish = true;
    }

    pub fn tick(&mut self, ready_count: impl Fn(QueueId) -> ReadyCount, cluster: &Cluster, outbox: &mut Outbox) {
        let must_republish = std::mem::take(&mut self.must_republish);
        if must_republish {
            self.unchecked.extend(self.published.keys());
        }
        for queue in std::mem::take(&mut self.unchecked) {
            let ready = ready_count(queue);
            let is_news = match self.published.get(&queue) {
                Some(told) => must_republish || ready.available == 0 || told.abs_diff(ready.oldest) > AGE_STEP,
                None => ready.available > 0,
            };
            if is_news {
                self.publish(queue, ready, cluster, outbox);
            }
        }
    }

    fn publish(&mut self, queue: QueueId, ready: ReadyCount, cluster: &Cluster, outbox: &mut Outbox) {
        if ready.available > 0 {
            self.published.insert(queue, ready.oldest);
        } else {
            self.published.remove(&queue);
        }
        if let Some(owner) = cluster.list_owner(queue) {
            outbox.send(owner, Holding { queue, node: cluster.id(), version: cluster.clock.cluster(), ready });
        }
    }
}
