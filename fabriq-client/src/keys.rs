//! Access keys: creating, listing and revoking them.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use fabriq_protocol::{
    CATALOG,
    access::{
        self, CREATED_PREFIX, CreateKey, END_OF_NAME, GetKey, KeyEntry, Keys, Links, ListKeys, ListLinks, RevokeKey,
    },
};

use crate::{Client, Error, ErrorKind, random};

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

    fn into_stored(self) -> access::Right {
        let prefix = if self.is_exact { format!("{}{END_OF_NAME}", self.prefix) } else { self.prefix };
        access::Right { scope: SCOPES[self.scope as usize].1, prefix }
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

impl KeyInfo {
    fn new(KeyEntry { id, name, rights, created_at }: KeyEntry) -> Self {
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
        let (id, secret) =
            (format!("{CREATED_PREFIX}{}", hex::encode_upper(random::<9>()?)), hex::encode(random::<20>()?));
        let rights = rights.into_iter().map(Right::into_stored).collect();
        self.change(CreateKey { id: id.clone(), secret: secret.clone(), name: name.to_owned(), rights }).await?;
        Ok(NewKey { id, secret })
    }

    /// All keys: the root key, and then the others from the oldest.
    pub async fn list_keys(&self) -> Result<Vec<KeyInfo>, Error> {
        Ok(self.read::<Keys>(CATALOG, ListKeys.into()).await?.keys.into_iter().map(KeyInfo::new).collect())
    }

    /// The ids of the keys that a key made, and that those made in turn.
    pub async fn descendants_of_key(&self, id: &str) -> Result<Vec<String>, Error> {
        Ok(self.read::<Links>(CATALOG, ListLinks { key: id.to_owned() }.into()).await?.descendants)
    }

    /// The links that a key made and that still stand. For a revoked key, also those of the keys that went with it.
    pub async fn links_of_key(&self, id: &str) -> Result<Vec<Link>, Error> {
        let Links { links, .. } = self.read(CATALOG, ListLinks { key: id.to_owned() }.into()).await?;
        let link = |link| match link {
            access::Link::Subscription { topic, queue } => Link::Subscription { topic, queue },
            access::Link::DeadLetter { queue, dead_letter } => Link::DeadLetter { queue, dead_letter },
            access::Link::Watch { table, name, target } => Link::Watch { table, name, target },
        };
        Ok(links.into_iter().map(link).collect())
    }

    /// Revokes a key, with the keys that it made and theirs. When this returns no shard takes a request with any of
    /// them, and each node ends their connections. Their [links](Self::links_of_key) stay.
    pub async fn revoke_key(&self, id: &str) -> Result<(), Error> {
        self.change(RevokeKey { id: id.to_owned() }).await
    }

    /// The key that this client uses, or [`Denied`](ErrorKind::Denied) once it is revoked. This needs no majority.
    pub async fn own_key(&self) -> Result<KeyInfo, Error> {
        let key = self.ask_home::<Keys>(GetKey.into()).await?.keys.pop();
        key.map(KeyInfo::new).ok_or_else(|| Error::new(ErrorKind::Other, "the node's reply holds no key"))
    }
}
