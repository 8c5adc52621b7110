//! Finding the features that are nearest to a point.
//!
//! One scan around the point mostly does. Otherwise the search goes down from the whole earth, the nearest blocks of cells
//! first. It counts their rows to pass over the empty ones, and reads only those that are small. So it takes about as many
//! rounds wherever the point is.

use std::{
    collections::HashSet,
    ops::RangeInclusive,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use fabriq_client::{Row, RowPage};
use fabriq_protocol::limits::RANGES_MAX;

use crate::{
    Error, Layer, Result,
    earth::{Area, Point, grid},
    feature::Feature,
    filter::Filter,
    query::{FEATURES_MAX, SCAN_ROWS, bytes},
};

const NEAREST_BYTES_MAX: usize = 16 << 20;
/// The first scan gives up at this many rows, and four more for each feature that is wanted.
const FIRST_ROWS: u32 = 1024;
/// A block with this many rows is split, and not read.
const CROWDED: u32 = 48;
/// One round reads blocks with about this many rows. That doubles each time, since a filter that few pass needs most rows.
const ROUND_ROWS: u32 = 128;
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

/// Blocks of cells that have rows and are still to be read, the nearest last.
struct Blocks {
    centre: Point,
    unread: Vec<Block>,
}

struct Block {
    cells: RangeInclusive<u64>,
    least_distance: f64,
    rows: u32,
}

impl Block {
    fn is_to_be_split(&self) -> bool {
        self.rows >= CROWDED && self.cells.start() != self.cells.end()
    }
}

impl Blocks {
    fn add(&mut self, blocks: Vec<RangeInclusive<u64>>, counts: Vec<u32>) {
        let block = |(cells, rows)| Block { least_distance: grid::least_distance(self.centre, &cells), cells, rows };
        self.unread.extend(blocks.into_iter().zip(counts).filter(|(_, rows)| *rows > 0).map(block));
        self.unread.sort_by(|one, other| other.least_distance.total_cmp(&one.least_distance));
    }

    /// Takes the nearest few that are to be split, and returns their parts that may have something within `metres`.
    fn split(&mut self, metres: f64) -> Vec<RangeInclusive<u64>> {
        let mut parts = Vec::new();
        while parts.len() + 16 <= RANGES_MAX
            && let Some(block) = self.unread.pop_if(|block| block.is_to_be_split() && block.least_distance <= metres)
        {
            for quarter in grid::quarters(&block.cells) {
                let before = parts.len();
                parts.extend(grid::quarters(&quarter));
                parts.extend((parts.len() == before).then_some(quarter));
            }
        }
        parts
    }

    /// Takes the nearest that are small, with about this many rows between them.
    fn take_small(&mut self, metres: f64, mut rows: u32) -> Vec<RangeInclusive<u64>> {
        let mut taken = Vec::new();
        for at in (0..self.unread.len()).rev() {
            if rows == 0 || taken.len() == RANGES_MAX || self.unread[at].least_distance > metres {
                break;
            }
            if !self.unread[at].is_to_be_split() {
                rows = rows.saturating_sub(self.unread[at].rows);
                taken.push(self.unread.remove(at).cells);
            }
        }
        taken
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
            self.descend(&mut best).await?;
        }
        // A filter's features may be far rarer than the table's.
        if let Some(furthest) = best.furthest().filter(|_| filter.is_empty()) {
            self.first_radius.learn(count, furthest);
        }
        Ok(best.found)
    }

    async fn descend(&self, best: &mut Best<'_>) -> Result<()> {
        let mut blocks = Blocks { centre: best.centre, unread: Vec::new() };
        let mut parts = grid::cover(&Area::circle(best.centre, best.furthest().unwrap_or(f64::MAX))?.bounds(0.0));
        let mut round_rows = ROUND_ROWS.max(best.count as u32);
        loop {
            if parts.is_empty() {
                let small = blocks.take_small(best.furthest().unwrap_or(f64::MAX), round_rows);
                if small.is_empty() {
                    return Ok(());
                }
                self.read_all(&small, best).await?;
                round_rows = round_rows.saturating_mul(2);
            } else {
                let counts = self.table.count_ranges(&parts, CROWDED).await?;
                blocks.add(parts, counts);
            }
            parts = blocks.split(best.furthest().unwrap_or(f64::MAX));
        }
    }

    async fn read_all(&self, cells: &[RangeInclusive<u64>], best: &mut Best<'_>) -> Result<()> {
        let mut from = None;
        loop {
            let RowPage { rows, next, .. } = self.table.scan(cells, from, SCAN_ROWS).await?;
            best.add(rows)?;
            from = next;
            if from.is_none() {
                return Ok(());
            }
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
