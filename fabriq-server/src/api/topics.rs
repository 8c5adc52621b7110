//! The routes of topics.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use fabriq_client::Subscription;
use fabriq_support::{
    api::{Json, Object, check_used, take},
    error::Result,
};
use serde_json::{Value, json};

use super::Call;
use crate::views;

pub async fn list(call: Call) -> Result<Json> {
    Ok(json!({ "topics": call.client().list_topics().await?.iter().map(views::topic).collect::<Value>() }).into())
}

pub async fn create(call: Call, Object(body): Object) -> Result<StatusCode> {
    check_used(&body)?;
    Ok(call.client().create_topic(&call.name).await.map(|()| StatusCode::NO_CONTENT)?)
}

pub async fn delete(call: Call) -> Result<StatusCode> {
    Ok(call.client().delete_topic(&call.name).await.map(|()| StatusCode::NO_CONTENT)?)
}

pub async fn subscribe(call: Call, Object(mut body): Object) -> Result<StatusCode> {
    let filter: BTreeMap<String, String> = take(&mut body, "filter")?.unwrap_or_default();
    check_used(&body)?;
    let narrow = |subscription: Subscription, (name, value)| subscription.header(name, value);
    let subscription = filter.into_iter().fold(Subscription::new(&call.queue), narrow);
    Ok(call.client().subscribe(&call.name, subscription).await.map(|()| StatusCode::NO_CONTENT)?)
}

pub async fn unsubscribe(call: Call) -> Result<StatusCode> {
    Ok(call.client().unsubscribe(&call.name, &call.queue).await.map(|()| StatusCode::NO_CONTENT)?)
}
