//! How outputs leave for other shards, and arrive from them.

use std::collections::BTreeMap;

use fabriq_protocol::{GroupId, batch::Batch};

use super::{
    enqueue::Incoming,
    machine::State,
    op::{Arrive, Forwarded, Parcel, Target},
};

impl State {
    /// Enqueues the outputs that belong here, and puts the others in the outbox.
    pub(super) async fn emit(&mut self, incoming: &mut Incoming<'_>, outputs: Vec<Parcel>) {
        let batch = incoming.batch;
        let mut leaving: BTreeMap<GroupId, Vec<(Parcel, u32)>> = BTreeMap::new();
        for parcel in outputs {
            let mut staying = parcel.first;
            let end = parcel.first + parcel.count;
            // A topic sends on its own.
            let is_for_queues = !parcel.targets.iter().any(Target::is_topic);
            let may_leave = parcel.first..if batch.has_attributes() && is_for_queues { end } else { parcel.first };
            for offset in may_leave {
                let Some(shard) = batch.shard(offset, self.shards).filter(|shard| *shard != self.id) else {
                    continue;
                };
                self.enqueue(incoming, staying..offset, &parcel.targets).await;
                staying = offset + 1;
                let bytes = incoming.referenced.hold(batch, offset..offset + 1);
                let one = Parcel { first: offset, count: 1, targets: parcel.targets.clone() };
                leaving.entry(shard).or_default().push((one, bytes));
            }
            self.enqueue(incoming, staying..end, &parcel.targets).await;
        }
        for (shard, parcels) in leaving {
            self.outbox.add(shard, incoming.entry, parcels);
        }
    }

    pub(super) async fn arrive(&mut self, entry: u64, op: &Arrive, batch: &Batch) -> u64 {
        let mut incoming = Incoming::new(entry, batch);
        let mut expected = self.outbox.link(op.from).received;
        for (number, parcels) in (op.first..).zip(&op.forwards) {
            if number == expected {
                expected += 1;
                for parcel in parcels {
                    self.enqueue(&mut incoming, parcel.first..parcel.first + parcel.count, &parcel.targets).await;
                }
            }
        }
        self.references.add(entry, incoming.referenced);
        self.outbox.link(op.from).received = expected;
        expected
    }

    pub(super) async fn forwarded(&mut self, op: &Forwarded) {
        for &(shard, until) in &op.links {
            let link = self.outbox.link(shard);
            let numbers = link.delivered..until;
            link.delivered = link.delivered.max(until);
            for number in numbers {
                let forward = self.outbox.forwards.remove([shard.into(), number]).await.expect("it was in the outbox");
                for (parcel, bytes) in forward.parcels {
                    let messages = parcel.first..parcel.first + parcel.count;
                    self.references.release(forward.entry, messages, bytes, self.meta.now).await;
                }
            }
        }
    }
}
