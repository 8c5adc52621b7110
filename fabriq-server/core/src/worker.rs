//! A worker owns some of a node's shards, and runs them on one thread. It hears and speaks only to its node and its disk.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use fabriq_protocol::{GroupId, MILLISECOND, Micros, SECOND, fault::Fault, reply::Counts};

use crate::{
    QueueId,
    config::Config,
    context::{Context, DISK_STALL},
    mail::{Caller, Mail, Notice, Notices, Order},
    read::{Loaded, Read},
    retention::TopicCounts,
    shard::{Deferred, Emptiness, Ending, Job, Runner, Shard},
    store::{Disk, Write},
};

/// A quiet shard is looked at this often all the same.
const SLEEP_MAX: Micros = 30 * SECOND;
/// A larger step of the cluster's clock moves the shards' timers.
const CLOCK_STEP: u64 = 100 * MILLISECOND;
/// Nothing is applied while this many rows wait behind the write in progress, which only the disk's pace would bound.
const ROWS_WAITING_MAX: usize = 32 << 10;
/// Past this much in jobs that wait for rows, further requests are told to come again, and other nodes' messages are dropped.
const WAITING_BYTES_MAX: usize = 16 << 20;

pub enum WorkerInput {
    Mail(Mail),
    /// The last [`WorkerOutput::Write`] is done.
    Written,
    Loaded(Loaded),
}

pub enum WorkerOutput {
    /// For the node.
    Notices(Notices),
    /// To be answered with [`WorkerInput::Written`]. There is one at a time.
    Write(Arc<Write>),
    /// To be answered with [`WorkerInput::Loaded`].
    Read(Read),
}

/// A question about a queue's emptiness.
struct Probe {
    id: u64,
    queue: QueueId,
    /// The shards that are led here and have not answered, each with its time when it was first asked.
    undecided: BTreeMap<usize, Option<Micros>>,
    empty: Vec<GroupId>,
}

impl Probe {
    fn ask(&mut self, place: usize, shard: &mut Shard, context: &Context) {
        let Some(came_at) = self.undecided.get_mut(&place) else { return };
        let came_at = *came_at.get_or_insert_with(|| shard.time(context).unwrap_or(0));
        match shard.emptiness(self.queue, came_at, context) {
            Emptiness::Proved => self.empty.push(shard.id()),
            Emptiness::Unproved => {}
            Emptiness::Undecided => return,
        }
        self.undecided.remove(&place);
    }
}

/// Whether the worker waits for its node to answer [`Notice::Paused`].
#[derive(PartialEq)]
enum Pause {
    None,
    Waiting,
    Over,
}

/// Whose turn it is while there are more steps to apply than a turn has. The shards that this node leads have every other
/// turn, however many others there are, since only their entries have someone waiting.
#[derive(Default)]
struct Rotation {
    /// Whether the shard that last used up a turn's steps was led here.
    was_led: bool,
    /// The last place to do so, among the shards that are followed and among those that are led.
    last: [usize; 2],
}

impl Rotation {
    /// Lower goes first.
    fn order(&self, place: usize, is_led: bool) -> impl Ord + use<> {
        (is_led == self.was_led, place <= self.last[usize::from(is_led)], place)
    }

    fn used_up(&mut self, place: usize, is_led: bool) {
        self.was_led = is_led;
        self.last[usize::from(is_led)] = place;
    }
}

pub struct Worker {
    context: Context,
    shards: Vec<Runner>,
    /// The shards that wait for rows, or have jobs left from that.
    reading: BTreeSet<usize>,
    /// What each shard had when it was last counted, which stands in while it waits.
    last_counts: Vec<BTreeMap<QueueId, Counts>>,
    /// One of them has waited too long, and the node has no answer to its last tick.
    is_hung: bool,
    /// For each shard, when it next needs a tick.
    timers: Vec<Micros>,
    /// The shards that may have something to do, and those that wait for a write. Both are places in `shards`.
    ready: BTreeSet<usize>,
    writing: BTreeSet<usize>,
    rotation: Rotation,
    deferred: Deferred,
    probes: Vec<Probe>,
    pause: Pause,
    was_disk_stalled: bool,
    outputs: VecDeque<WorkerOutput>,
}

/// Where a shard is among its worker's.
fn place_of(shard: GroupId, context: &Context) -> usize {
    usize::from(shard / context.config.workers)
}

impl Worker {
    pub(crate) fn open(number: u16, config: Arc<Config>, disk: Arc<dyn Disk>, seed: u64) -> Self {
        let ids = (number..config.shards).step_by(config.workers.into());
        let context = Context::new(config, disk, seed);
        let shards: Vec<Runner> = ids.map(|id| Runner::new(Shard::open(id, &context))).collect();
        Self {
            context,
            timers: vec![0; shards.len()],
            ready: (0..shards.len()).collect(),
            last_counts: vec![BTreeMap::new(); shards.len()],
            shards,
            reading: BTreeSet::new(),
            is_hung: false,
            writing: BTreeSet::new(),
            rotation: Rotation::default(),
            deferred: Deferred::default(),
            probes: Vec::new(),
            pause: Pause::None,
            was_disk_stalled: false,
            outputs: VecDeque::new(),
        }
    }

    /// The latest time in its shards.
    pub(crate) fn logged(&self) -> Micros {
        self.shards.iter().filter_map(Runner::shard).map(Shard::logged).max().unwrap_or(0)
    }

    /// `now` is the node's monotonic clock.
    pub fn handle(&mut self, now: Micros, input: WorkerInput) {
        self.context.now = self.context.now.max(now);
        match input {
            WorkerInput::Mail(Mail { clock_offset, orders }) => {
                if clock_offset.abs_diff(self.context.clock_offset) > CLOCK_STEP {
                    self.timers.fill(0);
                }
                self.context.clock_offset = clock_offset;
                orders.into_iter().for_each(|order| self.obey(order));
            }
            WorkerInput::Written => {
                let write = self.context.finish_write();
                for place in std::mem::take(&mut self.writing) {
                    self.submit(place, Job::Written(write));
                    self.ready.insert(place);
                }
            }
            WorkerInput::Loaded(Loaded { group, found }) => self.wake(group, Job::Loaded(found)),
        }
    }

    fn wake(&mut self, shard: GroupId, job: Job) {
        let place = place_of(shard, &self.context);
        self.ready.insert(place);
        self.timers[place] = 0;
        self.submit(place, job);
    }

    fn wake_all(&mut self) {
        self.ready.extend(0..self.shards.len());
        self.timers.fill(0);
    }

    fn submit(&mut self, place: usize, job: Job) {
        let is_full =
            || self.reading.iter().map(|&place| self.shards[place].job_bytes()).sum::<usize>() > WAITING_BYTES_MAX;
        match job {
            Job::Serve(caller, _) if self.shards[place].is_occupied() && is_full() => self.refuse(caller),
            Job::Handle(..) if self.shards[place].is_occupied() && is_full() => {}
            job => match self.shards[place].submit(job, &mut self.context) {
                Some(ending) => self.end_job(place, ending),
                None => drop(self.reading.insert(place)),
            },
        }
    }

    fn end_job(&mut self, place: usize, ending: Ending) {
        match ending {
            Ending::Done => {}
            Ending::Deferred(caller, request, wait) => {
                if !self.deferred.add(caller, self.shards[place].id(), request, wait, self.context.now) {
                    self.refuse(caller);
                }
            }
            Ending::Quiet(time) => self.timers[place] = self.context.now + time.min(SLEEP_MAX),
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Tick => self.tick(),
            Order::Proceed => self.pause = Pause::Over,
            Order::Metadata(metadata) => {
                if metadata.settings_version != self.context.metadata.settings_version {
                    (0..self.shards.len()).for_each(|place| self.submit(place, Job::TouchAll));
                }
                self.context.metadata = metadata;
                self.wake_all();
            }
            Order::View(view) => {
                self.context.view = view;
                self.timers.fill(0);
            }
            Order::Lost(node) => {
                (0..self.shards.len()).for_each(|place| self.submit(place, Job::NodeLost(node)));
                self.wake_all();
            }
            Order::Request(caller, shard, request) => self.wake(shard, Job::Serve(caller, request)),
            Order::Peer(from, shard, message) => self.wake(shard, Job::Handle(from, message)),
            Order::Lease(shard, order) => self.wake(shard, Job::Lease(order)),
            Order::Fill(fetched) => self.wake(fetched.leased.shard, Job::Fill(fetched)),
            Order::Probe { probe, queue } => {
                let led = self.shards.iter_mut().enumerate().filter(|(_, runner)| runner.is_led());
                let time = |runner: &mut Runner| runner.shard_mut()?.time(&self.context);
                let undecided = led.map(|(place, runner)| (place, time(runner))).collect();
                self.probes.push(Probe { id: probe, queue, undecided, empty: Vec::new() });
            }
            Order::Usage(queue, size) => self.context.quotas().set_elsewhere(queue, size),
            Order::UsageSeen(number) => {
                self.context.quotas().seen(number);
                self.deferred.note_quota_news();
            }
        }
    }

    fn tick(&mut self) {
        self.context.ticks += 1;
        self.deferred.note_quota_news();
        let is_disk_stalled = self.context.is_disk_stalled();
        if is_disk_stalled != std::mem::replace(&mut self.was_disk_stalled, is_disk_stalled) {
            self.timers.fill(0);
        }
        let now = self.context.now;
        for (shard, waited) in self.deferred.settlements(now) {
            let runner = &mut self.shards[place_of(shard, &self.context)];
            runner.shard_mut().into_iter().for_each(|shard| shard.job_waited(waited, &self.context));
        }
        let mut logged = 0;
        for place in 0..self.shards.len() {
            if self.timers[place] <= now {
                self.submit(place, Job::Tick);
                logged = logged.max(self.shards[place].shard().map_or(0, Shard::logged));
                self.ready.insert(place);
            }
        }
        self.is_hung = self.has_hung_shard();
        self.context.notify(if self.is_hung { Notice::Hung } else { Notice::Ticked { logged, is_disk_stalled } });
    }

    fn has_hung_shard(&self) -> bool {
        let mut waits = self.reading.iter().filter_map(|&place| self.shards[place].stopped_since());
        waits.any(|since| self.context.now > since + DISK_STALL)
    }

    fn refuse(&mut self, caller: Caller) {
        self.context.answer(caller, Fault::elsewhere(format!("node {} is overloaded", self.context.config.address)));
    }

    /// Tries the deferred requests again, the oldest first.
    fn retry_deferred(&mut self) {
        self.deferred.begin_round();
        while let Some(order) =
            self.deferred.next_due(&self.context, |shard| self.shards[place_of(shard, &self.context)].is_occupied())
        {
            self.obey(order);
        }
    }

    /// Ends a turn: does what its inputs have made possible, and gathers the result into one write.
    pub fn flush(&mut self) {
        self.begin_turn();
        self.run();
        let notices = self.take_notices();
        self.gather_disk_work();
        if !notices.is_empty() {
            self.outputs.push_back(WorkerOutput::Notices(Notices(notices)));
        }
    }

    pub fn poll_output(&mut self) -> Option<WorkerOutput> {
        self.outputs.pop_front()
    }

    /// Whether another turn would find something to do without any input.
    pub fn is_busy(&self) -> bool {
        !self.ready.is_empty() && self.pause != Pause::Waiting && !self.is_disk_behind()
    }

    fn is_disk_behind(&self) -> bool {
        self.context.store.rows_waiting() > ROWS_WAITING_MAX
    }

    pub(crate) fn begin_turn(&mut self) {
        self.context.begin_turn();
    }

    /// Runs the shards that are ready, as far as the turn's steps go.
    pub(crate) fn run(&mut self) {
        let mut has_new = false;
        for &place in &self.ready {
            has_new |= self.shards[place].shard_mut().is_some_and(|shard| shard.publish(&mut self.context));
        }
        if has_new && self.pause == Pause::None {
            self.pause = Pause::Waiting;
            self.context.notify(Notice::Paused);
        }
        // The node sends nothing to a worker that hangs, so it may never be told to proceed.
        if self.pause != Pause::Waiting || self.is_hung {
            self.pause = Pause::None;
            self.advance();
        }
        if self.is_hung && !self.has_hung_shard() {
            self.tick();
        }
        let changes = self.context.quotas().take_changes();
        if let Some((number, sizes)) = changes {
            self.context.notify(Notice::Usage { number, sizes });
        }
    }

    fn advance(&mut self) {
        if self.is_disk_behind() {
            self.context.spend(self.context.steps_left());
        }
        let mut backlogged = BTreeSet::new();
        loop {
            let mut ready = Vec::from_iter(std::mem::take(&mut self.ready));
            ready.sort_unstable_by_key(|&place| self.rotation.order(place, self.shards[place].is_led()));
            for place in ready {
                self.advance_shard(place);
                if self.shards[place].shard().is_some_and(Shard::is_backlogged) {
                    backlogged.insert(place);
                }
            }
            self.context.holds_back = self.deferred.holds_back(!backlogged.is_empty(), self.context.now);
            self.retry_deferred();
            if self.ready.is_empty() {
                break;
            }
        }
        self.ready = backlogged;
        self.answer_probes();
    }

    fn advance_shard(&mut self, place: usize) {
        let steps_before = self.context.steps_left();
        self.catch_up(place);
        self.submit(place, Job::Advance);
        let has_spent = self.context.steps_left() < steps_before;
        if has_spent || self.shards[place].is_occupied() {
            self.timers[place] = 0;
        }
        let Some(shard) = self.shards[place].shard_mut() else {
            // It may have come to wait for a write.
            self.writing.insert(place);
            return;
        };
        shard.publish(&mut self.context);
        if shard.awaits_write() {
            self.writing.insert(place);
        }
        if has_spent && self.context.steps_left() == 0 {
            self.rotation.used_up(place, shard.is_led());
        }
    }

    /// Runs the jobs that have waited for rows. The shard is looked at between them, since it may never be without one.
    fn catch_up(&mut self, place: usize) {
        while let Some(ending) = self.shards[place].proceed(&mut self.context) {
            self.end_job(place, ending);
            let shard = self.shards[place].shard_mut().expect("its job has ended");
            shard.publish(&mut self.context);
            self.probes.iter_mut().for_each(|probe| probe.ask(place, shard, &self.context));
        }
        if !self.shards[place].is_occupied() {
            self.reading.remove(&place);
        }
    }

    fn answer_probes(&mut self) {
        self.probes.retain_mut(|probe| {
            for place in probe.undecided.keys().copied().collect::<Vec<_>>() {
                self.shards[place].shard_mut().into_iter().for_each(|shard| probe.ask(place, shard, &self.context));
            }
            if probe.undecided.is_empty() {
                self.context.notify(Notice::Probed { probe: probe.id, empty: std::mem::take(&mut probe.empty) });
            }
            !probe.undecided.is_empty()
        });
    }

    pub(crate) fn take_notices(&mut self) -> Vec<Notice> {
        self.context.take_notices()
    }

    /// Puts the reads that are wanted, and the next write, among the outputs.
    pub(crate) fn gather_disk_work(&mut self) {
        if self.pause != Pause::Waiting {
            self.outputs.extend(self.context.start_write().map(WorkerOutput::Write));
        }
        self.outputs.extend(self.context.take_reads().into_iter().map(WorkerOutput::Read));
    }

    /// What each queue has on the shards that it leads, with the totals of what has happened under its lead.
    pub fn queue_counts(&mut self) -> BTreeMap<QueueId, Counts> {
        let mut sums = BTreeMap::<QueueId, Counts>::new();
        for (runner, counts) in self.shards.iter_mut().zip(&mut self.last_counts) {
            if let Some(shard) = runner.shard_mut() {
                *counts = shard.counts(&self.context);
            }
            counts.iter().for_each(|(&queue, counts)| sums.entry(queue).or_default().add(counts));
        }
        sums
    }

    /// By name, of the shards that it leads.
    pub fn topic_counts(&mut self) -> BTreeMap<String, TopicCounts> {
        let metadata = &self.context.metadata;
        let mut sums = BTreeMap::<String, TopicCounts>::new();
        for partitions in self.shards.iter_mut().filter_map(|runner| runner.shard_mut()?.led_partitions()) {
            for (id, retention) in partitions.ids().filter_map(|id| Some((id, metadata.retentions.get(&id.topic)?))) {
                sums.entry(metadata.topics[&id.topic].name.clone()).or_default().add(id, partitions, retention);
            }
        }
        sums
    }
}

#[cfg(test)]
mod tests {
    use fabriq_protocol::{
        batch::MessageRef,
        reply::Reply,
        request::{Change, CreateTopic, Open, Push, Request, Subscribe},
        settings::Subscription,
    };

    use super::*;
    use crate::{
        mail::{LeaseOrder, LeaseResult},
        metadata::ROOT_SERIAL,
        peer::Fetch,
        testing::{self, MapDisk, NODE},
    };

    const CALLER: Caller = Caller { node: NODE, client: 1, call: 1, key: ROOT_SERIAL };

    /// A worker that leads shard zero alone, with a disk that is done at once.
    struct Bench {
        worker: Worker,
        disk: Arc<MapDisk>,
        now: Micros,
        writes: usize,
        reads: usize,
        session: u64,
    }

    impl Bench {
        fn new(changes: impl IntoIterator<Item = Change>) -> Self {
            let disk = testing::founded_disk();
            let worker = Worker::open(0, testing::config(2), disk.clone(), 1);
            let mut bench = Self { worker, disk, now: 0, writes: 0, reads: 0, session: 0 };
            bench.mail(vec![Order::Metadata(testing::metadata(changes)), Order::View(testing::view()), Order::Tick]);
            let Reply::Opened(opened) = bench.call(Open.into()) else { panic!("no session") };
            bench.session = opened.session;
            bench
        }

        /// Runs the worker until it has no more to do, and returns all that it has said.
        fn mail(&mut self, orders: Vec<Order>) -> Vec<Notice> {
            self.worker.handle(self.now, WorkerInput::Mail(Mail { clock_offset: 0, orders }));
            let mut notices = Vec::new();
            loop {
                self.worker.flush();
                match self.worker.poll_output() {
                    Some(WorkerOutput::Notices(more)) => notices.extend(more.0),
                    Some(WorkerOutput::Write(write)) => {
                        self.writes += 1;
                        self.disk.write(&write);
                        self.worker.handle(self.now, WorkerInput::Written);
                    }
                    Some(WorkerOutput::Read(read)) => {
                        self.reads += usize::from(!read.is_urgent());
                        self.worker.handle(self.now, WorkerInput::Loaded(read.run()));
                    }
                    None => return notices,
                }
            }
        }

        fn call(&mut self, request: Request) -> Reply {
            let mut notices = self.mail(vec![Order::Request(CALLER, 0, request)]);
            notices.extend(self.mail(vec![Order::Proceed]));
            let answer = |notice| if let Notice::Answer(_, reply) = notice { Some(reply) } else { None };
            notices.into_iter().find_map(answer).expect("it answers")
        }

        fn push(&self, target: &str, message: &MessageRef, count: usize) -> Request {
            let mut batch = Vec::new();
            (0..count).for_each(|_| message.write(&mut batch));
            Push { session: self.session, sequence: 1, in_doubt: false, target: target.into(), batch: batch.into() }
                .into()
        }

        fn pass(&mut self, seconds: u64) {
            for _ in 0..seconds * 10 {
                self.now += SECOND / 10;
                self.mail(vec![Order::Tick]);
            }
        }
    }

    fn lease() -> Order {
        let terms = Default::default();
        let fetch = Fetch {
            request: 1,
            queue: 1,
            key: ROOT_SERIAL,
            holder: 1,
            max: 1,
            bytes_max: 99,
            duration: 0,
            prefetch: true,
            terms,
            client: Default::default(),
        };
        Order::Lease(0, LeaseOrder { job: 1, home: NODE, fetch, reserved: 1, is_alone: true, ignore_priority: false })
    }

    fn is_granted(notice: &Notice) -> bool {
        matches!(notice, Notice::Leased(1, LeaseResult::Granted(leased)) if leased.messages.batch.ends_with(b"body"))
    }

    #[test]
    fn it_pauses_for_a_push_so_that_a_waiting_lease_shares_its_write() {
        let mut bench = Bench::new([]);
        let before = bench.writes;
        let push = bench.push("q", &MessageRef { body: b"body", ..MessageRef::default() }, 1);
        let notices = bench.mail(vec![Order::Request(CALLER, 0, push)]);
        assert!(matches!(notices[..], [Notice::Candidate { candidate: Some(_), .. }, Notice::Paused]));
        assert!(bench.mail(vec![lease(), Order::Proceed]).iter().any(is_granted));
        assert_eq!(bench.writes, before + 1);
    }

    #[test]
    fn a_body_that_is_only_on_the_disk_is_read_by_the_driver() {
        let mut bench = Bench::new([]);
        bench.call(bench.push("q", &MessageRef { body: b"body", ..MessageRef::default() }, 1));
        bench.pass(2);
        bench.worker = Worker::open(0, testing::config(2), bench.disk.clone(), 1);
        bench.mail(vec![Order::Metadata(testing::metadata([])), Order::View(testing::view()), Order::Tick]);
        assert!(bench.mail(vec![lease(), Order::Proceed]).iter().any(is_granted));
        assert_eq!(bench.reads, 1);
    }

    #[test]
    fn a_read_that_hangs_is_reported_and_its_end_is_too_though_the_node_sends_nothing_more() {
        let mut bench = Bench::new([]);
        let turn = |bench: &mut Bench, input| {
            bench.worker.handle(bench.now, input);
            bench.worker.flush();
            Vec::from_iter(std::iter::from_fn(|| bench.worker.poll_output()))
        };
        let mail = |order| WorkerInput::Mail(Mail { clock_offset: 0, orders: vec![order] });
        let says = |outputs: &[WorkerOutput], is_it: fn(&Notice) -> bool| {
            outputs.iter().any(|output| matches!(output, WorkerOutput::Notices(notices) if notices.0.iter().any(is_it)))
        };
        // Nothing has looked at the cancelled pops yet.
        let Some(WorkerOutput::Read(read)) = turn(&mut bench, mail(lease())).pop() else { panic!("it reads no row") };
        bench.now += 6 * SECOND;
        assert!(says(&turn(&mut bench, mail(Order::Tick)), |notice| matches!(notice, Notice::Hung)));
        bench.worker.pause = Pause::Waiting;
        let outputs = turn(&mut bench, WorkerInput::Loaded(read.run()));
        assert!(says(&outputs, |notice| matches!(notice, Notice::Ticked { .. })));
    }

    #[test]
    fn a_quiet_shard_sleeps_until_its_next_timer() {
        let mut bench = Bench::new([]);
        bench.call(bench.push("q", &MessageRef { delay: Some(20 * SECOND), ..MessageRef::default() }, 1));
        bench.pass(5);
        assert_eq!(bench.worker.timers, [20 * SECOND]);
        let is_empty = |bench: &mut Bench| {
            let notices = bench.mail(vec![Order::Probe { probe: 1, queue: 1 }]);
            notices.iter().any(|notice| matches!(notice, Notice::Probed { empty, .. } if empty == &[0]))
        };
        assert!(is_empty(&mut bench));
        bench.pass(15);
        assert!(!is_empty(&mut bench));
    }

    #[test]
    fn a_push_to_a_wide_topic_is_cut_to_the_work_of_one_entry() {
        let subscriber = |number| {
            let queue = format!("q{number}");
            let subscription = Subscription { queue: queue.clone(), filter: Vec::new() };
            [testing::create_queue(&queue), Subscribe { topic: "wide".into(), subscription }.into()]
        };
        let topic = CreateTopic { name: "wide".into() }.into();
        let mut bench = Bench::new([topic].into_iter().chain((0..64).flat_map(subscriber)));
        let looked_at_singly = MessageRef { tenant: Some("t"), ..MessageRef::default() };
        let reply = bench.call(bench.push("wide", &looked_at_singly, 1000));
        assert!(matches!(reply, Reply::Pushed(pushed) if pushed.accepted == 1024 / 64 && pushed.refusal.is_none()));
    }
}
