//! The stays of features in watches that have a dwell or a silence. They are kept in a table beside the features.
//!
//! A row is JSON: `[place, before, after]`, with the place of the last change that altered them in the order of its shard.
//! So a change that is matched again finds what it found the first time.

use std::{collections::HashMap, sync::Mutex};

use fabriq_client::{Delivery, Row, RowChange, RowWrite, Table};
use fabriq_protocol::{limits, page::MessageId, table::STAYS_SUFFIX};

use crate::{Layer, Result, lock, matcher::Stay};

const HINTS_MAX: usize = 1 << 20;

pub(super) struct Stays {
    table: Table,
    id: String,
    place: u64,
}

impl Stays {
    pub fn new(layer: &Layer, change: &Delivery) -> Result<Self> {
        let MessageId { entry, offset, .. } = change.id().to_string().parse().expect("an id reads as it shows");
        Ok(Self {
            table: layer.client.table(&layer.name_with(STAYS_SUFFIX))?,
            id: change.key().unwrap_or_default().to_owned(),
            place: entry * u64::from(limits::BATCH_MESSAGES_MAX) + u64::from(offset),
        })
    }

    pub async fn before(&self) -> Result<Vec<Stay>> {
        let read = |row: Row| serde_json::from_slice::<(u64, Vec<Stay>, Vec<Stay>)>(row.value()).ok();
        let (place, before, after) = self.table.get(&self.id).await?.and_then(read).unwrap_or_default();
        Ok(if place == self.place { before } else { after })
    }

    /// The place is the row's time, so a bridge that has lost its lease cannot undo a later change.
    pub async fn keep(&self, before: &[Stay], after: &[Stay]) -> Result<()> {
        let value = serde_json::json!([self.place, before, after]).to_string();
        Ok(self.table.write(RowWrite::put(&self.id, value.as_bytes()).time(self.place)).await.map(drop)?)
    }

    /// For after the ack of a change that ends every stay.
    pub async fn clear(&self) -> Result<()> {
        Ok(self.table.write(RowWrite::delete(&self.id).time(self.place)).await.map(drop)?)
    }
}

/// Spares most reports a read of their stays. By feature, the version and stamp that this bridge has last matched, and the time of its
/// own before which it cannot dwell.
#[derive(Default)]
pub(super) struct Hints(Mutex<HashMap<String, (Mark, u64)>>);

type Mark = Option<(u64, u64)>;

fn mark(row: &Option<Row>) -> Mark {
    row.as_ref().map(|row| (row.version(), row.stamp()))
}

impl Hints {
    pub fn note(&self, id: &str, change: &RowChange, next_dwell: Option<u64>) {
        let mut hints = lock(&self.0);
        if hints.len() >= HINTS_MAX {
            hints.clear();
        }
        hints.insert(id.to_owned(), (mark(&change.new), next_dwell.unwrap_or(u64::MAX)));
    }

    /// Whether this report is known to make its feature dwell nowhere.
    pub fn rules_out_dwell(&self, id: &str, change: &RowChange) -> bool {
        let mut hints = lock(&self.0);
        let Some((last, next_dwell)) = hints.get_mut(id) else { return false };
        let follows = mark(&change.old) == *last;
        let is_ruled_out = follows && change.new.as_ref().and_then(Row::time) < Some(*next_dwell);
        if is_ruled_out {
            *last = mark(&change.new);
        }
        is_ruled_out
    }
}
