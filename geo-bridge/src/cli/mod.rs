//! The command line. Data goes to standard output; progress and errors go to standard error.

mod follow;
mod import;
mod query;
mod serve;
mod watch;

use std::path::PathBuf;

use anyhow::{Context, Result};
use fabriq_support::{
    connection::Connection,
    observe::{Logging, Metrics},
    settings::{self, Completions},
};
use serde_json::{Map, Value, json};
use tokio::net::TcpListener;

use crate::read::{self, Shape};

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
    /// Mirror a Cassandra table into a table of features
    Follow(Box<follow::Follow>),
}

pub fn run() -> Result<()> {
    settings::parse::<Cli>(VARIABLES, SERVERS)?.run()
}

fn start_server(logging: &Logging) -> Result<Metrics> {
    logging.start("error,geo_bridge=info,scylla=off");
    fabriq_support::abort_on_panic(|| false);
    fabriq_support::raise_file_limit()?;
    Metrics::install()
}

/// Listens for HTTP, and prints where.
async fn listen(scheme: &str, address: &str) -> Result<TcpListener> {
    let advice = || format!("cannot listen on {address}; if the port is in use, choose another with --listen");
    let listener = TcpListener::bind(address).await.with_context(advice)?;
    println!("{scheme}://{}/", listener.local_addr()?);
    Ok(listener)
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
            ClientCommand::Follow(follow) => follow.run(client).await,
        }));
        // A read of standard input may still be blocked.
        runtime.shutdown_background();
        result
    }
}

fn numbers<const N: usize>(text: &str) -> Result<[f64; N], String> {
    let finite = |number: &str| number.trim().parse().ok().filter(|number: &f64| number.is_finite());
    let numbers: Option<Vec<f64>> = text.split(',').map(finite).collect();
    numbers
        .and_then(|numbers| numbers.try_into().ok())
        .ok_or(format!("expected {N} finite numbers with commas between"))
}

fn json_value(text: &str) -> Result<Value, String> {
    serde_json::from_str(text).map_err(|error| format!(r#"expected JSON such as '{{"route": "14"}}' ({error})"#))
}

/// The flags that name an area. The command makes its group `area` required.
#[derive(clap::Args)]
struct AreaFlags {
    /// A box. With W beyond E it crosses 180 degrees
    #[arg(long, value_name = "W,S,E,N", group = "area", allow_hyphen_values = true, value_parser = numbers::<4>)]
    bbox: Option<[f64; 4]>,
    /// A circle
    #[arg(long, value_name = "LON,LAT,METRES", group = "area", allow_hyphen_values = true, value_parser = numbers::<3>)]
    circle: Option<[f64; 3]>,
    /// The polygons of a GeoJSON file
    #[arg(long, value_name = "FILE", group = "area")]
    polygons: Option<PathBuf>,
    /// Only features whose properties pass, such as '{"route": "14", "speed": {"gt": 5}}'
    #[arg(long, value_name = "JSON", value_parser = json_value)]
    filter: Option<Value>,
}

impl AreaFlags {
    /// The box or the circle, as the HTTP API has it.
    fn members(&self) -> Map<String, Value> {
        let bbox = self.bbox.map(|bbox| ("bbox".to_owned(), json!(bbox)));
        bbox.into_iter().chain(self.circle.map(|circle| ("circle".to_owned(), json!(circle)))).collect()
    }

    fn shapes(&self, name_from: Option<&str>) -> Result<Option<Vec<Shape>>> {
        let read = |path: &PathBuf| {
            let file = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            read::shapes(&file, name_from).with_context(|| path.display().to_string())
        };
        self.polygons.as_ref().map(read).transpose()
    }
}
