//! Finding features: in an area, a page at a time.

use fabriq_client::{Row, RowPage};

use crate::{
    Error, Layer, Result,
    earth::{Area, grid},
    feature::Feature,
    filter::Filter,
};

/// Of a page, and of the nearest.
pub const FEATURES_MAX: usize = 10_000;
/// Of the values in a page, which then ends early.
const PAGE_BYTES: usize = 4 << 20;
pub(crate) const SCAN_ROWS: u32 = 4096;
/// A page ends after this many scans, so that a filter that finds little still answers soon.
const SCANS_PER_PAGE: usize = 64;

/// A cell and an id.
pub type Cursor = (u64, String);

pub struct Page {
    pub rows: Vec<Row>,
    pub next: Option<Cursor>,
}

pub(crate) fn bytes<'a>(rows: impl Iterator<Item = &'a Row>) -> usize {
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
}
