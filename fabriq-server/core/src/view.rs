//! How the cluster looks from this node, as its groups need to know it. The node publishes a new copy on each change.

use std::collections::BTreeMap;

use fabriq_protocol::{
    GroupId, NodeId,
    reply::{DiskLevel, Leader},
};

#[derive(Default, PartialEq)]
pub(crate) struct View {
    /// The nodes that are alive, this one too.
    pub nodes: BTreeMap<NodeId, NodeView>,
    /// The groups that a live node says it leads.
    pub leaders: BTreeMap<GroupId, Leader>,
    /// How many workers, in the whole cluster, may be taking pushes.
    pub leading_workers: u64,
}

#[derive(Default, PartialEq)]
pub(crate) struct NodeView {
    pub is_draining: bool,
    /// Its disk or one of its workers hangs.
    pub is_stalled: bool,
    pub disk: DiskLevel,
    pub catalog_version: u64,
    /// The shards that it is too far behind in for the room on its disk.
    pub unaffordable: Vec<GroupId>,
}

impl View {
    pub fn is_alive(&self, node: NodeId) -> bool {
        self.nodes.contains_key(&node)
    }

    pub fn is_draining(&self, node: NodeId) -> bool {
        self.nodes.get(&node).is_some_and(|node| node.is_draining)
    }

    pub fn is_stalled(&self, node: NodeId) -> bool {
        self.nodes.get(&node).is_some_and(|node| node.is_stalled)
    }

    pub fn is_any_disk_low(&self) -> bool {
        self.nodes.values().any(|node| node.disk >= DiskLevel::Low)
    }

    pub fn disk_of(&self, node: NodeId) -> DiskLevel {
        self.nodes.get(&node).map_or(DiskLevel::Ample, |node| node.disk)
    }

    pub fn leader_of(&self, group: GroupId) -> Option<NodeId> {
        self.leaders.get(&group).map(|leader| leader.node)
    }
}
