//! A packed batch: records in Kafka's batch format 2, which a partition stores as they came. Numbers are big-endian.
//!
//! ```text
//! batch  = i64 offset, i32 length, i32 leader epoch, i8 2, u32 CRC-32C of the rest, i16 attributes, i32 last offset delta,
//!          i64 first time, i64 latest time, i64 producer, i16 epoch, i32 sequence, i32 count, record*
//! record = varint length, i8 0, varint time delta, varint offset delta, bytes key, bytes value, varint count, header*
//! header = bytes name, bytes value
//! bytes  = varint length or -1 for null, the bytes
//! ```
//!
//! A varint is in zigzag form, and times are milliseconds. The records may be compressed together.

use crate::{MILLISECOND, limits, topic::RecordRef};

pub const HEADER_BYTES: usize = 61;
pub const LENGTH_AT: usize = 8;
pub const LEADER_EPOCH_AT: usize = 12;
pub const MAGIC_AT: usize = 16;
pub const CRC_AT: usize = 17;
pub const ATTRIBUTES_AT: usize = 21;
pub const LAST_DELTA_AT: usize = 23;
pub const FIRST_TIME_AT: usize = 27;
pub const LATEST_TIME_AT: usize = 35;
pub const PRODUCER_AT: usize = 43;
pub const EPOCH_AT: usize = 51;
pub const SEQUENCE_AT: usize = 53;
pub const COUNT_AT: usize = 57;

/// The signed number of `N` bytes at this place of a header.
pub fn field<const N: usize>(header: &[u8], at: usize) -> i64 {
    let mut bytes = [0; 8];
    bytes[..N].copy_from_slice(&header[at..at + N]);
    i64::from_be_bytes(bytes) >> (64 - 8 * N)
}

fn take_varint(rest: &mut &[u8]) -> Option<i64> {
    let mut zigzag = 0u64;
    for shift in (0..64).step_by(7) {
        let byte = *rest.split_off_first()?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    None
}

/// The inner `None` is null.
fn take_bytes<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match take_varint(rest)? {
        -1 => Some(None),
        length => rest.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

/// Takes a record off the front. Its offset is its delta, a null counts as empty, and a time before 1970 as zero.
pub fn take_record<'a>(records: &mut &'a [u8], first_time: i64) -> Option<RecordRef<'a>> {
    let rest = &mut take_bytes(records)??;
    rest.split_off_first()?;
    let milliseconds = first_time.checked_add(take_varint(rest)?)?.max(0) as u64;
    let mut record = RecordRef {
        time: milliseconds.checked_mul(MILLISECOND)?,
        offset: take_varint(rest)?.try_into().ok()?,
        key: take_bytes(rest)?,
        body: take_bytes(rest)?.unwrap_or_default(),
        headers: Vec::new(),
    };
    // One past the limit is read, so that a refusal can name the cause.
    let count = usize::try_from(take_varint(rest)?).ok()?;
    for _ in 0..count.min(limits::HEADERS_MAX + 1) {
        record.headers.push((str::from_utf8(take_bytes(rest)??).ok()?, take_bytes(rest)?.unwrap_or_default()));
    }
    (rest.is_empty() || count > limits::HEADERS_MAX).then_some(record)
}

/// The records of a batch that is not compressed, as far as they are well-formed.
pub fn records(batch: &[u8]) -> impl Iterator<Item = RecordRef<'_>> {
    let mut rest = batch.get(HEADER_BYTES..).unwrap_or_default();
    let first_time = if rest.is_empty() { 0 } else { field::<8>(batch, FIRST_TIME_AT) };
    std::iter::from_fn(move || take_record(&mut rest, first_time))
}
