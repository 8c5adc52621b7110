//! The state of the cluster, and removing nodes from it.

use fabriq_protocol::{
    NodeId,
    fault::Code,
    reply::{Copies, DiskLevel, Leader, Status, id_text},
    request::{Change, GetStatus, Remove, SetCopies, Shrink},
};

use crate::{Client, Error};

/// The cluster as one node sees it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ClusterStatus {
    /// The cluster's id.
    pub id: String,
    /// Its members, in the order they joined.
    pub nodes: Vec<NodeStatus>,
    /// Its shards, by number.
    pub shards: Vec<ShardStatus>,
    /// The group that holds the members and the queues' settings.
    pub catalog: ShardStatus,
    /// How many copies each shard is meant to have. Unless that was [set](Client::set_copies), it is three once the cluster
    /// has had three nodes, and else one.
    pub copies_wanted: usize,
    /// Pairs of nodes, by their ids, that reach each other only through a third.
    pub cut_links: Vec<(String, String)>,
}

/// One member of the cluster.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct NodeStatus {
    /// The id of its data directory.
    pub id: String,
    /// Where the other nodes reach it.
    pub address: String,
    /// Its zone, if it was given one.
    pub zone: Option<String>,
    /// Whether it has been heard from lately.
    pub alive: bool,
    /// Whether its replicas are being moved away.
    pub leaving: bool,
    /// Whether its disk is down to the reserve, which stops pushes.
    pub disk_full: bool,
    /// Whether its disk is at or near the reserve, which stops it from taking copies of shards.
    pub disk_low: bool,
    /// Whether its disk has not finished a read or write for seconds, so that its copies fall behind.
    pub disk_stalled: bool,
    /// The free space on its disk, once it has said.
    pub disk_free_bytes: Option<u64>,
    /// The version of fabriq that it runs, once it has said.
    pub version: Option<String>,
    /// The leases that it has handed to its clients since it started, by their [hops](crate::Delivery::hops).
    pub pops_by_hops: [u64; 4],
}

/// One Raft group. Nodes are named by their ids.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ShardStatus {
    /// Its leader, if it has one.
    pub leader: Option<String>,
    /// Rises with each election.
    pub term: u64,
    /// The nodes whose copies count toward its majority.
    pub voters: Vec<String>,
    /// The nodes with a copy that does not count, such as one still catching up.
    pub learners: Vec<String>,
    /// The nodes whose copies have to be sent anew before they can follow.
    pub behind: Vec<String>,
    /// The nodes whose copies have stopped at an entry that they cannot apply. Their logs say why.
    pub stopped: Vec<String>,
    /// Whether its copies are where they belong.
    pub placed: bool,
    /// Whether its leader is the node that it should be.
    pub balanced: bool,
}

impl ShardStatus {
    fn new((leader, copies): (&Leader, &Copies)) -> Self {
        let names = |nodes: &[NodeId]| nodes.iter().copied().map(id_text).collect();
        let Copies { voters, learners, behind, stopped, target } = copies;
        // Of two nodes only one votes, until there is a third.
        let is_pair = target.len() == 2
            && voters.len() == 1
            && target.iter().all(|node| voters.contains(node) || learners.contains(node));
        Self {
            leader: Some(leader.node).filter(|node| *node != 0).map(id_text),
            term: leader.term,
            voters: names(voters),
            learners: names(learners),
            behind: names(behind),
            stopped: names(stopped),
            placed: is_pair || voters.len() == target.len() && target.iter().all(|node| voters.contains(node)),
            balanced: is_pair || target.first() == Some(&leader.node),
        }
    }
}

impl ClusterStatus {
    /// The fewest voting copies that any shard has.
    pub fn copies(&self) -> usize {
        self.shards.iter().map(|shard| shard.voters.len()).min().unwrap_or(0)
    }

    /// Whether every node and link is up, and every group has a leader and as many copies in place as those nodes allow.
    pub fn is_settled(&self) -> bool {
        let is_well = |shard: &ShardStatus| {
            shard.leader.is_some() && shard.placed && shard.behind.is_empty() && shard.stopped.is_empty()
        };
        self.nodes.iter().all(|node| node.alive && !node.leaving && !node.disk_full && !node.disk_stalled)
            && self.cut_links.is_empty()
            && self.shards.iter().chain([&self.catalog]).all(is_well)
    }

    /// Whether it is [settled](Self::is_settled), with all the copies that it is meant to have.
    pub fn is_healthy(&self) -> bool {
        self.is_settled() && self.copies() >= self.copies_wanted
    }
}

#[doc(hidden)]
impl TryFrom<Status> for ClusterStatus {
    type Error = Error;

    fn try_from(Status { topology, health, groups, copies, cut_links }: Status) -> Result<Self, Error> {
        let mut shards: Vec<ShardStatus> = topology.leaders.iter().zip(&groups).map(ShardStatus::new).collect();
        let catalog = shards.pop().ok_or_else(|| Error::new(Code::UNEXPECTED, "the node's status has no catalog"))?;
        let nodes = topology.members.into_iter().zip(health).map(|(member, health)| NodeStatus {
            id: id_text(member.id),
            address: member.address,
            zone: Some(member.zone).filter(|zone| !zone.is_empty()),
            alive: health.alive,
            leaving: member.leaving,
            disk_full: health.disk == DiskLevel::Full,
            disk_low: health.disk >= DiskLevel::Low,
            disk_stalled: health.is_disk_stalled,
            pops_by_hops: health.pops_by_hops,
            disk_free_bytes: (!health.version.is_empty()).then_some(health.disk_free_bytes),
            version: Some(health.version).filter(|version| !version.is_empty()),
        });
        Ok(ClusterStatus {
            id: id_text(topology.cluster),
            nodes: nodes.collect(),
            shards,
            catalog,
            copies_wanted: copies.into(),
            cut_links: cut_links.into_iter().map(|(one, other)| (id_text(one), id_text(other))).collect(),
        })
    }
}

impl Client {
    /// The cluster as the home node sees it. This needs no majority.
    pub async fn cluster_status(&self) -> Result<ClusterStatus, Error> {
        self.router.ask_home::<Status>(GetStatus.into()).await?.try_into()
    }

    /// Starts to bring each shard to 1, 3 or 5 copies. The cluster serves meanwhile, and is
    /// [healthy](ClusterStatus::is_healthy) again once it has them, for which it needs as many nodes.
    pub async fn set_copies(&self, copies: u8) -> Result<(), Error> {
        self.caller.submit(SetCopies { copies }).await?;
        Ok(())
    }

    /// Starts to remove the node with this id or address, live or dead, and returns its id. Its replicas are copied
    /// to the others, and then it leaves [the status](Self::cluster_status) and stops.
    ///
    /// It is a [`Conflict`](crate::ErrorKind::Conflict) if fewer nodes would be left than each shard has copies.
    pub async fn remove_node(&self, node: &str) -> Result<String, Error> {
        self.remove(node, |node| Remove { node }.into()).await
    }

    /// [`remove_node`](Self::remove_node), even if shards are left with fewer copies. The cluster is then not
    /// [healthy](ClusterStatus::is_healthy) until it has enough nodes again.
    pub async fn remove_node_losing_copies(&self, node: &str) -> Result<String, Error> {
        self.remove(node, |node| Shrink { node }.into()).await
    }

    async fn remove(&self, node: &str, change: fn(NodeId) -> Change) -> Result<String, Error> {
        let member = self.router.ask_home::<Status>(GetStatus.into()).await?.member(node)?;
        self.caller.submit(change(member)).await?;
        Ok(id_text(member))
    }
}
