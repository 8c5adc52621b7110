//! The groups that a shard keeps, with their offsets.

use fabriq_protocol::{Micros, archived, records};

use super::{
    op::{ChangeGroup, GroupChange},
    partitions::PartitionId,
    resets::Resets,
};
use crate::{
    planted::{self, Bug},
    store::{ResidentTable, Space, keys::TableId},
};

records! { 240 => StoredGroup }

archived! {
    #[derive(Default)]
    pub struct StoredGroup {
        pub name: String,
        /// By partition.
        pub offsets: Vec<StoredOffset>,
        /// How many consumers of another protocol its metadata names.
        pub members: u32,
        pub metadata: Vec<u8>,
    }

    pub struct StoredOffset {
        pub partition: PartitionId,
        pub offset: u64,
        pub note: String,
    }
}

impl StoredGroup {
    pub fn has_begun(&self, topic: u32) -> bool {
        self.offsets.iter().any(|stored| stored.partition.topic == topic)
    }

    fn find(&self, partition: PartitionId) -> Result<usize, usize> {
        self.offsets.binary_search_by_key(&partition, |stored| stored.partition)
    }

    pub fn offset(&self, partition: PartitionId) -> Option<u64> {
        self.find(partition).ok().map(|at| self.offsets[at].offset)
    }

    fn set(&mut self, new: StoredOffset, may_go_back: bool) {
        match self.find(new.partition) {
            Ok(at) if may_go_back || self.offsets[at].offset < new.offset => self.offsets[at] = new,
            Ok(_) => {}
            Err(at) => self.offsets.insert(at, new),
        }
    }
}

/// By the hash of their names.
pub(crate) struct Groups {
    rows: ResidentTable<2, StoredGroup>,
    pub resets: Resets,
}

/// Part of the stored format.
pub(super) fn key(name: &str) -> [u64; 2] {
    let hash = xxhash_rust::xxh3::xxh3_128(name.as_bytes());
    [(hash >> 64) as u64, hash as u64]
}

impl Groups {
    pub async fn open(space: &Space) -> Self {
        Self { rows: ResidentTable::open(space, TableId::Groups, &[]).await, resets: Resets::open(space).await }
    }

    pub fn get(&self, name: &str) -> Option<&StoredGroup> {
        self.rows.get(key(name))
    }

    pub fn count(&self) -> usize {
        self.rows.rows().len()
    }

    /// Each with its place.
    pub fn from(&self, place: [u64; 2]) -> impl Iterator<Item = ([u64; 2], &StoredGroup)> {
        self.rows.rows().range(place..).map(|(place, group)| (*place, group))
    }

    /// That of each offset.
    pub fn topics(&self) -> impl Iterator<Item = u32> {
        self.rows.rows().values().flat_map(|group| &group.offsets).map(|stored| stored.partition.topic)
    }

    pub(super) fn change(&mut self, ChangeGroup { name, change }: ChangeGroup, now: Micros) {
        if change.is_reset() {
            self.resets.add(&name, now);
        }
        let key = key(&name);
        let mut group = self.rows.remove(key).unwrap_or(StoredGroup { name, ..StoredGroup::default() });
        match change {
            GroupChange::Advance(offsets) => offsets.into_iter().for_each(|offset| group.set(offset, false)),
            GroupChange::Begin(offsets)
                if offsets.first().is_some_and(|first| group.has_begun(first.partition.topic)) => {}
            GroupChange::Set(offsets) | GroupChange::Reset(offsets) | GroupChange::Begin(offsets) => {
                offsets.into_iter().for_each(|offset| group.set(offset, true))
            }
            GroupChange::Metadata { members, metadata } => group = StoredGroup { members, metadata, ..group },
            GroupChange::Admit(admitted) => self.resets.admit(&group.name, admitted),
            GroupChange::Delete => return,
        }
        self.keep(key, group);
    }

    /// A group that has neither offsets nor members is gone.
    fn keep(&mut self, key: [u64; 2], group: StoredGroup) {
        if !group.offsets.is_empty() || group.members > 0 {
            self.rows.insert(key, group);
        }
    }

    pub(super) fn forget_topic(&mut self, topic: u32) {
        let has_it = |group: &StoredGroup| group.offsets.iter().any(|stored| stored.partition.topic == topic);
        let keys: Vec<_> = self.from([0, 0]).filter(|(_, group)| has_it(group)).map(|(key, _)| key).collect();
        for key in keys {
            let mut group = self.rows.remove(key).expect("it was just seen");
            group.offsets.retain(|stored| stored.partition.topic != topic);
            self.keep(key, group);
        }
    }

    pub fn checkpoint(&mut self) {
        self.resets.checkpoint();
        if !planted::is(Bug::ForgetOffsets) {
            self.rows.checkpoint();
        }
    }
}
