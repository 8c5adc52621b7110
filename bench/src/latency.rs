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

/// Turns at a fixed rate, which begin now.
pub struct Schedule {
    start: Instant,
    interval: Duration,
    turns: mpsc::UnboundedReceiver<u64>,
}

impl Schedule {
    pub fn new(interval: Duration, total: u64) -> Self {
        let (due, turns) = mpsc::unbounded_channel();
        let schedule = Self { start: Instant::now(), interval, turns };
        let due_at = schedule.due_at();
        // A thread, since tokio's timers round up to a millisecond.
        std::thread::spawn(move || {
            (0..total).try_for_each(|number| {
                std::thread::sleep(due_at(number).saturating_duration_since(Instant::now()));
                due.send(number)
            })
        });
        schedule
    }

    pub fn due_at(&self) -> impl Fn(u64) -> Instant + use<> {
        let Self { start, interval, .. } = *self;
        move |number| start + interval * number as u32
    }

    pub async fn next(&mut self) -> Option<u64> {
        self.turns.recv().await
    }
}

/// Returns each message's latency in milliseconds. Time counts from when a push was due, so a stall hides nothing.
pub async fn measure(
    producer: &Client,
    consumer: &Client,
    queue: &str,
    interval: Duration,
    total: u64,
) -> Result<Vec<f64>> {
    let mut schedule = Schedule::new(interval, total);
    let due_at = schedule.due_at();
    let pushing = async {
        let mut producer = producer.producer(queue);
        let mut rng = fastrand::Rng::with_seed(1);
        while let Some(number) = schedule.next().await {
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
        let producer = cluster.client().await?;
        let consumer = cluster.client().await?;
        let interval = Duration::from_millis(1);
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
