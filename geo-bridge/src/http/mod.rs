//! The HTTP API, which `openapi.json` describes, and the live map.

mod access;
mod call;
mod features;
mod hub;
mod map;
mod socket;
mod watches;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, request::Parts},
    routing::{get, post, put},
};
use fabriq_support::{
    api::{Json, NoMembers, credentials, has_credentials},
    observe::Metrics,
};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use self::call::{App, Caller, Names, Place, Shared};
pub(crate) use self::{access::Access, hub::Hubs, map::Tiles};
use crate::{Code, Error, Layer, Result, bridge::Vitals};

const QUERIES_MAX: usize = 64;
const SCRAPE_WAIT_MAX: Duration = Duration::from_secs(2);

/// Each request is carried out with its caller's key.
pub(crate) fn router(hubs: Hubs, access: Access, tiles: Tiles, metrics: Metrics, vitals: Arc<Vitals>) -> Router {
    let reported = vitals.clone();
    let not_ready = (StatusCode::SERVICE_UNAVAILABLE, "not ready\n");
    let scrape = async move |State(app): State<Shared>, request: Parts| {
        let tables = scraped_tables(&app, &request).await?;
        Ok::<_, Error>(metrics.render(|| {
            reported.report(&tables);
            socket::report();
        }))
    };
    let feature = "/v1/tables/{table}/features/{name}";
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(async move || vitals.is_up().then_some("ok\n").ok_or(not_ready)))
        .route("/metrics", get(scrape))
        .route("/openapi.json", get(|| async { Json(include_str!("../../openapi.json").to_owned()) }))
        .route("/v1/tables", get(list_tables))
        .route("/v1/tables/{table}", get(show_table).put(create_table).delete(delete_table))
        .route("/v1/tables/{table}/features", post(features::write_many))
        .route(feature, get(features::show).put(features::put).delete(features::delete))
        .route(&format!("{feature}/edit"), post(features::edit))
        .route(&format!("{feature}/save"), post(features::save))
        .route(&format!("{feature}/revert"), post(features::revert))
        .route("/v1/tables/{table}/query", post(features::query))
        .route("/v1/tables/{table}/watches", get(watches::list))
        .route("/v1/tables/{table}/watches/{name}", put(watches::add).delete(watches::remove))
        .route("/v1/tables/{table}/feed", get(socket::open))
        .merge(map::router(tiles))
        .fallback(async || Error::new(Code::NotFound, "there is no such route; see /openapi.json"))
        .with_state(Arc::new(App { access, hubs, queries: Semaphore::new(QUERIES_MAX) }))
}

/// The tables that a scrape's key may see. While the cluster cannot say, the page goes out without names.
async fn scraped_tables(app: &App, request: &Parts) -> Result<Vec<String>> {
    if !has_credentials(request) {
        return Ok(Vec::new());
    }
    let key = credentials(request)?;
    let names = async { Layer::names(&app.access.admit(&key).await?.client).await };
    match tokio::time::timeout(SCRAPE_WAIT_MAX, names).await {
        Ok(Err(error)) if error.code == Code::Denied => Err(error),
        names => Ok(names.ok().and_then(Result::ok).unwrap_or_default()),
    }
}

async fn list_tables(Caller(client, _): Caller, _: NoMembers) -> Result<Json> {
    let tables: Value = Layer::names(&client).await?.iter().map(|name| json!({ "name": name })).collect();
    Ok(Json(json!({ "tables": tables }).to_string()))
}

async fn create_table(Caller(client, _): Caller, place: Names, _: NoMembers) -> Result<StatusCode> {
    Layer::create(&client, &place.table).await.map(|_| StatusCode::NO_CONTENT)
}

async fn show_table(Place { layer: Layer { client, table, .. }, .. }: Place, _: NoMembers) -> Result<Json> {
    let features = table.stats().await?.rows;
    let changes = client.queue_stats(&table.change_queue()).await?;
    let backlog = changes.ready + changes.leased + changes.delayed;
    Ok(Json(json!({ "name": table.name(), "features": features, "backlog": backlog }).to_string()))
}

async fn delete_table(State(app): State<Shared>, Place { layer, .. }: Place, _: NoMembers) -> Result<StatusCode> {
    layer.destroy().await?;
    app.access.forget_table(layer.table.name());
    Ok(StatusCode::NO_CONTENT)
}
