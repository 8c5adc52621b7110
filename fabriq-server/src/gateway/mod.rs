//! What the HTTP API and SQS share. Each access key gets a client inside the node, so the cluster checks its rights as
//! it does on the native port.

mod receipts;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use fabriq_client::{Error, internals::Gateway};
use fabriq_core::{AccessKey, Node};
use fabriq_protocol::{access::KeyEntry, request::Hello};
use tokio::sync::{OnceCell, watch};

use self::receipts::Receipts;
use crate::serve::{Handle, Inside, secret::Secret};

/// With this much in large replies that clients have not yet read, pops wait.
const UNSENT_BYTES_MAX: usize = 128 << 20;
const SMALL_REPLY_BYTES: usize = 32 << 10;

pub struct Key {
    pub entry: KeyEntry,
    pub secret: String,
    /// Made for the key's first request.
    gateway: OnceCell<Gateway>,
}

/// The keys of one version of the catalog, by id.
pub type Keys = Arc<HashMap<String, Arc<Key>>>;

pub struct Gateways {
    pub node: Handle,
    pub inside: Inside,
    pub receipts: Receipts,
    keys: Mutex<(u64, Keys)>,
    root: Key,
    unsent_bytes: watch::Sender<usize>,
    stopping: watch::Sender<bool>,
}

/// A reply that is counted until it has been sent.
struct Unsent(Vec<u8>, watch::Sender<usize>);

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.1.send_modify(|all| *all -= self.0.len());
    }
}

impl Gateways {
    pub fn new(node: Handle, inside: Inside, secret: &Secret) -> Arc<Self> {
        let receipts = Receipts::new(secret.accepted().map(|secret| secret.handle_secret(inside.cluster)));
        let (keys, unsent_bytes, stopping) = Default::default();
        let AccessKey { id, secret } = secret.root_key();
        let entry = KeyEntry { id, name: String::new(), rights: Vec::new(), created_at: 0 };
        let root = Key { entry, secret, gateway: OnceCell::new() };
        Arc::new(Self { node, inside, receipts, keys, root, unsent_bytes, stopping })
    }

    /// `None` while the node has no catalog yet, or is ending.
    pub async fn keys(&self) -> Option<Keys> {
        let lock = || self.keys.lock().expect("a panic ends the node");
        if lock().0 < self.node.catalog_version() {
            let read = |node: &mut Node| {
                let keys = node.access_keys().map(|(entry, secret)| (entry.clone(), secret.to_owned()));
                (node.catalog_version(), keys.collect::<Vec<_>>())
            };
            let ((version, keys), mut known) = (self.node.inspect(read).await?, lock());
            if version > known.0 {
                let keep = |(entry, secret): (KeyEntry, String)| {
                    let old = known.1.get(&entry.id).filter(|old| old.entry == entry).cloned();
                    (entry.id.clone(), old.unwrap_or_else(|| Arc::new(Key { entry, secret, gateway: OnceCell::new() })))
                };
                *known = (version, Arc::new(keys.into_iter().map(keep).collect()));
            }
        }
        Some(lock().clone()).filter(|(version, _)| *version > 0).map(|(_, keys)| keys)
    }

    pub async fn of(&self, key: &Key) -> Result<Gateway, Error> {
        self.connect(key).await.cloned()
    }

    /// For what a node does on a key's behalf, once it has checked that key's rights itself.
    pub async fn root(&self) -> Result<&Gateway, Error> {
        self.connect(&self.root).await
    }

    async fn connect<'a>(&self, key: &'a Key) -> Result<&'a Gateway, Error> {
        let hello = || Hello { key: key.entry.id.clone(), secret: key.secret.clone() };
        key.gateway.get_or_try_init(async || self.inside.connect(hello()).await.map(Gateway::at_home)).await
    }

    /// From now on pops are answered empty.
    pub fn stop(&self) {
        self.stopping.send_replace(true);
    }

    pub async fn stopping(&self) {
        let _ = self.stopping.subscribe().wait_for(|stopping| *stopping).await;
    }

    pub async fn room_for_replies(&self) {
        if *self.unsent_bytes.borrow() >= UNSENT_BYTES_MAX {
            let _ = self.unsent_bytes.subscribe().wait_for(|bytes| *bytes < UNSENT_BYTES_MAX).await;
        }
    }

    /// A reply's body, which counts against that room.
    pub fn counted(&self, body: Vec<u8>) -> Bytes {
        if body.len() <= SMALL_REPLY_BYTES {
            return body.into();
        }
        self.unsent_bytes.send_modify(|all| *all += body.len());
        Bytes::from_owner(Unsent(body, self.unsent_bytes.clone()))
    }
}
