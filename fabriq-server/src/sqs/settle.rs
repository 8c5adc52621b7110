//! The actions on receipt handles.

use fabriq_broker::Ticket;
use fabriq_calls::Failure;
use fabriq_protocol::{SECOND, fault::Code, request::Action};
use futures_util::future::join_all;
use serde_json::Value;

use super::{
    attributes::{Queue, VISIBILITY_MAX},
    call::{Call, now},
    error::{self, Error, Result, shown},
    params::{Params, batch_reply, missing},
};

fn stale(handle: &str, reason: &str) -> Error {
    error::BAD_VALUE.with(format!("Value {handle} for parameter ReceiptHandle is invalid. Reason: {reason}."))
}

fn is_gone(failure: &Failure) -> bool {
    failure.is(Code::LEASE_LOST) || failure.is(Code::NOT_FOUND)
}

impl Call<'_> {
    /// A standard queue's handle works until the message is received again, and a FIFO queue's until its time is up.
    async fn settle(&self, queue: &Queue, ticket: Ticket, action: Action) -> Result<(), Failure> {
        if queue.is_fifo() {
            return self.cluster.session().settle(ticket, action).await;
        }
        self.cluster.session().settle_late(ticket, action, &queue.name, self.cluster.as_root().session()).await
    }

    fn ticket<'a>(&self, queue: &Queue, params: Params<'a>) -> Result<(&'a str, Ticket)> {
        let handle = params.required("ReceiptHandle")?;
        let invalid = || {
            error::BAD_HANDLE
                .with(format!("The input receipt handle \"{}\" is not a valid receipt handle.", shown(handle)))
        };
        Ok((handle, self.cluster.broker.receipts().open((&queue.name, queue.created_at), handle).ok_or_else(invalid)?))
    }

    async fn delete(&self, queue: &Queue, params: Params<'_>) -> Result<Value> {
        let (handle, ticket) = self.ticket(queue, params)?;
        match self.settle(queue, ticket, Action::Ack).await {
            Err(error) if error.is(Code::LEASE_LOST) && queue.is_fifo() && queue.purged_at < ticket.granted_at => {
                Err(stale(handle, "The receipt handle has expired"))
            }
            Err(error) if !is_gone(&error) => Err(error.into()),
            _ => Ok(Value::Null),
        }
    }

    async fn change_visibility(&self, queue: &Queue, params: Params<'_>) -> Result<Value> {
        let seconds =
            params.number("VisibilityTimeout", 0..=VISIBILITY_MAX)?.ok_or_else(|| missing("VisibilityTimeout"))?;
        let (handle, ticket) = self.ticket(queue, params)?;
        let spent = now().saturating_sub(ticket.granted_at) / SECOND;
        error::BAD_VALUE.unless(spent + u64::from(seconds) <= VISIBILITY_MAX.into(), || {
            format!("Value {seconds} for parameter VisibilityTimeout is invalid. Reason: Total VisibilityTimeout for the message is beyond the limit [{VISIBILITY_MAX} seconds].")
        })?;
        match self.settle(queue, ticket, Action::Hide(u64::from(seconds) * SECOND)).await {
            Err(error) if is_gone(&error) => {
                Err(stale(handle, "Message does not exist or is not available for visibility timeout change"))
            }
            changed => Ok(changed.map(|()| Value::Null)?),
        }
    }

    pub async fn delete_message(&self) -> Result<Value> {
        self.delete(&*self.queue().await?, self.params).await
    }

    pub async fn change_message_visibility(&self) -> Result<Value> {
        self.change_visibility(&*self.queue().await?, self.params).await
    }

    pub async fn delete_message_batch(&self) -> Result<Value> {
        let queue = self.queue().await?;
        let entries = self.params.entries()?;
        Ok(batch_reply(&entries, join_all(entries.iter().map(|entry| self.delete(&queue, *entry))).await))
    }

    pub async fn change_message_visibility_batch(&self) -> Result<Value> {
        let queue = self.queue().await?;
        let entries = self.params.entries()?;
        Ok(batch_reply(&entries, join_all(entries.iter().map(|entry| self.change_visibility(&queue, *entry))).await))
    }
}
