//! When a shard saves its state, and what of its log goes with that.

use bytes::Bytes;
use fabriq_protocol::{Micros, SECOND, batch::Batch};
use raft::eraftpb::Entry;

use super::parts::{Parts, Purpose};
use crate::{context::Context, stamp::Stamp, state::op::CompactedBatch};

/// Between its turns, a shard has a checkpoint once it has applied this much and more for each new row. A checkpoint
/// frees bodies, and writes the rows that would mostly be gone a moment later.
const CHECKPOINT_BYTES: usize = 64 << 10;
const CHECKPOINT_BYTES_PER_ROW: usize = 2048;
const CHECKPOINT_ROWS_MAX: usize = 6000;
const CHECKPOINT_BYTES_MAX: usize = 2 << 20;
/// How often a shard looks whether its sparse entries are due to be compacted.
const COMPACT_EVERY: Micros = SECOND / 4;

#[derive(Default)]
pub(super) struct Checkpoints {
    /// Sparse entries that are being read, or that have been and wait for the checkpoint.
    compacting: Option<Vec<(u64, Batch)>>,
}

impl Checkpoints {
    /// Asks for a checkpoint that is due. Returns when to look again.
    pub async fn tick(&mut self, parts: &mut Parts, context: &mut Context) -> Micros {
        let rows = parts.state.new_rows;
        let bytes_due = CHECKPOINT_BYTES_MAX.min(CHECKPOINT_BYTES + rows * CHECKPOINT_BYTES_PER_ROW);
        if rows >= CHECKPOINT_ROWS_MAX || parts.group.unsaved_bytes() >= bytes_due {
            parts.group.request_checkpoint();
        }
        self.start_compaction(parts, context).await
    }

    /// Reads the entries that are due to be rewritten without their finished messages.
    async fn start_compaction(&mut self, parts: &mut Parts, context: &mut Context) -> Micros {
        let Parts { group, state, bodies, .. } = parts;
        let due =
            state.references.due_to_shrink(group.replica().applied().truncated_index, context.cluster_time()).await;
        if self.compacting.is_none() && !due.is_empty() {
            self.compacting = Some(Vec::new());
            let wanted = due.iter().map(|&entry| (entry, 0..u32::MAX));
            bodies.request(Purpose::Compact(due.clone()), wanted, group.log(), context);
        }
        if state.references.has_sparse().await { COMPACT_EVERY } else { Micros::MAX }
    }

    /// Takes the batches of the entries that are to be compacted.
    pub fn loaded(&mut self, entries: Vec<u64>, batches: Vec<Bytes>, parts: &mut Parts) {
        let batches = batches.into_iter().map(|bytes| Batch::parse(bytes).expect("it was a whole batch"));
        self.compacting = Some(entries.into_iter().zip(batches).collect());
        parts.group.request_checkpoint();
    }

    /// Puts the state in the next write, and with it deletes or compacts the entries that it no longer needs whole.
    pub async fn take(&mut self, parts: &mut Parts, context: &mut Context) {
        let Parts { group, state, .. } = parts;
        let held = state.references.held_among(group.entries_to_truncate(context)).await;
        let truncated = group.replica().applied().truncated_index;
        let mut compacted = Vec::new();
        for (index, batch) in self.compacting.take_if(|read| !read.is_empty()).unwrap_or_default() {
            if index <= truncated {
                compacted.extend(state.references.shrink(index, &batch).await.map(|batch| (index, batch)));
            }
        }
        // Nothing is read from here on. A write could start during a read, and would have half of the checkpoint.
        for index in state.references.freed.drain(..).filter(|&index| index <= truncated) {
            group.log().delete(index);
        }
        group.checkpoint(context, |index| held.binary_search(&index).is_ok());
        for (index, batch) in compacted {
            let data = Stamp::default().before(&CompactedBatch { batch: batch.into() });
            group.log().put(&Entry { index, term: group.replica().applied().truncated_term, data, ..Entry::default() });
        }
        state.checkpoint();
    }
}
