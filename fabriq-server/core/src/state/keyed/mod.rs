//! The keyed messages of a queue, kept as the batches that they came in.
//!
//! The oldest batches are *open*: their messages are chained by key in the [window](window), and each key's first is in the
//! queue. Later ones stay *unopened*, at one row each, so that a push costs the same however many keys wait. They are
//! opened when the window has room, or when one of their messages may be next in line.
//!
//! A message leaves its batch for its key's [message group](super::message_groups) if it fails, if it has to wait out a
//! delay, or if the window needs its room. So a key's order is: its group, then its chain, then the unopened batches.

mod batch;
mod chains;
#[cfg(test)]
mod tests;
mod window;

use fabriq_protocol::{Micros, archived, codec::Record, records};
use foldhash::HashSet;

pub(crate) use self::batch::KeyedBatch;
use self::{batch::WAITING, window::Window};
use super::{
    Run,
    message_groups::MessageGroups,
    sighting::{Page, Sighting, Spot},
};
use crate::store::{
    Space, Table,
    keys::{STATE, TableId},
};

/// How much a queue keeps open on a shard. A message weighs one, and a batch a little more.
pub(super) const WINDOW_WEIGHT: u64 = 16 << 10;

/// How many unopened batches are listed at a time.
const LISTED_BATCHES_MAX: usize = 16;

records! { 149 => KeyedTotals }

archived! {
    #[derive(Default)]
    pub struct KeyedTotals {
        open_weight: u64,
        /// While the window is not in memory: since when its oldest successor has waited.
        waiting_since: Option<Micros>,
        unopened: Unopened,
    }

    #[derive(Default)]
    struct Unopened {
        messages: u64,
        /// Those whose key was unknown to the window when they came.
        likely_heads: u64,
        /// The place in the shard's order after the last one.
        end: u64,
        /// No message from here on is the first of its key.
        heads_before: u64,
        /// All before this is opened without waiting for room, since it has a priority, a delay or an origin.
        urgent_before: u64,
    }
}

pub(super) struct KeyedBatches {
    space: Space,
    scope: Vec<u8>,
    totals: KeyedTotals,
    saved_totals: KeyedTotals,
    /// Read when it is first needed.
    window: Option<Window>,
    unopened: Table<1, KeyedBatch>,
}

fn totals_key(space: &Space, scope: &[u8]) -> Vec<u8> {
    space.home.key(STATE, &[&[TableId::KeyedTotals as u8], scope].concat())
}

impl KeyedBatches {
    pub fn open(space: &Space, scope: &[u8], is_empty: bool) -> Self {
        let stored = if is_empty { None } else { space.store.record(&totals_key(space, scope)) };
        let totals: KeyedTotals = stored.unwrap_or_default();
        Self {
            space: space.clone(),
            scope: scope.to_vec(),
            unopened: space
                .table(TableId::UnopenedBatches, scope, 4)
                .indexed(|batch: &KeyedBatch| batch.run.secondary_key())
                .known_empty(totals.unopened.messages == 0),
            saved_totals: totals.clone(),
            totals,
            window: None,
        }
    }

    fn window(&mut self) -> &mut Window {
        self.window.get_or_insert_with(|| Window::open(&self.space, &self.scope, self.totals.open_weight == 0))
    }

    fn open_weight(&self) -> u64 {
        self.window.as_ref().map_or(self.totals.open_weight, Window::weight)
    }

    fn has_unopened(&self) -> bool {
        self.totals.unopened.messages > 0
    }

    /// How many unopened messages are taken to be ready. It is too high where keys repeat only among those.
    pub fn likely_heads(&self) -> u64 {
        self.totals.unopened.likely_heads
    }

    /// Whether a new message with this key may have one before it here.
    pub fn may_have(&mut self, key: u64) -> bool {
        self.has_unopened() || self.open_weight() > 0 && self.window().has(key)
    }

    /// Takes new messages, and returns those that are the first of their keys. `room` is the weight that may be open.
    pub fn add(&mut self, mut batch: KeyedBatch, room: u64, groups: &mut MessageGroups) -> Vec<Run> {
        if !self.has_unopened() && self.open_weight() < room {
            return self.window().add(batch, groups);
        }
        let end = batch.run.end();
        batch.likely_heads = self.window().count_unknown(&batch.keys, groups);
        let unopened = &mut self.totals.unopened;
        unopened.messages += u64::from(batch.run.count);
        unopened.likely_heads += u64::from(batch.likely_heads);
        unopened.end = end;
        if batch.likely_heads > 0 {
            unopened.heads_before = end;
        }
        if !batch.is_ordinary() {
            unopened.urgent_before = end;
        }
        self.unopened.add([end], batch);
        Vec::new()
    }

    /// The place in the shard's order of the first unopened message.
    pub fn first_unopened(&mut self) -> Option<u64> {
        self.has_unopened().then(|| self.unopened.first().expect("its messages are counted").1.run.sequence)
    }

    /// Whether an unopened message may have to go before the ready one at this place, or before nothing at all.
    pub fn must_open(&mut self, first_ready: Option<u64>) -> bool {
        let Unopened { heads_before, urgent_before, .. } = self.totals.unopened;
        self.first_unopened().is_some_and(|first| {
            first < urgent_before || first < heads_before && first_ready.is_none_or(|ready| ready > first)
        })
    }

    pub fn can_open(&self, room: u64) -> bool {
        self.has_unopened() && self.open_weight() < room
    }

    /// Takes out the first unopened batch.
    pub fn take_unopened(&mut self) -> Option<KeyedBatch> {
        let (place, _) = self.has_unopened().then(|| self.unopened.first()).flatten()?;
        self.remove_unopened(place)
    }

    fn remove_unopened(&mut self, place: [u64; 1]) -> Option<KeyedBatch> {
        let batch = self.unopened.remove(place)?;
        let unopened = &mut self.totals.unopened;
        unopened.messages -= u64::from(batch.run.count);
        unopened.likely_heads -= u64::from(batch.likely_heads);
        if unopened.messages == 0 {
            *unopened = Unopened::default();
        }
        Some(batch)
    }

    /// Opens the next batch, or first makes some room for it. Returns how many messages that has handled, and the new heads.
    pub fn open_next(&mut self, groups: &mut MessageGroups) -> (usize, Vec<Run>) {
        let is_full = self.open_weight() >= WINDOW_WEIGHT;
        if is_full && let spilled @ 1.. = self.window().spill(groups) {
            return (spilled, Vec::new());
        }
        let batch = self.take_unopened().expect("the caller has seen one");
        let count = batch.keys.len();
        let heads = self.window().add(batch, groups);
        if !is_full {
            return (count, heads);
        }
        // The window has nothing but heads, and takes no more.
        (count, heads.into_iter().flat_map(|head| self.unbatch(head, groups)).collect())
    }

    /// Gives each message of a run its own, with its key. It then heads its key's group.
    pub fn unbatch(&mut self, run: Run, groups: &mut MessageGroups) -> Vec<Run> {
        if run.has_batched_keys { self.window().unbatch(run, groups) } else { vec![run] }
    }

    /// Notes that keyed messages have left for good. Returns their keys' new heads, each with its time.
    pub fn finish(&mut self, run: &Run, groups: &mut MessageGroups) -> Vec<(Micros, Run)> {
        let mut heads = Vec::new();
        let has_freed_key = if let Some(key) = run.key {
            heads.extend(groups.leave(key, run.sequence));
            let has_batches = self.open_weight() > 0 || self.has_unopened();
            has_batches && !groups.has(key) && !self.window().advance(key, groups, &mut heads)
        } else {
            self.window().finish(run, groups, &mut heads)
        };
        if has_freed_key {
            self.totals.unopened.heads_before = self.totals.unopened.end;
        }
        heads
    }

    /// Moves the first message of a key's chain to the end of its group.
    pub fn pass_on(&mut self, key: u64, groups: &mut MessageGroups) {
        if self.open_weight() > 0 {
            self.window().pass_on(key, groups);
        }
    }

    /// Since when the oldest message here that is no head has waited.
    pub fn waiting_since(&mut self) -> Option<Micros> {
        let open = self.window.as_mut().map_or(self.totals.waiting_since, Window::waiting_since);
        open.into_iter().chain(self.unopened.first().map(|(_, batch)| batch.run.ready_at)).min()
    }

    /// Up to `limit` runs of the messages here that are no heads, the oldest first.
    pub fn waiting_runs(&mut self, limit: usize) -> Vec<Run> {
        let mut runs = Vec::new();
        if limit > 0 {
            // A look must not leave a window in memory, where only the next change would find it.
            let was_loaded = self.window.is_some();
            runs.extend(self.window().waiting_runs(0).take(limit));
            self.window.take_if(|_| !was_loaded);
        }
        let mut from = 0;
        let mut messages = 0;
        while runs.len() < limit
            && messages < limit
            && let Some(([end], batch)) = self.unopened.scan([from], 1).next()
        {
            runs.push(batch.run.clone());
            messages += batch.keys.len();
            from = end + 1;
        }
        runs
    }

    pub fn list_chained(&mut self, from: u64, runs_max: usize) -> Page {
        let chained = self.window().waiting_runs(from).map(|run| [Sighting { spot: Spot::Chained, run }]);
        Page::of_rows(chained, runs_max)
    }

    /// From the batches that begin before `end`.
    pub fn list_unopened(&mut self, from: u64, end: u64, groups: &mut MessageGroups) -> Page {
        let batches = self.unopened.scan([from.saturating_add(1)], LISTED_BATCHES_MAX).map(|(_, batch)| batch);
        let batches: Vec<KeyedBatch> = batches.take_while(|batch| batch.run.sequence < end).cloned().collect();
        let mut seen = HashSet::default();
        let sightings = batches.iter().map(|batch| {
            let is_head = |&key: &u64| seen.insert(key) && !self.window().has(key) && !groups.has(key);
            let are_heads: Vec<bool> = batch.keys.iter().map(is_head).collect();
            let mut end = 0;
            let sighting = |same: &[bool]| {
                end += same.len();
                Sighting { spot: Spot::Unopened { is_head: same[0] }, run: batch.run.part(end - same.len()..end) }
            };
            are_heads.chunk_by(PartialEq::eq).map(sighting).collect::<Vec<_>>()
        });
        Page::of_rows(sightings, LISTED_BATCHES_MAX)
    }

    /// The message at this place in the shard's order, if it is in a batch and no head. It has its key.
    pub fn locate(&mut self, sequence: u64, groups: &mut MessageGroups) -> Option<Sighting> {
        if let Some(batch) = self.window().batches_from(sequence).next().filter(|batch| batch.run.holds(sequence)) {
            let is_waiting = batch.states[batch.position(sequence)] == WAITING;
            return is_waiting.then(|| Sighting { spot: Spot::Chained, run: batch.single(sequence) });
        }
        let (_, batch) = self.unopened.scan([sequence + 1], 1).next().filter(|(_, batch)| batch.run.holds(sequence))?;
        let (before, &[key, ..]) = batch.keys.split_at(batch.position(sequence)) else { return None };
        let is_first_here = !before.contains(&key);
        let run = batch.single(sequence);
        let is_head = is_first_here && !self.window().has(key) && !groups.has(key);
        Some(Sighting { spot: Spot::Unopened { is_head }, run })
    }

    /// The batches from an entry, each as all the messages that it came with.
    pub fn of_entry(&mut self, entry: u64) -> Vec<Run> {
        let open = self.window().batches_from(0).filter(|batch| batch.run.entry == entry);
        let mut runs: Vec<Run> = open.map(|batch| batch.run.clone()).collect();
        for end in self.unopened.find([entry, 0], usize::MAX) {
            runs.extend(self.unopened.get(end).map(|batch| batch.run.clone()));
        }
        runs
    }

    /// Moves a message that is chained to the end of its key's group, after those that are before it.
    pub fn pass_on_through(&mut self, key: u64, sequence: u64, groups: &mut MessageGroups) {
        while self.window().pass_on(key, groups).is_some_and(|passed| passed < sequence) {}
    }

    /// Takes one message out of an unopened batch, and puts what `revise` makes of it in its place.
    pub fn cut_unopened(&mut self, sequence: u64, revise: impl FnOnce(Run) -> Option<Run>) -> Option<()> {
        let bounds = self.totals.unopened.clone();
        let (place, _) = self.unopened.scan([sequence + 1], 1).next()?;
        let batch = self.remove_unopened(place)?;
        let Unopened { mut messages, mut likely_heads, .. } = self.totals.unopened;
        let mut unshared_heads = batch.likely_heads;
        let (_, rest) = batch.run.split_around(sequence..sequence + 1);
        for run in rest.chain(revise(batch.single(sequence))) {
            let first = batch.position(run.sequence);
            let keys = batch.keys[first..first + run.count as usize].to_vec();
            let part = KeyedBatch { likely_heads: unshared_heads.min(run.count), ..KeyedBatch::new(run, keys) };
            unshared_heads -= part.likely_heads;
            messages += u64::from(part.run.count);
            likely_heads += u64::from(part.likely_heads);
            self.totals.unopened = Unopened { messages, likely_heads, ..bounds };
            self.unopened.add([part.run.end()], part);
        }
        Some(())
    }

    /// `sharers` is how many queues share the memory that one would have.
    pub fn checkpoint(&mut self, sharers: usize) {
        self.unopened.checkpoint_shared(sharers);
        if let Some(window) = &mut self.window {
            window.checkpoint();
            self.totals.open_weight = window.weight();
            self.totals.waiting_since = window.waiting_since();
        }
        let weight = self.totals.open_weight;
        if weight == 0 || sharers > 1 && weight * sharers as u64 > WINDOW_WEIGHT {
            self.window = None;
        }
        if self.totals == self.saved_totals {
            return;
        }
        self.saved_totals = self.totals.clone();
        let key = totals_key(&self.space, &self.scope);
        if self.totals == KeyedTotals::default() {
            self.space.store.delete(key);
        } else {
            self.space.store.put(key, self.totals.encode());
        }
    }
}
