//! The routes that act on leased messages. Each is safe to repeat.

use std::sync::Arc;

use axum::http::Method;
use fabriq_broker::{Broker, Ticket};
use fabriq_calls::Outputs;
use fabriq_protocol::{access::Scope, limits, micros, request::Action};
use fabriq_support::{
    api::{self, Batch, Body, Json, Object, take},
    error::{Error, Result},
    openapi::{Api, Operation, absent_unless_given},
    schema,
};
use futures_util::future::join_all;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    call::{BATCH_MAX, Call, Scoped, one_of},
    push::message,
};
use crate::{
    fields::Fields,
    values::{Name, Span},
};

const SETTLED: (&str, &str) =
    ("Settled", "A result for each receipt, in order. Only if all failed does the status say so.");

pub fn routes() -> Api<Arc<Broker>> {
    let on_receipts = |id, summary| Operation::new(id, summary).scope("pop").shares(SETTLED);
    let with_outputs = |id, summary| {
        Operation::new(id, summary).scope("pop").details(
            "Needs `push` where the outputs go. If one is refused, none is pushed, and the message goes back with no \
             attempt spent. If one breaks a limit, the message stays leased.",
        )
    };
    Api::default()
        .route(Method::POST, "/v1/queues/{name}/ack", ack, on_receipts("ack", "Finish messages"))
        .route(
            Method::POST,
            "/v1/queues/{name}/nack",
            nack,
            on_receipts("nack", "Give messages back, with an attempt spent"),
        )
        .route(
            Method::POST,
            "/v1/queues/{name}/release",
            release,
            on_receipts("release", "Give messages back, with no attempt spent"),
        )
        .route(Method::POST, "/v1/queues/{name}/renew", renew, on_receipts("renew", "Keep messages for longer"))
        .route(
            Method::POST,
            "/v1/queues/{name}/start",
            start,
            on_receipts("start", "Say that work begins on messages that are marked as `needs_start`"),
        )
        .route(
            Method::POST,
            "/v1/queues/{name}/ack-and-push",
            ack_and_push,
            with_outputs("ackAndPush", "Finish a message and push its outputs in one step, or do so for many")
                .answers("Done. Many get a result each, in order; only if all failed does the status say so."),
        )
        .route(
            Method::POST,
            "/v1/queues/{name}/push-part",
            push_part,
            with_outputs("pushPart", "Push some of a message's outputs ahead of its ack")
                .answers("The part exists, from this request or an earlier one."),
        )
}

#[derive(Serialize, JsonSchema)]
struct SettleResults {
    results: Vec<SettleResult>,
}

#[derive(Default, Serialize, JsonSchema)]
#[schemars(inline, transform = absent_unless_given)]
struct SettleResult {
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Error>,
}

fn shown(result: Result<()>) -> SettleResult {
    SettleResult { error: result.err() }
}

fn ticket(call: &Call, receipt: &str) -> Result<Ticket> {
    let ticket = call.broker.receipts().open((&call.name, 0), receipt);
    ticket.ok_or_else(|| Error::invalid("this is not a receipt of this queue"))
}

#[derive(Deserialize, JsonSchema)]
struct Receipts(#[schemars(length(max = BATCH_MAX))] Vec<String>);

async fn settle(call: Call, Receipts(receipts): Receipts, action: Action) -> Result<Batch<SettleResults>> {
    call.check(Scope::POP)?;
    Error::check_size("the batch", receipts.len(), BATCH_MAX, "receipts")?;
    let submit = |receipt: &String| Ok(call.session().settle(ticket(&call, receipt)?, action.clone()));
    let submitted: Vec<Result<_>> = receipts.iter().map(submit).collect();
    let mut results = Vec::with_capacity(submitted.len());
    for one in submitted {
        results.push(async { Ok(one?.await?) }.await);
    }
    Ok(Batch::new(results, shown, |results| SettleResults { results }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Ack {
    receipts: Receipts,
}

async fn ack(call: Call, Body(asked): Body<Ack>) -> Result<Batch<SettleResults>> {
    settle(call, asked.receipts, Action::Ack).await
}

async fn release(call: Call, Body(asked): Body<Ack>) -> Result<Batch<SettleResults>> {
    settle(call, asked.receipts, Action::Release).await
}

async fn start(call: Call, Body(asked): Body<Ack>) -> Result<Batch<SettleResults>> {
    settle(call, asked.receipts, Action::Start).await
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

async fn nack(call: Call, Body(asked): Body<Nack>) -> Result<Batch<SettleResults>> {
    let delay = asked.delay.map(|Span(delay)| micros(delay));
    limits::check_span("the delay", delay.unwrap_or(0), 0, limits::DELAY_MAX).map_err(Error::invalid)?;
    settle(call, asked.receipts, Action::nack(delay, &asked.error.unwrap_or_default())).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Renew {
    receipts: Receipts,
    /// From now.
    lease: Span,
}

async fn renew(call: Call, Body(asked): Body<Renew>) -> Result<Batch<SettleResults>> {
    let lease = micros(asked.lease.0);
    limits::check_lease(lease).map_err(Error::invalid)?;
    settle(call, asked.receipts, Action::Renew(lease)).await
}

/// A new message, and where it goes.
#[derive(Deserialize)]
struct Output(Map<String, Value>);

schema!(Output as "Output": |generator| {
    "type": "object",
    "required": ["to"],
    "additionalProperties": false,
    "oneOf": [{ "required": ["body"] }, { "required": ["body_base64"] }],
    "properties": output_members(generator),
});

fn output_members(generator: &mut schemars::SchemaGenerator) -> Value {
    let mut members = Value::from(Fields::json_schema(generator))["properties"].take();
    members["to"] = json!(generator.subschema_for::<Name>());
    members
}

fn encode(outputs: Vec<Output>) -> Result<Outputs> {
    let mut encoded = Outputs::default();
    for (at, Output(mut object)) in outputs.into_iter().enumerate() {
        let add = || {
            let target = take(&mut object, "to")?.ok_or_else(|| Error::invalid("it has no `to`"))?;
            Ok(encoded.add(target, &message(object)?.as_message()).map_err(fabriq_calls::Failure::from)?)
        };
        add().map_err(|error: Error| error.at(format_args!("output {at}")))?;
    }
    Ok(encoded)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Handover {
    receipt: String,
    #[schemars(length(max = limits::OUTPUTS_MAX))]
    outputs: Vec<Output>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Handovers {
    #[schemars(length(max = BATCH_MAX))]
    items: Vec<Handover>,
}

/// What `ack_and_push` reads.
#[derive(JsonSchema)]
#[schemars(inline, untagged, transform = one_of)]
#[expect(dead_code, reason = "each form is read by itself, so that an error can name its member")]
enum AckAndPush {
    One(Handover),
    Many(Handovers),
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
enum HandedOver {
    Many(SettleResults),
    One(SettleResult),
}

async fn ack_and_push(call: Call, Object(body, _): Object<AckAndPush>) -> Result<Batch<HandedOver>> {
    call.check(Scope::POP)?;
    let hand_over = async |Handover { receipt, outputs }| {
        let Outputs { targets, bytes } = encode(outputs)?;
        Ok(call.session().submit(ticket(&call, &receipt)?, Action::ack_with(targets), &bytes).await?)
    };
    if !body.contains_key("items") {
        hand_over(api::read(body)?).await?;
        return Ok(Batch::single(HandedOver::One(SettleResult::default())));
    }
    let Handovers { items } = api::read(body)?;
    Error::check_size("the batch", items.len(), BATCH_MAX, "items")?;
    let results = join_all(items.into_iter().map(hand_over)).await;
    Ok(Batch::new(results, shown, |results| HandedOver::Many(SettleResults { results })))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Part {
    receipt: String,
    /// The outputs are pushed only if the message's progress is below this, which it then becomes.
    #[schemars(range(min = 1))]
    progress: std::num::NonZeroU64,
    #[schemars(length(max = limits::OUTPUTS_MAX))]
    outputs: Vec<Output>,
}

async fn push_part(call: Call, Body(asked): Body<Part>) -> Result<Json<SettleResult>> {
    call.check(Scope::POP)?;
    let Outputs { targets, bytes } = encode(asked.outputs)?;
    let advance = Action::Advance(asked.progress.get(), targets);
    call.session().submit(ticket(&call, &asked.receipt)?, advance, &bytes).await?;
    Ok(Json::of(&SettleResult::default()))
}
