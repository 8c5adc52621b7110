//! What a cluster's status comes to.

use fabriq_client::{ClusterStatus, NodeStatus, ShardStatus};
use schemars::JsonSchema;
use serde::Serialize;

pub fn replicas(status: &ClusterStatus, node: &String) -> usize {
    status.shards.iter().filter(|shard| shard.voters.contains(node) || shard.learners.contains(node)).count()
}

pub fn leaders(status: &ClusterStatus, node: &String) -> usize {
    status.shards.iter().filter(|shard| shard.leader.as_ref() == Some(node)).count()
}

pub fn problems(status: &ClusterStatus) -> Vec<String> {
    let mut problems = Vec::new();
    for node in &status.nodes {
        let awaits_copies = status.shards.iter().any(|shard| shard.behind.contains(&node.id));
        let faults = [
            (!node.alive, "is down"),
            (node.disk_full, "has a full disk, so pushes are refused"),
            (node.disk_low && awaits_copies, "waits for disk space: more copies would take it into its disk reserve"),
            (node.disk_stalled, "has a disk that does not finish its reads or writes, so its copies fall behind"),
            (node.leaving, "is leaving"),
        ];
        problems.extend(
            faults
                .iter()
                .filter(|(has, _)| *has)
                .map(|(_, fault)| format!("node {} ({}) {fault}", node.address, node.id)),
        );
    }
    let address =
        |id: &String| status.nodes.iter().find(|node| node.id == *id).map_or(id, |node| &node.address).clone();
    for (one, other) in &status.cut_links {
        let one = address(one);
        let other = address(other);
        problems.push(format!("the link between {one} and {other} is cut, so their traffic goes through another node"));
    }
    let shards = status.shards.iter().enumerate().map(|(number, shard)| (format!("shard {number}"), shard));
    let groups = shards.chain([("the catalog".to_owned(), &status.catalog)]);
    for (name, group) in groups.filter(|(_, group)| !group.stopped.is_empty()) {
        let nodes = group.stopped.iter().map(address).collect::<Vec<_>>().join(", ");
        problems.push(format!("{name} has stopped on {nodes} at an entry that it cannot apply; see the log there"));
    }
    let lacks_majority = |shard: &ShardStatus| {
        let up = status.nodes.iter().filter(|node| node.alive && shard.voters.contains(&node.id)).count();
        up * 2 <= shard.voters.len()
    };
    type Test<'a> = &'a dyn Fn(&ShardStatus) -> bool;
    let faults: [(Test, &str); 4] = [
        (&lacks_majority, "no majority"),
        (&|shard| shard.leader.is_none(), "no leader"),
        (&|shard| !shard.placed, "copies still to be moved"),
        (&|shard| shard.placed && !shard.behind.is_empty(), "a copy that is still catching up"),
    ];
    for (has, fault) in faults {
        if let count @ 1.. = status.shards.iter().filter(|shard| has(shard)).count() {
            problems.push(format!("{count} of {} shards have {fault}", status.shards.len()));
        }
        if has(&status.catalog) {
            problems.push(format!("the catalog has {fault}"));
        }
    }
    if status.copies() < status.copies_wanted && status.shards.iter().all(|shard| shard.placed) {
        problems.push(format!("shards have {} of their {} copies: add a node", status.copies(), status.copies_wanted));
    }
    problems
}

#[derive(Serialize, JsonSchema)]
pub struct Cluster {
    cluster: String,
    healthy: bool,
    /// The fewest voters that any shard has.
    copies: usize,
    /// 1, 3 or 5, as set. Unless set, three once the cluster has had three nodes, and else one. With fewer `copies` it is not
    /// `healthy`.
    copies_wanted: usize,
    problems: Vec<String>,
    /// The pairs of nodes that reach each other only through a third.
    cut_links: Vec<[String; 2]>,
    /// Leases found in 0 to 3 hops, since each node started.
    pops_by_hops: [u64; 4],
    nodes: Vec<Node>,
    shards: Vec<Group>,
    catalog: Group,
}

#[derive(Serialize, JsonSchema)]
struct Node {
    id: String,
    address: String,
    zone: Option<String>,
    alive: bool,
    leaving: bool,
    /// Shards that it leads.
    leaders: usize,
    /// Shards of which it has a copy.
    replicas: usize,
    disk_full: bool,
    disk_stalled: bool,
    disk_free_bytes: Option<u64>,
    version: Option<String>,
}

/// A Raft group, with the ids of its nodes.
#[derive(Serialize, JsonSchema)]
struct Group {
    leader: Option<String>,
    term: u64,
    voters: Vec<String>,
    learners: Vec<String>,
    /// The nodes whose copy met an entry that it cannot apply.
    stopped: Vec<String>,
    /// False while copies are still to be moved.
    placed: bool,
    /// False while the leader is not the node that the placement prefers.
    balanced: bool,
}

pub fn status(status: &ClusterStatus) -> Cluster {
    let node = |node: &NodeStatus| {
        let NodeStatus { id, address, zone, alive, leaving, disk_full, disk_stalled, disk_free_bytes, version, .. } =
            node.clone();
        let leaders = leaders(status, &id);
        let replicas = replicas(status, &id);
        Node { id, address, zone, alive, leaving, leaders, replicas, disk_full, disk_stalled, disk_free_bytes, version }
    };
    let group = |group: &ShardStatus| {
        let ShardStatus { leader, term, voters, learners, stopped, placed, balanced, .. } = group.clone();
        Group { leader, term, voters, learners, stopped, placed, balanced }
    };
    Cluster {
        cluster: status.id.clone(),
        healthy: status.is_healthy(),
        copies: status.copies(),
        copies_wanted: status.copies_wanted,
        problems: problems(status),
        cut_links: status.cut_links.iter().cloned().map(Into::into).collect(),
        pops_by_hops: std::array::from_fn(|hops| status.nodes.iter().map(|node| node.pops_by_hops[hops]).sum()),
        nodes: status.nodes.iter().map(node).collect(),
        shards: status.shards.iter().map(group).collect(),
        catalog: group(&status.catalog),
    }
}
