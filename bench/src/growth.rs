//! Whether costs stay flat as what is stored grows: ten times the keys, delays or ids, and a very long backlog.

use std::time::Duration;

use anyhow::Result;
use fabriq_client::Message;
use fabriq_launcher::Cluster;

use crate::{
    flow::{self, ack},
    report::{Report, Target, median},
};

type Shape = fn(Message, u64) -> Message;

pub fn peak_memory_mb(cluster: &Cluster) -> f64 {
    cluster.nodes.iter().map(|node| node.memory_mb("VmHWM")).fold(0.0, f64::max)
}

/// The nodes' processor time for each push into an empty cluster, and the peak memory of one.
async fn push_cost(total: u64, shape: Shape) -> Result<(f64, f64)> {
    let cluster = Cluster::start(3).await?;
    let client = cluster.client().await?;
    client.create_queue("held").await?;
    let rate = flow::timed(&cluster, total, flow::fill(&client, "held", total, None, shape)).await?;
    let stats = client.queue_stats("held").await?;
    anyhow::ensure!(stats.ready + stats.delayed == total, "{total} were pushed, and the queue holds {stats:?}");
    Ok((rate.node_cpu_us, peak_memory_mb(&cluster)))
}

/// The nodes' processor time for each message whose delay also ends.
async fn delivery_cost(total: u64) -> Result<f64> {
    let cluster = Cluster::start(3).await?;
    let client = cluster.client().await?;
    client.create_queue("due").await?;
    let shape: Shape = |message, _| message.delay(Duration::from_micros(fastrand::u64(1_000_000..3_000_000)));
    let work = async {
        flow::fill(&client, "due", total, None, shape).await?;
        flow::drain(&client, "due", total, None, ack).await?.check()
    };
    Ok(flow::timed(&cluster, total, work).await?.node_cpu_us)
}

pub async fn pushes(report: &mut Report) -> Result<()> {
    let shapes: [(&str, Shape); 3] = [
        ("keys", |message, number| message.key(number.to_string())),
        ("random delays", |message, _| message.delay(Duration::from_millis(fastrand::u64(3_600_000..86_400_000)))),
        ("deduplication ids", |message, number| message.dedup_id(number.to_string())),
    ];
    let few = report.amount(200_000);
    let many = 10 * few;
    for (name, shape) in shapes {
        // A short run's figure is the less steady.
        let mut short_runs = Vec::new();
        for _ in 0..3 {
            short_runs.push(push_cost(few, shape).await?.0);
        }
        let few_us = median(short_runs);
        let (many_us, memory_mb) = push_cost(many, shape).await?;
        report.figure(&format!("{few} {name}: the nodes' CPU for a push"), few_us, "µs", Target::None);
        report.figure(&format!("{many} {name}: the same, over that"), many_us / few_us, "x", Target::Under(1.5));
        report.figure(&format!("{many} {name}: peak memory of a node"), memory_mb, "MB", Target::Under(300.0));
    }
    let million = many / 2;
    let (million_us, _) = push_cost(million, shapes[0].1).await?;
    // The second is past the index of keys, which is where the cost rises.
    for (times, target) in [(10, Target::Under(1.5)), (20, Target::None)] {
        let total = times * million;
        let (push_us, memory_mb) = push_cost(total, shapes[0].1).await?;
        report.figure(
            &format!("{total} keys: CPU for a push, over that of {million}"),
            push_us / million_us,
            "x",
            target,
        );
        report.figure(&format!("{total} keys: peak memory of a node"), memory_mb, "MB", Target::None);
    }
    let one_key: Shape = |message, number| message.key("all").dedup_id(number.to_string());
    let crowded_us = push_cost(many / 2, one_key).await?.0;
    report.figure(&format!("{} ids under one key: CPU for a push", many / 2), crowded_us, "µs", Target::None);
    report.figure(&format!("{few} random delays: CPU from push to ack"), delivery_cost(few).await?, "µs", Target::None);
    Ok(())
}

pub async fn long_backlog(report: &mut Report) -> Result<()> {
    let mut memories_mb = Vec::new();
    for total in [10_000_000, 100_000_000].map(|total| report.amount(total)) {
        let cluster = Cluster::start(3).await?;
        let client = cluster.client().await?;
        client.create_queue("long").await?;
        let fill = flow::timed(&cluster, total, flow::fill(&client, "long", total, None, flow::small)).await?;
        let draining = async { flow::drain(&client, "long", total, None, ack).await?.check() };
        let drain = flow::timed(&cluster, total, draining).await?;
        let memory_mb = *memories_mb.push_mut(peak_memory_mb(&cluster));
        report.figure(&format!("{total} small messages: fill at"), fill.per_second, "msg/s", Target::None);
        report.figure(&format!("{total} small messages: drain at"), drain.per_second, "msg/s", Target::None);
        report.figure(&format!("{total} small messages: peak memory of a node"), memory_mb, "MB", Target::None);
    }
    report.figure("ten times the small messages: memory", memories_mb[1] / memories_mb[0], "x", Target::Under(1.5));
    Ok(())
}
