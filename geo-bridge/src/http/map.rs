//! The live map's files, which are in the binary.

use axum::{Router, routing::get};
use fabriq_support::api::Json;
use serde_json::json;

use super::call::Shared;

const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/map.rs"));
const POLICY: &str = "default-src 'self'; img-src * data:; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'";

#[derive(clap::Args)]
pub(crate) struct Tiles {
    /// Draw the map on these tiles, such as https://HOST/{z}/{x}/{y}.png [default: an offline basemap]
    #[arg(long, value_name = "URL")]
    tiles: Option<String>,
    /// The credit that the map shows for the tiles
    #[arg(long, value_name = "TEXT", requires = "tiles")]
    attribution: Option<String>,
}

pub(super) fn router(Tiles { tiles, attribution }: Tiles) -> Router<Shared> {
    if FILES.is_empty() {
        return Router::new().route("/", get("This geo-bridge was built without its `map` feature.\n"));
    }
    let config = json!({ "tiles": tiles, "attribution": attribution.unwrap_or_default() }).to_string();
    fabriq_support::api::pages("", FILES, POLICY).route("/config.json", get(async move || Json(config)))
}
