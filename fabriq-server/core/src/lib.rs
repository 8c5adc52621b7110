//! The logic of a fabriq node. It does no I/O, and is told the time.
//!
//! A driver feeds a [`Node`] with [`Input`]s, ends each turn with [`Node::flush`], and carries out its [`Output`]s. Where
//! the node has several [`Worker`]s, it does the same for each of them, on any thread. The server's driver uses QUIC and
//! RocksDB; the simulator's uses a seed. This crate is internal to fabriq.

mod access;
mod catalog;
mod clock;
mod config;
mod containment;
mod context;
mod controller;
mod event;
pub mod formats;
pub mod founding;
mod group;
mod image;
mod mail;
mod metadata;
mod node;
pub mod packing;
pub mod peer;
pub mod placement;
pub mod planted;
mod read;
mod replica;
mod retention;
pub mod schedule;
pub mod secrets;
mod shard;
mod stamp;
mod state;
pub mod store;
#[cfg(test)]
mod testing;
pub mod upgrade;
mod view;
pub mod webhook;
mod worker;

pub use self::{
    clock::Now,
    config::{Config, TICK, Tuning},
    containment::is_applying,
    event::Sample,
    mail::{ClientId, FIRST_BROKER_CLIENT, Mail, Notices},
    metadata::Metadata,
    node::{Counters, Input, Node, Output, Part},
    read::{Loaded, Read},
    retention::TopicCounts,
    secrets::{AccessKey, NODE_KEY},
    worker::{Worker, WorkerInput, WorkerOutput},
};

/// A queue, as shards know it. Ids are never reused, and a purge gives a queue a new one. Never zero.
pub type QueueId = u32;
