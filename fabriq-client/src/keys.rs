//! Access keys: creating, listing and revoking them.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use fabriq_protocol::{
    access::{self, END_OF_NAME, GetKey, KeyEntry, Keys, RevokeKey},
    fault::Code,
};

use crate::{Client, Error};

/// What a key may do with a name. Each scope also lets it see the name in lists, with its settings and counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scope {
    /// Push to a queue or topic, and write a table's rows.
    Push,
    /// Pop, settle and peek, and read a table's rows.
    Pop,
    /// Both of those, and make, change, link and delete. On `*`, also manage keys, nodes and backups.
    Admin,
    /// Nothing more than to see it, as a scraper of metrics must.
    See,
}

const SCOPES: [(Scope, access::Scope); 4] = [
    (Scope::Push, access::Scope::PUSH),
    (Scope::Pop, access::Scope::POP),
    (Scope::Admin, access::Scope::ADMIN),
    (Scope::See, access::Scope::SEE),
];

/// A scope on one queue, topic or table, or on all whose names start with a prefix.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Right {
    /// What it allows.
    pub scope: Scope,
    /// How the names start. The empty one covers every name.
    pub prefix: String,
    /// Whether the prefix must be the whole name.
    pub is_exact: bool,
}

impl Right {
    /// This scope on one name, such as `orders`; on a prefix, such as `orders*`; or on every name, with `*` or nothing.
    pub fn new(scope: Scope, name: impl Into<String>) -> Self {
        let name = name.into();
        match name.strip_suffix('*') {
            Some(prefix) => Self { scope, prefix: prefix.to_owned(), is_exact: false },
            None => Self { scope, is_exact: !name.is_empty(), prefix: name },
        }
    }

    /// What it covers, as [`new`](Self::new) takes it.
    pub fn pattern(&self) -> String {
        if self.is_exact { self.prefix.clone() } else { format!("{}*", self.prefix) }
    }

    fn from_stored(access::Right { scope, prefix }: access::Right) -> Option<Self> {
        let scope = SCOPES.iter().find(|(_, number)| *number == scope)?.0;
        let exact = prefix.strip_suffix(END_OF_NAME);
        Some(Self { scope, is_exact: exact.is_some(), prefix: exact.unwrap_or(&prefix).to_owned() })
    }
}

#[doc(hidden)]
impl From<Right> for access::Right {
    fn from(Right { scope, prefix, is_exact }: Right) -> Self {
        let prefix = if is_exact { format!("{prefix}{END_OF_NAME}") } else { prefix };
        Self { scope: SCOPES[scope as usize].1, prefix }
    }
}

/// Something that carries messages from one name to another. It stays when the key that made it is revoked.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Link {
    Subscription { topic: String, queue: String },
    DeadLetter { queue: String, dead_letter: String },
    Watch { table: String, name: String, target: String },
    Schedule { name: String, target: String },
    Webhook { queue: String, url: String },
}

impl Link {
    fn new(link: access::Link) -> Self {
        match link {
            access::Link::Subscription { topic, queue } => Self::Subscription { topic, queue },
            access::Link::DeadLetter { queue, dead_letter } => Self::DeadLetter { queue, dead_letter },
            access::Link::Watch { table, name, target } => Self::Watch { table, name, target },
            access::Link::Schedule { name, target } => Self::Schedule { name, target },
            access::Link::Webhook { queue, url } => Self::Webhook { queue, url },
        }
    }
}

/// What has come of revoking a key.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Revocation {
    /// The keys that went with it.
    pub keys: Vec<KeyInfo>,
    /// What any of them made, and still stands.
    pub links: Vec<Link>,
}

#[doc(hidden)]
impl From<fabriq_calls::Revocation> for Revocation {
    fn from(fabriq_calls::Revocation { keys, links }: fabriq_calls::Revocation) -> Self {
        Self { keys: keys.into_iter().map(KeyInfo::from).collect(), links: links.into_iter().map(Link::new).collect() }
    }
}

/// An access key, without its secret.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyInfo {
    /// The `KEY` of a URL.
    pub id: String,
    /// What its maker called it. Two keys may have one name.
    pub name: String,
    /// What it may do. Scopes that this client does not know are left out.
    pub rights: Vec<Right>,
    /// `None` for a root key, which derives from the cluster's secret.
    pub created_at: Option<SystemTime>,
}

#[doc(hidden)]
impl From<KeyEntry> for KeyInfo {
    fn from(KeyEntry { id, name, rights, created_at }: KeyEntry) -> Self {
        let created_at = (created_at > 0).then(|| SystemTime::UNIX_EPOCH + Duration::from_micros(created_at));
        Self { id, name, rights: rights.into_iter().filter_map(Right::from_stored).collect(), created_at }
    }
}

/// A key that was just made. The cluster never tells its secret again.
#[derive(Clone)]
#[non_exhaustive]
pub struct NewKey {
    /// The `KEY` of a URL.
    pub id: String,
    /// The `SECRET` of a URL.
    pub secret: String,
}

impl fmt::Debug for NewKey {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("NewKey").field("id", &self.id).finish_non_exhaustive()
    }
}

impl Client {
    /// Makes an access key with up to 64 rights.
    pub async fn create_key(&self, name: &str, rights: impl IntoIterator<Item = Right>) -> Result<NewKey, Error> {
        let (id, secret) = self.caller.create_key(name, rights.into_iter().map(Into::into).collect()).await?;
        Ok(NewKey { id, secret })
    }

    /// All keys: the root key, and then the others from the oldest.
    pub async fn list_keys(&self) -> Result<Vec<KeyInfo>, Error> {
        Ok(self.caller.list_keys().await?.into_iter().map(KeyInfo::from).collect())
    }

    /// The ids of the keys that a key made, and that those made in turn.
    pub async fn descendants_of_key(&self, id: &str) -> Result<Vec<String>, Error> {
        Ok(self.caller.made_by(id).await?.descendants)
    }

    /// The links that a key made and that still stand. For a revoked key, also those of the keys that went with it.
    pub async fn links_of_key(&self, id: &str) -> Result<Vec<Link>, Error> {
        Ok(self.caller.made_by(id).await?.links.into_iter().map(Link::new).collect())
    }

    /// Revokes a key, with the keys that it made and theirs. When this returns no shard takes a request with any of
    /// them, and each node ends their connections. Their [links](Self::links_of_key) stay.
    pub async fn revoke_key(&self, id: &str) -> Result<(), Error> {
        self.change(RevokeKey { id: id.to_owned() }).await
    }

    /// [`revoke_key`](Self::revoke_key), with a report of the keys that went too and of the links that stay.
    pub async fn revoke_key_with_report(&self, id: &str) -> Result<Revocation, Error> {
        Ok(self.caller.revoke_key(id, self.router.key()).await?.into())
    }

    /// The key that this client uses, or [`Denied`](crate::ErrorKind::Denied) once it is revoked. This needs no majority.
    pub async fn own_key(&self) -> Result<KeyInfo, Error> {
        let key = self.router.ask_home::<Keys>(GetKey.into()).await?.keys.pop();
        key.map(KeyInfo::from).ok_or_else(|| Error::new(Code::UNEXPECTED, "the node's reply holds no key"))
    }
}
