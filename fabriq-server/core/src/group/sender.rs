//! Copies a group to replicas that are new or too far behind: in throttled chunks, from one frozen view of the disk.
//!
//! A lost chunk is sent again. If either side restarts, the transfer starts afresh.

use fabriq_protocol::{CATALOG, GroupId, Micros, NodeId, SECOND, reply::DiskLevel};

use crate::{
    context::{Context, Slot},
    event::Event,
    image::Reader,
    mail::Notice,
    peer::{Chunk, ChunkTaken},
    read::{Page, PagePurpose, Wanted},
    replica::Replica,
};

/// A chunk is sent again after twice what the last one took, within these bounds. On a slow link, repeats would only
/// queue up behind it.
const RESEND_AFTER_MIN: Micros = SECOND;
const RESEND_AFTER_MAX: Micros = 15 * SECOND;
const RESEND_FIRST_AFTER: Micros = 6 * SECOND;
/// A receiver that is lost gets less time than one that may only be slow.
pub(super) const GIVE_UP_AFTER: Micros = 45 * SECOND;
const GIVE_UP_ON_LOST_AFTER: Micros = 10 * SECOND;

/// The catalog is small, and without it a node could not even say why it waits.
pub(super) fn has_room(node: NodeId, group: GroupId, context: &Context) -> bool {
    group == CATALOG || context.view.disk_of(node) == DiskLevel::Ample
}

enum Stage {
    /// For a slot, and for room on the receiver's disk.
    Waiting,
    Checkpointing,
    /// With the write that holds the checkpoint.
    Writing(u64),
    Reading,
    /// Until the chunk is confirmed, it is sent at `next_at`, and again.
    Sending {
        reader: Reader,
        chunk: Chunk,
        first_at: Micros,
        next_at: Micros,
    },
}

struct Transfer {
    id: u64,
    to: NodeId,
    term: u64,
    next_number: u64,
    resend_after: Micros,
    stage: Stage,
    slot: Option<Slot>,
}

pub(super) struct SnapshotSender {
    group: GroupId,
    transfers: Vec<Transfer>,
    /// Since every follower was last within the log.
    sent_bytes: usize,
}

impl SnapshotSender {
    pub fn new(group: GroupId) -> Self {
        Self { group, transfers: Vec::new(), sent_bytes: 0 }
    }

    pub fn sent_bytes(&self) -> usize {
        self.sent_bytes
    }

    pub fn forget_sent(&mut self) {
        self.sent_bytes = 0;
    }

    pub fn request(&mut self, to: NodeId, term: u64, context: &mut Context) {
        self.transfers.retain(|transfer| transfer.to != to);
        let id = context.rng().u64(..);
        self.transfers.push(Transfer {
            id,
            to,
            term,
            next_number: 0,
            resend_after: RESEND_FIRST_AFTER,
            stage: Stage::Waiting,
            slot: None,
        });
    }

    pub fn is_idle(&self) -> bool {
        self.transfers.is_empty()
    }

    pub fn is_sending(&self) -> bool {
        self.transfers.iter().any(|transfer| transfer.slot.is_some())
    }

    pub fn wants_checkpoint(&self) -> bool {
        self.transfers.iter().any(|transfer| matches!(transfer.stage, Stage::Checkpointing))
    }

    /// Starts the transfers that there is room for, sends the chunks that are due, and drops what is of no more use.
    pub fn advance(&mut self, replica: &mut Replica, context: &mut Context) {
        self.transfers.retain_mut(|transfer| {
            if replica.term() != transfer.term || !replica.is_awaiting_snapshot(transfer.to) {
                return false;
            }
            let is_alive = context.view.is_alive(transfer.to);
            let patience = if is_alive { GIVE_UP_AFTER } else { GIVE_UP_ON_LOST_AFTER };
            match &mut transfer.stage {
                Stage::Waiting if is_alive && has_room(transfer.to, self.group, context) => {
                    transfer.slot = context.throttle().slot(transfer.to);
                    if transfer.slot.is_some() {
                        transfer.stage = Stage::Checkpointing;
                        context.log(self.group, Event::SendingSnapshot(transfer.to));
                    }
                }
                Stage::Sending { first_at, .. } if context.now > *first_at + patience => {
                    replica.end_snapshot(transfer.to, false);
                    return false;
                }
                // The chunk has most likely been lost too, so it goes again as soon as the node is back.
                Stage::Sending { first_at, next_at, .. } if !is_alive => *next_at = *first_at,
                Stage::Sending { chunk, first_at, next_at, .. } if context.now >= *next_at => {
                    *next_at = context.now + (context.now - *first_at).clamp(transfer.resend_after, RESEND_AFTER_MAX);
                    context.send(transfer.to, chunk.clone());
                }
                _ => {}
            }
            true
        });
    }

    pub fn checkpointed(&mut self, context: &Context) {
        for transfer in self.transfers.iter_mut().filter(|transfer| matches!(transfer.stage, Stage::Checkpointing)) {
            transfer.stage = Stage::Writing(context.store.sync());
        }
    }

    pub fn written(&mut self, write: u64, replica: &Replica, context: &mut Context) {
        for transfer in &mut self.transfers {
            if matches!(transfer.stage, Stage::Writing(awaited) if awaited <= write) {
                let reader = Reader::new(context.store.disk().freeze(), replica.log().space.home);
                transfer.read(self.group, reader, context);
            }
        }
    }

    pub fn loaded(&mut self, id: u64, Page { reader, rows, is_last }: Page, context: &mut Context) {
        let Some(transfer) = self.transfers.iter_mut().find(|transfer| transfer.id == id) else { return };
        let bytes = rows.iter().map(|row| (row.key.len() + row.value.len()) as u64).sum::<u64>();
        self.sent_bytes += bytes as usize;
        context.notify(Notice::SentSnapshotBytes(bytes));
        let at = context.throttle().schedule(bytes, context.now).max(context.now);
        let Transfer { term, next_number: number, .. } = *transfer;
        let chunk = Chunk { group: self.group, term, transfer: id, number, rows, last: is_last };
        transfer.stage = Stage::Sending { reader, chunk, first_at: at, next_at: at };
    }

    pub fn chunk_taken(&mut self, taken: &ChunkTaken, replica: &mut Replica, context: &mut Context) {
        let Some(at) = self.transfers.iter().position(|transfer| transfer.id == taken.transfer) else { return };
        let transfer = &mut self.transfers[at];
        let Stage::Sending { reader, chunk, first_at, .. } = &transfer.stage else { return };
        if chunk.number != taken.number {
            return;
        }
        transfer.resend_after = (2 * context.now.saturating_sub(*first_at)).clamp(RESEND_AFTER_MIN, RESEND_AFTER_MAX);
        if chunk.last || !taken.accepted {
            replica.end_snapshot(self.transfers.remove(at).to, taken.accepted);
        } else {
            transfer.next_number += 1;
            transfer.read(self.group, reader.clone(), context);
        }
    }
}

impl Transfer {
    fn read(&mut self, group: GroupId, reader: Reader, context: &mut Context) {
        let bytes_max = context.config.tuning.snapshot_chunk_bytes;
        context.read(group, Wanted::Page { reader, bytes_max, purpose: PagePurpose::Snapshot(self.id) });
        self.stage = Stage::Reading;
    }
}
