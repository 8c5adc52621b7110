//! Figures and their targets.

use std::{path::Path, time::Duration};

use anyhow::Result;
use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub enum Target {
    None,
    AtLeast(f64),
    Under(f64),
}

pub struct Report {
    scale: f64,
    pub figures: Vec<Value>,
}

impl Report {
    pub fn new(scale: f64) -> Self {
        Self { scale, figures: Vec::new() }
    }

    pub fn amount(&self, full: u64) -> u64 {
        ((full as f64 * self.scale) as u64).max(1)
    }

    pub fn seconds(&self, full: f64) -> Duration {
        Duration::from_secs_f64((full * self.scale).max(0.2))
    }

    pub fn figure(&mut self, name: &str, value: f64, unit: &str, target: Target) {
        let (bound, met) = match target {
            Target::None => (None, None),
            Target::AtLeast(bound) => (Some(format!("at least {bound}")), Some(value >= bound)),
            Target::Under(bound) => (Some(format!("under {bound}")), Some(value < bound)),
        };
        let verdict = bound.as_ref().map_or_else(String::new, |bound| {
            format!("  {}: {bound}", if met == Some(true) { "met" } else { "MISSED" })
        });
        println!("{name:62} {value:10.*} {unit}{verdict}", if value.abs() >= 100.0 { 0 } else { 2 });
        self.figures.push(json!({ "name": name, "value": value, "unit": unit, "target": bound, "met": met }));
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        Ok(std::fs::write(path, format!("{:#}\n", json!({ "scale": self.scale, "figures": self.figures })))?)
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(&mut values.into_iter().collect::<Vec<_>>(), 0.5)
}

pub fn quantile(values: &mut [f64], share: f64) -> f64 {
    let Some(last) = values.len().checked_sub(1) else { return f64::NAN };
    *values.select_nth_unstable_by(((values.len() as f64 * share) as usize).min(last), f64::total_cmp).1
}
