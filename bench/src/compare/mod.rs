//! `fabriq-bench compare`: fabriq beside its peers, in alternation on one machine.

mod charts;
mod floor;
mod native;
mod system;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::ValueEnum;
use fabriq_launcher::{Signal, signal};
use serde_json::{Value, json};

use self::system::{Name, Sample, System};
use crate::{
    load::Load,
    report::{Report, Target, median},
};

/// The rates at which latency is measured, and the one at which a node is killed.
const RATES: [u64; 4] = [1000, 10_000, 50_000, 200_000];
const KILL_RATE: u64 = 5000;
/// A JVM is warmed for this many times a run's length on each workload.
const WARM_UP: f64 = 2.5;

#[derive(clap::Args)]
pub struct Compare {
    /// Write the results to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Draw SVG charts in this directory
    #[arg(long, value_name = "DIR")]
    charts: Option<PathBuf>,
    /// [default: all but `sqs`]
    #[arg(long, value_delimiter = ',')]
    systems: Vec<Name>,
    /// [default: all]
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// How often each workload runs on each system
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// How long each run sends
    #[arg(long, value_name = "TIME", default_value = "4s", value_parser = fabriq_support::duration)]
    time: Duration,
    /// Use this running cluster as `fabriq`
    #[arg(long, value_name = "URL")]
    fabriq_url: Option<String>,
    /// Use these running brokers as Kafka. Their own settings decide whether they sync
    #[arg(long, value_name = "HOST:PORT,...")]
    kafka_servers: Option<String>,
    /// Use these running nodes as RabbitMQ
    #[arg(long, value_name = "URI,...")]
    rabbitmq_uris: Option<String>,
    /// The endpoint of the system `sqs`, where queues are made and deleted
    #[arg(long, value_name = "URL")]
    sqs_endpoint: Option<String>,
    #[arg(long, value_name = "KEY:SECRET", env = "FABRIQ_BENCH_SQS_KEY", hide_env_values = true)]
    sqs_key: Option<String>,
    #[arg(long, value_name = "REGION", default_value = "us-east-1")]
    sqs_region: String,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
enum Workload {
    /// 200-byte messages, as fast as they go
    Batched,
    /// 50 bytes, from 64 clients with one request in flight each
    Unbatched,
    /// 512 KiB messages
    Large,
    /// 1,000 a second, timed from when each was due
    Latency,
    /// 10,000 ordered keys
    Keyed,
    /// Filling, and then draining
    Backlog,
    /// Latency at several rates, once
    Curve,
    /// A node is killed under a steady load, once
    Kill,
}

impl Workload {
    /// `None` for those that are run once, for a chart.
    fn load(self, seconds: f64) -> Option<Load> {
        let batched = Load::batched(seconds);
        Some(match self {
            Self::Batched => batched,
            Self::Unbatched => Load { body_bytes: 50, clients: 64, ..batched },
            Self::Large => Load { body_bytes: 512 << 10, window: 128, ..batched },
            Self::Latency => Load { rate: 1000, ..batched },
            Self::Keyed => Load { keys: 10_000, ..batched },
            Self::Backlog => Load { backlog: true, window: 0, ..batched },
            Self::Curve | Self::Kill => return None,
        })
    }
}

fn summary(system: &System, workload: Workload, samples: &[Sample]) -> Value {
    let middle = |of: fn(&Sample) -> f64| median(samples.iter().map(of));
    // What a system elsewhere uses cannot be seen from here.
    let local = |of| (!system.pids.is_empty()).then(|| middle(of));
    let rates = samples.iter().map(|sample| sample.outcome.rate());
    json!({
        "system": system.name,
        "workload": workload,
        "messages_per_s": middle(|sample| sample.outcome.rate()),
        "messages_per_s_min": rates.clone().reduce(f64::min),
        "messages_per_s_max": rates.reduce(f64::max),
        "p50_ms": middle(|sample| sample.outcome.p50_ms),
        "p99_ms": middle(|sample| sample.outcome.p99_ms),
        "p999_ms": middle(|sample| sample.outcome.p999_ms),
        "rss_mb": local(|sample| sample.rss_bytes / 1e6),
        "server_cpu_us_per_message": local(|sample| sample.server_cpu.as_secs_f64() * 1e6 / sample.outcome.messages as f64),
        "driver_cpu_us_per_message": middle(|sample| sample.driver_cpu.as_secs_f64() * 1e6 / sample.outcome.messages as f64),
        "bytes_written_per_message": local(|sample| sample.written_bytes / sample.outcome.messages as f64),
        "repeated": samples.iter().map(|sample| sample.outcome.repeated).sum::<u64>(),
        "ordered": samples.iter().all(|sample| sample.outcome.ordered),
        "runs": samples.len(),
    })
}

/// fabriq's ratios to its peers and to the floor, for the results that there are.
fn judge(results: &[Value], floor_us: f64) -> Report {
    let (mut report, least, under) = (Report::new(1.0), Target::AtLeast, Target::Under);
    let figure = |name: Name, workload: Workload, field: &str| {
        results.iter().find(|result| result["system"] == json!(name) && result["workload"] == json!(workload))?[field]
            .as_f64()
    };
    let mut targets = vec![
        (Name::KafkaShareFsync, Workload::Batched, "messages_per_s", least(3.0)),
        (Name::KafkaShareFsync, Workload::Unbatched, "messages_per_s", least(3.0)),
        (Name::KafkaShareFsync, Workload::Large, "messages_per_s", least(1.0)),
        (Name::KafkaShareFsync, Workload::Latency, "p99_ms", under(0.333)),
        (Name::KafkaShareFsync, Workload::Batched, "rss_mb", under(0.2)),
        (Name::KafkaClassicDefault, Workload::Batched, "messages_per_s", least(1.0)),
        (Name::RabbitmqQuorum, Workload::Latency, "p99_ms", under(1.0)),
    ];
    let rated = [Workload::Batched, Workload::Unbatched, Workload::Large, Workload::Keyed, Workload::Backlog];
    targets.extend(rated.map(|workload| (Name::RabbitmqQuorum, workload, "messages_per_s", least(1.0))));
    for (peer, workload, field, target) in targets {
        if let Some((ours, theirs)) = figure(Name::Fabriq, workload, field).zip(figure(peer, workload, field)) {
            report.figure(&format!("over {peer}, {}, {field}", word(workload)), ours / theirs, "x", target);
        }
    }
    let cpu =
        ["server", "driver"].map(|side| figure(Name::Fabriq, Workload::Batched, &format!("{side}_cpu_us_per_message")));
    if let Some(cpu) = cpu.into_iter().sum::<Option<f64>>() {
        report.figure("CPU per batched message, over the floor", cpu / floor_us, "x", under(2.0));
    }
    report
}

fn word(workload: Workload) -> String {
    json!(workload).as_str().unwrap_or_default().to_owned()
}

impl Compare {
    fn loads(&self, seconds: f64) -> impl Iterator<Item = (Workload, Load)> {
        self.workloads.iter().filter_map(move |&workload| Some((workload, workload.load(seconds)?)))
    }

    async fn start(&self, name: Name) -> Result<System> {
        eprintln!("starting and warming {name}");
        let mut system = System::start(name, self).await?;
        let share = if [Name::Fabriq, Name::FabriqSqs, Name::Sqs].contains(&name) { 0.25 } else { WARM_UP };
        for (_, load) in self.loads(share * self.time.as_secs_f64()) {
            system.run(load).await?;
        }
        system.freeze();
        Ok(system)
    }

    /// One run of each workload.
    async fn turn(&self, system: &mut System, samples: &mut [Vec<Sample>]) -> Result<()> {
        system.thaw().await?;
        for ((workload, load), samples) in self.loads(self.time.as_secs_f64()).zip(samples) {
            let outcome = &samples.push_mut(system.run(load).await.with_context(|| word(workload))?).outcome;
            println!(
                "{:22} {:10} {:9.0} msg/s  p99 {:8.1} ms",
                system.name,
                word(workload),
                outcome.rate(),
                outcome.p99_ms
            );
        }
        system.freeze();
        Ok(())
    }

    /// The runs for the charts, which end the system. The SQS driver has no retries and too few connections for them.
    async fn last_turn(&self, mut system: System, curve: &mut Vec<Value>, kills: &mut Vec<Value>) -> Result<()> {
        let (name, seconds) = (system.name, self.time.as_secs_f64());
        if [Name::FabriqSqs, Name::Elasticmq, Name::Sqs].contains(&name) {
            return Ok(());
        }
        system.thaw().await?;
        for rate in RATES.into_iter().filter(|_| self.workloads.contains(&Workload::Curve)) {
            let outcome = system.run(Load { rate, ..Load::batched(seconds) }).await?.outcome;
            curve.push(json!({ "system": name, "rate": rate, "messages_per_s": outcome.rate(), "p50_ms": outcome.p50_ms, "p99_ms": outcome.p99_ms }));
        }
        if let Some(&victim) = system.pids.last().filter(|_| self.workloads.contains(&Workload::Kill)) {
            let (load, after) = (Load { rate: KILL_RATE, window: 0, ..Load::batched(5.0 * seconds) }, self.time);
            let killer = std::thread::spawn(move || {
                std::thread::sleep(after);
                signal(victim, Signal::KILL);
            });
            let outcome = system.run(load).await.map(|sample| sample.outcome);
            killer.join().expect("it does not panic");
            system.pids.pop();
            let outcome = outcome.context("a node was killed")?;
            kills.push(json!({
                "system": name, "rate": KILL_RATE, "killed_at_s": seconds, "seconds": load.seconds,
                "p99_ms": outcome.p99_ms, "repeated": outcome.repeated, "timeline": outcome.timeline,
            }));
        }
        Ok(())
    }

    pub async fn run(mut self) -> Result<()> {
        if self.systems.is_empty() {
            self.systems.extend(Name::value_variants().iter().filter(|name| **name != Name::Sqs));
        }
        if self.workloads.is_empty() {
            self.workloads.extend(Workload::value_variants());
        }
        // Frozen systems must be thawed and stopped, which dropping them does.
        tokio::select! {
            biased;
            () = fabriq_support::stop_signal()? => anyhow::bail!("stopped"),
            compared = self.compare() => compared,
        }
    }

    async fn compare(&self) -> Result<()> {
        fabriq_support::raise_file_limit()?;
        let [store_us, transfer_us] = floor::measure((self.time.as_secs_f64() * 500_000.0) as u64).await?;
        let (floor_us, mut systems) = (3.0 * store_us + 4.0 * transfer_us, Vec::new());
        println!("the floor: 3 x {store_us:.2} + 4 x {transfer_us:.2} = {floor_us:.2} µs of CPU for a message");
        for &name in &self.systems {
            let system = self.start(name).await.with_context(|| format!("{name} did not start"))?;
            systems.push((system, self.loads(0.0).map(|_| Vec::new()).collect::<Vec<_>>()));
        }
        for _ in 0..self.runs {
            for (system, samples) in &mut systems {
                self.turn(system, samples).await.with_context(|| system.name)?;
            }
        }
        let (mut results, mut about, mut curve, mut kills) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (system, samples) in systems {
            results.extend(
                self.loads(0.0).zip(samples).map(|((workload, _), samples)| summary(&system, workload, &samples)),
            );
            let name = system.name;
            about.push(
                json!({ "system": name, "version": system.about["version"], "settings": system.about["settings"] }),
            );
            self.last_turn(system, &mut curve, &mut kills).await.context(name)?;
        }
        let report = json!({
            "targets": judge(&results, floor_us).figures, "results": results, "latency_against_load": curve, "kills": kills,
            "floor": { "store_us": store_us, "transfer_us": transfer_us, "total_us": floor_us },
            "systems": about, "seconds": self.time.as_secs_f64(), "cores": std::thread::available_parallelism()?,
        });
        self.json.iter().try_for_each(|path| std::fs::write(path, format!("{report:#}\n")))?;
        self.charts.iter().try_for_each(|directory| charts::draw(&report, directory))
    }
}
