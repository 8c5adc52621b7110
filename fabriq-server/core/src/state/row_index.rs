//! The index of one table on one shard. The stretches of it that have been queried stay in memory.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use crate::store::Store;

/// A query that misses the cache brings this many entries into it.
const READ_AHEAD: usize = 128;
/// Stands for a cached entry's allocation and its place in the tree, and for a cached stretch.
const OVERHEAD_BYTES: usize = 80;

/// An entry: the index key and the row's key.
pub(super) type Indexed = (u64, Bytes);
/// Some entries in order, and the first that is not among them.
pub(super) type IndexPage = (Vec<Indexed>, Option<Indexed>);

/// Comes after every entry with this index key, since no row's key is text that starts with this byte.
fn past(index: u64) -> Indexed {
    (index, Bytes::from_static(&[0xff]))
}

#[derive(Default)]
struct Cache {
    /// The first and last index key of each stretch whose entries are all here. No two touch.
    stretches: BTreeMap<u64, u64>,
    entries: BTreeSet<Indexed>,
    bytes: usize,
}

impl Cache {
    /// The end of the stretch that has this index key.
    fn known_through(&self, index: u64) -> Option<u64> {
        self.stretches.range(..=index).next_back().map(|(_, &last)| last).filter(|&last| last >= index)
    }

    fn insert(&mut self, index: u64, key: &[u8]) {
        if self.entries.insert((index, Bytes::copy_from_slice(key))) {
            self.bytes += OVERHEAD_BYTES + key.len();
        }
    }

    fn remove(&mut self, entry: &Indexed) {
        if self.entries.remove(entry) {
            self.bytes -= OVERHEAD_BYTES + entry.1.len();
        }
    }

    fn add_stretch(&mut self, mut first: u64, mut last: u64) {
        while let Some((&start, &end)) = self.stretches.range(..=last.saturating_add(1)).next_back()
            && end.saturating_add(1) >= first
        {
            self.stretches.remove(&start);
            first = first.min(start);
            last = last.max(end);
        }
        self.stretches.insert(first, last);
        self.bytes += OVERHEAD_BYTES;
    }
}

pub(super) struct RowIndex {
    store: Store,
    prefix: Vec<u8>,
    /// The entries that have come or gone since the checkpoint.
    changes: BTreeMap<Indexed, bool>,
    cache: Cache,
    /// The cache has no room to read ahead into.
    is_full: bool,
    misses_while_full: usize,
}

impl RowIndex {
    pub fn new(store: Store, prefix: Vec<u8>) -> Self {
        Self { store, prefix, changes: BTreeMap::new(), cache: Cache::default(), is_full: false, misses_while_full: 0 }
    }

    fn stored_key(&self, (index, key): &Indexed) -> Vec<u8> {
        [&self.prefix[..], &index.to_be_bytes(), key].concat()
    }

    pub fn insert(&mut self, entry: Indexed) {
        if self.cache.known_through(entry.0).is_some() {
            self.cache.insert(entry.0, &entry.1);
        }
        self.changes.insert(entry, true);
    }

    pub fn remove(&mut self, entry: Indexed) {
        self.cache.remove(&entry);
        self.changes.insert(entry, false);
    }

    /// About `limit` entries from `from` up to the index key `last`. It leaves the cache alone.
    pub async fn read(&self, from: &Indexed, last: u64, limit: usize) -> IndexPage {
        let end = past(last);
        let entry = |(key, _): (Vec<u8>, Bytes)| {
            let index = u64::from_be_bytes(*key[self.prefix.len()..].first_chunk().expect("it has an index key"));
            (index, Bytes::from(key).slice(self.prefix.len() + 8..))
        };
        let stored = self.store.scan(&self.stored_key(from), &self.stored_key(&end), limit + 1).await;
        let mut page: Vec<_> = stored.into_iter().map(entry).collect();
        let next = if page.len() > limit { page.pop() } else { None };
        page.retain(|entry| !self.changes.contains_key(entry));
        let recent = self.changes.range(from..next.as_ref().unwrap_or(&end));
        page.extend(recent.filter(|(_, is_present)| **is_present).map(|(entry, _)| entry.clone()));
        page.sort_unstable();
        (page, next)
    }

    /// The same, for a stretch that may be asked for again.
    pub async fn read_cached(&mut self, from: &Indexed, last: u64, limit: usize) -> IndexPage {
        match self.cache.known_through(from.0) {
            Some(known) if known >= last => {}
            _ if self.is_full => self.misses_while_full += 1,
            Some(known) => self.read_ahead(known + 1).await,
            None => self.read_ahead(from.0).await,
        }
        if self.cache.known_through(from.0) < Some(last) {
            return self.read(from, last, limit).await;
        }
        let mut entries = self.cache.entries.range(from..).take_while(|(index, _)| *index <= last).cloned();
        (entries.by_ref().take(limit).collect(), entries.next())
    }

    async fn read_ahead(&mut self, first: u64) {
        let (entries, next) = self.read(&(first, Bytes::new()), u64::MAX, READ_AHEAD).await;
        let last = match next {
            Some((index, _)) if index == first => return,
            Some((index, _)) => index - 1,
            None => u64::MAX,
        };
        for (index, key) in entries.iter().filter(|(index, _)| *index <= last) {
            self.cache.insert(*index, key);
        }
        self.cache.add_stretch(first, last);
    }

    /// A full cache stays as it is, since reading ahead for each miss would cost more than no cache. It is emptied once
    /// it has missed as often as it has entries, so that it follows the queries, or if writes have doubled it.
    pub fn keep_to(&mut self, cache_bytes_max: usize) {
        if self.misses_while_full > self.cache.entries.len() || self.cache.bytes > 2 * cache_bytes_max {
            self.cache = Cache::default();
            self.misses_while_full = 0;
        }
        self.is_full = self.cache.bytes > cache_bytes_max;
    }

    pub fn checkpoint(&mut self) {
        for (entry, is_present) in std::mem::take(&mut self.changes) {
            match is_present {
                true => self.store.put(self.stored_key(&entry), Bytes::new()),
                false => self.store.delete(self.stored_key(&entry)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestSpace;

    #[test]
    fn cached_reads_follow_every_change_and_spare_the_disk() {
        let mut rng = fastrand::Rng::with_seed(1);
        let space = TestSpace::default();
        let mut index = RowIndex::new(space.store.clone(), b"s".to_vec());
        let mut model = BTreeSet::<Indexed>::new();
        let mut reads_from_memory = 0;
        for _ in 0..20_000 {
            // The index key 0 gets more entries than are read ahead.
            let entry = (rng.u64(..400).saturating_sub(60), Bytes::from(rng.u16(..300).to_string()));
            match rng.u8(..100) {
                0 => {
                    index.checkpoint();
                    space.write();
                    index.keep_to(rng.usize(..1 << 20));
                }
                1..45 => {
                    model.insert(entry.clone());
                    index.insert(entry);
                }
                45..75 => {
                    let entry = model.range(&entry..).next().cloned().unwrap_or(entry);
                    model.remove(&entry);
                    index.remove(entry);
                }
                _ => {
                    let last = entry.0 + rng.u64(..9);
                    space.store.take_read_count();
                    let (page, next) = space.wait_for(index.read_cached(&entry, last, rng.usize(1..50)));
                    reads_from_memory += usize::from(space.store.take_read_count() == 0);
                    assert!(page.iter().eq(model.range(entry..next.unwrap_or(past(last)))));
                }
            }
        }
        assert!(reads_from_memory > 3000, "{reads_from_memory}");
    }

    #[test]
    fn an_index_far_larger_than_its_cache_is_seldom_read_ahead() {
        let mut rng = fastrand::Rng::with_seed(1);
        let space = TestSpace::default();
        let mut index = RowIndex::new(space.store.clone(), b"s".to_vec());
        (0..50_000).for_each(|number| index.insert((number, Bytes::new())));
        index.checkpoint();
        space.write();
        let mut read_aheads = 0;
        for number in std::iter::repeat_with(|| rng.u64(..50_000)).take(20_000) {
            index.keep_to(5000 * OVERHEAD_BYTES);
            let bytes = index.cache.bytes;
            assert_eq!(space.wait_for(index.read_cached(&(number, Bytes::new()), number, 10)).0.len(), 1);
            read_aheads += usize::from(index.cache.bytes > bytes);
        }
        assert!((100..400).contains(&read_aheads), "{read_aheads}");
    }
}
