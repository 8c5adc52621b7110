//! The flags of `fabriq serve`.

use std::{path::PathBuf, time::Duration};

use bytesize::ByteSize;
use fabriq_protocol::limits;
use fabriq_support::observe::Logging;

use crate::sqs;

const WORKERS_MAX: u16 = 256;

#[derive(clap::Args)]
pub struct Serve {
    /// Where the node keeps its data. A directory that holds a node starts that node again
    #[arg(long, value_name = "DIR")]
    pub(super) data_dir: PathBuf,
    /// The address to listen on, such as 127.0.0.1:7400, over UDP and TCP
    #[arg(long, value_name = "ADDR", value_parser = host_and_port)]
    pub(super) listen: String,
    /// The cluster's secret, the same on every node. With --found, a missing file is made
    #[arg(long, value_name = "FILE")]
    pub(super) secret_file: PathBuf,
    /// Start a new cluster, if the directory is empty
    #[arg(long)]
    pub(super) found: bool,
    /// Join the cluster of these nodes, if the directory is empty. Making the file `found` there founds it instead
    #[arg(long, value_name = "ADDR,...", value_delimiter = ',', value_parser = host_and_port)]
    pub(super) join: Vec<String>,
    /// The address at which others reach this node [default: the one it listens on]
    #[arg(long, value_name = "ADDR", value_parser = host_and_port)]
    pub(super) advertise: Option<String>,
    /// Where Kafka clients from outside reach each node. One that dials such a host over TLS is told these addresses
    #[arg(long, env = "FABRIQ_KAFKA_ADVERTISE", value_name = "INSIDE=OUTSIDE,...", value_delimiter = ',')]
    pub(super) kafka_advertise: Vec<fabriq_kafka::Alias>,
    /// The node's failure zone. A shard's copies go to different zones
    #[arg(long, value_name = "Z")]
    pub(super) zone: Option<String>,
    /// How many shards a new cluster has, for good
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..=i64::from(limits::SHARDS_MAX)))]
    pub(super) shards: u16,
    /// How many copies of each shard a new cluster keeps. `fabriq cluster set` changes it [default: 3, from three nodes on]
    #[arg(long, value_name = "1|3|5", value_parser = copies)]
    pub(super) copies: Option<u8>,
    /// How many threads run the shards. It may differ between nodes, and between starts [default: one for every two cores, up to 8]
    #[arg(long, value_name = "N", value_parser = workers)]
    pub(super) workers: Option<u16>,
    /// Refuse pushes when less disk than this is free [default: 1GiB, or half of a smaller disk]
    #[arg(long, value_name = "SIZE")]
    pub(super) disk_reserve: Option<ByteSize>,
    /// How fast this node sends snapshots, per second
    #[arg(long, value_name = "SIZE", default_value = "64MiB")]
    pub(super) snapshot_rate: ByteSize,
    /// How much log is kept for a node that is away. One that misses more gets snapshots
    #[arg(long, value_name = "SIZE", default_value = "512MiB")]
    pub(super) max_log: ByteSize,
    /// The size of the UDP socket's buffers. Linux caps them at net.core.rmem_max and wmem_max
    #[arg(long, value_name = "SIZE", default_value = "4MiB")]
    pub(super) udp_buffer: ByteSize,
    /// After SIGTERM, go on serving HTTP for this long while /readyz fails, so that a load balancer can turn away
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = fabriq_support::duration)]
    pub(super) stop_delay: Duration,
    /// Stop when the parent process does
    #[arg(long, hide = true)]
    pub(super) supervised: bool,
    #[command(flatten)]
    pub(super) logging: Logging,
    #[command(flatten)]
    pub(super) https: fabriq_support::tls::Https,
    #[command(flatten)]
    pub(super) sqs: sqs::Options,
    #[command(flatten)]
    pub(super) outbound: Outbound,
}

/// The hosts that a node may call on a user's word.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Calls to other hosts")]
pub struct Outbound {
    /// Let imports through the HTTP API and the console read from this SQS endpoint, besides those of AWS
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    pub import_from: Vec<String>,
    /// Let queues deliver to webhooks at this host. Give every node the same
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',', value_parser = authority)]
    pub webhook_to: Vec<String>,
}

fn authority(text: &str) -> Result<String, &'static str> {
    let is_host = text.trim().parse::<axum::http::uri::Authority>().is_ok() && !text.contains(['@', '*']);
    is_host.then(|| text.trim().to_owned()).ok_or("expected a host, or host:port, such as hooks.example.com")
}

fn host_and_port(address: &str) -> Result<String, &'static str> {
    let has_port = address.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
    has_port.then(|| address.to_owned()).ok_or("expected host:port, such as 127.0.0.1:7400")
}

/// The value of `--workers`.
pub fn workers(text: &str) -> Result<u16, String> {
    let workers = text.parse().ok().filter(|workers| (1..=WORKERS_MAX).contains(workers));
    workers.ok_or_else(|| format!("expected a number from 1 to {WORKERS_MAX}"))
}

/// The value of `--copies`.
pub fn copies(text: &str) -> Result<u8, &'static str> {
    text.parse().ok().filter(|copies| fabriq_protocol::request::COPIES.contains(copies)).ok_or("expected 1, 3 or 5")
}
