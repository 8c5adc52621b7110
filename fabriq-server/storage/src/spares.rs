//! The files that wait to be written over.
//!
//! A sync of blocks that a file already has needs no commit of the file system's journal, and takes under half the time.

use std::io;

use crate::{Files, SegmentId};

pub struct Spare {
    pub segment: SegmentId,
    /// The caretaker's round in which it became one.
    pub since: u64,
}

pub struct Spares {
    /// The latest last. That one is taken first, since it is the likeliest to be in the page cache.
    pub waiting: Vec<Spare>,
    /// Empty files, for a log that grows too fast to have its files filled beforehand.
    pub blanks: Vec<SegmentId>,
    last_id: SegmentId,
}

impl Spares {
    pub fn new(all: &[SegmentId], is_used: impl Fn(SegmentId) -> bool) -> Self {
        let unused = all.iter().copied().filter(|&segment| !is_used(segment));
        let waiting = unused.map(|segment| Spare { segment, since: 0 }).collect();
        Self { waiting, blanks: Vec::new(), last_id: all.iter().copied().max().unwrap_or(0) }
    }

    /// An id that no file has.
    pub fn new_id(&mut self) -> SegmentId {
        self.last_id += 1;
        self.last_id
    }

    /// A spare, or else a new file.
    pub fn take(&mut self, files: &dyn Files) -> io::Result<SegmentId> {
        if let Some(segment) = self.waiting.pop().map(|spare| spare.segment).or_else(|| self.blanks.pop()) {
            return Ok(segment);
        }
        let segment = self.new_id();
        files.create(segment)?;
        Ok(segment)
    }
}
