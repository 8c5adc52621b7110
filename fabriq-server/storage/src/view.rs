//! All that was stored at one moment. The segments that a view refers to are not written over while it lives.

use std::{
    io,
    ops::Bound::{Excluded, Included},
    sync::Arc,
};

use bytes::Bytes;
use fabriq_core::store::{Disk, Visit, keys};

use crate::{
    Database, File, Files, SegmentId,
    index::RecentPlaces,
    record::{Place, entry_key},
    rows,
};

pub struct Moment {
    /// The number of the last record.
    pub record: u64,
    pub places: RecentPlaces,
    /// Frozen.
    pub rows: Arc<dyn Disk>,
    pub files: Arc<dyn Files>,
    pub database: Arc<dyn Database>,
}

#[derive(Clone)]
pub struct View(pub Arc<Moment>);

/// Reads entries. Neighbours mostly share a segment, so it keeps the last one open.
pub struct EntryReader<'a> {
    files: &'a dyn Files,
    open: Option<(SegmentId, Box<dyn File>)>,
}

impl<'a> EntryReader<'a> {
    pub fn new(files: &'a dyn Files) -> Self {
        Self { files, open: None }
    }

    pub fn read(&mut self, place: Place) -> io::Result<Vec<u8>> {
        let (_, file) = match &mut self.open {
            Some(open) if open.0 == place.segment => open,
            other => other.insert((place.segment, self.files.open(place.segment)?)),
        };
        place.read(&**file)
    }
}

impl View {
    fn read(&self, reader: &mut EntryReader, place: Place) -> Vec<u8> {
        reader.read(place).unwrap_or_else(|error| self.0.database.fail(error))
    }

    /// Merges the recent entries with the settled ones.
    fn scan_entries(&self, from: &[u8], to: &[u8], visit: Visit) {
        let mut reader = EntryReader::new(&*self.0.files);
        let mut visit = |key: &[u8], place| visit(key, &self.read(&mut reader, place));
        let mut recent = self.0.places.range::<[u8], _>((Included(from), Excluded(to))).peekable();
        let mut goes_on = true;
        rows::places(&*self.0.rows, from, to, |settled, place| {
            while goes_on && let Some((key, &place)) = recent.next_if(|(key, _)| **key < settled) {
                goes_on = visit(key, place);
            }
            goes_on = goes_on && visit(&settled, place);
            goes_on
        });
        while goes_on && let Some((key, &place)) = recent.next() {
            goes_on = visit(key, place);
        }
    }
}

impl Disk for View {
    fn get(&self, key: &[u8]) -> Option<Bytes> {
        let Some(key) = entry_key(key) else { return self.0.rows.get(key) };
        let place = self.0.places.get(&key).copied().or_else(|| rows::place(&*self.0.rows, &key))?;
        Some(self.read(&mut EntryReader::new(&*self.0.files), place).into())
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: Visit) {
        if from[0] != keys::LOG {
            self.0.rows.scan(from, to, visit);
        } else if from < to {
            self.scan_entries(from, to, visit);
        }
    }

    fn freeze(&self) -> Arc<dyn Disk> {
        Arc::new(self.clone())
    }

    fn damaged(&self, why: &str) -> ! {
        self.0.database.damaged(why)
    }
}
