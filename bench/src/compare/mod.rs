//! `fabriq-bench compare`: fabriq beside its peers, in alternation on one machine.

mod charts;
mod floor;
mod native;
mod results;
mod system;

use std::{ops::RangeInclusive, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::ValueEnum;
use fabriq_launcher::{Signal, signal};
use serde_json::{Value, json};

use self::{
    results::{judge, summary},
    system::{Name, Sample, System},
};
use crate::load::Load;

/// The rates at which latency is measured, and the one at which a node is killed.
const RATES: [u64; 4] = [1000, 10_000, 50_000, 200_000];
const KILL_RATE: u64 = 5000;
/// Kafka's rate nearly doubles while its JVMs compile, for a minute or two on two cores. So it is warmed in rounds of
/// 2.5 runs' length, until three in a row gain under 5% on the best before them.
const WARM_ROUND: f64 = 2.5;
const WARM_ROUNDS: RangeInclusive<usize> = 6..=12;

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

fn word(workload: Workload) -> String {
    json!(workload).as_str().unwrap_or_default().to_owned()
}

fn is_warm(rates: &[f64]) -> bool {
    let best = |rates: &[f64]| rates.iter().copied().fold(0.0, f64::max);
    let (before, last) = rates.split_at(rates.len().saturating_sub(3));
    rates.len() >= *WARM_ROUNDS.end() || WARM_ROUNDS.contains(&rates.len()) && best(last) < 1.05 * best(before)
}

impl Compare {
    fn loads(&self, seconds: f64) -> impl Iterator<Item = (Workload, Load)> {
        self.workloads.iter().filter_map(move |&workload| Some((workload, workload.load(seconds)?)))
    }

    async fn start(&self, name: Name) -> Result<System> {
        eprintln!("starting and warming {name}");
        let mut system = System::start(name, self).await?;
        let is_kafka = [Name::KafkaShareFsync, Name::KafkaShareDefault, Name::KafkaClassicDefault].contains(&name);
        let (seconds, mut rates) = (self.time.as_secs_f64(), Vec::new());
        let share = if is_kafka || name == Name::Elasticmq { 1.5 } else { 0.5 };
        for (_, load) in self.loads(share * seconds) {
            system.run(load).await?;
        }
        while is_kafka && !is_warm(&rates) {
            rates.push(system.run(Load::batched(WARM_ROUND * seconds)).await?.outcome.rate());
            eprintln!("  {:.0} msg/s", rates[rates.len() - 1]);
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
        let (floor, mut systems) = (floor::measure((self.time.as_secs_f64() * 500_000.0) as u64).await?, Vec::new());
        println!("µs of CPU for a message: {floor:.2?}");
        for &name in &self.systems {
            let system = self.start(name).await.with_context(|| format!("{name} did not start"))?;
            systems.push((system, self.loads(0.0).map(|_| Vec::new()).collect::<Vec<_>>()));
        }
        for _ in 0..self.runs {
            for (system, samples) in &mut systems {
                self.turn(system, samples).await.with_context(|| system.name)?;
            }
        }
        let (mut results, mut about) = (Vec::new(), Vec::new());
        for (system, samples) in &systems {
            results.extend(
                self.loads(0.0).zip(samples).map(|((workload, _), samples)| summary(system, workload, samples)),
            );
            about.push(json!({ "system": system.name, "version": system.about["version"], "settings": system.about["settings"] }));
        }
        let mut report = json!({
            "targets": judge(&results, &floor).figures,
            "results": results,
            "floor": floor,
            "systems": about,
            "seconds": self.time.as_secs_f64(),
            "cores": std::thread::available_parallelism()?,
        });
        // A system that does not survive its kill is an error, and costs no other result.
        let (mut curve, mut kills, mut ended) = (Vec::new(), Vec::new(), Ok(()));
        for (system, _) in systems {
            let name = system.name;
            ended = ended.and(self.last_turn(system, &mut curve, &mut kills).await.context(name));
        }
        (report["latency_against_load"], report["kills"]) = (curve.into(), kills.into());
        self.json.iter().try_for_each(|path| std::fs::write(path, format!("{report:#}\n")))?;
        self.charts.iter().try_for_each(|directory| charts::draw(&report, directory)).and(ended)
    }
}

#[test]
fn warming_goes_on_while_the_rate_rises_but_not_for_ever() {
    assert!(!is_warm(&[1.0; 5]) && is_warm(&[1.0; 6]));
    let rising: Vec<f64> = (1..=12).map(f64::from).collect();
    assert!(!is_warm(&rising[..11]) && is_warm(&rising));
}
