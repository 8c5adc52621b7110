//! A shard's leader, for one term. It turns requests, orders and timers into entries, and entries into answers.

use bytes::Bytes;
use fabriq_protocol::{
    Micros, NodeId,
    batch::Batch,
    codec::Record,
    fault::Fault,
    limits::{self, check_size},
    reply::{Done, FoundOriginal, Leased, Pushed, Reply, Settled, Span},
    request::{Push, Request, Settle},
    search::{Amend, Amendment},
    table,
    topic::Layout,
};

use super::{
    admission::{Admission, Wait, check_load, note_backoffs, wait_for_fan_out},
    amendments,
    bodies::stretches,
    candidates,
    fences::Fences,
    fetches,
    forwarding::Forwarding,
    groups::GroupLeader,
    maintenance::{Maintenance, rules_for},
    outputs::find_cut,
    partitions::{PartitionLeader, answer_fetch},
    parts::{Parts, Purpose},
    proposals::{Completion, Effect, Effects},
    proposer::Proposer,
    queries::Query,
    search::Search,
    tables::TableLeader,
    ticks,
    timetable::Timetable,
    trims,
};
use crate::{
    QueueId,
    context::Context,
    event::Event,
    mail::{Caller, LeaseOrder, LeaseResult, Notice},
    peer::{Abandon, Deliver, Delivered, Extend, PeerMessage},
    state::{
        Outcome,
        memory::session_of,
        op::{Arrive, Finish, OpenSession, Revoke, Step, Store, Verdict},
        partitions::PartitionId,
    },
};

/// Peeks are refused while this many requests wait for the disk.
const BODY_REQUESTS_MAX: usize = 64;

#[derive(Default)]
pub(super) struct Leader {
    pub proposer: Proposer,
    pub partitions: PartitionLeader,
    groups: GroupLeader,
    tables: TableLeader,
    fences: Fences,
    forwarding: Forwarding,
    maintenance: Maintenance,
    timetable: Timetable,
    /// A round of maintenance tasks has ended, and may have left more.
    has_more_tasks: bool,
}

impl Leader {
    pub fn new(context: &Context) -> Self {
        Self { groups: GroupLeader::new(context.now), ..Self::default() }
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
            | Request::ScanOutwards(_)
            | Request::ReadHistory(_)
            | Request::Seek(_)
            | Request::ListGroups(_)
            | Request::Peek(_)
            | Request::Find(_) => {
                parts.group.confirm_read(caller, request)?;
            }
            Request::Open(_) => {
                check_load(0, context)?;
                self.proposer.propose(&OpenSession { key: caller.key }, answer, parts, context);
            }
            Request::Cancel(cancel) => {
                check_load(size_of_val(cancel.keep.as_slice()), context)?;
                self.proposer.propose(&Revoke { holder: cancel.holder, keep: cancel.keep }, answer, parts, context);
            }
            Request::Fence(fence) => self.fences.add(caller, fence.catalog_version, context.now)?,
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
            Request::FetchRecords(fetch) => Box::pin(self.partitions.fetch(caller, fetch, parts, context)).await?,
            Request::Append(append) => self.partitions.append(caller, append, &mut self.proposer, parts, context)?,
            Request::DeleteRecords(delete) => {
                let id = fetches::resolve(&delete.partition, parts.id, context)?;
                let trim = trims::entry(id, &context.metadata.retentions[&id.topic], delete.before);
                self.proposer.propose(&trim, answer, parts, context);
            }
            Request::Attend(attend) => self.groups.attend(caller, attend, &mut self.proposer, parts, context)?,
            Request::Commit(commit) => {
                self.groups.change(caller, |asked| asked.commit(commit), &mut self.proposer, parts, context)?
            }
            Request::PutGroupMetadata(put) => {
                self.groups.change(caller, |asked| asked.put_metadata(put), &mut self.proposer, parts, context)?
            }
            Request::DeleteGroup(delete) => {
                self.groups.change(caller, |asked| asked.delete(delete.group), &mut self.proposer, parts, context)?
            }
            Request::Amend(amend) => self.amend(caller, amend, parts, context)?,
            _ => return Err(Fault::invalid(format!("this request cannot go to group {}", parts.id))),
        }
        Ok(())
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
        self.proposer.propose_with(&finish, Completion::Settled(caller, cut), effects, parts, context);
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
            return Box::pin(self.tables.write(caller, (push, &batch), table, &mut self.proposer, parts, context))
                .await;
        }
        let mut room = Ok(());
        if let Some((name, asked, number)) = partition {
            context.metadata.check_knows(name, asked)?;
            room = self.partitions.feeds.check_room(PartitionId { topic: asked.topic, number }, &parts.state, context);
        }
        let mut admission = Admission::new(&parts.group, context);
        let store = match admission.push(push, &batch, room) {
            Ok(Store { refusal: Some(fault), batch, .. }) if batch.is_empty() && !push.in_doubt => return Err(fault),
            Ok(store) => Store { session: session_of(caller.key, push.session), ..store },
            Err(wait) => return Ok(Some(wait)),
        };
        let effects = admission.into_effects(&parts.state);
        self.proposer.propose_with(&store, Completion::Answer(caller), effects, parts, context);
        Ok(None)
    }

    fn query<'a>(&mut self, parts: &'a mut Parts, context: &'a Context) -> Query<'a> {
        Query { now: self.proposer.time(parts, context), state: &mut parts.state, metadata: &context.metadata }
    }

    fn amend(&mut self, caller: Caller, amend: Amend, parts: &mut Parts, context: &mut Context) -> Result<(), Fault> {
        if let Amendment::Correct(body) = &amend.amendment {
            check_load(body.len(), context)?;
            Admission::new(&parts.group, context).check_disk()?;
        }
        check_load(size_of_val(amend.picks.as_slice()), context)?;
        let op = amendments::entry(amend, caller.key, &context.metadata, self.proposer.time(parts, context))?;
        if op.picks.is_empty() {
            context.answer(caller, Pushed::default());
        } else {
            self.proposer.propose(&op, Completion::Answer(caller), parts, context);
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
            Request::ScanOutwards(scan) => self.query(parts, context).scan_outwards(scan).await?.into(),
            Request::ReadHistory(read) => self.query(parts, context).history(&read).await?.into(),
            Request::Seek(seek) => {
                let id = fetches::resolve(&seek.partition, parts.id, context)?;
                fetches::seek(&seek, id, &mut parts.state).await.into()
            }
            Request::ListGroups(list) => self.groups.request(caller, parts, context).list(&list)?.into(),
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
                let now = self.proposer.time(parts, context);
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
        self.proposer.propose_with(&candidates::grant(order, &context.metadata), completion, effects, parts, context);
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
            PeerMessage::FeedCheck(ref check) => self.partitions.feeds.handle(from, check.clone()),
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
            self.proposer.propose_with(&arrive, completion, Effects { steps, ..Effects::default() }, parts, context);
        }
    }

    fn settle_whole(&mut self, lease: u64, verdict: Verdict, parts: &mut Parts, context: &mut Context) {
        let steps = vec![Step { lease, first: 0, count: u32::MAX, verdict }];
        let op = Finish { steps, rules: rules_for(&context.metadata, &parts.state, &[lease]), outputs: Bytes::new() };
        self.proposer.propose(&op, Completion::Nothing, parts, context);
    }

    /// Acts on the outcome of an entry of its own term, and returns the answer for a caller.
    pub fn applied(&mut self, index: u64, outcome: Outcome, parts: &mut Parts, context: &mut Context) -> Reply {
        let (first, completion) = self.proposer.take_first(parts, context).expect("it has proposed the entry");
        assert_eq!(first, index, "a leader's entries are applied in order");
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
            (Completion::Feed(partition, feed), _) => self.partitions.feeds.ended((partition, feed)),
            (Completion::Maintenance, _) => self.has_more_tasks = !self.proposer.has_tasks(),
            _ => {}
        }
        Done.into()
    }

    /// Notes that an entry has changed a queue.
    pub fn changed(&mut self, queue: QueueId) {
        self.maintenance.changed(queue);
    }

    /// Goes on with what waited for entries to be applied. The shard must serve.
    pub async fn advance(&mut self, parts: &mut Parts, context: &mut Context) {
        self.tables.pending_writes.forget_through(parts.group.replica().applied().index);
        if !self.fences.is_empty()
            && let Some(next) = Box::pin(self.fences.pass(parts, context)).await
        {
            self.proposer.mark(next, parts, context);
        }
        if self.partitions.has_work() {
            Box::pin(self.partitions.advance(&mut self.proposer, parts, context)).await;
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

    /// The tick of a shard that serves. Returns how long it can do without another, if nothing else happens.
    pub async fn tick(&mut self, parts: &mut Parts, context: &mut Context) -> Micros {
        self.fences.expire(parts.id, context);
        if let Some(forwarded) = self.forwarding.tick(&parts.state.outbox, context.now) {
            self.proposer.propose(&forwarded, Completion::Nothing, parts, context);
        }
        self.groups.tick(context.now);
        Box::pin(self.partitions.tick(&mut self.proposer, parts, context)).await;
        self.maintain(parts, context).await;
        let is_awaited = !self.fences.is_empty() || self.partitions.is_waiting();
        if self.proposer.has_tasks() || is_awaited || parts.state.outbox.waiting().next().is_some() {
            return 0;
        }
        let tables: Vec<QueueId> = parts.state.tables.known().collect();
        let mut dues = vec![
            self.maintenance.next_due(&mut parts.state).await,
            self.timetable.next_due(),
            self.partitions.next_trim,
        ];
        for table in tables {
            dues.push(parts.state.tables.rows(table).next_expiry().await);
        }
        dues.into_iter().flatten().min().unwrap_or(Micros::MAX).saturating_sub(self.proposer.time(parts, context))
    }

    async fn maintain(&mut self, parts: &mut Parts, context: &mut Context) {
        if self.proposer.has_tasks() {
            return;
        }
        let now = self.proposer.time(parts, context);
        let metadata = context.metadata.clone();
        self.proposer.mark(metadata.row.drop_version, parts, context);
        let renewed_until = self.proposer.clock.renewed_until(context.now, now);
        let is_short_of_disk = context.view.is_any_disk_low();
        for task in self.maintenance.due(&mut parts.state, &metadata, now, renewed_until, is_short_of_disk).await {
            self.proposer.propose(&task, Completion::Maintenance, parts, context);
        }
        self.partitions.trim(now, &mut self.proposer, parts, context).await;
        ticks::push_due(&mut self.timetable, now, &mut self.proposer, parts, context);
        self.tables.maintain(now, &mut self.proposer, parts, context).await;
    }

    /// Gives up what was under way. The group has told the callers of its proposals.
    pub fn end(mut self, parts: &mut Parts, context: &mut Context) {
        while let Some((_, completion)) = self.proposer.take_first(parts, context) {
            if let Completion::Lease { job, .. } = completion {
                context.notify(Notice::Leased(job, LeaseResult::Broken));
            }
        }
        for caller in self.fences.into_callers().chain(self.partitions.into_callers()) {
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
