//! Reads of partitions, and the readers that wait at their ends.

use std::collections::BTreeMap;

use bytes::Bytes;
use fabriq_protocol::{
    GroupId, Micros,
    batch::Batch,
    fault::Fault,
    topic::{self, Bounds, FETCH_BYTES_MAX, FETCH_WAIT_MAX, FetchRecords, Partition, Piece, Records, Seek},
};

use super::bodies;
use crate::{
    context::Context,
    mail::Caller,
    packing,
    planted::{self, Bug},
    state::{
        State,
        partitions::{PartitionId, Stretch},
    },
};

const WAITING_MAX: usize = 20_000;
/// The index is read in pages that grow from one row, since a reader at the end needs no more.
const PAGE_ROWS_MAX: usize = 256;
const PIECES_MAX: usize = 8192;

/// A partition of a live topic that lies on this shard.
pub(super) fn resolve(partition: &Partition, shard: GroupId, context: &Context) -> Result<PartitionId, Fault> {
    context.metadata.retention_of(partition)?;
    if topic::shard_of(partition.topic, partition.number, context.config.shards) != shard {
        return Err(Fault::invalid("the request was sent to another shard than that of its partition"));
    }
    Ok(PartitionId { topic: partition.topic, number: partition.number })
}

pub(super) async fn seek(seek: &Seek, id: PartitionId, state: &mut State) -> Bounds {
    let bounds = state.partitions.head(id).bounds();
    let Some(time) = seek.time else { return bounds };
    let found = state.partitions.search(id, |stretch| stretch.latest_time >= time).await;
    Bounds { found: found.map_or(bounds.end, |(offset, _)| offset.max(bounds.start)), ..bounds }
}

/// Where some records are, before their bytes are read.
#[derive(Default)]
pub(super) struct Plan {
    /// Each with where its partition's bytes stand before it.
    pub pieces: Vec<(Piece, u64)>,
    pub wanted: Vec<bodies::Stretch>,
    records: u64,
    bytes: u64,
}

impl Plan {
    /// About `max` records or `bytes_max` from this offset on, as long as their stretches are wanted.
    pub async fn make(
        state: &mut State,
        id: PartitionId,
        offset: u64,
        (max, bytes_max): (u32, u32),
        is_wanted: impl Fn(&Stretch) -> bool,
    ) -> Self {
        let mut plan = Self::default();
        let mut next = offset;
        let mut rows = 1;
        loop {
            let page = state.partitions.stretches(id, next, rows).await;
            if page.is_empty() {
                return plan;
            }
            for (start, stretch) in page {
                let is_full =
                    plan.records >= max.into() || plan.bytes >= bytes_max.into() || plan.pieces.len() >= PIECES_MAX;
                if is_full || !is_wanted(&stretch) {
                    return plan;
                }
                next = start + u64::from(stretch.count);
                plan.add(start, &stretch, offset, max);
            }
            rows = PAGE_ROWS_MAX.min(rows * 8);
        }
    }

    fn add(&mut self, mut offset: u64, stretch: &Stretch, from: u64, max: u32) {
        let Stretch { entry, stored_at, is_packed, .. } = *stretch;
        for part in &stretch.parts {
            let records = u64::from(if is_packed { stretch.count } else { part.count });
            let skipped = if is_packed { 0 } else { from.saturating_sub(offset).min(records) };
            let taken = if is_packed { records } else { (records - skipped).min(u64::from(max) - self.records) };
            if taken > 0 {
                let first = part.first + skipped as u32;
                let piece = Piece { offset: offset + skipped, stored_at, is_packed, bytes: Bytes::new() };
                self.pieces.push((piece, stretch.end_bytes - stretch.bytes()));
                self.wanted.push((entry, first..first + if is_packed { 1 } else { taken as u32 }));
                self.records += taken;
                self.bytes += u64::from(part.bytes) * taken / records;
            }
            offset += records;
        }
    }

    /// The pieces with their bytes. Each is decompressed only when it is taken.
    pub fn fill(self, bodies: Vec<Bytes>, keeps_compression: bool) -> impl Iterator<Item = (Piece, u64)> {
        self.pieces.into_iter().zip(bodies).map(move |((piece, position), mut bytes)| {
            if piece.is_packed {
                let message = Batch::parse(bytes).expect("it was cut from a batch");
                bytes = message.bytes().slice_ref(message.body(0));
                bytes = if keeps_compression { bytes } else { packing::unpack(bytes) };
            }
            (Piece { bytes, ..piece }, position)
        })
    }
}

/// An answer that waits for its bodies.
pub(super) struct Answer {
    pub plan: Plan,
    records: Records,
    keeps_compression: bool,
}

impl Answer {
    pub async fn plan(fetch: &FetchRecords, id: PartitionId, state: &mut State, context: &Context) -> Self {
        let head = state.partitions.head(id);
        let partitions = context.metadata.retentions.get(&id.topic).map_or(0, |kept| kept.partitions());
        let limits =
            (fetch.max.max(1), if fetch.offset < head.start { 0 } else { fetch.bytes_max.min(FETCH_BYTES_MAX) });
        let mut plan =
            if limits.1 == 0 { Plan::default() } else { Plan::make(state, id, fetch.offset, limits, |_| true).await };
        if planted::is(Bug::SkipRecords) && plan.pieces.len() > 1 {
            plan.pieces.remove(0);
            plan.wanted.remove(0);
        }
        let records = Records { start: head.start, end: head.end, partitions, pieces: Vec::new() };
        Self { plan, records, keeps_compression: fetch.keeps_compression }
    }

    pub fn finish(self, bodies: Vec<Bytes>) -> Records {
        let mut records = self.records;
        let mut bytes = 0;
        for (piece, _) in self.plan.fill(bodies, self.keeps_compression) {
            bytes += piece.bytes.len();
            records.pieces.push(piece);
            if bytes >= FETCH_BYTES_MAX as usize {
                break;
            }
        }
        records
    }
}

struct Waiting {
    caller: Caller,
    fetch: FetchRecords,
    /// On the monotonic clock.
    until: Micros,
}

/// The fetches that wait at the end of their partitions.
#[derive(Default)]
pub(super) struct Tails {
    waiting: BTreeMap<PartitionId, Vec<Waiting>>,
    count: usize,
}

impl Tails {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn add(&mut self, id: PartitionId, caller: Caller, fetch: FetchRecords, now: Micros) -> Result<(), Fault> {
        if self.count >= WAITING_MAX {
            return Err(Fault::elsewhere("too many readers are waiting at this shard"));
        }
        let until = now + fetch.wait.unwrap_or(0).min(FETCH_WAIT_MAX);
        self.waiting.entry(id).or_default().push(Waiting { caller, fetch, until });
        self.count += 1;
        Ok(())
    }

    /// Those of a partition that now ends at this offset.
    pub fn take_woken(&mut self, id: PartitionId, end: u64) -> Vec<(Caller, FetchRecords)> {
        let woken = self.waiting.get_mut(&id).map(|all| all.extract_if(.., |one| one.fetch.offset < end));
        let woken: Vec<_> = woken.into_iter().flatten().map(|one| (one.caller, one.fetch)).collect();
        self.count -= woken.len();
        woken
    }

    pub fn take_overdue(&mut self, now: Micros) -> Vec<(Caller, FetchRecords)> {
        let overdue = self.waiting.values_mut().flat_map(|all| all.extract_if(.., |one| one.until <= now));
        let overdue: Vec<_> = overdue.map(|one| (one.caller, one.fetch)).collect();
        self.waiting.retain(|_, all| !all.is_empty());
        self.count -= overdue.len();
        overdue
    }
}
