//! Finding features: in an area, a page at a time, or the nearest to a point.

use std::{
    collections::HashSet,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use fabriq_client::{Row, RowPage};

use crate::{
    Error, Layer, Result,
    earth::{Area, DISTANCE_MAX, Point, grid},
    feature::Feature,
    filter::Filter,
};

/// Of a page, and of the nearest.
pub const FEATURES_MAX: usize = 10_000;
/// Of the values in a page, which then ends early, and of the nearest, which are then refused.
const PAGE_BYTES: usize = 4 << 20;
const NEAREST_BYTES_MAX: usize = 16 << 20;
const SCAN_ROWS: u32 = 4096;
/// A page ends after this many scans, so that a filter that finds little still answers soon.
const SCANS_PER_PAGE: usize = 64;
/// In metres. A search that begins too wide reads far more than one that has to be repeated.
const FIRST_RADIUS_MIN: u32 = 120;
const FIRST_RADIUS_MAX: u32 = 2000;

/// Where the next search for the nearest begins: at twice what the earlier ones needed, so that one scan mostly does.
#[derive(Debug, Default)]
pub(crate) struct FirstRadius(AtomicU32);

impl FirstRadius {
    fn get(&self) -> u32 {
        self.0.load(Relaxed).clamp(FIRST_RADIUS_MIN, FIRST_RADIUS_MAX)
    }

    /// It falls at once, and rises by half at most.
    fn learn(&self, needed_metres: f64) {
        self.0.store(((2.0 * needed_metres) as u32).min(self.get() * 3 / 2), Relaxed);
    }
}

/// A cell and an id.
pub type Cursor = (u64, String);

pub struct Page {
    pub rows: Vec<Row>,
    pub next: Option<Cursor>,
}

fn bytes<'a>(rows: impl Iterator<Item = &'a Row>) -> usize {
    rows.map(|row| row.value().len()).sum()
}

impl Layer {
    /// Up to `limit` features, by cell and id. Only a page without `next` is the last.
    pub async fn query(&self, area: &Area, filter: &Filter, mut from: Option<Cursor>, limit: usize) -> Result<Page> {
        Error::check_size("the page", limit, FEATURES_MAX, "features")?;
        let ranges = grid::cover(&area.bounds(0.0));
        let limit = limit.max(1);
        let mut found = Vec::new();
        let is_wanted = |row: &Row| {
            Feature::of(row).is_some_and(|Feature { content, .. }| {
                area.contains(content.point) && filter.passes(content.properties)
            })
        };
        for _ in 0..SCANS_PER_PAGE {
            let RowPage { rows, next, .. } = self.table.scan(&ranges, from, SCAN_ROWS).await?;
            found.extend(rows.into_iter().filter(is_wanted));
            from = found.get(limit).map(|row| (row.index().unwrap_or(0), row.key().to_owned())).or(next);
            if from.is_none() || found.len() >= limit || bytes(found.iter()) >= PAGE_BYTES {
                break;
            }
        }
        found.truncate(limit);
        Ok(Page { rows: found, next: from })
    }

    /// The `count` nearest features with their distances in metres, the nearest first.
    pub async fn nearest(&self, centre: Point, count: usize, filter: &Filter) -> Result<Vec<(f64, Row)>> {
        Error::check_size("the number of nearest features", count, FEATURES_MAX, "features")?;
        let mut radius = f64::from(self.first_radius.get());
        loop {
            let ranges = grid::cover(&Area::circle(centre, radius)?.bounds(0.0));
            let mut from = None;
            let mut best = Vec::new();
            loop {
                let RowPage { rows, next, .. } = self.table.scan(&ranges, from, SCAN_ROWS).await?;
                best.extend(rows.into_iter().filter_map(|row| {
                    let content =
                        Feature::of(&row).filter(|feature| filter.passes(feature.content.properties))?.content;
                    Some((centre.distance(content.point), row))
                }));
                best.sort_by(|one, other| one.0.total_cmp(&other.0).then_with(|| one.1.key().cmp(other.1.key())));
                // One that moved between two pages is there twice.
                let mut seen = HashSet::new();
                best.retain(|(_, row)| seen.len() < count && seen.insert(row.key().to_owned()));
                Error::check_size(
                    "the list of nearest features",
                    bytes(best.iter().map(|(_, row)| row)),
                    NEAREST_BYTES_MAX,
                    "bytes",
                )?;
                from = next;
                if from.is_none() {
                    break;
                }
            }
            // The cells reach past the circle, so what they hold says how far the next one must go.
            let furthest = best.last().filter(|_| best.len() == count).map(|(distance, _)| *distance);
            if count == 0 || radius >= DISTANCE_MAX || furthest.is_some_and(|furthest| furthest <= radius) {
                self.first_radius.learn(furthest.unwrap_or(0.0));
                return Ok(best);
            }
            radius = furthest.unwrap_or(radius * 4.0);
        }
    }
}
