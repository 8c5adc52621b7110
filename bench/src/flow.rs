//! Numbered messages through a queue, with a ledger that knows whether each came out once.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use fabriq_client::{Client, Delivery, Message, Settlement};
use fabriq_launcher::Cluster;
use tokio::sync::Semaphore;

pub const BODY_BYTES: usize = 200;
const SMALL_BODY_BYTES: usize = 16;
/// How far pushes may run ahead of acks, so that the queue stays short.
const WINDOW: usize = 48 << 10;
const STEP: u64 = 1024;
const SILENCE_MAX: Duration = Duration::from_secs(45);

/// A body that starts with its number, and does not compress.
pub fn body(number: u64, rng: &mut fastrand::Rng) -> Vec<u8> {
    let mut body = vec![0; BODY_BYTES];
    rng.fill(&mut body[8..]);
    body[..8].copy_from_slice(&number.to_le_bytes());
    body
}

pub fn number_of(body: &[u8]) -> Result<u64> {
    Ok(u64::from_le_bytes(
        *body
            .first_chunk()
            .filter(|_| [BODY_BYTES, SMALL_BODY_BYTES].contains(&body.len()))
            .context("a body came back with another length")?,
    ))
}

pub struct Ledger {
    seen: Vec<bool>,
    pub distinct: u64,
    pub repeated: u64,
    pub hops: [u64; 4],
}

impl Ledger {
    pub fn new(total: u64) -> Self {
        Self { seen: vec![false; total as usize], distinct: 0, repeated: 0, hops: [0; 4] }
    }

    pub fn expect_one(&mut self) {
        self.seen.push(false);
    }

    pub fn record(&mut self, body: &[u8]) -> Result<()> {
        self.note(number_of(body)?)
    }

    pub fn note(&mut self, number: u64) -> Result<()> {
        let seen = self.seen.get_mut(number as usize).context("a message came that was never sent")?;
        *if std::mem::replace(seen, true) { &mut self.repeated } else { &mut self.distinct } += 1;
        Ok(())
    }

    pub fn lost(&self) -> u64 {
        self.seen.len() as u64 - self.distinct
    }

    pub fn check(&self) -> Result<()> {
        ensure!(
            self.lost() == 0 && self.repeated == 0,
            "{} messages were lost and {} repeated",
            self.lost(),
            self.repeated
        );
        Ok(())
    }
}

/// Pushes `total` messages, each shaped by `shape`, and waits for `window` where there is one.
pub async fn fill(
    client: &Client,
    queue: &str,
    total: u64,
    window: Option<&Semaphore>,
    shape: impl Fn(Message, u64) -> Message,
) -> Result<()> {
    let mut producer = client.producer(queue);
    let mut rng = fastrand::Rng::with_seed(total);
    for number in 0..total {
        if number.is_multiple_of(STEP) {
            if let Some(window) = window {
                window.acquire_many(STEP as u32).await?.forget();
            }
            tokio::task::yield_now().await;
        }
        producer.send(shape(body(number, &mut rng).into(), number)).await?;
    }
    Ok(producer.flush().await?)
}

/// Takes messages until it has all of them or they stop coming, and has each settlement confirmed.
pub async fn drain(
    client: &Client,
    queue: &str,
    total: u64,
    window: Option<&Semaphore>,
    mut settle: impl AsyncFnMut(Delivery) -> Result<Option<Settlement>>,
) -> Result<Ledger> {
    let mut consumer = client.consume(queue).await?;
    let mut ledger = Ledger::new(total);
    let mut unconfirmed = VecDeque::new();
    let mut silence = std::pin::pin!(tokio::time::sleep(SILENCE_MAX));
    while ledger.lost() > 0 {
        let delivery = tokio::select! {
            biased;
            delivery = consumer.receive() => delivery?.context("the stream has ended")?,
            () = &mut silence => break,
        };
        ledger.record(delivery.body())?;
        ledger.hops[usize::from(delivery.hops())] += 1;
        unconfirmed.extend(settle(delivery).await?);
        if ledger.distinct.is_multiple_of(STEP) {
            silence.as_mut().reset(tokio::time::Instant::now() + SILENCE_MAX);
            window.inspect(|window| window.add_permits(STEP as usize));
            while let is_over = unconfirmed.len() > WINDOW
                && let Some(settlement) = unconfirmed.pop_front_if(|settlement| is_over || settlement.is_finished())
            {
                settlement.await?;
            }
            tokio::task::yield_now().await;
        }
    }
    for settlement in unconfirmed {
        settlement.await?;
    }
    let stats = client.queue_stats(queue).await?;
    // What is left once all have been seen would come out a second time.
    ledger.repeated += if ledger.lost() == 0 { stats.ready + stats.leased } else { 0 };
    Ok(ledger)
}

pub async fn ack(delivery: Delivery) -> Result<Option<Settlement>> {
    Ok(Some(delivery.ack()))
}

pub fn plain(message: Message, _: u64) -> Message {
    message
}

pub fn small(_: Message, number: u64) -> Message {
    let mut body = vec![0; SMALL_BODY_BYTES];
    body[..8].copy_from_slice(&number.to_le_bytes());
    body.into()
}

pub struct Rate {
    pub per_second: f64,
    /// Of the nodes and the load generator together.
    pub cpu_us: f64,
    pub node_cpu_us: f64,
}

pub async fn timed(cluster: &Cluster, total: u64, work: impl Future<Output = Result<()>>) -> Result<Rate> {
    let own_cpu = || fabriq_launcher::cpu_time(std::process::id());
    let started = Instant::now();
    let nodes = cluster.cpu_time();
    let own = own_cpu();
    work.await?;
    let per_second = total as f64 / started.elapsed().as_secs_f64();
    let each = |cpu: Duration| cpu.as_secs_f64() * 1e6 / total as f64;
    let node_cpu_us = each(cluster.cpu_time().saturating_sub(nodes));
    Ok(Rate { per_second, cpu_us: node_cpu_us + each(own_cpu() - own), node_cpu_us })
}

/// Pushes, pops and acks at once, from the first push to the last confirmed ack.
pub async fn through(
    client: &Client,
    queue: &str,
    total: u64,
    shape: impl Fn(Message, u64) -> Message,
) -> Result<Ledger> {
    let window = Semaphore::new(WINDOW);
    Ok(tokio::try_join!(
        fill(client, queue, total, Some(&window), shape),
        drain(client, queue, total, Some(&window), ack)
    )?
    .1)
}

pub async fn rate(
    cluster: &Cluster,
    client: &Client,
    total: u64,
    shape: impl Fn(Message, u64) -> Message,
) -> Result<Rate> {
    client.create_queue("flow").await?;
    timed(cluster, total, async { through(client, "flow", total, shape).await?.check() }).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ledger_catches_a_loss_a_repeat_and_a_stranger() {
        let check = |numbers: &[u64]| {
            let mut ledger = Ledger::new(3);
            numbers
                .iter()
                .try_for_each(|&number| ledger.record(&body(number, &mut fastrand::Rng::with_seed(1))))
                .and_then(|()| ledger.check())
        };
        assert!(check(&[2, 0, 1]).is_ok());
        assert_eq!(check(&[0, 1]).unwrap_err().to_string(), "1 messages were lost and 0 repeated");
        assert_eq!(check(&[0, 1, 1, 2]).unwrap_err().to_string(), "0 messages were lost and 1 repeated");
        assert!(check(&[0, 1, 2, 3]).is_err());
    }
}
