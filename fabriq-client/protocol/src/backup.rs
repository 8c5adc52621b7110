//! Backups: every group is held still for a moment, and then read as it was.

use bytes::Bytes;

use crate::{GroupId, Micros, codec::Shared};

crate::records! { 73 => BackupHead }

crate::archived! {
    /// Stops the group from changing until [`Resume`], or for a few seconds, and keeps a view of it.
    pub struct Hold {
        pub backup: u64,
    }

    pub struct Held {
        pub at: Micros,
    }

    /// Succeeds only if the group has not changed since it was held.
    pub struct Resume {
        pub backup: u64,
    }

    pub struct ReadBackup {
        pub backup: u64,
        /// Empty, or the `next` of a page.
        pub from: Vec<u8>,
    }

    /// Rows of one group, in a reply or in a backup's file.
    pub struct BackupPage {
        pub group: GroupId,
        pub rows: Vec<ChunkRow>,
        pub next: Option<Vec<u8>>,
    }

    /// A stored row of a group, apart from any one replica.
    pub struct ChunkRow {
        /// The key's first byte, and what follows its group and generation.
        pub space: u8,
        pub key: Vec<u8>,
        #[rkyv(with = Shared)]
        pub value: Bytes,
    }

    /// The first record of a backup's file.
    pub struct BackupHead {
        pub cluster: u64,
        pub shards: u16,
        /// The moment that it holds.
        pub at: Micros,
    }
}
