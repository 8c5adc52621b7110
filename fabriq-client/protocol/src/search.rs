//! Finding the messages of a queue in any state, and changing them without a lease.

use std::ops::Range;

use bytes::Bytes;

use crate::{
    GroupId, Micros,
    batch::MessageRef,
    codec::Shared,
    messages::{Messages, Span},
    ring,
};

/// Of one [`Amend`].
pub const PICKS_MAX: usize = 256;
pub const PICKED_MESSAGES_MAX: u32 = 4096;

crate::archived! {
    #[derive(Copy, Eq)]
    pub enum MessageState {
        Ready,
        Leased,
        Delayed,
        BehindKey,
    }

    /// A message passes if all that is given holds of it.
    #[derive(Default)]
    pub struct Filter {
        pub state: Option<MessageState>,
        pub key: Option<String>,
        pub headers: Vec<(String, Vec<u8>)>,
        /// A part of a dead letter's error, in any letter case.
        pub error: Option<String>,
        /// All of it, letter for letter.
        pub exact_error: Option<String>,
        /// The queue that a dead letter came from.
        pub origin: Option<String>,
        /// Since it was pushed.
        pub older_than: Option<Micros>,
        pub newer_than: Option<Micros>,
    }

    /// Asks a shard for the next stretch of a queue's messages. Answered with [`Found`].
    pub struct Find {
        pub queue: String,
        pub filter: Box<Filter>,
        /// Only the message with this entry and offset. A queue has two if two others have sent it their dead letters.
        pub id: Option<(u64, u32)>,
        /// From the last [`Found`].
        pub from: Option<Bookmark>,
        pub max: u32,
        pub with_bodies: bool,
    }

    /// Where a search of a shard goes on.
    #[derive(Copy)]
    pub struct Bookmark {
        pub position: Position,
        /// Messages that were pushed since the search began are left out, so that it ends.
        pub last_entry: u64,
    }

    /// A shard lists messages in this order: by id, and two with one id by their places in the shard's order.
    #[derive(Copy, Default, Eq, PartialOrd, Ord)]
    pub struct Position {
        pub entry: u64,
        pub offset: u32,
        pub sequence: u64,
    }

    pub struct Found {
        /// With no batch, unless bodies were asked for.
        pub messages: Messages,
        /// One for each span.
        pub standings: Vec<Standing>,
        /// `None` when the shard is done.
        pub next: Option<Bookmark>,
        /// The node has other work, which a long search should leave room for.
        pub is_busy: bool,
    }

    pub enum Standing {
        Ready,
        BehindKey,
        Delayed { until: Micros },
        Leased { since: Micros, until: Micros, holder: Option<Holder> },
    }

    /// Who has a lease.
    pub struct Holder {
        /// The id and the name of its access key, unless that is revoked.
        pub key: Option<(String, String)>,
        pub client: ClientInfo,
    }

    /// Where a pop comes from, and what its program calls itself.
    #[derive(Default)]
    pub struct ClientInfo {
        /// The node fills this in.
        pub address: String,
        pub name: String,
    }

    /// Changes messages that a [`Find`] has found. It is a batch of a producer session, and so takes effect once. Answered
    /// with `Pushed`, which counts those that were still there. With no picks it is only checked.
    pub struct Amend {
        pub session: u64,
        pub sequence: u64,
        pub queue: String,
        pub amendment: Amendment,
        /// Whether it may take messages away from their holders.
        pub includes_leased: bool,
        pub picks: Vec<Pick>,
    }

    pub enum Amendment {
        Delete,
        /// Ends their leases, which spends no attempt.
        Release,
        /// Makes them ready after this delay, and not before that time.
        Reschedule { delay: Micros, at: Micros },
        /// A redrive also makes them dead letters no more. With `in_key_order`, one that is behind its key stays.
        Move { to: String, is_redrive: bool, in_key_order: bool },
        /// Gives one message another body.
        Correct(#[rkyv(with = Shared)] Bytes),
    }

    /// Neighbours in an entry, from this offset and this place in the shard's order on.
    #[derive(Copy)]
    pub struct Pick {
        pub entry: u64,
        pub offset: u32,
        pub count: u32,
        pub sequence: u64,
        pub copy: u16,
    }
}

impl Filter {
    /// Those that may have messages which pass it.
    pub fn shards(&self, shards: u16) -> Range<GroupId> {
        let of_key = self.key.as_ref().map(|key| ring::shard_of(ring::hash(key.as_bytes()), shards));
        of_key.map_or(0..shards, |shard| shard..shard + 1)
    }

    /// Whether it asks for something that only a message's own bytes have.
    pub fn needs_content(&self) -> bool {
        self.key.is_some() || !self.headers.is_empty()
    }

    pub fn passes_content(&self, message: &MessageRef) -> bool {
        self.key.as_deref().is_none_or(|key| message.key == Some(key))
            && self.headers.iter().all(|(name, value)| message.headers.contains(&(name, value)))
    }
}

impl Pick {
    /// Adds the messages of `next` if they follow these, and returns whether it has.
    pub fn absorb(&mut self, next: Pick) -> bool {
        let follows = next
            == Pick {
                offset: self.offset + self.count,
                sequence: self.sequence + u64::from(self.count),
                count: next.count,
                ..*self
            };
        self.count += if follows { next.count } else { 0 };
        follows
    }
}

impl From<&Span> for Pick {
    fn from(&Span { entry, offset, count, copy, sequence, .. }: &Span) -> Self {
        Self { entry, offset, count, copy, sequence }
    }
}

impl Standing {
    pub fn state(&self) -> MessageState {
        match self {
            Self::Ready => MessageState::Ready,
            Self::BehindKey => MessageState::BehindKey,
            Self::Delayed { .. } => MessageState::Delayed,
            Self::Leased { .. } => MessageState::Leased,
        }
    }
}

impl ClientInfo {
    /// A name that is too long is cut.
    pub fn new(address: String, name: &str) -> Self {
        Self { address, name: name[..name.floor_char_boundary(crate::limits::NAME_BYTES_MAX)].to_owned() }
    }
}
