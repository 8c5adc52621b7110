//! Catches a RocksDB manifest that lost its end. RocksDB takes that for an unfinished write and forgets the files named
//! there, while its newest write-ahead log still brings it up to the watermark.
//!
//! ```text
//! watermark file, from byte 16: u64 manifest number, u64 synced length, then the complement of each  (little-endian)
//! ```

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

const OFFSET: usize = 16;
const PREFIX: &str = "MANIFEST-";

fn path(database: &Path, number: u64) -> PathBuf {
    database.join(format!("{PREFIX}{number:06}"))
}

/// Notes the manifest's number and length, unless they are `noted` already. The note may lag but never leads.
pub fn note(database: &Path, watermark: &File, noted: &mut [u64; 2]) -> io::Result<()> {
    let current = fs::read_to_string(database.join("CURRENT"))?;
    let number = current.trim().trim_start_matches(PREFIX).parse().map_err(io::Error::other)?;
    let manifest = File::open(path(database, number))?;
    let length = manifest.metadata()?.len();
    if *noted != [number, length] {
        manifest.sync_data()?;
        let words = [number, length, !number, !length].map(u64::to_le_bytes);
        watermark.write_all_at(words.as_flattened(), OFFSET as u64)?;
        *noted = [number, length];
    }
    Ok(())
}

/// Ask before the database is opened, which replaces its manifest and deletes the files that it has forgotten.
pub fn is_cut_short(database: &Path, watermark: &Path) -> bool {
    let bytes = fs::read(watermark).unwrap_or_default();
    let words = bytes.get(OFFSET..).unwrap_or_default().as_chunks().0.first_chunk::<4>();
    words.map(|words| words.map(u64::from_le_bytes)).is_some_and(|[number, length, not_number, not_length]| {
        [!number, !length] == [not_number, not_length]
            && fs::metadata(path(database, number)).is_ok_and(|manifest| manifest.len() < length)
    })
}

#[test]
fn only_a_manifest_that_is_shorter_than_noted_is_cut_short() {
    let directory = tempfile::tempdir().unwrap();
    let (database, watermark) = (directory.path(), directory.path().join("watermark"));
    let is_cut_at = |length| {
        fs::write(path(database, 7), vec![1; length]).unwrap();
        is_cut_short(database, &watermark)
    };
    fs::write(database.join("CURRENT"), "MANIFEST-000007\n").unwrap();
    assert!(!is_cut_at(100));
    note(database, &File::create(&watermark).unwrap(), &mut [0; 2]).unwrap();
    assert_eq!([0, 99, 100, 101].map(is_cut_at), [true, true, false, false]);
    fs::remove_file(path(database, 7)).unwrap();
    assert!(!is_cut_short(database, &watermark), "a newer manifest has replaced it");
}
