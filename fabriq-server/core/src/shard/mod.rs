//! A shard on one node: its group, its state machine, and what it keeps while it leads.

mod admission;
mod amendments;
mod announcer;
mod bodies;
mod candidates;
mod deferred;
mod forwarding;
mod leader;
mod maintenance;
mod outputs;
mod owner;
mod pending_writes;
mod proposals;
mod queries;
mod runner;
mod search;
mod time;
mod timetable;
mod totals;

pub(crate) use self::{
    candidates::Emptiness,
    deferred::Deferred,
    owner::Shard,
    runner::{Ending, Job, Runner},
};
