//! The stored messages of a reply, parsed once and shared.

use std::{cmp::Reverse, fmt, str::FromStr, sync::Arc};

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

impl MessageId {
    /// As a UUID, which some clients insist on. `cluster` only sets it apart from the ids of other clusters, and
    /// [`copy`](Span::copy) from its other copies.
    pub fn to_uuid(self, cluster: u32, copy: u16) -> String {
        let Self { shard, entry, offset } = self;
        let cluster = cluster ^ u32::from(copy.saturating_sub(1));
        format!("{cluster:08x}-{shard:04x}-4{offset:03x}-8{:03x}-{:012x}", entry >> 48, entry & ((1 << 48) - 1))
    }

    fn parse(text: &str) -> Option<Self> {
        let hex = |digits: &str, length| u64::from_str_radix(digits, 16).ok().filter(|_| digits.len() == length);
        match *text.split('-').collect::<Vec<_>>() {
            [shard, entry, offset] => {
                Some(Self { shard: shard.parse().ok()?, entry: entry.parse().ok()?, offset: offset.parse().ok()? })
            }
            [cluster, shard, offset, high, low] if hex(cluster, 8).is_some() => Some(Self {
                shard: hex(shard, 4)? as GroupId,
                entry: hex(high.strip_prefix('8')?, 3)? << 48 | hex(low, 12)?,
                offset: hex(offset.strip_prefix('4')?, 3)? as u32,
            }),
            _ => None,
        }
    }
}

impl FromStr for MessageId {
    type Err = Fault;

    /// Reads either form.
    fn from_str(text: &str) -> Result<Self, Fault> {
        let invalid = || Fault::invalid(format!("{:?} is not a message's id, such as 7-1042-0", format!("{text:.60}")));
        Self::parse(text.trim()).ok_or_else(invalid)
    }
}

pub struct Page {
    shard: GroupId,
    /// Each span, with the position of its first message.
    spans: Vec<(u32, Span)>,
    batch: Batch,
    has_corrections: bool,
}

impl Page {
    pub fn new(shard: GroupId, messages: Messages) -> Result<Arc<Self>, Fault> {
        let batch = Batch::parse(messages.batch)?;
        let has_corrections = messages.spans.iter().any(|span| span.correction.is_some());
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
        Ok(Arc::new(Self { shard, spans, batch, has_corrections }))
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

    fn correction(&self) -> Option<&[u8]> {
        self.page.has_corrections.then(|| self.span().correction.as_deref()).flatten()
    }

    /// Cheaper than [`Self::content`].
    pub fn body(&self) -> &[u8] {
        self.correction().unwrap_or_else(|| self.page.batch.body(self.position))
    }

    pub fn content(&self) -> MessageRef<'_> {
        let stored = self.page.batch.message(self.position);
        MessageRef { body: self.correction().unwrap_or(stored.body), ..stored }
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

#[test]
fn an_id_is_read_in_both_of_its_forms() {
    let id = MessageId { shard: 31, entry: 1_798_270_305_913_668, offset: 4095 };
    for text in [id.to_string(), id.to_uuid(7, 1), format!(" {} ", id.to_uuid(u32::MAX, 2).to_uppercase())] {
        assert_eq!(text.parse(), Ok(id));
    }
    for text in ["", "1-2", "1-2-x", "70000-1-1", "123e4567-e89b-12d3-a456-426614174000"] {
        assert!(text.parse::<MessageId>().is_err(), "{text}");
    }
}
