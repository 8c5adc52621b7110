//! What the doors, such as HTTP and SQS, ask of a node's broker.

use std::{collections::BTreeMap, sync::Arc};

use fabriq_broker::{Broker, Key, Receive, Received, Session};
use fabriq_calls::RequestId;
use fabriq_client::WriteOutcome;
use fabriq_protocol::{
    SECOND,
    batch::MessageRef,
    fault::Code,
    request::{Action, SetQueue, Terms},
    settings::Setting,
    table::WriteRef,
};
use tokio::time::{Instant, sleep, timeout};

use crate::*;

/// One key's session at one node's broker.
pub struct Door(Arc<Broker>, Arc<Key>);

impl Door {
    pub fn open(sim: &Sim, node: usize) -> Self {
        let broker = sim.broker(node);
        let root = broker.keys().unwrap().root().clone();
        Self(broker, root)
    }

    pub async fn receive(&self, queue: &str, receive: Receive) -> Result<Vec<Received>, fabriq_calls::Failure> {
        Session::receive(self, queue, receive, &Default::default()).await
    }

    pub fn for_key(&self, id: &str) -> Self {
        Self(self.0.clone(), self.0.keys().unwrap().get(id).unwrap().clone())
    }
}

impl std::ops::Deref for Door {
    type Target = Session;

    fn deref(&self) -> &Session {
        self.0.session(&self.1)
    }
}

fn waiting(wait: Duration) -> Receive {
    Receive { max: 1, wait, lease: secs(60), ..Receive::default() }
}

fn body(received: &Received) -> &str {
    str::from_utf8(received.message.body()).unwrap()
}

const WITH_SUCCESSORS: Terms = Terms { with_successors: true, prefetch: false, tag: 0 };

async fn receive(door: &Door, max: u32, terms: Terms) -> Vec<Received> {
    door.receive("q", Receive { max, wait: Duration::ZERO, lease: secs(5), terms, holder: None }).await.unwrap()
}

fn bodies(received: &[Received]) -> String {
    received.iter().map(body).collect()
}

#[test]
fn a_renewal_that_follows_a_nack_in_one_request_is_refused_alone() {
    with_queue(QueueOptions::new(), async |sim, client| {
        client.push("q", Message::new("a")).await.unwrap();
        let door = Door::open(&sim, 0);
        let ticket = receive(&door, 1, Terms::default()).await[0].ticket;
        let nack = door.submit(ticket, Action::nack(None, "failed"), &[]);
        let renewal = door.submit(ticket, Action::Renew(SECOND), &[]);
        nack.await.unwrap();
        assert!(renewal.await.unwrap_err().is(Code::LEASE_LOST));
    });
}

#[test]
fn successors_come_with_their_head_and_return_in_order() {
    with_queue(QueueOptions::new(), async |sim, client| {
        for (body, key) in [("a", "1"), ("x", "2"), ("b", "1"), ("c", "1"), ("d", "1")] {
            client.push("q", Message::new(body).key(key)).await.unwrap();
        }
        let door = Door::open(&sim, 0);
        let all = receive(&door, 10, Terms { tag: 7, ..WITH_SUCCESSORS }).await;
        assert_eq!(bodies(&all), "abcdx");
        let again = Door::open(&sim, 2).find_leases("q", 7).await.unwrap();
        assert!(again.iter().map(|one| one.ticket).eq(all.iter().map(|one| one.ticket)));
        for (at, action) in [(3, Action::Hide(0)), (1, Action::Ack), (0, Action::Hide(0)), (4, Action::Ack)] {
            door.settle(all[at].ticket, action).await.unwrap();
        }
        assert_eq!(bodies(&receive(&door, 10, WITH_SUCCESSORS).await), "");
        restart_all(&sim).await;
        tokio::time::sleep(secs(10)).await;
        assert!(Door::open(&sim, 1).settle(all[2].ticket, Action::Ack).await.unwrap_err().is(Code::LEASE_LOST));
        assert_eq!(drain(&client, "q").await, ["a", "c", "d"]);
    });
}

#[test]
fn a_late_ticket_works_until_the_message_is_leased_again() {
    with_queue(QueueOptions::new(), async |sim, client| {
        push_all(&client, "q", numbered(4)).await;
        let door = Door::open(&sim, 0);
        let all = receive(&door, 10, Terms::default()).await;
        let late = async |at: usize, action| {
            door.settle_late(all[at].ticket, action, "q", &door).await.map_err(|failure| failure.fault.code)
        };
        tokio::time::sleep(secs(10)).await;
        assert_eq!(late(1, Action::Ack).await, Ok(()));
        assert_eq!(late(1, Action::Hide(SECOND)).await, Err(Code::NOT_FOUND));
        // Past the time for which the shard remembers the lease.
        tokio::time::sleep(secs(800)).await;
        assert_eq!(late(3, Action::Hide(60 * SECOND)).await, Ok(()));
        assert_eq!(bodies(&receive(&door, 10, Terms::default()).await), "02");
        tokio::time::sleep(secs(10)).await;
        assert_eq!(late(0, Action::Ack).await, Err(Code::LEASE_LOST));
        assert_eq!(late(3, Action::Ack).await, Ok(()));
        tokio::time::sleep(secs(100)).await;
        assert_eq!(drain(&client, "q").await, ["0", "2"]);
    });
}

#[test]
fn a_spent_message_can_wait_for_the_next_pop_to_be_dead_lettered() {
    with_queue(QueueOptions::new().max_attempts(1).dead_letter("dead"), async |sim, client| {
        let door = Door::open(&sim, 0);
        door.admin()
            .change(SetQueue { name: "q".into(), settings: vec![Setting::number(Setting::DEAD_LETTER_ON_POP, 1)] })
            .await
            .unwrap();
        push_all(&client, "q", numbered(3).map(|message| message.key("k"))).await;
        assert_eq!(bodies(&receive(&door, 2, WITH_SUCCESSORS).await), "01");
        tokio::time::sleep(secs(10)).await;
        assert_eq!(client.queue_stats("dead").await.unwrap().pushed, 0);
        assert_eq!(drain(&client, "q").await, ["2"]);
        assert_eq!(drain(&client, "dead").await, ["0", "1"]);
    });
}

#[test]
fn quiet_tenants_go_first_and_noisy_ones_take_turns() {
    with_queue(QueueOptions::new(), async |sim, client| {
        let tenant = |name: &'static str, count| (0..count).map(move |_| Message::new(name).tenant(name));
        push_all(&client, "q", tenant("a", 20_000)).await;
        push_all(&client, "q", tenant("b", 10_000)).await;
        client.push("q", Message::new("c").tenant("c")).await.unwrap();
        let mut first = Vec::new();
        for _ in 0..3 {
            first.push(take_one(&client, "q").await);
        }
        assert!(first.iter().any(|delivery| delivery.body() == b"c"));
        first.extend(take(&client, "q", 4998).await);
        assert!(first.iter().filter(|delivery| delivery.body() == b"b").count() > 1000);
        ack_all(first).await;
        restart_all(&sim).await;
        let mut served = 5000;
        for _ in 0..20 {
            client.push("q", Message::new("c").tenant("c")).await.unwrap();
            for polls in 1.. {
                assert!(polls <= 6, "the quiet tenant waits");
                let delivery = take_one(&client, "q").await;
                let is_quiet = delivery.body() == b"c";
                delivery.ack().await.unwrap();
                if is_quiet {
                    break;
                }
                served += 1;
            }
        }
        assert_eq!(drain(&client, "q").await.len(), 30_000 - served);
    });
}

/// Senders race with the same ids under different keys, and receivers delete, return or ignore what they get, while
/// the other nodes lose power.
#[test]
fn ids_count_across_keys_and_keys_keep_their_order_under_faults() {
    for seed in 0..fabriq_sim::sized(6, 200) as u64 {
        simulate(seed, Setup { shards: 8, ..Setup::nodes(5) }, async |sim| {
            let client = sim.client().await;
            client.create_queue("q").await.unwrap();
            let door = Door::open(&sim, 0);
            let other_door = Door::open(&sim, 1);
            let send = async |door: &Door, key: &str| {
                let mut ids = Vec::new();
                for first in (0..200).step_by(5) {
                    let numbers: Vec<String> = (first..first + 5).map(|number: u32| number.to_string()).collect();
                    let message = |number| MessageRef {
                        key: Some(key),
                        dedup_id: Some(number),
                        body: str::as_bytes(number),
                        ..MessageRef::default()
                    };
                    let messages: Vec<_> = numbers.iter().map(String::as_str).map(message).collect();
                    ids.extend(door.push_once_across_keys("q", &messages).await.into_iter().map(Result::unwrap));
                    tokio::time::sleep(Duration::from_millis(sim.rng().u64(..400))).await;
                }
                ids
            };
            let receive_all = async {
                let mut rng = sim.rng();
                let mut deleted = Vec::new();
                let mut pending = BTreeMap::<String, Vec<usize>>::new();
                for round in 0.. {
                    assert!(round < 2000, "seed {seed}: messages are missing");
                    if deleted.len() == 200 {
                        break;
                    }
                    let received = door
                        .receive(
                            "q",
                            Receive {
                                max: rng.u32(1..=10),
                                wait: secs(1),
                                lease: secs(1),
                                terms: WITH_SUCCESSORS,
                                holder: None,
                            },
                        )
                        .await
                        .unwrap();
                    let mut last = BTreeMap::new();
                    for one in received {
                        let ticket = one.ticket;
                        let key = one.message.content().key.unwrap().to_owned();
                        let number: usize = body(&one).parse().unwrap();
                        let open = pending.entry(key.clone()).or_default();
                        let previous = last.insert(key, number);
                        assert!(
                            previous < Some(number)
                                && open.iter().all(|&open| open >= number || Some(open) <= previous),
                            "seed {seed}"
                        );
                        open.retain(|open| *open != number);
                        let action = [Action::Ack, Action::Ack, Action::Ack, Action::Hide(0), Action::Start]
                            [rng.usize(..5)]
                        .clone();
                        if door.settle(ticket, action.clone()).await.is_ok() && action == Action::Ack {
                            deleted.push(number.to_string());
                        } else {
                            open.push(number);
                        }
                    }
                }
                deleted
            };
            let faults = async {
                for node in 2..5 {
                    tokio::time::sleep(secs(1)).await;
                    sim.cut_power(node);
                    tokio::time::sleep(secs(2)).await;
                    sim.restart(node);
                    sim.settle().await;
                }
            };
            let (one, other, deleted, ()) =
                tokio::join!(biased; send(&door, "1"), send(&other_door, "2"), receive_all, faults);
            assert_eq!(one, other, "seed {seed}");
            assert_eq!(numbers(deleted), Vec::from_iter(0..200), "seed {seed}");
            assert_eq!(client.queue_stats("q").await.unwrap().pushed, 200);
        });
    }
}

#[test]
fn a_receive_that_is_dropped_at_any_moment_spends_no_attempt() {
    with_queue(QueueOptions::new(), async |sim, client| {
        let door = Door::open(&sim, 1);
        let mut dropped = 0;
        for millis in 0..12 {
            client.push("q", Message::new("x").key(millis.to_string())).await.unwrap();
            match timeout(Duration::from_millis(millis), door.receive("q", Receive { max: 2, ..waiting(secs(1)) }))
                .await
            {
                Ok(received) => door.settle(received.unwrap()[0].ticket, Action::Release).await.unwrap(),
                Err(_) => dropped += 1,
            }
            let again = door.receive("q", waiting(secs(1))).await.unwrap();
            assert_eq!(again[0].message.span().attempt, 1);
            door.settle(again[0].ticket, Action::Ack).await.unwrap();
        }
        assert!(dropped > 2);
    });
}

#[test]
fn pushes_through_a_broker_are_stored_once_and_resume_soon_after_a_leader_freezes() {
    with_queue(QueueOptions::new(), async |sim, client| {
        let door = Door::open(&sim, 0);
        let keys: Vec<String> = (0..20).map(|key| key.to_string()).collect();
        let messages: Vec<_> = keys.iter().map(|key| MessageRef { key: Some(key), ..MessageRef::default() }).collect();
        let pushing = async {
            for _ in 0..100 {
                let started = Instant::now();
                assert!(door.push("q", &messages).await.iter().all(Result::is_ok));
                assert!(started.elapsed() < Duration::from_millis(500));
            }
        };
        let freezing = async {
            sleep(Duration::from_millis(102)).await;
            sim.pause(1, secs(5));
        };
        tokio::join!(biased; pushing, freezing);
        assert_eq!(client.queue_stats("q").await.unwrap().pushed, 2000);
    });
}

#[test]
fn a_node_that_drains_serves_its_own_broker_until_that_stops() {
    with_queue(QueueOptions::new(), async |sim, client| {
        let door = Door::open(&sim, 0);
        let draining = async {
            sleep(secs(1)).await;
            sim.drain(0).await;
            client.push("q", "late").await.unwrap();
        };
        let (received, ()) = tokio::join!(biased; door.receive("q", waiting(secs(4))), draining);
        assert_eq!(bodies(&received.unwrap()), "late");
        let (refused, ()) = tokio::join!(biased; door.receive("q", waiting(secs(60))), async { door.0.stop() });
        assert!(refused.is_err_and(|failure| failure.is_unavailable()));
    });
}

#[test]
fn a_push_that_is_repeated_at_other_nodes_through_crashes_is_stored_once_and_keeps_its_ids() {
    with_queue(QueueOptions::new(), async |sim, client| {
        // So many subscribers make each leader take a batch in parts.
        client.create_topic("t").await.unwrap();
        for queue in (0..40).map(|number| format!("s{number}")).chain(["q".to_owned()]) {
            client.create_queue(&queue).await.unwrap();
            client.subscribe("t", queue.as_str()).await.unwrap();
        }
        let texts = Vec::from_iter((0..300).map(|number| (number % 3 > 0, format!("{number}"))));
        let messages = Vec::from_iter(texts.iter().map(|(has_key, text)| MessageRef {
            body: text.as_bytes(),
            key: has_key.then_some("key"),
            delay: has_key.then_some(1),
            ..MessageRef::default()
        }));
        for round in 0..6 {
            let request = RequestId::of([&[round][..]]);
            let push = async |node: usize| {
                let placed = Door::open(&sim, node % 3).push_once(request, "t", Default::default(), &messages).await;
                Vec::from_iter(placed.into_iter().map(|placed| placed.unwrap().id()))
            };
            let first = usize::from(round);
            let _ = timeout(millis(2 * u64::from(round)), push(first)).await;
            sim.cut_power(first % 3);
            let (one, other) = tokio::join!(push(first + 1), push(first + 2));
            sim.restart(first % 3);
            sim.settle().await;
            assert!(one == other && one == push(first).await);
            assert_eq!(client.queue_stats("q").await.unwrap().pushed, 300 * u64::from(round + 1));
        }
    });
}

#[test]
fn a_write_that_is_repeated_at_two_nodes_at_once_takes_effect_once() {
    with_queue(QueueOptions::new(), async |sim, client| {
        let table = client.create_table("rows", "test").await.unwrap();
        let body = WriteRef { value: Some(b"v"), version: Some(0), ..WriteRef::default() }.encode();
        let write = async |node, request: &str| {
            let write = MessageRef { body: &body, key: Some("k"), ..MessageRef::default() };
            let placed = Door::open(&sim, node)
                .push_once(RequestId::of([request.as_bytes()]), "@rows", Default::default(), &[write])
                .await;
            WriteOutcome::from(placed.into_iter().next().unwrap().unwrap())
        };
        let (one, other) = tokio::join!(write(0, "a"), write(1, "a"));
        let version = table.get("k").await.unwrap().unwrap().version();
        restart_all(&sim).await;
        assert_eq!([one, other, write(2, "a").await], [WriteOutcome::Done(version); 3]);
        assert_eq!(write(2, "b").await, WriteOutcome::Conflict(version));
    });
}

#[test]
fn a_receive_that_is_cancelled_at_another_node_spends_no_attempt_and_gets_no_more() {
    with_queue(QueueOptions::new(), async |sim, client| {
        client.push("q", "lost").await.unwrap();
        let marked = Receive { holder: Some(7), ..waiting(secs(1)) };
        assert_eq!(bodies(&Door::open(&sim, 0).receive("q", marked).await.unwrap()), "lost");
        Door::open(&sim, 1).cancel(7).await.unwrap();
        assert!(Door::open(&sim, 2).receive("q", marked).await.unwrap_or_default().is_empty());
        assert_eq!(take_one(&client, "q").await.attempt(), 1);
    });
}
