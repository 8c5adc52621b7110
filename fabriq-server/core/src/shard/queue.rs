//! One queue on one shard: runs of message ids that are ready, delayed, or in a line behind another.

use std::collections::{BTreeMap, BTreeSet};

use fabriq_protocol::{
    Micros, archived, records,
    reply::{Counts, Origin},
    request::Seat,
};

use super::lines::Lines;
use crate::{
    QueueId,
    store::{Space, Table, keys::TableId},
};

/// The rank of a tenant's backlog. Any other message's rank is `PLAIN` plus its priority.
pub(crate) const CROWD: u16 = 0;
pub(crate) const PLAIN: u16 = 1;
/// A tenant with more runs than this waiting on a shard is wholly in the crowd there.
const QUIET_RUNS_MAX: u64 = 2;

records! { 130 => Run, 131 => Tally, 147 => BackingOff }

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
        pub first_leased_at: Micros,
        pub key: Option<u64>,
        /// Zero for none, and from the first time that it is taken.
        pub tenant: u64,
        pub rank: u16,
        /// The last attempt ended in silence, so one of these may crash its consumer.
        pub suspect: bool,
        /// How often a consumer vanished before it confirmed the delivery.
        pub abandoned: u8,
        /// How far its consumers have got in pushing its outputs in parts.
        pub progress: u64,
        pub origin: Option<Box<Origin>>,
    }

    /// When a run's back-off ends.
    pub struct BackingOff {
        due: Micros,
    }

    /// A queue's counts on a shard.
    #[derive(Default)]
    pub struct Tally {
        /// Ready messages by rank, the highest first. Those in tenants' lines count as the crowd's.
        pub ready: Vec<(u16, u64)>,
        pub delayed: u64,
        pub behind_key: u64,
        pub leased: u64,
        pub bytes: u64,
        pub pushed: u64,
        pub acked: u64,
        pub expired: u64,
        pub dead_lettered: u64,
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

    pub fn crowd(&self) -> u64 {
        self.ready.last().filter(|(rank, _)| *rank == CROWD).map_or(0, |(_, count)| *count)
    }

    fn add_ready(&mut self, rank: u16, count: u32) {
        match self.ready.binary_search_by(|(other, _)| rank.cmp(other)) {
            Ok(at) => self.ready[at].1 += u64::from(count),
            Err(at) => self.ready.insert(at, (rank, count.into())),
        }
    }

    fn remove_ready(&mut self, rank: u16, removed: u32) {
        self.ready.retain_mut(|(other, count)| {
            *count -= if *other == rank { u64::from(removed) } else { 0 };
            *count > 0
        });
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
    lanes: BTreeMap<u16, Table<1, Run>>,
    delayed: Table<2, Run>,
    /// Finds the delayed runs that have had an attempt, by their end. It lacks those of format 1, which replicas may
    /// have replayed or not, so applying an entry never depends on it.
    backing_off: Table<1, BackingOff>,
    lines: Lines,
}

impl Queue {
    pub fn open(space: &Space, id: QueueId, tally: Tally) -> Self {
        let scope = id.to_be_bytes();
        Self {
            id,
            space: space.clone(),
            lanes: tally.ready.iter().map(|&(rank, _)| (rank, lane(space, id, rank))).collect(),
            delayed: space.table(TableId::Delayed, &scope, 64).known_empty(tally.delayed == 0),
            backing_off: space.table(TableId::BackingOff, &scope, 64).known_empty(tally.delayed == 0),
            lines: Lines::open(space, &scope, &tally),
            tally,
        }
    }

    /// Takes in messages that are new to this queue.
    pub fn admit(&mut self, run: Run, now: Micros) {
        self.tally.pushed += u64::from(run.count);
        self.tally.bytes += u64::from(run.bytes);
        let head = match run.key {
            Some(key) => self.lines.join(key, run),
            None => Some(run),
        };
        match head {
            Some(head) => self.place(head.ready_at, head, now),
            None => self.tally.behind_key += 1,
        }
    }

    /// Makes messages of this queue ready at `due`.
    pub fn place(&mut self, due: Micros, run: Run, now: Micros) {
        let count = run.count;
        if due > now {
            self.tally.delayed += u64::from(count);
            self.put_delayed(due, run);
            return;
        }
        let tenant = run.tenant;
        let head = if tenant == 0 { Some(run) } else { self.lines.join(tenant, run) };
        self.tally.add_ready(head.as_ref().map_or(CROWD, |head| head.rank), count);
        if let Some(head) = head.or_else(|| self.demote(tenant)) {
            self.put_in_lane(head);
        }
    }

    fn put_delayed(&mut self, due: Micros, run: Run) {
        if run.attempts > 0 {
            self.backing_off.add([run.end()], BackingOff { due });
        }
        self.delayed.add([due, run.end()], run);
    }

    fn take_delayed(&mut self, place: [u64; 2]) -> Option<Run> {
        let run = self.delayed.remove(place)?;
        if run.attempts > 0 {
            self.backing_off.remove([run.end()]);
        }
        Some(run)
    }

    /// Takes out the head of a tenant that has turned out to have a backlog, and counts it as the crowd's.
    fn demote(&mut self, tenant: u64) -> Option<Run> {
        let head = self.lanes.get_mut(&PLAIN)?.remove([self.lines.first_of_long(tenant, QUIET_RUNS_MAX)?])?;
        self.tally.remove_ready(PLAIN, head.count);
        self.tally.add_ready(CROWD, head.count);
        Some(Run { rank: CROWD, ..head })
    }

    fn put_in_lane(&mut self, run: Run) {
        let new_lane = || lane(&self.space, self.id, run.rank).known_empty(true);
        self.lanes.entry(run.rank).or_insert_with(new_lane).add([run.end()], run);
    }

    /// Takes back messages whose lease has ended.
    pub fn give_back(&mut self, due: Micros, run: Run, now: Micros) {
        let Some(key) = run.key else { return self.place(due, run, now) };
        self.tally.behind_key += 1;
        let head = self.lines.give_back(key, due, run);
        self.move_up(head, now);
    }

    /// Notes that messages, already taken out, have left this queue for good. Their key's next one moves up.
    pub fn finish(&mut self, run: &Run, now: Micros) {
        self.tally.bytes -= u64::from(run.bytes);
        let head = run.key.and_then(|key| self.lines.leave(key, run.sequence));
        self.move_up(head, now);
    }

    fn move_up(&mut self, head: Option<(Micros, Run)>, now: Micros) {
        if let Some((due, head)) = head {
            self.tally.behind_key -= 1;
            self.place(due, head, now);
        }
    }

    /// The message that would move up if this key's head left.
    pub fn follower(&mut self, key: u64) -> Option<&Run> {
        self.lines.follower(key)
    }

    /// Takes the message that follows one just taken, to be leased with it.
    pub fn take_follower(&mut self, last: &Run, wanted: impl Fn(&Run) -> bool) -> Option<Run> {
        let key = last.key.filter(|&key| self.lines.follower(key).is_some_and(wanted))?;
        self.tally.behind_key -= 1;
        self.lines.extend_party(key, last.sequence)
    }

    pub fn top_rank(&self) -> Option<u16> {
        self.tally.ready.first().map(|&(rank, _)| rank)
    }

    /// The first ready run of a rank.
    pub fn head(&mut self, rank: u16) -> Option<&Run> {
        Some(self.lanes.get_mut(&rank)?.first()?.1)
    }

    /// The run that has been ready longest.
    pub fn oldest(&mut self) -> Option<&Run> {
        self.lanes.values_mut().filter_map(|lane| Some(lane.first()?.1)).min_by_key(|run| run.ready_at)
    }

    /// Up to `limit` ready runs, in the order of delivery, from this rank and sequence on.
    pub fn ready_runs(&mut self, rank: u16, sequence: u64, limit: usize) -> Vec<Run> {
        let mut runs = Vec::new();
        for (&lane_rank, lane) in self.lanes.range_mut(..=rank).rev() {
            let from = if lane_rank == rank { sequence.saturating_add(1) } else { 0 };
            runs.extend(lane.scan([from], limit - runs.len()).map(|(_, run)| run.clone()));
        }
        runs
    }

    /// Up to `limit` runs that are ready or, after those, behind another.
    pub fn waiting_runs(&mut self, limit: usize) -> Vec<Run> {
        let mut runs = self.ready_runs(u16::MAX, 0, limit);
        runs.extend(self.lines.followers(limit - runs.len()).cloned());
        runs
    }

    /// Takes up to `max` messages off the front of a ready run.
    pub fn take(&mut self, rank: u16, end: u64, max: u32) -> Option<Run> {
        self.take_turn(rank, end, max, |next| next)
    }

    /// The same. Where that uses up a tenant's run, `seat` gives the tenant's next one its place in the crowd.
    pub fn take_turn(&mut self, rank: u16, end: u64, max: u32, seat: impl FnOnce(Run) -> Run) -> Option<Run> {
        let lane = self.lanes.get_mut(&rank)?;
        let is_whole = max >= lane.get([end])?.count;
        let mut run = if is_whole { lane.remove([end])? } else { lane.get_mut([end])?.split_front(max) };
        if let tenant @ 1.. = std::mem::take(&mut run.tenant)
            && is_whole
            && let Some((_, next)) = self.lines.leave(tenant, run.sequence)
        {
            self.put_in_lane(seat(Run { rank: CROWD, ..next }));
        }
        self.tally.remove_ready(rank, run.count);
        Some(run)
    }

    /// Takes one message out of the middle of the ready ones, if it is still where its last lease left it.
    pub fn take_seated(&mut self, Seat { rank, sequence, attempt }: Seat) -> Option<Run> {
        let lane = self.lanes.get_mut(&rank)?;
        let ([end], run) = lane.scan([sequence.checked_add(1)?], 1).next()?;
        let before = sequence.checked_sub(run.sequence).filter(|_| run.attempts == attempt && attempt > 0)?;
        if before > 0 {
            let front = lane.get_mut([end])?.split_front(before as u32);
            lane.insert([front.end()], front);
        }
        self.take(rank, end, 1)
    }

    /// When the back-off ends of the run that this message would be in.
    pub fn backoff_end(&mut self, seat: Seat) -> Option<Micros> {
        self.backing_off.scan([seat.sequence.checked_add(1)?], 1).next().map(|(_, run)| run.due)
    }

    /// Takes one message out of those that back off until `due`, if it has had no attempt since.
    pub fn take_backing_off(&mut self, Seat { sequence, attempt, .. }: Seat, due: Micros) -> Option<Run> {
        let (place, run) = self.delayed.scan([due, sequence.checked_add(1)?], 1).next()?;
        let before = sequence.checked_sub(run.sequence)?;
        if sequence >= run.end() || run.attempts != attempt || attempt == 0 {
            return None;
        }
        let mut rest = self.take_delayed(place)?;
        self.tally.delayed -= 1;
        if before > 0 {
            self.put_delayed(place[0], rest.split_front(before as u32));
        }
        if rest.count == 1 {
            return Some(rest);
        }
        let taken = rest.split_front(1);
        self.put_delayed(place[0], rest);
        Some(taken)
    }

    pub fn next_due(&mut self) -> Option<Micros> {
        self.delayed.first().map(|([due, _], _)| due)
    }

    /// Takes the first delayed run, with its time, if that is not after `now`.
    pub fn take_due(&mut self, now: Micros) -> Option<(Micros, Run)> {
        let (place @ [due, _], _) = self.delayed.first().filter(|([due, _], _)| *due <= now)?;
        let run = self.take_delayed(place)?;
        self.tally.delayed -= u64::from(run.count);
        Some((due, run))
    }

    /// Takes and finishes any run that is not leased.
    pub fn discard_one(&mut self) -> Option<Run> {
        let run = match self.oldest().map(|run| (run.rank, run.end())) {
            Some((rank, end)) => self.take(rank, end, u32::MAX)?,
            None => self.take_due(Micros::MAX)?.1,
        };
        self.finish(&run, Micros::MAX);
        Some(run)
    }

    pub fn checkpoint(&mut self) {
        self.lanes.retain(|rank, lane| {
            lane.checkpoint();
            self.tally.ready.iter().any(|(ready, _)| ready == rank)
        });
        self.delayed.checkpoint();
        self.backing_off.checkpoint();
        self.lines.checkpoint();
    }
}

fn lane(space: &Space, queue: QueueId, rank: u16) -> Table<1, Run> {
    space.table(TableId::Ready, &[&queue.to_be_bytes()[..], &rank.to_be_bytes()].concat(), 512)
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

    /// How long the oldest message that is ready, or behind another, has waited.
    pub fn oldest_age(&mut self, id: QueueId, now: Micros) -> Micros {
        let Some(queue) = self.inspect(id) else { return 0 };
        let ready_since = queue.oldest().map(|run| run.ready_at);
        ready_since.into_iter().chain(queue.lines.waiting_since()).min().map_or(0, |since| now.saturating_sub(since))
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
