//! One table on one shard: its rows, their index and their expiries.
//!
//! Like the rest of a shard's state, changes reach the store only at a checkpoint.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use fabriq_protocol::{
    Micros, archived, limits, records,
    table::{ChangeRef, Position, RowRef},
};

use crate::{
    QueueId,
    store::{
        Space, Table,
        keys::{STATE, TableId},
    },
};

/// Stands for a cached row's allocations and its place in the map.
const OVERHEAD_BYTES: usize = 112;

/// An entry of the index: the index key and the row's key.
type Indexed = (u64, Bytes);

records! { 144 => Expiring }

archived! {
    pub struct Expiring {
        key: String,
    }
}

pub(crate) fn parse_row(row: &[u8]) -> Option<RowRef<'_>> {
    (!row.is_empty()).then(|| RowRef::parse(row).expect("this cluster wrote it"))
}

pub(crate) fn key_text(key: &[u8]) -> &str {
    str::from_utf8(key).expect("a row's key was checked as a message's")
}

/// An empty row stands for an absent one throughout.
pub(crate) struct Rows {
    space: Space,
    id: QueueId,
    changed: HashMap<Bytes, Bytes>,
    /// Entries of the index that have come or gone since the checkpoint.
    reindexed: BTreeMap<Indexed, bool>,
    /// By time and version.
    expiries: Table<2, Expiring>,
    /// Rows that were read, which only a leader does.
    cache: HashMap<Box<[u8]>, Bytes>,
    cache_bytes: usize,
    pub cache_bytes_max: usize,
}

impl Rows {
    pub fn open(space: &Space, id: QueueId) -> Self {
        let expiries = space.table(TableId::Expiries, &id.to_be_bytes(), 256);
        Self {
            space: space.clone(),
            id,
            changed: HashMap::new(),
            reindexed: BTreeMap::new(),
            expiries,
            cache: HashMap::new(),
            cache_bytes: 0,
            cache_bytes_max: 0,
        }
    }

    fn stored_key(&self, table: TableId, index: &[u8], key: &[u8]) -> Vec<u8> {
        self.space.home.key(STATE, &[&[table as u8][..], &self.id.to_be_bytes(), index, key].concat())
    }

    fn index_key(&self, index: u64, key: &[u8]) -> Vec<u8> {
        self.stored_key(TableId::Index, &index.to_be_bytes(), key)
    }

    pub fn get(&mut self, key: &[u8]) -> Bytes {
        if let Some(row) = self.cache.get(key) {
            return row.clone();
        }
        let row = match self.changed.get(key) {
            Some(row) => Bytes::copy_from_slice(row),
            None => self.space.store.get(&self.stored_key(TableId::Rows, &[], key)).unwrap_or_default(),
        };
        if self.cache_bytes > self.cache_bytes_max {
            // The same part of the map goes each time, so a cycle through more rows than fit still hits the rest.
            let mut evicted = self.cache.extract_if(|_, _| true);
            while self.cache_bytes > self.cache_bytes_max / 8 * 7
                && let Some((key, row)) = evicted.next()
            {
                self.cache_bytes -= OVERHEAD_BYTES + key.len() + row.len();
            }
        }
        self.cache_bytes += OVERHEAD_BYTES + key.len() + row.len();
        self.cache.insert(key.into(), row.clone());
        row
    }

    /// Puts the new row in place of the old. Both lie in `source`, as does the key. Nothing stored is read.
    pub fn install(&mut self, source: &Bytes, key: &str, change: &ChangeRef) {
        let old = parse_row(change.old);
        let new = parse_row(change.new);
        let shared_key = source.slice_ref(key.as_bytes());
        let old_index = old.and_then(|row| row.index);
        let new_index = new.and_then(|row| row.index);
        if old_index != new_index {
            self.reindexed.extend(old_index.map(|index| ((index, shared_key.clone()), false)));
            self.reindexed.extend(new_index.map(|index| ((index, shared_key.clone()), true)));
        }
        let expiry =
            |row: Option<RowRef>| row.filter(|row| row.expires_at > 0).map(|row| [row.expires_at, row.version]);
        if let Some(place) = expiry(old) {
            self.expiries.discard(place);
        }
        if let Some(place) = expiry(new) {
            self.expiries.insert(place, Expiring { key: key.to_owned() });
        }
        if let Some(cached) = self.cache.get_mut(key.as_bytes()) {
            self.cache_bytes = self.cache_bytes - cached.len() + change.new.len();
            *cached = Bytes::copy_from_slice(change.new);
        }
        self.changed.insert(shared_key, source.slice_ref(change.new));
    }

    pub fn next_expiry(&mut self) -> Option<Micros> {
        self.expiries.first().map(|([due, _], _)| due)
    }

    pub fn has_overdue(&mut self, now: Micros) -> bool {
        self.next_expiry().is_some_and(|due| due <= now)
    }

    /// The keys of up to `limit` rows whose time is up.
    pub fn overdue(&mut self, now: Micros, limit: usize) -> Vec<Bytes> {
        if !self.has_overdue(now) {
            return Vec::new();
        }
        let due = self.expiries.scan([0, 0], limit).take_while(|([due, _], _)| *due <= now);
        due.map(|(_, expiring)| expiring.key.clone().into()).collect()
    }

    /// Up to `limit` rows that will expire, from this time and version on: each one's time and version, and its key.
    pub fn expiring(&mut self, from: [u64; 2], limit: usize) -> Vec<([u64; 2], String)> {
        let page = self.expiries.scan(from, limit).map(|(place, expiring)| (place, expiring.key.clone())).collect();
        // Nothing has changed, so this only lets go of what was read.
        self.expiries.checkpoint();
        page
    }

    /// Makes a row expire later. It keeps its version.
    pub fn postpone(&mut self, key: &str, by: Micros) {
        let old = self.get(key.as_bytes());
        let Some(row) = parse_row(&old) else { return };
        let later = RowRef { expires_at: row.expires_at + by, ..row };
        self.expiries.discard([row.expires_at, row.version]);
        self.expiries.insert([later.expires_at, row.version], Expiring { key: key.to_owned() });
        self.cache.clear();
        self.cache_bytes = 0;
        self.changed.insert(Bytes::copy_from_slice(key.as_bytes()), later.encode());
    }

    /// Some entries of the index from `from` up to the index key `last`, and the first that is not among them.
    fn index_page(&self, from: &Indexed, last: u64, limit: usize) -> (Vec<Indexed>, Option<Indexed>) {
        // No key is text that starts with this byte.
        let end = (last, Bytes::from_static(&[0xff]));
        let start = self.index_key(from.0, &from.1);
        let stop = self.index_key(end.0, &end.1);
        let skip = start.len() - from.1.len() - 8;
        let entry = |(key, _): (Vec<u8>, Bytes)| {
            let index = u64::from_be_bytes(*key[skip..].first_chunk().expect("it has an index key"));
            (index, Bytes::from(key).slice(skip + 8..))
        };
        let mut page: Vec<_> = self.space.store.scan(&start, &stop, limit + 1).into_iter().map(entry).collect();
        let next = if page.len() > limit { page.pop() } else { None };
        page.retain(|entry| !self.reindexed.contains_key(entry));
        let recent = self.reindexed.range(from..next.as_ref().unwrap_or(&end));
        page.extend(recent.filter(|(_, is_present)| **is_present).map(|(entry, _)| entry.clone()));
        page.sort_unstable();
        (page, next)
    }

    /// Visits up to `limit` rows in the order of the index, until `visit` returns false, and says where to go on.
    /// `ranges` are sorted and apart.
    pub fn walk(
        &mut self,
        ranges: &[(u64, u64)],
        from: &Position,
        mut limit: usize,
        mut visit: impl FnMut(Bytes, Bytes) -> bool,
    ) -> Option<Position> {
        let position = |(index, key): (u64, Bytes)| Some((index, key_text(&key).to_owned()));
        let from = (from.0, Bytes::from(from.1.clone()));
        for (seeks, &(first, last)) in ranges.iter().filter(|(_, last)| *last >= from.0).enumerate() {
            let start = from.clone().max((first, Bytes::new()));
            if seeks == limits::RANGES_MAX || limit == 0 {
                return position(start);
            }
            let (page, next) = self.index_page(&start, last, limit);
            for entry in page {
                if limit == 0 {
                    return position(entry);
                }
                let row = self.get(&entry.1);
                limit = if visit(entry.1, row) { limit - 1 } else { 0 };
            }
            if let Some(next) = next {
                return position(next);
            }
        }
        None
    }

    pub fn checkpoint(&mut self) {
        let save = |space: &Space, key, value: Option<Bytes>| match value {
            Some(value) => space.store.put(key, value),
            None => space.store.delete(key),
        };
        for (key, row) in std::mem::take(&mut self.changed) {
            save(&self.space, self.stored_key(TableId::Rows, &[], &key), (!row.is_empty()).then_some(row));
        }
        for ((index, key), is_present) in std::mem::take(&mut self.reindexed) {
            save(&self.space, self.index_key(index, &key), is_present.then(Bytes::new));
        }
        self.expiries.checkpoint();
    }

    /// Removes all that is stored of a table that was deleted.
    pub fn erase(space: &Space, id: QueueId) {
        for table in [TableId::Rows, TableId::Index, TableId::Expiries] {
            let start = |id: QueueId| space.home.key(STATE, &[&[table as u8][..], &id.to_be_bytes()].concat());
            space.store.abandon((start(id), start(id + 1)));
        }
    }
}
