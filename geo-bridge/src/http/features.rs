//! The routes that write, read and find features.

use axum::{extract::State, http::StatusCode};
use fabriq_client::WriteOutcome;
use fabriq_support::api::{self, check_used, take};
use serde_json::{Value, json};

use super::{Json, Object, Place, Shared, json_list};
use crate::{
    Error, Result,
    earth::{Area, Point},
    feature::{Draft, Feature, mint_id},
    filter::Filter,
    query::{Cursor, FEATURES_MAX, Page},
    read::geojson,
};

const PAGE: usize = 1000;

impl Place {
    fn required_version(&self) -> Result<u64> {
        if self.ttl.is_some() {
            return Err(Error::invalid("editing, saving and reverting keep a feature's expiry; set `ttl` with PUT"));
        }
        self.version.ok_or_else(|| Error::invalid("give the version that you last read, as `?version=N`"))
    }

    fn draft(&self, Object(body): Object) -> Result<Draft> {
        Draft::from_json(&body.into(), Some(self.name.clone()), None)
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

pub async fn show(place: Place) -> Result<Json> {
    Ok(Json(Feature::of(&place.layer.get(&place.name).await?).expect("checked by get").to_string()))
}

pub async fn put(place: Place, body: Object) -> Result<Json> {
    place.written(place.layer.put(&place.draft(body)?, place.version, place.ttl).await?).await
}

pub async fn edit(place: Place, body: Object) -> Result<Json> {
    place.written(place.layer.edit(&place.draft(body)?, place.required_version()?).await?).await
}

pub async fn save(place: Place) -> Result<Json> {
    place.written(place.layer.save(&place.name, place.required_version()?).await?).await
}

pub async fn revert(place: Place) -> Result<Json> {
    place.written(place.layer.revert(&place.name, place.required_version()?).await?).await
}

pub async fn delete(place: Place) -> Result<StatusCode> {
    place.layer.delete(&place.name, place.version).await.map(|_| StatusCode::NO_CONTENT)
}

pub async fn write_many(place: Place, Object(body): Object) -> Result<Json> {
    if place.version.is_some() {
        return Err(Error::invalid("a version is for one feature; PUT it under its id"));
    }
    let body = Value::Object(body);
    geojson::check_crs(&body["crs"])?;
    let features = body["features"].as_array().map_or(std::slice::from_ref(&body), Vec::as_slice);
    Error::check_size("the collection", features.len(), FEATURES_MAX, "features")?;
    let draft = |(index, feature): (usize, &Value)| {
        // Two features that are alike are still two.
        let id = feature["id"].is_null().then(mint_id);
        Draft::from_json(feature, id, None)
            .map_err(|error| error.at(format_args!("nothing was written, because of feature {index}")))
    };
    let drafts: Vec<Draft> = features.iter().enumerate().map(draft).collect::<Result<_>>()?;
    let (mut pending, mut results) = (Vec::new(), Vec::new());
    for draft in &drafts {
        pending.push(place.layer.send(draft, None, place.ttl).await?);
    }
    for (Draft { id, .. }, write) in drafts.iter().zip(pending) {
        results.push(write.await.map_err(Error::from).map(|outcome| match outcome {
            WriteOutcome::Done(version) => json!({ "id": id, "version": version }),
            _ => json!({ "id": id, "ignored": true }),
        }));
    }
    api::results(results, |at, error| json!({ "id": drafts[at].id, "error": error }))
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
    let (limit, cursor) = (take(&mut body, "limit")?, take(&mut body, "cursor")?.map(parse_cursor).transpose()?);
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
