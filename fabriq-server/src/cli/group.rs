//! `fabriq group`.

use std::collections::BTreeSet;

use anyhow::Result;
use fabriq_client::{Client, GroupInfo, GroupOffset, Position};
use fabriq_support::Consent;

use super::output;
use crate::{values::parse_position, views::topics as views};

#[derive(clap::Subcommand)]
pub enum Group {
    /// List the groups, each with its readers and lag
    List {
        /// Print an object per line
        #[arg(long)]
        json: bool,
    },
    /// Show where a group stands in each partition
    Show {
        /// The group
        name: String,
        /// Print an object
        #[arg(long)]
        json: bool,
    },
    /// Move a group that has no readers, to read again or to skip
    Reset {
        /// The group. A missing one is made
        name: String,
        /// In this topic
        #[arg(long)]
        topic: String,
        /// To `earliest`, `latest`, a time, or so long ago as `2h`
        #[arg(long, value_name = "POINT", value_parser = parse_position)]
        to: Position,
        #[command(flatten)]
        consent: Consent,
    },
    /// Forget the offsets of a group that has no readers
    Delete {
        /// The group
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

fn summary(group: &GroupInfo) -> Vec<String> {
    let topics: BTreeSet<&str> = group.offsets.iter().map(|one| one.topic.as_str()).collect();
    vec![group.name.clone(), group.readers.to_string(), group.lag().to_string(), Vec::from_iter(topics).join(" ")]
}

fn row(GroupOffset { topic, partition, offset, start, end, lag, .. }: &GroupOffset) -> Vec<String> {
    let offset = match offset {
        None => "-".to_owned(),
        Some(offset) if offset < start => format!("{offset} (overtaken)"),
        Some(offset) => offset.to_string(),
    };
    vec![topic.clone(), partition.to_string(), offset, end.to_string(), lag.to_string()]
}

fn table(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> std::io::Result<()> {
    output::table(&[output::headings(headings)].into_iter().chain(rows).collect::<Vec<_>>())
}

impl Group {
    pub async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::List { json: true } => {
                client.list_groups().await?.into_iter().map(views::group).try_for_each(output::json)?
            }
            Self::List { json: false } => {
                table(&["GROUP", "READERS", "LAG", "TOPICS"], client.list_groups().await?.iter().map(summary))?
            }
            Self::Show { name, json: true } => output::json(views::group(client.group_info(&name).await?))?,
            Self::Show { name, json: false } => {
                table(
                    &["TOPIC", "PARTITION", "OFFSET", "END", "LAG"],
                    client.group_info(&name).await?.offsets.iter().map(row),
                )?;
            }
            Self::Reset { name, topic, to, consent } => {
                consent.ask(async || Ok(format!("Replace the offsets of group {name:?} in `{topic}`?"))).await?;
                client.reset_group(&name, &topic, to).await?;
            }
            Self::Delete { name, consent } => {
                consent.ask(async || Ok(format!("Forget the offsets of group {name:?}?"))).await?;
                client.delete_group(&name).await?;
            }
        }
        Ok(())
    }
}
