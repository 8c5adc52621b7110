//! The messages of a queue that wait for a delay or a back-off to end.

use std::ops::{Range, RangeInclusive};

use fabriq_protocol::{Micros, archived, records, request::QueuePosition};

use super::{
    run::Run,
    sighting::{Sighting, Spot},
};
use crate::store::{SecondaryKey, Space, Table, keys::TableId};

/// The row is written again for each message that leaves it, so it is kept small. This is part of the stored format.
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

    /// The neighbours that are left and due at one time, each with that as its `ready_at`.
    fn runs(&self) -> impl Iterator<Item = Run> {
        let mut end = 0;
        self.dues.chunk_by(PartialEq::eq).filter_map(move |same| {
            end += same.len();
            (same[0] != GONE).then(|| Run { ready_at: same[0], ..self.run.part(end - same.len()..end) })
        })
    }

    fn sightings(&self, first_due: Micros) -> impl Iterator<Item = Sighting> {
        self.runs().map(move |run| Sighting { spot: Spot::InDelayedBatch { first_due }, run })
    }

    /// Takes out neighbours that are due at one time.
    fn take(&mut self, positions: Range<usize>) -> Run {
        let run = Run { ready_at: self.dues[positions.start], ..self.run.part(positions.clone()) };
        self.dues[positions].fill(GONE);
        run
    }

    /// Takes out the first neighbours that are due at this time.
    fn take_due(&mut self, due: Micros) -> Run {
        let first = self.dues.iter().position(|&other| other == due).expect("it is keyed by one of its times");
        self.take(first..first + self.dues[first..].iter().take_while(|&&other| other == due).count())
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
    pub fn new(space: &Space, scope: &[u8], is_empty: bool) -> Self {
        Self {
            runs: space.table(TableId::Delayed, scope, 64).indexed(Run::secondary_key).known_empty(is_empty),
            batches: space
                .table(TableId::DelayedBatches, scope, 64)
                .indexed(|batch: &DelayedBatch| batch.run.secondary_key())
                .known_empty(is_empty),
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

    async fn remove(&mut self, place: [u64; 2]) -> Option<Run> {
        let run = self.runs.remove(place).await?;
        if run.attempts > 0 {
            self.backing_off.remove([run.end()]).await;
        }
        Some(run)
    }

    pub async fn load_front(&mut self) {
        self.runs.load_front().await;
        self.batches.load_front().await;
    }

    fn front(&self) -> Option<[u64; 2]> {
        let first_run = self.runs.front().map(|(place, _)| place);
        first_run.into_iter().chain(self.batches.front().map(|(place, _)| place)).min()
    }

    pub fn next_due(&self) -> Option<Micros> {
        self.front().map(|[due, _]| due)
    }

    /// Takes out the first run, with its time, if that is not after `now`.
    pub async fn take_due(&mut self, now: Micros) -> Option<(Micros, Run)> {
        self.load_front().await;
        let place @ [due, _] = self.front().filter(|[due, _]| *due <= now)?;
        if self.batches.front().is_none_or(|(first, _)| first != place) {
            return Some((due, self.remove(place).await?));
        }
        let mut batch = self.batches.remove(place).await?;
        let run = batch.take_due(due);
        self.put_batch(batch);
        Some((due, run))
    }

    /// When the back-off ends of the run that this message would be in.
    pub async fn backoff_end(&mut self, sequence: u64) -> Option<Micros> {
        self.backing_off.scan([sequence.checked_add(1)?], 1).await.next().map(|(_, run)| run.due)
    }

    /// Takes one message out of those that back off until `due`, if it has had no attempt since.
    pub async fn take_backing_off(
        &mut self,
        QueuePosition { sequence, attempt, .. }: QueuePosition,
        due: Micros,
    ) -> Option<Run> {
        let (place, run) = self.runs.scan([due, sequence.checked_add(1)?], 1).await.next()?;
        if !run.holds(sequence) || run.attempts != attempt || attempt == 0 {
            return None;
        }
        self.take_from_run(place[0], sequence..sequence + 1).await
    }

    /// Takes messages out of the run that has them.
    pub async fn take_from_run(&mut self, due: Micros, sequences: Range<u64>) -> Option<Run> {
        let (place, _) = self.runs.scan([due, sequences.end], 1).await.next()?;
        let (taken, rest) = self.remove(place).await?.split_around(sequences);
        rest.for_each(|run| self.add(due, run));
        Some(taken)
    }

    /// The same for a batch.
    pub async fn take_from_batch(&mut self, first_due: Micros, sequences: Range<u64>) -> Option<Run> {
        let (place, _) = self.batches.scan([first_due, sequences.end], 1).await.next()?;
        let mut batch = self.batches.remove(place).await?;
        let [start, end] = [sequences.start, sequences.end].map(|sequence| (sequence - batch.run.sequence) as usize);
        let taken = batch.take(start..end);
        self.put_batch(batch);
        Some(taken)
    }

    /// The entry of the row that is this many on from those of the entry `from`, among the runs or among the batches.
    pub async fn nth_entry(&self, from: u64, rows: usize) -> Option<u64> {
        let run = self.runs.nth_secondary_key([from, 0], rows).await;
        let batch = self.batches.nth_secondary_key([from, 0], rows).await;
        run.into_iter().chain(batch).map(|[entry, _]| entry).min()
    }

    /// The messages in the first `rows_max` runs, and as many batches, with these secondary keys.
    pub async fn sightings(&mut self, wanted: RangeInclusive<SecondaryKey>, rows_max: usize) -> Vec<Sighting> {
        let mut sightings = Vec::new();
        for ([due, _], run) in self.runs.find(wanted.clone(), rows_max).await {
            sightings.push(Sighting { spot: Spot::Delayed { due }, run });
        }
        for ([first_due, _], batch) in self.batches.find(wanted, rows_max).await {
            sightings.extend(batch.sightings(first_due));
        }
        sightings
    }

    pub fn runs(&mut self) -> &mut Table<2, Run> {
        &mut self.runs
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
        let mut delays = Delays::new(&space, b"", true);
        let mut dues: Vec<Micros> = (0..3200).map(|_| rng.u64(1..500)).collect();
        delays.add_each(&run(0, 3200), &dues);
        delays.checkpoint(1);
        assert_eq!(space.write(), 2 * 100, "a row and its secondary key for each batch");
        delays.add(250, Run { ready_at: 250, ..run(3200, 2) });
        dues.extend([250, 250]);

        let mut left = Vec::new();
        let mut bytes = 0;
        for now in 0..500 {
            while let Some((due, run)) = space.wait_for(delays.take_due(now)) {
                assert_eq!((due, run.ready_at), (now, now));
                left.extend((run.sequence..run.end()).map(|sequence| (due, sequence)));
                bytes += run.bytes;
            }
            if now % 50 == 0 {
                delays.checkpoint(1);
                space.write();
                delays = Delays::new(&space, b"", false);
            }
        }
        let mut expected: Vec<_> = dues.into_iter().zip(0..).collect();
        expected.sort_unstable();
        assert_eq!(left, expected);
        assert_eq!(bytes, run(0, 3200).bytes + run(0, 2).bytes);
        assert_eq!(delays.next_due(), None);
    }
}
