//! The `geo-bridge` binary.

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    fabriq_support::exit("geo-bridge", geo_bridge::cli::run())
}
