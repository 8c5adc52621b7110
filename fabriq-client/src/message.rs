//! Messages, before and after they are stored.

use std::{
    fmt,
    str::FromStr,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use fabriq_protocol::{
    batch::MessageRef,
    fault::Fault,
    page::{self, PagedMessage},
};

use crate::{Error, micros, time_of};

/// A message to push. Anything that is bytes or text converts into one with that body.
///
/// ```
/// # use {fabriq_client::Message, std::time::Duration};
/// let message = Message::new("ship").key("order-17").delay(Duration::from_secs(5)).header("region", "eu");
/// ```
#[derive(Debug, Clone, Default)]
pub struct Message {
    body: Bytes,
    key: Option<String>,
    dedup_id: Option<String>,
    tenant: Option<String>,
    delay: Option<Duration>,
    priority: u8,
    headers: Vec<(String, Vec<u8>)>,
}

impl Message {
    /// A message with this body, of up to 1 MiB.
    pub fn new(body: impl Into<Message>) -> Self {
        body.into()
    }

    /// Messages with one key are delivered in the order they were stored, one at a time.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Within the queue's window, a later message with this id and the same key is confirmed but not stored.
    pub fn dedup_id(mut self, id: impl Into<String>) -> Self {
        self.dedup_id = Some(id.into());
        self
    }

    /// Tenants share a queue fairly: one with a backlog takes turns with the other such, behind everyone else. A key
    /// or a priority takes precedence.
    pub fn tenant(mut self, tenant: impl Into<String>) -> Self {
        self.tenant = Some(tenant.into());
        self
    }

    /// Holds the message back for up to a year, in place of the queue's own delay.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.delay = Some(delay);
        self
    }

    /// Holds the message back until this time, by this machine's clock. One in the past is no delay.
    pub fn at(self, time: SystemTime) -> Self {
        self.delay(time.duration_since(SystemTime::now()).unwrap_or_default())
    }

    /// Among a node's ready messages, a higher priority goes first. The default is 0.
    pub fn priority(mut self, priority: u8) -> Self {
        self.priority = priority;
        self
    }

    /// Adds a header. Subscriptions can filter on these.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// The message as the protocol has it, if it is within the limits.
    pub(crate) fn checked(&self) -> Result<MessageRef<'_>, Fault> {
        let message = MessageRef {
            body: &self.body,
            key: self.key.as_deref(),
            dedup_id: self.dedup_id.as_deref(),
            tenant: self.tenant.as_deref(),
            delay: self.delay.map(micros),
            priority: self.priority,
            headers: self.headers.iter().map(|(name, value)| (name.as_str(), value.as_slice())).collect(),
        };
        message.check()?;
        Ok(message)
    }
}

macro_rules! bodies {
    ($($body:ty => $convert:expr),+) => {
        $(impl From<$body> for Message {
            fn from(body: $body) -> Self {
                Self { body: $convert(body), ..Self::default() }
            }
        })+
    };
}

fn copy(body: impl AsRef<[u8]>) -> Bytes {
    Bytes::copy_from_slice(body.as_ref())
}

bodies!(Bytes => Bytes::from, Vec<u8> => Bytes::from, String => Bytes::from, &[u8] => copy, &str => copy, &String => copy);

impl<const N: usize> From<&[u8; N]> for Message {
    fn from(body: &[u8; N]) -> Self {
        copy(body).into()
    }
}

/// Names a message for good, within its cluster. It stays the same in every queue of a topic, through retries, and in
/// and out of a dead-letter queue, so an outside effect can use it to happen once.
///
/// A push to a retained topic gives the [record's id](crate::Record::id), and its copy in a queue has an id of its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId(pub(crate) page::MessageId);

impl fmt::Display for MessageId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl FromStr for MessageId {
    type Err = Error;

    /// Reads an id as it is displayed, or as the UUID that other protocols show for it.
    fn from_str(text: &str) -> Result<Self, Error> {
        Ok(Self(text.parse()?))
    }
}

impl fmt::Debug for MessageId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// Where a dead letter came from, and why.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin {
    /// The queue that gave up on it.
    pub queue: String,
    /// How often that queue delivered it.
    pub attempts: u32,
    /// The reason given with the last nack, or what else ended its time there.
    pub error: String,
}

/// A message as a queue holds it. Cloning it copies no bytes.
#[derive(Clone)]
pub struct StoredMessage(pub(crate) PagedMessage);

#[doc(hidden)]
impl From<PagedMessage> for StoredMessage {
    fn from(message: PagedMessage) -> Self {
        Self(message)
    }
}

impl StoredMessage {
    pub(crate) fn is_on_trial(&self) -> bool {
        self.0.span().on_trial
    }

    /// The message, and the bytes that it lies in.
    pub(crate) fn source(&self) -> (&Bytes, MessageRef<'_>) {
        (self.0.page().batch().bytes(), self.0.content())
    }

    /// The last [part](crate::Delivery::push_part) that earlier deliveries pushed, or 0.
    pub fn progress(&self) -> u64 {
        self.0.span().progress
    }

    /// The id that its push returned.
    pub fn id(&self) -> MessageId {
        MessageId(self.0.id())
    }

    /// The bytes that were pushed.
    pub fn body(&self) -> &[u8] {
        self.0.body()
    }

    /// Its [ordering key](Message::key).
    pub fn key(&self) -> Option<&str> {
        self.0.content().key
    }

    /// Its [deduplication id](Message::dedup_id).
    pub fn dedup_id(&self) -> Option<&str> {
        self.0.content().dedup_id
    }

    /// Its [tenant](Message::tenant).
    pub fn tenant(&self) -> Option<&str> {
        self.0.content().tenant
    }

    /// Its [priority](Message::priority).
    pub fn priority(&self) -> u8 {
        self.0.content().priority
    }

    /// Its headers, in the order they were added.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.content().headers.into_iter()
    }

    /// The value of the first header with this name.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.0.header(name)
    }

    /// How often this queue has delivered it: 1 on a first delivery, and 0 in a peek before that.
    pub fn attempt(&self) -> u32 {
        self.0.span().attempt
    }

    /// When it was stored, by the cluster's clock.
    pub fn stored_at(&self) -> SystemTime {
        time_of(self.0.span().stored_at)
    }

    /// For a dead letter, where it came from and why.
    pub fn origin(&self) -> Option<Origin> {
        let origin = self.0.span().origin.as_deref()?;
        Some(Origin { queue: origin.queue.clone(), attempts: origin.attempts, error: origin.error.clone() })
    }
}

impl fmt::Debug for StoredMessage {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut message = formatter.debug_struct("StoredMessage");
        message.field("id", &self.id()).field("attempt", &self.attempt()).field("body_bytes", &self.body().len());
        message.finish_non_exhaustive()
    }
}
