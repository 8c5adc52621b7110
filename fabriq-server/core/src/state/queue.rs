//! One queue on one shard: runs of message ids that are ready, delayed, or in a group behind another.

use std::{collections::BTreeMap, ops::Range};

use fabriq_protocol::{Micros, reply::Counts, request::QueuePosition};

use super::{
    census::Census,
    delays::Delays,
    keyed::{KeyedBatch, KeyedBatches, KeyedTotals, WINDOW_WEIGHT},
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

/// Between entries its [fronts](Self::load_fronts) are in memory, so that asking what is next needs no read.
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
    /// One that has no message.
    pub fn empty(space: &Space, id: QueueId, counters: QueueCounters) -> Self {
        let scope = id.to_be_bytes();
        Self {
            id,
            space: space.clone(),
            ready: BTreeMap::new(),
            delays: Delays::new(space, &scope, true),
            groups: MessageGroups::new(space, &scope, &counters),
            keyed: KeyedBatches::new(space, &scope, KeyedTotals::default()),
            counters,
        }
    }

    pub async fn open(space: &Space, id: QueueId, counters: QueueCounters) -> Self {
        let scope = id.to_be_bytes();
        let mut queue = Self {
            id,
            space: space.clone(),
            ready: counters.ready.iter().map(|&(priority, _)| (priority, ready_table(space, id, priority))).collect(),
            delays: Delays::new(space, &scope, counters.delayed == 0),
            groups: MessageGroups::open(space, &scope, &counters).await,
            keyed: KeyedBatches::open(space, &scope).await,
            counters,
        };
        queue.load_fronts().await;
        queue
    }

    /// Brings the first row of each of its tables into memory. Taking messages out may undo that.
    pub async fn load_fronts(&mut self) {
        for table in self.ready.values_mut() {
            table.load_front().await;
        }
        self.delays.load_front().await;
        self.groups.load_front().await;
        self.keyed.load_front().await;
    }

    /// Takes in messages that are new to this queue.
    pub async fn admit(&mut self, run: Run, now: Micros) {
        if let Some(key) = run.key
            && self.keyed.may_have(key).await
        {
            return Box::pin(self.admit_keyed(KeyedBatch::new(run, vec![key]), WINDOW_WEIGHT, now)).await;
        }
        self.counters.count_new(&run);
        let head = match run.key {
            Some(key) => self.groups.join(key, run).await,
            None => Some(run),
        };
        match head {
            Some(head) => self.place(head.ready_at, head, now).await,
            None => self.counters.behind_key += 1,
        }
    }

    /// The same for messages with keys. `room` is the weight of the batches that may be open.
    pub async fn admit_keyed(&mut self, batch: KeyedBatch, room: u64, now: Micros) {
        self.counters.count_new(&batch.run);
        self.counters.behind_key += u64::from(batch.run.count);
        let heads = self.keyed.add(batch, room, &mut self.groups).await;
        self.move_up(heads.into_iter().map(|head| (head.ready_at, head)).collect(), now).await;
    }

    /// The same for messages that each are due at a time of their own.
    pub fn admit_delayed(&mut self, run: &Run, dues: &[Micros]) {
        self.counters.count_new(run);
        self.counters.delayed += u64::from(run.count);
        self.delays.add_each(run, dues);
    }

    /// Whether some keyed messages may be next in line, and are still in batches that have to be opened.
    pub fn must_open(&self) -> bool {
        self.keyed.has_unopened() && self.keyed.must_open(self.head(PLAIN).map(|head| head.sequence))
    }

    /// Opens the batches that it must, or has room for, until it has handled about `room` messages. Returns how many.
    /// That ends an entry's work, and leaves the fronts in memory.
    pub async fn open_batches(&mut self, room: u64, now: Micros) -> usize {
        let mut handled = 0;
        self.load_fronts().await;
        while (handled as u64) < room / 2 && (self.keyed.can_open(room) || self.must_open()) {
            let (count, heads) = self.keyed.open_next(&mut self.groups).await;
            self.move_up(heads.into_iter().map(|head| (head.ready_at, head)).collect(), now).await;
            self.load_fronts().await;
            handled += count;
        }
        handled
    }

    /// The place in the shard's order of the first keyed message that is in no open batch.
    pub fn first_unopened(&self) -> Option<u64> {
        self.keyed.first_unopened()
    }

    pub fn has_unopened(&self) -> bool {
        self.keyed.has_unopened()
    }

    pub fn counts(&self) -> Counts {
        let counts = self.counters.counts();
        // An entry that has panicked may have left the two at odds.
        let heads = self.keyed.unopened_heads().min(counts.behind_key);
        Counts { ready: counts.ready + heads, behind_key: counts.behind_key - heads, ..counts }
    }

    /// Gives each keyed message of a run that was taken out a run of its own.
    pub async fn unbatch(&mut self, run: Run) -> Vec<Run> {
        self.keyed.unbatch(run, &mut self.groups).await
    }

    /// Makes messages of this queue ready at `due`.
    pub async fn place(&mut self, due: Micros, run: Run, now: Micros) {
        let count = run.count;
        if due > now {
            self.counters.delayed += u64::from(count);
            self.delays.add(due, run);
            return;
        }
        let tenant = run.tenant;
        let head = if tenant == 0 { Some(run) } else { self.groups.join(tenant, run).await };
        self.counters.add_ready(head.as_ref().map_or(TENANT_BACKLOG, |head| head.priority), count);
        let head = if head.is_some() { head } else { self.demote(tenant).await };
        if let Some(head) = head {
            self.put_ready(head);
        }
    }

    /// Takes out the head of a tenant that has turned out to have a backlog, and counts it as the tenant backlog's.
    async fn demote(&mut self, tenant: u64) -> Option<Run> {
        let end = self.groups.first_of_long(tenant, QUIET_RUNS_MAX).await?;
        let head = self.ready.get_mut(&PLAIN)?.remove([end]).await?;
        self.counters.remove_ready(PLAIN, head.count);
        self.counters.add_ready(TENANT_BACKLOG, head.count);
        Some(Run { priority: TENANT_BACKLOG, ..head })
    }

    fn put_ready(&mut self, run: Run) {
        let new_table = || ready_table(&self.space, self.id, run.priority).known_empty(true);
        self.ready.entry(run.priority).or_insert_with(new_table).add([run.end()], run);
    }

    /// Takes back messages whose lease has ended.
    pub async fn give_back(&mut self, due: Micros, run: Run, now: Micros) {
        for run in self.unbatch(run).await {
            let Some(key) = run.key else {
                self.place(due, run, now).await;
                continue;
            };
            self.counters.behind_key += 1;
            let head = self.groups.give_back(key, due, run).await;
            self.move_up(Vec::from_iter(head), now).await;
        }
    }

    /// Notes that messages, already taken out, have left this queue for good. Their key's next one moves up.
    pub async fn finish(&mut self, run: &Run, now: Micros) {
        self.counters.bytes -= u64::from(run.bytes);
        if run.has_keys() {
            let heads = self.keyed.finish(run, &mut self.groups).await;
            self.move_up(heads, now).await;
        }
    }

    /// The same, and returns them with their keys, so that another queue can take them in.
    pub async fn let_go(&mut self, run: Run, now: Micros) -> Vec<Run> {
        let runs = self.unbatch(run).await;
        for run in &runs {
            self.finish(run, now).await;
        }
        runs
    }

    async fn move_up(&mut self, heads: Vec<(Micros, Run)>, now: Micros) {
        for (due, head) in heads {
            self.counters.behind_key -= u64::from(head.count);
            self.place(due, head, now).await;
        }
    }

    /// The message that would move up if the head of this key's group left, unless it is in an unopened batch.
    pub async fn successor(&mut self, key: u64) -> Option<&Run> {
        if self.groups.successor(key).await.is_none() {
            self.keyed.pass_on(key, &mut self.groups).await;
        }
        self.groups.successor(key).await
    }

    /// Takes the message that follows one just taken, to be leased with it.
    pub async fn take_successor(&mut self, last: &Run, wanted: impl Fn(&Run) -> bool) -> Option<Run> {
        let key = last.key?;
        self.successor(key).await.filter(|successor| wanted(successor))?;
        self.counters.behind_key -= 1;
        self.groups.extend_in_flight(key, last.sequence).await
    }

    pub fn top_priority(&self) -> Option<u16> {
        self.counters.ready.first().map(|&(priority, _)| priority)
    }

    /// The first ready run of a priority.
    pub fn head(&self, priority: u16) -> Option<&Run> {
        Some(self.ready.get(&priority)?.front()?.1)
    }

    /// The run that has been ready longest.
    pub fn oldest(&self) -> Option<&Run> {
        self.ready.values().filter_map(|table| Some(table.front()?.1)).min_by_key(|run| run.ready_at)
    }

    /// In a queue without priorities, a time before which nothing was stored that is neither leased nor behind its key's head.
    pub fn stored_since(&mut self) -> Option<Micros> {
        let delayed = (self.counters.delayed > 0).then_some(0);
        self.oldest().map(|run| run.stored_at).into_iter().chain(self.keyed.waiting_since()).chain(delayed).min()
    }

    /// Since when the oldest message that is ready, or behind another, has waited.
    pub fn waiting_since(&mut self) -> Option<Micros> {
        let ready_since = self.oldest().map(|run| run.ready_at);
        ready_since.into_iter().chain(self.groups.waiting_since()).chain(self.keyed.waiting_since()).min()
    }

    /// Up to `limit` runs that are ready, in the order of delivery, or after those, behind another.
    pub async fn waiting_runs(&mut self, limit: usize) -> Vec<Run> {
        let mut runs = Vec::new();
        for table in self.ready.values_mut().rev() {
            runs.extend(table.copy_page([0], limit - runs.len()).await.into_iter().map(|(_, run)| run));
        }
        runs.extend(self.groups.successors(limit - runs.len()).await);
        runs.extend(self.keyed.waiting_runs(limit - runs.len()).await);
        runs
    }

    /// Takes up to `max` messages off the front of a ready run.
    pub async fn take(&mut self, priority: u16, end: u64, max: u32) -> Option<Run> {
        self.take_turn(priority, end, max, |next| next).await
    }

    /// The same. Where that uses up a tenant's run, `queue_position` gives the tenant's next one its place in the tenant backlog.
    pub async fn take_turn(
        &mut self,
        priority: u16,
        end: u64,
        max: u32,
        queue_position: impl FnOnce(Run) -> Run,
    ) -> Option<Run> {
        let table = self.ready.get_mut(&priority)?;
        let is_whole = max >= table.get([end]).await?.count;
        let mut run = if is_whole { table.remove([end]).await? } else { table.get_mut([end]).await?.split_front(max) };
        if let tenant @ 1.. = std::mem::take(&mut run.tenant)
            && is_whole
            && let Some((_, next)) = self.groups.leave(tenant, run.sequence).await
        {
            self.put_ready(queue_position(Run { priority: TENANT_BACKLOG, ..next }));
        }
        self.counters.remove_ready(priority, run.count);
        Some(run)
    }

    /// Takes one message out of the middle of the ready ones, if it is still where its last lease left it.
    pub async fn take_at(&mut self, QueuePosition { priority, sequence, attempt }: QueuePosition) -> Option<Run> {
        let (_, run) = self.ready.get_mut(&priority)?.scan([sequence.checked_add(1)?], 1).await.next()?;
        if !run.holds(sequence) || run.attempts != attempt || attempt == 0 {
            return None;
        }
        self.take_ready(priority, sequence..sequence + 1).await
    }

    /// Takes messages out of the ready run that has them.
    async fn take_ready(&mut self, priority: u16, sequences: Range<u64>) -> Option<Run> {
        let table = self.ready.get_mut(&priority)?;
        let ([end], run) = table.scan([sequences.end], 1).await.next()?;
        if let before @ 1.. = sequences.start - run.sequence {
            let front = table.get_mut([end]).await?.split_front(before as u32);
            // A tenant's group has one head, which keeps its end.
            table.insert([front.end()], Run { tenant: 0, ..front });
        }
        self.take(priority, end, (sequences.end - sequences.start) as u32).await
    }

    pub fn census(&mut self) -> Census<'_> {
        Census { ready: &mut self.ready, delays: &mut self.delays, groups: &mut self.groups, keyed: &mut self.keyed }
    }

    /// Takes out messages that wait behind no other of their key, with the time when they are due.
    async fn take_sighted(&mut self, Sighting { spot, run }: &Sighting) -> Option<(Micros, Run)> {
        let sequences = run.sequences();
        Some(match *spot {
            Spot::Ready => (0, self.take_ready(run.priority, sequences).await?),
            Spot::Delayed { due } => {
                self.counters.delayed -= u64::from(run.count);
                (due, self.delays.take_from_run(due, sequences).await?)
            }
            Spot::InDelayedBatch { first_due } => {
                self.counters.delayed -= u64::from(run.count);
                (run.ready_at, self.delays.take_from_batch(first_due, sequences).await?)
            }
            Spot::Returned { .. } => {
                let Sighting { spot: Spot::Returned { due }, run } =
                    self.groups
                        .returned(run.key?)
                        .await
                        .into_iter()
                        .find(|returned| returned.run.sequence == run.sequence)?
                else {
                    return None;
                };
                self.counters.behind_key -= 1;
                (due, run)
            }
            Spot::Successor { group, turn } => {
                let (taken, rest) = self.groups.take_turn(group, turn).await?.split_around(sequences);
                rest.for_each(|run| self.put_ready(Run { tenant: 0, priority: TENANT_BACKLOG, ..run }));
                self.counters.remove_ready(TENANT_BACKLOG, taken.count);
                (0, taken)
            }
            Spot::Leased { .. } | Spot::Chained | Spot::Unopened { .. } => return None,
        })
    }

    /// Takes out a message that waits behind another of its key, and puts `revised` in its place.
    async fn replace_successor(&mut self, sighting: &Sighting, revised: Option<Run>) -> Option<()> {
        let key = sighting.run.key?;
        let turn = match sighting.spot {
            Spot::Successor { turn, .. } => turn,
            Spot::Chained => {
                self.keyed.pass_on_through(key, sighting.run.sequence, &mut self.groups).await;
                self.groups.last_turn(key).await?
            }
            _ => {
                self.keyed.cut_unopened(sighting.run.sequence, revised, &mut self.groups).await;
                return Some(());
            }
        };
        self.groups.take_turn(key, turn).await?;
        if let Some(run) = revised {
            self.groups.put_turn(key, turn, run).await;
        }
        Some(())
    }

    /// Takes messages that a [census](Self::census) has just located, and that are not leased, out of this queue for good.
    pub async fn remove(&mut self, sighting: &Sighting, now: Micros) -> Option<Vec<Run>> {
        if !sighting.is_successor() {
            let (_, run) = self.take_sighted(sighting).await?;
            return Some(self.let_go(run, now).await);
        }
        self.replace_successor(sighting, None).await?;
        self.counters.behind_key -= 1;
        self.counters.bytes -= u64::from(sighting.run.bytes);
        Some(vec![sighting.run.clone()])
    }

    /// Gives each such message, and the time when it is due, to `revise`. It keeps its place in its key's order.
    pub async fn revise(
        &mut self,
        sighting: &Sighting,
        now: Micros,
        mut revise: impl FnMut(Micros, Run) -> (Micros, Run),
    ) -> Option<()> {
        if sighting.is_successor() {
            let (_, revised) = revise(sighting.run.ready_at, sighting.run.clone());
            return self.replace_successor(sighting, Some(revised)).await;
        }
        let (due, run) = self.take_sighted(sighting).await?;
        for run in self.unbatch(run).await {
            let (due, run) = revise(due, run);
            self.give_back(due, run, now).await;
        }
        Some(())
    }

    /// Has the rows that format 1 stored written again with their secondary keys. `flush` is called after each page.
    pub async fn index_rows(&mut self, mut flush: impl FnMut()) {
        async fn index<const N: usize>(table: &mut Table<N, Run>, flush: &mut dyn FnMut()) {
            let mut next = Some([0; N]);
            while let Some(from) = next {
                next = table.touch_page(from, INDEXED_ROWS_PER_PAGE).await;
                table.checkpoint();
                flush();
            }
        }
        for table in self.ready.values_mut() {
            index(table, &mut flush).await;
        }
        index(self.delays.runs(), &mut flush).await;
        index(self.groups.successor_runs(), &mut flush).await;
    }

    /// When the back-off ends of the run that this message would be in.
    pub async fn backoff_end(&mut self, queue_position: QueuePosition) -> Option<Micros> {
        self.delays.backoff_end(queue_position.sequence).await
    }

    /// Takes one message out of those that back off until `due`, if it has had no attempt since.
    pub async fn take_backing_off(&mut self, queue_position: QueuePosition, due: Micros) -> Option<Run> {
        let run = self.delays.take_backing_off(queue_position, due).await?;
        self.counters.delayed -= 1;
        Some(run)
    }

    pub fn next_due(&self) -> Option<Micros> {
        self.delays.next_due()
    }

    /// Takes the first delayed run, with its time, if that is not after `now`.
    pub async fn take_due(&mut self, now: Micros) -> Option<(Micros, Run)> {
        let (due, run) = self.delays.take_due(now).await?;
        self.counters.delayed -= u64::from(run.count);
        Some((due, run))
    }

    /// Takes and finishes any run that is not leased.
    pub async fn discard_one(&mut self) -> Option<Run> {
        if let Some(run) = self.keyed.discard_unopened(&mut self.groups).await {
            self.counters.behind_key -= u64::from(run.count);
            self.counters.bytes -= u64::from(run.bytes);
            return Some(run);
        }
        self.load_fronts().await;
        let run = match self.oldest().map(|run| (run.priority, run.end())) {
            Some((priority, end)) => self.take(priority, end, u32::MAX).await?,
            None => self.take_due(Micros::MAX).await?.1,
        };
        self.finish(&run, Micros::MAX).await;
        Some(run)
    }

    /// `sharers` is how many queues share the memory that one would have for its front. `index_messages` is how many
    /// of its unopened messages may have their keys in memory.
    pub fn checkpoint(&mut self, sharers: usize, index_messages: u64) {
        self.ready.retain(|priority, table| {
            table.checkpoint_shared(sharers);
            self.counters.ready.iter().any(|(ready, _)| ready == priority)
        });
        self.delays.checkpoint(sharers);
        self.groups.checkpoint(sharers);
        self.keyed.checkpoint(sharers, index_messages);
    }
}

fn ready_table(space: &Space, queue: QueueId, priority: u16) -> Table<1, Run> {
    let table = space.table(TableId::Ready, &[&queue.to_be_bytes()[..], &priority.to_be_bytes()].concat(), 512);
    // Those with batched keys are found through their batch.
    table.indexed(|run: &Run| run.secondary_key().filter(|_| !run.has_batched_keys))
}
