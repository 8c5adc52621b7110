//! What a client asks of a node.

use bytes::Bytes;

use crate::{
    CATALOG, GroupId, Micros, NodeId,
    access::{CreateKey, GetKey, ListKeys, ListLinks, RevokeKey},
    backup::{Hold, ReadBackup, Resume},
    codec::Shared,
    group::{Attend, Commit, DeleteGroup, ListGroups, PutGroupMetadata},
    schedule::{DeleteSchedule, ListSchedules, PutSchedule},
    search::{Amend, ClientInfo, Find},
    settings::{Setting, Subscription},
    table::{
        AddWatches, CountRows, CreateTable, DeleteTable, EndUnlessShared, EndWatches, FindWatches, ForgetWatches,
        GetBacklog, GetRow, ListTables, ListWatches, PutWatches, ReadHistory, Scan, ScanOutwards,
    },
    topic::{Append, DeleteRecords, EndHolds, FetchRecords, HoldOutputs, PutTopic, Repartition, Seek, SubscribeFrom},
};

/// A push whose target starts with this stores nothing. Each message reserves its deduplication id in the queue that
/// the rest names, for the key whose hash is its body. A duplicate's `entry` is the hash that reserved the id first.
pub const DEDUP_PREFIX: &str = "^";
/// A deduplication id that starts with this is an import's, and has [a window of its own](crate::limits::IMPORTED_ID_WINDOW).
pub const IMPORTED_ID_PREFIX: &str = "fabriq.import/";
/// A push whose sequence has this bit belongs to no session. Its two numbers together name it, and the shard remembers its
/// result under them, so that it can be repeated through any node.
pub const ONE_OFF: u64 = 1 << 63;

crate::records! {
    /// Kinds below 20 are for the node that receives them. The rest are for the leader of the call's group.
    pub enum Request {
        1 version 2 => Hello,
        2 => Ping,
        3 => GetTopology,
        4 => GetStatus,
        5 version 2 => Pop,
        6 => Credit,
        7 => Stop,
        8 => GetKey,
        9 => Receiving,
        20 => Open,
        21 => Push,
        22 => Settle,
        23 => Cancel,
        24 => Fence,
        25 => Count,
        26 => Peek,

        28 => GetRow,
        29 => Scan,
        30 => CountRows,
        31 => FindLeases,
        32 => FindOriginal,
        33 => Hold,
        34 => Resume,
        35 => ReadBackup,
        36 => Find,
        37 => Amend,
        38 => ListSchedules,
        40 => Admin,
        41 => List,
        42 => ListTables,
        43 => ListWatches,
        44 => ListKeys,
        45 => ListLinks,
        200 => FetchRecords,
        201 => Seek,
        202 => Append,
        203 => DeleteRecords,
        204 => Attend,
        205 => Commit,
        206 => ListGroups,
        207 => DeleteGroup,
        208 => PutGroupMetadata,
        209 => ReadHistory,
        210 => ScanOutwards,
        211 => FindWatches,
        212 => GetBacklog,
    }
}

crate::archived! {
    /// The first request of a connection. Answered with the topology.
    pub struct Hello {
        pub key: String,
        pub secret: String,
    }

    pub struct Ping;

    pub struct GetTopology;

    pub struct GetStatus;

    /// Asks the home node for messages. Answered with any number of `Leased`, then `Done` or a fault.
    pub struct Pop {
        pub queue: String,
        /// Marks this call's leases, so that the client can cancel those it never got.
        pub holder: u64,
        pub credit: u32,
        /// `None` for a consumer, which stays open until `Stop`.
        pub wait: Option<Micros>,
        /// Zero for the queue's own setting.
        pub lease: Micros,
        pub terms: Terms,
        pub client: ClientInfo,
    }

    #[derive(Copy, Default)]
    pub struct Terms {
        /// A key's head comes with the messages that follow it.
        pub with_successors: bool,
        /// The messages may wait in a buffer, as those of a consumer do. In format 1 this byte is padding.
        pub prefetch: bool,
        /// Unless zero, marks the leases for [`FindLeases`].
        pub tag: u64,
    }

    /// Asks again for a shard's untouched leases with this tag.
    pub struct FindLeases {
        pub queue: String,
        pub tag: u64,
    }

    /// Asks for the first message with this deduplication id, under the key with this hash.
    pub struct FindOriginal {
        pub queue: String,
        pub key: u64,
        pub id: String,
    }

    /// Sent under the id of a `Pop`. Not answered.
    pub struct Credit {
        /// How many more `Leased` replies have arrived.
        pub received: u32,
        /// How many more messages may be sent.
        pub more: u32,
    }

    /// Says that a long reply is still arriving, so the client is slow and not dead. Not answered.
    pub struct Receiving;

    /// Sent under the id of a `Pop`, to end it.
    pub struct Stop;

    /// Opens a producer session on a shard.
    pub struct Open;

    pub struct Push {
        pub session: u64,
        /// Rises with each batch of the session; a retry repeats it.
        pub sequence: u64,
        /// An earlier attempt may still arrive, so a refusal must go through the log to be final.
        pub in_doubt: bool,
        /// A queue, a topic, a [partition](crate::topic::Layout::target), or a table after
/// [`TARGET_PREFIX`](crate::table::TARGET_PREFIX).
        pub target: String,
        #[rkyv(with = Shared)]
        pub batch: Bytes,
    }

    pub struct Settle {
        pub settlements: Vec<Settlement>,
        /// The outputs of the settlements, in order.
        #[rkyv(with = Shared)]
        pub outputs: Bytes,
    }

    /// What to do with some messages of a lease, named by their positions in it.
    pub struct Settlement {
        pub lease: u64,
        pub first: u32,
        pub count: u32,
        pub action: Action,
    }

    pub enum Action {
        Ack,
        /// Holds the queue or topic of each output.
        AckAndPush(Vec<String>),
        /// Each of the messages has one output, for this queue or topic, and succeeds or fails by itself.
        AckEach(String),
        /// Without a delay, the queue's back-off applies.
        Nack { delay: Option<Micros>, error: String },
        /// Gives the messages back unseen, which spends no attempt.
        Release,
        /// Moves the deadline to this long from now.
        Renew(Micros),
        /// Says that work on a prefetched last attempt begins.
        Start,
        /// Creates these outputs and raises the message's progress to this, unless it is there already.
        Advance(u64, Vec<String>),
        /// Like `Renew`, but zero ends the attempt at once, and a finished message is refused.
        Hide(Micros),
        /// Takes the first position's message back into the lease, if it has waited in this queue ever since.
        LeaseAgain(String, QueuePosition),
    }

    /// Where a message returns to when its lease ends.
    #[derive(Copy)]
    pub struct QueuePosition {
        pub priority: u16,
        pub sequence: u64,
        pub attempt: u32,
    }

    /// Releases every lease of `holder` but those in `keep`, and bars new ones.
    pub struct Cancel {
        pub holder: u64,
        pub keep: Vec<u64>,
    }

    /// Answered once no leader of the shard can act on an older catalog.
    pub struct Fence {
        pub catalog_version: u64,
    }

    pub struct Count {
        pub queue: String,
    }

    pub struct Peek {
        pub queue: String,
        pub max: u32,
    }

    /// A change to the catalog.
    pub struct Admin {
        /// Random, and the same in a retry, which then takes no second effect.
        pub token: u64,
        /// An encoded [`Change`].
        #[rkyv(with = Shared)]
        pub change: Bytes,
    }

    /// Lists queues and topics by name, a page at a time.
    pub struct List {
        pub from: String,
        pub max: u32,
    }
}

impl Request {
    /// Whether the leader of this group, in a cluster with this many shards, is one that serves such a request.
    pub fn may_go_to(&self, group: GroupId, shards: u16) -> bool {
        match self {
            Self::Admin(_)
            | Self::List(_)
            | Self::ListTables(_)
            | Self::ListWatches(_)
            | Self::FindWatches(_)
            | Self::ListSchedules(_)
            | Self::ListKeys(_)
            | Self::ListLinks(_) => group == CATALOG,
            Self::Hold(_) | Self::Resume(_) | Self::ReadBackup(_) => group == CATALOG || group < shards,
            _ => group < shards,
        }
    }
}

impl Settlement {
    /// For each of its messages that has outputs, where those go.
    pub fn outputs(&self) -> std::iter::RepeatN<&[String]> {
        match &self.action {
            Action::AckAndPush(names) | Action::Advance(_, names) => std::iter::repeat_n(names, 1),
            Action::AckEach(name) => std::iter::repeat_n(std::slice::from_ref(name), self.count as usize),
            _ => std::iter::repeat_n(&[], 0),
        }
    }

    /// The sum of `weight` over the targets of all its outputs.
    pub fn weigh_outputs(&self, weight: impl Fn(&String) -> usize) -> usize {
        let mut outputs = self.outputs();
        outputs.len() * outputs.next().into_iter().flatten().map(weight).sum::<usize>()
    }
}

impl Action {
    /// Finishes a message with outputs for these targets. Neighbours with one output each travel and apply as one range.
    pub fn ack_with(mut targets: Vec<String>) -> Self {
        match targets.len() {
            0 => Self::Ack,
            1 => Self::AckEach(targets.remove(0)),
            _ => Self::AckAndPush(targets),
        }
    }

    /// A reason that is too long is cut to its end.
    pub fn nack(delay: Option<Micros>, error: &str) -> Self {
        let start = error.ceil_char_boundary(error.len().saturating_sub(crate::limits::ERROR_BYTES_MAX));
        Self::Nack { delay, error: error[start..].to_owned() }
    }
}

crate::records! {
    /// A change to the catalog. These are also the entries of its log.
    pub enum Change {
        46 => DeleteSchedule,
        47 => SetCopies,
        48 => Shrink,
        49 => DeleteDeadLetterQueue,
        50 => CreateQueue,
        51 => SetQueue,
        52 => PurgeQueue,
        53 => DeleteQueue,
        54 => CreateTopic,
        55 => DeleteTopic,
        56 => Subscribe,
        57 => Unsubscribe,
        58 => Join,
        59 => Remove,
        60 => Removed,
        61 => Place,
        62 => CreateTable,
        63 => DeleteTable,
        64 => AddWatches,
        65 => EndWatches,
        66 => ForgetWatches,
        67 => CreateKey,
        68 => RevokeKey,
        69 => PutSchedule,
        79 => PutWatches,
        213 => HoldOutputs,
        214 => Repartition,
        215 => PutTopic,
        216 => SubscribeFrom,
        217 => EndHolds,
        218 => EndUnlessShared,
    }
}

crate::archived! {
    pub struct CreateQueue {
        pub name: String,
        pub settings: Vec<Setting>,
    }

    pub struct SetQueue {
        pub name: String,
        pub settings: Vec<Setting>,
    }

    pub struct PurgeQueue {
        pub name: String,
    }

    pub struct DeleteQueue {
        pub name: String,
    }

    /// Deletes a queue even if it takes others' dead letters. Those hold them until a queue has the name again.
    pub struct DeleteDeadLetterQueue {
        pub name: String,
    }

    pub struct CreateTopic {
        pub name: String,
    }

    pub struct DeleteTopic {
        pub name: String,
    }

    pub struct Subscribe {
        pub topic: String,
        pub subscription: Subscription,
    }

    pub struct Unsubscribe {
        pub topic: String,
        pub queue: String,
    }

    /// Adds a node, or updates its address and zone. Only nodes may ask.
    pub struct Join {
        pub node: NodeId,
        pub address: String,
        pub zone: String,
        /// The member whose damaged directory this node had, or zero.
        pub replaces: NodeId,
    }

    /// Starts moving a member's replicas away, unless too few members would be left for them.
    pub struct Remove {
        pub node: NodeId,
    }

    /// How many copies each shard is to have from now on: one of [`COPIES`].
    pub struct SetCopies {
        pub copies: u8,
    }

    /// As [`Remove`], even if shards lose a copy by it.
    pub struct Shrink {
        pub node: NodeId,
    }

    /// Forgets a member that holds no replica any more. Only the catalog's leader proposes it.
    pub struct Removed {
        pub node: NodeId,
    }

    /// Sets where the voters of each shard, and then of the catalog, belong. Only the catalog's leader proposes it.
    pub struct Place {
        /// The catalog version whose members this was planned for.
        pub members_version: u64,
        pub placement: Vec<Vec<NodeId>>,
    }
}

/// The numbers of copies that a cluster may have. An even one would survive no more failures than the one below it.
pub const COPIES: [u8; 3] = [1, 3, 5];
