//! RocksDB as the core's disk: log entries in one column family, with large ones in files of our own, and everything else
//! in another.

mod collector;
mod files;

use std::{
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, Weak},
};

use bytes::Bytes;
use fabriq_core::store::{Disk, Write, keys};
use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, BottommostLevelCompaction, Cache, ColumnFamily, ColumnFamilyDescriptor,
    CompactOptions, DB, DBCompressionType, DBRecoveryMode, Error, ErrorKind, Options, ReadOptions, Snapshot,
    WriteBatch, WriteOptions,
};

use self::files::{Appender, Files, Place};

const LOG: &str = "log";
const STATE: &str = "default";
/// Where the process may give it this many, RocksDB keeps all its files open, which is faster.
const FILES_MAX: usize = 4096;
/// What RocksDB aims to keep one compaction below. It may take twice as much.
const COMPACTION_BYTES: u64 = 256 << 20;
/// For what is written during a compaction, and the room that a new write-ahead log sets aside.
const COMPACTION_MARGIN_BYTES: u64 = 32 << 20;

/// Whether a compaction that writes this much leaves a margin.
fn fits(bytes: u64, room: u64) -> bool {
    bytes + COMPACTION_MARGIN_BYTES.min(bytes) <= room
}
/// Larger entries go to blob files, which compaction does not rewrite.
const BLOB_BYTES_MIN: u64 = 1024;
/// Entries of this size go to our own files, if a write has enough of them to be worth a second sync.
const FILED_BYTES_MIN: usize = 2 << 10;
const FILED_WRITE_BYTES_MIN: usize = 64 << 10;

self_cell::self_cell! {
    struct Frozen {
        owner: Arc<DB>,
        #[covariant]
        dependent: Snapshot,
    }
}

#[derive(Clone)]
pub struct Rocks {
    db: Arc<DB>,
    frozen: Option<Arc<Frozen>>,
    shared: Arc<Shared>,
}

struct Shared {
    /// Written when damage is found, so that the next start rebuilds the node.
    damage_mark: PathBuf,
    files: Files,
    appender: Mutex<Appender>,
    /// Each closed file, with the offset before which it is known to hold nothing live.
    collector: Mutex<std::collections::BTreeMap<u32, u32>>,
    views: Mutex<Vec<Weak<Frozen>>>,
}

impl Shared {
    fn appender(&self) -> MutexGuard<'_, Appender> {
        self.appender.lock().expect("a panic ends the node")
    }

    fn views(&self) -> MutexGuard<'_, Vec<Weak<Frozen>>> {
        self.views.lock().expect("a panic ends the node")
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Opening {
    Create,
    /// A record of the write-ahead log that fails its checksum is an error.
    Whole,
    /// The write-ahead log ends before the first such record, as it must where a power cut tore a write. The caller has
    /// to check that this loses nothing that was synced.
    DroppingTornEnd,
}

/// Whether an error means that stored data is wrong or gone, as opposed to a disk that is full, closed or failing.
pub fn is_damage(error: &Error) -> bool {
    match error.kind() {
        // Our options never change, so an argument is wrong only where the database or a part of it is missing.
        ErrorKind::Corruption | ErrorKind::NotFound | ErrorKind::InvalidArgument => true,
        // This is how RocksDB spells its code for a path that is not found, which the bindings do not give.
        ErrorKind::IOError => error.as_ref().starts_with("IO error: No such file or directory"),
        _ => false,
    }
}

/// RocksDB is built to compute its checksums with these, and would end with an illegal instruction.
fn check_processor() -> anyhow::Result<()> {
    #[cfg(target_arch = "x86_64")]
    anyhow::ensure!(
        is_x86_feature_detected!("sse4.2") && is_x86_feature_detected!("pclmulqdq"),
        "a node needs a processor with SSE4.2 and PCLMUL; for a virtual machine, choose the host's CPU model"
    );
    Ok(())
}

/// Spares this thread RocksDB's counters, which nothing reads.
pub fn stop_counting() {
    rocksdb::perf::set_perf_stats(rocksdb::PerfStatsLevel::Disable);
}

fn family_options(cache: &Cache, memtable_bytes: usize) -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(cache);
    table.set_bloom_filter(10.0, false);
    // In pieces, so that memory does not follow the backlog and no block is too large for the cache.
    table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
    table.set_partition_filters(true);
    table.set_cache_index_and_filter_blocks(true);
    table.set_pin_l0_filter_and_index_blocks_in_cache(true);
    let mut options = Options::default();
    options.set_block_based_table_factory(&table);
    options.set_compression_type(DBCompressionType::Lz4);
    options.set_write_buffer_size(memtable_bytes);
    options.set_max_write_buffer_number(4);
    options
}

impl Rocks {
    pub fn open(path: &Path, opening: Opening, damage_mark: PathBuf) -> anyhow::Result<Self> {
        check_processor()?;
        let cache = Cache::new_lru_cache(16 << 20);
        // Most bodies are deleted while still in the memtable, and then reach no file but the write-ahead log.
        let mut log = family_options(&cache, 16 << 20);
        log.set_enable_blob_files(true);
        log.set_min_blob_size(BLOB_BYTES_MIN);
        log.set_blob_file_size(32 << 20);
        log.set_blob_gc_age_cutoff(1.0);
        log.add_compact_on_deletion_collector_factory(8192, 4096, 0.5);
        // Each write-ahead log names the one before it, so a manifest that has forgotten a flush is found out.
        let mut options = Options::default().get_options_from_string("track_and_verify_wals=true")?;
        options.create_if_missing(opening == Opening::Create);
        options.create_missing_column_families(opening == Opening::Create);
        if let files @ ..FILES_MAX = fabriq_support::file_share(4, FILES_MAX) {
            options.set_max_open_files(files as i32);
        }
        options.set_max_background_jobs(3);
        options.set_max_total_wal_size(64 << 20);
        options.set_keep_log_file_num(3);
        options.set_max_log_file_size(4 << 20);
        options.set_max_manifest_file_size(16 << 20);
        options.set_avoid_unnecessary_blocking_io(true);
        options.set_wal_recovery_mode(match opening {
            Opening::DroppingTornEnd => DBRecoveryMode::PointInTime,
            Opening::Create | Opening::Whole => DBRecoveryMode::TolerateCorruptedTailRecords,
        });
        options.set_track_and_verify_wals_in_manifest(true);
        let mut state = family_options(&cache, 8 << 20);
        state.set_level_zero_file_num_compaction_trigger(8);
        state.set_max_compaction_bytes(COMPACTION_BYTES);
        state.set_disable_auto_compactions(opening != Opening::Create);
        // Most of what reaches the first levels is soon overwritten or deleted.
        state.set_level_compaction_dynamic_level_bytes(false);
        state.set_compression_per_level(&[DBCompressionType::None, DBCompressionType::None, DBCompressionType::Lz4]);
        let families = [ColumnFamilyDescriptor::new(STATE, state), ColumnFamilyDescriptor::new(LOG, log)];
        let db = Arc::new(DB::open_cf_descriptors(&options, path, families)?);
        let files = Files::new(path);
        let appender = Appender::new(files.clone())?.into();
        let shared = Shared { damage_mark, files, appender, collector: Mutex::default(), views: Mutex::default() };
        Ok(Self { db, frozen: None, shared: Arc::new(shared) })
    }

    fn family(&self, key: &[u8]) -> &ColumnFamily {
        self.db.cf_handle(if key[0] == keys::LOG { LOG } else { STATE }).expect("both were opened")
    }

    fn read_options(&self) -> ReadOptions {
        let mut options = ReadOptions::default();
        if let Some(frozen) = &self.frozen {
            options.set_snapshot(frozen.borrow_dependent());
        }
        options
    }

    /// After a failed read or write nothing more can be promised, so the node stops and its peers take over. Unless
    /// the data is proven wrong, it is checked at the next start like any other.
    fn stop(&self, why: &str, is_damage: bool) -> ! {
        tracing::error!("stopping, since the database failed: {why}");
        if is_damage {
            let _ = crate::files::write_private(&self.shared.damage_mark, why);
        }
        std::process::abort()
    }

    fn or_stop<T>(&self, result: Result<T, Error>) -> T {
        result.unwrap_or_else(|error| self.stop(error.as_ref(), is_damage(&error)))
    }

    fn or_stop_io<T>(&self, result: io::Result<T>) -> T {
        use io::ErrorKind::{InvalidData, NotFound, UnexpectedEof};
        result.unwrap_or_else(|error| {
            self.stop(&error.to_string(), matches!(error.kind(), InvalidData | NotFound | UnexpectedEof))
        })
    }

    fn place(&self, key: &[u8]) -> Option<Place> {
        Place::parse(&self.or_stop(self.db.get_pinned_cf_opt(self.family(key), key, &self.read_options()))?)
    }

    /// The value that a stored one stands for, if it is a place.
    fn filed(&self, key: &[u8], stored: &[u8]) -> Option<Bytes> {
        Place::parse(stored).filter(|_| key[0] == keys::LOG).map(|place| self.or_stop_io(self.shared.files.read(place)))
    }

    pub fn write(&self, write: &Write) {
        self.write_all(&[write]);
    }

    /// Carries out writes as one. No two may touch the same key.
    pub fn write_all(&self, writes: &[&Write]) {
        let rows = writes.iter().flat_map(|write| &write.rows);
        let is_large = |key: &[u8], value: &[u8]| key[0] == keys::LOG && value.len() >= FILED_BYTES_MIN;
        let puts = rows.clone().filter_map(|(key, value)| Some((key, value.as_ref()?)));
        let large = puts.clone().filter(|(key, value)| is_large(key, value));
        let is_worthwhile = large.map(|(_, value)| value.len()).sum::<usize>() >= FILED_WRITE_BYTES_MIN;
        let (filed, inline): (Vec<_>, Vec<_>) = puts.partition(|(key, value)| {
            is_worthwhile && is_large(key, value) || key[0] == keys::LOG && Place::parse(value).is_some()
        });
        let inline_bytes: usize = inline.iter().map(|(key, value)| key.len() + value.len()).sum();
        let row_count: usize = writes.iter().map(|write| write.rows.len()).sum();
        let mut batch = WriteBatch::with_capacity_bytes(inline_bytes + 32 * row_count + 64 * filed.len());
        let log = self.family(&[keys::LOG]);
        let state = self.family(&[0]);
        let family = |key: &[u8]| if key[0] == keys::LOG { log } else { state };
        for (from, to) in writes.iter().flat_map(|write| &write.deleted_ranges) {
            batch.delete_range_cf(family(from), from, to);
        }
        rows.filter(|(_, value)| value.is_none()).for_each(|(key, _)| batch.delete_cf(family(key), key));
        inline.into_iter().for_each(|(key, value)| batch.put_cf(family(key), key, value));
        // Held until the places are in the database, so that their file is not closed and taken for finished.
        let mut appender = self.shared.appender();
        if !filed.is_empty() {
            let (keys, values): (Vec<_>, Vec<_>) = filed.into_iter().unzip();
            for (key, place) in keys.into_iter().zip(self.or_stop_io(appender.append(&values))) {
                batch.put_cf(log, key, place.encode());
                batch.put_cf(state, files::row_key(place.file, place.offset), key);
            }
        }
        let mut options = WriteOptions::default();
        options.set_sync(writes.iter().any(|write| write.sync));
        // The rows are mostly in order, so each is looked for where the last went.
        options.set_memtable_insert_hint_per_batch(true);
        self.or_stop(self.db.write_opt(batch, &options));
    }

    pub fn path(&self) -> &Path {
        self.db.path()
    }

    /// Counts the rows ever written, and survives a restart as far as they do.
    pub fn sequence(&self) -> u64 {
        self.db.latest_sequence_number()
    }

    fn property(&self, family: &ColumnFamily, name: &str) -> u64 {
        self.or_stop(self.db.property_int_value_cf(family, name)).unwrap_or(0)
    }

    fn log_property(&self, name: &str) -> u64 {
        self.property(self.family(&[keys::LOG]), name)
    }

    /// The size of the files that hold bodies, finished or not.
    pub fn body_file_bytes(&self) -> u64 {
        let files = &self.shared.files;
        let filed: u64 =
            self.or_stop_io(files.list()).into_iter().map(|file| self.or_stop_io(files.size(file)).1).sum();
        filed + self.log_property("rocksdb.live-blob-file-size") + self.log_property("rocksdb.live-sst-files-size")
    }

    /// Whether any compaction that RocksDB may start by itself would fit in this much.
    pub fn can_compact_in(&self, room: u64) -> bool {
        fits(self.property(self.family(&[0]), "rocksdb.live-sst-files-size").min(2 * COMPACTION_BYTES), room)
    }

    /// Lets RocksDB compact the state by itself, which in a database that was not just created it does not.
    pub fn set_compacting(&self, compacts: bool) -> Result<(), Error> {
        self.db.set_options_cf(self.family(&[0]), &[("disable_auto_compactions", &(!compacts).to_string())])
    }

    /// Gives back the space of what was deleted. Left alone, RocksDB does that only as more is written.
    ///
    /// A compaction writes its result before it frees its input, so one is left out unless `room` would hold that.
    pub fn reclaim(&self, room: u64) {
        self.trim_files();
        let log = self.family(&[keys::LOG]);
        let state = self.family(&[0]);
        let mut options = CompactOptions::default();
        options.set_exclusive_manual_compaction(false);
        let fits = |bytes: u64| fits(bytes, room);
        for family in [log, state] {
            if fits(
                self.property(family, "rocksdb.estimate-live-data-size")
                    .min(self.property(family, "rocksdb.live-sst-files-size")),
            ) {
                self.db.compact_range_cf_opt(family, None::<&[u8]>, None::<&[u8]>, &options);
            }
        }
        // A few long-lived messages can pin many blob files. Moving them is worth it once most of that is garbage.
        let garbage = self.log_property("rocksdb.live-blob-file-garbage-size");
        let kept = self.log_property("rocksdb.live-blob-file-size").saturating_sub(garbage);
        if garbage > kept && fits(kept + self.log_property("rocksdb.live-sst-files-size")) {
            options.set_bottommost_level_compaction(BottommostLevelCompaction::Force);
            self.or_stop(self.db.set_options_cf(log, &[("enable_blob_garbage_collection", "true")]));
            self.db.compact_range_cf_opt(log, None::<&[u8]>, None::<&[u8]>, &options);
            self.or_stop(self.db.set_options_cf(log, &[("enable_blob_garbage_collection", "false")]));
        }
    }

    pub fn has_views(&self) -> bool {
        self.shared.views().iter().any(|view| view.strong_count() > 0)
    }

    pub fn stop_background_work(&self) {
        self.db.cancel_all_background_work(true);
    }
}

impl Disk for Rocks {
    fn get(&self, key: &[u8]) -> Option<Bytes> {
        self.or_stop(self.db.get_pinned_cf_opt(self.family(key), key, &self.read_options()))
            .map(|value| self.filed(key, &value).unwrap_or_else(|| Bytes::copy_from_slice(&value)))
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: &mut dyn FnMut(&[u8], &[u8]) -> bool) {
        let mut options = self.read_options();
        // A view is scanned from end to end, once.
        options.fill_cache(self.frozen.is_none());
        options.set_iterate_upper_bound(to);
        let mut rows = self.db.raw_iterator_cf_opt(self.family(from), options);
        rows.seek(from);
        while rows.item().is_some_and(|(key, value)| visit(key, self.filed(key, value).as_deref().unwrap_or(value))) {
            rows.next();
        }
        self.or_stop(rows.status());
    }

    fn freeze(&self) -> Arc<dyn Disk> {
        let frozen = self.frozen.clone().unwrap_or_else(|| {
            let mut views = self.shared.views();
            let view = Arc::new(Frozen::new(self.db.clone(), |db| db.snapshot()));
            views.retain(|view| view.strong_count() > 0);
            views.push(Arc::downgrade(&view));
            view
        });
        Arc::new(Self { frozen: Some(frozen), ..self.clone() })
    }

    fn damaged(&self, why: &str) -> ! {
        self.stop(why, true)
    }
}

#[cfg(test)]
mod tests {
    use fabriq_core::founding::{self, Survivor};
    use fabriq_protocol::reply::Member;
    use fabriq_sim::disk::ModelDisk;
    use fastrand::Rng;

    use super::*;

    fn key(space: u8, rng: &mut Rng) -> Vec<u8> {
        [space].into_iter().chain((0..rng.u8(..4)).map(|_| [0, 1, 128, 255][rng.usize(..4)])).collect()
    }

    fn range(rng: &mut Rng) -> (Vec<u8>, Vec<u8>) {
        let space = [keys::LOG, b's'][rng.usize(..2)];
        let one = key(space, rng);
        let other = key(space, rng);
        (one.clone().min(other.clone()), one.max(other))
    }

    fn read(
        disk: &dyn Disk,
        (from, to): &(Vec<u8>, Vec<u8>),
        limit: usize,
    ) -> impl PartialEq + std::fmt::Debug + use<> {
        let mut rows = Vec::new();
        disk.scan(from, to, &mut |key, value| {
            rows.push((key.to_vec(), value.to_vec()));
            rows.len() < limit
        });
        (rows, disk.get(from))
    }

    #[test]
    fn files_follow_the_live_values_and_damage_to_them_is_found() {
        let directory = tempfile::tempdir().unwrap();
        let rocks = Rocks::open(directory.path(), Opening::Create, PathBuf::new()).unwrap();
        let set = |number: u8, value: Option<Bytes>| {
            rocks.write(&Write { rows: [(vec![keys::LOG, number], value)].into(), ..Write::default() })
        };
        let value = |number: u8| Some(Bytes::from(vec![number; 1 << 20]));
        (0..100).for_each(|number| set(number, value(number)));
        let view = rocks.freeze();
        (0..100).filter(|number| number % 40 != 5).for_each(|number| set(number, None));
        rocks.reclaim(u64::MAX);
        assert_eq!(view.get(&[keys::LOG, 99]), value(99));
        drop(view);
        rocks.reclaim(u64::MAX);
        assert!(rocks.body_file_bytes() < 4 << 20 && rocks.check_files().is_ok());
        assert_eq!(rocks.get(&[keys::LOG, 85]), value(85));

        let place = rocks.place(&[keys::LOG, 45]).unwrap();
        let file = std::fs::File::options().write(true).open(directory.path().join("000002.bodies")).unwrap();
        std::os::unix::fs::FileExt::write_all_at(&file, &[0], place.end() - 1).unwrap();
        assert!(rocks.shared.files.read(place).unwrap_err().to_string().contains("checksum"));
        file.set_len(place.end() - 1).unwrap();
        assert!(rocks.check_files().unwrap_err().contains("cut short"));
    }

    /// The test runs itself again, since finding the gap ends the process.
    #[test]
    fn a_gap_in_a_log_marks_the_node_as_damaged() {
        if let Some(directory) = std::env::var_os("GAPPED_NODE").map(PathBuf::from) {
            let rocks = Rocks::open(&directory.join("db"), Opening::Create, directory.join("damaged")).unwrap();
            let member = Member { id: 1, address: String::new(), zone: String::new(), leaving: false };
            rocks.write(
                &founding::found(Arc::new(rocks.clone()), member, 1, founding::Origin::New(1, None)).unwrap().write,
            );
            let far_entry = [&[keys::LOG, 0, 0, 0, 0, 0, 1][..], &99u64.to_be_bytes()].concat();
            rocks.write(&Write { rows: [(far_entry, Some(Bytes::new()))].into(), ..Write::default() });
            return drop(Survivor::open(Arc::new(rocks), 1, 0));
        }
        let directory = tempfile::tempdir().unwrap();
        let mut node = std::process::Command::new(std::env::current_exe().unwrap());
        node.arg("a_gap_in_a_log").env("GAPPED_NODE", directory.path()).current_dir(&directory);
        assert!(!node.output().unwrap().status.success());
        let mark = std::fs::read_to_string(directory.path().join("damaged")).unwrap();
        assert_eq!(mark, "the log of group 0 lacks entry 2");
    }

    #[test]
    fn rocksdb_behaves_as_the_simulators_disk() {
        for seed in 0..4 {
            let mut rng = Rng::with_seed(seed);
            let directory = tempfile::tempdir().unwrap();
            let model = ModelDisk::default();
            let open = || Rocks::open(directory.path(), Opening::Create, PathBuf::new()).unwrap();
            let mut rocks = open();
            let mut frozen = Vec::new();
            for step in 0..1500u32 {
                let mut write = Write { sync: rng.u8(..20) == 0, ..Write::default() };
                write.deleted_ranges.extend((rng.u8(..10) == 0).then(|| range(&mut rng)));
                for _ in 0..rng.u8(..5) {
                    let mut value =
                        step.to_le_bytes().repeat([0, 1, 7, BLOB_BYTES_MIN as usize, 17_001][rng.usize(..5)]);
                    // Some look like the place of another.
                    value.iter_mut().take(8 * rng.usize(..2)).for_each(|byte| *byte = 0xff);
                    write.rows.insert(range(&mut rng).0, (rng.u8(..3) > 0).then(|| value.into()));
                }
                rocks.write(&write);
                model.write(&write);
                match rng.u8(..150) {
                    0 => rocks.reclaim(u64::MAX),
                    1 => {
                        let sequence = rocks.sequence();
                        frozen.clear();
                        drop(rocks);
                        rocks = open();
                        assert!(rocks.sequence() >= sequence, "the watermark would cry wolf");
                        rocks.check_files().unwrap();
                    }
                    6..30 => {
                        rocks.shared.appender().close();
                        rocks.collect();
                    }
                    2..6 => frozen = vec![(rocks.freeze(), model.freeze())],
                    _ => {}
                }
                let range = range(&mut rng);
                let limit = rng.usize(1..20);
                assert_eq!(read(&rocks, &range, limit), read(&model, &range, limit), "seed {seed}, step {step}");
                frozen.iter().for_each(|(rocks, model)| {
                    assert_eq!(read(&**rocks, &range, limit), read(&**model, &range, limit))
                });
            }
        }
    }
}
