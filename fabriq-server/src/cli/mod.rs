//! The command line. Data goes to standard output; progress and errors go to standard error.

mod cluster;
mod dev;
mod group;
mod import;
mod key;
mod manifest;
mod message;
mod output;
mod pop;
mod push;
mod queue;
mod read;
mod schedule;
mod selection;
mod sink;
mod topic;
mod work;

use anyhow::{Context, Result};
use fabriq_calls::Caller;
use fabriq_support::{
    connection::Connection,
    settings::{self, Completions},
};

use fabriq_transport::{Router, Timeouts};

use crate::{backup, serve::Serve};

const VARIABLES: &str = "FABRIQ";
const SERVERS: &[&str] = &["serve"];

/// A replicated work queue. Start with `fabriq dev`, then `fabriq queue create`, `push` and `pop`
#[derive(clap::Parser)]
#[command(name = "fabriq", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run a cluster on this machine, each node in its own process
    Dev(dev::Dev),
    /// Run one node
    Serve(Box<Serve>),
    #[command(flatten)]
    Client(ClientCommand),
    /// Make the first node of a new cluster from a backup
    Restore(backup::Restore),
    /// Make the first node of a new cluster from the survivors of one that has lost its majority
    Recover(backup::Recover),
    /// Print a shell's completions
    Completions(Completions),
}

#[derive(clap::Subcommand)]
enum ClientCommand {
    /// Show the cluster, or remove a node
    #[command(subcommand)]
    Cluster(cluster::Cluster),
    /// Make, change and look into queues
    #[command(subcommand)]
    Queue(queue::Queue),
    /// Find messages, and delete, release, reschedule, edit or move them
    #[command(subcommand)]
    Message(message::Message),
    /// Make topics, read them, and subscribe queues to them
    #[command(subcommand)]
    Topic(topic::Topic),
    /// Show, move and delete the groups that read topics
    #[command(subcommand)]
    Group(group::Group),
    /// Have the cluster push messages at regular times
    #[command(subcommand)]
    Schedule(schedule::Schedule),
    /// Print all queues, topics, schedules and watches as TOML
    Export,
    /// Make the queues, topics, schedules and watches what a TOML file says, and print the differences
    Apply(manifest::Apply),
    /// Push messages, and exit 0 only when all are confirmed
    Push(push::Push),
    /// Print messages, one per line, and ack each once its reader has it
    Pop(pop::Pop),
    /// Run a command for each message
    Work(work::Work),
    /// Make, list and revoke access keys
    #[command(subcommand)]
    Key(key::Key),
    /// Write all that a live cluster holds, as of one moment, to a file
    Backup(backup::Backup),
}

pub fn run() -> Result<()> {
    settings::parse::<Cli>(VARIABLES, SERVERS)?.run()
}

impl Cli {
    fn run(self) -> Result<()> {
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
        let command = match self.command {
            Command::Serve(serve) => return serve.run(),
            Command::Dev(dev) => return runtime()?.block_on(dev.run()),
            Command::Restore(restore) => return restore.run(),
            Command::Recover(recover) => return recover.run(),
            Command::Completions(completions) => return completions.print::<Self>(VARIABLES, SERVERS),
            Command::Client(command) => command,
        };
        let runtime = runtime()?;
        let result = runtime.block_on(command.run(&self.connection));
        // A read of standard input may still be blocked.
        runtime.shutdown_background();
        result
    }
}

impl ClientCommand {
    async fn run(self, connection: &Connection) -> Result<()> {
        match self {
            Self::Cluster(command) => connection.run(async |client| command.run(client).await).await,
            Self::Queue(command) => connection.run(async |client| command.run(client).await).await,
            Self::Message(command) => connection.run(async |client| command.run(client).await).await,
            Self::Topic(command) => connection.run(async |client| command.run(client).await).await,
            Self::Group(command) => connection.run(async |client| command.run(client).await).await,
            Self::Push(command) => connection.run(async |client| command.run(client).await).await,
            Self::Pop(command) => connection.run(async |client| command.run(client).await).await,
            Self::Key(command) => connection.run(async |client| command.run(client, &connection.url()?).await).await,
            Self::Work(command) => connection.run(async |client| command.run(client, &connection.url()?).await).await,
            Self::Schedule(command) => connection.run(async |client| command.run(client).await).await,
            Self::Export => with_caller(connection, manifest::export).await,
            Self::Apply(command) => with_caller(connection, async |caller| command.run(caller).await).await,
            Self::Backup(command) => with_caller(connection, async |caller| command.take(caller).await).await,
        }
    }
}

/// Runs a command that needs more of the protocol than the SDK shows.
async fn with_caller(connection: &Connection, command: impl AsyncFnOnce(&Caller<Router>) -> Result<()>) -> Result<()> {
    let timeouts = Timeouts::from(&connection.options());
    let router = Router::connect(&connection.url()?, timeouts).await.context("cannot connect")?;
    let result = command(&Caller::new(router.clone())).await;
    router.close().await;
    result
}
