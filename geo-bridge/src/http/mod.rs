//! The HTTP API, which `openapi.json` describes, and the live map.

mod access;
mod features;
mod hub;
mod map;
mod socket;
mod watches;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{FromRequest, Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, post, put},
};
use serde_json::{Map, Value, json};
use tokio::sync::Semaphore;

pub(crate) use self::{access::Access, hub::Hubs, map::Tiles};
use self::{access::Caller, access::Place};
use crate::{Code, Error, Layer, Result};

const BODY_BYTES_MAX: usize = 8 << 20;
const BODY_WITHIN: Duration = Duration::from_secs(20);
const BODIES_MAX: usize = 256;
const QUERIES_MAX: usize = 64;

struct App {
    access: Access,
    hubs: Hubs,
    bodies: Semaphore,
    queries: Semaphore,
}

type Shared = Arc<App>;

/// Each request is carried out with its caller's key.
pub(crate) fn router(hubs: Hubs, access: Access, tiles: Tiles) -> Router {
    let feature = "/v1/tables/{table}/features/{name}";
    Router::new()
        .route("/healthz", get("ok\n"))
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
        .with_state(Arc::new(App {
            access,
            hubs,
            bodies: Semaphore::new(BODIES_MAX),
            queries: Semaphore::new(QUERIES_MAX),
        }))
}

/// JSON that is already text.
struct Json(String);

impl IntoResponse for Json {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, "application/json"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")], self.0)
            .into_response()
    }
}

/// Displays items as a JSON list.
fn json_list(items: impl IntoIterator<Item = impl ToString>) -> String {
    format!("[{}]", items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(","))
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match self.code {
            Code::Invalid => StatusCode::BAD_REQUEST,
            Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Code::Denied => StatusCode::UNAUTHORIZED,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::Conflict => StatusCode::CONFLICT,
            Code::Full => StatusCode::TOO_MANY_REQUESTS,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, Json(json!({ "error": self }).to_string())).into_response()
    }
}

/// A request's body, which is a JSON object.
struct Object(Map<String, Value>);

fn parse_object(text: &[u8]) -> Result<Map<String, Value>> {
    serde_json::from_slice(text).map_err(|error| Error::invalid(format!("this is not a JSON object: {error}")))
}

impl FromRequest<Shared> for Object {
    type Rejection = Error;

    async fn from_request(request: Request, app: &Shared) -> Result<Self> {
        let read = async {
            let _turn = app.bodies.acquire().await;
            axum::body::to_bytes(request.into_body(), BODY_BYTES_MAX).await
        };
        let body =
            tokio::time::timeout(BODY_WITHIN, read).await.map_err(|_| Error::invalid("the body came too slowly"))?;
        let too_large =
            |_| Error::new(Code::TooLarge, format!("the body is cut short, or over {BODY_BYTES_MAX} bytes"));
        parse_object(&body.map_err(too_large)?).map(Self)
    }
}

async fn list_tables(Caller(client): Caller) -> Result<Json> {
    let tables: Value = Layer::names(&client).await?.iter().map(|name| json!({ "name": name })).collect();
    Ok(Json(json!({ "tables": tables }).to_string()))
}

async fn create_table(Caller(client): Caller, place: access::Names) -> Result<StatusCode> {
    Layer::create(&client, &place.table).await.map(|_| StatusCode::NO_CONTENT)
}

async fn show_table(Place { layer: Layer { client, table }, .. }: Place) -> Result<Json> {
    let (features, changes) = (table.stats().await?.rows, client.queue_stats(&table.change_queue()).await?);
    let backlog = changes.ready + changes.leased + changes.delayed;
    Ok(Json(json!({ "name": table.name(), "features": features, "backlog": backlog }).to_string()))
}

async fn delete_table(State(app): State<Shared>, Place { layer, .. }: Place) -> Result<StatusCode> {
    layer.destroy().await?;
    app.access.forget_table(layer.table.name());
    Ok(StatusCode::NO_CONTENT)
}
