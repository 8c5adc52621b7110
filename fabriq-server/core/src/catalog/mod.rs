//! The state machine of the catalog: members, placement, queues, topics, schedules, tables and access keys.

mod apply;
pub(crate) mod authors;
pub(crate) mod keys;
mod machine;
mod members;
mod queues;
mod schedules;
mod tables;
mod topics;
mod watches;

pub(crate) use self::{
    apply::Command,
    machine::{Catalog, QueueRow},
    schedules::list_schedules,
};
