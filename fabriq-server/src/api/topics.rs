//! The routes of topics.

use std::sync::Arc;

use axum::http::Method;
use fabriq_broker::Broker;
use fabriq_client::Position;
use fabriq_protocol::{
    access::Scope,
    limits, micros_of,
    request::{Change, CreateTopic, DeleteTopic, Subscribe, Unsubscribe},
    settings::Subscription,
    topic::{Intent, Retained, SubscribeFrom},
};
use fabriq_support::{
    api::{Body, Done, Json, NoMembers, Object, check_used},
    error::{Error, Result},
    openapi::{Api, Operation, absent_unless_given},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::call::{Call, Scoped};
use crate::{
    settings::{TopicSettings, take_topic},
    values::{Headers, Point},
    views::topics as views,
};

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
            Operation::new("createTopic", "Make a topic")
                .scope("admin")
                .details("One that exists gets these settings, unless it would keep less by them.")
                .answers("It exists."),
        )
        .route(
            Method::PATCH,
            "/v1/topics/{name}",
            set,
            Operation::new("setTopic", "Change a topic's retention, or add partitions")
                .scope("admin")
                .details("A topic that has kept nothing becomes a retained one.")
                .answers("It has these settings."),
        )
        .route(
            Method::GET,
            "/v1/topics/{name}",
            show,
            Operation::new("showTopic", "Show a topic, and what its partitions hold")
                .scope("any")
                .answers("The topic."),
        )
        .route(
            Method::DELETE,
            "/v1/topics/{name}",
            delete,
            Operation::new("deleteTopic", "Delete a topic")
                .scope("admin")
                .details("Refused while a schedule or a watch pushes to it.")
                .answers("It is gone, with its records. Its queues keep their messages."),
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

async fn create(call: Call, Object(mut body, _): Object<TopicSettings, false>) -> Result<Done> {
    let put = take_topic(&mut body, &call.name, Intent::Ensure)?;
    check_used(&body)?;
    call.change(|name| put.map_or(CreateTopic { name }.into(), Change::from)).await
}

async fn set(call: Call, Object(mut body, _): Object<TopicSettings>) -> Result<Done> {
    let put = take_topic(&mut body, &call.name, Intent::Change)?;
    check_used(&body)?;
    let put = put.ok_or_else(|| Error::invalid("give a `retention`, `max_bytes` or `partitions`"))?;
    call.change(|_| put).await
}

async fn show(call: Call, _: NoMembers) -> Result<Json<views::TopicContents>> {
    call.check(Scope::SEE)?;
    let caller = call.session().admin();
    let listed = caller.describe_topic(&call.name).await?;
    let bounds = match Retained::of(&listed) {
        Some(retained) => caller.bounds(&retained).await?,
        None => Vec::new(),
    };
    Ok(Json::of(&views::contents(&listed.into(), (0..).zip(bounds).map(Into::into).collect())))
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
    /// Of a retained topic: replay from here, and then go on with what comes. By default `latest`.
    from: Option<Point>,
}

async fn subscribe(call: Call, Body(asked): Body<NewSubscription, false>) -> Result<Done> {
    let Headers(filter) = asked.filter.unwrap_or_default();
    let subscription = Subscription { queue: subscriber(&call)?, filter };
    let subscribe = Subscribe { topic: call.name.clone(), subscription };
    let change: Change = match asked.from.map_or(Position::Latest, |from| from.0) {
        Position::Latest => subscribe.into(),
        Position::Earliest => SubscribeFrom { subscribe, from: 0 }.into(),
        Position::Time(time) => SubscribeFrom { subscribe, from: micros_of(time) }.into(),
    };
    call.change(|_| change).await
}

async fn unsubscribe(call: Call, _: NoMembers) -> Result<Done> {
    let queue = subscriber(&call)?;
    call.change(|topic| Unsubscribe { topic, queue }).await
}
