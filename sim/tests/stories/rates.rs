//! A queue's rate and its cap on leased messages, over all nodes.

use std::{cell::RefCell, rc::Rc};

use fabriq_client::Rate;
use tokio::time::{Instant, sleep, timeout};

use crate::*;

async fn fill(client: &Client, count: usize) {
    push_all(client, "q", numbered(count).enumerate().map(|(number, message)| message.key(number.to_string()))).await;
}

#[derive(Default)]
struct Seen {
    times: Vec<Instant>,
    held: usize,
    held_max: usize,
}

/// Holds each message for `work`. Of the consumers at the three nodes one streams, one polls and one does not wait.
async fn consume(sim: &Sim, span: Duration, work: Duration) -> Seen {
    let seen = Rc::new(RefCell::new(Seen::default()));
    let handle = async |delivery: Delivery| {
        let now_held = seen.borrow().held + 1;
        seen.replace_with(|seen| Seen {
            held: now_held,
            held_max: seen.held_max.max(now_held),
            times: std::mem::take(&mut seen.times),
        });
        seen.borrow_mut().times.push(Instant::now());
        sleep(work).await;
        seen.borrow_mut().held -= 1;
        delivery.ack().await.is_ok()
    };
    let clients = [client_at(sim, 0).await, client_at(sim, 1).await, client_at(sim, 2).await];
    let stream = async {
        let consumer = clients[0].consume("q").await.unwrap();
        let deliveries =
            futures_util::stream::unfold(consumer, async |mut consumer| Some((consumer.receive().await, consumer)));
        futures_util::StreamExt::for_each_concurrent(deliveries, None, async |received| {
            if let Ok(Some(delivery)) = received {
                handle(delivery).await;
            }
        })
        .await;
    };
    let pop = async |client: &Client, wait| {
        loop {
            let deliveries = client.pop_with("q", PopOptions::new().max(10).wait(wait)).await.unwrap_or_default();
            futures_util::future::join_all(deliveries.into_iter().map(&handle)).await;
            sleep(Duration::from_millis(20)).await;
        }
    };
    let all = async { tokio::join!(stream, pop(&clients[1], secs(5)), pop(&clients[2], Duration::ZERO)) };
    assert!(timeout(span, all).await.is_err());
    seen.take()
}

/// The most deliveries in any stretch of this length.
fn busiest(times: &[Instant], span: Duration) -> usize {
    (0..times.len()).map(|first| times[first..].partition_point(|time| *time < times[first] + span)).max().unwrap_or(0)
}

#[test]
fn a_rate_holds_within_a_tenth_for_all_consumers_together() {
    for (rate, span) in
        [(Rate { messages: 1, period: secs(3) }, 120), (Rate::per_second(10), 30), (Rate::per_second(700), 8)]
    {
        with_queue(QueueOptions::new().rate(rate), async |sim, client| {
            let expected = (rate.messages * span / rate.period.as_secs()) as usize;
            fill(&client, 2 * expected).await;
            // An idle time saves nothing up.
            sleep(secs(30)).await;
            let Seen { times, .. } = consume(&sim, secs(span), Duration::ZERO).await;
            assert!(times.len().abs_diff(expected) <= expected / 10, "{rate:?}: {} of {expected}", times.len());
            let most = busiest(&times, secs(span / 4));
            assert!(most <= expected / 4 * 11 / 10 + 1, "{rate:?}: {most} in a quarter of the time");
        });
    }
}

#[test]
fn a_cap_is_reached_and_never_passed() {
    for cap in [1, 7, 50] {
        with_queue(QueueOptions::new().max_leased(cap as u64), async |sim, client| {
            fill(&client, 40 * cap).await;
            let Seen { times, held_max, .. } = consume(&sim, secs(20), secs(1)).await;
            assert_eq!(held_max, cap);
            assert!(times.len() >= 17 * cap, "{} with a cap of {cap}", times.len());
        });
    }
}

#[test]
fn both_hold_while_each_node_in_turn_dies_and_comes_back() {
    for options in [QueueOptions::new().rate(Rate::per_second(20)), QueueOptions::new().max_leased(20)] {
        with_queue(options, async |sim, client| {
            fill(&client, 3000).await;
            let faults = async {
                for node in sim.nodes() {
                    sleep(secs(10)).await;
                    sim.cut_power(node);
                    sleep(secs(8)).await;
                    sim.restart(node);
                }
            };
            let (Seen { times, held_max, .. }, ()) = tokio::join!(consume(&sim, secs(70), secs(1)), faults);
            let most = busiest(&times, secs(10));
            assert!(most <= 220 && held_max <= 27, "{most} in ten seconds, and {held_max} at once");
            assert!(times.len() >= 900, "{}", times.len());
        });
    }
}

#[test]
fn a_pop_at_the_cap_finds_nothing_until_a_lease_ends_or_the_cap_does() {
    with_queue(QueueOptions::new(), async |_, client| {
        fill(&client, 50).await;
        let mut held = take(&client, "q", 5).await;
        client.set_queue("q", QueueOptions::new().max_leased(5)).await.unwrap();
        assert!(client.pop_with("q", PopOptions::new().wait(secs(5))).await.unwrap().is_empty());
        held.remove(0).ack().await.unwrap();
        held.extend(take(&client, "q", 1).await);
        assert!(client.pop("q").await.unwrap().is_none());
        client.set_queue("q", QueueOptions::new().max_leased(0)).await.unwrap();
        assert_eq!(drain(&client, "q").await.len(), 44);
    });
}

#[test]
fn a_new_cap_counts_the_leases_that_every_node_has_granted() {
    for before in [QueueOptions::new(), QueueOptions::new().rate(Rate::per_second(100_000))] {
        with_queue(before, async |_, client| {
            fill(&client, 500).await;
            let mut held = take(&client, "q", 100).await;
            client.set_queue("q", QueueOptions::new().rate(Rate::default()).max_leased(120)).await.unwrap();
            for _ in 0..5 {
                held.extend(client.pop_with("q", PopOptions::new().max(500).wait(secs(2))).await.unwrap());
            }
            assert_eq!(held.len(), 120);
        });
    }
}

#[test]
fn a_slow_queue_gives_its_oldest_first_whichever_node_has_it() {
    with_queue(QueueOptions::new().max_leased(1).paused(true), async |_, client| {
        for number in 0..30 {
            client.push("q", Message::new(number.to_string()).key(number.to_string())).await.unwrap();
            sleep(Duration::from_millis(50)).await;
        }
        client.set_queue("q", QueueOptions::new().paused(false)).await.unwrap();
        let mut order = Vec::new();
        for _ in 0..30 {
            let delivery = take_one(&client, "q").await;
            order.push(text(&delivery).parse::<usize>().unwrap());
            delivery.ack().await.unwrap();
        }
        // The first permit goes to the node that asks first.
        assert!(order[1..].is_sorted(), "{order:?}");
    });
}
