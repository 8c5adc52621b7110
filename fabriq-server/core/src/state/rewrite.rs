//! Changes to a table's rows. The leader has worked them out, so applying only installs them.

use fabriq_protocol::{
    Micros,
    batch::Batch,
    reply::{Done, Reply},
    table::{Backlog, ChangeRef, RowCounts},
};

use super::{
    enqueue::Incoming,
    machine::State,
    op::{Rewrite, Target},
    queue::Queue,
};
use crate::QueueId;

impl State {
    pub(super) async fn rewrite(&mut self, entry: u64, op: Rewrite, batch: &Batch) -> Reply {
        let mut share = self.tables.share(op.table).cloned().unwrap_or_default();
        let rows = self.tables.rows(op.table);
        for offset in 0..batch.count() {
            let change = ChangeRef::parse(batch.body(offset)).expect("its leader wrote it");
            let key = batch.key(offset).expect("a change has its row's key");
            rows.install(batch.bytes(), key, &change);
            if op.keeps_history {
                self.history.add(op.table, key, change, self.meta.now);
            }
            share.rows = share.rows + u64::from(!change.new.is_empty()) - u64::from(!change.old.is_empty());
        }
        if op.is_watched {
            let mut incoming = Incoming::new(entry, batch);
            let target = Target { is_format_2: op.is_format_2, ..Target::plain(op.table) };
            self.enqueue(&mut incoming, 0..batch.count(), &[target]).await;
            self.references.add(entry, incoming.referenced);
        }
        share.last_version = op.last_version;
        if let Some(backfill) = op.backfill {
            if backfill.done > share.backfill.done {
                share.backfilled_sequence = self.meta.next_sequence;
            }
            share.backfill = backfill;
        }
        self.tables.set_share(op.table, share);
        let Some((session, sequence, result)) = op.answer else { return Done.into() };
        self.memory.record(session, sequence, result.clone(), self.meta.now).await;
        result.into()
    }

    pub async fn backlog(&mut self, table: QueueId, now: Micros) -> Backlog {
        let waiting = self.queues.inspect(table).and_then(Queue::stored_since);
        let unfinished = waiting.into_iter().chain(self.leases.runs(table).map(|run| run.stored_at));
        Backlog { since: unfinished.fold(now.max(self.meta.now), Micros::min), forwarding: self.outbox.entries().await }
    }

    pub fn row_counts(&mut self, table: QueueId) -> RowCounts {
        let share = self.tables.share(table).cloned().unwrap_or_default();
        // A change that waits behind its key is younger than its key's head. A delayed one could be of any age.
        let waiting = self.queues.inspect(table).and_then(|queue| match queue.counters.delayed {
            0 => queue.first_unopened().into_iter().chain(queue.oldest().map(|run| run.sequence)).min(),
            _ => Some(0),
        });
        let is_settled = waiting
            .into_iter()
            .chain(self.leases.runs(table).map(|run| run.sequence))
            .all(|at| at >= share.backfilled_sequence);
        RowCounts { rows: share.rows, settled: if is_settled { share.backfill.done } else { 0 } }
    }
}
