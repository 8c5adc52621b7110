//! What a search through ten million messages costs other traffic, and what a lookup by id costs.

use std::time::Instant;

use anyhow::{Result, ensure};
use fabriq_client::{Client, MessageFilter};
use fabriq_launcher::Cluster;

use crate::{
    flow::{self, plain},
    report::{Report, Target, median},
    throughput::ROUNDS,
};

const QUEUE: &str = "haystack";

/// Reads every message, since none has the header.
async fn search(client: &Client) -> Result<()> {
    let filter = MessageFilter::new().header("order", "17");
    let mut from = None;
    loop {
        let page = client.list_messages(QUEUE, &filter, from.as_deref(), 1000).await?;
        ensure!(page.messages.is_empty(), "a search found a message that does not pass its filter");
        from = page.next;
        if from.is_none() {
            return Ok(());
        }
    }
}

async fn search_on(client: &Client) -> anyhow::Error {
    loop {
        if let Err(error) = search(client).await {
            return error;
        }
    }
}

pub async fn run(report: &mut Report) -> Result<()> {
    let cluster = Cluster::start(3).await?;
    let client = cluster.client().await?;
    let searcher = cluster.client().await?;
    client.create_queue(QUEUE).await?;
    flow::fill(&client, QUEUE, report.amount(10_000_000), None, plain).await?;
    let last = client.push(QUEUE, "needle").await?;

    let began = Instant::now();
    search(&searcher).await?;
    report.figure("a search through ten million, on an idle cluster", began.elapsed().as_secs_f64(), "s", Target::None);
    let began = Instant::now();
    ensure!(searcher.get_message(QUEUE, last).await?.body() == b"needle", "an id led to another message");
    report.figure("one of them by its id", began.elapsed().as_secs_f64() * 1000.0, "ms", Target::None);

    let total = report.amount(1_000_000);
    let mut ratios = Vec::new();
    for _ in 0..ROUNDS {
        let alone = flow::rate(&cluster, &client, total, plain).await?;
        let beside = tokio::select! {
            rate = flow::rate(&cluster, &client, total, plain) => rate?,
            error = search_on(&searcher) => return Err(error),
        };
        ratios.push(beside.per_second / alone.per_second);
    }
    report.figure("another queue's rate during a search, over its own", median(ratios), "x", Target::AtLeast(0.9));
    Ok(())
}
