//! One queue on one shard: runs of message ids that are ready, delayed, or in a group behind another.

use std::collections::BTreeMap;

use fabriq_protocol::{Micros, reply::Counts, request::QueuePosition};

use super::{
    delays::Delays,
    keyed::{KeyedBatch, KeyedBatches, WINDOW_WEIGHT},
    message_groups::MessageGroups,
    run::{PLAIN, QueueCounters, Run, TENANT_BACKLOG},
};
use crate::{
    QueueId,
    store::{Space, Table, keys::TableId},
};

/// A tenant with more runs than this waiting on a shard is wholly in the tenant backlog there.
const QUIET_RUNS_MAX: u64 = 2;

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

    /// Up to `limit` ready runs, in the order of delivery, from this priority and sequence on.
    pub fn ready_runs(&mut self, priority: u16, sequence: u64, limit: usize) -> Vec<Run> {
        let mut runs = Vec::new();
        for (&table_priority, table) in self.ready.range_mut(..=priority).rev() {
            let from = if table_priority == priority { sequence.saturating_add(1) } else { 0 };
            runs.extend(table.scan([from], limit - runs.len()).map(|(_, run)| run.clone()));
        }
        runs
    }

    /// Up to `limit` runs that are ready or, after those, behind another.
    pub fn waiting_runs(&mut self, limit: usize) -> Vec<Run> {
        let mut runs = self.ready_runs(u16::MAX, 0, limit);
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
        let table = self.ready.get_mut(&priority)?;
        let ([end], run) = table.scan([sequence.checked_add(1)?], 1).next()?;
        let before = sequence.checked_sub(run.sequence).filter(|_| run.attempts == attempt && attempt > 0)?;
        if before > 0 {
            let front = table.get_mut([end])?.split_front(before as u32);
            table.insert([front.end()], front);
        }
        self.take(priority, end, 1)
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
    space.table(TableId::Ready, &[&queue.to_be_bytes()[..], &priority.to_be_bytes()].concat(), 512)
}
