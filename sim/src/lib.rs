//! Runs the production core and the production client against a simulated network, disk and clock, from one seed.
//!
//! The [`workload`] and its [`history`] need only a client, so the tests on real processes use them too.

pub mod disk;
pub mod history;
pub mod nemesis;
mod network;
pub mod scale;
mod sim;
pub mod workload;
mod world;

pub use network::{Host, Weather};
pub use sim::{Setup, Sim, eventually, simulate};
