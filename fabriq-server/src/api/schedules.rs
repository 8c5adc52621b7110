//! The routes of schedules.

use axum::http::StatusCode;
use fabriq_protocol::schedule::{DeleteSchedule, PutSchedule};
use fabriq_support::{
    api::{Json, NoMembers, Object, take, take_own_name},
    error::Result,
};
use serde_json::{Value, json};

use super::call::Call;
use crate::{settings, views};

pub async fn list(call: Call, _: NoMembers) -> Result<Json> {
    let schedules = call.session().admin().list_schedules().await?.into_iter();
    Ok(json!({ "schedules": schedules.map(|listed| views::schedule(&listed.into())).collect::<Value>() }).into())
}

pub async fn create(call: Call, Object(mut body): Object) -> Result<StatusCode> {
    take_own_name(&mut body, &call.name)?;
    let may_replace = take(&mut body, "replace")?.unwrap_or(false);
    let schedule = settings::schedule(&call.name, body)?.into();
    call.change(|_| PutSchedule { schedule, may_replace }).await
}

pub async fn delete(call: Call, _: NoMembers) -> Result<StatusCode> {
    call.change(|name| DeleteSchedule { name }).await
}
