//! `fabriq-bench`: measures release builds on real processes, with the default settings: replicated, fsynced and
//! encrypted. Every message is accounted for, and a loss or a repeat ends the run.

mod backlog;
mod baseline;
mod compare;
mod demo;
mod failover;
mod features;
mod flow;
mod geo;
mod growth;
mod idle;
mod latency;
mod load;
mod report;
mod search;
mod sqs;
mod threads;
mod throughput;
mod topics;
mod wide;
mod workers;

use std::{io::IsTerminal, path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::report::Report;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Left alone, this program's allocator gives back what one run has freed a second later, which stops the next run's
/// clients for 60 ms. The nodes are not affected.
#[expect(unsafe_code, reason = "the allocator's crate has no call for this")]
fn keep_freed_memory() {
    const PURGE_DELAY: std::ffi::c_int = 15;
    const NEVER: std::ffi::c_long = -1;
    unsafe extern "C" {
        safe fn mi_option_set(option: std::ffi::c_int, value: std::ffi::c_long);
    }
    mi_option_set(PURGE_DELAY, NEVER);
}

/// Benchmarks of fabriq on loopback. It needs the `fabriq` and `geo-bridge` binaries beside it
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// What to run [default: all but the demo]
    suites: Vec<Suite>,
    /// Multiplies every amount. Below 1 the figures only show that the harness works
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Also write the figures to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// End the demo when its vehicles have driven for this long [default: never on a terminal, else 20s]
    #[arg(long = "for", value_name = "TIME", value_parser = fabriq_support::duration)]
    driving: Option<Duration>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Compare fabriq with Kafka, RabbitMQ and ElasticMQ, which this fetches and starts
    Compare(compare::Compare),
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Suite {
    /// Batched messages on one and three nodes, beside a bare RocksDB loop
    Throughput,
    /// From push to delivery at 1,000 messages a second
    Latency,
    /// What idle nodes, idle queues and waiting consumers cost
    Idle,
    /// How long pushes and deliveries stop when a node is killed or frozen
    Failover,
    /// How a node with four workers spreads keyed load over its threads
    Threads,
    /// Memory, elections and other queues during a push to 256 subscribers
    Wide,
    /// Memory, drain rate, disk and restart time at one and ten million messages
    Backlog,
    /// The CPU for a push, at ten times the keys, delays or deduplication ids
    Growth,
    /// Memory while 100 million small messages are stored and drained
    LongBacklog,
    /// Keys, ack-and-push and fairness between queues
    Features,
    /// What a search through ten million messages costs other traffic
    Search,
    /// Tasks a second and busy time of 1 to 256 workers
    Workers,
    /// Position writes beside Redis, fences, notifications, queries and sockets
    Geo,
    /// Dwell and proximity beside plain fences, many watches at once or in turn, and the nearest from afar
    Fences,
    /// Memory and restart time at 1 and 10 GB of retained records, and a live queue's latency during a replay
    Topics,
    /// The SQS API on three nodes, and on one beside ElasticMQ
    Sqs,
    /// Moves messages through three nodes while one is killed, and then drives vehicles on the map
    Demo,
}

fn main() -> Result<()> {
    keep_freed_memory();
    let Arguments { command, mut suites, scale, json, driving } = Arguments::parse();
    // One thread, so that the load generator leaves the other cores to the nodes.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    if let Some(Command::Compare(compare)) = command {
        return runtime.block_on(compare.run());
    }
    let driving = driving.or((!std::io::stdout().is_terminal()).then_some(Duration::from_secs(20)));
    if suites.is_empty() {
        suites.extend(Suite::value_variants().iter().filter(|suite| **suite != Suite::Demo));
    }
    let mut report = Report::new(scale);
    runtime.block_on(async {
        for suite in suites {
            match suite {
                Suite::Throughput => throughput::run(&mut report).await?,
                Suite::Latency => latency::run(&mut report).await?,
                Suite::Idle => idle::run(&mut report).await?,
                Suite::Failover => failover::run(&mut report).await?,
                Suite::Threads => threads::run(&mut report).await?,
                Suite::Wide => wide::run(&mut report).await?,
                Suite::Backlog => backlog::run(&mut report).await?,
                Suite::Growth => growth::pushes(&mut report).await?,
                Suite::LongBacklog => growth::long_backlog(&mut report).await?,
                Suite::Features => features::run(&mut report).await?,
                Suite::Search => search::run(&mut report).await?,
                Suite::Workers => workers::run(&mut report).await?,
                Suite::Geo => geo::run(&mut report).await?,
                Suite::Fences => geo::fences::run(&mut report).await?,
                Suite::Topics => topics::run(&mut report).await?,
                Suite::Sqs => sqs::run(&mut report).await?,
                Suite::Demo => demo::run(&report, driving).await?,
            }
        }
        anyhow::Ok(())
    })?;
    json.map_or(Ok(()), |path| report.save(&path))
}
