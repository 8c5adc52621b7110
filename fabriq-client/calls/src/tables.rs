//! The requests that read tables, and those about their watches.

use std::collections::BTreeMap;

use bytes::Bytes;
use fabriq_protocol::{
    CATALOG, GroupId, Micros,
    batch::{Batch, MessageRef},
    fault::Code,
    grid::Block,
    limits, ring,
    table::{
        AddWatches, Backlog, ChangeRef, CountRows, EndWatches, FindWatches, ForgetWatches, GetBacklog, GetRow, History,
        ListTables, ListWatches, NewWatch, Position, PutWatches, ReadHistory, RowCounts, RowRef, Rows, Scan,
        ScanOutwards, TableEntry, Tables, WatchEntry, Watches,
    },
};

use crate::{Caller, Failure, Leaders};

/// Of the watches that are added in one step.
const STEP_BYTES: usize = 512 << 10;
const STEP_IDS: usize = 4096;

/// Cloning it copies no bytes.
#[derive(Clone, PartialEq, Eq)]
pub struct StoredRow {
    key: Bytes,
    stored: Bytes,
}

impl StoredRow {
    /// Both lie in `source`.
    pub fn new(source: &Bytes, key: &str, stored: &[u8]) -> Option<Self> {
        RowRef::parse(stored).map(|_| Self { key: source.slice_ref(key.as_bytes()), stored: source.slice_ref(stored) })
    }

    /// One that keeps no other bytes in memory.
    pub fn copied(key: &str, stored: &[u8]) -> Option<Self> {
        RowRef::parse(stored)?;
        let mut both = Bytes::from([key.as_bytes(), stored].concat());
        Some(Self { key: both.split_to(key.len()), stored: both })
    }

    pub fn stored(&self) -> &[u8] {
        &self.stored
    }

    pub fn key(&self) -> &str {
        str::from_utf8(&self.key).expect("it came from text")
    }

    pub fn fields(&self) -> RowRef<'_> {
        RowRef::parse(&self.stored).expect("checked by new")
    }

    fn place(&self) -> (u64, &str) {
        (self.fields().index.unwrap_or(0), self.key())
    }
}

/// What became of a row at some time.
pub struct PastChange {
    pub at: Micros,
    /// That of a [`ChangeRef`].
    pub cause: u8,
    pub version: u64,
    pub row: Option<StoredRow>,
}

pub struct WatchList {
    pub table: TableEntry,
    /// If so, these are all the watches, and not only those that have changed.
    pub is_complete: bool,
    /// By id.
    pub watches: Vec<WatchEntry>,
}

fn parse_rows(bytes: Bytes) -> Result<Vec<StoredRow>, Failure> {
    let batch = Batch::parse(bytes)?;
    let row = |message: MessageRef| StoredRow::new(batch.bytes(), message.key?, message.body);
    let rows: Option<_> = (0..batch.count()).map(|index| row(batch.message(index))).collect();
    rows.ok_or_else(|| Failure::new(Code::UNEXPECTED, "the node's rows are of a newer format"))
}

impl<L: Leaders> Caller<L> {
    pub async fn list_tables(&self) -> Result<Vec<TableEntry>, Failure> {
        Ok(self.read::<Tables>(CATALOG, ListTables.into()).await?.tables)
    }

    pub async fn get_row(&self, table: &str, key: &str) -> Result<Option<StoredRow>, Failure> {
        MessageRef { key: Some(key), ..MessageRef::default() }.check()?;
        let shard = ring::shard_of(ring::hash(key.as_bytes()), self.leaders().shards());
        let get = GetRow { table: table.to_owned(), key: key.to_owned() };
        Ok(parse_rows(self.read::<Rows>(shard, get.into()).await?.batch)?.pop())
    }

    /// Up to `max` rows in the order of the index, and where the scan goes on.
    pub async fn scan(
        &self,
        table: &str,
        ranges: Vec<(u64, u64)>,
        from: Position,
        max: u32,
    ) -> Result<(Vec<StoredRow>, Option<Position>), Failure> {
        // Keys spread evenly, so each shard is asked for a little over its share.
        let share = (max / u32::from(self.leaders().shards())).saturating_mul(5) / 4 + 16;
        let scan = Scan { table: table.to_owned(), ranges, from, max: share };
        let mut rows = Vec::new();
        let mut next = None;
        for (_, found) in self.ask_every_shard::<Rows>(scan.into()).await? {
            rows.extend(parse_rows(found.batch)?);
            next = next.into_iter().chain(found.next).min();
        }
        rows.retain(|row| next.as_ref().is_none_or(|(index, key)| row.place() < (*index, key)));
        rows.sort_by(|one, other| one.place().cmp(&other.place()));
        let max = max.max(1) as usize;
        let next = rows.get(max).map(StoredRow::place).map(|(index, key)| (index, key.to_owned())).or(next);
        rows.truncate(max);
        Ok((rows, next))
    }

    /// About `max` of the rows whose cells are nearest, in no order, and where the scan goes on. Rows from there on may be among
    /// these already.
    pub async fn scan_outwards(&self, scan: ScanOutwards) -> Result<(Vec<StoredRow>, Option<Position>), Failure> {
        let ScanOutwards { centre, max, .. } = scan;
        let share = (max / u32::from(self.leaders().shards())).saturating_mul(5) / 4 + 4;
        let mut rows = Vec::new();
        let mut nexts = Vec::new();
        for (_, found) in self.ask_every_shard::<Rows>(ScanOutwards { max: share, ..scan }.into()).await? {
            rows.extend(parse_rows(found.batch)?);
            nexts.extend(found.next.map(|next| (Block::cell(next.0).least_angle(centre).to_bits(), next)));
        }
        Ok((rows, nexts.into_iter().min().map(|(_, next)| next)))
    }

    /// A page of one row's past, and where that goes on.
    pub async fn history(&self, read: ReadHistory) -> Result<(Vec<PastChange>, Option<(Micros, u64)>), Failure> {
        let key = read.key.clone();
        MessageRef { key: Some(&key), ..MessageRef::default() }.check()?;
        let shard = ring::shard_of(ring::hash(key.as_bytes()), self.leaders().shards());
        let History { changes, next } = self.read(shard, read.into()).await?;
        let parse = |(at, change): (Micros, Vec<u8>)| {
            let ChangeRef { cause, version, new, .. } = ChangeRef::parse(&change)?;
            Some(PastChange { at, cause, version, row: StoredRow::copied(&key, new) })
        };
        Ok((changes.into_iter().filter_map(parse).collect(), next))
    }

    /// The live watches that have these names.
    pub async fn find_watches(&self, table: &str, names: Vec<String>) -> Result<Vec<WatchEntry>, Failure> {
        Ok(self.read::<Watches>(CATALOG, FindWatches { table: table.to_owned(), names }.into()).await?.watches)
    }

    pub async fn count_rows(&self, table: &str) -> Result<RowCounts, Failure> {
        let shares = self.ask_every_shard::<RowCounts>(CountRows { table: table.to_owned() }.into()).await?;
        Ok(RowCounts {
            rows: shares.iter().map(|(_, share)| share.rows).sum(),
            settled: shares.iter().map(|(_, share)| share.settled).min().unwrap_or(0),
        })
    }

    /// Of each shard.
    pub async fn backlogs(&self, table: &str) -> Result<Vec<(GroupId, Backlog)>, Failure> {
        self.ask_every_shard(GetBacklog { table: table.to_owned() }.into()).await
    }

    /// Many are added in several steps, and backfilled in one pass.
    pub async fn put_watches(&self, table: &str, watches: Vec<NewWatch>, may_replace: bool) -> Result<(), Failure> {
        let mut steps = Vec::<Vec<NewWatch>>::new();
        let mut bytes = STEP_BYTES;
        for watch in watches {
            limits::check_size("the watch's definition", watch.definition.len(), limits::WATCH_BYTES_MAX, "bytes")?;
            if bytes >= STEP_BYTES {
                steps.push(Vec::new());
                bytes = 0;
            }
            bytes += 64
                + watch.target.len()
                + watch.name.len()
                + watch.definition.len()
                + size_of_val(watch.ranges.as_slice());
            steps.last_mut().expect("there is one now").push(watch);
        }
        for (left, watches) in (0..steps.len()).rev().zip(steps) {
            let add = AddWatches { table: table.to_owned(), watches };
            self.change(PutWatches { add, may_replace, has_more: left > 0 }).await?;
        }
        Ok(())
    }

    pub async fn end_watches(&self, table: &str, ids: &[u64], note: &str) -> Result<(), Failure> {
        for ids in ids.chunks(STEP_IDS) {
            let end = EndWatches { table: table.to_owned(), name: None, ids: ids.to_vec(), note: note.to_owned() };
            self.change(end).await?;
        }
        Ok(())
    }

    pub async fn forget_watches(&self, table: &str, ids: &[u64]) -> Result<(), Failure> {
        for ids in ids.chunks(STEP_IDS) {
            self.change(ForgetWatches { table: table.to_owned(), ids: ids.to_vec() }).await?;
        }
        Ok(())
    }

    /// The watches that have changed after the version `since`. With 0, or where some of that has been forgotten, all.
    pub async fn watches(&self, table: &str, mut since: u64) -> Result<WatchList, Failure> {
        let mut found = BTreeMap::new();
        let mut from = (since.saturating_add(1), 0);
        let mut known = since;
        loop {
            let list = ListWatches { table: table.to_owned(), from };
            let Watches { table, watches, next } = self.read(CATALOG, list.into()).await?;
            known = if known == 0 { table.watch_version } else { known };
            if table.forgotten > known {
                (found, from, known, since) = (BTreeMap::new(), (0, 0), 0, 0);
                continue;
            }
            found.extend(watches.into_iter().map(|watch| (watch.id, watch)));
            let Some(next) = next else {
                return Ok(WatchList { table, is_complete: since == 0, watches: found.into_values().collect() });
            };
            from = next;
        }
    }
}
