//! Tells every worker in the cluster what the others hold of the queues that have a limit, and tells each when the
//! others have heard from it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fabriq_protocol::{Micros, NodeId, SECOND};

use super::{cluster::Cluster, outbox::Outbox};
use crate::{
    QueueId,
    mail::Order,
    peer::{Size, Usage, UsageSeen},
};

/// What a lost node held counts until its shards have new leaders, and for this long at most.
const LOST_COUNTS_FOR: Micros = 2 * SECOND;

type Sizes = BTreeMap<QueueId, Size>;

#[derive(Default)]
struct Peer {
    sizes: Sizes,
    /// The last of this node's messages that it has answered.
    seen: u64,
    lost_at: Option<Micros>,
}

/// A worker's notice that not every leading node has heard of.
struct Unseen {
    worker: usize,
    notice: u64,
    /// Of the message that tells of it.
    number: u64,
}

pub(super) struct UsageExchange {
    workers: Vec<Sizes>,
    /// What each worker that hangs last said. It does not count meanwhile, since other nodes lead its shards.
    stalled: BTreeMap<usize, Sizes>,
    peers: BTreeMap<NodeId, Peer>,
    /// The queues whose size has changed on this node, and on any, since the last flush.
    changed_here: BTreeSet<QueueId>,
    changed: BTreeSet<QueueId>,
    /// The nodes that may have missed something.
    uninformed: BTreeSet<NodeId>,
    last_number: u64,
    unseen: VecDeque<Unseen>,
}

fn update(known: &mut Sizes, sizes: Vec<(QueueId, Size)>, changed: &mut BTreeSet<QueueId>) {
    for (queue, size) in sizes {
        changed.insert(queue);
        if size.is_zero() {
            known.remove(&queue);
        } else {
            known.insert(queue, size);
        }
    }
}

fn sum<'a>(parts: impl IntoIterator<Item = &'a Sizes>, queue: QueueId) -> Size {
    parts.into_iter().filter_map(|sizes| sizes.get(&queue).copied()).sum()
}

impl UsageExchange {
    /// Messages are numbered from a later start with each boot, so that no answer from before it counts.
    pub fn new(workers: u16, boot: u64) -> Self {
        Self {
            workers: vec![Sizes::new(); workers.into()],
            stalled: BTreeMap::new(),
            peers: BTreeMap::new(),
            changed_here: BTreeSet::new(),
            changed: BTreeSet::new(),
            uninformed: BTreeSet::new(),
            last_number: boot << 40,
            unseen: VecDeque::new(),
        }
    }

    pub fn set_stalled(&mut self, worker: usize, is_stalled: bool) {
        if is_stalled {
            self.changed_here.extend(self.workers[worker].keys());
            self.stalled.insert(worker, std::mem::take(&mut self.workers[worker]));
        } else if let Some(sizes) = self.stalled.remove(&worker) {
            self.changed_here.extend(sizes.keys());
            self.workers[worker] = sizes;
        }
    }

    pub fn take_notice(&mut self, worker: usize, notice: u64, sizes: Vec<(QueueId, Size)>) {
        self.set_stalled(worker, false);
        update(&mut self.workers[worker], sizes, &mut self.changed_here);
        self.unseen.push_back(Unseen { worker, notice, number: self.last_number + 1 });
    }

    pub fn take_usage(&mut self, from: NodeId, usage: Usage, outbox: &mut Outbox) {
        let peer = self.peers.entry(from).or_default();
        peer.lost_at = None;
        if usage.is_complete {
            self.changed.extend(std::mem::take(&mut peer.sizes).into_keys());
        }
        update(&mut peer.sizes, usage.sizes, &mut self.changed);
        outbox.send(from, UsageSeen { number: usage.number });
    }

    pub fn take_seen(&mut self, from: NodeId, seen: &UsageSeen) {
        let peer = self.peers.entry(from).or_default();
        peer.seen = peer.seen.max(seen.number);
    }

    /// Frames to or from a node may have been lost.
    pub fn lost_touch(&mut self, node: NodeId) {
        self.uninformed.insert(node);
    }

    pub fn node_lost(&mut self, node: NodeId, now: Micros) {
        self.peers.entry(node).or_default().lost_at = Some(now);
    }

    pub fn tick(&mut self, cluster: &Cluster) {
        let is_all_led = cluster.leaderless_shard().is_none();
        for peer in self.peers.values_mut() {
            if peer.lost_at.take_if(|at| is_all_led || cluster.now() > *at + LOST_COUNTS_FOR).is_some() {
                self.changed.extend(std::mem::take(&mut peer.sizes).into_keys());
            }
        }
    }

    pub fn flush(&mut self, cluster: &Cluster, outbox: &mut Outbox) {
        if !self.changed_here.is_empty() || !self.uninformed.is_empty() {
            self.tell_peers(cluster, outbox);
        }
        for queue in std::mem::take(&mut self.changed) {
            let total = sum(&self.workers, queue) + sum(self.peers.values().map(|peer| &peer.sizes), queue);
            for (worker, own) in self.workers.iter().enumerate() {
                outbox.order(worker, Order::Usage(queue, total - sum([own], queue)));
            }
        }
        let others = cluster.routes.shard_leaders().iter().filter(|&&node| node != cluster.id());
        let is_seen = |unseen: &mut Unseen| {
            others.clone().all(|node| self.peers.get(node).is_some_and(|peer| peer.seen >= unseen.number))
        };
        while let Some(Unseen { worker, notice, .. }) = self.unseen.pop_front_if(is_seen) {
            outbox.order(worker, Order::UsageSeen(notice));
        }
    }

    fn tell_peers(&mut self, cluster: &Cluster, outbox: &mut Outbox) {
        self.last_number += 1;
        let usage = |queues: &BTreeSet<QueueId>, is_complete| Usage {
            number: self.last_number,
            is_complete,
            sizes: queues.iter().map(|&queue| (queue, sum(&self.workers, queue))).collect(),
        };
        for (node, _) in cluster.liveness.alive() {
            if self.uninformed.contains(&node) {
                outbox.send(node, usage(&self.workers.iter().flat_map(Sizes::keys).copied().collect(), true));
            } else if !self.changed_here.is_empty() {
                outbox.send(node, usage(&self.changed_here, false));
            }
        }
        self.uninformed.clear();
        self.changed.append(&mut self.changed_here);
    }
}
