//! The command line. Data goes to standard output; progress and errors go to standard error.

mod cluster;
mod dev;
mod key;
mod message;
mod output;
mod pop;
mod push;
mod queue;
mod selection;
mod sink;
mod topic;
mod work;

use anyhow::Result;
use fabriq_support::{
    connection::Connection,
    settings::{self, Completions},
};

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
    /// Make topics, and subscribe queues to them
    #[command(subcommand)]
    Topic(topic::Topic),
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
            Self::Push(command) => connection.run(async |client| command.run(client).await).await,
            Self::Pop(command) => connection.run(async |client| command.run(client).await).await,
            Self::Key(command) => connection.run(async |client| command.run(client, &connection.url()?).await).await,
            Self::Work(command) => connection.run(async |client| command.run(client, &connection.url()?).await).await,
            Self::Backup(command) => command.run(connection).await,
        }
    }
}
