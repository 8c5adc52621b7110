//! What the rows of tables have been.
//!
//! A change is a row under its table, its day, the hash of its key, its time and its version. So one key's past is a few
//! short scans, and a day is dropped as one range. These rows go straight to the store, since applying an entry again
//! writes the very same.

use fabriq_protocol::{
    Micros, SECOND, archived, records,
    table::{self, ChangeRef},
};

use crate::{
    QueueId,
    store::{
        ResidentTable, Space,
        keys::{STATE, TableId},
    },
};

const DAY: Micros = 86_400 * SECOND;
const DAYS_PER_PAGE: usize = 64;
const PAGE_BYTES: usize = 1 << 20;
const ROWS_PER_READ: usize = 128;

records! { 241 => HistoryStart }

archived! {
    pub struct HistoryStart {
        /// Nothing is kept from before this.
        at: Micros,
    }
}

pub(crate) struct History {
    space: Space,
    starts: ResidentTable<1, HistoryStart>,
}

impl History {
    pub async fn open(space: &Space) -> Self {
        Self { space: space.clone(), starts: ResidentTable::open(space, TableId::HistoryStarts, &[]).await }
    }

    fn day_key(&self, table: QueueId, day: u64) -> Vec<u8> {
        self.space.home.key(STATE, &[&[TableId::History as u8][..], &table.to_be_bytes(), &day.to_be_bytes()].concat())
    }

    fn key(&self, table: QueueId, day: u64, key: &[u8], (time, version): (Micros, u64)) -> Vec<u8> {
        let hash = xxhash_rust::xxh3::xxh3_128(key);
        [&self.day_key(table, day)[..], &hash.to_be_bytes(), &time.to_be_bytes(), &version.to_be_bytes()].concat()
    }

    pub(super) fn add(&mut self, table: QueueId, key: &[u8], change: ChangeRef, now: Micros) {
        if change.cause == ChangeRef::BACKFILLED {
            return;
        }
        if self.starts.get([table.into()]).is_none() {
            self.starts.insert([table.into()], HistoryStart { at: now });
        }
        let mut value = Vec::with_capacity(32 + change.new.len());
        ChangeRef { old: &[], ..change }.write(&mut value);
        self.space.store.put(self.key(table, now / DAY, key, (now, change.version)), value.into());
    }

    /// Each table that has a history here, with the end of its first day.
    pub fn first_days(&self) -> impl Iterator<Item = (QueueId, Micros)> {
        self.starts.rows().iter().map(|(&[table], start)| (table as QueueId, (start.at / DAY + 1) * DAY))
    }

    pub(super) fn forget(&mut self, table: QueueId, before: Micros) {
        let Some(start) = self.starts.remove([table.into()]) else { return };
        self.space.store.abandon((self.day_key(table, start.at / DAY), self.day_key(table, before / DAY)));
        if before < Micros::MAX {
            self.starts.insert([table.into()], HistoryStart { at: start.at.max(before / DAY * DAY) });
        }
    }

    /// A page of one key's changes, from this time and version on, and before the time `to`.
    pub async fn read(
        &self,
        table: QueueId,
        key: &[u8],
        from: (Micros, u64),
        to: Micros,
        max: usize,
    ) -> table::History {
        let mut page = table::History { changes: Vec::new(), next: None };
        let Some(start) = self.starts.get([table.into()]) else { return page };
        let mut from = from.max((start.at, 0));
        let mut days = 0;
        let mut bytes = 0;
        while from.0 < to {
            if days == DAYS_PER_PAGE || page.changes.len() >= max || bytes >= PAGE_BYTES {
                page.next = Some(from);
                break;
            }
            let day = from.0 / DAY;
            let limit = ROWS_PER_READ.min(max - page.changes.len());
            let rows = self
                .space
                .store
                .scan(&self.key(table, day, key, from), &self.key(table, day, key, (to, 0)), limit)
                .await;
            let is_day_over = rows.len() < limit;
            for (stored_key, value) in rows {
                let words = stored_key[stored_key.len() - 16..].as_chunks().0;
                from = (u64::from_be_bytes(words[0]), u64::from_be_bytes(words[1]) + 1);
                bytes += value.len();
                page.changes.push((from.0, value.into()));
            }
            if is_day_over {
                from = ((day + 1) * DAY, 0);
                days += 1;
            }
        }
        page
    }

    pub fn checkpoint(&mut self) {
        self.starts.checkpoint();
    }
}
