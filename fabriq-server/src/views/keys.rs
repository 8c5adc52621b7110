//! Access keys, and what comes of revoking one.

use fabriq_client::{KeyInfo, Scope};
use fabriq_support::openapi::absent_unless_given;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::values::Timestamp;

pub const SCOPES: [(Scope, &str); 4] =
    [(Scope::Push, "push"), (Scope::Pop, "pop"), (Scope::Admin, "admin"), (Scope::See, "see")];

pub fn scope(scope: Scope) -> &'static str {
    SCOPES.iter().find(|(known, _)| *known == scope).map_or("", |(_, name)| name)
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = absent_unless_given, extend("oneOf" = [{ "required": ["name"] }, { "required": ["prefix"] }]))]
pub struct Right {
    #[schemars(extend("enum" = SCOPES.map(|(_, name)| name)))]
    pub scope: String,
    /// Of one queue, topic or table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Covers every name that starts with this. Empty for all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
}

#[derive(Default, Serialize, JsonSchema)]
#[schemars(transform = absent_unless_given)]
pub struct Key {
    id: String,
    name: String,
    rights: Vec<Right>,
    /// Null for a root key.
    created_at: Option<Timestamp>,
    /// Given once, when the key is made.
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<String>,
}

pub fn key(key: &KeyInfo) -> Key {
    let right = |right: &fabriq_client::Right| Right {
        scope: scope(right.scope).to_owned(),
        name: right.is_exact.then(|| right.prefix.clone()),
        prefix: (!right.is_exact).then(|| right.prefix.clone()),
    };
    let created_at = key.created_at.map(|time| Timestamp(humantime::format_rfc3339_seconds(time).to_string()));
    Key {
        id: key.id.clone(),
        name: key.name.clone(),
        rights: key.rights.iter().map(right).collect(),
        created_at,
        secret: None,
    }
}

/// A key as the cluster lists it, with its secret.
pub fn new_key(listed: &[KeyInfo], id: &str, secret: &str) -> Key {
    let listed = listed.iter().find(|listed| listed.id == id).map(key);
    Key { id: id.to_owned(), secret: Some(secret.to_owned()), ..listed.unwrap_or_default() }
}

#[derive(Serialize, JsonSchema)]
pub struct Revocation {
    /// The keys that were revoked with it.
    keys: Vec<Key>,
    /// What any of them made, and still stands.
    links: Vec<Link>,
}

/// It carries messages `from` a topic, queue, table or schedule `to` another name, or a URL.
#[derive(Serialize, JsonSchema)]
#[schemars(transform = absent_unless_given)]
struct Link {
    kind: LinkKind,
    from: String,
    to: String,
    /// Only of a watch.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum LinkKind {
    Subscription,
    DeadLetter,
    Watch,
    Schedule,
    Webhook,
}

pub fn revocation(fabriq_client::Revocation { keys, links, .. }: fabriq_client::Revocation) -> Revocation {
    use fabriq_client::Link::{DeadLetter, Schedule, Subscription, Watch, Webhook};
    let link = |link| {
        let (kind, from, to, name) = match link {
            Subscription { topic, queue } => (LinkKind::Subscription, topic, queue, None),
            DeadLetter { queue, dead_letter } => (LinkKind::DeadLetter, queue, dead_letter, None),
            Watch { table, name, target } => (LinkKind::Watch, table, target, Some(name)),
            Schedule { name, target } => (LinkKind::Schedule, name, target, None),
            Webhook { queue, url } => (LinkKind::Webhook, queue, url, None),
            _ => return None,
        };
        Some(Link { kind, from, to, name })
    };
    Revocation { keys: keys.iter().map(key).collect(), links: links.into_iter().filter_map(link).collect() }
}
