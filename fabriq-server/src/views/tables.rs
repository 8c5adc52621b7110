//! Tables, rows, changes and watches.

use fabriq_client::{Cause, RowChange};
use fabriq_protocol::table::{TableEntry, WatchEntry};
use fabriq_support::openapi::absent_unless_given;
use schemars::JsonSchema;
use serde::Serialize;

use super::exact_body;
use crate::values::{Name, Timestamp, Wide};

#[derive(Serialize, JsonSchema)]
pub struct Table {
    name: Name,
    kind: String,
    /// Tells it from an earlier table of this name.
    id: u32,
    /// Rises whenever a watch begins or ends.
    watch_version: u64,
}

pub fn table(TableEntry { id, name, kind, watch_version, .. }: TableEntry) -> Table {
    Table { name: Name(name), kind, id, watch_version }
}

#[derive(Serialize, JsonSchema)]
#[schemars(transform = absent_unless_given)]
pub struct Row {
    key: String,
    value: String,
    /// The exact bytes, if they are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    value_base64: Option<String>,
    /// Rises with each write of the key, though not by one.
    version: u64,
    /// The version of the table's watches when it was last written or backfilled.
    stamp: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<Wide>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<Wide>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at: Option<Timestamp>,
}

pub fn row(row: fabriq_client::Row) -> Row {
    Row {
        key: row.key().to_owned(),
        value: String::from_utf8_lossy(row.value()).into_owned(),
        value_base64: exact_body(row.value()),
        version: row.version(),
        stamp: row.stamp(),
        index: row.index().map(Wide),
        time: row.time().map(Wide),
        expires_at: row.expires_at().map(Timestamp::from),
    }
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "RowChange")]
pub struct Change {
    #[schemars(extend("enum" = ["written", "deleted", "expired", "restamped"]))]
    cause: &'static str,
    version: u64,
    stamp: u64,
    old: Option<Row>,
    new: Option<Row>,
}

pub fn change(RowChange { cause, version, stamp, old, new, .. }: RowChange) -> Change {
    let cause = match cause {
        Cause::Written => "written",
        Cause::Deleted => "deleted",
        Cause::Expired => "expired",
        _ => "restamped",
    };
    Change { cause, version, stamp, old: old.map(row), new: new.map(row) }
}

/// It covers the changes whose stamp is at least `added` and below `ended`.
#[derive(Serialize, JsonSchema)]
#[schemars(transform = absent_unless_given)]
pub struct Watch {
    id: u64,
    name: String,
    target: String,
    definition: String,
    /// The exact bytes, if they are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    definition_base64: Option<String>,
    added: u64,
    ended: Option<u64>,
    changed: u64,
    note: String,
}

pub fn watch(WatchEntry { id, watch, added, ended, changed, note }: WatchEntry) -> Watch {
    Watch {
        id,
        name: watch.name,
        target: watch.target,
        definition: String::from_utf8_lossy(&watch.definition).into_owned(),
        definition_base64: exact_body(&watch.definition),
        added,
        ended: (ended > 0).then_some(ended),
        changed,
        note,
    }
}
