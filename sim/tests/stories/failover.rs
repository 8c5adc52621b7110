//! How soon a cluster goes on after it loses a node, a worker or a shard, and how little it says while all is well.

use fabriq_sim::{Weather, eventually};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use crate::*;

const WIDE: usize = 32;

fn elections(sim: &Sim) -> u64 {
    sim.nodes().into_iter().map(|node| sim.counters(node).elections).sum()
}

fn has_logged(sim: &Sim, text: &str) -> bool {
    sim.nodes().into_iter().any(|node| sim.log(node).iter().any(|line| line.contains(text)))
}

/// Pushes under enough keys at once to reach every shard.
async fn push_everywhere(client: &Client) {
    let mut pushes = JoinSet::new();
    for key in 0..8 * WIDE {
        let client = client.clone();
        pushes.spawn(async move { client.push("q", Message::new("").key(key.to_string())).await.unwrap() });
    }
    pushes.join_all().await;
}

/// Runs a story for a kill and for a freeze of node 0, at several moments between two heartbeats.
fn with_each_loss(nodes: usize, story: impl AsyncFn(&Sim, &Client, &dyn Fn())) {
    for seed in 0..10 {
        simulate(seed, Setup { shards: WIDE as u16, ..Setup::nodes(nodes) }, async |sim| {
            let client = client_at(&sim, 0).await;
            client.create_queue("q").await.unwrap();
            sleep(secs(2) + millis(seed * 11)).await;
            story(&sim, &client, &|| if seed % 2 == 0 { sim.kill(0) } else { sim.pause(0, secs(30)) }).await;
        });
    }
}

#[test]
fn pushes_to_every_shard_resume_within_half_a_second() {
    for nodes in [3, 5] {
        with_each_loss(nodes, async |sim, client, lose| {
            push_everywhere(client).await;
            lose();
            let lost_at = Instant::now();
            push_everywhere(client).await;
            assert!(lost_at.elapsed() < millis(500), "{:?}", lost_at.elapsed());
            sleep(millis(200)).await;
            assert!(has_logged(sim, "since node node-0:7400 stopped answering"));
        });
    }
}

#[test]
fn a_consumer_whose_home_is_lost_resumes_within_a_second() {
    with_each_loss(3, async |sim, client, lose| {
        let mut consumer = client_at(sim, 0).await.consume("q").await.unwrap();
        sleep(secs(1)).await;
        lose();
        let lost_at = Instant::now();
        client.push("q", "x").await.unwrap();
        consumer.receive().await.unwrap().unwrap();
        assert!(lost_at.elapsed() < secs(1), "{:?}", lost_at.elapsed());
    });
}

#[test]
fn a_long_round_trip_and_starved_threads_cause_no_election() {
    under_load(Setup::nodes(3), async |sim| {
        let before = elections(sim);
        sim.set_weather(Weather { latency_ms: 10, stragglers: 0.2, delay_ms: 100, ..Weather::default() });
        sim.nodes().into_iter().for_each(|node| sim.set_wake_time(node, 20));
        sleep(secs(15)).await;
        assert_eq!(elections(sim), before);
        sim.mend_network();
    });
}

#[test]
fn an_idle_cluster_says_the_same_however_many_shards_it_has() {
    let messages = [4, 256].map(|shards| {
        simulate(1, Setup { shards, ..Setup::nodes(3) }, async |sim| {
            sleep(secs(5)).await;
            let before = sim.traffic().background;
            sleep(secs(10)).await;
            sim.traffic().background - before
        })
    });
    // Ten heartbeats a second, each way between each pair.
    assert_eq!(messages, [600; 2]);
}

#[test]
fn a_shard_without_a_leader_holds_up_only_its_own_messages() {
    (0..12).for_each(|seed| {
        simulate(seed, Setup { shards: WIDE as u16, ..Setup::nodes(5) }, async |sim| {
            let client = client_at(&sim, 0).await;
            client.create_queue("q").await.unwrap();
            let mut consumer = client.consume("q").await.unwrap();
            sleep(secs(1)).await;
            [3, 4].into_iter().for_each(|node| sim.kill(node));
            sleep(secs(2)).await;
            let status = client.cluster_status().await.unwrap();
            assert!(status.shards.iter().any(|shard| shard.leader.is_none()));
            for _ in 0..100 {
                let started = Instant::now();
                client.push("q", "x").await.unwrap();
                consumer.receive().await.unwrap().unwrap().ack().await.unwrap();
                assert!(started.elapsed() < millis(100), "{:?}", started.elapsed());
                assert_eq!(sim.counters(0).open_pops, 1);
                sleep(millis(100)).await;
            }
        })
    });
}

#[test]
fn other_nodes_take_over_from_a_worker_that_hangs() {
    simulate(1, Setup { shards: WIDE as u16, workers: (2, 2), ..Setup::nodes(3) }, async |sim| {
        let client = sim.client().await;
        client.create_queue("q").await.unwrap();
        sim.hang_worker(0, secs(100));
        let hung_at = Instant::now();
        push_everywhere(&client).await;
        assert!(hung_at.elapsed() < secs(8) && has_logged(&sim, "worker 0 has not answered"));
    });
}

#[test]
fn what_a_stalled_disk_or_a_hung_worker_last_knew_fills_no_queue_and_holds_up_no_pop() {
    let faults: [fn(&Sim, u64); 2] =
        [|sim, seconds| sim.hang_worker(0, secs(seconds)), |sim, seconds| sim.set_sync_time(0, seconds * 1_000_000)];
    for (fault, home) in faults.into_iter().flat_map(|fault| [(fault, 0), (fault, 1)]) {
        simulate(1, Setup { shards: WIDE as u16, workers: (2, 2), ..Setup::nodes(3) }, async |sim| {
            let client = client_at(&sim, home).await;
            let keyed = || (0..200).map(|key| Message::new("").key(key.to_string()));
            client.create_queue_with("q", QueueOptions::new().max_messages(200)).await.unwrap();
            client.create_queue("other").await.unwrap();
            push_all(&client, "q", keyed()).await;
            fault(&sim, 60);
            push_all(&client, "other", keyed()).await;
            sleep(secs(2)).await;
            let status = client.cluster_status().await.unwrap();
            assert!(status.nodes.iter().all(|node| node.disk_stalled == (sim.machine_of(&node.id) == 0)));

            let started = Instant::now();
            assert_eq!(drain(&client, "q").await.len(), 200);
            push_all(&client, "q", keyed()).await;
            assert!(started.elapsed() < secs(3), "{:?}", started.elapsed());
        });
    }
}

#[test]
fn reads_that_the_disk_holds_up_delay_no_push_and_one_that_fails_loses_nothing() {
    let tuning = fabriq_core::Tuning { cache_bytes: 0, ..Default::default() };
    simulate(1, Setup { tuning, workers: (1, 1), ..Setup::nodes(3) }, async |sim| {
        let client = client_at(&sim, 0).await;
        client.create_queue("q").await.unwrap();
        client.create_queue("other").await.unwrap();
        spread(&client, "q", 20).await;
        sleep(secs(3)).await;
        let before = elections(&sim);
        sim.set_read_time(0, 3000);
        let started = Instant::now();
        let (cold, pushed_after) = tokio::join!(take_one(&client, "q"), async {
            spread(&client, "other", 8).await;
            started.elapsed()
        });
        assert!(pushed_after < millis(100) && started.elapsed() > millis(100) && elections(&sim) == before);
        cold.release().await.unwrap();

        sim.set_read_failing(0, true);
        let bodies = take(&client, "q", 20).await.iter().map(|delivery| text(delivery)).collect();
        eventually("the node stops", secs(5), async || !sim.is_running(0)).await;
        assert!(numbers(bodies).into_iter().eq(0..20));
    });
}

/// A cluster whose table has these rows, and none of them in memory.
async fn table_on_the_disk(sim: &Sim, keys: &[String]) -> fabriq_client::Table {
    let table = sim.client().await.create_table("t", "test").await.unwrap();
    for key in keys {
        table.write(fabriq_client::RowWrite::put(key, key.as_bytes())).await.unwrap();
    }
    sleep(secs(3)).await;
    restart_all(sim).await;
    sim.settle().await;
    sim.nodes().into_iter().for_each(|node| sim.disk(node).set_cache_hits(0));
    table
}

#[test]
fn a_lease_does_not_expire_while_its_renewal_waits_behind_rows() {
    simulate(1, Setup { workers: (1, 1), ..Setup::nodes(1) }, async |sim| {
        let keys: Vec<String> = (0..40).map(|key| key.to_string()).collect();
        let table = table_on_the_disk(&sim, &keys).await;
        let client = sim.client().await;
        client.create_queue_with("q", QueueOptions::new().lease(secs(2))).await.unwrap();
        spread(&client, "q", 8).await;
        let held = take(&client, "q", 8).await;
        sleep(secs(3)).await;
        sim.set_row_read_time(0, 3000);
        for key in &keys {
            table.get(key).await.unwrap();
        }
        sim.set_row_read_time(0, 0);
        for delivery in held {
            delivery.ack().await.unwrap();
        }
    });
}

#[test]
fn a_shard_that_waits_for_rows_holds_up_no_other_on_its_thread() {
    simulate(1, Setup { workers: (1, 1), ..Setup::nodes(1) }, async |sim| {
        let shard_of = |key: &String| fabriq_protocol::ring::shard_of(fabriq_protocol::ring::hash(key.as_bytes()), 4);
        let keys: Vec<String> = (0..40).map(|key| key.to_string()).collect();
        let table = table_on_the_disk(&sim, &keys).await;
        let (cold, warm): (Vec<&String>, Vec<&String>) = keys.iter().partition(|key| shard_of(key) == 0);
        let read = async |keys: &[&String]| {
            let started = Instant::now();
            for key in keys {
                assert_eq!(table.get(key).await.unwrap().unwrap().value(), key.as_bytes());
            }
            started.elapsed()
        };
        read(&warm).await;
        sleep(secs(3)).await;
        sim.set_row_read_time(0, 3000);
        let (cold_took, warm_took) = tokio::join!(read(&cold), read(&warm));
        assert!(cold_took > secs(3) && warm_took < millis(300), "{cold_took:?} and {warm_took:?}");
    });
}

#[test]
fn others_take_over_from_a_node_whose_reads_of_rows_hang() {
    for workers in [1, 2] {
        simulate(1, Setup { workers: (workers, workers), ..Setup::nodes(3) }, async |sim| {
            let keys: Vec<String> = (0..16).map(|key| key.to_string()).collect();
            let table = table_on_the_disk(&sim, &keys).await;
            sim.set_row_read_time(0, 1_000_000_000);
            for key in &keys {
                assert_eq!(table.get(key).await.unwrap().unwrap().value(), key.as_bytes());
            }
            let status = sim.client().await.cluster_status().await.unwrap();
            assert_eq!(status.nodes.iter().filter(|node| node.disk_stalled).count(), 1);
        });
    }
}

#[test]
fn followers_that_wait_for_rows_do_not_depose_their_leader() {
    simulate(1, Setup::nodes(3), async |sim| {
        let keys: Vec<String> = (0..16).map(|key| key.to_string()).collect();
        let table = table_on_the_disk(&sim, &keys).await;
        let before = elections(&sim);
        for node in 1..3 {
            sim.disk(node).set_cache_hits(0);
            sim.set_row_read_time(node, 1800);
        }
        for key in &keys {
            table.write(fabriq_client::RowWrite::put(key, &b"new"[..])).await.unwrap();
        }
        assert_eq!(elections(&sim), before);
    });
}

#[test]
fn rows_that_a_shard_waits_for_cause_no_election_and_one_that_fails_loses_nothing() {
    simulate(1, Setup { workers: (1, 1), ..Setup::nodes(3) }, async |sim| {
        let table = sim.client().await.create_table("t", "test").await.unwrap();
        let keys = || (0..24).map(|key| key.to_string());
        for key in keys() {
            table.write(fabriq_client::RowWrite::put(&key, key.as_bytes())).await.unwrap();
        }
        sleep(secs(3)).await;
        let read_from_the_disk = async |harm: &dyn Fn()| {
            restart_all(&sim).await;
            sim.settle().await;
            let before = elections(&sim);
            let started = Instant::now();
            (0..3).for_each(|node| sim.disk(node).set_cache_hits(0));
            harm();
            for key in keys() {
                assert_eq!(table.get(&key).await.unwrap().unwrap().value(), key.as_bytes());
            }
            (started.elapsed(), before)
        };

        let (took, before) = read_from_the_disk(&|| (0..3).for_each(|node| sim.set_row_read_time(node, 2000))).await;
        assert!(took > secs(2) && elections(&sim) == before, "{took:?}");
        (0..3).for_each(|node| sim.set_row_read_time(node, 0));
        read_from_the_disk(&|| sim.set_read_failing(0, true)).await;
        assert!(!sim.is_running(0));
    });
}

#[cfg(debug_assertions)]
#[test]
fn a_shard_that_panics_stops_and_is_named_while_the_others_serve() {
    use fabriq_core::planted::{Bug, PLANTED};
    simulate(1, Setup::nodes(3), async |sim| {
        let client = sim.client_at(&sim.nodes(), ConnectOptions::new().timeout(secs(5))).await.0;
        client.create_queue("q").await.unwrap();
        let mut consumer = client.consume("q").await.unwrap();
        PLANTED.set(Some(Bug::PanicInApply));
        let mut errors = Vec::new();
        for key in 0..12 {
            match client.push("q", Message::new("").key(key.to_string())).await {
                Ok(id) => assert_eq!(consumer.receive().await.unwrap().unwrap().id(), id),
                Err(error) => errors.push(error.to_string()),
            }
        }
        assert!((1..12).contains(&errors.len()), "{errors:?}");
        assert!(errors.iter().all(|error| error.contains("shard 0 has stopped")), "{errors:?}");
        let status = client.cluster_status().await.unwrap();
        assert!(!status.is_healthy() && status.nodes.iter().all(|node| node.alive));
        assert!(status.shards.iter().map(|shard| shard.stopped.is_empty()).eq([false, true, true, true]));
        assert!(has_logged(&sim, "cannot be applied: a planted bug"));

        PLANTED.set(None);
        restart_all(&sim).await;
    });
}

#[cfg(debug_assertions)]
#[test]
fn a_catalog_that_panics_stops_and_is_named_while_messages_flow() {
    use fabriq_core::planted::{Bug, PLANTED};
    simulate(1, Setup::nodes(3), async |sim| {
        let client = sim.client_at(&sim.nodes(), ConnectOptions::new().timeout(secs(5))).await.0;
        client.create_queue("q").await.unwrap();
        PLANTED.set(Some(Bug::PanicInCatalog));
        client.delete_queue("q").await.unwrap_err();
        let error = client.create_queue("other").await.unwrap_err().to_string();
        assert!(error.contains("the catalog has stopped"), "{error}");
        assert!(!client.cluster_status().await.unwrap().catalog.stopped.is_empty());
        spread(&client, "q", 8).await;
        assert_eq!(drain(&client, "q").await.len(), 8);

        PLANTED.set(None);
        restart_all(&sim).await;
        client.create_queue("other").await.unwrap();
    });
}
