//! One random run: the workload under whatever faults the seed picks, then healing, and the checks.

use std::time::Duration;

use fabriq_calls::Backup;
use fabriq_client::{Client, ConnectOptions};
use fabriq_core::{Tuning, store::keys};
use fastrand::Rng;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use crate::{
    archive::TOPICS,
    history::no_progress,
    history::{History, Violation},
    network::{Host, Weather},
    sim::{Sim, eventually, simulate},
    workload::Workload,
    world::{Setup, access_key},
};

const HOUR_MS: i64 = 3_600_000;
const FAULTY_TIME: Duration = Duration::from_secs(12);

pub struct Run {
    pub history: History,
    /// Equal for two runs only if the same things happened at the same times.
    pub trace: u64,
}

/// Runs a seed. A panic anywhere in it is a failure too. With `verbose`, each fault is printed.
pub fn run(seed: u64, verbose: bool) -> Result<Run, Violation> {
    let mut rng = Rng::with_seed(!seed);
    let shards = if rng.u8(..16) == 0 { 32 } else { rng.u16(1..=5) };
    // Many shards make many more copies and replies, so what is set for each of those is scaled.
    let scale = usize::from(shards).div_ceil(5);
    // Tiny budgets make snapshots, evictions from the caches and reads from disk everyday events.
    let tiny = Tuning {
        log_bytes_max: 16 << 10,
        snapshot_bytes_per_second: scale * (400 << 10),
        snapshot_chunk_bytes: 2 << 10,
        cache_bytes: 8 << 10,
        spare_bytes: 4 << 10,
        steps_per_turn: 8,
    };
    let setup = Setup {
        nodes: [1, 3, 3, 3, 4, 5][rng.usize(..6)],
        shards,
        workers: (1, 4),
        tuning: if rng.bool() { tiny } else { Tuning::default() },
    };
    if verbose {
        eprintln!("{setup:?}");
    }
    let story = async |sim: Sim| {
        if verbose {
            sim.print_logs();
        }
        let mut clients = Vec::new();
        for _ in 0..3 {
            let options = ConnectOptions::new().timeout(Duration::from_secs(rng.u64(3..10)));
            clients.push(sim.client_at(&sim.nodes(), options).await.0);
        }
        let admin = sim.client().await;
        let workload =
            Workload::start(clients, rng.fork(), Duration::from_millis(300)).await.expect("there is no fault yet");
        let mut nemesis = Nemesis {
            sim: sim.clone(),
            admin,
            rng,
            changes: JoinSet::new(),
            staying: sim.nodes(),
            replies_per_loss: 25 * scale * scale,
            has_changed: false,
            has_wiped: false,
            has_had_one_copy: false,
            wrong_clock: None,
        };
        let started = Instant::now();
        while started.elapsed() < FAULTY_TIME {
            let fault = nemesis.strike();
            if verbose {
                eprintln!("{:6} ms  {fault}", sim.elapsed().as_millis());
            }
            sleep(Duration::from_millis(nemesis.rng.u64(..1200))).await;
        }
        nemesis.heal().await;
        let history = workload.finish(Duration::from_secs(90)).await?;
        sim.client().await.delete_topic(TOPICS[0]).await.map_err(no_progress)?;
        let is_clear = async || {
            sim.nodes().into_iter().all(|node| sim.disk(node).bytes(&[keys::LOG]) < 2000 * usize::from(setup.shards))
        };
        // A node keeps what it has of a broken snapshot until the sender has surely given up.
        eventually("finished batches are freed", Duration::from_secs(100), is_clear).await;
        Ok(Run { history, trace: sim.trace() })
    };
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| simulate(seed, setup, story))).unwrap_or_else(|panic| {
        let detail = panic
            .downcast_ref::<String>()
            .cloned()
            .or_else(|| panic.downcast_ref::<&str>().map(|text| text.to_string()));
        Err(Violation { promise: "no panic", detail: detail.unwrap_or_default() })
    })
}

struct Nemesis {
    sim: Sim,
    admin: Client,
    rng: Rng,
    /// Joins, removals and orderly stops that are under way.
    changes: JoinSet<()>,
    staying: Vec<usize>,
    replies_per_loss: usize,
    has_changed: bool,
    has_wiped: bool,
    has_had_one_copy: bool,
    wrong_clock: Option<usize>,
}

impl Nemesis {
    fn strike(&mut self) -> String {
        let sim = self.sim.clone();
        let rng = &mut self.rng;
        let nodes = sim.nodes();
        let hosts = sim.hosts();
        let node = nodes[rng.usize(..nodes.len())];
        let name = match rng.u8(..31) {
            0 | 1 => {
                sim.kill(node);
                "kill"
            }
            2 | 3 => {
                sim.cut_power(node);
                "cut power to"
            }
            4 => {
                nodes.iter().for_each(|&node| sim.cut_power(node));
                nodes.iter().for_each(|&node| sim.restart(node));
                "cut power to all, such as"
            }
            5..=8 => {
                nodes.iter().for_each(|&node| sim.restart(node));
                "restart all that are down, such as"
            }
            9 => {
                sim.pause(node, Duration::from_millis(rng.u64(..6000)));
                "pause"
            }
            10 => {
                sim.isolate(Host::Node(node));
                "isolate"
            }
            11 => {
                sim.isolate(hosts[nodes.len() + rng.usize(1..5)]);
                "isolate a client, not"
            }
            12 => {
                for _ in 0..rng.u8(1..12) {
                    sim.cut(hosts[rng.usize(..hosts.len())], hosts[rng.usize(..hosts.len())]);
                }
                "cut links one way, perhaps of"
            }
            13 | 14 => {
                sim.mend_network();
                "mend the network of"
            }
            15 => {
                let loss = rng.f64() * 0.2;
                let repeats = rng.f64() * 0.2;
                let stragglers = rng.f64() * 0.3;
                let delay_ms = [5, 200, 3000][rng.usize(..3)];
                sim.set_weather(Weather { loss, repeats, stragglers, delay_ms, latency_ms: rng.u64(..20) });
                "bring bad weather to"
            }
            16 => {
                let mut rng = rng.fork();
                let replies_per_loss = self.replies_per_loss;
                sim.lose_replies(move |_, _| rng.usize(..replies_per_loss) == 0);
                "lose replies, also of"
            }
            17 => {
                sim.set_sync_time(node, [0, 20, 400][rng.usize(..3)]);
                "slow the disk of"
            }
            18 => {
                sim.set_disk_full(node, rng.bool());
                "fill or free the disk of"
            }
            19 if self.staying.len() >= 3 && !self.has_had_one_copy => {
                // The promise about time needs most clocks to be right.
                let node = *self.wrong_clock.get_or_insert(node);
                sim.set_clock_error(node, [HOUR_MS, -HOUR_MS, 200, 0][rng.usize(..4)]);
                "move one clock, perhaps of"
            }
            20 => {
                self.changes.spawn_local(async move { sim.stop(node).await });
                "stop"
            }
            21 => {
                self.changes.spawn_local(async move { drop(Backup::begin(&sim.caller(access_key()).await.0).await) });
                "begin a backup, also of"
            }
            22 => {
                sim.set_read_time(node, [0, 20, 1500][rng.usize(..3)]);
                sim.set_row_read_time(node, [0, 20, 600, 8000][rng.usize(..4)]);
                sim.disk(node).set_cache_hits([0, 50, 100][rng.usize(..3)]);
                "slow the reads of"
            }
            23 => {
                sim.set_read_failing(node, true);
                "fail a read of"
            }
            24 => {
                sim.set_wake_time(node, [0, 3, 60][rng.usize(..3)]);
                "starve the threads of"
            }
            25 => {
                sim.hang_worker(node, Duration::from_millis(rng.u64(..8000)));
                "hang a worker of"
            }
            26 => {
                sim.set_bandwidth(hosts[rng.usize(..hosts.len())], [200_000, 2_000_000][rng.usize(..2)]);
                "narrow the links of a host, perhaps of"
            }
            27 => self.change_copies(),
            _ => self.change_members(node),
        };
        format!("{name} node {node}")
    }

    /// One copy is for runs that lose no disk and have no wrong clock.
    fn change_copies(&mut self) -> &'static str {
        let (copies, name) = match self.rng.u8(..3) {
            0 if !self.has_wiped && self.wrong_clock.is_none() => (1, "ask for one copy, not through"),
            1 => (3, "ask for three copies, not through"),
            _ => (5, "ask for five copies, not through"),
        };
        self.has_had_one_copy |= copies == 1;
        let admin = self.admin.clone();
        self.changes.spawn_local(async move { drop(admin.set_copies(copies).await) });
        name
    }

    fn change_members(&mut self, node: usize) -> &'static str {
        let sim = self.sim.clone();
        let admin = self.admin.clone();
        let is_first_change = !std::mem::replace(&mut self.has_changed, true);
        // Losing a disk is safe only while every shard has its three copies.
        if is_first_change && !self.has_had_one_copy && self.staying.len() >= 3 && self.rng.bool() {
            self.staying.retain(|&other| other != node);
            self.has_wiped = true;
            self.changes.spawn_local(async move { sim.wipe(node).await });
            "wipe"
        } else if self.staying.len() > 3 && self.staying.contains(&node) {
            self.staying.retain(|&other| other != node);
            self.changes.spawn_local(async move {
                let is_asked = async || {
                    !sim.nodes().contains(&node) || admin.remove_node_losing_copies(&sim.address(node)).await.is_ok()
                };
                eventually("the removal is recorded", Duration::from_secs(120), is_asked).await;
                eventually("the node is removed", Duration::from_secs(120), async || !sim.nodes().contains(&node))
                    .await;
            });
            "remove"
        } else if sim.nodes().len() < 6 {
            self.changes.spawn_local(async move {
                sim.add_node("").await;
            });
            "add a node beside"
        } else {
            "spare"
        }
    }

    async fn heal(mut self) {
        let sim = self.sim;
        sim.mend_network();
        loop {
            for node in sim.nodes() {
                sim.restart(node);
                sim.set_sync_time(node, 0);
                sim.set_read_time(node, 0);
                sim.set_row_read_time(node, 0);
                sim.set_read_failing(node, false);
                sim.set_wake_time(node, 0);
                sim.hang_worker(node, Duration::ZERO);
                sim.set_disk_full(node, false);
            }
            if self.changes.is_empty() {
                break;
            }
            sleep(Duration::from_millis(200)).await;
            while let Some(change) = self.changes.try_join_next() {
                change.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
            }
        }
        sim.settle().await;
    }
}
