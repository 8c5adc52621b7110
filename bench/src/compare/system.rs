//! The systems that are compared: starting them, giving them turns, and what their processes use.

use std::{
    io::{BufRead, BufReader, Write},
    process::{ChildStdout, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use fabriq_launcher::{Cluster, Process, Signal, cpu_time, proc_figure, signal};
use serde_json::{Value, json};

use super::native;
use crate::{
    load::{Load, Outcome},
    sqs::{self, connection::Endpoint},
};

const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers/run");
/// Its FIFO queues slow down with their length, until its requests time out.
const ELASTICMQ_FIFO_WINDOW: u64 = 200;

// The systems that run already. A doc comment would become the command's help.
#[derive(clap::Args)]
pub struct Elsewhere {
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

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Name {
    Fabriq,
    KafkaShareFsync,
    KafkaShareDefault,
    KafkaClassicDefault,
    RabbitmqQuorum,
    FabriqSqs,
    Elasticmq,
    Sqs,
}

impl Name {
    pub fn is_kafka(self) -> bool {
        matches!(self, Self::KafkaShareFsync | Self::KafkaShareDefault | Self::KafkaClassicDefault)
    }

    pub fn compiles_as_it_runs(self) -> bool {
        self.is_kafka() || self == Self::Elasticmq
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.pad(json!(self).as_str().unwrap_or_default())
    }
}

/// The Java program that starts and drives Kafka or RabbitMQ. It takes and gives a line of JSON for each run.
struct Peer {
    process: Process,
    replies: BufReader<ChildStdout>,
}

impl Peer {
    fn reply(&mut self) -> Result<Value> {
        let line = (&mut self.replies).lines().next().context("its driver has ended")??;
        let reply: Value = serde_json::from_str(&line).with_context(|| format!("its driver said {line:?}"))?;
        if let Some(error) = reply["error"].as_str() {
            bail!("{error}");
        }
        Ok(reply)
    }

    fn ask(&mut self, request: &Value) -> Result<Value> {
        writeln!(self.process.0.stdin.as_ref().context("it has an input")?, "{request}")?;
        self.reply()
    }
}

impl Drop for Peer {
    /// Waiting closes its input, at which it stops its brokers.
    fn drop(&mut self) {
        let _ = self.process.0.wait();
    }
}

enum Driver {
    Native(String),
    Sqs(Vec<Endpoint>),
    Peer(Peer),
}

pub struct System {
    pub name: Name,
    /// Its version and settings.
    pub about: Value,
    driver: Driver,
    /// Its servers, where they run here.
    pub pids: Vec<u32>,
    _process: Option<Process>,
    /// It has no nodes unless this is fabriq, and its directory serves the others.
    cluster: Cluster,
}

/// What a run gave and cost.
pub struct Sample {
    pub outcome: Outcome,
    pub server_cpu: Duration,
    pub driver_cpu: Duration,
    pub rss_bytes: f64,
    pub written_bytes: f64,
}

impl System {
    pub async fn start(name: Name, flags: &Elsewhere) -> Result<Self> {
        let is_own = name == Name::FabriqSqs || name == Name::Fabriq && flags.fabriq_url.is_none();
        let cluster = if is_own { Cluster::start(3).await? } else { Cluster::empty()? };
        let mut pids = cluster.nodes.iter().filter_map(|node| node.pid()).collect();
        let mut process = None;
        let settings = if name == Name::Fabriq { "the defaults" } else { "the defaults, and plain HTTP" };
        let mut about = json!({ "version": env!("CARGO_PKG_VERSION"), "settings": settings });
        let driver = match name {
            Name::Fabriq => Driver::Native(flags.fabriq_url.clone().unwrap_or_else(|| cluster.url())),
            Name::FabriqSqs => Driver::Sqs(sqs::endpoints(&cluster)),
            Name::Elasticmq => {
                let (started, endpoint) = sqs::elasticmq::start(cluster.directory.path()).await?;
                (pids, process) = (vec![started.0.id()], Some(started));
                let settings = format!("one node, in memory; a window of {ELASTICMQ_FIFO_WINDOW} for `keyed`");
                about = json!({ "version": sqs::elasticmq::version(), "settings": settings });
                Driver::Sqs(vec![endpoint])
            }
            Name::Sqs => {
                let (url, key) = flags
                    .sqs_endpoint
                    .as_ref()
                    .zip(flags.sqs_key.clone())
                    .context("give --sqs-endpoint and --sqs-key")?;
                about = json!({ "settings": { "endpoint": url } });
                Driver::Sqs(vec![Endpoint::at(url, key, flags.sqs_region.clone())?])
            }
            _ => {
                let address = if name == Name::RabbitmqQuorum { &flags.rabbitmq_uris } else { &flags.kafka_servers };
                let mut command = Command::new(PEERS);
                command.arg(name.to_string()).arg(cluster.directory.path()).args(address);
                let mut process = Process(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context(PEERS)?);
                let mut peer =
                    Peer { replies: BufReader::new(process.0.stdout.take().context("it has an output")?), process };
                about = peer.reply()?;
                pids = serde_json::from_value(
                    about.as_object_mut().and_then(|about| about.remove("pids")).unwrap_or_default(),
                )?;
                Driver::Peer(peer)
            }
        };
        Ok(Self { name, about, driver, pids, _process: process, cluster })
    }

    fn driver_pid(&self) -> Option<u32> {
        if let Driver::Peer(peer) = &self.driver { Some(peer.process.0.id()) } else { None }
    }

    fn signal_all(&self, sent: Signal) {
        self.pids.iter().copied().chain(self.driver_pid()).for_each(|pid| signal(pid, sent));
    }

    /// Between its turns a system is frozen: it costs the others nothing, and its JVMs stay warm.
    pub fn freeze(&self) {
        self.signal_all(Signal::STOP);
    }

    pub async fn thaw(&mut self) -> Result<()> {
        self.signal_all(Signal::CONT);
        match &mut self.driver {
            Driver::Peer(peer) => peer.ask(&json!({ "ready": true })).map(drop),
            _ if self.cluster.nodes.is_empty() => Ok(()),
            _ => self.cluster.settle().await.map(drop),
        }
    }

    pub async fn run(&mut self, load: Load) -> Result<Sample> {
        let pids = self.pids.clone();
        let driver = self.driver_pid().unwrap_or(std::process::id());
        let sum = |file, field| pids.iter().map(|&pid| proc_figure(pid, file, field)).sum::<f64>();
        // The kernel's count of written pages overstates files that are written over, which only fabriq has.
        let is_fabriq = [Name::Fabriq, Name::FabriqSqs].contains(&self.name);
        let written =
            || if is_fabriq { pids.iter().copied().map(file_bytes_written).sum() } else { sum("io", "write_bytes") };
        let cpu = || pids.iter().copied().map(cpu_time).sum::<Duration>();
        // This starts each process's peak memory afresh.
        pids.iter().try_for_each(|pid| std::fs::write(format!("/proc/{pid}/clear_refs"), "5"))?;
        // What earlier runs left unwritten is not this one's to pay for.
        fabriq_launcher::sync_disks();
        let before = (cpu(), cpu_time(driver), written());
        let outcome: Outcome = match &mut self.driver {
            Driver::Native(url) => native::drive(url, load).await?,
            Driver::Sqs(endpoints) if self.name == Name::Elasticmq && load.keys > 0 => {
                sqs::driver::drive(endpoints, Load { window: ELASTICMQ_FIFO_WINDOW, ..load }, true).await?
            }
            Driver::Sqs(endpoints) => sqs::driver::drive(endpoints, load, true).await?,
            Driver::Peer(peer) => serde_json::from_value(peer.ask(&json!(load))?)?,
        };
        ensure!(!is_fabriq || outcome.repeated == 0, "{} messages were repeated", outcome.repeated);
        Ok(Sample {
            outcome,
            server_cpu: cpu().saturating_sub(before.0),
            driver_cpu: cpu_time(driver) - before.1,
            rss_bytes: sum("status", "VmHWM") * 1024.0,
            written_bytes: written() - before.2,
        })
    }
}

/// What a node has passed to write calls, on the threads that serve no socket.
fn file_bytes_written(pid: u32) -> f64 {
    let tasks = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let written = |task: std::fs::DirEntry| {
        let name = std::fs::read_to_string(task.path().join("comm")).ok()?;
        let file = format!("task/{}/io", task.file_name().to_str()?);
        (!name.starts_with("tokio")).then(|| proc_figure(pid, &file, "wchar"))
    };
    tasks.filter_map(written).sum()
}

impl Drop for System {
    fn drop(&mut self) {
        self.signal_all(Signal::CONT);
    }
}
