//! For each key, where its last unopened message ends in the shard's order.
//!
//! The keys of the newest batches are only in memory, and are read from those batches again when they are next needed. A key
//! gets a row only when so many messages have followed its last that they would take too much memory.

use std::collections::hash_map::Entry;

use fabriq_protocol::{archived, records};
use foldhash::{HashMap, HashSet};

use super::KeyedBatch;
use crate::store::{Space, Table, keys::TableId};

/// Reading this many again for each batch costs less than their rows would.
const RECENT_MESSAGES_MIN: u64 = 2048;
const BATCHES_PER_READ: usize = 64;
/// More than one, so that memory comes down to a smaller share.
const BATCHES_SHED_PER_PUSH: usize = 2;

records! { 128 => Place }

archived! {
    pub struct Place {
        pub(super) end: u64,
    }

    /// The oldest batches, whose keys have rows. Replicas differ in this.
    #[derive(Copy, Default)]
    pub(super) struct Stored {
        end: u64,
        messages: u64,
    }
}

type Batches = Table<1, KeyedBatch>;

/// A key is in memory or has a row, never both.
pub(super) struct Tails {
    /// Nothing depends on the order of this map.
    recent: Option<HashMap<u64, u64>>,
    /// If not, the recent tails are read anew for each use.
    keeps_recent: bool,
    recent_messages_max: u64,
    rows: Table<1, Place>,
    stored: Stored,
}

fn ends(batch: &KeyedBatch) -> impl Iterator<Item = (u64, u64)> {
    batch.keys.iter().copied().zip(batch.run.sequence + 1..)
}

impl Tails {
    pub fn new(space: &Space, scope: &[u8], stored: Stored) -> Self {
        let rows = space.table(TableId::KeyTails, scope, 64).known_empty(stored.messages == 0);
        Self { recent: None, keeps_recent: true, recent_messages_max: u64::MAX, rows, stored }
    }

    /// Gives `change` the recent tails, or at least those of these keys.
    async fn with_recent<T>(
        &mut self,
        keys: &[u64],
        batches: &mut Batches,
        change: impl FnOnce(&mut HashMap<u64, u64>) -> T,
    ) -> T {
        if let Some(recent) = &mut self.recent {
            return change(recent);
        }
        let wanted: Option<HashSet<u64>> = (!self.keeps_recent).then(|| keys.iter().copied().collect());
        let mut recent = HashMap::default();
        let mut from = Some([self.stored.end + 1]);
        while let Some(start) = from {
            let page = batches.copy_page(start, BATCHES_PER_READ).await;
            let tails = page.iter().flat_map(|(_, batch)| ends(batch));
            recent.extend(tails.filter(|(key, _)| wanted.as_ref().is_none_or(|wanted| wanted.contains(key))));
            from = page.get(BATCHES_PER_READ - 1).map(|([end], _)| [end + 1]);
        }
        let result = change(&mut recent);
        self.recent = self.keeps_recent.then_some(recent);
        result
    }

    pub async fn get_each(&mut self, keys: &[u64], batches: &mut Batches) -> Vec<Option<u64>> {
        let look_up = |recent: &mut HashMap<u64, u64>| keys.iter().map(|key| recent.get(key).copied()).collect();
        let mut tails: Vec<Option<u64>> = self.with_recent(keys, batches, look_up).await;
        if self.stored.messages > 0 {
            let unknown: Vec<usize> = (0..keys.len()).filter(|&at| tails[at].is_none()).collect();
            let rows = self.rows.get_each(&Vec::from_iter(unknown.iter().map(|&at| [keys[at]]))).await;
            unknown.into_iter().zip(rows).for_each(|(at, row)| tails[at] = row.map(|row| row.end));
        }
        tails
    }

    /// Takes the keys of a new batch. Returns for each message what its key's tail was before it, or zero.
    pub async fn extend(&mut self, batch: &KeyedBatch, batches: &mut Batches) -> Vec<u64> {
        let replace = |recent: &mut HashMap<u64, u64>| {
            ends(batch).map(|(key, end)| recent.insert(key, end).unwrap_or(0)).collect()
        };
        let mut previous: Vec<u64> = self.with_recent(&batch.keys, batches, replace).await;
        if self.stored.messages > 0 {
            let unknown: Vec<usize> = (0..previous.len()).filter(|&at| previous[at] == 0).collect();
            let rows = self.rows.get_each(&Vec::from_iter(unknown.iter().map(|&at| [batch.keys[at]]))).await;
            for (at, row) in unknown.into_iter().zip(rows) {
                let Some(Place { end }) = row else { continue };
                previous[at] = end;
                self.rows.discard([batch.keys[at]]);
            }
        }
        previous
    }

    /// Gives rows to the keys of the oldest recent batches, while too many of all the `messages` are recent.
    pub async fn shed(&mut self, messages: u64, batches: &mut Batches) {
        for _ in 0..BATCHES_SHED_PER_PUSH {
            if messages - self.stored.messages <= self.recent_messages_max {
                return;
            }
            let (_, batch) = batches.copy_page([self.stored.end + 1], 1).await.pop().expect("its messages are counted");
            for (key, end) in self.with_recent(&batch.keys, batches, |recent| take_tails(recent, &batch)).await {
                self.rows.insert([key], Place { end });
            }
            self.stored = Stored { end: batch.run.end(), messages: self.stored.messages + u64::from(batch.run.count) };
        }
    }

    /// Returns the keys whose tails are in the first batch, which is about to go.
    pub async fn forget(&mut self, batch: &KeyedBatch, batches: &mut Batches) -> Vec<u64> {
        if batch.run.end() > self.stored.end {
            let gone = self.with_recent(&batch.keys, batches, |recent| take_tails(recent, batch)).await;
            return gone.into_iter().map(|(key, _)| key).collect();
        }
        let tails = self.get_each(&batch.keys, batches).await;
        let gone = ends(batch).zip(tails).filter(|((_, end), tail)| *tail == Some(*end));
        let gone: Vec<u64> = gone.map(|((key, _), _)| key).collect();
        gone.iter().for_each(|&key| self.rows.discard([key]));
        self.stored.messages -= u64::from(batch.run.count);
        gone
    }

    /// Notes that the message with this end is about to be deleted. Returns whether it was its key's tail.
    pub async fn cut(&mut self, key: u64, end: u64, predecessor: Option<u64>, batches: &mut Batches) -> bool {
        let was_tail = self.get_each(&[key], batches).await[0] == Some(end);
        let stored_end = self.stored.end;
        self.stored.messages -= u64::from(end <= stored_end);
        if !was_tail {
            return false;
        }
        if end <= stored_end {
            self.rows.discard([key]);
        } else if let Some(recent) = &mut self.recent {
            recent.remove(&key);
        }
        match (predecessor, &mut self.recent) {
            (Some(end), _) if end <= stored_end => self.rows.insert([key], Place { end }),
            (Some(end), Some(recent)) => drop(recent.insert(key, end)),
            _ => {}
        }
        true
    }

    /// No batch is left.
    pub fn reset(&mut self) {
        self.recent = None;
        self.stored = Stored::default();
    }

    /// `share` is how many messages may have their keys in memory. If that is only a few, none has, and some more stay
    /// without rows all the same.
    pub fn checkpoint(&mut self, messages: u64, share: u64) -> Stored {
        self.rows.checkpoint();
        self.recent_messages_max = share.max(RECENT_MESSAGES_MIN);
        self.keeps_recent = share >= RECENT_MESSAGES_MIN || messages - self.stored.messages > 2 * RECENT_MESSAGES_MIN;
        self.recent.take_if(|_| !self.keeps_recent);
        if let Some(recent) = self.recent.as_mut().filter(|recent| recent.len() < recent.capacity() / 8) {
            recent.shrink_to(2 * recent.len());
        }
        self.stored
    }
}

/// Takes out the tails that are in this batch.
fn take_tails(recent: &mut HashMap<u64, u64>, batch: &KeyedBatch) -> Vec<(u64, u64)> {
    let is_taken = |&(key, end): &(u64, u64)| match recent.entry(key) {
        Entry::Occupied(tail) if *tail.get() == end => tail.remove() == end,
        _ => false,
    };
    ends(batch).filter(is_taken).collect()
}
