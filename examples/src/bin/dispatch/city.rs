//! The riders and drivers, and a check of what the workers make of them.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use fabriq_client::{Client, ConsumeOptions, ErrorKind, RowWrite, Table};
use fabriq_examples::{Bridge, point, somewhere};
use serde_json::json;
use tokio::{task::JoinSet, time::sleep};

use crate::{DRIVERS, MATCHES, RIDES, Ride};

const TRIP: Duration = Duration::from_millis(300);
const SILENCE_MAX: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct City {
    /// How many rides are requested
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    rides: u32,
    /// How many of them wait for a match at once
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..))]
    waiting: u32,
    /// How many drivers there are
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    drivers: u32,
}

#[derive(Default)]
struct Book {
    /// When each ride that has no driver yet was requested.
    waiting: HashMap<String, Instant>,
    /// Until when each driver's latest trip lasts.
    trips: HashMap<String, Instant>,
    times_to_match: Vec<Duration>,
}

impl Book {
    /// Returns when the trip ends.
    fn matched(&mut self, ride: &str, driver: &str, now: Instant) -> Result<Instant> {
        let requested = self.waiting.remove(ride).with_context(|| format!("{ride} got a second driver"))?;
        ensure!(
            self.trips.insert(driver.to_owned(), now + TRIP).is_none_or(|end| end <= now),
            "{driver} holds two rides"
        );
        self.times_to_match.push(now - requested);
        Ok(now + TRIP)
    }
}

impl City {
    pub async fn run(self, client: &Client, bridge: &Bridge, holds: Table) -> Result<()> {
        let mut rng = fastrand::Rng::with_seed(1);
        let run = fastrand::u32(..);
        let driver = |number| point(&format!("driver-{number}"), somewhere(&mut rng), json!({}));
        bridge.put(DRIVERS, (0..self.drivers).map(driver).collect()).await?;

        let mut matches = client.consume_with(MATCHES, ConsumeOptions::new()).await?;
        let mut requests = client.producer(RIDES);
        let mut book = Book::default();
        let mut trips = JoinSet::new();
        let mut seen = std::collections::HashSet::new();
        let started = Instant::now();
        let mut numbers = 0..self.rides;
        while book.times_to_match.len() < self.rides as usize {
            while book.waiting.len() < self.waiting as usize
                && let Some(number) = numbers.next()
            {
                let ride = Ride {
                    id: format!("ride-{run:x}-{number}"),
                    pickup: somewhere(&mut rng),
                    passed: Vec::new(),
                    driver: None,
                };
                requests.send(serde_json::to_vec(&ride)?).await?;
                book.waiting.insert(ride.id, Instant::now());
            }
            let delivery = match tokio::time::timeout(SILENCE_MAX, matches.receive())
                .await
                .context("no match comes; is a worker running?")?
            {
                Err(error) if error.kind() == ErrorKind::Unavailable => continue,
                delivery => delivery?.context("the queue of matches is gone")?,
            };
            // A message may be delivered again, and is then the same match.
            if seen.insert(delivery.id()) {
                let ride: Ride = serde_json::from_slice(delivery.body())?;
                let (driver, version) = ride.driver.context("a match has no driver")?;
                let end = book.matched(&ride.id, &driver, Instant::now())?;
                let holds = holds.clone();
                trips.spawn(async move {
                    tokio::time::sleep_until(end.into()).await;
                    while holds.write(RowWrite::delete(&driver).if_version(version)).await.is_err() {
                        sleep(TRIP).await;
                    }
                });
            }
            drop(delivery.ack());
        }
        let took = started.elapsed();
        let ended = Instant::now();
        trips.join_all().await;
        while let reserved @ 1.. = holds.stats().await?.rows {
            ensure!(ended.elapsed() < SILENCE_MAX, "{reserved} drivers stay reserved");
            sleep(TRIP).await;
        }
        let rides = client.queue_stats(RIDES).await?;
        let made = client.queue_stats(MATCHES).await?;
        let left = rides.ready + rides.leased + rides.delayed + made.ready;
        ensure!(left == 0, "{left} messages are left of rides that are over");

        book.times_to_match.sort_unstable();
        let quantile = |share: f64| book.times_to_match[(f64::from(self.rides - 1) * share) as usize].as_millis();
        println!("{} rides got one driver each in {:.1} s, and every driver is free", self.rides, took.as_secs_f64());
        println!("time to match: p50 {} ms, p99 {} ms, longest {} ms", quantile(0.5), quantile(0.99), quantile(1.0));
        Ok(client.close().await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_book_catches_a_second_driver_and_a_second_ride() {
        let mut book = Book::default();
        let now = Instant::now();
        book.waiting.extend(["a", "b", "c"].map(|ride| (ride.to_owned(), now)));
        let end = book.matched("a", "one", now).unwrap();
        assert_eq!(book.matched("a", "two", now).unwrap_err().to_string(), "a got a second driver");
        book.matched("b", "one", end).unwrap();
        assert_eq!(book.matched("c", "one", end).unwrap_err().to_string(), "one holds two rides");
    }
}
