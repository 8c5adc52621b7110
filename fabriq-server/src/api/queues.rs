//! The routes of queues.

use axum::http::StatusCode;
use fabriq_client::{ErrorKind, QueueOptions};
use fabriq_support::{
    api::{Json, NoMembers, Object, check_used, take, take_own_name},
    error::{Error, Result},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::{Call, take_span};
use crate::views;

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
    let (client, parameters) = (call.client(), &call.parameters);
    let (prefix, limit) = (parameters.prefix.as_deref().unwrap_or_default(), parameters.limit.unwrap_or(PAGE).max(1));
    Error::check_size("the page", limit as usize, PAGE_MAX, "queues")?;
    let from = prefix.max(parameters.cursor.as_deref().unwrap_or_default());
    let mut page = client.list_queues_from(from, limit).await?;
    page.retain(|queue| queue.name.starts_with(prefix));
    let next = match page.last() {
        Some(last) => client.list_queues_from(&format!("{}\0", last.name), 1).await?.pop(),
        None => None,
    };
    let counted = stream::iter(page).map(async |info| match client.queue_stats(&info.name).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        stats => stats.map(|stats| Some(views::queue(&info, &stats))),
    });
    let queues: Vec<Option<Value>> = counted.buffered(STATS_AT_ONCE).boxed().try_collect().await?;
    let next = next.map(|queue| queue.name).filter(|name| name.starts_with(prefix));
    Ok(json!({ "queues": queues.into_iter().flatten().collect::<Value>(), "next": next }).into())
}

pub async fn show(call: Call, _: NoMembers) -> Result<Json> {
    // The count comes first, since it tells a queue that is closed to the key from one that is missing.
    let stats = call.client().queue_stats(&call.name).await?;
    let info = call.client().queue_info(&call.name).await?;
    Ok(views::queue(&info, &stats).into())
}

/// Null is a setting's "none", so that what `GET` gives can be put back.
fn options(name: &str, Object(mut body): Object) -> Result<QueueOptions> {
    let mut options = QueueOptions::new();
    macro_rules! set {
        ($take:ident: $($setting:ident)+) => {
            $(if body.contains_key(stringify!($setting)) {
                options = options.$setting($take(&mut body, stringify!($setting))?.unwrap_or_default());
            })+
        };
    }
    set!(take_span: lease delay dedup_window retention backoff max_backoff);
    set!(take: max_attempts max_messages max_bytes dead_letter_expired retry_at_once paused);
    if body.contains_key("dead_letter") {
        options = options.dead_letter(take::<String>(&mut body, "dead_letter")?.unwrap_or_default());
    }
    take_own_name(&mut body, name)?;
    check_used(&body).map(|()| options)
}

pub async fn create(call: Call, body: Object) -> Result<StatusCode> {
    Ok(call
        .client()
        .create_queue_with(&call.name, options(&call.name, body)?)
        .await
        .map(|()| StatusCode::NO_CONTENT)?)
}

pub async fn set(call: Call, body: Object) -> Result<StatusCode> {
    Ok(call.client().set_queue(&call.name, options(&call.name, body)?).await.map(|()| StatusCode::NO_CONTENT)?)
}

pub async fn delete(call: Call, _: NoMembers) -> Result<StatusCode> {
    Ok(call.client().delete_queue(&call.name).await.map(|()| StatusCode::NO_CONTENT)?)
}

pub async fn purge(call: Call, _: NoMembers) -> Result<StatusCode> {
    Ok(call.client().purge_queue(&call.name).await.map(|()| StatusCode::NO_CONTENT)?)
}

pub async fn redrive(call: Call, _: NoMembers) -> Result<Json> {
    Ok(json!({ "moved": call.client().redrive(&call.name, drop).await? }).into())
}
