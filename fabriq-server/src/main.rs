//! The `fabriq` binary: a node, a development cluster, and the commands that use one.

mod cli;
mod files;
mod serve;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match cli::Cli::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        // The reader of our output has had enough, as in `fabriq queue list | head`.
        Err(error) if error.downcast_ref().is_some_and(cli::is_broken_pipe) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("fabriq: {error:#}");
            ExitCode::FAILURE
        }
    }
}
