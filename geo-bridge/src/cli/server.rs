//! How `serve` and `follow` both begin.

use anyhow::{Context, Result};
use fabriq_support::observe::{Logging, Metrics};
use tokio::net::TcpListener;

pub(super) fn start_server(logging: &Logging) -> Result<Metrics> {
    logging.start("error,geo_bridge=info,scylla=off");
    fabriq_support::abort_on_panic(|| false);
    fabriq_support::raise_file_limit()?;
    Metrics::install()
}

/// Listens for HTTP, and prints where.
pub(super) async fn listen(scheme: &str, address: &str) -> Result<TcpListener> {
    let advice = || format!("cannot listen on {address}; if the port is in use, choose another with --listen");
    let listener = TcpListener::bind(address).await.with_context(advice)?;
    println!("{scheme}://{}/", listener.local_addr()?);
    Ok(listener)
}
