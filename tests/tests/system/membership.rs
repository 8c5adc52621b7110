//! Routine changes, which no client may notice.

use fabriq_launcher::Signal;
use fabriq_sim::history::Outcome;

use crate::*;

pub fn assert_no_errors(history: &History) {
    // The workload's `flaky` queue has a limit, and refuses pushes by design.
    let pushes = history.sent.iter().filter(|sent| sent.queues != ["flaky"]).map(|sent| sent.outcome);
    let acks = history.received.iter().filter_map(|received| Some(received.ack?.1));
    assert_eq!(
        (pushes.chain(acks).filter(|outcome| *outcome != Outcome::Confirmed).count(), &history.pop_errors[..]),
        (0, &[][..])
    );
}

#[tokio::test]
async fn a_cluster_grows_from_one_to_five_and_shrinks_to_three_under_load() {
    let (mut cluster, cli) = cluster(1).await;
    cli.feed("push q", lines(0..50_000).as_bytes());
    let load = start_load(&cluster).await;
    for (zones, copies) in [(&["a"][..], 1), (&["b"], 3), (&["a", "b"], 3)] {
        for zone in zones {
            let node = cluster.plan(&["--zone", zone]);
            cluster.run(node).unwrap();
        }
        assert!(cluster.settle().await.unwrap().shards.iter().all(|shard| shard.voters.len() == copies));
        let report = ["once a third node has joined", "has 32 of the 32 copies"][usize::from(copies == 3)];
        until("the newcomer has said so", async || {
            zones.len() > 1 || cluster.nodes.last().unwrap().log().contains(report)
        })
        .await;
        progress(&load).await;
    }
    let cli = Cli::fabriq(&cluster);
    for node in [0, 3] {
        let mut removal =
            Process(cli.command(&format!("cluster remove {}", cluster.nodes[node].address)).spawn().unwrap());
        assert!(removal.exit(PATIENCE).await.unwrap().success() && cluster.exit(node).await.unwrap().success());
    }
    assert_eq!(cluster.settle().await.unwrap().nodes.len(), 3);
    assert_no_errors(&finish(load).await);
    assert!(sorted(&cli.ok("pop q --all")) == sorted(&lines(0..50_000)));
    cluster.run(0).unwrap();
    assert!(
        !cluster.exit(0).await.unwrap().success() && cluster.nodes[0].log().contains("was removed from its cluster")
    );
}

#[tokio::test]
async fn a_rolling_restart_fails_no_request_even_to_new_addresses() {
    let mut cluster = Cluster::start(3).await.unwrap();
    let load = start_load(&cluster).await;
    for node in 0..3 {
        cluster.signal(node, Signal::TERM);
        assert!(
            cluster.exit(node).await.unwrap().success() && !cluster.nodes[node].log().contains("before every shard")
        );
        let status = cluster.client().await.unwrap().cluster_status().await.unwrap();
        let gone = status.nodes.iter().find(|member| member.address == cluster.nodes[node].address).unwrap();
        assert!(status.shards.iter().all(|shard| shard.leader.as_ref() != Some(&gone.id)), "it had handed over");
        cluster.nodes[node].address = cluster.nodes[node].address.replace(':', "0:");
        cluster.run(node).unwrap();
        let has_moved = |status: fabriq_client::ClusterStatus| {
            status.nodes.iter().any(|member| member.address == cluster.nodes[node].address)
        };
        until("its new address is known", async || cluster.settle().await.is_ok_and(has_moved)).await;
        progress(&load).await;
    }
    assert_no_errors(&finish(load).await);
}

#[tokio::test]
async fn a_dead_node_is_replaced_and_a_lagging_one_gets_snapshots() {
    let mut cluster = Cluster::start_with(3, &["--max-log", "1MiB"]).await.unwrap();
    let cli = Cli::fabriq(&cluster);
    let load = start_load(&cluster).await;
    cli.ok("queue create q");
    cluster.kill(2);
    let rows: String = (0..40_000).map(|row| format!("{row:200}\n")).collect();
    cli.feed("push q", rows.as_bytes());
    progress(&load).await;
    cluster.run(2).unwrap();
    cluster.settle().await.unwrap();
    until("it gets snapshots", async || cluster.nodes[2].metric("fabriq_snapshots_installed_total").unwrap() > 0.0)
        .await;

    cluster.kill(0);
    let spare = cluster.plan(&[]);
    cluster.run(spare).unwrap();
    let client = cluster.client_at(1).await.unwrap();
    until("it has joined", async || client.cluster_status().await.is_ok_and(|status| status.nodes.len() == 4)).await;
    let mut removal = Process(cli.command(&format!("cluster remove {}", cluster.nodes[0].address)).spawn().unwrap());
    assert!(removal.exit(PATIENCE).await.unwrap().success());
    cluster.settle().await.unwrap();
    cluster.kill(1);
    finish(load).await;
    assert!(sorted(&Cli::fabriq(&cluster).ok("pop q --all")) == sorted(&rows));
}
