//! Bugs that the simulator plants, to show that its checker finds them.
//!
//! Only a debug build with the `planted-bugs` feature can switch one on. Everywhere else the checks compile to nothing.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bug {
    ConfirmBeforeSync,
    ForgetLastBatch,
    AcceptStaleAck,
    SkipBackfill,
    /// A write of a row overlooks the one that was proposed just before it.
    IgnorePendingWrites,
    /// Shard zero panics when it applies a push.
    PanicInApply,
    /// The catalog panics once it has made a change.
    PanicInCatalog,
    /// The log's records are never synced.
    SkipSync,
    /// A start takes a record that it can read for durable.
    TrustPageCache,
    /// A segment is written over while a start would still replay it.
    ReuseBeforeFlush,
    /// A partition's fetch leaves out the first batch that it should give.
    SkipRecords,
    /// A checkpoint leaves out the groups' offsets.
    ForgetOffsets,
    /// A subscription's cursor does not move past the last record that it has fed.
    FeedTwice,
    /// Retention does not wait for a subscribed queue.
    TrimUnfed,
    /// Partitions are added while outputs are under way.
    SkipHold,
}

#[cfg(all(feature = "planted-bugs", debug_assertions))]
thread_local! {
    /// The bug that nodes on this thread have.
    pub static PLANTED: std::cell::Cell<Option<Bug>> = const { std::cell::Cell::new(None) };
}

#[cfg(all(feature = "planted-bugs", debug_assertions))]
pub fn is(bug: Bug) -> bool {
    PLANTED.get() == Some(bug)
}

#[cfg(not(all(feature = "planted-bugs", debug_assertions)))]
pub const fn is(_: Bug) -> bool {
    false
}
