//! The entries of a shard's log. Each carries the settings that applying it needs.

use bytes::Bytes;
use fabriq_protocol::{
    GroupId, Micros, archived,
    batch::Batch,
    codec::Shared,
    fault::Fault,
    records,
    reply::Pushed,
    request::{QueuePosition, Terms},
    search::Pick,
    topic::Label,
};

use super::{
    groups::StoredOffset,
    leases::Lessee,
    partitions::{Cursor, PartitionId},
    resets::Admitted,
    tables::Backfill,
};
use crate::{QueueId, metadata::Serial};

records! {
    pub enum Op {
        100 => Mark,
        101 => OpenSession,
        102 => Store,
        103 => Grant,
        104 => Finish,
        105 => Revoke,
        106 => Expire,
        107 => FireTimers,
        108 => ExpireRecords,
        109 => DropQueue,
        110 => Return,
        111 => Arrive,
        112 => Forwarded,
        113 => CompactedBatch,
        114 => Rewrite,
        115 => GrantTo,
        116 => Amend,
        117 => Tick,
        118 => ForgetTicks,
        231 => AppendPacked,
        232 => Feed,
        233 => Trim,
        234 => ChangeGroup,
        235 => ForgetHistory,
    }
}

archived! {
    /// Does nothing but record its time and catalog version.
    pub struct Mark;

    pub struct OpenSession {
        /// The session is this key's alone.
        pub key: Serial,
    }

    /// A push. The batch is cut to what was admitted, and `refusal` says why.
    pub struct Store {
        pub session: u64,
        pub sequence: u64,
        pub targets: Vec<Target>,
        pub refusal: Option<Fault>,
        #[rkyv(with = Shared)]
        pub batch: Bytes,
    }

    /// Pushes a schedule's message, unless this tick or a later one has been pushed.
    pub struct Tick {
        pub schedule: u64,
        pub at: Micros,
        pub targets: Vec<Target>,
        #[rkyv(with = Shared)]
        pub batch: Bytes,
    }

    /// These schedules are gone.
    pub struct ForgetTicks {
        pub schedules: Vec<u64>,
    }

    /// A queue that receives the messages that match `filter`, or a retained topic.
    pub struct Target {
        pub queue: QueueId,
        /// Of a topic: the one that gets all the messages, or [`Self::BY_KEY`]. In format 1 these bytes are padding.
        pub partition: u16,
        pub delay: Micros,
        pub dedup_window: Micros,
        /// The messages only [reserve](fabriq_protocol::request::DEDUP_PREFIX) their deduplication ids.
pub only_reserves: bool,
        /// In format 1 this byte is padding, and so zero. Such an entry must do what it did on the replicas that applied it
        /// before the upgrade: each key, delay and deduplication id has rows of its own, and a tenant's group may have any id.
        pub is_format_2: bool,
/// How many a topic has. For a queue, and as padding in format 1, it is zero.
pub partitions: u16,
pub filter: Vec<(String, Vec<u8>)>,
    }

    /// Neighbours in a batch, and where they go.
    pub struct Parcel {
        pub first: u32,
        pub count: u32,
        pub targets: Vec<Target>,
    }

    /// Leases up to `max` ready messages.
    pub struct Grant {
        pub queue: QueueId,
        pub holder: u64,
        pub max: u32,
        pub bytes_max: u32,
        pub duration: Micros,
        pub max_attempts: u32,
        /// The holder buffers messages before it works on them.
        pub prefetch: bool,
        /// The holder gets nothing else with this lease.
        pub alone: bool,
        pub ignore_priority: bool,
        pub terms: Terms,
        /// Where the queue has a retention or dead-letters on a pop, that comes first.
        pub rule: Option<Rule>,
    }

    /// The same, and notes who gets them. Only format 1 has a grant without that.
    pub struct GrantTo {
        pub grant: Grant,
        pub lessee: Lessee,
    }

    /// An operator's change to those of these messages that are still there. It is a batch of a producer session.
    pub struct Amend {
        pub session: u64,
        pub sequence: u64,
        pub queue: QueueId,
        pub amendment: Amendment,
        pub includes_leased: bool,
        pub picks: Vec<Pick>,
        /// Who does what, for the audit log.
        pub summary: String,
    }

    pub enum Amendment {
        Delete,
        Release,
        Reschedule(Micros),
        Move { to: QueueId, is_redrive: bool, in_key_order: bool },
        Correct(#[rkyv(with = Shared)] Bytes),
    }

    /// Settles parts of leases.
    pub struct Finish {
        pub steps: Vec<Step>,
        pub rules: Vec<Rule>,
        #[rkyv(with = Shared)]
        pub outputs: Bytes,
    }

    pub struct Step {
        pub lease: u64,
        pub first: u32,
        pub count: u32,
        pub verdict: Verdict,
    }

    pub enum Verdict {
        /// Finishes the messages and, with them or not at all, creates these outputs.
        Ack(Vec<Parcel>),
        /// The same for each message by itself, with the output at its place in the parcel.
        AckEach(Parcel),
        /// The outputs were not admitted: the inputs go back, so that a delayed attempt cannot succeed after all.
        Refuse(Fault),
        Nack { delay: Option<Micros>, error: String },
        Release,
        /// The holder never confirmed that the messages reached it.
        Abandon,
        Renew(Micros),
        Start,
        /// Creates these outputs and raises the progress to this, unless it is there already.
        Advance(u64, Vec<Parcel>),
        Hide(Micros),
        LeaseAgain(QueueId, QueuePosition),
        /// The same for a message whose back-off ends at `due`. A [`QueuePosition`] would make every stored verdict larger.
        LeaseAgainDelayed { priority: u16, queue: QueueId, attempt: u32, sequence: u64, due: Micros },
    }

    /// What becomes of a queue's messages that fail or grow old.
    #[derive(Default)]
    pub struct Rule {
        pub queue: QueueId,
        pub name: String,
        pub max_attempts: u32,
        /// Zero for none.
        pub dead_letter: QueueId,
        pub backoff_min: Micros,
        pub backoff_max: Micros,
        pub retention: Micros,
        pub dead_letter_expired: bool,
        pub dead_letter_on_pop: bool,
        /// In format 1 this byte and the next are padding, and so zero.
        pub retry_at_once: bool,
        /// A message that expires with its attempts spent goes where it was bound.
        pub dead_letter_spent: bool,
    }

    /// Cancels a pop.
    pub struct Revoke {
        pub holder: u64,
        pub keep: Vec<u64>,
    }

    /// Takes back what is overdue in these leases.
    pub struct Expire {
        pub leases: Vec<u64>,
        pub rules: Vec<Rule>,
    }

    /// Ends the delays and the retention that are over, in these queues.
    pub struct FireTimers {
        pub rules: Vec<Rule>,
    }

    /// Drops the receipts, sessions and deduplication ids whose time is up.
    pub struct ExpireRecords;

    /// Removes a bounded part of a deleted or purged queue, or of a deleted topic.
    pub struct DropQueue {
        pub queue: QueueId,
    }

    /// Redrives dead letters. Only format 1 has these.
    pub struct Return {
        pub queue: QueueId,
        pub until: Micros,
        pub letters: Vec<Letter>,
    }

    pub struct Letter {
        pub priority: u16,
        pub end: u64,
        pub origin: QueueId,
    }

    /// Outputs from another shard's outbox: `forwards[i]` has the number `first + i` on that link.
    pub struct Arrive {
        pub from: GroupId,
        pub first: u64,
        pub forwards: Vec<Vec<Parcel>>,
        #[rkyv(with = Shared)]
        pub batch: Bytes,
    }

    /// Each of these shards has the forwards below that number.
    pub struct Forwarded {
        pub links: Vec<(GroupId, u64)>,
    }

    /// Changes to a table's rows, each with the old row and the new.
    pub struct Rewrite {
        pub table: QueueId,
        /// If so, the changes are also messages on the table's change queue.
        pub is_watched: bool,
        /// As that of a [`Target`].
        pub is_format_2: bool,
/// If so, the changes also go into the history. In format 1 this byte is padding.
pub keeps_history: bool,
pub last_version: u64,
        /// For a client's writes: the session, the batch's number, and its result.
        pub answer: Option<(u64, u64, Pushed)>,
        pub backfill: Option<Backfill>,
        #[rkyv(with = Shared)]
        pub batch: Bytes,
    }

    /// Adds to a partition those of these packed batches that are next in their producer's order.
    pub struct AppendPacked {
        pub partition: PartitionId,
        pub labels: Vec<Label>,
        #[rkyv(with = Shared)]
        pub batch: Bytes,
    }

    /// Gives a subscribed queue copies of some records and moves its cursor past them, if that is still at `from`.
    pub struct Feed {
        pub partition: PartitionId,
        pub feed: u64,
        pub from: Option<u64>,
        pub to: Cursor,
        pub target: Target,
        #[rkyv(with = Shared)]
        pub batch: Bytes,
    }

    /// Drops a bounded number of a partition's oldest records, of those that all of its feeds have passed.
    pub struct Trim {
        pub partition: PartitionId,
        pub retention: Micros,
        pub bytes_max: u64,
        /// Those before this offset go, however new they are.
        pub before: u64,
        /// The cursors of any others are forgotten.
        pub feeds: Vec<u64>,
    }

    pub struct ChangeGroup {
        pub name: String,
        pub change: GroupChange,
    }

    pub enum GroupChange {
        Advance(Vec<StoredOffset>),
        Set(Vec<StoredOffset>),
        Metadata { members: u32, metadata: Vec<u8> },
        Delete,
        /// Sets the offsets of one topic, unless the group has any there.
        Begin(Vec<StoredOffset>),
        /// Sets offsets, over which no earlier reader may commit.
        Reset(Vec<StoredOffset>),
        /// This reader has attended since the last reset.
        Admit(Admitted),
    }

    /// Drops the days of a table's history that ended by this time.
    pub struct ForgetHistory {
        pub table: QueueId,
        pub before: Micros,
    }

    /// Never proposed: replaces a truncated entry on disk when few of its messages are left.
    pub struct CompactedBatch {
        #[rkyv(with = Shared)]
        pub batch: Bytes,
    }
}

impl Verdict {
    /// The queue, place and end of back-off of the message that this takes back into its lease.
    pub fn leased_again(&self) -> Option<(QueueId, QueuePosition, Option<Micros>)> {
        match *self {
            Self::LeaseAgain(queue, queue_position) => Some((queue, queue_position, None)),
            Self::LeaseAgainDelayed { priority, queue, attempt, sequence, due } => {
                Some((queue, QueuePosition { priority, sequence, attempt }, Some(due)))
            }
            _ => None,
        }
    }
}

impl GroupChange {
    pub fn is_reset(&self) -> bool {
        matches!(self, Self::Reset(_) | Self::Delete)
    }
}

impl Op {
    pub fn parsed_batch(&self) -> Batch {
        self.batch().map_or_else(Batch::default, |bytes| Batch::parse(bytes.clone()).expect("its leader checked it"))
    }

    /// The messages that this entry holds.
    pub fn batch(&self) -> Option<&Bytes> {
        match self {
            Op::Store(Store { batch, .. })
            | Op::Finish(Finish { outputs: batch, .. })
            | Op::Tick(Tick { batch, .. })
            | Op::AppendPacked(AppendPacked { batch, .. })
            | Op::Feed(Feed { batch, .. })
            | Op::Arrive(Arrive { batch, .. })
            | Op::Rewrite(Rewrite { batch, .. })
            | Op::CompactedBatch(CompactedBatch { batch }) => Some(batch),
            _ => None,
        }
    }
}
