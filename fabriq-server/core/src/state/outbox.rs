//! Outputs whose key belongs to another shard. They wait here until that shard has them, and each pair of shards
//! numbers its forwards for good, so that they arrive once and in order.

use std::ops::Range;

use fabriq_protocol::{GroupId, archived, records};

use super::op::Parcel;
use crate::store::{ResidentTable, Space, Table, keys::TableId};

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
        pub(super) received: u64,
    }
}

pub(crate) struct Outbox {
    pub forwards: Table<2, Forward>,
    links: ResidentTable<1, Link>,
}

impl Outbox {
    pub async fn open(space: &Space) -> Self {
        Self {
            forwards: space.table(TableId::Outbox, &[], 512),
            links: ResidentTable::open(space, TableId::Links, &[]).await,
        }
    }

    pub(super) fn add(&mut self, to: GroupId, entry: u64, parcels: Vec<(Parcel, u32)>) {
        let link = self.link(to);
        let number = link.made;
        link.made += 1;
        self.forwards.insert([to.into(), number], Forward { entry, parcels });
    }

    /// Whether all that the entries up to this one have sent has arrived.
    pub async fn is_clear_through(&mut self, entry: u64) -> bool {
        for (to, link) in self.waiting().collect::<Vec<_>>() {
            if self.forwards.get([to.into(), link.delivered]).await.is_some_and(|first| first.entry <= entry) {
                return false;
            }
        }
        true
    }

    /// The first and the last entry that has something in it.
    pub async fn entries(&mut self) -> Option<(u64, u64)> {
        let mut entries = Vec::new();
        for (to, link) in self.waiting().collect::<Vec<_>>() {
            for number in [link.delivered, link.made - 1] {
                entries.extend(self.forwards.get([to.into(), number]).await.map(|forward| forward.entry));
            }
        }
        entries.iter().copied().min().zip(entries.iter().copied().max())
    }

    /// The links with forwards in the outbox.
    pub fn waiting(&self) -> impl Iterator<Item = (GroupId, Link)> {
        let links = self.links.rows().iter();
        links.filter(|(_, link)| link.delivered < link.made).map(|(&[shard], link)| (shard as GroupId, *link))
    }

    /// The numbers of the forwards that wait for that shard.
    pub fn sent_to(&self, shard: GroupId) -> Range<u64> {
        self.links.get([shard.into()]).map_or(0..0, |link| link.delivered..link.made)
    }

    /// Makes the next forward that is expected from a shard one of those that it has waiting, or the one after.
    pub fn expect_from(&mut self, shard: GroupId, waiting: Range<u64>) {
        let received = self.links.get([shard.into()]).map_or(0, |link| link.received);
        if !(waiting.start..=waiting.end).contains(&received) {
            self.link(shard).received = received.clamp(waiting.start, waiting.end);
        }
    }

    pub(super) fn link(&mut self, shard: GroupId) -> &mut Link {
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
