//! `fabriq topic`.

use std::time::Duration;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use fabriq_client::{Client, PartitionInfo, Position, Subscription, TopicInfo, TopicOptions};
use fabriq_protocol::topic::share_bytes;
use fabriq_support::Consent;

use super::{output, read::Read};
use crate::{
    fields::name_and_value,
    values::{parse_position, parse_retention},
    views::topics as views,
};

#[derive(clap::Subcommand)]
pub enum Topic {
    /// Make a topic. With any of the flags it keeps what is pushed to it, and without, it only passes that on to its queues
    Create {
        /// Up to 128 letters, digits, `-`, `_` and `.`
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change what a topic keeps, or add partitions
    Set {
        /// The topic
        name: String,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        consent: Consent,
    },
    /// Show a topic's settings, and what each partition holds
    Show {
        /// The topic
        name: String,
        /// Print an object
        #[arg(long)]
        json: bool,
    },
    /// Print a retained topic's records, one per line
    Read(Read),
    /// Give a queue the topic's messages, from now on or from the past
    Subscribe {
        /// The topic
        name: String,
        /// The queue, which must exist
        queue: String,
        /// Only messages with this header. If repeated, all must match
        #[arg(long, value_name = "NAME=VALUE", value_parser = name_and_value)]
        filter: Vec<(String, String)>,
        /// Replay a retained topic first: from `earliest`, a time, or so long ago as `2h`
        #[arg(long, value_name = "POINT", default_value = "latest", value_parser = parse_position)]
        from: Position,
    },
    /// End a subscription
    Unsubscribe {
        /// The topic
        name: String,
        /// The queue
        queue: String,
    },
    /// List the topics, each with its queues
    List {
        /// Print an array, with the filters
        #[arg(long)]
        json: bool,
    },
    /// Delete a topic with its records. Its queues keep what they have
    Delete {
        /// The topic
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub struct Settings {
    /// Keep records for this long, or `forever` [default: 7d]
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse_retention(text.into()))]
    retention: Option<Duration>,
    /// Drop the oldest records past this size. Each partition has an equal share, and 0 is no limit
    #[arg(long, value_name = "SIZE")]
    max_bytes: Option<ByteSize>,
    /// How many ordered logs it has. More can be added [default: 8]
    #[arg(long, value_name = "N")]
    partitions: Option<u16>,
}

impl Settings {
    /// `None` if none is given.
    fn options(&self) -> Option<TopicOptions> {
        let options = self.retention.into_iter().fold(TopicOptions::new(), TopicOptions::retention);
        let options = self.max_bytes.map(|size| size.0).into_iter().fold(options, TopicOptions::max_bytes);
        let options = self.partitions.into_iter().fold(options, TopicOptions::partitions);
        (self.retention.is_some() || self.max_bytes.is_some() || self.partitions.is_some()).then_some(options)
    }

    fn keeps_less_than(&self, old: &fabriq_client::Retention) -> bool {
        let old_bytes = old.max_bytes.unwrap_or(0);
        let share =
            share_bytes(self.max_bytes.map_or(old_bytes, |size| size.0), self.partitions.unwrap_or(old.partitions));
        self.retention.is_some_and(|time| time < old.time.unwrap_or(Duration::MAX))
            || share < share_bytes(old_bytes, old.partitions)
    }
}

async fn show(client: &Client, name: &str, json: bool) -> Result<()> {
    let info = client.topic_info(name).await?;
    let partitions = if info.retention.is_some() { client.partitions(name).await? } else { Vec::new() };
    if json {
        return Ok(output::json(views::contents(&info, partitions))?);
    }
    let mut fields = serde_json::json!(views::topic(&info));
    fields["subscriptions"] = queues_of(&info).into();
    output::fields(&fields)?;
    let row = |PartitionInfo { partition, start, end, bytes, .. }: &PartitionInfo| {
        vec![partition.to_string(), start.to_string(), end.to_string(), ByteSize(*bytes).to_string()]
    };
    let headings = (!partitions.is_empty()).then(|| output::headings(&["PARTITION", "START", "END", "SIZE"]));
    Ok(output::table(&headings.into_iter().chain(partitions.iter().map(row)).collect::<Vec<_>>())?)
}

fn queues_of(topic: &TopicInfo) -> String {
    topic.subscriptions.iter().map(|subscription| subscription.queue.as_str()).collect::<Vec<_>>().join(" ")
}

impl Topic {
    pub async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Create { name, settings } => match settings.options() {
                Some(options) => client.create_topic_with(&name, options).await?,
                None => client.create_topic(&name).await?,
            },
            Self::Set { name, settings, consent } => {
                let options = settings.options().context("give --retention, --max-bytes or --partitions")?;
                if client.topic_info(&name).await?.retention.is_some_and(|old| settings.keeps_less_than(&old)) {
                    consent
                        .ask(async || Ok(format!("Drop the records of `{name}` that are past the new limit?")))
                        .await?;
                }
                client.set_topic(&name, options).await?;
            }
            Self::Show { name, json } => show(client, &name, json).await?,
            Self::Read(read) => read.run(client).await?,
            Self::Delete { name, consent } => {
                consent
                    .ask(async || Ok(format!("Delete topic `{name}` with what it keeps, and end its subscriptions?")))
                    .await?;
                client.delete_topic(&name).await?;
            }
            Self::Unsubscribe { name, queue } => client.unsubscribe(&name, &queue).await?,
            Self::Subscribe { name, queue, filter, from } => {
                let narrow = |subscription: Subscription, (name, value)| subscription.header(name, value);
                client.subscribe_from(&name, filter.into_iter().fold(Subscription::new(queue), narrow), from).await?;
            }
            Self::List { json: true } => {
                output::json(client.list_topics().await?.iter().map(views::topic).collect::<Vec<_>>())?
            }
            Self::List { json: false } => {
                let row = |topic: TopicInfo| vec![topic.name.clone(), queues_of(&topic)];
                output::table(&client.list_topics().await?.into_iter().map(row).collect::<Vec<_>>())?;
            }
        }
        Ok(())
    }
}
