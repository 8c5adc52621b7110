//! Which watches still count a feature as inside while it is in their margin. That depends on its past, so it is kept
//! in a table beside the features, with a row only while the feature lingers.
//!
//! A row is JSON: `[[generation, [watch id]], ...]`, for both sides of the latest change. So a change that is matched
//! again finds what it found the first time.

use fabriq_client::{Row, RowChange, RowWrite, Table};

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
        let table = layer.client.table(&layer.margins_name())?;
        Ok(Self { table, id, old: generation(&change.old), new: generation(&change.new) })
    }

    pub async fn before(&self) -> Result<Vec<u64>> {
        loop {
            let row = self.table.get(self.id).await?;
            let sides = row.as_ref().and_then(|row| serde_json::from_slice::<Vec<(u64, Vec<u64>)>>(row.value()).ok());
            if let Some((_, watches)) = sides.into_iter().flatten().find(|(generation, _)| *generation == self.old) {
                return Ok(watches);
            }
            // A read may be behind, and a condition is not. This one can never hold, so it only reports the version.
            let current = self.table.write(RowWrite::delete(self.id).if_version(u64::MAX)).await?;
            if current == fabriq_client::WriteOutcome::Conflict(row.map_or(0, |row| row.version())) {
                return Ok(Vec::new());
            }
        }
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
