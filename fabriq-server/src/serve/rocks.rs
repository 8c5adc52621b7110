//! RocksDB as the database of a node's rows. It keeps no write-ahead log, since the node's own log is one.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use fabriq_core::store::{Disk, Visit};
use fabriq_storage::{Change, Database};
use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, ColumnFamilyDescriptor, CompactOptions, DB, DBCompressionType,
    DBRecoveryMode, DEFAULT_COLUMN_FAMILY_NAME, Error, ErrorKind, Options, ReadOptions, ReadTier, Snapshot, WriteBatch,
    WriteOptions,
};

/// Where the process may give it this many, RocksDB keeps all its files open, which is faster.
const FILES_MAX: usize = 4096;
/// What RocksDB aims to keep one compaction below. It may take twice as much.
const COMPACTION_BYTES: u64 = 256 << 20;
/// For what is written during a compaction.
const COMPACTION_MARGIN_BYTES: u64 = 32 << 20;

/// Whether a compaction that writes this much leaves a margin.
fn fits(bytes: u64, room: u64) -> bool {
    bytes + COMPACTION_MARGIN_BYTES.min(bytes) <= room
}

self_cell::self_cell! {
    struct Frozen {
        owner: Arc<DB>,
        #[covariant]
        dependent: Snapshot,
    }
}

#[derive(Clone)]
pub struct Rocks {
    pub(super) db: Arc<DB>,
    frozen: Option<Arc<Frozen>>,
    /// Written when damage is found, so that the next start rebuilds the node.
    damage_mark: Arc<Path>,
}

/// Only a database of format 1 has anything in its write-ahead log.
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

/// The same for an error about one of our own files.
pub fn is_file_damage(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof)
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

fn family_options(opening: Opening) -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&Cache::new_lru_cache(16 << 20));
    table.set_bloom_filter(10.0, false);
    // In pieces, so that memory does not follow the backlog and no block is too large for the cache.
    table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
    table.set_partition_filters(true);
    table.set_cache_index_and_filter_blocks(true);
    table.set_pin_l0_filter_and_index_blocks_in_cache(true);
    let mut options = Options::default();
    options.set_block_based_table_factory(&table);
    options.set_write_buffer_size(8 << 20);
    options.set_max_write_buffer_number(4);
    options.set_level_zero_file_num_compaction_trigger(8);
    options.set_max_compaction_bytes(COMPACTION_BYTES);
    options.set_disable_auto_compactions(opening != Opening::Create);
    // Most of what reaches the first levels is soon overwritten or deleted.
    options.set_level_compaction_dynamic_level_bytes(false);
    options.set_compression_per_level(&[DBCompressionType::None, DBCompressionType::None, DBCompressionType::Lz4]);
    options
}

impl Rocks {
    pub fn open(path: &Path, opening: Opening, damage_mark: PathBuf) -> anyhow::Result<Self> {
        check_processor()?;
        let mut options = Options::default().get_options_from_string("allow_fallocate=false")?;
        options.create_if_missing(opening == Opening::Create);
        if let files @ ..FILES_MAX = fabriq_support::file_share(4, FILES_MAX) {
            options.set_max_open_files(files as i32);
        }
        options.set_max_background_jobs(3);
        options.set_keep_log_file_num(3);
        options.set_max_log_file_size(4 << 20);
        options.set_max_manifest_file_size(16 << 20);
        options.set_avoid_unnecessary_blocking_io(true);

        let families = match opening {
            Opening::Create => vec![DEFAULT_COLUMN_FAMILY_NAME.to_owned()],
            _ => DB::list_cf(&options, path)?,
        };
        let is_format_1 = families.len() > 1;
        options.set_track_and_verify_wals_in_manifest(is_format_1);
        options.set_wal_recovery_mode(match opening {
            Opening::Whole if is_format_1 => DBRecoveryMode::TolerateCorruptedTailRecords,
            _ => DBRecoveryMode::PointInTime,
        });
        let families = families.into_iter().map(|name| ColumnFamilyDescriptor::new(name, family_options(opening)));
        let db = Arc::new(DB::open_cf_descriptors(&options, path, families)?);
        Ok(Self { db, frozen: None, damage_mark: damage_mark.into() })
    }

    fn read_options(&self, tier: ReadTier) -> ReadOptions {
        let mut options = ReadOptions::default();
        options.set_read_tier(tier);
        if let Some(frozen) = &self.frozen {
            options.set_snapshot(frozen.borrow_dependent());
        }
        options
    }

    fn get_in(&self, tier: ReadTier, key: &[u8]) -> Result<Option<Bytes>, Error> {
        Ok(self.db.get_pinned_opt(key, &self.read_options(tier))?.map(|value| Bytes::copy_from_slice(&value)))
    }

    fn scan_in(&self, tier: ReadTier, from: &[u8], to: &[u8], visit: Visit) -> Result<(), Error> {
        let mut options = self.read_options(tier);
        // A view is scanned from end to end, once.
        options.fill_cache(self.frozen.is_none());
        options.set_iterate_upper_bound(to);
        let mut rows = self.db.raw_iterator_opt(options);
        rows.seek(from);
        while rows.item().is_some_and(|(key, value)| visit(key, value)) {
            rows.next();
        }
        rows.status()
    }

    /// `None` if a read of the caches would have needed the disk.
    fn if_cached<T>(&self, result: Result<T, Error>) -> Option<T> {
        match result {
            Err(error) if error.kind() == ErrorKind::Incomplete => None,
            result => Some(self.or_stop(result)),
        }
    }

    /// After a failed read or write nothing more can be promised, so the node stops and its peers take over. Unless
    /// the data is proven wrong, it is checked at the next start like any other.
    fn stop(&self, why: &str, is_damage: bool) -> ! {
        tracing::error!("stopping, since the database failed: {why}");
        if is_damage {
            let _ = crate::files::write_private(&self.damage_mark, why);
        }
        std::process::abort()
    }

    pub(super) fn or_stop<T>(&self, result: Result<T, Error>) -> T {
        result.unwrap_or_else(|error| self.stop(error.as_ref(), is_damage(&error)))
    }

    pub fn path(&self) -> &Path {
        self.db.path()
    }

    fn property(&self, name: &str) -> u64 {
        self.or_stop(self.db.property_int_value(name)).unwrap_or(0)
    }

    pub fn file_bytes(&self) -> u64 {
        self.property("rocksdb.live-sst-files-size")
    }

    /// Whether any compaction that RocksDB may start by itself would fit in this much.
    pub fn can_compact_in(&self, room: u64) -> bool {
        fits(self.file_bytes().min(2 * COMPACTION_BYTES), room)
    }

    /// Lets RocksDB compact by itself, which in a database that was not just created it does not.
    pub fn set_compacting(&self, compacts: bool) -> Result<(), Error> {
        self.db.set_options(&[("disable_auto_compactions", &(!compacts).to_string())])
    }

    /// Gives back the space of what was deleted. Left alone, RocksDB does that only as more is written.
    ///
    /// A compaction writes its result before it frees its input, so it is left out unless `room` would hold that.
    pub fn reclaim(&self, room: u64) {
        if fits(self.property("rocksdb.estimate-live-data-size").min(self.file_bytes()), room) {
            let mut options = CompactOptions::default();
            options.set_exclusive_manual_compaction(false);
            self.db.compact_range_opt(None::<&[u8]>, None::<&[u8]>, &options);
        }
    }

    pub fn stop_background_work(&self) {
        self.db.cancel_all_background_work(true);
    }
}

impl Database for Rocks {
    fn write(&self, changes: &[Change]) {
        let mut batch = WriteBatch::with_capacity_bytes(64 * changes.len());
        for change in changes {
            match change {
                Change::Put(key, value) => batch.put(key, value),
                Change::Delete(key) => batch.delete(key),
                Change::DeleteRange(from, to) => batch.delete_range(from, to),
            }
        }
        let mut options = WriteOptions::default();
        options.disable_wal(true);
        // The rows are mostly in order, so each is looked for where the last went.
        options.set_memtable_insert_hint_per_batch(true);
        self.or_stop(self.db.write_opt(batch, &options));
    }

    fn flush(&self) {
        match self.db.flush() {
            // The process is about to end, and the caller must not go on as if this were done.
            Err(error) if error.kind() == ErrorKind::ShutdownInProgress => loop {
                std::thread::park();
            },
            flushed => self.or_stop(flushed),
        }
    }

    fn fail(&self, error: io::Error) -> ! {
        self.stop(&error.to_string(), is_file_damage(&error))
    }
}

impl Disk for Rocks {
    fn get(&self, key: &[u8]) -> Option<Bytes> {
        self.or_stop(self.get_in(ReadTier::All, key))
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: Visit) {
        self.or_stop(self.scan_in(ReadTier::All, from, to, visit));
    }

    fn get_cached(&self, key: &[u8]) -> Option<Option<Bytes>> {
        self.if_cached(self.get_in(ReadTier::BlockCache, key))
    }

    fn scan_cached(&self, from: &[u8], to: &[u8], visit: Visit) -> bool {
        self.if_cached(self.scan_in(ReadTier::BlockCache, from, to, visit)).is_some()
    }

    fn freeze(&self) -> Arc<dyn Disk> {
        let frozen = self.frozen.clone().unwrap_or_else(|| Arc::new(Frozen::new(self.db.clone(), |db| db.snapshot())));
        Arc::new(Self { frozen: Some(frozen), ..self.clone() })
    }

    fn damaged(&self, why: &str) -> ! {
        self.stop(why, true)
    }
}
