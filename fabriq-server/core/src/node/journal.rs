//! Turns what happens to groups into counters, and into one line of the log for all that it happened to in a tick.

use std::collections::BTreeMap;

use fabriq_protocol::GroupId;

use super::outbox::Outbox;
use crate::{
    event::Event,
    metadata::{Metadata, Named},
};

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

#[derive(Default)]
pub(super) struct Journal {
    events: BTreeMap<Event, Vec<GroupId>>,
    counters: Counters,
    /// By topic, the messages that this node took and that matched no subscription.
    unmatched: BTreeMap<u32, u64>,
}

impl Journal {
    pub fn counters(&self) -> Counters {
        self.counters.clone()
    }

    pub fn record(&mut self, group: GroupId, event: Event) {
        match event {
            Event::Elected(_) => self.counters.elections += 1,
            Event::InstalledSnapshot(_) => self.counters.snapshots_installed += 1,
            _ => {}
        }
        self.events.entry(event).or_default().push(group);
    }

    pub fn count_snapshot_bytes(&mut self, bytes: u64) {
        self.counters.snapshot_bytes_sent += bytes;
    }

    pub fn count_unmatched(&mut self, topic: u32, messages: u64) {
        *self.unmatched.entry(topic).or_default() += messages;
    }

    pub fn unmatched(&mut self, metadata: &Metadata) -> Vec<(String, u64)> {
        self.unmatched.retain(|id, _| metadata.topics.contains_key(id));
        let topic = |(name, named): (&String, &Named)| match named {
            Named::Topic(id) => Some((name.clone(), self.unmatched.get(id).copied().unwrap_or(0))),
            Named::Queue(_) => None,
        };
        metadata.names.iter().filter_map(topic).collect()
    }

    pub fn write(&mut self, metadata: &Metadata, outbox: &mut Outbox) {
        for (event, mut groups) in std::mem::take(&mut self.events) {
            groups.sort_unstable();
            groups.dedup();
            outbox.log(event.is_warning(), event.describe(&groups, metadata));
        }
    }
}
