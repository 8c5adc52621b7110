//! Reads of the disk that a driver carries out on another thread, so that no group waits for them.
//!
//! Each finds what was there when it was asked for.

use std::sync::Arc;

use fabriq_protocol::{GroupId, backup::ChunkRow, batch::Batch};
use raft::eraftpb::Entry;

use crate::{
    image::Reader,
    mail::Caller,
    peer::LogEntry,
    stamp::Stamp,
    state::op::Op,
    store::{Disk, Row, RowRead, decode, keys::Home},
};

/// A read of entries ends once it has this much.
const CATCH_UP_BYTES: usize = 512 << 10;
const BODIES_BYTES: usize = 2 << 20;

pub struct Read {
    pub(crate) group: GroupId,
    pub(crate) wanted: Wanted,
    /// It is of a topic's past while queues are being popped, whose syncs should not wait behind a stream of such reads.
    pub gives_way: bool,
}

pub(crate) enum Wanted {
    /// For a state machine, which stands still meanwhile.
    Rows(RowRead),
    /// Entries for a follower that is behind, from this index on.
    CatchUp {
        disk: Arc<dyn Disk>,
        home: Home,
        indexes: std::ops::Range<u64>,
    },
    /// The messages of the first few of these entries.
    Bodies {
        disk: Arc<dyn Disk>,
        home: Home,
        indexes: Vec<u64>,
        line: Line,
    },
    Page {
        reader: Reader,
        bytes_max: usize,
        purpose: PagePurpose,
    },
}

/// A shard's reads of bodies wait in two lines, so that a replay holds up no lease.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Line {
    Queues,
    Topics,
}

pub(crate) enum PagePurpose {
    /// With the id of its transfer.
    Snapshot(u64),
    Backup(Caller),
}

/// What a [`Read`] has found. It goes back to the part of the node that asked.
pub struct Loaded {
    pub(crate) group: GroupId,
    pub(crate) found: Found,
}

pub(crate) enum Found {
    Rows(Vec<Row>),
    CatchUp(Vec<Entry>),
    Bodies(Line, Vec<(u64, Arc<Batch>)>),
    Page(PagePurpose, Page),
}

pub(crate) struct Page {
    /// It stands after the rows.
    pub reader: Reader,
    pub rows: Vec<ChunkRow>,
    pub is_last: bool,
}

impl Read {
    /// Whether a whole group waits for it. Such a read is small, and should not queue behind the others.
    pub fn is_urgent(&self) -> bool {
        matches!(self.wanted, Wanted::Rows(_))
    }

    /// Waits for the disk.
    pub fn run(self) -> Loaded {
        let found = match self.wanted {
            Wanted::Rows(read) => Found::Rows(read.run()),
            Wanted::CatchUp { disk, home, indexes } => {
                let entries = indexes.map_while(|index| entry(&*disk, home, index));
                Found::CatchUp(take_bytes(entries, CATCH_UP_BYTES).collect())
            }
            Wanted::Bodies { disk, home, indexes, line } => {
                let lost = |index| panic!("group {} has lost entry {index}", home.group);
                let entries =
                    indexes.into_iter().map(|index| entry(&*disk, home, index).unwrap_or_else(|| lost(index)));
                Found::Bodies(
                    line,
                    take_bytes(entries, BODIES_BYTES).map(|entry| (entry.index, batch_of(&entry))).collect(),
                )
            }
            Wanted::Page { mut reader, bytes_max, purpose } => {
                let (rows, is_last) = reader.read(bytes_max);
                Found::Page(purpose, Page { reader, rows, is_last })
            }
        };
        Loaded { group: self.group, found }
    }
}

fn entry(disk: &dyn Disk, home: Home, index: u64) -> Option<Entry> {
    disk.get(&home.entry(index)).map(|stored| decode::<LogEntry>(&stored).into_raft(index))
}

/// The first entries, until they have this much between them.
fn take_bytes(mut entries: impl Iterator<Item = Entry>, bytes_max: usize) -> impl Iterator<Item = Entry> {
    let mut bytes = 0;
    std::iter::from_fn(move || {
        let entry = if bytes < bytes_max { entries.next()? } else { return None };
        bytes += entry.data.len();
        Some(entry)
    })
}

/// The messages that an entry of a shard holds.
pub(crate) fn batch_of(entry: &Entry) -> Arc<Batch> {
    Arc::new(Stamp::split::<Op>(&entry.data).1.parsed_batch())
}
