//! The command line. Data goes to standard output; progress and errors go to standard error.

mod area;
mod follow;
mod history;
mod import;
mod query;
mod serve;
mod server;
mod watch;

use anyhow::Result;
use fabriq_support::{
    connection::Connection,
    settings::{self, Completions},
};

const VARIABLES: &str = "GEO_BRIDGE";
const SERVERS: &[&str] = &["serve", "follow"];

/// Turns writes of map features into notifications that clients pop from fabriq
#[derive(clap::Parser)]
#[command(name = "geo-bridge", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Command {
    #[command(flatten)]
    Client(Box<ClientCommand>),
    /// Print a shell's completions
    Completions(Completions),
}

#[derive(clap::Subcommand)]
enum ClientCommand {
    /// Match changes against watches, and serve the HTTP API and the live map. Run any number
    Serve(Box<serve::Serve>),
    /// Load points from CSV, GeoJSON or GeoJSON lines
    Import(import::Import),
    /// Add, list and remove the areas whose changes go to a queue
    #[command(subcommand)]
    Watch(watch::Watch),
    /// Print the features in an area, or the nearest, as a GeoJSON Feature per line
    Query(query::Query),
    /// Have a table keep its history
    #[command(subcommand)]
    Table(history::Table),
    /// Print where a feature has been, as a GeoJSON Feature per line, the oldest first
    History(history::History),
    /// Mirror a Cassandra table into a table of features
    Follow(Box<follow::Follow>),
}

pub fn run() -> Result<()> {
    settings::parse::<Cli>(VARIABLES, SERVERS)?.run()
}

impl Cli {
    fn run(self) -> Result<()> {
        let command = match self.command {
            Command::Completions(completions) => return completions.print::<Self>(VARIABLES, SERVERS),
            Command::Client(command) => *command,
        };
        let threads = std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 8));
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
        let result = runtime.block_on(self.connection.run(async |client| match command {
            ClientCommand::Serve(serve) => serve.run(client, &self.connection).await,
            ClientCommand::Import(import) => import.run(client).await,
            ClientCommand::Watch(watch) => watch.run(client).await,
            ClientCommand::Query(query) => query.run(client).await,
            ClientCommand::Table(table) => table.run(client).await,
            ClientCommand::History(history) => history.run(client).await,
            ClientCommand::Follow(follow) => follow.run(client).await,
        }));
        // A read of standard input may still be blocked.
        runtime.shutdown_background();
        result
    }
}
