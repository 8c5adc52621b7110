//! Finds the features that are within a fixed distance of a point. They lie in cubes around the earth's centre, so neither
//! the poles nor 180 degrees are special.

use std::sync::Arc;

use fabriq_client::Row;
use foldhash::HashMap;

use crate::{earth::Point, feature::Feature};

/// A cube's edge is this many times the distance. A search then meets three or four of them.
const EDGE: f64 = 4.0;
/// In metres.
const ROUNDING: f64 = 0.001;

/// A feature as it last was.
pub struct Tracked {
    pub row: Row,
    pub table_id: u64,
    point: Point,
    in_space: [f64; 3],
}

impl Tracked {
    pub fn new(row: Row, table_id: u64) -> Option<Arc<Self>> {
        let point = Feature::of(&row)?.content.point;
        Some(Arc::new(Self { row, table_id, point, in_space: point.in_space() }))
    }

    pub fn properties(&self) -> &str {
        Feature::of(&self.row).expect("checked by new").content.properties
    }

    pub fn distance(&self, other: &Self) -> f64 {
        self.point.distance(other.point)
    }
}

/// Only features of one party can be a pair.
pub type Party = u128;
type Cube = (Party, [i32; 3]);
/// A feature with its place, which spares most of them a look.
type Placed = ([f64; 3], Arc<Tracked>);

pub struct Space {
    metres: f64,
    cubes: HashMap<Cube, Vec<Placed>>,
}

impl Space {
    pub fn new(metres: f64) -> Self {
        Self { metres, cubes: HashMap::default() }
    }

    fn corner(&self, place: [f64; 3], shift: f64) -> [i32; 3] {
        place.map(|metres| ((metres + shift) / (EDGE * self.metres).max(1.0)).floor() as i32)
    }

    pub fn insert(&mut self, party: Party, feature: &Arc<Tracked>) {
        let cube = (party, self.corner(feature.in_space, 0.0));
        self.cubes.entry(cube).or_insert_with(|| Vec::with_capacity(1)).push((feature.in_space, feature.clone()));
    }

    pub fn remove(&mut self, party: Party, feature: &Arc<Tracked>) {
        let cube = (party, self.corner(feature.in_space, 0.0));
        let Some(features) = self.cubes.get_mut(&cube) else { return };
        features.retain(|(_, other)| !Arc::ptr_eq(other, feature));
        if features.is_empty() {
            self.cubes.remove(&cube);
        }
    }

    pub fn around<'a>(&'a self, party: Party, centre: &Tracked, mut visit: impl FnMut(&'a Arc<Tracked>)) {
        let reach = self.metres + ROUNDING;
        let [low, high] = [-reach, reach].map(|shift| self.corner(centre.in_space, shift));
        let is_close = |place: &[f64; 3]| {
            (0..3).map(|axis| (place[axis] - centre.in_space[axis]).powi(2)).sum::<f64>() <= reach * reach
        };
        for x in low[0]..=high[0] {
            for y in low[1]..=high[1] {
                for z in low[2]..=high[2] {
                    let close =
                        self.cubes.get(&(party, [x, y, z])).into_iter().flatten().filter(|(place, _)| is_close(place));
                    close
                        .filter(|(_, other)| centre.distance(other) <= self.metres)
                        .for_each(|(_, other)| visit(other));
                }
            }
        }
    }
}
