//! Outputs whose key belongs to another shard. They wait here until that shard has them, and each pair of shards
//! numbers its forwards for good, so that they arrive once and in order.

use std::{collections::BTreeMap, ops::Range};

use fabriq_protocol::{GroupId, archived, batch::Batch, records};

use super::{
    Shard,
    intake::Intake,
    op::{Arrive, Forwarded, Parcel},
};
use crate::store::{Space, Table, keys::TableId};

records! { 140 => Forward, 141 => Link }

archived! {
    /// What one entry has for one other shard, each parcel with its size.
    pub struct Forward {
        pub entry: u64,
        pub parcels: Vec<(Parcel, u32)>,
    }

    /// The traffic with one other shard.
    #[derive(Copy, Default)]
    pub struct Link {
        /// The outbox holds the forwards `delivered..made`.
        pub delivered: u64,
        pub made: u64,
        received: u64,
    }
}

pub(crate) struct Outbox {
    pub forwards: Table<2, Forward>,
    links: Table<1, Link>,
}

impl Outbox {
    pub fn open(space: &Space) -> Self {
        Self { forwards: space.table(TableId::Outbox, &[], 512), links: space.resident_table(TableId::Links) }
    }

    /// The links with forwards in the outbox.
    pub fn waiting(&self) -> impl Iterator<Item = (GroupId, Link)> {
        let links = self.links.resident().iter();
        links.filter(|(_, link)| link.delivered < link.made).map(|(&[shard], link)| (shard as GroupId, *link))
    }

    /// The numbers of the forwards that wait for that shard.
    pub fn sent_to(&self, shard: GroupId) -> Range<u64> {
        self.links.resident().get(&[shard.into()]).map_or(0..0, |link| link.delivered..link.made)
    }

    /// Makes the next forward that is expected from a shard one of those that it has waiting, or the one after.
    pub fn expect_from(&mut self, shard: GroupId, waiting: Range<u64>) {
        let received = self.links.resident().get(&[shard.into()]).map_or(0, |link| link.received);
        if !(waiting.start..=waiting.end).contains(&received) {
            self.link(shard).received = received.clamp(waiting.start, waiting.end);
        }
    }

    fn link(&mut self, shard: GroupId) -> &mut Link {
        if self.links.get([shard.into()]).is_none() {
            self.links.insert([shard.into()], Link::default());
        }
        self.links.get_mut([shard.into()]).expect("just made")
    }

    pub fn checkpoint(&mut self) {
        self.forwards.checkpoint();
        self.links.checkpoint();
    }
}

impl Shard {
    /// Enqueues the outputs that belong here, and puts the others in the outbox.
    pub(super) fn emit(&mut self, intake: &mut Intake, outputs: Vec<Parcel>) {
        let batch = intake.batch;
        let mut leaving: BTreeMap<GroupId, Vec<(Parcel, u32)>> = BTreeMap::new();
        for parcel in outputs {
            let (mut staying, end) = (parcel.first, parcel.first + parcel.count);
            for offset in (parcel.first..end).filter(|_| batch.has_attributes()) {
                let Some(shard) = batch.message(offset).shard(self.shards).filter(|shard| *shard != self.id) else {
                    continue;
                };
                self.enqueue(intake, staying..offset, &parcel.targets);
                staying = offset + 1;
                let bytes = intake.referenced.hold(batch, offset..offset + 1);
                let one = Parcel { first: offset, count: 1, targets: parcel.targets.clone() };
                leaving.entry(shard).or_default().push((one, bytes));
            }
            self.enqueue(intake, staying..end, &parcel.targets);
        }
        for (shard, parcels) in leaving {
            let link = self.outbox.link(shard);
            let number = link.made;
            link.made += 1;
            self.outbox.forwards.insert([shard.into(), number], Forward { entry: intake.entry, parcels });
        }
    }

    pub(super) fn arrive(&mut self, entry: u64, op: &Arrive, batch: &Batch) -> u64 {
        let mut intake = Intake::new(entry, batch);
        let mut expected = self.outbox.link(op.from).received;
        for (number, parcels) in (op.first..).zip(&op.forwards) {
            if number == expected {
                expected += 1;
                for parcel in parcels {
                    self.enqueue(&mut intake, parcel.first..parcel.first + parcel.count, &parcel.targets);
                }
            }
        }
        self.references.add(entry, intake.referenced);
        self.outbox.link(op.from).received = expected;
        expected
    }

    pub(super) fn forwarded(&mut self, op: &Forwarded) {
        for &(shard, until) in &op.links {
            let link = self.outbox.link(shard);
            let numbers = link.delivered..until;
            link.delivered = link.delivered.max(until);
            for number in numbers {
                let forward = self.outbox.forwards.remove([shard.into(), number]).expect("it was in the outbox");
                for (parcel, bytes) in forward.parcels {
                    let messages = parcel.first..parcel.first + parcel.count;
                    self.references.release(forward.entry, messages, bytes, self.meta.now);
                }
            }
        }
    }
}
