//! Feeds the queues that subscribe to a retained topic, from its partitions.
//!
//! A feed reads some records, and proposes copies of them with its cursor's new place, in one entry. A key may change its
//! partition when more are added. So a feed goes past that point only once the older partitions have reached it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use fabriq_protocol::{
    GroupId, Micros, NodeId,
    batch::{Batch, MessageRef},
    fault::{Code, Fault},
    limits,
    topic::{self, Piece, RecordRef},
};

use super::{
    admission::{Admission, Admitted, queue_target},
    fetches::Plan,
};
use crate::{
    context::Context,
    peer::FeedCheck,
    retention::{FeedEntry, Retention, Start},
    state::{
        State,
        op::{Feed, Target},
        partitions::{Cursor, PartitionId},
    },
};

const STEP_RECORDS: u32 = 2048;
const STEP_BYTES: u32 = 512 << 10;
/// The records and bytes that are read for a queue that had no room the last time.
const TRIAL: (u32, u32) = (16, 16 << 10);
const QUESTIONS_MIN: usize = 8;
/// Of one shard, each reading or proposed.
const UNDER_WAY_MAX: usize = 16;
/// Feeds rest while this many forwards wait for one shard.
const FORWARDS_MAX: u64 = 64;
/// A partition whose feeds are only behind, and not refused, may pass its size by this much.
const LEEWAY_BYTES: u64 = 64 << 20;

pub(super) type FeedId = (PartitionId, u64);

/// A step that waits for its records.
pub(super) struct Step {
    pub id: FeedId,
    pub plan: Plan,
    /// Where the cursor is, if it exists, and where the step begins.
    from: Option<u64>,
    start: Cursor,
    /// The records before the first of this time are passed over.
    not_before: Micros,
}

/// The older partitions, on their way to the point at which more were added.
#[derive(Default)]
struct Barrier {
    reached: BTreeSet<u16>,
    /// Since they were last asked. The more answer, the more are asked next.
    answers: usize,
    is_asked: bool,
}

#[derive(Default)]
pub(super) struct Feeds {
    /// The partitions that may have something to give.
    due: BTreeSet<PartitionId>,
    /// They take turns, so that a replay holds up no other feed.
    last_served: Option<PartitionId>,
    under_way: BTreeSet<FeedId>,
    /// Those that wait for room or for other partitions, and are tried again at the next tick.
    resting: BTreeSet<FeedId>,
    /// Those that their queue turned away at their last try.
    refused: BTreeSet<FeedId>,
    /// By feed and version.
    barriers: BTreeMap<(u64, u64), Barrier>,
    questions: Vec<(NodeId, FeedCheck)>,
}

/// The key under which a queue gets a record. One that cannot be a message's key is replaced by its digest.
fn key_text(key: &[u8]) -> std::borrow::Cow<'_, str> {
    let text = str::from_utf8(key).ok().filter(|text| (1..=limits::LABEL_BYTES_MAX).contains(&text.len()));
    text.map_or_else(|| format!("{:032x}", xxhash_rust::xxh3::xxh3_128(key)).into(), Into::into)
}

/// Calls `take` with each of a piece's records as a message, with its offset and time, until that returns false.
fn each_message(piece: &Piece, now: Micros, mut take: impl FnMut(MessageRef, u64, Micros) -> bool) -> bool {
    if piece.is_packed {
        return piece.records().all(|RecordRef { offset, time, key, body, headers }| {
            let key = key.map(key_text);
            take(MessageRef { body, key: key.as_deref(), headers, ..MessageRef::default() }, offset, time)
        });
    }
    // The topic has dealt with duplicates, and a delay began with the push.
    let waited = now.saturating_sub(piece.stored_at);
    piece.messages().zip(piece.offset..).all(|(message, offset)| {
        let delay = message.delay.map(|delay| delay.saturating_sub(waited));
        take(MessageRef { dedup_id: None, delay, ..message }, offset, piece.stored_at)
    })
}

/// Where a feed that has no cursor begins.
async fn first_cursor(state: &mut State, id: PartitionId, start: Start) -> Cursor {
    let head = state.partitions.head(id);
    let found = match start {
        Start::Version(version) => state.partitions.search(id, |stretch| stretch.catalog_version >= version).await,
        Start::Time(time) => state.partitions.search(id, |stretch| stretch.latest_time >= time).await,
    };
    let (offset, bytes) = found.map_or((head.end, head.end_bytes), |(offset, stretch)| {
        (offset.max(head.start), stretch.end_bytes - stretch.bytes())
    });
    Cursor { offset, bytes, cleared: if let Start::Version(version) = start { version } else { 0 }, entry: 0 }
}

impl Feeds {
    pub fn wake(&mut self, id: PartitionId) {
        self.due.insert(id);
    }

    pub fn tick(&mut self, state: &State) {
        self.resting.clear();
        self.barriers.values_mut().for_each(|barrier| barrier.is_asked = false);
        self.due.extend(state.partitions.ids());
    }

    /// Whether it needs the next tick.
    pub fn is_waiting(&self) -> bool {
        !(self.resting.is_empty() && self.under_way.is_empty() && self.due.is_empty())
    }

    pub fn has_work(&self) -> bool {
        !self.questions.is_empty() || !self.due.is_empty() && self.under_way.len() < UNDER_WAY_MAX
    }

    pub fn ended(&mut self, id: FeedId) {
        self.under_way.remove(&id);
    }

    /// Refuses pushes to a partition that is full of what a queue has not had.
    pub fn check_room(&self, id: PartitionId, state: &State, context: &Context) -> Result<(), Fault> {
        let Some(retention) = context.metadata.retentions.get(&id.topic) else { return Ok(()) };
        let head = state.partitions.head(id);
        let holds_up = |feed: &&FeedEntry| {
            let unfed =
                head.end_bytes - state.partitions.cursor(id, feed.id).map_or(head.end_bytes, |cursor| cursor.bytes);
            let leeway = if self.refused.contains(&(id, feed.id)) { 0 } else { LEEWAY_BYTES };
            unfed > retention.share_bytes().saturating_add(leeway)
        };
        let Some(FeedEntry { queue, .. }) = retention.feeds.iter().find(holds_up) else { return Ok(()) };
        let topic = &context.metadata.topics[&id.topic].name;
        let detail = format!(
            "topic `{topic}` is full of records that queue `{queue}` has not taken; consume from that, unsubscribe it, or \
             raise the topic's limit"
        );
        Err(Fault::new(Code::QUEUE_FULL, detail))
    }

    pub fn handle(&mut self, from: NodeId, check: FeedCheck) {
        if check.is_answer {
            let barrier = self.barriers.entry((check.feed, check.version)).or_default();
            barrier.answers += usize::from(barrier.reached.insert(check.partition));
        } else if self.questions.len() < usize::from(limits::PARTITIONS_MAX) {
            self.questions.push((from, check));
        }
    }

    /// Returns the newest version of the catalog that a question needs in the shard's log.
    pub async fn answer_questions(&mut self, state: &mut State, context: &mut Context) -> u64 {
        let mut needed = 0;
        for (node, check) in std::mem::take(&mut self.questions) {
            needed = needed.max(check.version);
            let id = PartitionId { topic: check.topic, number: check.partition };
            let cursor = state.partitions.cursor(id, check.feed);
            let next = state.partitions.stretches(id, cursor.map_or(0, |cursor| cursor.offset), 1).await.pop();
            let version = next.map_or(state.meta.catalog_version, |(_, stretch)| stretch.catalog_version);
            if version >= check.version && state.outbox.is_clear_through(cursor.map_or(0, |cursor| cursor.entry)).await
                || cursor.is_some_and(|cursor| cursor.cleared >= check.version)
            {
                context.send(node, FeedCheck { from: check.to, to: check.from, is_answer: true, ..check });
            }
        }
        needed
    }

    fn next_due(&mut self) -> Option<PartitionId> {
        let later = self.last_served.and_then(|last| self.due.range(last..).find(|id| **id != last));
        self.last_served = later.or(self.due.first()).copied();
        self.due.take(&self.last_served?)
    }

    /// The steps that can begin now.
    pub async fn next_steps(&mut self, shard: GroupId, state: &mut State, context: &mut Context) -> Vec<Step> {
        let metadata = context.metadata.clone();
        let mut steps = Vec::new();
        while self.under_way.len() < UNDER_WAY_MAX
            && let Some(partition) = self.next_due()
        {
            let Some(retention) = metadata.retentions.get(&partition.topic) else { continue };
            for feed in &retention.feeds {
                let id = (partition, feed.id);
                let cursor = state.partitions.cursor(partition, feed.id);
                let is_behind = cursor.is_none_or(|cursor| cursor.offset < state.partitions.head(partition).end);
                if !is_behind || self.under_way.contains(&id) || self.resting.contains(&id) {
                    continue;
                }
                match self.plan(shard, partition, feed, retention, state, context).await {
                    Some(step) => {
                        self.under_way.insert(id);
                        steps.push(step);
                    }
                    None => drop(self.resting.insert(id)),
                }
            }
        }
        steps
    }

    /// `None` if it has to wait.
    async fn plan(
        &mut self,
        shard: GroupId,
        partition: PartitionId,
        feed: &FeedEntry,
        retention: &Retention,
        state: &mut State,
        context: &mut Context,
    ) -> Option<Step> {
        let cursor = state.partitions.cursor(partition, feed.id);
        let mut start = match cursor {
            Some(cursor) => cursor,
            None => first_cursor(state, partition, feed.start).await,
        };
        // Messages count against a queue's limit only once they have arrived.
        let has_limit = context.metadata.queue(&feed.queue).is_ok_and(|(queue, _)| context.metadata.has_limit(queue));
        let is_congested = state.outbox.waiting().any(|(_, link)| link.made - link.delivered >= FORWARDS_MAX);
        if is_congested || has_limit && !state.outbox.is_clear_through(start.entry).await {
            return None;
        }
        let next = state.partitions.stretches(partition, start.offset, 1).await.pop();
        let stored_under = next.map_or(0, |(_, stretch)| stretch.catalog_version);
        let mut until = u64::MAX;
        for [before, after] in
            retention.sizes.array_windows().filter(|[_, after]| after.version > start.cleared).collect::<Vec<_>>()
        {
            let check = FeedCheck {
                from: shard,
                to: 0,
                topic: partition.topic,
                partition: 0,
                feed: feed.id,
                version: after.version,
                is_answer: false,
            };
            if stored_under < after.version || !self.have_all_reached(&check, before.partitions, context) {
                until = after.version;
                break;
            }
            start.cleared = after.version;
        }
        let limits = if self.refused.contains(&(partition, feed.id)) { TRIAL } else { (STEP_RECORDS, STEP_BYTES) };
        let plan = Plan::make(state, partition, start.offset, limits, |stretch| stretch.catalog_version < until).await;
        let not_before = if let (None, Start::Time(time)) = (cursor, feed.start) { time } else { 0 };
        let from = cursor.map(|cursor| cursor.offset);
        (!plan.pieces.is_empty() || stored_under == 0).then_some(Step {
            id: (partition, feed.id),
            plan,
            from,
            start,
            not_before,
        })
    }

    /// Once a tick, asks some of those of the first partitions that have not said so.
    fn have_all_reached(&mut self, check: &FeedCheck, partitions: u16, context: &mut Context) -> bool {
        let Barrier { reached, answers, is_asked } = self.barriers.entry((check.feed, check.version)).or_default();
        if !std::mem::replace(is_asked, true) {
            let questions = QUESTIONS_MIN + 4 * std::mem::take(answers);
            for partition in (0..partitions).filter(|number| !reached.contains(number)).take(questions) {
                let to = topic::shard_of(check.topic, partition, context.config.shards);
                if let Some(leader) = context.view.leader_of(to) {
                    context.send(leader, FeedCheck { to, partition, ..check.clone() });
                }
            }
        }
        reached.len() >= partitions.into()
    }

    /// The entry for a step whose records have been read, unless its queue has no room or it has ended.
    pub fn entry(
        &mut self,
        step: Step,
        bodies: Vec<Bytes>,
        admission: &mut Admission,
        context: &Context,
    ) -> Option<Feed> {
        let id @ (partition, feed) = step.id;
        self.under_way.remove(&id);
        let metadata = &context.metadata;
        let queue = &metadata.retentions.get(&partition.topic)?.feeds.iter().find(|live| live.id == feed)?.queue;
        let filter = queue_target(metadata, queue, &metadata.subscription(partition.topic, queue).filter).ok()?;
        let from = step.from;
        let Copies { bytes, before_each, end } = Copies::of(step, bodies, &filter, context.cluster_time());
        let batch = Batch::parse(bytes.into()).expect("each record was checked as a message");
        let target = Target { filter: Vec::new(), ..filter };
        let Admitted { count, refusal } = admission.feed(&target, &batch);
        if refusal.is_some() {
            self.refused.insert(id);
        } else {
            self.refused.remove(&id);
        }
        let to = before_each.get(count as usize).copied().unwrap_or(end);
        if from == Some(to.offset) {
            self.resting.insert(id);
            return None;
        }
        self.under_way.insert(id);
        Some(Feed { partition, feed, from, to, target, batch: batch.bytes().slice(batch.span(0..count)) })
    }
}

/// The records of a step that pass a filter, as a batch of messages.
struct Copies {
    bytes: Vec<u8>,
    /// Where the cursor would stand before each, and after all.
    before_each: Vec<Cursor>,
    end: Cursor,
}

impl Copies {
    fn of(Step { plan, start, mut not_before, .. }: Step, bodies: Vec<Bytes>, filter: &Target, now: Micros) -> Self {
        let mut copies = Self { bytes: Vec::new(), before_each: Vec::new(), end: start };
        for (piece, position) in plan.fill(bodies, false) {
            copies.end.bytes = position;
            let is_whole = each_message(&piece, now, |message, offset, time| {
                if copies.before_each.len() >= STEP_RECORDS as usize || copies.bytes.len() >= STEP_BYTES as usize {
                    return false;
                }
                if offset >= start.offset {
                    not_before = if time >= not_before { 0 } else { not_before };
                    if not_before == 0 && filter.accepts(&message) {
                        copies.before_each.push(copies.end);
                        message.write(&mut copies.bytes);
                    }
                    copies.end.offset = offset + 1;
                }
                true
            });
            if !is_whole || piece.bytes.len() > STEP_BYTES as usize {
                break;
            }
        }
        copies
    }
}
