//! The access keys that this node knows.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use fabriq_core::Metadata;
use fabriq_protocol::access::KeyEntry;
use subtle::ConstantTimeEq;

use crate::Session;

pub struct Key {
    pub entry: KeyEntry,
    pub secret: String,
    /// Made for the key's first request.
    pub(crate) session: OnceLock<Session>,
}

impl Key {
    /// Takes the same time wherever the two differ.
    pub fn has_secret(&self, secret: &str) -> bool {
        self.secret.as_bytes().ct_eq(secret.as_bytes()).into()
    }
}

/// The keys of one version of the catalog.
pub struct Keys {
    pub(crate) version: u64,
    by_id: BTreeMap<String, Arc<Key>>,
    root: String,
}

impl Keys {
    /// A key that is as it was among the `earlier` ones keeps its session.
    pub(crate) fn new(metadata: &Metadata, earlier: Option<&Self>) -> Self {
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
