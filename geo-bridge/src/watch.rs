//! Adding and listing a table's watches.

use std::{collections::BTreeSet, time::Duration};

use fabriq_client::{QueueOptions, TableInfo, TopicOptions, Watch, WatchInfo};
use fabriq_fence::needs::{COMPANION_MARK, Companion, Need, QUEUE_PATIENCE, Relay, companion_definition};
pub use fabriq_fence::watch::{Definition, Event, Fence, Near};
use jiff::Timestamp;
use serde_json::{Map, Value};

use crate::{Error, KIND, Layer, OWN_KIND, Result, earth::Point};

/// The watch by which a bridge gets every change for its sockets has this for a definition. Its name is its queue's.
pub(crate) const FEED_DEFINITION: &[u8] = b"feed";

/// A watch as the HTTP API and the command line show it.
pub fn describe(watch: &WatchInfo) -> String {
    let mut members = Map::from_iter([("name".to_owned(), watch.name.as_str().into())]);
    members.extend(fabriq_fence::watch::describe(&watch.definition).unwrap_or_default());
    Value::Object(members).to_string()
}

impl Layer {
    /// Makes missing queues, and adds the watches. Each begins with an `enter` for what is already inside.
    pub async fn add_watches(&self, watches: Vec<(String, Definition)>) -> Result<()> {
        let (watches, companions) = self.prepare(watches).await?;
        self.table.add_watches(watches).await?;
        self.accompany(companions).await
    }

    /// The same, but each takes the place of a live watch with its name, and tells only of features that this concerns.
    pub async fn replace_watches(&self, watches: Vec<(String, Definition)>) -> Result<()> {
        let (watches, companions) = self.prepare(watches).await?;
        self.table.replace_watches(watches).await?;
        self.accompany(companions).await
    }

    pub(crate) async fn accompany(&self, companions: BTreeSet<Companion>) -> Result<()> {
        for Companion { table, log } in companions {
            let companion = Watch::new(&log, companion_definition(fastrand::u64(..)), &[0..=u64::MAX]).target(&log);
            self.client.table(&table)?.replace_watches([companion]).await?;
        }
        Ok(())
    }

    /// One for each queue of the `near` watches among these.
    pub(crate) fn relays<'a>(&self, fences: impl Iterator<Item = &'a Fence>) -> Vec<Watch> {
        let relays: BTreeSet<Relay> = fences.filter_map(|fence| fence.relay(self.table.name())).collect();
        relays
            .into_iter()
            .map(|Relay { name, definition, log }| Watch::new(name, definition, &[]).target(log))
            .collect()
    }

    async fn provide(&self, need: Need, tables: &[TableInfo]) -> Result<()> {
        let client = &self.client;
        match need {
            // Also where it exists, since that shows whether the key may watch it.
            Need::Features(name) => drop(client.create_table(&name, KIND).await?),
            Need::State(name) if tables.iter().any(|table| table.name == name && table.kind == OWN_KIND) => {}
            Need::State(name) => drop(client.create_table(&name, OWN_KIND).await?),
            Need::Queue(name) if client.queue_info(&name).await.is_ok() => {}
            Need::Queue(name) => {
                let patience = Duration::from_micros(QUEUE_PATIENCE);
                client.create_queue_with(&name, QueueOptions::new().lease(patience).max_backoff(patience)).await?;
            }
            Need::Log(name) => {
                client.create_topic_with(&name, TopicOptions::new().retention(Duration::MAX).partitions(1)).await?
            }
        }
        Ok(())
    }

    /// Makes what these watches need.
    async fn prepare(&self, watches: Vec<(String, Definition)>) -> Result<(Vec<Watch>, BTreeSet<Companion>)> {
        let fences = || watches.iter().map(|(_, definition)| &definition.fence);
        if let Some(at) = fences().filter_map(|fence| fence.expires_at).min().filter(|at| *at <= Timestamp::now()) {
            return Err(Error::invalid(format!("`expires_at` is {at}, which has passed")));
        }

        let tables = self.client.list_tables().await?;
        for queue in fences().map(|fence| &fence.queue).collect::<BTreeSet<_>>() {
            if tables.iter().any(|table| queue.strip_suffix(".changes") == Some(&table.name)) {
                return Err(Error::invalid(format!(
                    "`{queue}` holds a table's changes, and cannot take notifications"
                )));
            }
            // A key that may only push to the queue cannot make it, even where it exists.
            if self.client.queue_info(queue).await.is_err() && self.client.topic_info(queue).await.is_err() {
                self.client.create_queue(queue).await?;
            }
        }
        for need in fences().flat_map(|fence| fence.needs(self.table.name())).collect::<BTreeSet<_>>() {
            self.provide(need, &tables).await?;
        }
        let companions = fences().filter_map(|fence| fence.companion(self.table.name())).collect();
        let relays = self.relays(fences());
        let watch = |(name, Definition { fence, json }): (String, Definition)| {
            Watch::new(name, json, &fence.cells()).target(fence.queue)
        };
        Ok((watches.into_iter().map(watch).chain(relays).collect(), companions))
    }

    /// Whether a `near` watch, of this table or another, follows its features.
    pub async fn is_paired(&self) -> Result<bool> {
        let pairs = |WatchInfo { definition, .. }: &WatchInfo| {
            definition.starts_with(COMPANION_MARK.as_bytes())
                || Fence::stored(definition).is_some_and(|fence| fence.near.is_some())
        };
        Ok(self.table.watches(0).await?.watches.iter().filter(|watch| watch.ended.is_none()).any(pairs))
    }

    /// The live watches, the oldest first. With a point, only those whose area holds it.
    pub async fn watches(&self, at: Option<Point>) -> Result<Vec<WatchInfo>> {
        let mut watches = self.table.watches(0).await?.watches;
        watches.retain(|watch| watch.ended.is_none() && watch.definition.starts_with(b"{"));
        if let Some(point) = at {
            watches.retain(|watch| {
                Fence::stored(&watch.definition).and_then(|fence| fence.area).is_some_and(|area| area.contains(point))
            });
        }
        Ok(watches)
    }
}
