//! The handle on a simulation: makes clients, and does things to machines.

use std::{
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use fabriq_broker::{Broker, Port, Receipts};
use fabriq_calls::{Caller, Failure};
use fabriq_client::{Client, ClusterStatus, ConnectOptions};
use fabriq_core::{AccessKey, Counters, Input};
use fabriq_protocol::{
    reply::{DiskLevel, Reply},
    request::{Hello, Join},
};
use fabriq_transport::{
    Router, Timeouts,
    link::{BoxFuture, Dialer, Inbox, Outbox},
};
use tokio::{
    sync::{Notify, mpsc, watch},
    time::{Instant, sleep, timeout_at},
};

use crate::{
    disk::{Crash, ModelDisk},
    network::{Connection, Host, Stream, Weather},
    process::Process,
    world::{self, Machine, Setup, Traffic, World},
};

/// Runs a story in simulated time, against a cluster that has settled. The same seed gives the same run.
pub fn simulate<T>(seed: u64, setup: Setup, story: impl AsyncFnOnce(Sim) -> T) -> T {
    simulate_on(Arc::default(), seed, setup, story)
}

/// The same, with the cluster founded on a disk that may be [filled](fabriq_core::founding::fill).
pub fn simulate_on<T>(disk: Arc<ModelDisk>, seed: u64, setup: Setup, story: impl AsyncFnOnce(Sim) -> T) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .expect("it needs no I/O");
    tokio::task::LocalSet::new().block_on(&runtime, async {
        let sim = Sim {
            world: Arc::new(Mutex::new(World::new(seed, setup, disk))),
            stirred: Arc::default(),
            start: Instant::now(),
        };
        let telling = async {
            for _ in 1..setup.nodes {
                sim.add_node("").await;
            }
            sim.settle().await;
            story(sim.clone()).await
        };
        tokio::select! {
            biased;
            () = sim.run() => unreachable!("the world never ends"),
            result = telling => result,
        }
    })
}

/// Waits for a condition, and panics with `what` if it has not held within `limit`.
pub async fn eventually(what: &str, limit: Duration, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + limit;
    while !holds().await {
        assert!(Instant::now() < deadline, "not within {limit:?}: {what}");
        sleep(Duration::from_millis(50)).await;
    }
}

#[derive(Clone)]
pub struct Sim {
    world: Arc<Mutex<World>>,
    stirred: Arc<Notify>,
    start: Instant,
}

impl Sim {
    fn locked(&self) -> MutexGuard<'_, World> {
        let mut world = self.world.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        world.now = self.start.elapsed().as_millis() as u64;
        world
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.stirred.notify_one();
        self.locked()
    }

    async fn run(&self) {
        loop {
            self.locked().step();
            let next = self.locked().next_time().unwrap_or(u32::MAX.into());
            let _ = timeout_at(self.start + Duration::from_millis(next), self.stirred.notified()).await;
        }
    }

    /// A source of randomness that follows from the seed.
    pub fn rng(&self) -> fastrand::Rng {
        self.locked().rng.fork()
    }

    pub fn trace(&self) -> u64 {
        self.locked().trace
    }

    pub fn traffic(&self) -> Traffic {
        self.locked().traffic
    }

    /// The machines that have not been removed.
    pub fn nodes(&self) -> Vec<usize> {
        let world = self.locked();
        (0..world.machines.len()).filter(|&machine| !world.machines[machine].removed).collect()
    }

    pub fn hosts(&self) -> Vec<Host> {
        let clients = self.locked().clients;
        self.nodes().into_iter().map(Host::Node).chain((0..clients).map(Host::Client)).collect()
    }

    pub fn address(&self, node: usize) -> String {
        world::address(node)
    }

    /// The machine that has this id in a status.
    pub fn machine_of(&self, id: &str) -> usize {
        self.locked().machines.iter().position(|machine| format!("{:016x}", machine.id) == id).unwrap_or(usize::MAX)
    }

    pub fn disk(&self, node: usize) -> Arc<ModelDisk> {
        self.locked().machines[node].disk.clone()
    }

    pub fn counters(&self, node: usize) -> Counters {
        self.locked().machines[node].process.as_ref().map(|process| process.node.counters()).unwrap_or_default()
    }

    /// What the machine's node has logged, in all of its runs.
    pub fn log(&self, node: usize) -> Vec<String> {
        self.locked().machines[node].log.clone()
    }

    /// Has the nodes' logs printed from now on.
    pub fn print_logs(&self) {
        self.locked().is_verbose = true;
    }

    pub fn is_running(&self, node: usize) -> bool {
        self.locked().machines[node].process.is_some()
    }

    /// Since the simulation began.
    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// Starts a broker on a node that runs. It serves until the node's process ends, and a node has one at a time.
    pub fn broker(&self, node: usize) -> Arc<Broker> {
        let (inputs, mut posted) = mpsc::unbounded_channel();
        let seed = self.rng().u64(..);
        let machine = &mut self.locked().machines[node];
        let core = &machine.process.as_ref().expect("the node runs").node;
        let port = Port::new(move |input| drop(inputs.send(input)), core.status().topology.shards(), seed);
        let (publisher, metadata) = watch::channel(core.metadata().clone());
        machine.broker = Some((port.clone(), publisher));
        let sim = self.clone();
        let run = machine.run;
        tokio::spawn(async move {
            while let Some(input) = posted.recv().await
                && sim.locked().machines[node].run == run
            {
                sim.world().input(node, 0, input);
            }
        });
        Broker::new(port, metadata, 1, Receipts::new(["secret"]), || std::time::UNIX_EPOCH)
    }

    pub async fn connect(&self, key: AccessKey, nodes: &[usize], options: ConnectOptions) -> (Client, Host) {
        let (router, host) = self.route(key, nodes, Timeouts::from(&options)).await;
        (Client::over(router, &options, std::time::UNIX_EPOCH + Duration::from_millis(self.locked().now)), host)
    }

    /// For the requests that the SDK does not make.
    pub async fn caller(&self, key: AccessKey) -> (Caller<Router>, Host) {
        let (router, host) = self.route(key, &self.nodes(), Timeouts::default()).await;
        (Caller::new(router), host)
    }

    async fn route(&self, key: AccessKey, nodes: &[usize], timeouts: Timeouts) -> (Arc<Router>, Host) {
        let client = {
            let mut world = self.locked();
            world.clients += 1;
            world.clients - 1
        };
        let deadline = Instant::now() + Duration::from_secs(300);
        loop {
            let hello = Hello { key: key.id.clone(), secret: key.secret.clone() };
            let dialer = Box::new(SimDialer { sim: self.clone(), client });
            let addresses = nodes.iter().copied().map(world::address).collect();
            match Router::connect_through(dialer, hello, addresses, timeouts, self.rng().u64(..)).await {
                Ok(connected) => return (connected, Host::Client(client)),
                Err(error) => assert!(Instant::now() < deadline, "cannot connect: {error}"),
            }
        }
    }

    pub async fn client(&self) -> Client {
        self.client_at(&self.nodes(), ConnectOptions::new()).await.0
    }

    /// A client whose home is one of these nodes.
    pub async fn client_at(&self, nodes: &[usize], options: ConnectOptions) -> (Client, Host) {
        self.connect(world::access_key(), nodes, options).await
    }

    /// Waits until every node is a member, every copy is in place and every leader is where it should be.
    pub async fn settle(&self) -> ClusterStatus {
        let client = self.client().await;
        let mut last = None;
        let mut progressed_at = Instant::now();
        let mut fewest_unplaced = usize::MAX;
        // Many shards behind a low snapshot rate take long, so only a standstill counts as a failure.
        while progressed_at.elapsed() < Duration::from_secs(120) {
            last = client.cluster_status().await.ok();
            let unplaced = last.as_ref().map(|status| status.shards.iter().filter(|shard| !shard.placed).count());
            if let Some(unplaced) = unplaced.filter(|unplaced| *unplaced < fewest_unplaced) {
                fewest_unplaced = unplaced;
                progressed_at = Instant::now();
            }
            let is_settled = |status: &mut ClusterStatus| {
                status.is_settled()
                    && status.nodes.len() == self.nodes().len()
                    && status.shards.iter().all(|shard| shard.balanced)
            };
            if let Some(status) = last.take_if(is_settled) {
                return status;
            }
            sleep(Duration::from_millis(200)).await;
        }
        let unsettled = last.map(|status| {
            let nodes =
                status.nodes.iter().map(|node| (self.machine_of(&node.id), node.id.clone(), node.alive, node.leaving));
            let groups = status.shards.iter().chain([&status.catalog]).filter(|group| !group.placed || !group.balanced);
            format!("{:?} {:?}", nodes.collect::<Vec<_>>(), groups.collect::<Vec<_>>())
        });
        panic!("the cluster of machines {:?} did not settle: {}", self.nodes(), unsettled.unwrap_or_default())
    }

    pub async fn add_node(&self, zone: &str) -> usize {
        let machine = {
            let mut world = self.locked();
            let mut machine = Machine::default();
            machine.zone = zone.to_owned();
            world.machines.push(machine);
            world.machines.len() - 1
        };
        self.join(machine).await;
        machine
    }

    async fn join(&self, machine: usize) {
        let node = self.rng().u64(1..);
        let zone = self.locked().machines[machine].zone.clone();
        let join = Join { node, address: world::address(machine), zone, replaces: 0 };
        let others: Vec<usize> = self.nodes().into_iter().filter(|&other| other != machine).take(8).collect();
        let caller = Caller::new(self.route(world::node_key(), &others, Timeouts::default()).await.0);
        eventually("the node joins", Duration::from_secs(300), async || caller.submit(join.clone()).await.is_ok())
            .await;
        let mut world = self.world();
        world.machines[machine].id = node;
        world.start(machine);
    }

    /// Gives a machine a blank disk, with which it joins as a new member.
    pub async fn wipe(&self, node: usize) {
        {
            let machine = &mut self.locked().machines[node];
            machine.crash(Crash::Kill, &mut fastrand::Rng::with_seed(0));
            machine.id = 0;
            machine.disk = Arc::default();
        }
        self.join(node).await;
    }

    /// Takes away for good a machine that is down.
    pub fn scrap(&self, node: usize) {
        self.locked().machines[node].removed = true;
    }

    /// Ends the process. What it had written stays.
    pub fn kill(&self, node: usize) {
        self.take_process(node);
    }

    /// As [`Self::kill`], for a caller that wants to see how much memory the process frees.
    pub fn take_process(&self, node: usize) -> Option<Process> {
        self.crash(node, Crash::Kill)
    }

    fn crash(&self, node: usize, crash: Crash) -> Option<Process> {
        let mut rng = self.rng();
        self.locked().machines[node].crash(crash, &mut rng)
    }

    /// Ends the process, and tears what it had not synced.
    pub fn cut_power(&self, node: usize) {
        self.crash(node, Crash::PowerCut);
    }

    /// Has the node hand its shards over and send its consumers away.
    pub async fn drain(&self, node: usize) {
        self.world().input(node, 0, Input::Drain);
        for _ in 0..100 {
            sleep(Duration::from_millis(50)).await;
            if self.locked().machines[node].process.as_ref().is_none_or(|process| process.node.is_drained()) {
                break;
            }
        }
    }

    /// Stops the process as SIGTERM does.
    pub async fn stop(&self, node: usize) {
        self.drain(node).await;
        sleep(Duration::from_millis(200)).await;
        self.kill(node);
        self.break_connections(|_, machine| machine == node);
    }

    pub fn restart(&self, node: usize) {
        self.world().start(node);
    }

    pub fn pause(&self, node: usize, duration: Duration) {
        let mut world = self.locked();
        world.machines[node].ailments.paused_until = world.now + duration.as_millis() as u64;
    }

    /// Stops the thread of the node's first worker, if it has several.
    pub fn hang_worker(&self, node: usize, duration: Duration) {
        let mut world = self.locked();
        world.machines[node].ailments.hung_until = world.now + duration.as_millis() as u64;
    }

    pub fn set_wake_time(&self, node: usize, up_to_ms: u64) {
        self.locked().machines[node].ailments.wake_ms_max = up_to_ms;
    }

    pub fn set_read_time(&self, node: usize, up_to_ms: u64) {
        self.locked().machines[node].ailments.read_ms_max = up_to_ms;
    }

    /// For the rows that a state machine waits for.
    pub fn set_row_read_time(&self, node: usize, up_to_ms: u64) {
        self.locked().machines[node].ailments.row_read_ms_max = up_to_ms;
    }

    /// Whether the node's next read of the disk fails, which ends its process.
    pub fn set_read_failing(&self, node: usize, fails: bool) {
        self.locked().machines[node].ailments.fails_read = fails;
    }

    /// Limits each of a host's links, each way.
    pub fn set_bandwidth(&self, host: Host, bits_per_second: u64) {
        self.locked().network.bytes_per_ms.insert(host, bits_per_second / 8000);
    }

    pub fn set_clock_error(&self, node: usize, error_ms: i64) {
        self.locked().machines[node].ailments.clock_error = error_ms * 1000;
    }

    pub fn set_sync_time(&self, node: usize, up_to_ms: u64) {
        self.locked().machines[node].ailments.sync_ms_max = up_to_ms;
    }

    pub fn set_disk_full(&self, node: usize, full: bool) {
        self.locked().machines[node].ailments.is_disk_full = full;
        self.world().input(node, 0, Input::Disk(if full { DiskLevel::Full } else { DiskLevel::Ample }));
    }

    pub fn set_weather(&self, weather: Weather) {
        self.locked().network.weather = weather;
    }

    /// Cuts one direction.
    pub fn cut(&self, from: Host, to: Host) {
        self.locked().network.cuts.insert((from, to));
    }

    pub fn isolate(&self, host: Host) {
        for other in self.hosts() {
            self.cut(host, other);
            self.cut(other, host);
        }
    }

    /// Ends partitions and bad weather.
    pub fn mend_network(&self) {
        self.locked().network = crate::network::Network::default();
    }

    /// Each reply that `lose` picks is lost, and its connection breaks. It is told which node replied.
    pub fn lose_replies(&self, lose: impl FnMut(usize, &Reply) -> bool + Send + 'static) {
        self.locked().network.lose_reply = Some(Box::new(lose));
    }

    /// Whether a node would take a client's connection now.
    fn answers(&self, client: usize, node: usize) -> bool {
        let world = self.locked();
        let ends = [Host::Client(client), Host::Node(node)];
        let is_cut =
            world.network.cuts.contains(&(ends[0], ends[1])) || world.network.cuts.contains(&(ends[1], ends[0]));
        world.machines[node].process.is_some() && world.machines[node].ailments.paused_until <= world.now && !is_cut
    }

    /// Breaks the connections between the clients and nodes that `which` picks.
    pub fn break_connections(&self, mut which: impl FnMut(Host, usize) -> bool) {
        for connection in self
            .locked()
            .connections
            .values_mut()
            .filter(|connection| which(Host::Client(connection.client), connection.node))
        {
            connection.break_off("the connection broke");
        }
    }
}

struct SimDialer {
    sim: Sim,
    client: usize,
}

impl Dialer for SimDialer {
    fn dial(&self, address: &str, inbox: Arc<Inbox>) -> BoxFuture<Result<Outbox, Failure>> {
        let sim = self.sim.clone();
        let client = self.client;
        let node: usize =
            address["node-".len()..].split(':').next().and_then(|number| number.parse().ok()).expect("it is ours");
        Box::pin(async move {
            let packets = Arc::<AtomicU64>::default();
            sleep(Duration::from_millis(2)).await;
            while !sim.answers(client, node) {
                sleep(Duration::from_millis(202)).await;
            }
            let id = {
                let mut world = sim.locked();
                let connection = Connection {
                    client,
                    node,
                    run: world.machines[node].run,
                    inbox: Some(inbox),
                    requests: Stream::new(),
                    replies: Stream::new(),
                    packets_received: packets.clone(),
                    stirred_at: None,
                };
                world.last_connection += 1;
                let id = world.last_connection;
                world.connections.insert(id, connection);
                id
            };
            let (requests, mut queue) = mpsc::unbounded_channel();
            tokio::spawn(async move {
                loop {
                    let request = queue.recv().await;
                    let is_last = request.is_none();
                    let mut world = sim.world();
                    world.connections.get_mut(&id).expect("only its goodbye ends it").requests.push(request);
                    world.stir(id, 1);
                    if is_last {
                        return;
                    }
                }
            });
            Ok(Outbox { requests, packets_received: Box::new(move || packets.load(Relaxed)) })
        })
    }

    fn finish(&self) -> BoxFuture<()> {
        Box::pin(async {})
    }
}
