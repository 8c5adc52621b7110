//! The grid: a quadkey over plain longitude and latitude, so that it covers the poles. A feature's cell is its index
//! key, so this is part of the stored format.

use std::{collections::BTreeSet, ops::RangeInclusive};

use fabriq_protocol::grid::LEVELS;

use super::{Point, Rect};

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
