//! A shard's share of each table.

use std::collections::BTreeMap;

use fabriq_protocol::{archived, records, table::Position};

use super::rows::Rows;
use crate::{
    QueueId,
    store::{ResidentTable, Space, keys::TableId},
};

/// For the rows of all tables on all shards of a node.
const CACHE_BYTES: usize = 64 << 20;

records! { 143 => Share }

archived! {
    #[derive(Default)]
    pub struct Share {
        pub(super) rows: u64,
        pub last_version: u64,
        pub backfill: Backfill,
        /// The changes from before the last backfill ended have places in the shard's order below this.
        pub(super) backfilled_sequence: u64,
    }

    /// Sends the rows that are there already to watches that have begun or ended.
    #[derive(Default)]
    pub struct Backfill {
        /// It is complete up to this version of the watches.
        pub done: u64,
        /// If later than `done`, the version that it is under way for, and where it goes on.
        pub through: u64,
        pub from: Position,
    }
}

pub(crate) struct Tables {
    space: Space,
    shards: u16,
    shares: ResidentTable<1, Share>,
    open: BTreeMap<QueueId, Rows>,
    /// Deleted since the checkpoint.
    erased: Vec<QueueId>,
}

impl Tables {
    pub async fn open(space: &Space, shards: u16) -> Self {
        let shares = ResidentTable::open(space, TableId::Tables, &[]).await;
        Self { space: space.clone(), shards, shares, open: BTreeMap::new(), erased: Vec::new() }
    }

    pub fn share(&self, id: QueueId) -> Option<&Share> {
        self.shares.get([id.into()])
    }

    pub fn known(&self) -> impl Iterator<Item = QueueId> {
        self.shares.rows().keys().map(|&[id]| id as QueueId)
    }

    pub fn rows(&mut self, id: QueueId) -> &mut Rows {
        if !self.open.contains_key(&id) {
            self.open.insert(id, Rows::open(&self.space, id));
        }
        let cache_bytes_max = CACHE_BYTES / usize::from(self.shards) / self.open.len();
        let rows = self.open.get_mut(&id).expect("it was just opened");
        rows.set_cache_bytes_max(cache_bytes_max);
        rows
    }

    pub(super) fn set_share(&mut self, id: QueueId, share: Share) {
        self.shares.insert([id.into()], share);
    }

    pub fn erase(&mut self, id: QueueId) {
        self.open.remove(&id);
        self.erased.extend(self.shares.remove([id.into()]).map(|_| id));
    }

    pub fn checkpoint(&mut self) {
        self.erased.drain(..).for_each(|id| Rows::erase(&self.space, id));
        self.open.values_mut().for_each(Rows::checkpoint);
        self.shares.checkpoint();
    }
}
