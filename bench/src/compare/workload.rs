//! The loads that each system is given.

use clap::ValueEnum;
use serde_json::json;

use crate::load::Load;

pub(super) const KEYS: u64 = 10_000;

/// Those that leave much to clear away come last, where no other pays for that.
#[derive(Clone, Copy, PartialEq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Workload {
    /// 200-byte messages, as fast as they go
    Batched,
    /// 10,000 ordered keys
    Keyed,
    /// 50 bytes, from 64 clients with one request in flight each
    Unbatched,
    /// 1,000 a second, timed from when each was due
    Latency,
    /// Filling, and then draining
    Backlog,
    /// Only the draining of a backlog, from the disk. It runs only when it is named
    Cold,
    /// 512 KiB messages
    Large,
    /// Latency at several rates, once
    Curve,
    /// As `batched` for twenty times as long, so that reclaiming space counts, once
    Sustained,
    /// A node is killed under a steady load, once
    Kill,
}

impl Workload {
    /// `None` for those that are run once.
    pub fn load(self, seconds: f64) -> Option<Load> {
        let batched = Load::batched(seconds);
        Some(match self {
            Self::Batched => batched,
            Self::Unbatched => Load::unbatched(seconds),
            Self::Large => Load { body_bytes: 512 << 10, window: 128, ..batched },
            Self::Latency => Load { rate: 1000, ..batched },
            Self::Keyed => Load { keys: KEYS, ..batched },
            Self::Backlog => Load { backlog: true, window: 0, ..batched },
            Self::Cold => Load { backlog: true, pause: 4.0 * seconds, window: 0, ..batched },
            Self::Curve | Self::Sustained | Self::Kill => return None,
        })
    }
}

pub(super) fn word(workload: Workload) -> String {
    json!(workload).as_str().unwrap_or_default().to_owned()
}
