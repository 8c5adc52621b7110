//! Compares the whole source with the whole mirror.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    time::{Duration, Instant},
};

use anyhow::Result;
use metrics::{counter, gauge};
use xxhash_rust::xxh3::xxh3_128;

use super::{
    Counters, Follower, ROWS, SCAN_SECONDS, SCANS, confirm,
    mirrored::{digest, grid_of, stored_digest, walk},
    note_failure,
    sighting::Sighting,
};

/// What a scan keeps of a mirrored feature.
struct Known {
    version: u64,
    digest: u64,
    /// Of the latest row that is known of it.
    time: u64,
    /// A hash.
    grid: u32,
    /// The source has shown what it should be.
    is_settled: bool,
}

/// Ids are kept as hashes, in two words so that no padding follows.
fn place(id: &str) -> [u64; 2] {
    let hash = xxh3_128(id.as_bytes());
    [hash as u64, (hash >> 64) as u64]
}

fn grid_hash(grid: &str) -> u32 {
    xxh3_128(grid.as_bytes()) as u32
}

impl Follower {
    pub async fn keep_scanning(&self, pause: Duration) {
        let mut last_failure = None;
        loop {
            note_failure("a scan", self.scan(false).await, &mut last_failure);
            let _ = tokio::time::timeout(pause, self.scan_soon.notified()).await;
        }
    }

    pub async fn scan(&self, is_told: bool) -> Result<()> {
        let started = Instant::now();
        let mut counters = Counters::default();
        let compared = self.compare(&mut counters).await;
        counter!(SCANS, "result" => if compared.is_ok() { "complete" } else { "failed" }).increment(1);
        compared?;
        let Counters { rows, written, deleted, bad } = counters;
        let took = started.elapsed();
        gauge!(SCAN_SECONDS).set(took);
        let summary = format!(
            "scanned {rows} rows in {:.3}s: {written} written, {deleted} deleted, {bad} bad",
            took.as_secs_f64()
        );
        if is_told || written + deleted > 0 {
            tracing::info!("{summary}")
        } else {
            tracing::debug!("{summary}")
        }
        Ok(())
    }

    async fn compare(&self, counters: &mut Counters) -> Result<()> {
        let mut known = HashMap::with_capacity(self.mirror.layer.table.stats().await?.rows as usize);
        walk(&self.mirror.layer, |row| {
            let version = row.version();
            let digest = stored_digest(&row);
            let time = row.time().unwrap_or(0);
            let grid = grid_hash(&grid_of(&row).unwrap_or_default());
            known.insert(place(row.key()), Known { version, digest, time, grid, is_settled: false });
        })
        .await?;

        // Rows of another grid than their feature's. They wait, since its own may turn out to be newer still.
        let mut writes = VecDeque::new();
        let mut moved = Vec::new();
        let take = async |page: Vec<Sighting>| {
            self.mirror.check().await?;
            counters.rows += page.len() as u64;
            let earlier = writes.len();
            counter!(ROWS).increment(page.len() as u64);
            for sighting in page {
                match (&sighting.feature, known.get_mut(&place(&sighting.id))) {
                    (Err(why), known) => {
                        counters.note_bad(&sighting, why);
                        known.into_iter().for_each(|known| known.is_settled |= !sighting.is_nowhere);
                    }
                    (Ok(feature), None) => writes.push_back(self.write(feature, sighting.time, 0).await?),
                    (Ok((new_feature, is_dirty)), Some(known))
                        if known.digest == digest(new_feature.content(), *is_dirty) =>
                    {
                        (known.time, known.is_settled) = (known.time.max(sighting.time), true);
                    }
                    (Ok(feature), Some(known)) if sighting.time > known.time => {
                        (known.time, known.is_settled) = (sighting.time, true);
                        if known.grid == grid_hash(&sighting.grid) {
                            writes.push_back(self.write(feature, sighting.time, known.version).await?);
                        } else {
                            moved.push(sighting);
                        }
                    }
                    // Perhaps what a move has left behind. If no other row turns up, the search decides.
                    (Ok(_), Some(_)) => {}
                }
            }
            counters.written += confirm(writes.drain(..earlier)).await?;
            Ok(())
        };
        self.source.scan(take).await?;
        for Sighting { id, time, feature, .. } in moved {
            if let (Ok(feature), Some(known)) = (feature, known.get(&place(&id)).filter(|known| known.time == time)) {
                writes.push_back(self.write(&feature, time, known.version).await?);
            }
        }
        counters.written += confirm(writes).await?;

        // A row that moved to a place which the scan had passed was missed too.
        known.retain(|_, known| !known.is_settled);
        let mut missed = BTreeMap::new();
        if !known.is_empty() {
            walk(&self.mirror.layer, |row| {
                if known.get(&place(row.key())).is_some_and(|known| known.version == row.version()) {
                    missed.insert(row.key().to_owned(), Some(row));
                }
            })
            .await?;
        }
        self.mirror.check().await?;
        self.search(missed, counters).await
    }
}
