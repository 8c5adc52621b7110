//! The live map's files, which are in the binary.

use axum::{Router, http::header, routing::get};
use serde_json::json;

use super::{Json, Shared};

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

fn media_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "application/json",
    }
}

pub(super) fn router(Tiles { tiles, attribution }: Tiles) -> Router<Shared> {
    if FILES.is_empty() {
        return Router::new().route("/", get("This geo-bridge was built without its `map` feature.\n"));
    }
    let config = json!({ "tiles": tiles, "attribution": attribution.unwrap_or_default() }).to_string();
    FILES.iter().fold(Router::new().route("/config.json", get(async move || Json(config))), |router, &(name, bytes)| {
        let headers = [
            (header::CONTENT_TYPE, media_type(name)),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        router.route(if name == "/index.html" { "/" } else { name }, get((headers, bytes)))
    })
}
