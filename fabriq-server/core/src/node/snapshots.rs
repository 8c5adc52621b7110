//! Copies a group to a replica that is new or too far behind: in throttled chunks, from one frozen view of the disk.
//!
//! A lost chunk is sent again. If either side restarts, the transfer starts afresh and its leftovers are deleted.

use std::collections::{BTreeMap, VecDeque};

use fabriq_protocol::{CATALOG, GroupId, Micros, NodeId, SECOND, reply::DiskLevel};

use super::{Node, TICK};
use crate::{
    catalog::Catalog,
    image::Reader,
    peer::{Chunk, ChunkTaken},
    shard::Shard,
    store::keys::Home,
};

const TRANSFERS_PER_PEER: usize = 4;
const RESEND_AFTER: Micros = SECOND;
const GIVE_UP_AFTER: Micros = 10 * SECOND;

struct Sending {
    group: GroupId,
    to: NodeId,
    term: u64,
    /// The write that holds the checkpoint to be sent.
    write: u64,
    reader: Option<Reader>,
    next_number: u64,
    /// The chunk that is not yet confirmed, and when it was last sent.
    unconfirmed: Option<(Chunk, Micros)>,
    progress_at: Micros,
}

struct Receiving {
    transfer: u64,
    home: Home,
    next_number: u64,
    progress_at: Micros,
}

#[derive(Default)]
pub(super) struct Transfers {
    requested: Vec<(GroupId, NodeId)>,
    sending: BTreeMap<u64, Sending>,
    receiving: BTreeMap<GroupId, Receiving>,
    /// Confirmations wait for their write, so that a fast sender cannot fill this node's memory.
    confirmations: VecDeque<(u64, NodeId, ChunkTaken)>,
    /// What may still be sent in this tick.
    allowance: isize,
}

impl Transfers {
    pub fn request(&mut self, group: GroupId, to: NodeId) {
        self.sending.retain(|_, sending| (sending.group, sending.to) != (group, to));
        self.requested.retain(|request| *request != (group, to));
        // A node is of no use without the catalog.
        self.requested.insert(if group == CATALOG { 0 } else { self.requested.len() }, (group, to));
    }

    pub fn is_sending(&self, group: GroupId) -> bool {
        self.sending.values().any(|sending| sending.group == group)
    }

    pub fn forget(&mut self, group: GroupId) {
        self.requested.retain(|request| request.0 != group);
        self.sending.retain(|_, sending| sending.group != group);
        self.receiving.remove(&group);
    }
}

impl Node {
    pub(super) fn tick_transfers(&mut self) {
        let now = self.now();
        let per_tick = (self.config.tuning.snapshot_bytes_per_second as u64 * TICK / SECOND) as isize;
        self.transfers.allowance = (self.transfers.allowance + per_tick).min(per_tick);
        self.transfers.sending.retain(|_, sending| {
            let replica = self.replicas.get_mut(&sending.group).expect("an evicted group is forgotten");
            let is_wanted = replica.term() == sending.term && replica.is_awaiting_snapshot(sending.to);
            let is_stuck = sending.unconfirmed.is_some() && now > sending.progress_at + GIVE_UP_AFTER;
            if is_wanted && is_stuck {
                replica.end_snapshot(sending.to, false);
            }
            is_wanted && !is_stuck
        });
        // A throttled sender may have a chunk for every shard to send before the next for this one.
        let round = self.config.tuning.snapshot_chunk_bytes as u64 * u64::from(self.config.shards);
        let patience = 2 * GIVE_UP_AFTER + round * SECOND / self.config.tuning.snapshot_bytes_per_second as u64;
        for (group, _) in self.transfers.receiving.extract_if(.., |_, receiving| now > receiving.progress_at + patience)
        {
            self.replicas.get_mut(&group).expect("an evicted group is forgotten").abandon_staging();
        }
        self.drive_transfers();
    }

    pub(super) fn transfers_written(&mut self, write: u64) {
        while let Some((_, to, taken)) = self.transfers.confirmations.pop_front_if(|(awaited, ..)| *awaited <= write) {
            self.send(to, taken);
        }
        let mut any = false;
        for sending in
            self.transfers.sending.values_mut().filter(|sending| sending.reader.is_none() && sending.write <= write)
        {
            sending.reader =
                Some(Reader::new(self.store.disk().freeze(), self.replicas[&sending.group].log().space.home));
            any = true;
        }
        if any {
            self.drive_transfers();
        }
    }

    /// The catalog is small, and without it a node could not even say why it waits.
    fn has_room_for(&self, node: NodeId, group: GroupId) -> bool {
        group == CATALOG || self.disk_of(node) == DiskLevel::Ample
    }

    /// Starts the transfers that there is room for, and sends the chunks that are due.
    fn drive_transfers(&mut self) {
        let now = self.now();
        for (group, to) in std::mem::take(&mut self.transfers.requested) {
            if !self.replicas[&group].is_awaiting_snapshot(to) {
                continue;
            }
            let under_way = self.transfers.sending.values().filter(|sending| sending.to == to).count();
            if under_way >= TRANSFERS_PER_PEER || !self.has_room_for(to, group) {
                self.transfers.requested.push((group, to));
                continue;
            }
            self.checkpoint(group);
            let (term, write) = (self.replicas[&group].term(), self.store.sync());
            let sending =
                Sending { group, to, term, write, reader: None, next_number: 0, unconfirmed: None, progress_at: now };
            self.transfers.sending.insert(self.rng.u64(..), sending);
        }
        // Whoever has waited longest goes first, so that the allowance reaches everyone.
        let mut turns: Vec<_> = self.transfers.sending.iter_mut().collect();
        turns.sort_by_key(|(_, sending)| sending.progress_at);
        for (&transfer, sending) in turns {
            let chunk = match (&sending.unconfirmed, &mut sending.reader) {
                (Some((chunk, sent_at)), _) if now >= sent_at + RESEND_AFTER => chunk.clone(),
                (None, Some(reader)) if self.transfers.allowance > 0 => {
                    let (rows, last) = reader.read(self.config.tuning.snapshot_chunk_bytes);
                    let bytes: usize = rows.iter().map(|row| row.key.len() + row.value.len()).sum();
                    self.transfers.allowance -= bytes as isize;
                    self.counters.snapshot_bytes_sent += bytes as u64;
                    sending.progress_at = now;
                    Chunk {
                        group: sending.group,
                        term: sending.term,
                        transfer,
                        number: sending.next_number,
                        rows,
                        last,
                    }
                }
                _ => continue,
            };
            self.peers.enqueue(sending.to, crate::peer::Lane::Data, chunk.clone().into());
            sending.unconfirmed = Some((chunk, now));
        }
    }

    pub(super) fn handle_chunk_taken(&mut self, taken: &ChunkTaken) {
        let Some(sending) = self.transfers.sending.get_mut(&taken.transfer) else { return };
        let Some((chunk, _)) = sending.unconfirmed.take_if(|(chunk, _)| chunk.number == taken.number) else { return };
        sending.next_number += 1;
        if chunk.last || !taken.accepted {
            let (group, to) = (sending.group, sending.to);
            self.transfers.sending.remove(&taken.transfer);
            self.replica(group).end_snapshot(to, taken.accepted);
        }
        self.drive_transfers();
    }

    pub(super) fn handle_chunk(&mut self, from: NodeId, chunk: Chunk) {
        let (transfer, number) = (chunk.transfer, chunk.number);
        let accepted = self.has_room_for(self.config.id, chunk.group) && self.take_chunk(from, chunk);
        self.transfers.confirmations.push_back((self.store.sync(), from, ChunkTaken { transfer, number, accepted }));
    }

    fn take_chunk(&mut self, from: NodeId, Chunk { group, term, transfer, number, rows, last }: Chunk) -> bool {
        let (now, known) = (self.now(), self.transfers.receiving.get(&group).map(|receiving| receiving.transfer));
        let Some(replica) = self.replica_or_blank(group).filter(|replica| term >= replica.term()) else { return false };
        if known != Some(transfer) {
            if number > 0 {
                return false;
            }
            let receiving = Receiving { transfer, home: replica.begin_staging(), next_number: 0, progress_at: now };
            self.transfers.receiving.insert(group, receiving);
        }
        let receiving = self.transfers.receiving.get_mut(&group).expect("it is known or new");
        if number != receiving.next_number {
            return number < receiving.next_number;
        }
        (receiving.next_number, receiving.progress_at) = (number + 1, now);
        for row in rows {
            self.store.put(receiving.home.key(row.space, &row.key), row.value);
        }
        if last {
            self.transfers.receiving.remove(&group);
            self.install(group, from, term);
        }
        true
    }

    fn install(&mut self, group: GroupId, from: NodeId, term: u64) {
        while self.replicas[&group].has_work() {
            self.advance_group(group);
        }
        if !self.replica(group).install(from, term) {
            return;
        }
        self.end_lead(group);
        self.transfers.forget(group);
        self.unsaved.remove(&group);
        self.counters.snapshots_installed += 1;
        self.peers.report_due = true;
        let space = self.replicas[&group].log().space.clone();
        if group == CATALOG {
            self.catalog = Catalog::open(space);
            self.derive_keys();
            self.catalog_changed();
        } else {
            self.shards.insert(group, Shard::open(space, self.config.shards));
        }
    }
}
