//! A machine's disk: the production storage, over models of files and of a database that a crash can harm.

mod files;
mod rows;
pub mod trial;

use std::sync::{
    Arc, Mutex, MutexGuard, PoisonError,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use bytes::Bytes;
use fabriq_core::store::{Disk, Visit, Write, keys};
use fabriq_storage::{Caretaker, Geometry, Room, Storage};
use fastrand::Rng;

use self::files::ModelFiles;
pub use self::rows::ModelRows;

/// Tiny, so that segments are settled, compacted and written over all the time.
pub const GEOMETRY: Geometry = Geometry { page_bytes: 64, segment_bytes: 16 << 10 };
const PATIENCE: u64 = 3;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn room(is_short: bool) -> Room {
    if is_short { Room::Short } else { Room::Ample }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Crash {
    /// The process ends. The files keep all that was written to them.
    Kill,
    PowerCut,
}

/// What a process has of the disk.
struct Opened {
    storage: Arc<Storage>,
    caretaker: Caretaker,
    /// The number of the last record that a write has returned, which no crash may lose.
    synced: u64,
}

pub struct ModelDisk {
    files: Arc<ModelFiles>,
    rows: Arc<ModelRows>,
    opened: Mutex<Opened>,
    /// The calls that have made their thread wait, other than those of views.
    direct_reads: AtomicU64,
    cache: Mutex<Cache>,
}

/// Decides by chance which rows can be had without the disk.
struct Cache {
    rng: Rng,
    hit_percent: u8,
}

fn open(files: &Arc<ModelFiles>, rows: &Arc<ModelRows>, synced: u64) -> Opened {
    let storage = Storage::open(files.clone(), rows.clone(), GEOMETRY, synced).expect("the model fails no read");
    if let Err(why) = storage.check(synced).expect("the model fails no read") {
        panic!("a crash has damaged the disk: {why}");
    }
    Opened { storage: Arc::new(storage), caretaker: Caretaker::new(PATIENCE), synced }
}

impl Default for ModelDisk {
    fn default() -> Self {
        let files = Arc::<ModelFiles>::default();
        let rows = Arc::<ModelRows>::default();
        Storage::create(&*files, &*rows, 1).expect("no crash is due");
        let cache = Mutex::new(Cache { rng: Rng::with_seed(1), hit_percent: 80 });
        Self { opened: Mutex::new(open(&files, &rows, 0)), files, rows, direct_reads: 0.into(), cache }
    }
}

impl ModelDisk {
    fn storage(&self) -> Arc<Storage> {
        lock(&self.opened).storage.clone()
    }

    pub fn write(&self, write: &Write) {
        let opened = &mut *lock(&self.opened);
        opened.synced = opened.storage.write(&[write]).expect("no crash is due");
    }

    /// One round of the storage's caretaker.
    pub fn tidy(&self, is_short: bool) {
        let opened = &mut *lock(&self.opened);
        opened.caretaker.tidy(&opened.storage, room(is_short)).expect("no crash is due");
    }

    /// Crashes somewhere in the middle of these writes, or of the caretaker's work, and opens the storage again.
    pub fn crash(&self, crash: Crash, writes: &[&Write], rng: &mut Rng) {
        let opened = &mut *lock(&self.opened);
        self.files.fail_after(Some(rng.usize(..if writes.is_empty() { 8 } else { 3 })));
        if opened.storage.write(writes).is_ok() {
            let _ = opened.caretaker.tidy(&opened.storage, room(rng.bool()));
        }
        self.files.fail_after(None);
        if crash == Crash::PowerCut {
            self.files.cut_power(rng);
        }
        self.rows.lose_unflushed(rng);
        // The watermark is synced only now and then.
        let lag = if crash == Crash::PowerCut { rng.u64(..20) } else { 0 };
        *opened = open(&self.files, &self.rows, opened.synced.saturating_sub(lag));
    }

    /// Flips a bit of this text in the log, and returns what a start without a watermark then finds wrong.
    pub fn check_with_damage_to(&self, text: &[u8]) -> Result<(), String> {
        self.files.flip(text);
        let storage = Storage::open(self.files.clone(), self.rows.clone(), GEOMETRY, 0);
        storage.and_then(|storage| storage.check(0)).expect("the model fails no read")
    }

    pub fn rows_read(&self) -> u64 {
        self.rows.rows_read() + self.files.reads()
    }

    pub fn set_cache_hits(&self, percent: u8) {
        lock(&self.cache).hit_percent = percent;
    }

    fn is_cache_hit(&self) -> bool {
        let cache = &mut *lock(&self.cache);
        cache.rng.u8(..100) < cache.hit_percent
    }

    pub(crate) fn direct_reads(&self) -> u64 {
        self.direct_reads.load(Relaxed)
    }

    /// The size of the core's entries and rows whose keys start with this.
    pub fn bytes(&self, prefix: &[u8]) -> usize {
        let mut bytes = 0;
        for space in [keys::LOG, b'm', b'r', b's'] {
            if prefix.first().is_none_or(|first| *first == space) {
                self.storage().scan(&[space], &[space + 1], &mut |key, value| {
                    bytes += if key.starts_with(prefix) { key.len() + value.len() } else { 0 };
                    true
                });
            }
        }
        bytes
    }

    /// The size of the log's files.
    pub fn file_bytes(&self) -> usize {
        self.files.bytes()
    }
}

impl Disk for ModelDisk {
    fn get(&self, key: &[u8]) -> Option<Bytes> {
        self.direct_reads.fetch_add(1, Relaxed);
        self.storage().get(key)
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: Visit) {
        self.direct_reads.fetch_add(1, Relaxed);
        self.storage().scan(from, to, visit);
    }

    fn get_cached(&self, key: &[u8]) -> Option<Option<Bytes>> {
        self.is_cache_hit().then(|| self.storage().get(key))
    }

    /// A miss may come after some rows.
    fn scan_cached(&self, from: &[u8], to: &[u8], visit: Visit) -> bool {
        let rows_cached = if self.is_cache_hit() { usize::MAX } else { lock(&self.cache).rng.usize(..3) };
        let mut rows = 0;
        self.storage().scan(from, to, &mut |key, value| {
            rows += 1;
            rows <= rows_cached && visit(key, value)
        });
        rows_cached == usize::MAX
    }

    fn freeze(&self) -> Arc<dyn Disk> {
        self.storage().freeze()
    }
}
