//! Health and readiness, on the HTTP port.

use anyhow::Result;
use axum::{
    Router,
    extract::State,
    http::{Method, header},
    middleware::map_response,
    response::Response,
    routing::get,
};
use fabriq_support::{
    api::Verdict,
    openapi::{Api, Operation},
    tls::Reception,
};
use tokio::net::TcpListener;

use super::handle::Handle;

pub fn routes(node: Handle) -> Api<()> {
    Api::default()
        .route(
            Method::GET,
            "/healthz",
            health,
            Operation::new("health", "Whether the process answers")
                .without_key()
                .answers("It does. The cluster is not asked.")
                .answers("It is stopping."),
        )
        .route(
            Method::GET,
            "/readyz",
            ready,
            Operation::new("ready", "Whether the node should get requests")
                .without_key()
                .answers("It should: it knows a leader of some shard, and is not stopping.")
                .answers("It should not."),
        )
        .with_state(node)
}

async fn health(State(node): State<Handle>) -> Verdict {
    Verdict(node.inspect(|_| ()).await.is_some())
}

async fn ready(State(node): State<Handle>) -> Verdict {
    Verdict(node.inspect(|node| node.is_ready()).await == Some(true))
}

/// Serves a node that is not in a cluster yet: it is alive, and nothing more.
pub async fn wait(listener: std::net::TcpListener, reception: Reception) -> Result<()> {
    let router = Router::new().route("/healthz", get(async || Verdict(true))).fallback(async || Verdict(false));
    // Later requests must not come on a connection of this router.
    let close = async |response: Response| ([(header::CONNECTION, "close")], response);
    let router = router.layer(map_response(close));
    fabriq_support::http::serve(TcpListener::from_std(listener)?, reception, router, Default::default()).await;
    Ok(())
}
