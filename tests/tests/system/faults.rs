//! Nodes that are killed, frozen or wiped.

use std::{
    fs::{self, File},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use fabriq_launcher::Signal;

use crate::*;

#[tokio::test]
async fn commands_carry_on_while_each_node_in_turn_is_killed() {
    let (mut cluster, cli) = cluster(3).await;
    let client = cluster.client().await.unwrap();
    let outputs = [0, 1].map(|number| cluster.directory.path().join(format!("popped-{number}")));
    let mut consumers = outputs
        .each_ref()
        .map(|path| Process(cli.command("pop q --follow").stdout(File::create(path).unwrap()).spawn().unwrap()));
    let mut producer = Process(cli.command("push q").stdin(Stdio::piped()).spawn().unwrap());
    static ENOUGH: AtomicBool = AtomicBool::new(false);
    let mut stdin = producer.0.stdin.take().unwrap();
    let feeder = std::thread::spawn(move || {
        let mut sent = 0;
        while !ENOUGH.load(Relaxed) {
            stdin.write_all(lines(sent..sent + 50).as_bytes()).unwrap();
            sent += 50;
            std::thread::sleep(Duration::from_millis(2));
        }
        sent
    });
    for victim in 0..3 {
        for is_killed in [true, false] {
            let before = acked(&client, "q").await;
            until("messages flow", async || acked(&client, "q").await > before + 10_000).await;
            if is_killed { cluster.kill(victim) } else { cluster.run(victim).unwrap() }
        }
        cluster.settle().await.unwrap();
    }
    ENOUGH.store(true, Relaxed);
    let sent = feeder.join().unwrap();
    assert!(producer.exit(PATIENCE).await.unwrap().success());
    // Well within one lease, so what was lost on its way to a consumer was cancelled, not waited out.
    wait_for("all are acked", Duration::from_secs(15), async || {
        (acked(&client, "q").await == sent as u64).then_some(())
    })
    .await
    .unwrap();
    for consumer in &mut consumers {
        consumer.signal(Signal::TERM);
        assert!(consumer.exit(PATIENCE).await.unwrap().success());
    }
    let printed = outputs.map(|path| fs::read_to_string(path).unwrap());
    assert!(printed.iter().all(|text| !text.is_empty()) && sorted(&printed.concat()) == sorted(&lines(0..sent)));
}

#[tokio::test]
async fn the_promises_hold_through_kills_and_freezes() {
    let mut cluster = Cluster::empty().unwrap();
    for workers in ["1", "2", "4"] {
        cluster.plan(&["--workers", workers]);
    }
    cluster.launch().await.unwrap();
    let load = start_load(&cluster).await;
    for victim in 0..3 {
        cluster.signal(victim, Signal::STOP);
        progress(&load).await;
        cluster.signal(victim, Signal::CONT);
        let next = (victim + 1) % 3;
        cluster.kill(next);
        progress(&load).await;
        cluster.run(next).unwrap();
    }
    (0..3).for_each(|node| cluster.kill(node));
    (0..3).for_each(|node| cluster.run(node).unwrap());
    progress(&load).await;
    cluster.settle().await.unwrap();
    finish(load).await;
}

#[tokio::test]
async fn a_leader_with_a_blank_directory_returns_as_a_new_member() {
    let mut cluster = Cluster::start(3).await.unwrap();
    let load = start_load(&cluster).await;
    let before = cluster.settle().await.unwrap();
    // The first is the founder, whose command line still says `--found`.
    for victim in 0..2 {
        cluster.kill(victim);
        fs::remove_dir_all(&cluster.nodes[victim].directory).unwrap();
        cluster.run(victim).unwrap();
        progress(&load).await;
        let after = cluster.settle().await.unwrap();
        let old = before.nodes.iter().find(|node| node.address == cluster.nodes[victim].address).unwrap();
        assert!(after.id == before.id && after.nodes.iter().all(|node| node.id != old.id));
        assert!(after.shards.iter().all(|shard| shard.voters.len() == 3));
    }
    finish(load).await;
}

#[tokio::test]
async fn a_frozen_node_at_the_head_of_the_url_costs_no_time_out_and_a_lost_majority_is_named() {
    let (mut cluster, cli) = cluster(3).await;
    cluster.signal(0, Signal::STOP);
    // An error would come after the request's 5 s, or the 4 s that connecting may take.
    (0..5).for_each(|_| drop(cli.ok("push q x --request-timeout 5s")));
    cluster.kill(1);
    until("the status says so", async || {
        cli.json("cluster status --json")[0]["problems"].to_string().contains("32 of 32 shards have no majority")
    })
    .await;
    let status = cli.ok("cluster status");
    assert!(cluster.nodes[..2].iter().all(|node| status.contains(&format!("node {} (", node.address))), "{status}");
    cli.fails("push q y --request-timeout 2s", b"", &["no majority", &cluster.nodes[1].address]);
    assert!(cluster.nodes[2].get("/healthz").unwrap().contains("200 OK"));
    until("it is not ready", async || cluster.nodes[2].get("/readyz").unwrap().contains("503")).await;
    cluster.signal(0, Signal::CONT);
    assert_eq!(cli.ok("pop q --all"), "x\n".repeat(5));
}
