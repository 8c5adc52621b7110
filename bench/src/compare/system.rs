//! The systems that are compared: starting them, giving them turns, and what their processes use.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{ChildStdout, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use fabriq_launcher::{Cluster, Process, Signal, cpu_time, proc_figure, signal};
use serde_json::{Value, json};

use super::{ethernet, native, topic};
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
    /// A retained topic and a group, in place of a queue
    FabriqTopic,
    /// Kafka's Java client on fabriq, with the settings of `kafka-classic-default`
    FabriqKafka,
    KafkaShareFsync,
    KafkaShareDefault,
    KafkaClassicDefault,
    KafkaClassicFsync,
    RabbitmqQuorum,
    FabriqSqs,
    Elasticmq,
    Sqs,
}

impl Name {
    /// Whether Kafka's Java client drives it.
    pub fn is_kafka(self) -> bool {
        matches!(
            self,
            Self::KafkaShareFsync
                | Self::KafkaShareDefault
                | Self::KafkaClassicDefault
                | Self::KafkaClassicFsync
                | Self::FabriqKafka
        )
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
    /// Also returns what it says of itself.
    fn start(
        name: Name,
        directory: &Path,
        address: Option<&str>,
        client_properties: Option<&Path>,
    ) -> Result<(Self, Value)> {
        let mut command = Command::new(PEERS);
        command.arg(name.to_string()).arg(directory).args(address);
        command.envs(client_properties.map(|file| ("FABRIQ_BENCH_KAFKA_PROPERTIES", file)));
        let mut process = Process(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context(PEERS)?);
        let mut peer = Self { replies: BufReader::new(process.0.stdout.take().context("it has an output")?), process };
        peer.reply().map(|about| (peer, about))
    }

    fn start_on(cluster: &Cluster) -> Result<(Self, Value)> {
        let key = cluster.key();
        let (id, secret) = key.split_once(':').context("a key has an id and a secret")?;
        let login = format!(
            "org.apache.kafka.common.security.plain.PlainLoginModule required username=\"{id}\" password=\"{secret}\";"
        );
        let properties = cluster.directory.path().join("client.properties");
        std::fs::write(
            &properties,
            format!("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.jaas.config={login}\n"),
        )?;
        let addresses = Vec::from_iter(cluster.nodes.iter().map(|node| node.address.as_str())).join(",");
        Self::start(Name::FabriqKafka, cluster.directory.path(), Some(&addresses), Some(&properties))
    }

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
    Topic(String),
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
        let is_own = [Name::FabriqSqs, Name::FabriqTopic, Name::FabriqKafka].contains(&name)
            || name == Name::Fabriq && flags.fabriq_url.is_none();
        let cluster = match is_own {
            true if name == Name::Fabriq && ethernet::is_inside() => Cluster::start_on_hosts().await?,
            true => Cluster::start(3).await?,
            false => Cluster::empty()?,
        };
        let mut pids = cluster.nodes.iter().filter_map(|node| node.pid()).collect();
        let mut process = None;
        let settings = if name == Name::FabriqSqs { "the defaults, and plain HTTP" } else { "the defaults" };
        let hosts = Vec::from_iter(cluster.nodes.iter().filter_map(|node| node.address.split(':').next()));
        let mut about = json!({ "version": env!("CARGO_PKG_VERSION"), "settings": settings, "hosts": hosts });
        let driver = match name {
            Name::Fabriq => Driver::Native(flags.fabriq_url.clone().unwrap_or_else(|| cluster.url())),
            Name::FabriqTopic => Driver::Topic(cluster.url()),
            Name::FabriqSqs => Driver::Sqs(sqs::endpoints(&cluster)),
            Name::FabriqKafka => {
                let (peer, said) = Peer::start_on(&cluster)?;
                about["settings"] = said["settings"].clone();
                Driver::Peer(peer)
            }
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
                let peer;
                (peer, about) = Peer::start(name, cluster.directory.path(), address.as_deref(), None)?;
                pids = serde_json::from_value(
                    about.as_object_mut().and_then(|about| about.remove("pids")).unwrap_or_default(),
                )?;
                Driver::Peer(peer)
            }
        };
        Ok(Self { name, about, driver, pids, _process: process, cluster })
    }

    /// The server to kill, if any runs here. Keys spread a load over all shards or partitions, so any that it leads are busy.
    pub async fn victim(&self) -> Result<Option<u32>> {
        if let Some(node) = self.cluster.nodes.last() {
            let status = self.cluster.settle().await?;
            let id = status.nodes.iter().find(|member| member.address == node.address).map(|member| &member.id);
            let led = status.shards.iter().filter(|shard| shard.leader.as_ref() == id).count();
            ensure!(4 * led >= status.shards.len(), "the node to be killed leads only {led} shards");
        }
        Ok(self.pids.last().copied())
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
        if !self.cluster.nodes.is_empty() {
            self.cluster.settle().await?;
        }
        if let Driver::Peer(peer) = &mut self.driver {
            peer.ask(&json!({ "ready": true }))?;
        }
        Ok(())
    }

    pub async fn run(&mut self, load: Load) -> Result<Sample> {
        let pids = self.pids.clone();
        let driver = self.driver_pid().unwrap_or(std::process::id());
        let sum = |file, field| pids.iter().map(|&pid| proc_figure(pid, file, field)).sum::<f64>();
        let is_fabriq = [Name::Fabriq, Name::FabriqSqs].contains(&self.name);
        let cpu = || pids.iter().copied().map(cpu_time).sum::<Duration>();
        // This starts each process's peak memory afresh.
        pids.iter().try_for_each(|pid| std::fs::write(format!("/proc/{pid}/clear_refs"), "5"))?;
        // What earlier runs left unwritten is not this one's to pay for.
        fabriq_launcher::sync_disks();
        let before = (cpu(), cpu_time(driver), Writes::of(&pids));
        let directory = self.cluster.directory.path().to_owned();
        let cooling = (load.pause > 0.0).then(|| {
            std::thread::spawn(move || {
                std::thread::sleep(Duration::from_secs_f64(load.seconds + load.pause / 8.0));
                let began = std::time::Instant::now();
                fabriq_launcher::drop_from_page_cache(&directory);
                began.elapsed().as_secs_f64()
            })
        });
        let mut outcome: Outcome = match &mut self.driver {
            Driver::Topic(url) => topic::drive(url, load).await?,
            Driver::Native(url) => native::drive(url, load).await?,
            Driver::Sqs(endpoints) if self.name == Name::Elasticmq && load.keys > 0 => {
                sqs::driver::drive(endpoints, Load { window: ELASTICMQ_FIFO_WINDOW, ..load }, true).await?
            }
            Driver::Sqs(endpoints) => sqs::driver::drive(endpoints, load, true).await?,
            Driver::Peer(peer) => serde_json::from_value(peer.ask(&json!(load))?)?,
        };
        if let Some(cooling) = cooling {
            let took = cooling.join().expect("it does not panic");
            ensure!(
                took < load.pause * 7.0 / 8.0,
                "the files took {took:.1} s to leave the page cache, which is past the pause"
            );
            let draining = outcome.timeline.iter().skip_while(|count| **count == 0).count();
            outcome.seconds = draining as f64 * crate::load::TIMELINE_STEP.as_secs_f64();
        }
        ensure!(!is_fabriq || outcome.repeated == 0, "{} messages were repeated", outcome.repeated);
        Ok(Sample {
            outcome,
            server_cpu: cpu().saturating_sub(before.0),
            driver_cpu: cpu_time(driver) - before.1,
            rss_bytes: sum("status", "VmHWM") * 1024.0,
            written_bytes: Writes::of(&pids).to_files_since(&before.2),
        })
    }
}

/// By thread, the bytes that it has passed to write calls, and those of the pages that it has made dirty.
struct Writes(BTreeMap<OsString, [f64; 2]>);

impl Writes {
    fn of(pids: &[u32]) -> Self {
        let threads = |&pid: &u32| {
            let tasks = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
            tasks.map(move |task| {
                let file = format!("task/{}/io", task.file_name().display());
                (task.file_name(), ["wchar", "write_bytes"].map(|field| proc_figure(pid, &file, field)))
            })
        };
        Self(pids.iter().flat_map(threads).collect())
    }

    /// Counts the calls, since the pages overstate a file that is written over. Threads whose calls mostly dirtied no
    /// page were writing to sockets.
    fn to_files_since(&self, earlier: &Self) -> f64 {
        let to_files = |(thread, [calls, pages]): (_, &[f64; 2])| {
            let [calls_before, pages_before] = earlier.0.get(thread).copied().unwrap_or_default();
            Some(calls - calls_before).filter(|bytes| pages - pages_before >= bytes / 2.0)
        };
        self.0.iter().filter_map(to_files).sum()
    }
}

impl Drop for System {
    fn drop(&mut self) {
        self.signal_all(Signal::CONT);
    }
}
