//! What doing nothing costs.

use std::time::Duration;

use anyhow::Result;
use fabriq_launcher::{Cluster, Node, thread_times};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::{
    flow::{self, plain},
    report::{Report, Target, median},
    throughput::ROUNDS,
};

/// The share of one core that a node uses, in percent.
async fn cpu_percent(cluster: &Cluster, window: Duration) -> f64 {
    tokio::time::sleep(window / 4).await;
    // A process's own total counts in clock ticks, too coarse for this.
    let threads = || cluster.nodes.iter().filter_map(Node::pid).flat_map(thread_times);
    let used = || threads().map(|(_, time)| time).sum::<Duration>();
    let before = used();
    tokio::time::sleep(window).await;
    100.0 * used().saturating_sub(before).div_duration_f64(window) / cluster.nodes.len() as f64
}

pub async fn run(report: &mut Report) -> Result<()> {
    let cluster = Cluster::start(3).await?;
    let window = report.seconds(10.0);
    let sharded = Cluster::start_with(3, &["--shards", &report.amount(1024).to_string()]).await?;
    // Until the last checkpoints are written.
    tokio::time::sleep(window / 2).await;
    let (usual, many) = tokio::join!(cpu_percent(&cluster, window), cpu_percent(&sharded, window));
    drop(sharded);
    report.figure("idle node of 3, CPU", usual, "% of a core", Target::Under(2.0));
    report.figure(
        &format!("the same with {} shards, over that", report.amount(1024)),
        many / usual,
        "x",
        Target::Under(2.0),
    );
    let memory = cluster.nodes.iter().map(|node| node.memory_mb("VmRSS")).fold(0.0, f64::max);
    report.figure("idle node of 3, memory", memory, "MB", Target::Under(100.0));

    cluster.client().await?.create_queue("quiet").await?;
    for clients in [10, 1000].map(|clients| report.amount(clients)) {
        let connected: Vec<_> = stream::iter(0..clients).map(|_| cluster.client()).buffered(8).try_collect().await?;
        let waiting = connected.iter().cycle().take(report.amount(1000) as usize).map(|client| client.consume("quiet"));
        let consumers: Vec<_> = stream::iter(waiting).buffered(64).try_collect().await?;
        let name = format!("with {} waiting consumers on {clients} connections, CPU", consumers.len());
        report.figure(&name, cpu_percent(&cluster, window).await, "% of a core", Target::Under(2.0));
    }

    // Two clusters take turns, so that both see the same weather.
    let crowded = Cluster::start(3).await?;
    let queues = report.amount(10_000);
    let total = report.amount(1_000_000);
    let client = cluster.client().await?;
    let crowded_client = crowded.client().await?;
    let use_once = async |number| {
        let name = format!("idle-{number}");
        crowded_client.create_queue(&name).await?;
        crowded_client.push(&name, "waiting").await
    };
    stream::iter(0..queues).map(use_once).buffer_unordered(128).try_collect::<Vec<_>>().await?;
    let mut ratios = Vec::new();
    for _ in 0..ROUNDS + 2 {
        let alone = flow::rate(&cluster, &client, total, plain).await?.per_second;
        ratios.push(flow::rate(&crowded, &crowded_client, total, plain).await?.per_second / alone);
    }
    report.figure(
        &format!("rate beside {queues} idle queues over the rate alone"),
        median(ratios),
        "x",
        Target::AtLeast(0.95),
    );
    Ok(())
}
