//! The parts that a shard's state is made of, and their checkpoint.

use fabriq_protocol::{GroupId, Micros, codec::Record};

use super::{
    corrections::Corrections, groups::Groups, history::History, leases::Leases, memory::Memory, meta::Meta,
    outages::Outages, outbox::Outbox, partitions::Partitions, queues::Queues, references::References, run::Run,
    tables::Tables, ticks::Ticks,
};
use crate::{
    QueueId,
    store::{Space, keys::TableId},
};

pub(crate) struct State {
    pub(super) id: GroupId,
    pub(super) shards: u16,
    pub(super) space: Space,
    pub meta: Meta,
    pub outages: Outages,
    pub queues: Queues,
    pub leases: Leases,
    pub memory: Memory,
    pub references: References,
    pub corrections: Corrections,
    pub outbox: Outbox,
    pub tables: Tables,
    pub ticks: Ticks,
    pub history: History,
    pub partitions: Partitions,
    pub groups: Groups,
    /// About how many rows have been made since the checkpoint.
    pub new_rows: usize,
}

impl State {
    pub async fn open(space: Space, shards: u16) -> Self {
        Self {
            id: space.home.group,
            shards,
            meta: space.store.record(&space.home.single(TableId::Meta)).await.unwrap_or_default(),
            outages: space.store.record(&space.home.single(TableId::Outages)).await.unwrap_or_default(),
            queues: Queues::open(&space, shards).await,
            leases: Leases::open(&space).await,
            memory: Memory::open(&space, shards).await,
            references: References::open(&space).await,
            corrections: Corrections::open(&space),
            outbox: Outbox::open(&space).await,
            tables: Tables::open(&space, shards).await,
            ticks: Ticks::open(&space).await,
            history: History::open(&space).await,
            partitions: Partitions::open(&space).await,
            groups: Groups::open(&space).await,
            new_rows: 0,
            space,
        }
    }

    /// Every queue, table and topic that has left a trace here. Some come more than once.
    pub fn known_ids(&self) -> impl Iterator<Item = QueueId> {
        let topics = self.partitions.ids().map(|id| id.topic).chain(self.groups.topics());
        self.queues.known().chain(self.tables.known()).chain(topics)
    }

    /// Whether anything is left that a drop of this id would remove.
    pub fn has_remains_of(&self, id: QueueId) -> bool {
        self.queues.counters(id).is_some_and(|counters| counters.pushed > 0)
            || self.tables.share(id).is_some()
            || self.partitions.first_of(id).is_some()
            || self.groups.topics().any(|topic| topic == id)
    }

    /// Goes on at `now` from the moment of a backup. Lease numbers go on from that time too.
    pub fn resume(&mut self, now: Micros) {
        self.outages.add(self.meta.now, now);
        self.space.store.put(self.space.home.single(TableId::Outages), self.outages.encode());
        self.meta.now = now;
        self.meta.last_lease = self.meta.last_lease.max(now);
        self.meta.forgotten_lease = self.meta.last_lease;
    }

    /// Lets go of the bodies of messages that have left their queue.
    pub(super) async fn release_bodies(&mut self, run: &Run) {
        self.corrections.release(run);
        self.references.release(run.entry, run.offset..run.offset + run.count, run.bytes, self.meta.now).await;
    }

    pub fn checkpoint(&mut self) {
        self.new_rows = 0;
        self.space.store.put(self.space.home.single(TableId::Meta), self.meta.encode());
        self.queues.checkpoint();
        self.leases.checkpoint();
        self.memory.checkpoint();
        self.references.checkpoint();
        self.corrections.checkpoint();
        self.outbox.checkpoint();
        self.tables.checkpoint();
        self.ticks.checkpoint();
        self.history.checkpoint();
        self.partitions.checkpoint();
        self.groups.checkpoint();
    }
}
