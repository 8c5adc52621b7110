//! Reads bodies. The batches that were stored or read last are kept, so a consumer that keeps up never reads the disk.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use fabriq_protocol::{
    GroupId,
    batch::Batch,
    reply::{Leased, Span},
};

use super::Node;
use crate::{replica::Stamp, shard::op::Op};

/// Stands for the entry around a batch and its place in the maps.
const OVERHEAD_BYTES: usize = 512;

type Place = (GroupId, u64);

pub(super) struct Bodies {
    batches: BTreeMap<Place, (u64, Arc<Batch>)>,
    by_age: BTreeMap<u64, Place>,
    inserted: u64,
    bytes: usize,
    bytes_max: usize,
}

impl Bodies {
    pub fn new(bytes_max: usize) -> Self {
        Self { batches: BTreeMap::new(), by_age: BTreeMap::new(), inserted: 0, bytes: 0, bytes_max }
    }

    pub fn get(&self, group: GroupId, index: u64) -> Option<Arc<Batch>> {
        self.batches.get(&(group, index)).map(|(_, batch)| batch.clone())
    }

    pub fn insert(&mut self, group: GroupId, index: u64, batch: Arc<Batch>) {
        if batch.count() == 0 {
            return;
        }
        self.remove(group, index);
        self.inserted += 1;
        self.bytes += batch.bytes().len() + OVERHEAD_BYTES;
        self.batches.insert((group, index), (self.inserted, batch));
        self.by_age.insert(self.inserted, (group, index));
        while self.bytes > self.bytes_max
            && let Some((_, &(group, index))) = self.by_age.first_key_value()
        {
            self.remove(group, index);
        }
    }

    pub fn remove(&mut self, group: GroupId, index: u64) {
        if let Some((age, batch)) = self.batches.remove(&(group, index)) {
            self.by_age.remove(&age);
            self.bytes -= batch.bytes().len() + OVERHEAD_BYTES;
        }
    }
}

impl Node {
    /// The messages of an entry that still has unfinished ones.
    pub(super) fn batch(&mut self, group: GroupId, index: u64) -> Arc<Batch> {
        self.bodies.get(group, index).unwrap_or_else(|| {
            let batch = Arc::new(Stamp::split::<Op>(&self.replicas[&group].log().entry(index).data).1.parsed_batch());
            self.bodies.insert(group, index, batch.clone());
            batch
        })
    }

    pub(super) fn read_bodies(&mut self, shard: GroupId, spans: &[Span]) -> Bytes {
        let piece = |span: &Span| {
            let batch = self.batch(shard, span.entry);
            batch.bytes().slice(batch.span(span.offset..span.offset + span.count))
        };
        let pieces: Vec<Bytes> = spans.iter().map(piece).collect();
        <[Bytes; 1]>::try_from(pieces).map_or_else(|pieces| pieces.concat().into(), |[only]| only)
    }

    /// Whether this node's copy of the shard has a lease's bodies. The leader has seen it store their entries, which
    /// are committed. They stay until the messages finish, which is after the lease was granted and has ended.
    pub(super) fn has_bodies(&self, leased: &Leased) -> bool {
        let count: u32 = leased.messages.spans.iter().map(|span| span.count).sum();
        self.shards.get(&leased.shard).is_some_and(|shard| {
            (shard.meta.last_lease < leased.lease || shard.leases.held(leased.lease) == count)
                && leased.messages.spans.iter().all(|span| span.entry <= self.replicas[&leased.shard].log().last())
        })
    }
}
