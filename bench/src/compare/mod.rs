//! `fabriq-bench compare`: fabriq beside its peers, in alternation on one machine.

mod charts;
mod ethernet;
mod floor;
mod native;
mod results;
mod system;
mod topic;
mod workload;

use std::{
    ops::RangeInclusive,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde_json::{Value, json};

use self::{
    results::{judge, summary},
    system::{Elsewhere, Name, Sample, System},
    workload::{KEYS, Workload, word},
};
use crate::load::{Kill, Load, Outcome};

/// The rates at which latency is measured, and the one at which a node is killed.
const RATES: [u64; 4] = [1000, 10_000, 50_000, 200_000];
const KILL_RATE: u64 = 5000;
/// The sustained run is as long as this many others.
const SUSTAINED_RUNS: f64 = 20.0;
/// A system that moves less than this share of a rate is offered no higher one.
const KEPT_UP: f64 = 0.8;
/// Kafka's rate nearly doubles while its JVMs compile, for a minute or two on two cores. So it is warmed in rounds, of
/// one run's length unbatched and two batched, until two in a row gain under 5% on the best before them.
const WARM_ROUNDS: RangeInclusive<usize> = 5..=8;

#[derive(clap::Args)]
pub struct Compare {
    /// Write the results to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Draw SVG charts in this directory
    #[arg(long, value_name = "DIR")]
    charts: Option<PathBuf>,
    /// [default: those that hold queues, but for `sqs`]
    #[arg(long, value_delimiter = ',')]
    systems: Vec<Name>,
    /// [default: all but `cold`]
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// How often each workload runs on each system
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// How long each run sends
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = fabriq_support::duration)]
    time: Duration,
    /// Give each node of fabriq and Kafka a network namespace, with an MTU of 1,500, and with Linux's usual limit on UDP buffers
    #[arg(long)]
    ethernet: bool,
    #[command(flatten)]
    elsewhere: Elsewhere,
}

/// A system, with its runs of each workload so far.
struct Entrant {
    system: System,
    samples: Vec<Vec<Sample>>,
}

#[derive(Default, serde::Serialize)]
struct Findings {
    results: Vec<Value>,
    systems: Vec<Value>,
    latency_against_load: Vec<Value>,
    kills: Vec<Value>,
    errors: Vec<String>,
}

impl Findings {
    fn note_failure(&mut self, name: Name, error: &anyhow::Error) {
        eprintln!("{name} failed: {error:#}");
        self.errors.push(format!("{name}: {error:#}"));
    }
}

async fn measure(system: &mut System, workload: Workload, load: Load) -> Result<Sample> {
    let sample = system.run(load).await.with_context(|| word(workload))?;
    let Outcome { p50_ms, p99_ms, messages, .. } = sample.outcome;
    let cpu_us = [sample.server_cpu, sample.driver_cpu].map(|cpu| cpu.as_secs_f64() * 1e6 / messages as f64);
    println!(
        "{:22} {:10} {:9.0} msg/s  p50 {p50_ms:7.1} ms  p99 {p99_ms:7.1} ms  CPU {:7.2} + {:6.2} µs  {:5.0} MB",
        system.name,
        word(workload),
        sample.outcome.rate(),
        cpu_us[0],
        cpu_us[1],
        sample.rss_bytes / 1e6
    );
    Ok(sample)
}

fn is_warm(rates: &[f64]) -> bool {
    let best = |rates: &[f64]| rates.iter().copied().fold(0.0, f64::max);
    let (before, last) = rates.split_at(rates.len().saturating_sub(2));
    rates.len() >= *WARM_ROUNDS.end() || WARM_ROUNDS.contains(&rates.len()) && best(last) < 1.05 * best(before)
}

impl Compare {
    fn loads(&self, seconds: f64) -> impl Iterator<Item = (Workload, Load)> {
        self.workloads.iter().filter_map(move |&workload| Some((workload, workload.load(seconds)?)))
    }

    async fn start(&self, name: Name) -> Result<Entrant> {
        eprintln!("starting and warming {name}");
        let mut system = System::start(name, &self.elsewhere).await?;
        let seconds = self.time.as_secs_f64();
        let mut rates = Vec::new();
        for (_, load) in self.loads(if name.compiles_as_it_runs() { seconds } else { seconds / 3.0 }) {
            system.run(Load { pause: 0.0, ..load }).await?;
        }
        while name.is_kafka() && !is_warm(&rates) {
            let mut rate = async |load| anyhow::Ok(system.run(load).await?.outcome.rate());
            let unbatched = rate(Load::unbatched(seconds)).await?;
            let batched = rate(Load::batched(2.0 * seconds)).await?;
            eprintln!("  {unbatched:.0} msg/s unbatched, {batched:.0} batched");
            rates.push(batched);
        }
        system.freeze();
        Ok(Entrant { system, samples: self.loads(0.0).map(|_| Vec::new()).collect() })
    }

    /// Thaws a system, and runs each workload once.
    async fn turn(&self, Entrant { system, samples }: &mut Entrant) -> Result<()> {
        let seconds = self.time.as_secs_f64();
        system.thaw().await?;
        // Kafka is at its slowest just after a thaw.
        system.run(Load::batched(if system.name.is_kafka() { seconds } else { seconds / 3.0 })).await?;
        for ((workload, load), samples) in self.loads(seconds).zip(samples) {
            samples.push(measure(system, workload, load).await?);
        }
        Ok(())
    }

    /// The runs that are made once, which end the system. The SQS driver has no retries and too few connections for them.
    async fn last_turn(
        &self,
        mut system: System,
        Findings { results, latency_against_load, kills, .. }: &mut Findings,
    ) -> Result<()> {
        let name = system.name;
        let seconds = self.time.as_secs_f64();
        if [Name::FabriqSqs, Name::Elasticmq, Name::Sqs].contains(&name) {
            return Ok(());
        }
        for rate in RATES.into_iter().filter(|_| self.workloads.contains(&Workload::Curve)) {
            let outcome = system.run(Load { rate, ..Load::batched(seconds) }).await?.outcome;
            latency_against_load.push(json!({ "system": name, "rate": rate, "messages_per_s": outcome.rate(), "p50_ms": outcome.p50_ms, "p99_ms": outcome.p99_ms }));
            if outcome.rate() < KEPT_UP * rate as f64 {
                break;
            }
        }
        if self.workloads.contains(&Workload::Sustained) {
            let load = Load::batched(SUSTAINED_RUNS * seconds);
            let sample = measure(&mut system, Workload::Sustained, load).await?;
            results.push(summary(&system, Workload::Sustained, &[sample]));
        }
        if self.workloads.contains(&Workload::Kill)
            && let Some(pid) = system.victim().await?
        {
            let kill = Some(Kill { pid, after: seconds });
            let load = Load { rate: KILL_RATE, window: 0, keys: KEYS, kill, ..Load::batched(5.0 * seconds) };
            let outcome = system.run(load).await.map(|sample| sample.outcome);
            let outcome = outcome.context("a node was killed")?;
            kills.push(json!({
                "system": name, "rate": KILL_RATE, "killed_at_s": seconds, "seconds": load.seconds,
                "p99_ms": outcome.p99_ms, "repeated": outcome.repeated, "timeline": outcome.timeline,
            }));
        }
        Ok(())
    }

    pub async fn run(mut self) -> Result<()> {
        if self.ethernet {
            ethernet::enter()?;
        }
        if self.systems.is_empty() {
            let named_only = [Name::Sqs, Name::FabriqTopic, Name::FabriqKafka, Name::KafkaClassicFsync];
            self.systems.extend(Name::value_variants().iter().filter(|name| !named_only.contains(name)));
        }
        if self.workloads.is_empty() {
            self.workloads.extend(Workload::value_variants().iter().filter(|workload| **workload != Workload::Cold));
        }
        // Frozen systems must be thawed and stopped, which dropping them does.
        tokio::select! {
            biased;
            () = fabriq_support::stop_signal()? => anyhow::bail!("stopped"),
            compared = self.compare() => compared,
        }
    }

    /// A system that fails is left out from then on. That is an error, and costs no other result.
    async fn alternate(&self) -> Findings {
        let mut findings = Findings::default();
        let mut entrants = Vec::new();
        for &name in &self.systems {
            match self.start(name).await.context("it did not start") {
                Ok(entrant) => entrants.push(entrant),
                Err(error) => findings.note_failure(name, &error),
            }
        }
        for run in 1..=self.runs {
            for mut entrant in std::mem::take(&mut entrants) {
                let name = entrant.system.name;
                let mut ended = self.turn(&mut entrant).await;
                let Entrant { system, samples } = &entrant;
                if ended.is_ok() && run < self.runs {
                    system.freeze();
                    entrants.push(entrant);
                } else if ended.is_ok() {
                    let results =
                        self.loads(0.0).zip(samples).map(|((workload, _), runs)| summary(system, workload, runs));
                    findings.results.extend(results);
                    findings.systems.push(json!({ "system": name, "version": system.about["version"], "settings": system.about["settings"], "hosts": system.about["hosts"] }));
                    ended = self.last_turn(entrant.system, &mut findings).await;
                }
                if let Err(error) = ended {
                    findings.note_failure(name, &error);
                }
            }
        }
        findings
    }

    async fn compare(&self) -> Result<()> {
        fabriq_support::raise_file_limit()?;
        let began = Instant::now();
        let floor = floor::measure((self.time.as_secs_f64() * 500_000.0) as u64).await?;
        println!("µs of CPU for a message: {floor:.2?}");
        let findings = self.alternate().await;
        let mut report = json!(findings);
        (report["targets"], report["floor"]) = (json!(judge(&findings.results, &floor).figures), json!(floor));
        report["seconds"] = self.time.as_secs_f64().into();
        report["loads"] =
            self.loads(self.time.as_secs_f64()).map(|(workload, load)| (word(workload), json!(load))).collect();
        report["minutes"] = (began.elapsed().as_secs_f64() / 60.0).into();
        report["ethernet"] = self.ethernet.into();
        report["cores"] = std::thread::available_parallelism()?.get().into();
        self.json.iter().try_for_each(|path| std::fs::write(path, format!("{report:#}\n")))?;
        self.charts.iter().try_for_each(|directory| charts::draw(&report, directory))?;
        anyhow::ensure!(findings.errors.is_empty(), "{}", findings.errors.join("\n"));
        Ok(())
    }
}

#[test]
fn warming_goes_on_while_the_rate_rises_but_not_for_ever() {
    assert!(!is_warm(&[1.0; 4]) && is_warm(&[1.0; 5]));
    let rising: Vec<f64> = (1..=8).map(f64::from).collect();
    assert!(!is_warm(&rising[..7]) && is_warm(&rising));
}
