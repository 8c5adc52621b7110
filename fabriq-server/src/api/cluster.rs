//! The routes of the cluster and its keys.

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use fabriq_client::{KeyInfo, Revocation, Right};
use fabriq_protocol::{
    access::Scope,
    fault,
    request::{Change, Remove, Shrink},
};
use fabriq_support::{
    api::{Json, NoMembers, Object, check_used, take},
    error::{Code, Error, Result, excerpt},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::call::Call;
use crate::views;

pub async fn status(call: Call, _: NoMembers) -> Result<Json> {
    Ok(views::cluster::status(&call.session().status().await?.try_into()?).into())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Removal {
    #[serde(default)]
    lose_copies: bool,
}

pub async fn remove_node(call: Call<Removal>, _: NoMembers) -> Result<StatusCode> {
    call.key.entry.check(Scope::ADMIN, "").map_err(|fault| Error::new(Code::Forbidden, fault))?;
    let node = call.session().status().await?.member(&call.name).map_err(|fault| Error::new(Code::NotFound, fault))?;
    let removal: Change = if call.parameters.lose_copies { Shrink { node }.into() } else { Remove { node }.into() };
    match call.session().admin().submit(removal).await {
        Err(error) if error.is(fault::Code::CONFLICT) && !call.parameters.lose_copies => {
            let error = Error::from(error);
            Err(Error { message: format!("{error}, or accept that with `?lose_copies=true`"), ..error })
        }
        removed => Ok(removed.map(|_| StatusCode::ACCEPTED)?),
    }
}

async fn keys(call: &Call) -> Result<Vec<KeyInfo>> {
    Ok(call.session().admin().list_keys().await?.into_iter().map(KeyInfo::from).collect())
}

pub async fn list_keys(call: Call, _: NoMembers) -> Result<Json> {
    Ok(json!({ "keys": keys(&call).await?.iter().map(views::keys::key).collect::<Value>() }).into())
}

pub async fn own_key(call: Call, _: NoMembers) -> Result<Json> {
    Ok(views::keys::key(&call.key.entry.clone().into()).into())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AskedRight {
    scope: String,
    name: Option<String>,
    prefix: Option<String>,
}

fn right(AskedRight { scope, name, prefix }: AskedRight) -> Result<Right> {
    let known = views::keys::SCOPES.iter().find(|(_, name)| name.eq_ignore_ascii_case(&scope));
    let unknown = || Error::invalid(format!("the scope {} is not push, pop, admin or see", excerpt(&scope)));
    let pattern = match (name, prefix) {
        (Some(name), None) if name.is_empty() || name.contains('*') => {
            return Err(Error::invalid(
                "a right's `name` is that of one queue, topic or table; for more give a `prefix`",
            ));
        }
        (Some(name), None) => name,
        (None, Some(prefix)) => format!("{}*", prefix.trim_end_matches('*')),
        _ => return Err(Error::invalid("a right is on a `name` or on a `prefix`")),
    };
    Ok(Right::new(known.ok_or_else(unknown)?.0, pattern))
}

pub async fn create_key(call: Call, Object(mut body): Object) -> Result<(StatusCode, Json)> {
    let name: String = take(&mut body, "name")?.ok_or_else(|| Error::invalid("a key needs a `name`"))?;
    let rights: Vec<AskedRight> = take(&mut body, "rights")?.unwrap_or_default();
    check_used(&body)?;
    let rights = rights.into_iter().map(|asked| Ok(right(asked)?.into())).collect::<Result<_>>()?;
    let (id, secret) = call.session().admin().create_key(&name, rights).await?;
    // The secret cannot be had again, so it is given even if the list is not.
    let listed = keys(&call).await.unwrap_or_default();
    Ok((StatusCode::CREATED, views::keys::new_key(&listed, &id, &secret).into()))
}

pub async fn revoke_key(call: Call, _: NoMembers) -> Result<Response> {
    let revocation = Revocation::from(call.session().admin().revoke_key(&call.name, &call.key.entry.id).await?);
    if revocation.keys.is_empty() && revocation.links.is_empty() {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    Ok(Json::from(views::keys::revocation(&revocation)).into_response())
}
