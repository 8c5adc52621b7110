//! `fabriq queue import`.
//!
//! A message is deleted at the source only once it is confirmed here, so a kill loses none. Its id there is its
//! deduplication id here, so one that comes again is not stored twice.

use std::{
    cell::Cell,
    io::IsTerminal,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use fabriq_client::Client;
use futures_util::future::join_all;
use indicatif::ProgressBar;

use crate::sqs::source::{Source, Taken};

const REPORT_EVERY: Duration = Duration::from_secs(2);
/// It gives up after so many batches in a row of which the source has not deleted all.
const FAILED_DELETES_MAX: u32 = 5;

#[derive(clap::Args)]
pub struct Import {
    /// The queue that gets them, which must exist
    name: String,
    /// The URL of the queue that has them
    #[arg(long, value_name = "QUEUE_URL")]
    from_sqs: String,
    /// How many batches of ten are under way at once
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..=256))]
    concurrency: u16,
}

struct Run<'a> {
    client: &'a Client,
    queue: &'a str,
    source: Arc<Source>,
    progress: ProgressBar,
    reported_at: Cell<Instant>,
    failed_deletes: Cell<u32>,
    /// The lanes finish what they have taken, and take no more.
    is_stopping: Cell<bool>,
}

impl Import {
    pub async fn run(self, client: &Client) -> Result<()> {
        let source = Arc::new(Source::new(&self.from_sqs)?);
        client.queue_info(&self.name).await?;
        let stop = fabriq_support::stop_signal()?;
        let progress = fabriq_support::counter("moved");
        let run = Run {
            client,
            queue: &self.name,
            source,
            progress,
            reported_at: Instant::now().into(),
            failed_deletes: 0.into(),
            is_stopping: false.into(),
        };
        if run.ask(Source::has_redrive_policy).await? {
            eprintln!(
                "the source has a RedrivePolicy, and each cut-off import costs some messages a receive: import its dead letters too"
            );
        }
        run.report().await?;
        let lanes =
            join_all((0..self.concurrency).map(async |_| run.lane().await.inspect_err(|_| run.is_stopping.set(true))));
        let stopping = async {
            stop.await;
            run.is_stopping.set(true);
            std::future::pending().await
        };
        let ended: Result<()> = tokio::select! {
            ended = lanes => ended.into_iter().collect(),
            never = stopping => never,
        };
        run.progress.finish_and_clear();
        eprintln!("moved: {}", run.progress.position());
        ended.context("the rest is still at the source")?;
        ensure!(!run.is_stopping.get(), "stopped; run it again for the rest");
        Ok(())
    }
}

impl Run<'_> {
    async fn ask<T: Send + 'static>(&self, call: impl FnOnce(&Source) -> Result<T> + Send + 'static) -> Result<T> {
        let source = self.source.clone();
        tokio::task::spawn_blocking(move || call(&source)).await?
    }

    async fn report(&self) -> Result<()> {
        self.reported_at.set(Instant::now());
        let left = format!("moved, and about {} left", self.ask(Source::count).await?);
        if !std::io::stderr().is_terminal() {
            eprintln!("{} {left}", self.progress.position());
        }
        self.progress.set_message(left);
        Ok(())
    }

    /// Ends once the source has nothing, not even in flight or delayed.
    async fn lane(&self) -> Result<()> {
        while !self.is_stopping.get() {
            let taken = self.ask(Source::receive).await?;
            if !taken.is_empty() {
                self.hand_over(taken).await?;
            } else if self.ask(Source::count).await? == 0 {
                break;
            }
            if self.reported_at.get().elapsed() >= REPORT_EVERY {
                self.report().await?;
            }
        }
        Ok(())
    }

    async fn hand_over(&self, taken: Vec<Taken>) -> Result<()> {
        if self.progress.position() == 0 && self.is_own(&taken[0]).await {
            bail!("the source is `{}` itself", self.queue);
        }
        let mut producer = self.client.producer(self.queue);
        let mut handles = Vec::new();
        for Taken { handle, message, .. } in taken {
            producer.send(message).await?;
            handles.push(handle);
        }
        producer.flush().await?;
        let count = handles.len();
        let failures = self.ask(move |source| source.delete(&handles)).await?;
        self.progress.inc(count.saturating_sub(failures.len()) as u64);
        self.failed_deletes.update(|before| if failures.is_empty() { 0 } else { before + 1 });
        ensure!(
            self.failed_deletes.get() < FAILED_DELETES_MAX,
            "the source does not delete what is stored here: {}",
            failures[0]
        );
        Ok(())
    }

    /// Whether the receive has leased a message of the very queue that it is meant for.
    async fn is_own(&self, taken: &Taken) -> bool {
        let Some(id) = taken.id.parse().ok().filter(|_| self.source.name() == self.queue) else { return false };
        let holder = self.client.get_message(self.queue, id).await.ok().and_then(|found| found.lease()?.client_name);
        holder.is_some_and(|name| name == crate::sqs::source::user_agent())
    }
}
