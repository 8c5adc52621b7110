//! Stories in simulated time, on the production core and client.

mod access;
mod backups;
mod broker;
mod checker;
mod cluster_faults;
mod failover;
mod features;
mod hostile_requests;
mod keys;
mod links;
mod load;
mod membership;
mod on_call;
mod pace;
mod queue_faults;
mod rates;
mod reads;
mod routing;
mod schedules;
mod storage;
mod tables;
mod topics;
mod workers;

use std::time::Duration;

use fabriq_client::{Client, ConnectOptions, Delivery, Message, PopOptions, QueueOptions};
use fabriq_sim::{Setup, Sim, simulate, workload::Workload};

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A story in which a client has made the queue `q` on three nodes.
fn with_queue(options: QueueOptions, story: impl AsyncFnOnce(Sim, Client)) {
    simulate(1, Setup::nodes(3), async |sim| {
        let client = sim.client().await;
        client.create_queue("dead").await.unwrap();
        client.create_queue_with("q", options).await.unwrap();
        story(sim, client).await;
    });
}

/// Runs faults against the workload with several seeds, and holds each history to the promises.
fn under_load(setup: Setup, faults: impl AsyncFn(&Sim)) {
    for seed in 0..4 {
        simulate(seed, setup, async |sim| {
            let clients = vec![sim.client().await, sim.client().await, sim.client().await];
            let workload = Workload::start(clients, sim.rng(), Duration::from_millis(100)).await.unwrap();
            tokio::time::sleep(secs(2)).await;
            faults(&sim).await;
            sim.settle().await;
            let history =
                workload.finish(secs(60)).await.unwrap_or_else(|violation| panic!("seed {seed}: {violation}"));
            assert!(history.received.len() > 100);
        });
    }
}

async fn client_at(sim: &Sim, node: usize) -> Client {
    sim.client_at(&[node], ConnectOptions::new()).await.0
}

async fn push_all(client: &Client, queue: &str, messages: impl IntoIterator<Item = Message>) {
    let mut producer = client.producer(queue);
    for message in messages {
        producer.send(message).await.unwrap();
    }
    producer.flush().await.unwrap();
}

/// Pushes batches of 16 KiB, which is large enough for them to take the shards in turn.
async fn spread(client: &Client, queue: &str, count: usize) {
    for number in 0..count {
        client.push(queue, Message::new(format!("{number:16384}"))).await.unwrap();
    }
}

fn numbered(count: usize) -> impl Iterator<Item = Message> {
    (0..count).map(|number| number.to_string().into())
}

fn text(message: &fabriq_client::StoredMessage) -> String {
    String::from_utf8(message.body().to_vec()).unwrap()
}

/// Pops until `count` messages are held.
async fn take(client: &Client, queue: &str, count: usize) -> Vec<Delivery> {
    let mut held = Vec::new();
    while held.len() < count {
        let options = PopOptions::new().max((count - held.len()).min(2000) as u32).wait(secs(60));
        let more = client.pop_with(queue, options).await.unwrap();
        assert!(!more.is_empty(), "{queue} gave {} of {count}", held.len());
        held.extend(more);
    }
    held
}

async fn take_one(client: &Client, queue: &str) -> Delivery {
    take(client, queue, 1).await.remove(0)
}

async fn ack_all(deliveries: impl IntoIterator<Item = Delivery>) {
    for ack in deliveries.into_iter().map(Delivery::ack).collect::<Vec<_>>() {
        ack.await.unwrap();
    }
}

/// Pops and acks until the queue has nothing ready, and returns the bodies in the order they came.
async fn drain(client: &Client, queue: &str) -> Vec<String> {
    let mut bodies = Vec::new();
    loop {
        let deliveries = client.pop_with(queue, PopOptions::new().max(2000)).await.unwrap();
        if deliveries.is_empty() {
            return bodies;
        }
        bodies.extend(deliveries.iter().map(|delivery| text(delivery)));
        ack_all(deliveries).await;
    }
}

fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn numbers(bodies: Vec<String>) -> Vec<usize> {
    let mut numbers: Vec<usize> = bodies.iter().map(|body| body.trim().parse().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

/// The machine that leads the shard of a message.
async fn leader_of(sim: &Sim, id: fabriq_client::MessageId) -> usize {
    let shard: usize = id.to_string().split('-').next().unwrap().parse().unwrap();
    sim.machine_of(sim.client().await.cluster_status().await.unwrap().shards[shard].leader.as_ref().unwrap())
}

async fn restart_all(sim: &Sim) {
    sim.nodes().into_iter().for_each(|node| sim.cut_power(node));
    sim.nodes().into_iter().for_each(|node| sim.restart(node));
    sim.settle().await;
}
