//! A consumer that names no prefetch takes ahead as much as its pace calls for.

use fabriq_client::Consumer;
use tokio::time::{Instant, sleep};

use crate::*;

async fn race(consumer: &mut Consumer, count: usize) {
    for _ in 0..count {
        drop(consumer.receive().await.unwrap().unwrap().ack());
    }
}

#[test]
fn a_fast_consumer_takes_far_ahead_and_gives_that_back_when_it_stops() {
    with_queue(QueueOptions::new(), async |_, client| {
        push_all(&client, "q", numbered(200_000)).await;
        let mut consumer = client.consume("q").await.unwrap();
        let leased = async || client.queue_stats("q").await.unwrap().leased;
        sleep(secs(1)).await;
        assert_eq!(leased().await, 256);

        let started = Instant::now();
        race(&mut consumer, 100_000).await;
        // At 256 for each round trip of several milliseconds, this would take seconds.
        assert!(started.elapsed() < Duration::from_millis(500), "{:?}", started.elapsed());
        sleep(Duration::from_millis(50)).await;
        assert!(leased().await > 8000);

        fabriq_sim::eventually("it gives back", secs(3), async || leased().await <= 512).await;
        assert_eq!(take_one(&client, "q").await.attempt(), 1);
    });
}

#[test]
fn a_consumer_that_was_fast_and_then_idle_takes_little_of_the_next_burst() {
    with_queue(QueueOptions::new(), async |_, client| {
        push_all(&client, "q", numbered(50_000)).await;
        let mut consumer = client.consume("q").await.unwrap();
        race(&mut consumer, 50_000).await;
        sleep(secs(3)).await;
        push_all(&client, "q", numbered(50_000)).await;
        sleep(Duration::from_millis(50)).await;
        assert!((256..=512).contains(&client.queue_stats("q").await.unwrap().leased));
        race(&mut consumer, 50_000).await;
    });
}
