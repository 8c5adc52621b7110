//! The routes that add, list and remove watches.

use axum::http::StatusCode;
use fabriq_support::api::take_own_name;
use fabriq_support::api::{Json, NoMembers, Object};
use serde::Deserialize;
use serde_json::Value;

use super::call::{Place, json_list};
use crate::{
    Result,
    watch::{self, Definition},
};

const PAGE_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Paging {
    cursor: Option<u64>,
}

pub async fn list(place: Place<Paging>, _: NoMembers) -> Result<Json> {
    let watches = place.layer.watches().await?;
    let mut rest = watches.iter().filter(|watch| watch.id >= place.parameters.cursor.unwrap_or(0));
    let mut page = Vec::new();
    let mut bytes = 0;
    while bytes < PAGE_BYTES
        && let Some(watch) = rest.next()
    {
        bytes += page.push_mut(watch::describe(watch)).len();
    }
    let next = Value::from(rest.next().map(|watch| watch.id.to_string()));
    Ok(Json(format!(r#"{{"watches":{},"next":{next}}}"#, json_list(page))))
}

pub async fn add(place: Place, Object(mut body): Object) -> Result<StatusCode> {
    take_own_name(&mut body, &place.name)?;
    place.layer.add_watches(vec![(place.name, Definition::new(body)?)]).await.map(|()| StatusCode::NO_CONTENT)
}

pub async fn remove(place: Place, _: NoMembers) -> Result<StatusCode> {
    Ok(place.layer.table.remove_watch(&place.name).await.map(|()| StatusCode::NO_CONTENT)?)
}
