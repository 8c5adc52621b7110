//! Changes to topics, their retention and their subscriptions.

use fabriq_protocol::{
    Micros, SECOND,
    batch::MessageRef,
    fault::{Code, Fault},
    limits,
    request::{Subscribe, Unsubscribe},
    topic::{FOREVER, Intent, PutTopic, USUAL_PARTITIONS, USUAL_RETENTION, not_retained, share_bytes},
};

use super::{machine::Catalog, queues::conflict};
use crate::{
    metadata::{FILTER_BYTES_MAX, Hold, Named, Topic},
    planted::{self, Bug},
    retention::{FeedEntry, Resize, Retention, Start},
};

/// How far a client's clock may be ahead when it means now.
const AHEAD_MAX: Micros = 5 * SECOND;

fn check_alone(put: &PutTopic) -> Result<(), Fault> {
    if let Some(time) = put.retention.filter(|time| *time != FOREVER) {
        limits::check_span("the retention", time, SECOND, limits::RETENTION_MAX)?;
    }
    if put.partitions.is_some_and(|partitions| !(1..=limits::PARTITIONS_MAX).contains(&partitions)) {
        return Err(Fault::invalid(format!("a topic has 1 to {} partitions", limits::PARTITIONS_MAX)));
    }
    Ok(())
}

fn check_against(
    PutTopic { name, intent, retention, max_bytes, partitions }: &PutTopic,
    old: &Retention,
) -> Result<(), Fault> {
    if partitions.is_some_and(|partitions| partitions < old.partitions()) {
        return conflict(format!("topic `{name}` has {} partitions, and none can be taken away", old.partitions()));
    }
    let is_shorter = retention.is_some_and(|time| time < old.time);
    let is_smaller =
        share_bytes(max_bytes.unwrap_or(old.max_bytes), partitions.unwrap_or(old.partitions())) < old.share_bytes();
    if *intent == Intent::Ensure && (is_shorter || is_smaller) {
        return conflict(format!("topic `{name}` exists, and keeps more than that; change it with `fabriq topic set`"));
    }
    Ok(())
}

impl Catalog {
    pub(super) fn create_topic(&mut self, name: String) -> Result<(), Fault> {
        match self.metadata.names.get(&name) {
            Some(Named::Queue(_)) => return conflict(format!("`{name}` is already a queue")),
            Some(Named::Topic(_)) => {}
            None => {
                let id = self.allocate_id(&name)?;
                self.put_topic(id, Topic { name, subscriptions: Vec::new() });
            }
        }
        Ok(())
    }

    /// A hold that stands already goes on, and ends no later.
    pub(super) fn hold_outputs(&mut self, name: &str) -> Result<(), Fault> {
        let topic = self.metadata.topic_id(name)?;
        if !self.metadata.is_held(name) {
            let hold = Hold { topic, version: self.metadata.version(), at: self.metadata.row.now };
            self.metadata.cluster.holds.push(hold);
        }
        Ok(())
    }

    /// Refuses unless the topic's outputs have been held since before every shard was `fenced`.
    fn check_held(&self, topic: u32, name: &str, fenced: Option<u64>) -> Result<(), Fault> {
        let fenced =
            fenced.ok_or_else(|| Fault::new(Code::NEEDS_HOLD, format!("outputs for `{name}` must be held first")))?;
        if !self.metadata.cluster.holds.iter().any(|hold| hold.topic == topic && hold.version <= fenced) {
            return conflict(format!("the outputs that are under way to `{name}` did not arrive in time; try again"));
        }
        Ok(())
    }

    pub(super) fn retain_topic(&mut self, put: PutTopic, fenced: Option<u64>) -> Result<(), Fault> {
        check_alone(&put)?;
        let existed = self.metadata.names.contains_key(&put.name);
        match put.intent {
            Intent::Create if existed => return conflict(format!("`{}` exists", put.name)),
            Intent::Create | Intent::Ensure => self.create_topic(put.name.clone())?,
            Intent::Change => {}
        }
        let id = self.metadata.topic_id(&put.name)?;
        let old = self.metadata.retentions.get(&id).cloned();
        old.iter().try_for_each(|old| check_against(&put, old))?;
        let had = old.as_ref().map_or(0, Retention::partitions);
        let partitions = put.partitions.unwrap_or(if had > 0 { had } else { USUAL_PARTITIONS });
        if existed && partitions > had && !planted::is(Bug::SkipHold) {
            self.check_held(id, &put.name, fenced)?;
        }
        self.metadata.cluster.holds.retain(|hold| hold.topic != id || fenced.is_none());
        let mut retention = old.unwrap_or_else(|| self.first_retention(id, existed));
        retention.time = put.retention.unwrap_or(retention.time);
        retention.max_bytes = put.max_bytes.unwrap_or(retention.max_bytes);
        if partitions > had {
            retention.sizes.push(self.resize(partitions));
        }
        self.put_retention(id, retention);
        Ok(())
    }

    fn resize(&self, partitions: u16) -> Resize {
        Resize { partitions, version: self.metadata.version(), at: self.metadata.row.now }
    }

    /// It has no partitions yet. The queues that subscribe already get all that it will keep.
    fn first_retention(&mut self, id: u32, existed: bool) -> Retention {
        let subscriptions = self.metadata.topics[&id].subscriptions.clone();
        Retention {
            time: USUAL_RETENTION,
            max_bytes: 0,
            sizes: Vec::from_iter(existed.then(|| self.resize(0))),
            feeds: subscriptions.into_iter().map(|one| self.new_feed(one.queue, Start::Time(0))).collect(),
        }
    }

    fn new_feed(&mut self, queue: String, start: Start) -> FeedEntry {
        self.metadata.row.last_watch += 1;
        FeedEntry { id: self.metadata.row.last_watch, queue, start }
    }

    pub(super) fn delete_topic(&mut self, name: &str) -> Result<(), Fault> {
        self.remove_topic(self.metadata.topic_id(name)?, name);
        Ok(())
    }

    /// A queue that already subscribes gets the new filter, and goes on where it is.
    pub(super) fn subscribe(&mut self, subscribe: Subscribe, from: Option<Micros>) -> Result<(), Fault> {
        let Subscribe { topic, subscription } = subscribe;
        let queue = subscription.queue.clone();
        let id = self.metadata.topic_id(&topic)?;
        self.metadata.plain_queue(&queue)?;
        let headers: Vec<_> =
            subscription.filter.iter().map(|(name, value)| (name.as_str(), value.as_slice())).collect();
        let bytes = headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        limits::check_size("the filter", bytes, FILTER_BYTES_MAX, "bytes")?;
        MessageRef { headers, ..MessageRef::default() }.check()?;
        let mut subscriptions = self.metadata.topics[&id].subscriptions.clone();
        match subscriptions.iter_mut().find(|existing| existing.queue == queue) {
            Some(existing) => *existing = subscription,
            None => {
                limits::check_size("the topic", subscriptions.len() + 1, limits::SUBSCRIPTIONS_MAX, "subscriptions")?;
                subscriptions.push(subscription);
            }
        }
        self.ensure_feed(id, queue, from)?;
        self.put_topic(id, Topic { name: topic, subscriptions });
        Ok(())
    }

    fn ensure_feed(&mut self, id: u32, queue: String, from: Option<Micros>) -> Result<(), Fault> {
        let topic = &self.metadata.topics[&id].name;
        let Some(mut retention) = self.metadata.retentions.get(&id).cloned() else {
            return from.map_or(Ok(()), |_| Err(not_retained(topic)));
        };
        if from.is_some_and(|from| from > self.metadata.row.now + AHEAD_MAX) {
            return Err(Fault::invalid("a subscription cannot begin in the future"));
        }
        let start = from.map_or(Start::Version(self.metadata.version()), Start::Time);
        match retention.feeds.iter().find(|feed| feed.queue == queue) {
            Some(feed) if from.is_none() || feed.start == start => Ok(()),
            Some(_) => conflict(format!(
                "`{queue}` subscribes to `{topic}` from another point; to replay, unsubscribe it first"
            )),
            None => {
                retention.feeds.push(self.new_feed(queue, start));
                self.put_retention(id, retention);
                Ok(())
            }
        }
    }

    pub(super) fn unsubscribe(&mut self, Unsubscribe { topic, queue }: &Unsubscribe) -> Result<(), Fault> {
        limits::check_name(queue)?;
        let id = self.metadata.topic_id(topic)?;
        let mut changed = self.metadata.topics[&id].clone();
        let at = changed.subscriptions.iter().position(|subscription| subscription.queue == *queue);
        let missing = || Fault::new(Code::NOT_FOUND, format!("`{queue}` does not subscribe to `{topic}`"));
        changed.subscriptions.remove(at.ok_or_else(missing)?);
        self.put_topic(id, changed);
        if let Some(mut retention) = self.metadata.retentions.get(&id).cloned() {
            retention.feeds.retain(|feed| feed.queue != *queue);
            self.put_retention(id, retention);
        }
        Ok(())
    }
}
