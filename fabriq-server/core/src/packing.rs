//! Checks, decompresses and makes [packed batches](packed). Nothing here takes memory on a sender's word.

use std::{borrow::Cow, io::Read};

use bytes::Bytes;
use fabriq_protocol::{
    MILLISECOND, Micros,
    batch::MessageRef,
    fault::{Code, Fault},
    limits::{self, UNPACKED_BYTES_MAX, check_size},
    packed::{self, *},
    topic::RecordRef,
};

const COMPRESSION: i64 = 7;
/// The attributes of a batch that a broker has timed, of a transaction, of a control batch and of a compacted one.
const UNSUPPORTED: i64 = 0b111_1000;
/// The Java client frames its snappy blocks after this, and two versions.
const SNAPPY_MAGIC: &[u8] = b"\x82SNAPPY\0";

fn refusal(why: &str) -> Fault {
    Fault::invalid(format!("the record batch {why}"))
}

fn check_unpacked(bytes: usize) -> Result<(), Fault> {
    if bytes > UNPACKED_BYTES_MAX {
        let detail = format!("the record batch is too large: it decompresses to over {UNPACKED_BYTES_MAX} bytes");
        return Err(Fault::new(Code::TOO_LARGE, detail));
    }
    Ok(())
}

fn read_bounded(decoder: impl Read, out: &mut Vec<u8>) -> Result<(), Fault> {
    decoder.take(UNPACKED_BYTES_MAX as u64 + 1).read_to_end(out).map_err(|_| refusal("does not decompress"))?;
    check_unpacked(out.len() - HEADER_BYTES)
}

fn read_snappy(compressed: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
    let broken = || refusal("does not decompress");
    let mut read_block = |block: &[u8]| {
        let start = out.len();
        let length = snap::raw::decompress_len(block).map_err(|_| broken())?;
        check_unpacked(start - HEADER_BYTES + length)?;
        out.resize(start + length, 0);
        snap::raw::Decoder::new().decompress(block, &mut out[start..]).map(drop).map_err(|_| broken())
    };
    let Some(framed) = compressed.strip_prefix(SNAPPY_MAGIC) else { return read_block(compressed) };
    let mut rest = framed.get(8..).ok_or_else(broken)?;
    while let Some((length, after)) = rest.split_first_chunk() {
        rest = after;
        read_block(rest.split_off(..u32::from_be_bytes(*length) as usize).ok_or_else(broken)?)?;
    }
    Ok(())
}

/// A batch with a whole header, and its records decompressed. The header is left as it was.
fn decompressed(batch: &[u8]) -> Result<Cow<'_, [u8]>, Fault> {
    let (header, records) = batch.split_at(HEADER_BYTES);
    let codec = field::<2>(header, ATTRIBUTES_AT) & COMPRESSION;
    if codec == 0 {
        return Ok(batch.into());
    }
    let mut out = header.to_vec();
    match codec {
        1 => read_bounded(flate2::bufread::MultiGzDecoder::new(records), &mut out)?,
        2 => read_snappy(records, &mut out)?,
        3 => read_bounded(lz4_flex::frame::FrameDecoder::new(records), &mut out)?,
        4 => {
            let mut decoder = zstd::Decoder::with_buffer(records).map_err(|_| refusal("does not decompress"))?;
            decoder.window_log_max(27).map_err(|_| refusal("does not decompress"))?;
            read_bounded(decoder, &mut out)?;
        }
        _ => return Err(refusal("has an unknown compression")),
    }
    Ok(out.into())
}

/// A batch that has passed [`check`], in the form that [`packed::records`] reads.
pub fn unpack(batch: Bytes) -> Bytes {
    match decompressed(&batch).expect("it was checked before it was stored") {
        Cow::Borrowed(_) => batch,
        Cow::Owned(unpacked) => unpacked.into(),
    }
}

pub fn is_compressed(batch: &[u8]) -> bool {
    batch.len() >= HEADER_BYTES && field::<2>(batch, ATTRIBUTES_AT) & COMPRESSION != 0
}

/// What [`check`] has found.
#[derive(Debug, PartialEq)]
pub struct Checked {
    pub count: u32,
    pub latest_time: Micros,
    /// Of its records, without compression.
    pub unpacked_bytes: usize,
}

fn check_record(record: RecordRef, place: u32) -> Result<(), Fault> {
    if record.offset != u64::from(place) {
        return Err(refusal("has offsets that do not rise by one"));
    }
    // A subscribed queue must be able to take it.
    check_size("the record's value", record.body.len(), limits::BODY_BYTES_MAX, "bytes")?;
    if record.headers.is_empty() {
        return Ok(());
    }
    // A smaller batch would fare no better.
    MessageRef { headers: record.headers, ..MessageRef::default() }
        .check()
        .map_err(|fault| Fault::invalid(fault.detail))
}

/// Checks all of one batch.
pub fn check(batch: &[u8]) -> Result<Checked, Fault> {
    check_size("the record batch", batch.len(), limits::BODY_BYTES_MAX, "bytes")?;
    if batch.get(MAGIC_AT).is_some_and(|magic| *magic != 2) {
        return Err(refusal("is not of format 2"));
    }
    if batch.len() < HEADER_BYTES || field::<4>(batch, LENGTH_AT) != (batch.len() - LEADER_EPOCH_AT) as i64 {
        return Err(refusal("is cut short, or is not the only one for its partition"));
    }
    if field::<4>(batch, CRC_AT) as u32 != crc32c::crc32c(&batch[ATTRIBUTES_AT..]) {
        return Err(refusal("has a wrong checksum"));
    }
    if field::<2>(batch, ATTRIBUTES_AT) & UNSUPPORTED != 0 {
        return Err(refusal("is of a transaction, or has attributes that only a broker sets"));
    }
    let unpacked = decompressed(batch)?;
    let first_time = field::<8>(batch, FIRST_TIME_AT);
    let mut rest = &unpacked[HEADER_BYTES..];
    let mut checked = Checked { count: 0, latest_time: 0, unpacked_bytes: rest.len() };
    while !rest.is_empty() {
        let record = packed::take_record(&mut rest, first_time).ok_or_else(|| refusal("has a malformed record"))?;
        checked.latest_time = checked.latest_time.max(record.time);
        check_record(record, checked.count)?;
        checked.count += 1;
    }
    let count = i64::from(checked.count);
    if count == 0 || field::<4>(batch, COUNT_AT) != count || field::<4>(batch, LAST_DELTA_AT) != count - 1 {
        return Err(refusal("is empty, or does not have as many records as it says"));
    }
    Ok(checked)
}

fn set(batch: &mut [u8], at: usize, bytes: &[u8]) {
    batch[at..at + bytes.len()].copy_from_slice(bytes);
}

fn seal(batch: &mut [u8]) {
    let crc = crc32c::crc32c(&batch[ATTRIBUTES_AT..]);
    set(batch, CRC_AT, &crc.to_be_bytes());
}

/// Gives a checked batch its true latest time, which some producers leave out.
pub fn correct_time(batch: &mut [u8], checked: &Checked) {
    let latest = (checked.latest_time / MILLISECOND) as i64;
    if latest > 0 && field::<8>(batch, LATEST_TIME_AT) != latest {
        set(batch, LATEST_TIME_AT, &latest.to_be_bytes());
        seal(batch);
    }
}

/// Gives a stored batch its offset, and the one leader epoch that there is. Neither is under the checksum.
pub fn place(batch: &mut [u8], offset: u64) {
    set(batch, 0, &offset.to_be_bytes());
    set(batch, LEADER_EPOCH_AT, &[0; 4]);
}

fn put_varint(out: &mut Vec<u8>, number: i64) {
    let mut zigzag = (number << 1 ^ number >> 63) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_varint(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}

/// Appends a batch of these records, whose offsets rise by one. With none, it appends nothing.
pub fn pack<'a>(records: impl Iterator<Item = RecordRef<'a>>, out: &mut Vec<u8>) {
    let mut records = records.peekable();
    let Some(&RecordRef { offset, time, .. }) = records.peek() else { return };
    let first_time = (time / MILLISECOND) as i64;
    let start = out.len();
    out.resize(start + HEADER_BYTES, 0);
    let mut latest_time = first_time;
    let mut count = 0i32;
    let mut fields = Vec::new();
    for record in records {
        let time = (record.time / MILLISECOND) as i64;
        fields.clear();
        fields.push(0);
        put_varint(&mut fields, time - first_time);
        put_varint(&mut fields, count.into());
        put_bytes(&mut fields, record.key);
        put_bytes(&mut fields, Some(record.body));
        put_varint(&mut fields, record.headers.len() as i64);
        for (name, value) in record.headers {
            put_bytes(&mut fields, Some(name.as_bytes()));
            put_bytes(&mut fields, Some(value));
        }
        put_bytes(out, Some(&fields));
        latest_time = latest_time.max(time);
        count += 1;
    }
    let batch = &mut out[start..];
    place(batch, offset);
    set(batch, LENGTH_AT, &((batch.len() - LEADER_EPOCH_AT) as i32).to_be_bytes());
    set(batch, MAGIC_AT, &[2]);
    set(batch, LAST_DELTA_AT, &(count - 1).to_be_bytes());
    set(batch, FIRST_TIME_AT, &first_time.to_be_bytes());
    set(batch, LATEST_TIME_AT, &latest_time.to_be_bytes());
    batch[PRODUCER_AT..COUNT_AT].fill(0xff);
    set(batch, COUNT_AT, &count.to_be_bytes());
    seal(batch);
}

/// Gives any bytes to the checks, with a checksum that lets them in. It panics only if a check is wrong.
pub fn fuzz(bytes: &[u8]) {
    let mut batch = bytes.to_vec();
    if batch.len() >= HEADER_BYTES {
        set(&mut batch, LENGTH_AT, &((bytes.len() - LEADER_EPOCH_AT) as i32).to_be_bytes());
        seal(&mut batch);
    }
    if let Ok(checked) = check(&batch) {
        assert_eq!(packed::records(&unpack(batch.into())).count(), checked.count as usize);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn records() -> Vec<RecordRef<'static>> {
        vec![
            RecordRef { offset: 0, time: 9000, key: None, body: b"", headers: Vec::new() },
            RecordRef {
                offset: 1,
                time: 5000,
                key: Some(b"\xff"),
                body: b"b",
                headers: vec![("h", b"1"), ("h", b"2")],
            },
        ]
    }

    fn compressed(codec: u8, plain: &[u8]) -> Vec<u8> {
        let mut batch = Vec::new();
        pack(records().into_iter(), &mut batch);
        let original = batch.split_off(HEADER_BYTES);
        let plain = if plain.is_empty() { &original } else { plain };
        match codec {
            0 => batch.extend(plain),
            1 => flate2::write::GzEncoder::new(&mut batch, flate2::Compression::fast()).write_all(plain).unwrap(),
            2 => batch.extend(snap::raw::Encoder::new().compress_vec(plain).unwrap()),
            3 => lz4_flex::frame::FrameEncoder::new(&mut batch).auto_finish().write_all(plain).unwrap(),
            _ => batch.extend(zstd::encode_all(plain, 1).unwrap()),
        }
        batch[ATTRIBUTES_AT + 1] = codec;
        let length = (batch.len() - LEADER_EPOCH_AT) as i32;
        set(&mut batch, LENGTH_AT, &length.to_be_bytes());
        seal(&mut batch);
        batch
    }

    #[test]
    fn records_come_back_under_every_compression() {
        for codec in 0..5 {
            let batch = compressed(codec, &[]);
            assert_eq!(check(&batch), Ok(Checked { count: 2, latest_time: 9000, unpacked_bytes: 24 }));
            assert!(packed::records(&unpack(batch.into())).eq(records()));
        }
    }

    #[test]
    fn a_batch_that_decompresses_past_the_limit_is_refused() {
        for codec in 1..5 {
            let refusal = check(&compressed(codec, &vec![0; UNPACKED_BYTES_MAX + 1])).unwrap_err();
            assert!(refusal.detail.contains("decompresses to over"), "{refusal}");
        }
    }

    #[test]
    fn damage_is_noticed_and_never_panics() {
        let mut rng = fastrand::Rng::with_seed(1);
        for batch in (0..5).map(|codec| compressed(codec, &[])) {
            (0..1000).for_each(|_| fuzz(&crate::formats::mutate(&batch, &mut rng)));
            let mut flipped = batch;
            flipped[FIRST_TIME_AT] ^= 1;
            assert!(check(&flipped).unwrap_err().detail.contains("checksum"));
        }
    }
}
