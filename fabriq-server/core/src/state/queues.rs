//! The queues that have something on a shard.

use std::collections::{BTreeMap, BTreeSet};

use fabriq_protocol::{Micros, reply::Counts};

use super::{keyed::WINDOW_WEIGHT, queue::Queue, run::QueueCounters};
use crate::{
    QueueId,
    store::{Space, Table, keys::TableId},
};

/// Up to this many queues of a shard each keep a full front in memory. More share as much between them.
const FULL_FRONTS: usize = 8;
/// A queue with no more messages than this takes too little to count among those.
const SHORT_QUEUE: u64 = 16;
const WINDOW_SHARE_MIN: u64 = 128;

/// The room for open batches that each queue has, where one entry changes this many.
pub(super) fn window_share(queues: usize) -> u64 {
    (WINDOW_WEIGHT / queues.max(1) as u64).max(WINDOW_SHARE_MIN)
}

pub(crate) struct Queues {
    space: Space,
    stored_counters: Table<1, QueueCounters>,
    /// Those that hold messages, and those emptied since the checkpoint.
    open: BTreeMap<QueueId, Queue>,
    changed: BTreeSet<QueueId>,
    /// Changed by the last entry.
    pub touched: Vec<QueueId>,
    /// Counts the changes, as a measure of work.
    pub steps: usize,
}

impl Queues {
    pub fn open(space: &Space) -> Self {
        let stored_counters: Table<1, QueueCounters> = space.resident_table(TableId::Queues);
        let open = (stored_counters.resident().iter())
            .filter(|(_, counters)| counters.messages() > 0)
            .map(|(&[id], counters)| (id as QueueId, Queue::open(space, id as QueueId, counters.clone())))
            .collect();
        Self { space: space.clone(), stored_counters, open, changed: BTreeSet::new(), touched: Vec::new(), steps: 0 }
    }

    /// For reading only: changes made through this are not checkpointed. Replicas differ in whether they find an empty queue.
    pub fn inspect(&mut self, id: QueueId) -> Option<&mut Queue> {
        self.open.get_mut(&id)
    }

    /// For reading at length: the next checkpoint lets go of the rows that it brings into memory.
    pub fn browse(&mut self, id: QueueId) -> Option<&mut Queue> {
        let queue = self.open.get_mut(&id)?;
        self.changed.insert(id);
        Some(queue)
    }

    pub fn counters(&self, id: QueueId) -> Option<&QueueCounters> {
        self.open.get(&id).map(|queue| &queue.counters).or_else(|| self.stored_counters.resident().get(&[id.into()]))
    }

    pub fn counts(&self, id: QueueId) -> Option<Counts> {
        self.open.get(&id).map(Queue::counts).or_else(|| Some(self.counters(id)?.counts()))
    }

    /// Has the queues that an entry has changed open their keyed batches. Returns how many messages that has handled.
    pub fn open_batches(&mut self, now: Micros) -> usize {
        self.touched.sort_unstable();
        self.touched.dedup();
        let room = window_share(self.touched.len());
        let open = |id| self.open.get_mut(id).expect("a changed queue is open").open_batches(room, now);
        self.touched.iter().map(open).sum()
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
            Queue::open(&self.space, id, self.stored_counters.get([id.into()]).cloned().unwrap_or_default())
        })
    }

    /// Every queue that holds messages here, and some that did.
    pub fn holding(&self) -> impl Iterator<Item = QueueId> {
        self.open.keys().copied()
    }

    /// Every queue that has left a trace here.
    pub fn known(&self) -> impl Iterator<Item = QueueId> {
        self.holding().chain(self.stored_counters.resident().keys().map(|&[id]| id as QueueId))
    }

    /// Removes the last trace of an empty queue.
    pub fn erase(&mut self, id: QueueId) {
        self.change(id).counters = QueueCounters::default();
        self.stored_counters.remove([id.into()]);
    }

    pub fn checkpoint(&mut self) {
        let is_long = |queue: &&Queue| queue.counters.messages() > SHORT_QUEUE;
        let long_queues = if self.changed.is_empty() { 0 } else { self.open.values().filter(is_long).count() };
        for id in std::mem::take(&mut self.changed) {
            let queue = self.open.get_mut(&id).expect("a changed queue is open");
            queue.checkpoint(long_queues.div_ceil(FULL_FRONTS).max(1));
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
