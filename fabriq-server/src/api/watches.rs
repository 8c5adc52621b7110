//! The routes of a table's watches.

use std::sync::Arc;

use axum::http::Method;
use fabriq_broker::Broker;
use fabriq_calls::WatchList;
use fabriq_protocol::table::{self, EndWatches};
use fabriq_support::{
    api::{Body, Done, Json, NoMembers, Status},
    error::{Error, Result},
    openapi::{Api, Operation, absent_unless_given},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    call::{Call, Scoped},
    tables::table,
};
use crate::{
    values::{Base64, Ranges, text_or_bytes},
    views::tables as views,
};

pub fn routes() -> Api<Arc<Broker>> {
    Api::default()
        .route(
            Method::GET,
            "/v1/tables/{name}/watches",
            list,
            Operation::new("listWatches", "List a table's watches")
                .scope("pop")
                .answers("Ended ones are among them until they are forgotten."),
        )
        .route(
            Method::POST,
            "/v1/tables/{name}/watches",
            add,
            Operation::new("addWatches", "Add watches")
                .scope("admin")
                .details("One that is live with the same definition is left as it is. With another, it is a conflict.")
                .answers("Every write from now on is also a message in the table's change queue."),
        )
        .route(
            Method::DELETE,
            "/v1/tables/{name}/watches/{watch}",
            remove,
            Operation::new("removeWatch", "End the live watch of this name").scope("admin").answers("It has ended."),
        )
        .route(
            Method::POST,
            "/v1/tables/{name}/end-watches",
            end,
            Operation::new("endWatches", "End watches by their ids").scope("admin").answers("None of them is live."),
        )
        .route(
            Method::POST,
            "/v1/tables/{name}/forget-watches",
            forget,
            Operation::new("forgetWatches", "Drop ended watches")
                .scope("admin")
                .details("That is safe once the table's `settled_version` has reached their `changed`.")
                .answers("They are gone."),
        )
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Since {
    /// Gives only those that have changed after this `version`.
    since: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
struct Watches {
    table_id: u32,
    version: u64,
    /// If so, these are all the watches, and any other that the reader knows is gone.
    is_complete: bool,
    watches: Vec<views::Watch>,
}

async fn list(call: Call<Since>, _: NoMembers) -> Result<Json<Watches>> {
    call.broker.unsent().room_for(&call.key).await;
    let since = call.parameters.since.unwrap_or(0);
    let WatchList { table, is_complete, watches } = call.session().admin().watches(table(&call)?, since).await?;
    let watches = watches.into_iter().map(views::watch).collect();
    Ok(call.counted(&Watches { table_id: table.id, version: table.watch_version, is_complete, watches }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewWatches {
    watches: Vec<NewWatch>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = absent_unless_given)]
struct NewWatch {
    name: String,
    /// The cluster keeps it, and does not look into it.
    definition: Option<String>,
    definition_base64: Option<Base64>,
    /// The rows that are backfilled when it begins and ends. By default, the whole index.
    ranges: Option<Ranges>,
    /// The queue or topic for its notifications, on which the key needs `push`.
    target: Option<String>,
}

async fn add(call: Call, Body(NewWatches { watches }): Body<NewWatches>) -> Result<Done> {
    let read = |NewWatch { name, definition, definition_base64, ranges, target }| {
        let definition = text_or_bytes("definition", definition, definition_base64).map_err(Error::invalid)?;
        Ok(table::NewWatch {
            name,
            target: target.unwrap_or_default(),
            definition: definition.unwrap_or_default(),
            ranges: ranges.unwrap_or_default().merged().map_err(Error::invalid)?,
        })
    };
    let watches = watches.into_iter().map(read).collect::<Result<_>>()?;
    call.session().admin().put_watches(table(&call)?, watches, false).await?;
    Ok(Status)
}

async fn remove(call: Call, _: NoMembers) -> Result<Done> {
    call.change(|table| EndWatches { table, name: Some(call.id.clone()), ids: Vec::new(), note: String::new() }).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = absent_unless_given)]
struct Ending {
    ids: Vec<u64>,
    /// Up to 128 bytes, for those that have none.
    note: Option<String>,
}

async fn end(call: Call, Body(Ending { ids, note }): Body<Ending>) -> Result<Done> {
    call.session().admin().end_watches(table(&call)?, &ids, &note.unwrap_or_default()).await?;
    Ok(Status)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WatchIds {
    ids: Vec<u64>,
}

async fn forget(call: Call, Body(WatchIds { ids }): Body<WatchIds>) -> Result<Done> {
    call.session().admin().forget_watches(table(&call)?, &ids).await?;
    Ok(Status)
}
