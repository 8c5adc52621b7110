//! A shard's leader, for one term. It turns requests, orders and timers into entries, and entries into answers.

use std::{cmp::Ordering, collections::BTreeSet};

use bytes::Bytes;
use fabriq_protocol::{
    GroupId, Micros, NodeId, SECOND,
    batch::Batch,
    codec::Record,
    fault::{Code, Fault},
    limits::{self, check_size},
    reply::{Done, FoundOriginal, Leased, Pushed, Reply, Settled, Span},
    request::{Push, Request, Settle},
    search::{Amend, Amendment},
    table,
    topic::{Append, FetchRecords, Layout},
};

use super::{
    admission::{Admission, Admitted, Wait, check_load, note_backoffs, wait_for_fan_out},
    amendments,
    bodies::{Bodies, stretches},
    candidates,
    feeds::{self, Feeds},
    fetches::{self, Answer, Tails},
    forwarding::{Forwarding, Shipment},
    groups::GroupRequest,
    maintenance::{Maintenance, rules_for},
    outputs::find_cut,
    pending_writes::{NextEntry, PendingWrites, parse_writes},
    proposals::{Completion, Effect, Effects, Proposals},
    queries::Query,
    readers::Readers,
    search::Search,
    time::ShardTime,
    timetable::{DueTick, Timetable},
    trims,
};
use crate::{
    QueueId,
    context::Context,
    event::Event,
    group::Group,
    mail::{Caller, FIRST_BROKER_CLIENT, LeaseOrder, LeaseResult, Notice},
    peer::{Abandon, Deliver, Delivered, Extend, Fetched, PeerMessage},
    schedule,
    stamp::Stamp,
    state::{
        Outcome, State,
        memory::session_of,
        op::{
            AppendPacked, Arrive, ChangeGroup, Finish, ForgetTicks, Mark, OpenSession, Revoke, Step, Store, Tick,
            Verdict,
        },
        partitions::PartitionId,
        tables::Backfill,
    },
};

const FENCES_MAX: usize = 100_000;
/// A fence for a version that never comes must not stay for ever. A caller that is still there asks again.
const FENCE_WITHIN: Micros = 2 * SECOND;
/// Peeks are refused while this many requests wait for the disk.
const BODY_REQUESTS_MAX: usize = 64;
const RECORD_REQUESTS_MAX: usize = 256;

/// Further ones wait until these are applied.
const TICKS_AT_ONCE: usize = 16;

/// What bodies are wanted for.
pub(super) enum Purpose {
    Lease(u64, Leased),
    Fill(Fetched),
    Peek(Caller, Vec<Span>),
    Search(Caller, Box<Search>),
    FindLeases(Caller, Vec<Leased>),
    Forward(Shipment),
    Fetch(Caller, Box<Answer>),
    Feed(Box<feeds::Step>),
    /// With the indexes of the entries.
    Compact(Vec<u64>),
}

/// What every replica of a shard has, and its leader works on.
pub(super) struct Parts {
    pub id: GroupId,
    pub group: Group,
    pub state: State,
    pub bodies: Bodies<Purpose>,
    /// The same for partitions.
    pub records: Bodies<Purpose>,
    /// The queues whose candidate or size may have changed.
    pub touched: BTreeSet<QueueId>,
}

/// A caller that waits for the shard to reach a catalog version.
struct Fence {
    version: u64,
    caller: Caller,
    until: Micros,
}

#[derive(Default)]
pub(super) struct Leader {
    proposals: Proposals,
    time: ShardTime,
    maintenance: Maintenance,
    timetable: Timetable,
    tasks_in_flight: usize,
    /// A round of maintenance tasks has ended, and may have left more.
    has_more_tasks: bool,
    fences: Vec<Fence>,
    /// The newest catalog version that has been proposed for its own sake.
    marked: u64,
    forwarding: Forwarding,
    pending_writes: PendingWrites,
    tails: Tails,
    /// The partitions that have changed since their waiting readers were looked at.
    grown: BTreeSet<PartitionId>,
    feeds: Feeds,
    readers: Readers,
    /// When retention next has something to drop.
    next_trim: Option<Micros>,
}

impl Leader {
    pub fn new(context: &Context) -> Self {
        Self { readers: Readers::new(context.now), ..Self::default() }
    }

    pub fn pending(&self, queue: QueueId) -> Effect {
        self.proposals.pending(queue)
    }

    pub fn time(&mut self, parts: &Parts, context: &Context) -> Micros {
        self.time.read(context.now, context.cluster_time(), parts.state.meta.now)
    }

    pub fn job_waited(&mut self, waited: Micros, context: &Context) {
        self.time.job_waited(context.now, waited);
    }

    /// The shard serves again after a backup.
    pub fn resumed(&mut self, context: &Context) {
        self.time.give_grace(context.now);
    }

    fn propose(&mut self, op: &impl Record, completion: Completion, parts: &mut Parts, context: &mut Context) {
        self.propose_with(op, completion, Effects::default(), parts, context);
    }

    fn propose_with(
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

    /// Serves a request that its group has screened, other than a push.
    pub async fn serve(
        &mut self,
        caller: Caller,
        request: Request,
        parts: &mut Parts,
        context: &mut Context,
    ) -> Result<(), Fault> {
        let answer = Completion::Answer(caller);
        match request {
            Request::GetRow(_)
            | Request::Scan(_)
            | Request::CountRows(_)
            | Request::GetBacklog(_)
            | Request::Count(_)
            | Request::CountRanges(_)
            | Request::ReadHistory(_)
            | Request::Seek(_)
            | Request::ListGroups(_)
            | Request::Peek(_)
            | Request::Find(_) => {
                parts.group.confirm_read(caller, request)?;
            }
            Request::Open(_) => {
                check_load(0, context)?;
                self.propose(&OpenSession { key: caller.key }, answer, parts, context);
            }
            Request::Cancel(cancel) => {
                check_load(size_of_val(cancel.keep.as_slice()), context)?;
                self.propose(&Revoke { holder: cancel.holder, keep: cancel.keep }, answer, parts, context);
            }
            Request::Fence(_) if self.fences.len() >= FENCES_MAX => {
                return Err(Fault::elsewhere("too many changes are waiting for this shard"));
            }
            Request::Fence(fence) => {
                self.fences.push(Fence { version: fence.catalog_version, caller, until: context.now + FENCE_WITHIN });
            }
            Request::FindLeases(find) => {
                check_bodies(parts)?;
                let granted = parts.state.find_leases(context.metadata.queue(&find.queue)?.0, find.tag).await;
                let leases: Vec<Leased> = granted.into_iter().map(|granted| granted.into_lease(parts.id)).collect();
                let wanted: Vec<_> = leases.iter().flat_map(|leased| stretches(&leased.messages.spans)).collect();
                parts.bodies.request(
                    Purpose::FindLeases(caller, leases),
                    wanted.into_iter(),
                    parts.group.log(),
                    context,
                );
            }
            Request::FindOriginal(find) => {
                let seen = parts.state.find_original(context.metadata.queue(&find.queue)?.0, find.key, &find.id).await;
                context.answer(caller, FoundOriginal { first: seen.map(|seen| (seen.entry, seen.offset)) });
            }
            Request::FetchRecords(fetch) => Box::pin(self.fetch(caller, fetch, parts, context)).await?,
            Request::Append(append) => self.append(caller, append, parts, context)?,
            Request::DeleteRecords(delete) => {
                let id = fetches::resolve(&delete.partition, parts.id, context)?;
                let trim = trims::entry(id, &context.metadata.retentions[&id.topic], delete.before);
                self.propose(&trim, answer, parts, context);
            }
            Request::Attend(attend) => {
                let assignment = self.group_request(caller, parts, context).attend(attend)?;
                context.answer(caller, assignment);
            }
            Request::Commit(commit) => self.change_group(caller, |asked| asked.commit(commit), parts, context)?,
            Request::PutRoster(put) => self.change_group(caller, |asked| asked.put_roster(put), parts, context)?,
            Request::DeleteGroup(delete) => {
                self.change_group(caller, |asked| asked.delete(delete.group), parts, context)?
            }
            Request::Amend(amend) => self.amend(caller, amend, parts, context)?,
            _ => return Err(Fault::invalid(format!("this request cannot go to group {}", parts.id))),
        }
        Ok(())
    }

    fn group_request<'a>(&'a mut self, caller: Caller, parts: &'a Parts, context: &'a Context) -> GroupRequest<'a> {
        let term = parts.group.replica().term();
        GroupRequest { caller, shard: parts.id, term, groups: &parts.state.groups, readers: &mut self.readers, context }
    }

    fn change_group(
        &mut self,
        caller: Caller,
        work_out: impl FnOnce(GroupRequest) -> Result<ChangeGroup, Fault>,
        parts: &mut Parts,
        context: &mut Context,
    ) -> Result<(), Fault> {
        check_load(0, context)?;
        let change = work_out(self.group_request(caller, parts, context))?;
        self.propose(&change, Completion::Answer(caller), parts, context);
        Ok(())
    }

    /// What is applied is committed, so records need no word from a majority. That there are none does.
    async fn fetch(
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

    fn append(
        &mut self,
        caller: Caller,
        append: Append,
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
        self.propose(&op, Completion::Answer(caller), parts, context);
        Ok(())
    }

    /// Proposes a feed's step, whose records have been read.
    pub fn feed(&mut self, step: feeds::Step, bodies: Vec<Bytes>, parts: &mut Parts, context: &mut Context) {
        if !parts.group.serves() {
            return self.feeds.ended(step.id);
        }
        let mut admission = Admission::new(&parts.group, context);
        if let Some(feed) = self.feeds.entry(step, bodies, &mut admission, context) {
            let effects = admission.into_effects(&parts.state);
            self.propose_with(&feed, Completion::Feed(feed.partition, feed.feed), effects, parts, context);
        }
    }

    /// Gives the readers and the subscribed queues of partitions what is new there.
    async fn serve_partitions(&mut self, parts: &mut Parts, context: &mut Context) {
        for id in std::mem::take(&mut self.grown) {
            self.feeds.wake(id);
            for (caller, fetch) in self.tails.take_woken(id, parts.state.partitions.head(id).end) {
                if let Err(fault) = answer_fetch(caller, &fetch, parts, context).await {
                    context.answer(caller, fault);
                }
            }
        }
        let needed_version = self.feeds.answer_questions(&mut parts.state, context).await;
        self.mark(needed_version, parts, context);
        for mut step in self.feeds.next_steps(parts.id, &mut parts.state, context).await {
            let wanted = std::mem::take(&mut step.plan.wanted).into_iter();
            parts.records.request(Purpose::Feed(Box::new(step)), wanted, parts.group.log(), context);
        }
    }

    /// Takes settlements, or the first of them, unless they have to wait.
    pub async fn settle(
        &mut self,
        caller: Caller,
        mut settle: Settle,
        parts: &mut Parts,
        context: &mut Context,
    ) -> Result<Option<(Settle, Wait)>, Fault> {
        let batch = Batch::parse(settle.outputs.clone())?;
        let cut = match find_cut(&settle.settlements, &batch, context) {
            Ok(cut) => cut,
            Err(wait) => return Ok(Some((settle, wait))),
        };
        if let Some(cut) = cut {
            cut.split_off(&mut settle.settlements);
        }
        let (mut finish, effects) = {
            let mut admission = Admission::new(&parts.group, context);
            let finish = admission.settle(settle, batch, context.metadata.rights(caller.key)?, &parts.state)?;
            (finish, admission.into_effects(&parts.state))
        };
        note_backoffs(&mut finish.steps, &mut parts.state).await;
        self.propose_with(&finish, Completion::Settled(caller, cut), effects, parts, context);
        Ok(None)
    }

    /// Takes a push, or some of it, unless it has to wait.
    pub async fn push(
        &mut self,
        caller: Caller,
        push: &Push,
        parts: &mut Parts,
        context: &mut Context,
    ) -> Result<Option<Wait>, Fault> {
        check_size("the batch", push.batch.len(), limits::BATCH_BYTES_MAX, "bytes")?;
        let batch = Batch::parse(push.batch.clone())?;
        let is_elsewhere = |index| batch.shard(index, context.config.shards).is_some_and(|to| to != parts.id);
        let partition = Layout::of_target(&push.target);
        if partition.is_none() && batch.has_attributes() && (0..batch.count()).any(is_elsewhere) {
            return Err(Fault::invalid("a message was sent to another shard than that of its key"));
        }
        check_load(batch.bytes().len(), context)?;
        if let Some(table) = push.target.strip_prefix(table::TARGET_PREFIX) {
            return Box::pin(self.write_rows(caller, push, table, &batch, parts, context)).await;
        }
        let mut room = Ok(());
        if let Some((name, asked, number)) = partition {
            context.metadata.check_knows(name, asked)?;
            room = self.feeds.check_room(PartitionId { topic: asked.topic, number }, &parts.state, context);
        }
        let mut admission = Admission::new(&parts.group, context);
        let store = match admission.push(push, &batch, room) {
            Ok(Store { refusal: Some(fault), batch, .. }) if batch.is_empty() && !push.in_doubt => return Err(fault),
            Ok(store) => Store { session: session_of(caller.key, push.session), ..store },
            Err(wait) => return Ok(Some(wait)),
        };
        let effects = admission.into_effects(&parts.state);
        self.propose_with(&store, Completion::Answer(caller), effects, parts, context);
        Ok(None)
    }

    async fn write_rows(
        &mut self,
        caller: Caller,
        &Push { session, sequence, in_doubt, .. }: &Push,
        table: &str,
        batch: &Batch,
        parts: &mut Parts,
        context: &mut Context,
    ) -> Result<Option<Wait>, Fault> {
        let session = session_of(caller.key, session);
        let mut writes = parse_writes(batch)?;
        let (admitted, effects) = Admission::new(&parts.group, context).writes(table, batch, &parts.state);
        let admitted = admitted.map(|(table, Admitted { count, refusal })| {
            writes.truncate(count as usize);
            (table, refusal)
        });
        match &admitted {
            Err(fault) if !in_doubt => return Err(fault.clone()),
            Ok(_) if writes.is_empty() && batch.count() > 0 => return Ok(Some(Wait::Quota)),
            _ => {}
        }
        let index = parts.group.replica().next_index();
        let is_new = self.pending_writes.take_batch(&mut parts.state, session, sequence, index).await;
        match admitted {
            Ok((table, refusal)) if is_new => {
                let op = self.next_entry(table, parts, context).write((session, sequence), writes, refusal).await;
                self.propose_with(&op, Completion::Answer(caller), effects, parts, context);
            }
            // An empty push answers with what the session has recorded, or else makes the refusal final.
            admitted => {
                // That gives back the room that it took.
                parts.touched.extend(effects.queues.into_keys());
                let expired = || Fault::new(Code::FORGOTTEN, "the writer's session has expired");
                let refusal = Some(admitted.err().unwrap_or_else(expired));
                let op = Store { session, sequence, targets: Vec::new(), refusal, batch: Bytes::new() };
                self.propose(&op, Completion::Answer(caller), parts, context);
            }
        }
        Ok(None)
    }

    fn next_entry<'a>(&'a mut self, table: QueueId, parts: &'a mut Parts, context: &'a Context) -> NextEntry<'a> {
        let now = self.time(parts, context);
        let index = parts.group.replica().next_index();
        self.pending_writes.begin(table, index, now, &mut parts.state, &context.metadata)
    }

    fn query<'a>(&mut self, parts: &'a mut Parts, context: &'a Context) -> Query<'a> {
        Query { now: self.time(parts, context), state: &mut parts.state, metadata: &context.metadata }
    }

    fn amend(&mut self, caller: Caller, amend: Amend, parts: &mut Parts, context: &mut Context) -> Result<(), Fault> {
        if let Amendment::Correct(body) = &amend.amendment {
            check_load(body.len(), context)?;
            Admission::new(&parts.group, context).check_disk()?;
        }
        check_load(size_of_val(amend.picks.as_slice()), context)?;
        let op = amendments::entry(amend, caller.key, &context.metadata, self.time(parts, context))?;
        if op.picks.is_empty() {
            context.answer(caller, Pushed::default());
        } else {
            self.propose(&op, Completion::Answer(caller), parts, context);
        }
        Ok(())
    }

    /// Answers a read for which a majority has confirmed this leader.
    pub async fn read(
        &mut self,
        caller: Caller,
        request: Request,
        parts: &mut Parts,
        context: &mut Context,
    ) -> Result<(), Fault> {
        context.metadata.rights(caller.key)?.authorize(&request)?;
        let reply: Reply = match request {
            Request::GetRow(get) => self.query(parts, context).get_row(&get).await?.into(),
            Request::Scan(scan) => self.query(parts, context).scan(scan).await?.into(),
            Request::CountRanges(count) => self.query(parts, context).count_ranges(&count).await?.into(),
            Request::ReadHistory(read) => self.query(parts, context).history(&read).await?.into(),
            Request::Seek(seek) => {
                let id = fetches::resolve(&seek.partition, parts.id, context)?;
                fetches::seek(&seek, id, &mut parts.state).await.into()
            }
            Request::ListGroups(list) => self.group_request(caller, parts, context).list(&list)?.into(),
            Request::FetchRecords(fetch) => return answer_fetch(caller, &fetch, parts, context).await,
            Request::GetBacklog(get) => {
                parts.state.backlog(context.metadata.table(&get.table)?.id, context.cluster_time()).await.into()
            }
            Request::CountRows(count) => parts.state.row_counts(context.metadata.table(&count.table)?.id).into(),
            Request::Count(count) => self.query(parts, context).count(&count.queue)?.into(),
            Request::Peek(peek) => {
                check_bodies(parts)?;
                let spans = self.query(parts, context).peek(&peek).await?;
                let wanted: Vec<_> = stretches(&spans).collect();
                parts.bodies.request(Purpose::Peek(caller, spans), wanted.into_iter(), parts.group.log(), context);
                return Ok(());
            }
            Request::Find(find) => {
                check_bodies(parts)?;
                let now = self.time(parts, context);
                let applied = parts.group.replica().applied().index;
                let query = Query { now, state: &mut parts.state, metadata: &context.metadata };
                let search = Search::begin(find, query, applied, context.is_busy()).await?;
                let wanted = search.stretches().into_iter();
                parts.bodies.request(Purpose::Search(caller, Box::new(search)), wanted, parts.group.log(), context);
                return Ok(());
            }
            _ => return Err(Fault::invalid("this request is no read")),
        };
        context.answer(caller, reply);
        Ok(())
    }

    /// Proposes a lease of a queue that has a candidate here.
    pub fn lease(&mut self, order: &LeaseOrder, parts: &mut Parts, context: &mut Context) {
        let effect = Effect { reserved: order.reserved, ..Effect::default() };
        let effects = Effects { queues: [(order.fetch.queue, effect)].into(), ..Effects::default() };
        let completion = Completion::Lease { job: order.job, home: order.home };
        self.propose_with(&candidates::grant(order, &context.metadata), completion, effects, parts, context);
    }

    /// Takes a message for the leader of a shard that serves.
    pub fn handle(&mut self, from: NodeId, message: &PeerMessage, parts: &mut Parts, context: &mut Context) {
        match *message {
            PeerMessage::Deliver(Deliver { ref arrive, .. }) => {
                // One that is not taken stays in its outbox, and comes again.
                match Arrive::decode(arrive) {
                    Ok(arrive) => self.take_forwards(from, arrive, parts, context),
                    Err(error) => context.log(parts.id, Event::UnreadableForward(from, error.to_string())),
                }
            }
            PeerMessage::FeedCheck(ref check) => self.feeds.handle(from, check.clone()),
            PeerMessage::Delivered(Delivered { to, expected, .. }) => self.forwarding.confirm(to, expected),
            PeerMessage::Abandon(Abandon { lease, was_sent, .. }) => {
                self.settle_whole(lease, if was_sent { Verdict::Abandon } else { Verdict::Release }, parts, context);
            }
            PeerMessage::Extend(Extend { lease, duration, .. }) => {
                self.settle_whole(lease, Verdict::Renew(duration), parts, context);
            }
            _ => {}
        }
    }

    fn take_forwards(&mut self, node: NodeId, mut arrive: Arrive, parts: &mut Parts, context: &mut Context) {
        let mut steps = 0;
        for parcel in arrive.forwards.iter_mut().flatten() {
            parcel.targets.retain(|target| !context.metadata.is_dropped(target.queue));
            steps += parcel.count as usize * parcel.targets.len().saturating_sub(1);
        }
        if wait_for_fan_out(steps, context).is_none() && check_load(arrive.batch.len(), context).is_ok() {
            let completion = Completion::Forward { node, from: arrive.from };
            self.propose_with(&arrive, completion, Effects { steps, ..Effects::default() }, parts, context);
        }
    }

    fn settle_whole(&mut self, lease: u64, verdict: Verdict, parts: &mut Parts, context: &mut Context) {
        let steps = vec![Step { lease, first: 0, count: u32::MAX, verdict }];
        let op = Finish { steps, rules: rules_for(&context.metadata, &parts.state, &[lease]), outputs: Bytes::new() };
        self.propose(&op, Completion::Nothing, parts, context);
    }

    /// Acts on the outcome of an entry of its own term, and returns the answer for a caller.
    pub fn applied(&mut self, index: u64, outcome: Outcome, parts: &mut Parts, context: &mut Context) -> Reply {
        assert_eq!(self.proposals.first_index(), Some(index), "a leader's entries are applied in order");
        let (completion, queues) = self.proposals.take_first(&mut context.load()).expect("it was just seen");
        parts.touched.extend(queues);
        match (completion, outcome) {
            (Completion::Answer(_), Outcome::Reply(reply) | Outcome::Amended(reply, _)) => return reply,
            (Completion::Settled(_, cut), Outcome::Reply(Reply::Settled(settled))) => {
                return Settled { cut, ..settled }.into();
            }
            (Completion::Lease { job, home }, Outcome::Granted(Some(granted))) => {
                let leased = granted.into_lease(parts.id);
                // A home node that has the entries reads the bodies from its own copy.
                let has_them = |span: &Span| parts.group.replica().has_reached(home, span.entry);
                let is_bare = leased.messages.spans.iter().all(has_them) && !context.view.is_stalled(home);
                let wanted: Vec<_> = stretches(&leased.messages.spans).filter(|_| !is_bare).collect();
                parts.bodies.request(Purpose::Lease(job, leased), wanted.into_iter(), parts.group.log(), context);
            }
            (Completion::Lease { job, .. }, _) => context.notify(Notice::Leased(job, LeaseResult::Nothing)),
            (Completion::Forward { node, from }, Outcome::Arrived(expected)) => {
                context.send(node, Delivered { from, to: parts.id, expected });
            }
            (Completion::Feed(partition, feed), _) => self.feeds.ended((partition, feed)),
            (Completion::Maintenance, _) => {
                self.tasks_in_flight -= 1;
                self.has_more_tasks = self.tasks_in_flight == 0;
            }
            _ => {}
        }
        Done.into()
    }

    /// Notes that an entry has changed a queue.
    pub fn changed(&mut self, queue: QueueId) {
        self.maintenance.changed(queue);
    }

    /// Notes that an entry has added to a partition, or fed a queue from it.
    pub fn grew(&mut self, partition: PartitionId) {
        self.grown.insert(partition);
    }

    /// Goes on with what waited for entries to be applied. The shard must serve.
    pub async fn advance(&mut self, parts: &mut Parts, context: &mut Context) {
        self.pending_writes.forget_through(parts.group.replica().applied().index);
        for fence in self.fences.extract_if(.., |fence| fence.version <= parts.state.meta.catalog_version) {
            context.answer(fence.caller, Done);
        }
        if let Some(next) = self.fences.iter().map(|fence| fence.version).min() {
            self.mark(next, parts, context);
        }
        if !self.grown.is_empty() || self.feeds.has_work() {
            Box::pin(self.serve_partitions(parts, context)).await;
        }
        for (shipment, wanted) in
            self.forwarding.due(parts.id, &mut parts.state.outbox, &context.view, context.now).await
        {
            parts.bodies.request(Purpose::Forward(shipment), wanted.into_iter(), parts.group.log(), context);
        }
        if std::mem::take(&mut self.has_more_tasks) {
            Box::pin(self.maintain(parts, context)).await;
        }
    }

    /// Gets this catalog version into the shard's log, if this node has it and it is not there or on its way already.
    fn mark(&mut self, version: u64, parts: &mut Parts, context: &mut Context) {
        let known = context.metadata.version();
        if self.marked.max(parts.state.meta.catalog_version) < version && version <= known {
            self.marked = known;
            self.propose(&Mark, Completion::Nothing, parts, context);
        }
    }

    /// The tick of a shard that serves. Returns how long it can do without another, if nothing else happens.
    pub async fn tick(&mut self, parts: &mut Parts, context: &mut Context) -> Micros {
        for fence in self.fences.extract_if(.., |fence| context.now > fence.until).collect::<Vec<_>>() {
            context
                .answer(fence.caller, Fault::elsewhere(format!("shard {} has not heard of the change yet", parts.id)));
        }
        if let Some(forwarded) = self.forwarding.tick(&parts.state.outbox, context.now) {
            self.propose(&forwarded, Completion::Nothing, parts, context);
        }
        for (caller, fetch) in self.tails.take_overdue(context.now) {
            if let Err(fault) = parts.group.confirm_read(caller, fetch.into()) {
                context.answer(caller, fault);
            }
        }
        self.readers.expire(context.now);
        self.feeds.tick(&parts.state);
        Box::pin(self.serve_partitions(parts, context)).await;
        self.maintain(parts, context).await;
        let is_awaited = !self.fences.is_empty() || !self.tails.is_empty() || self.feeds.is_waiting();
        if self.tasks_in_flight > 0 || is_awaited || parts.state.outbox.waiting().next().is_some() {
            return 0;
        }
        let tables: Vec<QueueId> = parts.state.tables.known().collect();
        let mut dues =
            vec![self.maintenance.next_due(&mut parts.state).await, self.timetable.next_due(), self.next_trim];
        for table in tables {
            dues.push(parts.state.tables.rows(table).next_expiry().await);
        }
        dues.into_iter().flatten().min().unwrap_or(Micros::MAX).saturating_sub(self.time(parts, context))
    }

    async fn maintain(&mut self, parts: &mut Parts, context: &mut Context) {
        if self.tasks_in_flight > 0 {
            return;
        }
        let now = self.time(parts, context);
        let metadata = context.metadata.clone();
        self.mark(metadata.row.drop_version, parts, context);
        let renewed_until = self.time.renewed_until(context.now, now);
        let is_short_of_disk = context.view.is_any_disk_low();
        for task in self.maintenance.due(&mut parts.state, &metadata, now, renewed_until, is_short_of_disk).await {
            self.propose(&task, Completion::Maintenance, parts, context);
        }
        let (trims, next_trim) = trims::due(&mut parts.state, &metadata, now).await;
        self.next_trim = next_trim;
        for task in trims {
            self.propose(&task, Completion::Maintenance, parts, context);
        }
        self.push_due_ticks(now, parts, context);
        for table in metadata.tables.values() {
            if parts.state.tables.share(table.id).is_some()
                && let Some(task) = self.next_entry(table.id, parts, context).expire().await
            {
                self.propose(&task, Completion::Maintenance, parts, context);
            }
            if metadata.backfills_wait_until.get(&table.id).is_none_or(|until| now >= *until) {
                self.backfill(table.id, table.watch_version, parts, context).await;
            }
        }
    }

    fn push_due_ticks(&mut self, now: Micros, parts: &mut Parts, context: &mut Context) {
        let schedules = self.timetable.update(parts.id, context.config.shards, &parts.state.ticks, &context.metadata);
        if !schedules.is_empty() {
            self.propose(&ForgetTicks { schedules }, Completion::Maintenance, parts, context);
        }
        for _ in 0..TICKS_AT_ONCE {
            let Some(tick) = self.timetable.take_due(now) else { break };
            match self.push_tick(&tick, parts, context) {
                Ok(()) => self.timetable.pushed(&tick),
                Err(fault) if self.timetable.refused(&tick, now) => {
                    context.log(parts.id, Event::TickRefused(tick.entry.schedule.name, fault.detail));
                }
                Err(_) => {}
            }
        }
    }

    fn push_tick(
        &mut self,
        DueTick { entry, at }: &DueTick,
        parts: &mut Parts,
        context: &mut Context,
    ) -> Result<(), Fault> {
        let batch = Batch::parse(schedule::message_of(&entry.schedule, *at)?.into())?;
        let mut admission = Admission::new(&parts.group, context);
        let targets = admission.tick(&entry.schedule.target, &batch)?;
        let effects = admission.into_effects(&parts.state);
        let tick = Tick { schedule: entry.id, at: *at, targets, batch: batch.bytes().clone() };
        self.propose_with(&tick, Completion::Maintenance, effects, parts, context);
        Ok(())
    }

    async fn backfill(&mut self, table: QueueId, watch_version: u64, parts: &mut Parts, context: &mut Context) {
        let Backfill { done, through, from } =
            parts.state.tables.share(table).map(|share| share.backfill.clone()).unwrap_or_default();
        // Only once the shard has applied an entry from after a watch changed can no write bring an older stamp.
        let through = if through > done { through } else { watch_version.min(parts.state.meta.catalog_version) };
        if through > done {
            let task = self.next_entry(table, parts, context).backfill(Backfill { done, through, from }).await;
            self.propose(&task, Completion::Maintenance, parts, context);
        } else {
            self.mark(watch_version, parts, context);
        }
    }

    /// Gives up what was under way. The group has told the callers of its proposals.
    pub fn end(mut self, parts: &mut Parts, context: &mut Context) {
        let ended = Vec::from_iter(std::iter::from_fn(|| self.proposals.take_first(&mut context.load())));
        for (completion, queues) in ended {
            parts.touched.extend(queues);
            if let Completion::Lease { job, .. } = completion {
                context.notify(Notice::Leased(job, LeaseResult::Broken));
            }
        }
        let readers = self.tails.take_overdue(Micros::MAX).into_iter().map(|(caller, _)| caller);
        for caller in self.fences.into_iter().map(|fence| fence.caller).chain(readers) {
            context.answer(caller, Fault::interrupted(format!("shard {} changed its leader", parts.id)));
        }
    }
}

fn check_bodies(parts: &Parts) -> Result<(), Fault> {
    if parts.bodies.waiting() >= BODY_REQUESTS_MAX {
        return Err(Fault::elsewhere(format!("too many reads of shard {} are waiting for the disk", parts.id)));
    }
    Ok(())
}

async fn answer_fetch(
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
