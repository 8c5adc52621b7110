//! The routes of queues.

use axum::http::StatusCode;

use fabriq_protocol::{
    fault::Code,
    request::{CreateQueue, DeleteQueue, PurgeQueue, SetQueue},
    settings::Setting,
};
use fabriq_support::{
    api::{Json, NoMembers, Object, check_used, take_own_name},
    error::{Error, Result},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::call::Call;
use crate::{settings::take_queue, views};

const PAGE: u32 = 100;
const PAGE_MAX: usize = 1000;
const STATS_AT_ONCE: usize = 8;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Page {
    prefix: Option<String>,
    cursor: Option<String>,
    limit: Option<u32>,
}

pub async fn list(call: Call<Page>, _: NoMembers) -> Result<Json> {
    let admin = call.session().admin();
    let parameters = &call.parameters;
    let prefix = parameters.prefix.as_deref().unwrap_or_default();
    let limit = parameters.limit.unwrap_or(PAGE).max(1);
    Error::check_size("the page", limit as usize, PAGE_MAX, "queues")?;
    let from = prefix.max(parameters.cursor.as_deref().unwrap_or_default());
    let mut page = admin.list_queues(from, limit).await?;
    page.retain(|queue| queue.name.starts_with(prefix));
    let next = match page.last() {
        Some(last) => admin.list_queues(&format!("{}\0", last.name), 1).await?.pop(),
        None => None,
    };
    let counted = stream::iter(page).map(async |listed| match admin.count(&listed.name).await {
        Err(failure) if failure.is(Code::NOT_FOUND) => Ok(None),
        counts => counts.map(|counts| Some(views::queue(&listed.into(), &counts.into()))),
    });
    let queues: Vec<Option<Value>> = counted.buffered(STATS_AT_ONCE).boxed().try_collect().await?;
    let next = next.map(|queue| queue.name).filter(|name| name.starts_with(prefix));
    Ok(json!({ "queues": queues.into_iter().flatten().collect::<Value>(), "next": next }).into())
}

pub async fn show(call: Call, _: NoMembers) -> Result<Json> {
    // The count comes first, since it tells a queue that is closed to the key from one that is missing.
    let counts = call.session().admin().count(&call.name).await?;
    let listed = call.session().admin().describe_queue(&call.name).await?;
    Ok(views::queue(&listed.into(), &counts.into()).into())
}

fn settings(name: &str, Object(mut body): Object) -> Result<Vec<Setting>> {
    let settings = take_queue(&mut body)?;
    take_own_name(&mut body, name)?;
    check_used(&body).map(|()| settings)
}

pub async fn create(call: Call, body: Object) -> Result<StatusCode> {
    let settings = settings(&call.name, body)?;
    call.change(|name| CreateQueue { name, settings }).await
}

pub async fn set(call: Call, body: Object) -> Result<StatusCode> {
    let settings = settings(&call.name, body)?;
    call.change(|name| SetQueue { name, settings }).await
}

pub async fn delete(call: Call, _: NoMembers) -> Result<StatusCode> {
    call.change(|name| DeleteQueue { name }).await
}

pub async fn purge(call: Call, _: NoMembers) -> Result<StatusCode> {
    call.change(|name| PurgeQueue { name }).await
}
