//! The model of the database: an ordered map, which a crash takes back to some moment since its last flush.

use std::{
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use fabriq_core::store::{Disk, Write};
use fabriq_storage::{Change, Database};
use fastrand::Rng;

use super::lock;

/// A copy costs nothing, as a frozen view of RocksDB does.
type Rows = rpds::RedBlackTreeMapSync<Vec<u8>, Bytes>;

/// RocksDB also flushes by itself. The model may have done so after one write in this many.
const WRITES_PER_OWN_FLUSH: u64 = 5;

#[derive(Default)]
struct Contents {
    rows: Rows,
    flushed: Rows,
    /// As of a later write.
    perhaps_flushed: Rows,
    writes: u64,
}

#[derive(Default)]
pub struct ModelRows {
    contents: Mutex<Contents>,
    /// Also by its views.
    rows_read: Arc<AtomicU64>,
}

impl ModelRows {
    /// Carries out a write of the core directly, as what the storage must amount to.
    pub fn apply(&self, write: &Write) {
        let ranges = write.deleted_ranges.iter().map(|(from, to)| Change::DeleteRange(from.into(), to.into()));
        let rows = write.rows.iter().map(|(key, value)| match value {
            Some(value) => Change::Put(key.into(), value[..].into()),
            None => Change::Delete(key.into()),
        });
        self.write(&ranges.chain(rows).collect::<Vec<_>>());
    }

    pub(super) fn lose_unflushed(&self, rng: &mut Rng) {
        let contents = &mut *lock(&self.contents);
        let kept = [&contents.flushed, &contents.perhaps_flushed, &contents.rows][rng.usize(..3)].clone();
        *contents = Contents { rows: kept.clone(), flushed: kept.clone(), perhaps_flushed: kept, writes: 0 };
    }

    pub(super) fn rows_read(&self) -> u64 {
        self.rows_read.load(Relaxed)
    }
}

impl Database for ModelRows {
    fn write(&self, changes: &[Change]) {
        let Contents { rows, perhaps_flushed, writes, .. } = &mut *lock(&self.contents);
        for change in changes {
            match *change {
                Change::Put(ref key, ref value) => rows.insert_mut(key.to_vec(), Bytes::copy_from_slice(value)),
                Change::Delete(ref key) => drop(rows.remove_mut(&key[..])),
                Change::DeleteRange(ref from, ref to) => {
                    for (key, _) in rows.clone().range(from.to_vec()..).take_while(|(key, _)| key[..] < to[..]) {
                        rows.remove_mut(key);
                    }
                }
            }
        }
        *writes += 1;
        if writes.is_multiple_of(WRITES_PER_OWN_FLUSH) {
            perhaps_flushed.clone_from(rows);
        }
    }

    fn flush(&self) {
        let Contents { rows, flushed, perhaps_flushed, .. } = &mut *lock(&self.contents);
        flushed.clone_from(rows);
        perhaps_flushed.clone_from(rows);
    }

    fn fail(&self, error: io::Error) -> ! {
        panic!("{error}")
    }
}

impl Disk for ModelRows {
    fn get(&self, key: &[u8]) -> Option<Bytes> {
        self.rows_read.fetch_add(1, Relaxed);
        lock(&self.contents).rows.get(key).cloned()
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: &mut dyn FnMut(&[u8], &[u8]) -> bool) {
        let rows = lock(&self.contents).rows.clone();
        for (key, value) in rows.range(from.to_vec()..) {
            self.rows_read.fetch_add(1, Relaxed);
            if key.as_slice() >= to || !visit(key, value) {
                break;
            }
        }
    }

    fn freeze(&self) -> Arc<dyn Disk> {
        let contents = Contents { rows: lock(&self.contents).rows.clone(), ..Contents::default() };
        Arc::new(Self { contents: Mutex::new(contents), rows_read: self.rows_read.clone() })
    }
}
