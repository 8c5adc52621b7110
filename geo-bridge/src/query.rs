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
const FIRST_RADIUS_MIN: f64 = 120.0;
const FIRST_RADIUS_MAX: f64 = 2000.0;

/// Where the next search for the nearest begins: at twice what the earlier ones needed, so that one scan mostly does.
#[derive(Debug, Default)]
pub(crate) struct FirstRadius {
    /// For one feature. It grows with the root of their number.
    unit_metres: AtomicU32,
}

impl FirstRadius {
    fn get(&self, count: usize) -> f64 {
        (f64::from(self.unit_metres.load(Relaxed)) * (count as f64).sqrt()).clamp(FIRST_RADIUS_MIN, FIRST_RADIUS_MAX)
    }

    /// It falls at once, and rises by half at most.
    fn learn(&self, count: usize, needed_metres: f64) {
        let radius = (2.0 * needed_metres).min(1.5 * self.get(count));
        self.unit_metres.store((radius / (count as f64).sqrt()) as u32, Relaxed);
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
        let mut radius = self.first_radius.get(count);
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
                // A filter's features may be far rarer than the table's.
                if let Some(furthest) = furthest.filter(|_| filter.is_empty()) {
                    self.first_radius.learn(count, furthest);
                }
                return Ok(best);
            }
            radius = furthest.unwrap_or(radius * 4.0);
        }
    }
}

#[test]
fn the_first_radius_follows_the_density_and_not_the_count() {
    let first = FirstRadius::default();
    assert_eq!(first.get(100), FIRST_RADIUS_MIN);
    (0..20).for_each(|_| first.learn(100, 500.0));
    assert_eq!([first.get(100), first.get(4), first.get(10_000)], [1000.0, 200.0, FIRST_RADIUS_MAX]);
    first.learn(4, 50_000.0);
    assert_eq!(first.get(4), 300.0);
    first.learn(4, 70.0);
    assert_eq!(first.get(4), 140.0);
}
