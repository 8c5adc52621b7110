//! The routes that push, look at, pop and settle messages.

use std::time::Duration;

use bytes::Bytes;
use fabriq_client::{
    Message,
    internals::{Receive, Received},
};
use fabriq_protocol::{
    Micros, SECOND,
    access::Scope,
    fault::Fault,
    limits,
    request::{Action, Terms},
};
use fabriq_support::{
    api::{self, Json, NoMembers, Object, check_used, take},
    error::{Code, Error, Result},
};
use futures_util::future::join_all;
use serde_json::{Map, Value, json};

use super::{Call, take_span};
use crate::{fields::Fields, views};

const BATCH_MAX: usize = 1000;
const POP_MAX: usize = 100;
const WAIT_MAX: Micros = 60 * SECOND;

fn micros(span: Duration) -> Micros {
    span.as_micros().try_into().unwrap_or(Micros::MAX)
}

fn checked(check: Result<(), Fault>) -> Result<()> {
    check.map_err(Error::invalid)
}

fn failed(_: usize, error: Error) -> Value {
    json!({ "error": error })
}

fn message(object: Map<String, Value>) -> Result<Message> {
    Fields::new(object).map(Message::from).map_err(|error| Error::invalid(format!("{error:#}")))
}

pub async fn push(call: Call, Object(mut body): Object) -> Result<Json> {
    let Some(objects) = take::<Vec<Map<String, Value>>>(&mut body, "messages")? else {
        let message = message(body).map_err(|error| error.at("the message"))?;
        return Ok(json!({ "id": call.client().push(&call.name, message).await?.to_string() }).into());
    };
    check_used(&body)?;
    Error::check_size("the batch", objects.len(), BATCH_MAX, "messages")?;
    let read = |(at, object)| {
        message(object).map_err(|error| error.at(format_args!("nothing was pushed, because of message {at}")))
    };
    let messages: Vec<Message> = objects.into_iter().enumerate().map(read).collect::<Result<_>>()?;
    let (mut producer, mut sent) = (call.client().producer(&call.name), Vec::new());
    for message in messages {
        // Going on after one that was not taken would leave a gap in its key's order.
        sent.push(match sent.last() {
            Some(Err(error)) => Err(Error { outcome_unknown: false, ..Error::clone(error) }),
            _ => producer.send(message).await.map_err(|error| Error { outcome_unknown: false, ..error.into() }),
        });
    }
    let results = sent.into_iter().map(async |sent| Ok(json!({ "id": sent?.await?.to_string() })));
    api::results(join_all(results).await, failed)
}

impl<P> Call<P> {
    fn messages(&self, messages: Value) -> Json<Bytes> {
        Json(self.shared.unsent.counted(&self.key, json!({ "messages": messages }).to_string().into()))
    }

    async fn settle(&self, mut body: Map<String, Value>, action: Action) -> Result<Json> {
        self.check(Scope::POP)?;
        let receipts: Vec<String> =
            take(&mut body, "receipts")?.ok_or_else(|| Error::invalid("give the `receipts` of a pop"))?;
        check_used(&body)?;
        Error::check_size("the batch", receipts.len(), BATCH_MAX, "receipts")?;
        let settle = async |receipt: String| {
            let ticket = self.shared.receipts.open((&self.name, 0), &receipt);
            let ticket = ticket.ok_or_else(|| Error::invalid("this is not a receipt of this queue"))?;
            Ok(self.gateway.settle(ticket, action.clone(), None).await.map(|()| json!({}))?)
        };
        api::results(join_all(receipts.into_iter().map(settle)).await, failed)
    }
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Peek {
    count: Option<u32>,
}

pub async fn peek(call: Call<Peek>, _: NoMembers) -> Result<Json<Bytes>> {
    call.shared.unsent.room_for(&call.key).await;
    let messages = call.client().peek(&call.name, call.parameters.count.unwrap_or(10)).await?;
    Ok(call.messages(messages.iter().map(views::message).collect()))
}

pub async fn pop(call: Call, Object(mut body): Object) -> Result<Json<Bytes>> {
    let (max, wait) = (take(&mut body, "max")?.unwrap_or(1), take_span(&mut body, "wait")?.unwrap_or_default());
    let receive =
        Receive { max, wait, lease: take_span(&mut body, "lease")?.unwrap_or_default(), terms: Terms::default() };
    check_used(&body)?;
    Error::check_size("the pop", max as usize, POP_MAX, "messages")?;
    checked(limits::check_span("the wait", micros(wait), 0, WAIT_MAX))?;
    call.shared.unsent.room_for(&call.key).await;
    let received = tokio::select! {
        biased;
        () = call.shared.stopping() => return Err(Error::new(Code::Unavailable, "the node is stopping; ask another")),
        received = call.gateway.receive(&call.name, receive) => received?,
    };
    let with_receipt = |Received { message, ticket }: Received| {
        let mut json = views::message(&message);
        json["receipt"] = call.shared.receipts.seal((&call.name, 0), ticket).into();
        json
    };
    Ok(call.messages(received.into_iter().map(with_receipt).collect()))
}

pub async fn ack(call: Call, Object(body): Object) -> Result<Json> {
    call.settle(body, Action::Ack).await
}

pub async fn nack(call: Call, Object(mut body): Object) -> Result<Json> {
    let (delay, error) =
        (take_span(&mut body, "delay")?.map(micros), take::<String>(&mut body, "error")?.unwrap_or_default());
    checked(limits::check_span("the delay", delay.unwrap_or(0), 0, limits::DELAY_MAX))?;
    call.settle(body, Action::nack(delay, &error)).await
}

pub async fn renew(call: Call, Object(mut body): Object) -> Result<Json> {
    let lease =
        micros(take_span(&mut body, "lease")?.ok_or_else(|| Error::invalid("give the new `lease`, such as \"30s\""))?);
    checked(limits::check_lease(lease))?;
    call.settle(body, Action::Renew(lease)).await
}
