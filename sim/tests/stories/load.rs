//! Pushes that cause far more work than they have bytes, and limits that many workers keep together.

use fabriq_client::ErrorKind;
use fabriq_core::Tuning;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use crate::*;

/// Kills a node, and returns how much memory it held, apart from what it shares with its disk.
fn memory_of(sim: &Sim, node: usize) -> u64 {
    let process = sim.take_process(node);
    allocation_counter::measure(|| drop(process)).bytes_current.unsigned_abs()
}

/// Sends one message after another through the queue `quiet`, and requires each to take under a second. Never ends.
async fn probe_quiet_queue(client: &Client) -> ! {
    loop {
        let started = Instant::now();
        client.push("quiet", "x").await.unwrap();
        take_one(client, "quiet").await.ack().await.unwrap();
        assert!(started.elapsed() < secs(1));
    }
}

/// Its queues are `q0`, `q1` and so on.
async fn create_wide_topic(client: &Client, subscribers: usize) {
    client.create_topic("wide").await.unwrap();
    for queue in (0..subscribers).map(|number| format!("q{number}")) {
        client.create_queue(&queue).await.unwrap();
        client.subscribe("wide", &*queue).await.unwrap();
    }
}

/// Pushes keyed messages to a topic with 128 subscribers, and returns the memory of a node that has just taken the last.
fn push_to_a_wide_topic(messages: usize) -> u64 {
    simulate(1, Setup { workers: (2, 2), ..Setup::nodes(1) }, async |sim| {
        let client = sim.client().await;
        create_wide_topic(&client, 128).await;
        client.create_queue("quiet").await.unwrap();
        sim.set_sync_time(0, 20);
        let other = sim.client().await;
        let keyed = (0..messages).map(|number| Message::new(number.to_string()).key(number.to_string()));
        tokio::select! {
            () = push_all(&client, "wide", keyed) => {}
            never = probe_quiet_queue(&other) => never,
        }
        assert!(numbers(drain(&client, "q127").await).into_iter().eq(0..messages));
        memory_of(&sim, 0)
    })
}

#[test]
fn a_wide_topic_holds_up_no_other_queue_and_memory_does_not_follow_its_backlog() {
    let [few, many] = [400, 4000].map(push_to_a_wide_topic);
    assert!(few > 1 << 20 && many < 3 * few && many < 64 << 20, "{few} and {many} bytes");
}

#[test]
fn a_node_that_stays_behind_as_a_follower_still_takes_pushes_as_a_leader() {
    let tuning = Tuning { steps_per_turn: 512, ..Tuning::default() };
    simulate(1, Setup { shards: 6, workers: (1, 1), tuning, ..Setup::nodes(3) }, async |sim| {
        let (client, _) = sim.client_at(&[0], ConnectOptions::new().timeout(secs(3))).await;
        create_wide_topic(&client, 64).await;
        let crawl = async {
            loop {
                sim.pause(2, Duration::from_millis(150));
                sleep(Duration::from_millis(151)).await;
            }
        };
        let started = Instant::now();
        let messages = (0..1500).map(|number| Message::new("x").key(number.to_string()).delay(secs(600 + number)));
        tokio::select! {
            () = push_all(&client, "wide", messages) => {}
            () = crawl => {}
        }
        assert!(started.elapsed() > secs(3), "the slow node led no shard");
        assert_eq!(client.queue_stats("q63").await.unwrap().delayed, 1500);
    });
}

#[test]
fn a_batch_that_is_taken_in_parts_keeps_its_order_and_gives_each_message_its_id() {
    with_queue(QueueOptions::new(), async |_, client| {
        client.create_topic("wide").await.unwrap();
        for queue in (0..15).map(|number| format!("q{number}")).chain(["q".to_owned()]) {
            client.create_queue(&queue).await.unwrap();
            client.subscribe("wide", &*queue).await.unwrap();
        }
        let mut producer = client.producer("wide");
        let mut confirmations = Vec::new();
        for message in numbered(600) {
            confirmations.push(producer.send(message.key("one")).await.unwrap());
        }
        for (number, confirmation) in confirmations.into_iter().enumerate() {
            let id = confirmation.await.unwrap();
            let delivery = take_one(&client, "q").await;
            assert_eq!((delivery.id(), text(&delivery)), (id, number.to_string()));
            delivery.ack().await.unwrap();
        }
    });
}

#[test]
fn a_stalled_follower_holds_no_more_memory_the_longer_it_stalls() {
    let [short, long] = [6, 60].map(|seconds| {
        simulate(1, Setup::nodes(3), async |sim| {
            let client = sim.client_at(&sim.nodes(), ConnectOptions::new().timeout(secs(60))).await.0;
            client.create_queue("q").await.unwrap();
            sim.set_sync_time(2, u32::MAX.into());
            for _ in 0..seconds * 10 {
                let client = client.clone();
                tokio::spawn(async move { client.push("q", vec![0; 100_000]).await });
                sleep(Duration::from_millis(100)).await;
            }
            // Or they would share the entries that they have sent it.
            (0..2).for_each(|node| sim.kill(node));
            memory_of(&sim, 2)
        })
    });
    assert!(long < short + short / 10, "{short} and {long} bytes");
}

#[test]
fn a_limit_holds_within_a_tenth_however_many_workers_take_pushes() {
    for (seed, limit) in [(1, 300), (2, 1000), (3, 5000)] {
        simulate(seed, Setup { shards: 32, workers: (3, 3), ..Setup::nodes(5) }, async |sim| {
            let client = sim.client().await;
            client.create_queue_with("q", QueueOptions::new().max_messages(limit)).await.unwrap();
            let mut producers = JoinSet::new();
            for _ in 0..8 {
                let mut producer = sim.client().await.producer("q");
                producers.spawn(async move {
                    sleep(secs(1)).await;
                    for key in 0..limit {
                        producer.send(Message::new("").key(key.to_string())).await?;
                    }
                    producer.flush().await
                });
            }
            let errors: Vec<_> = producers.join_all().await.into_iter().filter_map(Result::err).collect();
            assert!(errors.iter().all(|error| error.kind() == ErrorKind::QueueFull), "{errors:?}");
            let stored = client.queue_stats("q").await.unwrap().ready;
            assert!((limit..=limit + limit / 10).contains(&stored), "{stored} of {limit}");
        });
    }
}

#[test]
fn a_limit_on_a_tables_changes_holds_within_a_tenth_too() {
    simulate(1, Setup { shards: 32, workers: (3, 3), ..Setup::nodes(5) }, async |sim| {
        let client = sim.client().await;
        let table = client.create_table("t", "test").await.unwrap();
        table.add_watches([fabriq_client::Watch::new("w", "", &[0..=0])]).await.unwrap();
        client.set_queue(&table.change_queue(), QueueOptions::new().max_messages(300)).await.unwrap();
        let mut writes = Vec::new();
        for key in 0..3000 {
            writes.push(table.send(fabriq_client::RowWrite::put(&key.to_string(), b"").index(0)).await.unwrap());
        }
        let mut done = 0;
        for write in writes {
            match write.await {
                Ok(_) => done += 1,
                Err(error) => assert_eq!(error.kind(), ErrorKind::QueueFull),
            }
        }
        assert!((300..=330).contains(&done), "{done}");
        assert_eq!(table.stats().await.unwrap().rows, done);
    });
}

#[test]
fn a_limit_holds_within_a_tenth_against_the_outputs_of_many_workers() {
    simulate(1, Setup { shards: 32, workers: (3, 3), ..Setup::nodes(5) }, async |sim| {
        let client = sim.client().await;
        client.create_queue("in").await.unwrap();
        client.create_queue_with("q", QueueOptions::new().max_messages(300)).await.unwrap();
        push_all(&client, "in", (0..3000).map(|key| Message::new("").key(key.to_string()))).await;
        let inputs = take(&client, "in", 3000).await;
        let mut taken = 0;
        for settlement in Vec::from_iter(inputs.into_iter().map(|input| input.ack_and_push([("q", "")]))) {
            match settlement.await {
                Ok(()) => taken += 1,
                Err(error) => assert_eq!(error.kind(), ErrorKind::QueueFull),
            }
        }
        assert!((300..=330).contains(&taken), "{taken}");
        assert_eq!(client.queue_stats("q").await.unwrap().ready, taken);
    });
}

#[test]
fn more_outputs_for_the_widest_topic_than_fit_in_an_entry_arrive_once() {
    simulate(1, Setup::nodes(1), async |sim| {
        let client = sim.client().await;
        create_wide_topic(&client, 256).await;
        client.create_queue("in").await.unwrap();
        push_all(&client, "in", numbered(1500)).await;
        let pass = |input: Delivery| {
            let body = text(&input);
            match body.parse::<u32>().unwrap() {
                700..800 => input.ack_and_push([("q255", ""), ("wide", &body)]),
                _ => input.ack_and_push([("wide", &*body)]),
            }
        };
        for settlement in Vec::from_iter(take(&client, "in", 1500).await.into_iter().map(pass)) {
            settlement.await.unwrap();
        }
        assert!(numbers(drain(&client, "q0").await).into_iter().eq(0..1500));
        assert_eq!(client.queue_stats("q255").await.unwrap().ready, 1600);
    });
}

#[test]
fn outputs_for_a_wide_topic_hold_up_no_other_queue_and_arrive_once() {
    simulate(1, Setup::nodes(3), async |sim| {
        let client = sim.client().await;
        create_wide_topic(&client, 64).await;
        for queue in ["in", "quiet"] {
            client.create_queue(queue).await.unwrap();
        }
        push_all(&client, "in", numbered(1000)).await;
        let other = sim.client().await;
        let hand_over = async {
            let pass = |input: Delivery| {
                let output = Message::new(input.body()).key(text(&input));
                input.ack_and_push([("wide", output)])
            };
            for settlement in take(&client, "in", 1000).await.into_iter().map(pass).collect::<Vec<_>>() {
                settlement.await.unwrap();
            }
            take(&client, "q63", 1000).await.iter().map(|output| text(output)).collect()
        };
        let outputs = tokio::select! {
            outputs = hand_over => outputs,
            never = probe_quiet_queue(&other) => never,
        };
        assert!(numbers(outputs).into_iter().eq(0..1000));
    });
}
