//! A replica's log: terms and a recent tail in memory, entries in the store.

use std::{
    cell::Cell,
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

use bytes::Bytes;
use fabriq_protocol::{NodeId, archived, codec::Record, records};
use raft::{
    GetEntriesContext, RaftState, Storage, StorageError,
    eraftpb::{ConfState, Entry, HardState, Snapshot},
};

use crate::{
    peer::LogEntry,
    store::{Space, decode, keys::TableId},
};

records! { 120 => LogEntry, 121 => Applied }

archived! {
    /// How far the stored state goes. Written with each checkpoint.
    #[derive(Default)]
    pub struct Applied {
        pub index: u64,
        pub term: u64,
        /// The log starts after this entry.
        pub truncated_index: u64,
        pub truncated_term: u64,
        pub voters: Vec<NodeId>,
        pub learners: Vec<NodeId>,
        /// Of a joint configuration.
        pub voters_outgoing: Vec<NodeId>,
        pub learners_next: Vec<NodeId>,
    }
}

impl Applied {
    pub fn conf_state(&self) -> ConfState {
        ConfState {
            voters: self.voters.clone(),
            learners: self.learners.clone(),
            voters_outgoing: self.voters_outgoing.clone(),
            learners_next: self.learners_next.clone(),
            ..ConfState::default()
        }
    }

    pub fn set_conf_state(&mut self, conf: ConfState) {
        self.voters = conf.voters;
        self.learners = conf.learners;
        self.voters_outgoing = conf.voters_outgoing;
        self.learners_next = conf.learners_next;
        self.voters.sort_unstable();
        self.learners.sort_unstable();
    }

    pub fn members(&self) -> impl Iterator<Item = NodeId> {
        self.voters.iter().chain(&self.learners).chain(&self.voters_outgoing).copied()
    }

    /// Whether those that count make a majority, on both sides of a joint configuration.
    pub fn has_majority(&self, counts: impl Fn(NodeId) -> bool) -> bool {
        let has = |voters: &[NodeId]| voters.iter().filter(|&&voter| counts(voter)).count() > voters.len() / 2;
        has(&self.voters) && (self.voters_outgoing.is_empty() || has(&self.voters_outgoing))
    }

    /// A snapshot of no data: ours travels apart from Raft's messages.
    pub fn snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot::default();
        let metadata = snapshot.mut_metadata();
        metadata.index = self.index;
        metadata.term = self.term;
        metadata.set_conf_state(self.conf_state());
        snapshot
    }
}

pub(crate) struct Log {
    pub space: Space,
    pub applied: Applied,
    /// Read once, when Raft starts.
    pub initial: HardState,
    /// The term and size of each entry after the truncation point.
    slots: VecDeque<(u64, usize)>,
    bytes: usize,
    /// The last entries, and at least those that are not applied.
    tail: VecDeque<Entry>,
    tail_bytes: usize,
    /// Older entries, read for a follower that is behind.
    loaded: BTreeMap<u64, Entry>,
    /// The first entry that Raft wanted to send, and that is only on the disk.
    wanted: Cell<Option<u64>>,
}

impl Log {
    /// One that has no entry.
    pub fn new(space: Space, applied: Applied) -> Self {
        Self {
            space,
            applied,
            initial: HardState::default(),
            slots: VecDeque::new(),
            bytes: 0,
            tail: VecDeque::new(),
            tail_bytes: 0,
            loaded: BTreeMap::new(),
            wanted: Cell::new(None),
        }
    }

    /// Waits for the disk. The entries after the checkpoint stay in memory until they are applied again.
    pub fn open(space: Space, applied: Applied) -> Self {
        let mut log = Self::new(space.clone(), applied);
        let Space { store, home } = space;
        store.disk().scan(&home.entry(log.last() + 1), &home.entry(u64::MAX), &mut |key, value| {
            let index = log.last() + 1;
            if key != home.entry(index) {
                store.disk().damaged(&format!("the log of group {} lacks entry {index}", home.group));
            }
            log.push(decode::<LogEntry>(&Bytes::copy_from_slice(value)).into_raft(index));
            log.trim_tail(index, usize::MAX);
            true
        });
        log
    }

    fn push(&mut self, entry: Entry) {
        self.slots.push_back((entry.term, entry.data.len()));
        self.bytes += entry.data.len();
        self.tail_bytes += entry.data.len();
        self.tail.push_back(entry);
    }

    pub fn last(&self) -> u64 {
        self.applied.truncated_index + self.slots.len() as u64
    }

    /// The term and index of the last entry.
    pub fn end(&self) -> (u64, u64) {
        (self.slots.back().map_or(self.applied.truncated_term, |(term, _)| *term), self.last())
    }

    /// An entry, if it can be had without the disk.
    pub fn in_memory(&self, index: u64) -> Option<Entry> {
        let in_tail = self.tail.front().and_then(|first| self.tail.get(index.checked_sub(first.index)? as usize));
        in_tail.or_else(|| self.loaded.get(&index)).cloned().or_else(|| {
            let unwritten = self.space.store.pending(&self.space.home.entry(index))??;
            Some(decode::<LogEntry>(&unwritten).into_raft(index))
        })
    }

    /// The entries that are not applied yet.
    pub fn unapplied(&self) -> impl Iterator<Item = &Entry> {
        self.tail.iter().filter(|entry| entry.index > self.applied.index)
    }

    /// The entries that a follower waits for, and that have to be read first.
    pub fn take_wanted(&mut self) -> Option<Range<u64>> {
        let end = self.tail.front().map_or(self.last() + 1, |first| first.index);
        self.wanted.take().map(|first| first..end)
    }

    /// Keeps entries that were read, in place of those read before, unless the log has changed there meanwhile.
    pub fn set_loaded(&mut self, entries: Vec<Entry>) {
        let is_current =
            |entry: &Entry| entry.index > self.applied.truncated_index && self.term(entry.index) == Ok(entry.term);
        self.loaded = entries.into_iter().filter(is_current).map(|entry| (entry.index, entry)).collect();
    }

    pub fn put(&self, entry: &Entry) {
        self.space.store.put_entry(self.space.home.entry(entry.index), &LogEntry::from_raft(entry));
    }

    pub fn delete(&self, index: u64) {
        self.space.store.delete(self.space.home.entry(index));
    }

    /// Appends entries, in place of any that they overlap.
    pub fn append(&mut self, entries: Vec<Entry>) {
        for entry in entries {
            while self.last() >= entry.index {
                self.delete(self.last());
                self.loaded.clear();
                self.bytes -= self.slots.pop_back().expect("a committed entry is never replaced").1;
                self.tail_bytes -= self.tail.pop_back().map_or(0, |entry| entry.data.len());
            }
            self.put(&entry);
            self.push(entry);
        }
    }

    /// Drops applied entries from memory: those that every replica has, and more while over budget.
    pub fn trim_tail(&mut self, floor: u64, bytes_max: usize) {
        while let Some(first) = self.tail.front()
            && first.index <= self.applied.index
            && (first.index <= floor || self.tail_bytes + self.tail.len() * size_of::<Entry>() > bytes_max)
        {
            self.tail_bytes -= first.data.len();
            self.tail.pop_front();
        }
    }

    /// The entries that may go: every replica has them, or the log has outgrown its wait for one that lags.
    pub fn truncatable(&self, floor: u64, bytes_max: usize) -> impl Iterator<Item = u64> {
        const ENTRY_OVERHEAD_BYTES: usize = 256;
        let mut bytes = self.bytes + self.slots.len() * ENTRY_OVERHEAD_BYTES;
        let applied = (self.applied.truncated_index + 1..=self.applied.index).zip(&self.slots);
        applied.map_while(move |(index, (_, entry_bytes))| {
            let may_go = index <= floor || bytes > bytes_max;
            bytes -= entry_bytes + ENTRY_OVERHEAD_BYTES;
            may_go.then_some(index)
        })
    }

    pub fn can_truncate(&self, floor: u64, bytes_max: usize) -> bool {
        self.truncatable(floor, bytes_max).next().is_some()
    }

    /// Moves the truncation point past the first entry, and returns its index. It stays in the store.
    pub fn truncate_first(&mut self) -> u64 {
        let (term, bytes) = self.slots.pop_front().expect("an applied entry is in the log");
        self.bytes -= bytes;
        self.applied.truncated_index += 1;
        self.applied.truncated_term = term;
        self.trim_tail(self.applied.truncated_index, usize::MAX);
        self.applied.truncated_index
    }

    pub fn save_applied(&self) {
        self.space.store.put(self.space.home.single(TableId::Applied), self.applied.encode());
    }
}

impl Storage for Log {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(self.initial.clone(), self.applied.conf_state()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        if low <= self.applied.truncated_index {
            return Err(StorageError::Compacted.into());
        }
        let mut room = max_size.into().unwrap_or(u64::MAX);
        let mut entries = Vec::new();
        for index in low..high {
            let bytes = self.slots[(index - self.applied.truncated_index - 1) as usize].1 as u64;
            if bytes > room && !entries.is_empty() {
                break;
            }
            room = room.saturating_sub(bytes);
            match self.in_memory(index) {
                Some(entry) => entries.push(entry),
                None if !context.can_async() => unreachable!("only an append to a follower needs applied entries"),
                None if entries.is_empty() => {
                    self.wanted.set(Some(index));
                    return Err(StorageError::LogTemporarilyUnavailable.into());
                }
                None => break,
            }
        }
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match index.checked_sub(self.applied.truncated_index) {
            None => Err(StorageError::Compacted.into()),
            Some(0) => Ok(self.applied.truncated_term),
            Some(after) => Ok(self.slots.get(after as usize - 1).ok_or(StorageError::Unavailable)?.0),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.applied.truncated_index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last())
    }

    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        Ok(self.applied.snapshot())
    }
}
