//! `fabriq schedule`.

use std::{ffi::OsString, os::unix::ffi::OsStringExt};

use anyhow::Result;
use fabriq_client::{Client, ScheduleInfo};
use fabriq_support::Consent;

use super::output;
use crate::{fields::name_and_value, values, views};

#[derive(clap::Subcommand)]
pub enum Schedule {
    /// Have the cluster push a message at the times of a cron expression
    Create(Create),
    /// List the schedules, each with its next tick
    List {
        /// Print an array, with the messages
        #[arg(long)]
        json: bool,
    },
    /// End a schedule
    Delete {
        /// The schedule
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub struct Create {
    /// Up to 128 letters, digits, `-`, `_` and `.`
    name: String,
    /// The body of each message
    #[arg(allow_negative_numbers = true)]
    body: OsString,
    /// Minute, hour, day, month and weekday, such as '0 9 * * MON-FRI'. Seconds may come first
    #[arg(long, value_name = "EXPR")]
    cron: String,
    /// The zone of those times, such as Europe/Paris
    #[arg(long, value_name = "ZONE", default_value = "UTC")]
    time_zone: String,
    /// Where the messages go
    #[arg(long, value_name = "QUEUE_OR_TOPIC")]
    to: String,
    /// With a key, a tick's message is delivered only once the one before it is finished
    #[arg(long, value_name = "K")]
    key: Option<String>,
    /// From 0 to 255. Higher goes first
    #[arg(long, value_name = "N", default_value_t = 0)]
    priority: u8,
    /// Add a header. May be repeated
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = name_and_value)]
    headers: Vec<(String, String)>,
    /// Take the place of another schedule with this name and this key
    #[arg(long)]
    replace: bool,
}

impl Create {
    async fn run(self, client: &Client) -> Result<()> {
        let mut schedule = fabriq_client::Schedule::new(self.name, self.cron, self.to, self.body.into_vec());
        schedule.time_zone = self.time_zone;
        schedule.key = self.key;
        schedule.priority = self.priority;
        schedule.headers = self.headers.into_iter().map(|(name, value)| (name, value.into_bytes())).collect();
        Ok(if self.replace { client.replace_schedule(schedule).await } else { client.create_schedule(schedule).await }?)
    }
}

impl Schedule {
    pub async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Create(create) => create.run(client).await?,
            Self::Delete { name, consent } => {
                consent.ask(async || Ok(format!("Delete schedule `{name}`?"))).await?;
                client.delete_schedule(&name).await?;
            }
            Self::List { json: true } => {
                client.list_schedules().await?.iter().map(views::schedule).try_for_each(output::json)?
            }
            Self::List { json: false } => {
                let row = |ScheduleInfo { schedule, next, .. }| {
                    let next = next.map_or_else(|| "never".to_owned(), values::format_time);
                    vec![schedule.name, schedule.cron, schedule.time_zone, schedule.target, next]
                };
                let headings = output::headings(&["NAME", "CRON", "ZONE", "TO", "NEXT"]);
                let rows = client.list_schedules().await?.into_iter().map(row);
                output::table(&[headings].into_iter().chain(rows).collect::<Vec<_>>())?;
            }
        }
        Ok(())
    }
}
