//! Turns pushes and settlements into entries: resolves names, checks limits, and refuses what cannot be taken.

use std::{collections::BTreeMap, ops::Range};

use fabriq_protocol::{
    GroupId,
    batch::Batch,
    fault::{Code, Fault},
    limits::{self, check_size},
    request::{Action, Push, Settle},
    settings::Settings,
};

use super::{
    Node,
    lead::{Asker, Pending},
    requests::Caller,
};
use crate::{
    QueueId,
    catalog::Named,
    peer::Usage,
    shard::op::{Finish, Parcel, Step, Store, Target, Verdict},
};

/// Past this much in proposals that are not yet applied, pushes are told to wait.
const PROPOSED_BYTES_MAX: usize = 64 << 20;
/// Of all the targets and filters that one `Settle` may put in the log.
const FAN_OUT_BYTES_MAX: usize = 8 << 20;

type Effects = BTreeMap<QueueId, Pending>;

impl Node {
    pub(super) fn push(&mut self, caller: Caller, group: GroupId, push: Push) -> Result<(), Fault> {
        check_size("the batch", push.batch.len(), limits::BATCH_BYTES_MAX, "bytes")?;
        let batch = Batch::parse(push.batch)?;
        let is_elsewhere = |index| batch.message(index).shard(self.config.shards).is_some_and(|shard| shard != group);
        if batch.has_attributes() && (0..batch.count()).any(is_elsewhere) {
            return Err(Fault::invalid("a message was sent to another shard than that of its key"));
        }
        self.check_load()?;
        let mut effects = Effects::new();
        let (targets, accepted, refusal) = match self.check_disk(group).and_then(|()| self.targets(&push.target)) {
            Ok(targets) => {
                let (accepted, refusal) = self.admit(&batch, 0..batch.count(), &targets, &mut effects);
                (targets, accepted, refusal)
            }
            Err(fault) => (Vec::new(), 0, Some(fault)),
        };
        match refusal {
            Some(fault) if accepted == 0 && !push.in_doubt => Err(fault),
            refusal => {
                let batch = batch.bytes().slice(batch.span(0..accepted));
                let op = Store { session: push.session, sequence: push.sequence, targets, refusal, batch };
                self.propose(group, &op, Asker::Call(caller), effects.into_iter().collect());
                Ok(())
            }
        }
    }

    pub(super) fn settle(&mut self, caller: Caller, group: GroupId, settle: Settle) -> Result<(), Fault> {
        check_size("the request", settle.settlements.len(), limits::SETTLEMENTS_MAX, "settlements")?;
        let outputs = Batch::parse(settle.outputs)?;
        if outputs.count() > 0 {
            self.check_load()?;
        }
        let (mut effects, mut next_output, mut fan_out_bytes) = (Effects::new(), 0, 0);
        let (mut steps, mut failing) = (Vec::new(), Vec::new());
        for settlement in settle.settlements {
            let verdict = match settlement.action {
                Action::Ack => Verdict::Ack(Vec::new()),
                Action::AckAndPush(names) => {
                    let first = next_output;
                    next_output += names.len() as u32;
                    if next_output > outputs.count() {
                        return Err(Fault::invalid("the request names more outputs than it holds"));
                    }
                    let parcels = self.parcels(group, &outputs, first, &names, &mut effects, &mut fan_out_bytes);
                    parcels.map_or_else(Verdict::Refuse, Verdict::Ack)
                }
                Action::Nack { delay, error } => {
                    limits::check_span("the delay", delay.unwrap_or(0), 0, limits::DELAY_MAX)?;
                    check_size("the reason", error.len(), limits::ERROR_BYTES_MAX, "bytes")?;
                    failing.push(settlement.lease);
                    Verdict::Nack { delay, error }
                }
                Action::Release => Verdict::Release,
                Action::Renew(duration) => limits::check_lease(duration).map(|()| Verdict::Renew(duration))?,
                Action::Start => Verdict::Start,
            };
            steps.push(Step { lease: settlement.lease, first: settlement.first, count: settlement.count, verdict });
        }
        // A stable sort: one lease's steps keep their order, and the lease is looked up once.
        steps.sort_by_key(|step| step.lease);
        // An output exists only if its ack is good, so no lease may count on it yet.
        let effects = effects.into_iter().map(|(queue, effect)| (queue, Pending { ready: 0, ..effect })).collect();
        let op = Finish { steps, rules: self.rules_for(group, failing.into_iter()), outputs: outputs.bytes().clone() };
        self.propose(group, &op, Asker::Call(caller), effects);
        Ok(())
    }

    /// The outputs of one `ack_and_push`, if all are admitted.
    fn parcels(
        &self,
        group: GroupId,
        outputs: &Batch,
        mut first: u32,
        names: &[String],
        effects: &mut Effects,
        fan_out_bytes: &mut usize,
    ) -> Result<Vec<Parcel>, Fault> {
        self.check_disk(group)?;
        let mut parcels = Vec::new();
        for same in names.chunk_by(PartialEq::eq) {
            let (count, targets) = (same.len() as u32, self.targets(&same[0])?);
            *fan_out_bytes += same.len() * targets.iter().map(Target::bytes).sum::<usize>();
            check_size("the fan-out of the outputs", *fan_out_bytes, FAN_OUT_BYTES_MAX, "bytes")?;
            if let (_, Some(fault)) = self.admit(outputs, first..first + count, &targets, effects) {
                return Err(fault);
            }
            parcels.push(Parcel { first, count, targets });
            first += count;
        }
        Ok(parcels)
    }

    /// The queue of this name, or the subscribers of this topic.
    fn targets(&self, name: &str) -> Result<Vec<Target>, Fault> {
        let target = |name: &str, filter: &[(String, Vec<u8>)]| {
            let (queue, info) = self.catalog.queue(name)?;
            let Settings { delay, dedup_window, .. } = info.settings;
            Ok(Target { queue, delay, dedup_window, filter: filter.to_vec() })
        };
        match self.catalog.names.get(name) {
            Some(&Named::Topic(id)) => {
                let subscriptions = self.catalog.topic(id).subscriptions.iter();
                subscriptions.map(|subscription| target(&subscription.queue, &subscription.filter)).collect()
            }
            _ => Ok(vec![target(name, &[])?]),
        }
    }

    /// How many of these messages, from the front, every target has room for, and why no more.
    fn admit(
        &self,
        batch: &Batch,
        messages: Range<u32>,
        targets: &[Target],
        effects: &mut Effects,
    ) -> (u32, Option<Fault>) {
        let matches = |target: &Target, index| target.filter.is_empty() || target.accepts(&batch.message(index));
        let (mut end, mut refusal) = (messages.end, None);
        for target in targets {
            let info = &self.catalog.queues[&target.queue];
            let Settings { max_messages, max_bytes, .. } = info.settings;
            if max_messages == 0 && max_bytes == 0 {
                continue;
            }
            let (mut usage, effect) =
                (self.usage(target.queue), effects.get(&target.queue).copied().unwrap_or_default());
            for index in (messages.start..end).filter(|&index| matches(target, index)) {
                usage.messages += 1;
                usage.bytes += batch.span(index..index + 1).len() as u64;
                let limit = match () {
                    () if (1..usage.messages + effect.messages).contains(&max_messages) => {
                        format!("{max_messages} messages")
                    }
                    () if (1..usage.bytes + effect.bytes).contains(&max_bytes) => format!("{max_bytes} bytes"),
                    () => continue,
                };
                let detail =
                    format!("queue `{}` is full: its limit is {limit}; consume from it or raise the limit", info.name);
                (end, refusal) = (index, Some(Fault::new(Code::QUEUE_FULL, detail)));
                break;
            }
        }
        for target in targets {
            let effect = effects.entry(target.queue).or_default();
            let count = if target.filter.is_empty() {
                effect.bytes += batch.span(messages.start..end).len() as u64;
                u64::from(end - messages.start)
            } else {
                let matching = (messages.start..end).filter(|&index| matches(target, index));
                matching.inspect(|&index| effect.bytes += batch.span(index..index + 1).len() as u64).count() as u64
            };
            effect.messages += count;
            effect.ready += if batch.has_attributes() || target.delay > 0 { 0 } else { count };
        }
        (end - messages.start, refusal)
    }

    /// A queue's size on the shards that this node leads, counting what is on its way in.
    pub(super) fn local_usage(&self, queue: QueueId) -> Usage {
        let mut usage = Usage { queue, ..Usage::default() };
        for (shard, lead) in self.leads.iter().filter_map(|(group, lead)| Some((self.shards.get(group)?, lead))) {
            let (tally, pending) = (shard.queues.tally(queue), lead.pending(queue));
            usage.messages += tally.map_or(0, |tally| tally.messages()) + pending.messages;
            usage.bytes += tally.map_or(0, |tally| tally.bytes) + pending.bytes;
        }
        usage
    }

    fn usage(&self, queue: QueueId) -> Usage {
        let add = |sum: Usage, share: Usage| Usage {
            queue,
            messages: sum.messages + share.messages,
            bytes: sum.bytes + share.bytes,
        };
        self.peers.usage(queue).fold(self.local_usage(queue), add)
    }

    fn check_load(&self) -> Result<(), Fault> {
        if self.leads.values().map(|lead| lead.proposed_bytes).sum::<usize>() > PROPOSED_BYTES_MAX {
            return Err(Fault::elsewhere(format!("node {} is overloaded", self.config.address)));
        }
        Ok(())
    }

    fn check_disk(&self, group: GroupId) -> Result<(), Fault> {
        let is_full = |&node: &u64| {
            if node == self.config.id {
                self.disk_full
            } else {
                self.peers.report(node).is_some_and(|report| report.disk_full)
            }
        };
        let Some(node) = self.replicas[&group].applied().members().find(is_full) else { return Ok(()) };
        let address = self.catalog.roster.member(node).map_or("", |member| &member.address);
        let detail = format!("the disk of node {address} is nearly full; pushes resume when there is room again");
        Err(Fault::new(Code::DISK_FULL, detail))
    }
}
