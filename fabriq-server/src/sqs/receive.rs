//! ReceiveMessage.

use std::{borrow::Cow, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use fabriq_broker::{Receive, Received};
use fabriq_protocol::{
    MILLISECOND, Micros, SECOND,
    batch::MessageRef,
    limits,
    request::{Action, Terms},
    ring,
};
use futures_util::future::join_all;
use serde_json::{Map, Value};

use super::{
    attributes::{Queue, VISIBILITY_MAX, WAIT_MAX},
    call::{Call, now},
    content::{self, Attribute, TRACE_HEADER},
    error::{self, Result},
    params::fields,
    send::sequence_number,
};

/// A poll is held this long past its wait for an election to end, and then fails.
const HOLD_FOR: Duration = Duration::from_secs(5);
const ATTEMPT_VALID_FOR: Micros = 300 * SECOND;

impl Call<'_> {
    pub async fn receive_message(&self) -> Result<Value> {
        let queue = self.queue().await?;
        let params = self.params;
        let seconds = |seconds: u32| Duration::from_secs(seconds.into());
        let wait = seconds(
            params
                .number("WaitTimeSeconds", 0..=WAIT_MAX)?
                .unwrap_or_else(|| queue.number("ReceiveMessageWaitTimeSeconds")),
        );
        let visibility = params.number("VisibilityTimeout", 0..=VISIBILITY_MAX)?.map_or(queue.visibility(), seconds);
        let attempt = if queue.is_fifo() { params.token("ReceiveRequestAttemptId")? } else { None };
        let tag = attempt.map_or(0, |id| ring::hash(id.as_bytes()));
        let terms = Terms { with_successors: queue.is_fifo(), prefetch: false, tag };
        let max = params.number("MaxNumberOfMessages", 1..=10)?.unwrap_or(1);
        let lease = visibility.max(Duration::from_micros(limits::LEASE_MIN));
        let system = [params.texts("AttributeNames")?, params.texts("MessageSystemAttributeNames")?].concat();
        let filters = params.texts("MessageAttributeNames")?;

        let received = tokio::select! {
            biased;
            polled = self.poll(&queue, Receive { max, wait, lease, terms, holder: None }, visibility) => polled?,
            () = tokio::time::sleep(wait + HOLD_FOR) => {
                return Err(error::UNAVAILABLE.with("Some shard did not answer, so the queue may have messages."));
            }
        };
        Ok(fields([("Messages", received.iter().map(|one| self.render(&queue, one, &system, &filters)).collect())]))
    }

    async fn poll(&self, queue: &Queue, receive: Receive, visibility: Duration) -> Result<Vec<Received>> {
        let session = self.cluster.session();
        self.cluster.broker.unsent().room_for(self.cluster.key).await;
        if receive.terms.tag != 0 {
            let mut again = session.find_leases(&queue.name, receive.terms.tag).await?;
            again.retain(|one| one.ticket.granted_at + ATTEMPT_VALID_FOR > now());
            again.truncate(10);
            if !again.is_empty() && self.hide(&again, visibility).await {
                return Ok(again);
            }
        }
        let received = session.receive(&queue.name, receive, &self.client).await?;
        if visibility.is_zero() {
            // Where this fails, the lease ends in a moment anyway.
            self.hide(&received, visibility).await;
        }
        Ok(received)
    }

    /// Returns whether all were still held.
    async fn hide(&self, received: &[Received], visibility: Duration) -> bool {
        let hide =
            |one: &Received| self.cluster.session().settle(one.ticket, Action::Hide(visibility.as_micros() as u64));
        join_all(received.iter().map(hide)).await.iter().all(Result::is_ok)
    }

    fn render(&self, queue: &Queue, received: &Received, system: &[&str], filters: &[&str]) -> Value {
        let message = &received.message;
        let body =
            content::as_text(message.body()).map_or_else(|| BASE64_STANDARD.encode(message.body()).into(), Cow::from);
        let mut attributes = if filters.is_empty() { Vec::new() } else { Attribute::of(message) };
        attributes.retain(|attribute| filters.iter().any(|filter| attribute.matches(filter)));
        // Unasked, since the body would otherwise pass for the one that was pushed.
        if let Cow::Owned(_) = body {
            let encoding = Attribute::string("fabriq.encoding", "base64");
            attributes.retain(|attribute| attribute.name != encoding.name);
            attributes.push(encoding);
        }
        let digest = content::md5(body.as_bytes());
        fields([
            ("MessageId", self.cluster.uuid(message.id(), message.span().copy).into()),
            (
                "ReceiptHandle",
                self.cluster.broker.receipts().seal((&queue.name, queue.created_at), received.ticket).into(),
            ),
            ("MD5OfBody", digest.into()),
            ("Body", body.into()),
            (
                "Attributes",
                if system.is_empty() { Value::Null } else { self.system_attributes(queue, received, system).into() },
            ),
            ("MD5OfMessageAttributes", content::digest(&attributes).into()),
            ("MessageAttributes", attributes.iter().map(|attribute| (attribute.name, attribute.to_json())).collect()),
        ])
    }

    fn system_attributes(&self, queue: &Queue, received: &Received, names: &[&str]) -> Map<String, Value> {
        let message = &received.message;
        let MessageRef { key, tenant, dedup_id, .. } = message.content();
        let span = message.span();
        let origin = span.origin.as_deref();
        let is_fifo = queue.is_fifo();
        let milliseconds = |time: Micros| Some((time / MILLISECOND).to_string());
        // A FIFO dead letter counts as sent anew, under its message id.
        let dedup_id = || {
            dedup_id
                .filter(|_| origin.is_none())
                .map_or_else(|| self.cluster.uuid(message.id(), span.copy), str::to_owned)
        };
        let all = [
            ("SenderId", Some(self.options.sqs_account.clone())),
            ("SentTimestamp", milliseconds(origin.filter(|_| is_fifo).map_or(span.stored_at, |origin| origin.died_at))),
            (
                "ApproximateReceiveCount",
                Some(span.attempt.saturating_add(origin.map_or(0, |origin| origin.attempts)).to_string()),
            ),
            ("ApproximateFirstReceiveTimestamp", milliseconds(span.first_leased_at)),
            ("SequenceNumber", is_fifo.then(|| sequence_number(message.id()))),
            ("MessageGroupId", key.or(tenant).map(str::to_owned)),
            ("MessageDeduplicationId", is_fifo.then(dedup_id)),
            ("AWSTraceHeader", message.header(TRACE_HEADER).and_then(content::as_text).map(str::to_owned)),
            ("DeadLetterQueueSourceArn", origin.map(|origin| self.options.arn(&origin.queue))),
        ];
        let wanted = all.into_iter().filter(|(name, _)| names.contains(name) || names.contains(&"All"));
        wanted.filter_map(|(name, value)| Some((name.to_owned(), value?.into()))).collect()
    }
}
