//! The record of one commit. Numbers are little-endian.
//!
//! ```text
//! record    = header, step*, the entries' values in order, zeros up to a whole page
//! header    = u64 checksum, u64 number, u32 length of the steps, u32 length of the values, u32 next segment
//! step      = 0, bytes from, bytes to                  deletes a range of keys
//!           | 1, bytes key, bytes value                puts a row
//!           | 2, bytes key                             deletes a row
//!           | 3, key, u32 length, u64 checksum         puts an entry
//!           | 4, key                                   deletes an entry
//! bytes     = u32 length, and so many bytes
//! ```
//!
//! Checksums are XXH3. The header's covers the rest of the header and the steps. It is seeded with a number that only this
//! node knows, so that no message left over in a reused file can pass for a record.
//!
//! The next record has the next number. It follows directly if `next segment` is this one, and else begins that segment.

use std::{io, ops::RangeBounds};

use bytes::{Buf, BufMut, Bytes};
use fabriq_core::store::{Write, keys};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64, xxh3_64_with_seed};

use crate::{File, SegmentId};

const HEADER_BYTES: usize = 28;
const CHECKSUM_BYTES: usize = 8;

const DELETE_RANGE: u8 = 0;
const PUT_ROW: u8 = 1;
const DELETE_ROW: u8 = 2;
const PUT_ENTRY: u8 = 3;
const DELETE_ENTRY: u8 = 4;

pub type EntryKey = [u8; keys::ENTRY_BYTES];

pub fn entry_key(key: &[u8]) -> Option<EntryKey> {
    key.try_into().ok().filter(|key: &EntryKey| key[0] == keys::LOG)
}

/// Where a record begins, and the number that it must have.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Position {
    pub segment: SegmentId,
    pub offset: u32,
    pub number: u64,
}

/// Where an entry's value lies.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Place {
    pub segment: SegmentId,
    pub offset: u32,
    pub length: u32,
    pub checksum: u64,
}

impl Place {
    /// What the entry takes in a record, with its step.
    pub fn weight(self) -> u64 {
        u64::from(self.length) + (1 + keys::ENTRY_BYTES + 4 + CHECKSUM_BYTES) as u64
    }

    pub fn read(self, file: &dyn File) -> io::Result<Vec<u8>> {
        let value = file.read(self.offset.into(), self.length as usize)?;
        if xxh3_64(&value) != self.checksum {
            let why = format!("the entry at byte {} of segment {} fails its checksum", self.offset, self.segment);
            return Err(io::Error::new(io::ErrorKind::InvalidData, why));
        }
        Ok(value)
    }
}

pub enum Step<'a> {
    DeleteRange(&'a [u8], &'a [u8]),
    PutRow(&'a [u8], &'a [u8]),
    DeleteRow(&'a [u8]),
    PutEntry(EntryKey, Place),
    DeleteEntry(EntryKey),
}

/// A record that has no position yet. The values are not copied.
pub struct Unsealed<'a> {
    head: Vec<u8>,
    values: Vec<&'a [u8]>,
    value_bytes: usize,
}

impl<'a> Unsealed<'a> {
    /// No two of the writes may touch the same key.
    pub fn new(writes: &[&'a Write]) -> Self {
        let rows = writes.iter().map(|write| write.rows.len()).sum::<usize>();
        let mut head = Vec::with_capacity(HEADER_BYTES + 32 * rows);
        head.resize(HEADER_BYTES, 0);
        let mut record = Self { head, values: Vec::new(), value_bytes: 0 };
        for (from, to) in writes.iter().flat_map(|write| &write.deleted_ranges) {
            record.put_step(DELETE_RANGE, &[from, to]);
        }
        for (key, value) in writes.iter().flat_map(|write| &write.rows) {
            match (entry_key(key), value) {
                (None, Some(value)) => record.put_step(PUT_ROW, &[key, value]),
                (None, None) => record.put_step(DELETE_ROW, &[key]),
                (Some(key), Some(value)) => record.put_entry(&key, std::slice::from_ref(value)),
                (Some(key), None) => {
                    record.head.put_u8(DELETE_ENTRY);
                    record.head.put_slice(&key);
                }
            }
        }
        for (key, pieces) in writes.iter().flat_map(|write| &write.pieced_entries) {
            record.put_entry(&entry_key(key).expect("only entries come in pieces"), pieces);
        }
        record
    }

    fn put_step(&mut self, tag: u8, fields: &[&[u8]]) {
        self.head.put_u8(tag);
        for field in fields {
            self.head.put_u32_le(field.len() as u32);
            self.head.put_slice(field);
        }
    }

    fn put_entry(&mut self, key: &EntryKey, pieces: &'a [Bytes]) {
        let length: usize = pieces.iter().map(Bytes::len).sum();
        self.head.put_u8(PUT_ENTRY);
        self.head.put_slice(key);
        self.head.put_u32_le(length as u32);
        self.head.put_u64_le(checksum(pieces));
        self.values.extend(pieces.iter().map(|piece| &piece[..]));
        self.value_bytes += length;
    }

    pub fn is_empty(&self) -> bool {
        self.head.len() == HEADER_BYTES
    }

    /// Without the zeros at its end.
    pub fn length(&self) -> usize {
        self.head.len() + self.value_bytes
    }

    /// Returns the record, and the values that are to follow its head.
    pub fn seal(self, at: Position, next_segment: SegmentId, seed: u64) -> (Record, Vec<&'a [u8]>) {
        let Self { mut head, values, value_bytes } = self;
        let step_bytes = head.len() - HEADER_BYTES;
        let mut header = &mut head[CHECKSUM_BYTES..];
        header.put_u64_le(at.number);
        header.put_u32_le(step_bytes as u32);
        header.put_u32_le(value_bytes as u32);
        header.put_u32_le(next_segment);
        let checksum = xxh3_64_with_seed(&head[CHECKSUM_BYTES..], seed);
        head[..CHECKSUM_BYTES].copy_from_slice(&checksum.to_le_bytes());
        (Record { at, next_segment, head, value_bytes }, values)
    }
}

pub struct Record {
    pub at: Position,
    pub next_segment: SegmentId,
    /// The header and the steps.
    pub head: Vec<u8>,
    value_bytes: usize,
}

impl Record {
    /// The record that begins here, if its head is whole and its number is among these.
    pub fn read(
        file: &dyn File,
        file_bytes: u64,
        (segment, offset): (SegmentId, u32),
        numbers: impl RangeBounds<u64>,
        seed: u64,
    ) -> io::Result<Option<Self>> {
        let start = u64::from(offset);
        if start + HEADER_BYTES as u64 > file_bytes {
            return Ok(None);
        }
        let header = file.read(start, HEADER_BYTES)?;
        let mut fields = &header[..];
        let checksum = fields.get_u64_le();
        let number = fields.get_u64_le();
        let head_bytes = HEADER_BYTES + fields.get_u32_le() as usize;
        let value_bytes = fields.get_u32_le() as usize;
        let next_segment = fields.get_u32_le();
        if !numbers.contains(&number) || start + (head_bytes + value_bytes) as u64 > file_bytes {
            return Ok(None);
        }
        let head = file.read(start, head_bytes)?;
        let is_whole = xxh3_64_with_seed(&head[CHECKSUM_BYTES..], seed) == checksum;
        Ok(is_whole.then_some(Self { at: Position { segment, offset, number }, next_segment, head, value_bytes }))
    }

    /// `None` if one of them is not whole.
    pub fn read_values(&self, file: &dyn File) -> io::Result<Option<Vec<u8>>> {
        let values = file.read(u64::from(self.at.offset) + self.head.len() as u64, self.value_bytes)?;
        Ok(self.has_values(&values).then_some(values))
    }

    fn has_values(&self, mut values: &[u8]) -> bool {
        self.steps().all(|step| match step {
            Step::PutEntry(_, place) => values.split_off(..place.length as usize).map(xxh3_64) == Some(place.checksum),
            _ => true,
        })
    }

    /// Without the zeros at its end.
    pub fn length(&self) -> usize {
        self.head.len() + self.value_bytes
    }

    /// Where it ends in its segment, with those zeros.
    pub fn end(&self, page_bytes: usize) -> u32 {
        self.at.offset + self.length().next_multiple_of(page_bytes) as u32
    }

    pub fn next(&self, page_bytes: usize) -> Position {
        let offset = if self.next_segment == self.at.segment { self.end(page_bytes) } else { 0 };
        Position { segment: self.next_segment, offset, number: self.at.number + 1 }
    }

    pub fn steps(&self) -> impl Iterator<Item = Step<'_>> {
        let mut rest = &self.head[HEADER_BYTES..];
        let mut offset = self.at.offset + self.head.len() as u32;
        std::iter::from_fn(move || {
            Some(match *rest.split_off_first()? {
                DELETE_RANGE => Step::DeleteRange(take_bytes(&mut rest), take_bytes(&mut rest)),
                PUT_ROW => Step::PutRow(take_bytes(&mut rest), take_bytes(&mut rest)),
                DELETE_ROW => Step::DeleteRow(take_bytes(&mut rest)),
                PUT_ENTRY => {
                    let key = take_key(&mut rest);
                    let length = rest.get_u32_le();
                    let place = Place { segment: self.at.segment, offset, length, checksum: rest.get_u64_le() };
                    offset += length;
                    Step::PutEntry(key, place)
                }
                DELETE_ENTRY => Step::DeleteEntry(take_key(&mut rest)),
                tag => unreachable!("a record with a good checksum has no step {tag}"),
            })
        })
    }
}

fn checksum(pieces: &[Bytes]) -> u64 {
    if let [whole] = pieces {
        return xxh3_64(whole);
    }
    let mut hasher = Xxh3Default::new();
    pieces.iter().for_each(|piece| hasher.update(piece));
    hasher.digest()
}

fn take_bytes<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let length = rest.get_u32_le() as usize;
    rest.split_off(..length).expect("the record has a good checksum")
}

fn take_key(rest: &mut &[u8]) -> EntryKey {
    let mut key = EntryKey::default();
    rest.copy_to_slice(&mut key);
    key
}

#[test]
fn a_record_keeps_its_bytes() {
    let entry = |index: u8| [&b"l"[..], &[0; 13], &[index]].concat();
    let rows = [(entry(1), Some("body")), (entry(2), None), (b"r".to_vec(), Some("v")), (b"s".to_vec(), None)];
    let write = Write {
        deleted_ranges: vec![(b"a".to_vec(), b"b".to_vec())],
        rows: rows.map(|(key, value)| (key, value.map(Into::into))).into(),
        ..Write::default()
    };
    let (record, values) = Unsealed::new(&[&write]).seal(Position { segment: 1, offset: 64, number: 5 }, 2, 9);
    let bytes: String = record.head.iter().map(|byte| format!("{byte:02x}")).collect();
    let fields = [
        "cf706672f595b5db 0500000000000000 48000000 04000000 02000000",
        "00 01000000 61 01000000 62",
        "03 6c0000000000000000000000000001 04000000 fae17f18eec8f284",
        "04 6c0000000000000000000000000002",
        "01 01000000 72 01000000 76",
        "02 01000000 73",
    ];
    assert_eq!(bytes, fields.concat().replace(' ', ""));
    assert_eq!(values, [b"body"]);
    assert_eq!(record.next(64), Position { segment: 2, offset: 0, number: 6 });
}
