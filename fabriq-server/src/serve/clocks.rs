//! The process's clocks, as the core takes them.

use std::{
    sync::LazyLock,
    time::{Instant, SystemTime},
};

use fabriq_core::Now;
use fabriq_protocol::Micros;

static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn monotonic() -> Micros {
    STARTED.elapsed().as_micros() as Micros
}

pub fn now() -> Now {
    let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Now { monotonic: monotonic(), wall: wall.as_micros() as Micros }
}
