//! Runs a workload against fabriq, through its SDK.

use std::{cell::RefCell, collections::VecDeque};

use anyhow::{Context, Result, ensure};
use fabriq_client::{Client, Message, Settlement};
use futures_util::future::try_join_all;

use crate::load::{Load, Outcome, Run};

/// Each side lets the other and the connections run after this much.
const STEP_BYTES: usize = 200 << 10;

pub(super) async fn send(client: &Client, senders: &[Client], queue: &str, run: &Run) -> Result<()> {
    let Load { body_bytes, keys, .. } = run.load;
    let sender = async |client: &Client| {
        while let Some(time) = run.turn().await {
            client.push(queue, run.body(body_bytes, time, 0).1).await?;
        }
        anyhow::Ok(())
    };
    if !senders.is_empty() {
        return try_join_all(senders.iter().map(sender)).await.map(drop);
    }
    let mut producer = client.producer(queue);
    let mut keys = (0..keys).cycle();
    let step = STEP_BYTES.div_ceil(body_bytes) as u64;
    while let Some(time) = run.turn().await {
        let key = keys.next();
        let (number, body) = run.body(body_bytes, time, key.unwrap_or(0));
        producer.send(key.map(|key| key.to_string()).into_iter().fold(Message::new(body), Message::key)).await?;
        if number.is_multiple_of(step) {
            tokio::task::yield_now().await;
        }
    }
    Ok(producer.flush().await?)
}

async fn consume(client: &Client, queue: &str, run: &Run, acks: &RefCell<VecDeque<Settlement>>) -> Result<()> {
    let body_bytes = run.load.body_bytes;
    let mut consumer = client.consume(queue).await?;
    for count in 0usize.. {
        let delivery = consumer.receive().await?.context("the stream has ended")?;
        ensure!(delivery.body().len() == body_bytes, "a body came back with another length");
        run.receive(delivery.body())?;
        acks.borrow_mut().push_back(delivery.ack());
        run.finish(1);
        if count.is_multiple_of(STEP_BYTES.div_ceil(body_bytes)) {
            let finished = || acks.borrow_mut().pop_front_if(|ack| ack.is_finished());
            while let Some(ack) = finished() {
                ack.await?;
            }
            tokio::task::yield_now().await;
        }
    }
    Ok(())
}

pub async fn drive(url: &str, load: Load) -> Result<Outcome> {
    let client = fabriq_client::connect(url).await?;
    let queue = format!("fabriq-bench-{}", fastrand::u64(..));
    let acks = RefCell::default();
    client.create_queue(&queue).await?;
    // Each has connections and sessions of its own, so no two share a request, and the consumer's home may be any node.
    // Asking every shard makes those connections before the clock starts, as the peers' drivers do.
    let connect = async || {
        let client = fabriq_client::connect(url).await?;
        client.queue_stats(&queue).await.map(|_| client)
    };
    client.queue_stats(&queue).await?;
    let consumer = connect().await?;
    let mut senders = Vec::new();
    for _ in 0..load.clients {
        senders.push(connect().await?);
    }
    super::ethernet::limit_own_sockets()?;
    let run = Run::new(load);
    run.play(send(&client, &senders, &queue, &run), consume(&consumer, &queue, &run, &acks)).await?;
    for ack in acks.into_inner() {
        ack.await?;
    }
    let outcome = run.outcome()?;
    let stats = client.queue_stats(&queue).await?;
    ensure!(
        [stats.pushed, stats.acked] == [outcome.messages; 2],
        "{} were moved, and the queue says {stats:?}",
        outcome.messages
    );
    client.delete_queue(&queue).await?;
    try_join_all(senders.iter().chain([&client, &consumer]).map(Client::close)).await?;
    Ok(outcome)
}
