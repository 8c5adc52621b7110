//! What the mirror holds of features.

use anyhow::Result;
use fabriq_client::Row;

use crate::{
    Layer,
    feature::{Content, Feature},
};

const MIRROR_PAGE: u32 = 8192;

/// Tells whether two versions of a feature are the same.
pub(super) fn digest(content: Content, is_dirty: bool) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(&content.value(None), is_dirty.into())
}

pub(super) fn stored_digest(row: &Row) -> u64 {
    Feature::of(row).map_or(0, |feature| digest(feature.content, feature.saved.is_some()))
}

pub(super) fn grid_of(row: &Row) -> Option<String> {
    #[derive(serde::Deserialize)]
    struct Properties {
        grid: String,
    }
    serde_json::from_str(Feature::of(row)?.content.properties).ok().map(|Properties { grid }| grid)
}

pub(super) async fn walk(mirror: &Layer, mut visit: impl FnMut(Row)) -> Result<()> {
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
