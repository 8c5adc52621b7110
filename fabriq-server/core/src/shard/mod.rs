//! A shard on one node: its group, its state machine, and what it keeps while it leads.

mod admission;
mod amendments;
mod announcer;
mod bodies;
mod candidates;
mod checkpoints;
mod deferred;
mod feeds;
mod fences;
mod fetches;
mod forwarding;
mod groups;
mod leader;
mod maintenance;
mod outputs;
mod owner;
mod partitions;
mod parts;
mod pending_writes;
mod proposals;
mod proposer;
mod queries;
mod readers;
mod runner;
mod search;
mod tables;
mod ticks;
mod time;
mod timetable;
mod totals;
mod trims;

pub(crate) use self::{
    candidates::Emptiness,
    deferred::Deferred,
    owner::Shard,
    runner::{Ending, Job, Runner},
};
