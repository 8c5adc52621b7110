//! A worker's ordered key-value store: what is on disk, overlaid with what is on its way there.
//!
//! The writes of its groups gather in one [`Write`]. The driver carries out one at a time, atomically and in order.

use std::{
    collections::BTreeMap,
    ops::Bound,
    sync::{Arc, Mutex, MutexGuard},
    task::Poll,
};

use bytes::Bytes;
use fabriq_protocol::codec::{Buffer, Record};

use super::{
    disk::{Disk, Query, RangeScan, Row, RowRead},
    keys,
};

/// One atomic write, which is durable once it is done. First the ranges are deleted, then the rows are put or deleted.
#[derive(Debug, Default)]
pub struct Write {
    /// Rises by one with each write.
    pub number: u64,
    pub deleted_ranges: Vec<(Vec<u8>, Vec<u8>)>,
    pub rows: BTreeMap<Vec<u8>, Option<Bytes>>,
    /// Log entries that are put as their pieces, which spares their bodies a copy. None of their keys is among the rows.
    pub pieced_entries: BTreeMap<Vec<u8>, Vec<Bytes>>,
}

impl Write {
    fn get(&self, key: &[u8]) -> Option<Option<Bytes>> {
        self.rows.get(key).cloned().or_else(|| Some(Some(self.pieced_entries.get(key)?.concat().into())))
    }

    fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.pieced_entries.is_empty() && self.deleted_ranges.is_empty()
    }

    /// Of the values that it puts.
    pub fn bytes(&self) -> usize {
        self.rows.values().flatten().chain(self.pieced_entries.values().flatten()).map(Bytes::len).sum()
    }
}

struct Unwritten {
    gathering: Write,
    /// Someone waits for that write, so it is made even if it is empty.
    is_awaited: bool,
    writing: Option<Arc<Write>>,
    /// Of the values that were put in each of those two.
    gathering_bytes: usize,
    writing_bytes: usize,
    /// How often the disk has been asked, since someone last took this.
    reads: usize,
    /// What the work that has just stopped waits for, and what has been found for the work that is about to go on.
    wanted: Option<RowRead>,
    found: Option<Vec<Row>>,
}

/// A cheap handle. Each worker has a store of its own over the node's one disk, and no two touch the same key.
#[derive(Clone)]
pub(crate) struct Store {
    disk: Arc<dyn Disk>,
    unwritten: Arc<Mutex<Unwritten>>,
}

impl Store {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        let gathering = Write { number: 1, ..Write::default() };
        Self {
            disk,
            unwritten: Arc::new(Mutex::new(Unwritten {
                gathering,
                is_awaited: false,
                writing: None,
                gathering_bytes: 0,
                writing_bytes: 0,
                reads: 0,
                wanted: None,
                found: None,
            })),
        }
    }

    fn unwritten(&self) -> MutexGuard<'_, Unwritten> {
        self.unwritten.lock().expect("a panic ends the node")
    }

    /// What has been written, without the overlay.
    pub fn disk(&self) -> &dyn Disk {
        &*self.disk
    }

    /// What a write that is not done yet says of a key. The inner `None` is a deletion.
    pub fn pending(&self, key: &[u8]) -> Option<Option<Bytes>> {
        let unwritten = self.unwritten();
        unwritten.gathering.get(key).or_else(|| unwritten.writing.as_ref()?.get(key))
    }

    /// How many rows wait behind the write in progress.
    pub fn rows_waiting(&self) -> usize {
        let unwritten = self.unwritten();
        if unwritten.writing.is_some() { unwritten.gathering.rows.len() } else { 0 }
    }

    /// Stops the work that calls it, until the driver has carried out this read.
    async fn read(&self, query: Query) -> Vec<Row> {
        self.unwritten().wanted = Some(RowRead { disk: self.disk.clone(), query });
        std::future::poll_fn(|_| self.unwritten().found.take().map_or(Poll::Pending, Poll::Ready)).await
    }

    pub(super) fn take_read(&self) -> RowRead {
        self.unwritten().wanted.take().expect("work stops only for a read")
    }

    pub(super) fn answer_read(&self, rows: Vec<Row>) {
        self.unwritten().found = Some(rows);
    }

    fn get_cached(&self, key: &[u8]) -> Option<Option<Bytes>> {
        self.pending(key).or_else(|| {
            self.unwritten().reads += 1;
            self.disk.get_cached(key)
        })
    }

    pub async fn get(&self, key: &[u8]) -> Option<Bytes> {
        match self.get_cached(key) {
            Some(value) => value,
            None => self.read(Query::Keys(vec![key.to_vec()])).await.pop().map(|(_, value)| value),
        }
    }

    /// The same for many keys, with one read at most.
    pub async fn get_each(&self, keys: Vec<Vec<u8>>) -> Vec<Option<Bytes>> {
        let cached: Vec<_> = keys.iter().map(|key| self.get_cached(key)).collect();
        let missing = keys.iter().zip(&cached).filter(|(_, value)| value.is_none());
        let missing: Vec<Vec<u8>> = missing.map(|(key, _)| key.clone()).collect();
        let found = if missing.is_empty() { Vec::new() } else { self.read(Query::Keys(missing)).await };
        let mut found = found.into_iter().peekable();
        let mut next_found = |key| found.next_if(|(found, _)| found == key).map(|(_, value)| value);
        keys.iter().zip(cached).map(|(key, value)| value.unwrap_or_else(|| next_found(key))).collect()
    }

    pub fn take_read_count(&self) -> usize {
        std::mem::take(&mut self.unwritten().reads)
    }

    pub async fn record<R: Record>(&self, key: &[u8]) -> Option<R> {
        self.get(key).await.map(|value| decode(&value))
    }

    /// The first `limit` rows of `from..to`. Fewer means that there are no more.
    pub async fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> Vec<Row> {
        debug_assert!(from[0] != keys::LOG, "entries are scanned on the disk alone");
        let mut range = RangeScan { from: from.to_vec(), to: to.to_vec(), limit, known: self.pending_in(from, to) };
        if range.merge(|from, to, visit| self.disk.scan_cached(from, to, visit)) {
            range.into_rows()
        } else {
            self.read(Query::Range(range)).await
        }
    }

    fn pending_in(&self, from: &[u8], to: &[u8]) -> BTreeMap<Vec<u8>, Option<Bytes>> {
        let mut unwritten = self.unwritten();
        unwritten.reads += 1;
        let mut rows = BTreeMap::new();
        for write in unwritten.writing.as_deref().into_iter().chain([&unwritten.gathering]) {
            let range = write.rows.range::<[u8], _>((Bound::Included(from), Bound::Excluded(to)));
            rows.extend(range.map(|(key, value)| (key.clone(), value.clone())));
        }
        rows
    }

    pub fn put(&self, key: Vec<u8>, value: Bytes) {
        let mut unwritten = self.unwritten();
        unwritten.gathering_bytes += value.len();
        unwritten.gathering.pieced_entries.remove(&key);
        unwritten.gathering.rows.insert(key, Some(value));
    }

    pub fn put_entry(&self, key: Vec<u8>, entry: &impl Record) {
        let mut buffer = Buffer::default();
        entry.write(&mut buffer);
        if buffer.is_one_piece() {
            return self.put(key, buffer.freeze());
        }
        let mut unwritten = self.unwritten();
        unwritten.gathering_bytes += buffer.position();
        unwritten.gathering.rows.remove(&key);
        unwritten.gathering.pieced_entries.insert(key, buffer.into_chunks());
    }

    pub fn unwritten_bytes(&self) -> usize {
        let unwritten = self.unwritten();
        unwritten.gathering_bytes + unwritten.writing_bytes
    }

    pub fn delete(&self, key: Vec<u8>) {
        let gathering = &mut self.unwritten().gathering;
        gathering.pieced_entries.remove(&key);
        gathering.rows.insert(key, None);
    }

    /// Reads do not see this until it is written, so the range must be one that is never read again.
    pub fn abandon(&self, (from, to): (Vec<u8>, Vec<u8>)) {
        let gathering = &mut self.unwritten().gathering;
        gathering.rows.extract_if(from.clone()..to.clone(), |_, _| true).for_each(drop);
        gathering.pieced_entries.extract_if(from.clone()..to.clone(), |_, _| true).for_each(drop);
        gathering.deleted_ranges.push((from, to));
    }

    /// The number of the write with which everything so far will be durable.
    pub fn sync(&self) -> u64 {
        let mut unwritten = self.unwritten();
        unwritten.is_awaited = true;
        unwritten.gathering.number
    }

    /// The next write, if there is one and the last is done.
    pub fn start_write(&self) -> Option<Arc<Write>> {
        let mut unwritten = self.unwritten();
        if unwritten.writing.is_some() || !unwritten.is_awaited && unwritten.gathering.is_empty() {
            return None;
        }
        let next = Write { number: unwritten.gathering.number + 1, ..Write::default() };
        unwritten.writing = Some(Arc::new(std::mem::replace(&mut unwritten.gathering, next)));
        unwritten.writing_bytes = std::mem::take(&mut unwritten.gathering_bytes);
        unwritten.is_awaited = false;
        unwritten.writing.clone()
    }

    /// Notes that the write in progress is done, and returns its number.
    pub fn finish_write(&self) -> u64 {
        let mut unwritten = self.unwritten();
        unwritten.writing_bytes = 0;
        unwritten.writing.take().expect("a write was in progress").number
    }
}

/// Decodes what this cluster wrote. The disk and the links check sums, so a failure is a bug or a newer format.
pub(crate) fn decode<R: Record>(value: &Bytes) -> R {
    R::decode(value).unwrap_or_else(|error| panic!("cannot read a stored {}: {error}", std::any::type_name::<R>()))
}
