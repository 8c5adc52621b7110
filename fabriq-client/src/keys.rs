//! Access keys: creating, listing and revoking them.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use fabriq_protocol::{
    CATALOG,
    access::{self, CREATED_PREFIX, CreateKey, GetKey, KeyEntry, Keys, ListKeys, RevokeKey},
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
    /// Both of those, and make, change, link and delete. On the empty prefix, also manage keys, nodes and backups.
    Admin,
}

const SCOPES: [(Scope, access::Scope); 3] =
    [(Scope::Push, access::Scope::PUSH), (Scope::Pop, access::Scope::POP), (Scope::Admin, access::Scope::ADMIN)];

/// A scope on every queue, topic and table whose name starts with a prefix.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Right {
    /// What it allows.
    pub scope: Scope,
    /// The empty one covers every name.
    pub prefix: String,
}

impl Right {
    /// This scope on this prefix.
    pub fn new(scope: Scope, prefix: impl Into<String>) -> Self {
        Self { scope, prefix: prefix.into() }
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

impl KeyInfo {
    fn new(KeyEntry { id, name, rights, created_at }: KeyEntry) -> Self {
        let right = |access::Right { scope, prefix }| {
            Some(Right { scope: SCOPES.iter().find(|(_, number)| *number == scope)?.0, prefix })
        };
        let created_at = (created_at > 0).then(|| SystemTime::UNIX_EPOCH + Duration::from_micros(created_at));
        Self { id, name, rights: rights.into_iter().filter_map(right).collect(), created_at }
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
        let right = |Right { scope, prefix }| access::Right { scope: SCOPES[scope as usize].1, prefix };
        let (id, secret) =
            (format!("{CREATED_PREFIX}{}", hex::encode_upper(random::<9>()?)), hex::encode(random::<20>()?));
        let (name, rights) = (name.to_owned(), rights.into_iter().map(right).collect());
        self.change(CreateKey { id: id.clone(), secret: secret.clone(), name, rights }).await?;
        Ok(NewKey { id, secret })
    }

    /// All keys: the root key, and then the others from the oldest.
    pub async fn list_keys(&self) -> Result<Vec<KeyInfo>, Error> {
        Ok(self.read::<Keys>(CATALOG, ListKeys.into()).await?.keys.into_iter().map(KeyInfo::new).collect())
    }

    /// Revokes a key. When this returns no shard takes a request with it, and each node ends its connections.
    pub async fn revoke_key(&self, id: &str) -> Result<(), Error> {
        self.change(RevokeKey { id: id.to_owned() }).await
    }

    /// The key that this client uses, or [`Denied`](ErrorKind::Denied) once it is revoked. This needs no majority.
    pub async fn own_key(&self) -> Result<KeyInfo, Error> {
        let key = self.ask_home::<Keys>(GetKey.into()).await?.keys.pop();
        key.map(KeyInfo::new).ok_or_else(|| Error::new(ErrorKind::Other, "the node's reply holds no key"))
    }
}
