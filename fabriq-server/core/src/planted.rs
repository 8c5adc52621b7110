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
}

#[cfg(all(feature = "planted-bugs", debug_assertions))]
thread_local! {
    /// The bug that nodes on this thread have.
    pub static PLANTED: std::cell::Cell<Option<Bug>> = const { std::cell::Cell::new(None) };
}

#[cfg(all(feature = "planted-bugs", debug_assertions))]
pub(crate) fn is(bug: Bug) -> bool {
    PLANTED.get() == Some(bug)
}

#[cfg(not(all(feature = "planted-bugs", debug_assertions)))]
pub(crate) const fn is(_: Bug) -> bool {
    false
}
