//! Rows of a table: what is written, what is stored, and what a change says.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use fabriq_calls::{PastChange, Placed, StoredRow};
use fabriq_protocol::table::{self, ChangeRef, RowRef, WriteRef};

use crate::{StoredMessage, micros};

/// A put or a delete of one row.
///
/// ```
/// # use {fabriq_client::RowWrite, std::time::Duration};
/// let write = RowWrite::put("bus-7", b"at the depot").index(42).if_version(9).ttl(Duration::from_secs(60));
/// ```
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct RowWrite<'a> {
    pub(crate) key: &'a str,
    pub(crate) write: WriteRef<'a>,
}

impl<'a> RowWrite<'a> {
    /// Makes or replaces a row, with a value of up to 64 KiB.
    pub fn put(key: &'a str, value: &'a [u8]) -> Self {
        Self { key, write: WriteRef { value: Some(value), ..WriteRef::default() } }
    }

    /// Deletes a row. If there is none, that is a [conflict](WriteOutcome::Conflict) with version 0.
    pub fn delete(key: &'a str) -> Self {
        Self { key, write: WriteRef::default() }
    }

    /// Leaves a row as it is, and sends it through the change queue as [`Cause::Restamped`]. If there is none, that is a
    /// [conflict](WriteOutcome::Conflict) with version 0.
    pub fn touch(key: &'a str) -> Self {
        Self { key, write: WriteRef { is_touch: true, ..WriteRef::default() } }
    }

    /// Where [scans](crate::Table::scan) find the row. Without this they do not.
    pub fn index(mut self, index: u64) -> Self {
        self.write.index = Some(index);
        self
    }

    /// Only if the row has this version, or with 0, only if there is no such row.
    pub fn if_version(mut self, version: u64) -> Self {
        self.write.version = Some(version);
        self
    }

    /// Only if the row's time, in any unit, is not later than this one, which it then takes. 0 is no time.
    pub fn time(mut self, time: u64) -> Self {
        self.write.time = time;
        self
    }

    /// As [`time`](Self::time), in microseconds since 1970, for a reading of a clock that may be wrong. One that is over
    /// 15 minutes [ahead](WriteOutcome::Ahead) of the cluster's is refused, and if the row has such a time, it is replaced.
    pub fn at(mut self, time: SystemTime) -> Self {
        self.write.is_clock = true;
        self.time(time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, micros).max(1))
    }

    /// The row expires after this long. Without this or [`keep_expiry`](Self::keep_expiry), it never does.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.write.life = micros(ttl).clamp(1, WriteRef::SAME_EXPIRY - 1);
        self
    }

    /// The row expires when it would have without this write.
    pub fn keep_expiry(mut self) -> Self {
        self.write.life = WriteRef::SAME_EXPIRY;
        self
    }
}

#[doc(hidden)]
impl<'a> From<RowWrite<'a>> for WriteRef<'a> {
    fn from(write: RowWrite<'a>) -> Self {
        write.write
    }
}

/// What became of a write that reached its table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum WriteOutcome {
    /// It took effect, with this version.
    Done(u64),
    /// Nothing changed, since the row has this version, or with 0, does not exist.
    Conflict(u64),
    /// Nothing changed, since the row has a later [time](RowWrite::time).
    Outdated,
    /// Nothing changed, since the write's [time](RowWrite::at) is far ahead of the cluster's clock.
    Ahead,
}

#[doc(hidden)]
impl From<Placed> for WriteOutcome {
    fn from(placed: Placed) -> Self {
        match placed {
            Placed::Stored(id) => Self::Done(id.entry + u64::from(id.offset)),
            Placed::PassedOver(id) if id.offset == table::OUTDATED => Self::Outdated,
            Placed::PassedOver(id) if id.offset == table::AHEAD => Self::Ahead,
            Placed::PassedOver(id) => Self::Conflict(id.entry),
        }
    }
}

/// A row as its table holds it. Cloning it copies no bytes.
#[derive(Clone, PartialEq, Eq)]
pub struct Row(StoredRow);

#[doc(hidden)]
impl From<StoredRow> for Row {
    fn from(row: StoredRow) -> Self {
        Self(row)
    }
}

impl Row {
    fn fields(&self) -> RowRef<'_> {
        self.0.fields()
    }

    /// Its key.
    pub fn key(&self) -> &str {
        self.0.key()
    }

    /// Its value.
    pub fn value(&self) -> &[u8] {
        self.fields().value
    }

    /// Rises with each write of this key, also across a delete, though not by one. Never 0.
    pub fn version(&self) -> u64 {
        self.fields().version
    }

    /// The version of the table's watches when the row was last written or backfilled.
    pub fn stamp(&self) -> u64 {
        self.fields().stamp
    }

    /// Its [index key](RowWrite::index).
    pub fn index(&self) -> Option<u64> {
        self.fields().index
    }

    /// The latest [time](RowWrite::time) that a write gave it.
    pub fn time(&self) -> Option<u64> {
        Some(self.fields().time).filter(|time| *time > 0)
    }

    /// When it was last put, by the cluster's clock. A row of an earlier release has this from its next change on.
    pub fn written_at(&self) -> Option<SystemTime> {
        Some(self.fields().written_at).filter(|at| *at > 0).map(crate::time_of)
    }

    /// For geo-bridge: the row as it is stored.
    #[doc(hidden)]
    pub fn stored(&self) -> &[u8] {
        self.0.stored()
    }

    /// For geo-bridge: the reverse.
    #[doc(hidden)]
    pub fn from_stored(key: &str, stored: &[u8]) -> Option<Self> {
        StoredRow::copied(key, stored).map(Self)
    }

    /// When it expires, by the cluster's clock.
    pub fn expires_at(&self) -> Option<SystemTime> {
        Some(self.fields().expires_at).filter(|at| *at > 0).map(|at| SystemTime::UNIX_EPOCH + Duration::from_micros(at))
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Row")
            .field("key", &self.key())
            .field("version", &self.version())
            .finish_non_exhaustive()
    }
}

/// Why a row changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// A put.
    Written,
    /// A delete.
    Deleted,
    /// Its time to live ran out.
    Expired,
    /// Only its stamp changed, since a watch on its part of the index began or ended, or it was [touched](RowWrite::touch).
    Restamped,
}

impl Cause {
    fn of(stored: u8) -> Option<Self> {
        match stored {
            ChangeRef::WRITTEN => Some(Self::Written),
            ChangeRef::DELETED => Some(Self::Deleted),
            ChangeRef::EXPIRED => Some(Self::Expired),
            ChangeRef::BACKFILLED => Some(Self::Restamped),
            _ => None,
        }
    }
}

/// A step in a row's [history](crate::Table::history).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PastRow {
    /// When it happened, by the cluster's clock.
    pub at: SystemTime,
    /// Why.
    pub cause: Cause,
    /// That of the row, or the one that the delete or expiry took.
    pub version: u64,
    /// The row after it.
    pub row: Option<Row>,
}

#[doc(hidden)]
impl From<PastChange> for PastRow {
    fn from(PastChange { at, cause, version, row }: PastChange) -> Self {
        Self { at: crate::time_of(at), cause: Cause::of(cause).unwrap_or(Cause::Written), version, row: row.map(Row) }
    }
}

/// A message of a table's [change queue](crate::Table::change_queue). Its key is the row's.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RowChange {
    /// Why it happened.
    pub cause: Cause,
    /// That of the new row, or the one that the delete or expiry took.
    pub version: u64,
    /// The version of the table's watches when it happened.
    pub stamp: u64,
    /// The row before.
    pub old: Option<Row>,
    /// The row after.
    pub new: Option<Row>,
}

impl RowChange {
    /// Reads a change, or returns `None` if the message is not one.
    pub fn of(message: &StoredMessage) -> Option<Self> {
        let (source, message) = message.source();
        let key = message.key?;
        let ChangeRef { cause, version, stamp, old, new } = ChangeRef::parse(message.body)?;
        let cause = Cause::of(cause)?;
        let [old, new] = [old, new].map(|row| StoredRow::new(source, key, row).map(Row));
        Some(Self { cause, version, stamp, old, new })
    }
}
