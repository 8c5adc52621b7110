//! An ordered table whose front lives in memory and whose rest lives in the store.
//!
//! Changes reach the store only at a checkpoint, since the Raft log can replay them. So a row that is made and
//! removed between two checkpoints, as most are, never costs the disk anything.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    ops::RangeInclusive,
};

use bytes::Bytes;
use fabriq_protocol::codec::Record;

use super::{
    keys::{HOME_BYTES, Home, STATE, TableId},
    overlay::{Store, decode},
};

const PAGE_ROWS: usize = 64;

/// Where one replica keeps its state.
#[derive(Clone)]
pub(crate) struct Space {
    pub store: Store,
    pub home: Home,
}

impl Space {
    /// A table that may have stored rows. It keeps about `keep` of them in memory between checkpoints.
    pub fn table<const N: usize, V>(&self, id: TableId, scope: &[u8], keep: usize) -> Table<N, V> {
        Table {
            store: self.store.clone(),
            prefix: self.home.key(STATE, &[&[id as u8], scope].concat()),
            rows: BTreeMap::new(),
            changed: BTreeMap::new(),
            horizon: Some([0; N]),
            keep,
            refill: 0,
            secondary_key: |_| None,
            unindexed: Vec::new(),
        }
    }
}

pub(crate) struct Table<const N: usize, V> {
    store: Store,
    prefix: Vec<u8>,
    /// Every row below the horizon, every changed row, and some others.
    rows: BTreeMap<[u64; N], V>,
    /// Keys changed since the checkpoint, and whether the store may hold each. Those not in `rows` are removed.
    changed: BTreeMap<[u64; N], bool>,
    /// Below this, memory has the whole truth; `None` is past every key. Scans start here, so they never cross
    /// the tombstones that a drained queue leaves behind.
    horizon: Option<[u64; N]>,
    keep: usize,
    /// How many rows the next lookup past the horizon brings back. A table that has shrunk thus finds its way into memory,
    /// where looking up an absent key is free.
    refill: usize,
    secondary_key: fn(&V) -> Option<SecondaryKey>,
    /// The secondary keys of the stored rows that have been removed since the checkpoint.
    unindexed: Vec<SecondaryKey>,
}

/// No two rows of a table have the same, and a row's never changes.
pub(crate) type SecondaryKey = [u64; 2];

fn to_bytes(prefix: &[u8], words: &[u64]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(prefix.len() + size_of_val(words));
    bytes.extend_from_slice(prefix);
    bytes.extend(words.iter().flat_map(|word| word.to_be_bytes()));
    bytes
}

/// The numbers at the end of a key.
fn to_words<const N: usize>(bytes: &[u8]) -> [u64; N] {
    let words = bytes[bytes.len() - 8 * N..].as_chunks().0;
    std::array::from_fn(|word| u64::from_be_bytes(words[word]))
}

impl<const N: usize, V: Record + Clone> Table<N, V> {
    /// Spares a table that is known to be empty its first read.
    pub fn known_empty(mut self, empty: bool) -> Self {
        if empty {
            self.horizon = None;
        }
        self
    }

    /// Lets rows be [found](Self::find) by another key. Only those that reach the store cost anything for it.
    pub fn indexed(self, secondary_key: fn(&V) -> Option<SecondaryKey>) -> Self {
        Self { secondary_key, ..self }
    }

    fn stored_key(&self, key: [u64; N]) -> Vec<u8> {
        to_bytes(&self.prefix, &key)
    }

    fn stored_secondary_key(&self, key: SecondaryKey) -> Vec<u8> {
        let (home, table) = self.prefix.split_at(HOME_BYTES);
        to_bytes(&[home, &[TableId::SecondaryKeys as u8], table].concat(), &key)
    }

    fn is_known(&self, key: &[u64; N]) -> bool {
        self.horizon.is_none_or(|horizon| *key < horizon)
    }

    /// Whether only the store can tell of this row.
    fn is_cold(&self, key: &[u64; N]) -> bool {
        !self.is_known(key) && !self.rows.contains_key(key) && !self.changed.contains_key(key)
    }

    async fn refill(&mut self) {
        if let rows @ 1.. = std::mem::take(&mut self.refill) {
            self.advance_horizon(rows).await;
        }
    }

    /// It is boxed, so that a lookup in memory stays small.
    fn load(&mut self, key: [u64; N]) -> impl Future<Output = ()> {
        Box::pin(async move {
            self.refill().await;
            if self.is_cold(&key)
                && let Some(value) = self.store.record(&self.stored_key(key)).await
            {
                self.rows.insert(key, value);
            }
        })
    }

    /// Reads up to `limit` stored rows from `from` on, and returns the key before which all are now in memory.
    async fn load_page(&mut self, from: [u64; N], limit: usize) -> Option<[u64; N]> {
        let mut end = self.stored_key([u64::MAX; N]);
        end.push(0);
        let page = self.store.scan(&self.stored_key(from), &end, limit.saturating_add(1)).await;
        let mut last = None;
        for (key, value) in &page {
            let key = to_words(key);
            if !self.changed.contains_key(&key) {
                self.rows.entry(key).or_insert_with(|| decode(value));
            }
            last = Some(key);
        }
        last.filter(|_| page.len() > limit)
    }

    pub(super) async fn advance_horizon(&mut self, rows: usize) {
        if let Some(horizon) = self.horizon {
            self.horizon = self.load_page(horizon, rows).await;
        }
    }

    pub async fn get(&mut self, key: [u64; N]) -> Option<&V> {
        if self.is_cold(&key) {
            self.load(key).await;
        }
        self.rows.get(&key)
    }

    /// Copies of many rows, with one read at most. It keeps none of them.
    pub async fn get_each(&mut self, keys: &[[u64; N]]) -> Vec<Option<V>> {
        self.refill().await;
        let cold = keys.iter().filter(|key| self.is_cold(key)).map(|&key| self.stored_key(key)).collect();
        let mut stored = self.store.get_each(cold).await.into_iter();
        let copy = |key| match self.is_cold(key) {
            true => stored.next().flatten().map(|value| decode(&value)),
            false => self.rows.get(key).cloned(),
        };
        keys.iter().map(copy).collect()
    }

    /// Brings many rows into memory until the checkpoint, with one read at most.
    pub async fn load_each(&mut self, mut keys: Vec<[u64; N]>) {
        keys.retain(|key| self.is_cold(key));
        let rows = self.get_each(&keys).await;
        self.rows.extend(keys.into_iter().zip(rows).filter_map(|(key, row)| Some((key, row?))));
    }

    pub async fn get_mut(&mut self, key: [u64; N]) -> Option<&mut V> {
        if self.is_cold(&key) {
            self.load(key).await;
        }
        self.get_loaded_mut(key)
    }

    pub(super) fn get_loaded_mut(&mut self, key: [u64; N]) -> Option<&mut V> {
        let row = self.rows.get_mut(&key)?;
        self.changed.entry(key).or_insert(true);
        Some(row)
    }

    pub fn insert(&mut self, key: [u64; N], value: V) {
        let maybe_stored = self.rows.insert(key, value).is_some() || !self.is_known(&key);
        self.changed.entry(key).or_insert(maybe_stored);
    }

    /// Inserts a row that is known to be absent. If it is gone again by the checkpoint, the store never hears of it.
    pub fn add(&mut self, key: [u64; N], value: V) {
        self.rows.insert(key, value);
        self.changed.entry(key).or_insert(false);
    }

    pub async fn remove(&mut self, key: [u64; N]) -> Option<V> {
        if self.is_cold(&key) {
            self.load(key).await;
        }
        self.remove_loaded(key)
    }

    pub(super) fn remove_loaded(&mut self, key: [u64; N]) -> Option<V> {
        let row = self.rows.remove(&key)?;
        match self.changed.entry(key) {
            Entry::Occupied(maybe_stored) if !maybe_stored.get() => drop(maybe_stored.remove()),
            entry => {
                entry.or_insert(true);
                self.unindexed.extend((self.secondary_key)(&row));
            }
        }
        Some(row)
    }

    /// Removes a row that is known to exist, without reading it. The table must not be indexed.
    pub fn discard(&mut self, key: [u64; N]) {
        if self.remove_loaded(key).is_none() {
            self.changed.entry(key).or_insert(true);
        }
    }

    /// Whether it is known, without a read, to have no row.
    pub fn is_known_empty(&self) -> bool {
        self.horizon.is_none() && self.rows.is_empty()
    }

    fn has_front(&self) -> bool {
        self.horizon.is_none() || self.rows.first_key_value().is_some_and(|(key, _)| self.is_known(key))
    }

    /// Brings the first row into memory. It stays there until it is removed.
    pub async fn load_front(&mut self) {
        while !self.has_front() {
            Box::pin(self.advance_horizon(PAGE_ROWS.min(self.keep))).await;
        }
    }

    /// The first row, which must have been [loaded](Self::load_front) since the last removal.
    pub fn front(&self) -> Option<([u64; N], &V)> {
        assert!(self.has_front(), "the first row is not in memory");
        self.rows.first_key_value().map(|(key, value)| (*key, value))
    }

    pub async fn first(&mut self) -> Option<([u64; N], &V)> {
        self.load_front().await;
        self.front()
    }

    /// The first `limit` rows at or after `from`.
    pub async fn scan(&mut self, from: [u64; N], limit: usize) -> impl Iterator<Item = ([u64; N], &V)> {
        let mut loaded_until = self.horizon.map(|horizon| horizon.max(from));
        while let Some(until) = loaded_until
            && self.rows.range(from..until).take(limit).count() < limit
        {
            loaded_until = Box::pin(self.load_page(until, limit)).await;
        }
        self.rows.range(from..).take(limit).map(|(key, value)| (*key, value))
    }

    /// Copies of the same. It keeps none of them.
    pub async fn copy_page(&mut self, from: [u64; N], limit: usize) -> Vec<([u64; N], V)> {
        let page: Vec<_> = self.scan(from, limit).await.map(|(key, row)| (key, row.clone())).collect();
        let unknown = self.horizon.map_or(self.rows.range(from..from), |horizon| self.rows.range(horizon.max(from)..));
        let read = unknown.map(|(key, _)| *key).take(limit + 1).filter(|key| !self.changed.contains_key(key));
        for key in read.collect::<Vec<_>>() {
            self.rows.remove(&key);
        }
        page
    }

    /// The first `limit` rows with these secondary keys, as their secondary keys and their own.
    async fn find_keys(&self, wanted: RangeInclusive<SecondaryKey>, limit: usize) -> Vec<(SecondaryKey, [u64; N])> {
        let in_memory = self.rows.iter().filter_map(|(key, row)| Some(((self.secondary_key)(row)?, *key)));
        let mut found: BTreeMap<_, _> = in_memory.filter(|(secondary, _)| wanted.contains(secondary)).collect();
        let mut next = self.horizon.map(|_| self.stored_secondary_key(*wanted.start()));
        let mut stored_rows = 0;
        while let Some(start) = next.filter(|_| stored_rows < limit) {
            let page = self.store.scan(&start, &self.stored_secondary_key(*wanted.end()), limit).await;
            for (secondary, key) in page.iter().filter(|(_, key)| !self.changed.contains_key(&to_words(key))) {
                found.insert(to_words(secondary), to_words(key));
                stored_rows += 1;
            }
            next = page.get(limit - 1).map(|(last, _)| [last, &[0][..]].concat());
        }
        found.into_iter().take(limit).collect()
    }

    /// Copies of the first `limit` rows with these secondary keys, in their order. It keeps none of them.
    pub async fn find(&mut self, wanted: RangeInclusive<SecondaryKey>, limit: usize) -> Vec<([u64; N], V)> {
        let keys: Vec<[u64; N]> = self.find_keys(wanted, limit).await.into_iter().map(|(_, key)| key).collect();
        let rows = self.get_each(&keys).await;
        keys.into_iter().zip(rows).map(|(key, row)| (key, row.expect("a secondary key goes with its row"))).collect()
    }

    /// The secondary key that is this many rows on from `from`, if there are so many.
    pub async fn nth_secondary_key(&self, from: SecondaryKey, rows: usize) -> Option<SecondaryKey> {
        self.find_keys(from..=[u64::MAX; 2], rows + 1).await.get(rows).map(|(secondary, _)| *secondary)
    }

    /// Marks some rows from `from` on as changed, so that the next checkpoint stores and indexes them. Returns the last.
    pub async fn touch_page(&mut self, from: [u64; N], limit: usize) -> Option<[u64; N]> {
        let keys: Vec<[u64; N]> = self.scan(from, limit).await.map(|(key, _)| key).collect();
        self.changed.extend(keys.iter().map(|&key| (key, true)));
        keys.get(limit - 1).copied()
    }

    pub(super) fn loaded(&self) -> &BTreeMap<[u64; N], V> {
        &self.rows
    }

    pub(super) fn is_saved(&self) -> bool {
        self.changed.is_empty()
    }

    /// Hands the changes to the store, and lets go of the rows past `keep`.
    pub fn checkpoint(&mut self) {
        self.checkpoint_shared(1);
    }

    /// The same, where this many tables share the memory that one would have.
    pub fn checkpoint_shared(&mut self, sharers: usize) {
        let keep = (self.keep / sharers).max(1);
        for secondary in std::mem::take(&mut self.unindexed) {
            self.store.delete(self.stored_secondary_key(secondary));
        }
        for key in std::mem::take(&mut self.changed).into_keys() {
            let Some(row) = self.rows.get(&key) else {
                self.store.delete(self.stored_key(key));
                continue;
            };
            self.store.put(self.stored_key(key), row.encode());
            if let Some(secondary) = (self.secondary_key)(row) {
                self.store.put(self.stored_secondary_key(secondary), Bytes::from(to_bytes(&[], &key)));
            }
        }
        if self.rows.len() > keep {
            let cut = *self.rows.keys().nth(keep).expect("there are more rows than that");
            self.rows.split_off(&cut);
            self.horizon = Some(self.horizon.map_or(cut, |horizon| horizon.min(cut)));
        }
        self.refill = if self.rows.len() < keep / 2 { PAGE_ROWS.max(keep / 4).min(keep) } else { 0 };
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use fabriq_protocol::reply::Opened;

    use super::*;
    use crate::{store::wait_for, testing::MapDisk};

    #[test]
    fn a_table_behaves_as_a_map_whatever_is_in_memory() {
        for seed in 0..60 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let disk = Arc::new(MapDisk::default());
            let space = Space { store: Store::new(disk.clone()), home: Home { group: 1, generation: 1 } };
            let keep = [1, 8, 200][rng.usize(..3)];
            let keys = [10, 500][rng.usize(..2)];
            let open = || space.table::<1, Opened>(TableId::Keys, &[], keep);
            let mut table = open();
            let mut model = BTreeMap::new();
            let mut saved = BTreeMap::new();
            let mut writing = None;
            wait_for(&space.store, async {
                for step in 0..4000 {
                    let key = [rng.u64(..keys)];
                    let value = Opened { session: step };
                    match rng.u8(..40) {
                        0..16 if step % 2000 < 1200 => match model.insert(key, value.clone()) {
                            None if rng.bool() => table.add(key, value),
                            _ => table.insert(key, value),
                        },
                        0..20 => {
                            let first = table.first().await.map(|(key, row)| (key, row.clone()));
                            assert_eq!(first, model.pop_first());
                            table.remove(first.map_or(key, |(key, _)| key)).await;
                        }
                        20 if model.remove(&key).is_some() => table.discard(key),
                        20..24 => assert_eq!(table.remove(key).await, model.remove(&key)),
                        24..27 => assert_eq!(table.get(key).await, model.get(&key)),
                        27 => {
                            let keys = [key, [rng.u64(..keys)], key];
                            assert_eq!(table.get_each(&keys).await, keys.map(|key| model.get(&key).cloned()));
                        }
                        28 => table.load_each(vec![key, [rng.u64(..keys)], key]).await,
                        29..31 => {
                            let swap = |row: &mut Opened| std::mem::replace(row, value.clone());
                            assert_eq!(table.get_mut(key).await.map(swap), model.get_mut(&key).map(swap));
                        }
                        31 => assert!(
                            table
                                .copy_page(key, 7)
                                .await
                                .into_iter()
                                .eq(model.range(key..).take(7).map(|(key, row)| (*key, row.clone())))
                        ),
                        32..34 => assert!(
                            table.scan(key, 7).await.eq(model.range(key..).take(7).map(|(key, row)| (*key, row)))
                        ),
                        34..36 => {
                            table.checkpoint();
                            saved = model.clone();
                        }
                        36 if rng.u8(..8) == 0 => (table, model) = (open(), saved.clone()),
                        _ => match writing.take() {
                            None => writing = space.store.start_write(),
                            Some(write) => {
                                disk.write(&write);
                                space.store.finish_write();
                            }
                        },
                    }
                }
            });
        }
    }
}
