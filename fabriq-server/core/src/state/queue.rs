//! One queue on one shard: runs of message ids that are ready, delayed, or in a group behind another.

use std::{collections::BTreeMap, ops::Range};

use fabriq_protocol::{Micros, reply::Counts, request::QueuePosition};

use super::{
    census::Census,
    delays::Delays,
    keyed::{KeyedBatch, KeyedBatches, WINDOW_WEIGHT},
    message_groups::MessageGroups,
    run::{PLAIN, QueueCounters, Run, TENANT_BACKLOG},
    sighting::{Sighting, Spot},
};
use crate::{
    QueueId,
    store::{Space, Table, keys::TableId},
};

/// A tenant with more runs than this waiting on a shard is wholly in the tenant backlog there.
const QUIET_RUNS_MAX: u64 = 2;
const INDEXED_ROWS_PER_PAGE: usize = 4096;

pub(crate) struct Queue {
    id: QueueId,
    space: Space,
    pub counters: QueueCounters,
    ready: BTreeMap<u16, Table<1, Run>>,
    delays: Delays,
    groups: MessageGroups,
    keyed: KeyedBatches,
}

impl Queue {
    pub fn open(space: &Space, id: QueueId, counters: QueueCounters) -> Self {
        let scope = id.to_be_bytes();
        Self {
            id,
            space: space.clone(),
            ready: counters.ready.iter().map(|&(priority, _)| (priority, ready_table(space, id, priority))).collect(),
            delays: Delays::open(space, &scope, counters.delayed == 0),
            groups: MessageGroups::open(space, &scope, &counters),
            keyed: KeyedBatches::open(space, &scope, counters.messages() == 0),
            counters,
        }
    }

    /// Takes in messages that are new to this queue.
    pub fn admit(&mut self, run: Run, now: Micros) {
        if let Some(key) = run.key.filter(|&key| self.keyed.may_have(key)) {
            return self.admit_keyed(KeyedBatch::new(run, vec![key]), WINDOW_WEIGHT, now);
        }
        self.counters.count_new(&run);
        let head = match run.key {
            Some(key) => self.groups.join(key, run),
            None => Some(run),
        };
        match head {
            Some(head) => self.place(head.ready_at, head, now),
            None => self.counters.behind_key += 1,
        }
    }

    /// The same for messages with keys. `room` is the weight of the batches that may be open.
    pub fn admit_keyed(&mut self, batch: KeyedBatch, room: u64, now: Micros) {
        self.counters.count_new(&batch.run);
        self.counters.behind_key += u64::from(batch.run.count);
        let heads = self.keyed.add(batch, room, &mut self.groups);
        self.move_up(heads.into_iter().map(|head| (head.ready_at, head)), now);
    }

    /// The same for messages that each are due at a time of their own.
    pub fn admit_delayed(&mut self, run: &Run, dues: &[Micros]) {
        self.counters.count_new(run);
        self.counters.delayed += u64::from(run.count);
        self.delays.add_each(run, dues);
    }

    /// Whether some keyed messages may be next in line, and are still in batches that have to be opened.
    pub fn must_open(&mut self) -> bool {
        self.keyed.first_unopened().is_some() && {
            let first_ready = self.head(PLAIN).map(|head| head.sequence);
            self.keyed.must_open(first_ready)
        }
    }

    /// Opens the batches that it must, or has room for, until it has handled about `room` messages. Returns how many.
    pub fn open_batches(&mut self, room: u64, now: Micros) -> usize {
        let mut handled = 0;
        while (handled as u64) < room / 2 && (self.keyed.can_open(room) || self.must_open()) {
            let (count, heads) = self.keyed.open_next(&mut self.groups);
            self.move_up(heads.into_iter().map(|head| (head.ready_at, head)), now);
            handled += count;
        }
        handled
    }

    /// The place in the shard's order of the first keyed message that is in no open batch.
    pub fn first_unopened(&mut self) -> Option<u64> {
        self.keyed.first_unopened()
    }

    pub fn counts(&self) -> Counts {
        let counts = self.counters.counts();
        let heads = self.keyed.likely_heads();
        Counts { ready: counts.ready + heads, behind_key: counts.behind_key - heads, ..counts }
    }

    /// Gives each keyed message of a run that was taken out a run of its own.
    pub fn unbatch(&mut self, run: Run) -> Vec<Run> {
        self.keyed.unbatch(run, &mut self.groups)
    }

    /// Makes messages of this queue ready at `due`.
    pub fn place(&mut self, due: Micros, run: Run, now: Micros) {
        let count = run.count;
        if due > now {
            self.counters.delayed += u64::from(count);
            self.delays.add(due, run);
            return;
        }
        let tenant = run.tenant;
        let head = if tenant == 0 { Some(run) } else { self.groups.join(tenant, run) };
        self.counters.add_ready(head.as_ref().map_or(TENANT_BACKLOG, |head| head.priority), count);
        if let Some(head) = head.or_else(|| self.demote(tenant)) {
            self.put_ready(head);
        }
    }

    /// Takes out the head of a tenant that has turned out to have a backlog, and counts it as the tenant backlog's.
    fn demote(&mut self, tenant: u64) -> Option<Run> {
        let head = self.ready.get_mut(&PLAIN)?.remove([self.groups.first_of_long(tenant, QUIET_RUNS_MAX)?])?;
        self.counters.remove_ready(PLAIN, head.count);
        self.counters.add_ready(TENANT_BACKLOG, head.count);
        Some(Run { priority: TENANT_BACKLOG, ..head })
    }

    fn put_ready(&mut self, run: Run) {
        let new_table = || ready_table(&self.space, self.id, run.priority).known_empty(true);
        self.ready.entry(run.priority).or_insert_with(new_table).add([run.end()], run);
    }

    /// Takes back messages whose lease has ended.
    pub fn give_back(&mut self, due: Micros, run: Run, now: Micros) {
        if run.has_batched_keys {
            return self.unbatch(run).into_iter().for_each(|run| self.give_back(due, run, now));
        }
        let Some(key) = run.key else { return self.place(due, run, now) };
        self.counters.behind_key += 1;
        let head = self.groups.give_back(key, due, run);
        self.move_up(head, now);
    }

    /// Notes that messages, already taken out, have left this queue for good. Their key's next one moves up.
    pub fn finish(&mut self, run: &Run, now: Micros) {
        self.counters.bytes -= u64::from(run.bytes);
        if run.has_keys() {
            let heads = self.keyed.finish(run, &mut self.groups);
            self.move_up(heads, now);
        }
    }

    /// The same, and returns them with their keys, so that another queue can take them in.
    pub fn let_go(&mut self, run: Run, now: Micros) -> Vec<Run> {
        let runs = self.unbatch(run);
        runs.iter().for_each(|run| self.finish(run, now));
        runs
    }

    fn move_up(&mut self, heads: impl IntoIterator<Item = (Micros, Run)>, now: Micros) {
        for (due, head) in heads {
            self.counters.behind_key -= u64::from(head.count);
            self.place(due, head, now);
        }
    }

    /// The message that would move up if the head of this key's group left, unless it is in an unopened batch.
    pub fn successor(&mut self, key: u64) -> Option<&Run> {
        if self.groups.successor(key).is_none() {
            self.keyed.pass_on(key, &mut self.groups);
        }
        self.groups.successor(key)
    }

    /// Takes the message that follows one just taken, to be leased with it.
    pub fn take_successor(&mut self, last: &Run, wanted: impl Fn(&Run) -> bool) -> Option<Run> {
        let key = last.key.filter(|&key| self.successor(key).is_some_and(wanted))?;
        self.counters.behind_key -= 1;
        self.groups.extend_in_flight(key, last.sequence)
    }

    pub fn top_priority(&self) -> Option<u16> {
        self.counters.ready.first().map(|&(priority, _)| priority)
    }

    /// The first ready run of a priority.
    pub fn head(&mut self, priority: u16) -> Option<&Run> {
        Some(self.ready.get_mut(&priority)?.first()?.1)
    }

    /// The run that has been ready longest.
    pub fn oldest(&mut self) -> Option<&Run> {
        self.ready.values_mut().filter_map(|table| Some(table.first()?.1)).min_by_key(|run| run.ready_at)
    }

    /// Since when the oldest message that is ready, or behind another, has waited.
    pub fn waiting_since(&mut self) -> Option<Micros> {
        let ready_since = self.oldest().map(|run| run.ready_at);
        ready_since.into_iter().chain(self.groups.waiting_since()).chain(self.keyed.waiting_since()).min()
    }

    /// Up to `limit` runs that are ready, in the order of delivery, or after those, behind another.
    pub fn waiting_runs(&mut self, limit: usize) -> Vec<Run> {
        let mut runs = Vec::new();
        for table in self.ready.values_mut().rev() {
            runs.extend(table.scan([0], limit - runs.len()).map(|(_, run)| run.clone()));
        }
        runs.extend(self.groups.successors(limit - runs.len()).cloned());
        runs.extend(self.keyed.waiting_runs(limit - runs.len()));
        runs
    }

    /// Takes up to `max` messages off the front of a ready run.
    pub fn take(&mut self, priority: u16, end: u64, max: u32) -> Option<Run> {
        self.take_turn(priority, end, max, |next| next)
    }

    /// The same. Where that uses up a tenant's run, `queue_position` gives the tenant's next one its place in the tenant backlog.
    pub fn take_turn(
        &mut self,
        priority: u16,
        end: u64,
        max: u32,
        queue_position: impl FnOnce(Run) -> Run,
    ) -> Option<Run> {
        let table = self.ready.get_mut(&priority)?;
        let is_whole = max >= table.get([end])?.count;
        let mut run = if is_whole { table.remove([end])? } else { table.get_mut([end])?.split_front(max) };
        if let tenant @ 1.. = std::mem::take(&mut run.tenant)
            && is_whole
            && let Some((_, next)) = self.groups.leave(tenant, run.sequence)
        {
            self.put_ready(queue_position(Run { priority: TENANT_BACKLOG, ..next }));
        }
        self.counters.remove_ready(priority, run.count);
        Some(run)
    }

    /// Takes one message out of the middle of the ready ones, if it is still where its last lease left it.
    pub fn take_at(&mut self, QueuePosition { priority, sequence, attempt }: QueuePosition) -> Option<Run> {
        let (_, run) = self.ready.get_mut(&priority)?.scan([sequence.checked_add(1)?], 1).next()?;
        if !run.holds(sequence) || run.attempts != attempt || attempt == 0 {
            return None;
        }
        self.take_ready(priority, sequence..sequence + 1)
    }

    /// Takes messages out of the ready run that has them.
    fn take_ready(&mut self, priority: u16, sequences: Range<u64>) -> Option<Run> {
        let table = self.ready.get_mut(&priority)?;
        let ([end], run) = table.scan([sequences.end], 1).next()?;
        if let before @ 1.. = sequences.start - run.sequence {
            let front = table.get_mut([end])?.split_front(before as u32);
            // A tenant's group has one head, which keeps its end.
            table.insert([front.end()], Run { tenant: 0, ..front });
        }
        self.take(priority, end, (sequences.end - sequences.start) as u32)
    }

    pub fn census(&mut self) -> Census<'_> {
        Census { ready: &mut self.ready, delays: &mut self.delays, groups: &mut self.groups, keyed: &mut self.keyed }
    }

    /// Takes out messages that wait behind no other of their key, with the time when they are due.
    fn take_sighted(&mut self, Sighting { spot, run }: &Sighting) -> Option<(Micros, Run)> {
        let sequences = run.sequences();
        Some(match *spot {
            Spot::Ready => (0, self.take_ready(run.priority, sequences)?),
            Spot::Delayed { due } => {
                self.counters.delayed -= u64::from(run.count);
                (due, self.delays.take_from_run(due, sequences)?)
            }
            Spot::InDelayedBatch { first_due } => {
                self.counters.delayed -= u64::from(run.count);
                (run.ready_at, self.delays.take_from_batch(first_due, sequences)?)
            }
            Spot::Returned { .. } => {
                let Sighting { spot: Spot::Returned { due }, run } =
                    self.groups.returned(run.key?).find(|returned| returned.run.sequence == run.sequence)?
                else {
                    return None;
                };
                self.counters.behind_key -= 1;
                (due, run)
            }
            Spot::Successor { group, turn } => {
                let (taken, rest) = self.groups.take_turn(group, turn)?.split_around(sequences);
                rest.for_each(|run| self.put_ready(Run { tenant: 0, priority: TENANT_BACKLOG, ..run }));
                self.counters.remove_ready(TENANT_BACKLOG, taken.count);
                (0, taken)
            }
            Spot::Leased { .. } | Spot::Chained | Spot::Unopened { .. } => return None,
        })
    }

    /// Takes out a message that waits behind another of its key, and puts what `revise` makes of it in its place.
    fn replace_successor(&mut self, sighting: &Sighting, revise: impl FnOnce(Run) -> Option<Run>) -> Option<()> {
        let key = sighting.run.key?;
        let turn = match sighting.spot {
            Spot::Successor { turn, .. } => turn,
            Spot::Chained => {
                self.keyed.pass_on_through(key, sighting.run.sequence, &mut self.groups);
                self.groups.last_turn(key)?
            }
            _ => return self.keyed.cut_unopened(sighting.run.sequence, revise),
        };
        if let Some(run) = revise(self.groups.take_turn(key, turn)?) {
            self.groups.put_turn(key, turn, run);
        }
        Some(())
    }

    /// Takes messages that a [census](Self::census) has just located, and that are not leased, out of this queue for good.
    pub fn remove(&mut self, sighting: &Sighting, now: Micros) -> Option<Vec<Run>> {
        if !sighting.is_successor() {
            let (_, run) = self.take_sighted(sighting)?;
            return Some(self.let_go(run, now));
        }
        let mut removed = Vec::new();
        self.replace_successor(sighting, |run| {
            removed.push(run);
            None
        })?;
        self.counters.behind_key -= 1;
        self.counters.bytes -= u64::from(removed[0].bytes);
        Some(removed)
    }

    /// Gives each such message, and the time when it is due, to `revise`. It keeps its place in its key's order.
    pub fn revise(
        &mut self,
        sighting: &Sighting,
        now: Micros,
        mut revise: impl FnMut(Micros, Run) -> (Micros, Run),
    ) -> Option<()> {
        if sighting.is_successor() {
            return self.replace_successor(sighting, |run| Some(revise(run.ready_at, run).1));
        }
        let (due, run) = self.take_sighted(sighting)?;
        for run in self.unbatch(run) {
            let (due, run) = revise(due, run);
            self.give_back(due, run, now);
        }
        Some(())
    }

    /// Has the rows that format 1 stored written again with their secondary keys. `flush` is called after each page.
    pub fn index_rows(&mut self, mut flush: impl FnMut()) {
        fn index<const N: usize>(table: &mut Table<N, Run>, flush: &mut dyn FnMut()) {
            let mut next = Some([0; N]);
            while let Some(from) = next {
                next = table.touch_page(from, INDEXED_ROWS_PER_PAGE);
                table.checkpoint();
                flush();
            }
        }
        self.ready.values_mut().for_each(|table| index(table, &mut flush));
        index(self.delays.runs(), &mut flush);
        index(self.groups.successor_runs(), &mut flush);
    }

    /// When the back-off ends of the run that this message would be in.
    pub fn backoff_end(&mut self, queue_position: QueuePosition) -> Option<Micros> {
        self.delays.backoff_end(queue_position.sequence)
    }

    /// Takes one message out of those that back off until `due`, if it has had no attempt since.
    pub fn take_backing_off(&mut self, queue_position: QueuePosition, due: Micros) -> Option<Run> {
        let run = self.delays.take_backing_off(queue_position, due)?;
        self.counters.delayed -= 1;
        Some(run)
    }

    pub fn next_due(&mut self) -> Option<Micros> {
        self.delays.next_due()
    }

    /// Takes the first delayed run, with its time, if that is not after `now`.
    pub fn take_due(&mut self, now: Micros) -> Option<(Micros, Run)> {
        let (due, run) = self.delays.take_due(now)?;
        self.counters.delayed -= u64::from(run.count);
        Some((due, run))
    }

    /// Takes and finishes any run that is not leased.
    pub fn discard_one(&mut self) -> Option<Run> {
        if let Some(KeyedBatch { run, .. }) = self.keyed.take_unopened() {
            self.counters.behind_key -= u64::from(run.count);
            self.counters.bytes -= u64::from(run.bytes);
            return Some(run);
        }
        let run = match self.oldest().map(|run| (run.priority, run.end())) {
            Some((priority, end)) => self.take(priority, end, u32::MAX)?,
            None => self.take_due(Micros::MAX)?.1,
        };
        self.finish(&run, Micros::MAX);
        Some(run)
    }

    /// `sharers` is how many queues share the memory that one would have for its front.
    pub fn checkpoint(&mut self, sharers: usize) {
        self.ready.retain(|priority, table| {
            table.checkpoint_shared(sharers);
            self.counters.ready.iter().any(|(ready, _)| ready == priority)
        });
        self.delays.checkpoint(sharers);
        self.groups.checkpoint(sharers);
        self.keyed.checkpoint(sharers);
    }
}

fn ready_table(space: &Space, queue: QueueId, priority: u16) -> Table<1, Run> {
    let table = space.table(TableId::Ready, &[&queue.to_be_bytes()[..], &priority.to_be_bytes()].concat(), 512);
    // Those with batched keys are found through their batch.
    table.indexed(|run: &Run| run.secondary_key().filter(|_| !run.has_batched_keys))
}
