//! The entries that a leader proposes by itself: timers that are due, and clearing out dropped queues.

use std::collections::{BTreeMap, BTreeSet};

use fabriq_protocol::{Micros, SECOND};

use crate::{
    QueueId, TICK,
    metadata::Metadata,
    state::{
        State,
        op::{DropQueue, Expire, ExpireRecords, FireTimers, Op, Rule},
    },
};

const LEASES_PER_ENTRY: usize = 256;
const QUEUES_PER_ENTRY: usize = 64;
/// Expiring records is in no hurry, and is cheaper in bulk.
const RECORDS_SLACK: Micros = 5 * SECOND;

/// The settings that entries about a queue's failures carry, unless the queue is gone.
pub(super) fn rule(metadata: &Metadata, queue: QueueId) -> Option<Rule> {
    let info = metadata.queues.get(&queue)?;
    let settings = &info.settings;
    let named = Some(&settings.dead_letter).filter(|name| !name.is_empty());
    let dead_letter = named.and_then(|name| metadata.plain_queue(name).ok()).map_or(0, |(id, _)| id);
    // While its dead-letter queue is deleted, a queue gives up on no message, and lets none expire.
    let holds_letters = named.is_some() && dead_letter == 0;
    Some(Rule {
        queue,
        name: info.name.clone(),
        max_attempts: if holds_letters { 0 } else { settings.max_attempts },
        dead_letter,
        backoff_min: settings.backoff_min,
        backoff_max: settings.backoff_max,
        retention: if holds_letters { 0 } else { settings.retention },
        dead_letter_expired: settings.dead_letter_expired,
        dead_letter_on_pop: settings.dead_letter_on_pop,
        retry_at_once: settings.retry_at_once,
        dead_letter_spent: true,
    })
}

pub(super) fn rules_for(metadata: &Metadata, state: &State, leases: &[u64]) -> Vec<Rule> {
    let queues: BTreeSet<QueueId> = leases.iter().filter_map(|&lease| state.leases.queue_of(lease)).collect();
    queues.into_iter().filter_map(|queue| rule(metadata, queue)).collect()
}

/// When each queue's next delay or retention ends.
#[derive(Default)]
struct TimerQueue {
    due: BTreeMap<QueueId, Micros>,
    by_time: BTreeSet<(Micros, QueueId)>,
}

impl TimerQueue {
    fn set(&mut self, queue: QueueId, due: Option<Micros>) {
        if let Some(old) = self.due.remove(&queue) {
            self.by_time.remove(&(old, queue));
        }
        if let Some(due) = due {
            self.due.insert(queue, due);
            self.by_time.insert((due, queue));
        }
    }
}

#[derive(Default)]
pub(super) struct Maintenance {
    timers: TimerQueue,
    /// Queues whose next timer may have moved.
    unscheduled: BTreeSet<QueueId>,
    /// The catalog version that the timers were set by, and the `drop_version` that `dropped` was found by.
    catalog_version: u64,
    drop_version: u64,
    dropped: BTreeSet<QueueId>,
    /// Before this, no more of a deleted topic goes. At full speed a large one would hold up all else for minutes.
    next_topic_drop: Micros,
}

impl Maintenance {
    pub fn changed(&mut self, queue: QueueId) {
        self.unscheduled.insert(queue);
    }

    /// The tasks that are due at the shard's time `now`. Only leases that end by `renewed_until` expire.
    pub async fn due(
        &mut self,
        state: &mut State,
        metadata: &Metadata,
        now: Micros,
        renewed_until: Option<Micros>,
        is_short_of_disk: bool,
    ) -> Vec<Op> {
        let expiry = renewed_until.and_then(|until| expire_leases(state, metadata, until));
        let records =
            state.memory.next_due().await.filter(|due| due + RECORDS_SLACK <= now).map(|_| ExpireRecords.into());
        let drop = self.drop_queue(state, metadata, now, is_short_of_disk);
        let tasks = [expiry, self.fire_timers(state, metadata, now), drop, records];
        tasks.into_iter().flatten().collect()
    }

    /// When the next task will be due, as of the last look.
    pub async fn next_due(&self, state: &mut State) -> Option<Micros> {
        let records = state.memory.next_due().await.map(|due| due + RECORDS_SLACK);
        let timers = self.timers.by_time.first().map(|&(due, _)| due);
        let drop = self.dropped.first().map(|_| self.next_topic_drop);
        [state.leases.next_deadline(), timers, records, drop].into_iter().flatten().min()
    }

    fn fire_timers(&mut self, state: &mut State, metadata: &Metadata, now: Micros) -> Option<Op> {
        if self.catalog_version != metadata.version() {
            self.catalog_version = metadata.version();
            self.unscheduled.extend(state.queues.holding());
        }
        for queue in std::mem::take(&mut self.unscheduled) {
            self.timers.set(queue, rule(metadata, queue).and_then(|rule| state.next_timer(&rule)));
        }
        let due = self.timers.by_time.range(..=(now, QueueId::MAX)).take(QUEUES_PER_ENTRY);
        let rules: Vec<Rule> = due.filter_map(|&(_, queue)| rule(metadata, queue)).collect();
        (!rules.is_empty()).then(|| FireTimers { rules }.into())
    }

    fn drop_queue(&mut self, state: &State, metadata: &Metadata, now: Micros, is_urgent: bool) -> Option<Op> {
        // Only once the shard has applied an entry from after the drop can no earlier one bring the queue back.
        if (self.drop_version + 1..=state.meta.catalog_version).contains(&metadata.row.drop_version) {
            self.drop_version = metadata.row.drop_version;
            self.dropped.extend(state.known_ids().filter(|&queue| metadata.is_dropped(queue)));
        }
        while self.dropped.first().is_some_and(|&queue| !state.has_remains_of(queue)) {
            self.dropped.pop_first();
        }
        let has_records = |id: QueueId| state.partitions.first_of(id).is_some();
        let may_go = |&&id: &&QueueId| {
            if has_records(id) { is_urgent || now >= self.next_topic_drop } else { state.has_remains_of(id) }
        };
        let queue = *self.dropped.iter().find(may_go)?;
        if has_records(queue) {
            self.next_topic_drop = now + TICK / 2;
        }
        Some(DropQueue { queue }.into())
    }
}

fn expire_leases(state: &State, metadata: &Metadata, now: Micros) -> Option<Op> {
    let leases: Vec<u64> = state.leases.overdue(now).take(LEASES_PER_ENTRY).collect();
    (!leases.is_empty()).then(|| Expire { rules: rules_for(metadata, state, &leases), leases }.into())
}
