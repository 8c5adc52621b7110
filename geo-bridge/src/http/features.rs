//! The routes that write, read and find features.

use std::time::Duration;

use axum::{extract::State, http::Method};
use fabriq_client::WriteOutcome;
use fabriq_support::{
    api::{Batch, Done, Json, NoMembers, Object, Status, check_used, take},
    openapi::{Api, Operation, absent_unless_given},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    call::{Place, Shared, json_list},
    schemas,
};
use crate::{
    Error, Result,
    earth::{Area, Point, check_crs},
    error::excerpt,
    feature::{Feature, NewFeature, mint_id},
    filter::Filter,
    layer,
    query::{Cursor, FEATURES_MAX, Page},
    read::geojson,
};

const PAGE: usize = 1000;

/// What any GeoJSON object may have.
const ANY_MEMBERS: [&str; 3] = ["type", "bbox", "crs"];
const FEATURE_MEMBERS: [&str; 4] = ["id", "geometry", "properties", "time"];
/// What the bridge adds to a feature that it gives out.
const STORED_MEMBERS: [&str; 5] = ["cell", "version", "state", "expires_at", "distance"];

const WRITTEN: (&str, &str) = (
    "Written",
    "The feature as written. If that version cannot be read back, as when it has changed again, only \
                 its id and that version.",
);

pub fn routes() -> Api<Shared> {
    Api::default()
        .route(
            Method::POST,
            "/v1/tables/{table}/features",
            write_many,
            Operation::new("writeFeatures", "Write one feature or many")
                .details(
                    "Each feature is replaced without a condition and left clean; one without an `id` gets a random \
                 one. If any is invalid, none is written. Otherwise each succeeds or fails by itself, and only \
                 when all fail does the status say so. One whose `time` is in the future fails by itself.",
                )
                .answers("A result for each feature, in order."),
        )
        .route(
            Method::GET,
            "/v1/tables/{table}/features/{name}",
            show,
            Operation::new("showFeature", "Read a feature").answers("The feature."),
        )
        .route(
            Method::PUT,
            "/v1/tables/{table}/features/{name}",
            put,
            Operation::new("putFeature", "Make or replace a feature, and leave it clean")
                .details("An `id` in the body must be the path's. A `time` older than the stored one is a conflict.")
                .shares(WRITTEN),
        )
        .route(
            Method::DELETE,
            "/v1/tables/{table}/features/{name}",
            delete,
            Operation::new("deleteFeature", "Delete a feature").answers("It is gone."),
        )
        .route(
            Method::POST,
            "/v1/tables/{table}/features/{name}/edit",
            edit,
            Operation::new("editFeature", "Change a feature and mark it dirty")
                .details(
                    "The body replaces the point and all the properties. The feature keeps its time and expiry, so a \
                 `time` is refused except in a feature that has its `cell`.",
                )
                .shares(WRITTEN),
        )
        .route(
            Method::POST,
            "/v1/tables/{table}/features/{name}/save",
            save,
            Operation::new("saveFeature", "Keep the edits, and mark the feature clean").shares(WRITTEN),
        )
        .route(
            Method::POST,
            "/v1/tables/{table}/features/{name}/revert",
            revert,
            Operation::new("revertFeature", "Restore what was there before the first edit").shares(WRITTEN),
        )
        .route(
            Method::POST,
            "/v1/tables/{table}/query",
            query,
            Operation::new("query", "Find the features in an area, or the nearest")
                .answers("By cell and id, or with `nearest` by distance."),
        )
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Versioned {
    /// The version that you last read.
    #[schemars(required)]
    version: Option<u64>,
}

impl Versioned {
    fn required(&self) -> Result<u64> {
        self.version.ok_or_else(|| Error::invalid("give the version that you last read, as `?version=N`"))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Conditional {
    /// Only if the feature has this version.
    version: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Expiring {
    /// Expire after this long, such as `30s`, and up to 3,660 days. Without it, never.
    ttl: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Put {
    /// Only if the feature has this version, or with 0, does not exist.
    version: Option<u64>,
    /// Expire after this long, such as `30s`, and up to 3,660 days. Without it, never.
    ttl: Option<String>,
}

/// Either of two forms, which the handler tells apart itself.
#[derive(JsonSchema)]
#[schemars(inline, untagged, description = "")]
#[expect(dead_code, reason = "it only describes")]
enum Either<A, B> {
    One(A),
    Other(B),
}

type Written = Json<Either<schemas::Feature, BareFeature>>;

#[derive(Serialize, JsonSchema)]
struct BareFeature {
    #[schemars(extend("const" = "Feature"))]
    r#type: &'static str,
    id: String,
    geometry: (),
    properties: (),
    #[schemars(with = "schemas::Version")]
    version: u64,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct WriteResults {
    results: Vec<WriteResult>,
}

#[derive(Default, Serialize, JsonSchema)]
#[schemars(transform = absent_unless_given, extend("oneOf" = [{ "required": ["version"] }, { "required": ["ignored"] }, { "required": ["error"] }]))]
struct WriteResult {
    id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<schemas::Version>")]
    version: Option<u64>,
    /// The stored feature has a later time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("const" = true))]
    ignored: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Error>,
}

fn ttl(text: &Option<String>) -> Result<Option<Duration>> {
    text.as_deref().map(fabriq_support::duration).transpose().map_err(Error::invalid)
}

fn check_members(object: &Value, own: &[&[&str]]) -> Result<()> {
    let is_known = |name: &str| ANY_MEMBERS.contains(&name) || own.iter().any(|names| names.contains(&name));
    let unknown = object.as_object().into_iter().flatten().find(|(name, _)| !is_known(name));
    unknown.map_or(Ok(()), |(name, _)| Err(Error::invalid(format!("the member {} is unknown", excerpt(name)))))
}

/// Whether a feature is being put back as the bridge gave it out.
fn is_as_stored(feature: &Value) -> bool {
    feature["cell"].is_string()
}

fn new_feature(feature: &Value, id: Option<String>) -> Result<NewFeature> {
    let new_feature = geojson::new_feature(feature, id, None)?;
    let others: &[&str] = match feature["type"].as_str() {
        Some("Point") => &["coordinates"],
        _ if is_as_stored(feature) => &STORED_MEMBERS,
        _ => &[],
    };
    check_members(feature, &[&FEATURE_MEMBERS, others]).map(|()| new_feature)
}

impl<P> Place<P> {
    fn new_feature(&self, feature: &Value) -> Result<NewFeature> {
        if let Some(id) = geojson::scalar(&feature["id"], "the id")?.filter(|id| *id != self.name) {
            return Err(Error::invalid(format!("`id` is {}, and the path names {}", excerpt(id), excerpt(&self.name))));
        }
        new_feature(feature, Some(self.name.clone()))
    }

    /// The feature that a write made. If it has changed again since, the caller must not go on from the later version
    /// unawares, so that one is never passed off as its own.
    async fn written(&self, version: u64) -> Result<Written> {
        let row = self.layer.table.get(&self.name).await.ok().flatten().filter(|row| row.version() == version);
        let bare = BareFeature { r#type: "Feature", id: self.name.clone(), geometry: (), properties: (), version };
        let whole = row.as_ref().and_then(Feature::of).map(|feature| feature.to_string().into());
        Ok(Json::rendered(whole.unwrap_or_else(|| Json::of(&bare).0)))
    }
}

async fn show(place: Place, _: NoMembers) -> Result<Json<schemas::Feature>> {
    Ok(Json::rendered(Feature::of(&place.layer.get(&place.name).await?).expect("checked by get").to_string()))
}

async fn put(place: Place<Put>, Object(body, _): Object<schemas::NewFeature>) -> Result<Written> {
    let new_feature = place.new_feature(&body.into())?;
    let ttl = ttl(&place.parameters.ttl)?;
    place.written(place.layer.put(&new_feature, place.parameters.version, ttl).await?).await
}

async fn edit(place: Place<Versioned>, Object(body, _): Object<schemas::NewFeature>) -> Result<Written> {
    let body = Value::Object(body);
    let new_feature = place.new_feature(&body)?;
    if new_feature.time.is_some() && !is_as_stored(&body) {
        return Err(Error::invalid("an edit keeps the feature's time; set `time` with PUT"));
    }
    place.written(place.layer.edit(&new_feature, place.parameters.required()?).await?).await
}

async fn save(place: Place<Versioned>, _: NoMembers) -> Result<Written> {
    place.written(place.layer.save(&place.name, place.parameters.required()?).await?).await
}

async fn revert(place: Place<Versioned>, _: NoMembers) -> Result<Written> {
    place.written(place.layer.revert(&place.name, place.parameters.required()?).await?).await
}

async fn delete(place: Place<Conditional>, _: NoMembers) -> Result<Done> {
    place.layer.delete(&place.name, place.parameters.version).await.map(|_| Status)
}

async fn write_many(
    place: Place<Expiring>,
    Object(body, _): Object<Either<schemas::NewFeature, schemas::NewCollection>>,
) -> Result<Batch<WriteResults>> {
    let body = Value::Object(body);
    let ttl = ttl(&place.parameters.ttl)?;
    if body["features"].is_array() {
        // Exports name their layer, and a query's page has a `next`.
        check_members(&body, &[&["features", "name", "next"]])?;
    }
    check_crs(&body["crs"])?;
    let features = body["features"].as_array().map_or(std::slice::from_ref(&body), Vec::as_slice);
    Error::check_size("the collection", features.len(), FEATURES_MAX, "features")?;
    let new_feature = |(index, feature): (usize, &Value)| {
        // Two features that are alike are still two.
        let id = feature["id"].is_null().then(mint_id);
        new_feature(feature, id)
            .map_err(|error| error.at(format_args!("nothing was written, because of feature {index}")))
    };
    let new_features: Vec<NewFeature> = features.iter().enumerate().map(new_feature).collect::<Result<_>>()?;
    let mut pending = Vec::new();
    let mut results = Vec::new();
    for new_feature in &new_features {
        pending.push(place.layer.send(new_feature, None, ttl).await?);
    }
    for (NewFeature { id, .. }, write) in new_features.iter().zip(pending) {
        results.push(write.await.map_err(Error::from).and_then(|outcome| match outcome {
            WriteOutcome::Done(version) => {
                Ok(WriteResult { id: id.clone(), version: Some(version), ..WriteResult::default() })
            }
            WriteOutcome::Ahead => Err(layer::ahead()),
            _ => Ok(WriteResult { id: id.clone(), ignored: Some(true), ..WriteResult::default() }),
        }));
    }
    let mut ids = new_features.into_iter().map(|feature| feature.id);
    let shown = |result: Result<WriteResult>| {
        let id = ids.next().unwrap_or_default();
        result.unwrap_or_else(|error| WriteResult { id, error: Some(error), ..WriteResult::default() })
    };
    Ok(Batch::new(results, shown, |results| WriteResults { results }))
}

fn parse_cursor(text: String) -> Result<Cursor> {
    let cursor = text.split_once(':').and_then(|(cell, id)| Some((cell.parse().ok()?, id.to_owned())));
    cursor.ok_or_else(|| Error::invalid("`cursor` must be the `next` of an earlier page"))
}

fn collection<'a>(features: impl Iterator<Item = Feature<'a>>, next: Option<Cursor>) -> Json<schemas::Page> {
    let next = Value::from(next.map(|(cell, id)| format!("{cell}:{id}")));
    Json::rendered(format!(r#"{{"type":"FeatureCollection","features":{},"next":{next}}}"#, json_list(features)))
}

async fn query(
    State(app): State<Shared>,
    Place { layer, .. }: Place,
    Object(mut body, _): Object<Either<schemas::AreaQuery, schemas::NearestQuery>>,
) -> Result<Json<schemas::Page>> {
    let _turn = app.queries.acquire().await;
    let filter = Filter::new(body.remove("filter"))?;
    let limit = take(&mut body, "limit")?;
    let cursor = take(&mut body, "cursor")?.map(parse_cursor).transpose()?;
    if let Some((lon, lat, count)) = take::<(f64, f64, usize)>(&mut body, "nearest")? {
        check_used(&body)?;
        if cursor.is_some() {
            return Err(Error::invalid("`nearest` has no pages, and takes no `cursor`"));
        }
        let found = layer.nearest(Point::new(lon, lat)?, count.min(limit.unwrap_or(count)), &filter).await?;
        let features =
            found.iter().filter_map(|(metres, row)| Some(Feature { distance: Some(*metres), ..Feature::of(row)? }));
        return Ok(collection(features, None));
    }
    let area = Area::take(&mut body)?;
    check_used(&body)?;
    let Page { rows, next } = layer.query(&area, &filter, cursor, limit.unwrap_or(PAGE)).await?;
    Ok(collection(rows.iter().filter_map(Feature::of), next))
}
