//! The layout of keys. Numbers are big-endian, so that keys sort as the numbers do.
//!
//! | Key | Value |
//! |---|---|
//! | `l` group generation index | a log entry, kept past truncation while it holds an unfinished message |
//! | `m` queue | the queue's metadata list |
//! | `r` group | the replica's vote and generation |
//! | `s` group generation table ... | a row of the group's state |
//!
//! A replica takes a new generation for each snapshot it receives, so an interrupted transfer spoils nothing.

use std::ops::Range;

use fabriq_protocol::GroupId;

use crate::QueueId;

/// The first byte of the keys of log entries, which a disk stores apart from rows.
pub const LOG: u8 = b'l';
/// The length of a key's first byte, group and generation, and that of an entry's key.
pub const HOME_BYTES: usize = 7;
pub const ENTRY_BYTES: usize = HOME_BYTES + 8;
pub(crate) const STATE: u8 = b's';

/// The tables of a group's state. These numbers are part of the stored format.
#[derive(Clone, Copy)]
pub(crate) enum TableId {
    Applied = 0,
    Meta = 1,
    Queues = 2,
    Topics = 3,
    Ready = 4,
    Delayed = 5,
    Keys = 6,
    BehindKey = 7,
    Leases = 8,
    Receipts = 9,
    Cancelled = 10,
    Sessions = 11,
    Dedup = 12,
    Timers = 13,
    References = 14,
    Sparse = 15,
    Outbox = 16,
    Links = 17,
    Tables = 18,
    Watches = 19,
    Rows = 20,
    Index = 21,
    Expiries = 22,
    Cluster = 23,
    Authors = 24,
    Outages = 25,
    Waiting = 26,
    BackingOff = 27,
    OpenBatches = 28,
    UnopenedBatches = 29,
    KeyedTotals = 30,
    DelayedBatches = 31,
    IdPages = 32,
    /// Followed by the table and the scope that each row is about.
    SecondaryKeys = 33,
    Holders = 34,
    Corrections = 35,
    Upgraded = 36,
    Schedules = 37,
    Ticks = 38,
    KeyTails = 39,
    KeyGaps = 40,
    NumberedCopies = 41,
    OneOffs = 42,
    Partitions = 43,
    Stretches = 44,
    Cursors = 45,
    Groups = 46,
    Producers = 47,
    History = 48,
    HistoryStarts = 49,
    Retentions = 50,
    Resets = 51,
}

pub(crate) fn replica(group: GroupId) -> Vec<u8> {
    [&b"r"[..], &group.to_be_bytes()].concat()
}

pub(crate) fn list(queue: QueueId) -> Vec<u8> {
    [&b"m"[..], &queue.to_be_bytes()].concat()
}

/// One generation of one replica.
#[derive(Clone, Copy)]
pub(crate) struct Home {
    pub group: GroupId,
    pub generation: u32,
}

impl Home {
    pub fn key(self, space: u8, rest: &[u8]) -> Vec<u8> {
        [&[space][..], &self.group.to_be_bytes(), &self.generation.to_be_bytes(), rest].concat()
    }

    pub fn entry(self, index: u64) -> Vec<u8> {
        self.key(LOG, &index.to_be_bytes())
    }

    /// The key of a table that is a single record.
    pub fn single(self, table: TableId) -> Vec<u8> {
        self.key(STATE, &[table as u8])
    }

    /// The bounds of these generations of a group, in one space.
    pub fn span(group: GroupId, generations: Range<u32>, space: u8) -> (Vec<u8>, Vec<u8>) {
        let start = |generation| Home { group, generation }.key(space, &[]);
        (start(generations.start), start(generations.end))
    }
}
