//! The routes of tables and their rows.

use std::sync::Arc;

use axum::http::Method;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use fabriq_broker::Broker;
use fabriq_calls::{Failure, RequestId};
use fabriq_client::{RowWrite, WriteOutcome};
use fabriq_protocol::{
    batch::MessageRef,
    table::{self, CreateTable, DeleteTable, Position, WriteRef},
};
use fabriq_support::{
    api::{Batch, Body, Done, Json, NoMembers},
    error::{Error, Result},
    openapi::{Api, Operation, absent_unless_given},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::call::{BATCH_MAX, Call, IdempotencyKey, Scoped};
use crate::{
    values::{Base64, Ranges, Span, Time, Wide, text_or_bytes},
    views::tables::{self as views, Row},
};

const PAGE_ROWS: u32 = 100;

pub fn routes() -> Api<Arc<Broker>> {
    Api::default()
        .route(
            Method::GET,
            "/v1/tables",
            list,
            Operation::new("listTables", "List the tables on which the key has a right")
                .scope("key")
                .answers("The tables, the oldest first."),
        )
        .route(
            Method::PUT,
            "/v1/tables/{name}",
            create,
            Operation::new("createTable", "Make a table").scope("admin").answers("It exists, with this kind."),
        )
        .route(
            Method::GET,
            "/v1/tables/{name}",
            stats,
            Operation::new("showTable", "Count a table's rows").scope("any").answers("What it holds."),
        )
        .route(
            Method::DELETE,
            "/v1/tables/{name}",
            delete,
            Operation::new("deleteTable", "Delete a table, with its rows, watches and change queue")
                .scope("admin")
                .answers("It is gone."),
        )
        .route(
            Method::POST,
            "/v1/tables/{name}/rows",
            write,
            Operation::new("writeRows", "Put and delete rows")
                .scope("push")
                .details("The writes of one key take effect in their order.")
                .answers("A result for each write, in order. Only if all failed does the status say so."),
        )
        .route(
            Method::GET,
            "/v1/tables/{name}/rows",
            get,
            Operation::new("getRow", "Read a row").scope("pop").answers("The row, or null if there is none."),
        )
        .route(
            Method::POST,
            "/v1/tables/{name}/scan",
            scan,
            Operation::new("scanRows", "Read the rows that have an index key, in its order")
                .scope("pop")
                .answers("A page. Go on until `next` is null, even past an empty one."),
        )
}

/// The table that the path names.
pub(super) fn table<P>(call: &Call<P>) -> Result<&str> {
    table::change_queue(&call.name).map(|_| call.name.as_str()).map_err(Error::invalid)
}

#[derive(Serialize, JsonSchema)]
struct Tables {
    tables: Vec<views::Table>,
}

async fn list(call: Call, _: NoMembers) -> Result<Json<Tables>> {
    let tables = call.session().admin().list_tables().await?;
    Ok(Json::of(&Tables { tables: tables.into_iter().map(views::table).collect() }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewTable {
    /// Tells consumers of its changes whose table it is.
    kind: String,
}

async fn create(call: Call, Body(NewTable { kind }): Body<NewTable>) -> Result<Done> {
    call.change(|name| CreateTable { name, kind }).await
}

async fn delete(call: Call, _: NoMembers) -> Result<Done> {
    call.change(|name| DeleteTable { name }).await
}

#[derive(Serialize, JsonSchema)]
struct TableStats {
    rows: u64,
    /// Every change that the watches up to this version called for has been made and acked.
    settled_version: u64,
}

async fn stats(call: Call, _: NoMembers) -> Result<Json<TableStats>> {
    let counts = call.session().admin().count_rows(table(&call)?).await?;
    Ok(Json::of(&TableStats { rows: counts.rows, settled_version: counts.settled }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Writes {
    #[schemars(length(max = BATCH_MAX))]
    writes: Vec<Write>,
}

/// It has one of `value`, `value_base64` and `delete`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = absent_unless_given)]
struct Write {
    key: String,
    /// Up to 64 KiB.
    value: Option<String>,
    value_base64: Option<Base64>,
    delete: Option<bool>,
    /// Where scans find the row. Without it they do not.
    index: Option<Wide>,
    /// Only if the row has this version, or with 0, only if there is no such row.
    if_version: Option<u64>,
    /// Only if the row's time, in any unit, is not later than this one, which it then takes.
    time: Option<Wide>,
    /// As `time`, for a reading of a clock. One that is over 15 minutes ahead is refused.
    at: Option<Time>,
    /// The row expires after this long.
    ttl: Option<Span>,
    /// The row expires when it would have without this write.
    keep_expiry: Option<bool>,
}

impl Write {
    /// Its key, and itself as the body of a message.
    fn encode(self) -> Result<(String, Vec<u8>)> {
        let value = text_or_bytes("value", self.value, self.value_base64).map_err(Error::invalid)?;
        let write = match (&value, self.delete == Some(true)) {
            (Some(value), false) => RowWrite::put(&self.key, value),
            (None, true) => RowWrite::delete(&self.key),
            _ => return Err(Error::invalid("it needs either a `value` or `delete`")),
        };
        let write = self.index.iter().fold(write, |write, index| write.index(index.0));
        let write = self.if_version.into_iter().fold(write, RowWrite::if_version);
        let write = match (self.time, self.at) {
            (Some(_), Some(_)) => return Err(Error::invalid("it has both a `time` and an `at`")),
            (_, Some(Time(at))) => write.at(at),
            (time, None) => write.time(time.map_or(0, |time| time.0)),
        };
        let write = WriteRef::from(match (self.ttl, self.keep_expiry == Some(true)) {
            (Some(_), true) => return Err(Error::invalid("it has both a `ttl` and `keep_expiry`")),
            (Some(Span(ttl)), false) => write.ttl(ttl),
            (None, true) => write.keep_expiry(),
            (None, false) => write,
        });
        let body = write.check().map(|()| write.encode()).map_err(Failure::from)?;
        Ok((self.key, body))
    }
}

#[derive(Serialize, JsonSchema)]
struct WriteResults {
    results: Vec<WriteResult>,
}

/// Only `done` has changed anything. The `version` of a `conflict` is that of the row, or 0 if there is none.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "outcome", rename_all = "snake_case")]
#[schemars(inline)]
enum Outcome {
    Done { version: u64 },
    Conflict { version: u64 },
    Outdated,
    Ahead,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum WriteResult {
    Reached(Outcome),
    Failed { error: Error },
}

fn shown(result: Result<WriteOutcome>) -> WriteResult {
    WriteResult::Reached(match result {
        Err(error) => return WriteResult::Failed { error },
        Ok(WriteOutcome::Done(version)) => Outcome::Done { version },
        Ok(WriteOutcome::Conflict(version)) => Outcome::Conflict { version },
        Ok(WriteOutcome::Outdated) => Outcome::Outdated,
        Ok(_) => Outcome::Ahead,
    })
}

async fn write(call: Call, key: IdempotencyKey, Body(Writes { writes }): Body<Writes>) -> Result<Batch<WriteResults>> {
    let target = format!("{}{}", table::TARGET_PREFIX, table(&call)?);
    Error::check_size("the batch", writes.len(), BATCH_MAX, "writes")?;
    let encode = |(at, write): (usize, Write)| {
        write.encode().map_err(|error| error.at(format_args!("nothing was written, because of write {at}")))
    };
    let writes: Vec<_> = writes.into_iter().enumerate().map(encode).collect::<Result<_>>()?;
    let messages: Vec<_> =
        writes.iter().map(|(key, body)| MessageRef { body, key: Some(key), ..MessageRef::default() }).collect();
    let request = match key.of_push(&target, &messages) {
        Some(request) => request,
        None => RequestId::of([&fabriq_calls::random::<16>()?[..]]),
    };
    let results = call.session().push_once(request, &target, Default::default(), &messages).await;
    let results = results.into_iter().map(|placed| Ok(placed?.into())).collect();
    Ok(Batch::new(results, shown, |results| WriteResults { results }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RowKey {
    key: String,
}

#[derive(Serialize, JsonSchema)]
struct FoundRow {
    row: Option<Row>,
}

async fn get(call: Call<RowKey>, _: NoMembers) -> Result<Json<FoundRow>> {
    let row = call.session().admin().get_row(table(&call)?, &call.parameters.key).await?;
    Ok(Json::of(&FoundRow { row: row.map(|row| views::row(row.into())) }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = absent_unless_given)]
struct Scan {
    /// By default, the whole index.
    ranges: Option<Ranges>,
    #[schemars(range(min = 1, max = BATCH_MAX), extend("default" = PAGE_ROWS))]
    limit: Option<u32>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct RowPage {
    rows: Vec<Row>,
    next: Option<String>,
}

fn format_cursor((index, key): Position) -> String {
    BASE64_URL_SAFE_NO_PAD.encode([&index.to_be_bytes(), key.as_bytes()].concat())
}

fn parse_cursor(cursor: &str) -> Option<Position> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(cursor).ok()?;
    let (index, key) = bytes.split_first_chunk()?;
    Some((u64::from_be_bytes(*index), str::from_utf8(key).ok()?.to_owned()))
}

async fn scan(call: Call, Body(asked): Body<Scan, false>) -> Result<Json<RowPage>> {
    let limit = asked.limit.unwrap_or(PAGE_ROWS);
    Error::check_size("the page", limit as usize, BATCH_MAX, "rows")?;
    let from = asked.cursor.map_or(Some(Position::default()), |cursor| parse_cursor(&cursor));
    let from = from.ok_or_else(|| Error::invalid("`cursor` is not the `next` of a scan"))?;
    call.broker.unsent().room_for(&call.key).await;
    let ranges = asked.ranges.unwrap_or_default().merged().map_err(Error::invalid)?;
    let (rows, next) = call.session().admin().scan(table(&call)?, ranges, from, limit).await?;
    let rows = rows.into_iter().map(|row| views::row(row.into())).collect();
    Ok(call.counted(&RowPage { rows, next: next.map(format_cursor) }))
}
