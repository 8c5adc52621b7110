//! Passes each input to the part of the node that it is for, and each part's news to the others.

use std::{collections::BTreeMap, sync::Arc};

use fabriq_protocol::{
    CATALOG, GroupId, NodeId, SECOND,
    access::Keys,
    codec::Record,
    fault::{Code, Fault},
    frame::Envelope,
    reply::{Done, News, Reply, Status},
    request::{Admin, Change, Join, Request},
};

use super::{
    allotter::Allotter,
    cluster::Cluster,
    dispatcher::Dispatcher,
    io::{Input, Output, Part},
    journal::{Counters, Journal},
    links::{Arrival, Links},
    lists::{Lists, Publisher},
    liveness::{self, Sighting},
    outbox::Outbox,
    reporter::Reporter,
    router::ConsumerRouter,
    usage::UsageExchange,
    workers::Workers,
};
use crate::{
    access::revoked,
    clock::Now,
    config::{Config, GROUP_TICK, TICK},
    controller::Controller,
    event::Event,
    mail::{Caller, ClientId, FIRST_BROKER_CLIENT, Notice, Order},
    metadata::{Metadata, NODE_SERIAL, Serial},
    peer::{Frame, Holders, Missed, PeerMessage, Relay, Retired},
    store::Disk,
    view::View,
    worker::{Worker, WorkerInput},
};

pub struct Node {
    cluster: Cluster,
    controller: Controller,
    workers: Workers,
    links: Links,
    reporter: Reporter,
    router: ConsumerRouter,
    dispatcher: Dispatcher,
    allotter: Allotter,
    lists: Lists,
    publisher: Publisher,
    usage: UsageExchange,
    journal: Journal,
    outbox: Outbox,
    /// The key of each connection that has said hello.
    clients: BTreeMap<ClientId, Serial>,
    /// As last published, and whether it may be out of date.
    view: Arc<View>,
    is_view_due: bool,
    /// The nodes that were lost in this turn.
    lost: Vec<NodeId>,
    ticks: u64,
}

impl Node {
    /// Also returns the workers that the driver is to run. Where there is only one, the node runs it itself.
    pub fn open(config: Config, disk: Arc<dyn Disk>, now: Now) -> (Self, Vec<Worker>) {
        let config = Arc::new(config);
        let mut rng = fastrand::Rng::with_seed(config.seed);
        let controller = Controller::open(config.clone(), disk.clone(), rng.u64(..));
        let open_worker = |number| Worker::open(number, config.clone(), disk.clone(), rng.u64(..));
        let workers: Vec<Worker> = (0..config.workers).map(open_worker).collect();
        let mut cluster = Cluster::new(config.clone(), now);
        workers.iter().for_each(|worker| cluster.clock.note_logged(worker.logged()));
        let (workers, others) = Workers::new(workers);
        let mut node = Self {
            cluster,
            lists: Lists::open(controller.store().clone()),
            controller,
            workers,
            links: Links::new(config.id, config.boot),
            reporter: Reporter::default(),
            router: ConsumerRouter::new(rng.u64(..)),
            dispatcher: Dispatcher::new(rng.u64(..)),
            allotter: Allotter::new(config.boot),
            publisher: Publisher::default(),
            usage: UsageExchange::new(config.workers, config.boot),
            journal: Journal::default(),
            outbox: Outbox::new(config.id, config.workers),
            clients: BTreeMap::new(),
            view: Arc::default(),
            is_view_due: true,
            lost: Vec::new(),
            ticks: 0,
        };
        node.reporter.repeat();
        node.publish_metadata();
        node.publish_view();
        (node, others)
    }

    pub fn handle(&mut self, now: Now, input: Input) {
        self.cluster.clock.now = now;
        self.controller.set_time(now.monotonic, self.cluster.clock.offset());
        match input {
            Input::Tick => self.tick(),
            Input::Request { client, envelope, request } => {
                if let Err(fault) = self.take_request(client, envelope, request) {
                    self.outbox.reply(client, envelope.id, fault);
                }
            }
            Input::ClientClosed(client) => {
                self.clients.remove(&client);
                self.router.close(client, None, &mut self.outbox);
            }
            Input::Frame { from, frame } => self.take_frame(from, frame, true),
            Input::Notices(worker, notices) => self.take_notices(worker, notices.0),
            Input::Written(Part::Controller) => self.controller.written(),
            Input::Written(Part::SoleWorker) => self.tell_sole_worker(WorkerInput::Written),
            Input::Loaded(Part::Controller, loaded) => self.controller.loaded(loaded),
            Input::Loaded(Part::SoleWorker, loaded) => self.tell_sole_worker(WorkerInput::Loaded(loaded)),
            Input::Disk(level) => self.reporter.set_disk(level),
            Input::Gossip(health) => self.cluster.set_gossip(health),
            Input::Drain => {
                self.reporter.drain();
                self.router.send_away("the node is shutting down", &mut self.outbox);
            }
        }
    }

    fn tell_sole_worker(&mut self, input: WorkerInput) {
        self.workers.sole().expect("it asked for this").handle(self.cluster.now(), input);
    }

    fn tick(&mut self) {
        let phase = self.ticks * TICK;
        self.ticks += 1;
        for change in self.cluster.liveness.tick() {
            match change {
                liveness::Change::Lost(node) => self.node_lost(node, "has stopped answering"),
                liveness::Change::LinkCut(node) => self.log_of(node, true, "is reached only through another node"),
            }
        }
        if phase.is_multiple_of(GROUP_TICK) {
            self.send_heartbeats(phase.is_multiple_of(SECOND));
            self.tick_parts();
        }
        self.allotter.tick(&self.cluster, &mut self.outbox);
        if phase.is_multiple_of(SECOND) {
            self.allotter.review(&self.cluster, &mut self.outbox);
            self.update_own_address();
        }
    }

    fn send_heartbeats(&mut self, is_to_all: bool) {
        for (node, is_neighbour) in self.cluster.liveness.peers() {
            if is_neighbour || is_to_all {
                self.outbox.send(node, self.cluster.liveness.heartbeat(node, self.cluster.metadata.version()));
            }
            if is_to_all {
                self.links.mark(node);
            }
        }
    }

    fn tick_parts(&mut self) {
        self.cluster.clock.settle();
        self.publish_view();
        self.controller.tick(|group| self.cluster.copies(group));
        for worker in self.workers.tick(&mut self.outbox) {
            self.outbox.log(true, format!("worker {worker} has not answered for 5 s, so others will lead its shards"));
            self.outbox.output(Output::WorkerStalled(worker));
            self.reporter.repeat();
            self.usage.set_stalled(worker, true);
            self.dispatcher.set_stalled(worker, true, &self.cluster, &mut self.outbox);
        }
        let is_disk_stalled = self.controller.is_disk_stalled() || self.workers.is_disk_stalled();
        if self.reporter.set_disk_stalled(is_disk_stalled) {
            let text = if is_disk_stalled {
                "has not finished a read or write for 5 s, so others will lead"
            } else {
                "works again"
            };
            self.outbox.log(is_disk_stalled, format!("the disk {text}"));
        }
        self.router.tick(&self.cluster, &mut self.outbox);
        self.publisher.tick(|queue| self.dispatcher.ready_count(queue), &self.cluster, &mut self.outbox);
        self.dispatcher.tick(self.cluster.now());
        self.lists.save();
        self.usage.tick(&self.cluster);
        self.journal.write(&self.cluster.metadata, &mut self.outbox);
    }

    /// A node may come back under another address or zone. With no leader to take it, the next second brings another try.
    fn update_own_address(&mut self) {
        let Config { id: node, ref address, ref zone, seed, .. } = *self.cluster.config;
        if self.cluster.metadata.member(node).is_some_and(|member| member.address != *address || member.zone != *zone) {
            let join = Change::from(Join { node, address: address.clone(), zone: zone.clone(), replaces: 0 });
            let admin = Admin { token: seed ^ self.ticks, change: join.encode() };
            self.relay(Caller { node, client: 0, call: 0, key: NODE_SERIAL }, CATALOG, admin.into());
        }
    }

    fn take_request(&mut self, client: ClientId, envelope: Envelope, request: Request) -> Result<(), Fault> {
        let Envelope { id: call, group, relay } = envelope;
        let Self { cluster, router, outbox, .. } = self;
        if let Request::Hello(hello) = &request {
            self.clients.insert(client, cluster.metadata.authenticate(hello)?);
        }
        let key = *self.clients.get(&client).ok_or_else(|| Fault::new(Code::DENIED, "say hello first"))?;
        if let Request::Pop(_) = request {
            cluster.metadata.rights(key)?.authorize(&request)?;
        }
        let caller = Caller { node: cluster.id(), client, call, key };
        match request {
            Request::Hello(_) | Request::GetTopology(_) => outbox.answer(caller, cluster.topology()),
            Request::Ping(_) => outbox.answer(caller, Done),
            Request::GetStatus(_) => outbox.answer(caller, cluster.status()),
            Request::GetKey(_) => {
                outbox.answer(caller, Keys { keys: vec![cluster.metadata.rights(key)?.entry().clone()] })
            }
            Request::Pop(_) if self.reporter.is_draining() && client < FIRST_BROKER_CLIENT => {
                return Err(Fault::elsewhere("the node is shutting down"));
            }
            Request::Pop(pop) => router.open((client, call), key, pop, cluster, outbox)?,
            Request::Credit(credit) => router.credit((client, call), &credit, cluster.now(), outbox),
            Request::Receiving(_) => router.receiving(client, cluster.now()),
            Request::Stop(_) => router.stop((client, call), outbox),
            request if relay => self.relay(caller, group, request),
            request => self.serve(caller, group, request),
        }
        Ok(())
    }

    /// Has the group's leader serve a request, wherever it is.
    fn relay(&mut self, caller: Caller, group: GroupId, request: Request) {
        let Caller { client, call, key, .. } = caller;
        match self.cluster.routes.leader_of(group).filter(|&leader| leader != self.cluster.id()) {
            Some(leader) => self.outbox.send(leader, Relay { client, call, key, group, request: request.encode() }),
            None => self.serve(caller, group, request),
        }
    }

    fn serve(&mut self, caller: Caller, group: GroupId, request: Request) {
        if !request.may_go_to(group, self.cluster.config.shards) {
            self.outbox.answer(caller, Fault::invalid(format!("this request cannot go to group {group}")));
        } else if group == CATALOG {
            self.controller.serve(caller, request);
        } else if self.workers.is_stalled(self.cluster.config.worker_of(group)) {
            self.outbox.answer(caller, self.cluster.why_not_served(group));
        } else {
            self.outbox.order(self.cluster.config.worker_of(group), Order::Request(caller, group, request));
        }
    }

    fn take_frame(&mut self, from: NodeId, Frame { head, messages }: Frame, is_direct: bool) {
        if self.cluster.metadata.row.retired.contains(&from) {
            return self.outbox.send(from, Retired);
        }
        self.cluster.clock.observe(from, head.times);
        match self.cluster.liveness.heard(from, head.boot, is_direct) {
            Sighting::Nothing => {}
            Sighting::Back { has_restarted } => self.node_back(from, has_restarted),
            Sighting::Restarted => {
                self.node_lost(from, "has started anew");
                self.node_back(from, true);
            }
        }
        let arrival = self.links.receive(from, &head);
        if arrival == Arrival::AfterGap {
            self.outbox.send(from, Missed);
            self.lost_touch(from);
        }
        for message in messages {
            if arrival != Arrival::Unordered || message.takes_any_order() {
                self.take_message(from, message);
            }
        }
    }

    fn node_lost(&mut self, node: NodeId, why: &str) {
        self.log_of(node, true, why);
        self.cluster.routes.learn(node, &[]);
        self.router.lost_touch(node, &mut self.outbox);
        self.usage.node_lost(node, self.cluster.now());
        self.lost.push(node);
        self.is_view_due = true;
        self.publish_view();
        self.controller.node_lost(node);
        self.outbox.order_all(|| Order::Lost(node));
    }

    fn node_back(&mut self, node: NodeId, has_restarted: bool) {
        self.log_of(node, false, "answers");
        self.cluster.node_back(node, has_restarted);
        self.outbox.send(node, self.cluster.liveness.heartbeat(node, self.cluster.metadata.version()));
        // It may not have lost this node, and then does not know that its word has been forgotten here.
        self.outbox.send(node, Missed);
        self.lost_touch(node);
        self.is_view_due = true;
    }

    fn log_of(&mut self, node: NodeId, is_warning: bool, what: &str) {
        self.outbox.log(is_warning, format!("node {} {what}", self.cluster.metadata.name_of(node)));
    }

    /// Frames between this node and that one were lost, and with them perhaps a wake-up, a lease or a report.
    fn lost_touch(&mut self, node: NodeId) {
        self.router.lost_touch(node, &mut self.outbox);
        self.usage.lost_touch(node);
        self.publisher.republish();
        self.dispatcher.repeat_permit_requests();
        self.reporter.repeat_to(node);
    }

    fn take_message(&mut self, from: NodeId, message: PeerMessage) {
        let Self { cluster, router, dispatcher, lists, outbox, .. } = self;
        match message {
            PeerMessage::Heartbeat(heartbeat) => self.is_view_due |= cluster.liveness.take_heartbeat(from, heartbeat),
            PeerMessage::Report(report) => {
                cluster.take_report(from, report);
                self.is_view_due = true;
            }
            PeerMessage::Detour(detour) if detour.to != cluster.id() => self.links.pass_on(detour),
            PeerMessage::Detour(detour) => match Frame::decode(detour.frame, drop) {
                Ok(frame) => self.take_frame(detour.from, frame, false),
                Err(error) => self.log_of(detour.from, true, &format!("sent a frame that cannot be read: {error}")),
            },
            PeerMessage::Missed(_) => self.lost_touch(from),
            PeerMessage::Retired(_) => outbox.output(Output::Removed),
            PeerMessage::Relay(Relay { client, call, key, group, request }) => {
                let caller = Caller { node: from, client, call, key };
                match Request::decode(&request) {
                    Ok(request) => self.serve(caller, group, request),
                    Err(error) => outbox.answer(caller, Fault::invalid(error.to_string())),
                }
            }
            PeerMessage::Relayed(relayed) => {
                // The request may have taken effect.
                let unreadable = |error| Fault::interrupted(format!("a leader's reply cannot be read: {error}")).into();
                outbox.reply(relayed.client, relayed.call, Reply::decode(&relayed.reply).unwrap_or_else(unreadable));
            }
            PeerMessage::Fetch(fetch) => dispatcher.fetch(from, &fetch, lists, cluster, outbox),
            PeerMessage::Watch(watch) => dispatcher.watch(from, watch, cluster, outbox),
            PeerMessage::Fetched(fetched) => router.fetched(fetched, cluster, outbox),
            PeerMessage::FetchDone(done) => router.fetch_done(done, cluster, outbox),
            PeerMessage::Watched(watched) => router.watched(&watched, cluster),
            PeerMessage::Wake(wake) => router.learn(wake.queue, from, wake.ready, cluster),
            PeerMessage::Holders(list) => router.learn_holders(list.queue, &list.holders, cluster),
            PeerMessage::Holding(holding) if cluster.metadata.is_dropped(holding.queue) => {}
            PeerMessage::Holding(holding) => lists.take(holding),
            PeerMessage::Lookup(lookup) => {
                outbox.send(from, Holders { queue: lookup.queue, holders: lists.holders(lookup.queue).to_vec() });
            }
            PeerMessage::PermitRequest(request) => self.allotter.take_request(from, request, cluster, outbox),
            PeerMessage::Allotment(allotment) => dispatcher.take_allotment(from, &allotment, cluster),
            PeerMessage::Usage(usage) => self.usage.take_usage(from, usage, outbox),
            PeerMessage::UsageSeen(seen) => self.usage.take_seen(from, &seen),
            message => match message.group() {
                Some(CATALOG) => self.controller.handle(from, message),
                Some(shard) if shard < cluster.config.shards => {
                    outbox.order(cluster.config.worker_of(shard), Order::Peer(from, shard, message));
                }
                _ => {}
            },
        }
    }

    /// `worker` is the one that they come from. The controller's have none that this matters for.
    fn take_notices(&mut self, worker: usize, notices: Vec<Notice>) {
        let Self { cluster, dispatcher, reporter, journal, outbox, .. } = self;
        for notice in notices {
            match notice {
                Notice::Ticked { logged, is_disk_stalled } => {
                    cluster.clock.note_logged(logged);
                    if self.workers.ticked(worker, is_disk_stalled) {
                        outbox.log(false, format!("worker {worker} answers again"));
                        reporter.repeat();
                        self.usage.set_stalled(worker, false);
                        dispatcher.set_stalled(worker, false, cluster, outbox);
                    }
                }
                Notice::Hung => self.workers.hung(worker),
                Notice::Paused => self.workers.paused(worker),
                Notice::Answer(caller, reply) => outbox.answer(caller, reply),
                Notice::NotServed(caller, group) => outbox.answer(caller, cluster.why_not_served(group)),
                Notice::Send(to, message) => outbox.send(to, message),
                Notice::Leads(group, led) => reporter.set_led(group, led),
                Notice::Unaffordable(group, is_unaffordable) => reporter.set_unaffordable(group, is_unaffordable),
                Notice::Event(group, event) => {
                    if let Event::Stopped(..) = event {
                        reporter.stopped(group);
                    }
                    journal.record(group, event);
                }
                Notice::Sample(sample) => outbox.output(Output::Sample(sample)),
                Notice::SentSnapshotBytes(bytes) => journal.count_snapshot_bytes(bytes),
                Notice::Unmatched { topic, messages } => journal.count_unmatched(topic, messages),
                Notice::Candidate { queue, shard, last_job, candidate } => {
                    dispatcher.take_candidate(queue, shard, last_job, candidate);
                }
                Notice::Leased(job, result) => dispatcher.leased(job, result, &self.lists, cluster, outbox),
                Notice::LeasedCount { queue, shard, messages } => dispatcher.take_leased_count(queue, shard, messages),
                Notice::Probed { probe, empty } => dispatcher.probed(probe, worker, empty, cluster, outbox),
                Notice::Filled(fetched) => self.router.filled(fetched, cluster, outbox),
                Notice::Usage { number, sizes } => self.usage.take_notice(worker, number, sizes),
            }
        }
    }

    /// Ends a turn: does all that its inputs have made possible, and gathers it into one frame per peer and lane.
    pub fn flush(&mut self) {
        self.workers.begin_turn();
        let clock_offset = self.cluster.clock.offset();
        self.settle();
        loop {
            let notices = self.workers.run_sole(self.cluster.now(), clock_offset, &mut self.outbox);
            self.take_notices(0, notices);
            self.settle();
            if !self.workers.has_orders_for_sole(&self.outbox) {
                break;
            }
        }
        self.workers.flush(clock_offset, &mut self.outbox);
        if let Some(write) = self.controller.start_write() {
            self.outbox.outputs.push_front(Output::Write(Part::Controller, write));
        }
        for read in self.controller.take_reads() {
            self.outbox.output(Output::Read(Part::Controller, read));
        }
        for (to, message) in self.outbox.messages.drain(..) {
            self.links.enqueue(to, message);
        }
        for (to, lane, frame) in
            self.links.flush(|to| self.cluster.clock.times_for(to), |to| self.cluster.liveness.detour(to))
        {
            self.outbox.output(Output::Frame { to, lane, frame });
        }
    }

    /// Lets the parts on this thread act on each other's news, until they have no more.
    fn settle(&mut self) {
        loop {
            while let Some(message) = self.outbox.loopback.pop_front() {
                self.take_message(self.cluster.id(), message);
            }
            let notices = self.controller.advance();
            self.take_notices(0, notices);
            self.publish_metadata();
            self.usage.flush(&self.cluster, &mut self.outbox);
            self.report();
            self.publish_view();
            self.route_consumers();
            if self.outbox.loopback.is_empty() {
                return self.workers.proceed(&mut self.outbox);
            }
        }
    }

    /// This node's own waiters come first, and what they leave wakes those of others.
    fn route_consumers(&mut self) {
        let Self { cluster, router, dispatcher, lists, publisher, outbox, .. } = self;
        dispatcher.changed().for_each(|queue| router.touch(queue));
        while let Some(queue) = router.next_touched() {
            while let Some(fetch) =
                router.next_local_fetch(queue, dispatcher.ready_count(queue), lists.holders(queue), cluster, outbox)
            {
                dispatcher.fetch(cluster.id(), &fetch, lists, cluster, outbox);
            }
        }
        while let Some((queue, ready)) = dispatcher.next_changed(cluster, outbox) {
            publisher.changed(queue, ready, cluster, outbox);
        }
    }

    fn publish_metadata(&mut self) {
        let metadata = self.controller.metadata().clone();
        if Arc::ptr_eq(&metadata, &self.cluster.metadata) {
            return;
        }
        let has_dropped = metadata.row.drop_version != self.cluster.metadata.row.drop_version;
        if metadata.settings_version != self.cluster.metadata.settings_version {
            self.allotter.settings_replaced(self.cluster.metadata.clone(), self.cluster.now());
        }
        self.cluster.set_metadata(metadata.clone());
        self.dispatcher.set_metadata(metadata.clone());
        self.is_view_due = true;
        self.outbox.order_all(|| Order::Metadata(metadata.clone()));
        self.outbox.outputs.push_front(Output::Metadata(metadata.clone()));
        if metadata.row.retired.contains(&self.cluster.id()) {
            self.outbox.output(Output::Removed);
        }
        if has_dropped {
            self.router.forget_dropped(&self.cluster, &mut self.outbox);
            self.dispatcher.forget_dropped(&metadata);
            self.lists.forget_dropped(&metadata);
        }
        for (client, _) in self.clients.extract_if(.., |_, key| metadata.key(*key).is_none()) {
            self.router.close(client, Some(&revoked()), &mut self.outbox);
            self.outbox.reply(client, 0, revoked());
            self.outbox.output(Output::Disconnect(client));
        }
    }

    /// Tells the other nodes what this one leads, if that is due.
    fn report(&mut self) {
        let config = self.cluster.config.clone();
        let is_running = |group| group == CATALOG || !self.workers.is_stalled(config.worker_of(group));
        let Some((report, only)) = self.reporter.take(config.workers, is_running) else { return };
        let alive = self.cluster.liveness.alive().map(|(node, _)| node);
        for node in alive.filter(|node| only.as_ref().is_none_or(|only| only.contains(node))) {
            self.outbox.send(node, report.clone());
        }
        self.cluster.take_report(config.id, report);
        self.is_view_due = true;
    }

    /// Tells the groups, and the clients, what has changed in the cluster.
    fn publish_view(&mut self) {
        if !std::mem::take(&mut self.is_view_due) {
            return;
        }
        let neighbours = self.cluster.neighbours();
        for node in self.cluster.liveness.set_neighbours(neighbours) {
            self.outbox.send(node, self.cluster.liveness.heartbeat(node, self.cluster.metadata.version()));
        }
        let view = self.cluster.view();
        if view != *self.view {
            self.view = Arc::new(view);
            self.controller.set_view(self.view.clone());
            self.outbox.order_all(|| Order::View(self.view.clone()));
        }
        let changed = self.cluster.routes.take_changed();
        if !changed.is_empty() {
            self.publisher.republish();
            self.router.leaders_changed(&self.cluster);
            self.dispatcher.repeat_permit_requests();
            self.allotter.leaders_changed(self.cluster.now());
        }
        let leaders = changed.into_iter().map(|group| (group, self.cluster.leader(group)));
        let news = News { leaders: leaders.collect(), lost: std::mem::take(&mut self.lost) };
        if news != News::default() {
            self.clients.keys().for_each(|&client| self.outbox.reply(client, 0, news.clone()));
        }
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.outbox.outputs.pop_front()
    }

    /// Whether another turn would find something to do without any input.
    pub fn is_busy(&self) -> bool {
        self.workers.is_busy()
    }

    /// The worker of a node that has only one.
    pub fn sole_worker(&mut self) -> Option<&mut Worker> {
        self.workers.sole()
    }

    /// Whether a draining node leads nothing that another could, and has sent its consumers away.
    pub fn is_drained(&self) -> bool {
        !self.router.has_remote_waiters() && !self.cluster.leads_with_others()
    }

    /// Whether this node can serve anything: it has the catalog, and knows a leader of some shard.
    pub fn is_ready(&self) -> bool {
        !self.reporter.is_draining() && self.metadata().version() > 0 && self.cluster.routes.led_shards() > 0
    }

    pub fn metadata(&self) -> &Arc<Metadata> {
        &self.cluster.metadata
    }

    pub fn status(&self) -> Status {
        self.cluster.status()
    }

    pub fn counters(&self) -> Counters {
        let led = self.view.leaders.range(..CATALOG).filter(|(_, leader)| leader.node == self.cluster.id());
        Counters {
            leases_by_hops: self.router.leases_by_hops(),
            sweeps: self.router.sweeps(),
            connections: self.clients.len() as u64,
            open_pops: self.router.open_pops() as u64,
            shards_led: led.count() as u64,
            ..self.journal.counters()
        }
    }

    /// Each topic, with how many messages this node has taken for it that matched no subscription.
    pub fn unmatched_counts(&mut self) -> Vec<(String, u64)> {
        self.journal.unmatched(&self.cluster.metadata)
    }
}
