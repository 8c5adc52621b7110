//! The commands, on a good day.

use std::io::{BufRead, BufReader};

use fabriq_client::{Message, PopOptions};
use serde_json::json;

use crate::*;

#[tokio::test]
async fn rows_go_through_five_nodes_once_each_and_pops_reach_every_hop_count() {
    let (cluster, cli) = cluster(5).await;
    // Some rows repeat another, as in real traces.
    let rows: String = (0..60_000).map(|row| format!("{},{},-122.4,37.7\n", row / 72 % 800, row % 72)).collect();
    cli.feed("push q", rows.as_bytes());
    let popped = cli.json("pop q --all --json");
    assert!(popped.iter().all(|message| message["hops"].as_u64().unwrap() <= 3 && message["attempt"] == 1));
    assert_eq!(
        sorted(&popped.iter().map(|message| format!("{}\n", message["body"].as_str().unwrap())).collect::<String>()),
        sorted(&rows)
    );
    assert_eq!(cli.json("queue stats q --json")[0]["acked"], 60_000);

    let pusher = cluster.client().await.unwrap();
    let popper = cluster.client_at(0).await.unwrap();
    let mut reached = [false; 4];
    for number in 0..1000 {
        let queue = format!("lone-{number}");
        pusher.create_queue(&queue).await.unwrap();
        // A key chooses the shard. Without one, a client's small pushes keep to one node for seconds.
        pusher.push(&queue, Message::new("x").key(number.to_string())).await.unwrap();
        let delivery = popper.pop(&queue).await.unwrap().unwrap();
        reached[usize::from(delivery.hops())] |= !delivery.swept();
        if reached == [true; 4] {
            break;
        }
    }
    assert_eq!(reached, [true; 4]);
    for hops in 0..4 {
        assert!(cluster.nodes[0].metric(&format!("fabriq_pops_total{{hops=\"{hops}\",round=\"1\"")).unwrap() >= 1.0);
    }
}

#[tokio::test]
async fn a_pop_finds_what_another_client_has_just_pushed() {
    let (cluster, _) = cluster(3).await;
    let pusher = cluster.client().await.unwrap();
    for node in 0..3 {
        let popper = cluster.client_at(node).await.unwrap();
        for _ in 0..100 {
            let id = pusher.push("q", "x").await.unwrap();
            let delivery = popper.pop("q").await.unwrap().expect("a false empty");
            assert_eq!(delivery.id(), id);
            delivery.ack().await.unwrap();
        }
    }
}

#[tokio::test]
async fn bodies_are_bytes() {
    let (_cluster, cli) = cluster(3).await;
    let mut large = vec![0; 1 << 20];
    fastrand::Rng::with_seed(1).fill(&mut large);
    for body in [&b""[..], b"\0\xff\r\n\n", &large] {
        cli.feed("push q --file -", body);
        assert!(cli.feed("pop q", b"") == [body, b"\n"].concat());
    }
    cli.feed("push q --key k", b"\xfe\r.\n\nlast");
    let exported = cli.feed("pop q --all --json", b"");
    cli.feed("push q --jsonl", &exported);
    assert_eq!(cli.feed("pop q --all", b""), b"\xfe\r.\n\nlast\n");
}

#[tokio::test]
async fn one_node_serves_every_queue_command_and_keeps_its_messages() {
    let (mut cluster, cli) = cluster(1).await;
    let counts = |queue: &str| {
        ["ready", "leased", "delayed"]
            .map(|state| cli.json(&format!("queue stats {queue} --json"))[0][state].as_u64().unwrap())
    };
    cli.ok("queue create once --lease 300ms --max-attempts 1 --dead-letter q --max-messages 3");
    assert_eq!((cli.ok("queue list").as_str(), cli.ok("pop q").as_str()), ("once\nq\n", ""));
    cli.ok("push q a b c -4");
    cli.ok("push q later --delay 1h");
    assert_eq!((cli.ok("queue peek q --count 2").as_str(), cli.ok("pop q --no-ack").as_str()), ("a\nb\n", "a\n"));
    cluster.kill(0);
    cluster.run(0).unwrap();
    assert_eq!(counts("q"), [3, 1, 1]);
    assert_eq!(cli.ok("pop q --count 2"), "b\nc\n");
    cli.ok("queue purge q");
    assert_eq!(counts("q"), [0, 0, 0]);

    cli.ok("topic create events");
    cli.ok("topic subscribe events once --filter kind=bad");
    assert_eq!(cli.ok("topic list"), "events  once\n");
    cli.feed(
        "push events --jsonl",
        b"{\"body\":\"skipped\"}\n{\"body\":\"x\",\"key\":\"k\",\"priority\":2,\"headers\":{\"kind\":\"bad\"}}\n",
    );
    assert_eq!(cli.ok("pop once --all --no-ack"), "x\n");
    until("it is dead-lettered", async || counts("q")[0] == 1).await;
    let letter = &cli.json("queue peek q --json")[0];
    assert_eq!(
        (&letter["key"], &letter["origin"]),
        (&json!("k"), &json!({"queue": "once", "attempts": 1, "error": "the lease expired"}))
    );
    cli.ok("queue set once --pause --lease 1m");
    cli.ok("queue redrive q");
    assert_eq!((counts("once"), cli.ok("pop once").as_str()), ([1, 0, 0], ""));
    cli.ok("queue set once --resume");
    assert_eq!(cli.ok("pop once"), "x\n");
    cli.ok("topic unsubscribe events once");
    cli.ok("topic delete events");
    cli.ok("queue delete once");
    assert_eq!(cli.json("queue list --json")[0].as_array().unwrap().len(), 1);
    assert!(cli.ok("cluster status").contains("healthy, 32 shards, 1 copy"));
}

#[tokio::test]
async fn a_closed_pipe_ends_a_pop_quietly_and_acks_nothing_unwritten() {
    let (cluster, cli) = cluster(1).await;
    let line = format!("{}\n", "x".repeat(999));
    cli.feed("push q", line.repeat(5000).as_bytes());
    let mut pop = cli.command("pop q --all").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    assert_eq!(BufReader::new(pop.stdout.take().unwrap()).lines().next().unwrap().unwrap().len(), 999);
    let output = pop.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    let client = cluster.client().await.unwrap();
    let stats = client.queue_stats("q").await.unwrap();
    assert!(stats.acked <= 80 && stats.ready + stats.acked == 5000, "only what a pipe holds was written: {stats:?}");
    assert!(
        client.pop_with("q", PopOptions::new().max(5000)).await.unwrap().iter().all(|delivery| delivery.attempt() == 1)
    );
}
