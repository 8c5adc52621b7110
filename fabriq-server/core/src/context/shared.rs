//! The time, the node's latest word on the cluster, the store, the budgets, and the way out.

use std::sync::{Arc, Mutex, MutexGuard};

use fabriq_protocol::{GroupId, Micros, NodeId, SECOND, reply::Reply};

use super::{cache::BodyCache, quotas::Quotas, throttle::Throttle};
use crate::{
    config::Config,
    event::Event,
    mail::{Caller, Notice},
    metadata::Metadata,
    peer::PeerMessage,
    read::{Line, Read, Wanted},
    store::{Disk, Store, Write},
    view::View,
};

/// A leader whose disk has been silent this long gives up, so that another takes over.
pub(crate) const DISK_STALL: Micros = 5 * SECOND;
/// A follower whose disk has been silent this long takes no more entries, which could only pile up in memory.
const DISK_BUSY: Micros = SECOND;

/// A lookup in the store counts as this many steps, so that a turn with many is short and delays no heartbeat.
const STEPS_PER_READ: usize = 8;
/// A worker counts as busy for this long after it has applied an entry.
const BUSY_FOR: Micros = SECOND / 5;

/// What has been proposed and not yet applied.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    pub bytes: usize,
    /// About how many steps applying it will take.
    pub steps: usize,
}

/// A shard's work has a copy. So while it waits for rows, its time and its word on the cluster stay as they were.
#[derive(Clone)]
pub(crate) struct Context {
    pub config: Arc<Config>,
    /// The monotonic clock, for this node's own timers.
    pub now: Micros,
    pub clock_offset: i64,
    pub ticks: u64,
    pub metadata: Arc<Metadata>,
    pub view: Arc<View>,
    pub store: Store,
    /// Large requests wait, since committed entries were left for the next turn.
    pub holds_back: bool,
    writing_since: Option<Micros>,
    turn_number: u64,
    shared: Arc<Shared>,
}

/// What all copies have in common. One thread uses it, so no lock is ever waited for.
struct Shared {
    rng: Mutex<fastrand::Rng>,
    cache: Mutex<BodyCache>,
    throttle: Mutex<Throttle>,
    quotas: Mutex<Quotas>,
    load: Mutex<Load>,
    turn: Mutex<Turn>,
}

#[derive(Default)]
struct Turn {
    number: u64,
    steps_left: usize,
    /// When a shard last applied an entry.
    applied_at: Micros,
    /// A shard has applied a lease shortly before this time.
    is_popped_until: Micros,
    notices: Vec<Notice>,
    reads: Vec<Read>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.try_lock().expect("it is not in use, and a panic ends the node")
}

impl Context {
    pub fn new(config: Arc<Config>, disk: Arc<dyn Disk>, seed: u64) -> Self {
        let workers = usize::from(config.workers);
        let shared = Shared {
            rng: fastrand::Rng::with_seed(seed).into(),
            cache: BodyCache::new(config.tuning.cache_bytes / workers).into(),
            throttle: Throttle::new(config.tuning.snapshot_bytes_per_second, workers).into(),
            quotas: Mutex::default(),
            load: Mutex::default(),
            turn: Mutex::default(),
        };
        Self {
            now: 0,
            clock_offset: 0,
            ticks: 0,
            metadata: Arc::default(),
            view: Arc::default(),
            store: Store::new(disk),
            holds_back: false,
            writing_since: None,
            turn_number: 0,
            shared: Arc::new(shared),
            config,
        }
    }

    pub fn rng(&self) -> MutexGuard<'_, fastrand::Rng> {
        lock(&self.shared.rng)
    }

    pub fn cache(&self) -> MutexGuard<'_, BodyCache> {
        lock(&self.shared.cache)
    }

    pub fn throttle(&self) -> MutexGuard<'_, Throttle> {
        lock(&self.shared.throttle)
    }

    pub fn quotas(&self) -> MutexGuard<'_, Quotas> {
        lock(&self.shared.quotas)
    }

    pub fn load(&self) -> MutexGuard<'_, Load> {
        lock(&self.shared.load)
    }

    fn turn(&self) -> MutexGuard<'_, Turn> {
        lock(&self.shared.turn)
    }

    pub fn begin_turn(&mut self) {
        self.turn_number += 1;
        let mut turn = self.turn();
        turn.number = self.turn_number;
        turn.steps_left = self.config.tuning.steps_per_turn;
    }

    /// Whether this copy is of an earlier turn. Its work should then end soon, since other jobs wait behind it.
    pub fn is_outdated(&self) -> bool {
        self.turn_number != self.turn().number
    }

    /// How many steps its work may still take.
    pub fn steps_left(&self) -> usize {
        if self.is_outdated() { 0 } else { self.turn().steps_left }
    }

    /// Counts down the turn's steps, by these and by the reads that they took.
    pub fn spend(&mut self, steps: usize) {
        let spent = steps + STEPS_PER_READ * self.store.take_read_count();
        let mut turn = self.turn();
        turn.steps_left = turn.steps_left.saturating_sub(spent);
    }

    pub fn note_applied(&mut self) {
        self.turn().applied_at = self.now;
    }

    pub fn note_lease(&mut self) {
        self.turn().is_popped_until = self.now + BUSY_FOR;
    }

    pub fn id(&self) -> NodeId {
        self.config.id
    }

    pub fn cluster_time(&self) -> Micros {
        self.now.saturating_add_signed(self.clock_offset)
    }

    pub fn is_busy(&self) -> bool {
        self.now < self.turn().applied_at + BUSY_FOR
    }

    pub fn notify(&mut self, notice: Notice) {
        self.turn().notices.push(notice);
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
        let mut turn = self.turn();
        let gives_way = matches!(wanted, Wanted::Bodies { line: Line::Topics, .. }) && self.now < turn.is_popped_until;
        turn.reads.push(Read { group, wanted, gives_way });
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.turn().notices)
    }

    pub fn take_reads(&mut self) -> Vec<Read> {
        std::mem::take(&mut self.turn().reads)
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
