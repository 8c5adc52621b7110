//! A feature: as it is written, as a row's value, and as GeoJSON.
//!
//! ```text
//! value   = u8 1, content, and while the feature is dirty, the content that a revert restores
//! content = f64 longitude, f64 latitude, u32 length, properties as a JSON object      (little-endian)
//! ```

use std::{fmt, time::SystemTime};

use fabriq_client::Row;
use jiff::Timestamp;

use crate::{
    Error, Result,
    earth::{Point, grid},
};

const FORMAT: u8 = 1;
/// A dirty feature holds two sets in one row.
const PROPERTY_BYTES_MAX: usize = 30_000;
pub(crate) const ID_BYTES_MAX: usize = 512;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Content<'a> {
    pub point: Point,
    /// A JSON object.
    pub properties: &'a str,
}

impl<'a> Content<'a> {
    /// A row's value: this content, and if the feature is dirty, what was saved.
    pub fn value(self, saved: Option<Content>) -> Vec<u8> {
        let mut value = Vec::with_capacity(21 + self.properties.len());
        value.push(FORMAT);
        for Content { point, properties } in [Some(self), saved].into_iter().flatten() {
            value.extend_from_slice([point.lon, point.lat].map(f64::to_le_bytes).as_flattened());
            value.extend_from_slice(&(properties.len() as u32).to_le_bytes());
            value.extend_from_slice(properties.as_bytes());
        }
        value
    }

    fn take(rest: &mut &'a [u8]) -> Option<Self> {
        let mut number = || Some(f64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?));
        let point = Point::new(number()?, number()?).ok()?;
        let length = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
        Some(Self { point, properties: str::from_utf8(rest.split_off(..length as usize)?).ok()? })
    }

    /// The content of a value, and what was saved.
    pub fn parse(value: &'a [u8]) -> Option<(Self, Option<Self>)> {
        let mut rest = value.strip_prefix(&[FORMAT])?;
        Some((Self::take(&mut rest)?, Self::take(&mut rest)))
    }
}

/// An id for a feature that has none.
pub fn mint_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// A feature that is within the limits and about to be written.
#[derive(Debug, Clone, PartialEq)]
pub struct NewFeature {
    pub id: String,
    pub point: Point,
    pub properties: String,
    /// When it was there, in microseconds since 1970.
    pub time: Option<u64>,
}

impl NewFeature {
    /// Without an id it gets one from its content, so that loading a file twice stores it once.
    pub fn new(id: Option<String>, point: Point, properties: String, time: Option<u64>) -> Result<Self> {
        Error::check_size("the object of properties", properties.len(), PROPERTY_BYTES_MAX, "bytes")?;
        let hash = || xxhash_rust::xxh3::xxh3_128(&Content { point, properties: &properties }.value(None));
        let id = id.unwrap_or_else(|| format!("{:032x}", hash()));
        Error::check_size("the id", id.len(), ID_BYTES_MAX, "bytes")?;
        if id.is_empty() {
            return Err(Error::invalid("the id is empty"));
        }
        Ok(Self { id, point, properties, time })
    }

    pub fn content(&self) -> Content<'_> {
        Content { point: self.point, properties: &self.properties }
    }
}

/// A stored feature. It displays as GeoJSON.
#[derive(Debug, Clone, Copy)]
pub struct Feature<'a> {
    pub row: &'a Row,
    pub content: Content<'a>,
    /// While it is dirty, what it was before the first edit.
    pub saved: Option<Content<'a>>,
    /// In an answer to a query for the nearest.
    pub distance: Option<f64>,
}

impl<'a> Feature<'a> {
    /// `None` for a row that something else has written.
    pub fn of(row: &'a Row) -> Option<Self> {
        Content::parse(row.value()).map(|(content, saved)| Self { row, content, saved, distance: None })
    }
}

/// Displays text as a JSON string.
pub struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&serde_json::to_string(self.0).map_err(|_| fmt::Error)?)
    }
}

/// Displays a value, or JSON's `null`.
pub struct OrNull<T>(pub Option<T>);

impl<T: fmt::Display> fmt::Display for OrNull<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            Some(value) => value.fmt(formatter),
            None => formatter.write_str("null"),
        }
    }
}

impl fmt::Display for Feature<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Content { point: point @ Point { lon, lat }, properties } = self.content;
        let row = self.row;
        let id = Quoted(row.key());
        let state = if self.saved.is_some() { "dirty" } else { "clean" };
        write!(out, r#"{{"type":"Feature","id":{id},"geometry":{{"type":"Point","coordinates":[{lon:?},{lat:?}]}},"#)?;
        let version = row.version();
        let cell = grid::quadkey(grid::cell(point));
        write!(out, r#""properties":{properties},"version":{version},"state":"{state}","cell":"{cell}""#)?;
        let time = row.time().and_then(|time| Timestamp::from_microsecond(time.try_into().ok()?).ok());
        let expires_at = row.expires_at().and_then(|at: SystemTime| Timestamp::try_from(at).ok());
        for (name, time) in [("time", time), ("expires_at", expires_at)] {
            time.map_or(Ok(()), |time| write!(out, r#","{name}":"{time}""#))?;
        }
        self.distance.map_or(Ok(()), |distance| write!(out, r#","distance":{distance:.3}"#))?;
        out.write_str("}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_and_cells_keep_their_bytes() {
        let content = Content { point: Point { lon: 1.0, lat: -2.0 }, properties: "{}" };
        let one = [&[0, 0, 0, 0, 0, 0, 0xf0, 0x3f][..], &[0, 0, 0, 0, 0, 0, 0, 0xc0], &[2, 0, 0, 0], b"{}"].concat();
        assert_eq!(content.value(Some(content)), [&[1], &one[..], &one].concat());
        assert_eq!(Content::parse(&content.value(None)), Some((content, None)));
        let quadkey = |lon, lat| grid::quadkey(grid::cell(Point { lon, lat }));
        assert_eq!([quadkey(-180.0, 89.9999), quadkey(179.9999, -89.9999)], ["0".repeat(17), "3".repeat(17)]);
        assert_eq!(quadkey(90.0, 45.0), format!("13{}", "0".repeat(15)));
    }
}
