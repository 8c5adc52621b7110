//! The catalog's rows, and the metadata that they make up.

use fabriq_protocol::{
    Micros, archived,
    codec::Record,
    records,
    reply::Member,
    settings::{Setting, Settings},
    table::TableEntry,
};

use super::{authors::Authors, schedules::Schedules, watches::Watches};
use crate::{
    QueueId,
    metadata::{Metadata, MetadataRow, Named, QueueInfo, Topic},
    retention::Retention,
    store::{ResidentTable, Space, keys::TableId},
};

records! { 151 => QueueRow }

archived! {
    pub struct QueueRow {
        name: String,
        settings: Vec<Setting>,
        created_at: Micros,
        purged_at: Micros,
    }
}

pub(crate) struct Catalog {
    pub metadata: Metadata,
    /// Lines for the audit log, until someone takes them.
    pub audit: Vec<String>,
    pub(super) authors: Authors,
    pub(super) watches: Watches,
    pub(super) schedules: Schedules,
    space: Space,
    queue_rows: ResidentTable<1, QueueRow>,
    topic_rows: ResidentTable<1, Topic>,
    retention_rows: ResidentTable<1, Retention>,
    table_rows: ResidentTable<1, TableEntry>,
}

impl Catalog {
    pub async fn open(space: Space) -> Self {
        let queue_rows: ResidentTable<1, QueueRow> = ResidentTable::open(&space, TableId::Queues, &[]).await;
        let topic_rows: ResidentTable<1, Topic> = ResidentTable::open(&space, TableId::Topics, &[]).await;
        let table_rows: ResidentTable<1, TableEntry> = ResidentTable::open(&space, TableId::Tables, &[]).await;
        let retention_rows: ResidentTable<1, Retention> = ResidentTable::open(&space, TableId::Retentions, &[]).await;
        let mut metadata = Metadata::default();
        metadata.row = space.store.record(&space.home.single(TableId::Meta)).await.unwrap_or_default();
        metadata.cluster = space.store.record(&space.home.single(TableId::Cluster)).await.unwrap_or_default();
        metadata.settings_version = metadata.version();
        for (&[id], row) in queue_rows.rows() {
            let &QueueRow { ref name, ref settings, created_at, purged_at } = row;
            let info = QueueInfo { name: name.clone(), settings: Settings::from_list(settings), created_at, purged_at };
            metadata.queues.insert_mut(id as QueueId, info);
            metadata.names.insert_mut(name.clone(), Named::Queue(id as QueueId));
        }
        for (&[id], topic) in topic_rows.rows() {
            metadata.topics.insert_mut(id as u32, topic.clone());
            metadata.names.insert_mut(topic.name.clone(), Named::Topic(id as u32));
        }
        for (&[id], retention) in retention_rows.rows() {
            metadata.retentions.insert_mut(id as u32, retention.clone());
        }
        for table in table_rows.rows().values() {
            metadata.tables.insert_mut(table.id, table.clone());
        }
        let watches = Watches::open(&space, &mut metadata).await;
        let schedules = Schedules::open(&space, &mut metadata).await;
        Self {
            metadata,
            audit: Vec::new(),
            authors: Authors::open(&space).await,
            watches,
            schedules,
            space,
            queue_rows,
            topic_rows,
            retention_rows,
            table_rows,
        }
    }

    /// Makes this the catalog of a new cluster, with whatever queues and keys it has. Its shards have met no later
    /// version, and no queue with a higher id.
    pub fn found(&mut self, founder: Member, shards: u16, version: u64, last_id: QueueId) {
        self.metadata.cluster.has_shrunk = self.metadata.copies() > 1;
        let earlier = std::mem::take(&mut self.metadata.row);
        self.metadata.row = MetadataRow {
            version,
            drop_version: if last_id > 0 { version } else { 0 },
            last_id: earlier.last_id.max(last_id),
            last_watch: earlier.last_watch,
            placement: vec![vec![founder.id]; usize::from(shards) + 1],
            members: vec![founder],
            keys: earlier.keys,
            last_key: earlier.last_key,
            ..MetadataRow::default()
        };
    }

    pub(super) fn put_queue(&mut self, id: QueueId, info: QueueInfo) {
        let QueueInfo { ref name, ref settings, created_at, purged_at } = info;
        let row = QueueRow { name: name.clone(), settings: settings.to_list(), created_at, purged_at };
        self.queue_rows.insert([id.into()], row);
        if self.metadata.queues.contains_key(&id) {
            self.metadata.settings_version = self.metadata.version();
        }
        self.metadata.names.insert_mut(name.clone(), Named::Queue(id));
        self.metadata.queues.insert_mut(id, info);
    }

    /// Removes a queue, and the table whose changes it holds.
    pub(super) fn take_queue(&mut self, id: QueueId) -> QueueInfo {
        let info = self.metadata.queues[&id].clone();
        self.queue_rows.remove([id.into()]);
        self.table_rows.remove([id.into()]);
        self.metadata.queues.remove_mut(&id);
        self.metadata.tables.remove_mut(&id);
        self.metadata.names.remove_mut(&info.name);
        self.metadata.row.drop_version = self.metadata.version();
        self.metadata.settings_version = self.metadata.version();
        info
    }

    pub(super) fn put_topic(&mut self, id: u32, topic: Topic) {
        self.topic_rows.insert([id.into()], topic.clone());
        self.metadata.names.insert_mut(topic.name.clone(), Named::Topic(id));
        self.metadata.topics.insert_mut(id, topic);
    }

    pub(super) fn put_retention(&mut self, id: u32, retention: Retention) {
        self.retention_rows.insert([id.into()], retention.clone());
        self.metadata.retentions.insert_mut(id, retention);
    }

    pub(super) fn remove_topic(&mut self, id: u32, name: &str) {
        if self.retention_rows.remove([id.into()]).is_some() {
            self.metadata.retentions.remove_mut(&id);
            self.metadata.row.drop_version = self.metadata.version();
        }
        self.topic_rows.remove([id.into()]);
        self.metadata.topics.remove_mut(&id);
        self.metadata.names.remove_mut(name);
    }

    pub(super) fn put_table(&mut self, table: TableEntry) {
        self.table_rows.insert([table.id.into()], table.clone());
        self.metadata.tables.insert_mut(table.id, table);
    }

    pub fn checkpoint(&mut self) {
        self.space.store.put(self.space.home.single(TableId::Meta), self.metadata.row.encode());
        self.space.store.put(self.space.home.single(TableId::Cluster), self.metadata.cluster.encode());
        self.authors.checkpoint();
        self.queue_rows.checkpoint();
        self.topic_rows.checkpoint();
        self.retention_rows.checkpoint();
        self.table_rows.checkpoint();
        self.watches.checkpoint();
        self.schedules.checkpoint();
    }
}
