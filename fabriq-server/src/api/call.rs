//! Who makes a request, and about what.

use std::sync::Arc;

use axum::{
    extract::{FromRequestParts, Path},
    http::request::Parts,
};
use fabriq_broker::{Broker, Key, Session};
use fabriq_protocol::{access::Scope, limits, request::Change, search::ClientInfo};
use fabriq_support::{
    api::{self, Done, Json, NoParameters, Status},
    error::{Code, Error, Result},
    openapi::{Input, Operation, Shape},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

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
    #[serde(alias = "node")]
    name: String,
    queue: String,
    id: String,
}

/// A request with a good key, and the query parameters that its route takes.
pub(super) struct Call<P = NoParameters> {
    pub broker: Arc<Broker>,
    pub key: Arc<Key>,
    pub client: ClientInfo,
    /// The path's first name, a subscription's queue, and the id of a message or a key.
    pub name: String,
    pub queue: String,
    pub id: String,
    pub parameters: P,
}

impl<P> Call<P> {
    pub fn session(&self) -> &Session {
        self.broker.session(&self.key)
    }

    /// Makes a change about the queue or topic that the path names.
    pub async fn change<C: Into<Change>>(&self, change: impl FnOnce(String) -> C) -> Result<Done> {
        limits::check_name(&self.name).map_err(Error::invalid)?;
        self.session().admin().change(change(self.name.clone())).await?;
        Ok(Status)
    }

    /// An answer that may be large, and counts against its key until it is sent.
    pub fn counted<T: Serialize>(&self, answer: &T) -> Json<T> {
        Json::rendered(self.broker.unsent().counted(&self.key, Json::of(answer).0.into()))
    }

    /// For what the cluster would take for missing, or refuse along with other callers' work.
    pub fn check(&self, scope: Scope) -> Result<()> {
        self.key.entry.check(scope, &self.name).map_err(|fault| Error::new(Code::Forbidden, fault))
    }
}

impl<P: DeserializeOwned + Send> FromRequestParts<Arc<Broker>> for Call<P> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, broker: &Arc<Broker>) -> Result<Self> {
        let key = authenticate(broker, parts)?;
        let Path(Names { name, queue, id }) = Path::from_request_parts(parts, broker).await.map_err(Error::invalid)?;
        let parameters = api::parameters(parts)?;
        Ok(Self { broker: broker.clone(), key, client: api::client_info(parts), name, queue, id, parameters })
    }
}

impl<P: JsonSchema> Input for Call<P> {
    fn describe(shape: &mut Shape) {
        shape.query::<P>();
    }
}

pub(super) trait Scoped {
    /// The right that a key needs, as the document's introduction names them.
    fn scope(self, scope: &str) -> Self;
}

impl Scoped for Operation {
    fn scope(self, scope: &str) -> Self {
        self.with("x-scope", scope)
    }
}
