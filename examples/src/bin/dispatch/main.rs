//! Matches ride requests with the nearest free driver. `docs/dispatch.md` says why no driver is matched twice.

mod city;
mod worker;

use anyhow::Result;
use clap::Parser;
use fabriq_client::{Client, QueueOptions, Table};
use fabriq_examples::{Bridge, Site};
use serde::{Deserialize, Serialize};

/// Features: where each driver is.
const DRIVERS: &str = "dispatch.drivers";
/// A row for each driver who is not free.
const HOLDS: &str = "dispatch.holds";
const RIDES: &str = "dispatch.rides";
const MATCHES: &str = "dispatch.matches";

/// A ride's one message, which is replaced at each step until it is a match.
#[derive(Serialize, Deserialize)]
struct Ride {
    id: String,
    pickup: [f64; 2],
    /// The drivers who have refused it, or not answered.
    #[serde(default)]
    passed: Vec<String>,
    /// The driver who has accepted it, and the version of that driver's hold.
    #[serde(default)]
    driver: Option<(String, u64)>,
}

/// Matches ride requests with the nearest free driver
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    site: Site,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Match rides, until Ctrl-C. Run any number
    Work,
    /// Place drivers, request rides, drive them, and check every match
    City(city::City),
}

async fn prepare(client: &Client, bridge: &Bridge) -> Result<Table> {
    bridge.call("PUT", DRIVERS, serde_json::json!({})).await?;
    client.create_queue(MATCHES).await?;
    client.create_queue_with(RIDES, QueueOptions::new().backoff(std::time::Duration::from_millis(200))).await?;
    Ok(client.create_table(HOLDS, "dispatch holds").await?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let cli = Cli::parse();
    let (client, bridge) = cli.site.connect().await?;
    let holds = prepare(&client, &bridge).await?;
    match cli.command {
        Command::Work => worker::run(&client, bridge, holds).await,
        Command::City(city) => city.run(&client, &bridge, holds).await,
    }
}
