//! What a node is told when it starts.

use fabriq_protocol::{CATALOG, GroupId, MILLISECOND, Micros, NodeId};

use crate::secrets::AccessKey;

/// How often a driver ticks its node. A late tick is sent once, and not made up for.
pub const TICK: Micros = 50 * MILLISECOND;
/// How often a node ticks its groups, and sends its heartbeats.
pub(crate) const GROUP_TICK: Micros = 2 * TICK;

#[derive(Debug, Clone)]
pub struct Config {
    pub id: NodeId,
    pub cluster: u64,
    pub shards: u16,
    /// At least one, and at most one for each shard. It may differ between nodes, and between starts.
    pub workers: u16,
    /// Rises with each start.
    pub boot: u64,
    pub address: String,
    pub zone: String,
    /// The nodes' keys, and those that the root keys derive from: one of each for every secret that the node accepts,
    /// its own first.
    pub keys: Vec<AccessKey>,
    /// The notes on queues that only a key with all rights may write.
    pub guarded_notes: Vec<String>,
    /// The hosts, each perhaps with a port, that webhooks may call.
    pub webhook_hosts: Vec<String>,
    pub seed: u64,
    /// Times work for the metrics. No decision depends on it.
    pub stopwatch: fn() -> Micros,
    pub tuning: Tuning,
}

impl Config {
    /// The shards, and then the catalog.
    pub(crate) fn groups(&self) -> impl Iterator<Item = GroupId> + use<> {
        (0..self.shards).chain([CATALOG])
    }

    pub(crate) fn worker_of(&self, shard: GroupId) -> usize {
        usize::from(shard % self.workers)
    }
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
    /// How many steps a worker applies before it looks at its mail again. A step changes one run of messages.
    pub steps_per_turn: usize,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            log_bytes_max: 512 << 20,
            snapshot_bytes_per_second: 64 << 20,
            snapshot_chunk_bytes: 256 << 10,
            cache_bytes: 16 << 20,
            spare_bytes: 512 << 20,
            steps_per_turn: 8192,
        }
    }
}
