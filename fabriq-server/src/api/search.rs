//! The routes that find messages in any state, and change them without a lease.

use axum::http::StatusCode;
use bytes::Bytes;
use fabriq_calls::{Bulk, Failure, Selection};
use fabriq_client::MessageFilter;
use fabriq_protocol::{
    fault::Fault,
    limits, micros, micros_of,
    page::MessageId,
    search::{Amendment, Filter},
};
use fabriq_support::{
    api::{Json, NoMembers, Object, check_used, take},
    error::{Error, Result},
};
use serde_json::{Map, Value, json};

use super::call::{Call, take_time};
use crate::{
    fields::{self, Fields},
    settings::take_span,
    views,
};

const PAGE: u32 = 100;
const IDS_MAX: usize = 1000;

/// A request that goes through a whole queue may hold tens of megabytes meanwhile, so further ones wait.
static SCANS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(8);

fn parsed<T: std::str::FromStr<Err = Fault>>(text: &str) -> Result<T> {
    Ok(text.parse().map_err(Failure::from)?)
}

fn take_filter(body: &mut Map<String, Value>) -> Result<Filter> {
    let mut filter = MessageFilter::new();
    if let Some(state) = take::<String>(body, "state")? {
        filter = filter
            .state(views::search::parse_state(&state).map_err(|error| Error::invalid(format!("`state`: {error}")))?);
    }
    let headers = fields::headers(take(body, "headers")?.unwrap_or_default());
    Ok(Filter {
        key: take(body, "key")?,
        headers: headers.map_err(|error| Error::invalid(format!("`headers`: {error:#}")))?,
        error: take(body, "error")?,
        exact_error: take(body, "exact_error")?,
        origin: take(body, "origin")?,
        older_than: take_span(body, "older_than")?.map(micros),
        newer_than: take_span(body, "newer_than")?.map(micros),
        ..filter.into()
    })
}

pub async fn list(call: Call, Object(mut body): Object) -> Result<Json<Bytes>> {
    let filter = take_filter(&mut body)?;
    let limit = take(&mut body, "limit")?.unwrap_or(PAGE);
    let cursor = take::<String>(&mut body, "cursor")?.as_deref().map(parsed).transpose()?.unwrap_or_default();
    check_used(&body)?;
    call.broker.unsent().room_for(&call.key).await;
    let (page, next) = call.session().admin().list_messages(&call.name, &filter, cursor, limit).await?;
    let messages: Value = page.into_iter().map(|sighted| views::search::found(&sighted.into())).collect();
    Ok(call.counted(&json!({ "messages": messages, "next": next.map(|cursor| cursor.to_string()) })))
}

pub async fn errors(call: Call, _: NoMembers) -> Result<Json<Bytes>> {
    call.broker.unsent().room_for(&call.key).await;
    let _turn = SCANS.acquire().await;
    let groups = fabriq_client::ErrorGroups::from(call.session().admin().group_errors(&call.name).await?);
    let errors: Value = groups.groups.iter().map(views::search::error_group).collect();
    Ok(call.counted(&json!({ "errors": errors, "others": groups.others })))
}

pub async fn get(call: Call, _: NoMembers) -> Result<Json<Bytes>> {
    call.broker.unsent().room_for(&call.key).await;
    let sighted = call.session().admin().get_message(&call.name, parsed(&call.id)?).await?;
    Ok(call.counted(&views::search::found(&sighted.into())))
}

async fn amend(call: Call, amendment: Amendment) -> Result<StatusCode> {
    call.session().admin().amend_message(&call.name, parsed(&call.id)?, amendment).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn delete(call: Call, _: NoMembers) -> Result<StatusCode> {
    amend(call, Amendment::Delete).await
}

pub async fn release(call: Call, _: NoMembers) -> Result<StatusCode> {
    amend(call, Amendment::Release).await
}

pub async fn reschedule(call: Call, Object(mut body): Object) -> Result<StatusCode> {
    let amendment = match (take_span(&mut body, "delay")?, take_time(&mut body, "at")?) {
        (Some(delay), None) => Amendment::Reschedule { delay: micros(delay), at: 0 },
        (None, Some(at)) => Amendment::Reschedule { delay: 0, at: micros_of(at) },
        _ => return Err(Error::invalid("give either a `delay` or a time `at`")),
    };
    check_used(&body)?;
    amend(call, amendment).await
}

pub async fn edit(call: Call, Object(mut body): Object) -> Result<StatusCode> {
    let given = ["body", "body_base64"].into_iter().filter_map(|name| body.remove_entry(name)).collect();
    check_used(&body)?;
    let fields = Fields::new(given).map_err(|error| Error::invalid(format!("the message: {error:#}")))?;
    Error::check_size("the message body", fields.body.len(), limits::BODY_BYTES_MAX, "bytes")?;
    amend(call, Amendment::Correct(fields.body.into())).await
}

/// `counted_as` names the count in the answer.
async fn bulk(call: Call, mut body: Map<String, Value>, bulk: Bulk, counted_as: &str) -> Result<Json> {
    let ids: Option<Vec<String>> = take(&mut body, "ids")?;
    Error::check_size("the list of ids", ids.as_ref().map_or(0, Vec::len), IDS_MAX, "ids")?;
    let ids = ids.map(|ids| ids.iter().map(|id| parsed::<MessageId>(id)).collect()).transpose()?;
    let selection = Selection { ids, filter: take_filter(&mut body)?, limit: take(&mut body, "limit")? };
    let is_dry_run = take(&mut body, "dry_run")?.unwrap_or(false);
    check_used(&body)?;
    if bulk == Bulk::Delete && selection.ids.is_none() && selection.filter == Filter::default() {
        return Err(Error::invalid("this selects every message; give `ids` or a filter, or purge the queue"));
    }
    let _turn = SCANS.acquire().await;
    let counts = call.session().admin().amend_selection(&call.name, &selection, &bulk, is_dry_run, drop).await?;
    Ok(json!({ counted_as: counts.changed, "skipped": counts.skipped }).into())
}

pub async fn redrive(call: Call, Object(body): Object) -> Result<Json> {
    bulk(call, body, Bulk::Redrive, "moved").await
}

pub async fn move_selection(call: Call, Object(mut body): Object) -> Result<Json> {
    let to: String = take(&mut body, "to")?.ok_or_else(|| Error::invalid("give the queue to move them `to`"))?;
    limits::check_name(&to).map_err(Error::invalid)?;
    bulk(call, body, Bulk::Move(to), "moved").await
}

pub async fn delete_selection(call: Call, Object(body): Object) -> Result<Json> {
    bulk(call, body, Bulk::Delete, "deleted").await
}
