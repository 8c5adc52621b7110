//! The storage's own rows in the database. Numbers are big-endian.
//!
//! | Key | Value |
//! |---|---|
//! | `a` | u64 number of the last record whose changes the database has |
//! | `g` segment | of a settled segment: u64 weight of its entries, u32 end of its last record |
//! | `h` | u64 seed of the checksums, u32 first recent segment, u64 number of its first record |
//! | `k` segment | the keys of the entries that it had when it was settled |
//! | `p` and an entry's key after its `l` | its place in a settled segment: u32 segment, u32 offset, u32 length, u64 checksum |

use bytes::Buf;
use fabriq_core::store::{Disk, keys};

use crate::{
    Change, SegmentId,
    record::{EntryKey, Place, Position},
};

const APPLIED: &[u8] = b"a";
const SEGMENT: u8 = b'g';
const START: &[u8] = b"h";
const CONTENTS: u8 = b'k';
const PLACE: u8 = b'p';

fn put(key: Vec<u8>, fields: &[&[u8]]) -> Change<'static> {
    Change::Put(key.into(), fields.concat().into())
}

pub fn delete_all() -> [Change<'static>; 5] {
    [APPLIED[0], SEGMENT, START[0], CONTENTS, PLACE]
        .map(|space| Change::DeleteRange(vec![space].into(), vec![space + 1].into()))
}

pub fn applied(database: &dyn Disk) -> u64 {
    database.get(APPLIED).map_or(0, |mut row| row.get_u64())
}

pub fn put_applied(number: u64) -> Change<'static> {
    put(APPLIED.to_vec(), &[&number.to_be_bytes()])
}

/// Where a replay begins, and the seed. `None` if the database has no log.
pub fn start(database: &dyn Disk) -> Option<(Position, u64)> {
    let mut row = database.get(START)?;
    let seed = row.get_u64();
    Some((Position { segment: row.get_u32(), offset: 0, number: row.get_u64() }, seed))
}

pub fn put_start(start: Position, seed: u64) -> Change<'static> {
    put(START.to_vec(), &[&seed.to_be_bytes(), &start.segment.to_be_bytes(), &start.number.to_be_bytes()])
}

fn segment_key(space: u8, segment: SegmentId) -> Vec<u8> {
    [&[space][..], &segment.to_be_bytes()].concat()
}

/// Visits each settled segment, with its weight and its end.
pub fn segments(database: &dyn Disk, mut visit: impl FnMut(SegmentId, u64, u32)) {
    database.scan(&segment_key(SEGMENT, 0), &segment_key(SEGMENT, SegmentId::MAX), &mut |key, mut row| {
        visit((&key[1..]).get_u32(), row.get_u64(), row.get_u32());
        true
    });
}

pub fn put_segment(segment: SegmentId, weight: u64, end: u32) -> Change<'static> {
    put(segment_key(SEGMENT, segment), &[&weight.to_be_bytes(), &end.to_be_bytes()])
}

pub fn delete_segment(segment: SegmentId) -> [Change<'static>; 2] {
    [SEGMENT, CONTENTS].map(|space| Change::Delete(segment_key(space, segment).into()))
}

pub fn contents(database: &dyn Disk, segment: SegmentId) -> Vec<EntryKey> {
    database.get(&segment_key(CONTENTS, segment)).unwrap_or_default().as_chunks().0.to_vec()
}

pub fn put_contents(segment: SegmentId, keys: &[EntryKey]) -> Change<'static> {
    put(segment_key(CONTENTS, segment), &[keys.as_flattened()])
}

fn place_key(key: &[u8]) -> Vec<u8> {
    [&[PLACE], &key[1..]].concat()
}

/// For the end of a range of entries, which may lie past them all.
fn place_bound(to: &[u8]) -> Vec<u8> {
    if to[0] == keys::LOG { place_key(to) } else { vec![PLACE + 1] }
}

fn parse_place(mut row: &[u8]) -> Place {
    Place { segment: row.get_u32(), offset: row.get_u32(), length: row.get_u32(), checksum: row.get_u64() }
}

pub fn place(database: &dyn Disk, key: &EntryKey) -> Option<Place> {
    database.get(&place_key(key)).map(|row| parse_place(&row))
}

/// Visits the settled entries with keys in `from..to`, until `visit` returns false.
pub fn places(database: &dyn Disk, from: &[u8], to: &[u8], mut visit: impl FnMut(EntryKey, Place) -> bool) {
    database.scan(&place_key(from), &place_bound(to), &mut |key, row| {
        let mut key = EntryKey::try_from(key).expect("only entries have places");
        key[0] = keys::LOG;
        visit(key, parse_place(row))
    });
}

pub fn put_place(key: &EntryKey, Place { segment, offset, length, checksum }: Place) -> Change<'static> {
    let numbers = [segment, offset, length].map(u32::to_be_bytes);
    put(place_key(key), &[numbers.as_flattened(), &checksum.to_be_bytes()])
}

pub fn delete_place(key: &EntryKey) -> Change<'static> {
    Change::Delete(place_key(key).into())
}

pub fn delete_places(from: &[u8], to: &[u8]) -> Change<'static> {
    Change::DeleteRange(place_key(from).into(), place_bound(to).into())
}
