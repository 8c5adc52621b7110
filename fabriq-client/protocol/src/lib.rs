//! What clients and nodes of fabriq agree on: records, frames, batches, limits and fault codes.
//!
//! This crate is internal to fabriq. Its bytes are stable and its Rust items are not: programs use `fabriq-client`.

pub mod access;
pub mod backup;
pub mod batch;
pub mod codec;
pub mod fault;
pub mod frame;
pub mod grid;
pub mod group;
pub mod limits;
mod messages;
pub mod packed;
pub mod page;
pub mod reply;
pub mod request;
pub mod ring;
pub mod schedule;
pub mod search;
pub mod settings;
pub mod table;
pub mod topic;

/// The identity of a node, minted with its data directory. Never zero.
pub type NodeId = u64;

/// A Raft group: a shard's number, or [`CATALOG`].
pub type GroupId = u16;

/// The group that holds members, placement, queue settings and access keys.
pub const CATALOG: GroupId = u16::MAX;

/// Microseconds since the Unix epoch on the cluster's clock, or a span of them.
pub type Micros = u64;

/// One millisecond.
pub const MILLISECOND: Micros = 1_000;

/// One second.
pub const SECOND: Micros = 1_000_000;

/// A span that does not fit becomes the longest that does, which every limit refuses.
pub fn micros(span: std::time::Duration) -> Micros {
    span.as_micros().try_into().unwrap_or(Micros::MAX)
}

/// A time before 1970 becomes zero.
pub fn micros_of(time: std::time::SystemTime) -> Micros {
    micros(time.duration_since(std::time::UNIX_EPOCH).unwrap_or_default())
}

pub fn time_of(micros: Micros) -> std::time::SystemTime {
    std::time::UNIX_EPOCH + std::time::Duration::from_micros(micros)
}

/// The TLS application protocol of client links. The number is the major version of the wire format.
pub const CLIENT_ALPN: &[u8] = b"fabriq/1";
