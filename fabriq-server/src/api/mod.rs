//! The HTTP API, which `openapi.json` describes, and the console.

mod cluster;
mod messages;
mod queues;
mod topics;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{FromRequestParts, Path},
    http::{StatusCode, request::Parts},
    response::Redirect,
    routing::{any, delete, get, post, put},
};
use fabriq_broker::{Broker, Key, Session};
use fabriq_protocol::{access::Scope, limits, request::Change};
use fabriq_support::{
    api::{self, Json, NoParameters},
    error::{Code, Error, Result},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::fields;

const CONSOLE: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/console.rs"));
const POLICY: &str = "default-src 'self'; frame-ancestors 'none'";

pub fn router(broker: Arc<Broker>) -> Router {
    let unknown =
        async |_: Call<serde::de::IgnoredAny>| Error::new(Code::NotFound, "there is no such route; see /openapi.json");
    Router::new()
        .route("/v1/queues", get(queues::list))
        .route("/v1/queues/{name}", get(queues::show).put(queues::create).patch(queues::set).delete(queues::delete))
        .route("/v1/queues/{name}/purge", post(queues::purge))
        .route("/v1/queues/{name}/redrive", post(queues::redrive))
        .route("/v1/queues/{name}/messages", get(messages::peek).post(messages::push))
        .route("/v1/queues/{name}/pop", post(messages::pop))
        .route("/v1/queues/{name}/ack", post(messages::ack))
        .route("/v1/queues/{name}/nack", post(messages::nack))
        .route("/v1/queues/{name}/renew", post(messages::renew))
        .route("/v1/topics", get(topics::list))
        .route("/v1/topics/{name}", put(topics::create).delete(topics::delete))
        .route("/v1/topics/{name}/messages", post(messages::push))
        .route("/v1/topics/{name}/subscriptions/{queue}", put(topics::subscribe).delete(topics::unsubscribe))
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

/// The key that a request shows.
pub fn authenticate(broker: &Broker, request: &Parts) -> Result<Arc<Key>> {
    let given = api::credentials(request)?;
    let (id, secret) = given.split_once(':').ok_or_else(api::denied)?;
    let keys = broker.keys().ok_or_else(|| Error::new(Code::Unavailable, "the node is starting or stopping"))?;
    keys.get(id).filter(|key| key.has_secret(secret)).cloned().ok_or_else(api::denied)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Names {
    name: String,
    queue: String,
}

/// A request with a good key, and the query parameters that its route takes.
struct Call<P = NoParameters> {
    broker: Arc<Broker>,
    key: Arc<Key>,
    /// The path's first name, and a subscription's queue.
    name: String,
    queue: String,
    parameters: P,
}

impl<P> Call<P> {
    fn session(&self) -> &Session {
        self.broker.session(&self.key)
    }

    /// Makes a change about the queue or topic that the path names.
    async fn change<C: Into<Change>>(&self, change: impl FnOnce(String) -> C) -> Result<StatusCode> {
        limits::check_name(&self.name).map_err(Error::invalid)?;
        self.session().admin().change(change(self.name.clone())).await?;
        Ok(StatusCode::NO_CONTENT)
    }

    /// For what the cluster would take for missing, or refuse along with other callers' work.
    fn check(&self, scope: Scope) -> Result<()> {
        self.key.entry.check(scope, &self.name).map_err(|fault| Error::new(Code::Forbidden, fault))
    }
}

impl<P: DeserializeOwned + Send> FromRequestParts<Arc<Broker>> for Call<P> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, broker: &Arc<Broker>) -> Result<Self> {
        let key = authenticate(broker, parts)?;
        let Path(Names { name, queue }) = Path::from_request_parts(parts, broker).await.map_err(Error::invalid)?;
        let parameters = api::parameters(parts)?;
        Ok(Self { broker: broker.clone(), key, name, queue, parameters })
    }
}

fn take_span(object: &mut Map<String, Value>, name: &str) -> Result<Option<Duration>> {
    api::take(object, name)?
        .map(fields::span)
        .transpose()
        .map_err(|error| Error::invalid(format!("`{name}`: {error:.200}")))
}
