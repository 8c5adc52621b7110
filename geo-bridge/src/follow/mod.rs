//! Mirrors a Cassandra table into a table of features.
//!
//! One rule makes restarts and rival followers harmless: the mirror is read first, then the source, and a write is
//! made only where they differ, on condition that the mirror still has the version that was read. So no follower can
//! repeat or undo another's write. The exception is a feature that one follower creates and deletes again while another
//! is stalled between reading its row and writing it, since an absent feature has no version.

pub mod cassandra;
mod columns;
mod mirrored;
mod outbox;
mod scan;
mod session;
mod sighting;
pub mod target;

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use fabriq_client::{PendingWrite, Row, RowWrite, WriteOutcome};
use futures_util::{StreamExt, TryStreamExt, stream};
use metrics::{counter, describe_counter, describe_gauge, gauge};
use tokio::sync::Notify;

use self::{
    cassandra::Cassandra,
    mirrored::{digest, stored_digest},
    sighting::{READS_AT_ONCE, Sighting},
    target::Target,
};
use crate::{earth::grid, error::excerpt, feature::NewFeature};

/// A logged batch is not isolated, so a feature that moves may be nowhere for a moment.
const SEARCH_AGAIN_AFTER: Duration = Duration::from_millis(300);

const ROWS: &str = "geo_bridge_follow_rows_total";
const BAD_ROWS: &str = "geo_bridge_follow_bad_rows_total";
const WRITES: &str = "geo_bridge_follow_writes_total";
const NOTES: &str = "geo_bridge_follow_outbox_entries_total";
const SCANS: &str = "geo_bridge_follow_scans_total";
const SCAN_SECONDS: &str = "geo_bridge_follow_scan_seconds";

/// Leaves out the rows that are older than their feature, as one that a move has left behind is.
fn without_older(mut found: Vec<Sighting>, mirrored: &BTreeMap<String, Option<Row>>) -> Vec<Sighting> {
    let time_of = |id: &String| mirrored.get(id)?.as_ref()?.time();
    found.retain(|sighting| time_of(&sighting.id).is_none_or(|time| sighting.time >= time));
    found
}

#[derive(Default)]
struct Counters {
    rows: u64,
    written: u64,
    deleted: u64,
    bad: u64,
}

impl Counters {
    fn note_bad(&mut self, sighting: &Sighting, why: &crate::Error) {
        const SHOWN_MAX: u64 = 20;
        self.bad += 1;
        counter!(BAD_ROWS).increment(1);
        if self.bad <= SHOWN_MAX {
            tracing::warn!("the row {} in grid {} is left out: {why}", excerpt(&sighting.id), excerpt(&sighting.grid));
        }
    }
}

/// Returns how many took effect. The others had been overtaken.
async fn confirm(writes: impl IntoIterator<Item = PendingWrite>) -> Result<u64> {
    let mut done = 0;
    for write in writes {
        done += u64::from(matches!(write.await?, WriteOutcome::Done(_)));
    }
    counter!(WRITES).increment(done);
    Ok(done)
}

/// Says why something failed, once for each new cause.
fn note_failure(what: &str, result: Result<()>, last: &mut Option<String>) {
    let cause = result.err().map(|error| format!("{error:#}"));
    if let Some(cause) = cause.as_ref().filter(|_| cause != *last) {
        tracing::warn!("{what} failed, and will be tried again: {cause}");
    }
    *last = cause;
}

pub struct Follower {
    mirror: Target,
    source: Cassandra,
    /// Cuts short the pause before the next scan.
    scan_soon: Notify,
}

impl Follower {
    pub fn new(mirror: Target, source: Cassandra) -> Self {
        for (name, help) in [
            (ROWS, "Rows that scans have read."),
            (BAD_ROWS, "Rows that were left out, each time that they were read."),
            (WRITES, "Features written or deleted."),
            (NOTES, "Entries read from the outbox."),
        ] {
            describe_counter!(name, help);
            counter!(name).increment(0);
        }
        describe_counter!(SCANS, "Scans, by how they ended.");
        ["complete", "failed"].into_iter().for_each(|result| counter!(SCANS, "result" => result).increment(0));
        describe_gauge!(SCAN_SECONDS, "How long the last complete scan took.");
        gauge!(SCAN_SECONDS).set(0);
        Self { mirror, source, scan_soon: Notify::new() }
    }

    /// The source does not say what a dirty feature was before, so its saved content is its own.
    async fn write(
        &self,
        (new_feature, is_dirty): &(NewFeature, bool),
        time: u64,
        version: u64,
    ) -> Result<PendingWrite> {
        let value = new_feature.content().value(is_dirty.then(|| new_feature.content()));
        let write =
            RowWrite::put(&new_feature.id, &value).index(grid::cell(new_feature.point)).time(time).if_version(version);
        Ok(self.mirror.layer.table.send(write).await?)
    }

    async fn read_mirror(&self, ids: impl Iterator<Item = String>) -> Result<BTreeMap<String, Option<Row>>> {
        let rows = stream::iter(ids).map(async |id| self.mirror.layer.table.get(&id).await.map(|row| (id, row)));
        let rows: BTreeMap<_, _> = rows.buffer_unordered(READS_AT_ONCE).try_collect().await?;
        if !rows.is_empty() {
            self.mirror.check().await?;
        }
        Ok(rows)
    }

    /// Makes the mirror agree with the latest of the rows that were found of each feature, and takes those out of it.
    async fn settle(
        &self,
        mirrored: &mut BTreeMap<String, Option<Row>>,
        mut found: Vec<Sighting>,
        counters: &mut Counters,
    ) -> Result<()> {
        found.sort_by(|one, other| (other.time, &other.grid).cmp(&(one.time, &one.grid)));
        let mut writes = Vec::new();
        for sighting in found.iter().filter(|sighting| !sighting.is_nowhere) {
            let Some(row) = mirrored.remove(&sighting.id) else { continue };
            match &sighting.feature {
                Ok((new_feature, is_dirty))
                    if row.as_ref().map(stored_digest) == Some(digest(new_feature.content(), *is_dirty)) => {}
                Ok(feature) => {
                    let time = sighting.time.max(row.as_ref().and_then(Row::time).unwrap_or(0));
                    writes.push(self.write(feature, time, row.map_or(0, |row| row.version())).await?);
                }
                Err(why) => counters.note_bad(sighting, why),
            }
        }
        counters.written += confirm(writes).await?;
        Ok(())
    }

    /// Looks everywhere for these features, twice, and deletes those that are nowhere. A feature's own row is gone only
    /// if both looks miss it, so only then does an older one take its place.
    async fn search(&self, mut mirrored: BTreeMap<String, Option<Row>>, counters: &mut Counters) -> Result<()> {
        for (pause, is_last) in [(Duration::ZERO, false), (SEARCH_AGAIN_AFTER, true)] {
            if !mirrored.is_empty() {
                tokio::time::sleep(pause).await;
                let found = self.source.search(&mirrored.keys().map(String::as_str).collect::<Vec<_>>()).await?;
                let found = if is_last { found } else { without_older(found, &mirrored) };
                self.settle(&mut mirrored, found, counters).await?;
            }
        }
        let mut deletions = Vec::new();
        for row in mirrored.values().flatten() {
            deletions.push(self.mirror.layer.table.send(RowWrite::delete(row.key()).if_version(row.version())).await?);
        }
        counters.deleted += confirm(deletions).await?;
        Ok(())
    }
}
