//! Stored messages, as leases, peeks and searches return them.

use bytes::Bytes;

use crate::{Micros, codec::Shared};

crate::archived! {
    /// Messages of one shard. Their positions count from zero.
    #[derive(Default)]
    pub struct Messages {
        pub spans: Vec<Span>,
        #[rkyv(with = Shared)]
        pub batch: Bytes,
    }

    /// Neighbours in a stored batch, with what the shard knows of them.
    #[derive(Default)]
    pub struct Span {
        /// With the shard and the offset, this makes a message's id.
        pub entry: u64,
        pub offset: u32,
        pub count: u32,
        /// Counts this delivery.
        pub attempt: u32,
        pub priority: u16,
        /// Differs between the copies that a topic's queues have got of one message.
        pub copy: u16,
        pub sequence: u64,
        pub stored_at: Micros,
        /// Zero before the first lease.
        pub first_leased_at: Micros,
        /// The consumer must send `Start` before it works on these.
        pub on_trial: bool,
        pub progress: u64,
        pub origin: Option<Box<Origin>>,
        /// The body that its one message has been given, in place of that in the batch.
        pub correction: Option<Vec<u8>>,
    }

    /// Where a dead letter came from, and why.
    #[derive(Eq)]
    pub struct Origin {
        pub queue: String,
        pub attempts: u32,
        pub error: String,
        pub died_at: Micros,
    }
}
