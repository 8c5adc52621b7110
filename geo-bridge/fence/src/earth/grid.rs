//! The grid: a quadkey over plain longitude and latitude, so that it covers the poles. A feature's cell is its index
//! key, so this is part of the stored format.

use std::{collections::BTreeSet, ops::RangeInclusive};

use super::{Point, Rect};

/// A cell is 305 by 153 metres at the equator.
const LEVELS: u32 = 17;
/// More cells follow an area more closely, and each may cost every shard a seek.
const COVER_CELLS_MAX: u64 = 24;

fn column_and_row(lon: f64, lat: f64) -> (u64, u64) {
    let step = |share: f64| ((share * f64::from(1u32 << LEVELS)) as u64).min((1 << LEVELS) - 1);
    (step((lon + 180.0) / 360.0), step((90.0 - lat) / 180.0))
}

fn interleave(column: u64, row: u64) -> u64 {
    (0..LEVELS).map(|bit| (column >> bit & 1) << (2 * bit) | (row >> bit & 1) << (2 * bit + 1)).sum()
}

pub fn cell(point: Point) -> u64 {
    let Point { lon, lat } = point.canonical();
    let (column, row) = column_and_row(lon, lat);
    interleave(column, row)
}

/// A digit for each level: 0 is the north-west quarter, 1 north-east, 2 south-west and 3 south-east.
pub fn quadkey(cell: u64) -> String {
    (0..LEVELS).rev().map(|level| char::from(b'0' + (cell >> (2 * level) & 3) as u8)).collect()
}

/// The four quarters of a range that [`cover`] or this has given. A single cell has none.
pub fn quarters(block: &RangeInclusive<u64>) -> impl Iterator<Item = RangeInclusive<u64>> + use<> {
    let first = *block.start();
    let size = (block.end() - first + 1) / 4;
    (0..4).filter(move |_| size > 0).map(move |quarter| first + quarter * size..=first + (quarter + 1) * size - 1)
}

/// No point in such a range is nearer than this many metres.
pub fn least_distance(from: Point, block: &RangeInclusive<u64>) -> f64 {
    let share = |cell: u64, axis: u32, beyond: u64| {
        let steps: u64 = (0..LEVELS).map(|bit| (cell >> (2 * bit + axis) & 1) << bit).sum();
        (steps + beyond) as f64 / f64::from(1u32 << LEVELS)
    };
    let corners = [(*block.start(), 0), (*block.end(), 1)];
    let [west, east] = corners.map(|(cell, beyond)| share(cell, 0, beyond) * 360.0 - 180.0);
    let [north, south] = corners.map(|(cell, beyond)| 90.0 - share(cell, 1, beyond) * 180.0);
    Rect { west, south, east, north }.distance(from)
}

/// A few ranges of cells that hold these boxes.
pub fn cover(rects: &[Rect]) -> Vec<RangeInclusive<u64>> {
    let spans = |shift: u32| {
        rects.iter().map(move |rect| {
            let first = column_and_row(rect.west, rect.north);
            let last = column_and_row(rect.east, rect.south);
            (first.0 >> shift..(last.0 >> shift) + 1, first.1 >> shift..(last.1 >> shift) + 1)
        })
    };
    let blocks = |shift: u32| {
        let mut blocks = BTreeSet::new();
        for (columns, rows) in spans(shift) {
            ((columns.end - columns.start) * (rows.end - rows.start) <= COVER_CELLS_MAX).then_some(())?;
            blocks.extend(columns.flat_map(|column| rows.clone().map(move |row| interleave(column, row))));
            (blocks.len() as u64 <= COVER_CELLS_MAX).then_some(())?;
        }
        Some(blocks.into_iter().map(|block| block << (2 * shift)..=((block + 1) << (2 * shift)) - 1).collect())
    };
    (0..=LEVELS).find_map(blocks).expect("the whole earth is one block")
}
