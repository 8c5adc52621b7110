//! What a node answers.

pub use crate::messages::{Messages, Origin, Span};
use crate::{
    CATALOG, GroupId, Micros, NodeId,
    access::{Keys, Links},
    backup::{BackupPage, Held},
    fault::{Code, Fault},
    group::{Assignment, GroupPage},
    request::Settlement,
    schedule::Schedules,
    search::Found,
    settings::{Setting, Subscription},
    table::{Backlog, History, RowCounts, Rows, Tables, Watches},
    topic::{Appended, Bounds, Records},
};

crate::records! {
    pub enum Reply {
        70 => Keys,
        71 => Held,
        72 => BackupPage,
        74 => Links,
        76 => News,
        77 => Found,
        78 => Schedules,
        80 => Fault,
        81 => Done,
        82 => Topology,
        83 version 2 => Status,
        84 version 2 => Leased,
        85 => Opened,
        86 => Pushed,
        87 version 2 => Settled,
        88 => Counts,
        89 version 2 => Messages,
        91 => Changed,
        92 => Listing,
        93 => Subscribed,
        94 => Rows,
        95 => RowCounts,
        96 => Tables,
        97 => Watches,
        98 version 2 => FoundLeases,
        99 => FoundOriginal,
        220 => Records,
        221 => Bounds,
        222 => Appended,
        223 => Assignment,
        224 => GroupPage,
        225 => History,
        227 => Backlog,
    }
}

crate::archived! {
    pub struct Done;

    /// The first reply to a consumer's `Pop`: the queue exists.
    pub struct Subscribed;

    /// One node's view of who leads what.
    pub struct Topology {
        pub cluster: u64,
        /// The node that answers.
        pub node: NodeId,
        pub members: Vec<Member>,
        /// One for each shard, then the catalog's.
        pub leaders: Vec<Leader>,
    }

    /// What has changed in the cluster. A node sends it to each of its clients unasked, under the id zero.
    #[derive(Default)]
    pub struct News {
        /// With the node zero for a group that has lost its leader.
        pub leaders: Vec<(GroupId, Leader)>,
        /// The nodes that have just stopped answering this one.
        pub lost: Vec<NodeId>,
    }

    pub struct Member {
        pub id: NodeId,
        pub address: String,
        pub zone: String,
        pub leaving: bool,
    }

    #[derive(Copy, Default)]
    pub struct Leader {
        /// Zero while none is known.
        pub node: NodeId,
        pub term: u64,
    }

    pub struct Status {
        pub topology: Topology,
        /// In the order of [`Topology::members`].
        pub health: Vec<Health>,
        /// In the order of [`Topology::leaders`].
        pub groups: Vec<Copies>,
        /// How many copies each shard is meant to have.
        pub copies: u8,
        /// Pairs of nodes that reach each other only through a third.
        pub cut_links: Vec<(NodeId, NodeId)>,
    }

    #[derive(Default)]
    pub struct Health {
        pub alive: bool,
        pub disk: DiskLevel,
/// A write, or a worker's read, has been under way for seconds.
        pub is_disk_stalled: bool,
        pub disk_free_bytes: u64,
        pub version: String,
        /// The leases that it has handed to its clients since it started.
        pub pops_by_hops: [u64; 4],
    }

    /// How much room a node's disk has.
    #[derive(Copy, Default, Eq, PartialOrd, Ord)]
    pub enum DiskLevel {
        #[default]
        Ample,
        /// It is near its reserve, so the node takes no snapshots.
        Low,
        /// It is down to the reserve that is kept for pops and acks.
        Full,
    }

    #[derive(Default)]
    pub struct Copies {
        pub voters: Vec<NodeId>,
        pub learners: Vec<NodeId>,
        /// The members that are so far behind that they wait for a snapshot.
        pub behind: Vec<NodeId>,
        /// The members whose replicas have stopped at an entry that they cannot apply.
        pub stopped: Vec<NodeId>,
        /// Where the catalog wants the voters, the leader first.
        pub target: Vec<NodeId>,
    }

    pub struct Leased {
        pub shard: GroupId,
        pub lease: u64,
        pub granted_at: Micros,
        pub duration: Micros,
        /// Requests between nodes that it took to find these messages.
        pub hops: u8,
        /// The hops found nothing, and every leader was asked; `hops` counts from there.
        pub swept: bool,
        pub messages: Messages,
    }

    pub struct FoundLeases {
        pub leases: Vec<Leased>,
    }

    /// The entry and offset of the message, if there is one.
    pub struct FoundOriginal {
        pub first: Option<(u64, u32)>,
    }

    pub struct Opened {
        pub session: u64,
    }

    /// The first `accepted` messages are stored, or were duplicates. `refusal` says why the rest are not. Without
    /// one, the leader took as many as it could at once, and the rest are to be sent as the next batch.
    ///
    /// For writes to a table, `entry` is the first one's version, and the others count on from it. For a partition it is
    /// the first record's offset, and a duplicate's `entry` is the offset of its original.
    #[derive(Default)]
    pub struct Pushed {
        pub entry: u64,
        pub accepted: u32,
        pub duplicates: Vec<Duplicate>,
        pub refusal: Option<Fault>,
    }

    /// The message at `position` repeats the one at `entry` and `offset`. Or the write at `position` was passed over:
    /// `entry` is then the row's version, and `offset` [the reason](crate::table::CONFLICT).
    pub struct Duplicate {
        pub position: u32,
        pub entry: u64,
        pub offset: u32,
    }

    /// Everything took effect, now or before, but for these.
    pub struct Settled {
        pub refusals: Vec<Refusal>,
        /// The leader took as many outputs as it could at once, and the rest of the request is to be sent again.
        pub cut: Option<Cut>,
    }

    /// A place in a request: so many messages into the settlement with this index.
    #[derive(Copy)]
    pub struct Cut {
        pub settlement: u32,
        pub messages: u32,
    }

    pub struct Refusal {
        pub lease: u64,
        pub first: u32,
        pub count: u32,
        pub fault: Fault,
    }

    /// One shard's share of a queue.
    #[derive(Copy, Default)]
    pub struct Counts {
        pub ready: u64,
        pub behind_key: u64,
        pub leased: u64,
        pub delayed: u64,
        pub bytes: u64,
        /// How long the oldest message that is ready, or behind its key, has waited.
        pub oldest_age: Micros,
        pub pushed: u64,
        pub acked: u64,
        pub expired: u64,
        pub dead_lettered: u64,
    }

    pub struct Changed {
        pub catalog_version: u64,
    }

    pub struct Listing {
        pub entries: Vec<Listed>,
        pub now: Micros,
        /// When a queue with the name that the page starts from was deleted, if within the last minute; else zero.
        pub deleted_at: Micros,
    }

    #[derive(Default)]
    pub struct Listed {
        pub name: String,
        pub is_topic: bool,
        pub settings: Vec<Setting>,
        pub subscriptions: Vec<Subscription>,
        pub created_at: Micros,
        /// Zero for never.
        pub purged_at: Micros,
    }
}

impl Cut {
    /// Leaves the settlements before it, and returns the others.
    pub fn split_off(self, settlements: &mut Vec<Settlement>) -> Vec<Settlement> {
        let mut rest = settlements.split_off(settlements.len().min(self.settlement as usize));
        if let Some(parted) = rest.first_mut().filter(|_| self.messages > 0) {
            settlements.push(Settlement { count: self.messages, ..parted.clone() });
            parted.first = parted.first.saturating_add(self.messages);
            parted.count -= self.messages;
        }
        rest
    }
}

impl Topology {
    pub fn shards(&self) -> u16 {
        self.leaders.len().saturating_sub(1) as u16
    }

    pub fn leader(&self, group: GroupId) -> Leader {
        let leader = if group == CATALOG { self.leaders.last() } else { self.leaders.get(usize::from(group)) };
        leader.copied().unwrap_or_default()
    }

    /// Takes a node's word on a group's leader, unless one of a later term is known.
    pub fn set_leader(&mut self, group: GroupId, leader: Leader) {
        let known = if group == CATALOG { self.leaders.last_mut() } else { self.leaders.get_mut(usize::from(group)) };
        if let Some(known) = known.filter(|known| known.term <= leader.term) {
            *known = leader;
        }
    }
}

impl Status {
    /// The member with this address, or with this id as [`id_text`] writes it.
    pub fn member(&self, name: &str) -> Result<NodeId, Fault> {
        let members = &self.topology.members;
        let found = members.iter().find(|member| id_text(member.id) == name || member.address == name);
        found.map(|member| member.id).ok_or_else(|| {
            let known: Vec<&str> = members.iter().map(|member| member.address.as_str()).collect();
            Fault::new(
                Code::NOT_FOUND,
                format!("no node has the id or address {name:?}; there are {}", known.join(", ")),
            )
        })
    }
}

/// The id of a node or a cluster, as users see it.
pub fn id_text(id: u64) -> String {
    format!("{id:016x}")
}

impl Counts {
    /// The messages that wait for a consumer, or behind their key.
    pub fn waiting(&self) -> u64 {
        self.ready + self.behind_key
    }
    /// Adds another shard's share.
    pub fn add(&mut self, other: &Counts) {
        self.ready += other.ready;
        self.behind_key += other.behind_key;
        self.leased += other.leased;
        self.delayed += other.delayed;
        self.bytes += other.bytes;
        self.oldest_age = self.oldest_age.max(other.oldest_age);
        self.pushed += other.pushed;
        self.acked += other.acked;
        self.expired += other.expired;
        self.dead_lettered += other.dead_lettered;
    }
}
