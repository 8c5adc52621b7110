//! Groups: readers that share a topic's partitions, and the offsets that they have stored.

use crate::{
    GroupId, Micros, SECOND,
    fault::Fault,
    limits::{self, check_size},
    ring,
};

/// How long a reader may stay away and keep its partitions, unless it says otherwise.
pub const USUAL_ABSENCE: Micros = 30 * SECOND;
pub const NOTE_BYTES_MAX: usize = 4096;
pub const METADATA_BYTES_MAX: usize = 2 << 20;

/// The shard that keeps a group.
pub fn shard_of(group: &str, shards: u16) -> GroupId {
    ring::shard_of(ring::hash(group.as_bytes()), shards)
}

pub fn check_name(group: &str) -> Result<(), Fault> {
    check_size("the group's name", group.len(), limits::GROUP_NAME_BYTES_MAX, "bytes")?;
    if group.is_empty() || group.contains(char::is_control) {
        return Err(Fault::invalid("a group's name must not be empty, or have control characters"));
    }
    Ok(())
}

crate::archived! {
    /// Says that a reader is there and has finished with what it has read, and asks which partitions are its own.
    pub struct Attend {
        pub group: String,
        pub topic: String,
        /// Random.
        pub reader: u64,
        /// The partitions that it had last, each with where it stands there.
        pub holding: Vec<(u16, u64)>,
        /// How long it may stay away. Zero leaves the group.
        pub absence: Micros,
    }

    #[derive(Default)]
    pub struct Assignment {
        pub partitions: Vec<Assigned>,
        /// The group has stored an offset in some partition of the topic.
        pub has_begun: bool,
        /// It is owed partitions that it cannot have yet.
        pub is_pending: bool,
        /// Where it stands is from before a reset, and counts for nothing.
        pub has_missed_reset: bool,
    }

    pub struct Assigned {
        pub partition: u16,
        pub stored: Option<u64>,
        /// Nobody else can have had it since this reader last asked.
        pub is_kept: bool,
    }

    /// Where a group goes on in a partition.
    pub struct Offset {
        pub topic: String,
        pub partition: u16,
        pub offset: u64,
        pub note: String,
    }

    pub struct Commit {
        pub group: String,
        pub author: Author,
        pub offsets: Vec<Offset>,
    }

    #[derive(Copy)]
    pub enum Author {
        /// One that attends. Its offsets only move forward.
        Reader(u64),
        /// A node's broker, which keeps the group's metadata while the node leads the shard in this term.
        Coordinator(u64),
        /// Someone who resets the group, which must have no readers.
        Operator,
        /// The first reader of a topic. Its offsets count only if the group has none there.
        Founder,
    }

    /// Stores the members of a group that a broker coordinates. The shard does not look into the metadata.
    pub struct PutGroupMetadata {
        pub group: String,
        pub term: u64,
        pub members: u32,
        pub metadata: Vec<u8>,
    }

    /// Asks a shard for one group, or for a page of those that the key may see.
    pub struct ListGroups {
        pub name: Option<String>,
        pub from: [u64; 2],
    }

    pub struct GroupPage {
        pub groups: Vec<GroupEntry>,
        pub next: Option<[u64; 2]>,
    }

    #[derive(Default)]
    pub struct GroupEntry {
        pub name: String,
        pub readers: u32,
        pub offsets: Vec<Offset>,
        /// Only for a node's broker.
        pub metadata: Vec<u8>,
    }

    /// Refused while it has readers.
    pub struct DeleteGroup {
        pub group: String,
    }
}
