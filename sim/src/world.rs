//! The simulated machines, and the queue of what happens to them next. Time is in milliseconds.

use std::{collections::BTreeMap, sync::Arc};

use fabriq_core::{
    AccessKey, Config, Input, NODE_KEY, Node, Now, Output, TICK, founding,
    peer::{Frame, Lane, PeerMessage},
    store::Write,
};
use fabriq_protocol::{
    MILLISECOND, Micros, NodeId, SECOND,
    reply::{Health, Member},
};

use crate::{
    Host, Setup,
    disk::ModelDisk,
    network::{Connection, Network},
};

const EPOCH: Micros = 1_800_000_000 * SECOND;
const STALL_RETRY_MS: u64 = 40;

pub(crate) fn access_key() -> AccessKey {
    AccessKey { id: "key".to_owned(), secret: "secret".to_owned() }
}

pub(crate) fn node_key() -> AccessKey {
    AccessKey { id: NODE_KEY.to_owned(), secret: "node secret".to_owned() }
}

pub(crate) fn address(machine: usize) -> String {
    format!("node-{machine}:7400")
}

enum Event {
    Node {
        machine: usize,
        run: u64,
        input: Input,
    },
    /// A write reaches the disk's cache, and a while later is done.
    Write {
        machine: usize,
        run: u64,
        write: Arc<Write>,
        is_done: bool,
    },
    Connection(u64),
}

#[derive(Default)]
pub(crate) struct Machine {
    /// Zero while the disk is blank.
    pub id: NodeId,
    pub zone: String,
    pub disk: Arc<ModelDisk>,
    pub node: Option<Node>,
    /// Counts starts, so that nothing meant for one process reaches the next.
    pub run: u64,
    started_at: u64,
    pub paused_until: u64,
    pub clock_error: i64,
    pub sync_ms_max: u64,
    pub removed: bool,
}

/// Counts of the messages between nodes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Traffic {
    /// For finding messages: fetches, sweeps, wake-ups and metadata lists.
    pub routing: u64,
    /// Raft's appends and their answers.
    pub replication: u64,
    /// Heartbeats and reports, which flow whatever the load.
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
        };
        world.machines[0].id = world.rng.u64(1..);
        let founder = Member { id: world.machines[0].id, address: address(0), zone: String::new(), leaving: false };
        // As one of format 1, the cluster has the same root key whatever its id.
        let origin = founding::Origin::Earlier { cluster: 1, at: 0, keys: Some(&[node_key()]) };
        disk.write(
            &founding::found(disk.clone(), founder, setup.shards, origin).expect("the secret is the same").write,
        );
        founding::resume(disk.clone(), world.machines[0].id, setup.shards, EPOCH, |write| disk.write(write));
        disk.sync();
        world.start(0);
        world
    }

    fn config(&mut self, machine: usize) -> Config {
        let Machine { id, run, ref zone, .. } = self.machines[machine];
        let (shards, tuning) = (self.setup.shards, self.setup.tuning);
        let (address, zone, keys) = (address(machine), zone.clone(), vec![node_key(), access_key()]);
        Config { id, cluster: 1, shards, boot: run, address, zone, keys, seed: self.rng.u64(..), tuning }
    }

    fn clocks(&self, machine: usize) -> Now {
        let Machine { started_at, clock_error, .. } = self.machines[machine];
        Now {
            monotonic: (self.now - started_at) * MILLISECOND,
            wall: (EPOCH + self.now * MILLISECOND).saturating_add_signed(clock_error),
        }
    }

    pub fn start(&mut self, machine: usize) {
        let Machine { id, removed, node, run, started_at, paused_until, .. } = &mut self.machines[machine];
        if *id == 0 || *removed || node.is_some() {
            return;
        }
        (*run, *started_at, *paused_until) = (*run + 1, self.now, 0);
        let node = Node::open(self.config(machine), self.machines[machine].disk.clone(), self.clocks(machine));
        self.machines[machine].node = Some(node);
        self.input(machine, 1, Input::Tick);
    }

    fn schedule(&mut self, delay: u64, event: Event) {
        self.last_event += 1;
        self.events.insert((self.now + delay, self.last_event), event);
    }

    pub fn input(&mut self, machine: usize, delay: u64, input: Input) {
        self.schedule(delay, Event::Node { machine, run: self.machines[machine].run, input });
    }

    pub fn stir(&mut self, id: u64, delay: u64) {
        if self
            .connections
            .get_mut(&id)
            .is_some_and(|connection| !std::mem::replace(&mut connection.is_scheduled, true))
        {
            self.schedule(delay, Event::Connection(id));
        }
    }

    pub fn next_time(&self) -> Option<u64> {
        self.events.first_key_value().map(|((time, _), _)| *time)
    }

    /// Runs what is due. Each node takes all of its inputs, and then has one turn.
    pub fn step(&mut self) {
        let mut busy = Vec::new();
        while let Some(first) = self.events.first_entry().filter(|first| first.key().0 <= self.now) {
            self.trace = (self.trace ^ first.key().1).wrapping_mul(0x100_0000_01b3) ^ self.now;
            match first.remove() {
                Event::Connection(id) => self.carry(id),
                Event::Node { machine, run, .. } | Event::Write { machine, run, .. }
                    if !self.is_running(machine, run) => {}
                Event::Write { machine, run, write, is_done } => self.write(machine, run, write, is_done),
                event @ Event::Node { machine, .. } if self.machines[machine].paused_until > self.now => {
                    self.schedule(self.machines[machine].paused_until - self.now, event);
                }
                Event::Node { machine, input, .. } => {
                    if matches!(input, Input::Tick) {
                        self.input(machine, TICK / MILLISECOND, Input::Tick);
                        self.gossip(machine);
                    }
                    let now = self.clocks(machine);
                    self.machines[machine].node.as_mut().expect("it is running").handle(now, input);
                    busy.push(machine);
                }
            }
        }
        busy.sort_unstable();
        busy.dedup();
        busy.into_iter().for_each(|machine| self.turn(machine));
    }

    /// Stands in for chitchat: about once a second, a node learns which others are running.
    fn gossip(&mut self, machine: usize) {
        if self.now % 1000 < TICK / MILLISECOND {
            let health = |other: &Machine| (other.id, Health { alive: other.node.is_some(), ..Health::default() });
            self.input(machine, 0, Input::Gossip(self.machines.iter().map(health).collect()));
        }
    }

    fn is_running(&self, machine: usize, run: u64) -> bool {
        self.machines[machine].run == run && self.machines[machine].node.is_some()
    }

    fn write(&mut self, machine: usize, run: u64, write: Arc<Write>, is_done: bool) {
        let Machine { ref disk, sync_ms_max, .. } = self.machines[machine];
        if !is_done {
            disk.write(&write);
            let delay = if write.sync { self.rng.u64(..=sync_ms_max) } else { 0 };
            return self.schedule(delay, Event::Write { machine, run, write, is_done: true });
        }
        if write.sync {
            disk.sync();
        }
        self.input(machine, 0, Input::Written);
    }

    fn turn(&mut self, machine: usize) {
        let Machine { node: Some(node), run, .. } = &mut self.machines[machine] else { return };
        node.flush();
        let (outputs, run): (Vec<Output>, u64) = (std::iter::from_fn(|| node.poll_output()).collect(), *run);
        for output in outputs {
            match output {
                Output::Write(write) => self.schedule(1, Event::Write { machine, run, write, is_done: false }),
                Output::Frame { to, lane, frame } => self.transmit(machine, to, lane, frame),
                Output::Reply { client, call, reply } => {
                    if let Some(connection) = self.connections.get_mut(&client) {
                        connection.replies.push_back((call, reply));
                        self.stir(client, 1);
                    }
                }
                Output::Members(_) | Output::Disconnect(_) => {}
                Output::Removed => (self.machines[machine].node, self.machines[machine].removed) = (None, true),
            }
        }
    }

    fn transmit(&mut self, sender: usize, to: NodeId, lane: Lane, mut frame: Frame) {
        for message in &frame.messages {
            *match message {
                PeerMessage::RaftMessage(_) if lane == Lane::Data => &mut self.traffic.replication,
                PeerMessage::RaftMessage(_) | PeerMessage::Report(_) => &mut self.traffic.background,
                _ => &mut self.traffic.routing,
            } += 1;
        }
        let Some(receiver) = self.machines.iter().position(|machine| machine.id == to) else { return };
        if self.rng.u8(..16) == 0 {
            frame = Frame::decode(frame.encode().freeze().slice(8..)).expect("a frame survives its encoding");
        }
        let from = self.machines[sender].id;
        for delay in self.network.arrivals(sender, receiver, &mut self.rng) {
            self.input(receiver, delay, Input::Frame { from, frame: frame.clone() });
        }
    }

    /// Moves a connection's requests and replies along, unless a partition stalls them.
    fn carry(&mut self, id: u64) {
        let Some(mut connection) = self.connections.remove(&id) else { return };
        let (client, node) = (Host::Client(connection.client), Host::Node(connection.node));
        if !self.network.cuts.contains(&(node, client)) {
            for (call, reply) in std::mem::take(&mut connection.replies) {
                let is_lost = connection.inbox.is_some()
                    && self.network.lose_reply.as_mut().is_some_and(|lose| lose(connection.node, &reply));
                match connection.inbox.take_if(|_| is_lost) {
                    Some(inbox) => inbox.close("the connection broke"),
                    None => connection.inbox.iter().for_each(|inbox| inbox.deliver(call, reply.clone())),
                }
            }
        }
        if !self.network.cuts.contains(&(client, node)) {
            for request in std::mem::take(&mut connection.requests) {
                let Some((envelope, request)) = request else {
                    return self.schedule(
                        0,
                        Event::Node { machine: connection.node, run: connection.run, input: Input::ClientClosed(id) },
                    );
                };
                let input = Input::Request { client: id, envelope, request };
                self.schedule(0, Event::Node { machine: connection.node, run: connection.run, input });
                // A restarted node answers a stranger's packet with a reset. A dead one says nothing.
                if self.machines[connection.node].run != connection.run {
                    connection.inbox.take().inspect(|inbox| inbox.close("reset by the node"));
                }
            }
        }
        let is_stalled = !connection.requests.is_empty() || !connection.replies.is_empty();
        self.connections.insert(id, Connection { is_scheduled: false, ..connection });
        if is_stalled {
            self.stir(id, STALL_RETRY_MS);
        }
    }
}
