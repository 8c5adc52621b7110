//! One table on one shard: its rows, their index and their expiries.
//!
//! Like the rest of a shard's state, changes reach the store only at a checkpoint.

use bytes::Bytes;
use fabriq_protocol::{
    Micros, archived,
    fault::Fault,
    limits, records,
    table::{ChangeRef, Position, RowRef},
};

use foldhash::HashMap;

use super::{
    outwards::Outwards,
    row_index::{Indexed, RowIndex},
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
/// A walk may end at any row, and rows may be large.
pub(crate) const ROWS_PER_READ: usize = 32;

/// Whether a walk's stretch of the index is likely to be wanted again.
#[derive(Clone, Copy)]
pub(crate) enum Walk {
    Query,
    Backfill,
}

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

fn position((index, key): &Indexed) -> Position {
    (*index, key_text(key).to_owned())
}

fn prefix(space: &Space, table: TableId, id: QueueId) -> Vec<u8> {
    space.home.key(STATE, &[&[table as u8][..], &id.to_be_bytes()].concat())
}

/// An empty row stands for an absent one throughout.
pub(crate) struct Rows {
    space: Space,
    id: QueueId,
    changed: HashMap<Bytes, Bytes>,
    index: RowIndex,
    /// By time and version.
    expiries: Table<2, Expiring>,
    /// Rows that were read, which only a leader does.
    cache: HashMap<Box<[u8]>, Bytes>,
    cache_bytes: usize,
    /// For the rows, and half as much again for the index.
    cache_bytes_max: usize,
}

impl Rows {
    pub fn open(space: &Space, id: QueueId) -> Self {
        let expiries = space.table(TableId::Expiries, &id.to_be_bytes(), 256);
        Self {
            space: space.clone(),
            id,
            changed: HashMap::default(),
            index: RowIndex::new(space.store.clone(), prefix(space, TableId::Index, id)),
            expiries,
            cache: HashMap::default(),
            cache_bytes: 0,
            cache_bytes_max: 0,
        }
    }

    pub fn set_cache_bytes_max(&mut self, bytes: usize) {
        self.cache_bytes_max = bytes;
        self.index.keep_to(bytes / 2);
    }

    fn stored_key(&self, key: &[u8]) -> Vec<u8> {
        [&prefix(&self.space, TableId::Rows, self.id), key].concat()
    }

    pub async fn get(&mut self, key: &[u8]) -> Bytes {
        self.get_each(&[key]).await.remove(0)
    }

    /// With one read at most.
    pub async fn get_each(&mut self, keys: &[impl AsRef<[u8]> + Sync]) -> Vec<Bytes> {
        let in_memory = |key: &[u8]| self.cache.get(key).or_else(|| self.changed.get(key)).cloned();
        let mut rows: Vec<Option<Bytes>> = keys.iter().map(|key| in_memory(key.as_ref())).collect();
        let cold: Vec<usize> = (0..keys.len()).filter(|&at| rows[at].is_none()).collect();
        let stored_keys = cold.iter().map(|&at| self.stored_key(keys[at].as_ref())).collect();
        for (at, row) in cold.into_iter().zip(self.space.store.get_each(stored_keys).await) {
            self.keep(keys[at].as_ref(), rows[at].insert(row.unwrap_or_default()));
        }
        rows.into_iter().flatten().collect()
    }

    fn keep(&mut self, key: &[u8], row: &Bytes) {
        if self.cache_bytes > self.cache_bytes_max {
            // The same part of the map goes each time, so a cycle through more rows than fit still hits the rest.
            let mut evicted = self.cache.extract_if(|_, _| true);
            while self.cache_bytes > self.cache_bytes_max / 8 * 7
                && let Some((key, row)) = evicted.next()
            {
                self.cache_bytes -= OVERHEAD_BYTES + key.len() + row.len();
            }
        }
        if self.cache.insert(key.into(), row.clone()).is_none() {
            self.cache_bytes += OVERHEAD_BYTES + key.len() + row.len();
        }
    }

    /// Puts the new row in place of the old. Both lie in `source`, as does the key. Nothing stored is read.
    pub fn install(&mut self, source: &Bytes, key: &[u8], change: &ChangeRef) {
        let old = parse_row(change.old);
        let new = parse_row(change.new);
        let shared_key = source.slice_ref(key);
        let old_index = old.and_then(|row| row.index);
        let new_index = new.and_then(|row| row.index);
        if old_index != new_index {
            if let Some(index) = old_index {
                self.index.remove((index, shared_key.clone()));
            }
            if let Some(index) = new_index {
                self.index.insert((index, shared_key.clone()));
            }
        }
        let expiry =
            |row: Option<RowRef>| row.filter(|row| row.expires_at > 0).map(|row| [row.expires_at, row.version]);
        if let Some(place) = expiry(old) {
            self.expiries.discard(place);
        }
        if let Some(place) = expiry(new) {
            self.expiries.insert(place, Expiring { key: key_text(key).to_owned() });
        }
        if let Some(cached) = self.cache.get_mut(key) {
            self.cache_bytes = self.cache_bytes - cached.len() + change.new.len();
            *cached = Bytes::copy_from_slice(change.new);
        }
        self.changed.insert(shared_key, source.slice_ref(change.new));
    }

    pub async fn next_expiry(&mut self) -> Option<Micros> {
        self.expiries.first().await.map(|([due, _], _)| due)
    }

    pub async fn has_overdue(&mut self, now: Micros) -> bool {
        self.next_expiry().await.is_some_and(|due| due <= now)
    }

    /// The keys of up to `limit` rows whose time is up.
    pub async fn overdue(&mut self, now: Micros, limit: usize) -> Vec<Bytes> {
        if !self.has_overdue(now).await {
            return Vec::new();
        }
        let due = self.expiries.scan([0, 0], limit).await.take_while(|([due, _], _)| *due <= now);
        due.map(|(_, expiring)| expiring.key.clone().into()).collect()
    }

    /// Up to `limit` rows that will expire, from this time and version on: each one's time and version, and its key.
    pub async fn expiring(&mut self, from: [u64; 2], limit: usize) -> Vec<([u64; 2], String)> {
        let page = self.expiries.copy_page(from, limit).await;
        page.into_iter().map(|(place, expiring)| (place, expiring.key)).collect()
    }

    /// Makes a row expire later. It keeps its version.
    pub async fn postpone(&mut self, key: &str, by: Micros) {
        let old = self.get(key.as_bytes()).await;
        let Some(row) = parse_row(&old) else { return };
        let later = RowRef { expires_at: row.expires_at + by, ..row };
        self.expiries.discard([row.expires_at, row.version]);
        self.expiries.insert([later.expires_at, row.version], Expiring { key: key.to_owned() });
        self.cache.clear();
        self.cache_bytes = 0;
        self.changed.insert(Bytes::copy_from_slice(key.as_bytes()), later.encode());
    }

    /// Visits up to `limit` rows in the order of the index, until `visit` returns false, and says where to go on.
    /// `ranges` are sorted and apart.
    pub async fn walk(
        &mut self,
        walk: Walk,
        ranges: &[(u64, u64)],
        from: &Position,
        mut limit: usize,
        mut visit: impl FnMut(Bytes, Bytes) -> bool,
    ) -> Option<Position> {
        let from = (from.0, Bytes::from(from.1.clone()));
        let passed = ranges.partition_point(|(_, last)| *last < from.0);
        for (seeks, &(first, last)) in ranges[passed..].iter().enumerate() {
            let start = from.clone().max((first, Bytes::new()));
            if seeks == limits::RANGES_MAX || limit == 0 {
                return Some(position(&start));
            }
            let (page, next) = match walk {
                Walk::Query => self.index.read_cached(&start, last, limit).await,
                Walk::Backfill => self.index.read(&start, last, limit).await,
            };
            if let Some(next) = self.visit_page(&page, &mut limit, &mut visit).await.or(next.as_ref()) {
                return Some(position(next));
            }
        }
        None
    }

    /// The same from a point outwards.
    pub async fn walk_outwards(
        &mut self,
        outwards: Outwards,
        mut limit: usize,
        mut visit: impl FnMut(Bytes, Bytes) -> bool,
    ) -> Result<Option<Position>, Fault> {
        let entries = outwards.take(limit + 1, &mut self.index).await?;
        let (page, rest) = entries.split_at(limit.min(entries.len()));
        Ok(self.visit_page(page, &mut limit, &mut visit).await.or(rest.first()).map(position))
    }

    /// Returns the first entry that it did not get to.
    async fn visit_page<'a>(
        &mut self,
        page: &'a [Indexed],
        limit: &mut usize,
        visit: &mut impl FnMut(Bytes, Bytes) -> bool,
    ) -> Option<&'a Indexed> {
        for entries in page.chunks(ROWS_PER_READ) {
            let keys: Vec<&Bytes> = entries.iter().map(|(_, key)| key).collect();
            for (entry, row) in entries.iter().zip(self.get_each(&keys).await) {
                if *limit == 0 {
                    return Some(entry);
                }
                *limit = if visit(entry.1.clone(), row) { *limit - 1 } else { 0 };
            }
        }
        None
    }

    pub fn checkpoint(&mut self) {
        for (key, row) in std::mem::take(&mut self.changed) {
            match row.is_empty() {
                true => self.space.store.delete(self.stored_key(&key)),
                false => self.space.store.put(self.stored_key(&key), row),
            }
        }

        self.index.checkpoint();
        self.expiries.checkpoint();
    }

    /// Removes all that is stored of a table that was deleted.
    pub fn erase(space: &Space, id: QueueId) {
        for table in [TableId::Rows, TableId::Index, TableId::Expiries] {
            space.store.abandon((prefix(space, table, id), prefix(space, table, id + 1)));
        }
    }
}
