//! What the HTTP API and SQS share. Each access key gets a client inside the node, so the cluster checks its rights as
//! it does on the native port.

mod receipts;
mod unsent;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock},
};

use axum::http::request::Parts;
use fabriq_client::{Error, internals::Gateway};
use fabriq_protocol::{access::KeyEntry, request::Hello};
use fabriq_support::{api, error};
use subtle::ConstantTimeEq;
use tokio::sync::{OnceCell, watch};

use self::{receipts::Receipts, unsent::Unsent};
use crate::serve::{Handle, Inside, secret::Secret};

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
    pub unsent: Unsent,
    keys: Mutex<(u64, Keys)>,
    /// Known once there are keys.
    root: OnceLock<Arc<Key>>,
    stopping: watch::Sender<bool>,
}

impl Gateways {
    pub fn new(node: Handle, inside: Inside, secret: &Secret) -> Arc<Self> {
        let receipts = Receipts::new(secret.accepted().map(|secret| secret.handle_secret(inside.cluster)));
        Arc::new(Self {
            node,
            inside,
            receipts,
            unsent: Unsent::default(),
            keys: Mutex::default(),
            root: OnceLock::new(),
            stopping: watch::Sender::default(),
        })
    }

    /// The key that an HTTP request shows.
    pub fn authenticate(&self, request: &Parts) -> error::Result<Arc<Key>> {
        let given = api::credentials(request)?;
        let (id, secret) = given.split_once(':').ok_or_else(api::denied)?;
        let unready = || error::Error::new(error::Code::Unavailable, "the node is starting or stopping");
        let key = self.keys().ok_or_else(unready)?.get(id).cloned();
        key.filter(|key| key.secret.as_bytes().ct_eq(secret.as_bytes()).into()).ok_or_else(api::denied)
    }

    /// The same before and after a restore. Only a request with a good key may ask.
    pub fn lineage(&self) -> u64 {
        self.node.metadata().lineage(self.inside.cluster)
    }

    /// `None` while the node has no catalog yet.
    pub fn keys(&self) -> Option<Keys> {
        let metadata = self.node.metadata();
        let mut known = self.keys.lock().expect("a panic ends the node");
        if metadata.version() > known.0 {
            let keep = |(entry, secret): (&KeyEntry, &str)| {
                let old = known.1.get(&entry.id).filter(|old| old.entry == *entry).cloned();
                let new =
                    || Arc::new(Key { entry: entry.clone(), secret: secret.to_owned(), gateway: OnceCell::new() });
                (entry.id.clone(), old.unwrap_or_else(new))
            };
            *known = (metadata.version(), Arc::new(metadata.access_keys().map(keep).collect()));
            self.root.get_or_init(|| known.1[&metadata.root_key().id].clone());
        }
        (known.0 > 0).then(|| known.1.clone())
    }

    pub async fn of(&self, key: &Key) -> Result<Gateway, Error> {
        self.connect(key).await.cloned()
    }

    /// For what a node does on a key's behalf, once it has checked that key's rights itself.
    pub async fn root(&self) -> Result<&Gateway, Error> {
        self.connect(self.root_key()).await
    }

    pub fn root_key(&self) -> &Key {
        self.root.get().expect("the keys have been read")
    }

    async fn connect<'a>(&self, key: &'a Key) -> Result<&'a Gateway, Error> {
        let hello = || Hello { key: key.entry.id.clone(), secret: key.secret.clone() };
        key.gateway.get_or_try_init(async || self.inside.connect(hello()).await.map(Gateway::at_home)).await
    }

    /// From now on pops are refused.
    pub fn stop(&self) {
        self.stopping.send_replace(true);
    }

    pub async fn stopping(&self) {
        let _ = self.stopping.subscribe().wait_for(|stopping| *stopping).await;
    }
}
