//! Growing, shrinking and catching up.

use std::time::Duration;

use fabriq_core::{Tuning, store::keys};
use fabriq_sim::{Host, Setup, Sim, eventually, simulate};
use tokio::time::{Instant, sleep};

use crate::*;

fn slow_snapshots(nodes: usize) -> Setup {
    let tuning = Tuning {
        log_bytes_max: 64 << 10,
        snapshot_bytes_per_second: 200 << 10,
        snapshot_chunk_bytes: 4 << 10,
        ..Tuning::default()
    };
    Setup { tuning, ..Setup::nodes(nodes) }
}

async fn remove(sim: &Sim, node: usize) {
    let client = sim.client().await;
    eventually("the removal is recorded", secs(60), async || client.remove_node(&sim.address(node)).await.is_ok())
        .await;
}

#[test]
fn moves_finish_though_nodes_are_killed_in_mid_snapshot() {
    under_load(slow_snapshots(3), async |sim| {
        let client = sim.client().await;
        client.create_queue("ballast").await.unwrap();
        spread(&client, "ballast", 75).await;
        let newcomer = sim.add_node("").await;
        let mut rng = sim.rng();
        remove(sim, 0).await;
        for _ in 0..12 {
            sleep(Duration::from_millis(rng.u64(200..1500))).await;
            let victim = if rng.bool() { newcomer } else { rng.usize(..3) };
            sim.cut_power(victim);
            sim.restart(victim);
        }
        eventually("the leaver is gone", secs(120), async || !sim.nodes().contains(&0)).await;
        assert_eq!(numbers(drain(&client, "ballast").await), Vec::from_iter(0..75));
    });
}

#[test]
fn nodes_are_added_and_removed_during_a_partition() {
    under_load(Setup::nodes(4), async |sim| {
        sim.isolate(Host::Node(1));
        sim.add_node("").await;
        remove(sim, 2).await;
        remove(sim, 1).await;
        sleep(secs(8)).await;
        sim.mend_network();
        eventually("both are gone", secs(60), async || sim.nodes() == [0, 3, 4]).await;
    });
}

#[test]
fn an_idle_client_outlives_the_only_node_that_it_was_given() {
    simulate(1, Setup::nodes(1), async |sim| {
        let idle = sim.client().await;
        idle.create_queue("q").await.unwrap();
        for _ in 0..3 {
            sim.add_node("").await;
        }
        sim.settle().await;
        remove(&sim, 0).await;
        eventually("it is gone", secs(60), async || !sim.nodes().contains(&0)).await;
        idle.push("q", "still here").await.unwrap();
    });
}

#[test]
fn a_dead_node_is_replaced() {
    under_load(Setup::nodes(3), async |sim| {
        sim.kill(0);
        sim.scrap(0);
        sim.add_node("").await;
        remove(sim, 0).await;
        assert!(sim.settle().await.shards.iter().all(|shard| shard.voters.len() == 3));
    });
}

#[test]
fn growing_and_shrinking_copy_little_more_than_they_must() {
    simulate(1, Setup { shards: 32, ..Setup::nodes(1) }, async |sim| {
        let client = sim.client().await;
        client.create_queue("q").await.unwrap();
        spread(&client, "q", 160).await;
        let installed = |nodes: &[usize]| nodes.iter().map(|&node| sim.counters(node).snapshots_installed).sum::<u64>();
        for _ in 0..2 {
            sim.add_node("").await;
        }
        sim.settle().await;
        assert_eq!(installed(&sim.nodes()), 2 * 33);
        // Together, or the moves to the first might be done before the second is known.
        tokio::join!(sim.add_node(""), sim.add_node(""));
        sim.settle().await;
        // Two fifths of 96 replicas, and a catalog each.
        assert!(installed(&sim.nodes()) - 66 <= 44, "{}", installed(&sim.nodes()));
        let is_even = async || (0..5).all(|node| (1_400_000..1_700_000).contains(&sim.disk(node).bytes(&[keys::LOG])));
        eventually("the old copies are dropped", secs(10), is_even).await;
        let before = installed(&[0, 1, 2]);
        remove(&sim, 3).await;
        remove(&sim, 4).await;
        eventually("both are gone", secs(60), async || sim.nodes().len() == 3).await;
        assert!(installed(&[0, 1, 2]) - before <= 39);
        assert_eq!(numbers(drain(&client, "q").await), Vec::from_iter(0..160));
    });
}

#[test]
fn an_absent_node_bounds_the_log_and_catches_up_at_the_throttled_rate() {
    simulate(1, slow_snapshots(3), async |sim| {
        let client = sim.client().await;
        client.create_queue("q").await.unwrap();
        sim.kill(2);
        spread(&client, "q", 250).await;
        drain(&client, "q").await;
        eventually("the log is cut", secs(3), async || sim.disk(0).bytes(&[keys::LOG]) < 100_000).await;
        spread(&client, "q", 125).await;
        sim.restart(2);
        let started = Instant::now();
        eventually("it catches up", secs(60), async || sim.counters(2).snapshots_installed >= 4).await;
        assert!(started.elapsed() > secs(4), "two senders cannot move 2 MB that fast");
        sim.settle().await;
        sim.kill(0);
        assert_eq!(take(&client, "q", 125).await.len(), 125);
    });
}

#[test]
fn copies_go_to_different_zones() {
    simulate(1, Setup { shards: 12, ..Setup::nodes(1) }, async |sim| {
        for zone in ["a", "a", "b", "b", "c", "c"] {
            sim.add_node(zone).await;
        }
        remove(&sim, 0).await;
        eventually("the founder is gone", secs(60), async || sim.nodes().len() == 6).await;
        for shard in sim.settle().await.shards {
            let mut zones: Vec<usize> = shard.voters.iter().map(|voter| (sim.machine_of(voter) - 1) / 2).collect();
            zones.sort_unstable();
            assert_eq!(zones, [0, 1, 2]);
        }
    });
}

async fn set_copies(sim: &Sim, copies: u8) {
    let client = sim.client().await;
    client.set_copies(copies).await.unwrap();
    eventually("every shard has them", secs(120), async || {
        let status = client.cluster_status().await.unwrap();
        status.is_healthy() && status.shards.iter().all(|shard| shard.voters.len() == usize::from(copies))
    })
    .await;
}

#[test]
fn with_five_copies_any_two_nodes_may_die() {
    under_load(Setup::nodes(6), async |sim| {
        set_copies(sim, 5).await;
        let client = sim.client().await;
        let mut rng = sim.rng();
        client.create_queue("ballast").await.unwrap();
        for _ in 0..4 {
            let victims = rng.choose_multiple(sim.nodes(), 2);
            spread(&client, "ballast", 8).await;
            victims.iter().for_each(|&node| sim.cut_power(node));
            client.set_queue("ballast", QueueOptions::new().lease(secs(60))).await.unwrap();
            ack_all(take(&client, "ballast", 8).await).await;
            victims.iter().for_each(|&node| sim.restart(node));
            sim.settle().await;
        }
    });
}

#[test]
fn the_copies_change_under_load_and_lose_nothing() {
    under_load(Setup::nodes(5), async |sim| {
        for copies in [5, 1, 3, 1, 5, 3] {
            set_copies(sim, copies).await;
        }
        assert!(sim.client().await.set_copies(2).await.unwrap_err().to_string().contains("1, 3 or 5"));
    });
}

#[test]
fn a_power_cut_just_after_two_of_three_copies_were_deleted_leaves_a_shard_that_serves() {
    for seed in 0..8 {
        simulate(seed, Setup::nodes(3), async |sim| {
            let client = sim.client().await;
            client.create_queue("q").await.unwrap();
            spread(&client, "q", 8).await;
            client.set_copies(1).await.unwrap();
            let has_deleted = |node| sim.log(node).iter().any(|line| line.contains("deleted the copy"));
            eventually("copies are deleted", secs(10), async || (0..3).all(has_deleted)).await;
            (0..3).for_each(|node| sim.cut_power(node));
            (0..3).for_each(|node| sim.restart(node));
            sim.settle().await;
            assert_eq!(drain(&client, "q").await.len(), 8);
        });
    }
}
