//! From the moment a push is due to its delivery, at a fixed rate.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fabriq_client::Client;
use fabriq_launcher::Cluster;
use tokio::sync::mpsc;

use crate::{
    flow::{self, body, number_of},
    report::{Report, Target, quantile},
};

/// Returns each message's latency in milliseconds. Time counts from when a push was due, so a stall hides nothing.
pub async fn measure(
    producer: &Client,
    consumer: &Client,
    queue: &str,
    interval: Duration,
    total: u64,
) -> Result<Vec<f64>> {
    let (start, (due, mut dues)) = (Instant::now() + Duration::from_millis(200), mpsc::unbounded_channel());
    let due_at = move |number: u64| start + interval * number as u32;
    // A thread, since tokio's timers round up to a millisecond.
    std::thread::spawn(move || {
        (0..total).try_for_each(|number| {
            std::thread::sleep(due_at(number).saturating_duration_since(Instant::now()));
            due.send(number)
        })
    });
    let pushing = async {
        let (mut producer, mut rng) = (producer.producer(queue), fastrand::Rng::with_seed(1));
        while let Some(number) = dues.recv().await {
            producer.send(body(number, &mut rng)).await?;
        }
        producer.flush().await.context("a push failed")
    };
    let mut latencies = Vec::new();
    let popping = flow::drain(consumer, queue, total, None, async |delivery| {
        latencies.push(due_at(number_of(delivery.body())?).elapsed().as_secs_f64() * 1e3);
        flow::ack(delivery).await
    });
    tokio::try_join!(pushing, popping)?.1.check()?;
    Ok(latencies)
}

pub async fn run(report: &mut Report) -> Result<()> {
    for nodes in [1, 3] {
        let cluster = Cluster::start(nodes).await?;
        let (producer, consumer, interval) =
            (cluster.client().await?, cluster.client().await?, Duration::from_millis(1));
        producer.create_queue("paced").await?;
        measure(&producer, &consumer, "paced", interval, report.amount(1000)).await?;
        let mut latencies = measure(&producer, &consumer, "paced", interval, report.amount(10_000)).await?;
        for (name, share) in [("p50", 0.5), ("p99", 0.99)] {
            let name = format!("{nodes} node(s), push to delivery at 1,000 a second, {name}");
            report.figure(&name, quantile(&mut latencies, share), "ms", Target::None);
        }
    }
    Ok(())
}
