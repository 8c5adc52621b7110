//! Topics: making them, their retention, and their subscriptions.

use std::time::Duration;

use fabriq_protocol::{
    reply::Listed,
    request, settings,
    topic::{Bounds, FOREVER, Intent, PutTopic, Retained, SubscribeFrom},
};

use crate::{Client, Error, Position, admin::checked, micros, micros_of};

/// A topic and its subscribers.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicInfo {
    /// Its name.
    pub name: String,
    /// The queues that get its messages.
    pub subscriptions: Vec<Subscription>,
    /// What it keeps, if anything.
    pub retention: Option<Retention>,
}

/// What a retained topic keeps. [`TopicOptions`] says what each means.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retention {
    /// `None` is for ever.
    pub time: Option<Duration>,
    /// `None` is no limit.
    pub max_bytes: Option<u64>,
    /// How many partitions it has.
    pub partitions: u16,
}

#[doc(hidden)]
impl From<Listed> for TopicInfo {
    fn from(listed: Listed) -> Self {
        let retention = Retained::of(&listed).map(|retained| Retention {
            time: Some(retained.retention).filter(|time| *time != FOREVER).map(Duration::from_micros),
            max_bytes: Some(retained.max_bytes).filter(|bytes| *bytes > 0),
            partitions: retained.layout.partitions,
        });
        let subscription = |settings::Subscription { queue, filter }| Subscription { queue, filter };
        Self {
            name: listed.name,
            subscriptions: listed.subscriptions.into_iter().map(subscription).collect(),
            retention,
        }
    }
}

/// What one partition holds.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionInfo {
    /// Its number.
    pub partition: u16,
    /// The offset of its first record.
    pub start: u64,
    /// The offset that its next record will get.
    pub end: u64,
    /// The size of its records, as they are stored.
    pub bytes: u64,
}

#[doc(hidden)]
impl From<(u16, Bounds)> for PartitionInfo {
    fn from((partition, Bounds { start, end, bytes, .. }): (u16, Bounds)) -> Self {
        Self { partition, start, end, bytes }
    }
}

/// The settings of a retained topic. Those that are not named keep their values.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct TopicOptions {
    retention: Option<u64>,
    max_bytes: Option<u64>,
    partitions: Option<u16>,
}

impl TopicOptions {
    /// Names no setting.
    pub fn new() -> Self {
        Self::default()
    }

    /// How long records are kept after they were stored. The default is 7 days, and [`Duration::MAX`] is for ever.
    pub fn retention(self, time: Duration) -> Self {
        Self { retention: Some(micros(time)), ..self }
    }

    /// Past this size the oldest records go. Each partition has an equal share. Zero, the default, is no limit.
    pub fn max_bytes(self, bytes: u64) -> Self {
        Self { max_bytes: Some(bytes), ..self }
    }

    /// How many partitions it has. The default is 8. More can be added, and keys then choose among all.
    pub fn partitions(self, partitions: u16) -> Self {
        Self { partitions: Some(partitions), ..self }
    }

    fn change(self, name: &str, intent: Intent) -> Result<PutTopic, Error> {
        let Self { retention, max_bytes, partitions } = self;
        Ok(PutTopic { name: checked(name)?, intent, retention, max_bytes, partitions })
    }
}

/// A queue's share of a topic. A queue's name converts into one that takes every message.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Subscription {
    /// The queue.
    pub queue: String,
    /// It gets the messages that have all of these headers, with these values.
    pub filter: Vec<(String, Vec<u8>)>,
}

impl Subscription {
    /// Gives this queue every message.
    pub fn new(queue: impl Into<String>) -> Self {
        Self { queue: queue.into(), filter: Vec::new() }
    }

    /// Narrows it to the messages that have this header with this value.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        self.filter.push((name.into(), value.into()));
        self
    }
}

impl From<&str> for Subscription {
    fn from(queue: &str) -> Self {
        Self::new(queue)
    }
}

impl Client {
    /// Makes a topic that keeps nothing, unless it exists. A push to it reaches every subscribed queue or none, and is
    /// refused while it has no subscriber.
    pub async fn create_topic(&self, name: &str) -> Result<(), Error> {
        self.change(request::CreateTopic { name: checked(name)? }).await
    }

    /// Makes a retained topic, which can be [read](Self::read). One that exists gets these settings, unless it would keep less.
    pub async fn create_topic_with(&self, name: &str, options: TopicOptions) -> Result<(), Error> {
        self.change(options.change(name, Intent::Ensure)?).await
    }

    /// Changes the named settings of a topic. One that has kept nothing becomes a retained one.
    pub async fn set_topic(&self, name: &str, options: TopicOptions) -> Result<(), Error> {
        self.change(options.change(name, Intent::Change)?).await
    }

    /// Deletes a topic, with its records. Its subscribers keep what they have.
    pub async fn delete_topic(&self, name: &str) -> Result<(), Error> {
        self.change(request::DeleteTopic { name: checked(name)? }).await
    }

    /// Gives a queue the topic's messages from now on. If it subscribes already, its filter is replaced.
    pub async fn subscribe(&self, topic: &str, subscription: impl Into<Subscription>) -> Result<(), Error> {
        self.subscribe_from(topic, subscription, Position::Latest).await
    }

    /// Gives a queue a retained topic's records from this point on, each once and in its key's order, and then those to come.
    /// Repeating this replays nothing again.
    pub async fn subscribe_from(
        &self,
        topic: &str,
        subscription: impl Into<Subscription>,
        from: Position,
    ) -> Result<(), Error> {
        let Subscription { queue, filter } = subscription.into();
        let subscription = settings::Subscription { queue: checked(&queue)?, filter };
        let subscribe = request::Subscribe { topic: checked(topic)?, subscription };
        match from {
            Position::Latest => self.change(subscribe).await,
            Position::Earliest => self.change(SubscribeFrom { subscribe, from: 0 }).await,
            Position::Time(time) => self.change(SubscribeFrom { subscribe, from: micros_of(time) }).await,
        }
    }

    /// Ends a subscription.
    pub async fn unsubscribe(&self, topic: &str, queue: &str) -> Result<(), Error> {
        self.change(request::Unsubscribe { topic: checked(topic)?, queue: checked(queue)? }).await
    }

    /// All topics, by name.
    pub async fn list_topics(&self) -> Result<Vec<TopicInfo>, Error> {
        Ok(self.caller.list_all().await?.into_iter().filter(|listed| listed.is_topic).map(TopicInfo::from).collect())
    }

    /// One topic's settings and subscribers.
    pub async fn topic_info(&self, name: &str) -> Result<TopicInfo, Error> {
        Ok(self.caller.describe_topic(name).await?.into())
    }

    /// What each partition of a retained topic holds.
    pub async fn partitions(&self, topic: &str) -> Result<Vec<PartitionInfo>, Error> {
        let bounds = self.caller.bounds(&self.caller.retained(topic).await?).await?;
        Ok((0..).zip(bounds).map(PartitionInfo::from).collect())
    }

    /// Drops a partition's records before this offset, as far as the subscribed queues have had them.
    pub async fn delete_records(&self, topic: &str, partition: u16, before: u64) -> Result<PartitionInfo, Error> {
        let retained = self.caller.retained(topic).await?;
        if partition >= retained.layout.partitions {
            return Err(Error::new(
                fabriq_protocol::fault::Code::NOT_FOUND,
                format!("topic `{topic}` has no partition {partition}"),
            ));
        }
        Ok((partition, self.caller.delete_records(retained.partition(partition), before).await?).into())
    }
}
