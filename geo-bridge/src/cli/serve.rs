//! `geo-bridge serve`.

use std::{io::Write, sync::Arc};

use anyhow::Result;
use fabriq_client::Client;
use fabriq_support::{connection::Connection, observe::Logging, tls::Https};

use crate::{
    bridge::{self, Vitals},
    http::{self, Access, Hubs, Tiles},
    thrift::Thrift,
};

#[derive(clap::Args)]
pub struct Serve {
    /// Where to serve the HTTP API and the map. Port 0 takes any free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7500")]
    listen: String,
    #[command(flatten)]
    tiles: Tiles,
    #[command(flatten)]
    logging: Logging,
    #[command(flatten)]
    https: Https,
    #[command(flatten)]
    thrift: Thrift,
}

impl Serve {
    pub async fn run(self, client: &Client, connection: &Connection) -> Result<()> {
        let metrics = super::server::start_server(&self.logging)?;
        let stop = fabriq_support::stop_signal()?;
        let encryption = self.https.encryption()?;
        let thrift = self.thrift.bind(client).await?;
        let listener = super::server::listen(self.https.scheme(), &self.listen).await?;
        tracing::info!("geo-bridge serves its map and API; sign in with an access key, as KEY:SECRET");
        if let Some(notice) = encryption.notice(listener.local_addr()?) {
            tracing::warn!("{notice}");
        }
        let hubs = Hubs::new(client.clone());
        let vitals = Arc::<Vitals>::default();
        let access = Access::new(connection.url()?.trim(), connection.options());
        let router = http::router(hubs.clone(), access, self.tiles, metrics, vitals.clone());
        let mut tasks = tokio::task::JoinSet::new();
        if let Some(thrift) = thrift {
            // Whoever wanted only the first line may have stopped reading.
            let _ = writeln!(std::io::stdout(), "thrift://{}", thrift.address()?);
            tasks.spawn(thrift.run());
        }
        let bridge = tokio::spawn(bridge::run(client.clone(), vitals));
        tasks.spawn(fabriq_support::http::serve(listener, encryption, router, Default::default()));
        tokio::select! {
            Some(ended) = tasks.join_next() => Ok(ended?),
            denied = bridge => Err(denied?.into()),
            () = stop => {
                hubs.close().await;
                Ok(())
            }
        }
    }
}
