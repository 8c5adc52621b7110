//! The simulated machines, and the queue of what happens to them next. Time is in milliseconds.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fabriq_broker::Port;
use fabriq_core::{
    AccessKey, Config, FIRST_BROKER_CLIENT, Input, Metadata, NODE_KEY, Now, Output, Read, TICK, Tuning, founding,
    peer::{Frame, Lane, PeerMessage},
    store::Write,
};
use fabriq_protocol::{MILLISECOND, Micros, NodeId, SECOND, codec::Record, reply::Member};

use tokio::sync::watch;

use crate::{
    disk::{Crash, ModelDisk},
    network::{Connection, Host, Network},
    process::{DiskUser, Effect, Process, Thread},
};

/// The one note on a queue that only a key with all rights may write.
pub const GUARDED_NOTE: &str = "guarded";
const EPOCH: Micros = 1_800_000_000 * SECOND;
const STALL_RETRY_MS: u64 = 40;
const TIDY_EVERY_MS: u64 = 100;

#[derive(Debug, Clone, Copy)]
pub struct Setup {
    pub nodes: usize,
    pub shards: u16,
    /// The fewest and the most. Each start of a node picks a number between them.
    pub workers: (u16, u16),
    pub tuning: Tuning,
}

impl Setup {
    pub fn nodes(nodes: usize) -> Self {
        Self { nodes, shards: 4, workers: (1, 3), tuning: Tuning::default() }
    }
}

/// The root key.
pub fn access_key() -> AccessKey {
    AccessKey { id: "key".to_owned(), secret: "secret".to_owned() }
}

pub(crate) fn node_key() -> AccessKey {
    AccessKey { id: NODE_KEY.to_owned(), secret: "node secret".to_owned() }
}

pub(crate) fn address(machine: usize) -> String {
    format!("node-{machine}:7400")
}

enum Event {
    /// For one run of one machine's node.
    Process(usize, u64, Happening),
    Connection(u64),
}

enum Happening {
    Input(Input),
    Wake(Thread),
    Written(DiskUser, Arc<Write>),
    Read(DiskUser, Read),
}

/// How a machine misbehaves.
#[derive(Default)]
pub(crate) struct Ailments {
    pub paused_until: u64,
    /// Until when its first worker hangs, if that has a thread of its own.
    pub hung_until: u64,
    pub clock_error: i64,
    pub is_disk_full: bool,
    /// The longest that a sync takes, a read, and a thread to wake.
    pub sync_ms_max: u64,
    pub read_ms_max: u64,
    pub wake_ms_max: u64,
    /// The longest that a read takes which a state machine waits for.
    pub row_read_ms_max: u64,
    /// The next read of either kind fails, which ends the process, as it does a real node's.
    pub fails_read: bool,
}

impl Ailments {
    fn stopped_until(&self, thread: Thread) -> u64 {
        let hung_until = if thread == Thread::Worker(0) { self.hung_until } else { 0 };
        self.paused_until.max(hung_until)
    }
}

#[derive(Default)]
pub(crate) struct Machine {
    /// Zero while the disk is blank.
    pub id: NodeId,
    pub zone: String,
    pub disk: Arc<ModelDisk>,
    /// The writes that are under way. A crash catches them at any point.
    writing: Vec<Arc<Write>>,
    pub process: Option<Process>,
    /// The node's side of a broker, if a story has asked for one in this run.
    pub broker: Option<(Arc<Port>, watch::Sender<Arc<Metadata>>)>,
    /// Counts starts, so that nothing meant for one process reaches the next.
    pub run: u64,
    started_at: u64,
    pub ailments: Ailments,
    pub removed: bool,
    pub log: Vec<String>,
}

impl Machine {
    /// Ends the process, if there is one, and gives it to the caller.
    pub fn crash(&mut self, crash: Crash, rng: &mut fastrand::Rng) -> Option<Process> {
        let writing = std::mem::take(&mut self.writing);
        self.disk.crash(crash, &writing.iter().map(Arc::as_ref).collect::<Vec<_>>(), rng);
        self.process.take()
    }
}

/// Counts of the messages between nodes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Traffic {
    /// For finding messages: fetches, sweeps, wake-ups and metadata lists.
    pub routing: u64,
    /// Raft's appends and their answers.
    pub replication: u64,
    /// Heartbeats, votes and reports.
    pub background: u64,
}

pub(crate) struct World {
    setup: Setup,
    pub now: u64,
    pub rng: fastrand::Rng,
    events: BTreeMap<(u64, u64), Event>,
    last_event: u64,
    pub machines: Vec<Machine>,
    pub network: Network,
    pub connections: BTreeMap<u64, Connection>,
    pub last_connection: u64,
    pub clients: usize,
    pub traffic: Traffic,
    /// Folds in every event, so that two runs can be compared.
    pub trace: u64,
    /// Whether the nodes' logs are printed.
    pub is_verbose: bool,
}

impl World {
    /// Founds a cluster on this disk.
    pub fn new(seed: u64, setup: Setup, disk: Arc<ModelDisk>) -> Self {
        let mut world = Self {
            setup,
            now: 0,
            rng: fastrand::Rng::with_seed(seed),
            events: BTreeMap::new(),
            last_event: 0,
            machines: vec![Machine { disk: disk.clone(), ..Machine::default() }],
            network: Network::default(),
            connections: BTreeMap::new(),
            last_connection: 0,
            clients: 0,
            traffic: Traffic::default(),
            trace: 0,
            is_verbose: false,
        };
        world.machines[0].id = world.rng.u64(1..);
        let founder = Member { id: world.machines[0].id, address: address(0), zone: String::new(), leaving: false };
        // As one of format 1, the cluster has the same root key whatever its id.
        let origin = founding::Origin::Earlier { cluster: 1, at: 0, keys: Some(&[node_key()]) };
        disk.write(
            &founding::found(disk.clone(), founder, setup.shards, origin).expect("the secret is the same").write,
        );
        founding::resume(disk.clone(), world.machines[0].id, setup.shards, EPOCH, |write| disk.write(write));
        world.start(0);
        world
    }

    fn config(&mut self, machine: usize) -> Config {
        let Machine { id, run, ref zone, .. } = self.machines[machine];
        let Setup { shards, workers: (fewest, most), tuning, .. } = self.setup;
        Config {
            id,
            cluster: 1,
            shards,
            workers: self.rng.u16(fewest..=most).min(shards),
            boot: run,
            address: address(machine),
            zone: zone.clone(),
            keys: vec![node_key(), access_key()],
            seed: self.rng.u64(..),
            guarded_notes: vec![GUARDED_NOTE.to_owned()],
            webhook_hosts: Vec::new(),
            stopwatch: || 0,
            tuning,
        }
    }

    fn clocks(&self, machine: usize) -> Now {
        let machine = &self.machines[machine];
        Now {
            monotonic: (self.now - machine.started_at) * MILLISECOND,
            wall: (EPOCH + self.now * MILLISECOND).saturating_add_signed(machine.ailments.clock_error),
        }
    }

    pub fn start(&mut self, number: usize) {
        let machine = &mut self.machines[number];
        if machine.id == 0 || machine.removed || machine.process.is_some() {
            return;
        }
        machine.run += 1;
        machine.broker = None;
        machine.writing.clear();
        machine.started_at = self.now;
        machine.ailments.paused_until = 0;
        machine.ailments.hung_until = 0;
        let disk = machine.disk.clone();
        self.machines[number].process = Some(Process::start(self.config(number), disk, self.clocks(number)));
        self.input(number, 1, Input::Tick);
    }

    fn schedule(&mut self, delay: u64, event: Event) {
        self.last_event += 1;
        self.events.insert((self.now + delay, self.last_event), event);
    }

    fn happen(&mut self, machine: usize, delay: u64, happening: Happening) {
        self.schedule(delay, Event::Process(machine, self.machines[machine].run, happening));
    }

    pub fn input(&mut self, machine: usize, delay: u64, input: Input) {
        self.happen(machine, delay, Happening::Input(input));
    }

    pub fn stir(&mut self, id: u64, delay: u64) {
        if let Some(connection) = self.connections.get_mut(&id).filter(|connection| connection.stirred_at.is_none()) {
            connection.stirred_at = Some(self.now);
            self.schedule(delay, Event::Connection(id));
        }
    }

    pub fn next_time(&self) -> Option<u64> {
        self.events.first_key_value().map(|((time, _), _)| *time)
    }

    /// Runs what is due. Each thread takes all of its inputs, and then has one turn.
    pub fn step(&mut self) {
        let mut woken = BTreeSet::new();
        while let Some(first) = self.events.first_entry().filter(|first| first.key().0 <= self.now) {
            self.trace = (self.trace ^ first.key().1).wrapping_mul(0x100_0000_01b3) ^ self.now;
            match first.remove() {
                Event::Connection(id) => self.carry(id),
                Event::Process(machine, run, happening) if self.machines[machine].run == run => {
                    woken.extend(self.take(machine, happening).map(|thread| (machine, thread)));
                }
                Event::Process(..) => {}
            }
        }
        woken.into_iter().for_each(|(machine, thread)| self.turn(machine, thread));
    }

    /// Returns the thread that is to have a turn.
    fn take(&mut self, number: usize, happening: Happening) -> Option<Thread> {
        let Machine { process, disk, ailments, writing, .. } = &mut self.machines[number];
        let running = process.as_mut()?;
        let stopped_until = match happening {
            Happening::Wake(thread) => ailments.stopped_until(thread),
            Happening::Input(_) => ailments.stopped_until(Thread::Node),
            _ => 0,
        };
        let (delay, next) = match happening {
            happening if stopped_until > self.now => (stopped_until - self.now, happening),
            Happening::Wake(thread) => return Some(thread),
            Happening::Input(input) => {
                let is_tick = matches!(input, Input::Tick);
                running.post(input);
                if is_tick {
                    if self.now / TIDY_EVERY_MS != (self.now + TICK / MILLISECOND) / TIDY_EVERY_MS {
                        disk.tidy(ailments.is_disk_full);
                    }
                    self.input(number, TICK / MILLISECOND, Input::Tick);
                }
                return Some(Thread::Node);
            }
            Happening::Written(user, write) => {
                writing.retain(|other| !Arc::ptr_eq(other, &write));
                disk.write(&write);
                (0, Happening::Wake(running.disk_done(user, None)))
            }
            Happening::Read(..) if std::mem::take(&mut ailments.fails_read) => {
                self.machines[number].crash(Crash::Kill, &mut self.rng);
                return None;
            }
            Happening::Read(user, read) => (0, Happening::Wake(running.disk_done(user, Some(read.run())))),
        };
        self.happen(number, delay, next);
        None
    }

    fn turn(&mut self, machine: usize, thread: Thread) {
        let now = self.clocks(machine);
        let Machine { process, disk, .. } = &mut self.machines[machine];
        let reads_before = disk.direct_reads();
        let Some(effects) = process.as_mut().map(|process| process.turn(thread, now)) else { return };
        assert_eq!(disk.direct_reads(), reads_before, "a turn has waited for the disk");
        for effect in effects {
            let Machine { ailments, writing, .. } = &mut self.machines[machine];
            let (delay, happening) = match effect {
                Effect::Output(output) => {
                    self.carry_out(machine, output);
                    continue;
                }
                Effect::Write(user, write) => {
                    writing.push(write.clone());
                    (1 + self.rng.u64(..=ailments.sync_ms_max), Happening::Written(user, write))
                }
                Effect::Read(user, read) => {
                    let ms_max = if read.is_urgent() { ailments.row_read_ms_max } else { ailments.read_ms_max };
                    (self.rng.u64(..=ms_max), Happening::Read(user, read))
                }
                // A turn that leaves work over has taken its time.
                Effect::Wake(woken) if woken == thread => (1, Happening::Wake(woken)),
                Effect::Wake(woken) => (self.rng.u64(..=ailments.wake_ms_max), Happening::Wake(woken)),
            };
            self.happen(machine, delay, happening);
        }
    }

    fn carry_out(&mut self, machine: usize, output: Output) {
        match output {
            Output::Frame { to, lane, frame } => self.transmit(machine, to, lane, frame),
            Output::Reply { client: FIRST_BROKER_CLIENT.., call, reply } => {
                if let Some((port, _)) = &self.machines[machine].broker {
                    port.deliver(call, reply);
                }
            }
            Output::Metadata(metadata) => {
                if let Some((_, latest)) = &self.machines[machine].broker {
                    latest.send_replace(metadata);
                }
            }
            Output::Reply { client, call, reply } => {
                if let Some(connection) = self.connections.get_mut(&client) {
                    connection.replies.push((call, reply));
                    self.stir(client, 1);
                }
            }
            Output::Log { text, .. } => {
                if self.is_verbose {
                    eprintln!("{:6} ms    node {machine}: {text}", self.now);
                }
                self.machines[machine].log.push(text);
            }
            Output::Removed => {
                self.machines[machine].process = None;
                self.machines[machine].removed = true;
            }
            _ => {}
        }
    }

    fn transmit(&mut self, sender: usize, to: NodeId, lane: Lane, mut frame: Frame) {
        for message in &frame.messages {
            *match message {
                PeerMessage::RaftMessage(_) if lane == Lane::Data => &mut self.traffic.replication,
                PeerMessage::RaftMessage(_) | PeerMessage::Report(_) | PeerMessage::Heartbeat(_) => {
                    &mut self.traffic.background
                }
                _ => &mut self.traffic.routing,
            } += 1;
        }
        let Some(receiver) = self.machines.iter().position(|machine| machine.id == to) else { return };
        if self.rng.u8(..16) == 0 {
            frame = Frame::decode(frame.encode().freeze().slice(8..), drop).expect("a frame survives its encoding");
        }
        let from = self.machines[sender].id;
        for delay in self.network.arrivals((sender, receiver), lane, &frame, self.now, &mut self.rng) {
            self.input(receiver, delay, Input::Frame { from, frame: frame.clone() });
        }
    }

    /// Moves a connection's requests and replies along, as far as partitions and its bandwidth let them.
    fn carry(&mut self, id: u64) {
        let Some(mut connection) = self.connections.remove(&id) else { return };
        let client = Host::Client(connection.client);
        let node = Host::Node(connection.node);
        let elapsed = self.now - connection.stirred_at.take().unwrap_or(self.now);
        let bytes = self.network.rate((client, node)).map(|rate| rate * elapsed);
        if !self.network.cuts.contains(&(node, client)) {
            self.carry_replies(&mut connection, bytes);
        }
        if !self.network.cuts.contains(&(client, node)) {
            let size = |request: &Option<(_, fabriq_protocol::request::Request)>| {
                request.as_ref().map_or(0, |(_, request)| request.encode().len())
            };
            for request in connection.requests.carry(bytes, size, &connection.packets_received) {
                let is_goodbye = request.is_none();
                let input = request.map_or(Input::ClientClosed(id), |(envelope, request)| Input::Request {
                    client: id,
                    envelope,
                    request,
                });
                self.schedule(0, Event::Process(connection.node, connection.run, Happening::Input(input)));
                if is_goodbye {
                    return;
                }
                // A restarted node answers a stranger's packet with a reset. A dead one says nothing.
                if self.machines[connection.node].run != connection.run {
                    connection.break_off("reset by the node");
                }
            }
        }
        let is_stalled = !connection.requests.is_empty() || !connection.replies.is_empty();
        self.connections.insert(id, connection);
        if is_stalled {
            self.stir(id, STALL_RETRY_MS);
        }
    }

    fn carry_replies(&mut self, connection: &mut Connection, bytes: Option<u64>) {
        let arrived = connection.replies.carry(bytes, |(_, reply)| reply.encode().len(), &connection.packets_received);
        if let Some(inbox) =
            connection.inbox.as_ref().filter(|_| arrived.is_empty() && connection.replies.is_in_mid_item())
        {
            inbox.receiving();
        }
        for (call, reply) in arrived {
            let Some(inbox) = &connection.inbox else { return };
            if self.network.lose_reply.as_mut().is_some_and(|lose| lose(connection.node, &reply)) {
                connection.break_off("the connection broke");
            } else {
                inbox.deliver(call, reply);
            }
        }
    }
}
