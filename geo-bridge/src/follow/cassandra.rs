//! Reads the source table and its outbox.

use std::{ops::ControlFlow, time::Duration};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use scylla::{
    client::session::Session,
    cluster::metadata::Table,
    response::PagingState,
    statement::prepared::PreparedStatement,
    value::{CqlTimestamp, CqlValue, Row},
};
use tokio::time::{Instant, sleep_until};

use super::{
    columns::{self, Column, Columns, Names, quoted, spelt},
    session::Login,
    sighting::{READS_AT_ONCE, Sighting},
};
use crate::feature::ID_BYTES_MAX;

const BUCKETS: i32 = 16;
/// For more ids than this, a search is a scan: where the id has an index, and where it has none.
const INDEXED_IDS_MAX: usize = 5000;
const FILTERED_IDS_MAX: usize = 100;

#[derive(clap::Args)]
#[command(next_help_heading = "Cassandra")]
pub struct Settings {
    #[command(flatten)]
    login: Login,
    /// The table to follow
    #[arg(long, value_name = "KEYSPACE.TABLE")]
    source: String,
    /// A table in which writers note the ids that they change, so that those are mirrored at once
    #[arg(long, value_name = "KEYSPACE.TABLE")]
    outbox: Option<String>,
    /// The most rows that a scan reads in a second
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// The most rows that it reads at once
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    page: u32,
    #[command(flatten)]
    names: Names,
}

/// An entry of the outbox.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Note {
    pub at: String,
    pub id: String,
    pub grid: Option<String>,
}

pub struct Cassandra {
    session: Session,
    name: String,
    columns: Columns,
    rate: u32,
    all: PreparedStatement,
    in_grid: PreparedStatement,
    /// Where an index allows it.
    by_id: Option<PreparedStatement>,
    /// Where the server can filter so. It reads the whole table in one request, but sends little.
    by_ids: Option<PreparedStatement>,
    outbox: Option<PreparedStatement>,
}

/// A table's name as CQL, and its schema.
fn find_table(session: &Session, name: &str) -> Result<(String, Table)> {
    let (keyspace, table) = name.split_once('.').context("expected KEYSPACE.TABLE")?;
    let state = session.get_cluster_state();
    let keyspace = spelt(keyspace, |name| state.get_keyspace(name).is_some());
    let tables = &state.get_keyspace(&keyspace).context("its keyspace does not exist")?.tables;
    let table = spelt(table, |name| tables.contains_key(name));
    Ok((format!("{}.{}", quoted(&keyspace), quoted(&table)), tables.get(&table).context("it does not exist")?.clone()))
}

fn outbox_query(session: &Session, name: &str, columns: &Columns) -> Result<String> {
    let (name, table) = find_table(session, name)?;
    ensure!(
        table.partition_key == ["bucket"] && table.clustering_key.first().is_some_and(|key| key == "at"),
        "its primary key must be (bucket, at)"
    );
    let mut selected = vec![Column::time(&table, "at")?, columns.id.counterpart(&table)?];
    if table.columns.contains_key(&columns.grid.name) {
        selected.push(columns.grid.counterpart(&table)?);
    }
    let selected: Vec<String> = selected.iter().map(|column| quoted(&column.name)).collect();
    let buckets: Vec<String> = (0..BUCKETS).map(|bucket| bucket.to_string()).collect();
    Ok(format!(
        "SELECT {} FROM {name} WHERE bucket IN ({}) AND at > minTimeuuid(?)",
        selected.join(", "),
        buckets.join(", ")
    ))
}

impl Cassandra {
    pub async fn connect(settings: Settings) -> Result<Self> {
        let session = settings.login.connect().await?;
        let source = || format!("the source {}", settings.source);
        let (name, table) = find_table(&session, &settings.source).with_context(source)?;
        let columns = Columns::new(&table, &settings.names).with_context(source)?;
        let prepare = async |query: String| {
            let mut statement = session.prepare(query).await?;
            statement.set_page_size(settings.page.min(settings.rate) as i32);
            statement.set_is_idempotent(true);
            anyhow::Ok(statement)
        };
        let all = format!("SELECT {} FROM {name}", columns.selection());
        let grid = quoted(&columns.grid.name);
        let id = quoted(&columns.id.name);
        let in_grid =
            prepare(format!("{all} WHERE {grid} = ? AND {id} = ? ALLOW FILTERING")).await.with_context(source)?;
        let by_id = prepare(format!("{all} WHERE {id} = ?")).await.ok();
        let by_ids = prepare(format!("{all} WHERE {id} IN ? ALLOW FILTERING")).await.ok();
        let all = prepare(all).await.with_context(source)?;
        let mut outbox = None;
        if let Some(name) = &settings.outbox {
            let prepared = async { prepare(outbox_query(&session, name, &columns)?).await };
            outbox = Some(prepared.await.with_context(|| format!("the outbox {name}"))?);
        }
        Ok(Self { session, name, columns, rate: settings.rate, all, in_grid, by_id, by_ids, outbox })
    }

    /// Of the source table and its cluster.
    pub fn name(&self) -> String {
        format!("{} in cluster {:?}", self.name, self.session.get_cluster_state().cluster_name())
    }

    async fn page(
        &self,
        statement: &PreparedStatement,
        values: &[CqlValue],
        from: PagingState,
    ) -> Result<(Vec<Row>, Option<PagingState>)> {
        let (result, next) = self
            .session
            .execute_single_page(statement, values, from)
            .await
            .map_err(|error| anyhow::anyhow!("{error}"))?;
        let rows = result.into_rows_result()?.rows()?.collect::<Result<_, _>>()?;
        Ok((rows, ControlFlow::continue_value(next.into_paging_control_flow())))
    }

    async fn select(&self, statement: &PreparedStatement, values: &[CqlValue]) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        let mut next = Some(PagingState::start());
        while let Some(from) = next {
            let page = self.page(statement, values, from).await?;
            rows.extend(page.0);
            next = page.1;
        }
        Ok(rows)
    }

    /// Gives `take` every row, a page at a time and no faster than the rate, while the next page is read.
    pub async fn scan(&self, mut take: impl AsyncFnMut(Vec<Sighting>) -> Result<()>) -> Result<()> {
        let mut due = Instant::now();
        let (mut rows, mut next) = self.page(&self.all, &[], PagingState::start()).await?;
        loop {
            due += Duration::from_secs(rows.len() as u64) / self.rate;
            let reading = async {
                let Some(from) = next else { return Ok(None) };
                sleep_until(due).await;
                // Time that was lost is not made up for with a burst.
                due = due.max(Instant::now() - Duration::from_millis(10));
                self.page(&self.all, &[], from).await.map(Some)
            };
            match tokio::try_join!(biased; reading, take(sightings(rows)))?.0 {
                Some(page) => (rows, next) = page,
                None => return Ok(()),
            }
        }
    }

    pub async fn in_grid(&self, id: &str, grid: &str) -> Result<Vec<Sighting>> {
        let Some((grid, id)) = self.columns.grid.value(grid).zip(self.columns.id.value(id)) else {
            return Ok(Vec::new());
        };
        self.select(&self.in_grid, &[grid, id]).await.map(sightings)
    }

    /// The rows with these ids, which are sorted, wherever they are.
    pub async fn search(&self, ids: &[&str]) -> Result<Vec<Sighting>> {
        let values = ids.iter().filter_map(|id| self.columns.id.value(id));
        let mut found = Vec::new();
        match (&self.by_id, &self.by_ids) {
            (Some(by_id), _) if ids.len() <= INDEXED_IDS_MAX => {
                let reads = stream::iter(values).map(async |id| self.select(by_id, &[id]).await);
                return reads.buffer_unordered(READS_AT_ONCE).try_concat().await.map(sightings);
            }
            // On a large table this times out.
            (None, Some(by_ids))
                if ids.len() <= FILTERED_IDS_MAX
                    && let Ok(rows) = self.select(by_ids, &[CqlValue::List(values.clone().collect())]).await =>
            {
                return Ok(sightings(rows));
            }
            _ => {}
        }
        let keep = async |page: Vec<Sighting>| {
            found.extend(page.into_iter().filter(|row| ids.binary_search(&row.id.as_str()).is_ok()));
            Ok(())
        };
        self.scan(keep).await.map(|()| found)
    }

    pub fn has_outbox(&self) -> bool {
        self.outbox.is_some()
    }

    /// The outbox's entries from after this time, but for those that can name no feature.
    pub async fn notes(&self, after: jiff::Timestamp) -> Result<Vec<Note>> {
        let outbox = self.outbox.as_ref().context("there is no outbox")?;
        let after = CqlTimestamp(after.as_millisecond());
        let note = |row: Row| {
            let mut texts = row.columns.into_iter().map(columns::text);
            let is_key = |text: &String| (1..=ID_BYTES_MAX).contains(&text.len());
            Some(Note {
                at: texts.next()??,
                id: texts.next()?.filter(is_key)?,
                grid: texts.next().flatten().filter(is_key),
            })
        };
        Ok(self.select(outbox, &[CqlValue::Timestamp(after)]).await?.into_iter().filter_map(note).collect())
    }
}

fn sightings(rows: Vec<Row>) -> Vec<Sighting> {
    rows.into_iter().map(|row| columns::sighting(row.columns)).collect()
}
