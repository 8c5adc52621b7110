//! Runs the node's replicas: ticks, applying, checkpoints and the truncation of logs.

use std::sync::Arc;

use fabriq_protocol::{
    CATALOG, GroupId, Micros, NodeId, SECOND,
    reply::{DiskLevel, Done},
    ring,
};
use raft::eraftpb::{Entry, EntryType, MessageType};

use super::{Node, Output};
use crate::{
    peer::RaftMessage,
    replica::{Replica, Stamp},
    shard::{
        Outcome,
        op::{Op, Remnant},
    },
};

/// A leader whose disk has been silent this long stops its heartbeats, so that another takes over.
const DISK_STALL: Micros = 5 * SECOND;
/// A follower whose disk has been silent this long takes no more entries, which could only pile up in memory.
const DISK_BUSY: Micros = SECOND;
/// A group is checkpointed in its turn, or sooner once it has applied this much and more for each new row. A checkpoint
/// frees bodies, and writes the rows that would mostly be gone a moment later.
const CHECKPOINT_BYTES: usize = 64 << 10;
const CHECKPOINT_BYTES_PER_ROW: usize = 2048;
const CHECKPOINT_ROWS_MAX: usize = 6000;
const CHECKPOINT_BYTES_MAX: usize = 2 << 20;
const CHECKPOINT_TICKS: u64 = 16;
/// A replica that is catching up may hold this many times the log that an absent one may.
const CATCH_UP_PATIENCE: usize = 64;
const SHRINKS_PER_CHECKPOINT: usize = 32;

impl Node {
    fn has_been_writing_for(&self, time: Micros) -> bool {
        self.writing_since.is_some_and(|since| self.now() > since + time)
    }

    pub(super) fn is_disk_stalled(&self) -> bool {
        self.has_been_writing_for(DISK_STALL)
    }

    pub(super) fn tick_groups(&mut self) {
        let id = self.config.id;
        let stalled = self.is_disk_stalled();
        for (&group, replica) in &mut self.replicas {
            let voters = self.catalog.placement(group);
            let rank = voters.iter().position(|&node| node == id).unwrap_or(voters.len());
            let jitter = ring::hash(&(id ^ replica.term() ^ self.ticks >> 5).to_le_bytes()) % 2;
            if !stalled {
                // All groups rest on the same ticks, so that those wake no other node.
                replica.tick(rank + jitter as usize + if self.draining { 8 } else { 0 }, self.ticks.is_multiple_of(2));
            }
        }
        for group in self.replicas.keys().copied().collect::<Vec<_>>() {
            let is_turn = (self.ticks + u64::from(group)).is_multiple_of(CHECKPOINT_TICKS);
            let rows = self.shards.get(&group).map_or(0, |shard| shard.new_rows);
            let due = CHECKPOINT_BYTES_MAX.min(CHECKPOINT_BYTES + rows * CHECKPOINT_BYTES_PER_ROW);
            if rows >= CHECKPOINT_ROWS_MAX
                || self.unsaved.get(&group).is_some_and(|&bytes| bytes >= due)
                || is_turn && self.is_untidy(group)
            {
                self.checkpoint(group);
            }
        }
    }

    /// With a low disk, a node does not catch up on more of a shard's log than its share of the spare room.
    fn can_afford(&mut self, message: &RaftMessage) -> bool {
        if self.disk == DiskLevel::Ample || message.group == CATALOG || message.entries.is_empty() {
            return true;
        }
        let Some(next) =
            self.replicas.get(&message.group).map(Replica::next_index).filter(|next| message.index < *next)
        else {
            return true;
        };
        let bytes: usize = message.entries.iter().map(|entry| entry.data.len()).sum();
        let missing_bytes = message.commit.saturating_sub(next).saturating_mul((bytes / message.entries.len()) as u64);
        let can_afford = missing_bytes <= self.config.tuning.spare_bytes / u64::from(self.config.shards);
        let groups = &mut self.peers.unaffordable;
        self.peers.report_due |= if can_afford { groups.remove(&message.group) } else { groups.insert(message.group) };
        can_afford
    }

    pub(super) fn handle_raft(&mut self, from: NodeId, message: RaftMessage) {
        let group = message.group;
        if !message.entries.is_empty() && self.has_been_writing_for(DISK_BUSY) || !self.can_afford(&message) {
            return;
        }
        if let Some(replica) =
            if message.is_from_leader() { self.replica_or_blank(group) } else { self.replicas.get_mut(&group) }
        {
            replica.step(from, message);
        }
    }

    /// A node that a leader has added to a group starts with a blank replica, and gets a snapshot.
    pub(super) fn replica_or_blank(&mut self, group: GroupId) -> Option<&mut Replica> {
        let exists = group < self.config.shards || group == CATALOG;
        exists.then(|| self.replicas.entry(group).or_insert_with(|| Replica::open(&self.store, self.config.id, group)))
    }

    /// Returns whether any group had something to do.
    pub(super) fn advance_groups(&mut self) -> bool {
        for (group, lead) in &self.leads {
            let replica = self.replicas.get_mut(group).expect("the node leads it");
            if lead.reads.awaits(replica.next_round()) && replica.is_leader() && replica.term() == lead.term {
                replica.confirm_lead();
            }
        }
        let has_work = |(&group, replica): (&GroupId, &Replica)| replica.has_work().then_some(group);
        let groups: Vec<GroupId> = self.replicas.iter().filter_map(has_work).collect();
        groups.iter().for_each(|&group| self.advance_group(group));
        !groups.is_empty()
    }

    pub(super) fn advance_group(&mut self, group: GroupId) {
        let version = self.catalog.roster.version;
        for entry in self.replica(group).advance().unwrap_or_default() {
            self.apply(group, &entry);
        }
        self.review_lead(group);
        if version != self.catalog.roster.version {
            self.catalog_changed();
        }
        let tail_bytes = self.config.tuning.cache_bytes / self.replicas.len();
        let replica = self.replica(group);
        let floor = replica.floor();
        replica.log_mut().trim_tail(floor, tail_bytes);
        for message in std::mem::take(&mut replica.outgoing) {
            if message.msg_type == MessageType::MsgSnapshot {
                self.transfers.request(group, message.to);
            } else {
                let wire = RaftMessage::from_raft(group, floor, &message);
                self.peers.enqueue(message.to, wire.lane(), wire.into());
            }
        }
        self.answer_reads(group);
        self.after_apply(group);
    }

    pub(super) fn replica(&mut self, group: GroupId) -> &mut Replica {
        self.replicas.get_mut(&group).expect("the node has this replica")
    }

    fn apply(&mut self, group: GroupId, entry: &Entry) {
        let is_conf_change = entry.entry_type != EntryType::EntryNormal;
        let outcome = if is_conf_change || entry.data.is_empty() {
            Outcome::Reply(Done.into())
        } else if group == CATALOG {
            Outcome::Reply(self.catalog.apply(entry.index, &entry.data))
        } else {
            let (stamp, op) = Stamp::split::<Op>(&entry.data);
            self.clock.note_logged(stamp.time);
            let batch = op.parsed_batch();
            let shard = self.shards.get_mut(&group).expect("a replica that applies has state");
            let outcome = shard.apply(entry.index, stamp, op, &batch);
            match self.leads.get_mut(&group) {
                Some(lead) => {
                    lead.unscheduled.extend(&shard.queues.touched);
                    self.touched.extend(shard.queues.touched.drain(..));
                    self.bodies.insert(group, entry.index, Arc::new(batch));
                }
                None => {
                    if shard.queues.touched.drain(..).any(|queue| self.waiters.count_of(queue) > 0) {
                        self.bodies.insert(group, entry.index, Arc::new(batch));
                    }
                }
            }
            outcome
        };
        self.replica(group).mark_applied(entry);
        *self.unsaved.entry(group).or_default() += entry.data.len();
        self.conclude(group, entry, outcome);
        if is_conf_change {
            self.peers.report_due = true;
            self.checkpoint(group);
        }
    }

    /// The entry through which nobody needs the log, and the size past which it is cut anyway.
    fn log_bounds(&self, group: GroupId) -> (u64, usize) {
        let (replica, bytes_max) =
            (&self.replicas[&group], self.config.tuning.log_bytes_max / usize::from(self.config.shards));
        if !replica.is_leader() || self.disk == DiskLevel::Full || !replica.log().can_truncate(0, bytes_max) {
            return (replica.floor(), bytes_max);
        }
        // A snapshot is of no use if the log after it is gone when it arrives, or before it has been fetched.
        let is_awaited = |node, needs_snapshot: bool| {
            self.peers.heard_since(node, self.now().saturating_sub(SECOND))
                && (!needs_snapshot || self.transfers.is_sending(group))
        };
        (replica.floor_of(is_awaited), bytes_max * CATCH_UP_PATIENCE)
    }

    fn is_untidy(&mut self, group: GroupId) -> bool {
        let (replica, now) = (&self.replicas[&group], self.clock.cluster());
        let (truncated, (floor, bytes_max)) = (replica.applied().truncated_index, self.log_bounds(group));
        self.unsaved.contains_key(&group)
            || replica.log().can_truncate(floor, bytes_max)
            || self
                .shards
                .get_mut(&group)
                .is_some_and(|shard| shard.references.next_to_shrink(truncated, now).is_some())
    }

    /// Puts the group's state in the next write, and with it deletes the entries that nothing needs any more.
    pub(super) fn checkpoint(&mut self, group: GroupId) {
        self.unsaved.remove(&group);
        let (floor, bytes_max) = self.log_bounds(group);
        let replica = self.replicas.get_mut(&group).expect("the node has this replica");
        let mut shard = self.shards.get_mut(&group);
        let log = replica.log_mut();
        for index in shard.iter_mut().flat_map(|shard| shard.references.freed.drain(..)) {
            self.bodies.remove(group, index);
            if index <= log.applied.truncated_index {
                log.delete(index);
            }
        }
        while log.can_truncate(floor, bytes_max) {
            let index = log.truncate_first();
            if !shard.as_mut().is_some_and(|shard| shard.references.holds(index)) {
                log.delete(index);
            }
        }
        log.save_applied();
        let Some(shard) = shard else { return self.catalog.checkpoint() };
        for _ in 0..SHRINKS_PER_CHECKPOINT {
            let Some(index) = shard.references.next_to_shrink(log.applied.truncated_index, self.clock.cluster()) else {
                break;
            };
            let entry = log.entry(index);
            let batch = shard.references.shrink(index, &Stamp::split::<Op>(&entry.data).1.parsed_batch()).into();
            log.put(&Entry { data: Stamp::default().before(&Remnant { batch }), ..entry });
        }
        shard.checkpoint();
    }

    pub(super) fn catalog_changed(&mut self) {
        let roster = &self.catalog.roster;
        if roster.members != self.peers.members {
            self.peers.members.clone_from(&roster.members);
            self.clock.retain(|node| roster.member(node).is_some());
            self.outputs.push_back(Output::Members(roster.members.clone()));
            self.peers.report_due = true;
        }
        if roster.retired.contains(&self.config.id) {
            self.outputs.push_back(Output::Removed);
        }
        if roster.drop_version != std::mem::replace(&mut self.demands.drop_version, roster.drop_version) {
            self.forget_dropped_queues();
        }
        self.dismiss_revoked();
        // A queue may have been resumed, and a leader that waited for this version may now serve.
        self.touched.extend(self.supply.watched().chain(self.waiters.queues()));
        for group in self.leads.keys().copied().collect::<Vec<_>>() {
            self.review_lead(group);
            self.after_apply(group);
        }
    }
}
