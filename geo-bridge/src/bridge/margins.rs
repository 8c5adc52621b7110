//! Which watches still count a feature as inside while it is in their margin. That depends on its past, so it is kept
//! in a table beside the features, with a row only while the feature lingers.
//!
//! A row is JSON: `[[generation, [watch id]], ...]`, for both sides of the latest change. So a change that is matched
//! again finds what it found the first time.

use fabriq_client::{Row, RowChange, RowWrite, Table};
use fabriq_protocol::table::MARGINS_SUFFIX;

use crate::{Layer, Result};

pub(super) struct Margins<'a> {
    table: Table,
    id: &'a str,
    old: u64,
    new: u64,
}

/// Rises with each change of a row, since one of the two does and neither falls.
fn generation(row: &Option<Row>) -> u64 {
    row.as_ref().map_or(0, |row| row.version() + row.stamp())
}

impl<'a> Margins<'a> {
    pub fn new(layer: &Layer, id: &'a str, change: &RowChange) -> Result<Self> {
        let table = layer.client.table(&layer.name_with(MARGINS_SUFFIX))?;
        Ok(Self { table, id, old: generation(&change.old), new: generation(&change.new) })
    }

    pub async fn before(&self) -> Result<Vec<u64>> {
        let find = |row: Option<Row>| {
            let sides: Vec<(u64, Vec<u64>)> = serde_json::from_slice(row?.value()).ok()?;
            sides.into_iter().find(|(generation, _)| *generation == self.old).map(|(_, watches)| watches)
        };
        Ok(find(self.table.get(self.id).await?).unwrap_or_default())
    }

    /// The generation is the row's time, so a bridge that has lost its lease cannot undo a later change.
    pub async fn keep(&self, before: &[u64], after: &[u64]) -> Result<()> {
        let value = serde_json::json!([[self.old, before], [self.new, after]]).to_string();
        Ok(self.table.write(RowWrite::put(self.id, value.as_bytes()).time(self.new)).await.map(drop)?)
    }

    /// For after the ack of a change that leaves every margin.
    pub async fn clear(&self) -> Result<()> {
        Ok(self.table.write(RowWrite::delete(self.id).time(self.old)).await.map(drop)?)
    }
}
