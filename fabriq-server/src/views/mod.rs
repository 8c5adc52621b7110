//! Things as JSON, the same on the command line and in the HTTP API.

pub mod cluster;
pub mod keys;
pub mod search;
pub mod tables;
pub mod topics;

use base64::prelude::{BASE64_STANDARD, Engine};
use fabriq_client::{QueueInfo, QueueStats, Rate, ScheduleInfo, StoredMessage};
use fabriq_support::openapi::absent_unless_given;
use schemars::JsonSchema;
use serde::Serialize;

use crate::values::{Headers, Name, Span, Timestamp};

/// A body that is not UTF-8 is shown with replacement characters, and then also comes whole.
fn exact_body(body: &[u8]) -> Option<String> {
    str::from_utf8(body).is_err().then(|| BASE64_STANDARD.encode(body))
}

#[derive(Serialize, JsonSchema)]
#[schemars(transform = absent_unless_given)]
pub struct Contents {
    id: String,
    body: String,
    key: Option<String>,
    attempt: u32,
    priority: u8,
    headers: Headers,
    stored_at: Timestamp,
    /// The exact bytes, if they are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<String>,
    /// Only on a dead letter.
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<Origin>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Origin {
    queue: String,
    attempts: u32,
    error: String,
}

pub fn message(message: &StoredMessage) -> Contents {
    Contents {
        id: message.id().to_string(),
        body: String::from_utf8_lossy(message.body()).into_owned(),
        key: message.key().map(str::to_owned),
        attempt: message.attempt(),
        priority: message.priority(),
        headers: Headers(message.headers().map(|(name, value)| (name.to_owned(), value.to_vec())).collect()),
        stored_at: message.stored_at().into(),
        body_base64: exact_body(message.body()),
        tenant: message.tenant().map(str::to_owned),
        origin: message.origin().map(|origin| Origin {
            queue: origin.queue.to_owned(),
            attempts: origin.attempts,
            error: origin.error.to_owned(),
        }),
    }
}

pub fn rate(Rate { messages, period }: Rate) -> String {
    let period = humantime::format_duration(period).to_string();
    let unit = period.strip_prefix('1').filter(|unit| unit.chars().all(char::is_alphabetic));
    format!("{messages}/{}", unit.unwrap_or(&period))
}

/// A request gives any of them, and an answer all. Null means none.
#[derive(Serialize, JsonSchema)]
#[schemars(deny_unknown_fields, transform = none_required)]
pub struct Settings {
    /// In a request, it must be the name in the path.
    name: Name,
    #[schemars(extend("default" = "30s"))]
    lease: Span,
    /// Needs `dead_letter`.
    max_attempts: Option<u32>,
    dead_letter: Option<String>,
    max_messages: Option<u64>,
    max_bytes: Option<u64>,
    #[schemars(extend("default" = "0s"))]
    delay: Span,
    #[schemars(extend("default" = "5m"))]
    dedup_window: Span,
    retention: Option<Span>,
    dead_letter_expired: bool,
    #[schemars(extend("default" = "1s"))]
    backoff: Span,
    #[schemars(extend("default" = "5m"))]
    max_backoff: Span,
    /// The first retry does not wait, and the back-off begins after it. Giving `backoff` without this turns it off.
    #[schemars(extend("default" = true))]
    retry_at_once: bool,
    /// The most deliveries in a time, to all consumers together.
    #[schemars(extend("examples" = ["10/s", "600/m", "1/10s"]))]
    rate: Option<String>,
    /// The most messages that all consumers together may hold.
    max_leased: Option<u64>,
    /// The URL that the nodes post each message to. An operator must have allowed its host.
    webhook: Option<String>,
    paused: bool,
}

fn none_required(schema: &mut schemars::Schema) {
    schema.remove("required");
}

pub fn settings(queue: &QueueInfo) -> Settings {
    Settings {
        name: Name(queue.name.clone()),
        lease: Span(queue.lease),
        max_attempts: queue.max_attempts,
        dead_letter: queue.dead_letter.clone(),
        max_messages: queue.max_messages,
        max_bytes: queue.max_bytes,
        delay: Span(queue.delay),
        dedup_window: Span(queue.dedup_window),
        retention: queue.retention.map(Span),
        dead_letter_expired: queue.dead_letter_expired,
        backoff: Span(queue.backoff),
        max_backoff: Span(queue.max_backoff),
        retry_at_once: queue.retry_at_once,
        rate: queue.rate.map(rate),
        max_leased: queue.max_leased,
        webhook: queue.webhook.clone(),
        paused: queue.paused,
    }
}

/// `ready` and `oldest_age_ms` include the messages that are `behind_key`. `pushed`, `acked`, `expired` and `dead_lettered`
/// are totals since its creation or last purge.
#[derive(Serialize, JsonSchema)]
pub struct Queue {
    name: Name,
    ready: u64,
    leased: u64,
    delayed: u64,
    behind_key: u64,
    bytes: u64,
    oldest_age_ms: u64,
    pushed: u64,
    acked: u64,
    expired: u64,
    dead_lettered: u64,
    settings: Settings,
}

pub fn queue(info: &QueueInfo, stats: &QueueStats) -> Queue {
    let &QueueStats { ready, leased, delayed, behind_key, bytes, pushed, acked, expired, dead_lettered, .. } = stats;
    let name = Name(info.name.clone());
    let oldest_age_ms = stats.oldest_age.as_millis() as u64;
    let settings = settings(info);
    Queue {
        name,
        ready,
        leased,
        delayed,
        behind_key,
        bytes,
        oldest_age_ms,
        pushed,
        acked,
        expired,
        dead_lettered,
        settings,
    }
}

#[derive(Serialize, JsonSchema)]
#[schemars(transform = absent_unless_given)]
pub struct Schedule {
    name: Name,
    cron: String,
    time_zone: String,
    to: String,
    body: String,
    key: Option<String>,
    priority: u8,
    headers: Headers,
    /// Its next tick.
    next: Option<Timestamp>,
    /// The exact bytes, if they are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

pub fn schedule(ScheduleInfo { schedule, next, .. }: &ScheduleInfo) -> Schedule {
    Schedule {
        name: Name(schedule.name.clone()),
        cron: schedule.cron.clone(),
        time_zone: schedule.time_zone.clone(),
        to: schedule.target.clone(),
        body: String::from_utf8_lossy(&schedule.body).into_owned(),
        key: schedule.key.clone(),
        priority: schedule.priority,
        headers: Headers(schedule.headers.clone()),
        next: next.map(Timestamp::from),
        body_base64: exact_body(&schedule.body),
    }
}
