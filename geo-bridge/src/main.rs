//! The `geo-bridge` binary.

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    fabriq_support::exit("geo-bridge", geo_bridge::cli::Cli::parse().run())
}
