//! The live map's files, which are in the binary.

use axum::{Router, http::Method, routing::get};
use fabriq_support::{
    api::Json,
    openapi::{Api, Operation},
};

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

#[derive(serde::Serialize, schemars::JsonSchema)]
#[schemars(inline)]
struct Config {
    tiles: Option<String>,
    attribution: String,
}

pub(super) fn routes(Tiles { tiles, attribution }: Tiles) -> Api<Shared> {
    let files = match FILES {
        [] => Router::new().route("/", get("This geo-bridge was built without its `map` feature.\n")),
        _ => fabriq_support::api::pages("", FILES, POLICY),
    };
    let text = Json::of(&Config { tiles, attribution: attribution.unwrap_or_default() }).0;
    let config = move || async move { Json::<Config>::rendered(text) };
    let page = Operation::new("map", "The live map").without_key().answers(
        "The page, or a line of text in a build without the `map` feature. Its scripts, styles and \
                 basemap lie beside it and under `/vendor/`, and need no key.",
    );
    Api::default().page("/", files, page).route(
        Method::GET,
        "/config.json",
        config,
        Operation::new("mapConfig", "The map's `--tiles` and `--attribution`")
            .without_key()
            .answers("With null for `tiles`, the map draws its offline basemap."),
    )
}
