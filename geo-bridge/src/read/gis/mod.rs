//! Turns the files of GIS programs into GeoJSON features. Each is read whole.

mod gpx;
mod kml;
mod shapefile;
pub(super) mod wkt;

use std::io::{Cursor, Read};

use encoding_rs::Encoding;
use geo::{Geometry, LineString, Polygon};
use quick_xml::events::Event;
use serde_json::{Map, Value, json};
use zip::ZipArchive;

use super::{decoded, items::unreadable};
use crate::{Error, Result, error::excerpt};

/// Of a file, and of each part of an archive once it is unpacked.
const BYTES_MAX: usize = 256 << 20;
const XML_DEPTH_MAX: usize = 128;
/// The root of an XML document is looked for in this much of it.
const PROLOG_BYTES: u64 = 16 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wanted {
    Points,
    Lines,
    Polygons,
}

#[derive(Clone, Copy)]
pub(super) enum Format {
    Gpx,
    Kml,
    Zip,
}

impl Format {
    /// Of a file that starts with these bytes.
    pub fn of(start: &[u8]) -> Option<Self> {
        if start.starts_with(b"PK\x03\x04") {
            return Some(Self::Zip);
        }
        let mut xml = quick_xml::Reader::from_reader(decoded(start, None).ok()?.take(PROLOG_BYTES));
        let mut buffer = Vec::new();
        loop {
            match xml.read_event_into(&mut buffer).ok()? {
                Event::Start(root) if root.local_name().as_ref() == b"gpx" => return Some(Self::Gpx),
                Event::Start(root) if root.local_name().as_ref() == b"kml" => return Some(Self::Kml),
                Event::Decl(_) | Event::Comment(_) | Event::PI(_) | Event::DocType(_) => {}
                Event::Text(text) if text.trim_ascii().is_empty() => {}
                _ => return None,
            }
        }
    }

    pub fn read(self, file: impl Read, wanted: Wanted, encoding: Option<&'static Encoding>) -> Result<Vec<Value>> {
        match self {
            Self::Gpx => gpx::read(&xml_text(file, encoding)?, wanted),
            Self::Kml => kml::read(&xml_text(file, encoding)?, wanted),
            Self::Zip => {
                let mut archive = Archive(ZipArchive::new(Cursor::new(whole(file)?)).map_err(unreadable)?);
                if let Some(shapes) = archive.only("shp")? {
                    return shapefile::read(shapes, &mut archive, encoding);
                }
                let neither = "the file is a zip archive with no shapefile or KML in it, such as a spreadsheet; \
                               convert it to CSV or GeoJSON";
                Self::Kml.read(&*archive.only("kml")?.ok_or_else(|| Error::invalid(neither))?, wanted, encoding)
            }
        }
    }
}

fn whole(file: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(BYTES_MAX as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    Error::check_size("the file", bytes.len(), BYTES_MAX, "bytes").map(|()| bytes)
}

fn text(file: impl Read, encoding: Option<&'static Encoding>) -> Result<String> {
    String::from_utf8(whole(decoded(file, encoding)?)?)
        .map_err(|_| Error::invalid(format!("it {}", super::items::NOT_UTF8)))
}

/// Makes a text fit for the parsers. They go down into each element, rely on its end and on some coordinates, and drop
/// character data.
fn xml_text(file: impl Read, encoding: Option<&'static Encoding>) -> Result<String> {
    let text = text(file, encoding)?;
    let mut xml = quick_xml::Reader::from_str(&text);
    xml.config_mut().expand_empty_elements = true;
    let mut plain = quick_xml::Writer::new(Vec::with_capacity(text.len()));
    let mut depth = 0;
    let mut is_blank = false;
    let mut has_coordinates = false;
    loop {
        let event = match xml.read_event().map_err(unreadable)? {
            Event::CData(data) => Event::Text(data.escape().map_err(unreadable)?),
            event => event,
        };
        match &event {
            Event::Start(start) => {
                depth += 1;
                is_blank = true;
                has_coordinates &= start.local_name().as_ref() != b"Point";
            }
            Event::End(end) => {
                depth -= 1;
                match end.local_name().as_ref() {
                    b"coordinates" => has_coordinates = !is_blank,
                    b"Point" if !has_coordinates => return Err(Error::invalid("a point's coordinates are empty")),
                    _ => {}
                }
            }
            Event::Text(text) => is_blank &= text.trim_ascii().is_empty(),
            Event::Eof if depth > 0 => return Err(Error::invalid("the file is cut off: an element has no end")),
            Event::Eof => return String::from_utf8(plain.into_inner()).map_err(unreadable),
            _ => {}
        }
        Error::check_size("the nesting of its XML", depth, XML_DEPTH_MAX, "levels")?;
        plain.write_event(event).map_err(unreadable)?;
    }
}

struct Archive(ZipArchive<Cursor<Vec<u8>>>);

impl Archive {
    /// The one part with this ending, if there is any.
    fn only(&mut self, extension: &str) -> Result<Option<Vec<u8>>> {
        let fits = |name: &str| {
            name.rsplit_once('.').is_some_and(|(_, ending)| ending.eq_ignore_ascii_case(extension))
                && !name.starts_with("__MACOSX/")
        };
        let names: Vec<String> = self.0.file_names().filter(|name| fits(name)).map(String::from).collect();
        match names.as_slice() {
            [] => Ok(None),
            [name] => whole(self.0.by_name(name).map_err(unreadable)?).map(Some),
            [one, other, ..] => Err(Error::invalid(format!(
                "the archive has both {} and {}; zip one layer by itself",
                excerpt(one),
                excerpt(other)
            ))),
        }
    }
}

fn positions(line: &LineString) -> Value {
    line.coords().map(|at| json!([at.x, at.y])).collect()
}

fn rings(polygon: &Polygon) -> Value {
    [polygon.exterior()].into_iter().chain(polygon.interiors()).map(positions).collect()
}

/// Adds the type and the coordinates of each point, line and polygon.
fn flatten(geometry: &Geometry, parts: &mut Vec<(&'static str, Value)>) {
    match geometry {
        Geometry::Point(point) => parts.push(("Point", json!([point.x(), point.y()]))),
        Geometry::MultiPoint(points) => points.iter().for_each(|point| flatten(&Geometry::Point(*point), parts)),
        Geometry::LineString(line) => parts.push(("LineString", positions(line))),
        Geometry::MultiLineString(lines) => parts.extend(lines.iter().map(|line| ("LineString", positions(line)))),
        Geometry::Polygon(polygon) => parts.push(("Polygon", rings(polygon))),
        Geometry::MultiPolygon(polygons) => parts.extend(polygons.iter().map(|polygon| ("Polygon", rings(polygon)))),
        Geometry::GeometryCollection(all) => all.iter().for_each(|one| flatten(one, parts)),
        Geometry::Line(_) | Geometry::Rect(_) | Geometry::Triangle(_) => unreachable!("no parser makes these"),
    }
}

/// A point among lines or polygons only places their label, and is left out.
fn feature(geometry: Option<&Geometry>, properties: Map<String, Value>) -> Value {
    let mut parts = Vec::new();
    geometry.inspect(|geometry| flatten(geometry, &mut parts));
    if parts.iter().any(|(kind, _)| *kind != "Point") {
        parts.retain(|(kind, _)| *kind != "Point");
    }
    let geometry = match parts.as_slice() {
        [] => Value::Null,
        [(kind, coordinates)] => json!({ "type": kind, "coordinates": coordinates }),
        [(kind, _), ..] if parts.iter().all(|(other, _)| other == kind) => {
            let all = Vec::from_iter(parts.iter().map(|(_, coordinates)| coordinates));
            json!({ "type": format!("Multi{kind}"), "coordinates": all })
        }
        _ => json!({ "type": "GeometryCollection" }),
    };
    json!({ "type": "Feature", "geometry": geometry, "properties": properties })
}

/// Those of these that have a value.
fn present<const N: usize>(members: [(&str, Value); N]) -> Map<String, Value> {
    members.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.to_owned(), value)).collect()
}
