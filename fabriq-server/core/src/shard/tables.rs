//! A shard's share of each table. The leader works out what changes, so applying only installs it.

use std::collections::BTreeMap;

use fabriq_protocol::{
    archived,
    batch::Batch,
    records,
    reply::{Done, Reply},
    table::{ChangeRef, Position, RowCounts},
};

use super::{
    Shard,
    intake::Intake,
    op::{Rewrite, Target},
    rows::Rows,
};
use crate::{
    QueueId,
    store::{Space, Table, keys::TableId},
};

/// For the rows of all tables on all shards of a node.
const CACHE_BYTES: usize = 64 << 20;

records! { 143 => Share }

archived! {
    #[derive(Default)]
    pub struct Share {
        rows: u64,
        pub last_version: u64,
        pub sweep: Sweep,
        /// The changes from before the last sweep ended have places in the shard's order below this.
        swept_sequence: u64,
    }

    /// The restamping of rows for watches that have begun or ended.
    #[derive(Default)]
    pub struct Sweep {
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
    shares: Table<1, Share>,
    open: BTreeMap<QueueId, Rows>,
    /// Deleted since the checkpoint.
    erased: Vec<QueueId>,
}

impl Tables {
    pub fn open(space: &Space, shards: u16) -> Self {
        let shares = space.resident_table(TableId::Tables);
        Self { space: space.clone(), shards, shares, open: BTreeMap::new(), erased: Vec::new() }
    }

    pub fn share(&self, id: QueueId) -> Option<&Share> {
        self.shares.resident().get(&[id.into()])
    }

    pub fn known(&self) -> impl Iterator<Item = QueueId> {
        self.shares.resident().keys().map(|&[id]| id as QueueId)
    }

    pub fn rows(&mut self, id: QueueId) -> &mut Rows {
        if !self.open.contains_key(&id) {
            self.open.insert(id, Rows::open(&self.space, id));
        }
        let cache_bytes_max = CACHE_BYTES / usize::from(self.shards) / self.open.len();
        let rows = self.open.get_mut(&id).expect("it was just opened");
        rows.cache_bytes_max = cache_bytes_max;
        rows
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

impl Shard {
    pub(super) fn rewrite(&mut self, entry: u64, op: Rewrite, batch: &Batch) -> Reply {
        let mut share = self.tables.share(op.table).cloned().unwrap_or_default();
        let rows = self.tables.rows(op.table);
        for message in (0..batch.count()).map(|offset| batch.message(offset)) {
            let change = ChangeRef::parse(message.body).expect("its leader wrote it");
            rows.install(batch.bytes(), message.key.expect("a change has its row's key"), &change);
            share.rows = share.rows + u64::from(!change.new.is_empty()) - u64::from(!change.old.is_empty());
        }
        if op.is_watched {
            let mut intake = Intake::new(entry, batch);
            self.enqueue(&mut intake, 0..batch.count(), &[Target::plain(op.table)]);
            self.references.add(entry, intake.referenced);
        }
        share.last_version = op.last_version;
        if let Some(sweep) = op.sweep {
            if sweep.done > share.sweep.done {
                share.swept_sequence = self.meta.next_sequence;
            }
            share.sweep = sweep;
        }
        self.tables.shares.insert([op.table.into()], share);
        let Some((session, sequence, result)) = op.answer else { return Done.into() };
        self.memory.record(session, sequence, result.clone(), self.meta.now);
        result.into()
    }

    pub fn row_counts(&mut self, table: QueueId) -> RowCounts {
        let share = self.tables.share(table).cloned().unwrap_or_default();
        // A change that waits behind its key is younger than its key's head. A delayed one could be of any age.
        let waiting = self.queues.inspect(table).and_then(|queue| match queue.tally.delayed {
            0 => queue.oldest().map(|run| run.sequence),
            _ => Some(0),
        });
        let is_settled = waiting.into_iter().chain(self.leases.sequences(table)).all(|at| at >= share.swept_sequence);
        RowCounts { rows: share.rows, settled: if is_settled { share.sweep.done } else { 0 } }
    }
}
