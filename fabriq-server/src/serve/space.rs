//! How much room the node's disk has left.

use std::{
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard},
};

use fabriq_core::Input;
use fabriq_protocol::reply::DiskLevel;

use super::handle::Handle;

/// With too little space for its own files RocksDB stops, so the reserve has to be well above their size.
const DEFAULT_RESERVE_BYTES: u64 = 1 << 30;
/// Snapshots stop this far above the reserve, and a sixteenth of the reserve more. RocksDB has yet to flush their last
/// chunks, and a node that joins is not to end up refusing everyone's pushes.
const SNAPSHOT_MARGIN_BYTES: u64 = 64 << 20;

pub struct Space {
    path: PathBuf,
    reserve: Option<u64>,
    node: Handle,
    state: Mutex<(DiskLevel, Measure)>,
}

#[derive(Clone, Copy, Default)]
pub struct Measure {
    free: u64,
    reserve: u64,
}

impl Measure {
    pub fn of(path: &Path, reserve: Option<u64>) -> std::io::Result<Self> {
        let disk = rustix::fs::statvfs(path)?;
        let reserve = reserve.unwrap_or(DEFAULT_RESERVE_BYTES.min(disk.f_blocks * disk.f_frsize / 2));
        Ok(Self { free: disk.f_bavail * disk.f_frsize, reserve })
    }

    /// The half of the reserve that compactions and catching up may borrow. The other half is for pops and acks alone.
    pub fn spare_bytes(self) -> u64 {
        self.reserve / 2
    }
}

/// A level is left only a sixteenth above where it begins, so that it does not flicker.
fn level(free: u64, reserve: u64, before: DiskLevel) -> DiskLevel {
    let is_below = |level, bytes: u64| free < if before >= level { bytes.saturating_add(bytes / 16) } else { bytes };
    if is_below(DiskLevel::Full, reserve) {
        DiskLevel::Full
    } else if is_below(DiskLevel::Low, reserve.saturating_add(reserve / 16 + SNAPSHOT_MARGIN_BYTES.min(reserve / 2))) {
        DiskLevel::Low
    } else {
        DiskLevel::Ample
    }
}

impl Space {
    pub fn new(path: PathBuf, reserve: Option<u64>, node: Handle) -> Self {
        Self { path, reserve, node, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, (DiskLevel, Measure)> {
        self.state.lock().expect("a panic ends the node")
    }

    pub fn level(&self) -> DiskLevel {
        self.state().0
    }

    pub fn free_bytes(&self) -> u64 {
        self.state().1.free
    }

    /// How much a compaction may write. With a reserve that is far above the free space, that is still half of it.
    pub fn room_to_compact(&self) -> u64 {
        let measure = self.state().1;
        measure.free - measure.spare_bytes().min(measure.free / 2)
    }

    /// Looks at the disk, and tells the node if its level has changed.
    pub fn measure(&self) {
        let Ok(measure @ Measure { free, reserve }) = Measure::of(&self.path, self.reserve) else { return };
        let mut state = self.state();
        let level = level(free, reserve, state.0);
        if level != std::mem::replace(&mut *state, (level, measure)).0 {
            self.node.input(Input::Disk(level));
            let effect = match level {
                DiskLevel::Ample => "taking pushes and copies of shards",
                DiskLevel::Low => "taking pushes, and no more copies of shards",
                DiskLevel::Full => "refusing pushes",
            };
            tracing::warn!("{free} bytes of disk are free: {effect}");
        }
    }
}
