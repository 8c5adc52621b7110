//! Tables: making, writing and reading them.

use std::{
    fmt,
    ops::RangeInclusive,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, SystemTime},
};

use fabriq_calls::Queued;
use fabriq_protocol::{
    batch::MessageRef,
    request::SetQueue,
    settings::{Setting, Settings},
    table::{self, CreateTable, DeleteTable, ReadHistory},
};

use crate::{Client, Error, PastRow, Row, RowWrite, WriteOutcome, micros, micros_of};

/// A table, as [`Client::list_tables`] gives it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TableInfo {
    /// Its name.
    pub name: String,
    /// What its maker said that it holds.
    pub kind: String,
    /// Tells it from an earlier table of this name.
    pub id: u64,
    /// Rises whenever a watch begins or ends.
    pub watch_version: u64,
}

/// What a table holds. Each shard answers for its own moment.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TableStats {
    /// How many rows.
    pub rows: u64,
    /// The rows are backfilled for every change to the watches up to this version, and all changes from before then
    /// are acked. It may read 0 while a later backfill is being consumed.
    pub settled_version: u64,
}

/// A stretch of a table's index.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RowPage {
    /// By index key, then by key. There may be none even though the scan goes on.
    pub rows: Vec<Row>,
    /// The index key and key from which the scan goes on, or `None` at its end.
    pub next: Option<(u64, String)>,
}

/// A stretch of one row's past.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct HistoryPage {
    /// The oldest first. There may be none even though it goes on.
    pub changes: Vec<PastRow>,
    /// The time and version from which it goes on, or `None` at its end.
    pub next: Option<(SystemTime, u64)>,
}

impl Client {
    /// Makes a table, unless it exists with this `kind`, which tells consumers of changes whose table it is.
    pub async fn create_table(&self, name: &str, kind: &str) -> Result<Table, Error> {
        let table = self.table(name)?;
        self.change(CreateTable { name: name.to_owned(), kind: kind.to_owned() }).await.map(|()| table)
    }

    /// Deletes a table with its rows, its watches and its change queue.
    pub async fn delete_table(&self, name: &str) -> Result<(), Error> {
        self.change(DeleteTable { name: self.table(name)?.name().to_owned() }).await
    }

    /// All tables, the oldest first.
    pub async fn list_tables(&self) -> Result<Vec<TableInfo>, Error> {
        let tables = self.caller.list_tables().await?;
        let info = |table: table::TableEntry| TableInfo {
            name: table.name,
            kind: table.kind,
            id: table.id.into(),
            watch_version: table.watch_version,
        };
        Ok(tables.into_iter().map(info).collect())
    }

    /// A handle on a table. This checks only the name, and asks the cluster nothing.
    pub fn table(&self, name: &str) -> Result<Table, Error> {
        table::change_queue(name)?;
        Ok(Table { client: self.clone(), target: format!("{}{name}", table::TARGET_PREFIX).into() })
    }
}

/// Rows by key, replicated and fsynced like messages. While the table has [watches](Self::add_watches), each write is
/// also, in the same commit, a message on its change queue.
///
/// ```no_run
/// # async fn run(client: fabriq_client::Client) -> Result<(), fabriq_client::Error> {
/// # use fabriq_client::RowWrite;
/// let stock = client.create_table("stock", "counts").await?;
/// stock.write(RowWrite::put("bolts", b"12")).await?;
/// let row = stock.get("bolts").await?.expect("it was just written");
/// let outcome = stock.write(RowWrite::put("bolts", b"11").if_version(row.version())).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Table {
    pub(crate) client: Client,
    target: Arc<str>,
}

impl Table {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.target[table::TARGET_PREFIX.len()..]
    }

    /// The queue of its [changes](crate::RowChange): `NAME.changes`.
    pub fn change_queue(&self) -> String {
        table::change_queue(self.name()).expect("the name was checked")
    }

    /// Writes a row, and returns once that is fsynced on a majority of its replicas. Retries take effect once.
    pub async fn write(&self, write: RowWrite<'_>) -> Result<WriteOutcome, Error> {
        self.send(write).await?.await
    }

    /// Queues a write, and waits only while the buffer is full. Writes are batched, and those of one key take effect
    /// in the order sent.
    pub async fn send(&self, write: RowWrite<'_>) -> Result<PendingWrite, Error> {
        let RowWrite { key, write } = write;
        let body = write.check().map(|()| write.encode())?;
        let message = MessageRef { body: &body, key: Some(key), ..MessageRef::default() };
        message.check()?;
        Ok(PendingWrite(self.client.pusher.push(&self.target, message).await?))
    }

    /// Reads a row, as it was at some moment of this call.
    pub async fn get(&self, key: &str) -> Result<Option<Row>, Error> {
        Ok(self.client.caller.get_row(self.name(), key).await?.map(Row::from))
    }

    /// The same as [`get`](Self::get): every read is confirmed by a majority.
    pub async fn get_confirmed(&self, key: &str) -> Result<Option<Row>, Error> {
        self.get(key).await
    }

    /// Up to `max` rows whose index key is in one of up to 64 `ranges`, from the start or from a page's `next`.
    ///
    /// Pages are no snapshot: a row whose index key changes meanwhile may be missed, or come twice.
    pub async fn scan(
        &self,
        ranges: &[RangeInclusive<u64>],
        from: Option<(u64, String)>,
        max: u32,
    ) -> Result<RowPage, Error> {
        let (rows, next) = self.client.caller.scan(self.name(), ends(ranges), from.unwrap_or_default(), max).await?;
        Ok(RowPage { rows: rows.into_iter().map(Row::from).collect(), next })
    }

    /// For geo-bridge: about `max` rows whose cells are nearest to a point, and no further than the angle `within`.
    #[doc(hidden)]
    pub async fn scan_outwards(
        &self,
        centre: [f64; 2],
        within: f64,
        from: Option<(u64, String)>,
        max: u32,
    ) -> Result<RowPage, Error> {
        let scan = table::ScanOutwards { table: self.name().to_owned(), centre, from, within, max };
        let (rows, next) = self.client.caller.scan_outwards(scan).await?;
        Ok(RowPage { rows: rows.into_iter().map(Row::from).collect(), next })
    }

    /// From now on, keeps each change of a row for this long. Zero, the default, keeps none and drops what was kept.
    pub async fn set_history(&self, time: Duration) -> Result<(), Error> {
        let settings = vec![Setting::number(Setting::HISTORY, micros(time))];
        self.client.change(SetQueue { name: self.change_queue(), settings }).await
    }

    /// How long it keeps its changes, if at all.
    pub async fn history_span(&self) -> Result<Option<Duration>, Error> {
        let settings = Settings::from_list(&self.client.caller.describe_queue(&self.change_queue()).await?.settings);
        Ok(Some(Duration::from_micros(settings.history)).filter(|time| !time.is_zero()))
    }

    /// Up to `max` changes of one row, from this time and version on, and before the time `to`. It reads no other row's.
    pub async fn history(
        &self,
        key: &str,
        from: (SystemTime, u64),
        to: Option<SystemTime>,
        max: u32,
    ) -> Result<HistoryPage, Error> {
        let from = (micros_of(from.0), from.1);
        let read = ReadHistory {
            table: self.name().to_owned(),
            key: key.to_owned(),
            from,
            to: to.map_or(u64::MAX, micros_of),
            max,
        };
        let (changes, next) = self.client.caller.history(read).await?;
        let next = next.map(|(at, version)| (crate::time_of(at), version));
        Ok(HistoryPage { changes: changes.into_iter().map(PastRow::from).collect(), next })
    }

    /// What it holds. The count is kept, not scanned.
    pub async fn stats(&self) -> Result<TableStats, Error> {
        let counts = self.client.caller.count_rows(self.name()).await?;
        Ok(TableStats { rows: counts.rows, settled_version: counts.settled })
    }

    #[doc(hidden)]
    pub async fn backlogs(&self) -> Result<Vec<(u16, table::Backlog)>, Error> {
        Ok(self.client.caller.backlogs(self.name()).await?)
    }
}

pub(crate) fn ends(ranges: &[RangeInclusive<u64>]) -> Vec<(u64, u64)> {
    table::merged(ranges.iter().map(|range| (*range.start(), *range.end())))
}

impl fmt::Debug for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Table").field("name", &self.name()).finish_non_exhaustive()
    }
}

/// Resolves when a write is fsynced on a majority of its replicas. Dropping it does not stop the write.
#[must_use = "await it, now or later, to learn whether it was confirmed"]
pub struct PendingWrite(Queued);

impl fmt::Debug for PendingWrite {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("PendingWrite").finish_non_exhaustive()
    }
}

impl Future for PendingWrite {
    type Output = Result<WriteOutcome, Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        Pin::new(&mut self.get_mut().0).poll(context).map(|placed| Ok(placed?.into()))
    }
}
