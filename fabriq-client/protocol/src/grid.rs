//! Index keys as the cells of a grid over plain longitude and latitude: a quadkey, with a column's bits at the even places.
//!
//! It is part of the stored format of geo-bridge's tables. A shard knows it in order to give rows the nearest first.

use std::f64::consts::PI;

/// A cell is 305 by 153 metres at the equator.
pub const LEVELS: u32 = 17;

/// A longitude and a latitude, in degrees.
pub type LonLat = [f64; 2];

/// Along a great circle, in radians.
pub fn angle([one_lon, one_lat]: LonLat, [other_lon, other_lat]: LonLat) -> f64 {
    let half_sine = |degrees: f64| (degrees.to_radians() / 2.0).sin();
    let parallels = one_lat.to_radians().cos() * other_lat.to_radians().cos();
    let haversine = half_sine(one_lat - other_lat).powi(2) + parallels * half_sine(one_lon - other_lon).powi(2);
    2.0 * haversine.sqrt().min(1.0).asin()
}

/// The number that the even bits of this one make.
fn even_bits(mut bits: u64) -> u64 {
    let masks =
        [0x5555_5555_5555_5555, 0x3333_3333_3333_3333, 0x0f0f_0f0f_0f0f_0f0f, 0x00ff_00ff_00ff_00ff, 0xffff_0000_ffff];
    for (round, mask) in masks.into_iter().enumerate() {
        bits &= mask;
        bits |= bits >> (1 << round);
    }
    bits & 0xffff_ffff
}

/// A square of cells, which is one range of index keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Block {
    pub first: u64,
    /// How many cells each side has.
    side: u64,
}

impl Block {
    pub const EARTH: Self = Self { first: 0, side: 1 << LEVELS };

    pub fn cell(first: u64) -> Self {
        Self { first, side: 1 }
    }

    pub fn last(self) -> u64 {
        self.first + self.side * self.side - 1
    }

    /// A single cell has none.
    pub fn quarters(self) -> Option<[Self; 4]> {
        let side = self.side / 2;
        (side > 0).then(|| [0, 1, 2, 3].map(|quarter| Self { first: self.first + quarter * side * side, side }))
    }

    /// From a point to the nearest one in this block.
    pub fn least_angle(self, from @ [lon, lat]: LonLat) -> f64 {
        let shares = |steps: u64| [steps, steps + self.side].map(|steps| steps as f64 / f64::from(1u32 << LEVELS));
        let [west, east] = shares(even_bits(self.first)).map(|share| share * 360.0 - 180.0);
        let [north, south] = shares(even_bits(self.first >> 1)).map(|share| 90.0 - share * 180.0);
        if (west..=east).contains(&lon) {
            return (lat - lat.clamp(south, north)).abs().to_radians();
        }
        let gap = |edge: f64| 180.0 - ((edge - lon).abs() - 180.0).abs();
        let edge = if gap(west) < gap(east) { west } else { east };
        if gap(edge) >= 90.0 {
            return angle(from, [edge, south]).min(angle(from, [edge, north]));
        }
        let foot = (lat.to_radians().tan() / gap(edge).to_radians().cos()).atan().to_degrees();
        angle(from, [edge, foot.clamp(south, north)])
    }

    /// To the furthest.
    pub fn greatest_angle(self, [lon, lat]: LonLat) -> f64 {
        PI - self.least_angle([lon - 180.0_f64.copysign(lon), -lat])
    }
}

#[test]
fn a_blocks_least_and_greatest_angles_are_those_of_its_points() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let mut block = Block::EARTH;
        let [mut west, mut north, mut width] = [-180.0, 90.0, 360.0];
        for quarter in (0..rng.u32(..=LEVELS)).map(|_| rng.u8(..4)) {
            block = block.quarters().unwrap()[usize::from(quarter)];
            width /= 2.0;
            west += f64::from(quarter % 2) * width;
            north -= f64::from(quarter / 2) * width / 2.0;
        }
        let from = [360.0, 180.0].map(|span| span * (1.1 * rng.f64() - 0.55).clamp(-0.5, 0.5));
        let steps = || (0..=32).map(|step| width * f64::from(step) / 32.0);
        let angles = steps().flat_map(|right| steps().map(move |down| angle(from, [west + right, north - down / 2.0])));
        let (least, greatest) = angles.fold((PI, 0.0), |(least, greatest), one| (one.min(least), one.max(greatest)));
        let near_enough = -1e-7..(width / 32.0).to_radians();
        assert!(near_enough.contains(&(least - block.least_angle(from))), "{block:?} from {from:?}");
        assert!(near_enough.contains(&(block.greatest_angle(from) - greatest)), "{block:?} from {from:?}");
    }
}
