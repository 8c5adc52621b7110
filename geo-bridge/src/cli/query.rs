//! `geo-bridge query`.

use std::io::{BufWriter, Write};

use anyhow::{Result, ensure};
use fabriq_client::Client;

use super::area::{AreaFlags, numbers, read_shapes};
use crate::{
    Layer,
    earth::{Area, Point},
    feature::Feature,
    filter::Filter,
    query::{FEATURES_MAX, Page},
    read::shapes::Kind,
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("area").required(true))]
pub struct Query {
    /// The table
    table: String,
    #[command(flatten)]
    flags: AreaFlags,
    /// The K nearest to a point, the nearest first, each with its `distance` in metres
    #[arg(long, value_name = "LON,LAT,K", group = "area", allow_hyphen_values = true, value_parser = numbers::<3>)]
    nearest: Option<[f64; 3]>,
}

impl Query {
    pub async fn run(self, client: &Client) -> Result<()> {
        let layer = Layer::open(client, &self.table).await?;
        let filter = Filter::new(self.flags.filter.clone())?;
        let mut out = BufWriter::new(std::io::stdout());
        if let Some([lon, lat, count]) = self.nearest {
            ensure!(count >= 1.0 && count.fract() == 0.0, "K must be a whole number from 1 to {FEATURES_MAX}");
            for (metres, row) in layer.nearest(Point::new(lon, lat)?, count as usize, &filter).await? {
                Feature::of(&row)
                    .map_or(Ok(()), |feature| writeln!(out, "{}", Feature { distance: Some(metres), ..feature }))?;
            }
            return Ok(out.flush()?);
        }
        let area = match &self.flags.polygons {
            Some(path) => Area::union(read_shapes(path, Kind::Polygons, None)?.into_iter().map(|shape| shape.area)),
            None => Area::take(&mut self.flags.members())?,
        };
        let mut from = None;
        loop {
            let Page { rows, next } = layer.query(&area, &filter, from, FEATURES_MAX).await?;
            rows.iter().filter_map(Feature::of).try_for_each(|feature| writeln!(out, "{feature}"))?;
            from = next;
            if from.is_none() {
                return Ok(out.flush()?);
            }
        }
    }
}
