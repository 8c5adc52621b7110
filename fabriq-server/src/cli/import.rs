//! `fabriq queue import`.

use std::{io::IsTerminal, time::Duration};

use anyhow::{Context, Result, ensure};
use aws_credential_types::Credentials;
use fabriq_client::Client;
use indicatif::ProgressBar;

use crate::{
    fields::Fields,
    import::{self, Destination},
    sqs::source::Source,
};

const REPORT_EVERY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Import {
    /// The queue that gets them, which must exist
    name: String,
    /// The URL of the queue that has them
    #[arg(long, value_name = "QUEUE_URL")]
    from_sqs: String,
    /// How many batches of ten are under way at once
    #[arg(long, value_name = "N", default_value_t = import::CONCURRENCY, value_parser = clap::value_parser!(u16).range(1..=256))]
    concurrency: u16,
}

struct Queue<'a> {
    client: &'a Client,
    name: &'a str,
}

impl Destination for Queue<'_> {
    fn name(&self) -> &str {
        self.name
    }

    async fn store(&self, messages: Vec<Fields>) -> Result<()> {
        let mut producer = self.client.producer(self.name);
        for message in messages {
            producer.send(message).await?;
        }
        Ok(producer.flush().await?)
    }

    async fn holder(&self, id: &str) -> Option<String> {
        self.client.get_message(self.name, id.parse().ok()?).await.ok()?.lease()?.client_name
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Import {
    fn source(&self) -> Result<Source> {
        let (id, secret) = variable("AWS_ACCESS_KEY_ID").zip(variable("AWS_SECRET_ACCESS_KEY")).context(
            "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; `aws configure export-credentials --format env` prints a profile's",
        )?;
        let credentials = Credentials::new(id, secret, variable("AWS_SESSION_TOKEN"), None, "the environment");
        Source::new(&self.from_sqs, credentials, variable("AWS_REGION").or(variable("AWS_DEFAULT_REGION")))
    }

    pub async fn run(self, client: &Client) -> Result<()> {
        let import = import::Import::new(self.source()?, Queue { client, name: &self.name });
        client.queue_info(&self.name).await?;
        let stop = fabriq_support::stop_signal()?;
        if import.ask(Source::has_redrive_policy).await? {
            eprintln!(
                "the source has a RedrivePolicy, and each cut-off import costs some messages a receive: import its dead letters too"
            );
        }
        let progress = fabriq_support::counter("moved");
        report(&import, &progress).await?;
        let reporting = async {
            loop {
                tokio::time::sleep(REPORT_EVERY).await;
                // The import itself will find out if the source has failed for good.
                let _ = report(&import, &progress).await;
            }
        };
        let ended = tokio::select! {
            ended = import.run(self.concurrency, stop) => ended,
            never = reporting => never,
        };
        progress.finish_and_clear();
        eprintln!("moved: {}", import.moved());
        if ended.is_err() && import.has_left_copies() {
            eprintln!("{}", import::COPIES_LEFT);
        }
        ensure!(ended.context("the rest is still at the source")?, "stopped; run it again for the rest");
        Ok(())
    }
}

async fn report(import: &import::Import<Queue<'_>>, progress: &ProgressBar) -> Result<()> {
    let left = format!("moved, and about {} left", import.ask(Source::count).await?);
    if !std::io::stderr().is_terminal() {
        eprintln!("{} {left}", import.moved());
    }
    progress.set_position(import.moved());
    progress.set_message(left);
    Ok(())
}
