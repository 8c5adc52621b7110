//! The stored messages of a reply, parsed once and shared.

use std::{cmp::Reverse, fmt, sync::Arc};

use crate::{
    GroupId, Micros,
    batch::{Batch, MessageRef},
    fault::{Code, Fault},
    reply::{Messages, Span},
};

/// Where a message was first stored. The entry and the offset rise with each message of a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId {
    pub shard: GroupId,
    pub entry: u64,
    pub offset: u32,
}

impl fmt::Display for MessageId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}-{}-{}", self.shard, self.entry, self.offset)
    }
}

pub struct Page {
    shard: GroupId,
    /// Each span, with the position of its first message.
    spans: Vec<(u32, Span)>,
    batch: Batch,
}

impl Page {
    pub fn new(shard: GroupId, messages: Messages) -> Result<Arc<Self>, Fault> {
        let batch = Batch::parse(messages.batch)?;
        let mut end = 0u32;
        let place = |span: Span| {
            let start = end;
            end = end.saturating_add(span.count);
            (start, span)
        };
        let spans = messages.spans.into_iter().map(place).collect();
        if end != batch.count() {
            return Err(Fault::new(Code::UNEXPECTED, "the node's reply miscounts its messages"));
        }
        Ok(Arc::new(Self { shard, spans, batch }))
    }

    pub fn batch(&self) -> &Batch {
        &self.batch
    }

    /// The position must be below the batch's count.
    pub fn message(self: &Arc<Self>, position: u32) -> PagedMessage {
        PagedMessage { page: self.clone(), position }
    }

    pub fn messages(self: Arc<Self>) -> impl Iterator<Item = PagedMessage> {
        (0..self.batch.count()).map(move |position| self.message(position))
    }
}

/// One message of a page. Cloning it copies no bytes.
#[derive(Clone)]
pub struct PagedMessage {
    page: Arc<Page>,
    position: u32,
}

impl PagedMessage {
    pub fn page(&self) -> &Page {
        &self.page
    }

    pub fn position(&self) -> u32 {
        self.position
    }

    /// Its span, and how many messages come before it there.
    fn place(&self) -> (&Span, u32) {
        let (start, span) = &self.page.spans[self.page.spans.partition_point(|(start, _)| *start <= self.position) - 1];
        (span, self.position - start)
    }

    /// What the shard knows of it and its neighbours.
    pub fn span(&self) -> &Span {
        self.place().0
    }

    pub fn id(&self) -> MessageId {
        let (span, before) = self.place();
        MessageId { shard: self.page.shard, entry: span.entry, offset: span.offset.wrapping_add(before) }
    }

    /// Its number among the messages with its priority in its queue.
    pub fn sequence(&self) -> u64 {
        let (span, before) = self.place();
        span.sequence + u64::from(before)
    }

    /// Cheaper than [`Self::content`].
    pub fn body(&self) -> &[u8] {
        self.page.batch.body(self.position)
    }

    pub fn content(&self) -> MessageRef<'_> {
        self.page.batch.message(self.position)
    }

    /// The value of the first header with this name.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.content().headers.into_iter().find(|(found, _)| *found == name).map(|(_, value)| value)
    }

    /// Sorts the highest priority first, and then the oldest.
    pub fn precedence(&self) -> (Reverse<u8>, Micros, MessageId) {
        (Reverse(self.content().priority), self.span().stored_at, self.id())
    }
}
