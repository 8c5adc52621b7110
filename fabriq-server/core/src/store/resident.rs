//! A table that is wholly in memory, so that only opening it reads the disk.

use std::collections::BTreeMap;

use fabriq_protocol::codec::Record;

use super::{
    keys::TableId,
    table::{Space, Table},
};

pub(crate) struct ResidentTable<const N: usize, V>(Table<N, V>);

impl<const N: usize, V: Record + Clone> ResidentTable<N, V> {
    pub async fn open(space: &Space, id: TableId, scope: &[u8]) -> Self {
        let mut table = space.table(id, scope, usize::MAX);
        table.advance_horizon(usize::MAX).await;
        Self(table)
    }

    /// One that is known to have no stored rows.
    pub fn empty(space: &Space, id: TableId, scope: &[u8]) -> Self {
        Self(space.table(id, scope, usize::MAX).known_empty(true))
    }

    pub fn rows(&self) -> &BTreeMap<[u64; N], V> {
        self.0.loaded()
    }

    pub fn get(&self, key: [u64; N]) -> Option<&V> {
        self.rows().get(&key)
    }

    pub fn get_mut(&mut self, key: [u64; N]) -> Option<&mut V> {
        self.0.get_loaded_mut(key)
    }

    pub fn insert(&mut self, key: [u64; N], value: V) {
        self.0.insert(key, value);
    }

    pub fn remove(&mut self, key: [u64; N]) -> Option<V> {
        self.0.remove_loaded(key)
    }

    /// Whether the store has all of its changes.
    pub fn is_saved(&self) -> bool {
        self.0.is_saved()
    }

    pub fn checkpoint(&mut self) {
        self.0.checkpoint();
    }
}
