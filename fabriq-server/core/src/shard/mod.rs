//! A shard on one node: its group, its state machine, and what it keeps while it leads.

mod admission;
mod amendments;
mod announcer;
mod bodies;
mod candidates;
mod forwarding;
mod leader;
mod maintenance;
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
    admission::Wait,
    candidates::Emptiness,
    owner::Shard,
    runner::{Ending, Job, Runner, request_bytes},
};
