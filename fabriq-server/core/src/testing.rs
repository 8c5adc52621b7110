//! What the unit tests share: a disk in memory, and a cluster of one node that has the queue `q`.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use fabriq_protocol::{
    NodeId,
    codec::Record,
    reply::Member,
    request::{Admin, Change, CreateQueue},
};

use crate::{
    catalog::{Catalog, Command},
    config::{Config, Tuning},
    founding::{self, Origin},
    metadata::{Metadata, ROOT_SERIAL},
    secrets::{AccessKey, NODE_KEY},
    stamp::Stamp,
    state::{Run, run::PLAIN},
    store::{Disk, Space, Store, Visit, Write, keys::Home, wait_for},
    view::{NodeView, View},
};

pub const NODE: NodeId = 1;
pub const SHARDS: u16 = 2;

#[derive(Default)]
pub struct MapDisk(Mutex<BTreeMap<Vec<u8>, Option<Bytes>>>);

impl MapDisk {
    pub fn write(&self, write: &Write) {
        let entries = write.pieced_entries.iter().map(|(key, pieces)| (key.clone(), Some(pieces.concat().into())));
        self.0.lock().unwrap().extend(write.rows.clone().into_iter().chain(entries));
    }
}

impl Disk for MapDisk {
    fn get(&self, key: &[u8]) -> Option<Bytes> {
        self.0.lock().unwrap().get(key)?.clone()
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: Visit) {
        let rows = self.0.lock().unwrap();
        rows.range(from.to_vec()..to.to_vec()).all(|(key, value)| value.as_ref().is_none_or(|value| visit(key, value)));
    }

    fn freeze(&self) -> Arc<dyn Disk> {
        Arc::new(Self(Mutex::new(self.0.lock().unwrap().clone())))
    }
}

/// A shard's rows on a disk in memory.
pub(crate) struct TestSpace {
    disk: Arc<MapDisk>,
    space: Space,
}

impl Default for TestSpace {
    fn default() -> Self {
        let disk = Arc::new(MapDisk::default());
        Self { space: Space { store: Store::new(disk.clone()), home: Home { group: 0, generation: 1 } }, disk }
    }
}

impl TestSpace {
    pub fn wait_for<T>(&self, work: impl Future<Output = T>) -> T {
        wait_for(&self.store, work)
    }

    /// Carries out the next write, and returns how many rows it had.
    pub fn write(&self) -> usize {
        let Some(write) = self.store.start_write() else { return 0 };
        self.disk.write(&write);
        self.store.finish_write();
        write.rows.len()
    }
}

impl std::ops::Deref for TestSpace {
    type Target = Space;

    fn deref(&self) -> &Space {
        &self.space
    }
}

pub const STORED_AT: u64 = 1000;
pub const MESSAGE_BYTES: u32 = 10;

/// Plain messages, whose size does not divide evenly.
pub fn run(sequence: u64, count: u32) -> Run {
    Run {
        sequence,
        entry: 1,
        offset: 0,
        count,
        bytes: count * MESSAGE_BYTES + 3,
        attempts: 0,
        stored_at: STORED_AT,
        ready_at: STORED_AT,
        first_leased_at: 0,
        key: None,
        tenant: 0,
        priority: PLAIN,
        suspect: false,
        abandoned: 0,
        has_batched_keys: false,
        copy: 1,
        is_corrected: false,
        progress: 0,
        origin: None,
    }
}

pub fn config(workers: u16) -> Arc<Config> {
    let key = |id: &str| AccessKey { id: id.into(), secret: "secret".into() };
    Arc::new(Config {
        id: NODE,
        cluster: 1,
        shards: SHARDS,
        workers,
        boot: 1,
        address: "here".into(),
        zone: String::new(),
        keys: vec![key(NODE_KEY), key("root")],
        seed: 1,
        guarded_notes: Vec::new(),
        webhook_hosts: Vec::new(),
        stopwatch: || 0,
        tuning: Tuning::default(),
    })
}

pub fn founded_disk() -> Arc<MapDisk> {
    let disk = Arc::new(MapDisk::default());
    let founder = Member { id: NODE, address: "here".into(), zone: String::new(), leaving: false };
    disk.write(&founding::found(disk.clone(), founder, SHARDS, Origin::New(1, None)).unwrap().write);
    disk
}

pub fn create_queue(name: &str) -> Change {
    CreateQueue { name: name.into(), settings: Vec::new() }.into()
}

/// The queue `q` has the id 1, and whatever these changes make follows it.
pub fn metadata(changes: impl IntoIterator<Item = Change>) -> Arc<Metadata> {
    let home = Home { group: fabriq_protocol::CATALOG, generation: 1 };
    let store = Store::new(founded_disk());
    let mut catalog = wait_for(&store, Catalog::open(Space { store: store.clone(), home }));
    for (index, change) in (2..).zip([create_queue("q")].into_iter().chain(changes)) {
        let command = Command { author: ROOT_SERIAL, admin: Admin { token: index, change: change.encode() } };
        catalog.apply(index, &Stamp::default().before(&command));
    }
    catalog.metadata.derive_keys(&config(1).keys);
    Arc::new(catalog.metadata)
}

/// The node is alive, and known to lead each shard in the term after its founding.
pub fn view() -> Arc<View> {
    let leaders = (0..SHARDS).map(|shard| (shard, fabriq_protocol::reply::Leader { node: NODE, term: 2 })).collect();
    Arc::new(View { nodes: [(NODE, NodeView::default())].into(), leaders, leading_workers: 1 })
}
