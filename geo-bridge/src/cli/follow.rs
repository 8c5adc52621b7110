//! `geo-bridge follow`.

use std::time::Duration;

use anyhow::{Result, anyhow};
use axum::{Router, routing::get};
use fabriq_client::Client;
use fabriq_support::{observe::Logging, tls::Encryption};

use crate::follow::{Follower, cassandra, target::Target};

#[derive(clap::Args)]
pub struct Follow {
    /// The table that is to mirror the source. A missing one is made, and one that holds anything else is refused
    table: String,
    /// The pause between two scans
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = fabriq_support::duration)]
    every: Duration,
    /// Scan once, and exit
    #[arg(long)]
    once: bool,
    /// Serve /metrics and /healthz here
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    #[command(flatten)]
    logging: Logging,
    #[command(flatten)]
    source: cassandra::Settings,
}

impl Follow {
    pub async fn run(self, client: &Client) -> Result<()> {
        let metrics = super::server::start_server(&self.logging)?;
        let stop = fabriq_support::stop_signal()?;
        let following = async {
            let source = cassandra::Cassandra::connect(self.source).await?;
            let follower = Follower::new(Target::new(client, &self.table, &source).await?, source);
            if let Some(address) = &self.listen {
                let router = Router::new()
                    .route("/healthz", get("ok\n"))
                    .route("/metrics", get(async move || metrics.render(|| ())));
                tokio::spawn(fabriq_support::http::serve(
                    super::server::listen("http", address).await?,
                    Encryption::None,
                    router,
                    Default::default(),
                ));
            }
            if self.once {
                return follower.scan(true).await;
            }
            tokio::join!(follower.keep_scanning(self.every), follower.keep_listening());
            Ok(())
        };
        tokio::select! {
            ended = following => ended,
            () = stop => if self.once { Err(anyhow!("stopped before the scan was complete")) } else { Ok(()) },
        }
    }
}
