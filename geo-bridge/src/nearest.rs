//! Finding the features that are nearest to a point.
//!
//! One scan around the point mostly does. Otherwise each shard gives its rows from the point outwards, and passes
//! over empty ground with a few seeks.

use std::{
    collections::HashSet,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use fabriq_client::{Row, RowPage};
use fabriq_protocol::grid::Block;

use crate::{
    Error, Layer, Result,
    earth::{Area, DISTANCE_MAX, Point, RADIUS, grid},
    feature::Feature,
    filter::Filter,
    query::{FEATURES_MAX, SCAN_ROWS, bytes},
};

const NEAREST_BYTES_MAX: usize = 16 << 20;
/// The first scan gives up at this many rows, and four more for each feature that is wanted.
const FIRST_ROWS: u32 = 1024;
/// The first page outwards has this many rows, and two more for each feature. Later ones grow, since a filter that few pass
/// needs most rows.
const OUTWARD_ROWS: u32 = 32;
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

/// The nearest features so far, the nearest first.
struct Best<'a> {
    centre: Point,
    count: usize,
    filter: &'a Filter,
    found: Vec<(f64, Row)>,
}

impl Best<'_> {
    fn add(&mut self, rows: Vec<Row>) -> Result<()> {
        self.found.extend(rows.into_iter().filter_map(|row| {
            let content = Feature::of(&row).filter(|feature| self.filter.passes(feature.content.properties))?.content;
            Some((self.centre.distance(content.point), row))
        }));
        self.found.sort_by(|one, other| one.0.total_cmp(&other.0).then_with(|| one.1.key().cmp(other.1.key())));
        // One that moved between two scans is there twice.
        let mut seen = HashSet::new();
        self.found.retain(|(_, row)| seen.len() < self.count && seen.insert(row.key().to_owned()));
        let bytes = bytes(self.found.iter().map(|(_, row)| row));
        Error::check_size("the list of nearest features", bytes, NEAREST_BYTES_MAX, "bytes")
    }

    /// Once there are enough, the distance of the last.
    fn furthest(&self) -> Option<f64> {
        self.found.last().filter(|_| self.found.len() == self.count).map(|(distance, _)| *distance)
    }

    /// The angle within which a nearer one must lie, with a metre for rounding.
    fn within(&self) -> f64 {
        (self.furthest().unwrap_or(DISTANCE_MAX) + 1.0) / RADIUS
    }
}

impl Layer {
    /// The `count` nearest features with their distances in metres, the nearest first.
    pub async fn nearest(&self, centre: Point, count: usize, filter: &Filter) -> Result<Vec<(f64, Row)>> {
        Error::check_size("the number of nearest features", count, FEATURES_MAX, "features")?;
        let mut best = Best { centre, count, filter, found: Vec::new() };
        let radius = self.first_radius.get(count);
        let cells = grid::cover(&Area::circle(centre, radius)?.bounds(0.0));
        let RowPage { rows, next, .. } =
            self.table.scan(&cells, None, (FIRST_ROWS + 4 * count as u32).min(SCAN_ROWS)).await?;
        best.add(rows)?;
        if count > 0 && (next.is_some() || best.furthest().is_none_or(|furthest| furthest > radius)) {
            self.search_outwards(&mut best).await?;
        }
        // A filter's features may be far rarer than the table's.
        if let Some(furthest) = best.furthest().filter(|_| filter.is_empty()) {
            self.first_radius.learn(count, furthest);
        }
        Ok(best.found)
    }

    async fn search_outwards(&self, best: &mut Best<'_>) -> Result<()> {
        let centre = best.centre.canonical().lon_lat();
        let mut from = None;
        let mut max = OUTWARD_ROWS + 2 * best.count as u32;
        loop {
            let RowPage { rows, next, .. } =
                self.table.scan_outwards(centre, best.within(), from, max.min(SCAN_ROWS)).await?;
            best.add(rows)?;
            from = next.filter(|(cell, _)| Block::cell(*cell).least_angle(centre) <= best.within());
            if from.is_none() {
                return Ok(());
            }
            max = max.saturating_mul(32);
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
