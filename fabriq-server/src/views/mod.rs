//! Things as JSON, the same on the command line and in the HTTP API.

pub mod cluster;
pub mod keys;

pub mod search;

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use fabriq_client::{QueueInfo, QueueStats, Rate, ScheduleInfo, StoredMessage, Subscription, TopicInfo};
use serde_json::{Map, Value, json};

pub fn time(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}

/// The form that [`crate::fields::headers`] reads: text as it is, and anything else as base64.
fn headers(all: &[(&str, &[u8])]) -> Map<String, Value> {
    let header = |&(name, _): &(&str, &[u8])| {
        let values: Vec<&[u8]> = all.iter().filter(|(other, _)| *other == name).map(|(_, value)| *value).collect();
        let value = match values[..] {
            [one] => str::from_utf8(one).map_or_else(|_| json!({ "base64": BASE64_STANDARD.encode(one) }), Value::from),
            _ => json!({ "base64": values.iter().map(|value| BASE64_STANDARD.encode(value)).collect::<Value>() }),
        };
        (name.to_owned(), value)
    };
    let firsts = all.iter().enumerate().filter(|(at, (name, _))| all[..*at].iter().all(|(other, _)| other != name));
    firsts.map(|(_, first)| header(first)).collect()
}

/// A body that is not UTF-8 is shown with replacement characters, and then also comes whole as `body_base64`.
pub fn message(message: &StoredMessage) -> Value {
    let headers = headers(&message.headers().collect::<Vec<_>>());
    let mut json = json!({
        "id": message.id().to_string(),
        "body": String::from_utf8_lossy(message.body()),
        "key": message.key(),
        "attempt": message.attempt(),
        "priority": message.priority(),
        "headers": headers,
        "stored_at": time(message.stored_at()),
    });
    if str::from_utf8(message.body()).is_err() {
        json["body_base64"] = BASE64_STANDARD.encode(message.body()).into();
    }
    if let Some(tenant) = message.tenant() {
        json["tenant"] = tenant.into();
    }
    if let Some(origin) = message.origin() {
        json["origin"] = json!({ "queue": origin.queue, "attempts": origin.attempts, "error": origin.error });
    }
    json
}

pub fn rate(Rate { messages, period }: Rate) -> String {
    let period = humantime::format_duration(period).to_string();
    let unit = period.strip_prefix('1').filter(|unit| unit.chars().all(char::is_alphabetic));
    format!("{messages}/{}", unit.unwrap_or(&period))
}

pub fn settings(queue: &QueueInfo) -> Value {
    let span = |span: Duration| humantime::format_duration(span).to_string();
    json!({
        "name": queue.name,
        "lease": span(queue.lease),
        "max_attempts": queue.max_attempts,
        "dead_letter": queue.dead_letter,
        "max_messages": queue.max_messages,
        "max_bytes": queue.max_bytes,
        "delay": span(queue.delay),
        "dedup_window": span(queue.dedup_window),
        "retention": queue.retention.map(span),
        "dead_letter_expired": queue.dead_letter_expired,
        "backoff": span(queue.backoff),
        "max_backoff": span(queue.max_backoff),
        "retry_at_once": queue.retry_at_once,
        "rate": queue.rate.map(rate),
        "max_leased": queue.max_leased,
        "paused": queue.paused,
    })
}

pub fn queue(info: &QueueInfo, stats: &QueueStats) -> Value {
    json!({
        "name": info.name,
        "ready": stats.ready,
        "leased": stats.leased,
        "delayed": stats.delayed,
        "behind_key": stats.behind_key,
        "bytes": stats.bytes,
        "oldest_age_ms": stats.oldest_age.as_millis() as u64,
        "pushed": stats.pushed,
        "acked": stats.acked,
        "expired": stats.expired,
        "dead_lettered": stats.dead_lettered,
        "settings": settings(info),
    })
}

pub fn topic(topic: &TopicInfo) -> Value {
    let subscription = |subscription: &Subscription| {
        let filter: Vec<_> =
            subscription.filter.iter().map(|(name, value)| (name.as_str(), value.as_slice())).collect();
        json!({ "queue": subscription.queue, "filter": headers(&filter) })
    };
    json!({ "name": topic.name, "subscriptions": topic.subscriptions.iter().map(subscription).collect::<Value>() })
}

pub fn schedule(ScheduleInfo { schedule, next, .. }: &ScheduleInfo) -> Value {
    let all: Vec<_> = schedule.headers.iter().map(|(name, value)| (name.as_str(), value.as_slice())).collect();
    let mut json = json!({
        "name": schedule.name,
        "cron": schedule.cron,
        "time_zone": schedule.time_zone,
        "to": schedule.target,
        "body": String::from_utf8_lossy(&schedule.body),
        "key": schedule.key,
        "priority": schedule.priority,
        "headers": headers(&all),
        "next": next.map(time),
    });
    if str::from_utf8(&schedule.body).is_err() {
        json["body_base64"] = BASE64_STANDARD.encode(&schedule.body).into();
    }
    json
}
