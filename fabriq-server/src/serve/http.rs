//! The HTTP port: its certificate, and health and readiness.

use std::path::PathBuf;

use anyhow::Result;
use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    middleware::map_response,
    response::Response,
    routing::get,
};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::driver::Handle;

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

    pub fn acceptor(&self) -> Result<Option<TlsAcceptor>> {
        let (Some(cert), Some(key)) = (&self.http_cert, &self.http_key) else { return Ok(None) };
        Ok(Some(fabriq_support::tls::server(cert, key, None)?.into()))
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
        .route(
            "/readyz",
            get(|State(node): State<Handle>| async move { verdict(node.inspect(|node| node.is_ready()).await) }),
        )
        .with_state(node)
}

fn verdict(is_well: Option<bool>) -> (StatusCode, &'static str) {
    if is_well == Some(true) { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }
}

/// Serves a node that is not in a cluster yet: it is alive, and nothing more.
pub async fn wait(listener: std::net::TcpListener, tls: Option<TlsAcceptor>) -> Result<()> {
    let router = Router::new().route("/healthz", get(verdict(Some(true)))).fallback(verdict(None));
    // Later requests must not come on a connection of this router.
    let close = async |response: Response| ([(header::CONNECTION, "close")], response);
    let router = router.layer(map_response(close));
    fabriq_support::http::serve(TcpListener::from_std(listener)?, tls, router, Default::default()).await;
    Ok(())
}
