//! The open batches of a queue, and the chain of each of their keys. The chains are not stored: they follow from the rows.

use fabriq_protocol::Micros;

use super::{
    batch::{GONE, HEAD, KeyedBatch, WAITING},
    chains::Chains,
};
use crate::{
    state::{Run, message_groups::MessageGroups},
    store::{ResidentTable, Space, keys::TableId},
};

pub(super) struct Window {
    /// By their ends.
    batches: ResidentTable<1, KeyedBatch>,
    chains: Chains,
    weight: u64,
    /// No batch that ends before this has a message that waits.
    waiting_from: u64,
}

fn with_key(run: Run, key: u64) -> Run {
    Run { key: Some(key), has_batched_keys: false, ..run }
}

impl Window {
    pub fn empty(space: &Space, scope: &[u8]) -> Self {
        let batches = ResidentTable::empty(space, TableId::OpenBatches, scope);
        Self { batches, chains: Chains::default(), weight: 0, waiting_from: 0 }
    }

    pub async fn open(space: &Space, scope: &[u8]) -> Self {
        let batches: ResidentTable<1, KeyedBatch> = ResidentTable::open(space, TableId::OpenBatches, scope).await;
        let mut chains = Chains::default();
        for batch in batches.rows().values() {
            for ((sequence, &key), &state) in (batch.run.sequence..).zip(&batch.keys).zip(&batch.states) {
                if state != GONE {
                    chains.add(key, sequence, state == HEAD);
                }
            }
        }
        let weight = batches.rows().values().map(KeyedBatch::weight).sum();
        Self { batches, chains, weight, waiting_from: 0 }
    }

    pub fn weight(&self) -> u64 {
        self.weight
    }

    pub fn has(&self, key: u64) -> bool {
        self.chains.has(key)
    }

    /// For each of these keys, whether it has no message here or in a group.
    pub async fn are_idle(&self, keys: &[u64], groups: &mut MessageGroups) -> Vec<bool> {
        let mut are_idle: Vec<bool> = keys.iter().map(|&key| !self.has(key)).collect();
        if !groups.is_known_empty() {
            let unchained: Vec<usize> = (0..keys.len()).filter(|&at| are_idle[at]).collect();
            let have_groups = groups.have(unchained.iter().map(|&at| [keys[at]]).collect()).await;
            unchained.into_iter().zip(have_groups).for_each(|(at, has_group)| are_idle[at] = !has_group);
        }
        are_idle
    }

    /// Chains a batch's messages, and returns those that are the first of their keys.
    pub async fn add(&mut self, mut batch: KeyedBatch, groups: &mut MessageGroups) -> Vec<Run> {
        let are_idle = if groups.is_known_empty() { None } else { Some(self.are_idle(&batch.keys, groups).await) };
        let chain = |(position, &key): (usize, &u64)| {
            let may_lead = are_idle.as_ref().is_none_or(|are_idle| are_idle[position]);
            if self.chains.add(key, batch.run.sequence + position as u64, may_lead) { HEAD } else { WAITING }
        };
        batch.states = batch.keys.iter().enumerate().map(chain).collect();
        batch.previous = Vec::new();
        self.weight += batch.weight();
        let heads: Vec<Run> = batch.runs(HEAD).collect();
        let is_ordinary = batch.is_ordinary();
        self.batches.insert([batch.run.end()], batch);
        if is_ordinary {
            return heads;
        }
        let mut singles = Vec::new();
        for head in heads {
            singles.extend(self.unbatch(head, groups).await);
        }
        singles
    }

    /// The batch that has the message at this place, to be changed.
    fn batch_of(&mut self, sequence: u64) -> &mut KeyedBatch {
        let (&end, _) = self.batches.rows().range([sequence + 1]..).next().expect("the message is in an open batch");
        self.batches.get_mut(end).expect("it was just found")
    }

    /// Takes neighbours out of their batch, and returns their keys. Their chains are left to the caller.
    fn remove(&mut self, sequence: u64, count: u32) -> Vec<u64> {
        let batch = self.batch_of(sequence);
        let first = batch.position(sequence);
        let positions = first..first + count as usize;
        let keys = batch.keys[positions.clone()].to_vec();
        batch.states[positions].fill(GONE);
        // Messages mostly leave from the front, so the back tells soonest that some are left.
        if batch.states.iter().rev().all(|&state| state == GONE) {
            let end = batch.run.end();
            self.weight -= self.batches.remove([end]).expect("it was just changed").weight();
        }
        self.weight -= u64::from(count);
        keys
    }

    /// Marks the messages at these places as heads, and adds them as runs that are as long as can be.
    async fn promote(&mut self, mut sequences: Vec<u64>, groups: &mut MessageGroups, heads: &mut Vec<(Micros, Run)>) {
        sequences.sort_unstable();
        let stretches: Vec<&[u64]> = sequences.chunk_by(|one, next| one + 1 == *next).collect();
        for mut neighbours in stretches {
            while let Some(&sequence) = neighbours.first() {
                let batch = self.batch_of(sequence);
                let first = batch.position(sequence);
                let positions = first..batch.keys.len().min(first + neighbours.len());
                neighbours = &neighbours[positions.len()..];
                batch.states[positions.clone()].fill(HEAD);
                let head = batch.run.part(positions);
                if batch.is_ordinary() {
                    heads.push((head.ready_at, head));
                } else {
                    heads.extend(self.unbatch(head, groups).await.into_iter().map(|head| (head.ready_at, head)));
                }
            }
        }
    }

    /// Takes out heads that have finished, and adds those that follow them. Returns the keys that have none.
    pub async fn finish(&mut self, run: &Run, groups: &mut MessageGroups, heads: &mut Vec<(Micros, Run)>) -> Vec<u64> {
        let mut promoted = Vec::with_capacity(run.count as usize);
        let mut idle_keys = Vec::new();
        for (sequence, key) in (run.sequence..).zip(self.remove(run.sequence, run.count)) {
            // A key has a group beside a head in a batch only for successors that were spilled.
            let spilled = if groups.is_known_empty() { None } else { groups.leave(key, sequence).await };
            match self.chains.behead(key, spilled.is_none()) {
                Some(next) => promoted.push(next),
                None if spilled.is_none() => idle_keys.push(key),
                None => {}
            }
            heads.extend(spilled);
        }
        self.promote(promoted, groups, heads).await;
        idle_keys
    }

    /// Adds the new head of a key whose group has ended. Returns whether it has one here.
    pub async fn advance(&mut self, key: u64, groups: &mut MessageGroups, heads: &mut Vec<(Micros, Run)>) -> bool {
        let Some(next) = self.chains.behead(key, true) else { return false };
        self.promote(vec![next], groups, heads).await;
        true
    }

    /// Gives each of these heads a run of its own, and makes it the head of its key's group.
    pub async fn unbatch(&mut self, mut run: Run, groups: &mut MessageGroups) -> Vec<Run> {
        let keys = self.remove(run.sequence, run.count);
        let mut singles = Vec::with_capacity(keys.len());
        for key in keys {
            self.chains.behead(key, false);
            groups.begin(key).await;
            singles.push(with_key(if run.count > 1 { run.split_front(1) } else { run.clone() }, key));
        }
        singles
    }

    /// Moves the first message that waits in a key's chain to the end of the key's group. Returns its place in the shard's order.
    pub async fn pass_on(&mut self, key: u64, groups: &mut MessageGroups) -> Option<u64> {
        let sequence = self.chains.take_waiting(key)?;
        let run = self.batch_of(sequence).single(sequence);
        self.remove(sequence, 1);
        groups.begin(key).await;
        groups.join(key, run).await;
        Some(sequence)
    }

    fn oldest_waiting(&mut self) -> Option<&KeyedBatch> {
        let mut later = self.batches.rows().range([self.waiting_from]..).map(|(_, batch)| batch);
        later.find(|batch| {
            self.waiting_from = batch.run.end();
            batch.states.contains(&WAITING)
        })
    }

    /// Moves the oldest batch's worth of messages that wait to their keys' groups, and returns how many those are.
    pub async fn spill(&mut self, groups: &mut MessageGroups) -> usize {
        let Some(batch) = self.oldest_waiting() else { return 0 };
        let waiting = batch.keys.iter().zip(&batch.states).filter(|(_, state)| **state == WAITING);
        let keys: Vec<u64> = waiting.map(|(key, _)| *key).collect();
        for &key in &keys {
            self.pass_on(key, groups).await;
        }
        keys.len()
    }

    pub fn waiting_since(&mut self) -> Option<Micros> {
        let first = self.oldest_waiting()?.run.end();
        let waiting = self.batches.rows().range([first]..).filter(|(_, batch)| batch.states.contains(&WAITING));
        let mut since = Micros::MAX;
        // One with a delay may be ready later than those after it.
        for (_, batch) in waiting {
            since = since.min(batch.run.ready_at);
            if batch.is_ordinary() {
                break;
            }
        }
        Some(since)
    }

    /// The batches that end after this place in the shard's order.
    pub fn batches_from(&self, sequence: u64) -> impl Iterator<Item = &KeyedBatch> {
        self.batches.rows().range([sequence.saturating_add(1)]..).map(|(_, batch)| batch)
    }

    pub fn is_saved(&self) -> bool {
        self.batches.is_saved()
    }

    pub fn checkpoint(&mut self) {
        self.batches.checkpoint();
    }
}
