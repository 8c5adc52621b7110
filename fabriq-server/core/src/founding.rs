//! Founds a cluster: on a blank disk, or on one that was filled from a backup or from the survivors of another.

use std::sync::Arc;

use fabriq_protocol::{CATALOG, GroupId, Micros, NodeId, backup::ChunkRow, reply::Member};
use raft::eraftpb::{Entry, EntryType};

use crate::{
    catalog::Catalog,
    image::Reader,
    replica::{Applied, Log, Replica},
    secrets::{self, AccessKey},
    stamp::Stamp,
    state::{State, op::Op},
    store::{
        Disk, Space, Store, Write,
        keys::{Home, TableId},
        wait_for,
    },
};

const PAGE_BYTES: usize = 4 << 20;
const PAGE_ROWS: usize = 1024;

/// Where a new cluster comes from.
pub enum Origin<'a> {
    /// Nowhere. With its id, and the number of copies if that was chosen.
    New(u64, Option<u8>),
    /// The rows on its disk.
    Earlier {
        /// The id of the cluster that they are of.
        cluster: u64,
        /// The moment of a backup. For survivors, zero.
        at: Micros,
        /// If its created keys are to work again, the nodes' keys that may have sealed their secrets.
        keys: Option<&'a [AccessKey]>,
    },
}

/// None of the keys that were given opens the secrets of the created keys.
#[derive(Debug)]
pub struct Sealed;

/// A cluster that is ready to start, once its write is durable.
pub struct Founded {
    pub write: Arc<Write>,
    /// How many created keys were left out.
    pub keys_dropped: usize,
}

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
    pub log_end: (u64, u64),
    reader: Option<Reader>,
}

impl Survivor {
    pub fn open(disk: Arc<dyn Disk>, node: NodeId, group: GroupId) -> Option<Self> {
        let replica =
            Some(Replica::open(&Store::new(disk.clone()), node, group)).filter(|replica| !replica.is_blank())?;
        let reader = Reader::new(disk.freeze(), replica.log().space.home).with_tail();
        Some(Self { log_end: replica.log().end(), reader: Some(reader) })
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
    let stored: Option<Applied> = wait_for(store, store.record(&space.home.single(TableId::Applied)));
    let (index, term) = stored.map_or((1, 1), |applied| (applied.index, applied.term));
    Log::open(space, Applied { index, term, truncated_index: index, truncated_term: term, ..Applied::default() })
}

fn commands(log: &Log) -> impl Iterator<Item = &Entry> {
    log.unapplied().filter(|entry| entry.entry_type == EntryType::EntryNormal && !entry.data.is_empty())
}

async fn found_shard(store: &Store, founder: NodeId, group: GroupId, shards: u16) -> State {
    let log = tail(store, group);
    let mut shard = State::open(log.space.clone(), shards).await;
    for entry in commands(&log) {
        let (stamp, op) = Stamp::split::<Op>(&entry.data);
        let batch = op.parsed_batch();
        shard.apply(entry.index, stamp, op, &batch).await;
    }
    for index in std::mem::take(&mut shard.references.freed).into_iter().chain(log.applied.index + 1..=log.last()) {
        if !shard.references.holds(index).await {
            log.delete(index);
        }
    }
    Replica::found(store, founder, group, log.end());
    shard
}

/// Makes `founder` the one member of a new cluster. Just before its first [`Node::open`](crate::Node::open) it must be
/// [resumed](resume).
pub fn found(disk: Arc<dyn Disk>, founder: Member, shard_count: u16, origin: Origin) -> Result<Founded, Sealed> {
    let store = Store::new(disk);
    let mut shards: Vec<State> =
        (0..shard_count).map(|group| wait_for(&store, found_shard(&store, founder.id, group, shard_count))).collect();
    // Survivors are of different moments, so the two ends of a link may disagree.
    for (from, to) in (0..shard_count).flat_map(|from| (0..shard_count).map(move |to| (from, to))) {
        let sent = shards[usize::from(from)].outbox.sent_to(to);
        shards[usize::from(to)].outbox.expect_from(from, sent);
    }

    let log = tail(&store, CATALOG);
    let mut catalog = wait_for(&store, Catalog::open(log.space.clone()));
    for entry in commands(&log) {
        catalog.apply(entry.index, &entry.data);
    }
    (log.applied.index + 1..=log.last()).for_each(|index| log.delete(index));
    let (term, index) = log.end();
    let version = shards.iter().map(|shard| shard.meta.catalog_version).fold(index, u64::max);
    let last_id = shards.iter().flat_map(|shard| shard.known_ids()).max();
    Replica::found(&store, founder.id, CATALOG, (term, version));
    let mut keys_dropped = 0;
    match origin {
        Origin::New(cluster, copies) => {
            catalog.metadata.cluster.lineage = cluster;
            catalog.metadata.cluster.has_own_root = true;
            catalog.metadata.cluster.copies = copies.unwrap_or(0);
        }
        Origin::Earlier { cluster, at, keys } => {
            if catalog.metadata.cluster.lineage == 0 {
                catalog.metadata.cluster.lineage = cluster;
            }
            let moment = shards.iter().map(|shard| shard.meta.now).fold(at.max(catalog.metadata.row.now), u64::max);
            shards.iter_mut().for_each(|shard| shard.meta.now = moment);
            match keys {
                Some(node_keys) => unseal_keys(&mut catalog, node_keys)?,
                None => keys_dropped = std::mem::take(&mut catalog.metadata.row.keys).len(),
            }
        }
    }
    shards.iter_mut().for_each(State::checkpoint);
    catalog.found(founder, shard_count, version, last_id.unwrap_or(0));
    catalog.checkpoint();
    store.sync();
    Ok(Founded { write: store.start_write().expect("something was written"), keys_dropped })
}

fn unseal_keys(catalog: &mut Catalog, node_keys: &[AccessKey]) -> Result<(), Sealed> {
    for key in &mut catalog.metadata.row.keys {
        key.secret = secrets::unseal(node_keys, &key.entry.id, &key.secret).ok_or(Sealed)?;
    }
    Ok(())
}

/// Brings a cluster that was founded on an earlier one's rows from their moment to `now`. Any other is left as it is.
///
/// The time between counts towards no retention and no time to live. Entries and leases are numbered on from the
/// microseconds since 1970, which no shard outruns, so ids, lease numbers and rows' versions pass all that the old
/// cluster went on to use, and all that an earlier restore of the same backup did.
///
/// `write` must carry out each write before it returns. If this is cut short and repeated, some rows live longer.
pub fn resume(disk: Arc<dyn Disk>, founder: NodeId, shard_count: u16, now: Micros, mut write: impl FnMut(&Write)) {
    let before = Store::new(disk.freeze());
    let store = Store::new(disk);
    let mut flush = || {
        store.sync();
        write(&store.start_write().expect("a sync was asked for"));
        store.finish_write();
    };
    for group in 0..shard_count {
        let open = |store: &Store| {
            wait_for(store, State::open(Space { store: store.clone(), home: home(group) }, shard_count))
        };
        let mut shard = open(&store);
        if shard.meta.now == 0 {
            continue;
        }
        let now = now.max(shard.meta.now);
        let outage = now - shard.meta.now;
        let mut unchanged = open(&before);
        for table in shard.tables.known().collect::<Vec<_>>() {
            let mut page = wait_for(&before, unchanged.tables.rows(table).expiring([0, 0], PAGE_ROWS));
            while let Some(&([expires_at, version], _)) = page.last() {
                for (_, key) in &page {
                    wait_for(&store, shard.tables.rows(table).postpone(key, outage));
                }
                shard.checkpoint();
                flush();
                page = wait_for(&before, unchanged.tables.rows(table).expiring([expires_at, version + 1], PAGE_ROWS));
            }
        }
        shard.resume(now);
        shard.checkpoint();
        let (term, index) = tail(&store, group).end();
        Replica::found(&store, founder, group, (term, index.max(now)));
        flush();
    }
}
