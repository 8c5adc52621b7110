//! A leader's entries that are not yet applied: what they will do to each queue, and what follows from each.

use std::collections::{BTreeMap, VecDeque};

use fabriq_protocol::{GroupId, NodeId, reply::Cut};

use crate::{QueueId, context::Load, mail::Caller, peer::Size, state::partitions::PartitionId};

/// What happens once an entry is applied.
pub(super) enum Completion {
    Nothing,
    Answer(Caller),
    /// The entry has the caller's settlements up to here.
    Settled(Caller, Option<Cut>),
    /// A job of the dispatcher.
    Lease {
        job: u64,
        home: NodeId,
    },
    Forward {
        node: NodeId,
        from: GroupId,
    },
    Maintenance,
    /// A step of the feed with this id.
    Feed(PartitionId, u64),
}

impl Completion {
    pub fn caller(&self) -> Option<Caller> {
        match *self {
            Self::Answer(caller) | Self::Settled(caller, _) => Some(caller),
            _ => None,
        }
    }
}

/// What entries will do to a queue once they are applied.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Effect {
    pub added: Size,
    /// How many messages are expected to become ready. A lease that counts on them may get fewer.
    pub ready: u64,
    /// Messages that leases will take.
    pub reserved: u64,
}

#[derive(Default)]
pub(super) struct Effects {
    pub queues: BTreeMap<QueueId, Effect>,
    /// About how many steps applying it will take.
    pub steps: usize,
    /// By topic, how many messages every filter turned away.
    pub unmatched: Vec<(u32, u64)>,
}

struct Proposal {
    index: u64,
    bytes: usize,
    completion: Completion,
    effects: Effects,
}

#[derive(Default)]
pub(super) struct Proposals {
    proposals: VecDeque<Proposal>,
    pending: BTreeMap<QueueId, Effect>,
}

impl Proposals {
    pub fn pending(&self, queue: QueueId) -> Effect {
        self.pending.get(&queue).copied().unwrap_or_default()
    }

    pub fn add(&mut self, index: u64, bytes: usize, completion: Completion, effects: Effects, load: &mut Load) {
        for (&queue, effect) in &effects.queues {
            let pending = self.pending.entry(queue).or_default();
            pending.added = pending.added + effect.added;
            pending.ready += effect.ready;
            pending.reserved += effect.reserved;
        }
        load.bytes += bytes;
        load.steps += effects.steps;
        self.proposals.push_back(Proposal { index, bytes, completion, effects });
    }

    pub fn first_index(&self) -> Option<u64> {
        self.proposals.front().map(|proposal| proposal.index)
    }

    /// Takes out the first proposal, with the queues that it was to change.
    pub fn take_first(&mut self, load: &mut Load) -> Option<(Completion, impl Iterator<Item = QueueId> + use<>)> {
        let Proposal { bytes, completion, effects, .. } = self.proposals.pop_front()?;
        load.bytes -= bytes;
        load.steps -= effects.steps;
        for (queue, effect) in &effects.queues {
            let pending = self.pending.entry(*queue).or_default();
            pending.added = pending.added - effect.added;
            pending.ready -= effect.ready;
            pending.reserved -= effect.reserved;
            if *pending == Effect::default() {
                self.pending.remove(queue);
            }
        }
        Some((completion, effects.queues.into_keys()))
    }
}

#[test]
fn effects_and_load_last_from_a_proposal_until_its_entry_is_applied() {
    let effects =
        |ready| Effects { queues: [(7, Effect { ready, ..Effect::default() })].into(), steps: 3, ..Effects::default() };
    let mut proposals = Proposals::default();
    let mut load = Load::default();
    proposals.add(10, 100, Completion::Nothing, effects(5), &mut load);
    proposals.add(12, 50, Completion::Nothing, effects(2), &mut load);
    assert_eq!((proposals.pending(7).ready, load.bytes, load.steps), (7, 150, 6));
    assert!(proposals.take_first(&mut load).unwrap().1.eq([7]));
    assert_eq!(proposals.first_index(), Some(12));
    assert_eq!((proposals.pending(7).ready, load.bytes, load.steps), (2, 50, 3));
}
