//! Reads the areas of watches and queries from a file of polygons or lines.

use serde_json::{Map, Value, json};

use super::{decoded, geojson, gis, head, required};
use crate::{Error, Result, earth::Area};

#[derive(Clone, Copy)]
pub enum Kind {
    Polygons,
    /// With the reach of the corridor around each.
    Lines(f64),
}

impl Kind {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Polygons => "polygon",
            Self::Lines(_) => "line",
        }
    }
}

/// One feature of such a file.
pub struct Shape {
    pub name: Option<String>,
    pub area: Area,
    /// The area as the HTTP API has it.
    pub members: Map<String, Value>,
    pub properties: Map<String, Value>,
}

fn shape(feature: &Value, kind: Kind, name_from: Option<&str>) -> Result<Shape> {
    let usual = [geojson::property(feature, "name"), Some(&feature["id"]), geojson::property(feature, "id")];
    let mut usual = usual.into_iter().filter_map(|name| geojson::scalar(name?, "").ok()?);
    let name = name_from.map(|name| required(feature, name)).transpose()?;
    let geometry = geojson::geometry(feature)?;
    let members = Map::from_iter([match kind {
        Kind::Polygons => ("polygons".to_owned(), geometry.clone()),
        Kind::Lines(metres) => ("corridor".to_owned(), json!({ "line": geometry, "metres": metres })),
    }]);
    Ok(Shape {
        name: name.or_else(|| usual.find(|name| !name.is_empty())),
        area: Area::take(&mut members.clone())?,
        members,
        properties: feature["properties"].as_object().cloned().unwrap_or_default(),
    })
}

/// Reads a whole file, or says where its first fault is. Each feature must have the property `name_from`.
pub fn read(file: &[u8], kind: Kind, name_from: Option<&str>) -> Result<Vec<Shape>> {
    let mut shapes = Vec::new();
    let mut take = |unit: &str, number: u64, feature: Result<Value>| {
        let shape = feature.and_then(|feature| shape(&feature, kind, name_from));
        shapes.push(shape.map_err(|error| error.at(format_args!("{unit} {number}")))?);
        Ok(())
    };
    if let Some(format) = gis::Format::of(file) {
        let wanted = if matches!(kind, Kind::Polygons) { gis::Wanted::Polygons } else { gis::Wanted::Lines };
        let mut features = (1..).zip(format.read(file, wanted, None)?);
        features.try_for_each(|(number, feature)| take("feature", number, Ok(feature)))?;
    } else {
        let head = head(file, None)?;
        let mut sink = |line, feature| take("line", line, feature);
        if geojson::is_json(&head) {
            geojson::read(&head, decoded(file, None)?, &mut sink)?;
        } else if !gis::wkt::read(file, &mut sink)? && !head.trim().is_empty() {
            return Err(Error::invalid("it is not GeoJSON, nor CSV with a header above a column of WKT"));
        }
    }
    if shapes.is_empty() { Err(Error::invalid(format!("it holds no {}", kind.noun()))) } else { Ok(shapes) }
}
