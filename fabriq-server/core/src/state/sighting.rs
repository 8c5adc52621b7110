//! Where in a queue some messages were seen.

use std::ops::Range;

use fabriq_protocol::{Micros, search::MessageState};

use super::run::Run;

/// The order in which a shard lists a queue: a section, two numbers within it, and a message's place in the shard's order.
/// The messages of a key come in their own order.
pub(crate) type Position = [u64; 4];

pub(super) const IN_FLIGHT: u64 = 0;
pub(super) const DELAYED: u64 = 1;
pub(super) const DELAYED_BATCHES: u64 = 2;
pub(super) const READY: u64 = 3;
pub(super) const SUCCESSORS: u64 = 4;
pub(super) const CHAINED: u64 = 5;
pub(super) const UNOPENED: u64 = 6;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Spot {
    /// With the first message's position in the lease.
    Leased {
        lease: u64,
        position: u32,
        granted_at: Micros,
        deadline: Micros,
    },
    /// It was leased with others of its key, and waits for their leases to end too.
    Returned {
        due: Micros,
    },
    Delayed {
        due: Micros,
    },
    /// With the time that its batch is keyed by. Its own is its `ready_at`.
    InDelayedBatch {
        first_due: Micros,
    },
    Ready,
    /// In the group of its key or tenant.
    Successor {
        group: u64,
        turn: u64,
    },
    /// It waits in an open batch.
    Chained,
    /// That it heads its key is a guess, which is wrong if an earlier unopened batch has the key.
    Unopened {
        is_head: bool,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Sighting {
    pub spot: Spot,
    pub run: Run,
}

/// The next of a section's sightings.
#[derive(Default)]
pub(super) struct Page {
    pub sightings: Vec<Sighting>,
    pub has_more: bool,
}

impl Page {
    /// From what each of up to `rows_max` rows has.
    pub fn of_rows<R: IntoIterator<Item = Sighting>>(rows: impl Iterator<Item = R>, rows_max: usize) -> Self {
        let mut page = Self::default();
        for (number, row) in (1..=rows_max).zip(rows) {
            page.sightings.extend(row);
            page.has_more = number == rows_max;
        }
        page
    }
}

impl Sighting {
    pub fn state(&self) -> MessageState {
        match self.spot {
            Spot::Leased { .. } => MessageState::Leased,
            Spot::Delayed { .. } | Spot::InDelayedBatch { .. } => MessageState::Delayed,
            Spot::Ready | Spot::Unopened { is_head: true } => MessageState::Ready,
            Spot::Successor { .. } if self.run.key.is_none() => MessageState::Ready,
            Spot::Successor { .. } | Spot::Returned { .. } | Spot::Chained | Spot::Unopened { .. } => {
                MessageState::BehindKey
            }
        }
    }

    /// Whether it keeps a place behind its key's head, or may.
    pub fn is_successor(&self) -> bool {
        matches!(self.spot, Spot::Successor { .. } | Spot::Chained | Spot::Unopened { .. }) && self.run.has_keys()
    }

    /// That of its message at this place in the shard's order.
    pub fn position(&self, sequence: u64) -> Position {
        match self.spot {
            Spot::Leased { .. } | Spot::Returned { .. } => [IN_FLIGHT, 0, 0, sequence],
            Spot::Delayed { due } => [DELAYED, due, 0, sequence],
            Spot::InDelayedBatch { first_due } => [DELAYED_BATCHES, first_due, 0, sequence],
            Spot::Ready => [READY, u64::from(!self.run.priority), 0, sequence],
            Spot::Successor { group, turn } => [SUCCESSORS, group, turn, sequence],
            Spot::Chained => [CHAINED, 0, 0, sequence],
            Spot::Unopened { .. } => [UNOPENED, 0, 0, sequence],
        }
    }

    /// Those of its messages that have one of these places in the shard's order, if any has.
    pub fn within(&self, sequences: Range<u64>) -> Option<Self> {
        let sequences = sequences.start.max(self.run.sequence)..sequences.end.min(self.run.end());
        if sequences.is_empty() {
            return None;
        }
        let mut spot = self.spot;
        if let Spot::Leased { position, .. } = &mut spot {
            *position += (sequences.start - self.run.sequence) as u32;
        }
        Some(Self { spot, run: self.run.within(sequences) })
    }
}
