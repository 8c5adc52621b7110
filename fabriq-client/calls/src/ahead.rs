//! The fetches that are under way while a reader works on its last records.

use std::collections::BTreeSet;

use fabriq_protocol::topic::{FetchRecords, Records};
use tokio::task::{JoinSet, yield_now};

use crate::{Caller, Failure, Leaders};

type Answered = (FetchRecords, Result<Records, Failure>);

#[derive(Default)]
pub(crate) struct Ahead {
    /// The partitions whose answers have not been taken.
    asked: BTreeSet<u16>,
    running: JoinSet<Answered>,
    arrived: Vec<Answered>,
}

fn is_full((fetch, page): &Answered) -> bool {
    let bytes = page.iter().flat_map(|page| &page.pieces).map(|piece| piece.bytes.len()).sum::<usize>();
    bytes >= fetch.bytes_max as usize
}

impl Ahead {
    /// Begins those whose partitions have none under way.
    pub fn ask(&mut self, caller: &Caller<impl Leaders>, fetches: Vec<FetchRecords>) {
        for fetch in fetches.into_iter().filter(|fetch| self.asked.insert(fetch.partition.number)) {
            let page = caller.try_fetch(fetch.clone());
            self.running.spawn(async move { (fetch, page.await) });
        }
    }

    /// Waits for all answers, or only for the first that is full. So a backlog is read from the disk, sent and worked on all
    /// at once, each for another partition. Cancel safe.
    pub async fn take(&mut self) -> Vec<Answered> {
        // On a runtime with one thread, the last fetches have not left yet.
        yield_now().await;
        while !self.arrived.last().is_some_and(is_full)
            && let Some(answered) = self.running.join_next().await
        {
            self.arrived.extend(answered);
        }
        for (fetch, _) in &self.arrived {
            self.asked.remove(&fetch.partition.number);
        }
        std::mem::take(&mut self.arrived)
    }
}
