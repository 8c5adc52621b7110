//! Topics, their records, and groups.

use fabriq_client::{GroupInfo, PartitionInfo, TopicInfo};
use fabriq_support::openapi::absent_unless_given;
use schemars::JsonSchema;
use serde::Serialize;

use super::exact_body;
use crate::values::{Headers, Name, Timestamp};

#[derive(Serialize, JsonSchema)]
pub struct Topic {
    name: Name,
    pub subscriptions: Vec<Subscription>,
    /// A duration or `forever`. It is null, as are the next two, for a topic that keeps nothing.
    retention: Option<String>,
    max_bytes: Option<u64>,
    partitions: Option<u16>,
}

#[derive(Serialize, JsonSchema)]
pub struct Subscription {
    queue: String,
    filter: Headers,
}

pub fn retention(time: Option<std::time::Duration>) -> String {
    time.map_or_else(|| "forever".to_owned(), |time| humantime::format_duration(time).to_string())
}

pub fn topic(topic: &TopicInfo) -> Topic {
    let subscription = |one: &fabriq_client::Subscription| Subscription {
        queue: one.queue.clone(),
        filter: Headers(one.filter.clone()),
    };
    let kept = topic.retention.as_ref();
    Topic {
        name: Name(topic.name.clone()),
        subscriptions: topic.subscriptions.iter().map(subscription).collect(),
        retention: kept.map(|kept| retention(kept.time)),
        max_bytes: kept.and_then(|kept| kept.max_bytes),
        partitions: kept.map(|kept| kept.partitions),
    }
}

#[derive(Serialize, JsonSchema)]
pub struct TopicContents {
    #[serde(flatten)]
    topic: Topic,
    /// One for each partition.
    contents: Vec<Partition>,
}

#[derive(Serialize, JsonSchema)]
struct Partition {
    partition: u16,
    /// The offset of its first record.
    start: u64,
    /// The offset that its next record will get.
    end: u64,
    bytes: u64,
}

pub fn contents(info: &TopicInfo, partitions: Vec<PartitionInfo>) -> TopicContents {
    let partition = |PartitionInfo { partition, start, end, bytes, .. }| Partition { partition, start, end, bytes };
    TopicContents { topic: topic(info), contents: partitions.into_iter().map(partition).collect() }
}

#[derive(Serialize, JsonSchema)]
#[schemars(transform = absent_unless_given)]
pub struct Record {
    partition: u16,
    offset: u64,
    /// When it was stored, or the time that a Kafka producer gave it.
    time: Timestamp,
    key: Option<String>,
    body: String,
    headers: Headers,
    /// The exact bytes, if they are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    key_base64: Option<String>,
    /// The same.
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

pub fn record(record: &fabriq_client::Record) -> Record {
    Record {
        partition: record.partition(),
        offset: record.offset(),
        time: record.time().into(),
        key: record.key().map(|key| String::from_utf8_lossy(key).into_owned()),
        body: String::from_utf8_lossy(record.body()).into_owned(),
        headers: Headers(record.headers().map(|(name, value)| (name.to_owned(), value.to_vec())).collect()),
        key_base64: record.key().and_then(exact_body),
        body_base64: exact_body(record.body()),
    }
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ReaderGroup")]
pub struct Group {
    name: String,
    readers: u32,
    /// How many records it is behind, in all.
    lag: u64,
    offsets: Vec<GroupOffset>,
}

#[derive(Serialize, JsonSchema)]
struct GroupOffset {
    topic: String,
    partition: u16,
    /// Of the record that it reads next, if it has stored one. Below `start`, retention has overtaken it.
    offset: Option<u64>,
    start: u64,
    end: u64,
    lag: u64,
}

pub fn group(group: GroupInfo) -> Group {
    let offset = |fabriq_client::GroupOffset { topic, partition, offset, start, end, lag, .. }| GroupOffset {
        topic,
        partition,
        offset,
        start,
        end,
        lag,
    };
    Group {
        lag: group.lag(),
        name: group.name,
        readers: group.readers,
        offsets: group.offsets.into_iter().map(offset).collect(),
    }
}
