//! The route that gives a feature's track.

use std::time::SystemTime;

use axum::http::Method;
use fabriq_protocol::{micros_of, time_of};
use fabriq_support::{
    api::{Json, NoMembers},
    openapi::{Api, Operation},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{
    call::{Place, Shared, json_list},
    schemas,
};
use crate::{
    Error, Result,
    history::{Step, parse_time},
    query::FEATURES_MAX,
};

const PAGE: u32 = 1000;

pub fn routes() -> Api<Shared> {
    Api::default().route(
        Method::GET,
        "/v1/tables/{table}/features/{name}/history",
        read,
        Operation::new("featureHistory", "Read where a feature has been")
            .details("The table must have a `history`. No other feature's past is read.")
            .answers("The oldest first. A page may be short or empty and still have a `next`."),
    )
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Span {
    /// Begin with what was written at this time, or so long ago as `2h`.
    from: Option<String>,
    /// End before this.
    to: Option<String>,
    /// The `next` of the page before.
    cursor: Option<String>,
    #[schemars(range(max = FEATURES_MAX), extend("default" = PAGE))]
    limit: Option<u32>,
}

#[derive(JsonSchema)]
#[schemars(inline)]
#[expect(dead_code, reason = "features are written as text")]
struct Track {
    features: Vec<schemas::PastFeature>,
    next: schemas::Next,
}

fn parse_cursor(text: &str) -> Result<(SystemTime, u64)> {
    let numbers = text.split_once('-').and_then(|(time, version)| time.parse().ok().zip(version.parse().ok()));
    numbers
        .map(|(time, version)| (time_of(time), version))
        .ok_or_else(|| Error::invalid("`cursor` is not the `next` of a page"))
}

async fn read(Place { layer, name, parameters }: Place<Span>, _: NoMembers) -> Result<Json<Track>> {
    let limit = parameters.limit.unwrap_or(PAGE);
    Error::check_size("the page", limit as usize, FEATURES_MAX, "features")?;
    let from = parameters.from.as_deref().map(parse_time).transpose()?.unwrap_or(SystemTime::UNIX_EPOCH);
    let from = parameters.cursor.as_deref().map(parse_cursor).transpose()?.unwrap_or((from, 0));
    let page = layer.table.history(&name, from, parameters.to.as_deref().map(parse_time).transpose()?, limit).await?;
    let features = json_list(page.changes.iter().map(|change| Step(&name, change)));
    let next = Value::from(page.next.map(|(time, version)| format!("{}-{version}", micros_of(time))));
    Ok(Json::rendered(format!(r#"{{"features":{features},"next":{next}}}"#)))
}
