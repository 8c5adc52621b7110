//! What a watch is for. The cluster keeps it as the JSON object that the HTTP API takes.
//!
//! Where it matters which way a polygon's [`Edges`] go, the stored object also has `"edges": "straight"`. One that
//! lacks this is of format 1, whose edges go the shortest way.

use std::{collections::BTreeSet, ops::RangeInclusive};

use fabriq_support::api::{check_used, take};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{
    Error, Result,
    earth::{Area, Edges, grid},
    filter::Filter,
};

/// In metres.
const MARGIN_MAX: f64 = 10_000.0;
const PROPERTY_BYTES_MAX: usize = 256 << 10;
const EDGES: &str = "edges";
const PROPERTIES: &str = "properties";
const EXPIRES_AT: &str = "expires_at";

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
    /// A JSON object that is not empty. Its notifications carry it.
    pub properties: Option<String>,
    pub expires_at: Option<Timestamp>,
}

impl Fence {
    /// `None` for a feed, and for a watch that something else has added.
    pub fn stored(definition: &[u8]) -> Option<Self> {
        let mut object: Map<String, Value> = serde_json::from_slice(definition).ok()?;
        let edges = if object.remove(EDGES).is_some() { Edges::Straight } else { Edges::Shortest };
        Self::new(object, edges).ok()
    }

    /// The cells of the features that it may concern.
    pub fn cells(&self) -> Vec<RangeInclusive<u64>> {
        grid::cover(&self.area.bounds(self.margin))
    }

    fn new(mut object: Map<String, Value>, edges: Edges) -> Result<Self> {
        let area = Area::take_with(&mut object, edges)?;
        let filter = Filter::new(object.remove("filter"))?;
        let queue = take(&mut object, "queue")?.ok_or_else(|| Error::invalid("a watch needs a `queue`"))?;
        let events = take(&mut object, "events")?.unwrap_or(BTreeSet::from([Event::Enter, Event::Update, Event::Exit]));
        let margin = take(&mut object, "margin")?.unwrap_or(0.0);
        let properties = take::<Map<String, Value>>(&mut object, PROPERTIES)?;
        let properties = properties.filter(|all| !all.is_empty()).map(|all| Value::Object(all).to_string());
        let expires_at = take::<String>(&mut object, EXPIRES_AT)?.map(|text| text.parse()).transpose();
        let expires_at =
            expires_at.map_err(|_| Error::invalid("`expires_at` must be a time such as 2026-03-25T14:05:00Z"))?;
        check_used(&object)?;
        let bytes = properties.as_ref().map_or(0, String::len);
        Error::check_size("the watch's object of properties", bytes, PROPERTY_BYTES_MAX, "bytes")?;
        if events.is_empty() {
            return Err(Error::invalid("a watch needs at least one of the events enter, update and exit"));
        }
        if !(0.0..=MARGIN_MAX).contains(&margin) {
            return Err(Error::invalid(format!("the margin must be from 0 to {MARGIN_MAX} metres, not {margin}")));
        }
        Ok(Self { area, queue, filter, events, margin, properties, expires_at })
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
        let mut properties = None;
        let bare = |geometry: &Value| json!({ "type": geometry["type"], "coordinates": geometry["coordinates"] });
        for (name, mut value) in object {
            match name.as_str() {
                "polygons" => json[name] = bare(&value),
                "corridor" => json[name] = json!({ "line": bare(&value["line"]), "metres": value["metres"].as_f64() }),
                "bbox" | "circle" => json[name] = value.as_array().into_iter().flatten().map(Value::as_f64).collect(),
                PROPERTIES => {
                    value.sort_all_objects();
                    properties = fence.properties.as_ref().map(|_| value);
                }
                _ => {}
            }
        }
        let expires_at = fence.expires_at.map(|at| at.to_string().into());
        for (name, value) in [(PROPERTIES, properties), (EXPIRES_AT, expires_at)] {
            value.into_iter().for_each(|value| json[name] = value);
        }
        if Edges::matter_to(&json["polygons"]) {
            json[EDGES] = "straight".into();
        }
        Ok(Self { fence, json: json.to_string() })
    }

    /// Whether it differs from a stored definition in no more than its expiry, and properties where that has none.
    pub fn renews(&self, stored: &[u8]) -> bool {
        let [Ok(mut old), Ok(mut new)] = [stored, self.json.as_bytes()].map(serde_json::from_slice::<Map<_, _>>) else {
            return false;
        };
        if !old.contains_key(PROPERTIES) {
            new.remove(PROPERTIES);
        }
        old.remove(EXPIRES_AT);
        new.remove(EXPIRES_AT);
        old == new
    }
}

/// A stored definition as users see it. `None` for a feed, and for a watch that something else has added.
pub fn describe(definition: &[u8]) -> Option<Map<String, Value>> {
    let mut members: Map<String, Value> = serde_json::from_slice(definition).ok()?;
    if members.shift_remove(EDGES).is_none() && members.get("polygons").is_some_and(Edges::matter_to) {
        members.insert(EDGES.to_owned(), "shortest".into());
    }
    Some(members)
}
