//! Geometry that is right everywhere on earth. Distances are on a sphere; edges are straight in longitude and
//! latitude, as GeoJSON has them; a boundary is inside.

mod area;
pub mod grid;
mod ring;

use fabriq_protocol::grid::{LonLat, angle};
use serde_json::Value;

pub use self::{
    area::{Area, Place},
    ring::Edges,
};
use crate::{Error, Result, error::excerpt};

/// The mean radius, in metres.
pub const RADIUS: f64 = 6_371_008.8;
/// No two points are further apart than this.
pub const DISTANCE_MAX: f64 = RADIUS * std::f64::consts::PI;
/// Files that went through a projection often pass a limit by this many degrees.
const ROUNDING: f64 = 1e-9;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Point {
    pub lon: f64,
    pub lat: f64,
}

/// Refuses a coordinate system other than longitude and latitude.
pub fn check_crs(crs: &Value) -> Result<()> {
    let name = [&crs["properties"]["name"], &crs["properties"]["code"], crs].into_iter().find(|name| !name.is_null());
    let Some(name) = name.map(|name| name.as_str().map_or_else(|| name.to_string(), str::to_owned)) else {
        return Ok(());
    };
    // WGS 84 by its names, and the two continental systems that lie within two metres of it.
    if ["CRS84", "4326", "4979", "4269", "4258"]
        .iter()
        .any(|code| name.to_uppercase().rsplit([':', '/']).next() == Some(code))
    {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the coordinate system {} is projected or unknown; convert the file to WGS 84 longitude and latitude",
        excerpt(name)
    )))
}

fn pair(position: &Value) -> Result<(f64, f64)> {
    let number = |value: &Value| value.as_number().and_then(|number| number.as_str().parse().ok());
    let pair = position.as_array().and_then(|numbers| Some((number(numbers.first()?)?, number(numbers.get(1)?)?)));
    pair.ok_or_else(|| Error::invalid(format!("{} is not [longitude, latitude]", excerpt(position))))
}

impl Point {
    pub fn new(lon: f64, lat: f64) -> Result<Self> {
        let fits = |lon: f64, lat: f64| lon.abs() <= 180.0 + ROUNDING && lat.abs() <= 90.0 + ROUNDING;
        let fault = match () {
            () if fits(lon, lat) => return Ok(Self { lon: lon.clamp(-180.0, 180.0), lat: lat.clamp(-90.0, 90.0) }),
            () if !lon.is_finite() || !lat.is_finite() => "are not finite numbers",
            () if fits(lat, lon) => {
                "have a latitude out of range (-90 to 90); the pair may be swapped, as longitude comes first"
            }
            () if lon.abs().max(lat.abs()) > 1000.0 => {
                "are out of range, and look like a projected coordinate system; convert them to WGS 84 degrees"
            }
            () if lon.abs() > 180.0 => "have a longitude out of range (-180 to 180)",
            () => "have a latitude out of range (-90 to 90)",
        };
        Err(Error::invalid(format!("the coordinates [{lon:?}, {lat:?}] {fault}")))
    }

    /// Reads a GeoJSON position. An altitude is passed over.
    pub fn from_json(position: &Value) -> Result<Self> {
        pair(position).and_then(|(lon, lat)| Self::new(lon, lat))
    }

    /// Reads a polygon's position, whose longitude may go on past 180 degrees, to 360.
    fn corner(position: &Value) -> Result<Self> {
        let (lon, lat) = pair(position)?;
        if (180.0 + ROUNDING..=360.0).contains(&lon.abs()) && lat.abs() <= 90.0 {
            return Ok(Self { lon, lat });
        }
        Self::new(lon, lat)
    }

    /// The one spelling of this place: 180 degrees is -180, and a pole has the longitude 0.
    pub fn canonical(self) -> Self {
        let lon = match self {
            Self { lat: 90.0 | -90.0, .. } => 0.0,
            Self { lon: 180.0, .. } => -180.0,
            Self { lon, .. } => lon,
        };
        Self { lon, ..self }
    }

    /// In metres from the earth's centre. Two points are never further apart there than along a great circle.
    pub fn in_space(self) -> [f64; 3] {
        let (sine, cosine) = self.lat.to_radians().sin_cos();
        let (east, north) = self.lon.to_radians().sin_cos();
        [cosine * north, cosine * east, sine].map(|share| share * RADIUS)
    }

    pub fn lon_lat(self) -> LonLat {
        [self.lon, self.lat]
    }

    /// In metres, along a great circle.
    pub fn distance(self, other: Self) -> f64 {
        RADIUS * angle(self.canonical().lon_lat(), other.canonical().lon_lat())
    }
}

/// From `LON,LAT`.
impl std::str::FromStr for Point {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let pair = text.split_once(',').and_then(|(lon, lat)| lon.trim().parse().ok().zip(lat.trim().parse().ok()));
        let (lon, lat) = pair.ok_or_else(|| Error::invalid(format!("{} is not LON,LAT", excerpt(text))))?;
        Self::new(lon, lat)
    }
}

/// A box in plain degrees. Its east may lie past 180, or its west before -180, until it is cut.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rect {
    pub west: f64,
    pub south: f64,
    pub east: f64,
    pub north: f64,
}

impl Rect {
    fn at(Point { lon, lat }: Point) -> Self {
        Self { west: lon, south: lat, east: lon, north: lat }
    }

    fn holds(&self, Point { lon, lat }: Point) -> bool {
        (self.west..=self.east).contains(&lon) && (self.south..=self.north).contains(&lat)
    }

    /// A box that holds everything within `metres` of this one.
    fn grown(self, metres: f64) -> Self {
        let degrees = (metres / RADIUS).to_degrees() + ROUNDING;
        let south = self.south - degrees;
        let north = self.north + degrees;
        let sine = degrees.to_radians().sin() / self.south.abs().max(self.north.abs()).to_radians().cos();
        let sideways = if south <= -90.0 || north >= 90.0 { 360.0 } else { sine.min(1.0).asin().to_degrees() };
        Self { west: self.west - sideways, south: south.max(-90.0), east: self.east + sideways, north: north.min(90.0) }
    }

    /// Boxes within -180 to 180 that hold the [canonical](Point::canonical) form of each point of this one.
    fn cut(self) -> impl Iterator<Item = Rect> {
        let whole = if self.east - self.west >= 360.0 { Self { west: -180.0, east: 180.0, ..self } } else { self };
        let shifted =
            move |by: f64| Self { west: (whole.west + by).max(-180.0), east: (whole.east + by).min(180.0), ..self };
        let poles = [self.south, self.north].into_iter().filter(|lat| lat.abs() == 90.0);
        let parts =
            [0.0, -360.0, 360.0].map(shifted).into_iter().filter(|part| part.west <= part.east && part.west < 180.0);
        parts.chain(poles.map(|lat| Self::at(Point { lon: 0.0, lat })))
    }
}
