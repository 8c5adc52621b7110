//! The batch: how messages travel, and how they are stored.
//!
//! Messages follow each other with no padding. Numbers are little-endian.
//!
//! ```text
//! message    = u32 body length (top bit: has attributes), [u32 attributes length, attribute*], body
//! attribute  = u8 tag, u32 length, value
//! tags       = 1 key, 2 deduplication id, 3 delay (u64 µs), 4 priority (u8), 5 header (u16 name length, name, value),
//!              6 tenant
//! ```

use std::ops::Range;

use bytes::Bytes;

use crate::{
    GroupId, Micros,
    fault::Fault,
    limits::{self, check_size},
    ring,
};

const COUNT_MAX: usize = limits::BATCH_MESSAGES_MAX as usize;
const HAS_ATTRIBUTES: u32 = 1 << 31;
const KEY: u8 = 1;
const DEDUP_ID: u8 = 2;
const DELAY: u8 = 3;
const PRIORITY: u8 = 4;
const HEADER: u8 = 5;
const TENANT: u8 = 6;

/// A message with no body and no attributes. It keeps the place of a finished one in a shrunk batch.
pub const EMPTY_MESSAGE: &[u8] = &[0; 4];

/// The headers of W3C trace context.
pub const TRACE_HEADERS: [&str; 2] = ["traceparent", "tracestate"];

/// One message, borrowed from a batch or about to be added to one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MessageRef<'a> {
    pub body: &'a [u8],
    pub key: Option<&'a str>,
    pub dedup_id: Option<&'a str>,
    pub tenant: Option<&'a str>,
    pub delay: Option<Micros>,
    pub priority: u8,
    pub headers: Vec<(&'a str, &'a [u8])>,
}

impl<'a> MessageRef<'a> {
    /// Checks every limit on a message.
    pub fn check(&self) -> Result<(), Fault> {
        check_size("the message body", self.body.len(), limits::BODY_BYTES_MAX, "bytes")?;
        let names = self.headers.iter().map(|(name, _)| ("a header name", Some(*name)));
        let labels = [("the key", self.key), ("the deduplication id", self.dedup_id), ("the tenant", self.tenant)];
        for (what, label) in labels.into_iter().chain(names) {
            match label {
                Some("") => return Err(Fault::invalid(format!("{what} is empty"))),
                Some(label) => check_size(what, label.len(), limits::LABEL_BYTES_MAX, "bytes")?,
                None => {}
            }
        }
        check_size("the list of headers", self.headers.len(), limits::HEADERS_MAX, "headers")?;
        let header_bytes = self.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        check_size("the list of headers", header_bytes, limits::HEADER_BYTES_MAX, "bytes")?;
        limits::check_span("the delay", self.delay.unwrap_or(0), 0, limits::DELAY_MAX)
    }

    /// Takes over the trace context of its input, unless it has one of its own, or no room for it.
    pub fn continue_trace(&mut self, input: &Self) {
        let is_trace = |(name, _): &&(&str, &[u8])| TRACE_HEADERS.contains(name);
        let own = self.headers.len();
        if !self.headers.iter().any(|header| is_trace(&header)) {
            self.headers.extend(input.headers.iter().filter(is_trace));
        }
        if self.headers.len() > own && self.check().is_err() {
            self.headers.truncate(own);
        }
    }

    /// The shard that this message must go to, if its key or deduplication id ties it to one.
    pub fn shard(&self, shards: u16) -> Option<GroupId> {
        self.key.or(self.dedup_id).map(|label| ring::shard_of(ring::hash(label.as_bytes()), shards))
    }

    /// Appends the message, which must have passed [`Self::check`], to a batch's bytes.
    pub fn write(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.reserve(8 + self.body.len());
        out.extend_from_slice(&[0; 8]);
        let mut attribute = |tag: u8, pieces: &[&[u8]]| {
            out.push(tag);
            out.extend_from_slice(&(pieces.iter().map(|piece| piece.len()).sum::<usize>() as u32).to_le_bytes());
            pieces.iter().for_each(|piece| out.extend_from_slice(piece));
        };
        for (tag, label) in [(KEY, self.key), (DEDUP_ID, self.dedup_id), (TENANT, self.tenant)] {
            label.inspect(|label| attribute(tag, &[label.as_bytes()]));
        }
        if let Some(delay) = self.delay {
            attribute(DELAY, &[&delay.to_le_bytes()]);
        }
        if self.priority != 0 {
            attribute(PRIORITY, &[&[self.priority]]);
        }
        for (name, value) in &self.headers {
            attribute(HEADER, &[&(name.len() as u16).to_le_bytes(), name.as_bytes(), value]);
        }
        let attribute_bytes = (out.len() - start - 8) as u32;
        let mut length = self.body.len() as u32;
        if attribute_bytes == 0 {
            out.truncate(start + 4);
        } else {
            length |= HAS_ATTRIBUTES;
            out[start + 4..start + 8].copy_from_slice(&attribute_bytes.to_le_bytes());
        }
        out[start..start + 4].copy_from_slice(&length.to_le_bytes());
        out.extend_from_slice(self.body);
    }

    /// Takes one message off the front of `rest`.
    pub(crate) fn read(rest: &mut &'a [u8]) -> Option<Self> {
        let (mut attributes, body) = split_message(rest)?;
        let mut message = MessageRef { body, ..Self::default() };
        while let Some(&tag) = attributes.split_off_first() {
            let length = take_u32(&mut attributes)?;
            let value = attributes.split_off(..length as usize)?;
            match tag {
                KEY => message.key = Some(str::from_utf8(value).ok()?),
                DEDUP_ID => message.dedup_id = Some(str::from_utf8(value).ok()?),
                TENANT => message.tenant = Some(str::from_utf8(value).ok()?),
                DELAY => message.delay = Some(u64::from_le_bytes(value.try_into().ok()?)),
                PRIORITY => message.priority = u8::from_le_bytes(value.try_into().ok()?),
                HEADER => {
                    let (length, header) = value.split_first_chunk()?;
                    let (name, value) = header.split_at_checked(u16::from_le_bytes(*length).into())?;
                    message.headers.push((str::from_utf8(name).ok()?, value));
                }
                _ => return None,
            }
        }
        Some(message)
    }
}

fn take_u32(rest: &mut &[u8]) -> Option<u32> {
    Some(u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?))
}

/// Takes one message off the front of `rest`, as its attributes and its body.
fn split_message<'a>(rest: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let length = take_u32(rest)?;
    let attribute_bytes = if length & HAS_ATTRIBUTES == 0 { 0 } else { take_u32(rest)? };
    Some((rest.split_off(..attribute_bytes as usize)?, rest.split_off(..(length & !HAS_ATTRIBUTES) as usize)?))
}

/// The key in a message's attributes, if it is the only one. That is so common that it has short cuts.
fn sole_key(attributes: &[u8]) -> Option<&[u8]> {
    let (&[KEY, ref length @ ..], key) = attributes.split_first_chunk::<5>()? else { return None };
    (*length == (key.len() as u32).to_le_bytes()).then_some(key)
}

/// Checks a message that has attributes. Returns its key, unless it has none or more that bears on its place in a queue.
fn check_message<'a>(mut message: &'a [u8], attributes: &'a [u8], body: &[u8]) -> Result<Option<&'a [u8]>, Fault> {
    if let Some(key) = sole_key(attributes)
        && (1..=limits::LABEL_BYTES_MAX).contains(&key.len())
        && key.is_ascii()
        && body.len() <= limits::BODY_BYTES_MAX
    {
        return Ok(Some(key));
    }
    let message = MessageRef::read(&mut message).ok_or_else(malformed)?;
    message.check()?;
    let has_more = message.dedup_id.is_some() || message.delay.is_some() || message.priority > 0;
    Ok(message.key.filter(|_| !has_more).map(str::as_bytes))
}

fn malformed() -> Fault {
    Fault::invalid("the batch of messages is malformed")
}

/// Well-formed messages, with the place of each.
#[derive(Debug, Clone, Default)]
pub struct Batch {
    bytes: Bytes,
    ends: Vec<u32>,
    key_hashes: Vec<u64>,
    has_attributes: bool,
    longest: u32,
}

impl Batch {
    /// Checks the layout and every limit.
    pub fn parse(bytes: Bytes) -> Result<Self, Fault> {
        let mut rest = &bytes[..];
        let mut ends = Vec::new();
        let mut key_hashes = Vec::new();
        let mut has_attributes = false;
        let mut longest = 0;
        while !rest.is_empty() {
            let message = rest;
            let (attributes, body) = split_message(&mut rest).ok_or_else(malformed)?;
            longest = longest.max((message.len() - rest.len()) as u32);
            if !attributes.is_empty() || body.len() > limits::BODY_BYTES_MAX {
                has_attributes = true;
                key_hashes.extend(check_message(message, attributes, body)?.map(ring::hash));
                ends.push((bytes.len() - rest.len()) as u32);
            } else {
                // Where the next ones are as long, their places are known without waiting for memory each time.
                let size = message.len() - rest.len();
                let start = bytes.len() - message.len();
                let alike = message.chunks_exact(size).take(COUNT_MAX + 1).take_while(|next| next[..4] == message[..4]);
                let count = if size == 4 + body.len() { alike.count() } else { 1 };
                ends.extend((1..=count).map(|number| (start + number * size) as u32));
                rest = &message[count * size..];
            }
            check_size("the batch", ends.len().min(COUNT_MAX + 1), COUNT_MAX, "messages")?;
        }
        Ok(Self { bytes, ends, key_hashes, has_attributes, longest })
    }

    pub fn count(&self) -> u32 {
        self.ends.len() as u32
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Whether any message is more than a body.
    pub fn has_attributes(&self) -> bool {
        self.has_attributes
    }

    /// The hash of each message's key, if all have one and none has a deduplication id, a delay or a priority.
    pub fn key_hashes(&self) -> Option<&[u64]> {
        (self.has_attributes && self.key_hashes.len() == self.ends.len()).then_some(&self.key_hashes)
    }

    /// The shard that a message must go to, if anything ties it to one.
    pub fn shard(&self, index: u32, shards: u16) -> Option<GroupId> {
        match self.key_hashes() {
            Some(hashes) => Some(ring::shard_of(hashes[index as usize], shards)),
            None => self.message(index).shard(shards),
        }
    }

    /// The encoded size of the longest message.
    pub fn longest(&self) -> usize {
        self.longest as usize
    }

    /// Where these messages are in [`Self::bytes`].
    pub fn span(&self, messages: Range<u32>) -> Range<usize> {
        let start_of = |index: u32| index.checked_sub(1).map_or(0, |before| self.ends[before as usize] as usize);
        start_of(messages.start)..start_of(messages.end)
    }

    /// The encoded form of these messages, which is a batch too.
    pub fn slice(&self, messages: Range<u32>) -> &[u8] {
        &self.bytes[self.span(messages)]
    }

    pub fn message(&self, index: u32) -> MessageRef<'_> {
        MessageRef::read(&mut self.slice(index..index + 1)).expect("checked by parse")
    }

    /// Cheaper than the whole [message](Self::message).
    pub fn key(&self, index: u32) -> Option<&[u8]> {
        let (attributes, _) = split_message(&mut self.slice(index..index + 1)).expect("checked by parse");
        sole_key(attributes).or_else(|| self.message(index).key.map(str::as_bytes))
    }

    pub fn body(&self, index: u32) -> &[u8] {
        split_message(&mut self.slice(index..index + 1)).expect("checked by parse").1
    }
}
