//! A record of a log of moves. Numbers are little-endian.
//!
//! ```text
//! move      = u8 cause, u8 is tracked, u64 time, u64 table's id, u64 version, u16 length, table, u16 length, id, row
//! relayed   = u8 254, u64 time, u64 stamp, u64 watch's id, u16 length, id, u16 length, event, u16 length, reason, change
//! watermark = u8 255, u64 time
//! ```
//!
//! The row is the new one, or nothing, and the change is as its queue has it.
//! A watermark says that all moves from before its time are in the log.

use fabriq_client::Cause;
use fabriq_protocol::Micros;

const CAUSES: [Cause; 4] = [Cause::Written, Cause::Deleted, Cause::Expired, Cause::Restamped];

const RELAYED: u8 = 254;
const WATERMARK: u8 = 255;

pub fn encode_watermark(time: Micros) -> Vec<u8> {
    [WATERMARK].into_iter().chain(time.to_le_bytes()).collect()
}

pub(super) fn parse_watermark(bytes: &[u8]) -> Option<Micros> {
    Some(Micros::from_le_bytes(bytes.strip_prefix(&[WATERMARK])?.try_into().ok()?))
}

/// Of a move or a relayed notification.
pub(super) fn parse_time(bytes: &[u8]) -> Option<Micros> {
    Move::parse(bytes).map(|moved| moved.time).or_else(|| Some(Relayed::parse(bytes)?.time))
}

fn put_text(out: &mut Vec<u8>, text: &str) {
    out.extend((text.len() as u16).to_le_bytes());
    out.extend_from_slice(text.as_bytes());
}

fn take_text<'a>(rest: &mut &'a [u8]) -> Option<&'a str> {
    let length = u16::from_le_bytes(rest.split_off(..2)?.try_into().ok()?);
    str::from_utf8(rest.split_off(..length.into())?).ok()
}

fn take_numbers(rest: &mut &[u8]) -> Option<[u64; 3]> {
    Some(rest.split_off(..24)?.as_chunks().0.first_chunk()?.map(u64::from_le_bytes))
}

/// An area's notification for a queue that has a [relay](fabriq_fence::needs::Relay).
#[derive(Debug, PartialEq)]
pub struct Relayed<'a> {
    /// Of its change.
    pub time: Micros,
    pub stamp: u64,
    pub watch: u64,
    pub id: &'a str,
    pub event: &'a str,
    pub reason: &'a str,
    pub change: &'a [u8],
}

impl<'a> Relayed<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = vec![RELAYED];
        out.extend_from_slice([self.time, self.stamp, self.watch].map(u64::to_le_bytes).as_flattened());
        [self.id, self.event, self.reason].into_iter().for_each(|text| put_text(&mut out, text));
        out.extend_from_slice(self.change);
        out
    }

    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut rest = bytes.strip_prefix(&[RELAYED])?;
        let [time, stamp, watch] = take_numbers(&mut rest)?;
        let id = take_text(&mut rest)?;
        let mut word =
            || take_text(&mut rest).filter(|word| word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'_')));
        Some(Self { time, stamp, watch, id, event: word()?, reason: word()?, change: rest })
    }
}

/// What has become of a feature.
#[derive(Debug, PartialEq)]
pub struct Move<'a> {
    pub table: &'a str,
    pub table_id: u64,
    pub id: &'a str,
    pub cause: Cause,
    /// When its change was stored, by the cluster's clock.
    pub time: Micros,
    pub version: u64,
    /// If not, it is gone, or no watch wants it any more.
    pub is_tracked: bool,
    /// As it is stored.
    pub row: &'a [u8],
}

impl<'a> Move<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let cause = CAUSES.iter().position(|cause| *cause == self.cause).unwrap_or(0);
        let mut out = Vec::with_capacity(30 + self.table.len() + self.id.len() + self.row.len());
        out.extend([cause as u8, self.is_tracked.into()]);
        out.extend_from_slice([self.time, self.table_id, self.version].map(u64::to_le_bytes).as_flattened());
        put_text(&mut out, self.table);
        put_text(&mut out, self.id);
        out.extend_from_slice(self.row);
        out
    }

    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (&[cause, is_tracked], mut rest) = bytes.split_first_chunk()?;
        let [time, table_id, version] = take_numbers(&mut rest)?;
        let table = take_text(&mut rest)?;
        let id = take_text(&mut rest)?;
        Some(Self {
            time,
            table,
            table_id,
            id,
            cause: *CAUSES.get(usize::from(cause))?,
            version,
            is_tracked: is_tracked > 0,
            row: rest,
        })
    }
}

#[test]
fn a_move_keeps_its_bytes() {
    let moved = Move {
        time: 3,
        table: "t",
        table_id: 1,
        id: "a",
        cause: Cause::Expired,
        version: 2,
        is_tracked: true,
        row: b"r",
    };
    assert_eq!(moved.encode(), b"\x02\x01\x03\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\x01\0t\x01\0ar");
    assert_eq!(Move::parse(&moved.encode()), Some(moved));
}

#[test]
fn a_relayed_notification_keeps_its_bytes_and_is_no_move() {
    let relayed = Relayed { time: 3, stamp: 1, watch: 2, id: "a", event: "e", reason: "r", change: b"c" };
    let bytes = relayed.encode();
    assert_eq!(bytes, b"\xfe\x03\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\x01\0a\x01\0e\x01\0rc");
    assert_eq!((Relayed::parse(&bytes), Move::parse(&bytes), parse_time(&bytes)), (Some(relayed), None, Some(3)));
}
