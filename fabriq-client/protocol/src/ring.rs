//! Which shard a key belongs to. These hashes decide where stored data is, so they never change.

use crate::GroupId;

/// The place of a key, deduplication id or name on the ring.
pub fn hash(bytes: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(bytes)
}

/// The shard whose contiguous range holds `hash`.
pub fn shard_of(hash: u64, shards: u16) -> GroupId {
    ((u128::from(hash) * u128::from(shards)) >> 64) as GroupId
}
