//! Finding a queue's messages in any state, without leasing them.

use std::{
    ops::Deref,
    time::{Duration, SystemTime},
};

use fabriq_calls::Sighted;
use fabriq_protocol::search::{self, Standing};

use crate::{Client, Error, MessageId, StoredMessage, micros, time_of};

/// What a message is waiting for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MessageState {
    /// A consumer.
    Ready,
    /// Its consumer's ack.
    Leased,
    /// The end of its delay or back-off.
    Delayed,
    /// An earlier message with its key.
    BehindKey,
}

const STATES: [(MessageState, search::MessageState); 4] = [
    (MessageState::Ready, search::MessageState::Ready),
    (MessageState::Leased, search::MessageState::Leased),
    (MessageState::Delayed, search::MessageState::Delayed),
    (MessageState::BehindKey, search::MessageState::BehindKey),
];

/// Which messages to take. A message passes if all that is named holds of it.
///
/// ```
/// # use {fabriq_client::MessageFilter, std::time::Duration};
/// let stuck = MessageFilter::new().header("region", "eu").older_than(Duration::from_secs(3600));
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct MessageFilter(pub(crate) search::Filter);

#[doc(hidden)]
impl From<MessageFilter> for search::Filter {
    fn from(filter: MessageFilter) -> Self {
        filter.0
    }
}

impl MessageFilter {
    /// Lets every message pass.
    pub fn new() -> Self {
        Self::default()
    }

    /// It is in this state.
    pub fn state(mut self, state: MessageState) -> Self {
        self.0.state = STATES.iter().find(|(known, _)| *known == state).map(|(_, state)| *state);
        self
    }

    /// It has this key.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.0.key = Some(key.into());
        self
    }

    /// It has this header with this value. Several may be named.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        self.0.headers.push((name.into(), value.into()));
        self
    }

    /// It is a dead letter whose error has this text in it, in any letter case.
    pub fn error(mut self, text: impl Into<String>) -> Self {
        self.0.error = Some(text.into());
        self
    }

    /// It is a dead letter with just this error, as an [`ErrorGroup`] has it.
    pub fn exact_error(mut self, error: impl Into<String>) -> Self {
        self.0.exact_error = Some(error.into());
        self
    }

    /// It is a dead letter from this queue.
    pub fn origin(mut self, queue: impl Into<String>) -> Self {
        self.0.origin = Some(queue.into());
        self
    }

    /// It was pushed at least this long ago.
    pub fn older_than(mut self, age: Duration) -> Self {
        self.0.older_than = Some(micros(age));
        self
    }

    /// It was pushed less than this long ago.
    pub fn newer_than(mut self, age: Duration) -> Self {
        self.0.newer_than = Some(micros(age));
        self
    }
}

/// The lease that a message is under. Leases from before an upgrade from 0.1 say nothing of their holders.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LeaseInfo {
    /// When it was granted.
    pub since: SystemTime,
    /// When it ends, unless it is renewed.
    pub until: SystemTime,
    /// The id of its holder's access key, unless that is revoked.
    pub key_id: Option<String>,
    /// The name of that key.
    pub key_name: Option<String>,
    /// The address that its holder's pop came from.
    pub address: Option<String>,
    /// Its holder's [name](crate::ConnectOptions::client_name), or over HTTP its `User-Agent`.
    pub client_name: Option<String>,
}

/// A message as a search has found it. It derefs to the [`StoredMessage`].
#[derive(Debug, Clone)]
pub struct FoundMessage {
    message: StoredMessage,
    standing: Standing,
}

#[doc(hidden)]
impl From<Sighted> for FoundMessage {
    fn from(Sighted { message, standing }: Sighted) -> Self {
        Self { message: message.into(), standing }
    }
}

impl FoundMessage {
    /// What it was waiting for.
    pub fn state(&self) -> MessageState {
        STATES.iter().find(|(_, state)| *state == self.standing.state()).expect("each state is listed").0
    }

    /// If it is delayed, until when.
    pub fn delayed_until(&self) -> Option<SystemTime> {
        if let Standing::Delayed { until } = self.standing { Some(time_of(until)) } else { None }
    }

    /// If it is leased, to whom and since when.
    pub fn lease(&self) -> Option<LeaseInfo> {
        let Standing::Leased { since, until, holder } = self.standing.clone() else { return None };
        let (key, client) = holder.map(|holder| (holder.key, holder.client)).unwrap_or_default();
        let (key_id, key_name) = key.unzip();
        let [address, client_name] =
            [client.address, client.name].map(|text| Some(text).filter(|text| !text.is_empty()));
        Some(LeaseInfo { since: time_of(since), until: time_of(until), key_id, key_name, address, client_name })
    }
}

impl Deref for FoundMessage {
    type Target = StoredMessage;

    fn deref(&self) -> &StoredMessage {
        &self.message
    }
}

/// A stretch of a list of messages.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct MessagePage {
    /// The oldest first. There may be none even though the list goes on.
    pub messages: Vec<FoundMessage>,
    /// Where the list goes on, or `None` at its end.
    pub next: Option<String>,
}

/// The dead letters from one queue with one error.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ErrorGroup {
    /// The queue that gave up on them.
    pub origin: String,
    /// Why it did.
    pub error: String,
    /// How many they are.
    pub count: u64,
    /// When the latest died.
    pub last_at: SystemTime,
}

/// All of a queue's messages, by where they died and of what.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ErrorGroups {
    /// Up to 10,000, the largest first.
    pub groups: Vec<ErrorGroup>,
    /// How many messages are in none of them.
    pub others: u64,
}

#[doc(hidden)]
impl From<fabriq_calls::ErrorGroups> for ErrorGroups {
    fn from(fabriq_calls::ErrorGroups { groups, others }: fabriq_calls::ErrorGroups) -> Self {
        let group = |fabriq_calls::ErrorGroup { origin, count }| ErrorGroup {
            last_at: time_of(origin.died_at),
            origin: origin.queue,
            error: origin.error,
            count,
        };
        Self { groups: groups.into_iter().map(group).collect(), others }
    }
}

impl Client {
    /// Up to `max` (at most 1,000) of the messages that pass a filter, from the start or from a page's `next`. Nothing is
    /// leased.
    ///
    /// Pages are no snapshot: a message whose state changes meanwhile may be missed, or come twice.
    ///
    /// ```no_run
    /// # async fn run(client: fabriq_client::Client) -> Result<(), fabriq_client::Error> {
    /// let filter = fabriq_client::MessageFilter::new().key("order-17");
    /// let mut from = None;
    /// loop {
    ///     let page = client.list_messages("orders", &filter, from.as_deref(), 1000).await?;
    ///     page.messages.iter().for_each(|message| println!("{} {:?}", message.id(), message.state()));
    ///     from = page.next;
    ///     if from.is_none() {
    ///         break;
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn list_messages(
        &self,
        queue: &str,
        filter: &MessageFilter,
        from: Option<&str>,
        max: u32,
    ) -> Result<MessagePage, Error> {
        let cursor = from.map(str::parse).transpose()?.unwrap_or_default();
        let (messages, next) = self.caller.list_messages(queue, &filter.0, cursor, max).await?;
        let messages = messages.into_iter().map(FoundMessage::from).collect();
        Ok(MessagePage { messages, next: next.map(|cursor| cursor.to_string()) })
    }

    /// The message with this id. That costs the same however many the queue holds.
    pub async fn get_message(&self, queue: &str, id: MessageId) -> Result<FoundMessage, Error> {
        Ok(self.caller.get_message(queue, id.0).await?.into())
    }

    /// Counts all of a dead-letter queue's messages by their errors.
    pub async fn group_errors(&self, queue: &str) -> Result<ErrorGroups, Error> {
        Ok(self.caller.group_errors(queue).await?.into())
    }
}
