//! Access keys, and what comes of revoking one.

use fabriq_client::{Client, Error, ErrorKind, KeyInfo, Link, NewKey, Right, Scope};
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
pub async fn new_key(client: &Client, NewKey { id, secret, .. }: NewKey) -> Result<Value, Error> {
    let listed = client.list_keys().await?.iter().find(|listed| listed.id == id).map(key);
    let mut json = listed.unwrap_or_else(|| json!({ "id": id }));
    json["secret"] = secret.into();
    Ok(json)
}

pub struct Revocation {
    /// The keys that went with the revoked one.
    pub keys: Vec<KeyInfo>,
    /// What any of them made, and still stands.
    pub links: Vec<Link>,
}

impl Revocation {
    /// What would come of revoking `id`, of these keys.
    async fn foresee(client: &Client, id: &str, keys: &[KeyInfo]) -> Result<Self, Error> {
        let (descendants, mut links) = (client.descendants_of_key(id).await?, client.links_of_key(id).await?);
        for descendant in &descendants {
            links.extend(client.links_of_key(descendant).await?);
        }
        Ok(Self { keys: keys.iter().filter(|key| descendants.contains(&key.id)).cloned().collect(), links })
    }

    pub async fn carry_out(client: &Client, id: &str) -> Result<Self, Error> {
        let (before, own) = (client.list_keys().await?, client.own_key().await?.id);
        if own != id && !client.descendants_of_key(id).await?.contains(&own) {
            client.revoke_key(id).await?;
            return Self::find(client, id, before).await;
        }
        // The client's own key goes too, so it can ask nothing afterwards, and its refusal is the sign of success.
        let foreseen = Self::foresee(client, id, &before).await?;
        match client.revoke_key(id).await {
            Err(error) if error.kind() != ErrorKind::Denied => Err(error),
            _ => Ok(foreseen),
        }
    }

    /// `before` are the keys from before `id` was revoked.
    async fn find(client: &Client, id: &str, mut before: Vec<KeyInfo>) -> Result<Self, Error> {
        let left = client.list_keys().await?;
        before.retain(|key| key.id != id && left.iter().all(|other| other.id != key.id));
        Ok(Self { keys: before, links: client.links_of_key(id).await? })
    }

    pub fn is_plain(&self) -> bool {
        self.keys.is_empty() && self.links.is_empty()
    }

    pub fn to_json(&self) -> Value {
        let link = |link: &Link| match link {
            Link::Subscription { topic, queue } => json!({ "kind": "subscription", "from": topic, "to": queue }),
            Link::DeadLetter { queue, dead_letter } => {
                json!({ "kind": "dead_letter", "from": queue, "to": dead_letter })
            }
            Link::Watch { table, name, target } => {
                json!({ "kind": "watch", "from": table, "to": target, "name": name })
            }
            _ => Value::Null,
        };
        json!({ "keys": self.keys.iter().map(key).collect::<Value>(), "links": self.links.iter().map(link).collect::<Value>() })
    }
}
