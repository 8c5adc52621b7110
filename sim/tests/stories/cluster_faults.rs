//! Faults of machines and networks that have broken other queues.

use std::time::Duration;

use fabriq_client::{ConnectOptions, ErrorKind, Message, PopOptions, QueueOptions};
use fabriq_protocol::reply::Reply;
use fabriq_sim::{Host, Setup, eventually};
use tokio::time::{Instant, sleep, timeout};

use crate::*;

#[test]
fn confirmed_pushes_and_acks_survive_a_power_cut_to_all() {
    with_queue(QueueOptions::new(), async |sim, client| {
        sim.nodes().into_iter().for_each(|node| sim.set_sync_time(node, 30));
        for _ in 0..5 {
            push_all(&client, "q", numbered(100)).await;
            restart_all(&sim).await;
            let acked = take(&client, "q", 60).await;
            let mut bodies: Vec<String> = acked.iter().map(|delivery| text(delivery)).collect();
            ack_all(acked).await;
            restart_all(&sim).await;
            bodies.extend(drain(&client, "q").await);
            assert_eq!(numbers(bodies), Vec::from_iter(0..100));
        }
    });
}

#[test]
fn pausing_a_minority_around_a_power_cut_leaves_one_history() {
    under_load(Setup::nodes(3), async |sim| {
        for (paused, cut, next) in [(0, 1, 2), (2, 0, 1), (1, 2, 0)] {
            sim.pause(paused, secs(3));
            sleep(secs(3)).await;
            sim.cut_power(cut);
            sim.pause(next, secs(3));
            sim.restart(cut);
            sleep(secs(4)).await;
        }
    });
}

#[test]
fn a_lost_reply_and_a_fail_over_repeat_nothing() {
    with_queue(QueueOptions::new(), async |sim, client| {
        let lose_next = |is_wanted: fn(&Reply) -> bool| {
            let (lost, node) = tokio::sync::oneshot::channel();
            let mut lost = Some(lost);
            sim.lose_replies(move |node, reply| {
                lost.take_if(|_| is_wanted(reply)).is_some_and(|lost| lost.send(node).is_ok())
            });
            let sim = sim.clone();
            async move {
                let node = node.await.unwrap();
                sim.kill(node);
                sleep(secs(3)).await;
                sim.restart(node);
            }
        };
        let failing = lose_next(|reply| matches!(reply, Reply::Pushed(_)));
        let id = tokio::join!(client.push("q", "once"), failing).0.unwrap();
        assert_eq!(client.queue_stats("q").await.unwrap().pushed, 1);
        sim.settle().await;

        let failing = lose_next(|reply| matches!(reply, Reply::Leased(_)));
        let started = Instant::now();
        let delivery = tokio::join!(take_one(&client, "q"), failing).0;
        assert_eq!((delivery.id(), delivery.attempt()), (id, 1), "the lost pop spent no attempt");
        assert!(started.elapsed() < secs(10), "the lost pop was cancelled, not waited out");
        sim.settle().await;

        let failing = lose_next(|reply| matches!(reply, Reply::Settled(_)));
        tokio::join!(delivery.ack_and_push([("dead", "output")]), failing).0.unwrap();
        sleep(secs(40)).await;
        assert_eq!((drain(&client, "q").await.len(), drain(&client, "dead").await), (0, vec!["output".to_owned()]));
    });
}

#[test]
fn a_deposed_leader_confirms_nothing_that_is_lost() {
    under_load(Setup::nodes(3), async |sim| {
        for leader in 0..3 {
            // Clients can still reach it, so it goes on taking writes that it cannot commit.
            for other in (0..3).filter(|&other| other != leader).map(Host::Node) {
                sim.cut(Host::Node(leader), other);
                sim.cut(other, Host::Node(leader));
            }
            sleep(secs(4)).await;
            sim.mend_network();
            sleep(secs(3)).await;
        }
    });
}

#[test]
fn an_old_ack_is_refused_once_the_message_is_leased_again() {
    with_queue(QueueOptions::new().lease(secs(2)), async |sim, client| {
        client.push("q", "contested").await.unwrap();
        let (slow, host) = sim.client_at(&[0], ConnectOptions::new()).await;
        let old = take_one(&slow, "q").await;
        sleep(Duration::from_millis(100)).await;
        sim.isolate(host);
        let old_lease = old.lease();
        let old_ack = old.ack();
        let new = take_one(&client, "q").await;
        assert!(new.lease() > old_lease && new.attempt() == 2);
        sim.mend_network();
        let refusal = old_ack.await.unwrap_err();
        assert_eq!((refusal.kind(), refusal.is_outcome_unknown()), (ErrorKind::LeaseLost, false));
        new.ack().await.unwrap();
    });
}

#[test]
fn a_backlog_drains_after_a_restart_with_no_further_push() {
    with_queue(QueueOptions::new(), async |sim, client| {
        // A run each, and more of them than a table keeps in memory.
        push_all(&client, "q", numbered(6000).enumerate().map(|(at, message)| message.priority(at as u8 % 2))).await;
        sleep(secs(3)).await;
        restart_all(&sim).await;
        assert_eq!(numbers(drain(&client, "q").await), Vec::from_iter(0..6000));
    });
}

#[test]
fn a_node_paused_past_every_time_out_goes_on_without_a_restart() {
    under_load(Setup::nodes(3), async |sim| {
        sim.pause(0, secs(90));
        sleep(secs(95)).await;
    });
}

#[test]
fn leases_outlast_a_partition_of_their_leader() {
    with_queue(QueueOptions::new().lease(secs(10)), async |sim, client| {
        push_all(&client, "q", numbered(40)).await;
        let mut held = take(&client, "q", 40).await;
        let leader = leader_of(&sim, held[0].id()).await;
        let leased_at = Instant::now();
        let dropped: Vec<String> = held.split_off(20).iter().map(|delivery| text(delivery)).collect();
        sim.isolate(Host::Node(leader));
        sleep(secs(6)).await;
        sim.mend_network();
        let returned = take(&client, "q", 20).await;
        assert!(leased_at.elapsed() < secs(11));
        assert_eq!(numbers(returned.iter().map(|delivery| text(delivery)).collect()), numbers(dropped));
        sleep(secs(20)).await;
        ack_all(held).await;
    });
}

#[test]
fn a_waiting_consumer_follows_leadership() {
    with_queue(QueueOptions::new(), async |sim, client| {
        let mut consumer = client_at(&sim, 0).await.consume("q").await.unwrap();
        for (round, node) in [1, 2, 0, 1].into_iter().enumerate() {
            if round % 2 == 0 {
                sim.stop(node).await
            } else {
                sim.kill(node)
            }
            for _ in 0..2 {
                for key in 0..12 {
                    let id = client.push("q", Message::new("x").key(key.to_string())).await.unwrap();
                    let delivery = timeout(secs(6), consumer.receive()).await.unwrap().unwrap().unwrap();
                    assert_eq!(delivery.id(), id);
                    delivery.ack().await.unwrap();
                }
                sim.restart(node);
                sim.settle().await;
            }
        }
    });
}

#[test]
fn closing_a_client_sends_the_acks_and_pushes_that_nobody_awaited() {
    with_queue(QueueOptions::new(), async |sim, watcher| {
        let (client, host) = sim.client_at(&[0, 1, 2], ConnectOptions::new()).await;
        client.push("q", "first").await.unwrap();
        drop(take_one(&client, "q").await.ack());
        drop(client.producer("q").send("second").await.unwrap());
        client.close().await.unwrap();
        sim.isolate(host);
        tokio::time::sleep(secs(120)).await;
        assert_eq!(drain(&watcher, "q").await, ["second"]);
    });
}

#[test]
fn closing_a_client_in_a_partition_keeps_its_deadline() {
    with_queue(QueueOptions::new(), async |sim, _| {
        let (client, host) = sim.client_at(&[0, 1, 2], ConnectOptions::new().timeout(secs(3))).await;
        client.push("q", "held").await.unwrap();
        let held = take_one(&client, "q").await;
        let _consumer = client.consume("q").await.unwrap();
        sim.isolate(host);
        let push = client.producer("q").send("late").await.unwrap();
        let ack = held.ack();
        let started = Instant::now();
        let _ = client.close().await;
        assert!(push.await.is_err() && ack.await.unwrap_err().is_outcome_unknown());
        assert!(started.elapsed() < Duration::from_millis(3500));
    });
}

#[test]
fn one_wrong_clock_expires_nothing_early_or_late() {
    for (node, error_ms) in [(0, 3_600_000), (1, -3_600_000), (2, 3_600_000), (0, -3_600_000)] {
        with_queue(QueueOptions::new().lease(secs(10)).retention(secs(600)), async |sim, client| {
            let keyed = || (0..40).map(|key| Message::new("x").key(key.to_string()));
            push_all(&client, "q", keyed()).await;
            let started = Instant::now();
            drop(take(&client, "q", 40).await);
            sim.set_clock_error(node, error_ms);
            push_all(&client, "dead", keyed().map(|message| message.delay(secs(10)))).await;
            sim.kill(node);
            sim.restart(node);
            tokio::time::sleep_until(started + secs(9)).await;
            assert!(client.pop("q").await.unwrap().is_none() && client.pop("dead").await.unwrap().is_none());
            let _both = (take(&client, "q", 40).await, take(&client, "dead", 40).await);
            assert!(started.elapsed() < secs(12));
        });
    }
}

#[test]
fn without_a_majority_calls_fail_in_time_and_say_why() {
    with_queue(QueueOptions::new(), async |sim, _| {
        let client = sim.client_at(&[0], ConnectOptions::new().timeout(secs(5))).await.0;
        (1..3).for_each(|node| sim.kill(node));
        sleep(secs(4)).await;
        let started = Instant::now();
        let (push, pop, create) = tokio::join!(client.push("q", "x"), client.pop("q"), client.create_queue("other"));
        assert!(started.elapsed() < secs(6), "{:?}", started.elapsed());
        for error in [push.unwrap_err(), pop.unwrap_err(), create.unwrap_err()] {
            let text = error.to_string();
            assert!(
                text.starts_with("failed") && text.contains("no majority") && text.contains("node-2:7400"),
                "{text}"
            );
        }
    });
}

#[test]
fn a_consumer_is_told_of_a_lost_majority_and_goes_on_when_that_is_back() {
    with_queue(QueueOptions::new(), async |sim, pusher| {
        let client = sim.client_at(&[0], ConnectOptions::new().timeout(secs(5))).await.0;
        let mut consumer = client.consume("q").await.unwrap();
        (1..3).for_each(|node| sim.kill(node));
        let told = timeout(secs(15), consumer.receive()).await.unwrap().unwrap_err();
        for error in [told, client.consume("q").await.unwrap_err()] {
            assert!(error.kind() == ErrorKind::Unavailable && error.to_string().contains("no majority"), "{error}");
        }
        (1..3).for_each(|node| sim.restart(node));
        pusher.push("q", "x").await.unwrap();
        eventually("it is received", secs(10), async || consumer.receive().await.is_ok_and(|got| got.is_some())).await;
    });
}

#[test]
fn consumers_and_long_pops_leave_a_node_that_is_cut_off_from_its_peers() {
    with_queue(QueueOptions::new(), async |sim, _| {
        let client = client_at(&sim, 0).await;
        let pusher = client_at(&sim, 1).await;
        let mut consumer = client.consume("q").await.unwrap();
        let pushing = async {
            sleep(secs(1)).await;
            for (one, other) in [(0, 1), (0, 2), (1, 0), (2, 0)] {
                sim.cut(Host::Node(one), Host::Node(other));
            }
            sleep(secs(2)).await;
            pusher.push("q", "x").await.and(pusher.push("dead", "y").await).unwrap();
        };
        let all = async { tokio::join!(consumer.receive(), take_one(&client, "dead"), pushing) };
        let (consumed, popped, ()) = timeout(secs(9), all).await.unwrap();
        assert_eq!([text(&consumed.unwrap().unwrap()), text(&popped)], ["x", "y"]);
    });
}

#[test]
fn a_client_that_reaches_one_node_is_relayed_to_the_others() {
    with_queue(QueueOptions::new(), async |sim, _| {
        let (client, host) = sim.client_at(&[0], ConnectOptions::new()).await;
        (1..3).for_each(|node| sim.cut(host, Host::Node(node)));
        push_all(&client, "q", numbered(50).enumerate().map(|(key, message)| message.key(key.to_string()))).await;
        assert_eq!(numbers(drain(&client, "q").await), Vec::from_iter(0..50));
    });
}

#[test]
fn a_full_disk_refuses_pushes_and_serves_pops() {
    with_queue(QueueOptions::new(), async |sim, client| {
        push_all(&client, "q", numbered(10)).await;
        sim.set_disk_full(2, true);
        sleep(Duration::from_millis(50)).await;
        let refusal = client.push("q", "x").await.unwrap_err();
        assert_eq!((refusal.kind(), refusal.is_outcome_unknown()), (ErrorKind::DiskFull, false));
        assert_eq!(drain(&client, "q").await.len(), 10);
        sim.set_disk_full(2, false);
        eventually("pushes resume", secs(1), async || client.push("q", "x").await.is_ok()).await;
    });
}

#[test]
fn an_idle_producer_outlives_its_session_and_a_late_ack_is_unknown() {
    with_queue(QueueOptions::new().lease(secs(1)), async |sim, _| {
        let (client, host) = sim.client_at(&[0], ConnectOptions::new()).await;
        let keyed = |body: &str| Message::new(body).key("one shard");
        client.push("q", keyed("first")).await.unwrap();
        let held = take_one(&client, "q").await;
        sim.isolate(host);
        sleep(secs(700)).await;
        sim.mend_network();
        assert!(held.ack().await.unwrap_err().is_outcome_unknown());
        client.push("q", keyed("second")).await.unwrap();
        assert_eq!(drain(&client, "q").await, ["first", "second"]);
        assert!(client.pop_with("q", PopOptions::new().wait(secs(2))).await.unwrap().is_empty());
    });
}
