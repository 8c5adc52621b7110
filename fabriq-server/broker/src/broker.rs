//! What the requests of all keys share.

use std::{
    sync::{Arc, Mutex},
    time::SystemTime,
};

use fabriq_calls::lock;
use fabriq_core::Metadata;
use fabriq_protocol::{CATALOG, micros_of, reply::Topology, request::Hello, topic::Layout};

use tokio::sync::watch;

use crate::{Key, Keys, Port, Receipts, Session, Unsent};

pub struct Broker {
    port: Arc<Port>,
    metadata: watch::Receiver<Arc<Metadata>>,
    cluster: u64,
    calendar: fn() -> SystemTime,
    keys: Mutex<Option<Arc<Keys>>>,
    receipts: Receipts,
    unsent: Unsent,
    stopping: watch::Sender<bool>,
}

impl Broker {
    /// `metadata` follows the catalog of the node behind `port`.
    pub fn new(
        port: Arc<Port>,
        metadata: watch::Receiver<Arc<Metadata>>,
        cluster: u64,
        receipts: Receipts,
        calendar: fn() -> SystemTime,
    ) -> Arc<Self> {
        Arc::new(Self {
            port,
            metadata,
            cluster,
            calendar,
            keys: Mutex::default(),
            receipts,
            unsent: Unsent::default(),
            stopping: watch::Sender::default(),
        })
    }

    /// The node's copy of the catalog, which serves through elections and may be behind.
    pub fn metadata(&self) -> Arc<Metadata> {
        self.metadata.borrow().clone()
    }

    pub fn metadata_changes(&self) -> watch::Receiver<Arc<Metadata>> {
        self.metadata.clone()
    }

    /// The layout by which a push that may be repeated begins.
    pub fn layout_for_repeats(&self, target: &str) -> Layout {
        self.metadata.borrow().layout_for_repeats(target, micros_of((self.calendar)()))
    }

    /// Who leads what, as this node has last heard. It is known once some session has been opened.
    pub fn with_topology<T>(&self, look: impl FnOnce(&Topology) -> T) -> T {
        self.port.with_topology(|topology, _| look(topology))
    }

    /// For work that one node of the cluster is to do. Around an election, none or two may think so.
    pub async fn leads_catalog(&self) -> bool {
        let Some(keys) = self.keys() else { return false };
        let status = self.session(keys.root()).status().await;
        status.is_ok_and(|status| status.topology.leader(CATALOG).node == status.topology.node)
    }

    /// Tells the cluster from others, and is the same before and after a restore.
    pub fn lineage(&self) -> u64 {
        self.metadata.borrow().lineage(self.cluster)
    }

    /// `None` while the node has no catalog yet.
    pub fn keys(&self) -> Option<Arc<Keys>> {
        let metadata = self.metadata();
        let mut keys = lock(&self.keys);
        if metadata.version() > keys.as_ref().map_or(0, |keys| keys.version) {
            *keys = Some(Arc::new(Keys::new(&metadata, keys.as_deref())));
        }
        keys.clone()
    }

    pub fn session<'a>(&self, key: &'a Key) -> &'a Session {
        key.session.get_or_init(|| {
            let hello = Hello { key: key.entry.id.clone(), secret: key.secret.clone() };
            Session::open(self.port.clone(), hello, (self.calendar)(), self.stopping.subscribe())
        })
    }

    pub fn receipts(&self) -> &Receipts {
        &self.receipts
    }

    pub fn unsent(&self) -> &Unsent {
        &self.unsent
    }

    /// Returns once it has been [stopped](Self::stop).
    pub async fn stopped(&self) {
        let _ = self.stopping.subscribe().wait_for(|stopping| *stopping).await;
    }

    /// Ends the receives that wait, and refuses further ones.
    pub fn stop(&self) {
        self.stopping.send_replace(true);
    }
}
