//! A node's membership in one group. Its owner has the state machine, and drives it:
//!
//! 1. [`Group::advance`], and then apply each [`Group::next_committed`] entry and [mark](Group::mark_applied) it;
//! 2. open the state anew if [`Group::install`] says so;
//! 3. [`Group::review`], and make a [checkpoint](Group::checkpoint) if one is wanted.

use std::{collections::VecDeque, ops::Range};

use bytes::Bytes;
use fabriq_protocol::{
    CATALOG, GroupId, Micros, NodeId, SECOND,
    codec::Record,
    fault::Fault,
    limits::check_size,
    reply::{DiskLevel, Leader, Reply},
    request::Request,
};
use raft::eraftpb::{Entry, EntryType, MessageType};

use super::{
    backups::{self, Backups},
    election::Election,
    leadership::{Completion, Leadership},
    moves,
    receiver::SnapshotReceiver,
    sender::SnapshotSender,
};
use crate::{
    context::Context,
    event::{Deposal, Event, Sample, describe_group},
    mail::{Caller, Notice},
    peer::{Evict, Led, PeerMessage, RaftMessage, Stray},
    read::{Found, PagePurpose, Wanted},
    replica::{Log, Replica},
    store::Space,
};

/// A leader stays at least this long, and waits as long between attempts to hand over.
const TENURE_MIN: Micros = SECOND;
/// A client that dies in the middle of a backup stops a group for this long.
const HOLD_MAX: Micros = 3 * SECOND;
/// A read waits in memory. The largest, a scan, has a name, a key and 64 ranges.
const READ_BYTES_MAX: usize = 8 << 10;
/// A follower with this much to apply takes no more entries, which slows its leader.
const UNAPPLIED_BYTES_MAX: usize = 8 << 20;
/// A replica that is catching up may hold this many times the log that an absent one may, and as much more as its
/// snapshots have had. So if the log outran one snapshot, it waits longer for the next.
const CATCH_UP_PATIENCE: usize = 64;
/// A group with anything to save or to truncate has a checkpoint this often.
const CHECKPOINT_TICKS: u64 = 16;
const STRAY_TICKS: u64 = 10;
/// However small the disk's reserve, a worker that catches up may have this much on its way to the disk.
const UNWRITTEN_BYTES_MIN: usize = 4 << 20;
/// Stands for the number of a write that has not been asked for yet.
const LATER_WRITE: u64 = u64::MAX;

pub(crate) struct Group {
    id: GroupId,
    replica: Replica,
    election: Election,
    leadership: Option<Leadership>,
    /// What the node was last told that it leads.
    reported: Option<Led>,
    unapplied: VecDeque<Entry>,
    unapplied_bytes: usize,
    /// What has been applied since the checkpoint, if anything.
    unsaved_bytes: Option<usize>,
    is_checkpoint_due: bool,
    /// The write that makes the last change of members durable, until it is done. A restart before that would need the
    /// votes of the old members, so their copies must stay.
    members_write: Option<u64>,
    is_reading_log: bool,
    is_unaffordable: bool,
    sender: SnapshotSender,
    receiver: SnapshotReceiver,
    backups: Backups,
}

impl Group {
    /// The replica is blank if this node has no data for the group.
    pub fn open(id: GroupId, context: &Context) -> Self {
        let replica = Replica::open(&context.store, context.id(), id);
        Self {
            id,
            election: Election::new(id, &replica),
            replica,
            leadership: None,
            reported: None,
            unapplied: VecDeque::new(),
            unapplied_bytes: 0,
            unsaved_bytes: None,
            is_checkpoint_due: false,
            members_write: None,
            is_reading_log: false,
            is_unaffordable: false,
            sender: SnapshotSender::new(id),
            receiver: SnapshotReceiver::default(),
            backups: Backups::new(id),
        }
    }

    pub fn id(&self) -> GroupId {
        self.id
    }

    pub fn replica(&self) -> &Replica {
        &self.replica
    }

    pub fn log(&self) -> &Log {
        self.replica.log()
    }

    /// Where its state is stored.
    pub fn space(&self) -> Space {
        self.log().space.clone()
    }

    /// The term in which it leads, as of the last review.
    pub fn led_term(&self) -> Option<u64> {
        self.leadership.as_ref().map(|leadership| leadership.term)
    }

    /// Whether it may answer for the group and propose to it. A message may have deposed it earlier in this turn.
    pub fn serves(&self) -> bool {
        self.leadership.as_ref().is_some_and(|leadership| leadership.is_serving && leadership.hold.is_none())
            && self.is_leader_still()
            && !self.replica.is_handing_over()
    }

    fn is_leader_still(&self) -> bool {
        self.replica.is_leader() && self.led_term() == Some(self.replica.term())
    }

    /// The backup that the group stands still for.
    pub fn holder(&self) -> Option<u64> {
        self.leadership.as_ref()?.hold.map(|(backup, _)| backup)
    }

    /// On a leader, whether a member gets none of what is appended.
    pub fn is_behind(&self, node: NodeId, context: &Context) -> bool {
        self.replica.needs_snapshot(node)
            || context.view.nodes.get(&node).is_some_and(|node| node.unaffordable.contains(&self.id))
    }

    /// Appends to the log of a group that it [serves](Self::serves), and returns the entry's index.
    pub fn propose(&mut self, data: Bytes, caller: Option<Caller>, context: &Context) -> u64 {
        self.append(data, caller.map_or(Completion::Nothing, Completion::Answer), context)
    }

    fn append(&mut self, data: Bytes, completion: Completion, context: &Context) -> u64 {
        let index = self.replica.propose(data);
        self.leadership.as_mut().expect("only a leader proposes").proposed(index, completion, context.now);
        index
    }

    /// Checks that a request may be served here. Deals with it if it is about a backup, and else gives it back.
    pub fn screen(
        &mut self,
        caller: Caller,
        request: Request,
        context: &mut Context,
    ) -> Result<Option<Request>, Fault> {
        let may_be_held = matches!(request, Request::Resume(_) | Request::ReadBackup(_));
        if !(self.serves() || may_be_held && self.leadership.is_some()) {
            if self.holder().is_some() {
                return Err(Fault::elsewhere(format!("{} stands still for a backup", describe_group(self.id))));
            }
            context.notify(Notice::NotServed(caller, self.id));
            return Ok(None);
        }
        context.metadata.rights(caller.key)?.authorize(&request)?;
        match request {
            // When the empty entry is applied, so is everything that was proposed before the hold.
            Request::Hold(hold) => {
                self.append(Bytes::new(), Completion::Hold(caller, hold.backup), context);
                self.set_hold(Some((hold.backup, context.now + HOLD_MAX)));
            }
            Request::Resume(resume) => self.resume(caller, resume.backup, context)?,
            Request::ReadBackup(read) => self.backups.read(caller, &read, context)?,
            request => return Ok(Some(request)),
        }
        Ok(None)
    }

    fn set_hold(&mut self, hold: Option<(u64, Micros)>) {
        self.leadership.as_mut().expect("only a leader is held").hold = hold;
    }

    /// That an entry commits in this term proves that no other node has led meanwhile.
    fn resume(&mut self, caller: Caller, backup: u64, context: &Context) -> Result<(), Fault> {
        if self.holder() == Some(backup) {
            self.set_hold(None);
            if self.serves() {
                self.propose(Bytes::new(), Some(caller), context);
                return Ok(());
            }
        }
        Err(backups::interrupted(self.id))
    }

    /// Keeps a read until a majority has confirmed that this node leads, so that a deposed one answers nothing from its
    /// past. It then comes back from [`Self::next_read`].
    pub fn confirm_read(&mut self, caller: Caller, request: Request) -> Result<(), Fault> {
        check_size("the request", request.encode().len(), READ_BYTES_MAX, "bytes")?;
        let leadership = self.leadership.as_mut().expect("only a leader reads");
        leadership.add_read(self.replica.next_round(), caller, request)
    }

    pub fn next_read(&mut self) -> Option<(Caller, Request)> {
        self.leadership.as_mut()?.next_read(self.replica.confirmed_round())
    }

    /// Takes a message from another node. Returns whether the replica was deleted, so that its state must be opened anew.
    pub fn handle(&mut self, from: NodeId, message: PeerMessage, context: &mut Context) -> bool {
        match message {
            PeerMessage::RaftMessage(message) => self.step(from, message, context),
            // It comes again, and would only wait in memory.
            PeerMessage::Chunk(_) if context.is_disk_busy() => {}
            PeerMessage::Chunk(chunk) => self.receiver.take(from, chunk, &mut self.replica, context),
            PeerMessage::ChunkTaken(taken) => self.sender.chunk_taken(&taken, &mut self.replica, context),
            PeerMessage::Stray(_) => {
                let applied = self.replica.applied();
                if self.serves() && self.members_write.is_none() && applied.members().all(|member| member != from) {
                    context.send(from, Evict { group: self.id, term: applied.term, index: applied.index });
                }
            }
            // Data goes only when both the catalog and the group's own log say that it belongs elsewhere.
            PeerMessage::Evict(Evict { term, index, .. })
                if self.is_stray(context) && self.replica.is_superseded_by(term, index) =>
            {
                self.replica.evict(index);
                self.receiver = SnapshotReceiver::default();
                self.start_afresh(context);
                context.log(self.id, Event::Evicted);
                return true;
            }
            _ => {}
        }
        false
    }

    fn step(&mut self, from: NodeId, message: RaftMessage, context: &mut Context) {
        // Even the answer to a heartbeat leaves a trace in memory until the next write is done.
        if context.is_disk_stalled() {
            return;
        }
        // The disk's level says nothing of what is still on its way there, and a replica catches up in large steps.
        let unwritten_bytes_max = UNWRITTEN_BYTES_MIN.max(context.config.tuning.spare_bytes as usize / 4);
        let is_full = context.is_disk_busy()
            || self.unapplied_bytes > UNAPPLIED_BYTES_MAX
            || message.commit > message.index && context.store.unwritten_bytes() > unwritten_bytes_max;
        if message.entries.is_empty() || !is_full && self.can_afford(&message, context) {
            self.election.step(&mut self.replica, from, message, context);
        }
    }

    /// With a low disk, a node does not catch up on more of a shard's log than its share of the spare room.
    fn can_afford(&mut self, message: &RaftMessage, context: &mut Context) -> bool {
        let next = self.replica.next_index();
        if context.view.disk_of(context.id()) == DiskLevel::Ample || self.id == CATALOG || message.index >= next {
            return true;
        }
        let bytes: usize = message.entries.iter().map(|entry| entry.data.len()).sum();
        let missing_bytes = message.commit.saturating_sub(next).saturating_mul((bytes / message.entries.len()) as u64);
        let can_afford = missing_bytes <= context.config.tuning.spare_bytes / u64::from(context.config.shards);
        self.set_unaffordable(!can_afford, context);
        can_afford
    }

    fn set_unaffordable(&mut self, is_unaffordable: bool, context: &mut Context) {
        if self.is_unaffordable != is_unaffordable {
            self.is_unaffordable = is_unaffordable;
            context.notify(Notice::Unaffordable(self.id, is_unaffordable));
        }
    }

    fn is_stray(&self, context: &Context) -> bool {
        self.id != CATALOG && !self.replica.is_blank() && !context.metadata.placement(self.id).contains(&context.id())
    }

    pub fn node_lost(&mut self, node: NodeId, context: &Context) {
        self.replica.doubt(node);
        self.election.node_lost(&mut self.replica, node, context);
    }

    pub fn awaits_write(&self) -> bool {
        self.replica.awaits_write()
            || self.members_write.is_some()
            || !(self.sender.is_idle() && self.receiver.is_idle() && self.backups.is_idle())
    }

    pub fn written(&mut self, write: u64, context: &mut Context) {
        self.replica.written(write);
        self.members_write.take_if(|awaited| *awaited <= write);
        self.sender.written(write, &self.replica, context);
        self.receiver.written(write, context);
        self.backups.written(write, self.holder(), &self.replica, context);
    }

    /// Takes what a read has found for the group itself.
    pub fn loaded(&mut self, found: Found, context: &mut Context) {
        match found {
            Found::CatchUp(entries) => {
                self.is_reading_log = false;
                self.replica.send_loaded(entries);
            }
            Found::Page(PagePurpose::Snapshot(transfer), page) => self.sender.loaded(transfer, page, context),
            Found::Page(PagePurpose::Backup(caller), page) => self.backups.loaded(caller, page, context),
            Found::Rows(_) | Found::Bodies(..) => unreachable!("those are for the group's owner"),
        }
    }

    /// Returns whether the group needs the next tick too. If not, it is quiet until a message or a change wakes it.
    ///
    /// A leader needs the catalog of `needed_version`.
    pub fn tick(&mut self, needed_version: u64, context: &mut Context) -> bool {
        self.receiver.tick(&mut self.replica, context);
        self.backups.tick(context.now);
        self.replica.log_mut().set_loaded(Vec::new());
        if context.view.disk_of(context.id()) == DiskLevel::Ample {
            self.set_unaffordable(false, context);
        }
        let is_stray = self.is_stray(context);
        if let Some(leader) = context.view.leader_of(self.id)
            && is_stray
            && context.ticks.is_multiple_of(STRAY_TICKS)
        {
            context.send(leader, Stray { group: self.id });
        }
        let is_awake = if self.replica.is_leader() {
            self.tick_leader(needed_version, context)
        } else {
            !self.replica.is_blank() && self.election.tick(&mut self.replica, context)
        };
        let is_untidy = self.unsaved_bytes.is_some() || self.can_truncate(context);
        self.is_checkpoint_due |= is_untidy && (context.ticks + u64::from(self.id)).is_multiple_of(CHECKPOINT_TICKS);
        is_awake || is_stray || is_untidy || self.awaits_write()
    }

    fn tick_leader(&mut self, needed_version: u64, context: &mut Context) -> bool {
        let Some(leadership) = self.leadership.as_mut().filter(|_| !context.is_disk_stalled()) else { return true };
        leadership.hold.take_if(|(_, until)| context.now >= *until);
        let is_alive = |node| context.view.is_alive(node);
        let is_known_to_lead =
            context.view.leaders.get(&self.id) == Some(&Leader { node: context.id(), term: leadership.term });
        let is_quiet = is_known_to_lead
            && self.replica.has_informed(is_alive)
            && self.replica.applied().has_majority(is_alive)
            && leadership.awaited_round().is_none();
        if !is_quiet {
            // A follower that works through a long job answers late, and an election would not hurry it.
            self.replica.tick_leader(|node| is_alive(node) && !context.view.is_stalled(node));
            for (_, lag) in self.replica.lags() {
                context.notify(Notice::Sample(Sample::FollowerLag(lag)));
            }
        }
        let is_draining = context.view.is_draining(context.id());
        if leadership.is_serving && !is_draining {
            moves::reshape(self.id, &mut self.replica, context);
        }
        let is_new = context.now < leadership.since + TENURE_MIN;
        if (is_draining || !is_new) && moves::hand_over(self.id, &mut self.replica, needed_version, context) {
            leadership.since = context.now;
            leadership.has_offered_hand_over = true;
        }
        let is_held = leadership.hold.is_some();
        self.report(context);
        !is_quiet || is_new || is_held
    }

    /// Whether [`Self::advance`] would find something to do.
    pub fn has_work(&self) -> bool {
        self.replica.has_work() || self.has_unapplied() || self.receiver.has_whole()
    }

    pub fn has_unapplied(&self) -> bool {
        !self.unapplied.is_empty()
    }

    /// Stores what Raft has to store, and takes what it has committed.
    pub fn advance(&mut self) {
        let awaited_round = self.leadership.as_ref().and_then(Leadership::awaited_round);
        if awaited_round == Some(self.replica.next_round()) && self.is_leader_still() {
            self.replica.confirm_lead();
        }
        for entry in self.replica.advance().unwrap_or_default() {
            self.unapplied_bytes += entry.data.len();
            self.unapplied.push_back(entry);
        }
    }

    pub fn next_committed(&mut self) -> Option<Entry> {
        let entry = self.unapplied.pop_front()?;
        self.unapplied_bytes -= entry.data.len();
        Some(entry)
    }

    /// Whether an entry is for the state machine.
    pub fn is_command(entry: &Entry) -> bool {
        entry.entry_type == EntryType::EntryNormal && !entry.data.is_empty()
    }

    /// Notes that an entry is applied, and gives `reply` to whoever waits for it.
    pub fn mark_applied(&mut self, entry: &Entry, reply: Reply, context: &mut Context) {
        self.replica.mark_applied(entry);
        *self.unsaved_bytes.get_or_insert(0) += entry.data.len();
        let held = self.leadership.as_mut().and_then(|leadership| leadership.applied(entry, reply, context));
        if let Some((caller, backup)) = held {
            self.backups.held(caller, backup);
        }
        if entry.entry_type != EntryType::EntryNormal {
            self.is_checkpoint_due = true;
            self.members_write = Some(LATER_WRITE);
            self.report(context);
        }
    }

    /// Switches to a snapshot that has arrived. Returns whether it has, so that the state must be opened anew.
    pub fn install(&mut self, context: &mut Context) -> bool {
        if !self.receiver.has_whole() || self.replica.has_work() || self.has_unapplied() {
            return false;
        }
        let Some(from) = self.receiver.install(&mut self.replica, context) else { return false };
        self.start_afresh(context);
        context.log(self.id, Event::InstalledSnapshot(from));
        true
    }

    /// Drops all that was about the replica's earlier data.
    fn start_afresh(&mut self, context: &mut Context) {
        self.end_leadership(context);
        self.election.heard(&self.replica);
        self.sender = SnapshotSender::new(self.id);
        self.unapplied.clear();
        self.unapplied_bytes = 0;
        self.members_write = None;
        self.unsaved_bytes = None;
        self.is_checkpoint_due = false;
    }

    /// Leaves the group to the other replicas for good, and the stored data as the last checkpoint has it.
    pub fn stop(&mut self, context: &mut Context) {
        self.replica.forget_leader();
        self.start_afresh(context);
    }

    fn end_leadership(&mut self, context: &mut Context) {
        if let Some(leadership) = self.leadership.take() {
            leadership.end(self.id, context);
            self.report(context);
        }
    }

    /// Follows the replica's role, and sends what it has to send. A leader needs the catalog of `needed_version`.
    pub fn review(&mut self, needed_version: u64, context: &mut Context) {
        if let Some(leadership) = self.leadership.as_ref().filter(|_| !self.is_leader_still()) {
            let has_offered = leadership.has_offered_hand_over && context.now < leadership.since + TENURE_MIN;
            if !has_offered && self.replica.is_voter() {
                let deposal =
                    if leadership.term == self.replica.term() { Deposal::NoMajority } else { Deposal::LaterTerm };
                context.log(self.id, Event::Deposed(deposal));
            }
            self.end_leadership(context);
        }
        if self.replica.is_leader() {
            let leadership = self.leadership.get_or_insert_with(|| {
                context.log(self.id, Event::Elected(self.election.won()));
                Leadership::new(self.replica.term(), context.now)
            });
            let is_serving = self.replica.applied().term == leadership.term
                && !self.replica.is_handing_over()
                && context.metadata.version() >= needed_version
                && !context.is_disk_stalled();
            if leadership.is_serving != is_serving {
                leadership.is_serving = is_serving;
                self.report(context);
            }
        }
        self.send(context);
    }

    /// Tells the node what it leads here, if that has changed.
    fn report(&mut self, context: &mut Context) {
        let led = self.leadership.as_ref().filter(|leadership| leadership.is_serving).map(|leadership| {
            let conf = self.replica.applied();
            let mut voters: Vec<NodeId> = conf.voters.iter().chain(&conf.voters_outgoing).copied().collect();
            voters.sort_unstable();
            voters.dedup();
            let behind = conf.members().filter(|&node| self.is_behind(node, context)).collect();
            Led {
                group: self.id,
                term: leadership.term,
                voters,
                learners: conf.learners.clone(),
                behind,
                is_changing: self.replica.is_changing(|node| context.view.is_alive(node)),
            }
        });
        if self.reported != led {
            self.reported.clone_from(&led);
            context.notify(Notice::Leads(self.id, led));
        }
    }

    fn send(&mut self, context: &mut Context) {
        let floor = self.replica.floor();
        for message in self.replica.take_outgoing() {
            if message.msg_type == MessageType::MsgSnapshot {
                self.sender.request(message.to, self.replica.term(), context);
            } else {
                context.send(message.to, RaftMessage::from_raft(self.id, floor, &message));
            }
        }
        self.sender.advance(&mut self.replica, context);
        let log = self.replica.log_mut();
        log.trim_tail(floor, context.config.tuning.cache_bytes / (usize::from(context.config.shards) + 1));
        if let Some(indexes) = log.take_wanted().filter(|_| !self.is_reading_log) {
            self.is_reading_log = true;
            let disk = context.store.disk().freeze();
            context.read(self.id, Wanted::CatchUp { disk, home: log.space.home, indexes });
        }
    }

    pub fn unsaved_bytes(&self) -> usize {
        self.unsaved_bytes.unwrap_or(0)
    }

    pub fn request_checkpoint(&mut self) {
        self.is_checkpoint_due = !self.replica.is_blank();
    }

    pub fn wants_checkpoint(&self) -> bool {
        self.is_checkpoint_due || self.sender.wants_checkpoint() || self.backups.wants_checkpoint()
    }

    /// The entry through which nobody needs the log, and the size past which it is cut anyway.
    fn log_bounds(&self, context: &Context) -> (u64, usize) {
        let bytes_max = context.config.tuning.log_bytes_max / usize::from(context.config.shards);
        let is_full = context.view.disk_of(context.id()) == DiskLevel::Full;
        if !self.replica.is_leader() || is_full || !self.log().can_truncate(0, bytes_max) {
            return (self.replica.floor(), bytes_max);
        }
        // A snapshot is of no use if the log after it is gone when it arrives, or before it has been fetched.
        let is_awaited =
            |node, needs_snapshot: bool| context.view.is_alive(node) && (!needs_snapshot || self.sender.is_sending());
        (self.replica.floor_of(is_awaited), bytes_max * CATCH_UP_PATIENCE + self.sender.sent_bytes())
    }

    fn can_truncate(&self, context: &Context) -> bool {
        let (floor, bytes_max) = self.log_bounds(context);
        self.log().can_truncate(floor, bytes_max)
    }

    /// Those that a checkpoint would take off the log now.
    pub fn entries_to_truncate(&self, context: &Context) -> Range<u64> {
        let (floor, bytes_max) = self.log_bounds(context);
        let first = self.replica.applied().truncated_index + 1;
        first..first + self.log().truncatable(floor, bytes_max).count() as u64
    }

    /// Notes how far the state goes, and truncates the log, keeping the entries that `is_needed` picks. The owner must put
    /// its state in the same write.
    pub fn checkpoint(&mut self, context: &Context, mut is_needed: impl FnMut(u64) -> bool) {
        self.unsaved_bytes = None;
        self.is_checkpoint_due = false;
        let entries = self.entries_to_truncate(context);
        let log = self.replica.log_mut();
        for _ in entries {
            let index = log.truncate_first();
            if !is_needed(index) {
                log.delete(index);
            }
        }
        log.save_applied();
        if self.members_write == Some(LATER_WRITE) {
            self.members_write = Some(context.store.sync());
        }
        if self.sender.is_idle() && self.replica.floor() >= self.replica.applied().truncated_index {
            self.sender.forget_sent();
        }
        self.sender.checkpointed(context);
        self.backups.checkpointed(context);
    }
}
