//! What nodes say to each other. Any of it may be lost.

use bytes::Bytes;
use fabriq_protocol::{
    GroupId, Micros, NodeId, archived,
    backup::ChunkRow,
    codec::{ALIGNMENT, Buffer, DecodeError, Record, Shared},
    records,
    reply::{DiskLevel, Leased},
    request::Terms,
    search::ClientInfo,
    settings::Pace,
};

use protobuf::ProtobufEnum;
use raft::eraftpb::MessageType;

use crate::QueueId;

/// The oldest and the newest version of the protocol between nodes that this release speaks. Two nodes link if they
/// share one.
pub const PROTOCOL_VERSIONS: (u16, u16) = (2, 2);

/// Heartbeats and votes have their own stream, so that they never wait behind bodies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Control,
    Data,
}

/// Everything that one turn of a node has for one peer on one lane.
#[derive(Debug, Clone, PartialEq)]
pub struct Frame {
    pub head: FrameHead,
    pub messages: Vec<PeerMessage>,
}

impl PeerMessage {
    pub fn lane(&self) -> Lane {
        match self {
            Self::RaftMessage(message) if !message.is_of_log() => Lane::Control,
            Self::Heartbeat(_) | Self::Retired(_) => Lane::Control,
            _ => Lane::Data,
        }
    }

    /// Whether it does no harm when it comes late or twice.
    pub(crate) fn takes_any_order(&self) -> bool {
        matches!(self, Self::RaftMessage(_) | Self::Heartbeat(_) | Self::Retired(_) | Self::Detour(_))
    }

    /// The group that this message is for, unless it is for the node.
    pub(crate) fn group(&self) -> Option<GroupId> {
        match *self {
            Self::RaftMessage(RaftMessage { group, .. })
            | Self::Stray(Stray { group })
            | Self::Evict(Evict { group, .. })
            | Self::Chunk(Chunk { group, .. })
            | Self::ChunkTaken(ChunkTaken { group, .. })
            | Self::Deliver(Deliver { to: group, .. })
            | Self::FeedCheck(FeedCheck { to: group, .. })
            | Self::Delivered(Delivered { from: group, .. })
            | Self::Abandon(Abandon { shard: group, .. })
            | Self::Extend(Extend { shard: group, .. }) => Some(group),
            _ => None,
        }
    }

    /// About how large it is.
    pub fn bytes(&self) -> usize {
        128 + match self {
            Self::RaftMessage(message) => message.entries.iter().map(|entry| entry.data.len()).sum(),
            Self::Chunk(chunk) => chunk.rows.iter().map(|row| row.value.len()).sum(),
            Self::Relay(relay) => relay.request.len(),
            Self::Relayed(relayed) => relayed.reply.len(),
            Self::Deliver(deliver) => deliver.arrive.len(),
            Self::Fetched(fetched) => fetched.leased.messages.batch.len(),
            Self::Detour(detour) => detour.frame.len(),
            _ => 0,
        }
    }
}

impl Frame {
    /// A `u32` length, four zeros, and then each record in the same way, padded to eight bytes.
    pub fn encode(&self) -> Buffer {
        fn part(buffer: &mut Buffer, record: &impl Record) {
            let length = buffer.put_header(&[0; 8]);
            record.write(buffer);
            buffer.fill_in(length);
            buffer.align();
        }
        let mut buffer = Buffer::default();
        let length = buffer.put_header(&[0; 8]);
        part(&mut buffer, &self.head);
        self.messages.iter().for_each(|message| part(&mut buffer, message));
        buffer.fill_in(length);
        buffer
    }

    /// Decodes what follows the frame's first eight bytes. A message of an unknown kind or version goes to `skip`, and
    /// costs the others nothing.
    pub fn decode(mut rest: Bytes, mut skip: impl FnMut(DecodeError)) -> Result<Self, DecodeError> {
        fn part(rest: &mut Bytes) -> Result<Bytes, DecodeError> {
            let length = rest.first_chunk().map(|length| u32::from_le_bytes(*length) as usize);
            let length = length.filter(|length| 8 + length.next_multiple_of(ALIGNMENT) <= rest.len());
            let length = length.ok_or(DecodeError::Malformed("frame"))?;
            Ok(rest.split_to(8 + length.next_multiple_of(ALIGNMENT)).slice(8..8 + length))
        }
        let mut frame = Self { head: FrameHead::decode(&part(&mut rest)?)?, messages: Vec::new() };
        while !rest.is_empty() {
            match PeerMessage::decode(&part(&mut rest)?) {
                Err(unknown @ DecodeError::Unknown { .. }) => skip(unknown),
                message => frame.messages.push(message?),
            }
        }
        Ok(frame)
    }
}

records! { 160 version 2 => FrameHead, 161 => PeerHello }

records! {
    pub enum PeerMessage {
        170 => RaftMessage,
        171 version 2 => Report,
        172 => Missed,
        173 => Retired,
        174 => Stray,
        175 => Evict,
        176 => Chunk,
        177 version 2 => ChunkTaken,
        178 => Relay,
        179 => Relayed,
        180 => Deliver,
        181 => Delivered,
        182 => Abandon,
        183 version 2 => Fetch,
        184 version 2 => Fetched,
        185 => FetchDone,
        186 => Watch,
        187 => Watched,
        188 => Wake,
        189 => Holding,
        190 => Lookup,
        191 => Holders,
        192 => Heartbeat,
        193 => Detour,
        194 => Extend,
        195 => Usage,
        196 => UsageSeen,
        197 => PermitRequest,
        198 => Allotment,
        199 => FeedCheck,
    }
}

archived! {
    /// Opens a link.
    pub struct PeerHello {
        pub cluster: u64,
        pub from: NodeId,
        pub boot: u64,
        /// Whom the caller expects at this address, or zero if it only announces its own.
        pub to: NodeId,
        pub address: String,
        /// Derived from the cluster's secret. TLS has already proved the other side.
        pub secret: String,
        /// Its release, for people.
        pub version: String,
        /// Its [`PROTOCOL_VERSIONS`].
        pub protocol_versions: (u16, u16),
    }

    pub struct FrameHead {
        /// Rises with each start of the sender.
        pub boot: u64,
        /// Counts the data lane's frames to this peer from one; zero on the control lane.
        pub number: u64,
        pub times: Times,
    }

    /// The clocks when a frame is sent.
    #[derive(Copy, Default)]
    pub struct Times {
        pub wall: Micros,
        pub monotonic: Micros,
        /// What the receiver's monotonic clock shows at least, going by its last frame. Zero if there was none.
        pub echo: Micros,
    }

    /// A message of the `raft` crate, in our own encoding so that no protobuf is parsed from the network.
    pub struct RaftMessage {
        pub group: GroupId,
        pub kind: u8,
        pub reject: bool,
        pub term: u64,
        pub log_term: u64,
        pub index: u64,
        pub commit: u64,
        pub commit_term: u64,
        pub reject_hint: u64,
        /// Every replica has the log up to here, as far as the sender knows.
        pub floor: u64,
        pub context: Vec<u8>,
        pub entries: Vec<LogEntry>,
    }

    /// A log entry, in a message or on disk. Its index follows from its place.
    pub struct LogEntry {
        pub term: u64,
        pub is_conf_change: bool,
        #[rkyv(with = Shared)]
        pub data: Bytes,
    }

    /// Says that a node runs, for all of its groups at once.
    #[derive(Default)]
    pub struct Heartbeat {
        /// The two nodes vote in a group together, so the next heartbeat comes within a tick and not a second.
        pub is_frequent: bool,
        pub catalog_version: u64,
        /// The nodes whose frames do not reach the sender directly.
        pub unheard: Vec<NodeId>,
        /// Those of them whose frames have kept coming by a detour.
        pub cut_off: Vec<NodeId>,
    }

    /// A frame between two nodes that reach each other only through the receiver.
    pub struct Detour {
        pub from: NodeId,
        pub to: NodeId,
        pub is_control: bool,
        #[rkyv(with = Shared)]
        pub frame: Bytes,
    }

    /// What a node leads and how it is. Sent on each change, and after frames were lost.
    #[derive(Default)]
    pub struct Report {
        pub workers: u16,
        pub is_draining: bool,
        pub disk: DiskLevel,
        pub is_disk_stalled: bool,
        /// The shards that it is too far behind in for the room on its disk.
        pub unaffordable: Vec<GroupId>,
        /// The shards whose replicas there have stopped.
        pub stopped: Vec<GroupId>,
        pub groups: Vec<Led>,
    }

    #[derive(Default)]
    pub struct Led {
        pub group: GroupId,
        pub term: u64,
        pub voters: Vec<NodeId>,
        pub learners: Vec<NodeId>,
        /// The members that wait for a snapshot, or for room on their disk.
        pub behind: Vec<NodeId>,
        /// Some voter may still count its majorities by the members from before the last change.
        pub is_changing: bool,
    }

    /// What the sender's shards now hold of some queues that have a limit. Answered with `UsageSeen`.
    pub struct Usage {
        pub number: u64,
        /// The sender holds nothing of any other such queue.
        pub is_complete: bool,
        pub sizes: Vec<(QueueId, Size)>,
    }

    pub struct UsageSeen {
        pub number: u64,
    }

    #[derive(Copy, Default)]
    pub struct Size {
        pub messages: u64,
        pub bytes: u64,
    }

    /// Where a leading node stands with a queue that has a rate or a cap. For the owner of the queue's list.
    #[derive(Copy, Default)]
    pub struct PermitRequest {
        pub queue: QueueId,
        /// The last [`Allotment`] that these counts include.
        pub seen: u64,
        pub leased: u64,
        /// Its permits, with those of leases that are on their way.
        pub permits: u64,
        /// How many it has given up unused since its last request.
        pub returned: u64,
        /// What it has ready beyond its permits.
        pub wanted: Wanted,
    }

    #[derive(Copy, Default)]
    pub struct Wanted {
        pub messages: u64,
        pub top_priority: u16,
        pub oldest: Micros,
    }

    /// Permits to lease so many more messages. Answered with a [`PermitRequest`].
    pub struct Allotment {
        pub queue: QueueId,
        /// Rises with each.
        pub number: u64,
        pub permits: u64,
        /// They are good only under these settings.
        pub pace: Pace,
    }

    /// Some of your frames did not arrive.
    pub struct Missed;

    /// You have been removed from the cluster.
    pub struct Retired;

    /// I hold a replica that the placement does not give me.
    pub struct Stray {
        pub group: GroupId,
    }

    /// As of this committed entry, you are no member of the group.
    pub struct Evict {
        pub group: GroupId,
        pub term: u64,
        pub index: u64,
    }

    /// A piece of a snapshot.
    pub struct Chunk {
        pub group: GroupId,
        pub term: u64,
        pub transfer: u64,
        pub number: u64,
        pub rows: Vec<ChunkRow>,
        pub last: bool,
    }

    pub struct ChunkTaken {
        pub group: GroupId,
        pub transfer: u64,
        pub number: u64,
        /// If not, the transfer must start again.
        pub accepted: bool,
    }

    /// A client's request, for a leader that the client cannot reach.
    pub struct Relay {
        pub client: u64,
        pub call: u64,
        /// The serial of the client's access key.
        pub key: u32,
        pub group: GroupId,
        #[rkyv(with = Shared)]
        pub request: Bytes,
    }

    pub struct Relayed {
        pub client: u64,
        pub call: u64,
        #[rkyv(with = Shared)]
        pub reply: Bytes,
    }

    /// Forwards from an outbox, as the `Arrive` entry that the receiving shard is to log.
    pub struct Deliver {
        pub to: GroupId,
        #[rkyv(with = Shared)]
        pub arrive: Bytes,
    }

    pub struct Delivered {
        pub from: GroupId,
        pub to: GroupId,
        pub expected: u64,
    }

    /// Asks whether a partition has given a subscribed queue all that it stored before more partitions were added. If so,
    /// it comes back as the answer.
    pub struct FeedCheck {
        pub from: GroupId,
        pub to: GroupId,
        pub topic: u32,
        pub partition: u16,
        pub feed: u64,
        /// Of the catalog, which added them.
        pub version: u64,
        pub is_answer: bool,
    }

    /// This lease's holder never confirmed it.
    pub struct Abandon {
        pub shard: GroupId,
        pub lease: u64,
        /// It was sent to the holder, who may have it after all.
        pub was_sent: bool,
    }

    /// This lease is still on its way to a holder behind a slow link, which cannot renew it yet.
    pub struct Extend {
        pub shard: GroupId,
        pub lease: u64,
        pub duration: Micros,
    }

    /// One hop of a pop. Answered with a `Fetched` for each lease, and then `FetchDone`.
    pub struct Fetch {
        pub request: u64,
        pub queue: QueueId,
        /// The serial of the client's access key, which a home node may not know to be revoked.
        pub key: u32,
        pub holder: u64,
        pub max: u32,
        /// A fetch takes about this much, and at least one message.
        pub bytes_max: u32,
        pub duration: Micros,
        pub prefetch: bool,
        pub terms: Terms,
        pub client: ClientInfo,
    }

    /// With no batch, the home node is to read the bodies from its own copy of the shard.
    pub struct Fetched {
        pub request: u64,
        pub leased: Leased,
    }

    pub struct FetchDone {
        pub request: u64,
        /// There may be a lease that was not sent, or the holder is barred.
        pub broken: bool,
        pub ready: ReadyCount,
        /// From the owner of the queue's metadata list, after a miss.
        pub holders: Option<Vec<Holding>>,
    }

    /// What a node has ready. A node that answers with none has also promised a `Wake`.
    #[derive(Copy, Default)]
    pub struct ReadyCount {
        pub available: u64,
        pub oldest: Micros,
        /// All of them are the backlog of tenants.
        pub is_tenant_backlog: bool,
    }

    /// One request of a sweep.
    pub struct Watch {
        pub request: u64,
        pub queue: QueueId,
    }

    pub struct Watched {
        pub request: u64,
        pub ready: ReadyCount,
        /// The shards that certainly have nothing ready.
        pub empty: Vec<GroupId>,
    }

    pub struct Wake {
        pub queue: QueueId,
        pub ready: ReadyCount,
    }

    /// A line of a queue's metadata list.
    #[derive(Copy)]
    pub struct Holding {
        pub queue: QueueId,
        pub node: NodeId,
        pub version: u64,
        pub ready: ReadyCount,
    }

    pub struct Lookup {
        pub queue: QueueId,
    }

    /// A queue's metadata list, in a message or on disk.
    pub struct Holders {
        pub queue: QueueId,
        pub holders: Vec<Holding>,
    }
}

impl Size {
    pub fn is_zero(self) -> bool {
        self == Self::default()
    }
}

impl std::ops::Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { messages: self.messages + other.messages, bytes: self.bytes + other.bytes }
    }
}

impl std::ops::Sub for Size {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { messages: self.messages - other.messages, bytes: self.bytes - other.bytes }
    }
}

impl std::iter::Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), std::ops::Add::add)
    }
}

impl RaftMessage {
    pub(crate) fn message_type(&self) -> Option<MessageType> {
        MessageType::from_i32(self.kind.into())
    }

    /// Whether it must keep its place among the entries.
    fn is_of_log(&self) -> bool {
        use MessageType::{MsgAppend, MsgAppendResponse, MsgTimeoutNow};
        matches!(self.message_type(), Some(MsgAppend | MsgAppendResponse | MsgTimeoutNow))
    }
}
