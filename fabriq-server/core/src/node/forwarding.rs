//! Carries outboxes to the shards that they are for.

use std::collections::BTreeMap;

use fabriq_protocol::{GroupId, Micros, NodeId, SECOND, codec::Record, limits};

use super::{Node, lead::Asker};
use crate::{
    peer::{Deliver, Delivered},
    shard::op::{Arrive, Forwarded, Parcel, Target},
};

const RESEND_AFTER: Micros = SECOND / 2;
const DELIVERY_BYTES: usize = 256 << 10;

/// A leader's progress on each link of its outbox.
#[derive(Default)]
pub(super) struct Forwarding {
    /// The other shard has everything below this number. The log learns it at the next tick.
    confirmed: BTreeMap<GroupId, u64>,
    sent_at: BTreeMap<GroupId, Micros>,
}

impl Node {
    pub(super) fn tick_forwards(&mut self, group: GroupId) {
        let now = self.now();
        let forwarding = &mut self.leads.get_mut(&group).expect("the node leads this group").forwarding;
        forwarding.sent_at.retain(|_, sent_at| now < *sent_at + RESEND_AFTER);
        let links: Vec<(GroupId, u64)> = (self.shards[&group].outbox.waiting())
            .filter_map(|(to, link)| {
                Some((to, *forwarding.confirmed.get(&to).filter(|&&until| until > link.delivered)?))
            })
            .collect();
        if !links.is_empty() {
            self.propose(group, &Forwarded { links }, Asker::Nobody, Vec::new());
        }
        self.send_forwards(group);
    }

    pub(super) fn send_forwards(&mut self, group: GroupId) {
        let forwarding = &self.leads[&group].forwarding;
        let idle: Vec<_> =
            self.shards[&group].outbox.waiting().filter(|(to, _)| !forwarding.sent_at.contains_key(to)).collect();
        for (to, link) in idle {
            let first = link.delivered.max(self.leads[&group].forwarding.confirmed.get(&to).copied().unwrap_or(0));
            if let Some(leader) = self.leader_of(to).filter(|_| first < link.made) {
                let arrive = self.pack(group, to, first..link.made).encode();
                self.send(leader, Deliver { to, arrive });
                let now = self.now();
                self.lead(group).forwarding.sent_at.insert(to, now);
            }
        }
    }

    /// As many of these forwards as fit in one entry, with their messages copied into a batch of their own.
    fn pack(&mut self, from: GroupId, to: GroupId, numbers: std::ops::Range<u64>) -> Arrive {
        let (first, mut forwards, mut bytes, mut count) = (numbers.start, Vec::new(), Vec::new(), 0);
        let mut target_bytes = 0;
        for number in numbers {
            let outbox = &mut self.shards.get_mut(&from).expect("the node leads it").outbox;
            let forward = outbox.forwards.get([to.into(), number]).expect("it is in the outbox").clone();
            let messages: u32 = forward.parcels.iter().map(|(parcel, _)| parcel.count).sum();
            if bytes.len() + target_bytes >= DELIVERY_BYTES || count + messages > limits::BATCH_MESSAGES_MAX {
                break;
            }
            let batch = self.batch(from, forward.entry);
            let repack = |(parcel, _): (Parcel, u32)| {
                bytes.extend_from_slice(batch.slice(parcel.first..parcel.first + parcel.count));
                count += parcel.count;
                target_bytes += parcel.targets.iter().map(Target::bytes).sum::<usize>();
                Parcel { first: count - parcel.count, ..parcel }
            };
            forwards.push(forward.parcels.into_iter().map(repack).collect());
        }
        Arrive { from, first, forwards, batch: bytes.into() }
    }

    pub(super) fn handle_deliver(&mut self, node: NodeId, deliver: &Deliver) {
        // One that cannot be read stays in its outbox, and comes again.
        if self.serves(deliver.to)
            && let Ok(mut arrive) = Arrive::decode(&deliver.arrive)
        {
            for parcel in arrive.forwards.iter_mut().flatten() {
                parcel.targets.retain(|target| !self.catalog.is_dropped(target.queue));
            }
            self.propose(deliver.to, &arrive, Asker::Forward { node, from: arrive.from }, Vec::new());
        }
    }

    pub(super) fn handle_delivered(&mut self, Delivered { from, to, expected }: Delivered) {
        if self.serves(from) {
            let forwarding = &mut self.lead(from).forwarding;
            let confirmed = forwarding.confirmed.entry(to).or_default();
            if expected > *confirmed {
                *confirmed = expected;
                forwarding.sent_at.remove(&to);
                self.send_forwards(from);
            }
        }
    }
}
