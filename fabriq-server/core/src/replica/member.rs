//! One member of one Raft group: drives the `raft` crate and keeps its log. It knows nothing of what entries mean.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use fabriq_protocol::{CATALOG, GroupId, NodeId, archived, codec::Record, records};
use protobuf::Message as _;
use raft::{
    ProgressState, RawNode, StateRole,
    eraftpb::{ConfChangeV2, Entry, EntryType, HardState, Message, MessageType},
};

use super::log::{Applied, Log};
use crate::{
    peer::RaftMessage,
    planted::{self, Bug},
    store::{
        Space, Store,
        keys::{self, Home, LOG, STATE, TableId},
        wait_for,
    },
};

/// A leader that has heard from no majority in this many ticks steps down.
const QUORUM_TICKS: usize = 8;
/// What one message to a follower carries, unless a single entry is larger.
const APPEND_BYTES: usize = 256 << 10;

records! { 122 => StoredHardState }

archived! {
    /// What a node must never forget about a group, even after its replica is gone.
    #[derive(Default)]
    pub struct StoredHardState {
        term: u64,
        vote: NodeId,
        commit: u64,
        /// Of the replica's data, or zero while it has none.
        generation: u32,
        /// The last generation handed out, and whether a snapshot may have left rows in it.
        last_generation: u32,
        staging: bool,
        /// The replica was dropped at this index. An older snapshot would bring back a voter that lost its log.
        evicted_at: u64,
    }
}

/// Messages that may leave once a write is durable.
struct Held {
    write: u64,
    ready: u64,
    messages: Vec<Message>,
}

pub(crate) struct Replica {
    pub(super) raw: RawNode<Log>,
    hard_state: StoredHardState,
    held: VecDeque<Held>,
    /// The write that holds the current term and vote, until it is durable.
    vote_write: Option<u64>,
    /// Every replica has the log up to here, as far as this one knows.
    floor: u64,
    /// The commit index a tick ago. A follower that has it has caught up.
    pub(super) recent_commit: u64,
    /// The size of the proposals that followers have not been offered yet, if there are any.
    unsent: Option<usize>,
    /// The latest round of [`Self::confirm_lead`] that a majority has answered.
    confirmed_round: u64,
    last_round: u64,
    /// The last entry that changed the members, since the replica was opened.
    changed_at: u64,
    /// On a leader, the commit index and the floor that each follower last said it knew.
    informed: BTreeMap<NodeId, (u64, u64)>,
    outgoing: Vec<Message>,
}

impl Replica {
    /// Opens the replica, which is blank if this node has no data for the group. It waits for the disk.
    pub fn open(store: &Store, id: NodeId, group: GroupId) -> Self {
        let hard_state: StoredHardState = wait_for(store, store.record(&keys::replica(group))).unwrap_or_default();
        let space = Space { store: store.clone(), home: Home { group, generation: hard_state.generation } };
        let applied = wait_for(store, store.record(&space.home.single(TableId::Applied))).unwrap_or_default();
        Self::new(id, hard_state, Log::open(space, applied))
    }

    fn new(id: NodeId, hard_state: StoredHardState, mut log: Log) -> Self {
        let group = log.space.home.group;
        let commit = hard_state.commit.max(log.applied.index);
        if commit > log.last() {
            log.space.store.disk().damaged(&format!("group {group} has lost committed entries"));
        }
        log.initial = HardState { term: hard_state.term, vote: hard_state.vote, commit, ..HardState::default() };
        let config = raft::Config {
            id,
            applied: log.applied.index,
            heartbeat_tick: 1,
            election_tick: QUORUM_TICKS,
            pre_vote: true,
            check_quorum: true,
            max_size_per_msg: APPEND_BYTES as u64,
            max_inflight_msgs: 16,
            max_committed_size_per_ready: 4 << 20,
            // A shard's followers are in no hurry to apply: the next append or heartbeat tells them.
            skip_bcast_commit: group != CATALOG,
            ..raft::Config::default()
        };
        let raw =
            RawNode::new(&config, log, &slog::Logger::root(slog::Discard, slog::o!())).expect("the config is valid");
        let mut replica = Self {
            raw,
            hard_state,
            held: VecDeque::new(),
            vote_write: None,
            floor: 0,
            recent_commit: commit,
            unsent: None,
            confirmed_round: 0,
            last_round: 0,
            changed_at: 0,
            informed: BTreeMap::new(),
            outgoing: Vec::new(),
        };
        replica.abandon_staging();
        replica
    }

    /// Where this node's copy of a group is, if it has one.
    pub fn home(store: &Store, group: GroupId) -> Option<Home> {
        let StoredHardState { generation, .. } = wait_for(store, store.record(&keys::replica(group)))?;
        (generation > 0).then_some(Home { group, generation })
    }

    /// Writes the first state of a group whose only voter is this node. The log starts truncated, so that every
    /// newcomer begins with a snapshot.
    pub fn found(store: &Store, id: NodeId, group: GroupId, (term, index): (u64, u64)) {
        let hard_state =
            StoredHardState { term, commit: index, generation: 1, last_generation: 1, ..StoredHardState::default() };
        let applied = Applied {
            index,
            term,
            truncated_index: index,
            truncated_term: term,
            voters: vec![id],
            ..Applied::default()
        };
        store.put(keys::replica(group), hard_state.encode());
        store.put(Home { group, generation: 1 }.single(TableId::Applied), applied.encode());
    }

    pub fn log(&self) -> &Log {
        self.raw.store()
    }

    pub fn log_mut(&mut self) -> &mut Log {
        self.raw.mut_store()
    }

    pub fn applied(&self) -> &Applied {
        &self.log().applied
    }

    fn store(&self) -> &Store {
        &self.log().space.store
    }

    fn group(&self) -> GroupId {
        self.log().space.home.group
    }

    pub fn is_blank(&self) -> bool {
        self.hard_state.generation == 0
    }

    pub fn is_leader(&self) -> bool {
        self.raw.raft.state == StateRole::Leader
    }

    /// Whether it has passed the pre-vote, and waits for votes.
    pub fn is_candidate(&self) -> bool {
        self.raw.raft.state == StateRole::Candidate
    }

    /// The leader that it believes in. While there is one, it votes for no other.
    pub fn leader(&self) -> Option<NodeId> {
        Some(self.raw.raft.leader_id).filter(|leader| *leader != raft::INVALID_ID)
    }

    pub fn is_voter(&self) -> bool {
        self.raw.raft.promotable()
    }

    pub fn is_handing_over(&self) -> bool {
        self.raw.raft.lead_transferee.is_some()
    }

    fn is_sole_voter(&self) -> bool {
        self.applied().voters == [self.raw.raft.id] && self.applied().voters_outgoing.is_empty()
    }

    pub fn term(&self) -> u64 {
        self.raw.raft.term
    }

    pub fn floor(&self) -> u64 {
        if self.is_leader() { self.floor_of(|_, _| true) } else { self.floor }
    }

    /// The index that the next proposal gets.
    pub fn next_index(&self) -> u64 {
        self.raw.raft.raft_log.last_index() + 1
    }

    /// On a leader, the floor of itself and the followers that `counts` picks. It is told if one is beyond the log.
    pub fn floor_of(&self, counts: impl Fn(NodeId, bool) -> bool) -> u64 {
        let counted = self.raw.raft.prs().iter().filter(|(node, progress)| {
            let is_beyond = progress.matched.max(progress.next_idx - 1) < self.applied().truncated_index;
            **node == self.raw.raft.id || counts(**node, is_beyond)
        });
        counted.map(|(_, progress)| progress.matched).min().unwrap_or(0)
    }

    /// On a leader, whether another member is known to have the log up to here on its disk.
    pub fn has_reached(&self, node: NodeId, index: u64) -> bool {
        node != self.raw.raft.id
            && self.is_leader()
            && self.raw.raft.prs().get(node).is_some_and(|progress| progress.matched >= index)
    }

    fn save_hard_state(&self) {
        self.store().put(keys::replica(self.group()), self.hard_state.encode());
    }

    /// Has a leader send its heartbeats, and check that a majority answers them. Nothing else counts Raft's ticks.
    ///
    /// A member that `is_vouched_for` counts as having answered.
    pub fn tick_leader(&mut self, is_vouched_for: impl Fn(NodeId) -> bool) {
        self.recent_commit = self.raw.raft.raft_log.committed;
        let checks_quorum = self.raw.raft.election_elapsed + 1 >= QUORUM_TICKS;
        for (&node, progress) in self.raw.raft.mut_prs().iter_mut() {
            progress.recent_active |= checks_quorum && is_vouched_for(node);
        }
        self.raw.tick();
    }

    /// On a leader, whether the followers that count have its whole log, and know all that it could tell them.
    pub fn has_informed(&self, counts: impl Fn(NodeId) -> bool) -> bool {
        let last = self.raw.raft.raft_log.last_index();
        let latest = (last, self.floor());
        let is_informed = |node| node == self.raw.raft.id || !counts(node) || self.informed.get(&node) == Some(&latest);
        self.applied().index == last && self.applied().members().all(is_informed)
    }

    /// On a leader, whether the members are in the middle of a change, or a voter that counts has not heard of its end.
    pub fn is_changing(&self, counts: impl Fn(NodeId) -> bool) -> bool {
        let has_heard = |&node: &NodeId| {
            let progress = self.raw.raft.prs().get(node);
            node == self.raw.raft.id
                || !counts(node)
                || progress.is_some_and(|it| it.committed_index >= self.changed_at)
        };
        !self.applied().voters_outgoing.is_empty() || !self.applied().voters.iter().all(has_heard)
    }

    /// Notes that a follower may have forgotten what it was told.
    pub fn doubt(&mut self, node: NodeId) {
        self.informed.remove(&node);
    }

    /// On a leader, how many entries each follower lacks.
    pub fn lags(&self) -> impl Iterator<Item = (NodeId, u64)> {
        let followers = self.applied().members().filter(|&node| node != self.raw.raft.id);
        let last = self.raw.raft.raft_log.last_index();
        followers.filter_map(move |node| Some((node, last - self.raw.raft.prs().get(node)?.matched)))
    }

    /// Becomes a follower of nobody, and so free to vote.
    pub fn forget_leader(&mut self) {
        self.raw.raft.become_follower(self.term(), raft::INVALID_ID);
    }

    /// Stands for election, and returns whether it could.
    pub fn campaign(&mut self) -> bool {
        // Raft insists that a node which wins at once has no write in flight.
        let must_wait = self.is_installing() || self.is_sole_voter() && (!self.held.is_empty() || self.raw.has_ready());
        !must_wait && self.raw.campaign().is_ok()
    }

    /// Whether a candidate's log ends before this replica's.
    pub fn is_ahead_of(&self, request: &RaftMessage) -> bool {
        !self.raw.raft.raft_log.is_up_to_date(request.index, request.log_term)
    }

    pub fn step(&mut self, from: NodeId, message: RaftMessage) {
        if message.is_from_leader() && message.term >= self.term() {
            self.floor = message.floor;
        }
        if message.message_type() == Some(MessageType::MsgHeartbeatResponse) && message.term == self.term() {
            self.informed.insert(from, (message.commit, message.floor));
        } else {
            self.doubt(from);
        }
        let Some(mut message) = message.into_raft(from, self.raw.raft.id) else { return };
        match message.msg_type {
            // Having no log, it would vote for anyone, however far behind.
            MessageType::MsgRequestVote | MessageType::MsgRequestPreVote if self.is_blank() => return,
            MessageType::MsgTimeoutNow if self.is_installing() => return,
            // Sent before this replica was dropped.
            MessageType::MsgHeartbeat if message.commit > self.raw.raft.raft_log.last_index() => message.commit = 0,
            MessageType::MsgAppendResponse if message.reject && message.reject_hint == 0 => {
                self.restart_follower(&message)
            }
            _ => {}
        }
        // An error means a message from a non-member, which is to be ignored.
        let _ = self.raw.step(message);
        if let Some(progress) = self.raw.raft.mut_prs().get_mut(from) {
            // raft 0.7 can probe below what a follower is known to have, and then never recovers.
            progress.next_idx = progress.next_idx.max(progress.matched + 1);
        }
    }

    /// A learner that was dropped and added again may have thrown away a log that the leader still counts on.
    fn restart_follower(&mut self, rejection: &Message) {
        let is_learner = rejection.term == self.term() && self.applied().learners.contains(&rejection.from);
        if let Some(progress) = self.raw.raft.mut_prs().get_mut(rejection.from)
            && is_learner
            && (1..=rejection.index).contains(&progress.matched)
        {
            progress.matched = 0;
            progress.become_probe();
        }
    }

    /// Returns the entry's index. The caller has checked that this replica leads and is not handing over.
    pub fn propose(&mut self, data: Bytes) -> u64 {
        assert!(self.is_leader() && !self.is_handing_over(), "only a leader takes proposals");
        if self.unsent.is_some_and(|bytes| bytes + data.len() > APPEND_BYTES) {
            self.replicate();
        }
        *self.unsent.get_or_insert(0) += data.len();
        assert!(self.raw.raft.append_entry(&mut [Entry { data, ..Entry::default() }]), "Raft has no limit of its own");
        self.raw.raft.raft_log.last_index()
    }

    /// A turn's proposals share a message, where Raft by itself would send each alone.
    fn replicate(&mut self) {
        if self.unsent.take().is_some() && self.is_leader() {
            self.raw.raft.bcast_append();
        }
    }

    /// The round that will prove that this replica still led at this moment.
    pub fn next_round(&self) -> u64 {
        self.last_round + 1
    }

    /// Begins a round of heartbeats, which needs no disk. The replica must have committed an entry in its term.
    pub fn confirm_lead(&mut self) {
        self.last_round += 1;
        self.raw.read_index(self.last_round.to_le_bytes().into());
    }

    pub fn confirmed_round(&self) -> u64 {
        self.confirmed_round
    }

    /// Sends followers the entries that were read for them.
    pub fn send_loaded(&mut self, entries: Vec<Entry>) {
        if self.is_leader() {
            self.log_mut().set_loaded(entries);
            self.raw.raft.bcast_append();
        }
    }

    pub fn take_outgoing(&mut self) -> Vec<Message> {
        std::mem::take(&mut self.outgoing)
    }

    pub fn awaits_write(&self) -> bool {
        !self.held.is_empty() || self.vote_write.is_some()
    }

    pub fn has_work(&self) -> bool {
        !self.outgoing.is_empty() || self.raw.has_ready()
    }

    /// Stores what Raft has to store, and returns the entries to apply. `None` means that nothing has happened.
    pub fn advance(&mut self) -> Option<Vec<Entry>> {
        self.replicate();
        let mut ready = self.raw.has_ready().then(|| self.raw.ready())?;
        let store = self.store().clone();
        if let Some(round) = ready.read_states().last().and_then(|read| read.request_ctx.first_chunk()) {
            self.confirmed_round = u64::from_le_bytes(*round);
        }
        let entries = ready.take_entries();
        // Without its commit index, a restart could stand for election two configurations behind.
        let mut must_save = entries.iter().any(|entry| entry.entry_type != EntryType::EntryNormal);
        self.log_mut().append(entries);
        let state = self.raw.raft.hard_state();
        if (state.term, state.vote) != (self.hard_state.term, self.hard_state.vote) {
            self.vote_write = Some(store.sync());
            must_save = true;
        }
        if must_save {
            self.hard_state =
                StoredHardState { term: state.term, vote: state.vote, commit: state.commit, ..self.hard_state };
            self.save_hard_state();
        }
        let mut write = if ready.must_sync() { Some(store.sync()) } else { self.held.back().map(|held| held.write) };
        if planted::is(Bug::ConfirmBeforeSync) {
            write = None;
            self.vote_write = None;
        }
        // A leader replicates while it writes. A heartbeat's answer promises nothing, so a slow disk deposes nobody.
        let mut messages = ready.take_persisted_messages();
        self.outgoing.extend(messages.extract_if(.., |message| message.msg_type == MessageType::MsgHeartbeatResponse));
        if self.vote_write.is_some() { &mut messages } else { &mut self.outgoing }.extend(ready.take_messages());
        let number = ready.number();
        let committed = ready.take_committed_entries();
        self.raw.advance_append_async(ready);
        match write {
            Some(write) => self.held.push_back(Held { write, ready: number, messages }),
            None => {
                self.persisted(number);
                self.outgoing.extend(messages);
            }
        }
        Some(committed)
    }

    pub fn written(&mut self, write: u64) {
        self.vote_write = self.vote_write.filter(|vote_write| *vote_write > write);
        let mut ready = None;
        while let Some(held) = self.held.pop_front_if(|held| held.write <= write) {
            ready = Some(held.ready);
            self.outgoing.extend(held.messages);
        }
        if let Some(ready) = ready {
            self.persisted(ready);
        }
    }

    fn persisted(&mut self, ready: u64) {
        self.raw.on_persist_ready(ready);
        if self.is_installing() && self.raw.raft.raft_log.persisted >= self.applied().index {
            self.raw.advance_apply_to(self.applied().index);
        }
    }

    /// Raft counts a snapshot as applied only once it is durable, and cannot stand for election until then.
    fn is_installing(&self) -> bool {
        self.raw.raft.raft_log.applied < self.applied().index
    }

    /// Notes that an entry is applied, and carries it out if it changes the members.
    pub fn mark_applied(&mut self, entry: &Entry) {
        if entry.entry_type != EntryType::EntryNormal {
            let change = ConfChangeV2::parse_from_bytes(&entry.data).expect("a leader wrote it");
            let conf = self.raw.apply_conf_change(&change).expect("a leader checked it");
            self.log_mut().applied.set_conf_state(conf);
            self.changed_at = entry.index;
            // A leaver may win an election during a joint change, and raft would let it lead on for ever.
            if self.is_leader() && !self.raw.raft.promotable() {
                self.forget_leader();
            }
        }
        let applied = &mut self.log_mut().applied;
        applied.index = entry.index;
        applied.term = entry.term;
        self.raw.advance_apply_to(entry.index);
    }

    pub fn is_awaiting_snapshot(&self, node: NodeId) -> bool {
        self.is_leader()
            && self.raw.raft.prs().get(node).is_some_and(|progress| progress.state == ProgressState::Snapshot)
    }

    /// On a leader, whether a member has none of the log that is still kept.
    pub fn needs_snapshot(&self, node: NodeId) -> bool {
        let progress = self.raw.raft.prs().get(node).filter(|_| self.is_leader());
        progress.is_some_and(|progress| {
            progress.state == ProgressState::Snapshot || progress.next_idx <= self.applied().truncated_index
        })
    }

    pub fn end_snapshot(&mut self, to: NodeId, success: bool) {
        self.raw
            .report_snapshot(to, if success { raft::SnapshotStatus::Finish } else { raft::SnapshotStatus::Failure });
    }

    /// Makes room for a snapshot beside the replica's data, which goes on being used until the snapshot is whole.
    pub fn begin_staging(&mut self) -> Home {
        self.abandon_staging();
        self.hard_state.last_generation += 1;
        self.hard_state.staging = true;
        self.save_hard_state();
        self.staging_home()
    }

    fn staging_home(&self) -> Home {
        Home { group: self.group(), generation: self.hard_state.last_generation }
    }

    pub fn abandon_staging(&mut self) {
        if std::mem::take(&mut self.hard_state.staging) {
            self.discard(self.hard_state.last_generation);
            self.save_hard_state();
        }
    }

    fn discard(&self, generation: u32) {
        for space in [LOG, STATE].into_iter().filter(|_| generation > 0) {
            self.store().abandon(Home::span(self.group(), generation..generation + 1, space));
        }
    }

    /// Offers the staged snapshot to Raft, and switches to it if Raft wants it. No `Ready` may be pending.
    pub fn install(&mut self, from: NodeId, term: u64, mut applied: Applied) -> bool {
        let space = Space { store: self.store().clone(), home: self.staging_home() };
        if applied.index >= self.hard_state.evicted_at {
            let mut message =
                Message { msg_type: MessageType::MsgSnapshot, from, to: self.raw.raft.id, term, ..Message::default() };
            message.set_snapshot(applied.snapshot());
            let _ = self.raw.step(message);
        }
        if self.raw.snap().is_none() {
            self.abandon_staging();
            return false;
        }
        self.discard(self.hard_state.generation);
        self.hard_state = StoredHardState {
            generation: space.home.generation,
            staging: false,
            commit: applied.index,
            ..self.hard_state
        };
        self.save_hard_state();
        applied.truncated_index = applied.index;
        applied.truncated_term = applied.term;
        *self.log_mut() = Log::new(space, applied);
        self.log().save_applied();
        let committed = self.advance();
        assert!(committed.is_some_and(|entries| entries.is_empty()), "nothing follows a snapshot yet");
        true
    }

    /// Whether a committed entry that leaves this node out is at least as late as anything it has acknowledged.
    pub fn is_superseded_by(&self, term: u64, index: u64) -> bool {
        let log = &self.raw.raft.raft_log;
        (term, index) >= (log.last_term(), log.last_index())
    }

    /// Deletes the replica's data, and keeps its vote. It is blank from then on.
    pub fn evict(&mut self, index: u64) {
        self.abandon_staging();
        self.discard(self.hard_state.generation);
        let evicted_at = index.max(self.hard_state.evicted_at);
        self.hard_state = StoredHardState { generation: 0, commit: 0, evicted_at, ..self.hard_state };
        self.save_hard_state();
        let space = Space { store: self.store().clone(), home: Home { group: self.group(), generation: 0 } };
        *self = Self::new(self.raw.raft.id, self.hard_state.clone(), Log::new(space, Applied::default()));
    }
}
