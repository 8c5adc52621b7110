//! The HTTP API, which `openapi.json` describes, and the console.

mod call;
mod cluster;
mod manifest;
mod messages;
mod queues;
mod schedules;
mod search;
mod topics;

use std::sync::Arc;

use axum::{
    Router,
    response::Redirect,
    routing::{any, delete, get, post, put},
};
use fabriq_broker::Broker;
use fabriq_support::{
    api::{self, Json},
    error::{Code, Error},
};

use self::call::Call;
pub use self::call::authenticate;

const CONSOLE: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/console.rs"));
const POLICY: &str = "default-src 'self'; frame-ancestors 'none'";

pub fn router(broker: Arc<Broker>) -> Router {
    let unknown =
        async |_: Call<serde::de::IgnoredAny>| Error::new(Code::NotFound, "there is no such route; see /openapi.json");
    Router::new()
        .route("/v1/queues", get(queues::list))
        .route("/v1/queues/{name}", get(queues::show).put(queues::create).patch(queues::set).delete(queues::delete))
        .route("/v1/queues/{name}/purge", post(queues::purge))
        .route("/v1/queues/{name}/redrive", post(search::redrive))
        .route("/v1/queues/{name}/move", post(search::move_selection))
        .route("/v1/queues/{name}/delete-messages", post(search::delete_selection))
        .route("/v1/queues/{name}/search", post(search::list))
        .route("/v1/queues/{name}/errors", get(search::errors))
        .route("/v1/queues/{name}/messages/{id}", get(search::get).patch(search::edit).delete(search::delete))
        .route("/v1/queues/{name}/messages/{id}/release", post(search::release))
        .route("/v1/queues/{name}/messages/{id}/reschedule", post(search::reschedule))
        .route("/v1/queues/{name}/messages", get(messages::peek).post(messages::push))
        .route("/v1/queues/{name}/pop", post(messages::pop))
        .route("/v1/queues/{name}/ack", post(messages::ack))
        .route("/v1/queues/{name}/nack", post(messages::nack))
        .route("/v1/queues/{name}/renew", post(messages::renew))
        .route("/v1/topics", get(topics::list))
        .route("/v1/topics/{name}", put(topics::create).delete(topics::delete))
        .route("/v1/topics/{name}/messages", post(messages::push))
        .route("/v1/topics/{name}/subscriptions/{queue}", put(topics::subscribe).delete(topics::unsubscribe))
        .route("/v1/schedules", get(schedules::list))
        .route("/v1/schedules/{name}", put(schedules::create).delete(schedules::delete))
        .route("/v1/manifest", get(manifest::export).post(manifest::apply))
        .route("/v1/cluster", get(cluster::status))
        .route("/v1/cluster/nodes/{name}", delete(cluster::remove_node))
        .route("/v1/keys", get(cluster::list_keys).post(cluster::create_key))
        .route("/v1/keys/{name}", delete(cluster::revoke_key))
        .route("/v1/key", get(cluster::own_key))
        .route("/v1/", any(unknown))
        .route("/v1/{*unknown}", any(unknown))
        .route("/openapi.json", get(async || Json(include_str!("../../openapi.json"))))
        .route("/console", get(async || Redirect::temporary("/console/")))
        .merge(api::pages("/console", CONSOLE, POLICY))
        .with_state(broker)
}
