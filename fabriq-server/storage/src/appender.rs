//! The end of the log: finds it, and writes there.
//!
//! A record is written only once the one before it is durable, and begins a page of its own. So a power cut can harm just
//! the last record, which nobody has been told of.

use std::{io, sync::Arc};

use fabriq_core::planted::{self, Bug};

use crate::{
    File, Files, Geometry,
    record::{Position, Record, Unsealed},
    spares::Spares,
};

pub struct Appender {
    files: Arc<dyn Files>,
    geometry: Geometry,
    seed: u64,
    next: Position,
    /// The segment of `next`, with the length that it had when it was opened.
    open: Option<(Box<dyn File>, u64)>,
    zeros: Vec<u8>,
    /// Since this start.
    written_bytes: u64,
}

impl Appender {
    /// It must [replay](Self::replay) to the end before it appends.
    pub fn new(files: Arc<dyn Files>, geometry: Geometry, start: Position, seed: u64) -> Self {
        Self { files, geometry, seed, next: start, open: None, zeros: vec![0; geometry.page_bytes], written_bytes: 0 }
    }

    pub fn next(&self) -> Position {
        self.next
    }

    pub fn written_bytes(&self) -> u64 {
        self.written_bytes
    }

    fn take_file(&mut self) -> io::Result<(Box<dyn File>, u64)> {
        if let Some(open) = self.open.take() {
            return Ok(open);
        }
        let file = self.files.open(self.next.segment)?;
        let length = file.length()?;
        Ok((file, length))
    }

    fn pass(&mut self, record: &Record, file: (Box<dyn File>, u64)) {
        self.next = record.next(self.geometry.page_bytes);
        self.open = (record.next_segment == record.at.segment).then_some(file);
    }

    /// The next stored record. Those up to the number `synced` are known to be durable.
    pub fn replay(&mut self, synced: u64) -> io::Result<Option<Record>> {
        let (mut file, length) = match self.take_file() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let Some((record, values)) = Record::read(&*file, length, self.next, self.seed)? else { return Ok(None) };
        // It may be only in the page cache, which after a failed sync does not even know that.
        if record.at.number > synced && !planted::is(Bug::TrustPageCache) {
            self.write(&mut *file, &record, vec![&values])?;
        }
        self.pass(&record, (file, length));
        Ok(Some(record))
    }

    /// Returns once the record is durable.
    pub fn append(&mut self, record: Unsealed, spares: &mut Spares) -> io::Result<Record> {
        let (mut file, length) = self.take_file()?;
        // A segment ends where another record like this one would make its file grow past its size.
        let room = length.max(self.geometry.segment_bytes).saturating_sub(self.next.offset.into());
        let is_last = 2 * record.length().next_multiple_of(self.geometry.page_bytes) as u64 > room;
        let next_segment = if is_last { spares.take(&*self.files)? } else { self.next.segment };
        let (record, values) = record.seal(self.next, next_segment, self.seed);
        self.write(&mut *file, &record, values)?;
        self.written_bytes += u64::from(record.end(self.geometry.page_bytes) - record.at.offset);
        self.pass(&record, (file, length));
        Ok(record)
    }

    fn write(&self, file: &mut dyn File, record: &Record, values: Vec<&[u8]>) -> io::Result<()> {
        let padding = &self.zeros[..record.length().wrapping_neg() % self.geometry.page_bytes];
        let pieces: Vec<&[u8]> = [&record.head[..]].into_iter().chain(values).chain([padding]).collect();
        file.write(record.at.offset.into(), &pieces)?;
        if planted::is(Bug::SkipSync) { Ok(()) } else { file.sync() }
    }
}
