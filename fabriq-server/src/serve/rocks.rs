//! RocksDB as the core's disk: log entries in one column family, with blob files, and everything else in another.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use fabriq_core::store::{Disk, Write, keys};
use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, BottommostLevelCompaction, Cache, ColumnFamily, ColumnFamilyDescriptor,
    CompactOptions, DB, DBCompressionType, DBRecoveryMode, Error, ErrorKind, Options, ReadOptions, Snapshot,
    WriteBatch, WriteOptions,
};

const LOG: &str = "log";
const STATE: &str = "default";
/// Larger entries go to blob files, which compaction does not rewrite.
const BLOB_BYTES_MIN: u64 = 1024;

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
    /// Written when damage is found, so that the next start rebuilds the node.
    damage_mark: PathBuf,
}

/// Whether an error means that stored data is wrong or gone, as opposed to a full disk or a missing permission.
pub fn is_damage(error: &Error) -> bool {
    let text = error.to_string();
    let signs = ["No such file", "does not exist", "Column family not found", "Input/output error"];
    matches!(error.kind(), ErrorKind::Corruption | ErrorKind::NotFound) || signs.iter().any(|sign| text.contains(sign))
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
    pub fn open(path: &Path, create: bool, damage_mark: PathBuf) -> Result<Self, Error> {
        let cache = Cache::new_lru_cache(16 << 20);
        // Most bodies are deleted while still in the memtable, and then reach no file but the write-ahead log.
        let mut log = family_options(&cache, 32 << 20);
        log.set_enable_blob_files(true);
        log.set_min_blob_size(BLOB_BYTES_MIN);
        log.set_blob_file_size(32 << 20);
        log.set_blob_gc_age_cutoff(1.0);
        log.add_compact_on_deletion_collector_factory(8192, 4096, 0.5);
        let mut options = Options::default();
        options.create_if_missing(create);
        options.create_missing_column_families(create);
        options.set_max_background_jobs(3);
        options.set_max_total_wal_size(128 << 20);
        options.set_keep_log_file_num(3);
        options.set_max_log_file_size(4 << 20);
        options.set_max_manifest_file_size(16 << 20);
        options.set_avoid_unnecessary_blocking_io(true);
        // The default would silently drop everything after a damaged record, votes and confirmed entries included.
        options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
        options.set_track_and_verify_wals_in_manifest(true);
        let mut state = family_options(&cache, 8 << 20);
        state.set_level_zero_file_num_compaction_trigger(8);
        // Most of what reaches the first levels is soon overwritten or deleted.
        state.set_level_compaction_dynamic_level_bytes(false);
        state.set_compression_per_level(&[DBCompressionType::None, DBCompressionType::None, DBCompressionType::Lz4]);
        let families = [ColumnFamilyDescriptor::new(STATE, state), ColumnFamilyDescriptor::new(LOG, log)];
        Ok(Self { db: Arc::new(DB::open_cf_descriptors(&options, path, families)?), frozen: None, damage_mark })
    }

    fn family(&self, key: &[u8]) -> &ColumnFamily {
        self.db.cf_handle(if key[0] == keys::LOG { LOG } else { STATE }).expect("both were opened")
    }

    fn read_options(&self) -> ReadOptions {
        let mut options = ReadOptions::default();
        if let Some(frozen) = &self.frozen {
            options.set_snapshot(frozen.borrow_dependent());
            options.fill_cache(false);
        }
        options
    }

    /// After a failed read or write nothing more can be promised, so the node stops and its peers take over.
    fn or_stop<T>(&self, result: Result<T, Error>) -> T {
        result.unwrap_or_else(|error| {
            tracing::error!("stopping, since the database failed: {error}");
            if is_damage(&error) {
                let _ = crate::files::write_private(&self.damage_mark, error.as_ref());
            }
            std::process::abort()
        })
    }

    pub fn write(&self, write: &Write) {
        let bytes = write.rows.iter().map(|(key, value)| 16 + key.len() + value.as_ref().map_or(0, Bytes::len));
        let mut batch = WriteBatch::with_capacity_bytes(bytes.sum());
        let (log, state) = (self.family(&[keys::LOG]), self.family(&[0]));
        let family = |key: &[u8]| if key[0] == keys::LOG { log } else { state };
        for (from, to) in &write.deleted_ranges {
            batch.delete_range_cf(family(from), from, to);
        }
        for (key, value) in &write.rows {
            match value {
                Some(value) => batch.put_cf(family(key), key, value),
                None => batch.delete_cf(family(key), key),
            }
        }
        let mut options = WriteOptions::default();
        options.set_sync(write.sync);
        // The rows are in order, so each is looked for where the last went.
        options.set_memtable_insert_hint_per_batch(true);
        self.or_stop(self.db.write_opt(batch, &options));
    }

    /// Counts the rows ever written, and survives a restart as far as they do.
    pub fn sequence(&self) -> u64 {
        self.db.latest_sequence_number()
    }

    fn log_property(&self, name: &str) -> u64 {
        self.or_stop(self.db.property_int_value_cf(self.family(&[keys::LOG]), name)).unwrap_or(0)
    }

    /// The size of the files that hold bodies, finished or not.
    pub fn body_file_bytes(&self) -> u64 {
        self.log_property("rocksdb.live-blob-file-size") + self.log_property("rocksdb.live-sst-files-size")
    }

    /// Gives back the space of what was deleted. Left alone, RocksDB does that only as more is written.
    pub fn reclaim(&self, may_rewrite: bool) {
        let (log, state) = (self.family(&[keys::LOG]), self.family(&[0]));
        let mut options = CompactOptions::default();
        options.set_exclusive_manual_compaction(false);
        self.db.compact_range_cf_opt(log, None::<&[u8]>, None::<&[u8]>, &options);
        self.db.compact_range_cf_opt(state, None::<&[u8]>, None::<&[u8]>, &options);
        // A few long-lived messages can pin many blob files. Moving them is worth it once most of that is garbage.
        let garbage = self.log_property("rocksdb.live-blob-file-garbage-size");
        if may_rewrite && garbage * 2 > self.log_property("rocksdb.live-blob-file-size") {
            options.set_bottommost_level_compaction(BottommostLevelCompaction::Force);
            self.or_stop(self.db.set_options_cf(log, &[("enable_blob_garbage_collection", "true")]));
            self.db.compact_range_cf_opt(log, None::<&[u8]>, None::<&[u8]>, &options);
            self.or_stop(self.db.set_options_cf(log, &[("enable_blob_garbage_collection", "false")]));
        }
    }

    pub fn stop_background_work(&self) {
        self.db.cancel_all_background_work(true);
    }
}

impl Disk for Rocks {
    fn get(&self, key: &[u8]) -> Option<Bytes> {
        self.or_stop(self.db.get_pinned_cf_opt(self.family(key), key, &self.read_options()))
            .map(|value| Bytes::copy_from_slice(&value))
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: &mut dyn FnMut(&[u8], &[u8]) -> bool) {
        let mut options = self.read_options();
        options.set_iterate_upper_bound(to);
        let mut rows = self.db.raw_iterator_cf_opt(self.family(from), options);
        rows.seek(from);
        while rows.item().is_some_and(|(key, value)| visit(key, value)) {
            rows.next();
        }
        self.or_stop(rows.status());
    }

    fn freeze(&self) -> Box<dyn Disk> {
        let frozen = self.frozen.clone().unwrap_or_else(|| Arc::new(Frozen::new(self.db.clone(), |db| db.snapshot())));
        Box::new(Self { frozen: Some(frozen), ..self.clone() })
    }
}

#[cfg(test)]
mod tests {
    use fabriq_sim::disk::ModelDisk;
    use fastrand::Rng;

    use super::*;

    fn key(space: u8, rng: &mut Rng) -> Vec<u8> {
        [space].into_iter().chain((0..rng.u8(..4)).map(|_| [0, 1, 128, 255][rng.usize(..4)])).collect()
    }

    fn range(rng: &mut Rng) -> (Vec<u8>, Vec<u8>) {
        let space = [keys::LOG, b's'][rng.usize(..2)];
        let (one, other) = (key(space, rng), key(space, rng));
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
    fn rocksdb_behaves_as_the_simulators_disk() {
        for seed in 0..4 {
            let (mut rng, directory, model) =
                (Rng::with_seed(seed), tempfile::tempdir().unwrap(), ModelDisk::default());
            let open = || Rocks::open(directory.path(), true, PathBuf::new()).unwrap();
            let (mut rocks, mut frozen) = (open(), Vec::new());
            for step in 0..1500u32 {
                let mut write = Write { sync: rng.u8(..20) == 0, ..Write::default() };
                write.deleted_ranges.extend((rng.u8(..10) == 0).then(|| range(&mut rng)));
                for _ in 0..rng.u8(..5) {
                    let value = step.to_le_bytes().repeat([0, 1, BLOB_BYTES_MIN as usize][rng.usize(..3)]);
                    write.rows.insert(range(&mut rng).0, (rng.u8(..3) > 0).then(|| value.into()));
                }
                rocks.write(&write);
                model.write(&write);
                match rng.u8(..150) {
                    0 => rocks.reclaim(true),
                    1 => {
                        let sequence = rocks.sequence();
                        frozen.clear();
                        drop(rocks);
                        rocks = open();
                        assert!(rocks.sequence() >= sequence, "the watermark would cry wolf");
                    }
                    2..6 => frozen = vec![(rocks.freeze(), model.freeze())],
                    _ => {}
                }
                let (range, limit) = (range(&mut rng), rng.usize(1..20));
                assert_eq!(read(&rocks, &range, limit), read(&model, &range, limit), "seed {seed}, step {step}");
                frozen.iter().for_each(|(rocks, model)| {
                    assert_eq!(read(&**rocks, &range, limit), read(&**model, &range, limit))
                });
            }
        }
    }
}
