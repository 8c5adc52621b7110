//! The files of the log's segments, which lie beside RocksDB's.

use std::{
    fs,
    io::{self, IoSlice},
    num::NonZeroU64,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use fabriq_storage::{File, Files, SegmentId};
use rustix::fs::{Advice, fadvise};

const EXTENSION: &str = "segment";
/// The most pieces that Linux takes in one call.
const PIECES_MAX: usize = 1024;
/// A read of this much is mostly that of a backlog's batch, which is read once. Its pages can then serve the next read.
const READ_ONCE_BYTES: usize = 64 << 10;

pub struct Segments(PathBuf);

impl Segments {
    pub fn open(directory: &Path) -> io::Result<Self> {
        let segments = Self(directory.to_owned());
        // A process may have ended just after it made a file.
        segments.sync_names()?;
        Ok(segments)
    }

    fn path(&self, segment: SegmentId) -> PathBuf {
        self.0.join(format!("{segment:06}.{EXTENSION}"))
    }

    fn sync_names(&self) -> io::Result<()> {
        fs::File::open(&self.0)?.sync_all()
    }
}

impl Files for Segments {
    fn list(&self) -> io::Result<Vec<SegmentId>> {
        let id = |name: &str| name.strip_suffix(EXTENSION)?.strip_suffix('.')?.parse().ok();
        fs::read_dir(&self.0)?
            .filter_map(|entry| entry.map(|entry| id(entry.file_name().to_str()?)).transpose())
            .collect()
    }

    fn create(&self, segment: SegmentId) -> io::Result<()> {
        fs::File::create(self.path(segment))?;
        self.sync_names()
    }

    fn open(&self, segment: SegmentId) -> io::Result<Box<dyn File>> {
        Ok(Box::new(Segment(fs::File::options().read(true).write(true).open(self.path(segment))?)))
    }

    fn evict(&self, segment: SegmentId) {
        if let Ok(file) = fs::File::open(self.path(segment)) {
            let _ = fadvise(file, 0, None, Advice::DontNeed);
        }
    }

    fn remove(&self, segment: SegmentId) -> io::Result<()> {
        fs::remove_file(self.path(segment))
    }
}

struct Segment(fs::File);

impl File for Segment {
    fn length(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact_at(&mut bytes, offset)?;
        if length >= READ_ONCE_BYTES {
            let _ = fadvise(&self.0, offset, NonZeroU64::new(length as u64), Advice::DontNeed);
        }
        Ok(bytes)
    }

    fn write(&mut self, mut offset: u64, pieces: &[&[u8]]) -> io::Result<()> {
        let mut slices: Vec<IoSlice> = pieces.iter().map(|piece| IoSlice::new(piece)).collect();
        let mut left = &mut slices[..];
        while !left.is_empty() {
            let some = &left[..left.len().min(PIECES_MAX)];
            let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(&self.0, some, offset))?;
            offset += written as u64;
            IoSlice::advance_slices(&mut left, written);
        }
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        self.0.sync_data()
    }
}
