//! How the messages of an entry enter queues.

use std::ops::Range;

use fabriq_protocol::{
    batch::{Batch, MessageRef},
    limits::IMPORTED_ID_WINDOW,
    reply::{Duplicate, Pushed, Reply},
    request::IMPORTED_ID_PREFIX,
    ring,
};
use xxhash_rust::xxh3::xxh3_128;

use super::{
    keyed::KeyedBatch,
    machine::State,
    message_groups::{key_group, tenant_group},
    op::{Store, Target, Tick},
    queues::window_share,
    recent_ids::Id,
    recent_ids::Seen,
    references::Referenced,
    run::{PLAIN, Run},
};
use crate::QueueId;

/// A larger message is a run by itself, so that the size of a lease is known without reading bodies.
const LARGE_MESSAGE_BYTES: usize = 4096;
/// A tenant's turn is one run, so this bounds how long it keeps the others waiting.
const TURN_MESSAGES_MAX: usize = 16;
/// Looking at this many messages takes about as long as queueing one run.
const LOOKS_PER_STEP: usize = 16;
/// These stand for a key in the scope of a deduplication id.
pub(super) const NO_KEY: u64 = 0;
const ANY_KEY: u64 = 1;

/// The entry being applied, and the holds on its messages so far.
pub(super) struct Incoming<'a> {
    pub entry: u64,
    pub batch: &'a Batch,
    pub referenced: Referenced,
    pub duplicates: Vec<Duplicate>,
    /// Where its messages begin in a partition.
    pub first_offset: Option<u64>,
}

impl<'a> Incoming<'a> {
    pub fn new(entry: u64, batch: &'a Batch) -> Self {
        Self { entry, batch, referenced: Referenced::new(batch), duplicates: Vec::new(), first_offset: None }
    }
}

impl Target {
    /// Each message goes to the partition of its key.
    pub const BY_KEY: u16 = u16::MAX;

    pub fn is_topic(&self) -> bool {
        self.partitions > 0
    }

    pub fn plain(queue: QueueId) -> Self {
        Self {
            queue,
            partition: 0,
            partitions: 0,
            delay: 0,
            dedup_window: 0,
            only_reserves: false,
            is_format_2: true,
            filter: Vec::new(),
        }
    }

    /// About what it takes in a record.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.filter.iter().map(|(name, value)| 32 + name.len() + value.len()).sum::<usize>()
    }

    pub fn accepts(&self, message: &MessageRef) -> bool {
        self.filter.iter().all(|(name, value)| message.headers.contains(&(name, value)))
    }
}

/// Whether a batch's messages make one run, with no need to look at each.
fn are_alike(batch: &Batch) -> bool {
    !batch.has_attributes() && batch.longest() <= LARGE_MESSAGE_BYTES
}

/// The hashes of a batch's keys, if its messages make one row in this target.
fn keys_of_one_row<'a>(batch: &'a Batch, target: &Target) -> Option<&'a [u64]> {
    let takes_all = target.is_format_2 && target.delay == 0 && target.filter.is_empty() && !target.only_reserves;
    batch.key_hashes().filter(|_| takes_all && batch.longest() <= LARGE_MESSAGE_BYTES)
}

/// What it takes to queue some of a batch's messages in some targets, as their leader foresees it.
pub(crate) struct Work {
    pub messages: u32,
    pub steps: usize,
}

impl Work {
    /// For as many of these messages, from the first on, as take about `steps_max`. That is at least one.
    pub fn of(batch: &Batch, messages: Range<u32>, targets: &[Target], steps_max: usize) -> Self {
        if are_alike(batch) || messages.is_empty() || targets.first().is_some_and(Target::is_topic) {
            return Self { messages: messages.len() as u32, steps: targets.len() };
        }
        let looks_max = (steps_max / targets.len().max(1)).saturating_mul(LOOKS_PER_STEP);
        let is_one_row = targets.iter().all(|target| keys_of_one_row(batch, target).is_some());
        let may_share = batch.longest() <= LARGE_MESSAGE_BYTES && targets.iter().all(|target| target.filter.is_empty());
        let mut last = None;
        let mut looks = 0;
        let mut count = 0;
        for offset in messages {
            let continues_run = if is_one_row {
                count > 0
            } else {
                let MessageRef { key, dedup_id, tenant, delay, priority, .. } = batch.message(offset);
                let has_delay = delay.map(|delay| delay > 0);
                let traits = (may_share && key.or(dedup_id).or(tenant).is_none()).then_some((has_delay, priority));
                traits.is_some() & (std::mem::replace(&mut last, traits) == traits)
            };
            looks += if continues_run { 1 } else { LOOKS_PER_STEP };
            count += 1;
            if looks >= looks_max {
                break;
            }
        }
        Self { messages: count, steps: looks.div_ceil(LOOKS_PER_STEP) * targets.len() }
    }
}

impl State {
    pub(super) async fn store(&mut self, entry: u64, op: Store, batch: &Batch) -> Reply {
        if let Some(reply) = self.memory.answer_repeat(op.session, op.sequence).await {
            return reply;
        }
        let mut incoming = Incoming::new(entry, batch);
        self.enqueue(&mut incoming, 0..batch.count(), &op.targets).await;
        self.references.add(entry, incoming.referenced);
        let mut duplicates = incoming.duplicates;
        duplicates.sort_by_key(|duplicate| duplicate.position);
        duplicates.dedup_by_key(|duplicate| duplicate.position);
        let entry = incoming.first_offset.unwrap_or(entry);
        let result = Pushed { entry, accepted: batch.count(), duplicates, refusal: op.refusal };
        self.memory.record(op.session, op.sequence, result.clone(), self.meta.now).await;
        result.into()
    }

    pub(super) async fn tick(&mut self, entry: u64, op: &Tick, batch: &Batch) {
        if self.ticks.advance(op.schedule, op.at) {
            let mut incoming = Incoming::new(entry, batch);
            self.enqueue(&mut incoming, 0..batch.count(), &op.targets).await;
            self.references.add(entry, incoming.referenced);
        }
    }

    /// Puts messages that belong on this shard into each target queue, as runs that are as long as can be.
    pub(super) async fn enqueue(&mut self, incoming: &mut Incoming<'_>, messages: Range<u32>, targets: &[Target]) {
        let batch = incoming.batch;
        let room = window_share(targets.len());
        if messages.is_empty() {
            return;
        }
        if let [topic] = targets
            && topic.is_topic()
        {
            return Box::pin(self.append(incoming, messages, topic)).await;
        }
        for (target, copy) in targets.iter().zip(1..) {
            // Other replicas may have applied an entry of format 1 before they were upgraded.
            let place = Place { queue: target.queue, copy: if target.is_format_2 { copy } else { 0 }, room };
            if are_alike(batch) {
                let traits = self.traits(incoming, messages.start, target).await;
                let stretch = traits.map(|(traits, _)| Stretch { messages: messages.clone(), traits, own: Vec::new() });
                self.admit(incoming, place, stretch).await;
                continue;
            }
            self.queues.steps += messages.len() / LOOKS_PER_STEP;
            if let Some(hashes) = keys_of_one_row(batch, target) {
                let own =
                    hashes[messages.start as usize..messages.end as usize].iter().copied().map(key_group).collect();
                let traits = Traits { delay: 0, own: Own::Key, tenant: 0, priority: 0, run_max: usize::MAX };
                self.admit(incoming, place, Some(Stretch { messages: messages.clone(), traits, own })).await;
                continue;
            }
            let mut open: Option<Stretch> = None;
            for offset in messages.clone() {
                match (&mut open, self.traits(incoming, offset, target).await) {
                    (Some(open), Some((traits, own)))
                        if open.traits == traits && open.messages.len() < traits.run_max =>
                    {
                        open.messages.end += 1;
                        open.own.extend(own);
                    }
                    (_, next) => {
                        let begin =
                            |(traits, own)| Stretch { messages: offset..offset + 1, traits, own: Vec::from_iter(own) };
                        let ended = std::mem::replace(&mut open, next.map(begin));
                        self.admit(incoming, place, ended).await;
                    }
                }
            }
            self.admit(incoming, place, open).await;
        }
    }

    /// How a message is to be queued in `target`, and what is its [`Own`]. `None` if it is filtered out or a duplicate.
    async fn traits(
        &mut self,
        incoming: &mut Incoming<'_>,
        offset: u32,
        target: &Target,
    ) -> Option<(Traits, Option<u64>)> {
        let run_max = if incoming.batch.span(offset..offset + 1).len() > LARGE_MESSAGE_BYTES { 1 } else { usize::MAX };
        if !incoming.batch.has_attributes() {
            let plain = Traits { delay: target.delay, own: Own::Nothing, tenant: 0, priority: 0, run_max };
            return (target.filter.is_empty() && !target.only_reserves).then_some((plain, None));
        }
        let message = incoming.batch.message(offset);
        if !target.accepts(&message) {
            return None;
        }
        let key = message.key.map(|key| ring::hash(key.as_bytes()));
        if let Some(id) = message.dedup_id {
            let (scope, entry) = match target.only_reserves {
                true => (ANY_KEY, u64::from_le_bytes(message.body.try_into().ok()?)),
                false => (key.unwrap_or(NO_KEY), incoming.entry),
            };
            let is_imported = target.is_format_2 && id.starts_with(IMPORTED_ID_PREFIX);
            let window = target.dedup_window.max(if is_imported { IMPORTED_ID_WINDOW } else { 0 });
            let id = dedup_hash(target.queue, scope, id);
            if let Some(first) = self.memory.find_original(id, self.meta.now).await {
                incoming.duplicates.push(Duplicate { position: offset, entry: first.entry, offset: first.offset });
                return None;
            }
            let seen = Seen { entry, offset, until: self.meta.now + window };
            match target.is_format_2 {
                true => self.memory.remember(id, seen, self.meta.now).await,
                false => self.memory.remember_in_rows(id, seen),
            }
        }
        if target.only_reserves {
            return None;
        }
        let tenant = message.tenant.filter(|_| key.is_none() && message.priority == 0);
        let delay = message.delay.unwrap_or(target.delay);
        let is_alone = key.is_some() && (delay > 0 || message.priority > 0 || !target.is_format_2);
        let (tenant, run_max) = match tenant.map(|tenant| ring::hash(tenant.as_bytes())) {
            Some(hash) if target.is_format_2 => (tenant_group(hash), run_max.min(TURN_MESSAGES_MAX)),
            Some(hash) => (!hash, run_max.min(TURN_MESSAGES_MAX)),
            None => (0, if is_alone { 1 } else { run_max }),
        };
        let traits = Traits { delay, own: Own::Nothing, tenant, priority: message.priority, run_max };
        Some(match key {
            Some(hash) => (Traits { own: Own::Key, ..traits }, Some(key_group(hash))),
            None if message.delay > Some(0) && tenant == 0 && target.is_format_2 => {
                (Traits { own: Own::Delay, delay: 0, ..traits }, Some(delay))
            }
            None => (traits, None),
        })
    }

    /// The first message with this deduplication id, under the key with this hash.
    pub async fn find_original(&mut self, queue: QueueId, key: u64, id: &str) -> Option<Seen> {
        self.memory.find_original(dedup_hash(queue, key, id), self.meta.now).await
    }

    async fn admit(&mut self, incoming: &mut Incoming<'_>, place: Place, stretch: Option<Stretch>) {
        let Some(Stretch { messages, traits, own }) = stretch else { return };
        let Place { queue, copy, room } = place;
        let now = self.meta.now;
        let run = self.meta.sequenced(Run {
            sequence: 0,
            entry: incoming.entry,
            offset: messages.start,
            count: messages.len() as u32,
            bytes: incoming.referenced.hold(incoming.batch, messages),
            attempts: 0,
            stored_at: now,
            ready_at: now + traits.delay,
            first_leased_at: 0,
            key: None,
            tenant: traits.tenant,
            priority: PLAIN + u16::from(traits.priority),
            suspect: false,
            abandoned: 0,
            has_batched_keys: false,
            copy,
            is_corrected: false,
            progress: 0,
            origin: None,
        });
        self.new_rows += 1 + own.len() / LOOKS_PER_STEP;
        let queue = self.queues.change(queue);
        match traits.own {
            Own::Nothing => queue.admit(run, now).await,
            Own::Key if traits.run_max == 1 => queue.admit(Run { key: Some(own[0]), ..run }, now).await,
            Own::Key => queue.admit_keyed(KeyedBatch::new(run, own), room, now).await,
            Own::Delay if own.iter().all(|delay| *delay == own[0]) => {
                queue.admit(Run { ready_at: now + own[0], ..run }, now).await;
            }
            Own::Delay => queue.admit_delayed(&run, &own.iter().map(|delay| now + delay).collect::<Vec<_>>()),
        }
    }
}

/// One of the queues that get a batch.
#[derive(Clone, Copy)]
struct Place {
    queue: QueueId,
    copy: u16,
    /// The weight of the keyed batches that it may have open.
    room: u64,
}

/// Neighbours that are queued together.
struct Stretch {
    messages: Range<u32>,
    traits: Traits,
    /// For each one, what is its [`Own`].
    own: Vec<u64>,
}

/// What neighbours may differ in.
#[derive(Clone, Copy, PartialEq)]
enum Own {
    Nothing,
    /// As the id of its group.
    Key,
    Delay,
}

/// What neighbours must share to be one run.
#[derive(Clone, Copy, PartialEq)]
struct Traits {
    delay: u64,
    own: Own,
    tenant: u64,
    priority: u8,
    run_max: usize,
}

/// Part of the stored format.
pub(super) fn dedup_hash(queue: QueueId, key: u64, id: &str) -> Id {
    let hash = xxh3_128(&[&queue.to_le_bytes()[..], &key.to_le_bytes(), id.as_bytes()].concat());
    [(hash >> 64) as u64, hash as u64]
}
