//! Why a node did not do what was asked.

use std::fmt;

crate::archived! {
    /// A stable number for a kind of fault. Numbers are never reused, and a client takes an unknown one as a refusal.
    #[derive(Copy, Eq)]
    pub struct Code(pub u16);

    /// A refusal, or with [`Code::INTERRUPTED`] and [`Code::FORGOTTEN`], an unknown outcome.
    #[derive(Eq)]
    pub struct Fault {
        pub code: Code,
        pub detail: String,
        /// For refused outputs, the queue or topic that refused them. For a dead-letter queue that cannot be deleted, a
        /// queue that uses it.
        pub target: Option<String>,
    }
}

impl Code {
    /// A reply does not fit its request. No node sends this.
    pub const UNEXPECTED: Code = Code(0);
    /// This node cannot serve the request now and did nothing: ask again, perhaps elsewhere.
    pub const ELSEWHERE: Code = Code(1);
    /// The request may yet take effect: ask again.
    pub const INTERRUPTED: Code = Code(2);
    /// The shard no longer remembers the producer or the lease.
    pub const FORGOTTEN: Code = Code(3);
    pub const INVALID: Code = Code(4);
    pub const TOO_LARGE: Code = Code(5);
    pub const DENIED: Code = Code(6);
    pub const NOT_FOUND: Code = Code(7);
    pub const CONFLICT: Code = Code(8);
    pub const QUEUE_FULL: Code = Code(9);
    pub const DISK_FULL: Code = Code(10);
    pub const LEASE_LOST: Code = Code(11);
    /// The access key is good, and lacks the right.
    pub const FORBIDDEN: Code = Code(12);
    /// The push does not fit the topic's partitions, and is to be sent by the [layout](crate::topic::Layout) that this gives.
    pub const REROUTE: Code = Code(13);
    /// A reader's offset is not in the partition: mostly, retention has dropped that record.
    pub const OUT_OF_RANGE: Code = Code(14);
    /// The change adds partitions, and is to be made as a [`Repartition`](crate::topic::Repartition).
    pub const NEEDS_HOLD: Code = Code(15);
}

impl Fault {
    pub fn new(code: Code, detail: impl Into<String>) -> Self {
        Self { code, detail: detail.into(), target: None }
    }

    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::new(Code::INVALID, detail)
    }

    pub fn elsewhere(detail: impl Into<String>) -> Self {
        Self::new(Code::ELSEWHERE, detail)
    }

    pub fn interrupted(detail: impl Into<String>) -> Self {
        Self::new(Code::INTERRUPTED, detail)
    }

    /// Whether the same request may fare better in a moment.
    pub fn is_transient(&self) -> bool {
        [Code::ELSEWHERE, Code::INTERRUPTED].contains(&self.code)
    }

    pub fn no_queue(name: &str) -> Self {
        Self::new(
            Code::NOT_FOUND,
            format!("queue `{name}` does not exist; create it with `fabriq queue create {name}`"),
        )
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.detail)
    }
}

impl std::error::Error for Fault {}
