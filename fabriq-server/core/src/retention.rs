//! What the catalog says of a retained topic.

use std::collections::BTreeMap;

use fabriq_protocol::{
    Micros, SECOND, archived,
    fault::{Code, Fault},
    limits, records,
    settings::Subscription,
    topic::{Layout, Partition, Retained, no_topic, not_retained, share_bytes},
};

use crate::{
    metadata::{Metadata, Named},
    state::partitions::{PartitionId, Partitions},
};

/// Longer than a shard remembers a push.
const REPEATS_END_AFTER: Micros = limits::MEMORY + 300 * SECOND;

records! { 230 => Retention }

archived! {
    pub struct Retention {
        pub time: Micros,
        /// Of all partitions together. Zero for no limit.
        pub max_bytes: u64,
        /// Each number of partitions that it has had, the first first.
        pub sizes: Vec<Resize>,
        /// One for each subscription.
        pub feeds: Vec<FeedEntry>,
    }

    #[derive(Copy)]
    pub struct Resize {
        pub partitions: u16,
        /// The catalog's version and time.
        pub version: u64,
        pub at: Micros,
    }

    pub struct FeedEntry {
        /// Never used again.
        pub id: u64,
        pub queue: String,
        pub start: Start,
    }

    #[derive(Copy)]
    pub enum Start {
        /// With what was stored under this version of the catalog, or a later one.
        Version(u64),
        Time(Micros),
    }
}

/// What some partitions of a topic hold.
#[derive(Default)]
pub struct TopicCounts {
    pub bytes: u64,
    /// By subscribed queue, the records that it has yet to get.
    pub unfed: BTreeMap<String, u64>,
}

impl TopicCounts {
    pub(crate) fn add(&mut self, id: PartitionId, partitions: &Partitions, retention: &Retention) {
        let head = partitions.head(id);
        self.bytes += head.bytes();
        for feed in &retention.feeds {
            *self.unfed.entry(feed.queue.clone()).or_default() +=
                head.end - partitions.slowest(id, [feed.id].into_iter()).offset;
        }
    }
}

impl Retention {
    pub fn partitions(&self) -> u16 {
        self.sizes.last().map_or(0, |size| size.partitions)
    }

    /// What one partition may hold.
    pub fn share_bytes(&self) -> u64 {
        share_bytes(self.max_bytes, self.partitions())
    }
}

impl Metadata {
    pub(crate) fn topic_id(&self, name: &str) -> Result<u32, Fault> {
        limits::check_name(name)?;
        match self.names.get(name) {
            Some(&Named::Topic(id)) => Ok(id),
            Some(Named::Queue(_)) => Err(Fault::invalid(format!("`{name}` is a queue, not a topic"))),
            None => Err(no_topic(name)),
        }
    }

    /// Whether new outputs for this name must wait.
    pub(crate) fn is_held(&self, name: &str) -> bool {
        self.cluster.holds.iter().any(|hold| self.topics.get(&hold.topic).is_some_and(|topic| topic.name == name))
    }

    /// Of any name.
    pub(crate) fn layout(&self, name: &str) -> Layout {
        let Some(&Named::Topic(topic)) = self.names.get(name) else { return Layout::default() };
        self.retentions.get(&topic).map_or_else(Layout::default, |kept| Layout { topic, partitions: kept.partitions() })
    }

    /// The layout by which a push begins that may be the repeat of another. While the first may have gone by an earlier
    /// layout, so does this one, and it meets the first one's results there.
    pub fn layout_for_repeats(&self, name: &str, now: Micros) -> Layout {
        let layout = self.layout(name);
        let sizes = self.retentions.get(&layout.topic).map_or(&[][..], |kept| &kept.sizes);
        let settled = sizes.iter().rfind(|size| size.at + REPEATS_END_AFTER < now).or(sizes.first());
        settled
            .filter(|size| size.partitions > 0)
            .map_or_else(Layout::default, |size| Layout { partitions: size.partitions, ..layout })
    }

    pub fn retained(&self, name: &str) -> Result<Retained, Fault> {
        let kept = self.retentions.get(&self.topic_id(name)?).ok_or_else(|| not_retained(name))?;
        Ok(Retained {
            name: name.to_owned(),
            layout: self.layout(name),
            retention: kept.time,
            max_bytes: kept.max_bytes,
        })
    }

    pub fn retained_names(&self) -> impl Iterator<Item = &str> {
        self.retentions.keys().map(|id| self.topics[id].name.as_str())
    }

    /// The retention of a partition's topic. A caller may know of a topic or a partition before this node does.
    pub(crate) fn retention_of(&self, Partition { name, topic, number }: &Partition) -> Result<&Retention, Fault> {
        if *topic <= self.row.last_id && self.topics.get(topic).is_none_or(|known| known.name != *name) {
            return Err(Fault::new(Code::NOT_FOUND, format!("topic `{name:.128}` has been deleted")));
        }
        let kept = self.retentions.get(topic).filter(|kept| *number < kept.partitions());
        kept.ok_or_else(|| Fault::elsewhere(format!("the leader knows no partition {number} of `{name:.128}`")))
    }

    /// Has a sender wait that knows a later layout than this node.
    pub(crate) fn check_knows(&self, name: &str, asked: Layout) -> Result<(), Fault> {
        let is_same_topic = matches!(self.names.get(name), Some(&Named::Topic(id)) if id == asked.topic);
        if asked.topic > self.row.last_id || is_same_topic && asked.partitions > self.layout(name).partitions {
            return Err(Fault::elsewhere(format!("the leader has not heard of the partitions of `{name:.128}` yet")));
        }
        Ok(())
    }

    pub(crate) fn subscription(&self, topic: u32, queue: &str) -> &Subscription {
        let mut subscriptions = self.topics[&topic].subscriptions.iter();
        subscriptions.find(|subscription| subscription.queue == queue).expect("a feed goes with its subscription")
    }
}
