//! The model of files. A power cut treats each sector of an unsynced write by itself: it is kept, lost or garbled.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex},
};

use fabriq_storage::{File, Files, SegmentId};
use fastrand::Rng;

use super::lock;

const SECTOR_BYTES: usize = 32;

/// A write that is not synced yet.
struct Undo {
    offset: usize,
    length: usize,
    /// What the file had there, as far as it reached, and how far that was.
    bytes: Vec<u8>,
    file_bytes: usize,
}

#[derive(Default)]
struct Contents {
    bytes: Vec<u8>,
    unsynced: Vec<Undo>,
}

impl Contents {
    fn cut_power(&mut self, rng: &mut Rng) {
        while let Some(undo) = self.unsynced.pop() {
            let harmed_share = [0.0, 0.05, 0.5, 1.0][rng.usize(..4)];
            let end = self.bytes.len().min(undo.offset + undo.length);
            let written = self.bytes.get_mut(undo.offset..end).unwrap_or_default();
            for (at, sector) in (0..).step_by(SECTOR_BYTES).zip(written.chunks_mut(SECTOR_BYTES)) {
                if rng.f64() >= harmed_share {
                    continue;
                }
                match undo.bytes.get(at..at + sector.len()) {
                    _ if rng.u8(..8) == 0 => rng.fill(sector),
                    Some(earlier) => sector.copy_from_slice(earlier),
                    None => sector.fill(0),
                }
            }
            if rng.bool() {
                self.bytes.truncate(rng.usize(undo.file_bytes..=undo.file_bytes.max(end)));
            }
        }
    }
}

#[derive(Default)]
struct Directory {
    files: BTreeMap<SegmentId, Contents>,
    /// Since the names were last synced.
    removed: BTreeMap<SegmentId, Contents>,
    /// How many more changes succeed before the crash.
    fuse: Option<usize>,
    reads: u64,
}

impl Directory {
    fn begin_change(&mut self) -> io::Result<()> {
        if let Some(left) = &mut self.fuse {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the machine has crashed"))?;
        }
        Ok(())
    }

    fn file(&mut self, segment: SegmentId) -> io::Result<&mut Contents> {
        self.files.get_mut(&segment).ok_or_else(|| io::ErrorKind::NotFound.into())
    }
}

#[derive(Default)]
pub struct ModelFiles(Arc<Mutex<Directory>>);

impl ModelFiles {
    pub fn fail_after(&self, changes: Option<usize>) {
        lock(&self.0).fuse = changes;
    }

    pub fn cut_power(&self, rng: &mut Rng) {
        let Directory { files, removed, .. } = &mut *lock(&self.0);
        files.extend(std::mem::take(removed).into_iter().filter(|_| rng.bool()));
        files.values_mut().for_each(|file| file.cut_power(rng));
    }

    pub fn flip(&self, text: &[u8]) {
        for Contents { bytes, .. } in lock(&self.0).files.values_mut() {
            if let Some(at) = bytes.windows(text.len()).position(|window| window == text) {
                bytes[at] ^= 1;
            }
        }
    }

    pub fn bytes(&self) -> usize {
        lock(&self.0).files.values().map(|file| file.bytes.len()).sum()
    }

    pub fn reads(&self) -> u64 {
        lock(&self.0).reads
    }
}

impl Files for ModelFiles {
    fn list(&self) -> io::Result<Vec<SegmentId>> {
        Ok(lock(&self.0).files.keys().copied().collect())
    }

    fn create(&self, segment: SegmentId) -> io::Result<()> {
        let mut directory = lock(&self.0);
        directory.begin_change()?;
        directory.removed.clear();
        directory.files.insert(segment, Contents::default());
        Ok(())
    }

    fn open(&self, segment: SegmentId) -> io::Result<Box<dyn File>> {
        lock(&self.0).file(segment)?;
        Ok(Box::new(ModelFile { directory: self.0.clone(), segment }))
    }

    fn evict(&self, _: SegmentId) {}

    fn remove(&self, segment: SegmentId) -> io::Result<()> {
        let mut directory = lock(&self.0);
        directory.begin_change()?;
        let file = directory.files.remove(&segment).ok_or(io::ErrorKind::NotFound)?;
        directory.removed.insert(segment, file);
        Ok(())
    }
}

struct ModelFile {
    directory: Arc<Mutex<Directory>>,
    segment: SegmentId,
}

impl File for ModelFile {
    fn length(&self) -> io::Result<u64> {
        Ok(lock(&self.directory).file(self.segment)?.bytes.len() as u64)
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut directory = lock(&self.directory);
        directory.reads += 1;
        let bytes = directory.file(self.segment)?.bytes.get(offset as usize..offset as usize + length);
        Ok(bytes.ok_or(io::ErrorKind::UnexpectedEof)?.to_vec())
    }

    fn write(&mut self, offset: u64, pieces: &[&[u8]]) -> io::Result<()> {
        let mut directory = lock(&self.directory);
        directory.begin_change()?;
        let Contents { bytes, unsynced } = directory.file(self.segment)?;
        let offset = offset as usize;
        let new = pieces.concat();
        let end = offset + new.len();
        let earlier = bytes.get(offset..end.min(bytes.len())).unwrap_or_default().to_vec();
        // Bytes that are written over with the same cannot be torn.
        if earlier != new {
            unsynced.push(Undo { offset, length: new.len(), bytes: earlier, file_bytes: bytes.len() });
        }
        bytes.resize(bytes.len().max(end), 0);
        bytes[offset..end].copy_from_slice(&new);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        let mut directory = lock(&self.directory);
        directory.begin_change()?;
        directory.file(self.segment)?.unsynced.clear();
        Ok(())
    }
}
