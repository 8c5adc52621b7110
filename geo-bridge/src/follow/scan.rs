//! Compares the whole source with the whole mirror.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    time::{Duration, Instant},
};

use anyhow::Result;
use fabriq_client::Row;
use metrics::{counter, gauge};
use xxhash_rust::xxh3::xxh3_128;

use super::{Follower, ROWS, SCAN_SECONDS, SCANS, Sighting, Tally, confirm, digest, note_failure, stored_digest};

const MIRROR_PAGE: u32 = 8192;

/// What a scan keeps of a mirrored feature.
struct Known {
    version: u64,
    digest: u64,
    time: u64,
    /// The source has shown what it should be.
    is_settled: bool,
}

/// Ids are kept as hashes, in two words so that no padding follows.
fn place(id: &str) -> [u64; 2] {
    let hash = xxh3_128(id.as_bytes());
    [hash as u64, (hash >> 64) as u64]
}

impl Follower {
    pub async fn keep_scanning(&self, pause: Duration) {
        let mut last_failure = None;
        loop {
            note_failure("a scan", self.scan(false).await, &mut last_failure);
            tokio::time::sleep(pause).await;
        }
    }

    pub async fn scan(&self, is_told: bool) -> Result<()> {
        let (started, mut tally) = (Instant::now(), Tally::default());
        let compared = self.compare(&mut tally).await;
        counter!(SCANS, "result" => if compared.is_ok() { "complete" } else { "failed" }).increment(1);
        compared?;
        let (Tally { rows, written, deleted, bad }, took) = (tally, started.elapsed());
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

    async fn walk_mirror(&self, mut visit: impl FnMut(Row)) -> Result<()> {
        let mut from = None;
        loop {
            let page = self.layer.table.scan(&[0..=u64::MAX], from, MIRROR_PAGE).await?;
            page.rows.into_iter().for_each(&mut visit);
            from = page.next;
            if from.is_none() {
                return Ok(());
            }
        }
    }

    async fn compare(&self, tally: &mut Tally) -> Result<()> {
        let mut known = HashMap::with_capacity(self.layer.table.stats().await?.rows as usize);
        self.walk_mirror(|row| {
            let (version, digest, time) = (row.version(), stored_digest(&row), row.time().unwrap_or(0));
            known.insert(place(row.key()), Known { version, digest, time, is_settled: false });
        })
        .await?;

        let mut writes = VecDeque::new();
        let take = async |page: Vec<Sighting>| {
            tally.rows += page.len() as u64;
            let earlier = writes.len();
            counter!(ROWS).increment(page.len() as u64);
            for sighting in page {
                match (&sighting.feature, known.get_mut(&place(&sighting.id))) {
                    (Err(why), known) => {
                        tally.note_bad(&sighting, why);
                        known.into_iter().for_each(|known| known.is_settled |= !sighting.is_nowhere);
                    }
                    (Ok(feature), None) => writes.push_back(self.write(feature, sighting.time, 0).await?),
                    (Ok((draft, is_dirty)), Some(known)) if known.digest == digest(draft.content(), *is_dirty) => {
                        known.is_settled = true
                    }
                    (Ok(feature), Some(known)) if sighting.time > known.time => {
                        writes.push_back(self.write(feature, sighting.time, known.version).await?);
                        known.is_settled = true;
                    }
                    // Perhaps what a move has left behind. If no other row turns up, the search decides.
                    (Ok(_), Some(_)) => {}
                }
            }
            tally.written += confirm(writes.drain(..earlier)).await?;
            Ok(())
        };
        self.source.scan(take).await?;
        tally.written += confirm(writes).await?;

        // A row that moved to a place which the scan had passed was missed too.
        known.retain(|_, known| !known.is_settled);
        let mut missed = BTreeMap::new();
        if !known.is_empty() {
            self.walk_mirror(|row| {
                if known.get(&place(row.key())).is_some_and(|known| known.version == row.version()) {
                    missed.insert(row.key().to_owned(), Some(row));
                }
            })
            .await?;
        }
        self.search(missed, tally).await
    }
}
