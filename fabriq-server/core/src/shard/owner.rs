//! Everything about one shard on one node. Only its worker touches it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bytes::Bytes;
use fabriq_protocol::{
    GroupId, Micros, NodeId, SECOND,
    fault::Fault,
    reply::{Counts, Done, FoundLeases, Leased, Messages, Reply},
    request::Request,
};
use raft::eraftpb::Entry;

use super::{
    admission::Wait,
    announcer::Announcer,
    bodies::{Bodies, join, stretches},
    candidates::{self, Emptiness},
    checkpoints::Checkpoints,
    leader::Leader,
    parts::{Parts, Purpose},
    totals::Totals,
};
use crate::{
    QueueId,
    containment::contain_task,
    context::Context,
    event::{Event, Sample},
    group::Group,
    mail::{Caller, Candidate, LeaseOrder, LeaseResult, Notice},
    peer::{Fetched, PeerMessage, Size},
    read::{Found, Line},
    stamp::Stamp,
    state::partitions::Partitions,
    state::{Outcome, State, op::Op},
    store::wait_for,
};

/// A follower keeps the bodies that it applies for this long after it last filled a lease.
const FILLING_FOR: Micros = 2 * SECOND;

pub(crate) struct Shard {
    parts: Parts,
    /// With its term.
    leader: Option<(u64, Leader)>,
    was_serving: bool,
    was_held: bool,
    announcer: Announcer,
    filling_until: Micros,
    checkpoints: Checkpoints,
    totals: Totals,
    /// It met an entry that it cannot apply, and takes no more part until the node starts again.
    is_stopped: bool,
}

impl Shard {
    /// Waits for the disk.
    pub fn open(id: GroupId, context: &Context) -> Self {
        let group = Group::open(id, context);
        let state = wait_for(&context.store, State::open(group.space(), context.config.shards));
        Self {
            parts: Parts {
                id,
                group,
                state,
                bodies: Bodies::new(id, Line::Queues),
                records: Bodies::new(id, Line::Topics),
                touched: BTreeSet::new(),
            },
            leader: None,
            was_serving: false,
            was_held: false,
            announcer: Announcer::new(id),
            filling_until: 0,
            checkpoints: Checkpoints::default(),
            totals: Totals::default(),
            is_stopped: false,
        }
    }

    pub fn id(&self) -> GroupId {
        self.parts.id
    }

    pub fn is_led(&self) -> bool {
        self.leader.is_some()
    }

    /// The time of its last entry.
    pub fn logged(&self) -> Micros {
        self.parts.state.meta.now
    }

    /// A node with an older catalog may not serve the shard.
    fn needed_version(&self) -> u64 {
        self.parts.state.meta.catalog_version.max(1)
    }

    fn serving(&mut self) -> Option<(&mut Leader, &mut Parts)> {
        let (_, leader) = self.leader.as_mut().filter(|_| self.parts.group.serves())?;
        Some((leader, &mut self.parts))
    }

    /// Serves a request. One that has to wait comes back.
    pub async fn serve(&mut self, caller: Caller, request: Request, context: &mut Context) -> Option<(Request, Wait)> {
        self.try_serve(caller, request, context).await.unwrap_or_else(|fault| {
            context.answer(caller, fault);
            None
        })
    }

    async fn try_serve(
        &mut self,
        caller: Caller,
        request: Request,
        context: &mut Context,
    ) -> Result<Option<(Request, Wait)>, Fault> {
        let request = self.parts.group.screen(caller, request, context)?;
        let Some((request, (leader, parts))) = request.zip(self.serving()) else { return Ok(None) };
        match request {
            Request::Push(push) => {
                Ok(leader.push(caller, &push, parts, context).await?.map(|wait| (push.into(), wait)))
            }
            Request::Settle(settle) => {
                Ok(leader.settle(caller, settle, parts, context).await?.map(|(settle, wait)| (settle.into(), wait)))
            }
            request => leader.serve(caller, request, parts, context).await.map(|()| None),
        }
    }

    /// Returns whether its copy was deleted, so that it must be [opened again](Self::reopen).
    pub fn handle(&mut self, from: NodeId, message: PeerMessage, context: &mut Context) -> bool {
        if let Some((leader, parts)) = self.serving() {
            leader.handle(from, &message, parts, context);
        }
        !self.is_stopped && self.parts.group.handle(from, message, context)
    }

    pub fn node_lost(&mut self, node: NodeId, context: &Context) {
        if !self.is_stopped {
            self.parts.group.node_lost(node, context);
        }
    }

    pub async fn lease(&mut self, order: &LeaseOrder, context: &mut Context) {
        let queue = order.fetch.queue;
        self.announcer.ordered(order);
        self.parts.touched.insert(queue);
        let is_barred = context.metadata.rights(order.fetch.key).is_err()
            || self.parts.state.memory.is_barred(order.fetch.holder).await;
        let has_candidate = self.candidate(queue, context).is_some();
        match self.serving() {
            _ if is_barred => context.notify(Notice::Leased(order.job, LeaseResult::Broken)),
            Some((leader, parts)) if has_candidate => leader.lease(order, parts, context),
            _ => context.notify(Notice::Leased(order.job, LeaseResult::Nothing)),
        }
    }

    /// Adds the bodies to a lease from another node, if this copy has them.
    pub fn fill(&mut self, fetched: Fetched, context: &mut Context) {
        if !self.has_bodies(&fetched.leased) {
            return context.notify(Notice::Filled(fetched));
        }
        self.filling_until = context.now + FILLING_FOR;
        let wanted: Vec<_> = stretches(&fetched.leased.messages.spans).collect();
        self.parts.bodies.request(Purpose::Fill(fetched), wanted.into_iter(), self.parts.group.log(), context);
    }

    /// The leader has seen this copy store the entries, which are committed. They stay until the messages finish, which
    /// is after the lease was granted and has ended.
    fn has_bodies(&self, leased: &Leased) -> bool {
        let Parts { group, state, .. } = &self.parts;
        let count: u32 = leased.messages.spans.iter().map(|span| span.count).sum();
        let is_whole = state.meta.last_lease < leased.lease || state.leases.held(leased.lease) == count;
        is_whole && leased.messages.spans.iter().all(|span| span.entry <= group.log().last())
    }

    fn candidate(&mut self, queue: QueueId, context: &Context) -> Option<Candidate> {
        let (leader, parts) = self.serving().filter(|_| context.metadata.is_open_for_pops(queue))?;
        candidates::candidate(&mut parts.state, queue, leader.proposer.pending(queue), context.cluster_time())
    }

    /// The shard's time, if it is served here.
    pub fn time(&mut self, context: &Context) -> Option<Micros> {
        self.serving().map(|(leader, parts)| leader.proposer.time(parts, context))
    }

    /// Whether the shard is served here, and has nothing of the queue that was ready at this time.
    pub fn emptiness(&mut self, queue: QueueId, at: Micros, context: &Context) -> Emptiness {
        let has_candidate = self.candidate(queue, context).is_some();
        match self.serving() {
            // The home node's catalog is behind if the queue is gone, and it must not take that for emptiness.
            Some(_) if has_candidate || context.metadata.is_dropped(queue) => Emptiness::Unproved,
            Some(_) if !context.metadata.is_open_for_pops(queue) => Emptiness::Proved,
            Some((leader, parts)) => candidates::emptiness(&mut parts.state, queue, leader.proposer.pending(queue), at),
            None => Emptiness::Unproved,
        }
    }

    /// Has all of its queues looked at again, since their settings or this node's role have changed.
    pub fn touch_all(&mut self) {
        self.parts.touched.extend(self.announcer.announced());
        if self.leader.is_some() {
            self.parts.touched.extend(self.parts.state.queues.holding());
        }
    }

    /// Tells the dispatcher and the quotas of the queues that have changed. Returns whether one that had nothing ready
    /// now has.
    pub fn publish(&mut self, context: &mut Context) -> bool {
        let mut has_new = false;
        while let Some(queue) = self.parts.touched.pop_first() {
            context.quotas().set(queue, self.id(), self.limited_size(queue, context));
            self.announcer.leased_count(queue, self.capped_leases(queue, context), context);
            let candidate = self.candidate(queue, context);
            has_new |= self.announcer.candidate(queue, candidate, context);
        }
        has_new
    }

    /// What counts towards a queue's cap on leased messages here.
    fn capped_leases(&self, queue: QueueId, context: &Context) -> u64 {
        let counts = self.is_led() && context.metadata.pace(queue).max_leased > 0;
        self.parts.state.queues.counters(queue).filter(|_| counts).map_or(0, |counters| counters.leased)
    }

    /// What counts towards a queue's limit here, with what is on its way in.
    fn limited_size(&self, queue: QueueId, context: &Context) -> Size {
        // Behind a stalled disk it would not learn that another node has taken over.
        let counts = context.metadata.has_limit(queue) && !context.is_disk_stalled();
        let Some((_, leader)) = self.leader.as_ref().filter(|_| counts) else {
            return Size::default();
        };
        let counters = self.parts.state.queues.counters(queue);
        let stored = counters.map(|counters| Size { messages: counters.messages(), bytes: counters.bytes });
        stored.unwrap_or_default() + leader.proposer.pending(queue).added
    }

    pub fn awaits_write(&self) -> bool {
        !self.is_stopped && self.parts.group.awaits_write()
    }

    pub fn written(&mut self, write: u64, context: &mut Context) {
        self.parts.group.written(write, context);
    }

    pub fn loaded(&mut self, found: Found, context: &mut Context) {
        match found {
            Found::Bodies(Line::Queues, batches) => self.parts.bodies.loaded(batches, context),
            Found::Bodies(Line::Topics, batches) => self.parts.records.loaded(batches, context),
            found => self.parts.group.loaded(found, context),
        }
    }

    /// Returns how long the shard can do without another tick, if nothing else happens.
    pub async fn tick(&mut self, context: &mut Context) -> Micros {
        if self.is_stopped {
            return Micros::MAX;
        }
        let is_awake = self.parts.group.tick(self.needed_version(), context);
        let until_compaction = self.checkpoints.tick(&mut self.parts, context).await;
        let until_task = match self.serving() {
            Some((leader, parts)) => leader.tick(parts, context).await,
            None => Micros::MAX,
        };
        if is_awake { 0 } else { until_compaction.min(until_task) }
    }

    pub fn job_waited(&mut self, waited: Micros, context: &Context) {
        if let Some((_, leader)) = &mut self.leader {
            leader.proposer.clock.job_waited(context.now, waited);
        }
    }

    fn has_work(&self) -> bool {
        !self.is_stopped && self.parts.group.has_work()
    }

    /// Whether it has work that takes steps.
    pub fn is_backlogged(&self) -> bool {
        self.parts.group.has_unapplied() || self.wants_checkpoint()
    }

    fn wants_checkpoint(&self) -> bool {
        !self.is_stopped && self.parts.group.wants_checkpoint()
    }

    /// Does all that has become possible, as far as the turn's steps go. One that has stopped for rows does little more, so it
    /// must be called again.
    pub async fn advance(&mut self, context: &mut Context) {
        loop {
            self.advance_once(context).await;
            if !self.has_work() || self.is_backlogged() {
                return;
            }
        }
    }

    async fn advance_once(&mut self, context: &mut Context) {
        // Or a shard that always has entries to apply would never get to it.
        let may_checkpoint = context.steps_left() > 0;
        if !self.is_stopped {
            self.parts.group.advance();
            if context.steps_left() > 0 && self.parts.group.has_unapplied() {
                Box::pin(self.apply_committed(context)).await;
            }
        }
        if !self.is_stopped {
            if self.parts.group.install(context) {
                self.reopen(context).await;
            }
            self.parts.group.review(self.needed_version(), context);
            self.follow_role(context);
            self.lead(context).await;
        }
        while let Some((purpose, pieces)) =
            self.parts.bodies.next_finished(context).or_else(|| self.parts.records.next_finished(context))
        {
            self.use_bodies(purpose, pieces, context);
        }
        if may_checkpoint && self.wants_checkpoint() {
            let rows = self.parts.state.new_rows;
            self.checkpoints.take(&mut self.parts, context).await;
            context.spend(rows);
        }
    }

    async fn apply_committed(&mut self, context: &mut Context) {
        let started = (context.config.stopwatch)();
        while context.steps_left() > 0
            && let Some(entry) = self.parts.group.next_committed()
        {
            match self.apply(&entry, context).await {
                Ok(reply) => self.parts.group.mark_applied(&entry, reply, context),
                Err(why) => self.stop(entry.index, why, context).await,
            }
            context.spend(1 + std::mem::take(&mut self.parts.state.queues.steps));
        }
        context.notify(Notice::Sample(Sample::Apply((context.config.stopwatch)() - started)));
    }

    /// Returns the answer for whoever proposed the entry, or why it cannot be applied.
    async fn apply(&mut self, entry: &Entry, context: &mut Context) -> Result<Reply, String> {
        if !Group::is_command(entry) {
            return Ok(Done.into());
        }
        let freed_before = self.parts.state.references.freed.len();
        let (outcome, batch) = contain_task(async {
            let (stamp, op) = Stamp::split::<Op>(&entry.data);
            let batch = op.parsed_batch();
            (self.parts.state.apply(entry.index, stamp, op, &batch).await, batch)
        })
        .await?;
        context.note_applied();
        if matches!(outcome, Outcome::Granted(Some(_))) {
            context.note_lease();
        }
        if let Outcome::Amended(_, Some(line)) = &outcome {
            context.log(self.id(), Event::Audit(line.clone()));
        }
        for &index in &self.parts.state.references.freed[freed_before..] {
            context.cache().remove(self.parts.id, index);
        }
        if self.leader.is_some() || context.now < self.filling_until {
            context.cache().insert(self.id(), entry.index, Arc::new(batch));
        }
        let changed = self.parts.state.queues.touched.drain(..);
        let grown = self.parts.state.partitions.changed.drain(..);
        let Some((term, leader)) = &mut self.leader else { return Ok(Done.into()) };
        grown.for_each(|partition| leader.partitions.grew(partition));
        for queue in changed {
            leader.changed(queue);
            self.parts.touched.insert(queue);
        }
        Ok(if *term == entry.term {
            leader.applied(entry.index, outcome, &mut self.parts, context)
        } else {
            Done.into()
        })
    }

    async fn stop(&mut self, index: u64, why: String, context: &mut Context) {
        self.is_stopped = true;
        self.parts.group.stop(context);
        self.reopen(context).await;
        context.log(self.id(), Event::Stopped(index, why));
    }

    /// Takes the state from the store again. The group has given up its lead.
    pub async fn reopen(&mut self, context: &mut Context) {
        self.follow_role(context);
        self.parts.state = Box::pin(State::open(self.parts.group.space(), context.config.shards)).await;
    }

    /// Makes or ends the leader, as the group's role has changed.
    fn follow_role(&mut self, context: &mut Context) {
        let term = self.parts.group.led_term();
        if self.leader.as_ref().map(|(term, _)| *term) != term {
            self.touch_all();
            if let Some((_, leader)) = self.leader.take() {
                self.totals.end_leading(&self.parts.state);
                leader.end(&mut self.parts, context);
            }
            if let Some(term) = term {
                self.totals.begin_leading(&self.parts.state);
                self.leader = Some((term, Leader::new(context)));
            }
        }
        let is_held = self.parts.group.holder().is_some();
        if let Some((_, leader)) = self.leader.as_mut().filter(|_| self.was_held && !is_held) {
            leader.proposer.clock.give_grace(context.now);
        }
        self.was_held = is_held;
        if self.was_serving != self.parts.group.serves() {
            self.was_serving = !self.was_serving;
            self.touch_all();
        }
    }

    async fn lead(&mut self, context: &mut Context) {
        let Some((_, leader)) = &mut self.leader else { return };
        while !context.is_outdated()
            && let Some((caller, request)) = self.parts.group.next_read()
        {
            if let Err(fault) = Box::pin(leader.read(caller, request, &mut self.parts, context)).await {
                context.answer(caller, fault);
            }
        }
        if self.parts.group.serves() {
            leader.advance(&mut self.parts, context).await;
        }
    }

    fn use_bodies(&mut self, purpose: Purpose, pieces: Vec<Bytes>, context: &mut Context) {
        match purpose {
            Purpose::Lease(job, mut leased) => {
                leased.messages.batch = join(pieces);
                context.notify(Notice::Leased(job, LeaseResult::Granted(leased)));
            }
            Purpose::Fill(mut fetched) => {
                fetched.leased.messages.batch = join(pieces);
                context.notify(Notice::Filled(fetched));
            }
            Purpose::Peek(caller, spans) => context.answer(caller, Messages { spans, batch: join(pieces) }),
            Purpose::Search(caller, search) => context.answer(caller, search.finish(pieces)),
            Purpose::FindLeases(caller, mut leases) => {
                let mut pieces = pieces.into_iter();
                for Leased { messages, .. } in &mut leases {
                    messages.batch = join(pieces.by_ref().take(messages.spans.len()).collect());
                }
                context.answer(caller, FoundLeases { leases });
            }
            Purpose::Forward(shipment) => context.send(shipment.leader, shipment.with_bodies(join(pieces))),
            Purpose::Fetch(caller, answer) => context.answer(caller, answer.finish(pieces)),
            Purpose::Feed(step) => {
                if let Some((_, leader)) = &mut self.leader {
                    leader.partitions.feed(*step, pieces, &mut leader.proposer, &mut self.parts, context);
                }
            }
            Purpose::Compact(entries) => self.checkpoints.loaded(entries, pieces, &mut self.parts),
        }
    }

    /// None unless this replica leads.
    pub fn led_partitions(&self) -> Option<&Partitions> {
        self.leader.as_ref().map(|_| &self.parts.state.partitions)
    }

    /// What each queue has here, if this node leads, with the totals of what has happened under its lead.
    pub fn counts(&mut self, context: &Context) -> BTreeMap<QueueId, Counts> {
        let led = self.leader.is_some().then_some(&mut self.parts.state);
        self.totals.counts(led, &context.metadata, context.cluster_time())
    }
}

#[cfg(test)]
mod tests {
    use fabriq_protocol::{
        batch::MessageRef,
        request::{Open, Push},
    };

    use super::*;
    use crate::{
        metadata::ROOT_SERIAL,
        testing::{self, MapDisk, NODE},
    };

    const CALLER: Caller = Caller { node: NODE, client: 1, call: 1, key: ROOT_SERIAL };
    const QUEUE: QueueId = 1;

    /// The only copy of shard zero.
    struct Bench {
        shard: Shard,
        context: Context,
        disk: Arc<MapDisk>,
    }

    impl Bench {
        fn open(disk: Arc<MapDisk>) -> Self {
            let mut context = Context::new(testing::config(1), disk.clone(), 1);
            context.metadata = testing::metadata([]);
            context.view = testing::view();
            Self { shard: Shard::open(0, &context), context, disk }
        }

        fn elect(&mut self) {
            wait_for(&self.context.store.clone(), self.shard.tick(&mut self.context));
            self.write();
        }

        fn advance(&mut self) {
            self.context.begin_turn();
            wait_for(&self.context.store.clone(), self.shard.advance(&mut self.context));
        }

        fn serve(&mut self, request: Request) {
            let store = self.context.store.clone();
            assert!(wait_for(&store, self.shard.serve(CALLER, request, &mut self.context)).is_none());
        }

        /// Carries out its writes, until it has no more.
        fn write(&mut self) {
            self.advance();
            while let Some(write) = self.context.start_write() {
                self.disk.write(&write);
                self.shard.written(self.context.finish_write(), &mut self.context);
                self.advance();
            }
        }

        fn answer(&mut self) -> Option<Reply> {
            let answer = |notice| if let Notice::Answer(_, reply) = notice { Some(reply) } else { None };
            self.context.take_notices().into_iter().find_map(answer)
        }

        fn propose_push(&mut self) {
            self.serve(Open.into());
            self.write();
            let Some(Reply::Opened(opened)) = self.answer() else { panic!("no session") };
            let mut batch = Vec::new();
            MessageRef::default().write(&mut batch);
            let push =
                Push { session: opened.session, sequence: 1, in_doubt: false, target: "q".into(), batch: batch.into() };
            self.serve(push.into());
        }

        fn emptiness(&mut self) -> Emptiness {
            self.shard.emptiness(QUEUE, Micros::MAX, &self.context)
        }
    }

    #[test]
    fn it_answers_nothing_and_proves_no_queue_empty_until_it_leads() {
        let mut bench = Bench::open(testing::founded_disk());
        bench.serve(Open.into());
        assert!(matches!(bench.context.take_notices()[..], [Notice::NotServed(CALLER, 0)]));
        assert_eq!(bench.emptiness(), Emptiness::Unproved);
        bench.elect();
        assert_eq!(bench.emptiness(), Emptiness::Proved);
    }

    #[test]
    fn a_push_is_a_candidate_at_once_and_is_confirmed_only_when_written() {
        let mut bench = Bench::open(testing::founded_disk());
        bench.elect();
        bench.propose_push();
        bench.advance();
        assert!(bench.shard.publish(&mut bench.context));
        assert!(bench.answer().is_none());
        bench.write();
        assert!(matches!(bench.answer(), Some(Reply::Pushed(pushed)) if pushed.accepted == 1));
    }

    #[test]
    fn the_log_brings_back_what_no_checkpoint_has() {
        let mut bench = Bench::open(testing::founded_disk());
        bench.elect();
        bench.propose_push();
        bench.write();
        let mut restarted = Bench::open(bench.disk);
        assert!(restarted.shard.parts.state.queues.counters(QUEUE).is_none());
        restarted.elect();
        assert_eq!(restarted.shard.counts(&restarted.context)[&QUEUE].ready, 1);
    }
}
