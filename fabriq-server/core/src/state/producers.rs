//! What a partition remembers of a producer that numbers its records, so that a repeated batch is stored once.

use fabriq_protocol::{
    Micros, SECOND, archived, limits, records,
    topic::{BRIEF_PRODUCER, Label, Placement, sequence_after},
};

/// A producer may have this many batches unconfirmed.
const BATCHES_KEPT: usize = 5;
const IDLE_MAX: Micros = 86_400 * SECOND;

records! { 236 => Producer }

archived! {
    pub struct Producer {
        epoch: u16,
        next_sequence: u32,
        /// The sequence, count and offset of each of its last batches.
        batches: Vec<(u32, u32, u64)>,
        used_at: Micros,
    }
}

impl Producer {
    /// One that is not known may begin anywhere.
    pub(super) fn new(first: &Label, now: Micros) -> Self {
        Self { epoch: first.epoch, next_sequence: first.sequence, batches: Vec::new(), used_at: now }
    }

    pub(super) fn forgotten_at(&self, id: u64) -> Micros {
        self.used_at + if id >= BRIEF_PRODUCER { limits::MEMORY } else { IDLE_MAX }
    }

    /// A batch that is the next gets the offset `end`.
    pub(super) fn place(&mut self, label: &Label, end: u64, now: Micros) -> Placement {
        if label.epoch < self.epoch {
            return Placement::StaleEpoch;
        }
        if label.epoch > self.epoch {
            if label.sequence != 0 {
                return Placement::OutOfOrder;
            }
            *self = Self::new(label, now);
        }
        let is_same = |&&(sequence, count, _): &&(u32, u32, u64)| (sequence, count) == (label.sequence, label.count);
        if let Some(&(.., offset)) = self.batches.iter().find(is_same) {
            return Placement::At(offset);
        }
        if label.sequence != self.next_sequence {
            return Placement::OutOfOrder;
        }
        if self.batches.len() == BATCHES_KEPT {
            self.batches.remove(0);
        }
        self.batches.push((label.sequence, label.count, end));
        self.next_sequence = sequence_after(label.sequence, label.count);
        self.used_at = now;
        Placement::At(end)
    }
}

#[test]
fn repeats_get_their_offset_and_gaps_and_old_epochs_are_refused() {
    let label = |epoch, sequence| Label { producer: 1, epoch, sequence, count: 2, latest_time: 0 };
    let last = i32::MAX as u32;
    let mut producer = Producer::new(&label(3, last), 0);
    let mut place = |epoch, sequence, end| producer.place(&label(epoch, sequence), end, 0);
    assert_eq!([place(3, last, 10), place(3, 1, 12), place(3, last, 14)], [10, 12, 10].map(Placement::At));
    assert_eq!([place(3, 5, 14), place(4, 3, 14)], [Placement::OutOfOrder; 2]);
    assert_eq!([place(4, 0, 14), place(3, 3, 16)], [Placement::At(14), Placement::StaleEpoch]);
    (1..=5).for_each(|batch| assert_eq!(place(4, 2 * batch, 20), Placement::At(20)));
    assert_eq!(place(4, 0, 30), Placement::OutOfOrder);
}
