//! Keeps snapshots to their rate, and to a few at a time for each node.

use std::{collections::BTreeMap, sync::Arc};

use fabriq_protocol::{Micros, NodeId, SECOND};

use crate::config::GROUP_TICK;

/// To each other node. The workers share them, but each has at least one.
const TRANSFERS_PER_NODE: usize = 4;

/// The right to send one snapshot. Dropping it frees it.
pub(crate) struct Slot {
    _counted: Arc<()>,
}

pub(crate) struct Throttle {
    bytes_per_second: u64,
    /// When all that has been scheduled would be out, if it went at an even pace.
    busy_until: Micros,
    slots: BTreeMap<NodeId, Arc<()>>,
    slots_max: usize,
}

impl Throttle {
    /// One worker's share of a node's rate.
    pub fn new(bytes_per_second: usize, workers: usize) -> Self {
        Self {
            bytes_per_second: (bytes_per_second / workers).max(1) as u64,
            busy_until: 0,
            slots: BTreeMap::new(),
            slots_max: TRANSFERS_PER_NODE.div_ceil(workers),
        }
    }

    pub fn slot(&mut self, to: NodeId) -> Option<Slot> {
        let counter = self.slots.entry(to).or_default();
        (Arc::strong_count(counter) <= self.slots_max).then(|| Slot { _counted: counter.clone() })
    }

    /// When a chunk may leave. Chunks take their turns in the order that they ask, and a tick's worth may go at once.
    pub fn schedule(&mut self, bytes: u64, now: Micros) -> Micros {
        let start = self.busy_until.max(now);
        self.busy_until = start + bytes * SECOND / self.bytes_per_second;
        start.saturating_sub(GROUP_TICK)
    }
}

#[test]
fn chunks_leave_at_the_rate_and_slots_come_back() {
    let mut throttle = Throttle::new(2000, 2);
    let times = [0; 3].map(|_| throttle.schedule(500, 10 * SECOND) + GROUP_TICK);
    assert_eq!(times, [10 * SECOND, 10 * SECOND + SECOND / 2, 11 * SECOND]);

    let mut slots: Vec<Slot> = std::iter::from_fn(|| throttle.slot(1)).take(9).collect();
    assert_eq!(slots.len(), TRANSFERS_PER_NODE / 2);
    assert!(throttle.slot(2).is_some());
    slots.pop();
    assert!(throttle.slot(1).is_some());
}
