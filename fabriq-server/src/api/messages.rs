//! The routes that push, look at, pop and settle messages.

use bytes::Bytes;
use fabriq_broker::{Receive, Received};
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
    api::{self, Json, NoMembers, Object, check_used, take},
    error::{Error, Result},
};
use futures_util::future::join_all;
use serde_json::{Map, Value, json};

use super::call::Call;
use crate::settings::take_span;
use crate::{fields::Fields, views};

const BATCH_MAX: usize = 1000;
const POP_MAX: usize = 100;
const WAIT_MAX: Micros = 60 * SECOND;

fn checked(check: Result<(), Fault>) -> Result<()> {
    check.map_err(Error::invalid)
}

fn failed(_: usize, error: Error) -> Value {
    json!({ "error": error })
}

fn message(object: Map<String, Value>) -> Result<Fields> {
    Fields::new(object).map_err(|error| Error::invalid(format!("{error:#}")))
}

fn pushed(result: Result<MessageId, Failure>) -> Result<Value> {
    Ok(json!({ "id": result?.to_string() }))
}

pub async fn push(call: Call, Object(mut body): Object) -> Result<Json> {
    let Some(objects) = take::<Vec<Map<String, Value>>>(&mut body, "messages")? else {
        let message = message(body).map_err(|error| error.at("the message"))?;
        return Ok(pushed(call.session().push(&call.name, &[message.as_message()]).await.remove(0))?.into());
    };
    check_used(&body)?;
    Error::check_size("the batch", objects.len(), BATCH_MAX, "messages")?;
    let read = |(at, object)| {
        message(object).map_err(|error| error.at(format_args!("nothing was pushed, because of message {at}")))
    };
    let fields: Vec<Fields> = objects.into_iter().enumerate().map(read).collect::<Result<_>>()?;
    let messages: Vec<_> = fields.iter().map(Fields::as_message).collect();
    api::results(call.session().push(&call.name, &messages).await.into_iter().map(pushed).collect(), failed)
}

impl<P> Call<P> {
    /// An answer that may be large, and counts against its key until it is sent.
    pub fn counted(&self, answer: &Value) -> Json<Bytes> {
        Json(self.broker.unsent().counted(&self.key, answer.to_string().into()))
    }

    fn messages(&self, messages: Value) -> Json<Bytes> {
        self.counted(&json!({ "messages": messages }))
    }

    async fn settle(&self, mut body: Map<String, Value>, action: Action) -> Result<Json> {
        self.check(Scope::POP)?;
        let receipts: Vec<String> =
            take(&mut body, "receipts")?.ok_or_else(|| Error::invalid("give the `receipts` of a pop"))?;
        check_used(&body)?;
        Error::check_size("the batch", receipts.len(), BATCH_MAX, "receipts")?;
        let settle = async |receipt: String| {
            let ticket = self.broker.receipts().open((&self.name, 0), &receipt);
            let ticket = ticket.ok_or_else(|| Error::invalid("this is not a receipt of this queue"))?;
            Ok(self.session().settle(ticket, action.clone()).await.map(|()| json!({}))?)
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
    call.broker.unsent().room_for(&call.key).await;
    let messages = call.session().admin().peek(&call.name, call.parameters.count.unwrap_or(10)).await?;
    Ok(call.messages(messages.into_iter().map(|message| views::message(&message.into())).collect()))
}

pub async fn pop(call: Call, Object(mut body): Object) -> Result<Json<Bytes>> {
    let max = take(&mut body, "max")?.unwrap_or(1);
    let wait = take_span(&mut body, "wait")?.unwrap_or_default();
    let receive =
        Receive { max, wait, lease: take_span(&mut body, "lease")?.unwrap_or_default(), terms: Terms::default() };
    check_used(&body)?;
    Error::check_size("the pop", max as usize, POP_MAX, "messages")?;
    checked(limits::check_span("the wait", micros(wait), 0, WAIT_MAX))?;
    call.broker.unsent().room_for(&call.key).await;
    let received = call.session().receive(&call.name, receive, &call.client).await?;
    let with_receipt = |Received { message, ticket }: Received| {
        let mut json = views::message(&message.into());
        json["receipt"] = call.broker.receipts().seal((&call.name, 0), ticket).into();
        json
    };
    Ok(call.messages(received.into_iter().map(with_receipt).collect()))
}

pub async fn ack(call: Call, Object(body): Object) -> Result<Json> {
    call.settle(body, Action::Ack).await
}

pub async fn nack(call: Call, Object(mut body): Object) -> Result<Json> {
    let delay = take_span(&mut body, "delay")?.map(micros);
    let error = take::<String>(&mut body, "error")?.unwrap_or_default();
    checked(limits::check_span("the delay", delay.unwrap_or(0), 0, limits::DELAY_MAX))?;
    call.settle(body, Action::nack(delay, &error)).await
}

pub async fn renew(call: Call, Object(mut body): Object) -> Result<Json> {
    let lease =
        micros(take_span(&mut body, "lease")?.ok_or_else(|| Error::invalid("give the new `lease`, such as \"30s\""))?);
    checked(limits::check_lease(lease))?;
    call.settle(body, Action::Renew(lease)).await
}
