//! What the routes share, who makes a request, and about what.

use std::sync::Arc;

use axum::{
    extract::{FromRequestParts, Path},
    http::request::Parts,
};
use fabriq_client::Client;
use fabriq_support::{
    api::{NoParameters, credentials, parameters},
    openapi::{Input, Shape},
};
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::sync::Semaphore;

use super::{access::Access, hub::Hubs};
use crate::{Error, Layer, Result};

pub(super) struct App {
    pub access: Access,
    pub hubs: Hubs,
    pub queries: Semaphore,
}

pub(super) type Shared = Arc<App>;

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

impl Input for Names {}

impl<P: JsonSchema> Input for Caller<P> {
    fn describe(shape: &mut Shape) {
        shape.query::<P>();
    }
}

impl<P: JsonSchema> Input for Place<P> {
    fn describe(shape: &mut Shape) {
        shape.query::<P>();
    }
}

/// Displays items as a JSON list.
pub(super) fn json_list(items: impl IntoIterator<Item = impl ToString>) -> String {
    format!("[{}]", items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(","))
}
