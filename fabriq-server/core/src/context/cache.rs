//! The batches that were stored or read last, so that a consumer that keeps up never waits for the disk.

use std::{collections::BTreeMap, sync::Arc};

use fabriq_protocol::{GroupId, batch::Batch};

/// Stands for the entry around a batch and its place in the maps.
const OVERHEAD_BYTES: usize = 512;

type Place = (GroupId, u64);

pub(crate) struct BodyCache {
    batches: BTreeMap<Place, (u64, Arc<Batch>)>,
    by_age: BTreeMap<u64, Place>,
    inserted: u64,
    bytes: usize,
    bytes_max: usize,
}

impl BodyCache {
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
