//! The time, the node's latest word on the cluster, the store, the budgets, and the way out.

use std::sync::Arc;

use fabriq_protocol::{GroupId, Micros, NodeId, SECOND, reply::Reply};

use super::{cache::BodyCache, quotas::Quotas, throttle::Throttle};
use crate::{
    config::Config,
    event::Event,
    mail::{Caller, Notice},
    metadata::Metadata,
    peer::PeerMessage,
    read::{Read, Wanted},
    store::{Disk, Store, Write},
    view::View,
};

/// A leader whose disk has been silent this long gives up, so that another takes over.
const DISK_STALL: Micros = 5 * SECOND;
/// A follower whose disk has been silent this long takes no more entries, which could only pile up in memory.
const DISK_BUSY: Micros = SECOND;

/// A worker counts as busy for this long after it has applied an entry.
const BUSY_FOR: Micros = SECOND / 5;

/// What has been proposed and not yet applied.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    pub bytes: usize,
    /// About how many steps applying it will take.
    pub steps: usize,
}

pub(crate) struct Context {
    pub config: Arc<Config>,
    /// The monotonic clock, for this node's own timers.
    pub now: Micros,
    pub clock_offset: i64,
    pub ticks: u64,
    pub metadata: Arc<Metadata>,
    pub view: Arc<View>,
    pub store: Store,
    pub rng: fastrand::Rng,
    pub cache: BodyCache,
    pub throttle: Throttle,
    pub quotas: Quotas,
    pub load: Load,
    /// Committed entries were left for the next turn.
    pub is_backlogged: bool,
    /// When a shard last applied an entry.
    pub applied_at: Micros,
    writing_since: Option<Micros>,
    notices: Vec<Notice>,
    reads: Vec<Read>,
}

impl Context {
    pub fn new(config: Arc<Config>, disk: Arc<dyn Disk>, seed: u64) -> Self {
        let workers = usize::from(config.workers);
        Self {
            now: 0,
            clock_offset: 0,
            ticks: 0,
            metadata: Arc::default(),
            view: Arc::default(),
            store: Store::new(disk),
            rng: fastrand::Rng::with_seed(seed),
            cache: BodyCache::new(config.tuning.cache_bytes / workers),
            throttle: Throttle::new(config.tuning.snapshot_bytes_per_second, workers),
            quotas: Quotas::default(),
            load: Load::default(),
            is_backlogged: false,
            applied_at: 0,
            writing_since: None,
            notices: Vec::new(),
            reads: Vec::new(),
            config,
        }
    }

    pub fn id(&self) -> NodeId {
        self.config.id
    }

    pub fn cluster_time(&self) -> Micros {
        self.now.saturating_add_signed(self.clock_offset)
    }

    pub fn is_busy(&self) -> bool {
        self.now < self.applied_at + BUSY_FOR
    }

    pub fn notify(&mut self, notice: Notice) {
        self.notices.push(notice);
    }

    pub fn answer(&mut self, caller: Caller, reply: impl Into<Reply>) {
        self.notify(Notice::Answer(caller, reply.into()));
    }

    pub fn send(&mut self, to: NodeId, message: impl Into<PeerMessage>) {
        self.notify(Notice::Send(to, message.into()));
    }

    pub fn log(&mut self, group: GroupId, event: Event) {
        self.notify(Notice::Event(group, event));
    }

    pub fn read(&mut self, group: GroupId, wanted: Wanted) {
        self.reads.push(Read { group, wanted });
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    pub fn take_reads(&mut self) -> Vec<Read> {
        std::mem::take(&mut self.reads)
    }

    /// The next write, if there is one and the last is done.
    pub fn start_write(&mut self) -> Option<Arc<Write>> {
        let write = self.store.start_write()?;
        self.writing_since = Some(self.now);
        Some(write)
    }

    /// Notes that the write in progress is done, and returns its number.
    pub fn finish_write(&mut self) -> u64 {
        self.writing_since = None;
        self.store.finish_write()
    }

    fn has_been_writing_for(&self, time: Micros) -> bool {
        self.writing_since.is_some_and(|since| self.now > since + time)
    }

    pub fn is_disk_busy(&self) -> bool {
        self.has_been_writing_for(DISK_BUSY)
    }

    pub fn is_disk_stalled(&self) -> bool {
        self.has_been_writing_for(DISK_STALL)
    }
}
