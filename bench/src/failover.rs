//! How long pushes and deliveries stop when a node is killed or frozen.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fabriq_client::{Client, Consumer, Message};
use fabriq_launcher::{Cluster, Signal};
use futures_util::future::try_join_all;

use crate::report::{Report, Target};

/// Enough keys to reach every shard, so that the slowest election is the one measured.
const KEYS: usize = 256;

async fn push_everywhere(client: &Client, queue: &str) -> Result<()> {
    try_join_all((0..KEYS).map(|key| client.push(queue, Message::new("x").key(key.to_string())))).await?;
    Ok(())
}

/// Takes what one call of [`push_everywhere`] has pushed. Returns when the last came.
async fn take_all(consumer: &mut Consumer) -> Result<Instant> {
    let mut deliveries = Vec::new();
    for _ in 0..KEYS {
        deliveries.push(consumer.receive().await?.context("the consumer has ended")?);
    }
    let came = Instant::now();
    try_join_all(deliveries.into_iter().map(|delivery| delivery.ack())).await?;
    Ok(came)
}

/// How long after the fault each had got through to every shard: an old client, a new one, and a waiting consumer.
async fn lose(cluster: &Cluster, victim: usize, signal: Signal) -> Result<[Duration; 3]> {
    let client = cluster.client().await?;
    let mut consumer = cluster.client_at(victim).await?.consume("awaited").await?;
    push_everywhere(&client, "awaited").await?;
    take_all(&mut consumer).await?;

    cluster.signal(victim, signal);
    let started = Instant::now();
    let old = async { push_everywhere(&client, "awaited").await.map(|()| started.elapsed()) };
    let new = async {
        let client = fabriq_client::connect(&cluster.url_of((0..3).map(|offset| (victim + offset) % 3))).await?;
        push_everywhere(&client, "steady").await.map(|()| started.elapsed())
    };
    let (old, new, came) = tokio::try_join!(old, new, take_all(&mut consumer))?;
    Ok([old, new, came - started])
}

pub async fn run(report: &mut Report) -> Result<()> {
    let mut cluster = Cluster::start(3).await?;
    let client = cluster.client().await?;
    client.create_queue("steady").await?;
    client.create_queue("awaited").await?;
    let victims = report.amount(3).min(3) as usize;
    for (fault, signal) in [("killed", Signal::KILL), ("frozen", Signal::STOP)] {
        let mut rounds = Vec::new();
        for victim in 0..victims {
            rounds.push(lose(&cluster, victim, signal).await?);
            cluster.kill(victim);
            cluster.run(victim)?;
            cluster.settle().await?;
        }
        let figures = [
            ("pushes to every shard resume", 0.5),
            ("a new client has pushed to every shard", 1.0),
            ("a consumer that waited there has them all", 1.0),
        ];
        for (at, (what, target)) in figures.into_iter().enumerate() {
            let worst = rounds.iter().map(|round| round[at]).max().unwrap_or_default();
            report.figure(&format!("node {fault}: {what}, worst"), worst.as_secs_f64(), "s", Target::Under(target));
        }
    }
    let pushed = (2 * victims * KEYS) as u64;
    let stored = client.queue_stats("steady").await?.ready;
    let awaited = client.queue_stats("awaited").await?.pushed;
    anyhow::ensure!(stored == pushed, "{pushed} messages were confirmed and {stored} are stored");
    anyhow::ensure!(awaited == 2 * pushed, "{} messages were confirmed and {awaited} were stored", 2 * pushed);
    Ok(())
}
