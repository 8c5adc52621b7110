//! What a shard remembers for a while, so that retries take effect once.

use fabriq_protocol::{
    Micros, SECOND, archived,
    fault::{Code, Fault},
    limits::MEMORY,
    records,
    reply::{Opened, Pushed, Reply},
    request::ONE_OFF,
    topic::{Label, Placement},
};

use super::{
    meta::{MAINTENANCE_STEPS_MAX, Meta},
    partitions::PartitionId,
    producers::Producer,
    recent_ids::{Added, Id, PageNumber, RecentIds, Seen},
};
use crate::{
    metadata::{SERIAL_BITS, Serial},
    planted::{self, Bug},
    store::{Space, Table, keys::TableId},
};

/// A lease that is wholly acked within this time needs no receipt: that it has none says so. Receipts are kept this
/// much longer, so that no later lease is forgotten before such a lease's ten minutes are over.
pub const QUICK_LEASE: Micros = 60 * SECOND;

const SESSION: u64 = 0;
const RECEIPT: u64 = 1;
const CANCELLED: u64 = 2;
const DEDUP: u64 = 3;
const ID_PAGE: u64 = 4;
const ONE_OFF_RESULT: u64 = 5;
const PRODUCER: u64 = 6;

records! { 136 => Session, 137 => Receipt, 139 => Present }

archived! {
    /// A producer's last batch.
    pub struct Session {
        pub sequence: u64,
        pub result: Pushed,
        pub used_at: Micros,
    }

    /// A closed lease: all of it was acked but these ranges of positions.
    pub struct Receipt {
        pub returned: Vec<(u32, u32)>,
    }

    /// The value of a row whose key says it all.
    pub struct Present;
}

/// A session's id starts with its key, so that no other key can send under it.
pub(crate) fn session_of(key: Serial, number: u64) -> u64 {
    u64::from(key) << (u64::BITS - SERIAL_BITS) | number & u64::MAX >> SERIAL_BITS
}

pub(crate) struct Memory {
    pub sessions: Table<1, Session>,
    /// By session and sequence.
    one_offs: Table<2, Session>,
    /// By partition and id.
    producers: Table<2, Producer>,
    pub receipts: Table<1, Receipt>,
    cancelled: Table<1, Present>,
    recent_ids: RecentIds,
    /// The deduplication ids that those have not taken, at two rows each.
    dedup: Table<2, Seen>,
    /// When to look at which row of the others.
    timers: Table<4, Present>,
}

impl Memory {
    pub async fn open(space: &Space, shards: u16) -> Self {
        Self {
            sessions: space.table(TableId::Sessions, &[], 512),
            one_offs: space.table(TableId::OneOffs, &[], 64),
            producers: space.table(TableId::Producers, &[], 256),
            receipts: space.table(TableId::Receipts, &[], 128),
            cancelled: space.table(TableId::Cancelled, &[], 256),
            recent_ids: RecentIds::open(space, shards).await,
            dedup: space.table(TableId::Dedup, &[], 1024),
            timers: space.table(TableId::Timers, &[], 64),
        }
    }

    pub fn open_session(&mut self, session: u64, now: Micros) -> Opened {
        self.sessions.insert([session], Session { sequence: 0, result: Pushed::default(), used_at: now });
        self.timers.insert([now + MEMORY, SESSION, session, 0], Present);
        Opened { session }
    }

    /// The answer to a session's batch, unless that is new.
    pub async fn answer_repeat(&mut self, session: u64, sequence: u64) -> Option<Reply> {
        if sequence >= ONE_OFF {
            let first = self.one_offs.get([session, sequence]).await.filter(|_| !planted::is(Bug::ForgetLastBatch));
            return first.map(|first| first.result.clone().into());
        }
        match self.sessions.get([session]).await {
            None => Some(Fault::new(Code::FORGOTTEN, "the producer's session has expired").into()),
            Some(_) if planted::is(Bug::ForgetLastBatch) => None,
            Some(last) if sequence == last.sequence => Some(last.result.clone().into()),
            Some(last) if sequence < last.sequence => {
                Some(Fault::new(Code::FORGOTTEN, "the producer has sent a later batch").into())
            }
            Some(_) => None,
        }
    }

    /// Keeps the result of a session's batch, unless a later one is known.
    pub async fn record(&mut self, session: u64, sequence: u64, result: Pushed, now: Micros) {
        if sequence >= ONE_OFF {
            self.timers.insert([now + MEMORY, ONE_OFF_RESULT, session, sequence], Present);
            return self.one_offs.insert([session, sequence], Session { sequence, result, used_at: now });
        }
        match self.sessions.get([session]).await {
            Some(last) if last.sequence > sequence => return,
            Some(_) => {}
            None => drop(self.open_session(session, now)),
        }
        self.sessions.insert([session], Session { sequence, result, used_at: now });
    }

    /// Where a packed batch belongs, if the partition now ends at `end`. One that is placed there is remembered.
    pub(super) async fn place(&mut self, partition: PartitionId, label: &Label, end: u64, now: Micros) -> Placement {
        let key = [partition.word(), label.producer];
        if self.producers.get(key).await.is_none() {
            let producer = Producer::new(label, now);
            self.timers.insert([producer.forgotten_at(label.producer), PRODUCER, key[0], key[1]], Present);
            self.producers.insert(key, producer);
        }
        self.producers.get_mut(key).await.expect("it is there now").place(label, end, now)
    }

    pub fn keep_receipt(&mut self, lease: u64, receipt: Receipt, now: Micros) {
        self.receipts.insert([lease], receipt);
        self.timers.insert([now + MEMORY + QUICK_LEASE, RECEIPT, lease, 0], Present);
    }

    pub fn bar(&mut self, holder: u64, now: Micros) {
        self.cancelled.insert([holder], Present);
        self.timers.insert([now + MEMORY, CANCELLED, holder, 0], Present);
    }

    pub async fn is_barred(&mut self, holder: u64) -> bool {
        self.cancelled.get([holder]).await.is_some()
    }

    pub(super) async fn find_original(&mut self, id: Id, now: Micros) -> Option<Seen> {
        let is_live = |earlier: &&Seen| earlier.until > now;
        match self.recent_ids.get(id).await.filter(is_live) {
            Some(seen) => Some(seen.clone()),
            None => self.dedup.get(id).await.filter(is_live).cloned(),
        }
    }

    /// Remembers the first message with an id.
    pub(super) async fn remember(&mut self, id: Id, message: Seen, now: Micros) {
        match self.recent_ids.add(id, &message, message.until - now).await {
            Added::ToPage => {}
            Added::ToNewPage(page) => self.timers.add([message.until, ID_PAGE, page.into(), 0], Present),
            Added::No => self.remember_in_rows(id, message),
        }
    }

    /// The same, as format 1 did it.
    pub(super) fn remember_in_rows(&mut self, id: Id, message: Seen) {
        self.timers.insert([message.until, DEDUP, id[0], id[1]], Present);
        self.dedup.insert(id, message);
    }

    pub async fn next_due(&mut self) -> Option<Micros> {
        self.timers.first().await.map(|([due, ..], _)| due)
    }

    pub async fn forget(&mut self, meta: &mut Meta) {
        for _ in 0..MAINTENANCE_STEPS_MAX {
            let Some((row, _)) = self.timers.first().await.filter(|([due, ..], _)| *due <= meta.now) else { return };
            self.timers.remove(row).await;
            match row {
                [_, SESSION, session, _] => {
                    match self.sessions.get([session]).await.map(|session| session.used_at + MEMORY) {
                        Some(until) if until > meta.now => self.timers.insert([until, SESSION, session, 0], Present),
                        _ => drop(self.sessions.remove([session]).await),
                    }
                }
                [_, ONE_OFF_RESULT, session, sequence] => self.one_offs.discard([session, sequence]),
                [_, PRODUCER, partition, id] => {
                    match self.producers.get([partition, id]).await.map(|producer| producer.forgotten_at(id)) {
                        Some(until) if until > meta.now => {
                            self.timers.insert([until, PRODUCER, partition, id], Present)
                        }
                        _ => drop(self.producers.remove([partition, id]).await),
                    }
                }
                [_, RECEIPT, lease, _] => {
                    self.receipts.remove([lease]).await;
                    meta.forgotten_lease = meta.forgotten_lease.max(lease);
                }
                [_, CANCELLED, holder, _] => self.cancelled.discard([holder]),
                [_, ID_PAGE, page, _] => {
                    if let Some(until) = self.recent_ids.expire(page as PageNumber, meta.now).await {
                        self.timers.add([until, ID_PAGE, page, 0], Present);
                    }
                }
                [_, _, high, low] => {
                    if self.dedup.get([high, low]).await.is_some_and(|seen| seen.until <= meta.now) {
                        self.dedup.remove([high, low]).await;
                    }
                }
            }
        }
    }

    pub fn checkpoint(&mut self) {
        self.sessions.checkpoint();
        self.one_offs.checkpoint();
        self.producers.checkpoint();
        self.receipts.checkpoint();
        self.cancelled.checkpoint();
        self.recent_ids.checkpoint();
        self.dedup.checkpoint();
        self.timers.checkpoint();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::testing::TestSpace;

    #[test]
    fn an_id_is_known_for_just_its_window_and_then_leaves_no_row() {
        let mut rng = fastrand::Rng::with_seed(1);
        let space = TestSpace::default();
        // With this many shards the pages soon have all that they may.
        let open = || space.wait_for(Memory::open(&space, u16::MAX));
        let mut memory = open();
        let mut meta = Meta::default();
        let mut model = BTreeMap::<Id, Seen>::new();
        for entry in 0..30_000 {
            meta.now += rng.u64(..3);
            // Ids that differ in their first half share a fingerprint.
            let id = [rng.u64(..2), rng.u64(..2000)];
            let first = model.get(&id).filter(|seen| seen.until > meta.now).cloned();
            assert_eq!(space.wait_for(memory.find_original(id, meta.now)), first);
            if first.is_none() {
                let seen = Seen { entry, offset: 0, until: meta.now + [30, 500][rng.usize(..2)] };
                space.wait_for(memory.remember(id, seen.clone(), meta.now));
                model.insert(id, seen);
            }
            match rng.u8(..200) {
                0 => {
                    memory.checkpoint();
                    space.write();
                    memory = open();
                }
                1..4 => space.wait_for(memory.forget(&mut meta)),
                _ => {}
            }
        }
        meta.now += 500;
        space.wait_for(memory.forget(&mut meta));
        memory.checkpoint();
        space.write();
        assert_eq!(space.wait_for(space.store.scan(b"s", b"s\xff", 1)), []);
    }

    #[test]
    fn new_ids_cost_no_read_and_few_rows() {
        let space = TestSpace::default();
        let mut memory = space.wait_for(Memory::open(&space, 1));
        memory.checkpoint();
        // The first lookup finds out that no id has rows of its own.
        space.wait_for(memory.find_original([0, 0], 0));
        for round in 0..10 {
            space.store.take_read_count();
            for number in round * 6400..(round + 1) * 6400 {
                assert_eq!(space.wait_for(memory.find_original([0, number], 0)), None);
                space.wait_for(memory.remember([0, number], Seen { entry: number, offset: 0, until: SECOND }, 0));
            }
            assert_eq!(space.store.take_read_count(), 0);
            memory.checkpoint();
            assert_eq!(space.write(), 200);
        }
    }
}
