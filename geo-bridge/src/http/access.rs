//! Who is asking, and about what. The cluster checks each key: a caller's requests go through a client of their own.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    extract::{FromRequestParts, Path},
    http::request::Parts,
};
use fabriq_client::{Client, ConnectOptions, ErrorKind};
use fabriq_support::api::{NoParameters, credentials, denied, parameters};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::sync::{Semaphore, watch};

use super::Shared;
use crate::{Code, Error, Layer, Result, lock};

/// Keys that are being checked with the cluster at once.
const CHECKS_MAX: usize = 16;
const CHECK_WAIT_MAX: Duration = Duration::from_secs(2);
const RECHECK_EVERY: Duration = Duration::from_secs(1);
const KEY_BYTES_MAX: usize = 512;
/// For this long, a table that held features is taken to still hold them.
const TABLE_KNOWN_FOR: Duration = Duration::from_secs(2);

pub(crate) struct Access {
    /// What follows the key in the cluster's URL.
    cluster: String,
    options: ConnectOptions,
    /// By the keys that the cluster has accepted.
    clients: Arc<Mutex<HashMap<String, Admitted>>>,
    checks: Semaphore,
    tables: Mutex<HashMap<String, Instant>>,
}

#[derive(Clone)]
pub(crate) struct Admitted {
    pub client: Client,
    /// Closes when the key is revoked.
    pub revoked: watch::Receiver<()>,
}

impl Access {
    pub fn new(url: &str, options: ConnectOptions) -> Self {
        let cluster = url.rsplit('@').next().unwrap_or_default().to_owned();
        Self { cluster, options, clients: Arc::default(), checks: Semaphore::new(CHECKS_MAX), tables: Mutex::default() }
    }

    /// `key` is `KEY:SECRET`.
    pub async fn admit(&self, key: &str) -> Result<Admitted> {
        let known = || lock(&self.clients).get(key).cloned();
        if let Some(client) = known() {
            return Ok(client);
        }
        if key.len() > KEY_BYTES_MAX || !key.contains(':') {
            return Err(denied());
        }
        let busy = |_| Error::new(Code::Full, "too many unknown keys are being checked; try again");
        let _turn = tokio::time::timeout(CHECK_WAIT_MAX, self.checks.acquire()).await.map_err(busy)?;
        if let Some(client) = known() {
            return Ok(client);
        }
        match fabriq_client::connect_with(&format!("fabriq://{key}@{}", self.cluster), self.options.clone()).await {
            Ok(client) => {
                Ok(lock(&self.clients).entry(key.to_owned()).or_insert_with(|| self.follow(key, client)).clone())
            }
            Err(error) => {
                Err(Some(Error::from(error)).filter(|error| error.code != Code::Denied).unwrap_or_else(denied))
            }
        }
    }

    /// A socket's changes come through the bridge's own key, so the cluster would never refuse it anything.
    fn follow(&self, key: &str, client: Client) -> Admitted {
        let ((valid, revoked), clients, key, checked) =
            (watch::channel(()), self.clients.clone(), key.to_owned(), client.clone());
        tokio::spawn(async move {
            while !checked.own_key().await.is_err_and(|error| error.kind() == ErrorKind::Denied) {
                tokio::time::sleep(RECHECK_EVERY).await;
            }
            lock(&clients).remove(&key);
            drop(valid);
        });
        Admitted { client, revoked }
    }

    pub async fn layer(&self, client: &Client, table: &str) -> Result<Layer> {
        if lock(&self.tables).get(table).is_some_and(|since| since.elapsed() < TABLE_KNOWN_FOR) {
            return Layer::new(client, table);
        }
        self.forget_table(table);
        let layer = Layer::open(client, table).await?;
        lock(&self.tables).insert(table.to_owned(), Instant::now());
        Ok(layer)
    }

    pub fn forget_table(&self, table: &str) {
        lock(&self.tables).remove(table);
    }
}

/// A known caller, and the query parameters. `P` denies those that the route does not use.
pub(super) struct Caller<P = NoParameters>(pub Client, pub P);

impl<P: DeserializeOwned> FromRequestParts<Shared> for Caller<P> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &Shared) -> Result<Self> {
        let client = app.access.admit(&credentials(parts)?).await?.client;
        Ok(Self(client, parameters(parts)?))
    }
}

/// What a route's path names.
#[derive(Deserialize)]
pub(super) struct Names {
    pub table: String,
    /// Of a feature or a watch.
    #[serde(default)]
    name: String,
}

impl FromRequestParts<Shared> for Names {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &Shared) -> Result<Self> {
        Path::from_request_parts(parts, app).await.map(|Path(names)| names).map_err(Error::invalid)
    }
}

/// A request of a known caller about a table of features.
pub(super) struct Place<P = NoParameters> {
    pub layer: Layer,
    pub name: String,
    pub parameters: P,
}

impl<P: DeserializeOwned + Send> FromRequestParts<Shared> for Place<P> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &Shared) -> Result<Self> {
        let Caller(client, parameters) = Caller::from_request_parts(parts, app).await?;
        let Names { table, name } = Names::from_request_parts(parts, app).await?;
        Ok(Self { layer: app.access.layer(&client, &table).await?, name, parameters })
    }
}
