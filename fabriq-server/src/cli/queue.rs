//! `fabriq queue`.

use std::{io::Write, time::Duration};

use anyhow::Result;
use bytesize::ByteSize;
use fabriq_client::{Client, MessageId, QueueOptions, Rate};
use fabriq_support::{Consent, duration};
use serde_json::Value;

use super::{
    import::Import,
    output,
    selection::{Bulk, Selected},
};
use crate::{values, views};

#[derive(clap::Subcommand)]
pub enum Queue {
    /// Make a queue. If it exists with these settings, that is no error
    Create {
        /// Up to 128 letters, digits, `-`, `_` and `.`
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the queues' names
    List {
        /// Print an array of the queues with their settings
        #[arg(long)]
        json: bool,
    },
    /// Show how many messages a queue holds, and its settings
    Stats {
        /// The queue
        name: String,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Change settings of a live queue. The others stay as they are
    #[command(mut_group("Settings", |group| group.required(true)))]
    Set {
        /// The queue
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Print the secret that signs the calls of a queue's webhook
    WebhookSecret {
        /// The queue
        name: String,
    },
    /// Print ready messages, and those behind their key, without taking them
    Peek {
        /// The queue
        name: String,
        /// How many, up to 1000
        #[arg(long, value_name = "N", default_value_t = 10)]
        count: u32,
        /// Print each message as JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove all of a queue's messages
    Purge {
        /// The queue
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Count a dead-letter queue's messages by their errors
    Errors {
        /// The dead-letter queue
        name: String,
        /// Print each error as JSON
        #[arg(long)]
        json: bool,
    },
    /// Send dead letters back to the queues that they came from. They keep their ids
    Redrive {
        /// The dead-letter queue
        name: String,
        /// Only this letter. May be repeated
        #[arg(long = "id", value_name = "ID")]
        ids: Vec<MessageId>,
        #[command(flatten)]
        selected: Selected,
    },
    /// Move all messages of an SQS queue into this one. The key comes from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY
    Import(Import),
    /// Delete a queue with its messages
    Delete {
        /// The queue
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub struct Settings {
    /// How long a message stays with a consumer that has gone silent [new queue: 30s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    lease: Option<Duration>,
    /// Dead-letter a message after this many failed deliveries; 0 for no limit
    #[arg(long, value_name = "N")]
    max_attempts: Option<u32>,
    /// The dead-letter queue, which must exist; '' for none
    #[arg(long, value_name = "QUEUE")]
    dead_letter: Option<String>,
    /// Refuse pushes while the queue holds this many messages; 0 for no limit
    #[arg(long, value_name = "N")]
    max_messages: Option<u64>,
    /// Refuse pushes while the queue holds this much, such as 10GiB; 0 for no limit
    #[arg(long, value_name = "SIZE")]
    max_bytes: Option<ByteSize>,
    /// Hold back each message that names no delay of its own
    #[arg(long, value_name = "TIME", value_parser = duration)]
    delay: Option<Duration>,
    /// How long deduplication ids are remembered [new queue: 5m]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    dedup_window: Option<Duration>,
    /// Expire messages that are still waiting after this long; 0s for never
    #[arg(long, value_name = "TIME", value_parser = duration)]
    retention: Option<Duration>,
    /// Send expired messages to the dead-letter queue instead of dropping them
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    dead_letter_expired: Option<bool>,
    /// The wait after a first failed attempt. It doubles with each one, with jitter [new queue: one retry at once, then 1s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    backoff: Option<Duration>,
    /// Retry once without a wait, and begin the back-off after that [new queue: true, unless --backoff is given]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    retry_at_once: Option<bool>,
    /// The longest back-off [new queue: 5m]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    max_backoff: Option<Duration>,
    /// Deliver no faster than this to all consumers together, such as 10/s or 600/m; 0 for no limit
    #[arg(long, value_name = "N/TIME", value_parser = crate::settings::rate)]
    rate: Option<Rate>,
    /// Let all consumers together hold no more messages than this; 0 for no limit
    #[arg(long, value_name = "N")]
    max_leased: Option<u64>,
    /// Have the nodes post each message to this URL, at a host of their --webhook-to; '' for none
    #[arg(long, value_name = "URL")]
    webhook: Option<String>,
    /// Deliver nothing, while still taking pushes and acks
    #[arg(long, conflicts_with = "resume")]
    pause: bool,
    /// Deliver again
    #[arg(long)]
    resume: bool,
}

impl Settings {
    fn options(self) -> QueueOptions {
        trait Maybe: Sized {
            fn with<T>(self, set: impl FnOnce(Self, T) -> Self, value: Option<T>) -> Self {
                if let Some(value) = value { set(self, value) } else { self }
            }
        }
        impl Maybe for QueueOptions {}
        QueueOptions::new()
            .with(QueueOptions::lease, self.lease)
            .with(QueueOptions::max_attempts, self.max_attempts)
            .with(QueueOptions::dead_letter, self.dead_letter)
            .with(QueueOptions::max_messages, self.max_messages)
            .with(QueueOptions::max_bytes, self.max_bytes.map(|size| size.0))
            .with(QueueOptions::delay, self.delay)
            .with(QueueOptions::dedup_window, self.dedup_window)
            .with(QueueOptions::retention, self.retention)
            .with(QueueOptions::dead_letter_expired, self.dead_letter_expired)
            .with(QueueOptions::backoff, self.backoff)
            .with(QueueOptions::retry_at_once, self.retry_at_once)
            .with(QueueOptions::max_backoff, self.max_backoff)
            .with(QueueOptions::rate, self.rate)
            .with(QueueOptions::max_leased, self.max_leased)
            .with(QueueOptions::webhook, self.webhook)
            .with(QueueOptions::paused, (self.pause || self.resume).then_some(self.pause))
    }
}

impl Queue {
    pub async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Create { name, settings } => client.create_queue_with(&name, settings.options()).await?,
            Self::Set { name, settings } => client.set_queue(&name, settings.options()).await?,
            Self::WebhookSecret { name } => output::print(client.webhook_secret(&name).await?)?,
            Self::Purge { name, consent } => {
                consent
                    .ask(async || Ok(format!("Drop the {} messages of `{name}`?", count(client, &name).await?)))
                    .await?;
                client.purge_queue(&name).await?;
            }
            Self::Delete { name, consent } => {
                consent
                    .ask(async || Ok(format!("Delete `{name}` with its {} messages?", count(client, &name).await?)))
                    .await?;
                client.delete_queue(&name).await?;
            }
            Self::List { json: true } => {
                output::json(client.list_queues().await?.iter().map(views::settings).collect::<Vec<_>>())?
            }
            Self::List { json: false } => {
                client.list_queues().await?.iter().try_for_each(|queue| output::print(&queue.name))?
            }
            Self::Stats { name, json } => stats(client, &name, json).await?,
            Self::Peek { name, count, json } => peek(client, &name, count, json).await?,
            Self::Import(import) => import.run(client).await?,
            Self::Errors { name, json } => errors(client, &name, json).await?,
            Self::Redrive { name, ids, selected } => selected.run(client, &name, &ids, Bulk::Redrive).await?,
        }
        Ok(())
    }
}

/// Of all the messages that a queue holds.
async fn count(client: &Client, name: &str) -> Result<u64> {
    let stats = client.queue_stats(name).await?;
    Ok(stats.ready + stats.leased + stats.delayed)
}

async fn errors(client: &Client, name: &str, as_json: bool) -> Result<()> {
    let errors = client.group_errors(name).await?;
    if as_json {
        errors.groups.iter().try_for_each(|group| output::json(views::search::error_group(group)))?;
    } else {
        let rows = errors
            .groups
            .into_iter()
            .map(|group| vec![group.count.to_string(), group.origin, values::format_time(group.last_at), group.error]);
        output::table(
            &[output::headings(&["COUNT", "FROM", "LATEST", "ERROR"])].into_iter().chain(rows).collect::<Vec<_>>(),
        )?;
    }
    if errors.others > 0 {
        eprintln!("not counted: {} (no dead letters, or past 10,000 different errors)", errors.others);
    }
    Ok(())
}

async fn peek(client: &Client, name: &str, max: u32, as_json: bool) -> Result<()> {
    let messages = client.peek(name, max).await?;
    for message in &messages {
        if as_json {
            output::json(views::message(message))?;
        } else {
            std::io::stdout().write_all(&[message.body(), b"\n"].concat())?;
        }
    }
    if messages.len() < max as usize
        && let ready = client.queue_stats(name).await?.ready
        && ready > messages.len() as u64
    {
        eprintln!("shown: {} of {ready}, since a peek reads about 1 MiB of each shard", messages.len());
    }
    Ok(())
}

async fn stats(client: &Client, name: &str, as_json: bool) -> Result<()> {
    let mut counts =
        serde_json::to_value(views::queue(&client.queue_info(name).await?, &client.queue_stats(name).await?))?;
    if as_json {
        return Ok(output::print(counts)?);
    }
    let settings = counts["settings"].take();
    let fields = [&counts, &settings].into_iter().filter_map(Value::as_object).flatten();
    let row = |(name, value): (&String, &Value)| {
        vec![name.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned)]
    };
    Ok(output::table(&fields.filter(|(name, value)| !value.is_null() && *name != "name").map(row).collect::<Vec<_>>())?)
}
