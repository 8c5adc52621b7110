//! `geo-bridge serve`.

use std::time::Duration;

use anyhow::{Context, Result};
use fabriq_client::Client;
use fabriq_support::connection::Connection;
use tokio::net::TcpListener;

use crate::{
    bridge,
    http::{self, Access, Hubs, Tiles},
};

const CLOSE_WITHIN: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Serve {
    /// Where to serve the HTTP API and the map. Port 0 takes any free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7500")]
    listen: String,
    #[command(flatten)]
    tiles: Tiles,
}

impl Serve {
    pub async fn run(self, client: &Client, connection: &Connection) -> Result<()> {
        fabriq_support::start_log("error,geo_bridge=info");
        fabriq_support::abort_on_panic();
        fabriq_support::raise_file_limit()?;
        let advice =
            || format!("cannot listen on {}; if the port is in use, choose another with --listen", self.listen);
        let (listener, stop) =
            (TcpListener::bind(&self.listen).await.with_context(advice)?, fabriq_support::stop_signal()?);
        eprintln!("geo-bridge serves its map and API; sign in with the KEY:SECRET of the cluster's URL at");
        println!("http://{}/", listener.local_addr()?);
        let hubs = Hubs::new(client.clone());
        let router = http::router(hubs.clone(), Access::new(&connection.url()?, connection.options()), self.tiles);
        let mut tasks = tokio::task::JoinSet::new();
        tasks.spawn(bridge::run(client.clone()));
        tasks.spawn(fabriq_support::http::serve(listener, None, router, Default::default()));
        tokio::select! {
            Some(ended) = tasks.join_next() => Ok(ended?),
            () = stop => {
                // Where this fails, another bridge closes them.
                let _ = tokio::time::timeout(CLOSE_WITHIN, hubs.close()).await;
                Ok(())
            }
        }
    }
}
