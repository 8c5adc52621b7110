//! KML: each placemark is a feature, with its name, description and extended data as properties.

use kml::{
    Kml,
    types::{Element, Geometry, Placemark},
};
use serde_json::{Map, Value, json};

use super::{Wanted, feature, present};
use crate::{Error, Result};

fn invalid(error: kml::Error) -> Error {
    Error::invalid(format!("it is not valid KML: {error}"))
}

fn gather(kml: Kml, placemarks: &mut Vec<Placemark>) {
    let elements = match kml {
        Kml::Placemark(placemark) => return placemarks.push(placemark),
        Kml::KmlDocument(document) => document.elements,
        Kml::Document { elements, .. } => elements,
        Kml::Folder(folder) => folder.elements,
        _ => return,
    };
    elements.into_iter().for_each(|element| gather(element, placemarks));
}

fn add_data(element: &Element, properties: &mut Map<String, Value>) {
    let holder = match element.name.as_str() {
        "Data" => element.children.iter().find(|child| child.name == "value"),
        "SimpleData" => Some(element),
        _ => return element.children.iter().for_each(|child| add_data(child, properties)),
    };
    if let Some((name, value)) = element.attrs.get("name").zip(holder.and_then(|holder| holder.content.as_ref())) {
        properties.insert(name.clone(), value.trim().into());
    }
}

fn placemark(Placemark { name, description, geometry, mut attrs, children, .. }: Placemark) -> Result<Value> {
    let mut properties =
        present([("name", json!(name.as_deref().map(str::trim))), ("description", json!(description))]);
    children.iter().for_each(|child| add_data(child, &mut properties));
    let mut feature = feature(geometry.map(geo::Geometry::try_from).transpose().map_err(invalid)?.as_ref(), properties);
    feature["id"] = attrs.remove("id").into();
    Ok(feature)
}

/// Where lines or polygons are wanted, pins are passed over.
pub(super) fn read(text: &str, wanted: Wanted) -> Result<Vec<Value>> {
    let mut placemarks = Vec::new();
    gather(text.parse().map_err(invalid)?, &mut placemarks);
    placemarks.retain(|one| wanted == Wanted::Points || !matches!(one.geometry, Some(Geometry::Point(_))));
    placemarks.into_iter().map(placemark).collect()
}
