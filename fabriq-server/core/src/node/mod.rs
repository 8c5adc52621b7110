//! A node: the parts that speak to clients and to other nodes, around its controller and its workers.

mod allotter;
mod cluster;
mod dispatcher;
mod hub;
mod io;
mod journal;
mod links;
mod lists;
mod liveness;
mod outbox;
mod permits;
mod reporter;
mod router;
mod routes;
mod search;
#[cfg(test)]
mod testing;
mod usage;
mod waiters;
mod workers;

pub use self::{
    hub::Node,
    io::{Input, Output, Part},
    journal::Counters,
};
