//! The live map's files, which are in the binary.

use std::{fs::File, io::Read, path::PathBuf};

use axum::{Router, http::Method, routing::get};
use fabriq_support::{
    api::Json,
    openapi::{Api, Operation},
};

use tower_http::services::ServeFile;

use super::call::Shared;

const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/map.rs"));
macro_rules! policy {
    ($sources:literal) => {
        concat!(
            "default-src 'self'; img-src * data: blob:; connect-src ",
            $sources,
            "; worker-src 'self' blob:; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'"
        )
    };
}

const POLICY: &str = policy!("'self'");
/// A style names the hosts of its tiles and fonts.
const POLICY_WITH_STYLE: &str = policy!("'self' *");
const PMTILES_PATH: &str = "/basemap.pmtiles";

#[derive(Clone)]
enum Streets {
    Tiles(String),
    Style(String),
    File(PathBuf),
}

fn streets(text: &str) -> Result<Streets, String> {
    if text.contains("{z}") {
        return Ok(Streets::Tiles(text.to_owned()));
    }
    if text.contains("://") {
        return Ok(Streets::Style(text.to_owned()));
    }
    let mut mark = [0; 8];
    File::open(text)
        .and_then(|mut file| file.read_exact(&mut mark))
        .map_err(|error| format!("cannot read it as a file: {error}"))?;
    (mark == *b"PMTiles\x03").then(|| Streets::File(text.into())).ok_or("it is no PMTiles file of version 3".to_owned())
}

#[derive(clap::Args)]
pub(crate) struct Tiles {
    /// Streets for the map: tiles such as https://HOST/{z}/{x}/{y}.png, the address of a MapLibre style, or a PMTiles
    /// file [default: an offline map of countries]
    #[arg(long, value_name = "URL_OR_FILE", value_parser = streets)]
    tiles: Option<Streets>,
    /// The credit that the map shows for the tiles
    #[arg(long, value_name = "TEXT", requires = "tiles")]
    attribution: Option<String>,
}

#[derive(Default, serde::Serialize, schemars::JsonSchema)]
#[schemars(inline)]
struct Config {
    tiles: Option<String>,
    style: Option<String>,
    /// The path at which the bridge serves its file.
    pmtiles: Option<&'static str>,
    attribution: String,
}

pub(super) fn routes(Tiles { tiles, attribution }: Tiles) -> Api<Shared> {
    let policy = if let Some(Streets::Style(_)) = tiles { POLICY_WITH_STYLE } else { POLICY };
    let mut files = match FILES {
        [] => Router::new().route("/", get("This geo-bridge was built without its `map` feature.\n")),
        _ => fabriq_support::api::pages("", FILES, policy),
    };
    let mut config = Config { attribution: attribution.unwrap_or_default(), ..Config::default() };
    match tiles {
        Some(Streets::Tiles(address)) => config.tiles = Some(address),
        Some(Streets::Style(address)) => config.style = Some(address),
        Some(Streets::File(path)) => {
            config.pmtiles = Some(PMTILES_PATH);
            files = files.route_service(PMTILES_PATH, ServeFile::new(path));
        }
        None => {}
    }
    let text = Json::of(&config).0;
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
            .answers("With null for all three sources, the map draws its offline basemap."),
    )
}
