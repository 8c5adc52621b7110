//! Links that are slow, and links that are cut.

use fabriq_client::ConsumeOptions;
use fabriq_sim::{Host, eventually};
use tokio::time::{Instant, sleep};

use crate::*;

async fn slow_client(sim: &Sim, bits_per_second: u64) -> Client {
    let (client, host) = sim.client_at(&sim.nodes(), ConnectOptions::new()).await;
    sim.set_bandwidth(host, bits_per_second);
    client
}

#[test]
fn a_worker_behind_a_slow_link_gets_each_message_once_at_the_links_speed() {
    for (count, bytes, rate) in [(200, 100_000, 5_000_000), (1, 1_000_000, 1_000_000), (12, 1_000_000, 1_000_000)] {
        with_queue(QueueOptions::new().max_attempts(3).dead_letter("dead").lease(secs(3)), async |sim, client| {
            push_all(&client, "q", (0..count).map(|_| Message::new(vec![0; bytes]))).await;
            let worker = slow_client(&sim, rate).await;
            let started = Instant::now();
            let mut consumer = worker.consume_with("q", ConsumeOptions::new().prefetch(200)).await.unwrap();
            let mut acks = Vec::new();
            for _ in 0..count {
                let delivery = consumer.receive().await.unwrap().unwrap();
                assert_eq!(delivery.attempt(), 1);
                acks.push(delivery.ack());
            }
            for ack in acks {
                ack.await.unwrap();
            }
            let least = Duration::from_secs_f64((count * bytes * 8) as f64 / rate as f64);
            assert!(started.elapsed() < least.mul_f64(1.2), "{:?} against {least:?}", started.elapsed());
            assert_eq!(client.queue_stats("q").await.unwrap().acked, count as u64);
        });
    }
}

#[test]
fn a_producer_behind_a_slow_link_slows_down_and_sends_nothing_twice() {
    for rate in [5_000_000, 500_000] {
        with_queue(QueueOptions::new(), async |sim, client| {
            let producer = slow_client(&sim, rate).await;
            let started = Instant::now();
            push_all(&producer, "q", (0..50_000).map(|_| Message::new(vec![0; 200]))).await;
            let least = Duration::from_secs_f64(50_000.0 * 204.0 * 8.0 / rate as f64);
            assert!(started.elapsed() < least.mul_f64(1.2), "{:?} against {least:?}", started.elapsed());
            assert_eq!(client.queue_stats("q").await.unwrap().ready, 50_000);
        });
    }
}

#[test]
fn a_node_behind_a_slow_link_gets_its_copies_at_about_the_links_speed() {
    simulate(1, Setup::nodes(2), async |sim| {
        let client = sim.client().await;
        client.create_queue("q").await.unwrap();
        push_all(&client, "q", (0..100).map(|key| Message::new(vec![0; 100_000]).key(key.to_string()))).await;
        sleep(secs(5)).await;
        sim.set_bandwidth(Host::Node(2), 2_000_000);
        let started = Instant::now();
        sim.add_node("").await;
        sim.settle().await;
        assert!((secs(15)..secs(60)).contains(&started.elapsed()), "{:?} against 40 s", started.elapsed());
    });
}

#[test]
fn a_cluster_serves_on_over_a_cut_link_and_names_it() {
    for cuts in [&[(0, 1)][..], &[(1, 0)], &[(0, 2), (2, 0)], &[(1, 2), (2, 1)]] {
        with_queue(QueueOptions::new(), async |sim, _| {
            cuts.iter().for_each(|&(from, to)| sim.cut(Host::Node(from), Host::Node(to)));
            sleep(secs(3)).await;
            for node in sim.nodes() {
                let client = client_at(&sim, node).await;
                let queue = format!("at-{node}");
                let started = Instant::now();
                client.create_queue(&queue).await.unwrap();
                assert!(client.pop(&queue).await.unwrap().is_none());
                spread(&client, &queue, 8).await;
                assert_eq!(drain(&client, &queue).await.len(), 8);
                assert!(started.elapsed() < secs(1), "{:?}", started.elapsed());

                let status = client.cluster_status().await.unwrap();
                let [(one, other)] = &status.cut_links[..] else { panic!("{:?}", status.cut_links) };
                let named = [sim.machine_of(one), sim.machine_of(other)];
                assert!(named.contains(&cuts[0].0) && named.contains(&cuts[0].1) && !status.is_healthy());
            }
            sim.mend_network();
            let client = sim.client().await;
            eventually("it is healthy", secs(2), async || client.cluster_status().await.unwrap().is_healthy()).await;
        });
    }
}

#[test]
fn the_promises_hold_over_a_cut_link() {
    under_load(Setup::nodes(3), async |sim| {
        sim.cut(Host::Node(0), Host::Node(1));
        sleep(secs(10)).await;
        sim.mend_network();
    });
}
