//! What the storage needs of a machine.

use std::{borrow::Cow, io};

use fabriq_core::store::Disk;

use crate::SegmentId;

#[derive(Debug, Clone, Copy)]
pub struct Geometry {
    /// Each record begins at a multiple of this, which is a power of two. It is part of the stored format.
    pub page_bytes: usize,
    /// A segment holds about this much, or one larger record.
    pub segment_bytes: u64,
}

impl Geometry {
    /// That of a real node.
    pub const NODE: Self = Self { page_bytes: 4096, segment_bytes: 8 << 20 };
}

/// The files of the segments.
pub trait Files: Send + Sync {
    fn list(&self) -> io::Result<Vec<SegmentId>>;

    /// Makes an empty file whose name survives a power cut.
    fn create(&self, segment: SegmentId) -> io::Result<()>;

    fn open(&self, segment: SegmentId) -> io::Result<Box<dyn File>>;

    /// Tells the system that it need not cache the file. That is only advice, so it cannot fail.
    fn evict(&self, segment: SegmentId);

    /// A power cut may bring the file back.
    fn remove(&self, segment: SegmentId) -> io::Result<()>;
}

pub trait File: Send {
    fn length(&self) -> io::Result<u64>;

    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>>;

    /// Until the next sync, a power cut may keep, lose or garble any part of this.
    fn write(&mut self, offset: u64, pieces: &[&[u8]]) -> io::Result<()>;

    fn sync(&mut self) -> io::Result<()>;
}

/// One step of a write to the database.
pub enum Change<'a> {
    Put(Cow<'a, [u8]>, Cow<'a, [u8]>),
    Delete(Cow<'a, [u8]>),
    DeleteRange(Cow<'a, [u8]>, Cow<'a, [u8]>),
}

/// Ordered rows. When the process ends, the writes since some moment after the last flush are lost, each as a whole.
pub trait Database: Disk {
    fn write(&self, changes: &[Change]);

    fn flush(&self);

    /// Ends the process, since a segment cannot be read.
    fn fail(&self, error: io::Error) -> !;
}
