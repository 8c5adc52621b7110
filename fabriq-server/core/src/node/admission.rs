//! Turns pushes and settlements into entries: resolves names, checks limits, and refuses what cannot be taken.

use std::{collections::BTreeMap, ops::Range};

use fabriq_protocol::{
    GroupId,
    access::Scope,
    batch::Batch,
    fault::{Code, Fault},
    limits::{self, check_size},
    reply::DiskLevel,
    request::{Action, CLAIM_PREFIX, Push, Seat, Settle, Settlement},
    settings::Settings,
    table,
};

use super::{
    Node,
    lead::{Asker, Pending},
    requests::Caller,
};
use crate::{
    QueueId,
    catalog::{Named, keys::Serial},
    peer::Usage,
    shard::op::{Finish, Parcel, Step, Store, Target, Verdict},
};

/// Past this much in proposals that are not yet applied, large requests are told to wait. Small ones, such as those of
/// a quiet queue, go on until twice as much.
const PROPOSED_BYTES_MAX: usize = 64 << 20;
const SMALL_REQUEST_BYTES: usize = 16 << 10;
/// Of all the targets and filters that one `Settle` may put in the log.
const FAN_OUT_BYTES_MAX: usize = 8 << 20;

pub(super) type Effects = BTreeMap<QueueId, Pending>;

/// The outputs of one `Settle`, as they are worked through.
#[derive(Default)]
struct Outputs {
    key: Serial,
    batch: Batch,
    used: u32,
    admitted_until: u32,
    fan_out_bytes: usize,
    effects: Effects,
}

impl Node {
    pub(super) fn push(&mut self, caller: Caller, group: GroupId, push: Push) -> Result<(), Fault> {
        check_size("the batch", push.batch.len(), limits::BATCH_BYTES_MAX, "bytes")?;
        let batch = Batch::parse(push.batch.clone())?;
        let is_elsewhere = |index| batch.message(index).shard(self.config.shards).is_some_and(|shard| shard != group);
        if batch.has_attributes() && (0..batch.count()).any(is_elsewhere) {
            return Err(Fault::invalid("a message was sent to another shard than that of its key"));
        }
        self.check_load(batch.bytes().len())?;
        if push.target.starts_with(table::TARGET_PREFIX) {
            return self.write_rows(caller, group, &push, &batch);
        }
        let mut effects = Effects::new();
        let claimed = push.target.strip_prefix(CLAIM_PREFIX);
        let targets = self.check_disk(group).and_then(|()| self.targets(claimed.unwrap_or(&push.target)));
        let (targets, accepted, refusal) = match targets {
            Ok(targets) if claimed.is_some() => {
                (targets.into_iter().map(|target| Target { claims: true, ..target }).collect(), batch.count(), None)
            }
            Ok(targets) => {
                let (accepted, refusal) = self.admit(&batch, 0..batch.count(), &targets, &mut effects, None);
                self.count_unmatched(&push.target, &batch, 0..accepted, &targets);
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
        let mut outputs = Outputs { key: caller.key, batch: Batch::parse(settle.outputs)?, ..Outputs::default() };
        self.check_load(outputs.batch.bytes().len())?;
        let (mut steps, mut failing) = (Vec::new(), Vec::new());
        for Settlement { lease, first, count, action } in settle.settlements {
            let source = self.shards[&group].leases.queue_of(lease);
            let verdict = match action {
                Action::Ack => Verdict::Ack(Vec::new()),
                Action::AckAndPush(names) => {
                    self.parcels(group, &mut outputs, &names, source)?.map_or_else(Verdict::Refuse, Verdict::Ack)
                }
                Action::Advance(to, names) => self
                    .parcels(group, &mut outputs, &names, None)?
                    .map_or_else(Verdict::Refuse, |parcels| Verdict::Advance(to, parcels)),
                Action::AckEach(name) => {
                    let (parcel, refusal) = self.parcel(group, &mut outputs, &name, count, source)?;
                    let (rest, left) = (first.saturating_add(parcel.count), count - parcel.count);
                    steps.push(Step { lease, first, count: parcel.count, verdict: Verdict::AckEach(parcel) });
                    steps.extend(refusal.map(|fault| Step {
                        lease,
                        first: rest,
                        count: left,
                        verdict: Verdict::Refuse(fault),
                    }));
                    continue;
                }
                Action::Nack { delay, error } => {
                    limits::check_span("the delay", delay.unwrap_or(0), 0, limits::DELAY_MAX)?;
                    check_size("the reason", error.len(), limits::ERROR_BYTES_MAX, "bytes")?;
                    failing.push(lease);
                    Verdict::Nack { delay, error }
                }
                Action::Release => Verdict::Release,
                Action::Renew(duration) => limits::check_lease(duration).map(|()| Verdict::Renew(duration))?,
                Action::Start => Verdict::Start,
                Action::Hide(duration) => {
                    limits::check_span("the lease", duration, 0, limits::LEASE_MAX)?;
                    failing.push(lease);
                    Verdict::Hide(duration)
                }
                Action::Reclaim(name, seat) => match self.catalog.plain_queue(&name) {
                    Ok((queue, _)) => {
                        let shard = self.shards.get_mut(&group).expect("the node leads it");
                        match shard.queues.inspect(queue).and_then(|queue| queue.backoff_end(seat)) {
                            Some(due) => {
                                let Seat { rank, sequence, attempt } = seat;
                                Verdict::ReclaimDelayed { rank, queue, attempt, sequence, due }
                            }
                            None => Verdict::Reclaim(queue, seat),
                        }
                    }
                    Err(_) => continue,
                },
            };
            steps.push(Step { lease, first, count, verdict });
        }
        // A stable sort: one lease's steps keep their order, and the lease is looked up once.
        steps.sort_by_key(|step| step.lease);
        // An output exists only if its ack is good, so no lease may count on it yet.
        let effects = outputs.effects.into_iter().map(|(queue, effect)| (queue, Pending { ready: 0, ..effect }));
        let rules = self.rules_for(group, failing.into_iter());
        // Refused outputs stay out of the log, where they could fill the disk that refused them.
        let outputs = outputs.batch.bytes().slice(outputs.batch.span(0..outputs.admitted_until));
        self.propose(group, &Finish { steps, rules, outputs }, Asker::Call(caller), effects.collect());
        Ok(())
    }

    /// The next outputs, one for each name, or why not all of them are admitted.
    fn parcels(
        &mut self,
        group: GroupId,
        outputs: &mut Outputs,
        names: &[String],
        source: Option<QueueId>,
    ) -> Result<Result<Vec<Parcel>, Fault>, Fault> {
        check_size("the list of outputs", names.len(), limits::OUTPUTS_MAX, "messages")?;
        let source_name = source.and_then(|source| self.catalog.queues.get(&source)).map(|info| &info.name);
        let source = source.filter(|_| names.iter().filter(|name| Some(*name) == source_name).count() == 1);
        let (mut parcels, mut first_refusal) = (Vec::new(), None);
        for same in names.chunk_by(PartialEq::eq) {
            let (parcel, refusal) = self.parcel(group, outputs, &same[0], same.len() as u32, source)?;
            parcels.push(parcel);
            first_refusal = first_refusal.or(refusal);
        }
        Ok(first_refusal.map_or(Ok(parcels), Err))
    }

    /// Those of the next `count` outputs that are admitted, and why the rest are not.
    fn parcel(
        &mut self,
        group: GroupId,
        outputs: &mut Outputs,
        name: &str,
        count: u32,
        source: Option<QueueId>,
    ) -> Result<(Parcel, Option<Fault>), Fault> {
        let first = outputs.used;
        outputs.used = first.saturating_add(count);
        if outputs.used > outputs.batch.count() {
            return Err(Fault::invalid("the request names more outputs than it holds"));
        }
        limits::check_name(name)?;
        let allowed = self.rights(outputs.key)?.check(Scope::PUSH, name);
        let blamed = |fault| Fault { target: Some(name.to_owned()), ..fault };
        let targets =
            match self.check_disk(group).and_then(|()| allowed.and_then(|()| self.targets(name)).map_err(blamed)) {
                Ok(targets) => targets,
                Err(fault) => return Ok((Parcel { first, count: 0, targets: Vec::new() }, Some(fault))),
            };
        // An output that leaves for another shard takes a copy of its targets along.
        let each: usize = targets.iter().map(Target::bytes).sum();
        let fitting =
            (FAN_OUT_BYTES_MAX - outputs.fan_out_bytes).checked_div(each).unwrap_or(usize::MAX).min(count as usize);
        outputs.fan_out_bytes += fitting * each;
        let (admitted, refusal) =
            self.admit(&outputs.batch, first..first + fitting as u32, &targets, &mut outputs.effects, source);
        self.count_unmatched(name, &outputs.batch, first..first + admitted, &targets);
        let too_wide =
            || Fault::new(Code::TOO_LARGE, format!("too many outputs at once for the subscriptions of `{name}`"));
        if admitted > 0 {
            outputs.admitted_until = first + admitted;
        }
        let targets = if admitted > 0 { targets } else { Vec::new() };
        Ok((
            Parcel { first, count: admitted, targets },
            refusal.map(blamed).or_else(|| (admitted < count).then(too_wide)),
        ))
    }

    /// The queue of this name, or the subscribers of this topic.
    fn targets(&self, name: &str) -> Result<Vec<Target>, Fault> {
        let target = |name: &str, filter: &[(String, Vec<u8>)]| {
            let (queue, info) = self.catalog.plain_queue(name)?;
            let Settings { delay, dedup_window, .. } = info.settings;
            Ok(Target { queue, delay, dedup_window, claims: false, filter: filter.to_vec() })
        };
        match self.catalog.names.get(name) {
            Some(&Named::Topic(id)) => {
                let subscriptions = self.catalog.topic(id).subscriptions.iter();
                if subscriptions.len() == 0 {
                    let detail = format!(
                        "topic `{name}` has no subscription, so nothing would keep the message; add one with \
                         `fabriq topic subscribe {name} QUEUE`"
                    );
                    return Err(Fault::new(Code::CONFLICT, detail));
                }
                subscriptions.map(|subscription| target(&subscription.queue, &subscription.filter)).collect()
            }
            _ => Ok(vec![target(name, &[])?]),
        }
    }

    /// Counts the messages that every filter of their topic turns away.
    fn count_unmatched(&mut self, name: &str, batch: &Batch, messages: Range<u32>, targets: &[Target]) {
        if targets.iter().all(|target| !target.filter.is_empty())
            && let Some(&Named::Topic(topic)) = self.catalog.names.get(name)
        {
            let is_unmatched = |&index: &u32| {
                let message = batch.message(index);
                !targets.iter().any(|target| target.accepts(&message))
            };
            *self.unmatched.entry(topic).or_default() += messages.filter(is_unmatched).count() as u64;
        }
    }

    /// How many of these messages, from the front, every target has room for, and why no more. In `source` each takes
    /// the place of an input, so there is always room.
    pub(super) fn admit(
        &self,
        batch: &Batch,
        messages: Range<u32>,
        targets: &[Target],
        effects: &mut Effects,
        source: Option<QueueId>,
    ) -> (u32, Option<Fault>) {
        let matches = |target: &Target, index| target.filter.is_empty() || target.accepts(&batch.message(index));
        let (mut end, mut refusal) = (messages.end, None);
        for target in targets {
            let info = &self.catalog.queues[&target.queue];
            let Settings { max_messages, max_bytes, .. } = info.settings;
            if max_messages == 0 && max_bytes == 0 || source == Some(target.queue) {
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

    pub(super) fn check_load(&self, request_bytes: usize) -> Result<(), Fault> {
        let limit = PROPOSED_BYTES_MAX * if request_bytes > SMALL_REQUEST_BYTES { 1 } else { 2 };
        if self.leads.values().map(|lead| lead.proposed_bytes).sum::<usize>() > limit {
            return Err(Fault::elsewhere(format!("node {} is overloaded", self.config.address)));
        }
        Ok(())
    }

    pub(super) fn check_disk(&self, group: GroupId) -> Result<(), Fault> {
        let replica = &self.replicas[&group];
        let is_full = |&node: &u64| self.disk_of(node) == DiskLevel::Full && !self.is_behind(group, node);
        let Some(node) = replica.applied().members().find(is_full) else { return Ok(()) };
        let address = self.catalog.roster.member(node).map_or("", |member| &member.address);
        let detail = format!("the disk of node {address} is nearly full; pushes resume when there is room again");
        Err(Fault::new(Code::DISK_FULL, detail))
    }
}
