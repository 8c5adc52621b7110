//! Takes a snapshot's chunks, and writes them beside the replica's data, which is used until the snapshot is whole.

use std::collections::VecDeque;

use fabriq_protocol::{Micros, NodeId, SECOND};

use super::sender::{GIVE_UP_AFTER, has_room};
use crate::{
    context::Context,
    peer::{Chunk, ChunkTaken},
    replica::{Applied, Replica},
    store::{
        decode,
        keys::{Home, TableId},
    },
};

struct Transfer {
    id: u64,
    home: Home,
    next_number: u64,
    progress_at: Micros,
    /// From the row that says how far the snapshot goes.
    applied: Option<Applied>,
}

/// A snapshot whose last chunk has come.
struct Whole {
    from: NodeId,
    term: u64,
    applied: Applied,
    taken: ChunkTaken,
}

#[derive(Default)]
pub(super) struct SnapshotReceiver {
    transfer: Option<Transfer>,
    whole: Option<Whole>,
    /// Confirmations wait for their write, so that a fast sender cannot fill this node's memory.
    confirmations: VecDeque<(u64, NodeId, ChunkTaken)>,
}

impl SnapshotReceiver {
    pub fn is_idle(&self) -> bool {
        self.transfer.is_none() && self.confirmations.is_empty()
    }

    pub fn has_whole(&self) -> bool {
        self.whole.is_some()
    }

    pub fn take(&mut self, from: NodeId, chunk: Chunk, replica: &mut Replica, context: &Context) {
        let Chunk { group, term, transfer, number, last, .. } = chunk;
        let is_wanted = has_room(context.id(), group, context) && term >= replica.term();
        let accepted = is_wanted && self.store(chunk, replica, context);
        let taken = ChunkTaken { group, transfer, number, accepted };
        if accepted && last {
            let applied = self.transfer.take().and_then(|transfer| transfer.applied).expect("a snapshot has that row");
            self.whole = Some(Whole { from, term, applied, taken });
        } else {
            self.confirmations.push_back((context.store.sync(), from, taken));
        }
    }

    /// Returns whether this chunk is stored, now or from before.
    fn store(&mut self, chunk: Chunk, replica: &mut Replica, context: &Context) -> bool {
        let transfer = match &mut self.transfer {
            Some(transfer) if transfer.id == chunk.transfer => transfer,
            _ if chunk.number > 0 => return false,
            _ => {
                self.whole = None;
                let home = replica.begin_staging();
                self.transfer.insert(Transfer {
                    id: chunk.transfer,
                    home,
                    next_number: 0,
                    progress_at: context.now,
                    applied: None,
                })
            }
        };
        if chunk.number != transfer.next_number {
            return chunk.number < transfer.next_number;
        }
        transfer.next_number += 1;
        transfer.progress_at = context.now;
        let applied_key = transfer.home.single(TableId::Applied);
        for row in chunk.rows {
            let key = transfer.home.key(row.space, &row.key);
            if key == applied_key {
                transfer.applied = Some(decode(&row.value));
            }
            context.store.put(key, row.value);
        }
        true
    }

    /// Offers a whole snapshot to the replica. Returns its sender, if the replica has switched to it.
    pub fn install(&mut self, replica: &mut Replica, context: &Context) -> Option<NodeId> {
        let Whole { from, term, applied, taken } = self.whole.take()?;
        let is_installed = replica.install(from, term, applied);
        self.confirmations.push_back((context.store.sync(), from, taken));
        is_installed.then_some(from)
    }

    pub fn written(&mut self, write: u64, context: &mut Context) {
        while let Some((_, to, taken)) = self.confirmations.pop_front_if(|(awaited, ..)| *awaited <= write) {
            context.send(to, taken);
        }
    }

    /// Deletes what a transfer has left behind, once its sender has surely given up.
    pub fn tick(&mut self, replica: &mut Replica, context: &Context) {
        // A throttled sender may have a chunk for every shard to send before the next for this one.
        let tuning = &context.config.tuning;
        let round_bytes = tuning.snapshot_chunk_bytes as u64 * u64::from(context.config.shards);
        let patience = 2 * GIVE_UP_AFTER + round_bytes * SECOND / tuning.snapshot_bytes_per_second as u64;
        if self.transfer.take_if(|transfer| context.now > transfer.progress_at + patience).is_some() {
            replica.abandon_staging();
        }
    }
}
