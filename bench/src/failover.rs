//! How long pushes stop when a node is killed or frozen.

use std::time::{Duration, Instant};

use anyhow::Result;
use fabriq_client::Message;
use fabriq_launcher::{Cluster, Signal};
use futures_util::future::try_join_all;

use crate::report::{Report, Target};

/// Enough keys to reach every shard, so that the slowest election is the one measured.
const KEYS: usize = 256;

pub async fn run(report: &mut Report) -> Result<()> {
    let mut cluster = Cluster::start(3).await?;
    let (client, mut pushed) = (cluster.client().await?, 0);
    client.create_queue("steady").await?;
    for (fault, signal) in [("killed", Signal::KILL), ("frozen", Signal::STOP)] {
        let (mut resumed, mut newcomer) = (Duration::ZERO, Duration::ZERO);
        for victim in 0..report.amount(3).min(3) as usize {
            let push_everywhere = async |client: &fabriq_client::Client| {
                try_join_all((0..KEYS).map(|key| client.push("steady", Message::new("x").key(key.to_string())))).await
            };
            push_everywhere(&client).await?;
            cluster.signal(victim, signal);
            let started = Instant::now();
            let old = async { anyhow::Ok(push_everywhere(&client).await.map(|_| started.elapsed())?) };
            let new = async {
                let client =
                    fabriq_client::connect(&cluster.url_of((0..3).map(|offset| (victim + offset) % 3))).await?;
                anyhow::Ok(push_everywhere(&client).await.map(|_| started.elapsed())?)
            };
            let (old, new) = tokio::try_join!(old, new)?;
            (resumed, newcomer, pushed) = (resumed.max(old), newcomer.max(new), pushed + 3 * KEYS as u64);
            cluster.kill(victim);
            cluster.run(victim)?;
            cluster.settle().await?;
        }
        report.figure(
            &format!("node {fault}: pushes to every shard resume, worst"),
            resumed.as_secs_f64(),
            "s",
            Target::Under(2.0),
        );
        report.figure(
            &format!("node {fault}: a new client has pushed to every shard, worst"),
            newcomer.as_secs_f64(),
            "s",
            Target::Under(3.0),
        );
    }
    let stored = client.queue_stats("steady").await?.ready;
    anyhow::ensure!(stored == pushed, "{pushed} messages were confirmed and {stored} are stored");
    Ok(())
}
