//! chitchat over the links between nodes. It spreads addresses, releases and disk space, and decides nothing.

use std::{
    collections::BTreeMap,
    net::{Ipv6Addr, SocketAddr},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use async_trait::async_trait;
use bytes::Bytes;
use chitchat::{
    Chitchat, ChitchatConfig, ChitchatId, ChitchatMessage, Deserializable, FailureDetectorConfig, Serializable,
    transport::{Socket, Transport},
};
use fabriq_core::{Config, Input};
use fabriq_protocol::{
    NodeId,
    reply::{DiskLevel, Health},
};
use tokio::sync::mpsc;

use super::{handle::Handle, peers::Peers, space::Space};

const INTERVAL: Duration = Duration::from_millis(500);
/// Free space is rounded to this, so that it seldom needs spreading.
const FREE_BYTES_STEP: u64 = 16 << 20;
const DISK_LEVELS: [DiskLevel; 3] = [DiskLevel::Ample, DiskLevel::Low, DiskLevel::Full];

/// chitchat names nodes by socket address. Ours stand for node ids, which stay the same when a node moves.
fn alias(node: NodeId) -> SocketAddr {
    (Ipv6Addr::from_bits(node.into()), 1).into()
}

fn node_of(alias: SocketAddr) -> NodeId {
    match alias {
        SocketAddr::V6(alias) => alias.ip().to_bits() as NodeId,
        SocketAddr::V4(_) => 0,
    }
}

struct Links {
    peers: Arc<Peers>,
    incoming: mpsc::Receiver<(NodeId, Bytes)>,
}

struct Once(Mutex<Option<Links>>);

#[async_trait]
impl Transport for Once {
    async fn open(&self, _: SocketAddr) -> Result<Box<dyn Socket>> {
        Ok(Box::new(self.0.lock().ok().and_then(|mut links| links.take()).context("gossip opens once")?))
    }
}

#[async_trait]
impl Socket for Links {
    async fn send(&mut self, to: SocketAddr, message: ChitchatMessage) -> Result<()> {
        self.peers.send_gossip(node_of(to), &message.serialize_to_vec());
        Ok(())
    }

    async fn recv(&mut self) -> Result<(SocketAddr, ChitchatMessage)> {
        loop {
            let (from, bytes) = self.incoming.recv().await.context("the node is stopping")?;
            if let Ok(message) = ChitchatMessage::deserialize(&mut &bytes[..]) {
                return Ok((alias(from), message));
            }
        }
    }
}

pub struct Gossip {
    pub config: Config,
    pub peers: Arc<Peers>,
    pub incoming: mpsc::Receiver<(NodeId, Bytes)>,
    pub space: Arc<Space>,
    pub node: Handle,
}

impl Gossip {
    pub async fn run(self) -> Result<()> {
        let Self { config, peers, incoming, space, node } = self;
        let settings = ChitchatConfig {
            chitchat_id: ChitchatId::new(format!("{:016x}", config.id), config.boot, alias(config.id)),
            cluster_id: format!("{:016x}", config.cluster),
            gossip_interval: INTERVAL,
            listen_addr: alias(config.id),
            seed_nodes: Vec::new(),
            failure_detector_config: FailureDetectorConfig {
                phi_threshold: 6.0,
                initial_interval: INTERVAL,
                max_interval: 4 * INTERVAL,
                // Each start of a node is a new name, and dead names fill every message until they are dropped.
                dead_node_grace_period: Duration::from_secs(300),
                ..FailureDetectorConfig::default()
            },
            marked_for_deletion_grace_period: Duration::from_secs(300),
            catchup_callback: None,
            extra_liveness_predicate: None,
        };
        let facts =
            vec![("address".to_owned(), config.address), ("version".to_owned(), env!("CARGO_PKG_VERSION").to_owned())];
        let transport = Once(Mutex::new(Some(Links { peers: peers.clone(), incoming })));
        let gossip = chitchat::spawn_chitchat(settings, facts, &transport).await?;
        loop {
            let [first, second] = node.inspect(|node| node.counters().leases_by_hops).await.unwrap_or_default();
            let pops = std::array::from_fn(|hops| first[hops] + second[hops]);
            let health = gossip.with_chitchat(|chitchat| exchange(chitchat, &space, pops, &peers)).await;
            // chitchat needs an introduction to a member that it has never met, or has forgotten.
            let strangers: Vec<NodeId> = node
                .metadata()
                .members()
                .iter()
                .map(|member| member.id)
                .filter(|id| !health.contains_key(id))
                .collect();
            if let Some(stranger) = fastrand::choice(strangers) {
                gossip.gossip(alias(stranger))?;
            }
            node.input(Input::Gossip(health));
            tokio::time::sleep(INTERVAL).await;
        }
    }
}

/// Publishes this node's load, and reads every node's.
fn exchange(chitchat: &mut Chitchat, space: &Space, pops: [u64; 4], peers: &Peers) -> BTreeMap<NodeId, Health> {
    let own = chitchat.self_node_state();
    own.set("disk_free", space.free_bytes() / FREE_BYTES_STEP * FREE_BYTES_STEP);
    own.set("pops", serde_json::json!(pops));
    own.set("disk_level", space.level() as usize);
    // The states of one node come in the order of its starts, so the latest wins.
    let states = chitchat.node_states().iter().map(|(id, state)| {
        let node = node_of(id.gossip_advertise_addr);
        if let Some(address) = state.get("address") {
            peers.learn(node, address, id.generation_id);
        }
        let health = Health {
            disk: state
                .get("disk_level")
                .and_then(|at| DISK_LEVELS.get(at.parse::<usize>().ok()?).copied())
                .unwrap_or_default(),
            disk_free_bytes: state.get("disk_free").and_then(|bytes| bytes.parse().ok()).unwrap_or(0),
            pops_by_hops: state.get("pops").and_then(|pops| serde_json::from_str(pops).ok()).unwrap_or_default(),
            version: state.get("version").unwrap_or_default().to_owned(),
            ..Health::default()
        };
        (node, health)
    });
    states.collect()
}
