//! A queue of keyed messages against a plain list for each key.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fabriq_protocol::search::MessageState;
use fastrand::Rng;

use super::{KeyedBatch, WINDOW_WEIGHT};
use crate::{
    state::{
        Run,
        leases::Leases,
        queue::Queue,
        run::{PLAIN, QueueCounters},
    },
    store::keys::TableId,
    testing::{STORED_AT as NOW, TestSpace, run},
};

struct Replica {
    space: TestSpace,
    queue: Queue,
}

impl Replica {
    fn new() -> Self {
        let space = TestSpace::default();
        Self { queue: Queue::empty(&space, 1, QueueCounters::default()), space }
    }

    /// Returns how many rows that has written.
    fn checkpoint(&mut self, sharers: usize) -> usize {
        self.queue.checkpoint(sharers, if sharers > 1 { 0 } else { u64::MAX });
        self.space.write()
    }

    fn restart(&mut self) {
        self.checkpoint(1);
        self.queue = self.space.wait_for(Queue::open(&self.space, 1, self.queue.counters.clone()));
    }
}

/// Two replicas, of which only the first ever saves and restarts, and what they must amount to.
struct Trial {
    replicas: [Replica; 2],
    /// The key of each message there has been.
    keys: Vec<u64>,
    lists: BTreeMap<u64, VecDeque<u64>>,
    held: Vec<Run>,
}

impl Trial {
    fn new() -> Self {
        Self { replicas: [Replica::new(), Replica::new()], keys: Vec::new(), lists: BTreeMap::new(), held: Vec::new() }
    }

    /// As an entry does it.
    fn apply<T: PartialEq + std::fmt::Debug>(&mut self, change: impl AsyncFn(&mut Queue) -> T) -> T {
        let [first, second] = self.replicas.each_mut().map(|Replica { queue, space }| {
            let result = space.wait_for(change(queue));
            space.wait_for(queue.open_batches(WINDOW_WEIGHT, NOW));
            (result, queue.counts())
        });
        assert_eq!(first, second);
        first.0
    }

    /// The first message of each key that nobody holds.
    fn heads(&self) -> BTreeSet<u64> {
        let held: BTreeSet<u64> = self.held.iter().flat_map(Run::sequences).map(|at| self.keys[at as usize]).collect();
        self.lists.iter().filter(|(key, _)| !held.contains(key)).map(|(_, list)| list[0]).collect()
    }

    /// Each replica must count and list just those as ready.
    fn check_ready(&mut self) {
        let heads = self.heads();
        let held: BTreeSet<u64> = self.held.iter().flat_map(Run::sequences).collect();
        for Replica { queue, space } in &mut self.replicas {
            assert_eq!(queue.counts().ready, heads.len() as u64);
            let sightings = space.wait_for(async {
                let mut census = queue.census();
                let in_flight = census.in_flight(1, &Leases::open(space).await).await;
                census.of_entries(0..=u64::MAX, &in_flight).await
            });
            let ready = sightings.iter().filter(|sighting| sighting.state() == MessageState::Ready);
            let ready: BTreeSet<u64> = ready.flat_map(|sighting| sighting.run.sequences()).collect();
            assert_eq!(&ready - &held, heads);
        }
    }

    /// Deletes a message as an operator does, unless it is gone or someone holds one of its key.
    fn delete(&mut self, sequence: u64) {
        let key = self.keys[sequence as usize];
        let is_held = self.held.iter().flat_map(Run::sequences).any(|at| self.keys[at as usize] == key);
        if is_held || self.lists.get(&key).is_none_or(|list| !list.contains(&sequence)) {
            return;
        }
        let Replica { queue, space } = &mut self.replicas[0];
        let in_flight = space.wait_for(async { queue.census().in_flight(1, &Leases::open(space).await).await });
        self.apply(async |queue| {
            let sighting = queue.census().locate(1, sequence, &in_flight).await.unwrap();
            queue.remove(&sighting.within(sequence..sequence + 1).unwrap(), NOW).await.unwrap()
        });
        self.forget(sequence);
    }

    fn forget(&mut self, sequence: u64) {
        let key = self.keys[sequence as usize];
        let list = self.lists.get_mut(&key).unwrap();
        list.remove(list.iter().position(|&waiting| waiting == sequence).expect("it was finished twice"));
        if list.is_empty() {
            self.lists.remove(&key);
        }
    }

    fn note(&mut self, keys: &[u64]) -> Run {
        let run = Run { offset: self.keys.len() as u32, ..run(self.keys.len() as u64, keys.len() as u32) };
        (run.sequence..).zip(keys).for_each(|(sequence, key)| self.lists.entry(*key).or_default().push_back(sequence));
        self.keys.extend(keys);
        run
    }

    fn push(&mut self, keys: Vec<u64>) {
        let batch = KeyedBatch::new(self.note(&keys), keys);
        self.apply(async |queue| queue.admit_keyed(batch.clone(), WINDOW_WEIGHT, NOW).await);
    }

    fn push_with_priority(&mut self, key: u64) {
        let run = Run { key: Some(key), priority: PLAIN + 1, ..self.note(&[key]) };
        self.apply(async |queue| queue.admit(run.clone(), NOW).await);
    }

    /// Returns whether there was anything to take.
    fn take(&mut self, max: u32, with_successor: bool) -> bool {
        while self.apply(async |queue| queue.top_priority().is_none() && queue.must_open()) {}
        let taken = self.apply(async |queue| {
            let priority = queue.top_priority()?;
            let end = queue.head(priority)?.end();
            let run = queue.take(priority, end, if with_successor { 1 } else { max }).await?;
            if !with_successor {
                return Some(vec![run]);
            }
            let head = queue.unbatch(run).await.remove(0);
            let successor = queue.take_successor(&head, |_| true).await;
            Some([head].into_iter().chain(successor).collect())
        });
        let Some(runs) = taken else {
            let messages = self.held.iter().flat_map(|run| run.sequence..run.end());
            let held: BTreeSet<u64> = messages.map(|sequence| self.keys[sequence as usize]).collect();
            assert!(self.lists.keys().eq(&held), "a key that nobody holds has a message, and none is ready");
            return false;
        };
        for (place, run) in runs.iter().enumerate() {
            for sequence in run.sequence..run.end() {
                assert_eq!(self.lists[&self.keys[sequence as usize]][place], sequence, "out of order");
            }
        }
        self.held.extend(runs);
        true
    }

    fn finish(&mut self, at: usize) {
        let run = self.held.swap_remove(at);
        self.apply(async |queue| queue.finish(&run, NOW).await);
        run.sequences().for_each(|sequence| self.forget(sequence));
    }

    fn give_back(&mut self, at: usize) {
        let run = self.held.swap_remove(at);
        self.apply(async |queue| queue.give_back(NOW, run.clone(), NOW).await);
    }

    fn drain(&mut self) {
        while !self.lists.is_empty() {
            while self.held.len() < 50 && self.take(u32::MAX, false) {}
            (0..self.held.len()).rev().for_each(|at| self.finish(at));
        }
    }
}

#[test]
fn each_key_keeps_its_order_none_holds_up_another_and_counts_are_exact_however_much_waits() {
    for seed in 0..8 {
        let rng = &mut Rng::with_seed(seed);
        let mut trial = Trial::new();
        let key = |rng: &mut Rng| match seed % 4 {
            0 => rng.u64(..20),
            1 => rng.u64(..3000),
            2 => rng.u64(..1_000_000),
            _ => rng.u64(..400).saturating_sub(300),
        };
        for _ in 0..1600 {
            match rng.u8(..40) {
                0 | 1 => trial.push((0..[1, 30, 1500][rng.usize(..3)]).map(|_| key(rng)).collect()),
                2 if seed >= 4 => trial.push_with_priority(key(rng)),
                3 if rng.u8(..4) == 0 => trial.replicas[0].restart(),
                4 => drop(trial.replicas[0].checkpoint([1, 50][rng.usize(..2)])),
                5..8 if !trial.held.is_empty() => trial.give_back(rng.usize(..trial.held.len())),
                8..22 if !trial.held.is_empty() => trial.finish(rng.usize(..trial.held.len())),
                22 if rng.u8(..4) == 0 => trial.check_ready(),
                23..27 if !trial.keys.is_empty() => {
                    // The newest are most often their keys' last.
                    let among = [20, trial.keys.len()][rng.usize(..2)].min(trial.keys.len());
                    trial.delete((trial.keys.len() - 1 - rng.usize(..among)) as u64);
                }
                _ => drop(trial.take(rng.u32(1..20), rng.u8(..8) == 0)),
            }
        }
        assert!(trial.keys.len() as u64 > WINDOW_WEIGHT);
        trial.drain();
        let replica = &mut trial.replicas[0];
        assert_eq!((replica.queue.counters.messages(), replica.queue.counters.bytes), (0, 0));
        replica.checkpoint(1);
        replica.space.store.disk().scan(b"s", b"t", &mut |key, _| panic!("seed {seed} has left the row {key:?}"));
    }
}

#[test]
fn a_batch_costs_about_one_row_with_its_secondary_key_and_counts_hold_whether_its_keys_repeat_or_not() {
    for (distinct_keys, ready) in [(300, 300), (30_000, 30_000), (u64::MAX, 100_000)] {
        let mut trial = Trial::new();
        for batch in 0..100 {
            trial.push((0..1000).map(|position| (batch * 1000 + position) % distinct_keys).collect());
        }
        let counts = trial.replicas[0].queue.counts();
        assert_eq!((counts.ready, counts.behind_key), (ready, 100_000 - ready));
        assert!(trial.replicas[0].checkpoint(1) < 2 * 100 + 25);
    }
}

#[test]
fn an_unopened_head_that_is_put_off_counts_as_delayed() {
    let mut trial = Trial::new();
    (0..20).for_each(|batch| trial.push((batch * 1000..(batch + 1) * 1000).collect()));
    let Replica { queue, space } = &mut trial.replicas[0];
    space.wait_for(async {
        let in_flight = queue.census().in_flight(1, &Leases::open(space).await).await;
        let sighting = queue.census().locate(1, 19_500, &in_flight).await.unwrap();
        queue.revise(&sighting, NOW, |_, run| (5 * NOW, Run { ready_at: 5 * NOW, ..run })).await.unwrap();
        queue.open_batches(WINDOW_WEIGHT, NOW).await;
    });
    assert_eq!((queue.counts().ready, queue.counts().delayed), (19_999, 1));
}

#[test]
fn a_priority_passes_a_window_that_is_full_of_heads() {
    let mut trial = Trial::new();
    (0..18).for_each(|batch| trial.push((batch * 1000..(batch + 1) * 1000).collect()));
    trial.push_with_priority(1 << 40);
    trial.take(1, false);
    assert_eq!(trial.held[0].key, Some(1 << 40));
    trial.drain();
}

#[test]
fn a_key_that_stands_still_keeps_few_batches_in_memory() {
    let mut trial = Trial::new();
    trial.push(vec![0]);
    trial.take(1, false);
    for _ in 0..300 {
        trial.push((0..1000).collect());
        while trial.take(u32::MAX, false) {
            trial.finish(1);
        }
    }
    let replica = &mut trial.replicas[0];
    replica.checkpoint(1);
    let mut open_batches = 0;
    let [from, to] = [0, 1].map(|next| replica.space.home.key(b's', &[TableId::OpenBatches as u8 + next]));
    replica.space.store.disk().scan(&from, &to, &mut |_, _| {
        open_batches += 1;
        true
    });
    assert!((1..150).contains(&open_batches), "{open_batches}");
}

#[test]
fn a_successor_with_a_delay_does_not_hide_how_long_later_ones_have_waited() {
    let mut trial = Trial::new();
    trial.push(vec![1, 2]);
    trial.take(2, false);
    let delayed = Run { key: Some(1), ready_at: 5 * NOW, ..trial.note(&[1]) };
    trial.apply(async |queue| queue.admit(delayed.clone(), NOW).await);
    trial.push(vec![2]);
    assert_eq!(trial.apply(async |queue| queue.waiting_since()), Some(NOW));
}
