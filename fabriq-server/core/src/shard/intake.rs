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
    Run, Shard,
    memory::Seen,
    op::{Store, Target},
    references::Referenced,
};
use crate::{
    QueueId,
    planted::{self, Bug},
};

/// A larger message is a run by itself, so that the size of a lease is known without reading bodies.
const LARGE_MESSAGE_BYTES: usize = 4096;

/// The entry being applied, and the holds on its messages so far.
pub(super) struct Intake<'a> {
    pub entry: u64,
    pub batch: &'a Batch,
    pub referenced: Referenced,
    duplicates: Vec<Duplicate>,
}

impl<'a> Intake<'a> {
    pub fn new(entry: u64, batch: &'a Batch) -> Self {
        Self { entry, batch, referenced: Referenced::new(batch), duplicates: Vec::new() }
    }
}

impl Target {
    pub fn plain(queue: QueueId) -> Self {
        Self { queue, delay: 0, dedup_window: 0, filter: Vec::new() }
    }

    /// About what it takes in a record.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.filter.iter().map(|(name, value)| 32 + name.len() + value.len()).sum::<usize>()
    }

    pub fn accepts(&self, message: &MessageRef) -> bool {
        self.filter.iter().all(|(name, value)| message.headers.contains(&(name, value)))
    }
}

impl Shard {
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
        let mut intake = Intake::new(entry, batch);
        self.enqueue(&mut intake, 0..batch.count(), &op.targets);
        self.references.add(entry, intake.referenced);
        let mut duplicates = intake.duplicates;
        duplicates.sort_by_key(|duplicate| duplicate.position);
        duplicates.dedup_by_key(|duplicate| duplicate.position);
        let result = Pushed { entry, accepted: batch.count(), duplicates, refusal: op.refusal };
        self.memory.record(op.session, op.sequence, result.clone(), self.meta.now);
        result.into()
    }

    /// Puts messages that belong on this shard into each target queue, as runs that are as long as can be.
    pub(super) fn enqueue(&mut self, intake: &mut Intake, messages: Range<u32>, targets: &[Target]) {
        for target in targets {
            let mut open: Option<(Range<u32>, Traits)> = None;
            for offset in messages.clone() {
                let traits = self.traits(intake, offset, target);
                match (&mut open, traits) {
                    (Some((run, same)), Some(traits)) if *same == traits && !traits.single => run.end += 1,
                    _ => {
                        let closed = std::mem::replace(&mut open, traits.map(|traits| (offset..offset + 1, traits)));
                        self.admit(intake, target.queue, closed);
                    }
                }
            }
            self.admit(intake, target.queue, open);
        }
    }

    /// How a message is to be queued in `target`, or `None` if it is filtered out or a duplicate.
    fn traits(&mut self, intake: &mut Intake, offset: u32, target: &Target) -> Option<Traits> {
        let large = intake.batch.span(offset..offset + 1).len() > LARGE_MESSAGE_BYTES;
        if !intake.batch.has_attributes() {
            return target.filter.is_empty().then_some(Traits {
                delay: target.delay,
                key: None,
                priority: 0,
                single: large,
            });
        }
        let message = intake.batch.message(offset);
        if !target.accepts(&message) {
            return None;
        }
        if let Some(id) = message.dedup_id {
            let seen = Seen { entry: intake.entry, offset, until: self.meta.now + target.dedup_window };
            if let Some(first) = self.memory.deduplicate(dedup_hash(target.queue, message.key, id), seen, self.meta.now)
            {
                intake.duplicates.push(Duplicate { position: offset, entry: first.entry, offset: first.offset });
                return None;
            }
        }
        let key = message.key.map(|key| ring::hash(key.as_bytes()));
        let delay = message.delay.unwrap_or(target.delay);
        Some(Traits { delay, key, priority: message.priority, single: large || key.is_some() })
    }

    fn admit(&mut self, intake: &mut Intake, queue: QueueId, run: Option<(Range<u32>, Traits)>) {
        let Some((messages, traits)) = run else { return };
        let now = self.meta.now;
        let run = self.sequenced(Run {
            sequence: 0,
            entry: intake.entry,
            offset: messages.start,
            count: messages.len() as u32,
            bytes: intake.referenced.hold(intake.batch, messages),
            attempts: 0,
            stored_at: now,
            ready_at: now + traits.delay,
            key: traits.key,
            priority: traits.priority,
            suspect: false,
            abandoned: 0,
            progress: 0,
            origin: None,
        });
        self.queues.change(queue).admit(run, now);
    }
}

/// What neighbours must share to be one run.
#[derive(Clone, Copy, PartialEq)]
struct Traits {
    delay: u64,
    key: Option<u64>,
    priority: u8,
    single: bool,
}

/// Part of the stored format.
fn dedup_hash(queue: QueueId, key: Option<&str>, id: &str) -> u128 {
    let key = key.unwrap_or_default();
    let mut hasher = Xxh3Default::new();
    for part in [&queue.to_le_bytes(), &(key.len() as u32).to_le_bytes(), key.as_bytes(), id.as_bytes()] {
        hasher.update(part);
    }
    hasher.digest128()
}
