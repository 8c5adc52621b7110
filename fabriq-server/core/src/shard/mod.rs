//! The state machine of a shard. Applying an entry reads nothing but the entry and this state.

mod aging;
mod grants;
mod intake;
pub mod leases;
pub mod lines;
pub mod memory;
pub mod op;
pub mod outages;
pub mod outbox;
pub mod queue;
pub mod references;
pub mod rows;
pub mod tables;

use fabriq_protocol::{
    GroupId, Micros, archived,
    batch::Batch,
    codec::Record,
    records,
    reply::{Done, Redriven, Reply},
};

pub(crate) use self::{grants::Granted, queue::Run};
use self::{
    leases::Leases, memory::Memory, op::Op, outages::Outages, outbox::Outbox, queue::Queues, references::References,
    tables::Tables,
};
use crate::{
    replica::Stamp,
    store::{Space, keys::TableId},
};

/// The most runs or records that one housekeeping entry handles, which bounds the time to apply it.
const CHORE_STEPS_MAX: usize = 2048;

records! { 135 => Meta }

archived! {
    #[derive(Default)]
    pub struct Meta {
        /// The time of the last entry. It never goes back.
        pub now: Micros,
        /// The newest catalog that a leader has acted on. A node with an older one may not serve the shard.
        pub catalog_version: u64,
        next_sequence: u64,
        pub last_lease: u64,
        /// Nothing is known of a lease up to this number that has no record.
        forgotten_lease: u64,
    }
}

impl Meta {
    /// Gives a run the next places in the shard's order.
    fn sequenced(&mut self, run: Run) -> Run {
        let run = Run { sequence: self.next_sequence, ..run };
        self.next_sequence = run.end();
        run
    }
}

/// What applying an entry gave.
pub(crate) enum Outcome {
    Reply(Reply),
    Granted(Option<Granted>),
    /// The number of the next forward that this shard expects on the link.
    Arrived(u64),
}

pub(crate) struct Shard {
    id: GroupId,
    shards: u16,
    space: Space,
    pub meta: Meta,
    outages: Outages,
    pub queues: Queues,
    pub leases: Leases,
    pub memory: Memory,
    pub references: References,
    pub outbox: Outbox,
    pub tables: Tables,
    /// About how many rows have been made since the checkpoint.
    pub new_rows: usize,
}

impl Shard {
    pub fn open(space: Space, shards: u16) -> Self {
        Self {
            id: space.home.group,
            shards,
            meta: space.store.record(&space.home.single(TableId::Meta)).unwrap_or_default(),
            outages: space.store.record(&space.home.single(TableId::Outages)).unwrap_or_default(),
            queues: Queues::open(&space),
            leases: Leases::open(&space),
            memory: Memory::open(&space),
            references: References::open(&space),
            outbox: Outbox::open(&space),
            tables: Tables::open(&space, shards),
            new_rows: 0,
            space,
        }
    }

    /// Applies the entry at `index`. `batch` is the op's batch, parsed.
    pub fn apply(&mut self, index: u64, stamp: Stamp, op: Op, batch: &Batch) -> Outcome {
        self.meta.now = self.meta.now.max(stamp.time);
        self.meta.catalog_version = self.meta.catalog_version.max(stamp.catalog_version);
        match op {
            Op::Grant(grant) => return Outcome::Granted(self.grant(&grant)),
            Op::Arrive(arrive) => return Outcome::Arrived(self.arrive(index, &arrive, batch)),
            Op::OpenSession(open) => {
                return Outcome::Reply(
                    self.memory.open_session(memory::session_of(open.key, index), self.meta.now).into(),
                );
            }
            Op::Store(store) => return Outcome::Reply(self.store(index, store, batch)),
            Op::Rewrite(rewrite) => return Outcome::Reply(self.rewrite(index, rewrite, batch)),
            Op::Finish(finish) => return Outcome::Reply(self.settle(index, finish, batch).into()),
            Op::Return(letters) => {
                return Outcome::Reply(Redriven { moved: self.redrive(&letters), cursor: None }.into());
            }
            Op::Revoke(revoke) => self.revoke(&revoke),
            Op::Expire(expire) => self.expire(&expire),
            Op::Mature(mature) => self.mature(&mature.rules),
            Op::Forget(_) => self.memory.forget(&mut self.meta),
            Op::DropQueue(dropped) => self.drop_queue(dropped.queue),
            Op::Forwarded(forwarded) => self.forwarded(&forwarded),
            Op::Mark(_) | Op::Remnant(_) => {}
        }
        Outcome::Reply(Done.into())
    }

    /// Goes on at `now` from the moment of a backup. Lease numbers go on from that time too.
    pub fn resume(&mut self, now: Micros) {
        self.outages.add(self.meta.now, now);
        self.space.store.put(self.space.home.single(TableId::Outages), self.outages.encode());
        self.meta.now = now;
        self.meta.last_lease = self.meta.last_lease.max(now);
        self.meta.forgotten_lease = self.meta.last_lease;
    }

    /// Lets go of the bodies of messages that have left their queue.
    fn release_bodies(&mut self, run: &Run) {
        self.references.release(run.entry, run.offset..run.offset + run.count, run.bytes, self.meta.now);
    }

    pub fn checkpoint(&mut self) {
        self.new_rows = 0;
        self.space.store.put(self.space.home.single(TableId::Meta), self.meta.encode());
        self.queues.checkpoint();
        self.leases.checkpoint();
        self.memory.checkpoint();
        self.references.checkpoint();
        self.outbox.checkpoint();
        self.tables.checkpoint();
    }
}
