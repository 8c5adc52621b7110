//! `fabriq pop`.

use std::{collections::VecDeque, io::IsTerminal, time::Duration};

use anyhow::{Context, Result, ensure};
use fabriq_client::{Client, ConsumeOptions, Consumer, Delivery, PopOptions, Settlement};
use futures_util::FutureExt;
use indicatif::ProgressBar;
use tokio::io::AsyncWriteExt;

use super::{duration, stop_signal};

const CHUNK_MESSAGES: u32 = 1024;
const UNCONFIRMED_MAX: usize = 16 * CHUNK_MESSAGES as usize;

#[derive(clap::Args)]
pub struct Pop {
    /// The queue
    queue: String,
    /// Stop after this many messages, or sooner when nothing has come for --wait
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..), group = "amount")]
    count: u64,
    /// Go on until nothing has come for --wait
    #[arg(long, group = "amount")]
    all: bool,
    /// Go on until stopped
    #[arg(long, group = "amount")]
    follow: bool,
    /// How long to wait when the queue is empty. Finding nothing is no error
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = duration)]
    wait: Duration,
    /// Leave the messages leased, so that they return when the lease ends
    #[arg(long)]
    no_ack: bool,
    /// Print each message as JSON, with its id, key, attempt, hops and more
    #[arg(long)]
    json: bool,
}

impl Pop {
    pub async fn run(self, client: &Client) -> Result<()> {
        let mut acks = VecDeque::new();
        let printed = self.print_all(client, &mut acks).await;
        confirm(&mut acks, 0).await.and(printed)
    }

    async fn print_all(&self, client: &Client, acks: &mut VecDeque<Settlement>) -> Result<()> {
        let stop = stop_signal()?.shared();
        let progress =
            if std::io::stdout().is_terminal() { ProgressBar::hidden() } else { fabriq_support::counter("popped") };
        let mut consumer = match self.follow {
            true => Some(client.consume_with(&self.queue, ConsumeOptions::new().prefetch(CHUNK_MESSAGES)).await?),
            false => None,
        };
        let mut left = if self.all || self.follow { u64::MAX } else { self.count };
        // Held until the end, so that a short lease does not bring one round again.
        let mut unacked = Vec::new();
        while left > 0 {
            let next = async {
                match &mut consumer {
                    Some(consumer) => stream(consumer).await,
                    None => self.pop(client, left, acks).await,
                }
            };
            let deliveries = tokio::select! {
                biased;
                () = stop.clone() => break,
                deliveries = next => deliveries?,
            };
            if deliveries.is_empty() {
                ensure!(!self.follow, "queue `{}` can no longer be consumed", self.queue);
                break;
            }
            // A signal lets a write finish, unless its reader has stalled.
            let printed = tokio::select! {
                biased;
                printed = self.print(&deliveries) => printed.map(Some),
                () = stop.clone().then(|()| tokio::time::sleep(Duration::from_secs(1))) => Ok(None),
            };
            if !matches!(printed, Ok(Some(()))) {
                acks.extend(deliveries.into_iter().map(Delivery::release));
                return Ok(printed.map(drop)?);
            }
            left -= deliveries.len() as u64;
            progress.inc(deliveries.len() as u64);
            if !self.no_ack {
                acks.extend(deliveries.into_iter().map(Delivery::ack));
                confirm(acks, UNCONFIRMED_MAX).await?;
            } else if !self.follow {
                unacked.extend(deliveries);
            }
        }
        Ok(())
    }

    async fn pop(&self, client: &Client, left: u64, acks: &mut VecDeque<Settlement>) -> Result<Vec<Delivery>> {
        let options = PopOptions::new().max(left.min(CHUNK_MESSAGES.into()) as u32).wait(self.wait);
        let deliveries = client.pop_with(&self.queue, options.clone()).await?;
        if !deliveries.is_empty() || acks.is_empty() {
            return Ok(deliveries);
        }
        // An ack that is still on its way may free the next message of its key.
        confirm(acks, 0).await?;
        Ok(client.pop_with(&self.queue, options.wait(Duration::ZERO)).await?)
    }

    async fn print(&self, deliveries: &[Delivery]) -> std::io::Result<()> {
        let mut text = Vec::new();
        for delivery in deliveries {
            if self.json {
                let mut json = crate::views::message(delivery);
                (json["hops"], json["swept"], json["lease"]) =
                    (delivery.hops().into(), delivery.swept().into(), delivery.lease().into());
                serde_json::to_writer(&mut text, &json)?;
            } else {
                text.extend_from_slice(delivery.body());
            }
            text.push(b'\n');
        }
        let mut stdout = tokio::io::stdout();
        stdout.write_all(&text).await?;
        stdout.flush().await
    }
}

/// The next delivery, and those that are already here.
async fn stream(consumer: &mut Consumer) -> Result<Vec<Delivery>> {
    let mut deliveries = Vec::from_iter(consumer.receive().await?);
    while let Some(Ok(Some(delivery))) = consumer.receive().now_or_never() {
        deliveries.push(delivery);
    }
    Ok(deliveries)
}

/// Waits until at most `keep` acks are unconfirmed. Cancel safe.
async fn confirm(acks: &mut VecDeque<Settlement>, keep: usize) -> Result<()> {
    while acks.len() > keep {
        let confirmed = (&mut acks[0]).await;
        acks.pop_front();
        confirmed.context("a printed message may be delivered again, since its ack was not confirmed")?;
    }
    Ok(())
}
