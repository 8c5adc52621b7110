//! All that this node knows of its cluster: the time, the metadata, who is alive, and what each node has reported.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fabriq_protocol::{
    GroupId, Micros, NodeId,
    fault::Fault,
    reply::{Copies, Health, Leader, Member, Status, Topology},
    ring,
};

use super::{liveness::Liveness, routes::Routes};
use crate::{
    QueueId,
    clock::{Clock, Now},
    config::Config,
    event::describe_group,
    metadata::Metadata,
    peer::Report,
    view::{NodeView, View},
};

pub(super) struct Cluster {
    pub config: Arc<Config>,
    pub clock: Clock,
    pub metadata: Arc<Metadata>,
    pub liveness: Liveness,
    pub routes: Routes,
    /// This node's too.
    reports: BTreeMap<NodeId, Report>,
    gossip: BTreeMap<NodeId, Health>,
}

impl Cluster {
    pub fn new(config: Arc<Config>, now: Now) -> Self {
        Self {
            clock: Clock::new(now),
            metadata: Arc::default(),
            liveness: Liveness::new(config.id),
            routes: Routes::default(),
            reports: BTreeMap::new(),
            gossip: BTreeMap::new(),
            config,
        }
    }

    pub fn id(&self) -> NodeId {
        self.config.id
    }

    /// The monotonic clock, for this node's own timers.
    pub fn now(&self) -> Micros {
        self.clock.now.monotonic
    }

    pub fn set_metadata(&mut self, metadata: Arc<Metadata>) {
        self.liveness.set_members(metadata.members().iter().map(|member| member.id), &metadata.row.retired);
        self.clock.retain(|node| metadata.member(node).is_some());
        for &node in &metadata.row.retired {
            if node != self.id() && self.reports.remove(&node).is_some() {
                self.routes.learn(node, &[]);
            }
        }
        self.metadata = metadata;
    }

    pub fn set_gossip(&mut self, gossip: BTreeMap<NodeId, Health>) {
        self.gossip = gossip;
    }

    pub fn take_report(&mut self, from: NodeId, report: Report) {
        self.routes.learn(from, &report.groups);
        self.reports.insert(from, report);
    }

    /// A node that was lost leads what it last said, unless others have taken that over. One that starts anew leads
    /// nothing.
    pub fn node_back(&mut self, node: NodeId, has_restarted: bool) {
        if has_restarted {
            self.reports.remove(&node);
        }
        self.routes.learn(node, self.reports.get(&node).map_or(&[], |report| &report.groups));
    }

    /// Whether this node was the last to lead some group that another node could take over.
    pub fn leads_with_others(&self) -> bool {
        self.routes.last_led_by(self.id()).any(|led| led.voters.len() > 1)
    }

    /// The nodes that vote in a group with this one, or are meant to.
    pub fn neighbours(&self) -> BTreeSet<NodeId> {
        let mut neighbours = BTreeSet::new();
        for group in self.config.groups() {
            let voters = self.routes.last_led(group).map_or(&[][..], |led| &led.voters);
            let nodes = self.metadata.placement(group).iter().chain(voters);
            if nodes.clone().any(|&node| node == self.id()) {
                neighbours.extend(nodes);
            }
        }
        neighbours
    }

    pub fn view(&self) -> View {
        let nodes = self.liveness.alive().chain([(self.id(), self.metadata.version())]);
        let node_view = |(node, catalog_version)| {
            let view = self.reports.get(&node).map(|report| NodeView {
                is_draining: report.is_draining,
                is_stalled: report.is_disk_stalled,
                disk: report.disk,
                catalog_version,
                unaffordable: report.unaffordable.clone(),
            });
            (node, view.unwrap_or_default())
        };
        let leading = self.routes.shard_leaders().iter().filter_map(|node| self.reports.get(node));
        View {
            nodes: nodes.map(node_view).collect(),
            leaders: self.routes.leaders().collect(),
            leading_workers: leading.map(|report| u64::from(report.workers)).sum(),
        }
    }

    /// The node that keeps a queue's metadata list: the leader of the shard of its name.
    pub fn list_owner(&self, queue: QueueId) -> Option<NodeId> {
        let name = &self.metadata.queues.get(&queue)?.name;
        self.routes.leader_of(ring::shard_of(ring::hash(name.as_bytes()), self.config.shards))
    }

    pub fn leaderless_shard(&self) -> Option<GroupId> {
        if self.routes.led_shards() == usize::from(self.config.shards) {
            return None;
        }
        (0..self.config.shards).find(|&shard| self.routes.leader_of(shard).is_none())
    }

    /// Whether this node hears no more than half of the members, so that another may know leaders that it does not.
    pub fn is_in_minority(&self) -> bool {
        let members = self.metadata.members();
        members.iter().filter(|member| self.liveness.is_alive(member.id)).count() <= members.len() / 2
    }

    pub fn leader(&self, group: GroupId) -> Leader {
        let term = self.routes.last_led(group).map_or(0, |led| led.term);
        Leader { node: self.routes.leader_of(group).unwrap_or(0), term }
    }

    pub fn topology(&self) -> Topology {
        Topology {
            cluster: self.config.cluster,
            node: self.id(),
            members: self.metadata.members().to_vec(),
            leaders: self.config.groups().map(|group| self.leader(group)).collect(),
        }
    }

    /// A group's members as its leader last gave them, or else as planned.
    pub fn copies(&self, group: GroupId) -> Copies {
        let target = self.metadata.placement(group).to_vec();
        let reports = self.reports.iter().filter(|(_, report)| report.stopped.contains(&group));
        let stopped = reports.map(|(&node, _)| node).collect();
        match self.routes.last_led(group).cloned() {
            Some(led) => Copies { voters: led.voters, learners: led.learners, behind: led.behind, stopped, target },
            None => Copies { voters: target.clone(), stopped, target, ..Copies::default() },
        }
    }

    /// Names the missing nodes where that is the reason.
    pub fn why_not_served(&self, group: GroupId) -> Fault {
        let Copies { voters, stopped, .. } = self.copies(group);
        let missing = voters.iter().filter(|&&node| !self.liveness.is_alive(node));
        let missing: Vec<String> = missing.map(|&node| self.metadata.name_of(node)).collect();
        let group = describe_group(group);
        Fault::elsewhere(if missing.len() * 2 >= voters.len().max(1) {
            let lost = missing.len();
            let all = voters.len();
            format!("{group} has no majority: {lost} of its {all} nodes cannot be reached ({})", missing.join(", "))
        } else if let Some(&node) = stopped.first() {
            let node = self.metadata.name_of(node);
            format!("{group} has stopped at an entry that it cannot apply; the log of node {node} says why")
        } else {
            format!("{group} is changing its leader")
        })
    }

    pub fn status(&self) -> Status {
        let health = |member: &Member| {
            let alive = self.liveness.is_up(member.id);
            let is_disk_stalled = alive && self.reports.get(&member.id).is_some_and(|report| report.is_disk_stalled);
            Health { alive, is_disk_stalled, ..self.gossip.get(&member.id).cloned().unwrap_or_default() }
        };
        // Until the placement has caught up with the members, no group is where it belongs.
        let is_planned = self.metadata.row.planned_for == self.metadata.row.members_version;
        let copies = |group| {
            let is_settled = is_planned && !self.routes.last_led(group).is_some_and(|led| led.is_changing);
            if is_settled { self.copies(group) } else { Copies { target: Vec::new(), ..self.copies(group) } }
        };
        Status {
            topology: self.topology(),
            health: self.metadata.members().iter().map(health).collect(),
            groups: self.config.groups().map(copies).collect(),
            copies: self.metadata.copies(),
            cut_links: self.liveness.cut_links(),
        }
    }
}
