//! The routes that push messages.

use std::sync::Arc;

use axum::http::Method;
use fabriq_broker::Broker;
use fabriq_calls::Placed;
use fabriq_protocol::limits;
use fabriq_support::{
    api::{Batch, Object, check_used, take},
    error::{self, Error, Result},
    openapi::{Api, Operation},
};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use super::call::{BATCH_MAX, Call, IdempotencyKey, Scoped, one_of};
use crate::fields::Fields;

const PUSHED: (&str, &str) = (
    "Pushed",
    "Confirmed. A batch gets a result for each message, in order; only if none was stored does the status say so.",
);

pub fn routes() -> Api<Arc<Broker>> {
    Api::default()
        .route(
            Method::POST,
            "/v1/queues/{name}/messages",
            push,
            Operation::new("push", "Push one message or many").scope("push").shares(PUSHED),
        )
        .route(
            Method::POST,
            "/v1/topics/{name}/messages",
            push,
            Operation::new("publish", "Push to every matching queue")
                .scope("push")
                .details("A topic that keeps nothing and has no subscription refuses it with 409. For a retained topic, an `id` is PARTITION-OFFSET-0.")
                .shares(PUSHED),
        )
}

/// What `push` reads.
#[derive(JsonSchema)]
#[schemars(inline, untagged, transform = one_of)]
#[expect(dead_code, reason = "a batch is read message by message, so that an error can name one")]
enum Push {
    One(Fields),
    Many(NewMessages),
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
#[expect(dead_code, reason = "as for `Push`")]
struct NewMessages {
    #[schemars(length(max = BATCH_MAX))]
    messages: Vec<Fields>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
enum Pushed {
    One(Stored),
    Many(PushResults),
}

#[derive(Serialize, JsonSchema)]
struct Stored {
    id: String,
}

#[derive(Serialize, JsonSchema)]
struct PushResults {
    results: Vec<PushResult>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
enum PushResult {
    Stored(Stored),
    Failed(error::Failure),
}

pub(super) fn message(object: Map<String, Value>) -> Result<Fields> {
    Fields::new(object).map_err(|error| Error::invalid(format!("{error:#}")))
}

async fn store(call: &Call, key: &IdempotencyKey, fields: &[Fields]) -> Result<Vec<Result<Stored>>> {
    limits::check_name(&call.name).map_err(Error::invalid)?;
    let messages: Vec<_> = fields.iter().map(Fields::as_message).collect();
    let ids = match key.of_push(&call.name, &messages) {
        Some(request) => {
            let placed = call
                .session()
                .push_once(request, &call.name, call.broker.layout_for_repeats(&call.name), &messages)
                .await;
            placed.into_iter().map(|placed| placed.map(Placed::id)).collect()
        }
        None => call.session().push(&call.name, &messages).await,
    };
    Ok(ids.into_iter().map(|id| Ok(Stored { id: id?.to_string() })).collect())
}

async fn push(call: Call, key: IdempotencyKey, Object(mut body, _): Object<Push>) -> Result<Batch<Pushed>> {
    let Some(objects) = take::<Vec<Map<String, Value>>>(&mut body, "messages")? else {
        let message = message(body).map_err(|error| error.at("the message"))?;
        return Ok(Batch::single(Pushed::One(store(&call, &key, &[message]).await?.remove(0)?)));
    };
    check_used(&body)?;
    Error::check_size("the batch", objects.len(), BATCH_MAX, "messages")?;
    let read = |(at, object)| {
        message(object).map_err(|error| error.at(format_args!("nothing was pushed, because of message {at}")))
    };
    let fields: Vec<Fields> = objects.into_iter().enumerate().map(read).collect::<Result<_>>()?;
    let shown = |result: Result<Stored>| {
        result.map_or_else(|error| PushResult::Failed(error::Failure { error }), PushResult::Stored)
    };
    Ok(Batch::new(store(&call, &key, &fields).await?, shown, |results| Pushed::Many(PushResults { results })))
}
