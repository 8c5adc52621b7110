//! Opens a node's database, and tells damage from a write that a power cut tore and from a disk that fails for a moment.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::Path,
};

use anyhow::{Context, Result};

use super::{
    directory::Directory,
    disk::NodeDisk,
    migration,
    rocks::{self, Opening, Rocks},
    watermark::Watermark,
};

/// The inner error says what is damaged. The outer one proves nothing of the data.
pub fn open(directory: &Directory) -> Result<Result<NodeDisk, String>> {
    let watermark = directory.open_watermark()?;
    let cannot_open = || cannot_open(directory);
    let synced = watermark.record().with_context(cannot_open)?.unwrap_or(0);
    let mut rocks = match open_rocks(directory, &watermark)? {
        Ok(rocks) => rocks,
        Err(why) => return Ok(Err(why)),
    };
    if migration::is_needed(&rocks) {
        migration::run(directory, &mut rocks)?;
    }
    let opened = NodeDisk::open_checked(rocks, synced).with_context(cannot_open)?;
    if let Ok(disk) = &opened {
        migration::clean_up(disk).with_context(cannot_open)?;
    }
    Ok(opened)
}

/// Opens what is left of a database that is known to be damaged.
pub fn open_damaged(directory: &Directory) -> Result<NodeDisk> {
    let mut rocks = Rocks::open(&directory.database(), Opening::DroppingTornEnd, directory.damage_mark())?;
    if migration::is_needed(&rocks) {
        migration::run(directory, &mut rocks)?;
    }
    Ok(NodeDisk::salvage(rocks)?)
}

fn cannot_open(directory: &Directory) -> String {
    format!("cannot open {}; if that lasts, replace the disk", directory.database().display())
}

fn open_rocks(directory: &Directory, watermark: &Watermark) -> Result<Result<Rocks, String>> {
    let path = directory.database();
    let cannot_open = || cannot_open(directory);
    let synced = watermark.format_1_sequence().with_context(cannot_open)?;
    if watermark.is_manifest_damaged(&path).with_context(cannot_open)? {
        return Ok(Err("the database's manifest is cut short or altered".to_owned()));
    }
    // Only the watermark can show that what is dropped from the log's end was never confirmed.
    let opening = if synced.is_some() { Opening::DroppingTornEnd } else { Opening::Whole };
    let open = || Rocks::open(&path, opening, directory.damage_mark());
    let rocks = match open() {
        Ok(rocks) => rocks,
        Err(error) if error.downcast_ref().is_some_and(rocks::is_damage) => {
            // RocksDB also calls it corruption when it could not look at a file.
            read_through(&path).with_context(cannot_open)?;
            match without_torn_manifest_end(watermark, &path, open).with_context(cannot_open)? {
                Ok(rocks) => rocks,
                Err(again) if again.downcast_ref().is_some_and(rocks::is_damage) => return Ok(Err(error.to_string())),
                Err(again) => return Err(again).with_context(cannot_open),
            }
        }
        Err(error) => return Err(error).with_context(cannot_open),
    };
    if migration::is_needed(&rocks) && synced.is_some_and(|synced| rocks.db.latest_sequence_number() < synced) {
        return Ok(Err("writes that were synced are missing".to_owned()));
    }
    Ok(Ok(rocks))
}

/// Fails if the disk does not give some file's bytes.
fn read_through(database: &Path) -> io::Result<()> {
    if !database.try_exists()? {
        return Ok(());
    }
    for entry in fs::read_dir(database)? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            io::copy(&mut File::open(entry.path())?, &mut io::sink())?;
        }
    }
    Ok(())
}

/// Tries `open` with the manifest cut to what is known to be whole, and puts the rest back if that does not help. If
/// the rest was needed, a file is then missing, or the replay of the log does not get to its end.
fn without_torn_manifest_end(
    watermark: &Watermark,
    database: &Path,
    open: impl Fn() -> Result<Rocks>,
) -> io::Result<Result<Rocks>> {
    let Some((path, whole)) = watermark.manifest(database)?.filter(|(path, _)| path.exists()) else {
        return Ok(open());
    };
    let end = fs::read(&path)?.split_off(whole as usize);
    let manifest = File::options().write(true).open(path)?;
    manifest.set_len(whole)?;
    let opened = open();
    if opened.is_err() {
        manifest.write_all_at(&end, whole)?;
    }
    Ok(opened)
}
