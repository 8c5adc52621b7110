//! The routes that find messages in any state, and change them without a lease.

use std::sync::Arc;

use axum::http::Method;
use fabriq_broker::Broker;
use fabriq_calls::{Bulk, BulkCounts, Failure};
use fabriq_client::MessageFilter;
use fabriq_protocol::{
    fault::Fault,
    limits, micros, micros_of,
    search::{Amendment, Filter},
};
use fabriq_support::{
    api::{Body, Done, Json, NoMembers, Status},
    error::{Error, Result},
    openapi::{Api, Operation, absent_unless_given},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::call::{Call, Scoped};
use crate::{
    fields::Fields,
    values::{Headers, Id, Name, Span, State, Time},
    views::search::{self as views, FoundMessage},
};

const PAGE: u32 = 100;
const IDS_MAX: usize = 1000;

/// A request that goes through a whole queue may hold tens of megabytes meanwhile, so further ones wait.
static SCANS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(8);

pub fn routes() -> Api<Arc<Broker>> {
    Api::default()
.route(Method::POST, "/v1/queues/{name}/search", list, Operation::new("searchMessages", "List the messages in any state that pass a filter, without leasing them").scope("pop").details("It goes through one shard after another, and sorts each page by age. A page ends after about 2 \
                 s or 8 MiB, so it may be short or empty and yet not the last. Messages that are pushed to a shard once \
                 its search has begun are left out.").answers("A page of messages."))
.route(Method::GET, "/v1/queues/{name}/errors", errors, Operation::new("groupErrors", "Count all of a queue's dead letters by their origin and error").scope("pop").details("It reads no body, but its time grows with the queue.").answers("The groups."))
.route(Method::GET, "/v1/queues/{name}/messages/{id}", get, Operation::new("showMessage", "Read a message in any state, without leasing it").scope("pop").answers("The message."))
.route(Method::PATCH, "/v1/queues/{name}/messages/{id}", edit, Operation::new("correctMessage", "Give a message another body").scope("admin").details("It keeps its id and its place. A leased one is refused with 409.").answers("It has the new body."))
.route(Method::DELETE, "/v1/queues/{name}/messages/{id}", delete, Operation::new("deleteMessage", "Delete a message, even a leased one").scope("admin").details("If an ack gets there first, the answer is 404.").answers("It is gone."))
.route(Method::POST, "/v1/queues/{name}/messages/{id}/release", release, Operation::new("releaseMessage", "End a message's lease, with no attempt spent").scope("admin").details("One that is not leased is refused with 409.").answers("Its holder can no longer settle it."))
.route(Method::POST, "/v1/queues/{name}/messages/{id}/reschedule", reschedule, Operation::new("rescheduleMessage", "Set when a message becomes ready").scope("admin").details("A leased one is refused with 409.").answers("It is due then."))
.route(Method::POST, "/v1/queues/{name}/redrive", redrive, Operation::new("redrive", "Send the selected dead letters back to their queues").scope("admin").details("With no body, it takes every letter. They keep their ids. It skips a message that is no dead \
                 letter, or whose origin is gone or is one on which the access key lacks `push`.").answers("How many moved, or in a dry run would."))
.route(Method::POST, "/v1/queues/{name}/move", move_selection, Operation::new("moveMessages", "Move the selected messages to another queue").scope("admin").details("Needs `push` on that queue. They keep their ids, and dead letters their origins.").answers("How many moved, or in a dry run would."))
.route(Method::POST, "/v1/queues/{name}/delete-messages", delete_selection, Operation::new("deleteMessages", "Delete the selected messages").scope("admin").details("Refused without `ids` or a filter. To delete every message, purge the queue.").answers("How many were deleted, or in a dry run would be."))
}

fn parsed<T: std::str::FromStr<Err = Fault>>(text: &str) -> Result<T> {
    Ok(text.parse().map_err(Failure::from)?)
}

/// Makes a body that has a filter's members beside its own. serde cannot both flatten a struct and deny unknown members.
macro_rules! filtered {
    ($(#[$about:meta])* struct $name:ident { $($members:tt)* }) => {
        $(#[$about])*
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        #[schemars(transform = absent_unless_given)]
        struct $name {
            $($members)*
            state: Option<State>,
            key: Option<String>,
            /// It has all of these.
            headers: Option<Headers>,
            /// A part of a dead letter's error, in any letter case.
            error: Option<String>,
            /// All of a dead letter's error, letter for letter.
            exact_error: Option<String>,
            /// The queue that a dead letter came from.
            origin: Option<String>,
            /// Since its `stored_at`.
            older_than: Option<Span>,
            newer_than: Option<Span>,
        }

        impl $name {
            fn take_filter(&mut self) -> Filter {
                let in_state = self.state.take().into_iter().fold(MessageFilter::new(), |filter, State(state)| filter.state(state));
                Filter {
                    key: self.key.take(),
                    headers: self.headers.take().unwrap_or_default().0,
                    error: self.error.take(),
                    exact_error: self.exact_error.take(),
                    origin: self.origin.take(),
                    older_than: self.older_than.map(|Span(age)| micros(age)),
                    newer_than: self.newer_than.map(|Span(age)| micros(age)),
                    ..in_state.into()
                }
            }
        }
    };
}

/// The same for a body that selects messages to change.
macro_rules! selecting {
    ($(#[$about:meta])* struct $name:ident { $($members:tt)* }) => {
        filtered! {
            $(#[$about])*
            struct $name {
                $($members)*
                #[schemars(length(max = IDS_MAX))]
                ids: Option<Vec<Id>>,
                /// Change no more than this many.
                limit: Option<u64>,
                /// Only count them.
                dry_run: Option<bool>,
            }
        }

        impl $name {
            /// Also returns whether it is a dry run.
            fn selection(mut self) -> (fabriq_calls::Selection, bool) {
                let filter = self.take_filter();
                let ids = self.ids.map(|ids| ids.into_iter().map(|Id(id)| id).collect());
                (fabriq_calls::Selection { ids, filter, limit: self.limit }, self.dry_run == Some(true))
            }
        }
    };
}

filtered! {
    /// A message passes if all that is given holds of it.
    struct Search {
        #[schemars(range(min = 1, max = limits::PEEK_MAX), extend("default" = PAGE))]
        limit: Option<u32>,
        /// The `next` of the page before, which had the same filter.
        cursor: Option<String>,
    }
}

#[derive(Serialize, JsonSchema)]
struct MessagePage {
    messages: Vec<FoundMessage>,
    /// Null on the last page.
    next: Option<String>,
}

async fn list(call: Call, Body(mut asked): Body<Search, false>) -> Result<Json<MessagePage>> {
    let filter = asked.take_filter();
    let cursor = asked.cursor.as_deref().map(parsed).transpose()?.unwrap_or_default();
    call.broker.unsent().room_for(&call.key).await;
    let (page, next) =
        call.session().admin().list_messages(&call.name, &filter, cursor, asked.limit.unwrap_or(PAGE)).await?;
    let messages = page.into_iter().map(|sighted| views::found(&sighted.into())).collect();
    Ok(call.counted(&MessagePage { messages, next: next.map(|cursor| cursor.to_string()) }))
}

#[derive(Serialize, JsonSchema)]
struct ErrorGroups {
    /// The largest first, and 10,000 at most.
    errors: Vec<views::ErrorGroup>,
    /// The messages that are in none of these groups, such as those that are no dead letters.
    others: u64,
}

async fn errors(call: Call, _: NoMembers) -> Result<Json<ErrorGroups>> {
    call.broker.unsent().room_for(&call.key).await;
    let _turn = SCANS.acquire().await;
    let groups = fabriq_client::ErrorGroups::from(call.session().admin().group_errors(&call.name).await?);
    Ok(call.counted(&ErrorGroups {
        errors: groups.groups.iter().map(views::error_group).collect(),
        others: groups.others,
    }))
}

async fn get(call: Call, _: NoMembers) -> Result<Json<FoundMessage>> {
    call.broker.unsent().room_for(&call.key).await;
    let sighted = call.session().admin().get_message(&call.name, parsed(&call.id)?).await?;
    Ok(call.counted(&views::found(&sighted.into())))
}

async fn amend(call: Call, amendment: Amendment) -> Result<Done> {
    call.session().admin().amend_message(&call.name, parsed(&call.id)?, amendment).await?;
    Ok(Status)
}

async fn delete(call: Call, _: NoMembers) -> Result<Done> {
    amend(call, Amendment::Delete).await
}

async fn release(call: Call, _: NoMembers) -> Result<Done> {
    amend(call, Amendment::Release).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = absent_unless_given, extend("oneOf" = [{ "required": ["delay"] }, { "required": ["at"] }]))]
struct Reschedule {
    /// From now.
    delay: Option<Span>,
    at: Option<Time>,
}

async fn reschedule(call: Call, Body(asked): Body<Reschedule>) -> Result<Done> {
    let amendment = match (asked.delay, asked.at) {
        (Some(Span(delay)), None) => Amendment::Reschedule { delay: micros(delay), at: 0 },
        (None, Some(Time(at))) => Amendment::Reschedule { delay: 0, at: micros_of(at) },
        _ => return Err(Error::invalid("give either a `delay` or a time `at`")),
    };
    amend(call, amendment).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = absent_unless_given, extend("oneOf" = [{ "required": ["body"] }, { "required": ["body_base64"] }]))]
struct Correction {
    /// Up to 1 MiB.
    #[schemars(with = "Option<String>")]
    body: Option<Value>,
    #[schemars(extend("contentEncoding" = "base64"))]
    body_base64: Option<String>,
}

async fn edit(call: Call, Body(asked): Body<Correction>) -> Result<Done> {
    let given = [("body", asked.body.into()), ("body_base64", asked.body_base64.into())];
    let fields = Fields::new(given.into_iter().map(|(name, value)| (name.to_owned(), value)).collect());
    let body = fields.map_err(|error| Error::invalid(format!("the message: {error:#}")))?.body;
    Error::check_size("the message body", body.len(), limits::BODY_BYTES_MAX, "bytes")?;
    amend(call, Amendment::Correct(body.into())).await
}

selecting! {
    /// The messages that pass a filter, as in `Search`, and are among the `ids` if those are given. Leased ones are skipped,
    /// unless `state` is `leased`. They are changed in steps, so a failure may leave some changed, and then says how many.
    struct Selection {}
}

selecting! {
    /// A selection, and the queue that it goes `to`.
    struct Move {
        to: Name,
    }
}

#[derive(Serialize, JsonSchema)]
struct Moved {
    moved: u64,
    /// Those that were selected and could not be changed, such as leased ones, or had gone by then.
    skipped: u64,
}

impl From<BulkCounts> for Moved {
    fn from(counts: BulkCounts) -> Self {
        Self { moved: counts.changed, skipped: counts.skipped }
    }
}

#[derive(Serialize, JsonSchema)]
struct Deleted {
    deleted: u64,
    skipped: u64,
}

async fn bulk(call: Call, (selection, is_dry_run): (fabriq_calls::Selection, bool), bulk: Bulk) -> Result<BulkCounts> {
    Error::check_size("the list of ids", selection.ids.as_ref().map_or(0, Vec::len), IDS_MAX, "ids")?;
    if bulk == Bulk::Delete && selection.ids.is_none() && selection.filter == Filter::default() {
        return Err(Error::invalid("this selects every message; give `ids` or a filter, or purge the queue"));
    }
    let _turn = SCANS.acquire().await;
    Ok(call.session().admin().amend_selection(&call.name, &selection, &bulk, is_dry_run, drop).await?)
}

async fn redrive(call: Call, Body(asked): Body<Selection, false>) -> Result<Json<Moved>> {
    Ok(Json::of(&bulk(call, asked.selection(), Bulk::Redrive).await?.into()))
}

async fn move_selection(call: Call, Body(asked): Body<Move>) -> Result<Json<Moved>> {
    let to = asked.to.0.clone();
    limits::check_name(&to).map_err(Error::invalid)?;
    Ok(Json::of(&bulk(call, asked.selection(), Bulk::Move(to)).await?.into()))
}

async fn delete_selection(call: Call, Body(asked): Body<Selection>) -> Result<Json<Deleted>> {
    let counts = bulk(call, asked.selection(), Bulk::Delete).await?;
    Ok(Json::of(&Deleted { deleted: counts.changed, skipped: counts.skipped }))
}
