//! What a node and its workers say to each other. None of it is lost or overtaken, but any of it may be late.

use std::sync::Arc;

use fabriq_protocol::{
    GroupId, Micros, NodeId,
    reply::{Leased, Reply},
    request::Request,
};

use crate::{
    QueueId,
    event::{Event, Sample},
    metadata::{Metadata, Serial},
    peer::{Fetch, Fetched, Led, PeerMessage, Size},
    view::View,
};

/// Names a client's connection for as long as the node runs. Never zero, never reused.
pub type ClientId = u64;

/// Clients from this one on are the sessions of the node's own broker. They have no other node to go to.
pub const FIRST_BROKER_CLIENT: ClientId = 1 << 63;

/// Where an answer goes. Client zero is the node itself, which wants none.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Caller {
    pub node: NodeId,
    pub client: ClientId,
    pub call: u64,
    pub key: Serial,
}

/// What one turn of a node has for one worker.
pub struct Mail {
    /// The cluster's time less the node's monotonic clock.
    pub(crate) clock_offset: i64,
    pub(crate) orders: Vec<Order>,
}

pub(crate) enum Order {
    /// Answered with [`Notice::Ticked`].
    Tick,
    /// Answers [`Notice::Paused`].
    Proceed,
    Metadata(Arc<Metadata>),
    View(Arc<View>),
    /// This node has stopped answering, or has started anew.
    Lost(NodeId),
    Request(Caller, GroupId, Request),
    Peer(NodeId, GroupId, PeerMessage),
    /// Answered with [`Notice::Leased`].
    Lease(GroupId, LeaseOrder),
    /// Asks for a lease's bodies from this node's copy of its shard. Answered with [`Notice::Filled`].
    Fill(Fetched),
    /// Asks which shards certainly have nothing ready. Answered with [`Notice::Probed`].
    Probe {
        probe: u64,
        queue: QueueId,
    },
    /// What the shards of all other workers and nodes hold of a queue that has a limit.
    Usage(QueueId, Size),
    /// They all know of the worker's [`Notice::Usage`] with this number.
    UsageSeen(u64),
}

impl Order {
    /// Whether a worker that has not had `earlier` yet can do with this alone.
    pub fn supersedes(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::Metadata(_), Self::Metadata(_)) | (Self::View(_), Self::View(_)) => true,
            (Self::Lost(node), Self::Lost(earlier)) => node == earlier,
            (Self::Usage(queue, _), Self::Usage(earlier, _)) => queue == earlier,
            _ => false,
        }
    }
}

/// One shard's part in a fetch.
pub(crate) struct LeaseOrder {
    pub job: u64,
    pub home: NodeId,
    /// With this shard's share of the messages and bytes.
    pub fetch: Fetch,
    /// How many of the ready messages it will take.
    pub reserved: u64,
    /// No other shard has a part.
    pub is_alone: bool,
    pub ignore_priority: bool,
}

/// What one turn of a worker has for its node.
pub struct Notices(pub(crate) Vec<Notice>);

pub(crate) enum Notice {
    Ticked {
        /// The latest time in the worker's shards.
        logged: Micros,
        is_disk_stalled: bool,
    },
    /// Takes the place of that while a shard has waited too long for rows. That follows once it has them.
    Hung,
    /// Pushes in the log have made messages ready. The worker writes nothing until [`Order::Proceed`], so that the leases
    /// of consumers that wait for them commit in the same round.
    Paused,
    Answer(Caller, Reply),
    /// The node is to tell the caller why this group is not served here.
    NotServed(Caller, GroupId),
    Send(NodeId, PeerMessage),
    /// `None` unless this node serves the group.
    Leads(GroupId, Option<Led>),
    Unaffordable(GroupId, bool),
    Event(GroupId, Event),
    Sample(Sample),
    SentSnapshotBytes(u64),
    Candidate {
        queue: QueueId,
        shard: GroupId,
        /// The last job that the shard has had an order of.
        last_job: u64,
        candidate: Option<Candidate>,
    },
    Leased(u64, LeaseResult),
    /// Of a queue that has a cap on them.
    LeasedCount {
        queue: QueueId,
        shard: GroupId,
        messages: u64,
    },
    /// With no batch, this node no longer has the bodies.
    Filled(Fetched),
    Probed {
        probe: u64,
        empty: Vec<GroupId>,
    },
    /// What the worker's shards now hold of some queues that have a limit.
    Usage {
        number: u64,
        sizes: Vec<(QueueId, Size)>,
    },
    /// Messages for a topic that every filter turned away.
    Unmatched {
        topic: u32,
        messages: u64,
    },
}

pub(crate) enum LeaseResult {
    Granted(Leased),
    Nothing,
    /// There may be a lease that was not sent, or the holder is barred.
    Broken,
}

/// What one shard could lease of a queue now, counting the pushes and leases that are in its log and not yet applied.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Candidate {
    /// How many messages have each priority, the highest first.
    pub ready: Vec<(u16, u64)>,
    pub behind_key: u64,
    /// The average size of a message.
    pub message_bytes: u64,
    pub oldest: Micros,
    pub oldest_priority: u16,
    /// The first message may crash its consumer.
    pub is_suspect: bool,
}

impl Candidate {
    pub fn available(&self) -> u64 {
        self.ready.iter().map(|(_, count)| count).sum()
    }

    /// Leaves out the messages that a lease will take. `None` if those are all.
    pub fn without(mut self, mut reserved: u64) -> Option<Self> {
        self.ready.retain_mut(|(_, count)| {
            let taken = reserved.min(*count);
            reserved -= taken;
            *count -= taken;
            *count > 0
        });
        (!self.ready.is_empty()).then_some(self)
    }
}
