//! What a watch is told, and why.

use fabriq_client::QueueOptions;
use tokio::time::{Instant, sleep};

use crate::*;

fn unit_box() -> Value {
    json!({ "bbox": [0, 0, 1, 1] })
}

#[test]
fn a_move_into_a_hole_is_an_exit() {
    story(async |world| {
        world.put("a", 1.0, 1.0).await;
        world.watch("ring", polygon(json!([square(0.0, 9.0), square(3.0, 6.0)]))).await;
        world.matched().await;
        world.put("a", 2.0, 2.0).await;
        let version = world.put("a", 4.0, 4.0).await;
        let all = world.notifications("ring").await;
        let causes = all.iter().map(|one| json!([one["event"], one["reason"]])).collect::<Value>();
        assert_eq!(causes, json!([["enter", "snapshot"], ["update", "moved"], ["exit", "moved"]]));
        let exit = &all[2];
        assert_eq!(
            json!([exit["table"], exit["watch"], exit["id"], exit["version"]]),
            json!(["t", "ring", "a", version])
        );
        assert_eq!(
            ["old", "new"].map(|side| exit[side]["geometry"]["coordinates"][0].as_f64()),
            [Some(2.0), Some(4.0)]
        );
    });
}

#[test]
fn each_way_out_has_its_reason_and_tells_only_its_own_fence() {
    story(async |world| {
        world
            .watch("free", json!({ "bbox": [0, 0, 1, 1], "filter": { "busy": { "ne": true } }, "events": ["exit"] }))
            .await;
        world.watch("same", json!({ "bbox": [0, 0, 1, 1], "events": ["exit"] })).await;
        world.watch("elsewhere", json!({ "bbox": [2, 2, 3, 3] })).await;
        for id in ["a", "b", "d"] {
            world.put(id, 0.5, 0.5).await;
        }
        world.layer.delete("a", None).await.unwrap();
        world.layer.put(&new_feature("b", 0.5, 0.5, json!({ "busy": true })), None, None).await.unwrap();
        world.layer.put(&new_feature("c", 0.5, 0.5, json!({})), None, Some(secs(3))).await.unwrap();
        eventually("it expires", secs(10), async || world.layer.get("c").await.is_err()).await;
        world.layer.table.remove_watch("free").await.unwrap();
        assert_eq!(
            world.events("free").await,
            ["a exit deleted", "b exit filter", "c exit expired", "d exit unwatched"]
        );
        assert_eq!(world.events("same").await, ["a exit deleted", "c exit expired"]);
        assert!(world.events("elsewhere").await.is_empty());
        eventually("it is forgotten", secs(10), async || {
            world.layer.table.watches(0).await.unwrap().watches.len() == 2
        })
        .await;
    });
}

#[test]
fn one_batch_that_passes_through_gives_an_enter_and_an_exit() {
    story(async |world| {
        world.watch("w", unit_box()).await;
        let mut pending = Vec::new();
        for lon in [-1.0, 0.5, 2.0] {
            pending.push(world.layer.send(&new_feature("a", lon, 0.5, json!({})), None, None).await.unwrap());
        }
        pending.pop().unwrap().await.unwrap();
        assert_eq!(world.events("w").await, ["a enter moved", "a exit moved"]);
    });
}

#[test]
fn three_fences_on_one_spot_feed_their_own_queues() {
    story(async |world| {
        for name in ["x", "y", "z"] {
            world.watch(name, unit_box()).await;
        }
        world.put("a", 0.5, 0.5).await;
        for name in ["x", "y", "z"] {
            assert_eq!(world.notifications(name).await.iter().map(|one| &one["watch"]).collect::<Vec<_>>(), [name]);
        }
    });
}

async fn many_watches(world: &World, count: usize, bbox: impl Fn(f64) -> [f64; 4]) {
    let define = |number: usize| Definition::new(object(json!({ "queue": "q", "bbox": bbox(number as f64) }))).unwrap();
    world.layer.add_watches((0..count).map(|number| (number.to_string(), define(number))).collect()).await.unwrap();
}

#[test]
fn through_a_hundred_fences_into_one_queue_versions_never_go_backwards() {
    story(async |world| {
        let _second = Bridge::start(&world.sim).await;
        many_watches(&world, 100, |at| [at, 0.0, at + 2.5, 1.0]).await;
        for step in 0..110 {
            for id in ["a", "b", "c"] {
                drop(
                    world
                        .layer
                        .send(&new_feature(id, f64::from(step) + 0.25, 0.5, json!({})), None, None)
                        .await
                        .unwrap(),
                );
            }
        }
        for id in ["a", "b", "c"] {
            world.put(id, -1.0, 0.5).await;
        }
        let all = world.notifications("q").await;
        for id in ["a", "b", "c"] {
            let versions: Vec<u64> =
                all.iter().filter(|one| one["id"] == id).map(|one| one["version"].as_u64().unwrap()).collect();
            assert!(versions.is_sorted() && versions.len() == 400, "{versions:?}");
        }
    });
}

#[test]
fn a_large_fan_out_comes_once_though_its_bridge_dies_midway() {
    story(async |mut world| {
        many_watches(&world, 5000, |_| [0.0, 0.0, 1.0, 1.0]).await;
        world.matched().await;
        world.sim.nodes().into_iter().for_each(|node| world.sim.set_sync_time(node, 40));
        world.put("a", 0.5, 0.5).await;
        let pushed = async || world.client.queue_stats("q").await.unwrap().pushed;
        eventually("a part is out", secs(10), async || pushed().await > 0).await;
        world.bridge.take().unwrap().kill(&world.sim);
        assert!(pushed().await < 5000);
        let _heir = Bridge::start(&world.sim).await;
        let mut names: Vec<usize> = Vec::new();
        world.sim.nodes().into_iter().for_each(|node| world.sim.set_sync_time(node, 0));
        names.extend(
            world.notifications("q").await.iter().map(|one| one["watch"].as_str().unwrap().parse::<usize>().unwrap()),
        );
        assert_eq!(names, (0..5000).collect::<Vec<_>>());
    });
}

#[test]
fn what_happens_while_bridges_and_consumers_are_away_waits_for_them() {
    story(async |mut world| {
        world.watch("w", unit_box()).await;
        world.bridge.take().unwrap().kill(&world.sim);
        for second in 0..120 {
            world.put("a", f64::from(second % 2) * 2.0, 0.5).await;
            sleep(secs(1)).await;
        }
        assert_eq!(world.backlog().await, 120);
        let _bridge = Bridge::start(&world.sim).await;
        sleep(secs(120)).await;
        assert_eq!((world.backlog().await, world.client.queue_stats("w").await.unwrap().ready), (0, 120));
        assert_eq!(world.events("w").await[2..], ["a enter moved", "a exit moved"].repeat(59));
    });
}

#[test]
fn another_bridge_has_a_dead_ones_work_within_ten_seconds() {
    story(async |mut world| {
        world.watch("w", unit_box()).await;
        world.matched().await;
        world.bridge.take().unwrap().kill(&world.sim);
        let killed = Instant::now();
        // Its credit is still open, so this is leased to the dead one.
        world.put("a", 0.5, 0.5).await;
        eventually("it is leased", secs(1), async || world.client.queue_stats("t.changes").await.unwrap().leased == 1)
            .await;
        let _heir = Bridge::start(&world.sim).await;
        assert_eq!(world.events("w").await, ["a enter created"]);
        assert!(killed.elapsed() < secs(10), "{:?}", killed.elapsed());
    });
}

#[test]
fn a_margin_makes_one_enter_of_a_wobble() {
    story(async |mut world| {
        world.watch("calm", json!({ "bbox": [0, 0, 1, 1], "margin": 25, "events": ["enter", "exit"] })).await;
        world.watch("strict", json!({ "bbox": [0, 0, 1, 1], "events": ["enter"] })).await;
        let north_by = |metres: f64| 1.0 + metres / 111_195.0;
        for second in 0..60 {
            world.put("bus", 0.5, north_by(if second % 2 == 0 { 10.0 } else { -10.0 })).await;
            if second == 30 {
                world.matched().await;
                world.bridge.replace(Bridge::start(&world.sim).await).unwrap().kill(&world.sim);
            }
            sleep(secs(1)).await;
        }
        world.put("bus", 0.5, north_by(24.0)).await;
        assert_eq!(
            (world.events("calm").await, world.events("strict").await.len()),
            (vec!["bus enter moved".to_owned()], 30)
        );
        for metres in [26.0, 10.0, 20.0] {
            world.put("bus", 0.5, north_by(metres)).await;
        }
        assert_eq!(world.events("calm").await, ["bus exit moved"]);
        assert_eq!(world.client.table("t.margins").unwrap().stats().await.unwrap().rows, 0);
    });
}

#[test]
fn a_full_queue_ends_its_watch_with_one_overflow_and_blocks_no_other() {
    story(async |world| {
        let _second = Bridge::start(&world.sim).await;
        world.client.create_queue_with("small", QueueOptions::new().max_messages(5)).await.unwrap();
        for name in ["small", "large"] {
            world.watch(name, unit_box()).await;
        }
        assert!(world.client.delete_queue("large").await.unwrap_err().to_string().contains("remove the watch first"));
        for step in 0..50 {
            world.put("a", f64::from(step) / 100.0, 0.5).await;
        }
        assert_eq!(world.events("large").await.len(), 50);
        assert_eq!(
            world.layer.watches(None).await.unwrap().iter().map(|watch| &watch.name).collect::<Vec<_>>(),
            ["large"]
        );
        let mut events = world.events("small").await;
        eventually("it is forgotten", secs(10), async || {
            world.layer.table.watches(0).await.unwrap().watches.len() == 1
        })
        .await;
        events.extend(world.events("small").await);
        events.retain(|event| !event.starts_with("a "));
        assert_eq!(events, ["- overflow queue_full"]);
    });
}

#[test]
fn a_move_s_exits_come_before_its_enters_in_however_many_parts() {
    story(async |world| {
        many_watches(&world, 1400, |at| [at % 2.0 * 2.0, 0.0, at % 2.0 * 2.0 + 1.0, 1.0]).await;
        world.matched().await;
        world.put("a", 2.5, 0.5).await;
        world.put("a", 0.5, 0.5).await;
        let expected = ["a enter created", "a exit moved", "a enter moved"].map(|event| [event; 700]);
        assert!(world.events("q").await == expected.as_flattened());
    });
}

#[test]
fn a_wide_polygon_that_format_1_stored_still_goes_the_short_way() {
    story(async |world| {
        let wide = polygon(json!([[[-130, 20], [60, 20], [60, 60], [-130, 60], [-130, 20]]]));
        let mut stored = json!({ "queue": "old", "filter": {}, "events": ["enter", "update", "exit"], "margin": 0.0 });
        stored["polygons"] = wide["polygons"].clone();
        world.client.create_queue("old").await.unwrap();
        let old = fabriq_client::Watch::new("old", stored.to_string(), &[0..=u64::MAX]).target("old");
        world.layer.table.add_watches([old]).await.unwrap();
        world.watch("new", wide).await;
        world.matched().await;
        world.put("paris", 2.3, 48.8).await;
        world.put("tokyo", 139.7, 35.7).await;
        assert_eq!(world.events("old").await, ["tokyo enter created"]);
        assert_eq!(world.events("new").await, ["paris enter created"]);
        let edges =
            |watch| serde_json::from_str::<Value>(&geo_bridge::watch::describe(watch)).unwrap()["edges"].clone();
        assert_eq!(
            world.layer.watches(None).await.unwrap().iter().map(edges).collect::<Vec<_>>(),
            [json!("shortest"), Value::Null]
        );
    });
}
