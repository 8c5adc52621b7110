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
    rocks::{self, Opening, Rocks},
    watermark::Watermark,
};

/// The inner error says what is damaged. The outer one proves nothing of the data.
pub fn open(directory: &Directory) -> Result<Result<Rocks, String>> {
    let watermark = directory.open_watermark()?;
    let path = directory.database();
    let cannot_open = || format!("cannot open {}; if that lasts, replace the disk", path.display());
    let synced = watermark.sequence().with_context(cannot_open)?;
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
            match without_torn_manifest_end(&watermark, &path, open).with_context(cannot_open)? {
                Ok(rocks) => rocks,
                Err(again) if again.downcast_ref().is_some_and(rocks::is_damage) => return Ok(Err(error.to_string())),
                Err(again) => return Err(again).with_context(cannot_open),
            }
        }
        Err(error) => return Err(error).with_context(cannot_open),
    };
    if synced.is_some_and(|synced| rocks.sequence() < synced) {
        return Ok(Err("writes that were synced are missing".to_owned()));
    }
    Ok(rocks.check_files().map(|()| rocks))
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
/// the rest was needed, a file or a write-ahead log is then missing, which RocksDB notices.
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
