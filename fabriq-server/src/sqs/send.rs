//! SendMessage and SendMessageBatch.

use std::borrow::Cow;

use fabriq_protocol::{SECOND, batch::MessageRef, page::MessageId};
use serde_json::Value;

use super::{
    attributes::{DELAY_MAX, MESSAGE_BYTES_MAX, Queue},
    call::Call,
    content::{self, Attribute, TRACE_HEADER, TYPES_HEADER},
    error::{self, Result},
    params::{Params, batch_reply, fields, missing},
    signature::sha256,
};

const TRACE_BYTES_MAX: usize = 1024;

/// A message that SQS would take.
struct Outgoing<'a> {
    body: &'a str,
    group: Option<&'a str>,
    dedup_id: Option<Cow<'a, str>>,
    delay: Option<u32>,
    attributes: Vec<Attribute<'a>>,
    types: String,
    trace: Vec<Attribute<'a>>,
    /// Of the attributes as they were sent.
    digest: Option<String>,
}

/// A FIFO message needs a group and a deduplication id. A fault here fails a whole batch.
fn check_fifo_ids(queue: &Queue, params: Params) -> Result<()> {
    let group = params.text("MessageGroupId")?;
    let dedup_id = params.text("MessageDeduplicationId")?;
    if queue.is_fifo() {
        group.ok_or_else(|| missing("MessageGroupId"))?;
        error::BAD_VALUE.unless(dedup_id.is_some() || queue.noted("ContentBasedDeduplication") == "true", || {
            "The queue should either have ContentBasedDeduplication enabled or MessageDeduplicationId provided explicitly".into()
        })?;
    }
    Ok(())
}

fn size(params: Params) -> usize {
    let attributes = Attribute::read_all(params, "MessageAttributes").unwrap_or_default();
    params.text("MessageBody").ok().flatten().map_or(0, str::len)
        + attributes.iter().map(Attribute::bytes).sum::<usize>()
}

impl<'a> Outgoing<'a> {
    fn read(queue: &Queue, params: Params<'a>, bytes_max: usize) -> Result<Self> {
        let body = params.required("MessageBody")?;
        let mut attributes = Attribute::read_all(params, "MessageAttributes")?;
        error::BAD_VALUE
            .unless(body.len() + attributes.iter().map(Attribute::bytes).sum::<usize>() <= bytes_max, || {
                format!("One or more parameters are invalid. Reason: Message must be shorter than {bytes_max} bytes.")
            })?;
        if let Some(char) = body.chars().find(|char| !content::is_text_char(*char)) {
            return Err(error::BAD_CONTENTS
                .with(format!("Invalid binary character '#x{:X}' was found in the message body.", char as u32)));
        }
        let trace = Attribute::read_all(params, "MessageSystemAttributes")?;
        let is_trace = |one: &Attribute| {
            (one.name, one.data_type) == ("AWSTraceHeader", "String") && one.value.len() <= TRACE_BYTES_MAX
        };
        error::BAD_VALUE.unless(trace.iter().all(is_trace), || {
            format!("The only message system attribute is AWSTraceHeader, a String of up to {TRACE_BYTES_MAX} bytes.")
        })?;
        let group = params.token("MessageGroupId")?;
        let dedup_id = params.token("MessageDeduplicationId")?;
        let delay = params.number("DelaySeconds", 0..=DELAY_MAX)?;
        let (is_fitting, other) = if queue.is_fifo() {
            (delay.unwrap_or(0) == 0, "DelaySeconds")
        } else {
            (dedup_id.is_none(), "MessageDeduplicationId")
        };
        error::BAD_VALUE.unless(is_fitting, || {
            format!("The request includes the parameter {other}, which is not valid for this queue type.")
        })?;
        let dedup_id = dedup_id.map(Cow::from).or_else(|| queue.is_fifo().then(|| sha256(body.as_bytes()).into()));
        let digest = content::digest(&attributes);
        let types = content::types(&attributes);
        attributes.iter_mut().for_each(Attribute::trim);
        Ok(Self { body, group, dedup_id, delay: delay.filter(|_| !queue.is_fifo()), attributes, types, trace, digest })
    }

    /// `trace` is that of the request, which the message's own replaces.
    fn native<'b>(&'b self, is_fifo: bool, trace: Option<&'b str>) -> MessageRef<'b> {
        let trace = trace.map(str::as_bytes).filter(|trace| (1..=TRACE_BYTES_MAX).contains(&trace.len()));
        let trace = self.trace.first().map(|own| &*own.value).or(trace);
        let headers = (self.attributes.iter().map(|attribute| (attribute.name, &*attribute.value)))
            .chain(trace.map(|trace| (TRACE_HEADER, trace)))
            .chain((!self.types.is_empty()).then_some((TYPES_HEADER, self.types.as_bytes())));
        MessageRef {
            body: self.body.as_bytes(),
            key: self.group.filter(|_| is_fifo),
            tenant: self.group.filter(|_| !is_fifo),
            dedup_id: self.dedup_id.as_deref(),
            delay: self.delay.map(|seconds| u64::from(seconds) * SECOND),
            priority: 0,
            headers: headers.collect(),
        }
    }
}

/// Twenty digits, which rise within a group.
pub fn sequence_number(MessageId { entry, offset, .. }: MessageId) -> String {
    format!("1{:019}", entry << 12 | u64::from(offset))
}

impl Call<'_> {
    async fn send_all(&self, queue: &Queue, entries: &[Params<'_>]) -> Vec<Result<Value>> {
        let is_fifo = queue.is_fifo();
        let bytes_max = queue.number("MaximumMessageSize") as usize;
        let read: Vec<Result<Outgoing>> =
            entries.iter().map(|entry| Outgoing::read(queue, *entry, bytes_max)).collect();
        let messages: Vec<MessageRef> =
            read.iter().flatten().map(|message| message.native(is_fifo, self.trace)).collect();
        let ids = if is_fifo && queue.noted("DeduplicationScope") == "queue" {
            self.cluster.session().push_once_across_keys(&queue.name, &messages).await
        } else {
            self.cluster.session().push(&queue.name, &messages).await
        };
        let mut ids = ids.into_iter();
        let reply = |message: Result<Outgoing>| {
            let message = message?;
            let id = ids.next().expect("each message has a result")?;
            Ok(fields([
                ("MessageId", self.cluster.uuid(id, 0).into()),
                ("MD5OfMessageBody", content::md5(message.body.as_bytes()).into()),
                ("MD5OfMessageAttributes", message.digest.into()),
                ("MD5OfMessageSystemAttributes", content::digest(&message.trace).into()),
                ("SequenceNumber", is_fifo.then(|| sequence_number(id)).into()),
            ]))
        };
        read.into_iter().map(reply).collect()
    }

    pub async fn send_message(&self) -> Result<Value> {
        let queue = self.queue().await?;
        check_fifo_ids(&queue, self.params)?;
        self.send_all(&queue, &[self.params]).await.remove(0)
    }

    pub async fn send_message_batch(&self) -> Result<Value> {
        let queue = self.queue().await?;
        let entries = self.params.entries()?;
        let bytes: usize = entries.iter().copied().map(size).sum();
        error::BATCH_TOO_LONG.unless(bytes <= MESSAGE_BYTES_MAX, || {
            format!("Batch requests cannot be longer than {MESSAGE_BYTES_MAX} bytes. You have sent {bytes} bytes.")
        })?;
        let checked = entries.iter().try_for_each(|entry| check_fifo_ids(&queue, *entry));
        checked.map_err(|error| error::BAD_VALUE.with(error.message))?;
        let results = self.send_all(&queue, &entries).await;
        // An SDK retries a failed request, and not a failed entry.
        let is_down = |result: &Result<Value>| {
            result.as_ref().is_err_and(|error| [error::UNAVAILABLE, error::NO_QUEUE].contains(&error.kind))
        };
        if results.iter().all(is_down) { results[0].clone() } else { Ok(batch_reply(&entries, results)) }
    }
}
