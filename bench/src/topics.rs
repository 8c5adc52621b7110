//! What retained records cost a node as they grow, and what a replay costs a live queue.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fabriq_client::{Position, ReadOptions, TopicOptions};
use fabriq_launcher::{Cluster, drop_from_page_cache, wait_for};

use crate::{
    flow::{self, BODY_BYTES, plain},
    growth::peak_memory_mb,
    latency,
    report::{Report, Target, median, quantile},
    throughput::ROUNDS,
};

async fn restart_seconds(cluster: &mut Cluster) -> Result<f64> {
    let mut times = Vec::new();
    for node in 0..cluster.nodes.len() {
        cluster.kill(node);
        let started = Instant::now();
        cluster.run(node)?;
        let is_ready = async || cluster.nodes[node].get("/readyz").ok()?.contains("200 OK").then_some(());
        wait_for("the node is ready", Duration::from_secs(120), is_ready).await?;
        times.push(started.elapsed().as_secs_f64());
        cluster.settle().await?;
    }
    Ok(median(times))
}

/// Reads from the start as fast as it can, again and again, until it is told to stop. Returns records a second.
async fn replay(url: String, mut stop: tokio::sync::oneshot::Receiver<()>) -> Result<f64> {
    let client = fabriq_client::connect(&url).await?;
    let started = Instant::now();
    let mut count = 0;
    loop {
        let mut reader = client.read("kept", ReadOptions::new().to(Position::Latest)).await?;
        while let Some(records) = reader.next().await? {
            count += records.len();
            if stop.try_recv() != Err(tokio::sync::oneshot::error::TryRecvError::Empty) {
                return Ok(count as f64 / started.elapsed().as_secs_f64());
            }
        }
    }
}

async fn replay_beside_a_queue(cluster: &Cluster, report: &mut Report) -> Result<()> {
    let producer = cluster.client().await?;
    let consumer = cluster.client().await?;
    producer.create_queue("live").await?;
    let total = report.amount(2000);
    let p99 = async || {
        anyhow::Ok(quantile(
            &mut latency::measure(&producer, &consumer, "live", Duration::from_millis(1), total).await?,
            0.99,
        ))
    };
    p99().await?;
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        drop_from_page_cache(cluster.directory.path());
        let alone = p99().await?;
        let (stop, stopped) = tokio::sync::oneshot::channel();
        let url = cluster.url();
        // A thread of its own, as another program would have.
        let replaying = std::thread::spawn(|| {
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(replay(url, stopped))
        });
        let beside = p99().await?;
        drop(stop);
        rounds.push([alone, beside, replaying.join().expect("it does not panic")?]);
    }
    let [alone, beside, rate] = [0, 1, 2].map(|kind| median(rounds.iter().map(|round| round[kind])));
    report.figure("a queue at 1,000 a second, p99", alone, "ms", Target::None);
    report.figure("the same during a cold replay, over that", beside / alone, "x", Target::Under(2.0));
    report.figure("the replay", rate, "msg/s", Target::None);
    Ok(())
}

pub async fn run(report: &mut Report) -> Result<()> {
    let mut cluster = Cluster::start(3).await?;
    cluster.client().await?.create_topic_with("kept", TopicOptions::new()).await?;
    let mut stored = 0;
    let mut costs = Vec::new();
    for gigabytes in [1, 10] {
        let client = cluster.client().await?;
        let total = report.amount(gigabytes * 1_000_000_000 / BODY_BYTES as u64);
        flow::fill(&client, "kept", total - stored, None, plain).await?;
        stored = total;
        let memory_mb = peak_memory_mb(&cluster);
        let restart_s = restart_seconds(&mut cluster).await?;
        let kept: u64 = client.partitions("kept").await?.iter().map(|partition| partition.end - partition.start).sum();
        ensure!(kept == total, "{total} were pushed, and {kept} are kept");
        report.figure(&format!("{total} records: peak memory of a node"), memory_mb, "MB", Target::None);
        report.figure(&format!("{total} records: from kill -9 to ready"), restart_s, "s", Target::None);
        costs.push([memory_mb, restart_s]);
    }
    report.figure("ten times the records: memory", costs[1][0] / costs[0][0], "x", Target::Under(1.5));
    report.figure("ten times the records: restart time", costs[1][1] / costs[0][1], "x", Target::Under(1.5));
    replay_beside_a_queue(&cluster, report).await
}
