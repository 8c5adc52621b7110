//! What a watch is for. The cluster keeps it as the JSON object that the HTTP API takes.
//!
//! Where it matters which way a polygon's [`Edges`] go, the stored object also has `"edges": "straight"`. One that
//! lacks this is of format 1, whose edges go the shortest way.

use fabriq_protocol::{
    MILLISECOND, Micros, SECOND, limits, micros,
    table::{HELPER_SUFFIXES, is_named_as_state},
};
use std::{collections::BTreeSet, ops::RangeInclusive, time::Duration};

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
const NEAR_MAX: f64 = 100_000.0;
const SPAN_MIN: Micros = 100 * MILLISECOND;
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
    Dwell,
    Silent,
}

impl Event {
    pub fn name(self) -> &'static str {
        ["enter", "update", "exit", "dwell", "silent"][self as usize]
    }
}

/// Pairs each feature with those of a table that are within a distance.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Near {
    pub table: String,
    pub metres: f64,
    /// Only with those that have the same value of this property.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pair_by: Option<String>,
}

impl Near {
    fn check(&self) -> Result<()> {
        limits::check_name(&self.table).map_err(Error::invalid)?;
        Error::check_size("the other table's name", self.table.len(), crate::TABLE_NAME_BYTES_MAX, "bytes")?;
        if !(self.metres > 0.0 && self.metres <= NEAR_MAX) {
            return Err(Error::invalid(format!(
                "`near` must be above 0 and at most {NEAR_MAX} metres, not {}",
                self.metres
            )));
        }
        Ok(())
    }
}

/// Takes out a member that is text such as `5m`, or a number of seconds.
fn take_span(object: &mut Map<String, Value>, name: &str) -> Result<Option<Micros>> {
    let Some(value) = take::<Value>(object, name)? else { return Ok(None) };
    let span = match value.as_str() {
        Some(text) => fabriq_support::duration(text).ok(),
        None => value.as_f64().and_then(|seconds| Duration::try_from_secs_f64(seconds + 5e-7).ok()),
    };
    let span = span
        .map(micros)
        .ok_or_else(|| Error::invalid(format!("`{name}` must be a time such as \"5m\", or a number of seconds")))?;
    limits::check_span(&format!("`{name}`"), span, SPAN_MIN, limits::DELAY_MAX).map_err(Error::invalid)?;
    Ok(Some(span))
}

#[derive(Debug, Clone)]
pub struct Fence {
    /// It has one of these two.
    pub area: Option<Area>,
    pub near: Option<Near>,
    /// After how long inside a feature dwells, and after how long without a report it is silent.
    pub dwell: Option<Micros>,
    pub silence: Option<Micros>,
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
        self.area.as_ref().map_or_else(|| vec![0..=u64::MAX], |area| grid::cover(&area.bounds(self.margin)))
    }

    pub fn is_timed(&self) -> bool {
        self.dwell.is_some() || self.silence.is_some()
    }

    fn new(mut object: Map<String, Value>, edges: Edges) -> Result<Self> {
        let near = take::<Near>(&mut object, "near")?;
        near.iter().try_for_each(Near::check)?;
        let area = near.is_none().then(|| Area::take_with(&mut object, edges)).transpose()?;
        let dwell = take_span(&mut object, "dwell")?;
        let silence = take_span(&mut object, "silence")?;
        let filter = Filter::new(object.remove("filter"))?;
        let queue: String = take(&mut object, "queue")?.ok_or_else(|| Error::invalid("a watch needs a `queue`"))?;
        let mut events =
            take(&mut object, "events")?.unwrap_or(BTreeSet::from([Event::Enter, Event::Update, Event::Exit]));
        let margin = take(&mut object, "margin")?.unwrap_or(0.0);
        let properties = take::<Map<String, Value>>(&mut object, PROPERTIES)?;
        let properties = properties.filter(|all| !all.is_empty()).map(|all| Value::Object(all).to_string());
        let expires_at = take::<String>(&mut object, EXPIRES_AT)?.map(|text| text.parse()).transpose();
        let expires_at =
            expires_at.map_err(|_| Error::invalid("`expires_at` must be a time such as 2026-03-25T14:05:00Z"))?;
        check_used(&object)?;
        let bytes = properties.as_ref().map_or(0, String::len);
        Error::check_size("the watch's object of properties", bytes, PROPERTY_BYTES_MAX, "bytes")?;
        for (event, span, member) in [(Event::Dwell, dwell, "dwell"), (Event::Silent, silence, "silence")] {
            if span.is_some() {
                events.insert(event);
            } else if events.contains(&event) {
                return Err(Error::invalid(format!("the event {} needs a time for `{member}`", event.name())));
            }
        }
        if near.is_some() {
            events.remove(&Event::Update);
            if margin != 0.0 || dwell.is_some() || silence.is_some() || events.is_empty() {
                return Err(Error::invalid(
                    "a `near` watch has only enters and exits, and no margin, dwell or silence",
                ));
            }
        }
        if HELPER_SUFFIXES.iter().any(|suffix| queue.ends_with(suffix)) {
            return Err(Error::invalid(format!("`{queue}` is a name that bridges use, and cannot take notifications")));
        }
        if let Some(Near { table, .. }) = near.as_ref().filter(|near| is_named_as_state(&near.table)) {
            return Err(Error::invalid(format!("`{table}` is a name that bridges use, and holds no features")));
        }
        if events.is_empty() {
            return Err(Error::invalid(
                "a watch needs at least one of the events enter, update, exit, dwell and silent",
            ));
        }
        if !(0.0..=MARGIN_MAX).contains(&margin) {
            return Err(Error::invalid(format!("the margin must be from 0 to {MARGIN_MAX} metres, not {margin}")));
        }
        Ok(Self { area, near, dwell, silence, queue, filter, events, margin, properties, expires_at })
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
        let [dwell, silence] =
            [fence.dwell, fence.silence].map(|span| span.map(|span| json!(span as f64 / SECOND as f64)));
        let near = fence.near.as_ref().map(|near| json!(near));
        for (name, value) in
            [("near", near), ("dwell", dwell), ("silence", silence), (PROPERTIES, properties), (EXPIRES_AT, expires_at)]
        {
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
