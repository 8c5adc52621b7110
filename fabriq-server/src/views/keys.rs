//! Access keys, and what comes of revoking one.

use fabriq_client::{KeyInfo, Link, Revocation, Right, Scope};
use serde_json::{Value, json};

pub const SCOPES: [(Scope, &str); 4] =
    [(Scope::Push, "push"), (Scope::Pop, "pop"), (Scope::Admin, "admin"), (Scope::See, "see")];

pub fn scope(scope: Scope) -> &'static str {
    SCOPES.iter().find(|(known, _)| *known == scope).map_or("", |(_, name)| name)
}

pub fn key(key: &KeyInfo) -> Value {
    let right = |right: &Right| {
        let member = if right.is_exact { "name" } else { "prefix" };
        json!({ "scope": scope(right.scope), member: right.prefix })
    };
    let created_at = key.created_at.map(|time| humantime::format_rfc3339_seconds(time).to_string());
    json!({ "id": key.id, "name": key.name, "rights": key.rights.iter().map(right).collect::<Value>(), "created_at": created_at })
}

/// A key as the cluster lists it, with its secret.
pub fn new_key(listed: &[KeyInfo], id: &str, secret: &str) -> Value {
    let mut json = listed.iter().find(|listed| listed.id == id).map_or_else(|| json!({ "id": id }), key);
    json["secret"] = secret.into();
    json
}

pub fn revocation(Revocation { keys, links, .. }: &Revocation) -> Value {
    let link = |link: &Link| match link {
        Link::Subscription { topic, queue } => json!({ "kind": "subscription", "from": topic, "to": queue }),
        Link::DeadLetter { queue, dead_letter } => {
            json!({ "kind": "dead_letter", "from": queue, "to": dead_letter })
        }
        Link::Watch { table, name, target } => {
            json!({ "kind": "watch", "from": table, "to": target, "name": name })
        }
        Link::Schedule { name, target } => json!({ "kind": "schedule", "from": name, "to": target }),
        _ => Value::Null,
    };
    json!({ "keys": keys.iter().map(key).collect::<Value>(), "links": links.iter().map(link).collect::<Value>() })
}
