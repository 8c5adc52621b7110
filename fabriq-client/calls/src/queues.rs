//! The requests about a queue that take all of its shards.

use fabriq_protocol::{
    GroupId,
    fault::Code,
    limits,
    page::{Page, PagedMessage},
    reply::{Counts, Done, Messages},
    request::{Cancel, Count, Peek},
};
use std::{sync::Arc, time::Duration};
use tokio::time::timeout;

use crate::{Caller, Failure, Leaders, Promise};

/// A cancellation gets this long to bring lost messages back before a pop goes on without them.
pub const CANCEL_WITHIN: Duration = Duration::from_secs(2);

impl<L: Leaders> Caller<L> {
    pub async fn count(&self, queue: &str) -> Result<Counts, Failure> {
        limits::check_name(queue)?;
        let mut sum = Counts::default();
        for (_, counts) in self.ask_every_shard::<Counts>(Count { queue: queue.to_owned() }.into()).await? {
            sum.add(&counts);
        }
        Ok(sum)
    }

    /// A home node's catalog may be behind. A shard's leader's is not.
    pub async fn may_exist(&self, queue: &str) -> bool {
        let counts = self.read::<Counts>(0, Count { queue: queue.to_owned() }.into()).await;
        !counts.is_err_and(|failure| failure.is(Code::NOT_FOUND))
    }

    /// The first of the ready messages: the highest priority first, then the oldest.
    pub async fn peek(&self, queue: &str, max: u32) -> Result<Vec<PagedMessage>, Failure> {
        limits::check_name(queue)?;
        let mut messages = Vec::new();
        for (shard, found) in self.ask_every_shard::<Messages>(Peek { queue: queue.to_owned(), max }.into()).await? {
            messages.extend(Page::new(shard, found)?.messages());
        }
        messages.sort_by_cached_key(PagedMessage::precedence);
        messages.truncate(max as usize);
        Ok(messages)
    }

    /// Has every shard release a holder's leases, but for those that it is to `keep`. This is under way when it returns.
    /// The future ends once all have answered, or after [`CANCEL_WITHIN`], since a shard may have no leader.
    pub fn cancel<K: Fn(GroupId) -> Vec<u64>>(&self, holder: u64, keep: K) -> impl Future<Output = ()> + use<L, K> {
        let cancel_on = |shard: GroupId| {
            let cancel = Cancel { holder, keep: keep(shard) };
            let caller = self.clone();
            let done = Promise::new();
            let finished = done.clone();
            self.leaders().spawn(async move {
                // Where this fails, the leases expire.
                let _ = caller.read::<Done>(shard, cancel.into()).await;
                done.fulfil(());
            });
            finished
        };
        let all: Vec<Arc<Promise<()>>> = (0..self.leaders().shards()).map(cancel_on).collect();
        async move {
            let answered = async {
                for finished in &all {
                    finished.wait().await;
                }
            };
            let _ = timeout(CANCEL_WITHIN, answered).await;
        }
    }
}
