//! Making, changing and looking into queues.

use std::time::Duration;

use fabriq_protocol::{
    limits,
    reply::{Counts, Listed},
    request::{self, Change},
    settings::{self, Settings},
};

use crate::{Client, Error, QueueOptions, Rate, StoredMessage};

/// A queue's name and settings. [`QueueOptions`] says what each means.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct QueueInfo {
    pub name: String,
    pub lease: Duration,
    pub max_attempts: Option<u32>,
    pub dead_letter: Option<String>,
    pub max_messages: Option<u64>,
    pub max_bytes: Option<u64>,
    pub delay: Duration,
    pub dedup_window: Duration,
    pub retention: Option<Duration>,
    pub dead_letter_expired: bool,
    pub backoff: Duration,
    pub max_backoff: Duration,
    pub retry_at_once: bool,
    pub paused: bool,
    pub rate: Option<Rate>,
    pub max_leased: Option<u64>,
    pub webhook: Option<String>,
}

#[doc(hidden)]
impl From<Listed> for QueueInfo {
    fn from(listed: Listed) -> Self {
        let settings = Settings::from_list(&listed.settings);
        let span = Duration::from_micros;
        let settings::Pace { rate, period, max_leased } = settings.pace;
        Self {
            name: listed.name,
            lease: span(settings.lease),
            max_attempts: Some(settings.max_attempts).filter(|limit| *limit > 0),
            dead_letter: Some(settings.dead_letter).filter(|name| !name.is_empty()),
            max_messages: Some(settings.max_messages).filter(|limit| *limit > 0),
            max_bytes: Some(settings.max_bytes).filter(|limit| *limit > 0),
            delay: span(settings.delay),
            dedup_window: span(settings.dedup_window),
            retention: Some(span(settings.retention)).filter(|retention| !retention.is_zero()),
            dead_letter_expired: settings.dead_letter_expired,
            backoff: span(settings.backoff_min),
            max_backoff: span(settings.backoff_max),
            retry_at_once: settings.retry_at_once,
            paused: settings.paused,
            rate: (rate > 0).then(|| Rate { messages: rate, period: span(period) }),
            max_leased: Some(max_leased).filter(|limit| *limit > 0),
            webhook: Some(settings.webhook).filter(|url| !url.is_empty()),
        }
    }
}

/// What a queue holds. The totals count from its creation or last purge.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueStats {
    /// Messages that wait for a consumer, including those behind their key.
    pub ready: u64,
    /// Those of the ready ones that wait for an earlier message with their key.
    pub behind_key: u64,
    /// Messages that consumers hold.
    pub leased: u64,
    /// Messages that wait for a delay or a back-off to end.
    pub delayed: u64,
    /// The size of all of them: bodies, attributes and four bytes each.
    pub bytes: u64,
    /// How long the oldest of the ready messages has waited, be it for a consumer or behind its key.
    pub oldest_age: Duration,
    /// The total that have entered the queue.
    pub pushed: u64,
    /// The total that were acked.
    pub acked: u64,
    /// The total whose retention ran out.
    pub expired: u64,
    /// The total that went to the dead-letter queue.
    pub dead_lettered: u64,
}

#[doc(hidden)]
impl From<Counts> for QueueStats {
    fn from(counts: Counts) -> Self {
        Self {
            ready: counts.waiting(),
            behind_key: counts.behind_key,
            leased: counts.leased,
            delayed: counts.delayed,
            bytes: counts.bytes,
            oldest_age: Duration::from_micros(counts.oldest_age),
            pushed: counts.pushed,
            acked: counts.acked,
            expired: counts.expired,
            dead_lettered: counts.dead_lettered,
        }
    }
}

pub(crate) fn checked(name: &str) -> Result<String, Error> {
    limits::check_name(name).map(|()| name.to_owned()).map_err(Error::from)
}

impl Client {
    pub(crate) async fn change(&self, change: impl Into<Change>) -> Result<(), Error> {
        Ok(self.caller.change(change).await?)
    }
    /// Makes a queue with the default settings, unless it exists.
    pub async fn create_queue(&self, name: &str) -> Result<(), Error> {
        self.create_queue_with(name, QueueOptions::new()).await
    }

    /// Makes a queue. If it exists this succeeds, unless one of the named settings differs.
    pub async fn create_queue_with(&self, name: &str, options: QueueOptions) -> Result<(), Error> {
        self.change(request::CreateQueue { name: checked(name)?, settings: options.settings }).await
    }

    /// Changes the named settings of a live queue.
    pub async fn set_queue(&self, name: &str, options: QueueOptions) -> Result<(), Error> {
        self.change(request::SetQueue { name: checked(name)?, settings: options.settings }).await
    }

    /// Removes all of a queue's messages, leased and delayed ones too, and forgets its deduplication ids.
    pub async fn purge_queue(&self, name: &str) -> Result<(), Error> {
        self.change(request::PurgeQueue { name: checked(name)? }).await
    }

    /// Deletes a queue with its messages. One that a dead letter, a topic, a schedule or a watch may need is refused.
    pub async fn delete_queue(&self, name: &str) -> Result<(), Error> {
        self.change(request::DeleteQueue { name: checked(name)? }).await
    }

    /// Up to `max` (at most 1,000) queues whose names are `from` or later. Only an empty page is the end.
    pub async fn list_queues_from(&self, from: &str, max: u32) -> Result<Vec<QueueInfo>, Error> {
        Ok(self.caller.list_queues(from, max).await?.into_iter().map(QueueInfo::from).collect())
    }

    /// All queues, by name.
    pub async fn list_queues(&self) -> Result<Vec<QueueInfo>, Error> {
        Ok(self.caller.list_all().await?.into_iter().filter(|listed| !listed.is_topic).map(QueueInfo::from).collect())
    }

    /// One queue's settings.
    pub async fn queue_info(&self, name: &str) -> Result<QueueInfo, Error> {
        Ok(self.caller.describe_queue(name).await?.into())
    }

    /// The secret that signs the calls of a queue's [webhook](QueueOptions::webhook), as Standard Webhooks writes it.
    pub async fn webhook_secret(&self, queue: &str) -> Result<String, Error> {
        Ok(self.caller.webhook_secret(queue).await?)
    }

    /// What a queue holds. The counts are kept, not scanned, so this costs the same at any size. Each shard answers
    /// for its own moment.
    pub async fn queue_stats(&self, name: &str) -> Result<QueueStats, Error> {
        Ok(self.caller.count(name).await?.into())
    }

    /// Up to `max` (at most 1,000) of the ready messages, with those behind their key, without leasing them: the highest
    /// priority first, then the oldest. Each shard gives about 1 MiB at most.
    pub async fn peek(&self, queue: &str, max: u32) -> Result<Vec<StoredMessage>, Error> {
        Ok(self.caller.peek(queue, max).await?.into_iter().map(StoredMessage).collect())
    }
}
