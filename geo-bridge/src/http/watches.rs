//! The routes that add, list and remove watches.

use axum::http::Method;
use fabriq_support::{
    api::{Done, Json, NoMembers, Object, Status, take_own_name},
    openapi::{Api, Operation},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{
    call::{Place, Shared, json_list},
    schemas,
};
use crate::{
    Result,
    watch::{self, Definition},
};

const PAGE_BYTES: usize = 1 << 20;

pub fn routes() -> Api<Shared> {
    Api::default()
        .route(
            Method::GET,
            "/v1/tables/{table}/watches",
            list,
            Operation::new("listWatches", "List the live watches").answers("About 1 MiB of them, the oldest first."),
        )
        .route(
            Method::PUT,
            "/v1/tables/{table}/watches/{name}",
            add,
            Operation::new("addWatch", "Add a watch")
                .details(
                    "Makes a missing queue. The queue gets a `Notification` for each change, starting with an \
                 `enter` for each feature inside. A change's exits come before its enters and updates. The queue \
                 cannot be deleted while the watch lives. Repeating a definition changes nothing; another one \
                 under a live watch's name is a conflict, unless `replace` is true.",
                )
                .answers("Every write that begins from now on is matched against it."),
        )
        .route(
            Method::DELETE,
            "/v1/tables/{table}/watches/{name}",
            remove,
            Operation::new("removeWatch", "Remove a watch")
                .answers("It has ended. If it asked for exits, one follows for each feature inside."),
        )
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Paging {
    /// The `next` of the page before.
    #[schemars(with = "Option<String>", pattern("^[0-9]+$"))]
    cursor: Option<u64>,
    /// LON,LAT: only the watches whose area holds this point.
    at: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Replacing {
    /// Take the place of a live watch with this name. Only features that thereby enter or exit are notified.
    replace: Option<bool>,
}

#[derive(JsonSchema)]
#[schemars(inline)]
#[expect(dead_code, reason = "the page is written as text, so that its size is known as it grows")]
struct WatchPage {
    watches: Vec<schemas::Watch>,
    next: schemas::Next,
}

async fn list(place: Place<Paging>, _: NoMembers) -> Result<Json<WatchPage>> {
    let at = place.parameters.at.as_deref().map(str::parse).transpose()?;
    let watches = place.layer.watches(at).await?;
    let mut rest = watches.iter().filter(|watch| watch.id >= place.parameters.cursor.unwrap_or(0));
    let mut page = Vec::new();
    let mut bytes = 0;
    while bytes < PAGE_BYTES
        && let Some(watch) = rest.next()
    {
        bytes += page.push_mut(watch::describe(watch)).len();
    }
    let next = Value::from(rest.next().map(|watch| watch.id.to_string()));
    Ok(Json::rendered(format!(r#"{{"watches":{},"next":{next}}}"#, json_list(page))))
}

async fn add(place: Place<Replacing>, Object(mut body, _): Object<schemas::NewWatch>) -> Result<Done> {
    take_own_name(&mut body, &place.name)?;
    let watches = vec![(place.name, Definition::new(body)?)];
    match place.parameters.replace {
        Some(true) => place.layer.replace_watches(watches).await?,
        _ => place.layer.add_watches(watches).await?,
    }
    Ok(Status)
}

async fn remove(place: Place, _: NoMembers) -> Result<Done> {
    Ok(place.layer.table.remove_watch(&place.name).await.map(|()| Status)?)
}
