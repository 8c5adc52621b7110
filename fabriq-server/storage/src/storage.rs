//! The log and the database as the core's one disk.

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard, Weak},
};

use bytes::Bytes;
use fabriq_core::store::{Disk, Visit, Write, keys};

use crate::{
    Database, Files, Geometry,
    appender::Appender,
    index::Index,
    record::{Position, Record, Unsealed},
    rows,
    spares::Spares,
    view::{EntryReader, Moment, View},
};

/// How many full segments stay recent. That gives most entries the time to be deleted.
const RECENT_SEGMENTS: usize = 4;

/// What one thread at a time may change.
pub(crate) struct Writer {
    pub appender: Appender,
    pub index: Index,
    pub spares: Spares,
    /// The earlier moments that some view may still show.
    pub shown: Vec<Weak<Moment>>,
}

pub struct Storage {
    pub(crate) files: Arc<dyn Files>,
    pub(crate) database: Arc<dyn Database>,
    pub(crate) geometry: Geometry,
    writer: Mutex<Writer>,
    /// Apart from the writer, so that no read waits for a sync.
    latest: Mutex<View>,
}

impl Storage {
    pub fn exists(database: &dyn Database) -> bool {
        rows::start(database).is_some()
    }

    /// Takes a database's log away with all of its entries, and leaves the rows.
    pub fn erase(files: &dyn Files, database: &dyn Database) -> io::Result<()> {
        database.write(&rows::delete_all());
        database.flush();
        files.list()?.into_iter().try_for_each(|segment| files.remove(segment))
    }

    /// Gives a database a log, unless it has one. Nobody must be able to guess `seed`.
    pub fn create(files: &dyn Files, database: &dyn Database, seed: u64) -> io::Result<()> {
        if !Self::exists(database) {
            let start = Position { segment: 1, offset: 0, number: 1 };
            files.create(start.segment)?;
            database.write(&[rows::put_start(start, seed)]);
            database.flush();
        }
        Ok(())
    }

    /// Replays the log up to the first record that is not whole. Those up to the number `synced` are known to have been
    /// durable. Nothing may be written unless it then passes its [check](Self::check).
    pub fn open(
        files: Arc<dyn Files>,
        database: Arc<dyn Database>,
        geometry: Geometry,
        synced: u64,
    ) -> io::Result<Self> {
        let synced = synced.max(rows::applied(&*database));
        Self::replay(files, database, geometry, |appender| appender.replay(synced))
    }

    /// For reading what a log that fails its check has before the damage.
    pub fn salvage(files: Arc<dyn Files>, database: Arc<dyn Database>, geometry: Geometry) -> io::Result<Self> {
        Self::replay(files, database, geometry, Appender::salvage)
    }

    fn replay(
        files: Arc<dyn Files>,
        database: Arc<dyn Database>,
        geometry: Geometry,
        next: impl Fn(&mut Appender) -> io::Result<Option<Record>>,
    ) -> io::Result<Self> {
        let no_log = || io::Error::new(io::ErrorKind::InvalidData, "the database does not say where the log begins");
        let (start, seed) = rows::start(&*database).ok_or_else(no_log)?;
        let mut appender = Appender::new(files.clone(), geometry, start, seed);
        let mut index = Index::open(database.clone(), start, seed);
        while let Some(record) = next(&mut appender)? {
            index.apply(&record, geometry.page_bytes);
        }
        index.settled.emptied.clear();
        let spares = Spares::new(&files.list()?, |segment| index.uses(segment));
        let latest = View(Arc::new(Moment {
            record: index.applied(),
            places: index.places.clone(),
            rows: database.freeze(),
            files: files.clone(),
            database: database.clone(),
        }));
        let writer = Writer { appender, index, spares, shown: Vec::new() };
        Ok(Self { files, database, geometry, writer: Mutex::new(writer), latest: Mutex::new(latest) })
    }

    /// The inner error says what is lost. The outer one proves nothing of the data.
    pub fn check(&self, synced: u64) -> io::Result<Result<(), String>> {
        let writer = self.writer();
        let next = writer.appender.next();
        let unused = writer.spares.waiting.iter().map(|spare| spare.segment);
        if next.number <= synced.max(writer.index.applied()) || writer.appender.has_gap(unused)? {
            return Ok(Err("writes that were synced are missing".to_owned()));
        }
        let settled = writer.index.settled.all().iter().map(|(&segment, usage)| (segment, usage.end));
        for (segment, end) in settled.chain([(next.segment, 0)]) {
            let length = match self.files.open(segment) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                opened => Some(opened?.length()?),
            };
            if length < Some(end.into()) {
                return Ok(Err(format!("segment {segment} of the log is missing or cut short")));
            }
        }
        let mut reader = EntryReader::new(&*self.files);
        match writer.index.places.values().try_for_each(|&place| reader.read(place).map(drop)) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Ok(Err(error.to_string())),
            read => read.map(Ok),
        }
    }

    pub(crate) fn writer(&self) -> MutexGuard<'_, Writer> {
        self.writer.lock().expect("a panic ends the node")
    }

    fn latest(&self) -> MutexGuard<'_, View> {
        self.latest.lock().expect("a panic ends the node")
    }

    pub(crate) fn view(&self) -> View {
        self.latest().clone()
    }

    /// Carries out writes as one, durably, and returns the number of the last record. No two may touch the same key.
    /// After an error the storage must be opened anew.
    pub fn write(&self, writes: &[&Write]) -> io::Result<u64> {
        let record = Unsealed::new(writes);
        self.append(&mut self.writer(), record)
    }

    pub(crate) fn append(&self, writer: &mut Writer, record: Unsealed) -> io::Result<u64> {
        if !record.is_empty() {
            let record = writer.appender.append(record, &mut writer.spares)?;
            let has_new_rows = writer.index.apply(&record, self.geometry.page_bytes);
            let has_settled = writer.index.settle(RECENT_SEGMENTS);
            self.publish(writer, has_new_rows || has_settled);
        }
        Ok(writer.index.applied())
    }

    /// Shows readers what the index has now.
    pub(crate) fn publish(&self, writer: &mut Writer, has_new_rows: bool) {
        let rows = if has_new_rows { self.database.freeze() } else { self.latest().0.rows.clone() };
        let moment = Moment {
            record: writer.index.applied(),
            places: writer.index.places.clone(),
            rows,
            files: self.files.clone(),
            database: self.database.clone(),
        };
        let View(earlier) = std::mem::replace(&mut *self.latest(), View(Arc::new(moment)));
        if Arc::strong_count(&earlier) > 1 {
            writer.shown.retain(|moment| moment.strong_count() > 0);
            writer.shown.push(Arc::downgrade(&earlier));
        }
    }

    /// Whether a view of an earlier moment is still in use.
    pub fn has_views(&self) -> bool {
        self.writer().shown.iter().any(|moment| moment.strong_count() > 0)
    }
}

impl Disk for Storage {
    fn get(&self, key: &[u8]) -> Option<Bytes> {
        if key[0] == keys::LOG { self.view().get(key) } else { self.database.get(key) }
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: Visit) {
        if from[0] == keys::LOG { self.view().scan(from, to, visit) } else { self.database.scan(from, to, visit) }
    }

    fn get_cached(&self, key: &[u8]) -> Option<Option<Bytes>> {
        if key[0] == keys::LOG { None } else { self.database.get_cached(key) }
    }

    fn scan_cached(&self, from: &[u8], to: &[u8], visit: Visit) -> bool {
        from[0] != keys::LOG && self.database.scan_cached(from, to, visit)
    }

    fn freeze(&self) -> Arc<dyn Disk> {
        Arc::new(self.view())
    }

    fn damaged(&self, why: &str) -> ! {
        self.database.damaged(why)
    }
}
