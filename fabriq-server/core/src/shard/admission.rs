//! Turns pushes and settlements into entries: resolves names, checks limits, and refuses what cannot be taken.
//!
//! An entry is bounded by the work that it causes. A push that would cause more is cut short, and its sender sends the
//! rest next. One that comes while the worker has enough to do waits.

use std::{collections::BTreeMap, ops::Range};

use fabriq_protocol::{
    access::Scope,
    batch::Batch,
    fault::{Code, Fault},
    limits::{self, check_size},
    reply::DiskLevel,
    request::{Action, DEDUP_PREFIX, Push, QueuePosition, Settle, Settlement},
    settings::Settings,
    topic::{self, Layout},
};

use super::{maintenance::rules_for, proposals::Effects};
use crate::{
    QueueId,
    access::Rights,
    context::{Context, Room},
    group::Group,
    metadata::{Metadata, Named},
    peer::Size,
    state::{
        State, Work,
        op::{Finish, Parcel, Step, Store, Target, Verdict},
    },
};

/// Past this much in a node's proposals that are not yet applied, large requests are told to come again. Small ones,
/// such as those of a quiet queue, go on until twice as much.
const PROPOSED_BYTES_MAX: usize = 64 << 20;
const SMALL_REQUEST_BYTES: usize = 16 << 10;
/// Of all the targets and filters that one `Settle` may put in the log.
pub(super) const FAN_OUT_BYTES_MAX: usize = 8 << 20;
/// The most steps of one push to a topic. Each may have to look at another queue's rows.
const TOPIC_ENTRY_STEPS_MAX: usize = 1024;
/// A push of no more steps than this never waits for the worker.
const SMALL_PUSH_STEPS: usize = 128;
/// A larger one waits while the worker's proposals have this many. The limit is lower for a topic, since its pushes are
/// small enough in bytes for one client to fill it.
const PROPOSED_STEPS_MAX: usize = 64 << 10;
const PROPOSED_TOPIC_STEPS_MAX: usize = 2 << 10;

/// Why a request is not taken yet.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Wait {
    /// For the worker's proposals to have fewer steps than this.
    Load(usize),
    /// For other workers to hear of this one's pushes to a queue that has a limit.
    Quota,
    /// For a later version of the catalog than this, in which a topic's outputs may no longer be held.
    Catalog(u64),
}

impl Wait {
    pub fn may_be_over(self, context: &Context) -> bool {
        match self {
            Self::Load(steps_max) => context.load().steps < steps_max && !context.holds_back,
            Self::Quota => true,
            Self::Catalog(version) => context.metadata.version() > version,
        }
    }
}

pub(super) fn check_load(request_bytes: usize, context: &Context) -> Result<(), Fault> {
    let limit = PROPOSED_BYTES_MAX * if request_bytes > SMALL_REQUEST_BYTES { 1 } else { 2 };
    if context.load().bytes > limit / usize::from(context.config.workers) {
        return Err(Fault::elsewhere(format!("node {} is overloaded", context.config.address)));
    }
    Ok(())
}

/// `steps` are those that an entry takes for being addressed to topics.
pub(super) fn wait_for_fan_out(steps: usize, context: &Context) -> Option<Wait> {
    Some(Wait::Load(PROPOSED_TOPIC_STEPS_MAX)).filter(|wait| steps > SMALL_PUSH_STEPS && !wait.may_be_over(context))
}

/// How many messages of a range were admitted, from its front, and why no more. With no refusal, the rest may follow.
pub(super) struct Admitted {
    pub count: u32,
    pub refusal: Option<Fault>,
}

/// The outputs of one `Settle`, as they are worked through.
struct Outputs<'a> {
    rights: Rights<'a>,
    batch: Batch,
    used: u32,
    admitted_until: u32,
    fan_out_bytes: usize,
}

/// Works out one entry.
pub(super) struct Admission<'a> {
    group: &'a Group,
    context: &'a Context,
    effects: Effects,
    /// By queue, how many messages with keys the entry adds, and how many it acks.
    keyed: BTreeMap<QueueId, (u64, u64)>,
}

impl<'a> Admission<'a> {
    pub fn new(group: &'a Group, context: &'a Context) -> Self {
        Self { group, context, effects: Effects::default(), keyed: BTreeMap::new() }
    }

    /// What the entry is expected to do. Where keys wait behind others, an ack most likely frees one. Where none does, a
    /// new message most likely has no other before it. A lease can then share the entry's commit, and at worst gets nothing.
    ///
    /// It takes its room in the queues now, since other shards may be asked for room before it is proposed.
    pub fn into_effects(mut self, state: &State) -> Effects {
        for (&queue, effect) in &self.effects.queues {
            if effect.added.messages > 0 && self.context.metadata.has_limit(queue) {
                self.context.quotas().add(queue, self.group.id(), effect.added);
            }
        }
        for (queue, (added, acked)) in self.keyed {
            let behind_key = state.queues.counters(queue).map_or(0, |counters| counters.behind_key);
            self.effects.queues.entry(queue).or_default().ready +=
                if behind_key == 0 { added } else { acked.min(behind_key) };
        }
        self.effects
    }

    /// The entry for a push to a queue or a topic. With nothing admitted, it only makes its refusal final.
    ///
    /// `room` refuses it if it is for a partition that is full.
    pub fn push(&mut self, push: &Push, batch: &Batch, room: Result<(), Fault>) -> Result<Store, Wait> {
        let reserved_in = push.target.strip_prefix(DEDUP_PREFIX);
        let targets = room
            .and_then(|()| self.check_disk())
            .and_then(|()| self.targets_of_push(reserved_in.unwrap_or(&push.target)));
        let (targets, Admitted { count, refusal }) = match targets {
            Ok(mut targets) if reserved_in.is_some() => {
                targets.iter_mut().for_each(|target| target.only_reserves = true);
                self.count_for_one_entry(batch, &targets[..1])?;
                (targets, Admitted { count: batch.count(), refusal: None })
            }
            Ok(targets) => {
                let messages = 0..self.count_for_one_entry(batch, &targets)?;
                let admitted = self.admit(batch, messages, &targets, None, true);
                if admitted.count == 0 && admitted.refusal.is_none() && batch.count() > 0 {
                    return Err(Wait::Quota);
                }
                self.count_unmatched(&push.target, batch, 0..admitted.count, &targets);
                (targets, admitted)
            }
            Err(fault) => (Vec::new(), Admitted { count: 0, refusal: Some(fault) }),
        };
        let batch = batch.bytes().slice(batch.span(0..count));
        Ok(Store { session: push.session, sequence: push.sequence, targets, refusal, batch })
    }

    /// A push to a retained topic must name a partition here, by the topic's present layout.
    fn targets_of_push(&self, target: &str) -> Result<Vec<Target>, Fault> {
        let (name, asked, partition) = Layout::of_target(target).unwrap_or((target, Layout::default(), 0));
        let layout = self.context.metadata.layout(name);
        if asked != layout {
            return Err(layout.refusal(name));
        }
        let mut targets = targets_of(&self.context.metadata, name)?;
        if layout.partitions > 0 {
            if topic::shard_of(layout.topic, partition, self.context.config.shards) != self.group.id() {
                return Err(Fault::invalid("a push was sent to another shard than that of its partition"));
            }
            targets[0].partition = partition;
        }
        Ok(targets)
    }

    /// As many of a feed's messages as its queue has room for.
    pub fn feed(&mut self, target: &Target, batch: &Batch) -> Admitted {
        match self.check_disk() {
            Ok(()) => self.admit(batch, 0..batch.count(), std::slice::from_ref(target), None, true),
            Err(fault) => Admitted { count: 0, refusal: Some(fault) },
        }
    }

    /// The table of this name, and how many of a batch's writes its change queue has room for.
    pub fn writes(mut self, name: &str, batch: &Batch, state: &State) -> (Result<(QueueId, Admitted), Fault>, Effects) {
        let admitted = self.check_disk().and_then(|()| {
            let table = self.context.metadata.table(name)?.id;
            let targets = Vec::from_iter(self.context.metadata.is_watched(table).then(|| Target::plain(table)));
            match self.admit(batch, 0..batch.count(), &targets, None, true) {
                Admitted { count: 0, refusal: Some(refusal) } => Err(refusal),
                admitted => Ok((table, admitted)),
            }
        });
        (admitted, self.into_effects(state))
    }

    /// The targets of a schedule's message, if all have room for it.
    pub fn tick(&mut self, name: &str, batch: &Batch) -> Result<Vec<Target>, Fault> {
        self.check_disk()?;
        if self.context.metadata.is_held(name) {
            return Err(Fault::elsewhere(format!("topic `{name}` is getting more partitions")));
        }
        let targets = targets_of(&self.context.metadata, name)?;
        if let Some(refusal) = self.admit(batch, 0..1, &targets, None, false).refusal {
            return Err(refusal);
        }
        self.count_unmatched(name, batch, 0..1, &targets);
        Ok(targets)
    }

    fn count_for_one_entry(&self, batch: &Batch, targets: &[Target]) -> Result<u32, Wait> {
        let (steps_max, wait) = match targets.len() {
            1 => (usize::MAX, Wait::Load(PROPOSED_STEPS_MAX)),
            _ => (TOPIC_ENTRY_STEPS_MAX, Wait::Load(PROPOSED_TOPIC_STEPS_MAX)),
        };
        if targets.len() == 1 && wait.may_be_over(self.context) {
            return Ok(batch.count());
        }
        let Work { messages, steps } = Work::of(batch, 0..batch.count(), targets, steps_max);
        let is_small = steps <= SMALL_PUSH_STEPS || steps == targets.len() && !batch.has_attributes();
        if is_small || wait.may_be_over(self.context) { Ok(messages) } else { Err(wait) }
    }

    /// `batch` has its outputs.
    pub fn settle(&mut self, settle: Settle, batch: Batch, rights: Rights<'a>, state: &State) -> Result<Finish, Fault> {
        check_size("the request", settle.settlements.len(), limits::SETTLEMENTS_MAX, "settlements")?;
        self.authorize(&settle, rights, state)?;
        check_load(batch.bytes().len(), self.context)?;
        let mut outputs = Outputs { rights, batch, used: 0, admitted_until: 0, fan_out_bytes: 0 };
        let mut steps = Vec::new();
        let mut failing = Vec::new();
        for Settlement { lease, first, count, action } in settle.settlements {
            let source = state.leases.queue_of(lease);
            if matches!(action, Action::Ack | Action::AckAndPush(_) | Action::AckEach(_))
                && let Some(queue) = state.leases.keyed_queue_of(lease)
            {
                self.keyed.entry(queue).or_default().1 += u64::from(count);
            }
            let verdict = match action {
                Action::Ack => Verdict::Ack(Vec::new()),
                Action::AckAndPush(names) => {
                    self.parcels(&mut outputs, &names, source)?.map_or_else(Verdict::Refuse, Verdict::Ack)
                }
                Action::Advance(to, names) => self
                    .parcels(&mut outputs, &names, None)?
                    .map_or_else(Verdict::Refuse, |parcels| Verdict::Advance(to, parcels)),
                Action::AckEach(name) => {
                    let (parcel, refusal) = self.parcel(&mut outputs, &name, count, source)?;
                    let admitted = parcel.count;
                    steps.push(Step { lease, first, count: admitted, verdict: Verdict::AckEach(parcel) });
                    if let Some(fault) = refusal {
                        let first = first.saturating_add(admitted);
                        steps.push(Step { lease, first, count: count - admitted, verdict: Verdict::Refuse(fault) });
                    }
                    continue;
                }
                Action::Nack { delay, error } => {
                    limits::check_span("the delay", delay.unwrap_or(0), 0, limits::DELAY_MAX)?;
                    check_size("the reason", error.len(), limits::ERROR_BYTES_MAX, "bytes")?;
                    failing.push(lease);
                    Verdict::Nack { delay, error }
                }
                Action::Release => Verdict::Release,
                Action::Renew(duration) => {
                    limits::check_lease(duration)?;
                    Verdict::Renew(duration)
                }
                Action::Start => Verdict::Start,
                Action::Hide(duration) => {
                    limits::check_span("the lease", duration, 0, limits::LEASE_MAX)?;
                    failing.push(lease);
                    Verdict::Hide(duration)
                }
                Action::LeaseAgain(name, position) => match self.context.metadata.plain_queue(&name) {
                    Ok((queue, _)) => Verdict::LeaseAgain(queue, position),
                    Err(_) => continue,
                },
            };
            steps.push(Step { lease, first, count, verdict });
        }
        // A stable sort: one lease's steps keep their order, and the lease is looked up once.
        steps.sort_by_key(|step| step.lease);
        // Refused outputs stay out of the log, where they could fill the disk that refused them.
        let outputs = outputs.batch.bytes().slice(outputs.batch.span(0..outputs.admitted_until));
        Ok(Finish { steps, rules: rules_for(&self.context.metadata, state, &failing), outputs })
    }

    /// Lease numbers can be guessed, so each is held to its queue.
    fn authorize(&self, settle: &Settle, rights: Rights, state: &State) -> Result<(), Fault> {
        if rights.allows(Scope::ADMIN, "") {
            return Ok(());
        }
        for settlement in &settle.settlements {
            if settlement.lease > state.meta.last_lease {
                return Err(Fault::new(Code::FORBIDDEN, "the lease has not been granted"));
            }
            // An ended lease no longer says whose it was.
            if let Action::LeaseAgain(..) = settlement.action {
                rights.check(Scope::ADMIN, "")?;
            }
            if let Some(queue) = state.leases.queue_of(settlement.lease)
                && let Some(queue) = self.context.metadata.queues.get(&queue)
            {
                rights.check(Scope::POP, &queue.name)?;
            }
        }
        Ok(())
    }

    /// The next outputs, one for each name, or why not all of them are admitted.
    fn parcels(
        &mut self,
        outputs: &mut Outputs,
        names: &[String],
        source: Option<QueueId>,
    ) -> Result<Result<Vec<Parcel>, Fault>, Fault> {
        check_size("the list of outputs", names.len(), limits::OUTPUTS_MAX, "messages")?;
        let source_name = source.and_then(|source| self.context.metadata.queues.get(&source)).map(|info| &info.name);
        let source = source.filter(|_| names.iter().filter(|name| Some(*name) == source_name).count() == 1);
        let mut parcels = Vec::new();
        let mut first_refusal = None;
        for same in names.chunk_by(PartialEq::eq) {
            let (parcel, refusal) = self.parcel(outputs, &same[0], same.len() as u32, source)?;
            parcels.push(parcel);
            first_refusal = first_refusal.or(refusal);
        }
        Ok(first_refusal.map_or(Ok(parcels), Err))
    }

    /// Those of the next `count` outputs that are admitted, and why the rest are not.
    fn parcel(
        &mut self,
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
        let blamed = |fault| Fault { target: Some(name.to_owned()), ..fault };
        let targets = || {
            outputs
                .rights
                .check(Scope::PUSH, name)
                .and_then(|()| targets_of(&self.context.metadata, name))
                .map_err(blamed)
        };
        let targets = match self.check_disk().and_then(|()| targets()) {
            Ok(targets) => targets,
            Err(fault) => return Ok((Parcel { first, count: 0, targets: Vec::new() }, Some(fault))),
        };
        // An output that leaves for another shard takes a copy of its targets along.
        let each: usize = targets.iter().map(Target::bytes).sum();
        let fitting = ((FAN_OUT_BYTES_MAX - outputs.fan_out_bytes) / each).min(count as usize);
        outputs.fan_out_bytes += fitting * each;
        let Admitted { count: admitted, refusal } =
            self.admit(&outputs.batch, first..first + fitting as u32, &targets, source, false);
        self.count_unmatched(name, &outputs.batch, first..first + admitted, &targets);
        let too_wide =
            || Fault::new(Code::TOO_LARGE, format!("too many outputs at once for the subscriptions of `{name}`"));
        if admitted > 0 {
            outputs.admitted_until = first + admitted;
        }
        let parcel = Parcel { first, count: admitted, targets: if admitted > 0 { targets } else { Vec::new() } };
        Ok((parcel, refusal.map(blamed).or_else(|| (admitted < count).then(too_wide))))
    }

    fn count_unmatched(&mut self, name: &str, batch: &Batch, messages: Range<u32>, targets: &[Target]) {
        if targets.iter().all(|target| !target.filter.is_empty())
            && let Some(&Named::Topic(topic)) = self.context.metadata.names.get(name)
        {
            let is_unmatched = |&index: &u32| {
                let message = batch.message(index);
                !targets.iter().any(|target| target.accepts(&message))
            };
            self.effects.unmatched.push((topic, messages.filter(is_unmatched).count() as u64));
        }
    }

    /// Takes as many of these messages as every target has room for. In `source` each takes the place of an input, so
    /// there is always room. With `may_cut`, it keeps to this worker's share of the room.
    fn admit(
        &mut self,
        batch: &Batch,
        messages: Range<u32>,
        targets: &[Target],
        source: Option<QueueId>,
        may_cut: bool,
    ) -> Admitted {
        let mut admitted = Admitted { count: messages.len() as u32, refusal: None };
        if targets.iter().any(Target::is_topic) {
            self.effects.steps += 1;
            return admitted;
        }
        for target in targets.iter().filter(|target| source != Some(target.queue)) {
            let left = messages.start..messages.start + admitted.count;
            admitted = self.stop_at_limit(batch, left, target, may_cut).unwrap_or(admitted);
        }
        let taken = messages.start..messages.start + admitted.count;
        let are_keyed_here = batch.key_hashes().is_some()
            && !taken.is_empty()
            && batch.shard(taken.start, self.context.config.shards) == Some(self.group.id());
        for target in targets {
            let added = if target.filter.is_empty() {
                Size { messages: admitted.count.into(), bytes: batch.span(taken.clone()).len() as u64 }
            } else {
                matching(batch, taken.clone(), target).map(|(_, size)| size).sum()
            };
            let effect = self.effects.queues.entry(target.queue).or_default();
            effect.added = effect.added + added;
            if target.delay == 0 && !batch.has_attributes() {
                effect.ready += added.messages;
            } else if target.delay == 0 && are_keyed_here {
                self.keyed.entry(target.queue).or_default().0 += added.messages;
            }
        }
        self.effects.steps += Work::of(batch, taken, targets, usize::MAX).steps;
        admitted
    }

    /// `None` if the target has room for all of these messages.
    fn stop_at_limit(&self, batch: &Batch, messages: Range<u32>, target: &Target, may_cut: bool) -> Option<Admitted> {
        let info = &self.context.metadata.queues[&target.queue];
        let Settings { max_messages, max_bytes, .. } = info.settings;
        if max_messages == 0 && max_bytes == 0 {
            return None;
        }
        let Room { in_queue, at_once, is_all_seen } =
            self.context.quotas().room(target.queue, &info.settings, self.context.view.leading_workers);
        let mut added = self.effects.queues.get(&target.queue).map(|effect| effect.added).unwrap_or_default();
        for (index, size) in matching(batch, messages.clone(), target) {
            let goes_anyway = !may_cut || is_all_seen && added.is_zero();
            added = added + size;
            let limit = if added.messages > in_queue.messages {
                format!("{max_messages} messages")
            } else if added.bytes > in_queue.bytes {
                format!("{max_bytes} bytes")
            } else if goes_anyway || added.messages <= at_once.messages && added.bytes <= at_once.bytes {
                continue;
            } else {
                return Some(Admitted { count: index - messages.start, refusal: None });
            };
            let detail =
                format!("queue `{}` is full: its limit is {limit}; consume from it or raise the limit", info.name);
            return Some(Admitted {
                count: index - messages.start,
                refusal: Some(Fault::new(Code::QUEUE_FULL, detail)),
            });
        }
        None
    }

    pub fn check_disk(&self) -> Result<(), Fault> {
        let is_full = |&node: &u64| {
            self.context.view.disk_of(node) == DiskLevel::Full && !self.group.is_behind(node, self.context)
        };
        let Some(node) = self.group.replica().applied().members().find(is_full) else { return Ok(()) };
        let node = self.context.metadata.name_of(node);
        let detail = format!("the disk of node {node} is nearly full; pushes resume when there is room again");
        Err(Fault::new(Code::DISK_FULL, detail))
    }
}

pub(super) fn queue_target(metadata: &Metadata, name: &str, filter: &[(String, Vec<u8>)]) -> Result<Target, Fault> {
    let (queue, info) = metadata.plain_queue(name)?;
    let Settings { delay, dedup_window, .. } = info.settings;
    Ok(Target { delay, dedup_window, filter: filter.to_vec(), ..Target::plain(queue) })
}

/// The queue or retained topic of this name, or else the subscribers of this topic. There is at least one.
pub(super) fn targets_of(metadata: &Metadata, name: &str) -> Result<Vec<Target>, Fault> {
    let Some(Named::Topic(id)) = metadata.names.get(name) else { return Ok(vec![queue_target(metadata, name, &[])?]) };
    if let Some(retention) = metadata.retentions.get(id) {
        let dedup_window = Settings::default().dedup_window;
        let partitions = retention.partitions();
        return Ok(vec![Target { partition: Target::BY_KEY, partitions, dedup_window, ..Target::plain(*id) }]);
    }
    let subscriptions = &metadata.topics[id].subscriptions;
    if subscriptions.is_empty() {
        let detail = format!(
            "topic `{name}` has no subscription, so nothing would keep the message; add one with \
                 `fabriq topic subscribe {name} QUEUE`"
        );
        return Err(Fault::new(Code::CONFLICT, detail));
    }
    subscriptions.iter().map(|subscription| queue_target(metadata, &subscription.queue, &subscription.filter)).collect()
}

/// The index and size of each of these messages that the target's filter lets through.
fn matching(batch: &Batch, messages: Range<u32>, target: &Target) -> impl Iterator<Item = (u32, Size)> {
    let matches = messages.filter(|&index| target.filter.is_empty() || target.accepts(&batch.message(index)));
    matches.map(|index| (index, Size { messages: 1, bytes: batch.span(index..index + 1).len() as u64 }))
}

/// Tells the steps that lease a message again until when it backs off, if it does. Applying them cannot look that up.
pub(super) async fn note_backoffs(steps: &mut [Step], state: &mut State) {
    for step in steps {
        if let Verdict::LeaseAgain(queue, position) = step.verdict
            && let Some(stored) = state.queues.inspect(queue)
            && let Some(due) = stored.backoff_end(position).await
        {
            let QueuePosition { priority, sequence, attempt } = position;
            step.verdict = Verdict::LeaseAgainDelayed { priority, queue, attempt, sequence, due };
        }
    }
}
