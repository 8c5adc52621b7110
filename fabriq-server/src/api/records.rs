//! The route that reads a retained topic.

use std::sync::Arc;

use axum::http::Method;
use fabriq_broker::Broker;
use fabriq_calls::{End, Membership, ReadPlan, Reader, Start};
use fabriq_client::Position;
use fabriq_protocol::{Micros, SECOND, access::Scope, group::USUAL_ABSENCE, limits, micros, micros_of};
use fabriq_support::{
    api::{Body, Json},
    error::{Code, Error, Result},
    openapi::{Api, Operation, absent_unless_given},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    call::{Call, Scoped},
    groups::reader_id,
};
use crate::{
    values::{Point, Span},
    views::topics as views,
};

const USUAL_MAX: u32 = 1000;
const RECORDS_MAX: usize = 10_000;
const WAIT_MAX: Micros = 60 * SECOND;

pub fn routes() -> Api<Arc<Broker>> {
    Api::default().route(
        Method::POST,
        "/v1/topics/{name}/read",
        read,
        Operation::new("readTopic", "Read a retained topic's records")
            .scope("pop")
            .details(
                "Send each answer's `positions` with the next request, to any node. It moves no stored offset, so it \
                 can be repeated. In a group, a request says that the reader has finished with what it got before, so \
                 commit first. A position that retention has overtaken is a 409 with `out_of_range`.",
            )
            .answers("The records, if any. Each partition's come in order, with no gap."),
    )
}

/// Where a reader goes on in a partition.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Place {
    pub partition: u16,
    pub offset: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = absent_unless_given)]
struct Read {
    /// Where to go on. A partition that has none begins at `from`.
    positions: Option<Vec<Place>>,
    /// By default `earliest`. Leave it out once you have `positions`, so that an added partition is read from its start. A
    /// new group stores it as its start, and one that has offsets ignores it.
    from: Option<Point>,
    /// Stop before this. `latest` is the end as of this request.
    to: Option<Point>,
    /// Read only these.
    partitions: Option<Vec<u16>>,
    /// Give only the records with this key. An answer may then have none, though its positions have moved.
    key: Option<String>,
    /// Share the partitions with the other readers of this group. It needs `reader`.
    group: Option<String>,
    /// Any text that is this reader's alone, such as a UUID.
    reader: Option<String>,
    /// How long the reader may take until its next request, and keep its partitions.
    #[schemars(extend("default" = "30s"))]
    absence: Option<Span>,
    #[schemars(range(min = 1, max = RECORDS_MAX), extend("default" = USUAL_MAX))]
    max: Option<u32>,
    /// For the first record; up to 60 s. By default it does not wait.
    wait: Option<Span>,
}

#[derive(Serialize, JsonSchema)]
struct Records {
    records: Vec<views::Record>,
    /// One for each partition that this reader has.
    positions: Vec<Place>,
    /// It has reached `to` in all of them.
    is_at_end: bool,
}

fn plan(call: &Call, asked: Read) -> Result<ReadPlan> {
    let max = asked.max.unwrap_or(USUAL_MAX);
    Error::check_size("the read", max as usize, RECORDS_MAX, "records")?;
    let absence = asked.absence.map_or(USUAL_ABSENCE, |absence| micros(absence.0).max(1));
    let membership = match (asked.group, asked.reader) {
        _ if max == 0 => return Err(Error::invalid("`max` must be at least 1")),
        (Some(group), Some(reader)) => {
            Some(Membership { group, reader: reader_id(call, &reader), absence, is_new: false })
        }
        (None, None) => None,
        _ => return Err(Error::invalid("`group` and `reader` go together")),
    };
    Ok(ReadPlan {
        from: asked.from.map_or(Start::Earliest, |from| from.0.into()),
        to: match asked.to.map(|to| to.0) {
            None => End::Never,
            Some(Position::Earliest) => End::Time(0),
            Some(Position::Latest) => End::Now,
            Some(Position::Time(time)) => End::Time(micros_of(time)),
        },
        positions: asked.positions.into_iter().flatten().map(|place| (place.partition, place.offset)).collect(),
        only: asked.partitions.map(FromIterator::from_iter),
        key: asked.key.map(String::into_bytes),
        membership,
        max,
        reads_ahead: false,
    })
}

async fn read(call: Call, Body(asked): Body<Read, false>) -> Result<Json<Records>> {
    call.check(Scope::POP)?;
    let wait = asked.wait.unwrap_or_default().0;
    limits::check_span("the wait", micros(wait), 0, WAIT_MAX).map_err(Error::invalid)?;
    let plan = plan(&call, asked)?;
    let caller = call.session().admin();
    // This node's catalog serves through elections, and may be behind. A start or an end must be found in every partition.
    let only_goes_on = plan.to == End::Never && plan.from == Start::Earliest;
    let is_current = |known: &fabriq_protocol::topic::Retained| {
        only_goes_on
            && plan.positions.keys().chain(plan.only.iter().flatten()).all(|number| *number < known.layout.partitions)
    };
    let topic = match call.broker.metadata().retained(&call.name).ok().filter(is_current) {
        Some(topic) => topic,
        None => caller.retained(&call.name).await?,
    };
    call.broker.unsent().room_for(&call.key).await;
    let mut reader = Reader::open(caller.clone(), topic, plan).await?;
    let records = tokio::select! {
        records = reader.read(wait) => records?,
        () = call.broker.stopped() => return Err(Error::new(Code::Unavailable, "the node is stopping; ask another")),
    };
    Ok(call.counted(&Records {
        records: records.into_iter().map(|record| views::record(&record.into())).collect(),
        positions: reader.positions().iter().map(|(&partition, &offset)| Place { partition, offset }).collect(),
        is_at_end: reader.is_at_end(),
    }))
}
