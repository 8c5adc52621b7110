//! Health and readiness, on the HTTP port.

use anyhow::Result;
use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    middleware::map_response,
    response::Response,
    routing::get,
};
use fabriq_support::tls::Encryption;
use tokio::net::TcpListener;

use super::handle::Handle;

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
pub async fn wait(listener: std::net::TcpListener, encryption: Encryption) -> Result<()> {
    let router = Router::new().route("/healthz", get(verdict(Some(true)))).fallback(verdict(None));
    // Later requests must not come on a connection of this router.
    let close = async |response: Response| ([(header::CONNECTION, "close")], response);
    let router = router.layer(map_response(close));
    fabriq_support::http::serve(TcpListener::from_std(listener)?, encryption, router, Default::default()).await;
    Ok(())
}
