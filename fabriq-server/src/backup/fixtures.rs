//! The fixtures that the system tests open hold every kind of record that can be stored.

use std::{collections::BTreeSet, fs::File, ops::RangeInclusive, path::Path, process::Command};

use bytes::Bytes;
use fabriq_core::{
    formats,
    peer::LogEntry,
    store::{Disk, keys},
};
use fabriq_protocol::codec::Record;

use crate::serve::{
    disk::NodeDisk,
    rocks::{Opening, Rocks},
};

/// Those of the newest format.
const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/format-2");
const STATE: u8 = b's';
const TABLES: u8 = 52;
/// These take millions of keys, or copies that format 1 stored.
const RARE_TABLES: RangeInclusive<u8> = 39..=41;
/// It takes millions of deduplication ids to get a row here, except in format 1, whose fixtures have one.
const SINGLE_IDS: u8 = 12;
/// The kinds of entry that only format 1 writes.
const RETIRED_ENTRIES: [u8; 2] = [103, 110];
const STAMP_BYTES: usize = 16;

fn usual_tables() -> BTreeSet<u8> {
    (0..TABLES).filter(|id| *id != SINGLE_IDS && !RARE_TABLES.contains(id)).collect()
}

/// The kind of a log entry's record, which must decode.
fn entry_kind(value: &Bytes) -> Option<u8> {
    let entry = LogEntry::decode(value).unwrap();
    let record = (!entry.is_conf_change && !entry.data.is_empty()).then(|| entry.data.slice(STAMP_BYTES..))?;
    formats::decode_any(&record).unwrap().unwrap();
    Some(record[0])
}

#[test]
fn the_directories_hold_every_table_and_every_kind_of_entry() {
    let directory = tempfile::tempdir().unwrap();
    let mut unpack = Command::new("tar");
    assert!(
        unpack
            .arg("-xzf")
            .arg(Path::new(FIXTURES).join("nodes.tar.gz"))
            .current_dir(&directory)
            .status()
            .unwrap()
            .success()
    );
    let mut spaces = BTreeSet::new();
    let mut tables = BTreeSet::new();
    let mut entries = BTreeSet::new();
    for node in ["node-0/db", "node-1/db"] {
        let rocks = Rocks::open(&directory.path().join(node), Opening::DroppingTornEnd, Default::default()).unwrap();
        let disk = NodeDisk::open(rocks, 0).unwrap();
        for space in b'a'..=b'z' {
            disk.storage.scan(&[space], &[space + 1], &mut |key, value| {
                spaces.insert(space);
                tables.extend(key.get(7).filter(|_| space == STATE).copied());
                entries.extend((space == keys::LOG).then(|| entry_kind(&Bytes::copy_from_slice(value))).flatten());
                true
            });
        }
    }
    assert_eq!((spaces, tables), (BTreeSet::from(*b"aghklmprs"), usual_tables()));
    assert_eq!(
        entries,
        (100..=118).filter(|kind| !RETIRED_ENTRIES.contains(kind)).chain([155]).chain(231..=235).collect()
    );
}

fn tables_in(backup: &str) -> BTreeSet<u8> {
    let mut tables = BTreeSet::new();
    let file = File::open(Path::new(FIXTURES).join(backup)).unwrap();
    super::file::read(file, |page| {
        tables.extend(page.rows.iter().filter(|row| row.space == STATE).map(|row| row.key[0]))
    })
    .unwrap();
    tables
}

#[test]
fn the_backups_hold_every_table() {
    assert_eq!(tables_in("backup"), usual_tables());
    assert!(tables_in("../format-1/backup").contains(&SINGLE_IDS));
}
