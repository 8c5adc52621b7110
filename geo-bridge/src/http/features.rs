//! The routes that write, read and find features.

use std::time::Duration;

use axum::{extract::State, http::StatusCode};
use fabriq_client::WriteOutcome;
use fabriq_support::api::{self, check_used, take};
use fabriq_support::api::{Json, NoMembers, Object};
use serde::Deserialize;
use serde_json::{Value, json};

use super::call::{Place, Shared, json_list};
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

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Versioned {
    version: Option<u64>,
}

impl Versioned {
    fn required(&self) -> Result<u64> {
        self.version.ok_or_else(|| Error::invalid("give the version that you last read, as `?version=N`"))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Expiring {
    ttl: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Put {
    version: Option<u64>,
    ttl: Option<String>,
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
    async fn written(&self, version: u64) -> Result<Json> {
        let row = self.layer.table.get(&self.name).await.ok().flatten().filter(|row| row.version() == version);
        let bare =
            || json!({ "type": "Feature", "id": self.name, "geometry": null, "properties": null, "version": version });
        Ok(Json(row.as_ref().and_then(Feature::of).map_or_else(|| bare().to_string(), |feature| feature.to_string())))
    }
}

pub async fn show(place: Place, _: NoMembers) -> Result<Json> {
    Ok(Json(Feature::of(&place.layer.get(&place.name).await?).expect("checked by get").to_string()))
}

pub async fn put(place: Place<Put>, Object(body): Object) -> Result<Json> {
    let new_feature = place.new_feature(&body.into())?;
    let ttl = ttl(&place.parameters.ttl)?;
    place.written(place.layer.put(&new_feature, place.parameters.version, ttl).await?).await
}

pub async fn edit(place: Place<Versioned>, Object(body): Object) -> Result<Json> {
    let body = Value::Object(body);
    let new_feature = place.new_feature(&body)?;
    if new_feature.time.is_some() && !is_as_stored(&body) {
        return Err(Error::invalid("an edit keeps the feature's time; set `time` with PUT"));
    }
    place.written(place.layer.edit(&new_feature, place.parameters.required()?).await?).await
}

pub async fn save(place: Place<Versioned>, _: NoMembers) -> Result<Json> {
    place.written(place.layer.save(&place.name, place.parameters.required()?).await?).await
}

pub async fn revert(place: Place<Versioned>, _: NoMembers) -> Result<Json> {
    place.written(place.layer.revert(&place.name, place.parameters.required()?).await?).await
}

pub async fn delete(place: Place<Versioned>, _: NoMembers) -> Result<StatusCode> {
    place.layer.delete(&place.name, place.parameters.version).await.map(|_| StatusCode::NO_CONTENT)
}

pub async fn write_many(place: Place<Expiring>, Object(body): Object) -> Result<Json> {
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
            WriteOutcome::Done(version) => Ok(json!({ "id": id, "version": version })),
            WriteOutcome::Ahead => Err(layer::ahead()),
            _ => Ok(json!({ "id": id, "ignored": true })),
        }));
    }
    api::results(results, |at, error| json!({ "id": new_features[at].id, "error": error }))
}

fn parse_cursor(text: String) -> Result<Cursor> {
    let cursor = text.split_once(':').and_then(|(cell, id)| Some((cell.parse().ok()?, id.to_owned())));
    cursor.ok_or_else(|| Error::invalid("`cursor` must be the `next` of an earlier page"))
}

fn collection<'a>(features: impl Iterator<Item = Feature<'a>>, next: Option<Cursor>) -> Json {
    let next = Value::from(next.map(|(cell, id)| format!("{cell}:{id}")));
    Json(format!(r#"{{"type":"FeatureCollection","features":{},"next":{next}}}"#, json_list(features)))
}

pub async fn query(State(app): State<Shared>, Place { layer, .. }: Place, Object(mut body): Object) -> Result<Json> {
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
