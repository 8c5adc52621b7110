//! A node: its replicas, the groups it leads, its clients' pops, and what it knows of its peers.

mod access;
mod admission;
mod backups;
mod bodies;
mod chores;
mod demand;
mod drafts;
mod forwarding;
mod gauges;
mod groups;
mod lead;
mod lists;
mod membership;
mod peers;
mod reads;
mod requests;
mod snapshots;
mod supply;
mod tables;
mod waiters;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use fabriq_protocol::{
    CATALOG, GroupId, MILLISECOND, Micros, NodeId,
    frame::Envelope,
    reply::{DiskLevel, Health, Listed, Member, Reply},
    request::Request,
    settings::Settings,
};

pub use self::gauges::Counters;
use self::{
    backups::Backups, bodies::Bodies, demand::Demands, gauges::Corrections, lead::Lead, lists::Lists, peers::Peers,
    snapshots::Transfers, supply::Supply, waiters::Waiters,
};
use crate::{
    AccessKey, Now, QueueId,
    catalog::{
        Catalog,
        keys::{Key, Serial},
    },
    clock::Clock,
    peer::{Frame, Lane, PeerMessage},
    replica::Replica,
    shard::Shard,
    store::{Disk, Store, Write},
};

/// How often a driver sends [`Input::Tick`]. A late tick is sent once, not made up for.
pub const TICK: Micros = 100 * MILLISECOND;

/// Names a client's connection for as long as the node runs. Never zero, never reused.
pub type ClientId = u64;

#[derive(Debug, Clone)]
pub struct Config {
    pub id: NodeId,
    pub cluster: u64,
    pub shards: u16,
    /// Rises with each start.
    pub boot: u64,
    pub address: String,
    pub zone: String,
    /// The nodes' keys, and those that the root keys derive from: one of each for every secret that the node accepts,
    /// its own first.
    pub keys: Vec<AccessKey>,
    pub seed: u64,
    pub tuning: Tuning,
}

/// Budgets for a whole node.
#[derive(Debug, Clone, Copy)]
pub struct Tuning {
    /// How much log waits for a node that is away. Past it, that node gets snapshots.
    pub log_bytes_max: usize,
    pub snapshot_bytes_per_second: usize,
    pub snapshot_chunk_bytes: usize,
    /// For recent entries, and as much again for recent bodies.
    pub cache_bytes: usize,
    /// How much log a node may still catch up on once its disk is low.
    pub spare_bytes: u64,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            log_bytes_max: 512 << 20,
            snapshot_bytes_per_second: 64 << 20,
            snapshot_chunk_bytes: 256 << 10,
            cache_bytes: 16 << 20,
            spare_bytes: 512 << 20,
        }
    }
}

#[derive(Debug)]
pub enum Input {
    Tick,
    Request {
        client: ClientId,
        envelope: Envelope,
        request: Request,
    },
    ClientClosed(ClientId),
    Frame {
        from: NodeId,
        frame: Frame,
    },
    /// The last [`Output::Write`] is done.
    Written,
    /// How much room the disk has now.
    Disk(DiskLevel),
    /// What gossip says of each node.
    Gossip(BTreeMap<NodeId, Health>),
    /// Hand over leadership and send consumers elsewhere. See [`Node::is_drained`].
    Drain,
}

#[derive(Debug)]
pub enum Output {
    Reply {
        client: ClientId,
        call: u64,
        reply: Reply,
    },
    Frame {
        to: NodeId,
        lane: Lane,
        frame: Frame,
    },
    /// To be answered with [`Input::Written`]. There is one at a time.
    Write(Arc<Write>),
    /// Close this connection, once its replies are out.
    Disconnect(ClientId),
    /// The members have changed.
    Members(Vec<Member>),
    /// This node has been removed from the cluster, and should stop.
    Removed,
}

pub struct Node {
    config: Config,
    store: Store,
    clock: Clock,
    rng: fastrand::Rng,
    ticks: u64,
    replicas: BTreeMap<GroupId, Replica>,
    /// The state of each replica that is not blank.
    shards: BTreeMap<GroupId, Shard>,
    catalog: Catalog,
    /// Bytes applied to each group since its checkpoint.
    unsaved: BTreeMap<GroupId, usize>,
    leads: BTreeMap<GroupId, Lead>,
    peers: Peers,
    clients: BTreeMap<ClientId, Serial>,
    derived_keys: Vec<Key>,
    backups: Backups,
    corrections: Corrections,
    /// By topic, the messages that this node took and that matched no subscription.
    unmatched: BTreeMap<u32, u64>,
    supply: Supply,
    lists: Lists,
    demands: Demands,
    waiters: Waiters,
    transfers: Transfers,
    bodies: Bodies,
    /// Queues whose supply or demand has changed in this turn.
    touched: BTreeSet<QueueId>,
    /// Messages from this node to itself.
    loopback: VecDeque<PeerMessage>,
    writing_since: Option<Micros>,
    draining: bool,
    disk: DiskLevel,
    counters: Counters,
    outputs: VecDeque<Output>,
}

impl Node {
    pub fn open(config: Config, disk: Arc<dyn Disk>, now: Now) -> Self {
        let store = Store::new(disk);
        let mut replicas: BTreeMap<GroupId, Replica> =
            (0..config.shards).chain([CATALOG]).map(|group| (group, Replica::open(&store, config.id, group))).collect();
        let catalog = Catalog::open(replicas[&CATALOG].log().space.clone());
        replicas.retain(|_, replica| !replica.is_blank());
        let shards = (replicas.range(..CATALOG))
            .map(|(&group, replica)| (group, Shard::open(replica.log().space.clone(), config.shards)))
            .collect();
        let mut rng = fastrand::Rng::with_seed(config.seed);
        let mut node = Self {
            store,
            clock: Clock::new(now),
            ticks: 0,
            replicas,
            shards,
            catalog,
            unsaved: BTreeMap::new(),
            leads: BTreeMap::new(),
            peers: Peers::default(),
            clients: BTreeMap::new(),
            derived_keys: Vec::new(),
            backups: Backups::default(),
            corrections: Corrections::default(),
            unmatched: BTreeMap::new(),
            supply: Supply::default(),
            lists: Lists::default(),
            demands: Demands::new(rng.u64(..1 << 62)),
            waiters: Waiters::default(),
            transfers: Transfers::default(),
            bodies: Bodies::new(config.tuning.cache_bytes),
            touched: BTreeSet::new(),
            loopback: VecDeque::new(),
            writing_since: None,
            draining: false,
            disk: DiskLevel::Ample,
            counters: Counters::default(),
            outputs: VecDeque::new(),
            rng,
            config,
        };
        node.shards.values().for_each(|shard| node.clock.note_logged(shard.meta.now));
        node.derive_keys();
        node.catalog_changed();
        node
    }

    pub fn handle(&mut self, now: Now, input: Input) {
        self.clock.now = now;
        match input {
            Input::Tick => self.tick(),
            Input::Request { client, envelope, request } => self.handle_request(client, envelope, request),
            Input::ClientClosed(client) => {
                self.clients.remove(&client);
                self.drop_waiters_of(client);
            }
            Input::Frame { from, frame } => self.handle_frame(from, frame),
            Input::Written => {
                let write = self.store.finish_write();
                self.writing_since = None;
                self.replicas.values_mut().for_each(|replica| replica.written(write));
                self.transfers_written(write);
                self.backups_written(write);
            }
            Input::Disk(level) => {
                self.peers.report_due |= self.disk != level;
                self.disk = level;
                self.peers.unaffordable.retain(|_| level != DiskLevel::Ample);
            }
            Input::Gossip(health) => self.peers.health = health,
            Input::Drain => {
                (self.draining, self.peers.report_due) = (true, true);
                self.dismiss_waiters(|_| true, "the node is shutting down");
                self.balance_leaders();
            }
        }
    }

    fn tick(&mut self) {
        self.ticks += 1;
        self.clock.settle();
        self.tick_groups();
        self.tick_peers();
        self.tick_membership();
        self.tick_transfers();
        self.tick_backups();
        self.tick_chores();
        self.tick_lists();
        self.tick_errands();
        self.tick_waiters();
    }

    /// Ends a turn: does all that its inputs have made possible, and gathers it into one write and one frame per
    /// peer and lane.
    pub fn flush(&mut self) {
        loop {
            while let Some(message) = self.loopback.pop_front() {
                self.handle_message(self.config.id, message);
            }
            while let Some(queue) = self.touched.pop_first() {
                self.pump(queue);
                self.announce(queue);
            }
            let advanced = self.advance_groups();
            self.report();
            if !advanced && self.loopback.is_empty() && self.touched.is_empty() {
                break;
            }
        }
        if let Some(write) = self.store.start_write() {
            self.writing_since = Some(self.now());
            self.outputs.push_front(Output::Write(write));
        }
        self.flush_frames();
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// Whether a draining node leads nothing that another could, and has sent its consumers away.
    pub fn is_drained(&self) -> bool {
        self.waiters.count() == 0 && self.leads.keys().all(|group| self.replicas[group].is_sole_voter())
    }

    /// Whether this node can serve anything: it has the catalog, and knows a leader of some shard.
    pub fn is_ready(&self) -> bool {
        !self.draining && self.catalog_version() > 0 && !self.peers.shard_leaders.is_empty()
    }

    /// The id of the cluster that this one is, or was restored or recovered from.
    pub fn lineage(&self) -> u64 {
        match self.catalog.cluster.lineage {
            0 => self.config.cluster,
            lineage => lineage,
        }
    }

    pub fn catalog_version(&self) -> u64 {
        self.catalog.roster.version
    }

    pub fn leads_catalog(&self) -> bool {
        self.serves(CATALOG)
    }

    /// A queue or topic, as this node's copy of the catalog has it.
    pub fn describe(&self, name: &str) -> Option<Listed> {
        self.catalog.describe(name)
    }

    /// The queues whose settings are wanted, by name.
    pub fn queues_where(&self, wanted: impl Fn(&Settings) -> bool) -> Vec<String> {
        self.catalog.queues.values().filter(|info| wanted(&info.settings)).map(|info| info.name.clone()).collect()
    }

    /// The monotonic clock, for this node's own timers.
    fn now(&self) -> Micros {
        self.clock.now.monotonic
    }
}
