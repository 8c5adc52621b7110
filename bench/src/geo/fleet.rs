//! Made-up vehicles on a square of 50 km, and a count of the fences that they cross.

use anyhow::Result;
use geo_bridge::{earth::Point, feature::NewFeature, watch::Definition};
use serde_json::{Value, json};

/// The square's south-west corner is at 0, 0.
pub const SIDE: f64 = 0.45;
/// What a vehicle covers in four seconds: 40 m.
const STEP: f64 = 0.00036;
/// Fences stand in the middles of the cells of a lattice with this many to a side.
const LATTICE: usize = 152;
const FENCE_METRES: f64 = 50.0;

pub fn definition(value: Value) -> Result<Definition> {
    Ok(Definition::new(serde_json::from_value(value)?)?)
}

fn centre(fence: usize) -> Point {
    let middle = |cell: usize| (cell as f64 + 0.5) * SIDE / LATTICE as f64;
    Point { lon: middle(fence % LATTICE), lat: middle(fence / LATTICE) }
}

struct Vehicle {
    point: Point,
    heading: (f64, f64),
    fence: Option<usize>,
}

pub struct Fleet {
    vehicles: Vec<Vehicle>,
    fences: usize,
    /// How many positions have been reported.
    pub reports: u64,
    /// How many enters and exits they must cause.
    pub crossings: u64,
}

impl Fleet {
    pub fn new(size: u64, fences: usize) -> Self {
        let mut rng = fastrand::Rng::with_seed(1);
        let vehicle = |_| {
            let point = Point { lon: rng.f64() * SIDE, lat: rng.f64() * SIDE };
            Vehicle { point, heading: (rng.f64() * std::f64::consts::TAU).sin_cos(), fence: None }
        };
        Self { vehicles: (0..size).map(vehicle).collect(), fences, reports: 0, crossings: 0 }
    }

    pub fn size(&self) -> u64 {
        self.vehicles.len() as u64
    }

    /// Watches that send enters and exits to `queue`.
    pub fn fences(&self, queue: &str, dwell: Option<&str>) -> Result<Vec<(String, Definition)>> {
        let fence = |number| {
            let Point { lon, lat } = centre(number);
            let fence = json!({ "circle": [lon, lat, FENCE_METRES], "queue": queue, "events": ["enter", "exit"], "dwell": dwell });
            Ok((format!("fence {number}"), definition(fence)?))
        };
        (0..self.fences).map(fence).collect()
    }

    /// Moves the next vehicle. Its property `report` is the number of this report.
    pub fn report(&mut self) -> NewFeature {
        let number = (self.reports % self.size()) as usize;
        let Vehicle { point, heading, fence } = &mut self.vehicles[number];
        let moved = |degrees: f64, share: f64| (degrees + share * STEP).rem_euclid(SIDE);
        *point = Point { lon: moved(point.lon, heading.0), lat: moved(point.lat, heading.1) };
        let cell = |degrees: f64| (degrees / SIDE * LATTICE as f64) as usize;
        let nearest = cell(point.lat) * LATTICE + cell(point.lon);
        let now = Some(nearest).filter(|&fence| fence < self.fences && centre(fence).distance(*point) <= FENCE_METRES);
        if now != *fence {
            self.crossings += (now.iter().count() + fence.iter().count()) as u64;
        }
        *fence = now;
        let properties = format!(r#"{{"kind":"taxi","report":{}}}"#, self.reports);
        self.reports += 1;
        NewFeature { id: format!("v{number}"), point: *point, properties, time: None }
    }
}
