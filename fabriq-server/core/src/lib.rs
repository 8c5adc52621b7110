//! The logic of a fabriq node. It does no I/O and reads no clock.
//!
//! A driver feeds a [`Node`] with [`Input`]s, ends each turn with [`Node::flush`], and carries out its [`Output`]s.
//! The server's driver uses QUIC and RocksDB; the simulator's uses a seed. This crate is internal to fabriq.

mod catalog;
mod clock;
pub mod formats;
pub mod founding;
mod image;
mod node;
pub mod peer;
pub mod placement;
pub mod planted;
mod replica;
pub mod secrets;
mod shard;
pub mod store;

pub use clock::Now;
pub use node::{ClientId, Config, Counters, Input, Node, Output, TICK, Tuning};
pub use secrets::{AccessKey, NODE_KEY};

/// A queue, as shards know it. Ids are never reused, and a purge gives a queue a new one. Never zero.
pub type QueueId = u32;
