//! `geo-bridge table` and `geo-bridge history`.

use std::{
    io::Write,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use fabriq_client::Client;
use fabriq_support::Consent;

use crate::{
    Layer,
    history::{Step, parse_time},
};

const PAGE: u32 = 1000;

#[derive(clap::Subcommand)]
pub enum Table {
    /// Change a table's settings
    Set {
        /// The table. A missing one is made
        table: String,
        /// From now on, keep each change of a feature for this long. 0 keeps none
        #[arg(long, value_name = "TIME", value_parser = fabriq_support::duration)]
        history: Duration,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub struct History {
    /// The table
    table: String,
    /// The feature
    id: String,
    /// Begin with what was written at this time, or so long ago as `2h`
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    from: Option<SystemTime>,
    /// End before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    to: Option<SystemTime>,
}

impl Table {
    pub async fn run(self, client: &Client) -> Result<()> {
        let Self::Set { table: name, history, consent } = self;
        let table = Layer::create(client, &name).await?.table;
        if table.history_span().await?.is_some_and(|old| history < old) {
            consent.ask(async || Ok(format!("Drop the history of `{name}` that is older than that?"))).await?;
        }
        Ok(table.set_history(history).await?)
    }
}

impl History {
    pub async fn run(self, client: &Client) -> Result<()> {
        let table = Layer::open(client, &self.table).await?.table;
        let mut next = Some((self.from.unwrap_or(SystemTime::UNIX_EPOCH), 0));
        while let Some(from) = next {
            let page = table.history(&self.id, from, self.to, PAGE).await?;
            page.changes.iter().try_for_each(|change| writeln!(std::io::stdout(), "{}", Step(&self.id, change)))?;
            next = page.next;
        }
        Ok(())
    }
}
