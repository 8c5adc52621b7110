//! The model of storage: an ordered map, atomic writes, and a power cut that loses some of the unsynced ones.

use std::sync::{
    Arc, Mutex, MutexGuard,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use bytes::Bytes;
use fabriq_core::store::{Disk, Write};

/// A copy costs nothing, as a frozen view of RocksDB does.
type Rows = rpds::RedBlackTreeMapSync<Vec<u8>, Bytes>;

#[derive(Default)]
struct Contents {
    rows: Rows,
    /// The rows as they were before each unsynced write.
    undo: Vec<Rows>,
}

#[derive(Default)]
pub struct ModelDisk {
    contents: Mutex<Contents>,
    /// Also by its views.
    rows_read: Arc<AtomicU64>,
    /// The calls that have made their thread wait. Views are read by other threads.
    direct_reads: AtomicU64,
}

impl ModelDisk {
    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// Makes a write visible. It is not durable until [`Self::sync`].
    pub fn write(&self, write: &Write) {
        let Contents { rows, undo } = &mut *self.contents();
        let before = rows.clone();
        for (from, to) in &write.deleted_ranges {
            for (key, _) in before.range(from.clone()..).take_while(|(key, _)| *key < to) {
                rows.remove_mut(key);
            }
        }
        for (key, value) in &write.rows {
            match value {
                Some(value) => rows.insert_mut(key.clone(), value.clone()),
                None => drop(rows.remove_mut(key)),
            }
        }
        undo.push(before);
    }

    pub fn sync(&self) {
        self.contents().undo.clear();
    }

    /// Keeps the first few unsynced writes, as many as `keep` chooses of that count, and loses the rest.
    pub fn cut_power(&self, keep: impl FnOnce(usize) -> usize) {
        let Contents { rows, undo } = &mut *self.contents();
        let kept = keep(undo.len());
        if let Some(before) = std::mem::take(undo).into_iter().nth(kept) {
            *rows = before;
        }
    }

    pub fn rows_read(&self) -> u64 {
        self.rows_read.load(Relaxed)
    }

    pub(crate) fn direct_reads(&self) -> u64 {
        self.direct_reads.load(Relaxed)
    }

    /// The size of the rows whose keys start with this.
    pub fn bytes(&self, prefix: &[u8]) -> usize {
        let contents = self.contents();
        let rows = contents.rows.range(prefix.to_vec()..).take_while(|(key, _)| key.starts_with(prefix));
        rows.map(|(key, value)| key.len() + value.len()).sum()
    }
}

impl Disk for ModelDisk {
    fn get(&self, key: &[u8]) -> Option<Bytes> {
        self.direct_reads.fetch_add(1, Relaxed);
        self.rows_read.fetch_add(1, Relaxed);
        self.contents().rows.get(key).cloned()
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: &mut dyn FnMut(&[u8], &[u8]) -> bool) {
        self.direct_reads.fetch_add(1, Relaxed);
        let rows = self.contents().rows.clone();
        for (key, value) in rows.range(from.to_vec()..) {
            self.rows_read.fetch_add(1, Relaxed);
            if key.as_slice() >= to || !visit(key, value) {
                break;
            }
        }
    }

    fn freeze(&self) -> Arc<dyn Disk> {
        let contents = Contents { rows: self.contents().rows.clone(), undo: Vec::new() };
        Arc::new(Self { contents: Mutex::new(contents), rows_read: self.rows_read.clone(), direct_reads: 0.into() })
    }
}
