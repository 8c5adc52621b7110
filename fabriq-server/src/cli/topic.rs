//! `fabriq topic`.

use anyhow::Result;
use fabriq_client::{Client, Subscription, TopicInfo};
use fabriq_support::Consent;

use super::output;
use crate::{fields::name_and_value, views};

#[derive(clap::Subcommand)]
pub enum Topic {
    /// Make a topic. A push to it reaches every subscribed queue or none
    Create {
        /// Up to 128 letters, digits, `-`, `_` and `.`
        name: String,
    },
    /// Give a queue the topic's messages from now on
    Subscribe {
        /// The topic
        name: String,
        /// The queue, which must exist
        queue: String,
        /// Only messages with this header. If repeated, all must match
        #[arg(long, value_name = "NAME=VALUE", value_parser = name_and_value)]
        filter: Vec<(String, String)>,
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
    /// Delete a topic. Its queues keep what they have
    Delete {
        /// The topic
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Topic {
    pub async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Create { name } => client.create_topic(&name).await?,
            Self::Delete { name, consent } => {
                consent.ask(async || Ok(format!("Delete topic `{name}`, and end its subscriptions?"))).await?;
                client.delete_topic(&name).await?;
            }
            Self::Unsubscribe { name, queue } => client.unsubscribe(&name, &queue).await?,
            Self::Subscribe { name, queue, filter } => {
                let narrow = |subscription: Subscription, (name, value)| subscription.header(name, value);
                client.subscribe(&name, filter.into_iter().fold(Subscription::new(queue), narrow)).await?;
            }
            Self::List { json: true } => {
                output::json(client.list_topics().await?.iter().map(views::topic).collect::<Vec<_>>())?
            }
            Self::List { json: false } => {
                let row = |topic: TopicInfo| {
                    let queues: Vec<String> =
                        topic.subscriptions.into_iter().map(|subscription| subscription.queue).collect();
                    vec![topic.name, queues.join(" ")]
                };
                output::table(&client.list_topics().await?.into_iter().map(row).collect::<Vec<_>>())?;
            }
        }
        Ok(())
    }
}
