//! Applies an entry of a shard's log. That reads nothing but the entry and the state.

use fabriq_protocol::{
    batch::Batch,
    reply::{Done, Reply},
};

use super::{grants::Granted, machine::State, memory, op::Op};
use crate::{
    planted::{self, Bug},
    stamp::Stamp,
};

/// Opening a message mostly costs far less than a step, but spilling one costs a whole one.
const OPENED_PER_STEP: usize = 4;

/// What applying an entry gave.
pub(crate) enum Outcome {
    Reply(Reply),
    Granted(Option<Granted>),
    /// With a line for the audit log.
    Amended(Reply, Option<String>),
    /// The number of the next forward that this shard expects on the link.
    Arrived(u64),
}

impl State {
    /// Applies the entry at `index`. `batch` is the op's batch, parsed.
    pub async fn apply(&mut self, index: u64, stamp: Stamp, op: Op, batch: &Batch) -> Outcome {
        self.meta.now = self.meta.now.max(stamp.time);
        self.meta.catalog_version = self.meta.catalog_version.max(stamp.catalog_version);
        assert!(!(planted::is(Bug::PanicInApply) && self.id == 0 && matches!(op, Op::Store(_))), "a planted bug");
        self.queues.touched.clear();
        let outcome = self.carry_out(index, op, batch).await;
        self.new_rows += self.partitions.end_entry();
        let opened = self.queues.open_batches(self.meta.now).await;
        self.queues.steps += opened / OPENED_PER_STEP;
        self.new_rows += opened / OPENED_PER_STEP;
        outcome
    }

    async fn carry_out(&mut self, index: u64, op: Op, batch: &Batch) -> Outcome {
        match op {
            Op::Grant(grant) => return Outcome::Granted(self.grant(&grant, None).await),
            Op::GrantTo(op) => return Outcome::Granted(self.grant(&op.grant, Some(op.lessee)).await),
            Op::Amend(amend) => {
                let (reply, audit) = Box::pin(self.amend(index, &amend)).await;
                return Outcome::Amended(reply, audit);
            }
            Op::Arrive(arrive) => return Outcome::Arrived(self.arrive(index, &arrive, batch).await),
            Op::OpenSession(open) => {
                return Outcome::Reply(
                    self.memory.open_session(memory::session_of(open.key, index), self.meta.now).into(),
                );
            }
            Op::Store(store) => return Outcome::Reply(self.store(index, store, batch).await),
            Op::Rewrite(rewrite) => return Outcome::Reply(self.rewrite(index, rewrite, batch).await),
            Op::Finish(finish) => return Outcome::Reply(self.settle(index, finish, batch).await.into()),
            Op::AppendPacked(append) => return Outcome::Reply(self.append_packed(index, &append, batch).await.into()),
            Op::Trim(trim) => return Outcome::Reply(Box::pin(self.trim(&trim)).await.into()),
            Op::Feed(feed) => Box::pin(self.feed(index, feed, batch)).await,
            Op::ChangeGroup(change) => self.groups.change(change, self.meta.now),
            Op::ForgetHistory(forget) => self.history.forget(forget.table, forget.before),
            Op::Tick(tick) => self.tick(index, &tick, batch).await,
            Op::ForgetTicks(forget) => self.ticks.forget(&forget.schedules),
            Op::Return(letters) => self.redrive(&letters).await,
            Op::Revoke(revoke) => self.revoke(&revoke).await,
            Op::Expire(expire) => self.expire(&expire).await,
            Op::FireTimers(fire_timers) => self.fire_timers(&fire_timers.rules).await,
            Op::ExpireRecords(_) => self.memory.forget(&mut self.meta).await,
            Op::DropQueue(dropped) => self.drop_queue(dropped.queue).await,
            Op::Forwarded(forwarded) => self.forwarded(&forwarded).await,
            Op::Mark(_) | Op::CompactedBatch(_) => {}
        }
        Outcome::Reply(Done.into())
    }
}
