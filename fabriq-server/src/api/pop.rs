//! The routes that look at and lease messages.

use std::sync::Arc;

use axum::http::Method;
use fabriq_broker::{Broker, Receive, Received};
use fabriq_calls::RequestId;
use fabriq_client::{RowChange, StoredMessage};
use fabriq_protocol::{Micros, SECOND, access::Scope, limits, micros, request::Terms};
use fabriq_support::{
    api::{Body, Done, Json, NoMembers, Status},
    error::{Error, Result},
    openapi::{Api, Operation, absent_unless_given},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::call::{BATCH_MAX, Call, IdempotencyKey, Scoped};
use crate::{values::Span, views};

const PEEK: u32 = 10;
const WAIT_MAX: Micros = 60 * SECOND;
const MESSAGES: (&str, &str) = ("Messages", "The messages, if any.");

pub fn routes() -> Api<Arc<Broker>> {
    Api::default()
        .route(
            Method::GET,
            "/v1/queues/{name}/messages",
            peek,
            Operation::new("peek", "Read ready messages without leasing them")
                .scope("pop")
                .details(
                    "Those that wait behind their key are included. Each shard gives about 1 MiB at most, so fewer \
                     than `count` may come.",
                )
                .shares(MESSAGES),
        )
        .route(
            Method::POST,
            "/v1/queues/{name}/pop",
            pop,
            Operation::new("pop", "Lease messages")
                .scope("pop")
                .details(
                    "The `User-Agent` names the client in their `holder`. Nothing renews the lease for you. If some \
                     shard does not answer, or the node is stopping, the answer is 503 and not an empty list. Give \
                     each pop a new `Idempotency-Key`, so that it can be cancelled.",
                )
                .shares(MESSAGES),
        )
        .route(
            Method::POST,
            "/v1/queues/{name}/cancel",
            cancel,
            Operation::new("cancelPop", "Undo a pop whose reply was lost")
                .scope("pop")
                .answers("What it still had leased is back, with no attempt spent, and it leases nothing more."),
        )
}

#[derive(Serialize, JsonSchema)]
struct Messages {
    messages: Vec<Message>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(transform = absent_unless_given)]
struct Message {
    #[serde(flatten)]
    contents: views::Contents,
    #[serde(flatten)]
    delivery: Option<Delivery>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Peek {
    #[schemars(range(min = 1, max = limits::PEEK_MAX), extend("default" = PEEK))]
    count: Option<u32>,
}

async fn peek(call: Call<Peek>, _: NoMembers) -> Result<Json<Messages>> {
    call.broker.unsent().room_for(&call.key).await;
    let messages = call.session().admin().peek(&call.name, call.parameters.count.unwrap_or(PEEK)).await?;
    let messages =
        messages.into_iter().map(|message| Message { contents: views::message(&message.into()), delivery: None });
    Ok(call.counted(&Messages { messages: messages.collect() }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = absent_unless_given)]
struct Pop {
    #[schemars(range(min = 1, max = BATCH_MAX), extend("default" = 1))]
    max: Option<u32>,
    /// For the first message; up to 60 s. By default it does not wait.
    wait: Option<Span>,
    /// By default, the queue's.
    lease: Option<Span>,
    /// The messages go into a buffer. The answer comes as soon as there are some, and may mark them as `needs_start`.
    prefetch: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
struct Delivery {
    /// Only from a pop, which always has this, `lease`, `lease_ms` and `progress`.
    receipt: String,
    /// The lease's number, which rises with each delivery of the message.
    lease: u64,
    /// How long the lease is.
    lease_ms: u64,
    /// The last part of its outputs that has been pushed, or 0.
    progress: u64,
    /// This is a last attempt after a crash. It counts only once you `start` it.
    #[serde(skip_serializing_if = "Option::is_none")]
    needs_start: Option<bool>,
    /// Only from a table's change queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    change: Option<views::tables::Change>,
}

/// No other access key, or queue, gives the same.
fn holder(call: &Call, pop: &str) -> u64 {
    RequestId::of([&call.key.secret, &call.name, pop].map(str::as_bytes)).short()
}

async fn pop(call: Call, IdempotencyKey(key): IdempotencyKey, Body(asked): Body<Pop, false>) -> Result<Json<Messages>> {
    let receive = Receive {
        max: asked.max.unwrap_or(1),
        wait: asked.wait.unwrap_or_default().0,
        lease: asked.lease.unwrap_or_default().0,
        terms: Terms { prefetch: asked.prefetch.unwrap_or(false), ..Terms::default() },
        holder: key.map(|key| holder(&call, &key)),
    };
    Error::check_size("the pop", receive.max as usize, BATCH_MAX, "messages")?;
    limits::check_span("the wait", micros(receive.wait), 0, WAIT_MAX).map_err(Error::invalid)?;
    call.broker.unsent().room_for(&call.key).await;
    let received = call.session().receive(&call.name, receive, &call.client).await?;
    let has_changes = call.broker.metadata().is_change_queue(&call.name);
    let delivery = |Received { message, ticket, duration }: Received| {
        let needs_start = message.span().on_trial.then_some(true);
        let message = StoredMessage::from(message);
        let delivery = Delivery {
            receipt: call.broker.receipts().seal((&call.name, 0), ticket),
            lease: ticket.lease,
            lease_ms: duration.as_millis() as u64,
            progress: message.progress(),
            needs_start,
            change: has_changes.then(|| RowChange::of(&message)).flatten().map(views::tables::change),
        };
        Message { contents: views::message(&message), delivery: Some(delivery) }
    };
    Ok(call.counted(&Messages { messages: received.into_iter().map(delivery).collect() }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Cancellation {
    /// Its `Idempotency-Key`.
    pop: String,
}

async fn cancel(call: Call, Body(asked): Body<Cancellation>) -> Result<Done> {
    call.check(Scope::POP)?;
    call.session().cancel(holder(&call, IdempotencyKey::check(asked.pop.as_bytes())?)).await?;
    Ok(Status)
}
