//! Which log entries still hold unfinished messages, and so outlive the truncation of the log.

use std::ops::Range;

use fabriq_protocol::{
    Micros, SECOND, archived,
    batch::{Batch, EMPTY_MESSAGE},
    records,
};

use super::run::Run;
use crate::store::{Space, Table, keys::TableId};

/// Smaller batches are not worth rewriting.
const SHRINK_BYTES_MIN: u32 = 2048;
/// A batch that is being drained is soon gone by itself.
const SHRINK_AFTER: Micros = 5 * SECOND;
const SHRINKS_AT_ONCE: usize = 8;
const PAGE_ROWS: usize = 256;

records! { 133 => Referenced, 134 => Sparse, 159 => NumberedCopies }

archived! {
    pub struct Referenced {
        /// For each message, how many queues and outboxes hold it.
        holders: Vec<u16>,
        /// The bytes of all those holds.
        weight: u64,
        /// The weight when this replica last wrote the batch. Replicas shrink by themselves, so this may differ.
        written_weight: u64,
    }

    /// A batch that has lost half of its weight.
    pub struct Sparse {
        since: Micros,
    }

    /// For each message of an entry of format 1 that went to several queues, the last number that a copy has been given.
    pub struct NumberedCopies {
        last: Vec<u16>,
    }
}

impl Referenced {
    pub fn new(batch: &Batch) -> Self {
        Self { holders: vec![0; batch.count() as usize], weight: 0, written_weight: 0 }
    }

    /// Adds a holder to these messages, and returns their size.
    pub fn hold(&mut self, batch: &Batch, messages: Range<u32>) -> u32 {
        self.holders[messages.start as usize..messages.end as usize].iter_mut().for_each(|holders| *holders += 1);
        let bytes = batch.span(messages).len() as u32;
        self.weight += u64::from(bytes);
        self.written_weight = self.weight;
        bytes
    }
}

pub(crate) struct References {
    entries: Table<1, Referenced>,
    sparse: Table<1, Sparse>,
    numbered: Table<1, NumberedCopies>,
    /// Entries whose last message has finished since the checkpoint.
    pub freed: Vec<u64>,
}

impl References {
    pub async fn open(space: &Space) -> Self {
        let entries = space.table(TableId::References, &[], 256);
        let sparse = space.table(TableId::Sparse, &[], 256);
        let mut numbered = space.table(TableId::NumberedCopies, &[], 256);
        // It is mostly empty, and knowing that spares each finished entry a read.
        numbered.load_front().await;
        Self { entries, sparse, numbered, freed: Vec::new() }
    }

    /// Whether these unnumbered messages have no other copy that is unfinished or has been numbered.
    pub(super) async fn are_sole_copies(&mut self, entry: u64, messages: Range<u32>) -> bool {
        let Some(referenced) = self.entries.get([entry]).await else { return true };
        let mut holders = referenced.holders.iter().take(messages.end as usize).skip(messages.start as usize);
        holders.all(|holders| *holders <= 1) && self.numbered.get([entry]).await.is_none()
    }

    /// The run's [`copy`](Run::copy). If it has none yet, that is a number which no other copy of its messages has had.
    pub(super) async fn number_copy(&mut self, run: &Run) -> u16 {
        let messages = run.offset..run.offset + run.count;
        if run.copy > 0 || self.are_sole_copies(run.entry, messages.clone()).await {
            return run.copy.max(1);
        }
        let mut last = self.numbered.remove([run.entry]).await.map_or_else(Vec::new, |numbered| numbered.last);
        last.resize(last.len().max(messages.end as usize), 0);
        let own = &mut last[messages.start as usize..messages.end as usize];
        let copy = own.iter().max().map_or(1, |last| last.saturating_add(1));
        own.fill(copy);
        self.numbered.insert([run.entry], NumberedCopies { last });
        copy
    }

    pub fn add(&mut self, entry: u64, referenced: Referenced) {
        if referenced.weight > 0 {
            self.entries.add([entry], referenced);
        }
    }

    pub async fn holds(&mut self, entry: u64) -> bool {
        self.entries.get([entry]).await.is_some()
    }

    /// Those of these entries that have unfinished messages, in order.
    pub async fn held_among(&mut self, entries: Range<u64>) -> Vec<u64> {
        let mut held = Vec::new();
        let mut from = entries.start;
        while from < entries.end {
            let page: Vec<u64> = self.entries.scan([from], PAGE_ROWS).await.map(|([entry], _)| entry).collect();
            from = page.get(PAGE_ROWS - 1).map_or(u64::MAX, |last| last + 1);
            held.extend(page.into_iter().filter(|entry| entries.contains(entry)));
        }
        held
    }

    /// Spares the releases of these entries a read each.
    pub async fn prepare(&mut self, entries: Vec<[u64; 1]>) {
        self.entries.load_each(entries).await;
    }

    pub async fn release(&mut self, entry: u64, messages: Range<u32>, bytes: u32, now: Micros) {
        let referenced = self.entries.get_mut([entry]).await.expect("an unfinished message keeps its entry");
        referenced.holders[messages.start as usize..messages.end as usize].iter_mut().for_each(|holders| *holders -= 1);
        let is_sparse = |referenced: &Referenced| {
            referenced.written_weight >= SHRINK_BYTES_MIN.into() && referenced.weight <= referenced.written_weight / 2
        };
        let was_sparse = is_sparse(referenced);
        referenced.weight -= u64::from(bytes);
        if referenced.weight == 0 {
            self.entries.remove([entry]).await;
            self.numbered.remove([entry]).await;
            self.freed.push(entry);
            if was_sparse {
                self.sparse.remove([entry]).await;
            }
        } else if !was_sparse && is_sparse(referenced) {
            self.sparse.insert([entry], Sparse { since: now });
        }
    }

    /// The first few sparse entries that are at or below the truncation point, and that are due to be rewritten small.
    pub async fn due_to_shrink(&mut self, truncated: u64, now: Micros) -> Vec<u64> {
        if !self.has_sparse().await {
            return Vec::new();
        }
        let is_due =
            |&([entry], sparse): &([u64; 1], &Sparse)| entry <= truncated && sparse.since.abs_diff(now) >= SHRINK_AFTER;
        self.sparse.scan([0], SHRINKS_AT_ONCE).await.take_while(is_due).map(|([entry], _)| entry).collect()
    }

    pub async fn has_sparse(&mut self) -> bool {
        self.sparse.first().await.is_some()
    }

    /// The batch with its finished messages emptied, which keeps every offset. `None` if the entry is sparse no more.
    pub async fn shrink(&mut self, entry: u64, batch: &Batch) -> Option<Vec<u8>> {
        self.sparse.remove([entry]).await?;
        let referenced = self.entries.get_mut([entry]).await.expect("a sparse entry is referenced");
        referenced.written_weight = referenced.weight;
        let kept = |(index, &holders)| if holders > 0 { batch.slice(index..index + 1) } else { EMPTY_MESSAGE };
        Some((0..).zip(&referenced.holders).map(kept).collect::<Vec<_>>().concat())
    }

    pub fn checkpoint(&mut self) {
        self.entries.checkpoint();
        self.sparse.checkpoint();
        self.numbered.checkpoint();
    }
}
