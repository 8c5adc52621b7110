//! The floor for one node: RocksDB alone, with no network, encryption, leases or consensus.

use std::{path::Path, time::Instant};

use anyhow::{Context, Result, ensure};
use rocksdb::{DB, DBCompressionType, Options, WriteBatch, WriteOptions};

use crate::flow::{BODY_BYTES, body};

/// Writes, reads and deletes batches as one value each, and returns messages per second. A batch's delete shares the
/// sync of the next one's write, so this is one fsync per batch.
pub fn rate(directory: &Path, total: u64, batch_messages: u32) -> Result<f64> {
    let mut options = Options::default();
    options.create_if_missing(true);
    options.set_compression_type(DBCompressionType::None);
    options.set_enable_blob_files(true);
    let directory = tempfile::tempdir_in(directory)?;
    let db = DB::open(&options, directory.path())?;
    let mut synced = WriteOptions::default();
    synced.set_sync(true);
    let mut rng = fastrand::Rng::with_seed(1);
    let value: Vec<u8> = (0..batch_messages).flat_map(|number| body(number.into(), &mut rng)).collect();
    let batches = total.div_ceil(batch_messages.into());
    let started = Instant::now();
    for number in 1..=batches {
        let mut write = WriteBatch::default();
        write.put(number.to_be_bytes(), &value);
        write.delete((number - 1).to_be_bytes());
        db.write_opt(write, &synced)?;
        ensure!(db.get_pinned(number.to_be_bytes())?.context("the batch is gone")?.len() == value.len());
    }
    Ok((batches as usize * value.len() / BODY_BYTES) as f64 / started.elapsed().as_secs_f64())
}
