//! Adding and listing a table's watches.

use std::collections::BTreeSet;

use fabriq_client::{Watch, WatchInfo};
pub use fabriq_fence::watch::{Definition, Event, Fence};
use jiff::Timestamp;
use serde_json::{Map, Value};

use crate::{Error, Layer, OWN_KIND, Result, earth::Point};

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
        Ok(self.table.add_watches(self.prepare(watches).await?).await?)
    }

    /// The same, but each takes the place of a live watch with its name, and tells only of features that this concerns.
    pub async fn replace_watches(&self, watches: Vec<(String, Definition)>) -> Result<()> {
        Ok(self.table.replace_watches(self.prepare(watches).await?).await?)
    }

    /// Makes what these watches need.
    async fn prepare(&self, watches: Vec<(String, Definition)>) -> Result<Vec<Watch>> {
        let fences = || watches.iter().map(|(_, definition)| &definition.fence);
        if let Some(at) = fences().filter_map(|fence| fence.expires_at).min().filter(|at| *at <= Timestamp::now()) {
            return Err(Error::invalid(format!("`expires_at` is {at}, which has passed")));
        }
        let topics = self.client.list_topics().await?;
        let tables = self.client.list_tables().await?;
        for queue in fences().map(|fence| &fence.queue).collect::<BTreeSet<_>>() {
            if tables.iter().any(|table| queue.strip_suffix(".changes") == Some(&table.name)) {
                return Err(Error::invalid(format!(
                    "`{queue}` holds a table's changes, and cannot take notifications"
                )));
            }
            // A key that may only push to the queue cannot make it, even where it exists.
            if topics.iter().all(|topic| topic.name != *queue) && self.client.queue_info(queue).await.is_err() {
                self.client.create_queue(queue).await?;
            }
        }
        if fences().any(|fence| fence.margin > 0.0) {
            self.client.create_table(&self.margins_name(), OWN_KIND).await?;
        }
        let watch = |(name, Definition { fence, json }): (String, Definition)| {
            Watch::new(name, json, &fence.cells()).target(fence.queue)
        };
        Ok(watches.into_iter().map(watch).collect())
    }

    /// The live watches, the oldest first. With a point, only those whose area holds it.
    pub async fn watches(&self, at: Option<Point>) -> Result<Vec<WatchInfo>> {
        let mut watches = self.table.watches(0).await?.watches;
        watches.retain(|watch| watch.ended.is_none() && watch.definition.starts_with(b"{"));
        if let Some(point) = at {
            watches.retain(|watch| Fence::stored(&watch.definition).is_some_and(|fence| fence.area.contains(point)));
        }
        Ok(watches)
    }
}
