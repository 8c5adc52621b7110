//! What a node keeps while it leads a group: its proposals, and who waits for each.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;
use fabriq_protocol::{
    CATALOG, GroupId, Micros, NodeId, SECOND,
    codec::Record,
    fault::Fault,
    reply::{Redriven, Reply},
    request::Cursor,
};
use raft::eraftpb::Entry;

use super::{Node, chores::Agenda, drafts::Drafts, forwarding::Forwarding, reads::Reads, requests::Caller};
use crate::{
    QueueId,
    peer::Delivered,
    replica::{Replica, Stamp},
    shard::Outcome,
};

/// Consumers cannot renew while a shard has no leader, so a new one expires nothing for this long.
const RENEWAL_GRACE: Micros = 2 * SECOND;

/// Who waits for a proposal.
pub(super) enum Asker {
    Call(Caller),
    Redrive(Caller, Option<Cursor>),
    /// A job of [`super::supply::Supply`].
    Fetch(u64),
    Forward {
        node: NodeId,
        from: GroupId,
    },
    /// With the id of a backup.
    Hold(Caller, u64),
    Chore,
    Nobody,
}

/// What proposals will do to a queue once they are applied.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Pending {
    pub messages: u64,
    pub bytes: u64,
    /// Those of the messages that are sure to be ready at once.
    pub ready: u64,
    /// Messages that leases will take.
    pub claimed: u64,
}

impl Pending {
    fn combine(&mut self, other: Pending, operation: fn(u64, u64) -> u64) {
        self.messages = operation(self.messages, other.messages);
        self.bytes = operation(self.bytes, other.bytes);
        self.ready = operation(self.ready, other.ready);
        self.claimed = operation(self.claimed, other.claimed);
    }
}

struct Proposal {
    index: u64,
    bytes: usize,
    asker: Asker,
    effects: Vec<(QueueId, Pending)>,
}

pub(super) struct Lead {
    pub term: u64,
    /// All earlier entries are applied, the catalog is new enough, and no hand-over is under way.
    pub serving: bool,
    /// When it won, or last tried to hand over.
    pub since: Micros,
    proposals: VecDeque<Proposal>,
    pub proposed_bytes: usize,
    pending: BTreeMap<QueueId, Pending>,
    /// The shard's time, and the monotonic time at which it was read.
    time: Option<(Micros, Micros)>,
    pub expires_from: Micros,
    /// Callers that wait for the shard to reach a catalog version.
    pub fences: Vec<(u64, Caller)>,
    /// Queues whose next timer may have moved.
    pub unscheduled: BTreeSet<QueueId>,
    pub agenda: Agenda,
    pub forwarding: Forwarding,
    pub drafts: Drafts,
    pub reads: Reads,
    /// The backup for which the group stands still, and until when at most.
    pub hold: Option<(u64, Micros)>,
}

impl Lead {
    /// Whether it may propose. A message may have deposed the replica earlier in this turn.
    pub fn is_current(&self, replica: &Replica) -> bool {
        replica.is_leader() && replica.term() == self.term && !replica.is_handing_over() && self.hold.is_none()
    }

    pub fn pending(&self, queue: QueueId) -> Pending {
        self.pending.get(&queue).copied().unwrap_or_default()
    }
}

impl Node {
    pub(super) fn lead(&mut self, group: GroupId) -> &mut Lead {
        self.leads.get_mut(&group).expect("the node leads this group")
    }

    /// Whether this node may answer for the group and propose to it, at this very moment.
    pub(super) fn serves(&self, group: GroupId) -> bool {
        self.leads.get(&group).is_some_and(|lead| lead.serving && lead.is_current(&self.replicas[&group]))
    }

    /// Follows the replica's role.
    pub(super) fn review_lead(&mut self, group: GroupId) {
        let (replica, now) = (&self.replicas[&group], self.now());
        let term = replica.is_leader().then(|| replica.term());
        let has_caught_up = replica.applied().term == replica.term() && !replica.is_handing_over();
        if self.leads.get(&group).map(|lead| lead.term) != term {
            self.end_lead(group);
            let Some(term) = term else { return };
            self.counters.elections += 1;
            self.correct_totals(group, u64::wrapping_sub);
            let lead = Lead {
                term,
                serving: false,
                since: now,
                proposals: VecDeque::new(),
                proposed_bytes: 0,
                pending: BTreeMap::new(),
                time: None,
                expires_from: 0,
                fences: Vec::new(),
                unscheduled: BTreeSet::new(),
                agenda: Agenda::default(),
                forwarding: Forwarding::default(),
                drafts: Drafts::default(),
                reads: Reads::default(),
                hold: None,
            };
            self.leads.insert(group, lead);
        }
        let Some(lead) = self.leads.get_mut(&group) else { return };
        let shard = self.shards.get(&group);
        let needed_version = shard.map_or(0, |shard| shard.meta.catalog_version).max(1);
        let serving = has_caught_up && self.catalog.roster.version >= needed_version;
        if serving != std::mem::replace(&mut lead.serving, serving) {
            self.peers.report_due = true;
            self.touched.extend(shard.iter().flat_map(|shard| shard.queues.holding()));
        }
    }

    pub(super) fn end_hold(&mut self, group: GroupId) {
        let expires_from = self.now() + RENEWAL_GRACE;
        let lead = self.lead(group);
        (lead.hold, lead.expires_from) = (None, expires_from);
        self.touched.extend(self.shards.get(&group).iter().flat_map(|shard| shard.queues.holding()));
    }

    pub(super) fn end_lead(&mut self, group: GroupId) {
        let Some(mut lead) = self.leads.remove(&group) else { return };
        self.correct_totals(group, u64::wrapping_add);
        self.peers.report_due = true;
        self.touched.extend(self.shards.get(&group).iter().flat_map(|shard| shard.queues.holding()));
        let fault = Fault::interrupted(format!("{} changed its leader", describe(group)));
        for proposal in lead.proposals {
            match proposal.asker {
                Asker::Call(caller) | Asker::Redrive(caller, _) | Asker::Hold(caller, _) => {
                    self.answer(caller, fault.clone())
                }
                Asker::Fetch(job) => self.fetch_interrupted(job),
                Asker::Forward { .. } | Asker::Chore | Asker::Nobody => {}
            }
        }
        while let Some((caller, _)) = lead.reads.pop_through(u64::MAX) {
            self.answer(caller, Fault::elsewhere(fault.detail.clone()));
        }
        for (_, caller) in lead.fences {
            self.answer(caller, fault.clone());
        }
    }

    /// The time on a shard that this node leads. It follows the cluster's clock, but never goes back or stands still.
    pub(super) fn shard_time(&mut self, group: GroupId) -> Micros {
        let (now, clock) = (self.now(), self.clock.cluster());
        let stored = self.shards.get(&group).map_or(0, |shard| shard.meta.now);
        let lead = self.lead(group);
        let carried = lead.time.map(|(time, at)| time + (now - at));
        if carried.is_none_or(|carried| clock > carried + RENEWAL_GRACE) {
            lead.expires_from = now + RENEWAL_GRACE;
        }
        let time = clock.max(carried.unwrap_or(stored));
        lead.time = Some((time, now));
        time
    }

    /// Appends to the log of a group that this node [serves](Self::serves).
    pub(super) fn propose(
        &mut self,
        group: GroupId,
        record: &impl Record,
        asker: Asker,
        effects: Vec<(QueueId, Pending)>,
    ) {
        let stamp = Stamp { time: self.shard_time(group), catalog_version: self.catalog.roster.version };
        self.append(group, stamp.before(record), asker, effects);
    }

    pub(super) fn append(&mut self, group: GroupId, data: Bytes, asker: Asker, effects: Vec<(QueueId, Pending)>) {
        let bytes = data.len();
        let index = self.replica(group).propose(data);
        let lead = self.leads.get_mut(&group).expect("the node leads this group");
        for &(queue, effect) in &effects {
            lead.pending.entry(queue).or_default().combine(effect, u64::wrapping_add);
            if effect.ready > 0 {
                // A waiting consumer's lease then follows the push into the log, and both commit in one round.
                self.touched.insert(queue);
            }
        }
        lead.proposed_bytes += bytes;
        lead.agenda.in_flight += usize::from(matches!(asker, Asker::Chore));
        lead.proposals.push_back(Proposal { index, bytes, asker, effects });
    }

    /// Gives an applied entry's outcome to whoever waits for it.
    pub(super) fn conclude(&mut self, group: GroupId, entry: &Entry, outcome: Outcome) {
        let Some(lead) = self.leads.get_mut(&group).filter(|lead| lead.term == entry.term) else { return };
        let Some(proposal) = lead.proposals.pop_front_if(|proposal| proposal.index == entry.index) else { return };
        lead.proposed_bytes -= proposal.bytes;
        for (queue, effect) in proposal.effects {
            let pending = lead.pending.entry(queue).or_default();
            pending.combine(effect, u64::wrapping_sub);
            if *pending == Pending::default() {
                lead.pending.remove(&queue);
            }
            self.touched.insert(queue);
        }
        match (proposal.asker, outcome) {
            (Asker::Call(caller), Outcome::Reply(reply)) => self.answer(caller, reply),
            (Asker::Redrive(caller, cursor), Outcome::Reply(Reply::Redriven(redriven))) => {
                self.answer(caller, Redriven { cursor, ..redriven });
            }
            (Asker::Fetch(job), Outcome::Granted(granted)) => self.fetch_granted(job, group, granted),
            (Asker::Forward { node, from }, Outcome::Arrived(expected)) => {
                self.send(node, Delivered { from, to: group, expected })
            }
            (Asker::Hold(caller, backup), _) => self.held(caller, group, backup),
            (Asker::Chore, _) => lead.agenda.chore_done(),
            _ => {}
        }
    }
}

pub(super) fn describe(group: GroupId) -> String {
    if group == CATALOG { "the catalog".to_owned() } else { format!("shard {group}") }
}
