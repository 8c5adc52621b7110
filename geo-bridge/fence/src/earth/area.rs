//! The part of the earth that a query or a watch is about.

use geo::{Coord, coordinate_position::CoordPos};
use serde_json::{Map, Value};

use super::{
    DISTANCE_MAX, Point, Rect, check_crs,
    ring::{self, Edges, Ring},
};
use crate::{Error, Result, error::excerpt};

const VERTICES_MAX: usize = 100_000;
/// Of a corridor, to each side of its line.
const REACH_METRES_MAX: f64 = 100_000.0;
/// A line is kept in stretches of this many edges, each with its own bounds.
const STRETCH_EDGES: usize = 32;

#[derive(Debug, Clone)]
pub struct Area(Shape);

#[derive(Debug, Clone)]
enum Shape {
    Box {
        outline: Ring,
        parts: Vec<Rect>,
    },
    Circle(Point, f64),
    /// Each is its outer ring, and then its holes.
    Polygons(Vec<Vec<Ring>>),
    Corridor(Vec<Ring>, f64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Inside,
    /// Outside, by no more than the margin.
    Margin,
    Outside,
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Corridor {
    line: Value,
    metres: f64,
}

fn list<'a>(value: &'a Value, what: &str) -> Result<&'a [Value]> {
    let items = value.as_array().filter(|items| !items.is_empty()).map(Vec::as_slice);
    items.ok_or_else(|| Error::invalid(format!("{} is not a list of {what}", excerpt(value))))
}

/// What `read` makes of each ring of each polygon of a GeoJSON Polygon or MultiPolygon.
fn rings<T>(geometry: &Value, read: impl Fn(&[Point]) -> Result<T>) -> Result<Vec<Vec<T>>> {
    let polygons = match geometry["type"].as_str() {
        Some("Polygon") => std::slice::from_ref(&geometry["coordinates"]),
        Some("MultiPolygon") => list(&geometry["coordinates"], "polygons")?,
        Some(other) => {
            let other = excerpt(other);
            return Err(Error::invalid(format!(
                "the geometry type {other} is not supported here: only Polygon and MultiPolygon"
            )));
        }
        None => return Err(Error::invalid("there is no geometry with a type")),
    };
    let mut vertices = 0;
    let mut ring = |ring: &Value| {
        let positions = list(ring, "positions")?;
        vertices += positions.len();
        Error::check_size("the geometry", vertices, VERTICES_MAX, "vertices")?;
        read(&positions.iter().map(Point::corner).collect::<Result<Vec<_>>>()?)
    };
    polygons.iter().map(|rings| list(rings, "rings")?.iter().map(&mut ring).collect()).collect()
}

impl Edges {
    /// Whether it matters to this geometry which way its edges go.
    pub fn matter_to(geometry: &Value) -> bool {
        rings(geometry, |points| Ok(ring::has_long_edge(points))).is_ok_and(|rings| rings.concat().contains(&true))
    }
}

impl Area {
    /// With `west` beyond `east`, the box crosses 180 degrees.
    pub fn bbox([west, south, east, north]: [f64; 4]) -> Result<Self> {
        let Point { lon: west, lat: south } = Point::new(west, south)?;
        let Point { lon: east, lat: north } = Point::new(east, north)?;
        if south > north {
            return Err(Error::invalid("the box's south is above its north; the order is west, south, east, north"));
        }
        // Two boxes, so that no edge suffers from rounding.
        let spans = if west > east { vec![(west, 180.0), (-180.0, east)] } else { vec![(west, east)] };
        let parts = spans.into_iter().flat_map(|(west, east)| Rect { west, south, east, north }.cut()).collect();
        let east = if west > east { east + 360.0 } else { east };
        let corners = [(west, south), (east, south), (east, north), (west, north), (west, south)];
        Ok(Self(Shape::Box { outline: Ring::unrolled(corners.map(Coord::from).into())?, parts }))
    }

    pub fn circle(centre: Point, metres: f64) -> Result<Self> {
        if !(metres.is_finite() && metres >= 0.0) {
            return Err(Error::invalid(format!("the radius must be 0 or more metres, not {metres}")));
        }
        Ok(Self(Shape::Circle(centre, metres.min(DISTANCE_MAX))))
    }

    /// From a GeoJSON Polygon or MultiPolygon.
    pub fn polygons(geometry: &Value, edges: Edges) -> Result<Self> {
        rings(geometry, |points| Ring::new(points, edges)).map(|polygons| Self(Shape::Polygons(polygons)))
    }

    /// All that is within `metres` of a GeoJSON LineString or MultiLineString.
    pub fn corridor(geometry: &Value, metres: f64) -> Result<Self> {
        if !(metres > 0.0 && metres <= REACH_METRES_MAX) {
            let limits = format!("above 0 and at most {REACH_METRES_MAX} metres");
            return Err(Error::invalid(format!("a corridor's reach must be {limits}, not {metres}")));
        }
        let lines = match geometry["type"].as_str() {
            Some("LineString") => std::slice::from_ref(&geometry["coordinates"]),
            Some("MultiLineString") => list(&geometry["coordinates"], "lines")?,
            _ => {
                let other = excerpt(&geometry["type"]);
                return Err(Error::invalid(format!("a corridor needs a LineString or MultiLineString, not {other}")));
            }
        };
        let mut stretches = Vec::new();
        let mut vertices = 0;
        for line in lines {
            let positions = list(line, "positions")?;
            vertices += positions.len();
            Error::check_size("the geometry", vertices, VERTICES_MAX, "vertices")?;
            let points: Vec<Point> = positions.iter().map(Point::corner).collect::<Result<_>>()?;
            if points.len() < 2 {
                return Err(Error::invalid("a line must have at least two positions"));
            }
            for first in (0..points.len() - 1).step_by(STRETCH_EDGES) {
                stretches.push(Ring::stretch(&points[first..points.len().min(first + STRETCH_EDGES + 1)])?);
            }
        }
        Ok(Self(Shape::Corridor(stretches, metres)))
    }

    /// All that is in any of these areas that is made of polygons.
    pub fn union(areas: impl IntoIterator<Item = Self>) -> Self {
        let polygons = |area: Self| if let Shape::Polygons(polygons) = area.0 { polygons } else { Vec::new() };
        Self(Shape::Polygons(areas.into_iter().flat_map(polygons).collect()))
    }

    /// Takes the one member `bbox`, `circle`, `polygons` or `corridor` out of an object.
    pub fn take(object: &mut Map<String, Value>) -> Result<Self> {
        Self::take_with(object, Edges::Straight)
    }

    pub(crate) fn take_with(object: &mut Map<String, Value>, edges: Edges) -> Result<Self> {
        fn numbers<T: serde::de::DeserializeOwned>(value: Value, form: &str) -> Result<T> {
            serde_json::from_value(value).map_err(|_| Error::invalid(format!("{form}, as numbers")))
        }
        match ["bbox", "circle", "polygons", "corridor"].map(|name| object.remove(name)) {
            [Some(bbox), None, None, None] => Self::bbox(numbers(bbox, "`bbox` must be [west, south, east, north]")?),
            [None, Some(circle), None, None] => {
                let [lon, lat, metres] = numbers(circle, "`circle` must be [longitude, latitude, metres]")?;
                Self::circle(Point::new(lon, lat)?, metres)
            }
            [None, None, Some(geometry), None] => {
                check_crs(&geometry["crs"]).and_then(|()| Self::polygons(&geometry, edges))
            }
            [None, None, None, Some(corridor)] => {
                let Corridor { line, metres } = serde_json::from_value(corridor)
                    .map_err(|_| Error::invalid(r#"`corridor` must be {"line": GEOMETRY, "metres": NUMBER}"#))?;
                check_crs(&line["crs"]).and_then(|()| Self::corridor(&line, metres))
            }
            _ => Err(Error::invalid("give exactly one of `bbox`, `circle`, `polygons` and `corridor`")),
        }
    }

    pub fn contains(&self, point: Point) -> bool {
        let point = point.canonical();
        match &self.0 {
            Shape::Box { parts, .. } => parts.iter().any(|part| part.holds(point)),
            Shape::Circle(centre, metres) => centre.distance(point) <= *metres,
            Shape::Polygons(polygons) => polygons.iter().any(|rings| {
                rings[0].position(point) != CoordPos::Outside
                    && rings[1..].iter().all(|hole| hole.position(point) != CoordPos::Inside)
            }),
            Shape::Corridor(stretches, metres) => stretches.iter().any(|stretch| stretch.is_near(point, *metres)),
        }
    }

    pub fn place(&self, point: Point, margin: f64) -> Place {
        let is_near = || match &self.0 {
            Shape::Box { outline, .. } => outline.is_near(point, margin),
            Shape::Circle(centre, metres) => centre.distance(point) <= metres + margin,
            Shape::Polygons(polygons) => polygons.iter().flatten().any(|ring| ring.is_near(point, margin)),
            Shape::Corridor(stretches, metres) => {
                stretches.iter().any(|stretch| stretch.is_near(point, metres + margin))
            }
        };
        match self.contains(point) {
            true => Place::Inside,
            false if margin > 0.0 && is_near() => Place::Margin,
            false => Place::Outside,
        }
    }

    /// Boxes that hold the canonical form of every point that is inside, or within `margin` metres.
    pub fn bounds(&self, margin: f64) -> Vec<Rect> {
        let around = |rect: Rect, metres| rect.grown(metres).cut();
        match &self.0 {
            Shape::Box { outline, .. } => around(outline.bounds, margin).collect(),
            Shape::Circle(centre, metres) => around(Rect::at(*centre), metres + margin).collect(),
            Shape::Polygons(polygons) => {
                // A hole that strays from its polygon still has a margin.
                let rings = polygons.iter().flat_map(|rings| &rings[..if margin > 0.0 { rings.len() } else { 1 }]);
                rings.flat_map(|ring| around(ring.bounds, margin)).collect()
            }
            Shape::Corridor(stretches, metres) => {
                stretches.iter().flat_map(|stretch| around(stretch.bounds, metres + margin)).collect()
            }
        }
    }
}
