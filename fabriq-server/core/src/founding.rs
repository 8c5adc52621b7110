//! Founds a cluster: on a blank disk, or on one that was filled from a backup or from the survivors of another.

use std::sync::Arc;

use fabriq_protocol::{CATALOG, GroupId, NodeId, backup::ChunkRow, reply::Member, request::Admin};
use raft::eraftpb::{Entry, EntryType};

use crate::{
    catalog::Catalog,
    image::Reader,
    replica::{Applied, Log, Replica, Stamp},
    shard::{Shard, op::Op},
    store::{
        Disk, Space, Store, Write,
        keys::{Home, TableId},
    },
};

const PAGE_BYTES: usize = 4 << 20;

fn home(group: GroupId) -> Home {
    Home { group, generation: 1 }
}

/// Puts rows of another cluster's group where [`found`] takes them up.
pub fn fill(group: GroupId, rows: Vec<ChunkRow>) -> Write {
    let rows = rows.into_iter().map(|row| (home(group).key(row.space, &row.key), Some(row.value)));
    Write { rows: rows.collect(), ..Write::default() }
}

/// A stopped node's copy of a group.
pub struct Survivor {
    /// The term and index of its last entry. As in an election, the highest is the best.
    pub rank: (u64, u64),
    reader: Option<Reader>,
}

impl Survivor {
    pub fn open(disk: Arc<dyn Disk>, node: NodeId, group: GroupId) -> Option<Self> {
        let replica =
            Some(Replica::open(&Store::new(disk.clone()), node, group)).filter(|replica| !replica.is_blank())?;
        let reader = Reader::new(disk.freeze(), replica.log().space.home).with_tail();
        Some(Self { rank: replica.log().end(), reader: Some(reader) })
    }
}

impl Iterator for Survivor {
    type Item = Vec<ChunkRow>;

    fn next(&mut self) -> Option<Self::Item> {
        let (rows, is_last) = self.reader.as_mut()?.read(PAGE_BYTES);
        self.reader.take_if(|_| is_last);
        Some(rows)
    }
}

/// The log that follows a group's checkpoint. All of it counts as committed, since any of it may have been.
fn tail(store: &Store, group: GroupId) -> Log {
    let space = Space { store: store.clone(), home: home(group) };
    let stored: Option<Applied> = store.record(&space.home.single(TableId::Applied));
    let (index, term) = stored.map_or((1, 1), |applied| (applied.index, applied.term));
    Log::open(space, Applied { index, term, truncated_index: index, truncated_term: term, ..Applied::default() })
}

fn commands(log: &Log) -> impl Iterator<Item = Entry> {
    let entries = (log.applied.index + 1..=log.last()).map(|index| log.entry(index));
    entries.filter(|entry| entry.entry_type == EntryType::EntryNormal && !entry.data.is_empty())
}

fn found_shard(store: &Store, founder: NodeId, group: GroupId, shards: u16) -> Shard {
    let log = tail(store, group);
    let mut shard = Shard::open(log.space.clone(), shards);
    for entry in commands(&log) {
        let (stamp, op) = Stamp::split::<Op>(&entry.data);
        let batch = op.parsed_batch();
        shard.apply(entry.index, stamp, op, &batch);
    }
    for index in std::mem::take(&mut shard.references.freed).into_iter().chain(log.applied.index + 1..=log.last()) {
        if !shard.references.holds(index) {
            log.delete(index);
        }
    }
    Replica::found(store, founder, group, log.end());
    shard
}

/// The write that makes `founder` the one member of a new cluster. It must be durable before
/// [`Node::open`](crate::Node::open).
pub fn found(disk: Arc<dyn Disk>, founder: Member, shard_count: u16) -> Arc<Write> {
    let store = Store::new(disk);
    let mut shards: Vec<Shard> =
        (0..shard_count).map(|group| found_shard(&store, founder.id, group, shard_count)).collect();
    // Survivors are of different moments, so the two ends of a link may disagree.
    for (from, to) in (0..shard_count).flat_map(|from| (0..shard_count).map(move |to| (from, to))) {
        let sent = shards[usize::from(from)].outbox.sent_to(to);
        shards[usize::from(to)].outbox.expect_from(from, sent);
    }
    shards.iter_mut().for_each(Shard::checkpoint);

    let log = tail(&store, CATALOG);
    let mut catalog = Catalog::open(log.space.clone());
    for entry in commands(&log) {
        let (stamp, admin) = Stamp::split::<Admin>(&entry.data);
        catalog.apply(entry.index, stamp.time, &admin);
    }
    (log.applied.index + 1..=log.last()).for_each(|index| log.delete(index));
    let (term, index) = log.end();
    let version = shards.iter().map(|shard| shard.meta.catalog_version).fold(index, u64::max);
    let last_id = shards.iter().flat_map(|shard| shard.queues.known().chain(shard.tables.known())).max();
    Replica::found(&store, founder.id, CATALOG, (term, version));
    catalog.found(founder, shard_count, version, last_id.unwrap_or(0));
    catalog.checkpoint();
    store.sync();
    store.start_write().expect("something was written")
}
