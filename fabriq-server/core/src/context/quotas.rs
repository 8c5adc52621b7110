//! Holds a queue to its limit, although every worker of every leading node takes pushes for it.
//!
//! Each worker tells the others what its shards hold. Until they have all heard of a push, it counts against the
//! worker's share of the room that is left, plus a tenth of the limit. So the queue ends up no more than that tenth over.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fabriq_protocol::{GroupId, settings::Settings};

use crate::{QueueId, peer::Size};

#[derive(Default)]
struct Quota {
    shards: BTreeMap<GroupId, Size>,
    own: Size,
    elsewhere: Size,
    /// Pushes that some other worker may not know of, each with the number of the notice that tells of it.
    unseen: VecDeque<(u64, Size)>,
}

#[derive(Default)]
pub(crate) struct Quotas {
    queues: BTreeMap<QueueId, Quota>,
    changed: BTreeSet<QueueId>,
    last_notice: u64,
}

/// How much more a worker may put in a queue.
#[derive(Debug, PartialEq)]
pub(crate) struct Room {
    /// Past this, the queue is full.
    pub in_queue: Size,
    /// Past this, the worker must wait for the others to hear of its pushes.
    pub at_once: Size,
    /// They have heard of all, so one message may go whatever its size.
    pub is_all_seen: bool,
}

impl Quotas {
    /// Notes what one shard holds, or will once its log is applied.
    pub fn set(&mut self, queue: QueueId, shard: GroupId, size: Size) {
        if size.is_zero() && !self.queues.contains_key(&queue) {
            return;
        }
        let quota = self.queues.entry(queue).or_default();
        let before = if size.is_zero() { quota.shards.remove(&shard) } else { quota.shards.insert(shard, size) };
        let before = before.unwrap_or_default();
        if before != size {
            quota.own = quota.own + size - before;
            self.changed.insert(queue);
        }
    }

    /// Notes a push that a shard has just proposed.
    pub fn add(&mut self, queue: QueueId, shard: GroupId, size: Size) {
        let quota = self.queues.entry(queue).or_default();
        let held = quota.shards.get(&shard).copied().unwrap_or_default();
        quota.unseen.push_back((self.last_notice + 1, size));
        self.changed.insert(queue);
        self.set(queue, shard, held + size);
    }

    pub fn set_elsewhere(&mut self, queue: QueueId, size: Size) {
        self.queues.entry(queue).or_default().elsewhere = size;
        self.tidy(queue);
    }

    /// The number and the content of the next notice, if there is news.
    pub fn take_changes(&mut self) -> Option<(u64, Vec<(QueueId, Size)>)> {
        if self.changed.is_empty() {
            return None;
        }
        let changed = std::mem::take(&mut self.changed);
        let sizes = changed.iter().map(|queue| (*queue, self.queues[queue].own)).collect();
        changed.into_iter().for_each(|queue| self.tidy(queue));
        self.last_notice += 1;
        Some((self.last_notice, sizes))
    }

    /// Every other worker has heard of the notices up to this one.
    pub fn seen(&mut self, notice: u64) {
        for quota in self.queues.values_mut() {
            while quota.unseen.pop_front_if(|(number, _)| *number <= notice).is_some() {}
        }
    }

    fn tidy(&mut self, queue: QueueId) {
        let quota = &self.queues[&queue];
        if quota.own.is_zero() && quota.elsewhere.is_zero() && !self.changed.contains(&queue) {
            self.queues.remove(&queue);
        }
    }

    /// `workers` is how many take pushes, in the whole cluster.
    pub fn room(&self, queue: QueueId, settings: &Settings, workers: u64) -> Room {
        let quota = self.queues.get(&queue);
        let total = quota.map_or_else(Size::default, |quota| quota.own + quota.elsewhere);
        let unseen: Size = quota.iter().flat_map(|quota| &quota.unseen).map(|(_, size)| *size).sum();
        let in_queue = |limit: u64, total: u64| if limit == 0 { u64::MAX } else { limit.saturating_sub(total) };
        let at_once = |limit: u64, total: u64, unseen: u64| {
            if limit == 0 || workers <= 1 {
                return u64::MAX;
            }
            let shared = limit.saturating_add(limit / 10).saturating_sub(total.saturating_sub(unseen));
            (shared / workers).saturating_sub(unseen)
        };
        Room {
            in_queue: Size {
                messages: in_queue(settings.max_messages, total.messages),
                bytes: in_queue(settings.max_bytes, total.bytes),
            },
            at_once: Size {
                messages: at_once(settings.max_messages, total.messages, unseen.messages),
                bytes: at_once(settings.max_bytes, total.bytes, unseen.bytes),
            },
            is_all_seen: unseen.is_zero(),
        }
    }
}

#[test]
fn a_worker_takes_its_share_and_then_waits_until_the_others_have_heard() {
    let settings = Settings { max_messages: 1000, ..Settings::default() };
    let messages = |messages| Size { messages, bytes: 0 };
    let room = |quotas: &Quotas| {
        let room = quotas.room(1, &settings, 4);
        (room.in_queue.messages, room.at_once.messages)
    };
    let mut quotas = Quotas::default();
    assert_eq!(room(&quotas), (1000, 275));
    quotas.add(1, 0, messages(275));
    assert_eq!(room(&quotas), (725, 0));
    assert_eq!(quotas.take_changes(), Some((1, vec![(1, messages(275))])));
    quotas.set_elsewhere(1, messages(625));
    quotas.seen(1);
    assert_eq!(room(&quotas), (100, 50));
    assert_eq!(quotas.room(1, &settings, 1).at_once.messages, u64::MAX);
}
