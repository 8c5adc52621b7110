//! The routes of the cluster and its keys.

use axum::http::StatusCode;
use fabriq_client::Right;
use fabriq_protocol::access::Scope;
use fabriq_support::{
    api::{Json, Object, check_used, take},
    error::{Code, Error, Result, excerpt},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Call;
use crate::views;

pub async fn status(call: Call) -> Result<Json> {
    Ok(views::cluster::status(&call.client().cluster_status().await?).into())
}

pub async fn remove_node(call: Call) -> Result<StatusCode> {
    call.key.entry.check(Scope::ADMIN, "").map_err(|fault| Error::new(Code::Forbidden, fault))?;
    Ok(call.client().remove_node(&call.name).await.map(|_| StatusCode::ACCEPTED)?)
}

pub async fn list_keys(call: Call) -> Result<Json> {
    Ok(json!({ "keys": call.client().list_keys().await?.iter().map(views::key).collect::<Value>() }).into())
}

pub async fn own_key(call: Call) -> Result<Json> {
    Ok(views::key(&call.client().own_key().await?).into())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AskedRight {
    scope: String,
    prefix: String,
}

fn right(AskedRight { scope, prefix }: AskedRight) -> Result<Right> {
    let known = views::SCOPES.iter().find(|(_, name)| name.eq_ignore_ascii_case(&scope));
    let unknown = || Error::invalid(format!("the scope {} is not push, pop or admin", excerpt(&scope)));
    Ok(Right::new(known.ok_or_else(unknown)?.0, prefix))
}

pub async fn create_key(call: Call, Object(mut body): Object) -> Result<(StatusCode, Json)> {
    let name: String = take(&mut body, "name")?.ok_or_else(|| Error::invalid("a key needs a `name`"))?;
    let rights: Vec<AskedRight> = take(&mut body, "rights")?.unwrap_or_default();
    check_used(&body)?;
    let key = call.client().create_key(&name, rights.into_iter().map(right).collect::<Result<Vec<_>>>()?).await?;
    Ok((StatusCode::CREATED, views::new_key(call.client(), key).await?.into()))
}

pub async fn revoke_key(call: Call) -> Result<StatusCode> {
    Ok(call.client().revoke_key(&call.name).await.map(|()| StatusCode::NO_CONTENT)?)
}
