//! `fabriq pop`.

use std::{
    collections::VecDeque,
    io::IsTerminal,
    sync::{Arc, Mutex},
    time::Duration,
};

use super::sink::Sink;
use anyhow::{Context, Result, ensure};
use fabriq_client::{Client, ConsumeOptions, Consumer, Delivery, PopOptions, Settlement};
use fabriq_support::{duration, stop_signal};
use futures_util::FutureExt;
use indicatif::ProgressBar;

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
        let sink = Arc::new(Mutex::new(Sink::stdout()?));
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
            left -= deliveries.len() as u64;
            progress.inc(deliveries.len() as u64);
            let chunk = Arc::new(Mutex::new(Chunk { unread: deliveries.into(), ..Chunk::default() }));
            // A signal lets a write finish, unless its reader has stalled.
            let printed = tokio::select! {
                biased;
                printed = self.print(sink.clone(), chunk.clone()) => printed.map(Some),
                () = stop.clone().then(|()| tokio::time::sleep(Duration::from_secs(1))) => Ok(None),
            };
            let chunk = std::mem::take(&mut *chunk.lock().expect("nothing panics while it holds this"));
            acks.extend(chunk.acks.into_iter().chain(chunk.unread.into_iter().map(Delivery::release)));
            if printed?.is_none() {
                break;
            }
            if !self.follow {
                unacked.extend(chunk.unacked);
            }
            confirm(acks, UNCONFIRMED_MAX).await?;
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

    fn line(&self, delivery: &Delivery) -> Vec<u8> {
        if !self.json {
            return [delivery.body(), b"\n"].concat();
        }
        let mut json = serde_json::json!(crate::views::message(delivery));
        json["hops"] = delivery.hops().into();
        json["swept"] = delivery.swept().into();
        json["lease"] = delivery.lease().into();
        format!("{json}\n").into_bytes()
    }

    /// Acks each message as soon as the reader has it, so that a slow reader has few repeated if this is killed.
    async fn print(&self, sink: Arc<Mutex<Sink>>, chunk: Arc<Mutex<Chunk>>) -> std::io::Result<()> {
        let lock = "nothing panics while it holds this";
        let lines: Vec<_> = chunk.lock().expect(lock).unread.iter().map(|delivery| self.line(delivery)).collect();
        let no_ack = self.no_ack;
        let taken = move |count| chunk.lock().expect(lock).finish(count, no_ack);
        tokio::task::spawn_blocking(move || sink.lock().expect(lock).write(&lines, taken)).await?
    }
}

/// Messages on their way to the reader.
#[derive(Default)]
struct Chunk {
    unread: VecDeque<Delivery>,
    acks: Vec<Settlement>,
    unacked: Vec<Delivery>,
}

impl Chunk {
    fn finish(&mut self, count: usize, no_ack: bool) {
        // After a signal, those that were left have been given back.
        let read = self.unread.drain(..count.min(self.unread.len()));
        if no_ack {
            self.unacked.extend(read);
        } else {
            self.acks.extend(read.map(Delivery::ack));
        }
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
