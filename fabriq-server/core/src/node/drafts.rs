//! Works out what writes, expiry and restamping do to a table's rows, ahead of the log.
//!
//! A leader's proposals are applied in order, or from some point on not at all. So the applied rows, overlaid with
//! what it has proposed since, are exactly what its next entry will meet.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use fabriq_protocol::{
    Micros,
    batch::MessageRef,
    reply::Duplicate,
    table::{self, ChangeRef, RowRef, WriteRef},
};

use crate::{
    QueueId,
    planted::{self, Bug},
    shard::rows::{Rows, key_text, parse_row},
};

/// What a leader has proposed and not yet applied, each with the index of its entry.
#[derive(Default)]
pub(super) struct Drafts {
    rows: HashMap<(QueueId, Bytes), (u64, Bytes)>,
    /// Each session's latest batch of writes.
    pub sessions: BTreeMap<u64, (u64, u64)>,
    pub last_versions: BTreeMap<QueueId, (u64, u64)>,
}

impl Drafts {
    pub fn forget_through(&mut self, applied: u64) {
        if !self.rows.is_empty() {
            self.rows.retain(|_, (index, _)| *index > applied);
            self.rows.shrink_to(2 * self.rows.len() + 256);
        }
        self.sessions.retain(|_, (index, _)| *index > applied);
        self.last_versions.retain(|_, (index, _)| *index > applied);
    }
}

/// The changes of one entry, as they are worked out. It must be proposed.
pub(super) struct Draft<'a> {
    pub drafts: &'a mut Drafts,
    pub table: QueueId,
    pub entry: u64,
    pub now: Micros,
    pub stamp: u64,
    pub last_version: u64,
    pub batch: Vec<u8>,
    pub body: Vec<u8>,
}

impl Draft<'_> {
    fn proposed(&self, key: &Bytes) -> Option<Bytes> {
        self.drafts
            .rows
            .get(&(self.table, key.clone()))
            .filter(|_| !planted::is(Bug::IgnoreDrafts))
            .map(|(_, row)| row.clone())
    }

    fn add(&mut self, key: Bytes, cause: u8, version: u64, old: &[u8], new: Bytes) {
        self.body.clear();
        ChangeRef { cause, version, stamp: self.stamp, old, new: &new }.write(&mut self.body);
        MessageRef { body: &self.body, key: Some(key_text(&key)), ..MessageRef::default() }.write(&mut self.batch);
        self.drafts.rows.insert((self.table, key), (self.entry, new));
    }

    /// Each write takes the next version, whether or not it is passed over.
    pub fn write(&mut self, rows: &mut Rows, position: u32, key: Bytes, write: WriteRef) -> Option<Duplicate> {
        self.last_version += 1;
        let stored = self.proposed(&key).unwrap_or_else(|| rows.get(&key));
        let old = parse_row(&stored).unwrap_or_default();
        let passed_over = |why| Some(Duplicate { position, entry: old.version, offset: why });
        if write.version.is_some_and(|version| version != old.version) || write.value.is_none() && stored.is_empty() {
            return passed_over(table::CONFLICT);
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
        let (version, time) = (self.last_version, write.time.max(old_time));
        let row = |value| RowRef { version, stamp: self.stamp, time, expires_at, index: write.index, value }.encode();
        let cause = if write.value.is_some() { ChangeRef::WRITTEN } else { ChangeRef::DELETED };
        self.add(key, cause, version, &stored, write.value.map(row).unwrap_or_default());
        None
    }

    /// Expires those of these rows whose time is up, so that no write finds them.
    pub fn expire_overdue<'k>(&mut self, rows: &mut Rows, keys: impl Iterator<Item = &'k Bytes>) {
        if !rows.has_overdue(self.now) {
            return;
        }
        for key in keys {
            let row = rows.get(key);
            if parse_row(&row).is_some_and(|row| row.has_expired(self.now)) {
                self.expire(key.clone(), &row);
            }
        }
    }

    /// A row with a write under way is left to that write.
    pub fn expire(&mut self, key: Bytes, row: &[u8]) {
        if self.proposed(&key).is_none() {
            self.last_version += 1;
            self.add(key, ChangeRef::EXPIRED, self.last_version, row, Bytes::new());
        }
    }

    /// A row keeps its version, so that this is no conflict for anyone who edits it.
    pub fn restamp(&mut self, key: Bytes, row: &[u8], through: u64) {
        if let Some(old) = parse_row(row)
            .filter(|old| old.stamp < through && !planted::is(Bug::SkipRestamp) && self.proposed(&key).is_none())
        {
            self.add(key, ChangeRef::RESTAMPED, old.version, row, RowRef { stamp: self.stamp, ..old }.encode());
        }
    }
}
