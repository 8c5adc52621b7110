//! When a follower stops believing in its leader, and when it stands for election.
//!
//! While the leader's node sends heartbeats and says that it leads the group, no timer runs. When that node is lost,
//! the voter that the placement ranks first stands at once. Time-outs are for all else, such as a start or a stalled disk.

use fabriq_protocol::{GroupId, NodeId, reply::Leader};
use raft::eraftpb::MessageType;

use crate::{context::Context, event::Vacancy, peer::RaftMessage, replica::Replica};

/// How many ticks a leader may be silent, unless its node speaks for it.
const LEADER_TICKS: u32 = 8;
/// How long a first pre-vote and a first vote may take. Each doubles twice, for slow links and slow disks.
const PRE_VOTE_TICKS: u32 = 2;
const VOTE_TICKS: u32 = 4;
/// Each voter waits this much longer than the one before it, so that votes seldom split.
const PRIORITY_TICKS: u32 = 2;
const DRAINING_PLACES: u32 = 4;

pub(super) struct Election {
    group: GroupId,
    term: u64,
    ticks: u32,
    /// After this many ticks, the first voter stands.
    patience: u32,
    attempts: u32,
    vacancy: Vacancy,
    /// A pre-vote that came while this replica still believed in its leader. Raft ignores it, and the candidate may
    /// only have noticed the loss a moment sooner.
    early_request: Option<(NodeId, RaftMessage)>,
}

impl Election {
    pub fn new(group: GroupId, replica: &Replica) -> Self {
        let is_alone = replica.applied().voters.len() == 1;
        Self {
            group,
            term: replica.term(),
            ticks: 0,
            patience: if is_alone { 0 } else { LEADER_TICKS },
            attempts: 0,
            vacancy: Vacancy::NoLeader,
            early_request: None,
        }
    }

    /// Why this replica stood. The next election starts afresh.
    pub fn won(&mut self) -> Vacancy {
        self.wait(LEADER_TICKS);
        self.attempts = 0;
        std::mem::take(&mut self.vacancy)
    }

    fn wait(&mut self, ticks: u32) {
        self.ticks = 0;
        self.patience = ticks;
    }

    /// Gives a message to the replica, and takes note of what it means for an election.
    pub fn step(&mut self, replica: &mut Replica, from: NodeId, message: RaftMessage, context: &Context) {
        let is_from_leader = message.is_from_leader();
        let mut must_stand = false;
        match message.message_type() {
            Some(MessageType::MsgRequestPreVote) if replica.leader().is_some() => {
                self.early_request = Some((from, message.clone()));
            }
            // The candidate cannot win this replica's vote, so waiting for it would only lose time.
            Some(MessageType::MsgRequestPreVote) => must_stand = self.patience == 0 && replica.is_ahead_of(&message),
            Some(MessageType::MsgTimeoutNow) => self.vacancy = Vacancy::HandedOver(from),
            _ => {}
        }
        replica.step(from, message);
        if is_from_leader && replica.leader() == Some(from) {
            self.heard(replica);
        } else if self.term != replica.term() {
            self.term = replica.term();
            let backoff = self.attempts.saturating_sub(1).min(2);
            self.wait(if replica.is_candidate() { VOTE_TICKS << backoff } else { LEADER_TICKS });
        } else if must_stand {
            self.stand(replica, context);
        }
    }

    /// Notes a sign of life from the replica's leader.
    pub fn heard(&mut self, replica: &Replica) {
        self.term = replica.term();
        self.wait(LEADER_TICKS);
        self.attempts = 0;
        self.vacancy = Vacancy::NoLeader;
        self.early_request = None;
    }

    pub fn node_lost(&mut self, replica: &mut Replica, node: NodeId, context: &Context) {
        if replica.leader() == Some(node) {
            self.vacate(replica, Vacancy::LeaderLost(node), context);
        }
    }

    fn vacate(&mut self, replica: &mut Replica, vacancy: Vacancy, context: &Context) {
        replica.forget_leader();
        self.vacancy = vacancy;
        self.wait(0);
        if let Some((from, request)) = self.early_request.take() {
            self.step(replica, from, request, context);
        } else if self.priority(context) == 0 {
            self.stand(replica, context);
        }
    }

    /// The tick of a replica that does not lead. Returns whether it needs another.
    pub fn tick(&mut self, replica: &mut Replica, context: &mut Context) -> bool {
        let Some(leader) = replica.leader() else {
            self.ticks += 1;
            let jitter = if self.attempts > 0 { context.rng().u32(..2) } else { 0 };
            if self.ticks > self.patience + PRIORITY_TICKS * self.priority(context) + jitter {
                self.stand(replica, context);
            }
            return can_win(replica, context);
        };
        if context.view.leaders.get(&self.group) == Some(&Leader { node: leader, term: replica.term() }) {
            self.ticks = 0;
            return false;
        }
        self.ticks += 1;
        if self.ticks > LEADER_TICKS {
            self.vacate(replica, Vacancy::LeaderSilent(leader), context);
        }
        true
    }

    /// How many live voters the placement prefers to this one.
    fn priority(&self, context: &Context) -> u32 {
        let preferred = context.metadata.placement(self.group).iter().take_while(|&&node| node != context.id());
        let is_willing = |node: NodeId| {
            context.view.is_alive(node) && !context.view.is_draining(node) && self.vacancy != Vacancy::LeaderLost(node)
        };
        let draining_places = if context.view.is_draining(context.id()) { DRAINING_PLACES } else { 0 };
        preferred.filter(|&&node| is_willing(node)).count() as u32 + draining_places
    }

    fn stand(&mut self, replica: &mut Replica, context: &Context) {
        if can_win(replica, context) && !context.is_disk_stalled() && replica.campaign() {
            self.wait(PRE_VOTE_TICKS << self.attempts.min(2));
            self.attempts += 1;
        }
    }
}

fn can_win(replica: &Replica, context: &Context) -> bool {
    replica.is_voter() && replica.applied().has_majority(|node| context.view.is_alive(node))
}
