//! The keyed messages of a queue, kept as the batches that they came in.
//!
//! The oldest batches are *open*: their messages are chained by key in the [window](window), and each key's first is in the
//! queue. Later ones stay [*unopened*](unopened), at one row each. They are opened when the window has room, or when one of
//! their messages may be next in line.
//!
//! A message leaves its batch for its key's [message group](super::message_groups) if it fails, if it has to wait out a
//! delay, or if the window needs its room. So a key's order is: its group, then its chain, then the unopened batches.

mod batch;
mod chains;
mod tails;
#[cfg(test)]
mod tests;
mod unopened;
mod window;

use std::ops::RangeInclusive;

use fabriq_protocol::{Micros, archived, codec::Record, records};

pub(crate) use self::{batch::KeyedBatch, tails::Place};
use self::{
    batch::{HEAD, WAITING},
    unopened::{Unopened, UnopenedTotals},
    window::Window,
};
use super::{
    Run,
    message_groups::MessageGroups,
    sighting::{Sighting, Spot},
};
use crate::store::{
    Space,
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
        unopened: UnopenedTotals,
    }
}

pub(super) struct KeyedBatches {
    space: Space,
    scope: Vec<u8>,
    /// As of the checkpoint.
    saved: KeyedTotals,
    /// Read when it is first needed.
    window: Option<Window>,
    unopened: Unopened,
}

fn totals_key(space: &Space, scope: &[u8]) -> Vec<u8> {
    space.home.key(STATE, &[&[TableId::KeyedTotals as u8], scope].concat())
}

impl KeyedBatches {
    pub fn new(space: &Space, scope: &[u8], saved: KeyedTotals) -> Self {
        let unopened = Unopened::new(space, scope, saved.unopened.clone());
        Self { space: space.clone(), scope: scope.to_vec(), saved, window: None, unopened }
    }

    pub async fn open(space: &Space, scope: &[u8]) -> Self {
        Self::new(space, scope, space.store.record(&totals_key(space, scope)).await.unwrap_or_default())
    }

    pub async fn load_front(&mut self) {
        self.unopened.batches.load_front().await;
    }

    async fn window(&mut self) -> &mut Window {
        if self.window.is_none() && self.saved.open_weight > 0 {
            self.window = Some(Box::pin(Window::open(&self.space, &self.scope)).await);
        }
        self.window.get_or_insert_with(|| Window::empty(&self.space, &self.scope))
    }

    /// Lets go of a window that was read only to be looked at. Else only the next change would find it.
    pub fn end_look(&mut self) {
        self.window.take_if(|window| window.is_saved());
    }

    fn open_weight(&self) -> u64 {
        self.window.as_ref().map_or(self.saved.open_weight, Window::weight)
    }

    pub fn has_unopened(&self) -> bool {
        !self.unopened.is_empty()
    }

    /// How many unopened messages are the first of their keys.
    pub fn unopened_heads(&self) -> u64 {
        self.unopened.heads
    }

    /// Whether a new message with this key may have one before it here.
    pub async fn may_have(&mut self, key: u64) -> bool {
        self.has_unopened() || self.open_weight() > 0 && self.window().await.has(key)
    }

    /// For each of these keys, whether it has no message in the window or in a group.
    async fn are_idle(&mut self, keys: &[u64], groups: &mut MessageGroups) -> Vec<bool> {
        self.window().await.are_idle(keys, groups).await
    }

    async fn count_idle(&mut self, keys: &[u64], groups: &mut MessageGroups) -> u64 {
        self.are_idle(keys, groups).await.into_iter().map(u64::from).sum()
    }

    /// Takes new messages, and returns those that are the first of their keys. `room` is the weight that may be open.
    pub async fn add(&mut self, batch: KeyedBatch, room: u64, groups: &mut MessageGroups) -> Vec<Run> {
        if !self.has_unopened() && self.open_weight() < room {
            return self.window().await.add(batch, groups).await;
        }
        let new_keys = self.unopened.push(batch).await;
        self.unopened.heads += self.count_idle(&new_keys, groups).await;
        Vec::new()
    }

    /// The place in the shard's order of the first unopened message.
    pub fn first_unopened(&self) -> Option<u64> {
        self.unopened.first()
    }

    /// Whether an unopened message may have to go before the ready one at this place, or before nothing at all.
    pub fn must_open(&self, first_ready: Option<u64>) -> bool {
        self.unopened.is_pressing(first_ready)
    }

    pub fn can_open(&self, room: u64) -> bool {
        self.has_unopened() && self.open_weight() < room
    }

    /// Takes out the first unopened batch for good.
    pub async fn discard_unopened(&mut self, groups: &mut MessageGroups) -> Option<Run> {
        let (batch, gone_keys) = self.unopened.pop().await?;
        self.unopened.heads -= self.count_idle(&gone_keys, groups).await;
        Some(batch.run)
    }

    /// Opens the next batch, or first makes some room for it. Returns how many messages that has handled, and the new heads.
    pub async fn open_next(&mut self, groups: &mut MessageGroups) -> (usize, Vec<Run>) {
        let is_full = self.open_weight() >= WINDOW_WEIGHT;
        if is_full && let spilled @ 1.. = self.window().await.spill(groups).await {
            return (spilled, Vec::new());
        }
        let (batch, _) = self.unopened.pop().await.expect("the caller has seen one");
        let count = batch.keys.len();
        let heads = self.window().await.add(batch, groups).await;
        self.unopened.heads -= heads.iter().map(|head| u64::from(head.count)).sum::<u64>();
        if !is_full {
            return (count, heads);
        }
        // The window has nothing but heads, and takes no more.
        let mut singles = Vec::new();
        for head in heads {
            singles.extend(self.unbatch(head, groups).await);
        }
        (count, singles)
    }

    /// Gives each message of a run its own, with its key. It then heads its key's group.
    pub async fn unbatch(&mut self, run: Run, groups: &mut MessageGroups) -> Vec<Run> {
        if run.has_batched_keys { self.window().await.unbatch(run, groups).await } else { vec![run] }
    }

    /// Notes that keyed messages have left for good. Returns their keys' new heads, each with its time.
    pub async fn finish(&mut self, run: &Run, groups: &mut MessageGroups) -> Vec<(Micros, Run)> {
        let mut heads = Vec::new();
        let idle_keys = if let Some(key) = run.key {
            heads.extend(groups.leave(key, run.sequence).await);
            let has_batches = self.open_weight() > 0 || self.has_unopened();
            let is_idle =
                has_batches && !groups.has(key).await && !self.window().await.advance(key, groups, &mut heads).await;
            Vec::from_iter(is_idle.then_some(key))
        } else {
            self.window().await.finish(run, groups, &mut heads).await
        };
        if self.has_unopened() && !idle_keys.is_empty() {
            self.unopened.heads += self.unopened.count_present(&idle_keys).await;
        }
        heads
    }

    /// Moves the first message of a key's chain to the end of its group.
    pub async fn pass_on(&mut self, key: u64, groups: &mut MessageGroups) {
        if self.open_weight() > 0 {
            self.window().await.pass_on(key, groups).await;
        }
    }

    /// Since when the oldest message here that is no head has waited.
    pub fn waiting_since(&mut self) -> Option<Micros> {
        let open = self.window.as_mut().map_or(self.saved.waiting_since, Window::waiting_since);
        open.into_iter().chain(self.unopened.waiting_since()).min()
    }

    /// Up to `limit` runs of the messages here that are no heads, the oldest first.
    pub async fn waiting_runs(&mut self, limit: usize) -> Vec<Run> {
        let mut runs = Vec::new();
        if limit > 0 {
            runs.extend(self.window().await.batches_from(0).flat_map(|batch| batch.runs(WAITING)).take(limit));
            self.end_look();
        }
        let mut from = 0;
        let mut messages = 0;
        while runs.len() < limit
            && messages < limit
            && let Some(([end], batch)) = self.unopened.batches.copy_page([from], 1).await.pop()
        {
            messages += batch.keys.len();
            runs.push(batch.run);
            from = end + 1;
        }
        runs
    }

    /// The entry that is this many batches on from `from`, among the open ones or among the others.
    pub async fn nth_entry(&mut self, from: u64, batches: usize) -> Option<u64> {
        let open = self.window().await.batches_from(0).map(|batch| batch.run.entry);
        let mut open: Vec<u64> = open.filter(|&entry| entry >= from).collect();
        open.sort_unstable();
        let unopened = self.unopened.batches.nth_secondary_key([from, 0], batches).await;
        open.get(batches).copied().into_iter().chain(unopened.map(|[entry, _]| entry)).min()
    }

    /// The messages of these entries that are in batches. Heads in open ones show as ready, though they may be leased.
    pub async fn sightings(&mut self, entries: RangeInclusive<u64>, groups: &mut MessageGroups) -> Vec<Sighting> {
        let mut sightings = Vec::new();
        for batch in self.window().await.batches_from(0).filter(|batch| entries.contains(&batch.run.entry)) {
            sightings.extend(batch.runs(HEAD).map(|run| Sighting { spot: Spot::Ready, run }));
            sightings.extend(batch.runs(WAITING).map(|run| Sighting { spot: Spot::Chained, run }));
        }
        let wanted = [*entries.start(), 0]..=[*entries.end(), u64::MAX];
        for (_, mut batch) in self.unopened.batches.find(wanted, usize::MAX).await {
            for (position, is_idle) in self.are_idle(&batch.keys, groups).await.into_iter().enumerate() {
                let is_head = is_idle && self.unopened.predecessor(&batch, position).await.is_none();
                batch.states.push(if is_head { HEAD } else { WAITING });
            }
            for (state, is_head) in [(HEAD, true), (WAITING, false)] {
                sightings.extend(batch.runs(state).map(|run| Sighting { spot: Spot::Unopened { is_head }, run }));
            }
        }
        sightings
    }

    /// The message at this place in the shard's order, if it is in a batch and not in the queue. It has its key.
    pub async fn locate(&mut self, sequence: u64, groups: &mut MessageGroups) -> Option<Sighting> {
        if let Some(batch) = self.window().await.batches_from(sequence).next().filter(|batch| batch.run.holds(sequence))
        {
            let is_waiting = batch.states[batch.position(sequence)] == WAITING;
            return is_waiting.then(|| Sighting { spot: Spot::Chained, run: batch.single(sequence) });
        }
        let batch = self.unopened.batch_of(sequence).await?;
        let run = batch.single(sequence);
        let alone = batch.part(run.clone());
        let is_head =
            self.are_idle(&alone.keys, groups).await[0] && self.unopened.predecessor(&alone, 0).await.is_none();
        Some(Sighting { spot: Spot::Unopened { is_head }, run })
    }

    /// Moves a message that is chained to the end of its key's group, after those that are before it.
    pub async fn pass_on_through(&mut self, key: u64, sequence: u64, groups: &mut MessageGroups) {
        while self.window().await.pass_on(key, groups).await.is_some_and(|passed| passed < sequence) {}
    }

    /// Takes one message out of an unopened batch, and puts `revised` in its place.
    pub async fn cut_unopened(&mut self, sequence: u64, revised: Option<Run>, groups: &mut MessageGroups) {
        let gone_key = self.unopened.cut(sequence, revised).await;
        self.unopened.heads -= self.count_idle(gone_key.as_slice(), groups).await;
    }

    /// `sharers` is how many queues share the memory that one would have, and `index_messages` is this one's share of the
    /// unopened messages whose keys are in memory.
    pub fn checkpoint(&mut self, sharers: usize, index_messages: u64) {
        if let Some(window) = &mut self.window {
            window.checkpoint();
        }
        let totals = KeyedTotals {
            open_weight: self.open_weight(),
            waiting_since: self.window.as_mut().map_or(self.saved.waiting_since, Window::waiting_since),
            unopened: self.unopened.checkpoint(sharers, index_messages),
        };
        if totals.open_weight == 0 || sharers > 1 && totals.open_weight * sharers as u64 > WINDOW_WEIGHT {
            self.window = None;
        }
        if totals == self.saved {
            return;
        }
        self.saved = totals;
        let key = totals_key(&self.space, &self.scope);
        if self.saved == KeyedTotals::default() {
            self.space.store.delete(key);
        } else {
            self.space.store.put(key, self.saved.encode());
        }
    }
}
