//! Mirrors a Cassandra table into a table of features.
//!
//! One rule makes restarts and rival followers harmless: the mirror is read first, then the source, and a write is
//! made only where they differ, on condition that the mirror still has the version that was read. So no follower can
//! repeat or undo another's write. The exception is a feature that one follower creates and deletes again while another
//! is stalled between reading its row and writing it, since an absent feature has no version.

pub mod cassandra;
pub mod claim;
mod columns;
mod outbox;
mod scan;
mod session;

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use fabriq_client::{PendingWrite, Row, RowWrite, WriteOutcome};
use futures_util::{StreamExt, TryStreamExt, stream};
use metrics::{counter, describe_counter, describe_gauge, gauge};
use tokio::sync::Notify;

use self::{cassandra::Cassandra, claim::Claim};
use crate::{
    Layer,
    earth::grid,
    error::excerpt,
    feature::{Content, Draft, Feature},
};

/// The property that holds a feature's partition in the source.
const GRID: &str = "grid";
/// A logged batch is not isolated, so a feature that moves may be nowhere for a moment.
const SEARCH_AGAIN_AFTER: Duration = Duration::from_millis(300);
const READS_AT_ONCE: usize = 64;
const MIRROR_PAGE: u32 = 8192;

const ROWS: &str = "geo_bridge_follow_rows_total";
const BAD_ROWS: &str = "geo_bridge_follow_bad_rows_total";
const WRITES: &str = "geo_bridge_follow_writes_total";
const NOTES: &str = "geo_bridge_follow_outbox_entries_total";
const SCANS: &str = "geo_bridge_follow_scans_total";
const SCAN_SECONDS: &str = "geo_bridge_follow_scan_seconds";

/// A row of the source.
pub struct Sighting {
    id: String,
    grid: String,
    /// When it was last written, in microseconds since 1970.
    time: u64,
    /// With whether it is dirty, or else why the row is bad.
    feature: crate::Result<(Draft, bool)>,
    /// It has neither coordinate, as when they have expired before its other columns. Its feature is then gone.
    is_nowhere: bool,
}

/// Tells whether two versions of a feature are the same.
fn digest(content: Content, is_dirty: bool) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(&content.value(None), is_dirty.into())
}

fn stored_digest(row: &Row) -> u64 {
    Feature::of(row).map_or(0, |feature| digest(feature.content, feature.saved.is_some()))
}

fn grid_of(row: &Row) -> Option<String> {
    #[derive(serde::Deserialize)]
    struct Properties {
        grid: String,
    }
    serde_json::from_str(Feature::of(row)?.content.properties).ok().map(|Properties { grid }| grid)
}

async fn walk(mirror: &Layer, mut visit: impl FnMut(Row)) -> Result<()> {
    let mut from = None;
    loop {
        let page = mirror.table.scan(&[0..=u64::MAX], from, MIRROR_PAGE).await?;
        page.rows.into_iter().for_each(&mut visit);
        from = page.next;
        if from.is_none() {
            return Ok(());
        }
    }
}

/// Leaves out the rows that are older than their feature, as one that a move has left behind is.
fn without_older(mut found: Vec<Sighting>, mirrored: &BTreeMap<String, Option<Row>>) -> Vec<Sighting> {
    let time_of = |id: &String| mirrored.get(id)?.as_ref()?.time();
    found.retain(|sighting| time_of(&sighting.id).is_none_or(|time| sighting.time >= time));
    found
}

#[derive(Default)]
struct Tally {
    rows: u64,
    written: u64,
    deleted: u64,
    bad: u64,
}

impl Tally {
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
    mirror: Claim,
    source: Cassandra,
    /// Cuts short the pause before the next scan.
    scan_soon: Notify,
}

impl Follower {
    pub fn new(mirror: Claim, source: Cassandra) -> Self {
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
    async fn write(&self, (draft, is_dirty): &(Draft, bool), time: u64, version: u64) -> Result<PendingWrite> {
        let value = draft.content().value(is_dirty.then(|| draft.content()));
        let write = RowWrite::put(&draft.id, &value).index(grid::cell(draft.point)).time(time).if_version(version);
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
        tally: &mut Tally,
    ) -> Result<()> {
        found.sort_by(|one, other| (other.time, &other.grid).cmp(&(one.time, &one.grid)));
        let mut writes = Vec::new();
        for sighting in found.iter().filter(|sighting| !sighting.is_nowhere) {
            let Some(row) = mirrored.remove(&sighting.id) else { continue };
            match &sighting.feature {
                Ok((draft, is_dirty))
                    if row.as_ref().map(stored_digest) == Some(digest(draft.content(), *is_dirty)) => {}
                Ok(feature) => {
                    let time = sighting.time.max(row.as_ref().and_then(Row::time).unwrap_or(0));
                    writes.push(self.write(feature, time, row.map_or(0, |row| row.version())).await?);
                }
                Err(why) => tally.note_bad(sighting, why),
            }
        }
        tally.written += confirm(writes).await?;
        Ok(())
    }

    /// Looks everywhere for these features, twice, and deletes those that are nowhere. A feature's own row is gone only
    /// if both looks miss it, so only then does an older one take its place.
    async fn search(&self, mut mirrored: BTreeMap<String, Option<Row>>, tally: &mut Tally) -> Result<()> {
        for (pause, is_last) in [(Duration::ZERO, false), (SEARCH_AGAIN_AFTER, true)] {
            if !mirrored.is_empty() {
                tokio::time::sleep(pause).await;
                let found = self.source.search(&mirrored.keys().map(String::as_str).collect::<Vec<_>>()).await?;
                let found = if is_last { found } else { without_older(found, &mirrored) };
                self.settle(&mut mirrored, found, tally).await?;
            }
        }
        let mut deletions = Vec::new();
        for row in mirrored.values().flatten() {
            deletions.push(self.mirror.layer.table.send(RowWrite::delete(row.key()).if_version(row.version())).await?);
        }
        tally.deleted += confirm(deletions).await?;
        Ok(())
    }
}
