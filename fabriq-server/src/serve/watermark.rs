//! How far the log and RocksDB's manifest were known to be synced. Without that, a last record that is damaged could not
//! be told from one that a power cut tore, and the node would go on without it.
//!
//! ```text
//! byte 0:  of format 1 only: RocksDB's u64 sequence, then its complement      (little-endian)
//! byte 16: u64 manifest number, u64 its length, u64 the hash of that much, then the complement of each
//! byte 64: u64 number of the log's last record, then its complement
//! ```
//!
//! The file is synced only now and then, and a note that cannot be written is left out. So after a power cut it may lag
//! by a moment, but it never leads.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use fabriq_protocol::ring::hash;

const SEQUENCE_AT: u64 = 0;
const MANIFEST_AT: u64 = 16;
const RECORD_AT: u64 = 64;
const MANIFEST_PREFIX: &str = "MANIFEST-";

fn manifest_path(database: &Path, number: u64) -> PathBuf {
    database.join(format!("{MANIFEST_PREFIX}{number:06}"))
}

pub struct Watermark {
    file: File,
    is_unsynced: AtomicBool,
}

impl Watermark {
    pub fn open(path: &Path) -> io::Result<Self> {
        File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)
            .map(|file| Self { file, is_unsynced: false.into() })
    }

    pub fn sync(&self) {
        if self.is_unsynced.swap(false, Relaxed) {
            let _ = self.file.sync_data();
        }
    }

    fn write<const N: usize>(&self, at: u64, words: [u64; N]) -> io::Result<()> {
        let halves = [words, words.map(|word| !word)].map(|half| half.map(u64::to_le_bytes));
        self.file.write_all_at(halves.as_flattened().as_flattened(), at).map(|()| self.is_unsynced.store(true, Relaxed))
    }

    /// `None` if the note is missing or torn.
    fn read<const N: usize>(&self, at: u64) -> io::Result<Option<[u64; N]>> {
        let mut halves = [[[0; 8]; N]; 2];
        match self.file.read_exact_at(halves.as_flattened_mut().as_flattened_mut(), at) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
            read => read?,
        }
        let [words, complements] = halves.map(|half| half.map(u64::from_le_bytes));
        Ok((words.map(|word| !word) == complements).then_some(words))
    }

    pub fn format_1_sequence(&self) -> io::Result<Option<u64>> {
        Ok(self.read(SEQUENCE_AT)?.map(|[sequence]| sequence))
    }

    pub fn record(&self) -> io::Result<Option<u64>> {
        Ok(self.read(RECORD_AT)?.map(|[number]| number))
    }

    pub fn note_record(&self, number: u64) {
        let _ = self.write(RECORD_AT, [number]);
    }

    pub fn note_manifest(&self, database: &Path) {
        let _ = self.try_note_manifest(database);
    }

    fn try_note_manifest(&self, database: &Path) -> io::Result<()> {
        let current = fs::read_to_string(database.join("CURRENT"))?;
        let number = current.trim().trim_start_matches(MANIFEST_PREFIX).parse().map_err(io::Error::other)?;
        let mut manifest = File::open(manifest_path(database, number))?;
        let mut bytes = Vec::new();
        let now = [number, manifest.metadata()?.len()];
        if self.read::<3>(MANIFEST_AT)?.is_none_or(|noted| noted[..2] != now) {
            let length = manifest.read_to_end(&mut bytes)?;
            manifest.sync_data()?;
            self.write(MANIFEST_AT, [number, length as u64, hash(&bytes)])?;
        }
        Ok(())
    }

    /// The manifest, and how much of it is known to have been written whole.
    pub fn manifest(&self, database: &Path) -> io::Result<Option<(PathBuf, u64)>> {
        Ok(self.read(MANIFEST_AT)?.map(|[number, length, _]| (manifest_path(database, number), length)))
    }

    /// Ask before the database is opened, which replaces its manifest and deletes the files that it has forgotten.
    pub fn is_manifest_damaged(&self, database: &Path) -> io::Result<bool> {
        let Some([number, length, noted]) = self.read(MANIFEST_AT)? else { return Ok(false) };
        match fs::read(manifest_path(database, number)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            manifest => Ok(manifest?.get(..length as usize).map(hash) != Some(noted)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_may_grow_but_not_shrink_or_change() {
        let directory = tempfile::tempdir().unwrap();
        let database = directory.path();
        let watermark = Watermark::open(&directory.path().join("watermark")).unwrap();
        let is_cut_at = |length| {
            fs::write(manifest_path(database, 7), vec![1; length]).unwrap();
            watermark.is_manifest_damaged(database).unwrap()
        };
        fs::write(database.join("CURRENT"), "MANIFEST-000007\n").unwrap();
        assert!(!is_cut_at(100));
        watermark.note_manifest(database);
        assert_eq!([0, 99, 100, 101].map(is_cut_at), [true, true, false, false]);
        fs::write(manifest_path(database, 7), [[1; 50], [2; 50]].concat()).unwrap();
        assert!(watermark.is_manifest_damaged(database).unwrap());
        fs::remove_file(manifest_path(database, 7)).unwrap();
        assert!(!watermark.is_manifest_damaged(database).unwrap(), "a newer manifest has replaced it");
    }

    #[test]
    fn a_record_s_number_keeps_its_bytes_and_counts_as_none_when_torn() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let watermark = Watermark::open(file.path()).unwrap();
        assert_eq!(watermark.record().unwrap(), None);
        watermark.note_record(0x0102);
        assert_eq!(hex::encode(&fs::read(&file).unwrap()[64..]), "0201000000000000fdfeffffffffffff");
        assert_eq!((watermark.record().unwrap(), watermark.format_1_sequence().unwrap()), (Some(0x0102), None));
        watermark.file.write_all_at(&[9], 67).unwrap();
        assert_eq!(watermark.record().unwrap(), None);
    }
}
