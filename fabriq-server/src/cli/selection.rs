//! The flags that choose messages, and the run of a command over those that they choose.

use std::time::Duration;

use anyhow::Result;
use fabriq_client::{BulkCounts, Client, MessageFilter, MessageId, MessageState, Selection};
use fabriq_support::{Consent, duration};

use super::output;
use crate::{fields::name_and_value, values};

#[derive(clap::Args)]
pub struct Filter {
    /// Only messages that are ready, leased, delayed or behind-key
    #[arg(long, value_parser = values::parse_state)]
    state: Option<MessageState>,
    /// Only those with this key
    #[arg(long, value_name = "K")]
    key: Option<String>,
    /// Only those with this header. If repeated, all must match
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = name_and_value)]
    headers: Vec<(String, String)>,
    /// Only dead letters whose error has this text in it, in any letter case
    #[arg(long, value_name = "TEXT")]
    error: Option<String>,
    /// Only dead letters with just this error
    #[arg(long, value_name = "TEXT")]
    exact_error: Option<String>,
    /// Only dead letters from this queue
    #[arg(long, value_name = "QUEUE")]
    origin: Option<String>,
    /// Only those that were pushed at least this long ago
    #[arg(long, value_name = "TIME", value_parser = duration)]
    older_than: Option<Duration>,
    /// Only those that were pushed less than this long ago
    #[arg(long, value_name = "TIME", value_parser = duration)]
    newer_than: Option<Duration>,
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        fabriq_protocol::search::Filter::from(self.build()) == Default::default()
    }

    pub fn build(&self) -> MessageFilter {
        let filter = self.state.into_iter().fold(MessageFilter::new(), MessageFilter::state);
        let filter = self.key.iter().fold(filter, MessageFilter::key);
        let filter = self.error.iter().fold(filter, MessageFilter::error);
        let filter = self.exact_error.iter().fold(filter, MessageFilter::exact_error);
        let filter = self.origin.iter().fold(filter, MessageFilter::origin);
        let filter = self.older_than.into_iter().fold(filter, MessageFilter::older_than);
        let filter = self.newer_than.into_iter().fold(filter, MessageFilter::newer_than);
        self.headers.iter().fold(filter, |filter, (name, value)| filter.header(name, value.as_bytes()))
    }
}

#[derive(clap::Args)]
pub struct Selected {
    #[command(flatten)]
    pub filter: Filter,
    /// No more than so many
    #[arg(long, value_name = "N")]
    pub limit: Option<u64>,
    /// Change nothing, and print how many it would be
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Clone, Copy)]
pub enum Bulk<'a> {
    Delete(&'a Consent),
    Move(&'a str),
    Redrive,
}

impl Bulk<'_> {
    fn participle(self) -> &'static str {
        match self {
            Self::Delete(_) => "deleted",
            Self::Move(_) => "moved",
            Self::Redrive => "redriven",
        }
    }

    async fn apply(self, client: &Client, queue: &str, selection: &Selection) -> Result<BulkCounts> {
        let counter = fabriq_support::counter(self.participle());
        let progress = |count| counter.set_position(count);
        Ok(match self {
            Self::Delete(_) => client.delete_messages(queue, selection, progress).await?,
            Self::Move(to) => client.move_messages(queue, selection, to, progress).await?,
            Self::Redrive => client.redrive_messages(queue, selection, progress).await?,
        })
    }
}

impl Selected {
    /// With `ids`, only those are chosen, and it fails unless each was changed.
    pub async fn run(&self, client: &Client, queue: &str, ids: &[MessageId], bulk: Bulk<'_>) -> Result<()> {
        let mut selection = self.limit.into_iter().fold(Selection::new(self.filter.build()), Selection::limit);
        if !ids.is_empty() {
            selection = selection.ids(ids.iter().copied());
        }
        let count = async || bulk.apply(client, queue, &selection.clone().dry_run(true)).await;
        let done = bulk.participle();
        let BulkCounts { changed, skipped, .. } = if self.dry_run {
            let counts = count().await?;
            output::print(counts.changed)?;
            eprintln!("would be {done}: {}", counts.changed);
            counts
        } else {
            if let Bulk::Delete(consent) = bulk {
                consent.ask(async || Ok(format!("Delete {} messages of `{queue}`?", count().await?.changed))).await?;
            }
            let counts = bulk.apply(client, queue, &selection).await?;
            eprintln!("{done}: {}", counts.changed);
            counts
        };
        if skipped > 0 {
            let origins =
                if let Bulk::Redrive = bulk { ", or with an origin that is missing, gone or not allowed" } else { "" };
            eprintln!("left in `{queue}`: {skipped} (leased or gone meanwhile{origins})");
        }
        let wanted = ids.iter().collect::<std::collections::BTreeSet<_>>().len() as u64;
        let is_narrowed = self.limit.is_some() || !self.filter.is_empty();
        anyhow::ensure!(
            is_narrowed || changed >= wanted,
            "{} of the ids are not in `{queue}`, or cannot be {done}",
            wanted.saturating_sub(changed)
        );
        Ok(())
    }
}
