//! The routes of schedules.

use std::sync::Arc;

use axum::http::Method;
use fabriq_broker::Broker;
use fabriq_protocol::schedule::{DeleteSchedule, PutSchedule};
use fabriq_support::{
    api::{Done, Json, NoMembers, Object, take, take_own_name},
    error::Result,
    openapi::{Api, Operation},
};
use schemars::JsonSchema;
use serde::Serialize;

use super::call::{Call, Scoped};
use crate::{settings, views};

pub fn routes() -> Api<Arc<Broker>> {
    Api::default()
        .route(
            Method::GET,
            "/v1/schedules",
            list,
            Operation::new("listSchedules", "List the schedules on whose queue or topic the key has `admin`")
                .scope("key")
                .answers("The schedules, by name."),
        )
        .route(
            Method::PUT,
            "/v1/schedules/{name}",
            create,
            Operation::new("createSchedule", "Have the cluster push a message at regular times")
                .scope("admin")
                .details(
                    "The right is on its queue or topic, and not on its own name. Another schedule of this name is a \
                 409, unless `replace` is true.",
                )
                .answers("It exists."),
        )
        .route(
            Method::DELETE,
            "/v1/schedules/{name}",
            delete,
            Operation::new("deleteSchedule", "End a schedule")
                .scope("admin")
                .details("The right is on its queue or topic.")
                .answers("It pushes no more."),
        )
}

#[derive(Serialize, JsonSchema)]
struct Schedules {
    schedules: Vec<views::Schedule>,
}

async fn list(call: Call, _: NoMembers) -> Result<Json<Schedules>> {
    let schedules = call.session().admin().list_schedules().await?.into_iter();
    Ok(Json::of(&Schedules { schedules: schedules.map(|listed| views::schedule(&listed.into())).collect() }))
}

async fn create(call: Call, Object(mut body, _): Object<settings::NewSchedule>) -> Result<Done> {
    take_own_name(&mut body, &call.name)?;
    let may_replace = take(&mut body, "replace")?.unwrap_or(false);
    let schedule = settings::schedule(&call.name, body)?.into();
    call.change(|_| PutSchedule { schedule, may_replace }).await
}

async fn delete(call: Call, _: NoMembers) -> Result<Done> {
    call.change(|name| DeleteSchedule { name }).await
}
