//! Moving features with a bridge matching them, beside Redis.

pub mod fences;
pub mod fleet;
mod redis;
mod sockets;

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use fabriq_client::{Client, Delivery};
use fabriq_launcher::{Bridge, Cluster, cpu_time, wait_for};
use geo_bridge::{Layer, earth::Point, filter::Filter};
use serde_json::{Value, json};

use self::{
    fleet::{Fleet, SIDE},
    redis::Redis,
    sockets::Viewports,
};
use crate::{
    latency::Schedule,
    report::{Report, Target, median, quantile},
    throughput::ROUNDS,
};

const UNCONFIRMED_MAX: usize = 32 << 10;
const PATIENCE: Duration = Duration::from_secs(180);
const PACE: Duration = Duration::from_micros(200);

/// A cluster that holds a fleet and its fences, with a bridge.
struct Scene {
    bridge: Bridge,
    cluster: Cluster,
    client: Client,
    layer: Layer,
    fleet: Fleet,
}

/// Pops and acks notifications, for as long as it is polled.
async fn pop(client: &Client, queue: &str, mut each: impl FnMut(&Delivery) -> Result<()>) -> Result<()> {
    let mut consumer = client.consume(queue).await?;
    loop {
        let delivery = consumer.receive().await?.context("the stream has ended")?;
        each(&delivery)?;
        drop(delivery.ack());
    }
}

impl Scene {
    async fn start(nodes: usize, size: u64, fences: u64) -> Result<Self> {
        let cluster = Cluster::start(nodes).await?;
        let client = cluster.client().await?;
        let fleet = Fleet::new(size, fences as usize);
        let layer = Layer::create(&client, "fleet").await?;
        layer.add_watches(fleet.fences("crossings", None)?).await?;
        let mut scene = Self { bridge: Bridge::start(&cluster)?, cluster, client, layer, fleet };
        scene.drive(size, None).await.map(|_| scene)
    }

    /// Waits until a queue has had just so many messages, and all are acked.
    async fn expect(client: &Client, queue: &str, count: u64) -> Result<()> {
        let is_done = async || client.queue_stats(queue).await.ok().filter(|stats| stats.acked >= count);
        let stats = wait_for(&format!("{queue} has {count} acks"), PATIENCE, is_done).await?;
        ensure!(stats.pushed == count, "{queue} should have had {count} messages, and has {stats:?}");
        Ok(())
    }

    /// Writes positions, at once or on a schedule, until each is matched and each crossing is popped. Returns the rate.
    async fn drive(&mut self, total: u64, mut schedule: Option<&mut Schedule>) -> Result<f64> {
        let Self { client, layer, fleet, .. } = self;
        let started = Instant::now();
        let changes = client.queue_stats("fleet.changes").await?.pushed + total;
        let writing = async {
            let mut pending = VecDeque::new();
            for number in 0..total {
                match &mut schedule {
                    Some(schedule) => drop(schedule.next().await),
                    None if number.is_multiple_of(1024) => tokio::task::yield_now().await,
                    None => {}
                }
                pending.push_back(layer.send(&fleet.report(), None, None).await?);
                if pending.len() > UNCONFIRMED_MAX {
                    pending.pop_front().expect("there are many").await?;
                }
            }
            for write in pending {
                write.await?;
            }
            Self::expect(client, "fleet.changes", changes).await?;
            Self::expect(client, "crossings", fleet.crossings).await
        };
        tokio::select! {
            done = writing => done?,
            failed = pop(client, "crossings", |_| Ok(())) => failed?,
        }
        Ok(total as f64 / started.elapsed().as_secs_f64())
    }

    /// The time from each write's turn to its notification, and of queries for the nearest ten meanwhile.
    async fn latencies(&mut self, total: u64) -> Result<[Vec<f64>; 2]> {
        let client = self.cluster.client().await?;
        let first = self.fleet.reports;
        let everything =
            fleet::definition(json!({ "bbox": [0, 0, SIDE, SIDE], "queue": "moves", "events": ["update"] }))?;
        self.layer.add_watches(vec![("everything".to_owned(), everything)]).await?;
        self.settle().await?;
        let layer = Layer::new(&client, "fleet")?;
        client.queue_stats("moves").await?;
        let mut queries = Schedule::new(Duration::from_millis(20), u64::MAX);
        let mut schedule = Schedule::new(PACE, total);
        let due_at = schedule.due_at();
        let mut notified = Vec::new();
        let mut answered = Vec::new();
        let note = |delivery: &Delivery| {
            let report = serde_json::from_slice::<Value>(delivery.body())?["new"]["properties"]["report"].as_u64();
            notified.push(due_at(report.context("a report has a number")? - first).elapsed().as_secs_f64() * 1e3);
            Ok(())
        };
        let wanted = self.fleet.size().min(10) as usize;
        let asking = async {
            let mut rng = fastrand::Rng::with_seed(3);
            loop {
                let asked = queries.due_at()(queries.next().await.context("the queries have no end")?);
                let centre = Point { lon: rng.f64() * SIDE, lat: rng.f64() * SIDE };
                ensure!(layer.nearest(centre, 10, &Filter::default()).await?.len() == wanted, "a query found too few");
                answered.push(asked.elapsed().as_secs_f64() * 1e3);
            }
        };
        tokio::select! {
            done = async { self.drive(total, Some(&mut schedule)).await.and(Self::expect(&client, "moves", total).await) } => done?,
            failed = pop(&client, "moves", note) => failed?,
            failed = asking => failed?,
        }
        self.layer.table.remove_watch("everything").await?;
        self.settle().await.map(|()| [notified, answered])
    }

    /// Waits until the latest change of the watches has reached every feature.
    async fn settle(&self) -> Result<()> {
        let table = &self.layer.table;
        let version = self.layer.table.watches(u64::MAX).await?.version;
        wait_for("the watches settle", PATIENCE, async || {
            table.stats().await.ok().filter(|stats| stats.settled_version >= version)
        })
        .await
        .map(drop)
    }

    async fn sockets(&mut self, report: &mut Report) -> Result<()> {
        let count = report.amount(1000);
        let total = report.amount(50_000);
        let first = self.fleet.reports;
        let viewports = Viewports::open(&self.bridge, "fleet", count).await?;
        let pid = self.bridge.process.0.id();
        let mut schedule = Schedule::new(PACE, total);
        let due_at = schedule.due_at();
        let started = Instant::now();
        let cpu = cpu_time(pid);
        self.drive(total, Some(&mut schedule)).await?;
        let busy = (cpu_time(pid) - cpu).div_duration_f64(started.elapsed()) * 100.0;
        let delay = |(report, at): (u64, Instant)| (at - due_at(report - first)).as_secs_f64() * 1e3;
        let mut delays: Vec<f64> = viewports.close(&self.layer).await?.into_iter().map(delay).chain([0.0]).collect();
        let name = format!("{count} sockets at 5,000 writes a second");
        report.figure(&format!("{name}: write to socket, p99"), quantile(&mut delays, 0.99), "ms", Target::None);
        report.figure(&format!("{name}: the bridge's CPU"), busy, "% of a core", Target::None);
        Ok(())
    }
}

/// The p99 of the comparison's `latency` workload, in milliseconds. As there, it is the median of runs on a warm cluster.
async fn queue_latency(total: u64) -> Result<f64> {
    let cluster = Cluster::start(3).await?;
    let producer = cluster.client().await?;
    let consumer = cluster.client().await?;
    producer.create_queue("plain").await?;
    // That makes their connections, as there.
    producer.queue_stats("plain").await?;
    consumer.queue_stats("plain").await?;
    let mut p99s = Vec::new();
    for _ in 0..=ROUNDS {
        fabriq_launcher::sync_disks();
        let mut times = crate::latency::measure(&producer, &consumer, "plain", Duration::from_millis(1), total).await?;
        p99s.push(quantile(&mut times, 0.99));
    }
    Ok(median(p99s.into_iter().skip(1)))
}

pub async fn run(report: &mut Report) -> Result<()> {
    fabriq_support::raise_file_limit()?;
    let size = report.amount(200_000);
    let total = report.amount(400_000);
    let fences = report.amount(23_000);
    let queue_p99 = queue_latency(report.amount(3000)).await?;
    let mut few = Scene::start(1, size, 10).await?;
    let mut many = Scene::start(1, size, fences).await?;
    let redis = Redis::start(few.cluster.directory.path(), size).await?;
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push([redis.rate(total)?, few.drive(total, None).await?, many.drive(total, None).await?]);
    }
    drop((redis, few));
    let [peer, with_few, with_many] = [0, 1, 2].map(|kind| median(rounds.iter().map(|round| round[kind])));
    report.figure("Redis, GEOADD and XADD, synced", peer, "writes/s", Target::None);
    report.figure(&format!("1 node, {size} features, 10 fences"), with_few, "writes/s", Target::AtLeast(50_000.0));
    report.figure("1 node over Redis", with_few / peer, "x", Target::AtLeast(4.0));
    report.figure(&format!("1 node, {fences} fences"), with_many, "writes/s", Target::None);
    let notified = many.fleet.crossings as f64 / many.fleet.reports as f64 * 100.0;
    report.figure(&format!("{fences} fences: notifications per 100 writes"), notified, "", Target::None);
    report.figure(
        &format!("the cost of going from 10 to {fences} fences"),
        (1.0 - with_many / with_few) * 100.0,
        "%",
        Target::Under(25.0),
    );

    let [notified, answered] = many.latencies(report.amount(50_000)).await?;
    report.figure("a plain queue on 3 nodes at 1,000 a second, p99", queue_p99, "ms", Target::None);
    for (what, mut times, bound) in [("write to popped notification", notified, 1.5), ("the nearest 10", answered, 0.5)]
    {
        let [p50, p99] = [0.5, 0.99].map(|share| quantile(&mut times, share));
        report.figure(&format!("at 5,000 writes a second, {what}, p50"), p50, "ms", Target::None);
        report.figure(&format!("at 5,000 writes a second, {what}, p99"), p99, "ms", Target::None);
        report.figure("that over the plain queue's", p99 / queue_p99, "x", Target::Under(bound));
    }
    many.sockets(report).await?;
    report.figure("1 node, peak memory", many.cluster.nodes[0].memory_mb("VmHWM"), "MB", Target::None);
    drop(many);

    let mut three = Scene::start(3, size, 10).await?;
    let mut rates = Vec::new();
    for _ in 0..ROUNDS {
        rates.push(three.drive(total, None).await?);
    }
    report.figure(&format!("3 nodes, {size} features, 10 fences"), median(rates), "writes/s", Target::None);
    Ok(())
}
