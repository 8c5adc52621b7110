//! A table of features, and the ways to change one.

use std::{
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use fabriq_client::{Client, ErrorKind, PendingWrite, Row, RowWrite, Table, WriteOutcome};
use fabriq_fence::{KIND, OWN_KIND, TABLE_NAME_BYTES_MAX};
use fabriq_protocol::table::{AHEAD_MAX, MOVES_SUFFIX, POSITIONS_SUFFIX, STATE_SUFFIXES, TIMERS_SUFFIX, TURN_SUFFIX};

use crate::{
    Code, Error, Result,
    earth::grid,
    error::excerpt,
    feature::{Content, Feature, NewFeature},
    nearest::FirstRadius,
};

#[derive(Debug, Clone)]
pub struct Layer {
    pub client: Client,
    pub table: Table,
    pub(crate) first_radius: Arc<FirstRadius>,
}

/// Takes "it does not exist" as success.
pub(crate) fn unless_gone(result: Result<(), fabriq_client::Error>) -> Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error.into()) })
}

impl Layer {
    /// Asks the cluster nothing.
    pub fn new(client: &Client, name: &str) -> Result<Self> {
        Error::check_size("the table's name", name.len(), TABLE_NAME_BYTES_MAX, "bytes")?;
        Ok(Self { client: client.clone(), table: client.table(name)?, first_radius: Arc::default() })
    }

    /// Makes the table, unless it exists.
    pub async fn create(client: &Client, name: &str) -> Result<Self> {
        let layer = Self::new(client, name)?;
        client.create_table(name, KIND).await?;
        Ok(layer)
    }

    pub async fn names(client: &Client) -> Result<Vec<String>> {
        Ok(client.list_tables().await?.into_iter().filter(|table| table.kind == KIND).map(|table| table.name).collect())
    }

    /// A table that exists, and holds features.
    pub async fn open(client: &Client, name: &str) -> Result<Self> {
        let layer = Self::new(client, name)?;
        if Self::names(client).await?.iter().any(|found| found == name) {
            return Ok(layer);
        }
        // A list leaves out what the key has no right to.
        if let Err(error) = layer.table.stats().await
            && error.kind() == ErrorKind::Forbidden
        {
            return Err(error.into());
        }
        Err(Error::new(Code::NotFound, format!("there is no table of features named `{name}`")))
    }

    /// The name of something that bridges keep for this table.
    pub(crate) fn name_with(&self, suffix: &str) -> String {
        format!("{}{suffix}", self.table.name())
    }

    pub async fn destroy(&self) -> Result<()> {
        let client = &self.client;
        let own = STATE_SUFFIXES.map(|suffix| self.name_with(suffix));
        let log = self.name_with(MOVES_SUFFIX);
        let has_log = client.topic_info(&log).await.is_ok();
        for table in client.list_tables().await? {
            if table.kind == OWN_KIND && own.contains(&table.name) {
                unless_gone(client.delete_table(&table.name).await)?;
            }
            let other = client.table(&table.name)?;
            if has_log && table.kind == KIND && other.find_watch(&log).await.is_ok_and(|found| found.is_some()) {
                unless_gone(other.remove_watch(&log).await)?;
            }
        }
        if has_log {
            let watches = self.table.watches(0).await?.watches;
            let relays: Vec<u64> = watches.iter().filter(|watch| watch.target == log).map(|watch| watch.id).collect();
            self.table.end_watches(&relays, "").await?;
        }
        for name in [log, self.name_with(POSITIONS_SUFFIX)].iter().filter(|_| has_log) {
            unless_gone(client.delete_topic(name).await)?;
        }
        for name in [TIMERS_SUFFIX, TURN_SUFFIX].map(|suffix| self.name_with(suffix)) {
            if client.queue_info(&name).await.is_ok() {
                unless_gone(client.delete_queue(&name).await)?;
            }
        }
        Ok(client.delete_table(self.table.name()).await?)
    }

    /// Queues a write that replaces the feature and leaves it clean. With a `version`, the feature must have that one.
    pub async fn send(
        &self,
        new_feature: &NewFeature,
        version: Option<u64>,
        ttl: Option<Duration>,
    ) -> Result<PendingWrite> {
        let value = new_feature.content().value(None);
        let write = RowWrite::put(&new_feature.id, &value).index(grid::cell(new_feature.point));
        let write =
            new_feature.time.map(|time| UNIX_EPOCH + Duration::from_micros(time)).into_iter().fold(write, RowWrite::at);
        let write = ttl.into_iter().fold(version.into_iter().fold(write, RowWrite::if_version), RowWrite::ttl);
        Ok(self.table.send(write).await?)
    }

    /// Returns the new version, as the others do.
    pub async fn put(&self, new_feature: &NewFeature, version: Option<u64>, ttl: Option<Duration>) -> Result<u64> {
        done(&new_feature.id, self.send(new_feature, version, ttl).await?.await?)
    }

    pub async fn get(&self, id: &str) -> Result<Row> {
        self.table.get(id).await?.filter(|row| Feature::of(row).is_some()).ok_or_else(|| missing(id))
    }

    /// Replaces this version of a feature with the content, and the saved content, that `change` makes of it.
    async fn revise(&self, id: &str, version: u64, change: impl FnOnce(Feature) -> Vec<u8>) -> Result<u64> {
        let row = self.get(id).await?;
        if row.version() != version {
            return done(id, WriteOutcome::Conflict(row.version()));
        }
        let value = change(Feature::of(&row).expect("checked by get"));
        let cell = grid::cell(Content::parse(&value).expect("it was just made").0.point);
        done(id, self.table.write(RowWrite::put(id, &value).index(cell).if_version(version).keep_expiry()).await?)
    }

    /// Changes a feature and marks it dirty.
    pub async fn edit(&self, new_feature: &NewFeature, version: u64) -> Result<u64> {
        self.revise(&new_feature.id, version, |old| new_feature.content().value(old.saved.or(Some(old.content)))).await
    }

    /// Changes a feature and leaves it clean.
    pub async fn replace(&self, new_feature: &NewFeature, version: u64) -> Result<u64> {
        self.revise(&new_feature.id, version, |_| new_feature.content().value(None)).await
    }

    pub async fn save(&self, id: &str, version: u64) -> Result<u64> {
        self.revise(id, version, |old| old.content.value(None)).await
    }

    /// Restores what was there before the first edit.
    pub async fn revert(&self, id: &str, version: u64) -> Result<u64> {
        self.revise(id, version, |old| old.saved.unwrap_or(old.content).value(None)).await
    }

    pub async fn delete(&self, id: &str, version: Option<u64>) -> Result<u64> {
        done(id, self.table.write(version.into_iter().fold(RowWrite::delete(id), RowWrite::if_version)).await?)
    }
}

fn missing(id: &str) -> Error {
    Error::new(Code::NotFound, format!("there is no feature {}", excerpt(id)))
}

/// Why a write is refused whose time would make its feature ignore every true report.
pub(crate) fn ahead() -> Error {
    let limit = Duration::from_micros(AHEAD_MAX).as_secs() / 60;
    Error::invalid(format!(
        "its time is in the future, over {limit} minutes ahead of the cluster's clock; a time without a zone is read as UTC"
    ))
}

fn done(id: &str, outcome: WriteOutcome) -> Result<u64> {
    let conflict = match outcome {
        WriteOutcome::Done(version) => return Ok(version),
        WriteOutcome::Ahead => return Err(ahead()),
        WriteOutcome::Conflict(0) => return Err(missing(id)),
        WriteOutcome::Conflict(version) => format!("is now at version {version}; read it again"),
        _ => "has a later time".to_owned(),
    };
    Err(Error::new(Code::Conflict, format!("feature {} {conflict}", excerpt(id))))
}
