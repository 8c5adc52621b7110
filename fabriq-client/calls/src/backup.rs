//! Reads a whole cluster as it was at one moment.

use std::collections::VecDeque;

use fabriq_protocol::{
    CATALOG, GroupId,
    backup::{BackupHead, BackupPage, Held, Hold, ReadBackup, Resume},
    reply::Done,
    request::Fence,
};

use crate::{Caller, Failure, Leaders};

const READS_AT_ONCE: usize = 8;

/// A backup that is being read. A conflict means that a leader has changed, and that it has to begin again.
pub struct Backup<L> {
    caller: Caller<L>,
    id: u64,
    /// Whose it is, and of when.
    pub head: BackupHead,
    /// The groups take turns, since a node drops a view that is not read.
    unread: VecDeque<(GroupId, Vec<u8>)>,
}

impl<L: Leaders> Backup<L> {
    /// Holds every group still at once, for as long as that takes.
    pub async fn begin(caller: &Caller<L>) -> Result<Self, Failure> {
        let backup = caller.leaders().random();
        let shards = caller.leaders().shards();
        let groups = (0..shards).chain([CATALOG]);
        // Where a group has no leader, the others are not to stand still in vain.
        caller.ask_every_shard::<Done>(Fence { catalog_version: 0 }.into()).await?;
        caller.list("", 0).await?;
        let held = caller.ask_each::<Held>(groups.clone().map(|group| (group, Hold { backup }.into()))).await;
        let resumed = caller.ask_each::<Done>(groups.clone().map(|group| (group, Resume { backup }.into()))).await;
        let at = held?.iter().map(|(_, held)| held.at).max().unwrap_or(0);
        resumed?;
        let head = BackupHead { cluster: caller.leaders().with_topology(|topology, _| topology.cluster), shards, at };
        Ok(Self { caller: caller.clone(), id: backup, head, unread: groups.map(|group| (group, Vec::new())).collect() })
    }

    /// How many groups have pages left.
    pub fn groups_left(&self) -> usize {
        self.unread.len()
    }

    /// Some more pages.
    pub async fn read(&mut self) -> Result<Vec<BackupPage>, Failure> {
        let turns = self.unread.drain(..self.unread.len().min(READS_AT_ONCE));
        let reads = turns.map(|(group, from)| (group, ReadBackup { backup: self.id, from }.into()));
        let pages: Vec<BackupPage> = self.caller.ask_each(reads).await?.into_iter().map(|(_, page)| page).collect();
        self.unread.extend(pages.iter().filter_map(|page| Some((page.group, page.next.clone()?))));
        Ok(pages)
    }
}
