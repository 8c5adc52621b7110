//! Runs the production core and the production client against a simulated network, disk and clock, from one seed.
//!
//! The [`workload`] and its [`history`] need only a client, so the tests on real processes use them too.

mod archive;
pub mod disk;
pub mod history;
mod ledger;
pub mod nemesis;
mod network;
mod process;
pub mod scale;
mod sim;
pub mod workload;
mod world;

/// The size of a test: `quick`, or `full` when `FABRIQ_LONG` is set, as `make long-test` does.
pub fn sized(quick: usize, full: usize) -> usize {
    if std::env::var_os("FABRIQ_LONG").is_some() { full } else { quick }
}

pub use network::{Host, Weather};
pub use process::Process;
pub use sim::{Sim, eventually, simulate, simulate_on};
pub use world::{GUARDED_NOTE, Setup, access_key};
