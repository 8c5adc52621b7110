//! Finding the features that are nearest to a point.

use std::{
    collections::HashSet,
    ops::RangeInclusive,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use fabriq_client::{Row, RowPage};

use crate::{
    Error, Layer, Result,
    earth::{Area, DISTANCE_MAX, Point, grid},
    feature::Feature,
    filter::Filter,
    query::{Cursor, FEATURES_MAX, SCAN_ROWS, bytes},
};

const NEAREST_BYTES_MAX: usize = 16 << 20;
/// A scan that is mostly to learn whether a block is crowded.
const PROBE_ROWS: u32 = 128;
/// Scans double in length after each this many, since a filter that few pass needs most rows anyway.
const SCANS_PER_DOUBLING: u32 = 32;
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
}

/// Blocks of cells that are still to be read, each from a cursor on.
struct Blocks {
    centre: Point,
    /// With their least distances.
    unread: Vec<(f64, RangeInclusive<u64>, Cursor)>,
}

impl Blocks {
    fn add(&mut self, blocks: impl IntoIterator<Item = RangeInclusive<u64>>, from: &Cursor) {
        let blocks = blocks.into_iter().filter(|block| *block.end() >= from.0);
        self.unread.extend(blocks.map(|block| (grid::least_distance(self.centre, &block), block, from.clone())));
        self.unread.sort_by(|one, other| other.0.total_cmp(&one.0));
    }

    fn nearest_within(&mut self, metres: f64) -> Option<(RangeInclusive<u64>, Cursor)> {
        self.unread.pop_if(|(distance, ..)| *distance <= metres).map(|(_, block, from)| (block, from))
    }
}

impl Layer {
    /// The `count` nearest features with their distances in metres, the nearest first.
    pub async fn nearest(&self, centre: Point, count: usize, filter: &Filter) -> Result<Vec<(f64, Row)>> {
        Error::check_size("the number of nearest features", count, FEATURES_MAX, "features")?;
        let mut radius = self.first_radius.get(count);
        loop {
            let mut best = Best { centre, count, filter, found: Vec::new() };
            self.search(&mut best, radius).await?;
            let furthest = best.furthest();
            if count == 0 || radius >= DISTANCE_MAX || furthest.is_some_and(|furthest| furthest <= radius) {
                // A filter's features may be far rarer than the table's.
                if let Some(furthest) = furthest.filter(|_| filter.is_empty()) {
                    self.first_radius.learn(count, furthest);
                }
                return Ok(best.found);
            }
            // The cells reach past the circle, so what they hold says how far the next one must go.
            radius = furthest.unwrap_or(radius * 4.0);
        }
    }

    /// Reads the cells around a circle. Where they are crowded it takes the nearest first, and no more than can count.
    async fn search(&self, best: &mut Best<'_>, radius: f64) -> Result<()> {
        let cells = grid::cover(&Area::circle(best.centre, radius)?.bounds(0.0));
        let RowPage { rows, next, .. } = self.table.scan(&cells, None, SCAN_ROWS).await?;
        best.add(rows)?;
        let mut blocks = Blocks { centre: best.centre, unread: Vec::new() };
        next.inspect(|next| blocks.add(cells, next));
        let mut scans = 0;
        while let Some((block, from)) = blocks.nearest_within(best.furthest().unwrap_or(radius).min(radius)) {
            let length = (PROBE_ROWS << (scans / SCANS_PER_DOUBLING).min(5)).max(best.count as u32).min(SCAN_ROWS);
            let RowPage { rows, next, .. } = self.table.scan(std::slice::from_ref(&block), Some(from), length).await?;
            best.add(rows)?;
            match next {
                Some(next) if block.start() == block.end() => blocks.add([block], &next),
                Some(next) => blocks.add(grid::quarters(&block), &next),
                None => {}
            }
            scans += 1;
        }
        Ok(())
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
