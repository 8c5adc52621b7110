//! Batched 200-byte messages, pushed, popped and acked.

use anyhow::Result;
use fabriq_client::ConnectOptions;
use fabriq_launcher::Cluster;

use crate::{
    baseline,
    flow::{self, plain},
    report::{Report, Target, median},
};

pub const ROUNDS: usize = 3;
/// Three stores at 2.7 µs and four transfers of 200 bytes at 5.6 ns each.
const FLOOR_US: f64 = 13.0;

pub async fn run(report: &mut Report) -> Result<()> {
    let total = report.amount(2_000_000);
    let cluster = Cluster::start(1).await?;
    for batch in [200, 1024] {
        let client = fabriq_client::connect_with(&cluster.url(), ConnectOptions::new().batch_messages(batch)).await?;
        let mut bare = Vec::new();
        let mut node = Vec::new();
        for _ in 0..ROUNDS {
            bare.push(baseline::rate(cluster.directory.path(), total, batch)?);
            node.push(flow::rate(&cluster, &client, total, plain).await?.per_second);
        }
        let bare = median(bare);
        let node = median(node);
        report.figure(&format!("bare RocksDB, batches of {batch}"), bare, "msg/s", Target::None);
        report.figure(&format!("1 node, batches of {batch}"), node, "msg/s", Target::None);
        report.figure(&format!("1 node over bare RocksDB, batches of {batch}"), node / bare, "x", Target::AtLeast(0.5));
    }
    drop(cluster);

    let cluster = Cluster::start(3).await?;
    let client = cluster.client().await?;
    let mut rates = Vec::new();
    let elections = cluster.metric("fabriq_elections_total")?;
    for _ in 0..ROUNDS {
        rates.push(flow::rate(&cluster, &client, total, plain).await?);
    }
    let cpu = median(rates.iter().map(|rate| rate.cpu_us));
    report.figure("3 nodes", median(rates.iter().map(|rate| rate.per_second)), "msg/s", Target::None);
    report.figure(
        "3 nodes, CPU per message, nodes only",
        median(rates.iter().map(|rate| rate.node_cpu_us)),
        "µs",
        Target::None,
    );
    report.figure("3 nodes, CPU per message, with the client", cpu, "µs", Target::None);
    report.figure(&format!("3 nodes, that over the floor of {FLOOR_US} µs"), cpu / FLOOR_US, "x", Target::None);
    let elections = cluster.metric("fabriq_elections_total")? - elections;
    report.figure("3 nodes, elections while every core was busy", elections, "", Target::Under(1.0));
    Ok(())
}
