//! Moves the entries of a database of format 1 into the log. It may be cut off at any point, and run again.
//!
//! Format 1 has them in a second column family. For a large entry that holds only its place in a file:
//!
//! ```text
//! place  = eight bytes 0xff, u32 number of NUMBER.bodies, u32 offset, u32 length, u64 XXH3 of the value     (big-endian)
//! ```
//!
//! Each such place also has a row that starts with `b`. Those go with the first step, and the row `b` itself then has the
//! key of the last entry of the last full step.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes};
use bytesize::ByteSize;
use fabriq_core::store::{Disk, Write};
use fabriq_protocol::ring;
use fabriq_storage::{Change, Database, Storage};

use super::{directory::Directory, disk::NodeDisk, rocks::Rocks, segments::Segments};

const FAMILY: &str = "log";
const BODIES: &str = "bodies";
const PLACE_MARK: [u8; 8] = [0xff; 8];
const PLACE_BYTES: usize = 28;
const STEP_BYTES: usize = 4 << 20;
const PROGRESS: &[u8] = b"b";
/// What an entry takes beside its value: its step in the log, and its rows, twice while they are compacted.
const ENTRY_OVERHEAD_BYTES: u64 = 160;
const MARGIN_BYTES: u64 = 16 << 20;

pub fn is_needed(rocks: &Rocks) -> bool {
    rocks.db.cf_handle(FAMILY).is_some()
}

/// Nothing else may use the database meanwhile. Entries that cannot be read end the process.
pub fn run(directory: &Directory, rocks: &mut Rocks) -> Result<()> {
    drop_damaged_copy(rocks)?;
    let disk = rustix::fs::statvfs(rocks.path())?;
    check_room(rocks, disk.f_bavail * disk.f_frsize)?;
    directory.mark_format()?;
    tracing::info!("moving the stored messages to this release's format");
    rocks.set_compacting(true)?;
    copy_entries(&NodeDisk::create(rocks.clone())?);
    rocks.set_compacting(false)?;
    Arc::get_mut(&mut rocks.db).context("the database is in use")?.drop_cf(FAMILY)?;
    Ok(())
}

/// Deletes what a migration has left behind.
pub fn clean_up(disk: &NodeDisk) -> io::Result<()> {
    if disk.rocks.get(PROGRESS).is_some() {
        disk.storage.write(&[&Write { rows: [(PROGRESS.to_vec(), None)].into(), ..Write::default() }])?;
    }
    for file in fs::read_dir(disk.rocks.path())? {
        let path = file?.path();
        if path.extension().is_some_and(|extension| extension == BODIES) {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

/// Visits the entries that are still to be copied, as they are stored.
fn visit_entries(rocks: &Rocks, mut visit: impl FnMut(&[u8], &[u8])) {
    let mut entries = rocks.db.raw_iterator_cf(rocks.db.cf_handle(FAMILY).expect("it needs a migration"));
    entries.seek([&rocks.get(PROGRESS).unwrap_or_default()[..], &[0]].concat());
    while let Some((key, stored)) = entries.item() {
        visit(key, stored);
        entries.next();
    }
    rocks.or_stop(entries.status());
}

fn check_room(rocks: &Rocks, free: u64) -> Result<()> {
    let mut needed = MARGIN_BYTES;
    visit_entries(rocks, |_, stored| {
        needed += ENTRY_OVERHEAD_BYTES + Place::parse(stored).map_or(stored.len(), |place| place.length) as u64;
    });
    ensure!(
        needed < free,
        "the upgrade copies the stored messages, which takes {} of disk, and {} is free; make room and start again",
        ByteSize(needed),
        ByteSize(free)
    );
    Ok(())
}

/// The originals are all still there, so the copy can start over.
fn drop_damaged_copy(rocks: &Rocks) -> io::Result<()> {
    if Storage::exists(rocks)
        && let Err(why) = NodeDisk::open_checked(rocks.clone(), 0)?
    {
        tracing::warn!("what an earlier start has copied for the upgrade is damaged, so it starts over: {why}");
        rocks.write(&[Change::Delete(PROGRESS.into())]);
        Storage::erase(&Segments::open(rocks.path())?, rocks)?;
    }
    Ok(())
}

fn copy_entries(disk: &NodeDisk) {
    let rocks = &disk.rocks;
    let mut load = disk.loader();
    let mut write = Write { deleted_ranges: vec![(b"b\0".to_vec(), b"c".to_vec())], ..Write::default() };
    let mut bytes = 0;
    visit_entries(rocks, |key, stored| {
        let value = match Place::parse(stored) {
            Some(place) => disk.or_stop(place.read(rocks.path())),
            None => Bytes::copy_from_slice(stored),
        };
        bytes += key.len() + value.len();
        write.rows.insert(key.to_vec(), Some(value));
        if bytes >= STEP_BYTES {
            write.rows.insert(PROGRESS.to_vec(), Some(Bytes::copy_from_slice(key)));
            load(&std::mem::take(&mut write));
            bytes = 0;
        }
    });
    load(&write);
}

struct Place {
    file: u32,
    offset: u32,
    length: usize,
    checksum: u64,
}

impl Place {
    fn parse(stored: &[u8]) -> Option<Self> {
        let mut place = stored.strip_prefix(&PLACE_MARK).filter(|_| stored.len() == PLACE_BYTES)?;
        Some(Self {
            file: place.get_u32(),
            offset: place.get_u32(),
            length: place.get_u32() as usize,
            checksum: place.get_u64(),
        })
    }

    fn read(&self, database: &Path) -> io::Result<Bytes> {
        let path = database.join(format!("{:06}.{BODIES}", self.file));
        let mut value = vec![0; self.length];
        File::open(&path)?.read_exact_at(&mut value, self.offset.into())?;
        if ring::hash(&value) != self.checksum {
            return Err(io::Error::new(io::ErrorKind::InvalidData, format!("{} fails its checksum", path.display())));
        }
        Ok(value.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::serve::rocks::Opening;

    fn key(index: u8) -> String {
        format!("lentry {index:08}")
    }

    /// Opens a database, and gives it this many entries of format 1 that are full of one byte.
    fn with_entries(directory: &Path, count: u8, byte: u8) -> Rocks {
        let path = directory.join("db");
        let opening = if path.exists() { Opening::DroppingTornEnd } else { Opening::Create };
        let mut rocks = Rocks::open(&path, opening, directory.join("damaged")).unwrap();
        if !is_needed(&rocks) {
            Arc::get_mut(&mut rocks.db).unwrap().create_cf(FAMILY, &rocksdb::Options::default()).unwrap();
        }
        let family = rocks.db.cf_handle(FAMILY).unwrap();
        (0..count).for_each(|index| rocks.db.put_cf(family, key(index), vec![byte; 100_000]).unwrap());
        rocks.db.flush_cf(family).unwrap();
        rocks
    }

    /// Returns the first byte of each entry in the log afterwards.
    fn copy(directory: &Path, count: u8, byte: u8) -> Vec<u8> {
        let rocks = with_entries(directory, count, byte);
        drop_damaged_copy(&rocks).unwrap();
        let disk = NodeDisk::create(rocks).unwrap();
        copy_entries(&disk);
        (0..count).map(|index| disk.storage.get(key(index).as_bytes()).unwrap()[0]).collect()
    }

    #[test]
    fn a_copy_goes_on_where_it_was_cut_off() {
        let directory = tempfile::tempdir().unwrap();
        copy(directory.path(), 100, 1);
        let per_step = STEP_BYTES.div_ceil(100_000);
        assert_eq!(copy(directory.path(), 200, 2), [vec![1; 2 * per_step], vec![2; 200 - 2 * per_step]].concat());
        let disk = NodeDisk::create(with_entries(directory.path(), 0, 0)).unwrap();
        clean_up(&disk).unwrap();
        assert_eq!(disk.rocks.get(PROGRESS), None);
    }

    #[test]
    fn a_copy_that_is_damaged_starts_over() {
        let directory = tempfile::tempdir().unwrap();
        copy(directory.path(), 100, 1);
        fs::remove_file(directory.path().join("db/000001.segment")).unwrap();
        assert_eq!(copy(directory.path(), 100, 2), [2; 100]);
    }

    #[test]
    fn it_needs_room_for_the_entries_however_well_they_were_compressed() {
        let directory = tempfile::tempdir().unwrap();
        let rocks = with_entries(directory.path(), 100, 0);
        assert!(check_room(&rocks, MARGIN_BYTES + 10_000_000).unwrap_err().to_string().contains("make room"));
        check_room(&rocks, MARGIN_BYTES + 10_100_000).unwrap();
    }
}
