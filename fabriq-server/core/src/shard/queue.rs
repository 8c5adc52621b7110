//! One queue on one shard: runs of message ids that are ready, delayed, or behind their key's head.

use std::collections::{BTreeMap, BTreeSet};

use fabriq_protocol::{
    Micros, archived, records,
    reply::{Counts, Origin},
};

use crate::{
    QueueId,
    store::{Space, Table, keys::TableId},
};

records! { 130 => Run, 131 => Tally, 132 => KeyLine }

archived! {
    /// Neighbours in one batch that have shared their fate so far. A message with a key is always alone.
    pub struct Run {
        /// The first message's place in the shard's order; the others follow on.
        pub sequence: u64,
        pub entry: u64,
        pub offset: u32,
        pub count: u32,
        /// Exact for a whole run and for a large message; a split shares it out evenly.
        pub bytes: u32,
        pub attempts: u32,
        pub stored_at: Micros,
        /// When its first delay ends. Age and retention count from here.
        pub ready_at: Micros,
        pub key: Option<u64>,
        pub priority: u8,
        /// The last attempt ended in silence, so one of these may crash its consumer.
        pub suspect: bool,
        /// How often a consumer vanished before it confirmed the delivery.
        pub abandoned: u8,
        /// How far its consumers have got in pushing its outputs in parts.
        pub progress: u64,
        pub origin: Option<Box<Origin>>,
    }

    /// A queue's counts on a shard.
    #[derive(Default)]
    pub struct Tally {
        /// Ready messages by priority, the highest first.
        pub ready: Vec<(u8, u64)>,
        pub delayed: u64,
        pub behind_key: u64,
        pub leased: u64,
        pub bytes: u64,
        pub pushed: u64,
        pub acked: u64,
        pub expired: u64,
        pub dead_lettered: u64,
    }

    /// A key whose head is ready, delayed or leased. Its followers have the turns `next..end`.
    pub struct KeyLine {
        next: u64,
        end: u64,
    }
}

impl Run {
    /// Splits off the first `count` messages, which must be fewer than all.
    pub fn split_front(&mut self, count: u32) -> Run {
        let bytes = (u64::from(self.bytes) * u64::from(count) / u64::from(self.count)) as u32;
        let front = Run { count, bytes, ..self.clone() };
        self.sequence += u64::from(count);
        self.offset += count;
        self.count -= count;
        self.bytes -= bytes;
        front
    }

    /// Keys the run among the ready ones, and stays the same as its front is leased.
    pub fn end(&self) -> u64 {
        self.sequence + u64::from(self.count)
    }
}

impl Tally {
    pub fn ready(&self) -> u64 {
        self.ready.iter().map(|(_, count)| count).sum()
    }

    pub fn messages(&self) -> u64 {
        self.ready() + self.delayed + self.behind_key + self.leased
    }

    pub fn counts(&self) -> Counts {
        let Tally { delayed, behind_key, leased, bytes, pushed, acked, expired, dead_lettered, .. } = *self;
        let ready = self.ready();
        Counts { ready, behind_key, leased, delayed, bytes, oldest_age: 0, pushed, acked, expired, dead_lettered }
    }
}

pub(crate) struct Queue {
    id: QueueId,
    space: Space,
    pub tally: Tally,
    lanes: BTreeMap<u8, Table<1, Run>>,
    delayed: Table<2, Run>,
    keys: Table<1, KeyLine>,
    behind_key: Table<2, Run>,
}

impl Queue {
    pub fn open(space: &Space, id: QueueId, tally: Tally) -> Self {
        let scope = id.to_be_bytes();
        Self {
            id,
            space: space.clone(),
            lanes: tally.ready.iter().map(|&(priority, _)| (priority, lane(space, id, priority))).collect(),
            delayed: space.table(TableId::Delayed, &scope, 64).known_empty(tally.delayed == 0),
            keys: space.table(TableId::Keys, &scope, 2048).known_empty(tally.messages() == 0),
            behind_key: space.table(TableId::BehindKey, &scope, 1024).known_empty(tally.behind_key == 0),
            tally,
        }
    }

    /// Takes in messages that are new to this queue.
    pub fn admit(&mut self, run: Run, now: Micros) {
        self.tally.pushed += u64::from(run.count);
        self.tally.bytes += u64::from(run.bytes);
        if let Some(key) = run.key {
            if let Some(line) = self.keys.get_mut([key]) {
                self.behind_key.insert([key, line.end], run);
                line.end += 1;
                self.tally.behind_key += 1;
                return;
            }
            self.keys.insert([key], KeyLine { next: 0, end: 0 });
        }
        self.place(run.ready_at, run, now);
    }

    /// Makes messages of this queue ready at `due`.
    pub fn place(&mut self, due: Micros, run: Run, now: Micros) {
        let count = u64::from(run.count);
        if due > now {
            self.tally.delayed += count;
            self.delayed.insert([due, run.end()], run);
            return;
        }
        match self.tally.ready.binary_search_by(|(priority, _)| run.priority.cmp(priority)) {
            Ok(at) => self.tally.ready[at].1 += count,
            Err(at) => self.tally.ready.insert(at, (run.priority, count)),
        }
        let new_lane = || lane(&self.space, self.id, run.priority).known_empty(true);
        self.lanes.entry(run.priority).or_insert_with(new_lane).insert([run.end()], run);
    }

    /// Notes that messages, already taken out, have left this queue for good. Their key's next one moves up.
    pub fn finish(&mut self, run: &Run, now: Micros) {
        self.tally.bytes -= u64::from(run.bytes);
        let Some(key) = run.key else { return };
        match self.take_follower(key) {
            Some(next) => self.place(next.ready_at, next, now),
            None => drop(self.keys.remove([key])),
        }
    }

    fn take_follower(&mut self, key: u64) -> Option<Run> {
        let line = self.keys.get_mut([key]).filter(|line| line.next < line.end)?;
        let next = self.behind_key.remove([key, line.next]).expect("a key's line has no gaps");
        line.next += 1;
        self.tally.behind_key -= 1;
        Some(next)
    }

    /// The message that would move up if this key's head left.
    pub fn follower(&mut self, key: u64) -> Option<&Run> {
        self.behind_key.get([key, self.keys.get([key])?.next])
    }

    pub fn top_priority(&self) -> Option<u8> {
        self.tally.ready.first().map(|&(priority, _)| priority)
    }

    /// The first ready run of a priority.
    pub fn head(&mut self, priority: u8) -> Option<&Run> {
        Some(self.lanes.get_mut(&priority)?.first()?.1)
    }

    /// The run that has been ready longest.
    pub fn oldest(&mut self) -> Option<&Run> {
        self.lanes.values_mut().filter_map(|lane| Some(lane.first()?.1)).min_by_key(|run| run.ready_at)
    }

    /// Up to `limit` ready runs, in the order of delivery, from this priority and sequence on.
    pub fn ready_runs(&mut self, priority: u8, sequence: u64, limit: usize) -> Vec<Run> {
        let mut runs = Vec::new();
        for (&lane_priority, lane) in self.lanes.range_mut(..=priority).rev() {
            let from = if lane_priority == priority { sequence.saturating_add(1) } else { 0 };
            runs.extend(lane.scan([from], limit - runs.len()).map(|(_, run)| run.clone()));
        }
        runs
    }

    /// Takes up to `max` messages off the front of a ready run.
    pub fn take(&mut self, priority: u8, end: u64, max: u32) -> Option<Run> {
        let lane = self.lanes.get_mut(&priority)?;
        let run =
            if max < lane.get([end])?.count { lane.get_mut([end])?.split_front(max) } else { lane.remove([end])? };
        self.tally.ready.retain_mut(|(lane_priority, count)| {
            *count -= if *lane_priority == priority { u64::from(run.count) } else { 0 };
            *count > 0
        });
        Some(run)
    }

    pub fn next_due(&mut self) -> Option<Micros> {
        self.delayed.first().map(|([due, _], _)| due)
    }

    /// Takes the first delayed run, with its time, if that is not after `now`.
    pub fn take_due(&mut self, now: Micros) -> Option<(Micros, Run)> {
        self.next_due().filter(|due| *due <= now)?;
        let ([due, _], run) = self.delayed.pop_first()?;
        self.tally.delayed -= u64::from(run.count);
        Some((due, run))
    }

    /// Takes and finishes any run that is not leased.
    pub fn discard_one(&mut self) -> Option<Run> {
        let run = match self.oldest().map(|run| (run.priority, run.end())) {
            Some((priority, end)) => self.take(priority, end, u32::MAX)?,
            None => self.take_due(Micros::MAX)?.1,
        };
        self.finish(&run, Micros::MAX);
        Some(run)
    }

    pub fn checkpoint(&mut self) {
        self.lanes.retain(|priority, lane| {
            lane.checkpoint();
            self.tally.ready.iter().any(|(ready, _)| ready == priority)
        });
        self.delayed.checkpoint();
        self.keys.checkpoint();
        self.behind_key.checkpoint();
    }
}

fn lane(space: &Space, queue: QueueId, priority: u8) -> Table<1, Run> {
    space.table(TableId::Ready, &[&queue.to_be_bytes()[..], &[priority]].concat(), 384)
}

/// The queues that have something on a shard.
pub(crate) struct Queues {
    space: Space,
    tallies: Table<1, Tally>,
    /// Those that hold messages, and those emptied since the checkpoint.
    open: BTreeMap<QueueId, Queue>,
    changed: BTreeSet<QueueId>,
    /// Changed since the node last looked.
    pub touched: Vec<QueueId>,
}

impl Queues {
    pub fn open(space: &Space) -> Self {
        let tallies: Table<1, Tally> = space.resident_table(TableId::Queues);
        let open = (tallies.resident().iter())
            .filter(|(_, tally)| tally.messages() > 0)
            .map(|(&[id], tally)| (id as QueueId, Queue::open(space, id as QueueId, tally.clone())))
            .collect();
        Self { space: space.clone(), tallies, open, changed: BTreeSet::new(), touched: Vec::new() }
    }

    /// For reading only: changes made through this are not checkpointed.
    pub fn inspect(&mut self, id: QueueId) -> Option<&mut Queue> {
        self.open.get_mut(&id)
    }

    pub fn tally(&self, id: QueueId) -> Option<&Tally> {
        self.open.get(&id).map(|queue| &queue.tally).or_else(|| self.tallies.resident().get(&[id.into()]))
    }

    pub fn change(&mut self, id: QueueId) -> &mut Queue {
        if self.touched.last() != Some(&id) {
            self.touched.push(id);
        }
        self.changed.insert(id);
        self.open
            .entry(id)
            .or_insert_with(|| Queue::open(&self.space, id, self.tallies.get([id.into()]).cloned().unwrap_or_default()))
    }

    /// Every queue that holds messages here, and some that did.
    pub fn holding(&self) -> impl Iterator<Item = QueueId> {
        self.open.keys().copied()
    }

    /// Every queue that has left a trace here.
    pub fn known(&self) -> impl Iterator<Item = QueueId> {
        self.holding().chain(self.tallies.resident().keys().map(|&[id]| id as QueueId))
    }

    /// Removes the last trace of an empty queue.
    pub fn erase(&mut self, id: QueueId) {
        self.change(id).tally = Tally::default();
        self.tallies.remove([id.into()]);
    }

    pub fn checkpoint(&mut self) {
        for id in std::mem::take(&mut self.changed) {
            let queue = self.open.get_mut(&id).expect("a changed queue is open");
            queue.checkpoint();
            if queue.tally != Tally::default() {
                self.tallies.insert([id.into()], queue.tally.clone());
            }
            if queue.tally.messages() == 0 {
                self.open.remove(&id);
            }
        }
        self.tallies.checkpoint();
    }
}
