//! Chooses the shard for a batch that may go to any.
//!
//! Large batches take the shards in turn. Small ones would then each need a lease and an ack of their own, so for a
//! window they gather: a client picks one node, and all clients that picked it use the same of its shards. Both change
//! with each window, which keeps the spread even. A wrong clock costs only that sharing.

use std::time::{Duration, SystemTime};

use fabriq_protocol::{GroupId, reply::Topology, ring};
use tokio::time::Instant;

const SMALL_BATCH_BYTES: usize = 16 << 10;
const STICKY_WINDOW: Duration = Duration::from_secs(8);

pub(crate) struct Spread {
    /// The calendar time at an instant.
    origin: (Duration, Instant),
    /// Sets this client's choice of nodes apart from other clients'.
    offset: u32,
    next: GroupId,
}

impl Spread {
    pub fn new(now: SystemTime, random: u64) -> Self {
        let since = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self { origin: (since, Instant::now()), offset: random as u32, next: (random >> 32) as GroupId }
    }

    /// The first usable shard in the order that suits this batch.
    pub fn choose(
        &mut self,
        topology: &Topology,
        target: &str,
        bytes: usize,
        is_usable: impl Fn(&GroupId) -> bool,
    ) -> Option<GroupId> {
        let shards = topology.shards();
        if bytes < SMALL_BATCH_BYTES {
            let window = (self.origin.0 + self.origin.1.elapsed()).as_secs() / STICKY_WINDOW.as_secs();
            let node = topology.leader(((u64::from(self.offset) + window) % u64::from(shards)) as GroupId).node;
            let led = (0..shards).filter(|&shard| topology.leader(shard).node == node);
            let count = led.clone().count();
            let first = ring::hash(&(ring::hash(target.as_bytes()) ^ window).to_le_bytes()) % count as u64;
            if let Some(shard) = led.cycle().skip(first as usize).take(count).find(&is_usable) {
                return Some(shard);
            }
        }
        let first = self.next % shards;
        (first..shards).chain(0..first).find(is_usable).inspect(|shard| self.next = shard + 1)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use fabriq_protocol::reply::Leader;

    use super::*;

    fn topology() -> Topology {
        let leaders = (0..33).map(|shard| Leader { node: 1 + shard % 4, term: 1 }).collect();
        Topology { cluster: 1, node: 1, members: Vec::new(), leaders }
    }

    fn small(client: u64, window: u32, is_usable: impl Fn(&GroupId) -> bool) -> Option<GroupId> {
        Spread::new(SystemTime::UNIX_EPOCH + STICKY_WINDOW * window, client).choose(
            &topology(),
            "orders",
            50,
            is_usable,
        )
    }

    #[test]
    fn small_batches_share_one_shard_of_each_node() {
        let used: BTreeSet<_> = (0..100).filter_map(|client| small(client, 7, |_| true)).collect();
        assert_eq!(used.iter().map(|shard| shard % 4).collect::<BTreeSet<_>>().len(), 4);
        assert_eq!(used.len(), 4);
    }

    #[test]
    fn a_lone_client_uses_all_shards_evenly_over_time() {
        let mut counts = [0; 32];
        (0..32_000).for_each(|window| counts[usize::from(small(5, window, |_| true).unwrap())] += 1);
        assert!(counts.iter().all(|count| (850..1150).contains(count)), "{counts:?}");
    }

    #[test]
    fn any_usable_shard_is_found_and_large_batches_go_in_turn() {
        assert!((0..32).all(|only| small(5, 7, |shard| *shard == only) == Some(only)));
        assert_eq!(small(5, 7, |_| false), None);
        let mut spread = Spread::new(SystemTime::UNIX_EPOCH, 0);
        let mut large = || spread.choose(&topology(), "orders", SMALL_BATCH_BYTES, |_| true);
        assert!((0..64).all(|turn| large() == Some(turn % 32)));
    }
}
