//! Replacing watches, and adding many at once.

use fabriq_client::QueueOptions;

use crate::*;

impl World {
    async fn replace(&self, mut definition: Value) {
        definition.as_object_mut().unwrap().entry("queue").or_insert("w".into());
        let definition = Definition::new(object(definition)).unwrap();
        self.layer.replace_watches(vec![("w".to_owned(), definition)]).await.unwrap();
    }

    /// The watch `w` has `a` and `b`, and not `c`.
    async fn with_two_inside(&self) {
        for (id, lon) in [("a", 1.0), ("b", 3.0), ("c", 5.0)] {
            self.put(id, lon, 0.5).await;
        }
        self.watch("w", from(0.0, 4.0)).await;
        assert_eq!(self.events("w").await.len(), 2);
    }
}

fn from(west: f64, east: f64) -> Value {
    json!({ "bbox": [west, 0, east, 1] })
}

#[test]
fn only_those_whose_state_changes_are_notified() {
    story(async |world| {
        world.with_two_inside().await;
        world.replace(from(2.0, 6.0)).await;
        assert_eq!(world.events("w").await, ["a exit reshaped", "c enter reshaped"]);
        world.replace(json!({ "bbox": [2, 0, 6, 1], "properties": { "fee": 3 } })).await;
        world.put("b", 3.5, 0.5).await;
        let heard = world.notifications("w").await;
        let heard = Value::from_iter(heard.iter().map(|one| json!([one["event"], one["watch_properties"]])));
        assert_eq!(heard, json!([["update", { "fee": 3 }]]));
        world.replace(json!({ "bbox": [2, 0, 6, 1], "filter": { "n": 1 } })).await;
        assert_eq!(world.events("w").await, ["b exit reshaped", "c exit reshaped"]);
    });
}

#[test]
fn a_bridge_that_starts_after_several_replacements_sends_no_false_exit() {
    story(async |mut world| {
        world.with_two_inside().await;
        world.bridge.take().unwrap().kill(&world.sim);
        for west in [1.5, 2.0, 2.5] {
            world.replace(from(west, 4.0)).await;
        }
        world.bridge = Some(Bridge::start(&world.sim).await);
        assert_eq!(world.events("w").await, ["a exit reshaped"]);
    });
}

#[test]
fn a_refusal_that_is_mended_costs_a_replaced_watch_nothing() {
    story(async |mut world| {
        world.client.create_topic("w").await.unwrap();
        world.watch("w", from(0.0, 4.0)).await;
        world.bridge.take().unwrap().kill(&world.sim);
        world.put("a", 1.0, 0.5).await;
        world.replace(from(2.0, 4.0)).await;
        world.bridge = Some(Bridge::start(&world.sim).await);
        tokio::time::sleep(secs(20)).await;
        world.client.create_queue("late").await.unwrap();
        world.client.subscribe("w", "late").await.unwrap();
        assert_eq!(world.events("late").await, ["a enter created", "a exit reshaped"]);
    });
}

#[test]
fn a_watch_that_was_replaced_overflows_once() {
    story(async |mut world| {
        world.client.create_queue_with("w", QueueOptions::new().max_messages(1)).await.unwrap();
        world.client.push("w", "{}").await.unwrap();
        world.watch("w", from(0.0, 4.0)).await;
        world.bridge.take().unwrap().kill(&world.sim);
        world.put("a", 1.0, 0.5).await;
        world.replace(from(0.0, 5.0)).await;
        world.bridge = Some(Bridge::start(&world.sim).await);
        let mut events = world.events("w").await;
        eventually("both are forgotten", secs(120), async || {
            events.extend(world.events("w").await);
            world.layer.table.watches(0).await.unwrap().watches.is_empty()
        })
        .await;
        events.extend(world.events("w").await);
        assert_eq!(events, ["- - -", "- overflow queue_full"]);
    });
}

#[test]
fn another_queue_begins_anew_and_so_does_a_watch_that_was_removed() {
    story(async |world| {
        world.with_two_inside().await;
        world.layer.table.remove_watch("w").await.unwrap();
        world.watch("w", from(0.0, 2.0)).await;
        assert_eq!(world.events("w").await, ["a exit unwatched", "a enter snapshot", "b exit unwatched"]);
        world.replace(json!({ "bbox": [0, 0, 2, 1], "queue": "other" })).await;
        assert_eq!(
            [world.events("w").await, world.events("other").await],
            [["a exit unwatched"], ["a enter snapshot"]]
        );
    });
}

#[test]
fn a_feature_that_lingers_in_a_margin_goes_on_lingering() {
    story(async |world| {
        world.watch("w", json!({ "bbox": [0, 0, 1, 1], "margin": 200, "events": ["enter", "exit"] })).await;
        world.put("a", 0.5, 0.5).await;
        world.put("a", 1.001, 0.5).await;
        world.replace(json!({ "bbox": [-1, 0, 1, 1], "margin": 200, "events": ["enter", "exit"] })).await;
        world.put("a", 1.0012, 0.5).await;
        assert_eq!(world.events("w").await, ["a enter created"]);
        world.put("a", 1.01, 0.5).await;
        assert_eq!(world.events("w").await, ["a exit moved"]);
    });
}

#[test]
fn a_list_of_watches_that_takes_many_steps_is_backfilled_in_one_pass() {
    story(async |world| {
        for id in 0..50 {
            world.put(&id.to_string(), f64::from(id), 0.5).await;
        }
        world.sim.nodes().into_iter().for_each(|node| world.sim.set_sync_time(node, 100));
        let define = |number: u32| {
            let watch = json!({ "queue": "q", "bbox": [-1, 0, 60, 1], "properties": { "bulk": "x".repeat(200_000) }, "events": ["exit"] });
            (number.to_string(), Definition::new(object(watch)).unwrap())
        };
        world.layer.add_watches((0..24).map(define).collect()).await.unwrap();
        world.matched().await;
        assert_eq!(world.client.queue_stats("t.changes").await.unwrap().pushed, 50);
    });
}
