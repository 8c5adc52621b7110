//! What a shard's leader does for the partitions of retained topics: it takes batches, answers readers and feeds queues.

use std::{cmp::Ordering, collections::BTreeSet};

use bytes::Bytes;
use fabriq_protocol::{
    Micros,
    fault::{Code, Fault},
    topic::{Append, FetchRecords},
};

use super::{
    admission::{Admission, check_load},
    feeds::{self, Feeds},
    fetches::{self, Answer, Tails},
    parts::{Parts, Purpose},
    proposals::Completion,
    proposer::Proposer,
    trims,
};
use crate::{
    context::Context,
    mail::{Caller, FIRST_BROKER_CLIENT},
    state::{op::AppendPacked, partitions::PartitionId},
};

/// Fetches are refused while this many wait for the disk.
const RECORD_REQUESTS_MAX: usize = 256;

#[derive(Default)]
pub(super) struct PartitionLeader {
    pub feeds: Feeds,
    tails: Tails,
    /// The partitions that have changed since their waiting readers were looked at.
    grown: BTreeSet<PartitionId>,
    /// When retention next has something to drop.
    pub next_trim: Option<Micros>,
}

impl PartitionLeader {
    /// Notes that an entry has added to a partition, or fed a queue from it.
    pub fn grew(&mut self, partition: PartitionId) {
        self.grown.insert(partition);
    }

    pub fn has_work(&self) -> bool {
        !self.grown.is_empty() || self.feeds.has_work()
    }

    /// Whether it needs the next tick.
    pub fn is_waiting(&self) -> bool {
        !self.tails.is_empty() || self.feeds.is_waiting()
    }

    /// What is applied is committed, so records need no word from a majority. That there are none does.
    pub async fn fetch(
        &mut self,
        caller: Caller,
        fetch: FetchRecords,
        parts: &mut Parts,
        context: &mut Context,
    ) -> Result<(), Fault> {
        let id = fetches::resolve(&fetch.partition, parts.id, context)?;
        match (fetch.offset.cmp(&parts.state.partitions.head(id).end), fetch.wait) {
            (Ordering::Less, _) | (Ordering::Equal, None) => answer_fetch(caller, &fetch, parts, context).await,
            (Ordering::Equal, Some(1..)) => self.tails.add(id, caller, fetch, context.now),
            _ => parts.group.confirm_read(caller, fetch.into()),
        }
    }

    pub fn append(
        &mut self,
        caller: Caller,
        append: Append,
        proposer: &mut Proposer,
        parts: &mut Parts,
        context: &mut Context,
    ) -> Result<(), Fault> {
        if caller.client < FIRST_BROKER_CLIENT {
            return Err(Fault::new(Code::FORBIDDEN, "only a node may append packed batches"));
        }
        let partition = fetches::resolve(&append.partition, parts.id, context)?;
        check_load(append.batch.len(), context)?;
        Admission::new(&parts.group, context).check_disk()?;
        self.feeds.check_room(partition, &parts.state, context)?;
        let op = AppendPacked { partition, labels: append.labels, batch: append.batch };
        proposer.propose(&op, Completion::Answer(caller), parts, context);
        Ok(())
    }

    /// Proposes a feed's step, whose records have been read.
    pub fn feed(
        &mut self,
        step: feeds::Step,
        bodies: Vec<Bytes>,
        proposer: &mut Proposer,
        parts: &mut Parts,
        context: &mut Context,
    ) {
        if !parts.group.serves() {
            return self.feeds.ended(step.id);
        }
        let mut admission = Admission::new(&parts.group, context);
        if let Some(feed) = self.feeds.entry(step, bodies, &mut admission, context) {
            let effects = admission.into_effects(&parts.state);
            proposer.propose_with(&feed, Completion::Feed(feed.partition, feed.feed), effects, parts, context);
        }
    }

    /// Gives the readers and the subscribed queues of partitions what is new there.
    pub async fn advance(&mut self, proposer: &mut Proposer, parts: &mut Parts, context: &mut Context) {
        for id in std::mem::take(&mut self.grown) {
            self.feeds.wake(id);
            for (caller, fetch) in self.tails.take_woken(id, parts.state.partitions.head(id).end) {
                if let Err(fault) = answer_fetch(caller, &fetch, parts, context).await {
                    context.answer(caller, fault);
                }
            }
        }
        let needed_version = self.feeds.answer_questions(&mut parts.state, context).await;
        proposer.mark(needed_version, parts, context);
        for mut step in self.feeds.next_steps(parts.id, &mut parts.state, context).await {
            let wanted = std::mem::take(&mut step.plan.wanted).into_iter();
            parts.records.request(Purpose::Feed(Box::new(step)), wanted, parts.group.log(), context);
        }
    }

    pub async fn tick(&mut self, proposer: &mut Proposer, parts: &mut Parts, context: &mut Context) {
        for (caller, fetch) in self.tails.take_overdue(context.now) {
            if let Err(fault) = parts.group.confirm_read(caller, fetch.into()) {
                context.answer(caller, fault);
            }
        }
        self.feeds.tick(&parts.state);
        self.advance(proposer, parts, context).await;
    }

    pub async fn trim(&mut self, now: Micros, proposer: &mut Proposer, parts: &mut Parts, context: &mut Context) {
        let (due, next_trim) = trims::due(&mut parts.state, &context.metadata, now).await;
        self.next_trim = next_trim;
        for task in due {
            proposer.propose(&task, Completion::Maintenance, parts, context);
        }
    }

    /// Those that wait for records.
    pub fn into_callers(mut self) -> impl Iterator<Item = Caller> {
        self.tails.take_overdue(Micros::MAX).into_iter().map(|(caller, _)| caller)
    }
}

pub(super) async fn answer_fetch(
    caller: Caller,
    fetch: &FetchRecords,
    parts: &mut Parts,
    context: &mut Context,
) -> Result<(), Fault> {
    let id = fetches::resolve(&fetch.partition, parts.id, context)?;
    if parts.records.waiting() >= RECORD_REQUESTS_MAX {
        return Err(Fault::elsewhere(format!("too many readers of shard {} are waiting for the disk", parts.id)));
    }
    let mut answer = Answer::plan(fetch, id, &mut parts.state, context).await;
    let wanted = std::mem::take(&mut answer.plan.wanted);
    if wanted.is_empty() {
        context.answer(caller, answer.finish(Vec::new()));
    } else {
        parts.records.request(Purpose::Fetch(caller, Box::new(answer)), wanted.into_iter(), parts.group.log(), context);
    }
    Ok(())
}
