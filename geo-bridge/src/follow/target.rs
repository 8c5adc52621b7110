//! Whose mirror a table is. A follower overwrites its table, so it takes none that holds anything else.
//!
//! The table `TABLE.mirror` has a row under the table's id, which names the source.

use anyhow::{Context, Result, bail, ensure};
use fabriq_client::{Client, RowWrite};
use fabriq_protocol::table::MIRROR_SUFFIX;

use super::{
    cassandra::Cassandra,
    mirrored::{grid_of, walk},
};
use crate::{Layer, OWN_KIND, error::excerpt};

/// Of an unmarked table's features, this many are looked for in the source.
const SAMPLE: usize = 100;

/// A table that is known to be the mirror of the follower's source.
pub struct Target {
    pub layer: Layer,
    table_id: u64,
}

async fn table_id(client: &Client, name: &str) -> Result<Option<u64>> {
    Ok(client.list_tables().await?.iter().find(|table| table.name == name).map(|table| table.id))
}

/// Refuses a table with features that did not come from this source. The mirrors of format 1 are known by this alone.
async fn check_mirrored(layer: &Layer, source: &Cassandra) -> Result<()> {
    let mut foreign = None;
    let mut sample = Vec::new();
    walk(layer, |row| {
        if row.time().is_none() || grid_of(&row).is_none() {
            foreign.get_or_insert_with(|| row.key().to_owned());
        } else if sample.len() < SAMPLE {
            sample.push(row.key().to_owned());
        }
    })
    .await?;
    sample.sort_unstable();
    if foreign.is_none() && !sample.is_empty() {
        let found = source.search(&sample.iter().map(String::as_str).collect::<Vec<_>>()).await?;
        foreign = sample.pop().filter(|_| found.is_empty());
    }
    if let Some(id) = foreign {
        let table = layer.table.name();
        let id = excerpt(id);
        bail!("`{table}` is no mirror, and following would overwrite its features, such as {id}; name a new table");
    }
    Ok(())
}

impl Target {
    /// Makes the table if it is missing, and marks it as the mirror of `source`.
    pub async fn new(client: &Client, table: &str, source: &Cassandra) -> Result<Self> {
        let layer = Layer::create(client, table).await?;
        let marks_name = format!("{table}{MIRROR_SUFFIX}");
        let id = table_id(client, table).await?.context("the table has been deleted")?;
        let key = id.to_string();
        let name = source.name();
        if table_id(client, &marks_name).await?.is_none() || client.table(&marks_name)?.get(&key).await?.is_none() {
            check_mirrored(&layer, source).await?;
        }
        let marks = client.create_table(&marks_name, OWN_KIND).await?;
        marks.write(RowWrite::put(&key, name.as_bytes()).if_version(0)).await?;
        let mark = marks.get(&key).await?.context("the table has been deleted")?;
        let owner = String::from_utf8_lossy(mark.value());
        ensure!(
            owner == name,
            "`{table}` is the mirror of {owner}, and following would overwrite it; name a new table"
        );
        Ok(Self { layer, table_id: id })
    }

    /// Whatever was read of the table before this succeeds was read of the mirror, and of no later table of its name.
    pub async fn check(&self) -> Result<()> {
        let name = self.layer.table.name();
        let is_same = table_id(&self.layer.client, name).await? == Some(self.table_id);
        ensure!(is_same, "the mirror `{name}` has been deleted; start the follower again to make it anew");
        Ok(())
    }
}
