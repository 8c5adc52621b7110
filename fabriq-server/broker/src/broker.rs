//! The access keys that this node knows, and what all of their requests share.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, OnceLock},
    time::SystemTime,
};

use fabriq_calls::lock;
use fabriq_core::Metadata;
use fabriq_protocol::{access::KeyEntry, request::Hello};
use subtle::ConstantTimeEq;
use tokio::sync::watch;

use crate::{Port, Receipts, Session, Unsent};

pub struct Key {
    pub entry: KeyEntry,
    pub secret: String,
    /// Made for the key's first request.
    session: OnceLock<Session>,
}

impl Key {
    /// Takes the same time wherever the two differ.
    pub fn has_secret(&self, secret: &str) -> bool {
        self.secret.as_bytes().ct_eq(secret.as_bytes()).into()
    }
}

/// The keys of one version of the catalog.
pub struct Keys {
    version: u64,
    by_id: BTreeMap<String, Arc<Key>>,
    root: String,
}

impl Keys {
    /// A key that is as it was among the `earlier` ones keeps its session.
    fn new(metadata: &Metadata, earlier: Option<&Self>) -> Self {
        let key = |(entry, secret): (&KeyEntry, &str)| {
            let kept = earlier.and_then(|earlier| earlier.get(&entry.id)).filter(|key| key.entry == *entry).cloned();
            let new = || Arc::new(Key { entry: entry.clone(), secret: secret.to_owned(), session: OnceLock::new() });
            (entry.id.clone(), kept.unwrap_or_else(new))
        };
        Self {
            version: metadata.version(),
            by_id: metadata.access_keys().map(key).collect(),
            root: metadata.root_key().id,
        }
    }

    pub fn get(&self, id: &str) -> Option<&Arc<Key>> {
        self.by_id.get(id)
    }

    /// For what a door does on a key's behalf, once it has checked that key's rights itself.
    pub fn root(&self) -> &Arc<Key> {
        &self.by_id[&self.root]
    }
}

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

    /// Ends the receives that wait, and refuses further ones.
    pub fn stop(&self) {
        self.stopping.send_replace(true);
    }
}
