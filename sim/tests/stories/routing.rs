//! How pops find messages.

use std::time::Duration;

use fabriq_client::{ConsumeOptions, Message, QueueOptions};
use fabriq_sim::{
    Setup,
    scale::{self, Load},
    simulate,
};
use tokio::time::{Instant, sleep};

use crate::*;

#[test]
fn lone_pops_take_zero_to_three_hops() {
    let cost = scale::measure(8, Load::LonePops);
    assert!(cost.hops.iter().all(|share| *share > 0.0), "{cost:?}");
}

#[test]
fn a_busy_home_node_does_not_starve_a_message_elsewhere() {
    with_queue(QueueOptions::new(), async |sim, client| {
        let mut homes = Vec::new();
        for key in 0..20 {
            let id = client.push("dead", Message::new("").dedup_id(key.to_string())).await.unwrap();
            homes.push(leader_of(&sim, id).await);
        }
        let key_on = |node| homes.iter().position(|&home| home == node).unwrap().to_string();
        client.push("q", Message::new("far").key(key_on(1))).await.unwrap();
        let near = client_at(&sim, 0).await;
        let started = Instant::now();
        loop {
            client.push("q", Message::new("near").key(key_on(0))).await.unwrap();
            let delivery = take_one(&near, "q").await;
            if text(&delivery) == "far" {
                break;
            }
            assert!(delivery.hops() == 0 && started.elapsed() < secs(3));
            delivery.ack().await.unwrap();
        }
    });
}

#[test]
fn a_consumer_never_holds_more_than_its_prefetch() {
    with_queue(QueueOptions::new(), async |_, client| {
        let mut consumer = client.consume_with("q", ConsumeOptions::new().prefetch(7)).await.unwrap();
        for number in 0..100 {
            client.push("q", number.to_string()).await.unwrap();
        }
        for _ in 0..30 {
            sleep(Duration::from_millis(50)).await;
            assert!((5..=7).contains(&client.queue_stats("q").await.unwrap().leased));
            consumer.receive().await.unwrap().unwrap().ack().await.unwrap();
        }
        drop(consumer);
        assert!(
            take(&client, "q", 70).await.iter().all(|delivery| delivery.attempt() == 1),
            "its buffer went back unspent"
        );
    });
}

#[test]
fn waiting_consumers_send_nothing_between_nodes() {
    with_queue(QueueOptions::new(), async |sim, client| {
        let mut consumers = Vec::new();
        for _ in 0..50 {
            consumers.push(client.consume("q").await.unwrap());
        }
        sleep(secs(1)).await;
        let before = sim.traffic();
        sleep(secs(60)).await;
        assert_eq!((sim.traffic().routing, sim.traffic().replication), (before.routing, before.replication));
    });
}

#[test]
fn a_push_and_a_waiting_lease_commit_in_one_round() {
    simulate(1, Setup { shards: 1, ..Setup::nodes(1) }, async |sim| {
        let client = sim.client().await;
        client.create_queue("q").await.unwrap();
        let mut consumer = client.consume("q").await.unwrap();
        sim.set_sync_time(0, 200);
        for _ in 0..10 {
            client.push("q", "x").await.unwrap();
            let confirmed = Instant::now();
            let delivery = consumer.receive().await.unwrap().unwrap();
            assert_eq!(confirmed.elapsed(), Duration::ZERO);
            delivery.ack().await.unwrap();
        }
    });
}
