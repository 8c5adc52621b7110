//! The routes that give and take a cluster's manifest.

use std::sync::Arc;

use axum::http::Method;
use fabriq_broker::Broker;
use fabriq_support::{
    api::{Body, Json, NoMembers},
    error::{Code, Error, Result},
    openapi::{Api, Operation, absent_unless_given},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::call::{Call, Scoped};
use crate::manifest::{self, Plan};

/// Each request holds the whole manifest in memory, so they take turns.
static TURNS: Semaphore = Semaphore::const_new(1);

pub fn routes() -> Api<Arc<Broker>> {
    Api::default()
        .route(
            Method::GET,
            "/v1/manifest",
            export,
            Operation::new(
                "exportManifest",
                "Read the queues, topics, schedules and watches that the key may see, as TOML",
            )
            .scope("key")
            .answers("The manifest."),
        )
        .route(
            Method::POST,
            "/v1/manifest",
            apply,
            Operation::new("applyManifest", "Make the cluster what a manifest says")
                .scope("key")
                .details(
                    "The whole manifest is checked first. The changes are then made one by one, and each needs its \
                 own right. A failure says how far they got.",
                )
                .answers("What has changed, or in a dry run would."),
        )
}

#[derive(Serialize, JsonSchema)]
struct Manifest {
    toml: String,
}

async fn export(call: Call, _: NoMembers) -> Result<Json<Manifest>> {
    call.broker.unsent().room_for(&call.key).await;
    let _turn = TURNS.acquire().await;
    Ok(call.counted(&Manifest { toml: manifest::export(call.session().admin()).await? }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = absent_unless_given)]
struct Apply {
    toml: String,
    dry_run: Option<bool>,
    /// Those of a dry run. If others would be made now, that is a 409.
    changes: Option<Vec<String>>,
    /// Also delete what the manifest does not have. A queue that holds messages is a 409.
    prune: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
struct Changes {
    /// A line for each, which starts with `+`, `~` or `-`.
    changes: Vec<String>,
}

async fn apply(call: Call, Body(asked): Body<Apply>) -> Result<Json<Changes>> {
    let turn = TURNS.acquire().await;
    let plan = Plan::make(call.session().admin(), asked.toml, asked.prune == Some(true)).await?;
    drop(turn);
    if asked.changes.is_some_and(|expected| !plan.lines().eq(&expected)) {
        return Err(Error::new(
            Code::Conflict,
            "the cluster has changed since the dry run; look at the differences again",
        ));
    }
    let changes = Changes { changes: plan.lines().map(|line| line.to_string()).collect() };
    if asked.dry_run != Some(true) {
        plan.carry_out(call.session().admin()).await?;
    }
    Ok(Json::of(&changes))
}
