//! What gateways such as the SQS layer ask of the cluster.

use std::collections::BTreeMap;

use fabriq_client::{
    ErrorKind,
    internals::{Gateway, Receive, Received},
};
use fabriq_protocol::{
    SECOND,
    batch::MessageRef,
    request::{Action, SetQueue, Terms},
    settings::Setting,
};

use crate::*;

const WITH_FOLLOWERS: Terms = Terms { with_successors: true, tag: 0 };

async fn receive(gateway: &Gateway, max: u32, terms: Terms) -> Vec<Received> {
    gateway.receive("q", Receive { max, wait: Duration::ZERO, lease: secs(5), terms }).await.unwrap()
}

fn bodies(received: &[Received]) -> String {
    received.iter().map(|one| text(&one.message)).collect()
}

#[test]
fn followers_come_with_their_head_and_return_in_order() {
    with_queue(QueueOptions::new(), async |sim, client| {
        for (body, key) in [("a", "1"), ("x", "2"), ("b", "1"), ("c", "1"), ("d", "1")] {
            client.push("q", Message::new(body).key(key)).await.unwrap();
        }
        let gateway = Gateway(client);
        let all = receive(&gateway, 10, Terms { tag: 7, ..WITH_FOLLOWERS }).await;
        assert_eq!(bodies(&all), "abcdx");
        let again = Gateway(client_at(&sim, 2).await).find_leases("q", 7).await.unwrap();
        assert!(again.iter().map(|one| one.ticket).eq(all.iter().map(|one| one.ticket)));
        for (at, action) in [(3, Action::Hide(0)), (1, Action::Ack), (0, Action::Hide(0)), (4, Action::Ack)] {
            gateway.settle(all[at].ticket, action, None).await.unwrap();
        }
        assert_eq!(bodies(&receive(&gateway, 10, WITH_FOLLOWERS).await), "");
        restart_all(&sim).await;
        tokio::time::sleep(secs(10)).await;
        assert_eq!(gateway.settle(all[2].ticket, Action::Ack, None).await.unwrap_err().kind(), ErrorKind::LeaseLost);
        assert_eq!(drain(&gateway.0, "q").await, ["a", "c", "d"]);
    });
}

#[test]
fn a_late_ticket_works_until_the_message_is_leased_again() {
    with_queue(QueueOptions::new(), async |_, client| {
        push_all(&client, "q", numbered(4)).await;
        let gateway = Gateway(client);
        let all = receive(&gateway, 10, Terms::default()).await;
        let late = async |at: usize, action| {
            gateway.settle(all[at].ticket, action, Some((&gateway, "q"))).await.map_err(|error| error.kind())
        };
        tokio::time::sleep(secs(10)).await;
        assert_eq!(late(1, Action::Ack).await, Ok(()));
        assert_eq!(late(1, Action::Hide(SECOND)).await, Err(ErrorKind::NotFound));
        // Past the time for which the shard remembers the lease.
        tokio::time::sleep(secs(800)).await;
        assert_eq!(late(3, Action::Hide(60 * SECOND)).await, Ok(()));
        assert_eq!(bodies(&receive(&gateway, 10, Terms::default()).await), "02");
        tokio::time::sleep(secs(10)).await;
        assert_eq!(late(0, Action::Ack).await, Err(ErrorKind::LeaseLost));
        assert_eq!(late(3, Action::Ack).await, Ok(()));
        tokio::time::sleep(secs(100)).await;
        assert_eq!(drain(&gateway.0, "q").await, ["0", "2"]);
    });
}

#[test]
fn a_spent_message_can_wait_for_the_next_pop_to_be_dead_lettered() {
    with_queue(QueueOptions::new().max_attempts(1).dead_letter("dead"), async |_, client| {
        let gateway = Gateway(client.clone());
        gateway
            .change(SetQueue { name: "q".into(), settings: vec![Setting::number(Setting::DEAD_LETTER_ON_POP, 1)] })
            .await
            .unwrap();
        push_all(&client, "q", numbered(3).map(|message| message.key("k"))).await;
        assert_eq!(bodies(&receive(&gateway, 2, WITH_FOLLOWERS).await), "01");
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
/// nodes lose power.
#[test]
fn ids_count_across_keys_and_keys_keep_their_order_under_faults() {
    for seed in 0..fabriq_sim::sized(6, 200) as u64 {
        simulate(seed, Setup::nodes(3), async |sim| {
            let gateway = Gateway(sim.client().await);
            gateway.0.create_queue("q").await.unwrap();
            let send = async |key: &str| {
                let (gateway, mut ids) = (Gateway(sim.client().await), Vec::new());
                for first in (0..200).step_by(5) {
                    let numbers: Vec<String> = (first..first + 5).map(|number: u32| number.to_string()).collect();
                    let message = |number| MessageRef {
                        key: Some(key),
                        dedup_id: Some(number),
                        body: str::as_bytes(number),
                        ..MessageRef::default()
                    };
                    let messages: Vec<_> = numbers.iter().map(String::as_str).map(message).collect();
                    ids.extend(gateway.push("q", &messages, true).await.into_iter().map(Result::unwrap));
                    tokio::time::sleep(Duration::from_millis(sim.rng().u64(..400))).await;
                }
                ids
            };
            let receive_all = async {
                let (mut rng, mut deleted, mut pending) =
                    (sim.rng(), Vec::new(), BTreeMap::<String, Vec<usize>>::new());
                for round in 0.. {
                    assert!(round < 2000, "seed {seed}: messages are missing");
                    if deleted.len() == 200 {
                        break;
                    }
                    let received = gateway
                        .receive(
                            "q",
                            Receive { max: rng.u32(1..=10), wait: secs(1), lease: secs(1), terms: WITH_FOLLOWERS },
                        )
                        .await
                        .unwrap();
                    let mut last = BTreeMap::new();
                    for Received { message, ticket } in received {
                        let (key, number) =
                            (message.key().unwrap().to_owned(), text(&message).parse::<usize>().unwrap());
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
                        if gateway.settle(ticket, action.clone(), None).await.is_ok() && action == Action::Ack {
                            deleted.push(number.to_string());
                        } else {
                            open.push(number);
                        }
                    }
                }
                deleted
            };
            let faults = async {
                for node in sim.nodes() {
                    tokio::time::sleep(secs(1)).await;
                    sim.cut_power(node);
                    tokio::time::sleep(secs(2)).await;
                    sim.restart(node);
                    sim.settle().await;
                }
            };
            let (one, other, deleted, ()) = tokio::join!(biased; send("1"), send("2"), receive_all, faults);
            assert_eq!(one, other, "seed {seed}");
            assert_eq!(numbers(deleted), Vec::from_iter(0..200), "seed {seed}");
            assert_eq!(gateway.0.queue_stats("q").await.unwrap().pushed, 200);
        });
    }
}
