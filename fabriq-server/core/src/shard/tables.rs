//! What a shard's leader does for tables: it takes writes, expires rows, and backfills for the watches that have changed.

use bytes::Bytes;
use fabriq_protocol::{
    Micros,
    batch::Batch,
    fault::{Code, Fault},
    request::Push,
};

use super::{
    admission::{Admission, Admitted, Wait},
    parts::Parts,
    pending_writes::{NextEntry, PendingWrites, parse_writes},
    proposals::Completion,
    proposer::Proposer,
};
use crate::{
    QueueId,
    context::Context,
    mail::Caller,
    state::{memory::session_of, op::Store, tables::Backfill},
};

#[derive(Default)]
pub(super) struct TableLeader {
    pub pending_writes: PendingWrites,
}

impl TableLeader {
    pub async fn write(
        &mut self,
        caller: Caller,
        (&Push { session, sequence, in_doubt, .. }, batch): (&Push, &Batch),
        table: &str,
        proposer: &mut Proposer,
        parts: &mut Parts,
        context: &mut Context,
    ) -> Result<Option<Wait>, Fault> {
        let session = session_of(caller.key, session);
        let mut writes = parse_writes(batch)?;
        let (admitted, effects) = Admission::new(&parts.group, context).writes(table, batch, &parts.state);
        let admitted = admitted.map(|(table, Admitted { count, refusal })| {
            writes.truncate(count as usize);
            (table, refusal)
        });
        match &admitted {
            Err(fault) if !in_doubt => return Err(fault.clone()),
            Ok(_) if writes.is_empty() && batch.count() > 0 => return Ok(Some(Wait::Quota)),
            _ => {}
        }
        let index = parts.group.replica().next_index();
        let is_new = self.pending_writes.take_batch(&mut parts.state, session, sequence, index).await;
        match admitted {
            Ok((table, refusal)) if is_new => {
                let op =
                    self.next_entry(table, proposer, parts, context).write((session, sequence), writes, refusal).await;
                proposer.propose_with(&op, Completion::Answer(caller), effects, parts, context);
            }
            // An empty push answers with what the session has recorded, or else makes the refusal final.
            admitted => {
                // That gives back the room that it took.
                parts.touched.extend(effects.queues.into_keys());
                let expired = || Fault::new(Code::FORGOTTEN, "the writer's session has expired");
                let refusal = Some(admitted.err().unwrap_or_else(expired));
                let op = Store { session, sequence, targets: Vec::new(), refusal, batch: Bytes::new() };
                proposer.propose(&op, Completion::Answer(caller), parts, context);
            }
        }
        Ok(None)
    }

    fn next_entry<'a>(
        &'a mut self,
        table: QueueId,
        proposer: &mut Proposer,
        parts: &'a mut Parts,
        context: &'a Context,
    ) -> NextEntry<'a> {
        let now = proposer.time(parts, context);
        let index = parts.group.replica().next_index();
        self.pending_writes.begin(table, index, now, &mut parts.state, &context.metadata)
    }

    pub async fn maintain(&mut self, now: Micros, proposer: &mut Proposer, parts: &mut Parts, context: &mut Context) {
        let metadata = context.metadata.clone();
        for table in metadata.tables.values() {
            if parts.state.tables.share(table.id).is_some()
                && let Some(task) = self.next_entry(table.id, proposer, parts, context).expire().await
            {
                proposer.propose(&task, Completion::Maintenance, parts, context);
            }
            if metadata.backfills_wait_until.get(&table.id).is_none_or(|until| now >= *until) {
                self.backfill(table.id, table.watch_version, proposer, parts, context).await;
            }
        }
    }

    async fn backfill(
        &mut self,
        table: QueueId,
        watch_version: u64,
        proposer: &mut Proposer,
        parts: &mut Parts,
        context: &mut Context,
    ) {
        let Backfill { done, through, from } =
            parts.state.tables.share(table).map(|share| share.backfill.clone()).unwrap_or_default();
        // Only once the shard has applied an entry from after a watch changed can no write bring an older stamp.
        let through = if through > done { through } else { watch_version.min(parts.state.meta.catalog_version) };
        if through > done {
            let task =
                self.next_entry(table, proposer, parts, context).backfill(Backfill { done, through, from }).await;
            proposer.propose(&task, Completion::Maintenance, parts, context);
        } else {
            proposer.mark(watch_version, parts, context);
        }
    }
}
