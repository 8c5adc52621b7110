//! An area on the command line.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use crate::read::shapes::{self, Kind, Shape};

pub(super) fn numbers<const N: usize>(text: &str) -> Result<[f64; N], String> {
    let finite = |number: &str| number.trim().parse().ok().filter(|number: &f64| number.is_finite());
    let numbers: Option<Vec<f64>> = text.split(',').map(finite).collect();
    numbers
        .and_then(|numbers| numbers.try_into().ok())
        .ok_or(format!("expected {N} finite numbers with commas between"))
}

fn json_value(text: &str) -> Result<Value, String> {
    serde_json::from_str(text).map_err(|error| format!(r#"expected JSON such as '{{"route": "14"}}' ({error})"#))
}

/// The flags that name an area. The command makes its group `area` required.
#[derive(clap::Args)]
pub(super) struct AreaFlags {
    /// A box. With W beyond E it crosses 180 degrees
    #[arg(long, value_name = "W,S,E,N", group = "area", allow_hyphen_values = true, value_parser = numbers::<4>)]
    pub bbox: Option<[f64; 4]>,
    /// A circle
    #[arg(long, value_name = "LON,LAT,METRES", group = "area", allow_hyphen_values = true, value_parser = numbers::<3>)]
    pub circle: Option<[f64; 3]>,
    /// The polygons of a file: GeoJSON, KML, a zipped shapefile, or CSV with a WKT column
    #[arg(long, value_name = "FILE", group = "area")]
    pub polygons: Option<PathBuf>,
    /// Only features whose properties pass, such as '{"route": "14", "speed": {"gt": 5}}'
    #[arg(long, value_name = "JSON", value_parser = json_value)]
    pub filter: Option<Value>,
}

impl AreaFlags {
    /// The box or the circle, as the HTTP API has it.
    pub fn members(&self) -> Map<String, Value> {
        let bbox = self.bbox.map(|bbox| ("bbox".to_owned(), json!(bbox)));
        bbox.into_iter().chain(self.circle.map(|circle| ("circle".to_owned(), json!(circle)))).collect()
    }
}

pub(super) fn read_shapes(path: &Path, kind: Kind, name_from: Option<&str>) -> Result<Vec<Shape>> {
    let file = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    shapes::read(&file, kind, name_from).with_context(|| path.display().to_string())
}
