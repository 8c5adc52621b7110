//! How records enter a partition, go on to a subscribed queue, and leave.

use std::{collections::BTreeMap, ops::Range};

use fabriq_protocol::{
    GroupId,
    batch::Batch,
    reply::Duplicate,
    ring,
    topic::{self, Appended, Bounds, Layout, Placement},
};

use super::{
    enqueue::{Incoming, NO_KEY, dedup_hash},
    machine::State,
    meta::MAINTENANCE_STEPS_MAX,
    op::{AppendPacked, Feed, Parcel, Target, Trim},
    partitions::{Addition, Cursor, Part, PartitionId, Stretch},
    recent_ids::Seen,
};
use crate::planted::{self, Bug};

/// Letting go of an entry takes a lookup, so a trim has fewer steps than other maintenance.
const TRIMMED_MAX: usize = MAINTENANCE_STEPS_MAX / 16;
const PAGE_ROWS: usize = 64;

impl State {
    /// Adds messages to a retained topic. Those for another shard's partition go into the outbox.
    pub(super) async fn append(&mut self, incoming: &mut Incoming<'_>, messages: Range<u32>, target: &Target) {
        let mut leaving: BTreeMap<GroupId, Vec<(Parcel, u32)>> = BTreeMap::new();
        for (number, run) in self.route(incoming, messages, target) {
            let shard = topic::shard_of(target.queue, number, self.shards);
            if shard == self.id {
                self.append_here(incoming, run, PartitionId { topic: target.queue, number }, target).await;
                continue;
            }
            let bytes = incoming.referenced.hold(incoming.batch, run.clone());
            let targets = vec![Target { partition: number, ..target.clone() }];
            leaving
                .entry(shard)
                .or_default()
                .push((Parcel { first: run.start, count: run.len() as u32, targets }, bytes));
        }
        for (shard, parcels) in leaving {
            self.outbox.add(shard, incoming.entry, parcels);
        }
    }

    /// The partition of each run of neighbours.
    fn route(&self, incoming: &Incoming<'_>, messages: Range<u32>, target: &Target) -> Vec<(u16, Range<u32>)> {
        if target.partition != Target::BY_KEY {
            return vec![(target.partition, messages)];
        }
        let layout = Layout { topic: target.queue, partitions: target.partitions };
        let any = (ring::hash(&incoming.entry.to_le_bytes()) % u64::from(layout.partitions)) as u16;
        if !incoming.batch.has_attributes() {
            return vec![(any, messages)];
        }
        let mut runs: Vec<(u16, Range<u32>)> = Vec::new();
        for index in messages {
            let number = layout.partition_of(&incoming.batch.message(index)).unwrap_or(any);
            match runs.last_mut() {
                Some((last, run)) if *last == number => run.end += 1,
                _ => runs.push((number, index..index + 1)),
            }
        }
        runs
    }

    async fn append_here(
        &mut self,
        incoming: &mut Incoming<'_>,
        messages: Range<u32>,
        id: PartitionId,
        target: &Target,
    ) {
        let batch = incoming.batch;
        incoming.first_offset.get_or_insert(self.partitions.head(id).end);
        self.queues.steps += 1;
        if !batch.has_attributes() || batch.key_hashes().is_some() {
            return self.keep(incoming, id, messages, None);
        }
        let now = self.meta.now;
        for position in messages {
            let message = batch.message(position);
            if let Some(text) = message.dedup_id {
                let hash = dedup_hash(id.topic, message.key.map_or(NO_KEY, |key| ring::hash(key.as_bytes())), text);
                if let Some(first) = self.memory.find_original(hash, now).await {
                    incoming.duplicates.push(Duplicate { position, entry: first.entry, offset: 0 });
                    continue;
                }
                let seen = Seen { entry: self.partitions.head(id).end, offset: 0, until: now + target.dedup_window };
                self.memory.remember(hash, seen, now).await;
            }
            self.keep(incoming, id, position..position + 1, None);
        }
    }

    fn keep(&mut self, incoming: &mut Incoming<'_>, id: PartitionId, messages: Range<u32>, packed: Option<(u32, u64)>) {
        let bytes = incoming.referenced.hold(incoming.batch, messages.clone());
        let part = Part { first: messages.start, count: messages.len() as u32, bytes };
        let addition = Addition { entry: incoming.entry, part, packed };
        self.partitions.add(id, addition, self.meta.now, self.meta.catalog_version);
    }

    pub(super) async fn append_packed(&mut self, entry: u64, op: &AppendPacked, batch: &Batch) -> Appended {
        let mut incoming = Incoming::new(entry, batch);
        let mut placements = Vec::new();
        for (index, label) in (0..).zip(&op.labels) {
            let end = self.partitions.head(op.partition).end;
            let placement = self.memory.place(op.partition, label, end, self.meta.now).await;
            if placement == Placement::At(end) {
                self.keep(&mut incoming, op.partition, index..index + 1, Some((label.count, label.latest_time)));
            }
            placements.push(placement);
        }
        self.references.add(entry, incoming.referenced);
        Appended { start: self.partitions.head(op.partition).start, placements }
    }

    pub(super) async fn feed(&mut self, entry: u64, op: Feed, batch: &Batch) {
        self.partitions.changed.push(op.partition);
        if self.partitions.cursor(op.partition, op.feed).map(|cursor| cursor.offset) != op.from {
            return;
        }
        let mut incoming = Incoming::new(entry, batch);
        self.emit(&mut incoming, vec![Parcel { first: 0, count: batch.count(), targets: vec![op.target] }]).await;
        self.references.add(entry, incoming.referenced);
        let offset = op.to.offset - u64::from(planted::is(Bug::FeedTwice) && batch.count() > 1);
        self.partitions.set_cursor(op.partition, op.feed, Cursor { entry, offset, ..op.to });
    }

    pub(super) async fn trim(&mut self, op: &Trim) -> Bounds {
        let id = op.partition;
        let mut head = self.partitions.head(id);
        self.partitions.keep_cursors(id, &op.feeds);
        let feeds = op.feeds.iter().copied().filter(|_| !planted::is(Bug::TrimUnfed));
        let fed = self.partitions.slowest(id, feeds).offset;
        head.start = head.start.max(op.before.min(fed));
        'pages: for _ in 0..TRIMMED_MAX / PAGE_ROWS {
            let page = self.partitions.stretches(id, head.kept_from, PAGE_ROWS).await;
            self.references.prepare(page.iter().map(|(_, stretch)| [stretch.entry]).collect()).await;
            for (offset, stretch) in page {
                let end = offset + u64::from(stretch.count);
                let is_old = self.outages.end_of(stretch.stored_at, op.retention) <= self.meta.now;
                let is_surplus = head.bytes() > op.bytes_max && end < head.end;
                head.oldest_at = stretch.stored_at;
                if end > head.start && (end > fed || !is_old && !is_surplus) {
                    break 'pages;
                }
                self.drop_stretch(id, end, &stretch).await;
                head.kept_from = end;
                head.start = head.start.max(end);
                head.start_bytes = stretch.end_bytes;
            }
        }
        if head.end > 0 {
            self.partitions.set_head(id, head);
        }
        head.bounds()
    }

    async fn drop_stretch(&mut self, id: PartitionId, end: u64, stretch: &Stretch) {
        self.partitions.remove(id, end);
        self.queues.steps += 1;
        self.new_rows += 1;
        for part in &stretch.parts {
            self.references
                .release(stretch.entry, part.first..part.first + part.count, part.bytes, self.meta.now)
                .await;
        }
    }

    /// Removes a bounded part of a deleted topic.
    pub(super) async fn drop_topic(&mut self, topic: u32) {
        self.groups.forget_topic(topic);
        let Some(partition) = self.partitions.first_of(topic) else { return };
        let all = Trim { partition, retention: 0, bytes_max: 0, before: u64::MAX, feeds: Vec::new() };
        if Box::pin(self.trim(&all)).await.bytes == 0 {
            self.partitions.erase(partition);
        }
    }
}
