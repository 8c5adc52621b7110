//! What a watch is for. The cluster keeps it as the JSON object that the HTTP API takes.
//!
//! Where it matters which way a polygon's [`Edges`] go, the stored object also has `"edges": "straight"`. One that
//! lacks this is of format 1, whose edges go the shortest way.

use std::collections::BTreeSet;

use fabriq_client::{ErrorKind, Watch, WatchInfo};
use fabriq_support::api::{check_used, take};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{
    Error, Layer, Result,
    earth::{Area, Edges, grid},
    filter::Filter,
    layer::OWN_KIND,
};

/// In metres.
const MARGIN_MAX: f64 = 10_000.0;
const EDGES: &str = "edges";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    Enter,
    Update,
    Exit,
}

impl Event {
    pub fn name(self) -> &'static str {
        ["enter", "update", "exit"][self as usize]
    }
}

#[derive(Debug, Clone)]
pub struct Fence {
    pub area: Area,
    pub queue: String,
    pub filter: Filter,
    pub events: BTreeSet<Event>,
    /// A feature that has entered leaves only when it is this many metres outside.
    pub margin: f64,
}

impl Fence {
    /// `None` for a feed, and for a watch that something else has added.
    pub fn stored(definition: &[u8]) -> Option<Self> {
        let mut object: Map<String, Value> = serde_json::from_slice(definition).ok()?;
        let edges = if object.remove(EDGES).is_some() { Edges::Straight } else { Edges::Shortest };
        Self::new(object, edges).ok()
    }

    fn new(mut object: Map<String, Value>, edges: Edges) -> Result<Self> {
        let area = Area::take_with(&mut object, edges)?;
        let filter = Filter::new(object.remove("filter"))?;
        let queue = take(&mut object, "queue")?.ok_or_else(|| Error::invalid("a watch needs a `queue`"))?;
        let events = take(&mut object, "events")?.unwrap_or(BTreeSet::from([Event::Enter, Event::Update, Event::Exit]));
        let margin = take(&mut object, "margin")?.unwrap_or(0.0);
        check_used(&object)?;
        if events.is_empty() {
            return Err(Error::invalid("a watch needs at least one of the events enter, update and exit"));
        }
        if !(0.0..=MARGIN_MAX).contains(&margin) {
            return Err(Error::invalid(format!("the margin must be from 0 to {MARGIN_MAX} metres, not {margin}")));
        }
        Ok(Self { area, queue, filter, events, margin })
    }
}

/// A watch that is sound, with the definition to store for it.
pub struct Definition {
    pub fence: Fence,
    /// The same for two spellings of one watch, as far as defaults and the order of members go.
    pub json: String,
}

impl Definition {
    pub fn new(object: Map<String, Value>) -> Result<Self> {
        let fence = Fence::new(object.clone(), Edges::Straight)?;
        let mut filter = object.get("filter").filter(|filter| !filter.is_null()).cloned().unwrap_or(json!({}));
        filter.sort_all_objects();
        let mut json =
            json!({ "queue": fence.queue, "filter": filter, "events": fence.events, "margin": fence.margin });
        for (name, value) in object {
            match name.as_str() {
                "polygons" => json[name] = json!({ "type": value["type"], "coordinates": value["coordinates"] }),
                "bbox" | "circle" => json[name] = value.as_array().into_iter().flatten().map(Value::as_f64).collect(),
                _ => {}
            }
        }
        if Edges::matter_to(&json["polygons"]) {
            json[EDGES] = "straight".into();
        }
        Ok(Self { fence, json: json.to_string() })
    }
}

/// The watch by which a bridge gets every change for its sockets has this for a definition. Its name is its queue's.
pub(crate) const FEED_DEFINITION: &[u8] = b"feed";

/// A watch as the HTTP API and the command line show it.
pub fn describe(watch: &WatchInfo) -> String {
    let mut members = Map::from_iter([("name".to_owned(), watch.name.as_str().into())]);
    members.extend(serde_json::from_slice::<Map<String, Value>>(&watch.definition).unwrap_or_default());
    if members.shift_remove(EDGES).is_none() && members.get("polygons").is_some_and(Edges::matter_to) {
        members.insert(EDGES.to_owned(), "shortest".into());
    }
    Value::Object(members).to_string()
}

impl Layer {
    /// Makes missing queues, and adds the watches. Each begins with an `enter` for what is already inside.
    pub async fn add_watches(&self, watches: Vec<(String, Definition)>) -> Result<()> {
        self.replace_watches(&[], watches).await
    }

    /// Also ends the watches with the ids `old`, unless the cluster refuses the new ones for more than their names.
    pub async fn replace_watches(&self, old: &[u64], watches: Vec<(String, Definition)>) -> Result<()> {
        let fences = || watches.iter().map(|(_, definition)| &definition.fence);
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
            Watch::new(name, json, &grid::cover(&fence.area.bounds(fence.margin))).target(fence.queue)
        };
        let watches: Vec<Watch> = watches.into_iter().map(watch).collect();
        if old.is_empty() {
            return Ok(self.table.add_watches(watches).await?);
        }
        match self.table.add_watches(watches.clone()).await {
            Err(error) if error.kind() != ErrorKind::Conflict => return Err(error.into()),
            _ => self.table.end_watches(old, "").await?,
        }
        let unfinished = |error| Error::from(error).at("the old watches are removed, so add the new ones again");
        self.table.add_watches(watches).await.map_err(unfinished)
    }

    /// The live watches, the oldest first.
    pub async fn watches(&self) -> Result<Vec<WatchInfo>> {
        let mut watches = self.table.watches(0).await?.watches;
        watches.retain(|watch| watch.ended.is_none() && watch.definition.starts_with(b"{"));
        Ok(watches)
    }
}
