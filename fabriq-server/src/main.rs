//! The `fabriq` binary: a node, a development cluster, and the commands that use one.

mod api;
mod backup;
mod cli;
mod fields;
mod files;
mod import;
mod manifest;
mod serve;
mod settings;
mod sqs;
mod values;
mod views;
mod webhooks;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    fabriq_support::exit("fabriq", cli::run())
}
