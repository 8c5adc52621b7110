//! A zipped shapefile: its shapes, their records, and its coordinate system.

use std::io::Cursor;

use encoding_rs::Encoding;
use geo::{Area, Geometry, Intersects, MultiPolygon, Polygon};
use serde_json::{Map, Value};
use shapefile::{
    Shape, ShapeReader,
    dbase::{
        FieldValue, ReaderBuilder, Record,
        encoding::{DynEncoding, EncodingRs},
    },
};

use super::{Archive, feature};
use crate::{Error, Result, error::excerpt, read::columns::fold};

/// WGS 84, and the two continental datums that lie within two metres of it, as their names are spelt.
const DATUMS: [&str; 8] = [
    "wgs1984",
    "wgs84",
    "worldgeodeticsystem1984",
    "northamerican1983",
    "northamericandatum1983",
    "etrs1989",
    "etrs89",
    "europeanterrestrialreferencesystem1989",
];

fn invalid(error: impl std::fmt::Display) -> Error {
    Error::invalid(format!("it is not a valid shapefile: {error}"))
}

/// Refuses a `.prj` that names anything but longitude and latitude on one of those datums.
fn check_system(definition: &str) -> Result<()> {
    let upper = definition.trim().to_uppercase();
    let datum = upper.split_once("DATUM").and_then(|(_, rest)| rest.split('"').nth(1)).map(fold).unwrap_or_default();
    if upper.is_empty() || fold(&upper).starts_with("geog") && DATUMS.iter().any(|known| datum.contains(known)) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the coordinate system {} is projected or on another datum; convert the file to WGS 84 longitude and latitude, \
         as with `ogr2ogr -t_srs EPSG:4326`",
        excerpt(definition.split('"').nth(1).unwrap_or(definition))
    )))
}

/// A shapefile's rings come in any order, so each hole goes to the smallest outer ring around it.
fn with_holes_in_place(polygons: MultiPolygon) -> MultiPolygon {
    let (outers, holes): (Vec<_>, Vec<_>) = polygons.into_iter().map(Polygon::into_inner).unzip();
    let solids: Vec<Polygon> = outers.into_iter().map(|ring| Polygon::new(ring, Vec::new())).collect();
    let mut polygons = solids.clone();
    for (follows, holes) in holes.into_iter().enumerate() {
        for hole in holes {
            let around = (0..solids.len()).filter(|&at| hole.coords().all(|corner| solids[at].intersects(corner)));
            let smallest =
                around.min_by(|&one, &other| solids[one].unsigned_area().total_cmp(&solids[other].unsigned_area()));
            polygons[smallest.unwrap_or(follows)].interiors_push(hole);
        }
    }
    MultiPolygon(polygons)
}

fn value(field: FieldValue) -> Value {
    let number =
        |number: f64| if number.fract() == 0.0 && number.abs() < 1e15 { (number as i64).into() } else { number.into() };
    match field {
        FieldValue::Character(text) => text.into(),
        FieldValue::Memo(text) => text.into(),
        FieldValue::Logical(truth) => truth.into(),
        FieldValue::Integer(whole) => whole.into(),
        FieldValue::Numeric(value) => value.map_or(Value::Null, number),
        FieldValue::Float(value) => value.into(),
        FieldValue::Currency(value) | FieldValue::Double(value) => number(value),
        FieldValue::Date(date) => {
            date.map(|date| format!("{:04}-{:02}-{:02}", date.year(), date.month(), date.day())).into()
        }
        FieldValue::DateTime(at) => {
            let time = at.time();
            let date = value(FieldValue::Date(Some(at.date())));
            let date = date.as_str().unwrap_or_default();
            format!("{date}T{:02}:{:02}:{:02}", time.hours(), time.minutes(), time.seconds()).into()
        }
    }
}

fn item((shape, record): (Shape, Record)) -> Result<Value> {
    let geometry = match shape {
        Shape::NullShape => None,
        shape => Some(match Geometry::try_from(shape).map_err(invalid)? {
            Geometry::MultiPolygon(polygons) if polygons.0.len() > 1 => with_holes_in_place(polygons).into(),
            geometry => geometry,
        }),
    };
    let fields = record.into_iter().map(|(name, field)| (name, value(field)));
    let mut properties: Map<String, Value> = fields.filter(|(_, value)| !value.is_null()).collect();
    properties.sort_keys();
    let is_garbled = |text: &str| text.contains(char::REPLACEMENT_CHARACTER);
    if properties.iter().any(|(name, value)| is_garbled(name) || value.as_str().is_some_and(is_garbled)) {
        return Err(invalid("its text is in another encoding; add a .cpg file that names it, such as 1252"));
    }
    Ok(feature(geometry.as_ref(), properties))
}

pub(super) fn read(shapes: Vec<u8>, archive: &mut Archive, encoding: Option<&'static Encoding>) -> Result<Vec<Value>> {
    check_system(&String::from_utf8_lossy(&archive.only("prj")?.unwrap_or_default()))?;
    let named = DynEncoding::from_name(&String::from_utf8_lossy(&archive.only("cpg")?.unwrap_or_default()));
    let encoding = encoding.map(|encoding| EncodingRs::from(encoding).into()).or(named);
    let table = archive.only("dbf")?.ok_or_else(|| invalid("the archive has no .dbf file"))?;
    let table = encoding.into_iter().fold(ReaderBuilder::new(), ReaderBuilder::with_encoding).build(Cursor::new(table));
    let records = table.and_then(|mut table| table.read()).map_err(invalid)?;
    let shapes = ShapeReader::new(Cursor::new(shapes)).and_then(ShapeReader::read).map_err(invalid)?;
    // Only their order pairs them, and a record that is marked as deleted is not read.
    if shapes.len() != records.len() {
        return Err(invalid(format!("it has {} shapes and {} records; save it anew", shapes.len(), records.len())));
    }
    shapes.into_iter().zip(records).map(item).collect()
}
