//! The threads that wait on the disk, so that the node and its workers do not: the writer, the readers, and the
//! caretakers of space and of checksums.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use fabriq_core::{
    Loaded, Read,
    store::{Disk, Write, keys},
};

use fabriq_protocol::reply::DiskLevel;

use fabriq_storage::{Caretaker, Geometry, Room};

use super::{
    disk::{NodeDisk, PATIENCE},
    rocks::Rocks,
    space::Space,
    watermark::Watermark,
};

const DISK_CHECK_EVERY: Duration = Duration::from_millis(200);
/// A fast disk could be filled between two of those checks.
const DISK_CHECK_BYTES: u64 = 4 << 20;
const TIDY_EVERY: Duration = Duration::from_millis(100);
const RECLAIM_CHECK_EVERY: Duration = Duration::from_secs(1);
/// A node counts as quiet while it writes less than this between two checks.
const QUIET_BYTES: u64 = 256 << 10;
const RECLAIM_BYTES_MIN: u64 = 8 << 20;
const RECLAIM_WHILE_BUSY_EVERY: Duration = Duration::from_secs(60);
/// After a read that gives way, its thread rests so many times as long as that took.
const REST_PER_READ: u32 = 2;
const REST_MAX: Duration = Duration::from_millis(20);
const SCRUB_STEP_BYTES: usize = 1 << 20;
const SCRUB_PAUSE: Duration = Duration::from_millis(100);
const SCRUB_EVERY: Duration = Duration::from_secs(24 * 3600);

type Work = Box<dyn FnOnce(&NodeDisk, &Gauges) + Send>;
/// Each with what to do once it is done.
type Writing = (Arc<Write>, Box<dyn FnOnce() + Send>);
type Reading = (Read, Box<dyn FnOnce(Loaded) + Send>);

/// What the threads tell each other.
struct Gauges {
    space: Arc<Space>,
    written_bytes: AtomicU64,
    deletions: AtomicU64,
}

/// The way to the writer and the readers.
#[derive(Clone)]
pub struct Storage {
    writes: mpsc::Sender<Writing>,
    reads: mpsc::Sender<Reading>,
    /// These two have readers of their own.
    urgent_reads: mpsc::Sender<Reading>,
    yielding_reads: mpsc::Sender<Reading>,
}

impl Storage {
    /// Starts the threads.
    pub fn start(disk: &NodeDisk, watermark: Watermark, space: Arc<Space>, workers: u16) -> Result<Self> {
        space.measure();
        let gauges = Arc::new(Gauges { space, written_bytes: 0.into(), deletions: 0.into() });
        let spawn = |name: &str, work: Work| {
            let disk = disk.clone();
            let gauges = gauges.clone();
            thread::Builder::new().name(name.to_owned()).spawn(move || work(&disk, &gauges))
        };
        let (writes, unwritten) = mpsc::channel();
        let watermark = Arc::new(watermark);
        let notes = watermark.clone();
        spawn("writer", Box::new(move |disk, gauges| write(disk, &unwritten, &watermark, gauges)))?;
        let start_readers = |name: &str, readers: u16| {
            let (reads, unread) = mpsc::channel();
            for unread in std::iter::repeat_n(Arc::new(Mutex::new(unread)), readers.into()) {
                spawn(name, Box::new(move |_, _| read(&unread)))?;
            }
            std::io::Result::Ok(reads)
        };
        let reads = start_readers("reader", workers + 1)?;
        let urgent_reads = start_readers("row-reader", workers + 1)?;
        let yielding_reads = start_readers("replay-reader", workers)?;
        spawn("disk", Box::new(move |disk, gauges| watch_disk(&disk.rocks, &notes, &gauges.space)))?;
        spawn("reclaim", Box::new(reclaim))?;
        spawn("tidy", Box::new(|disk, gauges| tidy(disk, &gauges.space)))?;
        spawn("scrub", Box::new(|disk, _| scrub(&*disk.storage)))?;
        Ok(Self { writes, reads, urgent_reads, yielding_reads })
    }

    pub fn write(&self, write: Arc<Write>, then: impl FnOnce() + Send + 'static) {
        self.writes.send((write, Box::new(then))).expect("the writer runs as long as the process");
    }

    pub fn read(&self, read: Read, then: impl FnOnce(Loaded) + Send + 'static) {
        let readers = if read.is_urgent() {
            &self.urgent_reads
        } else if read.gives_way {
            &self.yielding_reads
        } else {
            &self.reads
        };
        readers.send((read, Box::new(then))).expect("the readers run as long as the process");
    }
}

/// All the writes that are waiting go to the disk as one, so the workers share each sync.
fn write(disk: &NodeDisk, queue: &mpsc::Receiver<Writing>, watermark: &Watermark, gauges: &Gauges) {
    super::rocks::stop_counting();
    metrics::describe_histogram!("fabriq_disk_sync_seconds", "How long each synced write took.");
    let syncs = metrics::histogram!("fabriq_disk_sync_seconds");
    let mut unmeasured_bytes = 0;
    while let Ok(first) = queue.recv() {
        let (writes, waiting): (Vec<_>, Vec<_>) = [first].into_iter().chain(queue.try_iter()).unzip();
        let writes: Vec<&Write> = writes.iter().map(Arc::as_ref).collect();
        let started = Instant::now();
        let record = disk.or_stop(disk.storage.write(&writes));
        syncs.record(started.elapsed());
        watermark.note_record(record);
        waiting.into_iter().for_each(|then| then());
        for write in writes {
            let bytes = write.bytes() as u64;
            gauges.written_bytes.fetch_add(bytes, Relaxed);
            unmeasured_bytes += bytes;
            let deletions = write.deleted_ranges.len() + write.rows.values().filter(|value| value.is_none()).count();
            gauges.deletions.fetch_add(deletions as u64, Relaxed);
        }
        if unmeasured_bytes >= DISK_CHECK_BYTES {
            unmeasured_bytes = 0;
            gauges.space.measure();
        }
    }
}

fn read(queue: &Mutex<mpsc::Receiver<Reading>>) {
    super::rocks::stop_counting();
    let next = || queue.lock().expect("a panic ends the node").recv();
    while let Ok((read, then)) = next() {
        let (gives_way, started) = (read.gives_way, Instant::now());
        then(read.run());
        if gives_way {
            thread::sleep((REST_PER_READ * started.elapsed()).min(REST_MAX));
        }
    }
}

fn watch_disk(rocks: &Rocks, watermark: &Watermark, space: &Space) {
    let mut compacts = false;
    loop {
        space.measure();
        let may_compact = rocks.can_compact_in(space.room_to_compact());
        if may_compact != compacts && rocks.set_compacting(may_compact).is_ok() {
            compacts = may_compact;
        }
        watermark.note_manifest(rocks.path());
        watermark.sync();
        thread::sleep(DISK_CHECK_EVERY);
    }
}

fn tidy(disk: &NodeDisk, space: &Space) {
    let mut caretaker = Caretaker::new(PATIENCE);
    loop {
        thread::sleep(TIDY_EVERY);
        let room = match space.level() {
            DiskLevel::Ample => Room::Ample,
            _ if space.free_bytes() > 2 * Geometry::NODE.segment_bytes => Room::Short,
            _ => Room::Exhausted,
        };
        disk.or_stop(caretaker.tidy(&disk.storage, room));
    }
}

/// Compacts the rows when there may be something to gain and the node is quiet, or short of space, or has not for a while.
fn reclaim(NodeDisk { rocks, storage }: &NodeDisk, gauges: &Gauges) {
    let mut last = Instant::now();
    let mut took = Duration::ZERO;
    loop {
        thread::sleep(RECLAIM_CHECK_EVERY);
        let written = gauges.written_bytes.swap(0, Relaxed);
        let is_full = gauges.space.level() >= DiskLevel::Low;
        let may_gain = || gauges.deletions.load(Relaxed) > 0 && (is_full || rocks.file_bytes() > RECLAIM_BYTES_MIN);
        let is_due = written < QUIET_BYTES || is_full || last.elapsed() > RECLAIM_WHILE_BUSY_EVERY;
        // On a large database a round takes long, so rounds get at most a twentieth of the time.
        if is_due && last.elapsed() > took * 20 && may_gain() {
            // What an open view holds on to is for a later round.
            gauges.deletions.store(storage.has_views().into(), Relaxed);
            let started = Instant::now();
            rocks.reclaim(gauges.space.room_to_compact());
            last = Instant::now();
            took = started.elapsed();
        }
    }
}

/// Reads everything slowly, so that damage is found while the other copies are still good. A follower would
/// otherwise never read its bodies.
fn scrub(disk: &dyn Disk) {
    loop {
        for (start, end) in [(keys::LOG + 1, u8::MAX), (keys::LOG, keys::LOG + 1), (0, keys::LOG)] {
            let mut next = Some(vec![start]);
            while let Some(from) = next.take() {
                thread::sleep(SCRUB_PAUSE);
                let mut bytes = 0;
                disk.freeze().scan(&from, &[end], &mut |key, value| {
                    bytes += key.len() + value.len();
                    next = (bytes > SCRUB_STEP_BYTES).then(|| [key, &[0]].concat());
                    next.is_none()
                });
            }
        }
        thread::sleep(SCRUB_EVERY);
    }
}
