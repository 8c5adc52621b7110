//! Moves the messages of an SQS queue into one of this cluster.
//!
//! A message is deleted at the source only once it is confirmed here, so a kill loses none. Its id there is its
//! deduplication id here, so one that comes again is not stored twice.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed},
};

use anyhow::{Result, bail, ensure};
use futures_util::future::join_all;

use crate::{
    fields::Fields,
    sqs::source::{self, Source, Taken},
};

/// How many batches of ten are under way at once, unless the user says.
pub const CONCURRENCY: u16 = 16;
pub const COPIES_LEFT: &str = "some are stored here and still at the source, and importing again does not double them";
/// It gives up after so many batches in a row of which the source has not deleted all.
const FAILED_DELETES_MAX: u32 = 5;

/// The queue that gets the messages.
pub trait Destination {
    fn name(&self) -> &str;

    /// Stores them in their order.
    async fn store(&self, messages: Vec<Fields>) -> Result<()>;

    /// What the client that has leased the message with this id calls itself.
    async fn holder(&self, id: &str) -> Option<String>;
}

pub struct Import<D> {
    destination: D,
    source: Arc<Source>,
    stored: AtomicU64,
    moved: AtomicU64,
    failed_deletes: AtomicU32,
    is_stopping: AtomicBool,
}

impl<D> Drop for Import<D> {
    fn drop(&mut self) {
        self.source.abandon();
    }
}

impl<D: Destination> Import<D> {
    pub fn new(source: Source, destination: D) -> Self {
        Self {
            destination,
            source: source.into(),
            stored: 0.into(),
            moved: 0.into(),
            failed_deletes: 0.into(),
            is_stopping: false.into(),
        }
    }

    pub async fn ask<T: Send + 'static>(&self, call: impl FnOnce(&Source) -> Result<T> + Send + 'static) -> Result<T> {
        let source = self.source.clone();
        tokio::task::spawn_blocking(move || call(&source)).await?
    }

    pub fn moved(&self) -> u64 {
        self.moved.load(Relaxed)
    }

    /// Whether some messages have been stored here, and are not known to be deleted there.
    pub fn has_left_copies(&self) -> bool {
        self.stored.load(Relaxed) > self.moved()
    }

    /// Moves messages until the source has none, not even in flight or delayed. Once `stop` has come, it finishes those that it
    /// has taken. Returns whether it has moved all.
    pub async fn run(&self, concurrency: u16, stop: impl Future) -> Result<bool> {
        let batches = join_all(Vec::from_iter((0..concurrency).map(|_| self.move_batches())));
        let stopping = async {
            stop.await;
            self.is_stopping.store(true, Relaxed);
            std::future::pending().await
        };
        let ended = tokio::select! {
            ended = batches => ended,
            never = stopping => never,
        };
        ended.into_iter().try_fold(true, |is_done, ended| Ok(is_done & ended?))
    }

    async fn move_batches(&self) -> Result<bool> {
        while !self.is_stopping.load(Relaxed) {
            if !self.move_batch().await.inspect_err(|_| self.is_stopping.store(true, Relaxed))? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns whether the source may have more.
    async fn move_batch(&self) -> Result<bool> {
        let taken = self.ask(Source::receive).await?;
        if taken.is_empty() {
            return Ok(self.ask(Source::count).await? > 0);
        }
        if self.is_own(&taken[0]).await {
            bail!("the source is `{}` itself", self.destination.name());
        }
        let (handles, messages): (Vec<_>, Vec<_>) =
            taken.into_iter().map(|taken| (taken.handle, taken.message)).unzip();
        let count = handles.len();
        self.destination.store(messages).await?;
        self.stored.fetch_add(count as u64, Relaxed);
        let failures = self.ask(move |source| source.delete(&handles)).await?;
        self.moved.fetch_add(count.saturating_sub(failures.len()) as u64, Relaxed);
        let Some(failure) = failures.first() else {
            self.failed_deletes.store(0, Relaxed);
            return Ok(true);
        };
        let in_a_row = self.failed_deletes.fetch_add(1, Relaxed) + 1;
        ensure!(in_a_row < FAILED_DELETES_MAX, "the source does not delete what is stored here: {failure}");
        Ok(true)
    }

    /// Whether the receive has leased a message of the very queue that it is meant for.
    async fn is_own(&self, taken: &Taken) -> bool {
        self.source.name() == self.destination.name()
            && self.destination.holder(&taken.id).await.is_some_and(|name| name == source::user_agent())
    }
}
