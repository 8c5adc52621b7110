//! A push to a topic with many subscribers, which causes far more work than it has bytes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fabriq_client::{Client, Message};
use fabriq_launcher::Cluster;
use futures_util::future::try_join_all;

use crate::{
    flow,
    report::{Report, Target},
};

/// Sends one message after another through a queue, and notes the longest that a request has taken. Ends only by an error.
async fn probe(client: &Client, longest: &mut Duration) -> Result<()> {
    let mut started = Instant::now();
    let mut answered = || *longest = std::mem::replace(&mut started, Instant::now()).elapsed().max(*longest);
    loop {
        client.push("other", "x").await?;
        answered();
        let delivery = client.pop("other").await?.context("a confirmed message was not found")?;
        answered();
        delivery.ack().await?;
        answered();
    }
}

pub async fn run(report: &mut Report) -> Result<()> {
    push(report, "keyed messages", |message, number| message.key(number.to_string())).await?;
    push(report, "messages with one delay", |message, _| message.delay(Duration::from_secs(3600))).await?;
    push(report, "messages with different delays", |message, number| message.delay(Duration::from_secs(3600 + number)))
        .await
}

async fn push(report: &mut Report, what: &str, shape: fn(Message, u64) -> Message) -> Result<()> {
    let cluster = Cluster::start(3).await?;
    let client = cluster.client().await?;
    let other = cluster.client().await?;
    client.create_topic("wide").await?;
    client.create_queue("other").await?;
    let subscribe = async |number| {
        let queue = format!("q{number}");
        client.create_queue(&queue).await?;
        client.subscribe("wide", &*queue).await
    };
    try_join_all((0..256).map(subscribe)).await?;

    let total = report.amount(20_000);
    let elections = cluster.metric("fabriq_elections_total")?;
    let started = Instant::now();
    let mut longest = Duration::ZERO;
    tokio::select! {
        pushed = flow::fill(&client, "wide", total, None, shape) => pushed?,
        failed = probe(&other, &mut longest) => failed?,
    }
    let name = format!("{total} {what} to 256 subscribers");
    report.figure(&name, started.elapsed().as_secs_f64(), "s", Target::None);
    let memory = cluster.nodes.iter().map(|node| node.memory_mb("VmHWM")).fold(0.0, f64::max);
    report.figure("meanwhile, a node's memory", memory, "MB", Target::Under(500.0));
    report.figure(
        "meanwhile, elections",
        cluster.metric("fabriq_elections_total")? - elections,
        "",
        Target::Under(1.0),
    );
    report.figure("meanwhile, another queue's slowest answer", longest.as_secs_f64(), "s", Target::Under(1.0));
    Ok(())
}
