//! Moves the entries of a database of format 1 into the log. It may be cut off at any point, and run again.
//!
//! Format 1 has them in a second column family. For a large entry that holds only its place in a file:
//!
//! ```text
//! place  = eight bytes 0xff, u32 number of NUMBER.bodies, u32 offset, u32 length, u64 XXH3 of the value     (big-endian)
//! ```
//!
//! Each such place also has a row that starts with `b`.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes};
use bytesize::ByteSize;
use fabriq_core::store::Write;
use fabriq_protocol::ring;

use super::{directory::Directory, disk::NodeDisk, rocks::Rocks};

const FAMILY: &str = "log";
const BODIES: &str = "bodies";
const PLACE_MARK: [u8; 8] = [0xff; 8];
const PLACE_BYTES: usize = 28;
const STEP_BYTES: usize = 4 << 20;

pub fn is_needed(rocks: &Rocks) -> bool {
    rocks.db.cf_handle(FAMILY).is_some()
}

/// Nothing else may use the database meanwhile. Entries that cannot be read end the process.
pub fn run(directory: &Directory, rocks: &mut Rocks) -> Result<()> {
    check_room(rocks)?;
    directory.mark_format()?;
    tracing::info!("moving the stored messages to this release's format");
    copy_entries(&NodeDisk::create(rocks.clone())?);
    Arc::get_mut(&mut rocks.db).context("the database is in use")?.drop_cf(FAMILY)?;
    Ok(())
}

/// Deletes the files that a migration has left behind.
pub fn clean_up(database: &Path) -> io::Result<()> {
    files_of(database, BODIES)?.into_iter().try_for_each(fs::remove_file)
}

fn files_of(database: &Path, extension: &str) -> io::Result<Vec<PathBuf>> {
    let paths: Vec<PathBuf> = fs::read_dir(database)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
    Ok(paths.into_iter().filter(|path| path.extension().is_some_and(|found| found == extension)).collect())
}

fn check_room(rocks: &Rocks) -> Result<()> {
    let bytes_of = |extension| -> io::Result<u64> {
        files_of(rocks.path(), extension)?.iter().map(|path| Ok(path.metadata()?.blocks() * 512)).sum()
    };
    let family = rocks.db.cf_handle(FAMILY).context("there is nothing to migrate")?;
    let small_entries = rocks.db.property_int_value_cf(family, "rocksdb.live-sst-files-size")?.unwrap_or(0);
    let needed = (bytes_of(BODIES)? + bytes_of("blob")? + small_entries).saturating_sub(bytes_of("segment")?);
    let disk = rustix::fs::statvfs(rocks.path())?;
    let free = disk.f_bavail * disk.f_frsize;
    ensure!(
        needed < free,
        "the upgrade copies the stored messages, which takes {} of disk, and {} is free; make room and start again",
        ByteSize(needed),
        ByteSize(free)
    );
    Ok(())
}

fn copy_entries(disk: &NodeDisk) {
    let rocks = &disk.rocks;
    let mut load = disk.loader();
    let mut entries = rocks.db.raw_iterator_cf(rocks.db.cf_handle(FAMILY).expect("it needs a migration"));
    let mut write = Write { deleted_ranges: vec![(b"b".to_vec(), b"c".to_vec())], ..Write::default() };
    let mut bytes = 0;
    entries.seek_to_first();
    while let Some((key, stored)) = entries.item() {
        let value = disk.or_stop(value_of(rocks.path(), stored));
        bytes += key.len() + value.len();
        write.rows.insert(key.to_vec(), Some(value));
        if bytes >= STEP_BYTES {
            load(&std::mem::take(&mut write));
            bytes = 0;
        }
        entries.next();
    }
    rocks.or_stop(entries.status());
    load(&write);
}

fn value_of(database: &Path, stored: &[u8]) -> io::Result<Bytes> {
    let Some(mut place) = stored.strip_prefix(&PLACE_MARK).filter(|_| stored.len() == PLACE_BYTES) else {
        return Ok(Bytes::copy_from_slice(stored));
    };
    let path = database.join(format!("{:06}.{BODIES}", place.get_u32()));
    let offset = place.get_u32();
    let mut value = vec![0; place.get_u32() as usize];
    File::open(&path)?.read_exact_at(&mut value, offset.into())?;
    if ring::hash(&value) != place.get_u64() {
        return Err(io::Error::new(io::ErrorKind::InvalidData, format!("{} fails its checksum", path.display())));
    }
    Ok(value.into())
}
