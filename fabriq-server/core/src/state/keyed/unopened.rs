//! The batches that wait outside the window, and which of their messages head their keys.
//!
//! Each message notes where the one before it with its key is, and an [index](super::tails) has each key's last. So it is
//! known without a search whether a key has an unopened message, and whether a message is the first of those.

use fabriq_protocol::{Micros, archived};

use super::{
    KeyedBatch,
    tails::{Place, Stored, Tails},
};
use crate::{
    state::Run,
    store::{Space, Table, keys::TableId},
};

archived! {
    #[derive(Default)]
    pub(super) struct UnopenedTotals {
        messages: u64,
        /// How many keys have all of their messages here. The first of each is ready, though not yet in the queue.
        heads: u64,
        /// All before this is opened without waiting for room, since it has a priority, a delay or an origin.
        urgent_before: u64,
        stored: Stored,
    }
}

pub(super) struct Unopened {
    messages: u64,
    pub heads: u64,
    urgent_before: u64,
    /// By their ends.
    pub batches: Table<1, KeyedBatch>,
    tails: Tails,
    /// By the end of each message that was deleted from among them, the end of the one before it with its key.
    gaps: Table<1, Place>,
}

impl Unopened {
    pub fn new(space: &Space, scope: &[u8], totals: UnopenedTotals) -> Self {
        let UnopenedTotals { messages, heads, urgent_before, stored } = totals;
        let batches = space.table(TableId::UnopenedBatches, scope, 4).known_empty(messages == 0);
        Self {
            messages,
            heads,
            urgent_before,
            batches: batches.indexed(|batch: &KeyedBatch| batch.run.secondary_key()),
            tails: Tails::new(space, scope, stored),
            gaps: space.table(TableId::KeyGaps, scope, 64).known_empty(messages == 0),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.messages == 0
    }

    /// The place in the shard's order of the first message.
    pub fn first(&self) -> Option<u64> {
        self.batches.front().map(|(_, batch)| batch.run.sequence)
    }

    pub fn waiting_since(&self) -> Option<Micros> {
        self.batches.front().map(|(_, batch)| batch.run.ready_at)
    }

    /// Whether one of them may have to go before the ready message at this place, or before nothing at all.
    pub fn is_pressing(&self, first_ready: Option<u64>) -> bool {
        self.first().is_some_and(|first| {
            first < self.urgent_before || self.heads > 0 && first_ready.is_none_or(|ready| ready > first)
        })
    }

    /// How many of these keys have a message here.
    pub async fn count_present(&mut self, keys: &[u64]) -> u64 {
        self.tails.get_each(keys, &mut self.batches).await.into_iter().flatten().count() as u64
    }

    /// Returns the keys that had no message here.
    pub async fn push(&mut self, mut batch: KeyedBatch) -> Vec<u64> {
        batch.previous = self.tails.extend(&batch, &mut self.batches).await;
        let new_keys = batch.keys.iter().zip(&batch.previous).filter(|(_, previous)| **previous == 0);
        let new_keys: Vec<u64> = new_keys.map(|(key, _)| *key).collect();
        if new_keys.len() == batch.keys.len() {
            batch.previous = Vec::new();
        }
        self.messages += u64::from(batch.run.count);
        self.put(batch);
        self.tails.shed(self.messages, &mut self.batches).await;
        new_keys
    }

    fn put(&mut self, batch: KeyedBatch) {
        if !batch.is_ordinary() {
            self.urgent_before = self.urgent_before.max(batch.run.end());
        }
        self.batches.add([batch.run.end()], batch);
    }

    /// Takes out the first batch, with the keys that have no message left here.
    pub async fn pop(&mut self) -> Option<(KeyedBatch, Vec<u64>)> {
        let batch = self.batches.first().await?.1.clone();
        let gone = self.tails.forget(&batch, &mut self.batches).await;
        self.batches.remove([batch.run.end()]).await;
        self.count_out(batch.run.count.into()).await;
        Some((batch, gone))
    }

    async fn count_out(&mut self, messages: u64) {
        self.messages -= messages;
        self.batches.load_front().await;
        let first = self.first().unwrap_or(u64::MAX);
        while let Some((end, _)) = self.gaps.first().await.filter(|([end], _)| *end <= first) {
            self.gaps.discard(end);
        }
        if self.is_empty() {
            self.urgent_before = 0;
            self.tails.reset();
        }
    }

    /// The batch that has the message at this place.
    pub async fn batch_of(&mut self, sequence: u64) -> Option<&KeyedBatch> {
        let (_, batch) = self.batches.scan([sequence + 1], 1).await.next()?;
        batch.run.holds(sequence).then_some(batch)
    }

    /// The end of the nearest message here that has the key of this one and comes before it.
    pub async fn predecessor(&mut self, batch: &KeyedBatch, position: usize) -> Option<u64> {
        let first = self.batches.first().await?.1.run.sequence;
        let mut end = batch.previous.get(position).copied().unwrap_or(0);
        while end > first {
            let Some(gap) = self.gaps.get([end]).await else { return Some(end) };
            end = gap.end;
        }
        None
    }

    /// Takes one message out of its batch, and puts `revised` in its place. Returns its key if that has no
    /// message left here.
    pub async fn cut(&mut self, sequence: u64, revised: Option<Run>) -> Option<u64> {
        let batch = self.batch_of(sequence).await.expect("it has just been located").clone();
        let position = batch.position(sequence);
        let key = batch.keys[position];
        let mut is_last = false;
        if revised.is_none() {
            let predecessor = self.predecessor(&batch, position).await;
            self.gaps.insert([sequence + 1], Place { end: predecessor.unwrap_or(0) });
            let was_tail = self.tails.cut(key, sequence + 1, predecessor, &mut self.batches).await;
            is_last = was_tail && predecessor.is_none();
        }
        let removed = u64::from(revised.is_none());
        self.batches.remove([batch.run.end()]).await;
        let (_, rest) = batch.run.split_around(sequence..sequence + 1);
        for run in rest.chain(revised) {
            self.put(batch.part(run));
        }
        self.count_out(removed).await;
        is_last.then_some(key)
    }

    /// `index_messages` is how many of the newest messages may have their keys in memory.
    pub fn checkpoint(&mut self, sharers: usize, index_messages: u64) -> UnopenedTotals {
        self.batches.checkpoint_shared(sharers);
        self.gaps.checkpoint_shared(sharers);
        let stored = self.tails.checkpoint(self.messages, index_messages);
        UnopenedTotals { messages: self.messages, heads: self.heads, urgent_before: self.urgent_before, stored }
    }
}
