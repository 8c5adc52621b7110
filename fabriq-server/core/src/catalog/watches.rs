//! The watches of all tables, by id and by name. The metadata has their ranges, in the order of their changes.

use std::collections::BTreeMap;

use fabriq_protocol::table::{NewWatch, WatchEntry};

use crate::{
    QueueId,
    metadata::Metadata,
    store::{ResidentTable, Space, keys::TableId},
};

pub(super) struct Watches {
    rows: ResidentTable<2, WatchEntry>,
    live: BTreeMap<(QueueId, String), u64>,
    bytes: usize,
}

/// About what a watch takes in memory.
pub(super) fn weight(watch: &NewWatch) -> usize {
    256 + 2 * watch.name.len() + watch.definition.len() + size_of_val(watch.ranges.as_slice())
}

impl Watches {
    pub async fn open(space: &Space, metadata: &mut Metadata) -> Self {
        let mut watches =
            Self { rows: ResidentTable::open(space, TableId::Watches, &[]).await, live: BTreeMap::new(), bytes: 0 };
        for ([table, _], entry) in watches.rows.rows().clone() {
            watches.index(table as QueueId, &entry, metadata);
        }
        watches
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn live(&self, table: QueueId, name: &str) -> Option<&WatchEntry> {
        let id = *self.live.get(&(table, name.to_owned()))?;
        Some(&self.rows.rows()[&[table.into(), id]])
    }

    /// A live watch that notifies this queue or topic, with its table.
    pub fn notifying(&self, target: &str) -> Option<(QueueId, &WatchEntry)> {
        let notifies = |entry: &WatchEntry| entry.ended == 0 && entry.watch.target == target;
        let (&[table, _], entry) = self.rows.rows().iter().find(|(_, entry)| notifies(entry))?;
        Some((table as QueueId, entry))
    }

    /// The table's watches whose last change is `from` or later, in that order.
    pub fn changed_from<'a>(
        &'a self,
        table: QueueId,
        (version, id): (u64, u64),
        metadata: &'a Metadata,
    ) -> impl Iterator<Item = &'a WatchEntry> {
        let places = metadata.watches.range((table, version, id)..=(table, u64::MAX, u64::MAX));
        places.map(move |(&(_, _, id), _)| &self.rows.rows()[&[table.into(), id]])
    }

    fn index(&mut self, table: QueueId, entry: &WatchEntry, metadata: &mut Metadata) {
        self.bytes += weight(&entry.watch);
        metadata.watches.insert_mut((table, entry.changed, entry.id), entry.watch.ranges.clone());
        if entry.ended == 0 {
            self.live.insert((table, entry.watch.name.clone()), entry.id);
        }
    }

    pub fn put(&mut self, table: QueueId, entry: WatchEntry, metadata: &mut Metadata) {
        self.index(table, &entry, metadata);
        self.rows.insert([table.into(), entry.id], entry);
    }

    pub fn take_if(
        &mut self,
        table: QueueId,
        id: u64,
        metadata: &mut Metadata,
        wanted: impl Fn(&WatchEntry) -> bool,
    ) -> Option<WatchEntry> {
        self.rows.get([table.into(), id]).filter(|entry| wanted(entry))?;
        let entry = self.rows.remove([table.into(), id])?;
        self.bytes -= weight(&entry.watch);
        metadata.watches.remove_mut(&(table, entry.changed, id));
        if entry.ended == 0 {
            self.live.remove(&(table, entry.watch.name.clone()));
        }
        Some(entry)
    }

    pub fn checkpoint(&mut self) {
        self.rows.checkpoint();
    }
}
