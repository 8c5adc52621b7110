//! A leader's work on tables: writes, reads, expiry, and restamping for watches that begin or end.

use bytes::Bytes;
use fabriq_protocol::{
    GroupId, Micros,
    batch::{Batch, MessageRef},
    fault::{Code, Fault},
    limits::{self, check_size},
    reply::Pushed,
    request::Push,
    table::{self, GetRow, Rows, Scan, WriteRef},
};

use super::{Node, admission::Effects, drafts::Draft, lead::Asker, requests::Caller};
use crate::{
    QueueId,
    shard::{
        op::{Rewrite, Store, Target},
        rows::{self, key_text},
        tables::Sweep,
    },
};

/// A reply, or an entry that the leader makes by itself, ends once it has this much.
const STEP_BYTES: usize = 128 << 10;
const STEP_ROWS: usize = 1024;

fn is_live(row: &[u8], now: Micros) -> bool {
    rows::parse_row(row).is_some_and(|row| !row.has_expired(now))
}

fn parse_writes(batch: &Batch) -> Result<Vec<(Bytes, WriteRef<'_>)>, Fault> {
    check_size("the batch", batch.count() as usize, limits::BATCH_WRITES_MAX as usize, "writes")?;
    let parse = |offset| {
        let message = batch.message(offset);
        let (key, write) =
            message.key.zip(WriteRef::parse(message.body)).ok_or_else(|| Fault::invalid("a write is malformed"))?;
        write.check().map(|()| (batch.bytes().slice_ref(key.as_bytes()), write))
    };
    (0..batch.count()).map(parse).collect()
}

impl Node {
    /// Has `work` draft the group's next entry, which the caller must then propose unless it changes nothing.
    fn draft<T>(
        &mut self,
        group: GroupId,
        table: QueueId,
        work: impl FnOnce(&mut Draft, &mut rows::Rows) -> T,
    ) -> (Rewrite, T) {
        let (now, entry) = (self.shard_time(group), self.replicas[&group].next_index());
        let stamp = self.catalog.tables.get(table).expect("it was looked up").watch_version;
        let tables = &mut self.shards.get_mut(&group).expect("the node leads it").tables;
        let drafts = &mut self.leads.get_mut(&group).expect("the node leads it").drafts;
        let proposed = drafts.last_versions.get(&table).map(|&(_, version)| version);
        let last_version = proposed.or(tables.share(table).map(|share| share.last_version)).unwrap_or(0);
        // A restore moves the log's index past all that the old cluster used, and versions go with it.
        let last_version = last_version.max(entry);
        let mut draft = Draft { drafts, table, entry, now, stamp, last_version, batch: Vec::new(), body: Vec::new() };
        let result = work(&mut draft, tables.rows(table));
        let (last_version, batch) = (draft.last_version, draft.batch.into());
        drafts.last_versions.insert(table, (entry, last_version));
        let is_watched = self.catalog.tables.is_watched(table);
        (Rewrite { table, is_watched, last_version, answer: None, sweep: None, batch }, result)
    }

    pub(super) fn write_rows(
        &mut self,
        caller: Caller,
        group: GroupId,
        push: &Push,
        batch: &Batch,
    ) -> Result<(), Fault> {
        let (&Push { session, sequence, in_doubt, ref target, .. }, writes) = (push, parse_writes(batch)?);
        let applied =
            self.shards.get_mut(&group).and_then(|shard| Some(shard.memory.sessions.get([session])?.sequence));
        let proposed = self.leads[&group].drafts.sessions.get(&session).map_or(0, |&(_, sequence)| sequence);
        let is_new = applied.is_some_and(|applied| applied.max(proposed) < sequence);
        let mut effects = Effects::new();
        let admitted = self.check_disk(group).and_then(|()| {
            let table = self.catalog.table(&target[table::TARGET_PREFIX.len()..])?.id;
            let targets = Vec::from_iter(self.catalog.tables.is_watched(table).then(|| Target::plain(table)));
            match self.admit(batch, 0..batch.count(), &targets, &mut effects, None) {
                (0, Some(refusal)) => Err(refusal),
                (accepted, refusal) => Ok((table, accepted, refusal)),
            }
        });
        let entry = self.replicas[&group].next_index();
        match admitted {
            Err(fault) if !in_doubt => return Err(fault),
            Ok((table, accepted, refusal)) if is_new => {
                let (op, result) = self.draft(group, table, |draft, rows| {
                    draft.expire_overdue(rows, writes.iter().take(accepted as usize).map(|(key, _)| key));
                    let entry = draft.last_version + 1;
                    let write = |(position, (key, write))| draft.write(rows, position, key, write);
                    Pushed {
                        entry,
                        accepted,
                        duplicates: (0..accepted).zip(writes).filter_map(write).collect(),
                        refusal,
                    }
                });
                let op = Rewrite { answer: Some((session, sequence, result)), ..op };
                self.propose(group, &op, Asker::Call(caller), effects.into_iter().collect());
            }
            // An empty push answers with what the session has recorded, or else makes the refusal final.
            admitted => {
                let refusal =
                    admitted.err().or_else(|| Some(Fault::new(Code::FORGOTTEN, "the writer's session has expired")));
                let op = Store { session, sequence, targets: Vec::new(), refusal, batch: Bytes::new() };
                self.propose(group, &op, Asker::Call(caller), Vec::new());
            }
        }
        self.lead(group).drafts.sessions.insert(session, (entry, sequence.max(proposed)));
        Ok(())
    }

    fn rows(&mut self, group: GroupId, table: &str) -> Result<&mut rows::Rows, Fault> {
        let table = self.catalog.table(table)?.id;
        Ok(self.shards.get_mut(&group).expect("the node leads it").tables.rows(table))
    }

    pub(super) fn get_row(&mut self, group: GroupId, get: &GetRow) -> Result<Rows, Fault> {
        let mut message = MessageRef { key: Some(&get.key), ..MessageRef::default() };
        message.check()?;
        let (row, mut batch) = (self.rows(group, &get.table)?.get(get.key.as_bytes()), Vec::new());
        if is_live(&row, self.shard_time(group)) {
            message.body = &row;
            message.write(&mut batch);
        }
        Ok(Rows { batch: batch.into(), next: None })
    }

    pub(super) fn scan_rows(&mut self, group: GroupId, scan: Scan) -> Result<Rows, Fault> {
        check_size("the scan", scan.ranges.len(), limits::RANGES_MAX, "ranges")?;
        let (ranges, limit, mut batch) =
            (table::merged(scan.ranges), (scan.max as usize).clamp(1, STEP_ROWS), Vec::new());
        let now = self.shard_time(group);
        let next = self.rows(group, &scan.table)?.walk(&ranges, &scan.from, limit, |key, row| {
            if is_live(&row, now) {
                MessageRef { body: &row, key: Some(key_text(&key)), ..MessageRef::default() }.write(&mut batch);
            }
            batch.len() < STEP_BYTES
        });
        Ok(Rows { batch: batch.into(), next })
    }

    pub(super) fn table_chores(&mut self, group: GroupId, now: Micros) {
        for (table, version) in
            self.catalog.tables.all().map(|table| (table.id, table.watch_version)).collect::<Vec<_>>()
        {
            if let Some(op) = self.expire_rows(group, table, now).filter(|op| !op.batch.is_empty()) {
                self.propose(group, &op, Asker::Chore, Vec::new());
            }
            if let Some(op) = self.sweep_rows(group, table, version) {
                self.propose(group, &op, Asker::Chore, Vec::new());
            }
        }
    }

    fn expire_rows(&mut self, group: GroupId, table: QueueId, now: Micros) -> Option<Rewrite> {
        let tables = &mut self.shards.get_mut(&group)?.tables;
        tables.share(table)?;
        let keys = Some(tables.rows(table).overdue(now, STEP_ROWS)).filter(|keys| !keys.is_empty())?;
        let expire = |draft: &mut Draft, rows: &mut rows::Rows| {
            for key in keys {
                if draft.batch.len() < STEP_BYTES {
                    let row = rows.get(&key);
                    draft.expire(key, &row);
                }
            }
        };
        Some(self.draft(group, table, expire).0)
    }

    fn sweep_rows(&mut self, group: GroupId, table: QueueId, watch_version: u64) -> Option<Rewrite> {
        let shard = &self.shards[&group];
        let Sweep { done, through, from } =
            shard.tables.share(table).map(|share| share.sweep.clone()).unwrap_or_default();
        // Only once the shard has applied an entry from after a watch changed can no write bring an older stamp.
        let through = if through > done { through } else { watch_version.min(shard.meta.catalog_version) };
        if through <= done {
            if watch_version > done {
                self.mark(group, watch_version);
            }
            return None;
        }
        let ranges = self.catalog.tables.ranges(table, done, through);
        let (op, next) = self.draft(group, table, |draft, rows| {
            rows.walk(&ranges, &from, STEP_ROWS, |key, row| {
                draft.restamp(key, &row, through);
                draft.batch.len() < STEP_BYTES
            })
        });
        let sweep =
            Sweep { done: if next.is_some() { done } else { through }, through, from: next.unwrap_or_default() };
        Some(Rewrite { sweep: Some(sweep), ..op })
    }
}
