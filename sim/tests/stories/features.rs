//! What each feature of a queue does.

use std::time::Duration;

use fabriq_client::{ErrorKind, Message, QueueOptions, Subscription};
use fabriq_core::store::keys;
use fabriq_sim::{Setup, eventually, simulate};
use tokio::time::{Instant, sleep};

use crate::*;

#[test]
fn attributes_come_back_as_they_went_in() {
    with_queue(QueueOptions::new(), async |sim, client| {
        let message =
            Message::new(b"\0\xff\n").key("k").dedup_id("d").priority(9).header("a", "1").header("b", [0, 255]);
        let id = client.push("q", message).await.unwrap();
        restart_all(&sim).await;
        assert_eq!(
            client.peek("q", 5).await.unwrap().iter().map(|peeked| (peeked.id(), peeked.attempt())).collect::<Vec<_>>(),
            [(id, 0)]
        );
        let got = take_one(&client, "q").await;
        assert_eq!(
            (got.body(), got.key(), got.dedup_id(), got.priority()),
            (&b"\0\xff\n"[..], Some("k"), Some("d"), 9)
        );
        assert_eq!(got.headers().collect::<Vec<_>>(), [("a", &b"1"[..]), ("b", &[0, 255])]);
    });
}

#[test]
fn higher_priority_goes_first_and_the_lowest_is_not_starved() {
    simulate(1, Setup::nodes(1), async |sim| {
        let client = sim.client().await;
        client.create_queue("q").await.unwrap();
        for priority in [1, 0, 200, 7, 200, 3] {
            client.push("q", Message::new(priority.to_string()).priority(priority)).await.unwrap();
        }
        assert_eq!(drain(&client, "q").await, ["200", "200", "7", "3", "1", "0"]);
        client.push("q", "low").await.unwrap();
        let started = Instant::now();
        loop {
            client.push("q", Message::new("high").priority(1)).await.unwrap();
            let delivery = take_one(&client, "q").await;
            if text(&delivery) == "low" {
                break;
            }
            assert!(started.elapsed() < secs(7));
            delivery.ack().await.unwrap();
        }
    });
}

#[test]
fn a_deduplication_id_holds_for_its_window_and_its_key() {
    with_queue(QueueOptions::new().dedup_window(secs(20)), async |sim, client| {
        let push =
            async |body: &str, key: &str| client.push("q", Message::new(body).key(key).dedup_id("id")).await.unwrap();
        let first = push("first", "k").await;
        assert_eq!(drain(&client, "q").await, ["first"]);
        restart_all(&sim).await;
        assert_eq!(push("repeat", "k").await, first);
        push("other key", "l").await;
        assert_eq!(drain(&client, "q").await, ["other key"]);
        sleep(secs(20)).await;
        assert_ne!(push("later", "k").await, first);
        assert_eq!(drain(&client, "q").await, ["later"]);
    });
}

#[test]
fn back_off_doubles_with_jitter_and_holds_the_key() {
    with_queue(QueueOptions::new().backoff(secs(4)).max_backoff(secs(16)), async |_, client| {
        push_all(&client, "q", numbered(2).map(|message| message.key("k"))).await;
        let mut delivery = take_one(&client, "q").await;
        let mut waits = Vec::new();
        for longest in [4.0, 8.0, 16.0, 16.0, 16.0] {
            let started = Instant::now();
            delivery.nack("no").await.unwrap();
            delivery = take_one(&client, "q").await;
            waits.push(started.elapsed().as_secs_f64());
            assert!(
                text(&delivery) == "0" && (longest / 2.0..longest + 0.2).contains(&waits[waits.len() - 1]),
                "{waits:?}"
            );
        }
        assert!((waits[2] - waits[3]).abs() + (waits[3] - waits[4]).abs() > 0.5, "{waits:?}");
        let started = Instant::now();
        delivery.nack_with_delay("soon", secs(1)).await.unwrap();
        assert_eq!((take_one(&client, "q").await.attempt(), started.elapsed().as_secs()), (7, 1));
    });
}

#[test]
fn redrive_returns_each_letter_to_its_own_origin_in_order() {
    with_queue(QueueOptions::new().max_attempts(1).dead_letter("dead"), async |_, client| {
        client.create_queue_with("p", QueueOptions::new().max_attempts(1).dead_letter("dead")).await.unwrap();
        for number in 0..30 {
            let queue = ["q", "q", "p"][number % 3];
            client.push(queue, Message::new(number.to_string()).key("k")).await.unwrap();
            take_one(&client, queue).await.nack(&format!("{}end", "é".repeat(2000))).await.unwrap();
        }
        client.push("dead", "no origin").await.unwrap();
        assert!(client.peek("dead", 1).await.unwrap()[0].origin().unwrap().error.ends_with("éend"));
        assert_eq!(client.redrive("dead", drop).await.unwrap(), 30);
        let expected =
            |wanted: fn(&usize) -> bool| (0..30).filter(wanted).map(|number| number.to_string()).collect::<Vec<_>>();
        assert_eq!(drain(&client, "q").await, expected(|number| number % 3 < 2));
        assert_eq!(drain(&client, "p").await, expected(|number| number % 3 == 2));
        assert_eq!(drain(&client, "dead").await, ["no origin"]);
    });
}

#[test]
fn settings_change_on_a_live_queue() {
    with_queue(QueueOptions::new().lease(secs(9)), async |_, client| {
        let mut consumer = client.consume("q").await.unwrap();
        client.set_queue("q", QueueOptions::new().paused(true)).await.unwrap();
        client.push("q", "held back").await.unwrap();
        assert!(
            client.pop("q").await.unwrap().is_none()
                && tokio::time::timeout(secs(5), consumer.receive()).await.is_err()
        );
        client.set_queue("q", QueueOptions::new().paused(false).delay(secs(3))).await.unwrap();
        assert_eq!(text(&consumer.receive().await.unwrap().unwrap()), "held back");
        assert_eq!(client.queue_info("q").await.unwrap().lease, secs(9));
        client.purge_queue("q").await.unwrap();
        let started = Instant::now();
        push_all(&client, "q", ["late".into(), Message::new("now").delay(Duration::ZERO)]).await;
        for (body, seconds) in [("now", 0), ("late", 3)] {
            assert_eq!(
                (text(&consumer.receive().await.unwrap().unwrap()).as_str(), started.elapsed().as_secs()),
                (body, seconds)
            );
        }
        client.delete_queue("q").await.unwrap();
        assert_eq!(consumer.receive().await.unwrap_err().kind(), ErrorKind::NotFound);
    });
}

#[test]
fn limits_refuse_pushes_and_drop_nothing() {
    for options in [QueueOptions::new().max_messages(100), QueueOptions::new().max_bytes(100 * 14)] {
        with_queue(options, async |_, client| {
            let mut producer = client.producer("q");
            for number in 0..150 {
                producer.send(format!("{number:10}")).await.unwrap();
            }
            let refusal = producer.flush().await.unwrap_err();
            assert_eq!(
                (refusal.kind(), refusal.is_outcome_unknown(), producer.confirmed()),
                (ErrorKind::QueueFull, false, 100)
            );
            sleep(Duration::from_millis(150)).await;
            for _ in 0..8 {
                assert_eq!(client.push("q", "").await.unwrap_err().kind(), ErrorKind::QueueFull);
            }
            client.push("dead", "input").await.unwrap();
            let refusal =
                take_one(&client, "dead").await.ack_and_push([("dead", "fits"), ("q", "does not")]).await.unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::QueueFull);
            let input = take_one(&client, "dead").await;
            assert_eq!((text(&input).as_str(), input.attempt(), drain(&client, "dead").await.len()), ("input", 1, 0));
            assert_eq!(numbers(drain(&client, "q").await), Vec::from_iter(0..100));
            eventually("there is room again", secs(1), async || client.push("q", "").await.is_ok()).await;
        });
    }
}

#[test]
fn a_topic_reaches_all_of_its_queues_or_none_and_stores_the_body_once() {
    with_queue(QueueOptions::new().max_messages(1), async |sim, client| {
        client.create_topic("t").await.unwrap();
        client.create_queue("all").await.unwrap();
        client.subscribe("t", "all").await.unwrap();
        client.subscribe("t", "dead").await.unwrap();
        client.subscribe("t", Subscription::new("q").header("region", "eu")).await.unwrap();
        let id = client.push("t", Message::new(vec![b'x'; 500_000]).header("region", "eu")).await.unwrap();
        sleep(secs(2)).await;
        assert!((500_000..600_000).contains(&sim.disk(0).bytes(&[keys::LOG])));
        assert_eq!(
            client.push("t", Message::new("").header("region", "eu")).await.unwrap_err().kind(),
            ErrorKind::QueueFull
        );
        client.push("t", Message::new("us").header("region", "us")).await.unwrap();
        for (queue, count) in [("all", 2), ("dead", 2), ("q", 1)] {
            let got = take(&client, queue, count).await;
            assert!(got.iter().any(|delivery| delivery.id() == id && delivery.body().len() == 500_000));
            ack_all(got).await;
            assert!(client.pop(queue).await.unwrap().is_none());
        }
    });
}

#[test]
fn outputs_for_other_shards_arrive_once_and_in_order_across_a_restart() {
    with_queue(QueueOptions::new(), async |sim, client| {
        push_all(&client, "q", numbered(50).map(|message| message.key("source"))).await;
        for number in 0..50 {
            let outputs = (0..8).map(|key| ("dead", Message::new(format!("{key} {number:02}")).key(key.to_string())));
            take_one(&client, "q").await.ack_and_push(outputs).await.unwrap();
            if number % 20 == 0 {
                restart_all(&sim).await;
            }
        }
        sleep(secs(1)).await;
        let mut outputs = drain(&client, "dead").await;
        outputs.sort_by_key(|output| output.as_bytes()[0]);
        assert_eq!(
            outputs,
            (0..8).flat_map(|key| (0..50).map(move |number| format!("{key} {number:02}"))).collect::<Vec<_>>()
        );
    });
}

#[test]
fn contradictory_settings_are_refused_by_name() {
    with_queue(QueueOptions::new().max_attempts(2).dead_letter("dead"), async |_, client| {
        client.create_topic("t").await.unwrap();
        client.subscribe("t", "q").await.unwrap();
        client.push("q", "kept").await.unwrap();
        let to = |queue: &str| QueueOptions::new().dead_letter(queue);
        for (result, cause) in [
            (client.create_queue_with("x", to("missing")).await, "dead-letter queue `missing` does not exist"),
            (client.create_queue_with("x", to("x")).await, "its own dead-letter queue"),
            (client.set_queue("dead", to("q")).await, "cycle: dead -> q -> dead"),
            (client.set_queue("q", to("")).await, "needs a dead-letter queue"),
            (client.set_queue("q", to("t")).await, "is a topic"),
            (client.set_queue("q", QueueOptions::new().lease(Duration::ZERO)).await, "the lease must be from 100 ms"),
            (client.create_queue_with("q", QueueOptions::new().lease(secs(1))).await, "exists with other settings"),
            (client.create_queue("t").await, "already a topic"),
            (client.delete_queue("dead").await, "is the dead-letter queue of `q`"),
            (client.delete_queue("q").await, "subscribes to topic `t`"),
            (client.subscribe("t", "missing").await, "does not exist"),
            (client.pop("t").await.map(drop), "is a topic"),
        ] {
            let error = result.unwrap_err().to_string();
            assert!(error.starts_with("failed: ") && error.contains(cause), "{error}");
        }
        assert_eq!(
            (client.list_queues().await.unwrap().len(), drain(&client, "q").await),
            (2, vec!["kept".to_owned()])
        );
    });
}

#[test]
fn a_full_queue_that_feeds_itself_goes_on() {
    with_queue(QueueOptions::new().max_messages(1), async |_, client| {
        client.push("q", "first").await.unwrap();
        sleep(secs(1)).await;
        take_one(&client, "q").await.ack_and_push([("q", "second")]).await.unwrap();
        sleep(secs(1)).await;
        let refusal = take_one(&client, "q").await.ack_and_push([("q", "a"), ("q", "b")]).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::QueueFull);
    });
}

#[test]
fn a_waiting_consumer_does_not_keep_a_message_past_its_retention() {
    with_queue(QueueOptions::new().retention(secs(2)).backoff(Duration::ZERO), async |_, client| {
        let mut consumer = client.consume("q").await.unwrap();
        let started = Instant::now();
        client.push("q", "stale").await.unwrap();
        while let Ok(delivery) = tokio::time::timeout(secs(1), consumer.receive()).await {
            assert!(started.elapsed() < Duration::from_millis(2050));
            delivery.unwrap().unwrap().nack("no").await.unwrap();
        }
        assert_eq!(client.queue_stats("q").await.unwrap().expired, 1);
    });
}

#[test]
fn a_letter_that_dies_twice_goes_back_to_where_it_began() {
    with_queue(QueueOptions::new().max_attempts(1).dead_letter("dead"), async |_, client| {
        client.create_queue("last").await.unwrap();
        client.set_queue("dead", QueueOptions::new().max_attempts(1).dead_letter("last")).await.unwrap();
        client.push("q", "letter").await.unwrap();
        for queue in ["q", "dead"] {
            take_one(&client, queue).await.nack("no").await.unwrap();
        }
        assert_eq!(client.redrive("last", drop).await.unwrap(), 1);
        assert_eq!(drain(&client, "q").await, ["letter"]);
    });
}
