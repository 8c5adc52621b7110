//! The HTTP API and the live map. `openapi.json` is what a bridge serves of these routes, and a test keeps it so.

mod access;
mod call;
mod features;
mod history;
mod hub;
mod map;
mod schemas;
mod socket;
mod watches;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::State,
    http::{Method, request::Parts},
};
use fabriq_support::{
    api::{Body, Done, Json, NoMembers, Status, Verdict, credentials, has_credentials},
    error::Failure,
    observe::Metrics,
    openapi::{Api, Document, Operation},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use self::call::{App, Caller, Names, Place, Shared};
pub(crate) use self::{access::Access, hub::Hubs, map::Tiles};
use crate::{Code, Error, Layer, Result, bridge::Vitals};

const QUERIES_MAX: usize = 64;
const SCRAPE_WAIT_MAX: Duration = Duration::from_secs(2);

const INTRODUCTION: &str = "Features, queries and watches on a fabriq cluster. A request's body is a JSON object of up to 8 \
    MiB and a million values, nested less than 128 deep, that arrives within 20 s; its Content-Type \
    is not read. Each route under `/v1` refuses a member or query parameter that it does not use. An \
    unknown path gets a `not_found` error, and a wrong method an empty 405. Over plain HTTP a bridge \
    takes a key only from its own machine, unless it runs with `--behind-tls-proxy`.";

const FAILURES: [(&str, (&str, &str)); 8] = [
    ("400", ("Invalid", "`invalid`: a name, parameter or body is wrong, or the body came too slowly.")),
    ("401", ("Denied", "`denied`: the key is missing or wrong.")),
    (
        "403",
        (
            "Forbidden",
            "`forbidden`: the key lacks the right, or the request came unencrypted from another machine. \
                 Reading needs `pop` on the table, writing features `push`, and changing tables or watches \
                 `admin`. A watch also needs `push` on its queue.",
        ),
    ),
    ("404", ("NotFound", "`not_found`: there is no such table, feature, watch or route.")),
    ("409", ("Conflict", "`conflict`: another version, a later time, or a name that is taken.")),
    ("413", ("TooLarge", "`too_large`: a size or count is past its limit, or the body was cut short.")),
    (
        "429",
        (
            "Full",
            "`full`: the change queue or a disk is full, or the bridge has too many sockets or unchecked \
                 keys.",
        ),
    ),
    ("503", ("Unavailable", "`unavailable`: the cluster did not answer in time.")),
];

/// Each request is carried out with its caller's key.
pub(crate) fn router(hubs: Hubs, access: Access, tiles: Tiles, metrics: Metrics, vitals: Arc<Vitals>) -> Router {
    let reported = vitals.clone();
    let ready = move || async move { Verdict(vitals.is_up()) };
    let scrape = move |State(app): State<Shared>, request: Parts| async move {
        let tables = scraped_tables(&app, &request).await?;
        Ok::<_, Error>(metrics.render(|| {
            reported.report(&tables);
            socket::report();
        }))
    };
    let api = Api::default()
        .route(
            Method::GET,
            "/healthz",
            || async { "ok\n" },
            Operation::new("health", "Whether the process answers")
                .without_key()
                .answers("`ok`. The cluster is not asked."),
        )
        .route(
            Method::GET,
            "/readyz",
            ready,
            Operation::new("ready", "Whether the bridge reaches its cluster")
                .without_key()
                .answers("It does.")
                .answers("It does not."),
        )
        .route(
            Method::GET,
            "/metrics",
            scrape,
            Operation::new("metrics", "This bridge's metrics")
                .with_optional_key()
                .details("Series with the name of a table come only with a key that has a right on that table.")
                .answers("In Prometheus's text format."),
        )
        .route(
            Method::GET,
            "/v1/tables",
            list_tables,
            Operation::new("listTables", "List the tables of features").answers("The oldest first."),
        )
        .route(
            Method::GET,
            "/v1/tables/{table}",
            show_table,
            Operation::new("showTable", "Count a table's features and unmatched changes").answers("The counts."),
        )
        .route(
            Method::PUT,
            "/v1/tables/{table}",
            create_table,
            Operation::new("createTable", "Make a table")
                .details(
                    "Succeeds on an existing table of features. A table of another kind, or a queue or topic named \
                 `{table}.changes`, is a conflict.",
                )
                .answers("It exists."),
        )
        .route(
            Method::PATCH,
            "/v1/tables/{table}",
            set_table,
            Operation::new("setTable", "Have a table keep its history")
                .details("A shorter time drops what is older.")
                .answers("It keeps each change from now on."),
        )
        .route(
            Method::DELETE,
            "/v1/tables/{table}",
            delete_table,
            Operation::new("deleteTable", "Delete a table with its features and watches")
                .answers("It is gone. The watches' queues stay, and get no exits."),
        )
        .merge(features::routes())
        .merge(history::routes())
        .merge(watches::routes())
        .merge(socket::routes())
        .merge(map::routes(tiles))
        .with_state(Arc::new(App { access, hubs, queries: Semaphore::new(QUERIES_MAX) }));
    let document = Document::new("geo-bridge", INTRODUCTION)
        .path_parameter::<String>("table", "Its name, of up to 112 letters, digits, `-`, `_` and `.`.")
        .path_parameter::<String>("name", "The feature's id or the watch's name, of up to 512 bytes.")
        .schema::<schemas::Notification>()
        .schema::<schemas::Hello>()
        .schema::<schemas::Viewport>()
        .schema::<schemas::FeedMessage>();
    let document = FAILURES
        .into_iter()
        .fold(document, |document, (status, about)| document.failure(status, about, Failure::json_schema));
    document.serve(api).fallback(async || Error::new(Code::NotFound, "there is no such route; see /openapi.json"))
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

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Tables {
    tables: Vec<Listed>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Listed {
    name: String,
}

#[derive(Serialize, JsonSchema)]
struct Table {
    name: String,
    features: u64,
    /// Changes that no bridge has finished matching.
    backlog: u64,
    /// For how many seconds it keeps its changes, if it does.
    history: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
struct TableSettings {
    /// Such as `30d`. `0` keeps none.
    history: String,
}

async fn set_table(Place { layer, .. }: Place, Body(settings): Body<TableSettings>) -> Result<Done> {
    layer.table.set_history(fabriq_support::duration(&settings.history).map_err(Error::invalid)?).await?;
    Ok(Status)
}

async fn list_tables(Caller(client, _): Caller, _: NoMembers) -> Result<Json<Tables>> {
    Ok(Json::of(&Tables { tables: Layer::names(&client).await?.into_iter().map(|name| Listed { name }).collect() }))
}

async fn create_table(Caller(client, _): Caller, place: Names, _: NoMembers) -> Result<Done> {
    Layer::create(&client, &place.table).await.map(|_| Status)
}

async fn show_table(Place { layer: Layer { client, table, .. }, .. }: Place, _: NoMembers) -> Result<Json<Table>> {
    let features = table.stats().await?.rows;
    let changes = client.queue_stats(&table.change_queue()).await?;
    let backlog = changes.ready + changes.leased + changes.delayed;
    let history = table.history_span().await?.map(|span| span.as_secs_f64());
    Ok(Json::of(&Table { name: table.name().to_owned(), features, backlog, history }))
}

async fn delete_table(State(app): State<Shared>, Place { layer, .. }: Place, _: NoMembers) -> Result<Done> {
    layer.destroy().await?;
    app.access.forget_table(layer.table.name());
    Ok(Status)
}
