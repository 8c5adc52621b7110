//! Editing a feature.

use geo_bridge::{Code, feature::Feature};

use crate::*;

async fn shown(world: &World) -> (String, f64, Value) {
    let feature: Value =
        serde_json::from_str(&Feature::of(&world.layer.get("a").await.unwrap()).unwrap().to_string()).unwrap();
    let lon = feature["geometry"]["coordinates"][0].as_f64().unwrap();
    (feature["state"].as_str().unwrap().to_owned(), lon, feature["properties"]["n"].clone())
}

#[test]
fn a_revert_restores_what_was_there_before_the_first_edit() {
    story(async |world| {
        let layer = &world.layer;
        let step = |n: u8| new_feature("a", n.into(), 0.0, json!({ "n": n }));
        let version = layer.put(&step(1), None, None).await.unwrap();
        let version = layer.edit(&step(2), version).await.unwrap();
        let version = layer.edit(&step(3), version).await.unwrap();
        assert_eq!(shown(&world).await, ("dirty".into(), 3.0, json!(3)));
        let version = layer.revert("a", version).await.unwrap();
        assert_eq!(shown(&world).await, ("clean".into(), 1.0, json!(1)));
        assert_eq!(world.inside(json!({ "circle": [1, 0, 1] })).await, ["a"]);
        let version = layer.save("a", layer.edit(&step(4), version).await.unwrap()).await.unwrap();
        layer.revert("a", version).await.unwrap();
        assert_eq!(shown(&world).await, ("clean".into(), 4.0, json!(4)));
    });
}

#[test]
fn of_two_editors_one_is_told_of_the_other() {
    story(async |world| {
        let version = world.put("a", 0.0, 0.0).await;
        let edits = [1.0, 2.0].map(|lon| new_feature("a", lon, 0.0, json!({})));
        let (one, other) = tokio::join!(world.layer.edit(&edits[0], version), world.layer.edit(&edits[1], version));
        assert_eq!(shown(&world).await.1, if one.is_ok() { 1.0 } else { 2.0 });
        assert!(one.is_ok() != other.is_ok() && one.and(other).unwrap_err().code == Code::Conflict);
        assert_eq!(world.layer.delete("a", Some(version)).await.unwrap_err().code, Code::Conflict);
    });
}

#[test]
fn an_older_position_is_ignored() {
    story(async |world| {
        let at = |lon, time| NewFeature { time: Some(time), ..new_feature("a", lon, 0.0, json!({})) };
        world.layer.put(&at(1.0, 20), None, None).await.unwrap();
        assert!(world.layer.put(&at(2.0, 10), None, None).await.unwrap_err().message.contains("later time"));
        assert_eq!(shown(&world).await.1, 1.0);
    });
}

#[test]
fn a_time_far_ahead_is_refused_and_one_that_is_stored_blocks_no_report() {
    story(async |world| {
        const YEAR_2190: u64 = 6_942_585_600_000_000;
        let at = |time| NewFeature { time: Some(time), ..new_feature("a", 1.0, 0.0, json!({})) };
        assert!(
            world.layer.put(&at(YEAR_2190), None, None).await.unwrap_err().message.contains("ahead of the cluster")
        );
        let value = at(0).content().value(None);
        world.layer.table.write(fabriq_client::RowWrite::put("a", &value).time(YEAR_2190)).await.unwrap();
        world.layer.put(&at(20), None, None).await.unwrap();
        assert_eq!(world.layer.get("a").await.unwrap().time(), Some(20));
    });
}
