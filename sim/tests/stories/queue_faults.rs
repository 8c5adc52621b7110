//! Patterns of use that have broken other queues. `make long-test` runs them at full size.

use std::time::Duration;

use fabriq_client::{ConnectOptions, ConsumeOptions, ErrorKind, Message, PopOptions, QueueOptions};
use fabriq_core::store::keys;
use fabriq_protocol::limits;
use fabriq_sim::{Sim, eventually, sized};
use tokio::time::{Instant, sleep};

use crate::*;

fn padded(count: usize) -> impl Iterator<Item = Message> {
    (0..count).map(|number| format!("{number:200}").into())
}

async fn disks_shrink_to(sim: &Sim, prefix: &[u8], bytes: usize) {
    eventually("the space comes back", secs(30), async || (0..3).all(|node| sim.disk(node).bytes(prefix) < bytes))
        .await;
}

#[test]
fn one_held_message_stalls_nothing_and_pins_no_space() {
    with_queue(QueueOptions::new(), async |sim, client| {
        push_all(&client, "q", padded(1000)).await;
        let held = take_one(&client, "q").await;
        for _ in 0..sized(5, 100) {
            push_all(&client, "q", padded(10_000)).await;
            assert!(drain(&client, "q").await.len() >= 10_000);
        }
        disks_shrink_to(&sim, &[], 30_000).await;
        let body = text(&held);
        held.release().await.unwrap();
        restart_all(&sim).await;
        assert_eq!(drain(&client, "q").await, [body], "it is whole in its shrunk batch");
    });
}

#[test]
fn visitors_leave_nothing_behind() {
    with_queue(QueueOptions::new(), async |sim, client| {
        // A shard's first message of a queue leaves that queue's counters.
        spread(&client, "dead", 4).await;
        drain(&client, "dead").await;
        let visit = async |count: usize| {
            for _ in 0..count {
                let visitor = sim.client().await;
                assert!(visitor.pop("q").await.unwrap().is_none());
                visitor.push("dead", "").await.unwrap();
                take_one(&visitor, "dead").await.ack().await.unwrap();
                visitor.close().await.unwrap();
            }
            sleep(Duration::from_micros(limits::MEMORY) + secs(80)).await;
            (
                sim.disk(0).bytes(&[]),
                (0..3).map(|node| sim.counters(node).open_pops + sim.counters(node).connections).sum::<u64>(),
            )
        };
        let few = visit(50).await;
        let many = visit(sized(1000, 100_000)).await;
        assert_eq!(few, many);
    });
}

#[test]
fn after_acking_every_second_message_and_a_restart_the_others_remain() {
    with_queue(QueueOptions::new().lease(secs(20)), async |sim, client| {
        let count = sized(10_000, 100_000);
        push_all(&client, "q", numbered(count)).await;
        let is_even = |delivery: &Delivery| text(delivery).parse::<usize>().unwrap() % 2 == 0;
        ack_all(take(&client, "q", count).await.into_iter().filter(is_even)).await;
        sleep(secs(8)).await;
        restart_all(&sim).await;
        sleep(secs(20)).await;
        assert_eq!(numbers(drain(&client, "q").await), Vec::from_iter((1..count).step_by(2)));
    });
}

#[test]
fn sizes_around_every_limit_are_delivered_or_refused() {
    with_queue(QueueOptions::new(), async |sim, client| {
        let labelled = |size: usize| "k".repeat(size);
        let shapes: [(usize, &dyn Fn(usize) -> Message); 7] = [
            (limits::BODY_BYTES_MAX, &|size| vec![7; size].into()),
            (limits::LABEL_BYTES_MAX, &|size| Message::new("").key(labelled(size))),
            (limits::LABEL_BYTES_MAX, &|size| Message::new("").dedup_id(labelled(size))),
            (limits::LABEL_BYTES_MAX, &|size| Message::new("").header(labelled(size), "")),
            (limits::HEADERS_MAX, &|size| {
                (0..size).fold(Message::new(""), |message, at| message.header(at.to_string(), ""))
            }),
            (limits::HEADER_BYTES_MAX, &|size| {
                Message::new(vec![7; limits::BODY_BYTES_MAX]).header("h", vec![7; size - 1])
            }),
            (limits::DELAY_MAX as usize, &|size| Message::new("").delay(Duration::from_micros(size as u64))),
        ];
        for (limit, shape) in shapes {
            for size in [limit - 1, limit] {
                let id = client.push("q", shape(size)).await.unwrap();
                if limit != limits::DELAY_MAX as usize {
                    let delivery = take_one(&client, "q").await;
                    assert_eq!(delivery.id(), id);
                    delivery.ack().await.unwrap();
                }
            }
            let refusal = client.push("q", shape(limit + 1)).await.unwrap_err();
            assert!(
                [ErrorKind::TooLarge, ErrorKind::Invalid].contains(&refusal.kind()) && !refusal.is_outcome_unknown()
            );
        }
        let widest = sim.client_at(&[0], ConnectOptions::new().batch_messages(limits::BATCH_MESSAGES_MAX)).await.0;
        for (count, bytes) in
            [(4095, 0), (4096, 1), (4097, 60), (70, 4091), (70, 4092), (70, 4093), (9, 262_140), (9, 1 << 20)]
        {
            push_all(&widest, "q", (0..count).map(|_| vec![b'x'; bytes].into())).await;
            assert_eq!(drain(&client, "q").await, vec!["x".repeat(bytes); count]);
        }
        for (count, is_taken) in [(limits::OUTPUTS_MAX, true), (limits::OUTPUTS_MAX + 1, false)] {
            client.push("q", "input").await.unwrap();
            let result = take_one(&client, "q").await.ack_and_push(vec![("dead", "output"); count]).await;
            assert_eq!(
                (result.is_ok(), drain(&client, "dead").await.len()),
                (is_taken, if is_taken { count } else { 0 })
            );
            assert_eq!(drain(&client, "q").await.len(), usize::from(!is_taken));
        }
    });
}

#[test]
fn a_dead_long_pop_holds_a_message_for_seconds_only() {
    with_queue(QueueOptions::new().lease(secs(300)), async |sim, client| {
        let (doomed, host) = sim.client_at(&[0], ConnectOptions::new()).await;
        tokio::spawn(async move { doomed.pop_with("q", PopOptions::new().wait(secs(600))).await });
        sleep(secs(1)).await;
        sim.isolate(host);
        client.push("q", "x").await.unwrap();
        sleep(Duration::from_millis(100)).await;
        assert_eq!(client.queue_stats("q").await.unwrap().leased, 1);
        let started = Instant::now();
        assert_eq!(take_one(&client, "q").await.attempt(), 1);
        assert!(started.elapsed() < secs(5));
    });
}

#[test]
fn the_third_failed_attempt_dead_letters_across_restarts() {
    with_queue(QueueOptions::new().lease(secs(2)).max_attempts(3).dead_letter("dead"), async |sim, client| {
        let id = client.push("q", "poison").await.unwrap();
        for attempt in 1..=3 {
            let consumer = sim.client().await;
            assert_eq!(take_one(&consumer, "q").await.attempt(), attempt);
            consumer.close().await.unwrap();
            restart_all(&sim).await;
        }
        let letter = take_one(&client, "dead").await;
        let origin = letter.origin().unwrap();
        assert_eq!(
            (letter.id(), origin.queue.as_str(), origin.attempts, origin.error.as_str()),
            (id, "q", 3, "the lease expired")
        );
        assert!(client.pop("q").await.unwrap().is_none());
    });
}

#[test]
fn only_the_message_that_crashes_its_consumer_is_dead_lettered() {
    for is_streaming in [false, true] {
        with_queue(QueueOptions::new().lease(secs(2)).max_attempts(3).dead_letter("dead"), async |sim, client| {
            push_all(&client, "q", numbered(500)).await;
            let mut done = Vec::new();
            while client.queue_stats("q").await.is_ok_and(|stats| stats.ready + stats.leased > 0) {
                let (doomed, host) = sim.client_at(&[0], ConnectOptions::new()).await;
                if is_streaming {
                    let mut consumer = doomed.consume_with("q", ConsumeOptions::new().prefetch(500)).await.unwrap();
                    while let Ok(delivery) = tokio::time::timeout(secs(3), consumer.receive()).await
                        && let Some(delivery) = delivery.unwrap().filter(|delivery| text(delivery) != "7")
                    {
                        done.push(text(&delivery));
                        delivery.ack().await.unwrap();
                    }
                    sleep(Duration::from_millis(5)).await;
                    sim.isolate(host);
                } else {
                    // It works through the whole batch before it acks any of it.
                    let batch = doomed.pop_with("q", PopOptions::new().max(500).wait(secs(3))).await.unwrap();
                    if batch.iter().all(|delivery| text(delivery) != "7") {
                        done.extend(batch.iter().map(|delivery| text(delivery)));
                        ack_all(batch).await;
                    }
                }
            }
            assert_eq!(drain(&client, "dead").await, ["7"]);
            assert_eq!(numbers(done), Vec::from_iter((0..500).filter(|number| *number != 7)));
        });
    }
}

#[test]
fn a_stuck_key_with_many_successors_holds_up_no_other() {
    with_queue(QueueOptions::new(), async |_, client| {
        let successors = sized(10_000, 150_000);
        push_all(&client, "q", numbered(successors + 1).map(|message| message.key("A"))).await;
        let head = take_one(&client, "q").await;
        push_all(&client, "q", numbered(1000).enumerate().map(|(at, message)| message.key((at % 100).to_string())))
            .await;
        assert_eq!(numbers(drain(&client, "q").await), Vec::from_iter(0..1000));
        assert_eq!(client.queue_stats("q").await.unwrap().behind_key, successors as u64);
        head.ack().await.unwrap();
        for number in 1..1500 {
            let next = take_one(&client, "q").await;
            assert_eq!(text(&next), number.to_string());
            next.ack().await.unwrap();
        }
    });
}

#[test]
fn a_waiting_pop_leaves_a_dead_home_node_within_four_seconds_and_a_half() {
    with_queue(QueueOptions::new(), async |sim, client| {
        let waiter = client_at(&sim, 0).await;
        let killing = async {
            sleep(secs(1)).await;
            sim.kill(0);
            let killed = Instant::now();
            client.push("q", "late").await.unwrap();
            killed
        };
        let (late, killed) = tokio::join!(take_one(&waiter, "q"), killing);
        assert!(text(&late) == "late" && killed.elapsed().as_millis() < 4500, "{:?}", killed.elapsed());
    });
}

#[test]
fn among_many_long_delays_a_short_one_is_punctual_and_none_is_early() {
    with_queue(QueueOptions::new(), async |sim, client| {
        let count = sized(20_000, 1_000_000);
        let started = Instant::now();
        let delayed = |(at, message): (usize, Message)| message.delay(secs(300) + Duration::from_micros(at as u64));
        push_all(&client, "q", numbered(count).enumerate().map(delayed)).await;
        client.push("q", Message::new("far").delay(Duration::from_millis((1 << 32) + 1000))).await.unwrap();
        let id = client.push("q", Message::new("soon").delay(secs(2))).await.unwrap();
        let pushed = Instant::now();
        let victim = leader_of(&sim, id).await;
        let client = client_at(&sim, (victim + 1) % 3).await;
        sim.kill(victim);
        let soon = take_one(&client, "q").await;
        assert!(soon.id() == id && (1990..2500).contains(&pushed.elapsed().as_millis()), "{:?}", pushed.elapsed());
        soon.ack().await.unwrap();
        tokio::time::sleep_until(started + secs(299)).await;
        assert!(client.pop("q").await.unwrap().is_none());
        sleep(secs(60)).await;
        assert_eq!(numbers(drain(&client, "q").await), Vec::from_iter(0..count));
        assert_eq!(client.queue_stats("q").await.unwrap().delayed, 1);
    });
}

#[test]
fn stats_cost_the_same_at_any_size() {
    with_queue(QueueOptions::new(), async |sim, client| {
        let mut costs = Vec::new();
        let mut total = 0;
        for count in [1000, sized(300_000, 10_000_000)] {
            push_all(&client, "q", (0..count).map(|_| "".into())).await;
            total += count as u64;
            sleep(secs(3)).await;
            let reads = || (0..3).map(|node| sim.disk(node).rows_read()).sum::<u64>();
            let started = Instant::now();
            let before = reads();
            assert_eq!(client.queue_stats("q").await.unwrap().ready, total);
            costs.push((reads() - before, started.elapsed()));
        }
        assert_eq!((costs[0], costs[1].0), (costs[1], 0));
    });
}

#[test]
fn purging_expired_dead_letters_gives_the_space_back() {
    with_queue(
        QueueOptions::new().retention(secs(5)).dead_letter("dead").dead_letter_expired(true),
        async |sim, client| {
            push_all(
                &client,
                "q",
                padded(20_000).enumerate().map(|(at, message)| message.key((at % 3000).to_string())),
            )
            .await;
            eventually("all expire", secs(10), async || client.queue_stats("dead").await.unwrap().ready == 20_000)
                .await;
            let stats = client.queue_stats("q").await.unwrap();
            assert_eq!((stats.ready, stats.bytes, stats.expired, stats.dead_lettered), (0, 0, 20_000, 20_000));
            assert!(sim.disk(0).bytes(&[keys::LOG]) > 4_000_000);
            client.purge_queue("dead").await.unwrap();
            disks_shrink_to(&sim, &[], 10_000).await;
        },
    );
}

#[test]
fn a_send_that_waited_for_room_does_not_follow_a_failed_batch() {
    with_queue(QueueOptions::new(), async |sim, client| {
        let (stranded, host) = sim.client_at(&sim.nodes(), ConnectOptions::new().timeout(secs(5))).await;
        let mut producer = stranded.producer("q");
        sim.isolate(host);
        while producer.send(Message::new(vec![0; 100_000]).key("k")).await.is_ok() && producer.unknown() == 0 {}
        sim.mend_network();
        assert!(producer.flush().await.is_err());
        assert_eq!((producer.confirmed(), client.queue_stats("q").await.unwrap().pushed), (0, 0));
    });
}

#[test]
fn a_busy_queue_does_not_hold_up_a_quiet_one_on_the_same_client() {
    with_queue(QueueOptions::new(), async |sim, client| {
        (0..3).for_each(|node| sim.set_sync_time(node, 20));
        let mut quiet = client.consume("dead").await.unwrap();
        let mut busy = client.producer("q");
        // With one key, each batch waits for the one before it. They all fit the client's buffer.
        for number in 0..100_000 {
            busy.send(Message::new(number.to_string()).key("k")).await.unwrap();
        }
        client.push("dead", Message::new("quiet").key("k")).await.unwrap();
        quiet.receive().await.unwrap().unwrap().ack().await.unwrap();
        assert!(client.queue_stats("q").await.unwrap().pushed < 20_000);
        busy.flush().await.unwrap();
    });
}
