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

pub(crate) use self::batch::KeyedBatch;
use self::window::Window;
use super::{Run, message_groups::MessageGroups};
use crate::store::{
    Space, Table,
    keys::{STATE, TableId},
};

/// How much a queue keeps open on a shard. A message weighs one, and a batch a little more.
pub(super) const WINDOW_WEIGHT: u64 = 16 << 10;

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
            unopened: space.table(TableId::UnopenedBatches, scope, 4).known_empty(totals.unopened.messages == 0),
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
            runs.extend(self.window().waiting_runs().take(limit));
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
