//! An ordered table whose front lives in memory and whose rest lives in the store.
//!
//! Changes reach the store only at a checkpoint, since the Raft log can replay them. So a row that is made and
//! removed between two checkpoints, as most are, never costs the disk anything.

use std::collections::{BTreeMap, btree_map::Entry};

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
            secondary_key: |_| None,
            unindexed: Vec::new(),
        }
    }

    /// A table that is read at once and stays in memory.
    pub fn resident_table<const N: usize, V: Record + Clone>(&self, id: TableId) -> Table<N, V> {
        self.table(id, &[], usize::MAX).into_resident()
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

    /// Reads all of its rows.
    pub fn into_resident(mut self) -> Self {
        self.advance_horizon(usize::MAX);
        self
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

    fn load(&mut self, key: [u64; N]) {
        if !self.is_known(&key)
            && !self.rows.contains_key(&key)
            && !self.changed.contains_key(&key)
            && let Some(value) = self.store.record(&self.stored_key(key))
        {
            self.rows.insert(key, value);
        }
    }

    /// Reads up to `limit` stored rows from `from` on, and returns the key before which all are now in memory.
    fn load_page(&mut self, from: [u64; N], limit: usize) -> Option<[u64; N]> {
        let mut end = self.stored_key([u64::MAX; N]);
        end.push(0);
        let page = self.store.scan(&self.stored_key(from), &end, limit.saturating_add(1));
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

    fn advance_horizon(&mut self, rows: usize) {
        self.horizon = self.horizon.and_then(|horizon| self.load_page(horizon, rows));
    }

    pub fn get(&mut self, key: [u64; N]) -> Option<&V> {
        self.load(key);
        self.rows.get(&key)
    }

    pub fn get_mut(&mut self, key: [u64; N]) -> Option<&mut V> {
        self.load(key);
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

    pub fn remove(&mut self, key: [u64; N]) -> Option<V> {
        let row = self.rows.remove(&key).or_else(|| {
            self.load(key);
            self.rows.remove(&key)
        })?;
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
        if self.rows.contains_key(&key) {
            self.remove(key);
        } else {
            self.changed.entry(key).or_insert(true);
        }
    }

    pub fn first(&mut self) -> Option<([u64; N], &V)> {
        while self.horizon.is_some() && !self.rows.first_key_value().is_some_and(|(key, _)| self.is_known(key)) {
            self.advance_horizon(PAGE_ROWS.min(self.keep));
        }
        self.rows.first_key_value().map(|(key, value)| (*key, value))
    }

    /// The first `limit` rows at or after `from`.
    pub fn scan(&mut self, from: [u64; N], limit: usize) -> impl Iterator<Item = ([u64; N], &V)> {
        let mut loaded_until = self.horizon.map(|horizon| horizon.max(from));
        while let Some(until) = loaded_until
            && self.rows.range(from..until).take(limit).count() < limit
        {
            loaded_until = self.load_page(until, limit);
        }
        self.rows.range(from..).take(limit).map(|(key, value)| (*key, value))
    }

    /// The keys of the first `limit` rows whose secondary key is `from`, or differs from it only in a higher second number.
    pub fn find(&self, from: SecondaryKey, limit: usize) -> Vec<[u64; N]> {
        let wanted = from..=[from[0], u64::MAX];
        let in_memory = self.rows.iter().filter_map(|(key, row)| Some(((self.secondary_key)(row)?, *key)));
        let mut found: BTreeMap<_, _> = in_memory.filter(|(secondary, _)| wanted.contains(secondary)).collect();
        let mut next = self.horizon.map(|_| self.stored_secondary_key(from));
        let mut stored_rows = 0;
        while let Some(start) = next.filter(|_| stored_rows < limit) {
            let page = self.store.scan(&start, &self.stored_secondary_key(*wanted.end()), limit);
            for (secondary, key) in page.iter().filter(|(_, key)| !self.changed.contains_key(&to_words(key))) {
                found.insert(to_words(secondary), to_words(key));
                stored_rows += 1;
            }
            next = page.get(limit - 1).map(|(last, _)| [last, &[0][..]].concat());
        }
        found.into_values().take(limit).collect()
    }

    /// Marks some rows from `from` on as changed, so that the next checkpoint stores and indexes them. Returns the last.
    pub fn touch_page(&mut self, from: [u64; N], limit: usize) -> Option<[u64; N]> {
        let keys: Vec<[u64; N]> = self.scan(from, limit).map(|(key, _)| key).collect();
        self.changed.extend(keys.iter().map(|&key| (key, true)));
        keys.get(limit - 1).copied()
    }

    /// The rows in memory, which for a resident table are all.
    pub fn resident(&self) -> &BTreeMap<[u64; N], V> {
        &self.rows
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
        } else if self.rows.len() < keep / 2 {
            // A table that has shrunk finds its way back into memory, where looking up an absent key is free.
            self.advance_horizon(PAGE_ROWS.max(keep / 4).min(keep));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use fabriq_protocol::reply::Opened;

    use super::*;
    use crate::testing::MapDisk;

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
            for step in 0..4000 {
                let key = [rng.u64(..keys)];
                let value = Opened { session: step };
                match rng.u8(..40) {
                    0..16 if step % 2000 < 1200 => match model.insert(key, value.clone()) {
                        None if rng.bool() => table.add(key, value),
                        _ => table.insert(key, value),
                    },
                    0..20 => {
                        let first = table.first().map(|(key, _)| key);
                        assert_eq!(first.and_then(|key| Some((key, table.remove(key)?))), model.pop_first());
                    }
                    20 if model.remove(&key).is_some() => table.discard(key),
                    20..24 => assert_eq!(table.remove(key), model.remove(&key)),
                    24..28 => assert_eq!(table.get(key), model.get(&key)),
                    28..31 => {
                        let swap = |row: &mut Opened| std::mem::replace(row, value.clone());
                        assert_eq!(table.get_mut(key).map(swap), model.get_mut(&key).map(swap));
                    }
                    31..34 => assert!(table.scan(key, 7).eq(model.range(key..).take(7).map(|(key, row)| (*key, row)))),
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
        }
    }
}
