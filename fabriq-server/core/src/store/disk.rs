//! The rows on the disk, and the reads of them that a driver carries out.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;

pub type Row = (Vec<u8>, Bytes);
/// Takes a key and its value, and returns whether it wants the next.
pub type Visit<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> bool;

/// Read access to what has been written. A read that fails ends the process, so there are no errors here.
///
/// A running node calls `get` and `scan` only through a [`Read`](crate::Read).
pub trait Disk: Send + Sync {
    fn get(&self, key: &[u8]) -> Option<Bytes>;

    /// Visits the rows of `from..to` in order, until `visit` returns false. Both bounds start with the same byte.
    fn scan(&self, from: &[u8], to: &[u8], visit: Visit);

    /// What [`Self::get`] would give, if that is in memory.
    fn get_cached(&self, _key: &[u8]) -> Option<Option<Bytes>> {
        None
    }

    /// Goes as far as [`Self::scan`] can in memory. Returns whether that was all the way.
    fn scan_cached(&self, _from: &[u8], _to: &[u8], _visit: Visit) -> bool {
        false
    }

    /// A view that later writes do not change.
    fn freeze(&self) -> Arc<dyn Disk>;

    /// Ends the process, since rows that were written are not there.
    fn damaged(&self, why: &str) -> ! {
        panic!("{why}")
    }
}

/// It may read the disk as it is later, since only the work that waits for it would change those rows.
pub(crate) struct RowRead {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) query: Query,
}

pub(super) enum Query {
    Keys(Vec<Vec<u8>>),
    Range(RangeScan),
}

/// The first `limit` rows of `from..to`.
pub(super) struct RangeScan {
    pub from: Vec<u8>,
    pub to: Vec<u8>,
    pub limit: usize,
    /// What is known of the range, which counts for more than the disk. `None` is a deletion.
    pub known: BTreeMap<Vec<u8>, Option<Bytes>>,
}

impl RangeScan {
    /// Adds what `scan` finds, which is one of the disk's.
    pub fn merge<T>(&mut self, scan: impl FnOnce(&[u8], &[u8], Visit) -> T) -> T {
        let mut found = 0;
        scan(&self.from, &self.to, &mut |key, value| {
            let row = self.known.entry(key.to_vec()).or_insert_with(|| Some(Bytes::copy_from_slice(value)));
            found += usize::from(row.is_some());
            found < self.limit
        })
    }

    pub fn into_rows(self) -> Vec<Row> {
        self.known.into_iter().filter_map(|(key, value)| Some((key, value?))).take(self.limit).collect()
    }
}

impl RowRead {
    /// Waits for the disk. The rows that exist come in the order that they were asked for.
    pub fn run(self) -> Vec<Row> {
        match self.query {
            Query::Keys(keys) => {
                keys.into_iter().filter_map(|key| self.disk.get(&key).map(|value| (key, value))).collect()
            }
            Query::Range(mut range) => {
                range.merge(|from, to, visit| self.disk.scan(from, to, visit));
                range.into_rows()
            }
        }
    }
}
