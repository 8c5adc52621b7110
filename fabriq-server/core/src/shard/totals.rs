//! What has happened to a shard's queues while this node led it, for the metrics.
//!
//! A shard's own totals move with its leadership, and a counter must never fall.

use std::collections::{BTreeMap, BTreeSet};

use fabriq_protocol::{Micros, reply::Counts};

use crate::{QueueId, metadata::Metadata, state::State};

/// Added to the shard's totals while this node leads it, and by itself otherwise.
#[derive(Default)]
pub(super) struct Totals(BTreeMap<QueueId, [u64; 4]>);

fn totals(counts: &mut Counts) -> [&mut u64; 4] {
    [&mut counts.pushed, &mut counts.acked, &mut counts.expired, &mut counts.dead_lettered]
}

fn shares(state: &State) -> BTreeMap<QueueId, Counts> {
    let ids: BTreeSet<QueueId> = state.queues.known().collect();
    ids.into_iter().filter_map(|id| Some((id, state.queues.counts(id)?))).collect()
}

impl Totals {
    pub fn begin_leading(&mut self, state: &State) {
        self.correct(state, u64::wrapping_sub);
    }

    pub fn end_leading(&mut self, state: &State) {
        self.correct(state, u64::wrapping_add);
    }

    fn correct(&mut self, state: &State, operation: fn(u64, u64) -> u64) {
        for (id, mut counts) in shares(state) {
            for (correction, total) in self.0.entry(id).or_default().iter_mut().zip(totals(&mut counts)) {
                *correction = operation(*correction, *total);
            }
        }
    }

    /// What each queue holds, if the state is that of a leader, with its totals under this node's lead.
    pub fn counts(&mut self, led: Option<&mut State>, metadata: &Metadata, now: Micros) -> BTreeMap<QueueId, Counts> {
        self.0.retain(|id, _| !metadata.is_dropped(*id));
        let mut all = BTreeMap::new();
        if let Some(state) = led {
            all = shares(state);
            all.iter_mut().for_each(|(id, counts)| counts.oldest_age = state.queues.oldest_age(*id, now));
        }
        for (id, corrections) in &self.0 {
            for (total, correction) in totals(all.entry(*id).or_default()).into_iter().zip(corrections) {
                *total = total.wrapping_add(*correction);
            }
        }
        all
    }
}
