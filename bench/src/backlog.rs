//! What a long queue costs, at one million messages and at ten times that.

use std::time::{Duration, Instant};

use anyhow::Result;
use fabriq_launcher::{Cluster, disk_bytes, wait_for};

use crate::{
    flow::{self, ack, plain},
    growth::peak_memory_mb,
    report::{Report, Target, median},
};

struct Cost {
    memory_mb: f64,
    restart_s: f64,
    drain_rate: f64,
}

async fn fill_and_drain(cluster: &mut Cluster, total: u64, report: Option<&mut Report>) -> Result<Cost> {
    let client = cluster.client().await?;
    client.create_queue("long").await?;
    flow::fill(&client, "long", total, None, plain).await?;
    let filled_mb = peak_memory_mb(cluster);
    let disk_mb = |cluster: &Cluster| disk_bytes(&cluster.nodes[1].directory) as f64 / 1e6;
    let mut restart_s = 0.0;
    if report.is_some() {
        cluster.kill(1);
        let started = Instant::now();
        cluster.run(1)?;
        wait_for("the node is ready", Duration::from_secs(120), async || {
            cluster.nodes[1].get("/readyz").ok()?.contains("200 OK").then_some(())
        })
        .await?;
        restart_s = started.elapsed().as_secs_f64();
        cluster.settle().await?;
    }
    let full_mb = disk_mb(cluster);
    let drain_rate =
        flow::timed(cluster, total, async { flow::drain(&client, "long", total, None, ack).await?.check() })
            .await?
            .per_second;
    let memory_mb = filled_mb.max(peak_memory_mb(cluster));
    if let Some(report) = report {
        // A miss shows in the figure.
        let _ = wait_for("the disk comes back", report.seconds(60.0), async || (disk_mb(cluster) < 20.0).then_some(()))
            .await;
        report.figure(&format!("backlog of {total}: peak memory of a node"), memory_mb, "MB", Target::None);
        report.figure(&format!("backlog of {total}: from kill -9 to ready"), restart_s, "s", Target::None);
        report.figure(&format!("backlog of {total}: drains at"), drain_rate, "msg/s", Target::None);
        report.figure(&format!("backlog of {total}: disk of a node, full"), full_mb, "MB", Target::None);
        report.figure(
            &format!("backlog of {total}: disk of a node, drained"),
            disk_mb(cluster),
            "MB",
            Target::Under(50.0),
        );
    }
    Ok(Cost { memory_mb, restart_s, drain_rate })
}

pub async fn run(report: &mut Report) -> Result<()> {
    let mut cluster = Cluster::start(3).await?;
    let mut short = Vec::new();
    for _ in 0..5 {
        short.push(fill_and_drain(&mut cluster, report.amount(200_000), None).await?.drain_rate);
    }
    drop(cluster);
    let short = median(short);
    report.figure(&format!("short queue of {}: drains at", report.amount(200_000)), short, "msg/s", Target::None);
    let one = fill_and_drain(&mut Cluster::start(3).await?, report.amount(1_000_000), Some(report)).await?;
    let ten = fill_and_drain(&mut Cluster::start(3).await?, report.amount(10_000_000), Some(report)).await?;
    report.figure("ten times the backlog: memory", ten.memory_mb / one.memory_mb, "x", Target::Under(1.5));
    report.figure("ten times the backlog: restart time", ten.restart_s / one.restart_s, "x", Target::None);
    report.figure("the long drain over the short one", ten.drain_rate / short, "x", Target::AtLeast(0.7));
    Ok(())
}
