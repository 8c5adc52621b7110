//! A ring of a polygon or a stretch of a line, unrolled so that it has no jump at 180 degrees.

use geo::{
    Area, Coord, LineString, Polygon,
    coordinate_position::{CoordPos, coord_pos_relative_to_ring},
};

use super::{Point, Rect};
use crate::{Error, Result};

#[derive(Debug, Clone)]
pub(super) struct Ring {
    line: LineString,
    /// Its west is from -180 up to 180.
    pub bounds: Rect,
    /// If it goes round the earth: the latitude of its pole, and the point where it was cut open to reach that.
    cap: Option<(f64, Point)>,
}

/// A wider edge may well be meant to cross 180 degrees.
const EDGE_DEGREES_MAX: f64 = 270.0;

/// Which way an edge goes whose ends are more than 180 degrees apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Edges {
    /// From the one longitude to the other, as RFC 7946 has it.
    Straight,
    /// Across 180 degrees, as the watches of format 1 do.
    Shortest,
}

/// Whether an edge goes from one spelling of 180 degrees to the other.
fn is_seam(from: f64, to: f64) -> bool {
    from.abs() == 180.0 && to == -from
}

/// Whether the two [`Edges`] read a ring differently.
pub(super) fn has_long_edge(points: &[Point]) -> bool {
    points.array_windows().any(|[from, to]| (to.lon - from.lon).abs() > 180.0 && !is_seam(from.lon, to.lon))
}

/// `is_flat` says that the ring, read straight, encloses nothing.
fn check_unambiguous([before, from, to, after]: &[Point; 4], is_flat: bool) -> Result<()> {
    let width = (to.lon - from.lon).abs();
    let is_along_pole = from.lat.abs() == 90.0 && to.lat == from.lat;
    // A ring that comes to a corner on 180 degrees from close by is passing through, and does not end there.
    let ends_at = |corner: &Point, beyond: &Point| {
        corner.lon.abs() == 180.0
            && (beyond.lon == corner.lon || (90.0..=EDGE_DEGREES_MAX).contains(&(beyond.lon - corner.lon).abs()))
    };
    let is_plain = width <= EDGE_DEGREES_MAX || ends_at(from, before) || ends_at(to, after);
    if width <= 180.0 || is_seam(from.lon, to.lon) || is_along_pole || is_plain && !is_flat {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the polygon's edge from longitude {} to {} is ambiguous. To cross 180 degrees go on past it, as with 185 for -175; \
         to go the long way round, add a corner between the two",
        from.lon, to.lon
    )))
}

/// Takes the jumps at 180 degrees out. With `keep_full_width`, an edge from -180 to 180 goes the whole way.
fn unroll(points: &[Point], edges: Edges, keep_full_width: bool) -> Vec<Coord> {
    let mut shift = 0.0;
    let mut last = points[0].lon;
    let unrolled = |point: &Point| {
        let from = std::mem::replace(&mut last, point.lon);
        let step = point.lon - from;
        let jumps = if is_seam(from, point.lon) { !keep_full_width } else { edges == Edges::Shortest };
        if jumps && step.abs() > 180.0 {
            shift -= 360f64.copysign(step);
        }
        Coord { x: point.lon + shift, y: point.lat }
    };
    points.iter().map(unrolled).collect()
}

fn is_closed(line: &[Coord]) -> bool {
    line.first() == line.last()
}

fn encloses_something(line: &[Coord]) -> bool {
    is_closed(line) && Polygon::new(LineString::new(line.to_vec()), Vec::new()).unsigned_area() > 1e-9
}

/// A ring's corners and the first three again, so that each edge has one before it and one after.
fn round(points: &[Point]) -> Vec<Point> {
    let mut corners = points[1..].to_vec();
    corners.dedup();
    corners.iter().cycle().take(corners.len() + 3).copied().collect()
}

/// Whether the ring comes along 180 degrees, goes from one spelling of it to the other, and turns back along it. Only
/// as a side that spans the full width is that more than a spike.
fn has_full_width_side(points: &[Point]) -> bool {
    round(points).array_windows().any(|[before, from, to, after]| {
        (to.lon - from.lon).abs() == 360.0
            && (before.lon, after.lon) == (from.lon, to.lon)
            && (before.lat - from.lat) * (after.lat - to.lat) > 0.0
    })
}

impl Ring {
    /// The winding order does not matter. A ring that goes once round the earth holds the nearer pole.
    pub fn new(points: &[Point], edges: Edges) -> Result<Self> {
        if points.len() < 4 || points.first() != points.last() {
            return Err(Error::invalid("a polygon's ring must have at least four positions, and end where it began"));
        }
        let short = unroll(points, edges, false);
        let wide = unroll(points, edges, true);
        if edges == Edges::Straight && has_long_edge(points) {
            let is_flat = !encloses_something(&wide);
            round(points).array_windows().try_for_each(|edge| check_unambiguous(edge, is_flat))?;
        }
        let is_wide = encloses_something(&wide) && (!encloses_something(&short) || has_full_width_side(points));
        let mut line = if is_wide { wide } else { short };
        if let [first, .., last] = line[..]
            && first != last
        {
            let latitudes: f64 = line.array_windows().map(|[from, to]| (from.y + to.y) * (to.x - from.x)).sum();
            let pole = 90f64.copysign(latitudes / (last.x - first.x));
            line.extend([Coord { y: pole, ..last }, Coord { y: pole, ..first }, first]);
            return Ok(Self { cap: Some((pole, points[0].canonical())), ..Self::unrolled(line)? });
        }
        Self::unrolled(line)
    }

    /// A stretch of a line, whose edges go the short way. Only its bounds and [`Self::is_near`] have a meaning.
    pub fn stretch(points: &[Point]) -> Result<Self> {
        Self::unrolled(unroll(points, Edges::Shortest, false))
    }

    /// A ring whose edges are to be taken as they are.
    pub fn unrolled(mut line: Vec<Coord>) -> Result<Self> {
        let span = |line: &[Coord], of: fn(&Coord) -> f64| {
            line.iter().map(of).fold((f64::MAX, f64::MIN), |(least, most), value| (least.min(value), most.max(value)))
        };
        let turns = ((span(&line, |at| at.x).0 + 180.0) / 360.0).floor();
        line.iter_mut().for_each(|at| at.x -= 360.0 * turns);
        let (west, east) = span(&line, |at| at.x);
        let (south, north) = span(&line, |at| at.y);
        if east - west > 540.0 {
            return Err(Error::invalid("a polygon's ring winds round the earth more than once"));
        }
        Ok(Self { line: LineString::new(line), bounds: Rect { west, south, east, north }, cap: None })
    }

    /// Where a canonical point lies.
    pub fn position(&self, point: Point) -> CoordPos {
        if let Some((pole, cut)) = self.cap
            && point.lat != cut.lat
            && (point.lat == pole || point.lon == cut.lon)
        {
            // The cut is no edge, so a point on it lies where one just beside it does.
            let beside = Point { lon: point.lon + 1e-9, ..point };
            return if point.lat == pole { CoordPos::Inside } else { self.position(beside) };
        }
        if point.lat.abs() == 90.0 && (self.bounds.south..=self.bounds.north).contains(&point.lat) {
            return CoordPos::OnBoundary;
        }
        let spellings = [0.0, 360.0, 720.0].map(|shift| Point { lon: point.lon + shift, ..point });
        let position = |Point { lon, lat }| coord_pos_relative_to_ring(Coord { x: lon, y: lat }, &self.line);
        let mut positions = spellings.into_iter().filter(|point| self.bounds.holds(*point)).map(position);
        positions.find(|position| *position != CoordPos::Outside).unwrap_or(CoordPos::Outside)
    }

    /// Whether an edge passes within `metres` of a point.
    pub fn is_near(&self, point: Point, metres: f64) -> bool {
        let reach = Rect::at(point).grown(metres);
        if self.bounds.south > reach.north || self.bounds.north < reach.south {
            return false;
        }
        let squeeze = point.lat.to_radians().cos().powi(2);
        let mut edges = self
            .line
            .lines()
            .filter(|edge| edge.start.y.min(edge.end.y) <= reach.north && edge.start.y.max(edge.end.y) >= reach.south);
        edges.any(|edge| {
            // The closest point is found on a flat map that is true near `point`.
            let along = edge.delta();
            let middle = (edge.start.x + edge.end.x) / 2.0;
            let lon = point.lon + 360.0 * ((middle - point.lon) / 360.0).round();
            let projection = (lon - edge.start.x) * along.x * squeeze + (point.lat - edge.start.y) * along.y;
            let share = projection / (along.x * along.x * squeeze + along.y * along.y).max(f64::MIN_POSITIVE);
            let closest = edge.start + along * share.clamp(0.0, 1.0);
            point.distance(Point { lon: closest.x, lat: closest.y }) <= metres
        })
    }
}
