//! A table's watches: standing interests in its changes, which the cluster keeps and a consumer of the changes reads.

use std::ops::RangeInclusive;

use fabriq_protocol::table::{EndWatches, NewWatch, WatchEntry};

use crate::{Error, Table, table::ends};

/// A watch to add.
#[derive(Debug, Clone)]
pub struct Watch(NewWatch);

impl Watch {
    /// The cluster keeps `definition` and does not look into it. When the watch begins and when it ends, each row whose
    /// index key is in one of up to 64 `ranges` is [backfilled](crate::Cause::Restamped), unless a write comes first.
    pub fn new(name: impl Into<String>, definition: impl Into<Vec<u8>>, ranges: &[RangeInclusive<u64>]) -> Self {
        Self(NewWatch { name: name.into(), target: String::new(), definition: definition.into(), ranges: ends(ranges) })
    }

    /// Names the queue or topic that is to get its notifications. Only a key that may push there can add the watch,
    /// so whoever serves watches for others should push nowhere else.
    #[must_use]
    pub fn target(self, target: impl Into<String>) -> Self {
        Self(NewWatch { target: target.into(), ..self.0 })
    }
}

/// A watch as its table holds it. It covers the rows and changes whose stamp is at least `added` and below `ended`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct WatchInfo {
    /// Never used again, and higher for a later watch.
    pub id: u64,
    /// No two live watches of a table have the same.
    pub name: String,
    /// Its [target](Watch::target), or nothing.
    pub target: String,
    /// As it was added.
    pub definition: Vec<u8>,
    /// The version of the table's watches that added it.
    pub added: u64,
    /// The version that ended it.
    pub ended: Option<u64>,
    /// The version that last changed it.
    pub changed: u64,
    /// What [`Table::end_watches`] said, or nothing.
    pub note: String,
}

/// What [`Table::watches`] found.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct WatchList {
    /// The table's [id](crate::TableInfo::id), which tells it from an earlier one with its name.
    pub table_id: u64,
    /// The version of the table's watches that this brings its reader to.
    pub version: u64,
    /// If so, these are all the watches, and any other that the reader knows is gone.
    pub is_complete: bool,
    /// By id. Ended ones are among them until they are forgotten.
    pub watches: Vec<WatchInfo>,
}

fn info(WatchEntry { id, watch, added, ended, changed, note }: WatchEntry) -> WatchInfo {
    let NewWatch { name, target, definition, .. } = watch;
    WatchInfo { id, name, target, definition, added, ended: (ended > 0).then_some(ended), changed, note }
}

impl Table {
    /// Adds watches. Every write that begins after this returns has a stamp that they cover.
    ///
    /// One that is already live with the same definition is left as it is, so a call that failed can be repeated. With
    /// another definition it is a conflict. Many are added in several steps.
    pub async fn add_watches(&self, watches: impl IntoIterator<Item = Watch>) -> Result<(), Error> {
        let watches = watches.into_iter().map(|Watch(watch)| watch).collect();
        Ok(self.client.caller.put_watches(self.name(), watches, false).await?)
    }

    /// For geo-bridge: the same, but a live watch with another definition ends at the version that adds its successor.
    #[doc(hidden)]
    pub async fn replace_watches(&self, watches: impl IntoIterator<Item = Watch>) -> Result<(), Error> {
        let watches = watches.into_iter().map(|Watch(watch)| watch).collect();
        Ok(self.client.caller.put_watches(self.name(), watches, true).await?)
    }

    /// The live watch of this name.
    pub async fn find_watch(&self, name: &str) -> Result<Option<WatchInfo>, Error> {
        Ok(self.client.caller.find_watches(self.name(), vec![name.to_owned()]).await?.pop().map(info))
    }

    /// Ends the live watch of this name.
    pub async fn remove_watch(&self, name: &str) -> Result<(), Error> {
        let table = self.name().to_owned();
        let name = Some(name.to_owned());
        self.client.change(EndWatches { table, name, ids: Vec::new(), note: String::new() }).await
    }

    /// Ends those of these watches that are live, and gives a note of up to 128 bytes to those that have none.
    pub async fn end_watches(&self, ids: &[u64], note: &str) -> Result<(), Error> {
        Ok(self.client.caller.end_watches(self.name(), ids, note).await?)
    }

    /// For geo-bridge: ends a watch, unless the table has one with this target, even an ended one.
    #[doc(hidden)]
    pub async fn end_unless_shared(&self, id: u64, target: &str) -> Result<(), Error> {
        let end =
            fabriq_protocol::table::EndUnlessShared { table: self.name().to_owned(), id, target: target.to_owned() };
        self.client.change(end).await
    }

    /// Drops ended watches. That is safe once the table's [settled version](crate::TableStats::settled_version) has
    /// reached their last change. When the last is dropped, the table's writes make no more messages.
    pub async fn forget_watches(&self, ids: &[u64]) -> Result<(), Error> {
        Ok(self.client.caller.forget_watches(self.name(), ids).await?)
    }

    /// The watches that have changed after the version `since`. With 0, or where some of that has been forgotten, all.
    pub async fn watches(&self, since: u64) -> Result<WatchList, Error> {
        let fabriq_calls::WatchList { table, is_complete, watches } =
            self.client.caller.watches(self.name(), since).await?;
        let watches = watches.into_iter().map(info).collect();
        Ok(WatchList { table_id: table.id.into(), version: table.watch_version, is_complete, watches })
    }
}
