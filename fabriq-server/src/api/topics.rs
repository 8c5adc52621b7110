//! The routes of topics.

use axum::http::StatusCode;
use fabriq_client::Subscription;
use fabriq_support::{
    api::{Json, NoMembers, Object, check_used, take},
    error::{Error, Result},
};
use serde_json::{Value, json};

use super::Call;
use crate::{fields, views};

pub async fn list(call: Call, _: NoMembers) -> Result<Json> {
    Ok(json!({ "topics": call.client().list_topics().await?.iter().map(views::topic).collect::<Value>() }).into())
}

pub async fn create(call: Call, _: NoMembers) -> Result<StatusCode> {
    Ok(call.client().create_topic(&call.name).await.map(|()| StatusCode::NO_CONTENT)?)
}

pub async fn delete(call: Call, _: NoMembers) -> Result<StatusCode> {
    Ok(call.client().delete_topic(&call.name).await.map(|()| StatusCode::NO_CONTENT)?)
}

pub async fn subscribe(call: Call, Object(mut body): Object) -> Result<StatusCode> {
    let filter = fields::headers(take(&mut body, "filter")?.unwrap_or_default());
    let filter = filter.map_err(|error| Error::invalid(format!("`filter`: {error:#}")))?;
    check_used(&body)?;
    let narrow = |subscription: Subscription, (name, value)| subscription.header(name, value);
    let subscription = filter.into_iter().fold(Subscription::new(&call.queue), narrow);
    Ok(call.client().subscribe(&call.name, subscription).await.map(|()| StatusCode::NO_CONTENT)?)
}

pub async fn unsubscribe(call: Call, _: NoMembers) -> Result<StatusCode> {
    Ok(call.client().unsubscribe(&call.name, &call.queue).await.map(|()| StatusCode::NO_CONTENT)?)
}
