//! `fabriq-sim`: long runs of the simulator.

use std::{
    process::ExitCode,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use clap::Parser;
use fabriq_sim::{
    nemesis,
    scale::{self, Load},
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs fabriq's core and client under simulated faults
#[derive(Parser)]
enum Command {
    /// Run many seeds, on every core
    Run {
        #[arg(long, default_value_t = 10_000)]
        seeds: u64,
        #[arg(long, default_value_t = 0)]
        first: u64,
    },
    /// Run one seed, and print its faults
    Replay { seed: u64 },
    /// Print the hops and the traffic between nodes at several cluster sizes
    Scale,
}

fn main() -> ExitCode {
    match Command::parse() {
        Command::Run { seeds, first } => run(first, seeds, false),
        Command::Replay { seed } => run(seed, 1, true),
        Command::Scale => {
            println!(
                "| Nodes | Load | 0 hops | 1 | 2 | 3 | After a sweep | Routing | Replication | Background |\n|--:|---|{}",
                "--:|".repeat(8)
            );
            for (nodes, load) in [3, 16, 128]
                .into_iter()
                .flat_map(|nodes| [Load::Busy, Load::NearlyEmpty, Load::LonePops].map(|load| (nodes, load)))
            {
                let cost = scale::measure(nodes, load);
                let shares: Vec<String> =
                    cost.hops.iter().chain([&cost.swept]).map(|share| format!("{:.0}%", share * 100.0)).collect();
                println!(
                    "| {nodes} | {load:?} | {} | {:.2} | {:.2} | {:.0} |",
                    shares.join(" | "),
                    cost.routing,
                    cost.replication,
                    cost.background
                );
            }
            ExitCode::SUCCESS
        }
    }
}

fn run(first: u64, seeds: u64, verbose: bool) -> ExitCode {
    let next = AtomicU64::new(0);
    let failed = AtomicU64::new(0);
    let deliveries = AtomicU64::new(0);
    let work = || {
        while let Some(seed) =
            Some(next.fetch_add(1, Relaxed)).filter(|number| *number < seeds).map(|number| first + number)
        {
            match nemesis::run(seed, verbose) {
                Ok(run) => deliveries.fetch_add(run.history.received.len() as u64, Relaxed),
                Err(violation) => {
                    println!("seed {seed} broke \"{violation}\"; replay it with `fabriq-sim replay {seed}`");
                    failed.fetch_add(1, Relaxed)
                }
            };
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let failed = failed.into_inner();
    println!("{} deliveries checked\n{} passed, {failed} failed", deliveries.into_inner(), seeds - failed);
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
