//! What the source says of a feature.

use crate::feature::NewFeature;

/// The property that holds a feature's partition in the source.
pub(super) const GRID: &str = "grid";
pub(super) const READS_AT_ONCE: usize = 64;

/// A row of the source.
pub struct Sighting {
    pub id: String,
    pub grid: String,
    /// When it was last written, in microseconds since 1970.
    pub time: u64,
    /// With whether it is dirty, or else why the row is bad.
    pub feature: crate::Result<(NewFeature, bool)>,
    /// It has neither coordinate, as when they have expired before its other columns. Its feature is then gone.
    pub is_nowhere: bool,
}
