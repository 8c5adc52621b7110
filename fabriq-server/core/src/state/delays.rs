//! The messages of a queue that wait for a delay or a back-off to end.

use fabriq_protocol::{Micros, archived, records, request::QueuePosition};

use super::run::Run;
use crate::store::{Space, Table, keys::TableId};

/// The row is written again for each message that leaves it, so it is kept small.
const BATCH_MESSAGES_MAX: usize = 32;
const GONE: Micros = 0;

records! { 147 => BackingOff, 123 => DelayedBatch }

archived! {
    /// When a run's back-off ends.
    pub struct BackingOff {
        due: Micros,
    }

    /// Neighbours in one entry that each have a delay of their own, as one row.
    pub struct DelayedBatch {
        /// All of its messages, as they came.
        run: Run,
        /// For each message, when it is due. Zero once it has left.
        dues: Vec<Micros>,
    }
}

impl DelayedBatch {
    fn first_due(&self) -> Option<Micros> {
        self.dues.iter().copied().filter(|&due| due != GONE).min()
    }

    /// Takes out the first neighbours that are due at this time.
    fn take(&mut self, due: Micros) -> Run {
        let first = self.dues.iter().position(|&other| other == due).expect("it is keyed by one of its times");
        let count = self.dues[first..].iter().take_while(|&&other| other == due).count();
        self.dues[first..first + count].fill(GONE);
        Run { ready_at: due, ..self.run.part(first..first + count) }
    }
}

/// Runs and batches are keyed by their next time, and then by their end.
pub(super) struct Delays {
    runs: Table<2, Run>,
    batches: Table<2, DelayedBatch>,
    /// Finds the runs that have had an attempt, by their end. It lacks those of format 1, which replicas may have
    /// replayed or not, so applying an entry never depends on it.
    backing_off: Table<1, BackingOff>,
}

impl Delays {
    pub fn open(space: &Space, scope: &[u8], is_empty: bool) -> Self {
        Self {
            runs: space.table(TableId::Delayed, scope, 64).known_empty(is_empty),
            batches: space.table(TableId::DelayedBatches, scope, 64).known_empty(is_empty),
            backing_off: space.table(TableId::BackingOff, scope, 64).known_empty(is_empty),
        }
    }

    pub fn add(&mut self, due: Micros, run: Run) {
        if run.attempts > 0 {
            self.backing_off.add([run.end()], BackingOff { due });
        }
        self.runs.add([due, run.end()], run);
    }

    /// Takes new messages that each have a time of their own.
    pub fn add_each(&mut self, run: &Run, dues: &[Micros]) {
        for (first, dues) in (0..).step_by(BATCH_MESSAGES_MAX).zip(dues.chunks(BATCH_MESSAGES_MAX)) {
            self.put_batch(DelayedBatch { run: run.part(first..first + dues.len()), dues: dues.to_vec() });
        }
    }

    fn put_batch(&mut self, batch: DelayedBatch) {
        if let Some(due) = batch.first_due() {
            self.batches.add([due, batch.run.end()], batch);
        }
    }

    fn remove(&mut self, place: [u64; 2]) -> Option<Run> {
        let run = self.runs.remove(place)?;
        if run.attempts > 0 {
            self.backing_off.remove([run.end()]);
        }
        Some(run)
    }

    fn first(&mut self) -> Option<[u64; 2]> {
        let first_run = self.runs.first().map(|(place, _)| place);
        first_run.into_iter().chain(self.batches.first().map(|(place, _)| place)).min()
    }

    pub fn next_due(&mut self) -> Option<Micros> {
        self.first().map(|[due, _]| due)
    }

    /// Takes out the first run, with its time, if that is not after `now`.
    pub fn take_due(&mut self, now: Micros) -> Option<(Micros, Run)> {
        let place @ [due, _] = self.first().filter(|[due, _]| *due <= now)?;
        if self.batches.first().is_none_or(|(first, _)| first != place) {
            return Some((due, self.remove(place)?));
        }
        let mut batch = self.batches.remove(place)?;
        let run = batch.take(due);
        self.put_batch(batch);
        Some((due, run))
    }

    /// When the back-off ends of the run that this message would be in.
    pub fn backoff_end(&mut self, sequence: u64) -> Option<Micros> {
        self.backing_off.scan([sequence.checked_add(1)?], 1).next().map(|(_, run)| run.due)
    }

    /// Takes one message out of those that back off until `due`, if it has had no attempt since.
    pub fn take_backing_off(
        &mut self,
        QueuePosition { sequence, attempt, .. }: QueuePosition,
        due: Micros,
    ) -> Option<Run> {
        let (place, run) = self.runs.scan([due, sequence.checked_add(1)?], 1).next()?;
        if !run.holds(sequence) || run.attempts != attempt || attempt == 0 {
            return None;
        }
        let (taken, rest) = self.remove(place)?.split_around(sequence);
        rest.for_each(|run| self.add(place[0], run));
        Some(taken)
    }

    pub fn checkpoint(&mut self, sharers: usize) {
        self.runs.checkpoint_shared(sharers);
        self.batches.checkpoint_shared(sharers);
        self.backing_off.checkpoint_shared(sharers);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{TestSpace, run};

    #[test]
    fn messages_with_their_own_delays_share_rows_and_leave_in_the_order_of_their_times() {
        let mut rng = fastrand::Rng::with_seed(1);
        let space = TestSpace::default();
        let mut delays = Delays::open(&space, b"", true);
        let mut dues: Vec<Micros> = (0..3200).map(|_| rng.u64(1..500)).collect();
        delays.add_each(&run(0, 3200), &dues);
        delays.checkpoint(1);
        assert_eq!(space.write(), 100);
        delays.add(250, Run { ready_at: 250, ..run(3200, 2) });
        dues.extend([250, 250]);

        let mut left = Vec::new();
        let mut bytes = 0;
        for now in 0..500 {
            while let Some((due, run)) = delays.take_due(now) {
                assert_eq!((due, run.ready_at), (now, now));
                left.extend((run.sequence..run.end()).map(|sequence| (due, sequence)));
                bytes += run.bytes;
            }
            if now % 50 == 0 {
                delays.checkpoint(1);
                space.write();
                delays = Delays::open(&space, b"", false);
            }
        }
        let mut expected: Vec<_> = dues.into_iter().zip(0..).collect();
        expected.sort_unstable();
        assert_eq!(left, expected);
        assert_eq!(bytes, run(0, 3200).bytes + run(0, 2).bytes);
        assert_eq!(delays.next_due(), None);
    }
}
