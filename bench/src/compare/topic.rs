//! Runs a workload against a retained topic, which a group reads and commits.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fabriq_client::{Client, ReadOptions, TopicOptions};
use futures_util::future::try_join_all;

use super::native::send;
use crate::load::{Load, Outcome, Run};

const COMMIT_EVERY: Duration = Duration::from_millis(100);

async fn consume(client: &Client, topic: &str, run: &Run) -> Result<()> {
    let mut reader = client.read(topic, ReadOptions::new().group(topic)).await?;
    let mut committed_at = Instant::now();
    loop {
        let records = reader.next().await?.context("the reader has ended")?;
        for record in &records {
            ensure!(record.body().len() == run.load.body_bytes, "a body came back with another length");
            run.receive(record.body())?;
        }
        run.finish(records.len() as u64);
        if committed_at.elapsed() >= COMMIT_EVERY {
            reader.commit().await?;
            committed_at = Instant::now();
        }
    }
}

pub async fn drive(url: &str, load: Load) -> Result<Outcome> {
    let topic = format!("fabriq-bench-{}", fastrand::u64(..));
    let client = fabriq_client::connect(url).await?;
    client.create_topic_with(&topic, TopicOptions::new()).await?;
    // Asking every partition makes the connections before the clock starts, as the peers' drivers do.
    let connect = async || {
        let client = fabriq_client::connect(url).await?;
        client.partitions(&topic).await.map(|_| client)
    };
    let consumer = connect().await?;
    let senders = try_join_all((0..load.clients).map(|_| connect())).await?;
    let run = Run::new(load);
    run.play(send(&client, &senders, &topic, &run), consume(&consumer, &topic, &run)).await?;
    let outcome = run.outcome()?;
    let stored: u64 = client.partitions(&topic).await?.iter().map(|partition| partition.end).sum();
    ensure!([stored, outcome.repeated] == [outcome.messages, 0], "{} were read, and {stored} stored", outcome.messages);
    client.delete_topic(&topic).await?;
    try_join_all(senders.iter().chain([&client, &consumer]).map(Client::close)).await?;
    Ok(outcome)
}
