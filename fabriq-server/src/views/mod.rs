//! Things as JSON, the same on the command line and in the HTTP API.

pub mod cluster;

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use fabriq_client::{
    Client, Error, KeyInfo, NewKey, QueueInfo, QueueStats, Right, Scope, StoredMessage, Subscription, TopicInfo,
};
use serde_json::{Map, Value, json};

pub const SCOPES: [(Scope, &str); 3] = [(Scope::Push, "push"), (Scope::Pop, "pop"), (Scope::Admin, "admin")];

/// Text that is not UTF-8 is shown with replacement characters, and a body then also comes whole as `body_base64`.
pub fn message(message: &StoredMessage) -> Value {
    let headers: Map<_, _> =
        message.headers().map(|(name, value)| (name.to_owned(), String::from_utf8_lossy(value).into())).collect();
    let mut json = json!({
        "id": message.id().to_string(),
        "body": String::from_utf8_lossy(message.body()),
        "key": message.key(),
        "attempt": message.attempt(),
        "priority": message.priority(),
        "headers": headers,
        "stored_at": humantime::format_rfc3339_millis(message.stored_at()).to_string(),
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
        let filter =
            subscription.filter.iter().map(|(name, value)| (name.clone(), String::from_utf8_lossy(value).into()));
        json!({ "queue": subscription.queue, "filter": filter.collect::<Map<_, _>>() })
    };
    json!({ "name": topic.name, "subscriptions": topic.subscriptions.iter().map(subscription).collect::<Value>() })
}

pub fn scope(scope: Scope) -> &'static str {
    SCOPES.iter().find(|(known, _)| *known == scope).map_or("", |(_, name)| name)
}

pub fn key(key: &KeyInfo) -> Value {
    let right = |right: &Right| json!({ "scope": scope(right.scope), "prefix": right.prefix });
    let created_at = key.created_at.map(|time| humantime::format_rfc3339_seconds(time).to_string());
    json!({ "id": key.id, "name": key.name, "rights": key.rights.iter().map(right).collect::<Value>(), "created_at": created_at })
}

/// A key as the cluster lists it, with its secret.
pub async fn new_key(client: &Client, NewKey { id, secret, .. }: NewKey) -> Result<Value, Error> {
    let listed = client.list_keys().await?.iter().find(|listed| listed.id == id).map(key);
    let mut json = listed.unwrap_or_else(|| json!({ "id": id }));
    json["secret"] = secret.into();
    Ok(json)
}
