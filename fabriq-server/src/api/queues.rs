//! The routes of queues.

use std::sync::Arc;

use axum::http::Method;
use fabriq_broker::Broker;
use fabriq_protocol::{
    access::Scope,
    fault::Code,
    request::{CreateQueue, DeleteQueue, PurgeQueue, SetQueue},
    settings::Setting,
};
use fabriq_support::{
    api::{Done, Json, NoMembers, Object, check_used, take_own_name},
    error::{Error, Result},
    openapi::{Api, Operation},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::call::{Call, Scoped};
use crate::{settings::take_queue, views};

const PAGE: u32 = 100;
const PAGE_MAX: usize = 1000;
const STATS_AT_ONCE: usize = 8;

pub fn routes() -> Api<Arc<Broker>> {
    Api::default()
        .route(
            Method::GET,
            "/v1/queues",
            list,
            Operation::new("listQueues", "List the queues on which the key has a right")
                .scope("key")
                .answers("A page of queues."),
        )
        .route(
            Method::GET,
            "/v1/queues/{name}",
            show,
            Operation::new("showQueue", "Read a queue's counts and settings").scope("any").answers("The queue."),
        )
        .route(
            Method::PUT,
            "/v1/queues/{name}",
            create,
            Operation::new("createQueue", "Make a queue")
                .scope("admin")
                .details(
                    "Succeeds on an existing queue too, unless a named setting differs. A dead-letter queue needs \
                 `admin` as well.",
                )
                .answers("It exists."),
        )
        .route(
            Method::PATCH,
            "/v1/queues/{name}",
            set,
            Operation::new("setQueue", "Change the named settings")
                .scope("admin")
                .details("A dead-letter queue needs `admin` as well.")
                .answers("No shard acts on the old settings."),
        )
        .route(
            Method::DELETE,
            "/v1/queues/{name}",
            delete,
            Operation::new("deleteQueue", "Delete a queue with its messages")
                .scope("admin")
                .details(
                    "Refused while it is a dead-letter queue or a subscriber, or a schedule or a watch pushes to \
                 it.",
                )
                .answers("It is gone."),
        )
        .route(
            Method::GET,
            "/v1/queues/{name}/webhook-secret",
            webhook_secret,
            Operation::new("showWebhookSecret", "Read the secret that signs the calls of the queue's webhook")
                .scope("admin")
                .answers("As Standard Webhooks writes it."),
        )
        .route(
            Method::POST,
            "/v1/queues/{name}/purge",
            purge,
            Operation::new("purgeQueue", "Drop all messages, deduplication ids and totals")
                .scope("admin")
                .answers("It is empty."),
        )
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Page {
    /// Only names that start with this.
    prefix: Option<String>,
    /// The `next` of the page before.
    cursor: Option<String>,
    #[schemars(range(min = 1, max = PAGE_MAX), extend("default" = PAGE))]
    limit: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
struct QueuePage {
    queues: Vec<views::Queue>,
    /// Null on the last page.
    next: Option<String>,
}

type NewSettings = Object<views::Settings, false>;

async fn list(call: Call<Page>, _: NoMembers) -> Result<Json<QueuePage>> {
    let admin = call.session().admin();
    let parameters = &call.parameters;
    let prefix = parameters.prefix.as_deref().unwrap_or_default();
    let limit = parameters.limit.unwrap_or(PAGE).max(1);
    Error::check_size("the page", limit as usize, PAGE_MAX, "queues")?;
    let from = prefix.max(parameters.cursor.as_deref().unwrap_or_default());
    let mut page = admin.list_queues(from, limit).await?;
    page.retain(|queue| queue.name.starts_with(prefix));
    let next = match page.last() {
        Some(last) => admin.list_queues(&format!("{}\0", last.name), 1).await?.pop(),
        None => None,
    };
    let counted = stream::iter(page).map(async |listed| match admin.count(&listed.name).await {
        Err(failure) if failure.is(Code::NOT_FOUND) => Ok(None),
        counts => counts.map(|counts| Some(views::queue(&listed.into(), &counts.into()))),
    });
    let queues: Vec<Option<views::Queue>> = counted.buffered(STATS_AT_ONCE).boxed().try_collect().await?;
    let next = next.map(|queue| queue.name).filter(|name| name.starts_with(prefix));
    Ok(Json::of(&QueuePage { queues: queues.into_iter().flatten().collect(), next }))
}

async fn show(call: Call, _: NoMembers) -> Result<Json<views::Queue>> {
    // The count comes first, since it tells a queue that is closed to the key from one that is missing.
    let counts = call.session().admin().count(&call.name).await?;
    let listed = call.session().admin().describe_queue(&call.name).await?;
    Ok(Json::of(&views::queue(&listed.into(), &counts.into())))
}

fn settings(name: &str, Object(mut body, _): NewSettings) -> Result<Vec<Setting>> {
    let settings = take_queue(&mut body)?;
    take_own_name(&mut body, name)?;
    check_used(&body).map(|()| settings)
}

async fn create(call: Call, body: NewSettings) -> Result<Done> {
    let settings = settings(&call.name, body)?;
    call.change(|name| CreateQueue { name, settings }).await
}

async fn set(call: Call, body: NewSettings) -> Result<Done> {
    let settings = settings(&call.name, body)?;
    call.change(|name| SetQueue { name, settings }).await
}

async fn delete(call: Call, _: NoMembers) -> Result<Done> {
    call.change(|name| DeleteQueue { name }).await
}

async fn purge(call: Call, _: NoMembers) -> Result<Done> {
    call.change(|name| PurgeQueue { name }).await
}

#[derive(Serialize, JsonSchema)]
struct WebhookSecret {
    secret: String,
}

async fn webhook_secret(call: Call, _: NoMembers) -> Result<Json<WebhookSecret>> {
    call.check(Scope::ADMIN)?;
    Ok(Json::of(&WebhookSecret { secret: call.session().admin().webhook_secret(&call.name).await? }))
}
