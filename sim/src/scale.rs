//! How pops and traffic behave as a cluster grows.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use fabriq_client::ConnectOptions;
use tokio::time::sleep;

use crate::{
    sim::{eventually, simulate},
    world::Setup,
};

const CONSUMERS: usize = 8;

#[derive(Debug, Default, Clone)]
pub struct Cost {
    /// The share of messages that were found at each number of hops.
    pub hops: [f64; 4],
    /// The share that were found only after a sweep.
    pub swept: f64,
    /// Messages between nodes for each message delivered.
    pub routing: f64,
    pub replication: f64,
    /// Messages between nodes for each node and second.
    pub background: f64,
}

#[derive(Debug, Clone, Copy)]
pub enum Load {
    /// 10,000 messages a second in batches of 100, to eight streaming consumers.
    Busy,
    /// A message every 200 ms, to the same consumers.
    NearlyEmpty,
    /// A message every 200 ms, each taken by one pop from the next node in turn.
    LonePops,
}

pub fn measure(nodes: usize, load: Load) -> Cost {
    simulate(1, Setup { shards: 32, ..Setup::nodes(nodes) }, async |sim| {
        let producer = sim.client().await;
        producer.create_queue("q").await.expect("the cluster is healthy");
        let found = Arc::new(Mutex::new(Vec::new()));
        let record = {
            let found = found.clone();
            move |delivery: fabriq_client::Delivery| {
                found.lock().expect("nothing panics").push((delivery.hops(), delivery.swept()));
                drop(delivery.ack());
            }
        };
        let at = async |node: usize| sim.client_at(&[node % nodes], ConnectOptions::new()).await.0;
        for number in (0..CONSUMERS).filter(|_| !matches!(load, Load::LonePops)) {
            let mut consumer = at(number * nodes.div_ceil(CONSUMERS)).await.consume("q").await.expect("it exists");
            let record = record.clone();
            tokio::spawn(async move {
                while let Ok(Some(delivery)) = consumer.receive().await {
                    record(delivery);
                }
            });
        }
        sleep(Duration::from_secs(1)).await;
        let (rounds, batch, pause) = if matches!(load, Load::Busy) { (200, 100, 10) } else { (64, 1, 200) };
        let before = sim.traffic();
        let started = tokio::time::Instant::now();
        let mut producer = producer.producer("q");
        for round in 0..rounds {
            for _ in 0..batch {
                producer.send("message").await.expect("the cluster is healthy");
            }
            sleep(Duration::from_millis(pause)).await;
            if matches!(load, Load::LonePops) {
                record(
                    at(round).await.pop("q").await.expect("the cluster is healthy").expect("there is no false empty"),
                );
            }
        }
        let total = rounds * batch;
        eventually("all arrive", Duration::from_secs(10), async || {
            found.lock().expect("nothing panics").len() == total
        })
        .await;
        let after = sim.traffic();
        let found = found.lock().expect("nothing panics");
        let share = |wanted: &dyn Fn(&(u8, bool)) -> bool| {
            found.iter().filter(|found| wanted(found)).count() as f64 / total as f64
        };
        Cost {
            hops: [0, 1, 2, 3].map(|hops| share(&|found| found.0 == hops)),
            swept: share(&|found| found.1),
            routing: (after.routing - before.routing) as f64 / total as f64,
            replication: (after.replication - before.replication) as f64 / total as f64,
            background: (after.background - before.background) as f64 / nodes as f64 / started.elapsed().as_secs_f64(),
        }
    })
}
