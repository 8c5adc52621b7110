//! The routes of topics.

use std::sync::Arc;

use axum::http::Method;
use fabriq_broker::Broker;
use fabriq_protocol::{
    limits,
    request::{CreateTopic, DeleteTopic, Subscribe, Unsubscribe},
    settings::Subscription,
};
use fabriq_support::{
    api::{Body, Done, Json, NoMembers},
    error::{Error, Result},
    openapi::{Api, Operation, absent_unless_given},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::call::{Call, Scoped};
use crate::{values::Headers, views};

pub fn routes() -> Api<Arc<Broker>> {
    Api::default()
        .route(
            Method::GET,
            "/v1/topics",
            list,
            Operation::new("listTopics", "List the topics on which the key has a right")
                .scope("key")
                .answers("The topics."),
        )
        .route(
            Method::PUT,
            "/v1/topics/{name}",
            create,
            Operation::new("createTopic", "Make a topic").scope("admin").answers("It exists."),
        )
        .route(
            Method::DELETE,
            "/v1/topics/{name}",
            delete,
            Operation::new("deleteTopic", "Delete a topic")
                .scope("admin")
                .details("Refused while a schedule or a watch pushes to it.")
                .answers("It is gone. Its queues keep their messages."),
        )
        .route(
            Method::PUT,
            "/v1/topics/{name}/subscriptions/{queue}",
            subscribe,
            Operation::new("subscribe", "Subscribe a queue, or replace its filter")
                .scope("admin")
                .details("Needs `admin` on the queue as well.")
                .answers("It gets the messages that have all the filter's headers."),
        )
        .route(
            Method::DELETE,
            "/v1/topics/{name}/subscriptions/{queue}",
            unsubscribe,
            Operation::new("unsubscribe", "End a subscription").scope("admin").answers("It has ended."),
        )
}

#[derive(Serialize, JsonSchema)]
struct Topics {
    topics: Vec<views::Topic>,
}

async fn list(call: Call, _: NoMembers) -> Result<Json<Topics>> {
    let topics = call.session().admin().list_all().await?.into_iter().filter(|listed| listed.is_topic);
    Ok(Json::of(&Topics { topics: topics.map(|topic| views::topic(&topic.into())).collect() }))
}

async fn create(call: Call, _: NoMembers) -> Result<Done> {
    call.change(|name| CreateTopic { name }).await
}

async fn delete(call: Call, _: NoMembers) -> Result<Done> {
    call.change(|name| DeleteTopic { name }).await
}

fn subscriber(call: &Call) -> Result<String> {
    limits::check_name(&call.queue).map_err(Error::invalid)?;
    Ok(call.queue.clone())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline, transform = absent_unless_given)]
struct NewSubscription {
    filter: Option<Headers>,
}

async fn subscribe(call: Call, Body(asked): Body<NewSubscription, false>) -> Result<Done> {
    let Headers(filter) = asked.filter.unwrap_or_default();
    let subscription = Subscription { queue: subscriber(&call)?, filter };
    call.change(|topic| Subscribe { topic, subscription }).await
}

async fn unsubscribe(call: Call, _: NoMembers) -> Result<Done> {
    let queue = subscriber(&call)?;
    call.change(|topic| Unsubscribe { topic, queue }).await
}
