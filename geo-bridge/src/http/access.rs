//! The cluster checks each key: a caller's requests go through a client of their own.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use fabriq_client::{Client, ConnectOptions, ErrorKind};
use fabriq_support::api::denied;
use tokio::sync::{Semaphore, watch};

use crate::{Code, Error, Layer, Result, lock, nearest::FirstRadius};

/// Keys that are being checked with the cluster at once.
const CHECKS_MAX: usize = 16;
const CHECK_WAIT_MAX: Duration = Duration::from_secs(2);
const RECHECK_EVERY: Duration = Duration::from_secs(1);
const KEY_BYTES_MAX: usize = 512;
/// For this long, a table that held features is taken to still hold them.
const TABLE_KNOWN_FOR: Duration = Duration::from_secs(2);

pub(crate) struct Access {
    /// What follows the key in the cluster's URL.
    cluster: String,
    options: ConnectOptions,
    /// By the keys that the cluster has accepted.
    clients: Arc<Mutex<HashMap<String, Admitted>>>,
    checks: Semaphore,
    tables: Mutex<HashMap<String, KnownTable>>,
}

#[derive(Clone)]
struct KnownTable {
    since: Instant,
    first_radius: Arc<FirstRadius>,
}

#[derive(Clone)]
pub(crate) struct Admitted {
    pub client: Client,
    /// Closes when the key is revoked.
    pub revoked: watch::Receiver<()>,
}

impl Access {
    pub fn new(url: &str, options: ConnectOptions) -> Self {
        let cluster = url.rsplit('@').next().unwrap_or_default().to_owned();
        Self { cluster, options, clients: Arc::default(), checks: Semaphore::new(CHECKS_MAX), tables: Mutex::default() }
    }

    /// `key` is `KEY:SECRET`.
    pub async fn admit(&self, key: &str) -> Result<Admitted> {
        let known = || lock(&self.clients).get(key).cloned();
        if let Some(client) = known() {
            return Ok(client);
        }
        if key.len() > KEY_BYTES_MAX || !key.contains(':') {
            return Err(denied());
        }
        let busy = |_| Error::new(Code::Full, "too many unknown keys are being checked; try again");
        let _turn = tokio::time::timeout(CHECK_WAIT_MAX, self.checks.acquire()).await.map_err(busy)?;
        if let Some(client) = known() {
            return Ok(client);
        }
        match fabriq_client::connect_with(&format!("fabriq://{key}@{}", self.cluster), self.options.clone()).await {
            Ok(client) => {
                Ok(lock(&self.clients).entry(key.to_owned()).or_insert_with(|| self.follow(key, client)).clone())
            }
            Err(error) => {
                Err(Some(Error::from(error)).filter(|error| error.code != Code::Denied).unwrap_or_else(denied))
            }
        }
    }

    /// A socket's changes come through the bridge's own key, so the cluster would never refuse it anything.
    fn follow(&self, key: &str, client: Client) -> Admitted {
        let (valid, revoked) = watch::channel(());
        let clients = self.clients.clone();
        let key = key.to_owned();
        let checked = client.clone();
        tokio::spawn(async move {
            while !checked.own_key().await.is_err_and(|error| error.kind() == ErrorKind::Denied) {
                tokio::time::sleep(RECHECK_EVERY).await;
            }
            lock(&clients).remove(&key);
            drop(valid);
        });
        Admitted { client, revoked }
    }

    pub async fn layer(&self, client: &Client, table: &str) -> Result<Layer> {
        let known = lock(&self.tables).get(table).cloned();
        if let Some(KnownTable { since, first_radius }) = known.clone()
            && since.elapsed() < TABLE_KNOWN_FOR
        {
            return Ok(Layer { first_radius, ..Layer::new(client, table)? });
        }
        self.forget_table(table);
        let first_radius = known.map(|known| known.first_radius).unwrap_or_default();
        let layer = Layer { first_radius: first_radius.clone(), ..Layer::open(client, table).await? };
        lock(&self.tables).insert(table.to_owned(), KnownTable { since: Instant::now(), first_radius });
        Ok(layer)
    }

    pub fn forget_table(&self, table: &str) {
        lock(&self.tables).remove(table);
    }
}
