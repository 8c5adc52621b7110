//! Works out what writes, expiry and backfills do to a table's rows, ahead of the log.
//!
//! A leader's proposals are applied in order, or from some point on not at all. So the applied rows, overlaid with
//! what it has proposed since, are exactly what its next entry will meet.

use std::collections::BTreeMap;

use bytes::Bytes;
use fabriq_protocol::{
    Micros,
    batch::{Batch, MessageRef},
    fault::Fault,
    limits::{self, check_size},
    reply::{Duplicate, Pushed},
    request::ONE_OFF,
    table::{self, ChangeRef, RowRef, WriteRef},
};

use foldhash::HashMap;

use crate::{
    QueueId,
    metadata::Metadata,
    planted::{self, Bug},
    state::{
        State,
        op::Rewrite,
        rows::{ROWS_PER_READ, Rows, Walk, key_text, parse_row},
        tables::Backfill,
    },
};

/// An entry that the leader makes by itself ends once it has this much.
const STEP_BYTES: usize = 128 << 10;
const STEP_ROWS: usize = 1024;

/// Each with its row's key.
pub(super) type Writes<'a> = Vec<(Bytes, WriteRef<'a>)>;

pub(super) fn parse_writes(batch: &Batch) -> Result<Writes<'_>, Fault> {
    check_size("the batch", batch.count() as usize, limits::BATCH_WRITES_MAX as usize, "writes")?;
    let parse = |offset| {
        let (key, write) = batch
            .key(offset)
            .zip(WriteRef::parse(batch.body(offset)))
            .ok_or_else(|| Fault::invalid("a write is malformed"))?;
        write.check()?;
        Ok((batch.bytes().slice_ref(key), write))
    };
    (0..batch.count()).map(parse).collect()
}

/// What a leader has proposed and not yet applied, each with the index of its entry.
#[derive(Default)]
pub(super) struct PendingWrites {
    rows: HashMap<(QueueId, Bytes), (u64, Bytes)>,
    /// Each session's latest batch of writes.
    sessions: BTreeMap<u64, (u64, u64)>,
    /// The batches that have no session, by their two numbers.
    one_offs: BTreeMap<(u64, u64), u64>,
    last_versions: BTreeMap<QueueId, (u64, u64)>,
}

impl PendingWrites {
    pub fn forget_through(&mut self, applied: u64) {
        if !self.rows.is_empty() {
            self.rows.retain(|_, (index, _)| *index > applied);
            self.rows.shrink_to(2 * self.rows.len() + 256);
        }
        self.sessions.retain(|_, (index, _)| *index > applied);
        self.one_offs.retain(|_, index| *index > applied);
        self.last_versions.retain(|_, (index, _)| *index > applied);
    }

    /// Notes that the entry at this index will answer a session's batch. Returns whether the batch is new.
    pub async fn take_batch(&mut self, state: &mut State, session: u64, sequence: u64, index: u64) -> bool {
        if sequence >= ONE_OFF {
            let is_proposed = self.one_offs.insert((session, sequence), index).is_some();
            return !is_proposed && state.memory.answer_repeat(session, sequence).await.is_none();
        }
        let applied = state.memory.sessions.get([session]).await.map(|last| last.sequence);
        let proposed = self.sessions.get(&session).map_or(0, |&(_, sequence)| sequence);
        self.sessions.insert(session, (index, sequence.max(proposed)));
        applied.is_some_and(|applied| applied.max(proposed) < sequence)
    }

    /// Begins the entry that is to have this index, at the shard's time `now`.
    pub fn begin<'a>(
        &'a mut self,
        table: QueueId,
        index: u64,
        now: Micros,
        state: &'a mut State,
        metadata: &'a Metadata,
    ) -> NextEntry<'a> {
        let proposed = self.last_versions.get(&table).map(|&(_, version)| version);
        let last_version = proposed.or(state.tables.share(table).map(|share| share.last_version)).unwrap_or(0);
        let changes = Changes {
            pending: self,
            table,
            index,
            now,
            stamp: metadata.tables[&table].watch_version,
            // A restore moves the log's index past all that the old cluster used, and versions go with it.
            last_version: last_version.max(index),
            batch: Vec::new(),
            body: Vec::new(),
        };
        NextEntry { changes, rows: state.tables.rows(table), metadata }
    }
}

/// The next entry about a table. What it gives must be proposed, unless that changes nothing.
pub(super) struct NextEntry<'a> {
    changes: Changes<'a>,
    rows: &'a mut Rows,
    metadata: &'a Metadata,
}

impl NextEntry<'_> {
    /// `refusal` says why the session's batch has no more writes than these.
    pub async fn write(
        mut self,
        (session, sequence): (u64, u64),
        writes: Writes<'_>,
        refusal: Option<Fault>,
    ) -> Rewrite {
        let keys: Vec<&Bytes> = writes.iter().map(|(key, _)| key).collect();
        let rows = self.rows.get_each(&keys).await;
        // No write may find a row whose time is up.
        if self.rows.has_overdue(self.changes.now).await {
            for (key, row) in keys.into_iter().zip(&rows) {
                if parse_row(row).is_some_and(|row| row.has_expired(self.changes.now)) {
                    self.changes.expire(key.clone(), row);
                }
            }
        }
        let first_version = self.changes.last_version + 1;
        let accepted = writes.len() as u32;
        let write = |((position, (key, write)), applied)| self.changes.write(applied, position, key, write);
        let duplicates = (0..).zip(writes).zip(rows).filter_map(write).collect();
        let result = Pushed { entry: first_version, accepted, duplicates, refusal };
        Rewrite { answer: Some((session, sequence, result)), ..self.finish() }
    }

    /// Expires some of the rows whose time is up.
    pub async fn expire(mut self) -> Option<Rewrite> {
        for keys in self.rows.overdue(self.changes.now, STEP_ROWS).await.chunks(ROWS_PER_READ) {
            for (key, row) in keys.iter().zip(self.rows.get_each(keys).await) {
                if self.changes.batch.len() >= STEP_BYTES {
                    return Some(self.finish());
                }
                self.changes.expire(key.clone(), &row);
            }
        }
        (!self.changes.batch.is_empty()).then(|| self.finish())
    }

    /// Takes the next step of a backfill.
    pub async fn backfill(mut self, Backfill { done, through, from }: Backfill) -> Rewrite {
        let ranges = self.metadata.backfill_ranges(self.changes.table, done, through);
        let next = self
            .rows
            .walk(Walk::Backfill, &ranges, &from, STEP_ROWS, |key, row| {
                self.changes.backfill(key, &row, through);
                self.changes.batch.len() < STEP_BYTES
            })
            .await;
        let done = if next.is_some() { done } else { through };
        Rewrite { backfill: Some(Backfill { done, through, from: next.unwrap_or_default() }), ..self.finish() }
    }

    fn finish(self) -> Rewrite {
        let Changes { pending, table, index, last_version, batch, .. } = self.changes;
        pending.last_versions.insert(table, (index, last_version));
        let is_watched = self.metadata.is_watched(table);
        Rewrite {
            table,
            is_watched,
            is_format_2: true,
            keeps_history: self.metadata.queues[&table].settings.history > 0,
            last_version,
            answer: None,
            backfill: None,
            batch: batch.into(),
        }
    }
}

/// The changes of one entry, as they are worked out.
struct Changes<'a> {
    pending: &'a mut PendingWrites,
    table: QueueId,
    index: u64,
    now: Micros,
    stamp: u64,
    last_version: u64,
    batch: Vec<u8>,
    body: Vec<u8>,
}

impl Changes<'_> {
    fn proposed(&self, key: &Bytes) -> Option<Bytes> {
        let (_, row) = self.pending.rows.get(&(self.table, key.clone()))?;
        (!planted::is(Bug::IgnorePendingWrites)).then(|| row.clone())
    }

    fn add(&mut self, key: Bytes, cause: u8, version: u64, old: &[u8], new: Bytes) {
        self.body.clear();
        ChangeRef { cause, version, stamp: self.stamp, old, new: &new }.write(&mut self.body);
        MessageRef { body: &self.body, key: Some(key_text(&key)), ..MessageRef::default() }.write(&mut self.batch);
        self.pending.rows.insert((self.table, key), (self.index, new));
    }

    /// Each write takes the next version, whether or not it is passed over.
    fn write(&mut self, applied: Bytes, position: u32, key: Bytes, write: WriteRef) -> Option<Duplicate> {
        self.last_version += 1;
        let stored = self.proposed(&key).unwrap_or(applied);
        let old = parse_row(&stored).unwrap_or_default();
        let passed_over = |why| Some(Duplicate { position, entry: old.version, offset: why });
        if write.version.is_some_and(|version| version != old.version)
            || (write.value.is_none() || write.is_touch) && stored.is_empty()
        {
            return passed_over(table::CONFLICT);
        }
        if write.is_touch {
            self.restamp(key, &stored, old);
            return None;
        }
        let is_ahead = |time| write.is_clock && time > self.now + table::AHEAD_MAX;
        if is_ahead(write.time) {
            return passed_over(table::AHEAD);
        }
        let old_time = if is_ahead(old.time) { 0 } else { old.time };
        if (1..old_time).contains(&write.time) {
            return passed_over(table::OUTDATED);
        }
        let expires_at = match write.life {
            0 => 0,
            WriteRef::SAME_EXPIRY => old.expires_at,
            life => self.now + life,
        };
        let version = self.last_version;
        let time = write.time.max(old_time);
        let row = |value| {
            RowRef { version, stamp: self.stamp, time, expires_at, written_at: self.now, index: write.index, value }
                .encode()
        };
        let cause = if write.value.is_some() { ChangeRef::WRITTEN } else { ChangeRef::DELETED };
        self.add(key, cause, version, &stored, write.value.map(row).unwrap_or_default());
        None
    }

    /// A row with a write under way is left to that write.
    fn expire(&mut self, key: Bytes, row: &[u8]) {
        if self.proposed(&key).is_none() {
            self.last_version += 1;
            self.add(key, ChangeRef::EXPIRED, self.last_version, row, Bytes::new());
        }
    }

    /// A row keeps its version, so that this is no conflict for anyone who edits it.
    fn restamp(&mut self, key: Bytes, row: &[u8], old: RowRef) {
        let written_at = if old.written_at == 0 { self.now } else { old.written_at };
        self.add(
            key,
            ChangeRef::BACKFILLED,
            old.version,
            row,
            RowRef { stamp: self.stamp, written_at, ..old }.encode(),
        );
    }

    fn backfill(&mut self, key: Bytes, row: &[u8], through: u64) {
        if let Some(old) = parse_row(row)
            && old.stamp < through
            && !planted::is(Bug::SkipBackfill)
            && self.proposed(&key).is_none()
        {
            self.restamp(key, row, old);
        }
    }
}
