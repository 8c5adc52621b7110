//! What keys and ack-and-push cost, and whether a busy queue delays a quiet one.

use std::time::Duration;

use anyhow::Result;
use fabriq_client::{Client, Delivery, Message};
use fabriq_launcher::Cluster;

use crate::{
    flow::{self, ack, plain},
    latency,
    report::{Report, Target, median, quantile},
    throughput::ROUNDS,
};

/// The rate of one stage that moves each message from one queue to another.
async fn stage_rate(cluster: &Cluster, client: &Client, total: u64, in_one_step: bool) -> Result<f64> {
    flow::fill(client, "in", total, None, plain).await?;
    let mut producer = client.producer("out");
    let stage = async {
        // The separate form does not even wait for a push before its ack, which a correct program would have to.
        let step = async |delivery: Delivery| {
            let output = Message::new(delivery.body());
            if in_one_step {
                return Ok(Some(delivery.ack_and_push([("out", output)])));
            }
            producer.send(output).await?;
            ack(delivery).await
        };
        flow::drain(client, "in", total, None, step).await?.check()?;
        Ok(producer.flush().await?)
    };
    let rate = flow::timed(cluster, total, stage).await?;
    flow::drain(client, "out", total, None, ack).await?.check()?;
    Ok(rate.per_second)
}

pub async fn run(report: &mut Report) -> Result<()> {
    let cluster = Cluster::start(3).await?;
    let total = report.amount(500_000);
    let client = cluster.client().await?;
    for queue in ["in", "out", "quiet"] {
        client.create_queue(queue).await?;
    }
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push([
            flow::rate(&cluster, &client, total, plain).await?.per_second,
            flow::rate(&cluster, &client, total, |message, number| message.key((number % 10_000).to_string()))
                .await?
                .per_second,
            flow::rate(&cluster, &client, total, |message, _| message.key(fastrand::u32(..10_000).to_string()))
                .await?
                .per_second,
            stage_rate(&cluster, &client, total, false).await?,
            stage_rate(&cluster, &client, total, true).await?,
        ]);
    }
    let [unkeyed, keyed, shuffled, separate, together] =
        [0, 1, 2, 3, 4].map(|kind| median(rounds.iter().map(|round| round[kind])));
    report.figure("3 nodes, plain", unkeyed, "msg/s", Target::None);
    report.figure("3 nodes, over 10,000 keys", keyed, "msg/s", Target::None);
    report.figure("keyed over plain", keyed / unkeyed, "x", Target::AtLeast(0.6));
    report.figure("the same with the keys in random order", shuffled / unkeyed, "x", Target::None);
    report.figure("a stage with a separate push and ack", separate, "msg/s", Target::None);
    report.figure("a stage with ack_and_push", together, "msg/s", Target::None);
    report.figure("ack_and_push over separate", together / separate, "x", Target::AtLeast(1.0));

    let quiet = cluster.client().await?;
    // On a thread of its own, so that the quiet queue waits for the nodes and not for the load generator.
    let url = cluster.url();
    let (running, mut stopped) = tokio::sync::oneshot::channel::<()>();
    let saturate = async move {
        let client = fabriq_client::connect(&url).await?;
        while stopped.try_recv() == Err(tokio::sync::oneshot::error::TryRecvError::Empty) {
            flow::through(&client, "flow", total, plain).await?.check()?;
        }
        anyhow::Ok(())
    };
    let busy = tokio::task::spawn_blocking(|| {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(saturate)
    });
    let latencies = latency::measure(&quiet, &quiet, "quiet", Duration::from_millis(10), report.amount(500)).await;
    drop(running);
    let mut latencies = busy.await?.and(latencies)?;
    report.figure("a quiet queue beside a saturating one, p50", quantile(&mut latencies, 0.5), "ms", Target::None);
    report.figure("a quiet queue beside a saturating one, p99", quantile(&mut latencies, 0.99), "ms", Target::None);
    Ok(())
}
