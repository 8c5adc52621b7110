//! The routes that push, look at, pop and settle messages.

use std::sync::Arc;

use axum::http::Method;
use fabriq_broker::{Broker, Receive, Received};
use fabriq_calls::Failure;
use fabriq_protocol::{
    Micros, SECOND,
    access::Scope,
    fault::Fault,
    limits, micros,
    page::MessageId,
    request::{Action, Terms},
};
use fabriq_support::{
    api::{self, Body, Json, NoMembers, Object, check_used, take},
    error::{self, Error, Result},
    openapi::{Api, Operation, absent_unless_given},
};
use futures_util::future::join_all;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::call::{Call, Scoped};
use crate::{fields::Fields, values::Span, views};

const BATCH_MAX: usize = 1000;
const POP_MAX: usize = 100;
const PEEK: u32 = 10;
const WAIT_MAX: Micros = 60 * SECOND;

const MESSAGES: (&str, &str) = ("Messages", "The messages, if any.");
const PUSHED: (&str, &str) = (
    "Pushed",
    "Confirmed. A batch gets a result for each message, in order; only if none was stored does the \
                 status say so.",
);
const SETTLED: (&str, &str) =
    ("Settled", "A result for each receipt, in order. Only if all failed does the status say so.");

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
                .details("A topic with no subscription refuses it with 409.")
                .shares(PUSHED),
        )
        .route(
            Method::POST,
            "/v1/queues/{name}/pop",
            pop,
            Operation::new("pop", "Lease messages")
                .scope("pop")
                .details(
                    "Each message has a `receipt`, and the `User-Agent` names the client in its `holder`. Nothing \
                 renews the lease for you. If some shard does not answer, or the node is stopping, the answer is \
                 503 and not an empty list.",
                )
                .shares(MESSAGES),
        )
        .route(
            Method::POST,
            "/v1/queues/{name}/ack",
            ack,
            Operation::new("ack", "Finish messages").scope("pop").shares(SETTLED),
        )
        .route(
            Method::POST,
            "/v1/queues/{name}/nack",
            nack,
            Operation::new("nack", "Give messages back, with an attempt spent").scope("pop").shares(SETTLED),
        )
        .route(
            Method::POST,
            "/v1/queues/{name}/renew",
            renew,
            Operation::new("renew", "Keep messages for longer").scope("pop").shares(SETTLED),
        )
}

fn checked(check: Result<(), Fault>) -> Result<()> {
    check.map_err(Error::invalid)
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

fn one_of(schema: &mut schemars::Schema) {
    let forms = schema.remove("anyOf").expect("it is of an untagged enum");
    schema.insert("oneOf".to_owned(), forms);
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

fn message(object: Map<String, Value>) -> Result<Fields> {
    Fields::new(object).map_err(|error| Error::invalid(format!("{error:#}")))
}

fn pushed(result: Result<MessageId, Failure>) -> Result<Stored> {
    Ok(Stored { id: result?.to_string() })
}

async fn push(call: Call, Object(mut body, _): Object<Push>) -> Result<Json<Pushed>> {
    let Some(objects) = take::<Vec<Map<String, Value>>>(&mut body, "messages")? else {
        let message = message(body).map_err(|error| error.at("the message"))?;
        let stored = pushed(call.session().push(&call.name, &[message.as_message()]).await.remove(0))?;
        return Ok(Json::of(&Pushed::One(stored)));
    };
    check_used(&body)?;
    Error::check_size("the batch", objects.len(), BATCH_MAX, "messages")?;
    let read = |(at, object)| {
        message(object).map_err(|error| error.at(format_args!("nothing was pushed, because of message {at}")))
    };
    let fields: Vec<Fields> = objects.into_iter().enumerate().map(read).collect::<Result<_>>()?;
    let messages: Vec<_> = fields.iter().map(Fields::as_message).collect();
    let results = call.session().push(&call.name, &messages).await.into_iter();
    let results = results.map(|result| pushed(result).map(PushResult::Stored)).collect();
    let results = api::results(results, |_, error| PushResult::Failed(error::Failure { error }))?;
    Ok(Json::of(&Pushed::Many(PushResults { results })))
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
    /// Only from a pop.
    #[serde(skip_serializing_if = "Option::is_none")]
    receipt: Option<String>,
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
        messages.into_iter().map(|message| Message { contents: views::message(&message.into()), receipt: None });
    Ok(call.counted(&Messages { messages: messages.collect() }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = absent_unless_given)]
struct Pop {
    #[schemars(range(min = 1, max = POP_MAX), extend("default" = 1))]
    max: Option<u32>,
    /// For the first message; up to 60 s. By default it does not wait.
    wait: Option<Span>,
    /// By default, the queue's.
    lease: Option<Span>,
}

async fn pop(call: Call, Body(asked): Body<Pop, false>) -> Result<Json<Messages>> {
    let max = asked.max.unwrap_or(1);
    let Span(wait) = asked.wait.unwrap_or_default();
    let receive = Receive { max, wait, lease: asked.lease.unwrap_or_default().0, terms: Terms::default() };
    Error::check_size("the pop", max as usize, POP_MAX, "messages")?;
    checked(limits::check_span("the wait", micros(wait), 0, WAIT_MAX))?;
    call.broker.unsent().room_for(&call.key).await;
    let received = call.session().receive(&call.name, receive, &call.client).await?;
    let with_receipt = |Received { message, ticket }: Received| Message {
        contents: views::message(&message.into()),
        receipt: Some(call.broker.receipts().seal((&call.name, 0), ticket)),
    };
    Ok(call.counted(&Messages { messages: received.into_iter().map(with_receipt).collect() }))
}

#[derive(Deserialize, JsonSchema)]
struct Receipts(#[schemars(length(max = BATCH_MAX))] Vec<String>);

#[derive(Serialize, JsonSchema)]
struct SettleResults {
    results: Vec<SettleResult>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline, transform = absent_unless_given)]
struct SettleResult {
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Error>,
}

async fn settle(call: Call, Receipts(receipts): Receipts, action: Action) -> Result<Json<SettleResults>> {
    call.check(Scope::POP)?;
    Error::check_size("the batch", receipts.len(), BATCH_MAX, "receipts")?;
    let settle = async |receipt: String| {
        let ticket = call.broker.receipts().open((&call.name, 0), &receipt);
        let ticket = ticket.ok_or_else(|| Error::invalid("this is not a receipt of this queue"))?;
        Ok(call.session().settle(ticket, action.clone()).await.map(|()| SettleResult { error: None })?)
    };
    let results = join_all(receipts.into_iter().map(settle)).await;
    Ok(Json::of(&SettleResults { results: api::results(results, |_, error| SettleResult { error: Some(error) })? }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Ack {
    receipts: Receipts,
}

async fn ack(call: Call, Body(asked): Body<Ack>) -> Result<Json<SettleResults>> {
    settle(call, asked.receipts, Action::Ack).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = absent_unless_given)]
struct Nack {
    receipts: Receipts,
    /// The reason, which a dead letter keeps.
    error: Option<String>,
    /// In place of the queue's back-off.
    delay: Option<Span>,
}

async fn nack(call: Call, Body(asked): Body<Nack>) -> Result<Json<SettleResults>> {
    let delay = asked.delay.map(|Span(delay)| micros(delay));
    checked(limits::check_span("the delay", delay.unwrap_or(0), 0, limits::DELAY_MAX))?;
    settle(call, asked.receipts, Action::nack(delay, &asked.error.unwrap_or_default())).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Renew {
    receipts: Receipts,
    /// From now.
    lease: Span,
}

async fn renew(call: Call, Body(asked): Body<Renew>) -> Result<Json<SettleResults>> {
    let lease = micros(asked.lease.0);
    checked(limits::check_lease(lease))?;
    settle(call, asked.receipts, Action::Renew(lease)).await
}
