//! The routes of topics.

use axum::http::StatusCode;
use fabriq_protocol::{
    limits,
    request::{CreateTopic, DeleteTopic, Subscribe, Unsubscribe},
    settings::Subscription,
};
use fabriq_support::{
    api::{Json, NoMembers, Object, check_used, take},
    error::{Error, Result},
};
use serde_json::{Value, json};

use super::call::Call;
use crate::{fields, views};

pub async fn list(call: Call, _: NoMembers) -> Result<Json> {
    let topics = call.session().admin().list_all().await?.into_iter().filter(|listed| listed.is_topic);
    Ok(json!({ "topics": topics.map(|topic| views::topic(&topic.into())).collect::<Value>() }).into())
}

pub async fn create(call: Call, _: NoMembers) -> Result<StatusCode> {
    call.change(|name| CreateTopic { name }).await
}

pub async fn delete(call: Call, _: NoMembers) -> Result<StatusCode> {
    call.change(|name| DeleteTopic { name }).await
}

fn subscriber(call: &Call) -> Result<String> {
    limits::check_name(&call.queue).map_err(Error::invalid)?;
    Ok(call.queue.clone())
}

pub async fn subscribe(call: Call, Object(mut body): Object) -> Result<StatusCode> {
    let filter = fields::headers(take(&mut body, "filter")?.unwrap_or_default());
    let filter = filter.map_err(|error| Error::invalid(format!("`filter`: {error:#}")))?;
    check_used(&body)?;
    let subscription = Subscription { queue: subscriber(&call)?, filter };
    call.change(|topic| Subscribe { topic, subscription }).await
}

pub async fn unsubscribe(call: Call, _: NoMembers) -> Result<StatusCode> {
    let queue = subscriber(&call)?;
    call.change(|topic| Unsubscribe { topic, queue }).await
}
