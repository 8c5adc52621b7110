//! Changing messages without leasing them: one by its id, or all of a selection.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use fabriq_calls::Bulk;
use fabriq_protocol::{limits, search::Amendment};

use crate::{Client, Error, MessageFilter, MessageId, micros, micros_of};

/// The messages to delete, move or redrive. Leased ones are left alone, unless the filter asks for that state.
///
/// ```
/// # use fabriq_client::{MessageFilter, Selection};
/// let covered_by_the_fix = Selection::new(MessageFilter::new().error("timeout")).limit(100);
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Selection {
    selection: fabriq_calls::Selection,
    is_dry_run: bool,
}

#[doc(hidden)]
impl From<Selection> for fabriq_calls::Selection {
    fn from(selection: Selection) -> Self {
        selection.selection
    }
}

impl Selection {
    /// All that pass this filter.
    pub fn new(filter: MessageFilter) -> Self {
        Self { selection: fabriq_calls::Selection { filter: filter.0, ..Default::default() }, is_dry_run: false }
    }

    /// Only those with one of these ids. With no id, that is none.
    pub fn ids(mut self, ids: impl IntoIterator<Item = MessageId>) -> Self {
        self.selection.ids = Some(ids.into_iter().map(|id| id.0).collect());
        self
    }

    /// No more than so many, which need not be the oldest.
    pub fn limit(mut self, limit: u64) -> Self {
        self.selection.limit = Some(limit);
        self
    }

    /// Whether they are only counted.
    pub fn dry_run(self, is_dry_run: bool) -> Self {
        Self { is_dry_run, ..self }
    }
}

/// What became of a selection, or in a dry run, what would.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BulkCounts {
    /// How many were deleted, moved or redriven.
    pub changed: u64,
    /// How many were selected and not changed, since they were leased, had gone meanwhile, or had nowhere to go.
    pub skipped: u64,
}

impl Client {
    async fn amend(&self, queue: &str, id: MessageId, amendment: Amendment) -> Result<(), Error> {
        Ok(self.caller.amend_message(queue, id.0, amendment).await?)
    }

    /// Deletes a message in any state. Of this and a racing ack, exactly one succeeds.
    pub async fn delete_message(&self, queue: &str, id: MessageId) -> Result<(), Error> {
        self.amend(queue, id, Amendment::Delete).await
    }

    /// Ends a message's lease, which spends no attempt. Its holder's ack is refused from then on.
    pub async fn release_message(&self, queue: &str, id: MessageId) -> Result<(), Error> {
        self.amend(queue, id, Amendment::Release).await
    }

    /// Makes a message that is not leased ready after this delay, sooner or later than it would have been. It keeps its
    /// place in its key's order.
    pub async fn reschedule_message(&self, queue: &str, id: MessageId, delay: Duration) -> Result<(), Error> {
        self.amend(queue, id, Amendment::Reschedule { delay: micros(delay), at: 0 }).await
    }

    /// The same at a time, by the cluster's clock.
    pub async fn reschedule_message_at(&self, queue: &str, id: MessageId, time: SystemTime) -> Result<(), Error> {
        self.amend(queue, id, Amendment::Reschedule { delay: 0, at: micros_of(time) }).await
    }

    /// Gives a message that is not leased another body. It keeps its id, and all else.
    pub async fn edit_message(&self, queue: &str, id: MessageId, body: impl Into<Vec<u8>>) -> Result<(), Error> {
        let body = Bytes::from(body.into());
        limits::check_size("the message body", body.len(), limits::BODY_BYTES_MAX, "bytes")?;
        self.amend(queue, id, Amendment::Correct(body)).await
    }

    async fn bulk(
        &self,
        queue: &str,
        bulk: Bulk,
        selection: &Selection,
        progress: impl FnMut(u64),
    ) -> Result<BulkCounts, Error> {
        let counts =
            self.caller.amend_selection(queue, &selection.selection, &bulk, selection.is_dry_run, progress).await?;
        Ok(BulkCounts { changed: counts.changed, skipped: counts.skipped })
    }

    /// Deletes the selected messages. `progress` is told the count so far.
    pub async fn delete_messages(
        &self,
        queue: &str,
        selection: &Selection,
        progress: impl FnMut(u64),
    ) -> Result<BulkCounts, Error> {
        self.bulk(queue, Bulk::Delete, selection, progress).await
    }

    /// Moves them to the tail of another queue, with their attempts reset. They keep their ids, their origins and each
    /// key's order.
    pub async fn move_messages(
        &self,
        queue: &str,
        selection: &Selection,
        to: &str,
        progress: impl FnMut(u64),
    ) -> Result<BulkCounts, Error> {
        limits::check_name(to)?;
        self.bulk(queue, Bulk::Move(to.to_owned()), selection, progress).await
    }

    /// Moves each selected dead letter back to the queue that it came from. One whose origin is gone, or closed to this
    /// client's key, stays.
    pub async fn redrive_messages(
        &self,
        queue: &str,
        selection: &Selection,
        progress: impl FnMut(u64),
    ) -> Result<BulkCounts, Error> {
        self.bulk(queue, Bulk::Redrive, selection, progress).await
    }

    /// [Redrives](Self::redrive_messages) all the letters that are there and not leased, and returns how many moved.
    pub async fn redrive(&self, queue: &str, progress: impl FnMut(u64)) -> Result<u64, Error> {
        Ok(self.redrive_messages(queue, &Selection::default(), progress).await?.changed)
    }
}
