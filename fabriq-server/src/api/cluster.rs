//! The routes of the cluster and its keys.

use std::sync::Arc;

use axum::http::Method;
use fabriq_broker::Broker;
use fabriq_client::{KeyInfo, Revocation, Right};
use fabriq_protocol::{
    access::Scope,
    fault,
    request::{Change, Remove, SetCopies, Shrink},
};
use fabriq_support::{
    api::{Body, Created, Json, Maybe, NoMembers, Status},
    error::{Code, Error, Result, excerpt},
    openapi::{Api, Operation},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::call::{Call, Scoped};
use crate::{values::Name, views};

pub fn routes() -> Api<Arc<Broker>> {
    Api::default()
        .route(
            Method::GET,
            "/v1/cluster",
            status,
            Operation::new("showCluster", "Read the state of nodes and shards")
                .scope("key")
                .details("Answers even without a majority.")
                .answers("As this node sees it."),
        )
        .route(
            Method::PATCH,
            "/v1/cluster",
            set,
            Operation::new("setCluster", "Change how many copies each shard has")
                .scope("cluster")
                .answers("The copies are being made or dropped."),
        )
        .route(
            Method::DELETE,
            "/v1/cluster/nodes/{node}",
            remove_node,
            Operation::new("removeNode", "Move a node's replicas to the others, and remove it")
                .scope("cluster")
                .answers("The removal has begun. The node is listed as `leaving` until it is done."),
        )
        .route(
            Method::GET,
            "/v1/keys",
            list_keys,
            Operation::new("listKeys", "List the access keys")
                .scope("cluster")
                .answers("The keys, without their secrets."),
        )
        .route(
            Method::POST,
            "/v1/keys",
            create_key,
            Operation::new("createKey", "Make an access key").scope("cluster").answers("The key, with its secret."),
        )
        .route(
            Method::DELETE,
            "/v1/keys/{id}",
            revoke_key,
            Operation::new("revokeKey", "Revoke a key and the keys that it made, and end their connections")
                .scope("cluster")
                .details("A root key cannot be revoked.")
                .answers("It is revoked, and it had made keys or links.")
                .answers("It is revoked, and leaves nothing behind."),
        )
        .route(
            Method::GET,
            "/v1/key",
            own_key,
            Operation::new("showOwnKey", "Read the caller's own key")
                .scope("key")
                .answers("The key, without its secret."),
        )
}

async fn status(call: Call, _: NoMembers) -> Result<Json<views::cluster::Cluster>> {
    Ok(Json::of(&views::cluster::status(&call.session().status().await?.try_into()?)))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ClusterSettings {
    #[schemars(extend("enum" = fabriq_protocol::request::COPIES))]
    copies: u8,
}

async fn set(call: Call, Body(ClusterSettings { copies }): Body<ClusterSettings>) -> Result<Status<202>> {
    call.session().admin().submit(SetCopies { copies }).await?;
    Ok(Status)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Removal {
    /// Go ahead even if fewer than three nodes are left for the three copies. Without it, that is a 409.
    #[serde(default)]
    lose_copies: bool,
}

async fn remove_node(call: Call<Removal>, _: NoMembers) -> Result<Status<202>> {
    call.key.entry.check(Scope::ADMIN, "").map_err(|fault| Error::new(Code::Forbidden, fault))?;
    let node = call.session().status().await?.member(&call.name).map_err(|fault| Error::new(Code::NotFound, fault))?;
    let removal: Change = if call.parameters.lose_copies { Shrink { node }.into() } else { Remove { node }.into() };
    match call.session().admin().submit(removal).await {
        Err(error) if error.is(fault::Code::CONFLICT) && !call.parameters.lose_copies => {
            let error = Error::from(error);
            Err(Error { message: format!("{error}, or accept that with `?lose_copies=true`"), ..error })
        }
        removed => Ok(removed.map(|_| Status)?),
    }
}

async fn keys(call: &Call) -> Result<Vec<KeyInfo>> {
    Ok(call.session().admin().list_keys().await?.into_iter().map(KeyInfo::from).collect())
}

#[derive(Serialize, JsonSchema)]
struct Keys {
    keys: Vec<views::keys::Key>,
}

async fn list_keys(call: Call, _: NoMembers) -> Result<Json<Keys>> {
    Ok(Json::of(&Keys { keys: keys(&call).await?.iter().map(views::keys::key).collect() }))
}

async fn own_key(call: Call, _: NoMembers) -> Result<Json<views::keys::Key>> {
    Ok(Json::of(&views::keys::key(&call.key.entry.clone().into())))
}

fn right(views::keys::Right { scope, name, prefix }: views::keys::Right) -> Result<Right> {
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

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewKey {
    name: Name,
    rights: Vec<views::keys::Right>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline, extend("required" = ["secret"]))]
struct KeyWithSecret(views::keys::Key);

async fn create_key(call: Call, Body(asked): Body<NewKey>) -> Result<Created<KeyWithSecret>> {
    let NewKey { name: Name(name), rights } = asked;
    let rights = rights.into_iter().map(|asked| Ok(right(asked)?.into())).collect::<Result<_>>()?;
    let (id, secret) = call.session().admin().create_key(&name, rights).await?;
    // The secret cannot be had again, so it is given even if the list is not.
    let listed = keys(&call).await.unwrap_or_default();
    Ok(Created(Json::of(&KeyWithSecret(views::keys::new_key(&listed, &id, &secret)))))
}

async fn revoke_key(call: Call, _: NoMembers) -> Result<Maybe<views::keys::Revocation>> {
    let revocation = Revocation::from(call.session().admin().revoke_key(&call.id, &call.key.entry.id).await?);
    let has_news = !revocation.keys.is_empty() || !revocation.links.is_empty();
    Ok(Maybe(has_news.then(|| Json::of(&views::keys::revocation(revocation)))))
}
