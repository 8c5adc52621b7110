//! The queues that have something on a shard.

use std::collections::{BTreeMap, BTreeSet};

use fabriq_protocol::{Micros, reply::Counts};

use super::{keyed::WINDOW_WEIGHT, queue::Queue, run::QueueCounters};
use crate::{
    QueueId,
    store::{ResidentTable, Space, keys::TableId},
};

/// Up to this many queues of a shard each keep a full front in memory. More share as much between them.
const FULL_FRONTS: usize = 8;
/// A queue with no more messages than this takes too little to count among those.
const SHORT_QUEUE: u64 = 16;
/// How many unopened messages have their keys in memory, on all shards together. Each key takes 20 to 40 bytes.
const INDEXED_MESSAGES: u64 = 14 << 20;
const WINDOW_SHARE_MIN: u64 = 128;

/// The room for open batches that each queue has, where one entry changes this many.
pub(super) fn window_share(queues: usize) -> u64 {
    (WINDOW_WEIGHT / queues.max(1) as u64).max(WINDOW_SHARE_MIN)
}

pub(crate) struct Queues {
    space: Space,
    stored_counters: ResidentTable<1, QueueCounters>,
    /// The shard's share of [`INDEXED_MESSAGES`].
    indexed_messages: u64,
    /// Those that hold messages, and those emptied since the checkpoint.
    open: BTreeMap<QueueId, Queue>,
    changed: BTreeSet<QueueId>,
    /// Changed by the last entry.
    pub touched: Vec<QueueId>,
    /// Counts the changes, as a measure of work.
    pub steps: usize,
}

impl Queues {
    pub async fn open(space: &Space, shards: u16) -> Self {
        let stored_counters: ResidentTable<1, QueueCounters> = ResidentTable::open(space, TableId::Queues, &[]).await;
        let mut open = BTreeMap::new();
        for (&[id], counters) in stored_counters.rows() {
            if counters.messages() > 0 {
                open.insert(id as QueueId, Queue::open(space, id as QueueId, counters.clone()).await);
            }
        }
        Self {
            space: space.clone(),
            stored_counters,
            indexed_messages: INDEXED_MESSAGES / u64::from(shards),
            open,
            changed: BTreeSet::new(),
            touched: Vec::new(),
            steps: 0,
        }
    }

    /// For reading only: changes made through this are not checkpointed. Replicas differ in whether they find an empty queue.
    pub fn inspect(&mut self, id: QueueId) -> Option<&mut Queue> {
        self.open.get_mut(&id)
    }

    pub fn counters(&self, id: QueueId) -> Option<&QueueCounters> {
        self.open.get(&id).map(|queue| &queue.counters).or_else(|| self.stored_counters.get([id.into()]))
    }

    pub fn counts(&self, id: QueueId) -> Option<Counts> {
        self.open.get(&id).map(Queue::counts).or_else(|| Some(self.counters(id)?.counts()))
    }

    /// Has the queues that an entry has changed open their keyed batches. Returns how many messages that has handled.
    pub async fn open_batches(&mut self, now: Micros) -> usize {
        self.touched.sort_unstable();
        self.touched.dedup();
        let room = window_share(self.touched.len());
        let mut handled = 0;
        for id in &self.touched {
            handled += self.open.get_mut(id).expect("a changed queue is open").open_batches(room, now).await;
        }
        handled
    }

    /// How long the oldest message that is ready, or behind another, has waited.
    pub fn oldest_age(&mut self, id: QueueId, now: Micros) -> Micros {
        self.inspect(id).and_then(Queue::waiting_since).map_or(0, |since| now.saturating_sub(since))
    }

    pub fn change(&mut self, id: QueueId) -> &mut Queue {
        self.steps += 1;
        if self.touched.last() != Some(&id) {
            self.touched.push(id);
        }
        self.changed.insert(id);
        self.open.entry(id).or_insert_with(|| {
            Queue::empty(&self.space, id, self.stored_counters.get([id.into()]).cloned().unwrap_or_default())
        })
    }

    /// Every queue that holds messages here, and some that did.
    pub fn holding(&self) -> impl Iterator<Item = QueueId> {
        self.open.keys().copied()
    }

    /// Every queue that has left a trace here.
    pub fn known(&self) -> impl Iterator<Item = QueueId> {
        self.holding().chain(self.stored_counters.rows().keys().map(|&[id]| id as QueueId))
    }

    /// Removes the last trace of an empty queue.
    pub fn erase(&mut self, id: QueueId) {
        self.change(id).counters = QueueCounters::default();
        self.stored_counters.remove([id.into()]);
    }

    pub fn checkpoint(&mut self) {
        if self.changed.is_empty() {
            return;
        }
        let long_queues = self.open.values().filter(|queue| queue.counters.messages() > SHORT_QUEUE).count();
        let keyed_backlogs = self.open.values().filter(|queue| queue.has_unopened()).count().max(1);
        // Very many are most likely a topic's subscribers, whose keys would all be there many times over.
        let index_messages = self.indexed_messages / (keyed_backlogs * keyed_backlogs.div_ceil(FULL_FRONTS)) as u64;
        for id in std::mem::take(&mut self.changed) {
            let queue = self.open.get_mut(&id).expect("a changed queue is open");
            queue.checkpoint(long_queues.div_ceil(FULL_FRONTS).max(1), index_messages);
            if queue.counters != QueueCounters::default() {
                self.stored_counters.insert([id.into()], queue.counters.clone());
            }
            if queue.counters.messages() == 0 {
                self.open.remove(&id);
            }
        }
        self.stored_counters.checkpoint();
    }
}
