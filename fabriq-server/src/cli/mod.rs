//! The command line. Data goes to standard output; progress and errors go to standard error.

mod cluster;
mod dev;
mod lines;
mod output;
mod pop;
mod push;
mod queue;
mod topic;
mod work;

use std::time::Duration;

use anyhow::{Context, Result};
use fabriq_client::{Client, ConnectOptions};
use tokio::signal::unix::{SignalKind, signal};

use crate::serve::Serve;

/// A replicated work queue. Start with `fabriq dev`, then `fabriq queue create`, `push` and `pop`
#[derive(clap::Parser)]
#[command(name = "fabriq", version, max_term_width = 110)]
pub struct Cli {
    /// The cluster: fabriq://KEY:SECRET@host:port,...?ca=FINGERPRINT [default: that of `fabriq dev`]
    #[arg(long, global = true, env = "FABRIQ_URL", hide_env_values = true, help_heading = "Connection")]
    url: Option<String>,
    /// How long each request to the cluster is retried
    #[arg(long, global = true, value_name = "TIME", default_value = "15s", value_parser = duration, help_heading = "Connection")]
    request_timeout: Duration,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run a cluster on this machine, each node in its own process
    Dev(dev::Dev),
    /// Run one node
    Serve(Serve),
    #[command(flatten)]
    Client(ClientCommand),
}

#[derive(clap::Subcommand)]
enum ClientCommand {
    /// Show the cluster, or remove a node
    #[command(subcommand)]
    Cluster(cluster::Cluster),
    /// Make, change and look into queues
    #[command(subcommand)]
    Queue(queue::Queue),
    /// Make topics, and subscribe queues to them
    #[command(subcommand)]
    Topic(topic::Topic),
    /// Push messages, and exit 0 only when all are confirmed
    Push(push::Push),
    /// Print messages, one per line, and then ack them
    Pop(pop::Pop),
    /// Run a command for each message
    Work(work::Work),
}

impl Cli {
    pub fn run(self) -> Result<()> {
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
        let command = match self.command {
            Command::Serve(serve) => return serve.run(),
            Command::Dev(dev) => return runtime()?.block_on(dev.run()),
            Command::Client(command) => command,
        };
        let url = self.url.filter(|url| !url.is_empty()).map_or_else(dev::default_url, Ok)?;
        let runtime = runtime()?;
        let result = runtime.block_on(async {
            let options = ConnectOptions::new().timeout(self.request_timeout);
            let client = fabriq_client::connect_with(&url, options).await.context("cannot connect")?;
            let result = command.run(&client).await;
            // Each command has awaited what it reports on. This only gives back leases and says goodbye.
            let _ = tokio::time::timeout(Duration::from_secs(3), client.close()).await;
            result
        });
        // A read of standard input may still be blocked.
        runtime.shutdown_background();
        result
    }
}

impl ClientCommand {
    async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Cluster(command) => command.run(client).await,
            Self::Queue(command) => command.run(client).await,
            Self::Topic(command) => command.run(client).await,
            Self::Push(command) => command.run(client).await,
            Self::Pop(command) => command.run(client).await,
            Self::Work(command) => command.run(client).await,
        }
    }
}

fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text)
        .map_err(|error| format!("{text:?} is not a duration such as 500ms, 30s, 5m, 2h or 7d ({error})"))
}

fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("expected NAME=VALUE")
}

pub fn is_broken_pipe(error: &std::io::Error) -> bool {
    error.kind() == std::io::ErrorKind::BrokenPipe
}

/// Resolves at SIGTERM or SIGINT, from the moment of this call.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
