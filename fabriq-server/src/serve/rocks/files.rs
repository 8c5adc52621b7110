//! Large log entries lie in files beside RocksDB, which holds their places. They are then written once, and pass
//! through neither its write-ahead log nor its memory.
//!
//! ```text
//! file   NUMBER.bodies: values, with zeros after each write's last up to a whole page
//! place  = eight bytes 0xff, u32 file, u32 offset, u32 length, u64 XXH3 of the value      (big-endian)
//! ```

use std::{
    fs::{self, File},
    io::{self, IoSlice, Seek, SeekFrom, Write},
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

use bytes::{Buf, Bytes};
use fabriq_protocol::ring;
use rustix::fs::{FallocateFlags, fallocate};

const FILE_BYTES: u32 = 32 << 20;
const PAGE_BYTES: usize = 4096;
const EXTENSION: &str = "bodies";
const MARK: [u8; 8] = [0xff; 8];
const PLACE_BYTES: usize = 28;

/// Finished files that are kept to be written over, which costs the file system far less than making new ones.
const SPARE_MAX: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub struct Place {
    pub file: u32,
    pub offset: u32,
    pub length: u32,
    checksum: u64,
}

impl Place {
    pub fn encode(self) -> Vec<u8> {
        let numbers = [self.file, self.offset, self.length].map(u32::to_be_bytes);
        [&MARK, numbers.as_flattened(), &self.checksum.to_be_bytes()].concat()
    }

    /// A value that reads as a place must itself be stored in a file.
    pub fn parse(value: &[u8]) -> Option<Self> {
        let mut rest = value.strip_prefix(&MARK).filter(|_| value.len() == PLACE_BYTES)?;
        Some(Self { file: rest.get_u32(), offset: rest.get_u32(), length: rest.get_u32(), checksum: rest.get_u64() })
    }

    pub fn end(self) -> u64 {
        u64::from(self.offset) + u64::from(self.length)
    }
}

#[derive(Clone)]
pub struct Files(PathBuf);

impl Files {
    pub fn new(directory: &Path) -> Self {
        Self(directory.to_owned())
    }

    fn path(&self, file: u32) -> PathBuf {
        self.0.join(format!("{file:06}.{EXTENSION}"))
    }

    pub fn list(&self) -> io::Result<Vec<u32>> {
        let number = |name: &str| name.strip_suffix(EXTENSION)?.strip_suffix('.')?.parse().ok();
        fs::read_dir(&self.0)?
            .filter_map(|entry| entry.map(|entry| number(entry.file_name().to_str()?)).transpose())
            .collect()
    }

    /// A file's length and the space that it takes, which are zero if it is missing.
    pub fn size(&self, file: u32) -> io::Result<(u64, u64)> {
        match fs::metadata(self.path(file)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok((0, 0)),
            file => file.map(|file| (file.len(), file.blocks() * 512)),
        }
    }

    pub fn read(&self, place: Place) -> io::Result<Bytes> {
        let mut value = vec![0; place.length as usize];
        File::open(self.path(place.file))?.read_exact_at(&mut value, place.offset.into())?;
        if ring::hash(&value) != place.checksum {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                format!("{} fails its checksum", self.path(place.file).display()),
            ));
        }
        Ok(value.into())
    }

    /// Gives back the space of these stretches. Where the file system cannot, that waits until the file goes.
    pub fn punch(&self, file: u32, stretches: impl Iterator<Item = Range<u64>>) -> io::Result<()> {
        let file = File::options().write(true).open(self.path(file))?;
        for Range { start, end } in stretches {
            // Only whole pages, so that none with live bytes is written again.
            let start = start.next_multiple_of(PAGE_BYTES as u64);
            let end = end - end % PAGE_BYTES as u64;
            if start < end {
                let _ = fallocate(&file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, start, end - start);
            }
        }
        Ok(())
    }

    pub fn remove(&self, file: u32) -> io::Result<()> {
        fs::remove_file(self.path(file))
    }
}

/// The file that is being written, and those that are not.
pub struct Appender {
    files: Files,
    /// With its number and where the next write goes.
    open: Option<(File, u32, u32)>,
    next_number: u32,
    /// The files that have been closed since someone last took this.
    pub closed: Vec<u32>,
    pub spare: Vec<u32>,
}

impl Appender {
    pub fn new(files: Files) -> io::Result<Self> {
        let closed = files.list()?;
        Ok(Self {
            files,
            open: None,
            next_number: closed.iter().max().map_or(1, |last| last + 1),
            closed,
            spare: Vec::new(),
        })
    }

    pub fn close(&mut self) {
        self.closed.extend(self.open.take().map(|(_, number, _)| number));
    }

    /// Takes a file to which nothing refers any more, unless there are enough.
    pub fn keep(&mut self, file: u32) -> bool {
        let has_room = self.spare.len() < SPARE_MAX;
        self.spare.extend(has_room.then_some(file));
        has_room
    }

    fn next_file(&mut self) -> io::Result<(File, u32, u32)> {
        let number = self.spare.pop().unwrap_or(self.next_number);
        let file = File::options().write(true).create(true).truncate(false).open(self.files.path(number))?;
        if number == self.next_number {
            self.next_number += 1;
            File::open(&self.files.0)?.sync_all()?;
        }
        Ok((file, number, 0))
    }

    /// Returns once the values are durable, so that no power cut can leave a place with nothing behind it.
    pub fn append(&mut self, values: &[&Bytes]) -> io::Result<Vec<Place>> {
        if self.open.as_ref().is_some_and(|(_, _, end)| *end >= FILE_BYTES) {
            self.close();
        }
        let (mut file, number, start) = self.open.take().map_or_else(|| self.next_file(), Ok)?;
        let mut end = start;
        let place = |value: &&Bytes| {
            let length = value.len() as u32;
            end += length;
            Place { file: number, offset: end - length, length, checksum: ring::hash(value) }
        };
        let places = values.iter().map(place).collect();
        let padding = &[0; PAGE_BYTES][..(end as usize).wrapping_neg() % PAGE_BYTES];
        let mut slices: Vec<IoSlice> =
            values.iter().map(|value| &value[..]).chain([padding]).map(IoSlice::new).collect();
        let mut left = &mut slices[..];
        file.seek(SeekFrom::Start(start.into()))?;
        while !left.is_empty() {
            let written = file.write_vectored(left)?;
            IoSlice::advance_slices(&mut left, written);
        }
        file.sync_data()?;
        self.open = Some((file, number, end + padding.len() as u32));
        Ok(places)
    }
}

/// The first byte of the rows that say which key a place in a file belongs to.
pub(super) const SPACE: u8 = b'b';

pub(super) fn row_key(file: u32, offset: u32) -> Vec<u8> {
    [&[SPACE][..], &file.to_be_bytes(), &offset.to_be_bytes()].concat()
}

pub(super) fn parse_row_key(key: &[u8]) -> (u32, u32) {
    let both = u64::from_be_bytes(*key.last_chunk().expect("it has a file and an offset"));
    ((both >> 32) as u32, both as u32)
}
