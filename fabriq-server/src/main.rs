//! The `fabriq` binary: a node, a development cluster, and the commands that use one.

mod cli;
mod files;
mod serve;
mod sqs;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    fabriq_support::exit("fabriq", cli::Cli::parse().run())
}
