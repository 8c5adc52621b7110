//! A price for each geohash-6 cell and minute, from the drivers and requests that were there. `docs/pricing.md` has
//! the rules.

mod stages;

use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use fabriq_client::{Client, QueueOptions};
use fabriq_examples::{Bridge, Site, point, somewhere, stopped, work_options};
use serde_json::json;

/// Features, each with the `time` at which it was there.
const DRIVERS: &str = "pricing.drivers";
const REQUESTS: &str = "pricing.requests";
/// Features: each cell's latest price.
const CELLS: &str = "pricing.cells";
/// Rows: who has been counted in each cell and minute.
const TALLIES: &str = "pricing.tallies";
const POSITIONS: &str = "pricing.positions";
const SIGHTINGS: &str = "pricing.sightings";
/// The topic, and the subscriber that keeps the map.
const PRICES: &str = "pricing.prices";
const MAP: &str = "pricing.map";

/// Prices each part of a city by supply and demand
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    site: Site,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Publish prices, until Ctrl-C. Run any number
    Work,
    /// Write drivers and requests, until Ctrl-C
    City,
}

async fn work(client: &Client, bridge: &Bridge) -> Result<()> {
    let tallies = client.create_table(TALLIES, "pricing tallies").await?;
    for queue in [POSITIONS, SIGHTINGS, MAP] {
        client.create_queue_with(queue, QueueOptions::new().backoff(Duration::from_millis(200))).await?;
    }
    client.create_topic(PRICES).await?;
    client.subscribe(PRICES, MAP).await?;
    // A new watch begins with what is stored already, and one that exists is left as it is.
    let watch = json!({ "bbox": [-180, -90, 180, 90], "queue": POSITIONS, "events": ["enter", "update"] });
    for table in [DRIVERS, REQUESTS] {
        bridge.call("PUT", &format!("{table}/watches/pricing"), watch.clone()).await?;
    }
    tokio::try_join!(
        client.work(POSITIONS, work_options(64), stopped(), |task| std::future::ready(stages::locate(&task))),
        client.work(SIGHTINGS, work_options(64), stopped(), |task| stages::count(tallies.clone(), task)),
        client.work(MAP, work_options(16), stopped(), |task| stages::show(bridge.clone(), task)),
    )?;
    Ok(())
}

async fn city(bridge: &Bridge) -> Result<()> {
    let mut rng = fastrand::Rng::new();
    loop {
        for (table, people, count) in [(DRIVERS, 300, 4), (REQUESTS, 5000, 6)] {
            let mut feature = |_| {
                let mut feature = point(&rng.u32(..people).to_string(), somewhere(&mut rng), json!({}));
                feature["time"] = jiff::Timestamp::now().to_string().into();
                feature
            };
            bridge.put(table, (0..count).map(&mut feature).collect()).await?;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let cli = Cli::parse();
    let (client, bridge) = cli.site.connect().await?;
    for table in [DRIVERS, REQUESTS, CELLS] {
        bridge.call("PUT", table, json!({})).await?;
    }
    match cli.command {
        Command::Work => work(&client, &bridge).await,
        Command::City => city(&bridge).await,
    }
}
