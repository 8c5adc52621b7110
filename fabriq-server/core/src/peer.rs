//! What nodes say to each other. Any of it may be lost.

use bytes::Bytes;
use fabriq_protocol::{
    GroupId, Micros, NodeId, archived,
    backup::ChunkRow,
    codec::{ALIGNMENT, Buffer, DecodeError, Record, Shared},
    records,
    reply::{DiskLevel, Leased},
    request::Terms,
};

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

    /// Decodes what follows the frame's first eight bytes. Messages of a later version are passed over.
    pub fn decode(mut rest: Bytes) -> Result<Self, DecodeError> {
        fn part(rest: &mut Bytes) -> Result<Bytes, DecodeError> {
            let length = rest.first_chunk().map(|length| u32::from_le_bytes(*length) as usize);
            let length = length.filter(|length| 8 + length.next_multiple_of(ALIGNMENT) <= rest.len());
            let length = length.ok_or(DecodeError::Malformed("frame"))?;
            Ok(rest.split_to(8 + length.next_multiple_of(ALIGNMENT)).slice(8..8 + length))
        }
        let mut frame = Self { head: FrameHead::decode(&part(&mut rest)?)?, messages: Vec::new() };
        while !rest.is_empty() {
            match PeerMessage::decode(&part(&mut rest)?) {
                Err(DecodeError::Unknown { .. }) => {}
                message => frame.messages.push(message?),
            }
        }
        Ok(frame)
    }
}

records! { 160 => FrameHead, 161 => PeerHello }

records! {
    pub enum PeerMessage {
        170 => RaftMessage,
        171 => Report,
        172 => Missed,
        173 => Retired,
        174 => Stray,
        175 => Evict,
        176 => Chunk,
        177 => ChunkTaken,
        178 => Relay,
        179 => Relayed,
        180 => Deliver,
        181 => Delivered,
        182 => Abandon,
        183 => Fetch,
        184 => Fetched,
        185 => FetchDone,
        186 => Watch,
        187 => Watched,
        188 => Wake,
        189 => Holding,
        190 => Lookup,
        191 => Holders,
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
        pub wall: Micros,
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
        /// From a leader: every replica has the log up to here.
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

    /// What a node leads and how it is. Sent on each change, and every second.
    #[derive(Default)]
    pub struct Report {
        pub draining: bool,
        pub disk: DiskLevel,
        pub is_disk_stalled: bool,
        /// The shards that it is too far behind in for the room on its disk.
        pub unaffordable: Vec<GroupId>,
        pub catalog_version: u64,
        pub groups: Vec<Led>,
        /// Of the queues that have a limit.
        pub usage: Vec<Usage>,
    }

    pub struct Led {
        pub group: GroupId,
        pub term: u64,
        pub voters: Vec<NodeId>,
        pub learners: Vec<NodeId>,
        /// The members that wait for a snapshot, or for room on their disk.
        pub behind: Vec<NodeId>,
    }

    #[derive(Copy, Default)]
    pub struct Usage {
        pub queue: QueueId,
        pub messages: u64,
        pub bytes: u64,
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

    /// This lease's holder never confirmed it.
    pub struct Abandon {
        pub shard: GroupId,
        pub lease: u64,
        /// It was sent to the holder, who may have it after all.
        pub was_sent: bool,
    }

    /// One hop of a pop. Answered with a `Fetched` for each lease, and then `FetchDone`.
    pub struct Fetch {
        pub errand: u64,
        pub queue: QueueId,
        /// The serial of the client's access key, which a home node may not know to be revoked.
        pub key: u32,
        pub holder: u64,
        pub max: u32,
        pub duration: Micros,
        pub prefetch: bool,
        pub terms: Terms,
    }

    /// With no batch, the home node is to read the bodies from its own copy of the shard.
    pub struct Fetched {
        pub errand: u64,
        pub leased: Leased,
    }

    pub struct FetchDone {
        pub errand: u64,
        /// There may be a lease that was not sent, or the holder is barred.
        pub broken: bool,
        pub stock: Stock,
        /// From the owner of the queue's metadata list, after a miss.
        pub holders: Option<Vec<Holding>>,
    }

    /// What a node has ready. A node that answers with none has also promised a `Wake`.
    #[derive(Copy, Default)]
    pub struct Stock {
        pub available: u64,
        pub oldest: Micros,
        /// All of it is the backlog of tenants.
        pub is_crowd: bool,
    }

    /// One request of a sweep.
    pub struct Watch {
        pub errand: u64,
        pub queue: QueueId,
    }

    pub struct Watched {
        pub errand: u64,
        pub stock: Stock,
        /// The shards that certainly have nothing ready.
        pub empty: Vec<GroupId>,
    }

    pub struct Wake {
        pub queue: QueueId,
        pub stock: Stock,
    }

    /// A line of a queue's metadata list.
    #[derive(Copy)]
    pub struct Holding {
        pub queue: QueueId,
        pub node: NodeId,
        pub version: u64,
        pub stock: Stock,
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
