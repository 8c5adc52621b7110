//! Puts a leader's entries in its shard's log, each stamped with the shard's time and the catalog's version.

use fabriq_protocol::{Micros, codec::Record};

use super::{
    parts::Parts,
    proposals::{Completion, Effect, Effects, Proposals},
    time::ShardTime,
};
use crate::{QueueId, context::Context, mail::Notice, stamp::Stamp, state::op::Mark};

#[derive(Default)]
pub(super) struct Proposer {
    pub clock: ShardTime,
    proposals: Proposals,
    tasks_in_flight: usize,
    /// The newest catalog version that has been proposed for its own sake.
    marked: u64,
}

impl Proposer {
    pub fn pending(&self, queue: QueueId) -> Effect {
        self.proposals.pending(queue)
    }

    /// Whether any entry of maintenance is not yet applied.
    pub fn has_tasks(&self) -> bool {
        self.tasks_in_flight > 0
    }

    pub fn time(&mut self, parts: &Parts, context: &Context) -> Micros {
        self.clock.read(context.now, context.cluster_time(), parts.state.meta.now)
    }

    pub fn propose(&mut self, op: &impl Record, completion: Completion, parts: &mut Parts, context: &mut Context) {
        self.propose_with(op, completion, Effects::default(), parts, context);
    }

    pub fn propose_with(
        &mut self,
        op: &impl Record,
        completion: Completion,
        effects: Effects,
        parts: &mut Parts,
        context: &mut Context,
    ) {
        let data = Stamp { time: self.time(parts, context), catalog_version: context.metadata.version() }.before(op);
        let bytes = data.len();
        let index = parts.group.propose(data, completion.caller(), context);
        parts.touched.extend(effects.queues.iter().filter(|(_, effect)| effect.ready > 0).map(|(&queue, _)| queue));
        for &(topic, messages) in &effects.unmatched {
            context.notify(Notice::Unmatched { topic, messages });
        }
        self.tasks_in_flight += usize::from(matches!(completion, Completion::Maintenance));
        self.proposals.add(index, bytes, completion, effects, &mut context.load());
    }

    /// Gets this catalog version into the shard's log, if this node has it and it is not there or on its way already.
    pub fn mark(&mut self, version: u64, parts: &mut Parts, context: &mut Context) {
        let known = context.metadata.version();
        if self.marked.max(parts.state.meta.catalog_version) < version && version <= known {
            self.marked = known;
            self.propose(&Mark, Completion::Nothing, parts, context);
        }
    }

    /// Takes out the oldest proposal, with its index.
    pub fn take_first(&mut self, parts: &mut Parts, context: &mut Context) -> Option<(u64, Completion)> {
        let index = self.proposals.first_index()?;
        let (completion, queues) = self.proposals.take_first(&mut context.load())?;
        parts.touched.extend(queues);
        self.tasks_in_flight -= usize::from(matches!(completion, Completion::Maintenance));
        Some((index, completion))
    }
}
