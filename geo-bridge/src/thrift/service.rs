//! What the Thrift service does, in the terms of the HTTP API's code.

use serde_json::{Map, json};

use super::wire::{self, Answer, CLEAN, Call, DIRTY};
use crate::{
    Code, Error, Layer, Result,
    earth::{Area, Point, grid},
    feature::{Content, Feature, NewFeature, mint_id},
    filter::Filter,
    payload,
    query::FEATURES_MAX,
};

/// A Thrift feature has no version, so an update that meets another is tried again.
const TRIES_MAX: usize = 20;
const ANSWER_BYTES_MAX: usize = 16 << 20;

fn point(wire::Point { x, y }: wire::Point) -> Result<Point> {
    x.zip(y).ok_or_else(|| Error::invalid("a point needs both x and y")).and_then(|(lon, lat)| Point::new(lon, lat))
}

fn shown(id: &str, Content { point, properties }: Content, is_dirty: bool) -> wire::Feature {
    wire::Feature {
        grid: grid::quadkey(grid::cell(point)),
        id: id.to_owned(),
        point: wire::Point { x: Some(point.lon), y: Some(point.lat) },
        state: Some(if is_dirty { DIRTY } else { CLEAN }),
        payload: payload::from_properties(properties),
    }
}

fn stored(Feature { row, content, saved, .. }: Feature) -> wire::Feature {
    shown(row.key(), content, saved.is_some())
}

async fn in_rect(layer: &Layer, [top_left, bottom_right]: [Point; 2]) -> Result<Vec<wire::Feature>> {
    let bbox = json!([top_left.lon, bottom_right.lat, bottom_right.lon, top_left.lat]);
    let area = Area::take(&mut Map::from_iter([("bbox".to_owned(), bbox)]))?;
    let mut features = Vec::<wire::Feature>::new();
    let mut from = None;
    loop {
        let page = layer.query(&area, &Filter::default(), from, FEATURES_MAX).await?;
        features.extend(page.rows.iter().filter_map(Feature::of).map(stored));
        Error::check_size("the rectangle", features.len(), FEATURES_MAX, "features")?;
        let bytes = features.iter().map(|feature| feature.payload.len()).sum();
        Error::check_size("the rectangle", bytes, ANSWER_BYTES_MAX, "bytes of payloads")?;
        from = page.next;
        if from.is_none() {
            return Ok(features);
        }
    }
}

async fn update(layer: &Layer, feature: wire::Feature) -> Result<u64> {
    let new_feature =
        NewFeature::new(Some(feature.id), point(feature.point)?, payload::to_properties(&feature.payload), None)?;
    let mut tries = 0;
    loop {
        let version = layer.get(&new_feature.id).await?.version();
        let written = match feature.state.unwrap_or(CLEAN) {
            CLEAN => layer.replace(&new_feature, version).await,
            DIRTY => layer.edit(&new_feature, version).await,
            other => Err(Error::invalid(format!("the state {other} is neither CLEAN (1) nor DIRTY (2)"))),
        };
        tries += 1;
        if tries == TRIES_MAX || !written.as_ref().is_err_and(|error| error.code == Code::Conflict) {
            return written;
        }
    }
}

fn existed(written: Result<u64>) -> Result<Answer> {
    match written {
        Err(error) if error.code != Code::NotFound => Err(error),
        written => Ok(Answer::Whether(written.is_ok())),
    }
}

pub async fn perform(layer: &Layer, call: Call) -> Result<Answer> {
    match call {
        Call::Create(place, text) => {
            let new_feature = NewFeature::new(Some(mint_id()), point(place)?, payload::to_properties(&text), None)?;
            if let Err(error) = layer.put(&new_feature, None, None).await {
                if error.code != Code::NotFound {
                    return Err(error);
                }
                Layer::create(&layer.client, layer.table.name()).await?.put(&new_feature, None, None).await?;
            }
            Ok(Answer::One(shown(&new_feature.id, new_feature.content(), false)))
        }
        Call::Get(id) => Ok(Answer::One(stored(Feature::of(&layer.get(&id).await?).expect("checked by get")))),
        Call::InRect([one, other]) => in_rect(layer, [point(one)?, point(other)?]).await.map(Answer::Many),
        Call::Update(feature) => existed(update(layer, feature).await),
        Call::Delete(feature) => existed(layer.delete(&feature.id, None).await),
    }
}
