//! The HTTP port: its certificate, and health, readiness and metrics.

use std::{path::PathBuf, sync::Arc};

use anyhow::Context;
use axum::{Router, extract::State, http::StatusCode, routing::get};
use fabriq_core::Node;
use metrics::{counter, describe_counter, describe_gauge, gauge};
use metrics_exporter_prometheus::PrometheusBuilder;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::TlsAcceptor;

use super::driver::Handle;

/// Only this many queues get series of their own: the deepest.
const QUEUE_SERIES_MAX: usize = 1000;

#[derive(clap::Args)]
#[command(next_help_heading = "HTTPS")]
pub struct Https {
    /// A certificate chain in PEM. With it, the HTTP port speaks only HTTPS
    #[arg(long, env = "FABRIQ_HTTP_CERT", value_name = "FILE", requires = "http_key")]
    http_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, env = "FABRIQ_HTTP_KEY", value_name = "FILE", requires = "http_cert")]
    http_key: Option<PathBuf>,
}

impl Https {
    pub fn scheme(&self) -> &'static str {
        if self.http_cert.is_some() { "https" } else { "http" }
    }

    pub fn acceptor(&self) -> anyhow::Result<Option<TlsAcceptor>> {
        let (Some(cert), Some(key)) = (&self.http_cert, &self.http_key) else { return Ok(None) };
        let chain = CertificateDer::pem_file_iter(cert).and_then(Iterator::collect);
        let config = rustls::ServerConfig::builder_with_provider(fabriq_client::internals::provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                chain.with_context(|| format!("cannot read certificates from {}", cert.display()))?,
                PrivateKeyDer::from_pem_file(key)
                    .with_context(|| format!("cannot read a private key from {}", key.display()))?,
            )
            .with_context(|| format!("{} is not the certificate of the key in {}", cert.display(), key.display()))?;
        Ok(Some(Arc::new(config).into()))
    }

    /// What gives a child the same settings.
    pub fn environment(&self) -> impl Iterator<Item = (&'static str, &PathBuf)> {
        [("FABRIQ_HTTP_CERT", &self.http_cert), ("FABRIQ_HTTP_KEY", &self.http_key)]
            .into_iter()
            .filter_map(|(name, file)| Some((name, file.as_ref()?)))
    }
}

pub fn router(node: Handle) -> Router {
    Router::new()
        .route("/healthz", get(|State(node): State<Handle>| async move { verdict(node.inspect(|_| true).await) }))
        .route("/readyz", get(|State(node): State<Handle>| async move { verdict(node.inspect(Node::is_ready).await) }))
        .route("/metrics", get(render))
        .with_state(node)
}

fn verdict(is_well: Option<bool>) -> (StatusCode, &'static str) {
    if is_well == Some(true) { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }
}

/// A recorder for each scrape, so that the series of a deleted queue go with it.
async fn render(State(node): State<Handle>) -> Result<String, StatusCode> {
    let read = |node: &Node| {
        let queues: Vec<_> = node.queue_counts().into_iter().map(|(name, counts)| (name.to_owned(), counts)).collect();
        (node.counters(), node.shards_led(), queues)
    };
    let (counters, shards_led, mut queues) = node.inspect(read).await.ok_or(StatusCode::SERVICE_UNAVAILABLE)?;
    queues.sort_by_key(|(_, counts)| {
        std::cmp::Reverse(counts.ready + counts.behind_key + counts.leased + counts.delayed)
    });
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || {
        describe_counter!("fabriq_pops_total", "Leases delivered by this home node, by hops. Round 2 follows a sweep.");
        for (round, by_hops) in (1..).zip(counters.leases_by_hops) {
            for (hops, count) in by_hops.into_iter().enumerate() {
                counter!("fabriq_pops_total", "hops" => hops.to_string(), "round" => format!("{round}"))
                    .absolute(count);
            }
        }
        for (name, help, value) in [
            ("fabriq_sweeps_total", "Rounds of asking every leader about a queue.", counters.sweeps),
            ("fabriq_elections_total", "Elections won, including hand-overs.", counters.elections),
            (
                "fabriq_snapshots_installed_total",
                "Snapshots of a group received and installed.",
                counters.snapshots_installed,
            ),
            ("fabriq_snapshot_sent_bytes_total", "Bytes of snapshots sent.", counters.snapshot_bytes_sent),
        ] {
            describe_counter!(name, help);
            counter!(name).absolute(value);
        }
        for (name, help, value) in [
            ("fabriq_shards_led", "Shards that this node leads.", shards_led as u64),
            ("fabriq_connections", "Clients connected to this node.", counters.connections),
            ("fabriq_open_pops", "Pops and consumers whose home is this node.", counters.open_pops),
        ] {
            describe_gauge!(name, help);
            gauge!(name).set(value as f64);
        }
        describe_gauge!("fabriq_queue_messages", "Messages on the shards that this node leads. Sum over the nodes.");
        for (queue, counts) in queues.into_iter().take(QUEUE_SERIES_MAX) {
            for (state, count) in
                [("ready", counts.ready + counts.behind_key), ("leased", counts.leased), ("delayed", counts.delayed)]
            {
                gauge!("fabriq_queue_messages", "queue" => queue.clone(), "state" => state).set(count as f64);
            }
        }
    });
    Ok(recorder.handle().render())
}
