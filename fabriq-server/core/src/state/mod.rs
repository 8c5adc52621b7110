//! The state machine of a shard: its queues, leases, tables, partitions and groups, and what each kind of entry does to them.

mod aging;
mod amend;
mod append;
mod apply;
pub mod census;
pub mod corrections;
pub mod delays;
mod enqueue;
mod forward;
mod grants;
pub mod groups;
pub mod history;
pub mod keyed;
pub mod leases;
mod machine;
pub mod memory;
pub mod message_groups;
pub mod meta;
pub mod op;
pub mod outages;
pub mod outbox;
pub mod outwards;
pub mod partitions;
pub mod producers;
pub mod queue;
pub mod queues;
pub mod recent_ids;
pub mod references;
pub mod resets;
mod rewrite;
mod row_index;
pub mod rows;
pub mod run;
mod settle;
pub mod sighting;
pub mod tables;
#[cfg(test)]
mod tests;
pub mod ticks;

pub(crate) use self::{apply::Outcome, enqueue::Work, machine::State, run::Run};
