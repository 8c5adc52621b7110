//! The HTTP API and the console. `openapi.json` is what a node serves of these routes, and a test keeps it so.

mod call;
mod cluster;
mod groups;
mod import;
mod manifest;
mod pop;
mod push;
mod queues;
mod records;
mod schedules;
mod search;
mod settle;
mod tables;
mod topics;
mod watches;

use std::sync::Arc;

use axum::{
    Router,
    response::Redirect,
    routing::{any, get},
};
use fabriq_broker::Broker;
use fabriq_support::{
    api,
    error::{Code, Error, Failure},
    openapi::{Api, Document, Operation},
};
use schemars::SchemaGenerator;

use self::call::Call;
pub use self::call::authenticate;
use crate::values::Name;

const CONSOLE: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/console.rs"));
const POLICY: &str = "default-src 'self'; frame-ancestors 'none'";

const INTRODUCTION: &str = "Queues, topics, tables, the cluster and its keys, on each node's HTTP port. Any node answers for the \
    whole cluster.\n\nA request's body is a JSON object of up to 8 MiB and a million values, and an \
    empty one counts as `{}`. A member or query parameter that the route does not use is refused. So \
    is a request whose `Sec-Fetch-Site` is `cross-site` or `same-site`; there are no CORS headers \
    and no cookies. Over plain HTTP a node takes a key only from its own machine, unless it runs \
    with `--behind-tls-proxy`.\n\n`x-scope` names the right that a key needs on the name in the \
    path: `push`, `pop` or `admin`, which includes both. `any` is one of those or `see`, `cluster` \
    is `admin` on the empty prefix, and `key` is any valid key. A table's internal queues need \
    `admin` in place of `push` or `pop`.";
const ERROR: (&str, &str) = (
    "Error",
    "400 `invalid`, 401 `denied` (no key, or a wrong one), 403 `forbidden` (the key lacks the right, \
    or came unencrypted from another machine), 404 `not_found`, 409 `conflict` (also a lost lease), \
    413 `too_large`, 429 `full` (a queue or disk) or 503 `unavailable`.",
);

/// `others` are the node's routes that need more than its broker.
pub fn router(broker: Arc<Broker>, import_from: Vec<String>, others: Api<()>) -> Router {
    let unknown =
        async |_: Call<serde::de::IgnoredAny>| Error::new(Code::NotFound, "there is no such route; see /openapi.json");
    let undescribed = Router::new()
        .route("/v1/", any(unknown))
        .route("/v1/{*unknown}", any(unknown))
        .route("/console", get(async || Redirect::temporary("/console/")));
    let console = Operation::new("console", "The console")
        .without_key()
        .answers("The page. Its scripts and styles lie beside it, and need no key either.");
    let api = queues::routes()
        .merge(push::routes())
        .merge(pop::routes())
        .merge(settle::routes())
        .merge(search::routes())
        .merge(import::routes(import_from))
        .merge(topics::routes())
        .merge(records::routes())
        .merge(groups::routes())
        .merge(tables::routes())
        .merge(watches::routes())
        .merge(schedules::routes())
        .merge(manifest::routes())
        .merge(cluster::routes())
        .page("/console/", api::pages("/console", CONSOLE, POLICY), console)
        .undescribed(undescribed);
    Document::new("fabriq", INTRODUCTION)
        .path_parameter::<Name>("name", "Of the queue, topic, table or schedule.")
        .path_parameter::<Name>("queue", "The subscriber.")
        .path_parameter::<String>("id", "Of the key, or of the message, as fabriq or SQS shows it.")
        .path_parameter::<String>("watch", "Its name.")
        .path_parameter::<String>("group", "Its name, of up to 255 bytes.")
        .path_parameter::<String>("node", "Its id or address.")
        .failure("default", ERROR, SchemaGenerator::subschema_for::<Failure>)
        .serve(others.merge(api.with_state(broker)))
}
