//! The cluster as Kafka's clients are shown it.

use std::{str::FromStr, sync::Arc};

use fabriq_broker::Broker;
use fabriq_core::Metadata;
use fabriq_protocol::{
    CATALOG, GroupId, NodeId,
    reply::{Leader, Member},
};

use crate::wire::{Put, Writer};

/// A partition's log is never cut back, so its leaders need no telling apart.
pub const LEADER_EPOCH: i32 = 0;
pub const NO_BROKER: i32 = -1;

/// The address that clients from outside are told in place of a node's own.
#[derive(Debug, Clone)]
pub struct Alias {
    inside: String,
    outside: String,
}

impl Alias {
    pub(crate) fn has_host(&self, host: &str) -> bool {
        host_and_port(&self.outside).is_some_and(|(own, _)| own.eq_ignore_ascii_case(host))
    }
}

impl FromStr for Alias {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let both = text.split_once('=').map(|(inside, outside)| [inside.trim(), outside.trim()]);
        let both = both.filter(|both| both.iter().all(|address| host_and_port(address).is_some()));
        let [inside, outside] =
            both.ok_or("expected host:port=host:port, such as node-0:7400=kafka-0.example.com:7400")?;
        Ok(Self { inside: inside.to_owned(), outside: outside.to_owned() })
    }
}

fn host_and_port(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':').filter(|(host, _)| !host.is_empty())?;
    Some((host.trim_matches(['[', ']']), port.parse().ok()?))
}

pub fn broker_id(node: NodeId) -> i32 {
    if node == 0 { NO_BROKER } else { (node % 1_000_000_000) as i32 }
}

/// A node as a client dials it.
#[derive(Clone, Copy)]
pub struct Endpoint<'a> {
    id: i32,
    host: &'a str,
    port: i32,
    pub zone: Option<&'a str>,
}

impl Endpoint<'_> {
    pub const NONE: Self = Self { id: NO_BROKER, host: "", port: -1, zone: None };
}

impl Put for Endpoint<'_> {
    fn put(self, out: &mut Writer) {
        out.put((self.id, self.host, self.port));
    }
}

/// What this node knows at one moment.
pub struct Cluster<'a> {
    pub metadata: Arc<Metadata>,
    pub lineage: u64,
    node: NodeId,
    /// One for each shard, then the catalog's.
    leaders: Vec<Leader>,
    aliases: &'a [Alias],
}

impl<'a> Cluster<'a> {
    pub fn new(broker: &Broker, aliases: &'a [Alias]) -> Self {
        let (node, leaders) = broker.with_topology(|topology| (topology.node, topology.leaders.clone()));
        Self { metadata: broker.metadata(), lineage: broker.lineage(), node, leaders, aliases }
    }

    pub fn id(&self) -> String {
        format!("fabriq{:016x}", self.lineage)
    }

    pub fn topic_id(&self, topic: u32) -> u128 {
        u128::from(self.lineage) << 64 | u128::from(topic)
    }

    /// Any node takes any change.
    pub fn controller(&self) -> i32 {
        broker_id(self.leader(CATALOG).unwrap_or(self.node))
    }

    pub fn leader(&self, group: GroupId) -> Option<NodeId> {
        let leader = if group == CATALOG { self.leaders.last() } else { self.leaders.get(usize::from(group)) };
        leader.map(|leader| leader.node).filter(|node| self.metadata.member(*node).is_some())
    }

    /// The shards that this node leads, each with its term.
    pub fn led_here(&self) -> impl Iterator<Item = (GroupId, u64)> {
        let shards = self.leaders.split_last().map_or(&[][..], |(_, shards)| shards);
        (0..)
            .zip(shards)
            .filter(|(_, leader)| leader.node == self.node && self.node != 0)
            .map(|(shard, leader)| (shard, leader.term))
    }

    /// A node that is down leads nothing. It is left out, since an administrator's client asks each one that is listed.
    pub fn is_listed(&self, node: NodeId) -> bool {
        node == self.node || self.leaders.iter().any(|leader| leader.node == node)
    }

    pub fn brokers(&self) -> Vec<Endpoint<'_>> {
        let listed = self.metadata.members().iter().filter(|member| self.is_listed(member.id));
        listed.filter_map(|member| self.endpoint(member.id)).collect()
    }

    pub fn own_endpoint(&self) -> Option<Endpoint<'_>> {
        self.endpoint(self.node)
    }

    pub fn endpoint(&self, node: NodeId) -> Option<Endpoint<'_>> {
        let Member { address, zone, .. } = self.metadata.member(node)?;
        let alias = self.aliases.iter().find(|alias| alias.inside == *address);
        let (host, port) = host_and_port(alias.map_or(address, |alias| &alias.outside))?;
        Some(Endpoint {
            id: broker_id(node),
            host,
            port: port.into(),
            zone: Some(zone.as_str()).filter(|zone| !zone.is_empty()),
        })
    }
}
