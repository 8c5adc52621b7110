//! What a node stores: one append-only log of segments, and a database of rows that follows it.
//!
//! Each commit is one record of the log, and one sync. The record holds Raft's entries, which are stored nowhere else,
//! and the changes to rows. Those then go to the database, which needs no log of its own: a start replays ours.
//!
//! A segment is *recent* while a start would replay it. The places of its entries are then in memory. Later it is
//! *settled*: the places of the entries that are still there become rows. Once it has none left, it is a *spare*, and is
//! written over.
//!
//! Files and the database come through [traits](Files), so the simulator runs this code under its power cuts. This crate
//! is internal to fabriq.

mod appender;
mod caretaker;
mod devices;
mod index;
mod page_cache;
mod record;
mod rows;
mod settled;
mod spares;
mod storage;
mod view;

pub use self::{
    caretaker::{Caretaker, Room},
    devices::{Change, Database, File, Files, Geometry},
    storage::Storage,
};

/// Names a file of the log. The numbers say nothing of the order, since files are used again.
pub type SegmentId = u32;
