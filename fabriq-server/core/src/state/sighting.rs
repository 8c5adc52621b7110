//! Where in a queue some messages were seen.

use std::ops::Range;

use fabriq_protocol::{
    Micros,
    search::{MessageState, Position},
};

use super::run::Run;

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
    Unopened {
        is_head: bool,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Sighting {
    pub spot: Spot,
    pub run: Run,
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

    /// That of its first message.
    pub fn position(&self) -> Position {
        Position { entry: self.run.entry, offset: self.run.offset, sequence: self.run.sequence }
    }

    /// Those of its messages that a list meets at this position or later, if there are any.
    pub fn not_before(self, from: Position) -> Option<Self> {
        let Some(at) = self.run.sequence_of(from.entry, from.offset) else {
            return (self.position() > from).then_some(self);
        };
        self.within(at + u64::from(at < from.sequence)..u64::MAX)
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
