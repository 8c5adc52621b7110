//! Neighbours in one entry that each have a key, as one row.

use fabriq_protocol::{archived, records};

use crate::state::{Run, run::PLAIN};

/// A message that waits behind another of its key.
pub(super) const WAITING: u8 = 0;
/// The first of its key. It is in a run that is ready or leased.
pub(super) const HEAD: u8 = 1;
/// It is finished, or has gone to its key's group.
pub(super) const GONE: u8 = 2;

/// A row takes about as much memory as this many messages.
const ROW_WEIGHT: u64 = 8;
/// Messages that have gone stay in their row. So many take as much memory as one that is chained.
const SLOTS_PER_WEIGHT: usize = 8;

records! { 148 => KeyedBatch }

archived! {
    pub struct KeyedBatch {
        /// All of its messages, as they came.
        pub run: Run,
        /// For each message, the id of its key's group.
        pub(super) keys: Vec<u64>,
        /// For each message once the batch is open, one of the three states.
        pub(super) states: Vec<u8>,
        /// For each message while the batch is unopened, the end of the one before it with its key, if that was unopened too,
        /// and else zero. It is empty where all are zero.
        pub(super) previous: Vec<u64>,
    }
}

impl KeyedBatch {
    pub fn new(run: Run, keys: Vec<u64>) -> Self {
        Self { run: Run { key: None, has_batched_keys: true, ..run }, keys, states: Vec::new(), previous: Vec::new() }
    }

    /// Some messages of an unopened batch, as this run has them.
    pub(super) fn part(&self, run: Run) -> Self {
        let positions = self.position(run.sequence)..self.position(run.end());
        let previous = self.previous.get(positions.clone()).unwrap_or_default().to_vec();
        Self { previous, ..Self::new(run, self.keys[positions].to_vec()) }
    }

    /// Whether its heads can stay in it. Others may wait long, or are looked for by their key.
    pub(super) fn is_ordinary(&self) -> bool {
        self.run.ready_at <= self.run.stored_at && self.run.priority == PLAIN && self.run.origin.is_none()
    }

    pub(super) fn weight(&self) -> u64 {
        let chained = self.states.iter().filter(|&&state| state != GONE).count();
        ROW_WEIGHT + (self.keys.len() / SLOTS_PER_WEIGHT + chained) as u64
    }

    pub(super) fn position(&self, sequence: u64) -> usize {
        (sequence - self.run.sequence) as usize
    }

    /// The message at this place in the shard's order, with its key.
    pub(super) fn single(&self, sequence: u64) -> Run {
        let key = self.keys[self.position(sequence)];
        Run { key: Some(key), has_batched_keys: false, ..self.run.within(sequence..sequence + 1) }
    }

    /// The longest runs of the messages that are in this state.
    pub(super) fn runs(&self, state: u8) -> impl Iterator<Item = Run> {
        let mut end = 0;
        self.states.chunk_by(PartialEq::eq).filter_map(move |same| {
            end += same.len();
            (same[0] == state).then(|| self.run.part(end - same.len()..end))
        })
    }
}
