//! Who makes a request, and about what.

use std::sync::Arc;

use axum::{
    extract::{FromRequestParts, Path},
    http::request::Parts,
};
use fabriq_broker::{Broker, Key, Session};
use fabriq_calls::RequestId;
use fabriq_protocol::{access::Scope, batch::MessageRef, limits, request::Change, search::ClientInfo};
use fabriq_support::{
    api::{self, Done, Json, NoParameters, Status},
    error::{Code, Error, Result},
    openapi::{Input, Operation, Shape},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// Of the messages, receipts or writes in one request, and of the messages or rows in one answer.
pub(super) const BATCH_MAX: usize = 1000;
const IDEMPOTENCY_KEY: &str = "Idempotency-Key";
const IDEMPOTENCY_KEY_BYTES_MAX: usize = 128;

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
    #[serde(alias = "node", alias = "group")]
    name: String,
    queue: String,
    #[serde(alias = "watch")]
    id: String,
}

/// A request with a good key, and the query parameters that its route takes.
pub(super) struct Call<P = NoParameters> {
    pub broker: Arc<Broker>,
    pub key: Arc<Key>,
    pub client: ClientInfo,
    /// The path's first name, a subscription's queue, and the id of a message or a key or the name of a watch.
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

/// What the caller has named a request, so that it can repeat or cancel it.
pub(super) struct IdempotencyKey(pub Option<String>);

impl IdempotencyKey {
    pub fn check(given: &[u8]) -> Result<&str> {
        let fits = |key: &&str| key.is_ascii() && (1..=IDEMPOTENCY_KEY_BYTES_MAX).contains(&key.len());
        str::from_utf8(given).ok().filter(fits).ok_or_else(|| {
            Error::invalid(format!("an `{IDEMPOTENCY_KEY}` is 1 to {IDEMPOTENCY_KEY_BYTES_MAX} ASCII characters"))
        })
    }

    /// Other messages make it another request, so a key that is used twice by mistake loses nothing. Delays are left out,
    /// since one that comes from a time shrinks with each try.
    pub fn of_push(&self, target: &str, messages: &[MessageRef]) -> Option<RequestId> {
        let head = [self.0.as_ref()?.as_bytes(), target.as_bytes()];
        let pieces = messages.iter().flat_map(|message| {
            let labels =
                [message.key, message.dedup_id, message.tenant].map(|label| label.unwrap_or_default().as_bytes());
            let headers = message.headers.iter().flat_map(|(name, value)| [name.as_bytes(), value]);
            labels.into_iter().chain([std::slice::from_ref(&message.priority), message.body]).chain(headers)
        });
        Some(RequestId::of(head.into_iter().chain(pieces)))
    }
}

impl<S: Sync> FromRequestParts<S> for IdempotencyKey {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let Some(given) = parts.headers.get(IDEMPOTENCY_KEY) else { return Ok(Self(None)) };
        Self::check(given.as_bytes()).map(|key| Self(Some(key.to_owned())))
    }
}

impl Input for IdempotencyKey {
    fn describe(shape: &mut Shape) {
        shape.header(
            IDEMPOTENCY_KEY,
            "Any text that is new for each request, such as a UUID. A push or a write that is repeated with it, at any \
             node within ten minutes, takes no second effect and gets the same results. A pop can be cancelled by it.",
        );
    }
}

/// For an untagged enum whose forms exclude each other.
pub(super) fn one_of(schema: &mut schemars::Schema) {
    let forms = schema.remove("anyOf").expect("it is of an untagged enum");
    schema.insert("oneOf".to_owned(), forms);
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
