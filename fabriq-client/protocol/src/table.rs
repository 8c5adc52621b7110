//! Tables: how rows are written and stored, what their changes say, and the records about them.
//!
//! A write travels, and a change is stored, as the body of a message whose key is the row's. Numbers are little-endian.
//!
//! ```text
//! write  = u8 flags (1 delete, 2 has version, 4 has index, 8 clock, 16 touch), u64 version, u64 time, u64 life, u64 index, value
//! row    = u8 format, u8 has index, u64 version, u64 stamp, u64 time, u64 expiry, u64 index, [u64 written at], value
//! change = u8 cause, u64 version, u64 stamp, u64 length of the old row, old row, new row
//! ```
//!
//! A row of format 1 does not say when it was written, and one of format 2 does.

use bytes::Bytes;

use crate::{Micros, codec::Shared, fault::Fault, grid::LonLat, limits};

/// A push whose target starts with this is a batch of writes to the table that the rest names.
pub const TARGET_PREFIX: &str = "@";
const QUEUE_SUFFIX: &str = ".changes";
/// A table's name, this and [`FEED_DIGITS`] hexadecimal digits name a queue that copies its changes for one of its consumers.
pub const FEED_INFIX: &str = ".feed.";
pub const FEED_DIGITS: usize = 10;
/// A table's name and one of these name a table in which bridges keep their state.
pub const STATE_SUFFIXES: [&str; 3] = [MARGINS_SUFFIX, MIRROR_SUFFIX, STAYS_SUFFIX];

pub fn is_named_as_state(name: &str) -> bool {
    STATE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}
pub const MARGINS_SUFFIX: &str = ".margins";
pub const MIRROR_SUFFIX: &str = ".mirror";
pub const STAYS_SUFFIX: &str = ".stays";
/// A table's name and one of these name a queue or a topic that bridges keep for it.
pub const HELPER_SUFFIXES: [&str; 4] = [TIMERS_SUFFIX, TURN_SUFFIX, MOVES_SUFFIX, POSITIONS_SUFFIX];
pub const TIMERS_SUFFIX: &str = ".bridge.timers";
pub const TURN_SUFFIX: &str = ".bridge.turn";
pub const MOVES_SUFFIX: &str = ".bridge.moves";
pub const POSITIONS_SUFFIX: &str = ".bridge.places";
/// Names that start with this hold what bridges share.
pub const BRIDGE_PREFIX: &str = "_geo-bridge.";

const DELETE: u8 = 1;
const HAS_VERSION: u8 = 2;
const HAS_INDEX: u8 = 4;
const IS_CLOCK: u8 = 8;
const IS_TOUCH: u8 = 16;

/// Why a write was passed over: the row has another version.
pub const CONFLICT: u32 = 0;
/// Why a write was passed over: the row has a later time.
pub const OUTDATED: u32 = 1;
/// Why a write was passed over: its time is further ahead of the cluster's clock than [`AHEAD_MAX`].
pub const AHEAD: u32 = 2;
pub const AHEAD_MAX: Micros = 15 * 60 * crate::SECOND;

/// The queue that gets a table's changes. Its id is the table's.
pub fn change_queue(table: &str) -> Result<String, Fault> {
    limits::check_name(table)?;
    limits::check_size("the table's name", table.len(), limits::NAME_BYTES_MAX - QUEUE_SUFFIX.len(), "bytes")?;
    Ok(format!("{table}{QUEUE_SUFFIX}"))
}

/// The tables that this name is internal to, if they exist.
pub fn possible_owners(name: &str) -> impl Iterator<Item = &str> {
    let table = name.strip_suffix(QUEUE_SUFFIX);
    let by_state = STATE_SUFFIXES.iter().find_map(|suffix| table.unwrap_or(name).strip_suffix(suffix));
    let is_feed_id = |id: &str| id.len() == FEED_DIGITS && id.bytes().all(|digit| digit.is_ascii_hexdigit());
    let by_feed = name.rsplit_once(FEED_INFIX).filter(|(_, id)| is_feed_id(id)).map(|(table, _)| table);
    let by_helper = HELPER_SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix));
    by_state.into_iter().chain(table).chain(by_feed).chain(by_helper)
}

fn put_words<const N: usize>(out: &mut Vec<u8>, words: [u64; N]) {
    out.extend_from_slice(words.map(u64::to_le_bytes).as_flattened());
}

fn take_words<const N: usize>(rest: &mut &[u8]) -> Option<[u64; N]> {
    let words = rest.split_off(..8 * N)?.as_chunks().0;
    Some(std::array::from_fn(|word| u64::from_le_bytes(words[word])))
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct WriteRef<'a> {
    /// `None` deletes the row.
    pub value: Option<&'a [u8]>,
    /// The version that the row must have, or zero if it must not exist.
    pub version: Option<u64>,
    /// Zero keeps the row's time.
    pub time: u64,
    /// The time is in microseconds since 1970, so one that is far ahead of the cluster's clock is false.
    pub is_clock: bool,
    /// The row stays as it is but for its stamp, and its watches hear of it.
    pub is_touch: bool,
    /// Zero is for ever, and [`Self::SAME_EXPIRY`] keeps what the row has.
    pub life: Micros,
    pub index: Option<u64>,
}

impl<'a> WriteRef<'a> {
    pub const SAME_EXPIRY: Micros = Micros::MAX;

    pub fn check(&self) -> Result<(), Fault> {
        limits::check_size("the row's value", self.value.map_or(0, <[u8]>::len), limits::VALUE_BYTES_MAX, "bytes")?;
        let life = if self.life == Self::SAME_EXPIRY { 0 } else { self.life };
        limits::check_span("the time to live", life, 0, limits::RETENTION_MAX)
    }

    pub fn encode(&self) -> Vec<u8> {
        let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
        let value = self.value.unwrap_or_default();
        let mut out = Vec::with_capacity(33 + value.len());
        out.push(
            flag(self.value.is_none(), DELETE)
                | flag(self.version.is_some(), HAS_VERSION)
                | flag(self.index.is_some(), HAS_INDEX)
                | flag(self.is_clock, IS_CLOCK)
                | flag(self.is_touch, IS_TOUCH),
        );
        put_words(&mut out, [self.version.unwrap_or(0), self.time, self.life, self.index.unwrap_or(0)]);
        out.extend_from_slice(value);
        out
    }

    pub fn parse(mut rest: &'a [u8]) -> Option<Self> {
        let flags = *rest.split_off_first().filter(|flags| **flags < 32)?;
        let [version, time, life, index] = take_words(&mut rest)?;
        let has = |flag: u8| flags & flag != 0;
        let version = has(HAS_VERSION).then_some(version);
        let index = has(HAS_INDEX).then_some(index);
        Some(Self {
            value: (!has(DELETE)).then_some(rest),
            version,
            time,
            is_clock: has(IS_CLOCK),
            is_touch: has(IS_TOUCH),
            life,
            index,
        })
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct RowRef<'a> {
    pub version: u64,
    /// The version of the table's watches when the row was last written or backfilled.
    pub stamp: u64,
    pub time: u64,
    /// Zero for never.
    pub expires_at: Micros,
    /// By the cluster's clock. Zero in a row of format 1.
    pub written_at: Micros,
    pub index: Option<u64>,
    pub value: &'a [u8],
}

impl<'a> RowRef<'a> {
    /// Such a row counts as absent, though its removal may take a moment.
    pub fn has_expired(&self, now: Micros) -> bool {
        (1..=now).contains(&self.expires_at)
    }

    pub fn encode(&self) -> Bytes {
        let mut out = Vec::with_capacity(50 + self.value.len());
        out.extend_from_slice(&[if self.written_at > 0 { 2 } else { 1 }, self.index.is_some().into()]);
        put_words(&mut out, [self.version, self.stamp, self.time, self.expires_at, self.index.unwrap_or(0)]);
        if self.written_at > 0 {
            put_words(&mut out, [self.written_at]);
        }
        out.extend_from_slice(self.value);
        out.into()
    }

    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let &[format @ 1..=2, has_index @ 0..2, ref rest @ ..] = bytes else { return None };
        let mut value = rest;
        let [version, stamp, time, expires_at, index] = take_words(&mut value)?;
        let [written_at] = if format == 2 { take_words(&mut value)? } else { [0] };
        Some(Self { version, stamp, time, expires_at, written_at, index: (has_index == 1).then_some(index), value })
    }
}

/// The rows are in their stored form, and empty where there is none.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ChangeRef<'a> {
    pub cause: u8,
    pub version: u64,
    pub stamp: u64,
    pub old: &'a [u8],
    pub new: &'a [u8],
}

impl<'a> ChangeRef<'a> {
    pub const WRITTEN: u8 = 1;
    pub const DELETED: u8 = 2;
    pub const EXPIRED: u8 = 3;
    pub const BACKFILLED: u8 = 4;

    pub fn write(&self, out: &mut Vec<u8>) {
        out.push(self.cause);
        put_words(out, [self.version, self.stamp, self.old.len() as u64]);
        out.extend_from_slice(self.old);
        out.extend_from_slice(self.new);
    }

    pub fn parse(mut rest: &'a [u8]) -> Option<Self> {
        let cause = *rest.split_off_first()?;
        let [version, stamp, old_bytes] = take_words(&mut rest)?;
        let (old, new) = rest.split_at_checked(old_bytes.try_into().ok()?)?;
        Some(Self { cause, version, stamp, old, new })
    }
}

/// Sorts inclusive ranges of index keys, and joins those that touch.
pub fn merged(ranges: impl IntoIterator<Item = (u64, u64)>) -> Vec<(u64, u64)> {
    let mut ranges: Vec<_> = ranges.into_iter().filter(|(first, last)| first <= last).collect();
    ranges.sort_unstable();
    ranges.dedup_by(|next, kept| {
        let touches = next.0 <= kept.1.saturating_add(1);
        kept.1 = if touches { kept.1.max(next.1) } else { kept.1 };
        touches
    });
    ranges
}

/// A place in a table's index: an index key, and a row's key.
pub type Position = (u64, String);

crate::archived! {
    pub struct GetRow {
        pub table: String,
        pub key: String,
    }

    pub struct Scan {
        pub table: String,
        /// Both ends are included.
        pub ranges: Vec<(u64, u64)>,
        pub from: Position,
        pub max: u32,
    }

    /// Rows of one shard, as the bodies of messages with their keys.
    pub struct Rows {
        #[rkyv(with = Shared)]
        pub batch: Bytes,
        /// Where a scan goes on.
        pub next: Option<Position>,
    }

    /// Asks for rows by the distance of their [cells](crate::grid) from a point, and then in the order of the index.
    pub struct ScanOutwards {
        pub table: String,
        pub centre: LonLat,
        /// The first row that is wanted, unless that is the nearest.
        pub from: Option<Position>,
        /// It ends at the cells that are further than this angle.
        pub within: f64,
        pub max: u32,
    }

    /// Asks for what one row has been, from this time and version on, and before the time `to`.
    pub struct ReadHistory {
        pub table: String,
        pub key: String,
        pub from: (Micros, u64),
        pub to: Micros,
        pub max: u32,
    }

    /// The oldest first. There may be none even though it goes on.
    pub struct History {
        /// Each with when it happened, as a [change](ChangeRef) that has no old row.
        pub changes: Vec<(Micros, Vec<u8>)>,
        pub next: Option<(Micros, u64)>,
    }

    pub struct CountRows {
        pub table: String,
    }

    pub struct RowCounts {
        pub rows: u64,
        /// Every change that the watches up to this version called for has been made and finished.
        pub settled: u64,
    }

    /// Asks how far a shard's changes of a table have been finished.
    pub struct GetBacklog {
        pub table: String,
    }

    pub struct Backlog {
        /// Every change that was stored before this time has been finished.
        pub since: Micros,
        /// The first and the last entry that has outputs on their way to other shards.
        pub forwarding: Option<(u64, u64)>,
    }

    pub struct ListTables;

    pub struct Tables {
        pub tables: Vec<TableEntry>,
    }

    pub struct TableEntry {
        pub id: u32,
        pub name: String,
        pub kind: String,
        /// The catalog version that last added or ended a watch.
        pub watch_version: u64,
        /// The latest change to a watch that has since been forgotten.
        pub forgotten: u64,
    }

    /// Lists watches in the order of their last change, from this version and id on.
    pub struct ListWatches {
        pub table: String,
        pub from: (u64, u64),
    }

    /// Asks for the live watches that have these names. The answer may stop early, after about 1 MiB.
    pub struct FindWatches {
        pub table: String,
        pub names: Vec<String>,
    }

    pub struct Watches {
        pub table: TableEntry,
        pub watches: Vec<WatchEntry>,
        pub next: Option<(u64, u64)>,
    }

    /// A node does not look into the definition. It backfills the rows in the ranges when the watch begins and ends.
    pub struct NewWatch {
        pub name: String,
        /// Where its notifications may go, or nothing. Whoever adds the watch must have the right to push there.
        pub target: String,
        pub definition: Vec<u8>,
        pub ranges: Vec<(u64, u64)>,
    }

    pub struct WatchEntry {
        pub id: u64,
        pub watch: NewWatch,
        pub added: u64,
        /// Zero while it is live.
        pub ended: u64,
        pub changed: u64,
        pub note: String,
    }

    pub struct CreateTable {
        pub name: String,
        pub kind: String,
    }

    pub struct DeleteTable {
        pub name: String,
    }

    pub struct AddWatches {
        pub table: String,
        pub watches: Vec<NewWatch>,
    }

    pub struct PutWatches {
        pub add: AddWatches,
        /// A live watch with the name and another definition ends at the version that adds the new one.
        pub may_replace: bool,
        /// More are about to come, so the backfill waits for them.
        pub has_more: bool,
    }

    /// Ends the live watch with `name`, which must exist, and those of `ids` that still do.
    pub struct EndWatches {
        pub table: String,
        pub name: Option<String>,
        pub ids: Vec<u64>,
        pub note: String,
    }

    /// Ends a watch, unless the table has one with this target, even an ended one.
    pub struct EndUnlessShared {
        pub table: String,
        pub id: u64,
        pub target: String,
    }

    pub struct ForgetWatches {
        pub table: String,
        pub ids: Vec<u64>,
    }
}

crate::records! { 153 => TableEntry, 154 => WatchEntry }
