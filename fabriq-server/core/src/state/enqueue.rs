//! How the messages of an entry enter queues.

use std::ops::Range;

use fabriq_protocol::{
    batch::{Batch, MessageRef},
    fault::{Code, Fault},
    reply::{Duplicate, Pushed, Reply},
    ring,
};
use xxhash_rust::xxh3::Xxh3Default;

use super::{
    machine::State,
    memory::Seen,
    message_groups::{key_group, tenant_group},
    op::{Store, Target},
    references::Referenced,
    run::{PLAIN, Run},
};
use crate::{
    QueueId,
    planted::{self, Bug},
};

/// A larger message is a run by itself, so that the size of a lease is known without reading bodies.
const LARGE_MESSAGE_BYTES: usize = 4096;
/// A tenant's turn is one run, so this bounds how long it keeps the others waiting.
const TURN_MESSAGES_MAX: usize = 16;
/// Looking at this many messages takes about as long as queueing one run.
const LOOKS_PER_STEP: usize = 16;
/// These stand for a key in the scope of a deduplication id.
const NO_KEY: u64 = 0;
const ANY_KEY: u64 = 1;

/// The entry being applied, and the holds on its messages so far.
pub(super) struct Incoming<'a> {
    pub entry: u64,
    pub batch: &'a Batch,
    pub referenced: Referenced,
    duplicates: Vec<Duplicate>,
}

impl<'a> Incoming<'a> {
    pub fn new(entry: u64, batch: &'a Batch) -> Self {
        Self { entry, batch, referenced: Referenced::new(batch), duplicates: Vec::new() }
    }
}

impl Target {
    pub fn plain(queue: QueueId) -> Self {
        Self { queue, delay: 0, dedup_window: 0, only_reserves: false, has_tenant_ids: true, filter: Vec::new() }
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
pub(crate) fn are_alike(batch: &Batch) -> bool {
    !batch.has_attributes() && batch.longest() <= LARGE_MESSAGE_BYTES
}

impl State {
    pub(super) fn store(&mut self, entry: u64, op: Store, batch: &Batch) -> Reply {
        match self.memory.sessions.get([op.session]) {
            None => return Fault::new(Code::FORGOTTEN, "the producer's session has expired").into(),
            Some(_) if planted::is(Bug::ForgetLastBatch) => {}
            Some(last) if op.sequence == last.sequence => return last.result.clone().into(),
            Some(last) if op.sequence < last.sequence => {
                return Fault::new(Code::FORGOTTEN, "the producer has sent a later batch").into();
            }
            Some(_) => {}
        }
        let mut incoming = Incoming::new(entry, batch);
        self.enqueue(&mut incoming, 0..batch.count(), &op.targets);
        self.references.add(entry, incoming.referenced);
        let mut duplicates = incoming.duplicates;
        duplicates.sort_by_key(|duplicate| duplicate.position);
        duplicates.dedup_by_key(|duplicate| duplicate.position);
        let result = Pushed { entry, accepted: batch.count(), duplicates, refusal: op.refusal };
        self.memory.record(op.session, op.sequence, result.clone(), self.meta.now);
        result.into()
    }

    /// Puts messages that belong on this shard into each target queue, as runs that are as long as can be.
    pub(super) fn enqueue(&mut self, incoming: &mut Incoming, messages: Range<u32>, targets: &[Target]) {
        let are_alike = are_alike(incoming.batch);
        for target in targets {
            if are_alike && !messages.is_empty() {
                let run = self.traits(incoming, messages.start, target).map(|traits| (messages.clone(), traits));
                self.admit(incoming, target.queue, run);
                continue;
            }
            self.queues.steps += messages.len() / LOOKS_PER_STEP;
            let mut open: Option<(Range<u32>, Traits)> = None;
            for offset in messages.clone() {
                let traits = self.traits(incoming, offset, target);
                match (&mut open, traits) {
                    (Some((run, same)), Some(traits)) if *same == traits && run.len() < traits.run_max => run.end += 1,
                    _ => {
                        let closed = std::mem::replace(&mut open, traits.map(|traits| (offset..offset + 1, traits)));
                        self.admit(incoming, target.queue, closed);
                    }
                }
            }
            self.admit(incoming, target.queue, open);
        }
    }

    /// How a message is to be queued in `target`, or `None` if it is filtered out or a duplicate.
    fn traits(&mut self, incoming: &mut Incoming, offset: u32, target: &Target) -> Option<Traits> {
        let run_max = if incoming.batch.span(offset..offset + 1).len() > LARGE_MESSAGE_BYTES { 1 } else { usize::MAX };
        if !incoming.batch.has_attributes() {
            let plain = Traits { delay: target.delay, key: None, tenant: 0, priority: 0, run_max };
            return (target.filter.is_empty() && !target.only_reserves).then_some(plain);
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
            let seen = Seen { entry, offset, until: self.meta.now + target.dedup_window };
            if let Some(first) = self.memory.deduplicate(dedup_hash(target.queue, scope, id), seen, self.meta.now) {
                incoming.duplicates.push(Duplicate { position: offset, entry: first.entry, offset: first.offset });
                return None;
            }
        }
        let tenant = message.tenant.filter(|_| key.is_none() && message.priority == 0);
        let (tenant, run_max) = match tenant.map(|tenant| ring::hash(tenant.as_bytes())) {
            Some(hash) if target.has_tenant_ids => (tenant_group(hash), run_max.min(TURN_MESSAGES_MAX)),
            Some(hash) => (!hash, run_max.min(TURN_MESSAGES_MAX)),
            None => (0, if key.is_some() { 1 } else { run_max }),
        };
        let delay = message.delay.unwrap_or(target.delay);
        (!target.only_reserves).then_some(Traits {
            delay,
            key: key.map(key_group),
            tenant,
            priority: message.priority,
            run_max,
        })
    }

    /// The first message with this deduplication id, under the key with this hash.
    pub fn find_original(&mut self, queue: QueueId, key: u64, id: &str) -> Option<Seen> {
        self.memory.find_original(dedup_hash(queue, key, id), self.meta.now)
    }

    fn admit(&mut self, incoming: &mut Incoming, queue: QueueId, run: Option<(Range<u32>, Traits)>) {
        let Some((messages, traits)) = run else { return };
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
            key: traits.key,
            tenant: traits.tenant,
            priority: PLAIN + u16::from(traits.priority),
            suspect: false,
            abandoned: 0,
            progress: 0,
            origin: None,
        });
        self.new_rows += 1;
        self.queues.change(queue).admit(run, now);
    }
}

/// What neighbours must share to be one run.
#[derive(Clone, Copy, PartialEq)]
struct Traits {
    delay: u64,
    key: Option<u64>,
    tenant: u64,
    priority: u8,
    run_max: usize,
}

/// Part of the stored format.
fn dedup_hash(queue: QueueId, key: u64, id: &str) -> u128 {
    let mut hasher = Xxh3Default::new();
    for part in [&queue.to_le_bytes()[..], &key.to_le_bytes(), id.as_bytes()] {
        hasher.update(part);
    }
    hasher.digest128()
}
