//! GPX: a track is one feature that moves, or a line.

use geo::{Geometry, MultiLineString};
use gpx::{Track, Waypoint};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::{Wanted, feature, present};
use crate::{Error, Result};

fn report(point: &Waypoint, id: Option<&str>) -> Value {
    let properties = [("name", json!(point.name)), ("ele", json!(point.elevation)), ("speed", json!(point.speed))];
    let mut report = feature(Some(&point.point().into()), present(properties));
    report["id"] = id.into();
    report["time"] = point.time.and_then(|time| time.format().ok()).into();
    report
}

/// A track without a name gets an id from its first point, so that those of two files stay apart.
fn reports(track: &Track) -> Vec<Value> {
    let points = || track.segments.iter().flat_map(|segment| &segment.points);
    let Some(first) = points().next() else { return Vec::new() };
    let unnamed = || format!("track-{:016x}", xxh3_64(report(first, None).to_string().as_bytes()));
    let id = track.name.clone().filter(|name| !name.is_empty()).unwrap_or_else(unnamed);
    points().map(|point| report(point, Some(&id))).collect()
}

pub(super) fn read(text: &str, wanted: Wanted) -> Result<Vec<Value>> {
    let file = gpx::read(text.as_bytes())
        .map_err(|error| Error::invalid(format!("it is not valid GPX: {:#}", anyhow::Error::new(error))))?;
    let line = |mut lines: MultiLineString, name: &Option<String>| {
        // A recorder that is switched on and off again leaves a segment of one point.
        lines.0.retain(|line| line.0.len() > 1);
        feature(Some(&Geometry::MultiLineString(lines)), present([("name", json!(name))]))
    };
    Ok(match wanted {
        Wanted::Points => {
            let waypoints = file.waypoints.iter().map(|point| report(point, None));
            waypoints.chain(file.tracks.iter().flat_map(reports)).collect()
        }
        Wanted::Lines => {
            let tracks = file.tracks.iter().map(|track| line(track.multilinestring(), &track.name));
            tracks.chain(file.routes.iter().map(|route| line(route.linestring().into(), &route.name))).collect()
        }
        Wanted::Polygons => Vec::new(),
    })
}
