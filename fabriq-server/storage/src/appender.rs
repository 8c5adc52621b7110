//! The end of the log: finds it, and writes there.
//!
//! A record is written only once the one before it is durable, and begins a page of its own. So a power cut can harm just
//! the last record, which nobody has been told of.

use std::{
    io,
    ops::{Range, RangeInclusive},
    sync::Arc,
};

use fabriq_core::planted::{self, Bug};

use crate::{
    File, Files, Geometry, SegmentId,
    record::{Position, Record, Unsealed},
    spares::Spares,
};

/// More records than any log that is replayed has. It spares most stretches of bodies a look at their checksum.
const RECORDS_MAX: u64 = 1 << 32;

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

    fn open(&self, segment: SegmentId) -> io::Result<(Box<dyn File>, u64)> {
        let file = self.files.open(segment)?;
        let length = file.length()?;
        Ok((file, length))
    }

    fn take_file(&mut self) -> io::Result<(Box<dyn File>, u64)> {
        self.open.take().map_or_else(|| self.open(self.next.segment), Ok)
    }

    /// The first record with one of these numbers that begins a page of this stretch of a segment.
    fn find(
        &self,
        segment: SegmentId,
        offsets: RangeInclusive<u32>,
        numbers: Range<u64>,
    ) -> io::Result<Option<Record>> {
        let (file, length) = match self.open(segment) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let pages = offsets.step_by(self.geometry.page_bytes).take_while(|&offset| u64::from(offset) < length);
        let read = |offset| Record::read(&*file, length, (segment, offset), numbers.clone(), self.seed).transpose();
        pages.filter_map(read).next().transpose()
    }

    fn read(&self, Position { segment, offset, number }: Position) -> io::Result<Option<Record>> {
        self.find(segment, offset..=offset, number..number + 1)
    }

    /// Whether a record lies beyond the place where the replay ended, or begins one of these unused segments. The one that
    /// is missing was then durable.
    pub fn has_gap(&self, unused: impl Iterator<Item = SegmentId>) -> io::Result<bool> {
        let Position { segment, offset, number } = self.next;
        for (segment, offsets) in unused.map(|segment| (segment, 0..=0)).chain([(segment, offset..=u32::MAX)]) {
            if self.find(segment, offsets, number + 1..number + RECORDS_MAX)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The next stored record. Those up to the number `synced` are known to be durable, and so is any that another follows.
    pub fn replay(&mut self, synced: u64) -> io::Result<Option<Record>> {
        let Some(record) = self.read(self.next)? else { return Ok(None) };
        let next = record.next(self.geometry.page_bytes);
        if record.at.number > synced && self.read(next)?.is_none() {
            let mut file = self.files.open(record.at.segment)?;
            let Some(values) = record.read_values(&*file)? else { return Ok(None) };
            // It may be only in the page cache, which after a failed sync does not even know that.
            if !planted::is(Bug::TrustPageCache) {
                self.write(&mut *file, &record, vec![&values])?;
            }
        }
        self.next = next;
        Ok(Some(record))
    }

    /// The next stored record, unless one of its values is damaged. Nothing may be appended after this.
    pub fn salvage(&mut self) -> io::Result<Option<Record>> {
        let Some(record) = self.read(self.next)? else { return Ok(None) };
        let values = record.read_values(&*self.files.open(record.at.segment)?)?;
        self.next = record.next(self.geometry.page_bytes);
        Ok(values.map(|_| record))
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
        self.next = record.next(self.geometry.page_bytes);
        self.open = (!is_last).then_some((file, length));
        Ok(record)
    }

    fn write(&self, file: &mut dyn File, record: &Record, values: Vec<&[u8]>) -> io::Result<()> {
        let padding = &self.zeros[..record.length().wrapping_neg() % self.geometry.page_bytes];
        let pieces: Vec<&[u8]> = [&record.head[..]].into_iter().chain(values).chain([padding]).collect();
        file.write(record.at.offset.into(), &pieces)?;
        if planted::is(Bug::SkipSync) { Ok(()) } else { file.sync() }
    }
}
