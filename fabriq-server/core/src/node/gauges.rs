//! What a node tells its driver about itself, for metrics.

use std::collections::{BTreeMap, BTreeSet};

use fabriq_protocol::{CATALOG, GroupId, reply::Counts};

use super::Node;
use crate::{QueueId, catalog::Named, shard::Shard};

/// Totals since the node started, and how things stand now.
#[derive(Debug, Clone, Default)]
pub struct Counters {
    /// Leases delivered from this home node, by hops; then the same for those found after a sweep.
    pub leases_by_hops: [[u64; 4]; 2],
    pub sweeps: u64,
    /// Elections won, including hand-overs.
    pub elections: u64,
    pub snapshots_installed: u64,
    pub snapshot_bytes_sent: u64,
    pub connections: u64,
    pub open_pops: u64,
    pub shards_led: u64,
}

/// A shard's totals move with its leadership. Added to those of the shards that this node leads, these give what has
/// happened while it led, which never falls.
#[derive(Default)]
pub(super) struct Corrections(BTreeMap<QueueId, [u64; 4]>);

fn totals(counts: &mut Counts) -> [&mut u64; 4] {
    [&mut counts.pushed, &mut counts.acked, &mut counts.expired, &mut counts.dead_lettered]
}

fn shares(shard: &Shard) -> impl Iterator<Item = (QueueId, Counts)> {
    let ids: BTreeSet<QueueId> = shard.queues.known().collect();
    ids.into_iter().filter_map(|id| Some((id, shard.queues.tally(id)?.counts())))
}

impl Node {
    pub fn counters(&self) -> Counters {
        Counters {
            connections: self.clients.len() as u64,
            open_pops: self.waiters.count() as u64,
            shards_led: self.leads.range(..CATALOG).count() as u64,
            ..self.counters.clone()
        }
    }

    /// `operation` subtracts when the node begins to lead a group, and adds when it stops.
    pub(super) fn correct_totals(&mut self, group: GroupId, operation: fn(u64, u64) -> u64) {
        for (id, mut counts) in self.shards.get(&group).into_iter().flat_map(shares) {
            for (correction, total) in self.corrections.0.entry(id).or_default().iter_mut().zip(totals(&mut counts)) {
                *correction = operation(*correction, *total);
            }
        }
    }

    /// Each topic, with how many messages this node has taken for it that matched no subscription.
    pub fn unmatched_counts(&mut self) -> Vec<(String, u64)> {
        let topic = |(name, named)| if let &Named::Topic(id) = named { Some((id, name)) } else { None };
        let topics: BTreeMap<u32, &String> = self.catalog.names.iter().filter_map(topic).collect();
        self.unmatched.retain(|id, _| topics.contains_key(id));
        topics.into_iter().map(|(id, name)| (name.clone(), self.unmatched.get(&id).copied().unwrap_or(0))).collect()
    }

    /// What each queue has on the shards that this node leads, with the totals of what has happened under its lead.
    pub fn queue_counts(&mut self) -> Vec<(String, Counts)> {
        self.corrections.0.retain(|id, _| !self.catalog.is_dropped(*id));
        let mut sums: BTreeMap<QueueId, Counts> =
            self.catalog.queues.keys().map(|&id| (id, Counts::default())).collect();
        for group in self.leads.range(..CATALOG).map(|(&group, _)| group) {
            let Some(shard) = self.shards.get_mut(&group) else { continue };
            for (id, counts) in shares(shard).collect::<Vec<_>>() {
                let oldest_age = shard.queues.oldest_age(id, self.clock.cluster());
                sums.entry(id).and_modify(|sum| sum.add(&Counts { oldest_age, ..counts }));
            }
        }
        let named = |(id, mut sum): (QueueId, Counts)| {
            for (total, correction) in
                totals(&mut sum).into_iter().zip(self.corrections.0.get(&id).into_iter().flatten())
            {
                *total = total.wrapping_add(*correction);
            }
            (self.catalog.queues[&id].name.clone(), sum)
        };
        sums.into_iter().map(named).collect()
    }
}
