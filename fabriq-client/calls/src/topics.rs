//! The requests about a retained topic's partitions.

use std::time::Duration;

use fabriq_protocol::{
    GroupId, Micros,
    fault::Fault,
    micros,
    reply::Listed,
    topic::{
        self, Bounds, DeleteRecords, FETCH_WAIT_MAX, FetchRecords, Partition, Records, Retained, Seek, no_topic,
        not_retained,
    },
};
use tokio::{task::JoinSet, time::sleep};

use crate::{Caller, Failure, Leaders};

/// One partition holds up the others of a round for no longer.
const FETCH_WITHIN: Duration = Duration::from_secs(3);
const PAUSE_WITHOUT_LEADER: Duration = Duration::from_millis(50);

impl<L: Leaders> Caller<L> {
    pub fn shard_of(&self, partition: &Partition) -> GroupId {
        topic::shard_of(partition.topic, partition.number, self.leaders().shards())
    }

    pub async fn describe_topic(&self, name: &str) -> Result<Listed, Failure> {
        match self.describe(name).await? {
            Some(listed) if listed.is_topic => Ok(listed),
            Some(_) => Err(Fault::invalid(format!("`{name}` is a queue, not a topic")).into()),
            None => Err(no_topic(name).into()),
        }
    }

    pub async fn retained(&self, name: &str) -> Result<Retained, Failure> {
        Ok(Retained::of(&self.describe_topic(name).await?).ok_or_else(|| not_retained(name))?)
    }

    /// Of each partition.
    pub async fn bounds(&self, topic: &Retained) -> Result<Vec<Bounds>, Failure> {
        let seek = |number| {
            let partition = topic.partition(number);
            let caller = self.clone();
            async move { caller.read(caller.shard_of(&partition), Seek { partition, time: None }.into()).await }
        };
        in_order((0..topic.layout.partitions).map(seek)).await.into_iter().collect()
    }

    /// A partition's bounds, with the offset of its first record of this time or later, and that record's time.
    pub async fn seek(&self, partition: Partition, time: Option<Micros>) -> Result<(Bounds, Option<Micros>), Failure> {
        let shard = self.shard_of(&partition);
        let mut bounds: Bounds = self.read(shard, Seek { partition: partition.clone(), time }.into()).await?;
        while bounds.found < bounds.end {
            let offset = bounds.found;
            let fetch = FetchRecords {
                partition: partition.clone(),
                offset,
                max: 1,
                bytes_max: 1,
                wait: Some(0),
                keeps_compression: false,
            };
            let page: Records = self.read(shard, fetch.into()).await?;
            bounds.found = page.start.max(offset + u64::from(page.start <= offset));
            for record in page.pieces.iter().flat_map(|piece| piece.records()).filter(|record| record.offset >= offset)
            {
                if Some(record.time) >= time {
                    return Ok((Bounds { found: record.offset, ..bounds }, Some(record.time)));
                }
                bounds.found = record.offset + 1;
            }
        }
        Ok((bounds, None))
    }

    pub async fn delete_records(&self, partition: Partition, before: u64) -> Result<Bounds, Failure> {
        let delete = DeleteRecords { partition, before };
        self.call(self.shard_of(&delete.partition), self.leaders().deadline(), |_| delete.clone().into()).await
    }

    /// One try, which gives up soon where the shard is not served.
    pub(crate) fn try_fetch(&self, fetch: FetchRecords) -> impl Future<Output = Result<Records, Failure>> + use<L> {
        let caller = self.clone();
        async move {
            let shard = caller.shard_of(&fetch.partition);
            if caller.leaders().with_topology(|topology, _| topology.leader(shard).node == 0) {
                let _ = tokio::time::timeout(PAUSE_WITHOUT_LEADER, caller.leaders().await_successor(shard, 0)).await;
                return Err(Failure::unavailable(format!("shard {shard} has no leader")));
            }
            let deadline = caller.leaders().now() + FETCH_WITHIN;
            caller.call_or_leave(shard, deadline, |_| fetch.clone().into(), || true).await.map_err(Failure::harmless)
        }
    }

    /// What each of these partitions has now. An empty answer may be from a leader that was deposed.
    pub async fn fetch_now(&self, fetches: &[FetchRecords]) -> Vec<Result<Records, Failure>> {
        in_order(fetches.iter().map(|fetch| self.try_fetch(FetchRecords { wait: None, ..fetch.clone() }))).await
    }

    /// The same, but if none has anything, it waits for the first that does: so long, and at most for a second.
    pub async fn fetch(&self, fetches: &[FetchRecords], wait: Duration) -> Vec<Result<Records, Failure>> {
        let is_news = |at: usize, result: &Result<Records, Failure>| match result {
            Ok(records) => records.end != fetches[at].offset,
            Err(failure) => !failure.is_unavailable(),
        };
        let mut results = self.fetch_now(fetches).await;
        if results.iter().enumerate().any(|(at, result)| is_news(at, result)) {
            return results;
        }
        let wait = Some(micros(wait).min(FETCH_WAIT_MAX));
        let mut probes = JoinSet::new();
        for (at, fetch) in fetches.iter().enumerate() {
            let probe = self.try_fetch(FetchRecords { bytes_max: 0, wait, ..fetch.clone() });
            probes.spawn(async move { (at, probe.await) });
        }
        while let Some(Ok((at, result))) = probes.join_next().await {
            if is_news(at, &result) {
                drop(probes);
                return self.fetch_now(fetches).await;
            }
            results[at] = result;
        }
        if results.iter().all(Result::is_err) {
            sleep(PAUSE_WITHOUT_LEADER).await;
        }
        results
    }
}

/// Runs all at once.
pub(crate) async fn in_order<T: Send + 'static>(
    work: impl Iterator<Item = impl Future<Output = T> + Send + 'static>,
) -> Vec<T> {
    let tasks: JoinSet<_> = work.enumerate().map(|(at, one)| async move { (at, one.await) }).collect();
    let mut results = tasks.join_all().await;
    results.sort_by_key(|(at, _)| *at);
    results.into_iter().map(|(_, result)| result).collect()
}
