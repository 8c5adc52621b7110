//! The routes of groups.

use std::sync::Arc;

use axum::http::Method;
use fabriq_broker::Broker;
use fabriq_calls::{Membership, RequestId};
use fabriq_protocol::access::Scope;
use fabriq_support::{
    api::{Body, Done, Json, NoMembers, Status},
    error::{Code, Error, Result},
    openapi::{Api, Operation},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    call::{Call, Scoped},
    records::Place,
};
use crate::{
    values::{Name, Point},
    views::topics as views,
};

pub fn routes() -> Api<Arc<Broker>> {
    Api::default()
        .route(
            Method::GET,
            "/v1/groups",
            list,
            Operation::new("listGroups", "List the groups")
                .scope("key")
                .answers("Each with its offsets in the topics on which the key has a right."),
        )
        .route(
            Method::GET,
            "/v1/groups/{group}",
            show,
            Operation::new("showGroup", "Show a group's offsets and lag").scope("key").answers("The group."),
        )
        .route(
            Method::DELETE,
            "/v1/groups/{group}",
            delete,
            Operation::new("deleteGroup", "Forget a group's offsets")
                .scope("key")
                .details("Needs `pop` on each of its topics. Refused while it has readers.")
                .answers("It is gone."),
        )
        .route(
            Method::POST,
            "/v1/groups/{group}/commit",
            commit,
            Operation::new("commit", "Store a reader's positions as the group's offsets")
                .scope("key")
                .details(
                    "Needs `pop` on the topic. An offset only moves forward, so this can be repeated. If another reader \
                     has one of the partitions by now, it is a 409 with `lease_lost`, and stores nothing.",
                )
                .answers("They are synced on a majority."),
        )
        .route(
            Method::POST,
            "/v1/groups/{group}/leave",
            leave,
            Operation::new("leaveGroup", "Give a reader's partitions to the others")
                .scope("key")
                .details("Needs `pop` on the topic.")
                .answers("It has left."),
        )
        .route(
            Method::POST,
            "/v1/groups/{group}/reset",
            reset,
            Operation::new("resetGroup", "Move a group in all of a topic's partitions")
                .scope("key")
                .details("Needs `pop` on the topic. Refused while it has readers. A missing group is made.")
                .answers("Its next reader begins there."),
        )
}

/// No other access key gives the same.
pub(super) fn reader_id(call: &Call, reader: &str) -> u64 {
    RequestId::of([&call.key.secret, reader].map(str::as_bytes)).short()
}

fn membership(call: &Call, reader: &str) -> Membership {
    Membership { group: call.name.clone(), reader: reader_id(call, reader), absence: 0, is_new: false }
}

#[derive(Serialize, JsonSchema)]
struct Groups {
    groups: Vec<views::Group>,
}

async fn list(call: Call, _: NoMembers) -> Result<Json<Groups>> {
    let groups = call.session().admin().groups().await?;
    Ok(Json::of(&Groups { groups: groups.into_iter().map(|group| views::group(group.into())).collect() }))
}

async fn show(call: Call, _: NoMembers) -> Result<Json<views::Group>> {
    Ok(Json::of(&views::group(call.session().admin().group(&call.name).await?.into())))
}

async fn delete(call: Call, _: NoMembers) -> Result<Done> {
    call.session().admin().delete_group(&call.name).await?;
    Ok(Status)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Commit {
    topic: Name,
    /// As in its reads.
    reader: String,
    /// Each is the offset of the next record to read.
    positions: Vec<Place>,
}

async fn commit(call: Call, Body(Commit { topic, reader, positions }): Body<Commit>) -> Result<Done> {
    call.key.entry.check(Scope::POP, &topic.0).map_err(|fault| Error::new(Code::Forbidden, fault))?;
    let offsets = positions.into_iter().map(|place| (place.partition, place.offset)).collect();
    let caller = call.session().admin();
    caller.check_reached(&caller.retained(&topic.0).await?, &offsets).await?;
    caller.commit_as(&membership(&call, &reader), &topic.0, offsets).await?;
    Ok(Status)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Leaving {
    topic: Name,
    reader: String,
}

async fn leave(call: Call, Body(Leaving { topic, reader }): Body<Leaving>) -> Result<Done> {
    call.session().admin().leave_group(&membership(&call, &reader), &topic.0).await?;
    Ok(Status)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Reset {
    topic: Name,
    to: Point,
}

async fn reset(call: Call, Body(Reset { topic, to }): Body<Reset>) -> Result<Done> {
    call.session().admin().reset_group(&call.name, &topic.0, to.0.into()).await?;
    Ok(Status)
}
