//! Carries a shard's outbox to the shards that it is for.

use std::{collections::BTreeMap, ops::Range};

use bytes::Bytes;
use fabriq_protocol::{GroupId, Micros, NodeId, SECOND, codec::Record, limits};

use super::bodies::Stretch;
use crate::{
    peer::Deliver,
    state::{
        op::{Arrive, Forwarded, Parcel, Target},
        outbox::Outbox,
    },
    view::View,
};

const RESEND_AFTER: Micros = SECOND / 2;
const SHIPMENT_BYTES: usize = 256 << 10;

/// As many forwards for one shard as fit in one entry, but for their bodies.
pub(super) struct Shipment {
    pub leader: NodeId,
    to: GroupId,
    arrive: Arrive,
}

impl Shipment {
    pub fn with_bodies(self, batch: Bytes) -> Deliver {
        Deliver { to: self.to, arrive: Arrive { batch, ..self.arrive }.encode() }
    }
}

/// A leader's progress on each link of its outbox.
#[derive(Default)]
pub(super) struct Forwarding {
    /// The other shard has everything below this number. The log learns it at the next tick.
    confirmed: BTreeMap<GroupId, u64>,
    sent_at: BTreeMap<GroupId, Micros>,
}

impl Forwarding {
    /// The entry that tells the log what has been confirmed, if there is anything new.
    pub fn tick(&mut self, outbox: &Outbox, now: Micros) -> Option<Forwarded> {
        self.sent_at.retain(|_, sent_at| now < *sent_at + RESEND_AFTER);
        let confirmed = |to| self.confirmed.get(&to).copied().unwrap_or(0);
        let news = outbox.waiting().filter(|(to, link)| confirmed(*to) > link.delivered);
        let links: Vec<(GroupId, u64)> = news.map(|(to, _)| (to, confirmed(to))).collect();
        (!links.is_empty()).then_some(Forwarded { links })
    }

    pub fn confirm(&mut self, to: GroupId, expected: u64) {
        let confirmed = self.confirmed.entry(to).or_default();
        if expected > *confirmed {
            *confirmed = expected;
            self.sent_at.remove(&to);
        }
    }

    /// What to send now, each with the messages that it needs.
    pub async fn due(
        &mut self,
        from: GroupId,
        outbox: &mut Outbox,
        view: &View,
        now: Micros,
    ) -> Vec<(Shipment, Vec<Stretch>)> {
        let idle: Vec<_> = outbox.waiting().filter(|(to, _)| !self.sent_at.contains_key(to)).collect();
        let mut shipments = Vec::new();
        for (to, link) in idle {
            let first = link.delivered.max(self.confirmed.get(&to).copied().unwrap_or(0));
            if let Some(leader) = view.leader_of(to).filter(|_| first < link.made) {
                self.sent_at.insert(to, now);
                let (forwards, stretches) = pack(outbox, to, first..link.made).await;
                let arrive = Arrive { from, first, forwards, batch: Bytes::new() };
                shipments.push((Shipment { leader, to, arrive }, stretches));
            }
        }
        shipments
    }
}

/// The first of these forwards, with their parcels numbered for a batch of their own, and where those lie now.
async fn pack(outbox: &mut Outbox, to: GroupId, numbers: Range<u64>) -> (Vec<Vec<Parcel>>, Vec<Stretch>) {
    let mut forwards = Vec::new();
    let mut stretches = Vec::new();
    let mut bytes = 0;
    let mut count = 0;
    for number in numbers {
        let forward = outbox.forwards.get([to.into(), number]).await.expect("it is in the outbox");
        let messages: u32 = forward.parcels.iter().map(|(parcel, _)| parcel.count).sum();
        if bytes >= SHIPMENT_BYTES || count + messages > limits::BATCH_MESSAGES_MAX {
            break;
        }
        let mut parcels = Vec::new();
        for (parcel, parcel_bytes) in &forward.parcels {
            stretches.push((forward.entry, parcel.first..parcel.first + parcel.count));
            parcels.push(Parcel { first: count, ..parcel.clone() });
            count += parcel.count;
            bytes += *parcel_bytes as usize + parcel.targets.iter().map(Target::bytes).sum::<usize>();
        }
        forwards.push(parcels);
    }
    (forwards, stretches)
}
