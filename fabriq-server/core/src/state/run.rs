//! Runs of messages, which are what queues hold, and a queue's counters of them.

use std::ops::Range;

use fabriq_protocol::{
    Micros, archived, limits, records,
    reply::{Counts, Origin},
};

use crate::store::SecondaryKey;

/// The priority of a tenant's backlog. Any other message's priority is `PLAIN` plus its priority.
pub(crate) const TENANT_BACKLOG: u16 = 0;
pub(crate) const PLAIN: u16 = 1;

records! { 130 => Run, 131 => QueueCounters }

archived! {
    /// Neighbours in one batch that have shared their fate so far. No two have the same key.
    pub struct Run {
        /// The first message's place in the shard's order; the others follow on.
        pub sequence: u64,
        pub entry: u64,
        pub offset: u32,
        pub count: u32,
        /// Exact for a whole run and for a large message; a split shares it out evenly.
        pub bytes: u32,
        pub attempts: u32,
        pub stored_at: Micros,
        /// When its first delay ends. Age and retention count from here.
        pub ready_at: Micros,
        pub first_leased_at: Micros,
        /// Of a message that is alone, and in its key's group.
        pub key: Option<u64>,
        /// Zero for none, and from the first time that it is taken.
        pub tenant: u64,
        pub priority: u16,
        /// The last attempt ended in silence, so one of these may crash its consumer.
        pub suspect: bool,
        /// How often a consumer vanished before it confirmed the delivery.
        pub abandoned: u8,
        /// Each has a key, which its [batch](super::keyed) has. In format 1 this byte is padding, and so zero.
        pub has_batched_keys: bool,
        /// Its one message has a [correction](super::corrections). That is padding there too.
        pub is_corrected: bool,
        /// Tells apart the copies that a topic's queues have got of one id, wherever they go. It counts from one, and
        /// what format 1 stored has zero until it is [numbered](super::references::References::number_copy).
        pub copy: u16,
        /// How far its consumers have got in pushing its outputs in parts.
        pub progress: u64,
        pub origin: Option<Box<Origin>>,
    }

    /// A queue's counts on a shard.
    #[derive(Default)]
    pub struct QueueCounters {
        /// Ready messages by priority, the highest first. Those in tenants' groups count as the tenant backlog's.
        pub ready: Vec<(u16, u64)>,
        pub delayed: u64,
        pub behind_key: u64,
        pub leased: u64,
        pub bytes: u64,
        pub pushed: u64,
        pub acked: u64,
        pub expired: u64,
        pub dead_lettered: u64,
    }
}

impl Run {
    /// Splits off the first `count` messages, which must be fewer than all.
    pub fn split_front(&mut self, count: u32) -> Run {
        let bytes = (u64::from(self.bytes) * u64::from(count) / u64::from(self.count)) as u32;
        let front = Run { count, bytes, ..self.clone() };
        self.sequence += u64::from(count);
        self.offset += count;
        self.count -= count;
        self.bytes -= bytes;
        front
    }

    /// Some of its messages. The size is shared out evenly, so that all parts add up to the whole.
    pub fn part(&self, positions: Range<usize>) -> Run {
        let bytes_before = |position: usize| (u64::from(self.bytes) * position as u64 / u64::from(self.count)) as u32;
        Run {
            sequence: self.sequence + positions.start as u64,
            offset: self.offset + positions.start as u32,
            count: positions.len() as u32,
            bytes: bytes_before(positions.end) - bytes_before(positions.start),
            ..self.clone()
        }
    }

    /// Its messages at these places in the shard's order, which it must have.
    pub fn within(&self, sequences: Range<u64>) -> Run {
        self.part((sequences.start - self.sequence) as usize..(sequences.end - self.sequence) as usize)
    }

    /// The same, and those before and after them.
    pub fn split_around(&self, sequences: Range<u64>) -> (Run, impl Iterator<Item = Run> + use<>) {
        let rest = [self.sequence..sequences.start, sequences.end..self.end()].map(|rest| self.within(rest));
        (self.within(sequences), rest.into_iter().filter(|run| run.count > 0))
    }

    /// The place in the shard's order of its message with this id.
    pub fn sequence_of(&self, entry: u64, offset: u32) -> Option<u64> {
        let before = offset.checked_sub(self.offset).filter(|&before| entry == self.entry && before < self.count)?;
        Some(self.sequence + u64::from(before))
    }

    /// Finds it by its messages' ids, wherever it is.
    pub fn secondary_key(&self) -> Option<SecondaryKey> {
        Some([self.entry, self.end()])
    }

    /// The most that its messages take in a reply.
    pub fn reply_bytes(&self) -> u32 {
        self.bytes + if self.is_corrected { limits::BODY_BYTES_MAX as u32 } else { 0 }
    }

    pub fn sequences(&self) -> Range<u64> {
        self.sequence..self.end()
    }

    pub fn holds(&self, sequence: u64) -> bool {
        self.sequences().contains(&sequence)
    }

    pub fn has_keys(&self) -> bool {
        self.key.is_some() || self.has_batched_keys
    }

    /// Keys the run among the ready ones, and stays the same as its front is leased.
    pub fn end(&self) -> u64 {
        self.sequence + u64::from(self.count)
    }
}

impl QueueCounters {
    pub fn ready(&self) -> u64 {
        self.ready.iter().map(|(_, count)| count).sum()
    }

    pub fn tenant_backlog(&self) -> u64 {
        self.ready.last().filter(|(priority, _)| *priority == TENANT_BACKLOG).map_or(0, |(_, count)| *count)
    }

    pub(super) fn count_new(&mut self, run: &Run) {
        self.pushed += u64::from(run.count);
        self.bytes += u64::from(run.bytes);
    }

    pub(super) fn add_ready(&mut self, priority: u16, count: u32) {
        match self.ready.binary_search_by(|(other, _)| priority.cmp(other)) {
            Ok(at) => self.ready[at].1 += u64::from(count),
            Err(at) => self.ready.insert(at, (priority, count.into())),
        }
    }

    pub(super) fn remove_ready(&mut self, priority: u16, removed: u32) {
        self.ready.retain_mut(|(other, count)| {
            *count -= if *other == priority { u64::from(removed) } else { 0 };
            *count > 0
        });
    }

    pub fn messages(&self) -> u64 {
        self.ready() + self.delayed + self.behind_key + self.leased
    }

    pub fn counts(&self) -> Counts {
        let QueueCounters { delayed, behind_key, leased, bytes, pushed, acked, expired, dead_lettered, .. } = *self;
        let ready = self.ready();
        Counts { ready, behind_key, leased, delayed, bytes, oldest_age: 0, pushed, acked, expired, dead_lettered }
    }
}
