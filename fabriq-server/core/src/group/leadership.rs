//! One term as a group's leader: who waits for which entry, and which reads wait for a majority.

use std::collections::VecDeque;

use fabriq_protocol::{GroupId, Micros, fault::Fault, reply::Reply, request::Request};
use raft::eraftpb::Entry;

use crate::{
    context::Context,
    event::{Sample, describe_group},
    mail::{Caller, Notice},
};

const READS_MAX: usize = 10_000;

/// What happens once an entry is applied.
pub(super) enum Completion {
    Nothing,
    Answer(Caller),
    /// With the id of a backup.
    Hold(Caller, u64),
}

struct Proposal {
    index: u64,
    proposed_at: Micros,
    completion: Completion,
}

struct WaitingRead {
    /// The round of heartbeats that begins after it arrived. Once a majority has answered that, it is known that no other
    /// node led when the read began.
    round: u64,
    caller: Caller,
    request: Request,
}

pub(super) struct Leadership {
    pub term: u64,
    /// All earlier entries are applied, the catalog is new enough, the disk works, and no hand-over is under way.
    pub is_serving: bool,
    /// When it won, or last tried to hand over.
    pub since: Micros,
    pub has_offered_hand_over: bool,
    /// The backup for which the group stands still, and until when at most.
    pub hold: Option<(u64, Micros)>,
    proposals: VecDeque<Proposal>,
    reads: VecDeque<WaitingRead>,
}

impl Leadership {
    pub fn new(term: u64, now: Micros) -> Self {
        Self {
            term,
            is_serving: false,
            since: now,
            has_offered_hand_over: false,
            hold: None,
            proposals: VecDeque::new(),
            reads: VecDeque::new(),
        }
    }

    pub fn proposed(&mut self, index: u64, completion: Completion, now: Micros) {
        self.proposals.push_back(Proposal { index, proposed_at: now, completion });
    }

    /// Answers whoever waits for an entry. If that is a backup, returns it instead.
    pub fn applied(&mut self, entry: &Entry, reply: Reply, context: &mut Context) -> Option<(Caller, u64)> {
        let is_its_own = |proposal: &mut Proposal| (self.term, proposal.index) == (entry.term, entry.index);
        let proposal = self.proposals.pop_front_if(is_its_own)?;
        context.notify(Notice::Sample(Sample::Commit(context.now.saturating_sub(proposal.proposed_at))));
        match proposal.completion {
            Completion::Nothing => {}
            Completion::Answer(caller) => context.answer(caller, reply),
            Completion::Hold(caller, backup) => return Some((caller, backup)),
        }
        None
    }

    pub fn add_read(&mut self, round: u64, caller: Caller, request: Request) -> Result<(), Fault> {
        if self.reads.len() == READS_MAX {
            return Err(Fault::elsewhere("too many reads are waiting for this leader"));
        }
        self.reads.push_back(WaitingRead { round, caller, request });
        Ok(())
    }

    /// The round that the latest read waits for.
    pub fn awaited_round(&self) -> Option<u64> {
        self.reads.back().map(|read| read.round)
    }

    /// The next read that this round, or an earlier one, was for.
    pub fn next_read(&mut self, round: u64) -> Option<(Caller, Request)> {
        self.reads.pop_front_if(|read| read.round <= round).map(|read| (read.caller, read.request))
    }

    /// Tells all who wait that they must ask again.
    pub fn end(self, group: GroupId, context: &mut Context) {
        let detail = format!("{} changed its leader", describe_group(group));
        for proposal in self.proposals {
            if let Completion::Answer(caller) | Completion::Hold(caller, _) = proposal.completion {
                context.answer(caller, Fault::interrupted(&detail));
            }
        }
        for read in self.reads {
            context.answer(read.caller, Fault::elsewhere(&detail));
        }
    }
}
