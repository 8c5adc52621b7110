//! The model of storage: an ordered map, atomic writes, and a power cut that loses some of the unsynced ones.

use std::{
    collections::BTreeMap,
    ops::Bound,
    sync::{Mutex, MutexGuard},
};

use bytes::Bytes;
use fabriq_core::store::{Disk, Write};

#[derive(Default)]
struct Contents {
    rows: BTreeMap<Vec<u8>, Bytes>,
    /// For each unsynced write, what it replaced.
    undo: Vec<Vec<(Vec<u8>, Option<Bytes>)>>,
    rows_read: u64,
}

#[derive(Default)]
pub struct ModelDisk(Mutex<Contents>);

impl ModelDisk {
    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// Makes a write visible. It is not durable until [`Self::sync`].
    pub fn write(&self, write: &Write) {
        let Contents { rows, undo, .. } = &mut *self.contents();
        let mut replaced = Vec::new();
        for (from, to) in &write.deleted_ranges {
            replaced
                .extend(rows.extract_if(from.clone()..to.clone(), |_, _| true).map(|(key, value)| (key, Some(value))));
        }
        for (key, value) in &write.rows {
            let old = match value {
                Some(value) => rows.insert(key.clone(), value.clone()),
                None => rows.remove(key),
            };
            replaced.push((key.clone(), old));
        }
        undo.push(replaced);
    }

    pub fn sync(&self) {
        self.contents().undo.clear();
    }

    /// Keeps the first few unsynced writes, as many as `keep` chooses of that count, and loses the rest.
    pub fn cut_power(&self, keep: impl FnOnce(usize) -> usize) {
        let Contents { rows, undo, .. } = &mut *self.contents();
        let kept = keep(undo.len());
        for (key, old) in std::mem::take(undo).into_iter().skip(kept).flatten().rev() {
            match old {
                Some(old) => rows.insert(key, old),
                None => rows.remove(&key),
            };
        }
    }

    pub fn rows_read(&self) -> u64 {
        self.contents().rows_read
    }

    /// The size of the rows whose keys start with this.
    pub fn bytes(&self, prefix: &[u8]) -> usize {
        self.contents()
            .rows
            .iter()
            .filter(|(key, _)| key.starts_with(prefix))
            .map(|(key, value)| key.len() + value.len())
            .sum()
    }
}

impl Disk for ModelDisk {
    fn get(&self, key: &[u8]) -> Option<Bytes> {
        let mut contents = self.contents();
        contents.rows_read += 1;
        contents.rows.get(key).cloned()
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: &mut dyn FnMut(&[u8], &[u8]) -> bool) {
        let mut start = Bound::Included(from.to_vec());
        // The lock is let go between rows, since a visitor may read too.
        let next = |start: Bound<Vec<u8>>| {
            let mut contents = self.contents();
            contents.rows_read += 1;
            let row = contents.rows.range((start, Bound::Unbounded)).next();
            row.filter(|(key, _)| key.as_slice() < to).map(|(key, value)| (key.clone(), value.clone()))
        };
        while let Some((key, _)) = next(start).filter(|(key, value)| visit(key, value)) {
            start = Bound::Excluded(key);
        }
    }

    fn freeze(&self) -> Box<dyn Disk> {
        Box::new(Self(Mutex::new(Contents { rows: self.contents().rows.clone(), ..Contents::default() })))
    }
}
