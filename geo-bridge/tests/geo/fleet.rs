//! Dwell, silence and proximity, against models that look at everything.

use std::collections::BTreeMap;

use fabriq_sim::sized;
use fastrand::Rng;
use tokio::time::sleep;

use crate::*;

const RELAY: &str = "t.bridge.moves/w";
const MINUTE: u64 = 60_000_000;

impl World {
    async fn report(&self, table: &str, id: &str, (lon, lat): (f64, f64), properties: Value) {
        let layer = Layer::new(&self.client, table).unwrap();
        layer.put(&new_feature(id, lon, lat, properties), None, None).await.unwrap();
    }

    /// Gathers a queue's notifications until none has come for a while.
    async fn settled(&self, queue: &str) -> Vec<Value> {
        let mut all = Vec::new();
        loop {
            sleep(secs(12)).await;
            let more = self.notifications(queue).await;
            if more.is_empty() {
                return all;
            }
            all.extend(more);
        }
    }

    /// Those, as "ID EVENT REASON OTHER", each feature's in their order.
    async fn pairs(&self) -> Vec<String> {
        let mut all = self.settled("w").await;
        all.sort_by_key(|one| one["id"].to_string());
        let words = |one: &Value| {
            [&one["id"], &one["event"], &one["reason"], &one["other"]["id"]]
                .map(|word| word.as_str().unwrap())
                .join(" ")
        };
        all.iter().map(words).collect()
    }

    /// Now and then kills the first of two bridges, or cuts a node's power.
    async fn harm(&mut self, rng: &mut Rng) {
        match rng.u8(..24) {
            0 => self.bridge.replace(Bridge::start(&self.sim).await).unwrap().kill(&self.sim),
            1 => {
                let node = rng.usize(..3);
                self.sim.cut_power(node);
                self.sim.restart(node);
            }
            _ => {}
        }
    }
}

fn near(metres: f64) -> Value {
    json!({ "near": { "table": "o", "metres": metres } })
}

#[test]
fn a_feature_dwells_once_for_each_stay_and_a_report_ends_its_silence() {
    story(async |world| {
        world.put("old", 0.5, 0.5).await;
        sleep(secs(100)).await;
        world
            .watch("w", json!({ "bbox": [0, 0, 1, 1], "dwell": "30s", "silence": 50, "events": ["enter", "exit"] }))
            .await;
        for id in ["a", "b"] {
            world.put(id, 0.5, 0.5).await;
        }
        sleep(secs(20)).await;
        world.put("a", 0.6, 0.5).await;
        world.put("b", 2.0, 0.5).await;
        sleep(secs(5)).await;
        let first =
            ["a enter created", "b enter created", "b exit moved", "old enter snapshot", "old silent no_report"];
        assert_eq!(world.events("w").await, first);
        sleep(secs(35)).await;
        assert_eq!(world.events("w").await, ["a dwell stayed", "old dwell stayed"]);
        sleep(secs(15)).await;
        assert_eq!(world.events("w").await, ["a silent no_report"]);
        world.put("a", 0.7, 0.5).await;
        world.put("old", 2.0, 0.5).await;
        assert_eq!(world.events("w").await, ["a update resumed", "old update resumed", "old exit moved"]);
    });
}

/// A report: whether it is inside, or with `None` a deletion, and the seconds since the one before.
type Report = (Option<bool>, u64);

/// The events of one feature, without the plain updates. The last stay and silence run out.
fn timed_model(reports: &[Report], dwell: u64, silence: u64) -> Vec<&'static str> {
    let mut events = Vec::new();
    let mut stay: Option<(u64, bool)> = None;
    for (at, &(place, gap)) in reports.iter().chain(&[(None, 1000)]).enumerate() {
        if let Some((inside_for, has_dwelt)) = &mut stay {
            *inside_for += gap;
            let dwells = *inside_for >= dwell && !std::mem::replace(has_dwelt, true);
            events.extend(dwells.then_some("dwell"));
            events.extend((gap >= silence).then_some("silent"));
            events.extend((gap >= silence && place.is_some()).then_some("resumed"));
        }
        match (stay.is_some(), place == Some(true)) {
            (false, true) => events.push("enter"),
            (true, false) if at < reports.len() => events.push("exit"),
            _ => {}
        }
        stay = stay.or(Some((0, false))).filter(|_| place == Some(true));
    }
    events
}

/// A dwell may be told at any point of its stay after it is due, so this moves it to just after the enter.
fn with_dwells_first<'a>(events: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let mut moved: Vec<&str> = Vec::new();
    for event in events {
        let stay = moved.iter().rposition(|earlier| ["enter", "exit"].contains(earlier));
        moved.insert(stay.filter(|_| event == "dwell").map_or(moved.len(), |at| at + 1), event);
    }
    moved
}

fn events_by_id(notifications: &[Value]) -> BTreeMap<&str, Vec<&str>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for one in notifications {
        let word = if one["event"] == "update" { &one["reason"] } else { &one["event"] };
        all.entry(one["id"].as_str().unwrap()).or_default().push(word.as_str().unwrap());
    }
    all
}

#[test]
fn dwell_and_silence_match_a_model_through_kills() {
    // Steps are far longer than any fault delays a write, so the model can count in them.
    const STEP: u64 = 20;
    for seed in 0..sized(4, 60) as u64 {
        simulate(seed, Setup::nodes(3), async |sim| {
            let mut rng = sim.rng();
            let _second = Bridge::start(&sim).await;
            let mut world = World::new(sim).await;
            let [dwell, silence] = [rng.u64(1..4), rng.u64(1..4)].map(|steps| steps * STEP + STEP / 2);
            world
                .watch(
                    "w",
                    json!({ "bbox": [0, 0, 1, 1], "dwell": dwell, "silence": silence, "events": ["enter", "exit"] }),
                )
                .await;
            let mut reports = vec![Vec::<Report>::new(); 8];
            let began = tokio::time::Instant::now();
            let mut last = [0; 8];
            for step in 1..=14 {
                tokio::time::sleep_until(began + secs(step * STEP)).await;
                for id in 0..8 {
                    let place = [Some(true), Some(true), Some(true), Some(false), None][rng.usize(..5)];
                    match place {
                        _ if rng.bool() => continue,
                        Some(is_inside) => {
                            world.put(&id.to_string(), if is_inside { rng.f64() } else { 2.0 }, 0.5).await;
                        }
                        None => drop(world.layer.delete(&id.to_string(), None).await),
                    }
                    reports[id].push((place, (step - std::mem::replace(&mut last[id], step)) * STEP));
                }
                for _ in 0..4 {
                    world.harm(&mut rng).await;
                    sleep(secs(rng.u64(..4))).await;
                }
            }
            sleep(secs(5 * STEP)).await;
            let heard = world.settled("w").await;
            let mut heard = events_by_id(&heard);
            for (id, reports) in reports.iter().enumerate() {
                let heard = with_dwells_first(heard.remove(&*id.to_string()).unwrap_or_default());
                assert_eq!(heard, with_dwells_first(timed_model(reports, dwell, silence)), "seed {seed}: {reports:?}");
            }
        });
    }
}

#[test]
fn a_track_that_is_uploaded_late_is_judged_by_its_own_times() {
    story(async |world| {
        world.watch("w", json!({ "bbox": [0, 0, 1, 1], "dwell": "10m", "silence": "7m" })).await;
        for (minute, lon) in
            [(1, 0.5), (6, 0.5), (10, 0.5), (11, 0.5), (12, 0.5), (20, 0.5), (21, 2.0), (22, 0.5), (25, 2.0)]
        {
            let report = NewFeature { time: Some(minute * MINUTE), ..new_feature("a", lon, 0.5, json!({})) };
            world.layer.put(&report, None, None).await.unwrap();
        }
        let heard = world.notifications("w").await;
        let expected = [
            "enter", "changed", "changed", "changed", "dwell", "changed", "silent", "resumed", "exit", "enter", "exit",
        ];
        assert_eq!(events_by_id(&heard)["a"], expected);
    });
}

#[test]
fn a_pair_meets_and_parts_whichever_moves_and_with_its_watch() {
    story(async |world| {
        world.put("a", 179.9999, 10.0).await;
        Layer::create(&world.client, "o").await.unwrap();
        world.report("o", "x", (-179.9999, 10.0), json!({})).await;
        world.watch("w", near(100.0)).await;
        assert_eq!(world.pairs().await, ["a enter snapshot x"]);
        world.report("o", "x", (-179.99, 10.0), json!({})).await;
        assert_eq!(world.pairs().await, ["a exit moved x"]);
        let mut wider = object(near(2000.0));
        wider.insert("queue".to_owned(), "w".into());
        world.layer.replace_watches(vec![("w".to_owned(), Definition::new(wider).unwrap())]).await.unwrap();
        assert_eq!(world.pairs().await, ["a enter reshaped x"]);
        world.put("b", -179.99, 10.0).await;
        world.layer.delete("a", None).await.unwrap();
        assert_eq!(world.pairs().await, ["a exit deleted x", "b enter created x"]);
        world.layer.table.remove_watch("w").await.unwrap();
        assert_eq!(world.pairs().await, ["b exit unwatched x"]);
        for table in ["t", "o"] {
            let table = world.client.table(table).unwrap();
            eventually("no watch is left", secs(30), async || table.watches(0).await.unwrap().watches.is_empty()).await;
        }
        world.layer.destroy().await.unwrap();
        assert!(world.client.list_topics().await.unwrap().is_empty());
    });
}

#[test]
fn a_crowd_is_told_in_parts_and_parts_when_the_other_table_is_deleted() {
    story(async |world| {
        world.watch("w", near(100.0)).await;
        for id in 0..1500 {
            drop(world.layer.send(&new_feature(&id.to_string(), 0.0, 90.0, json!({})), None, None).await.unwrap());
        }
        assert!(world.pairs().await.is_empty());
        world.report("o", "x", (77.0, 89.9999), json!({})).await;
        let heard: BTreeSet<String> =
            world.pairs().await.into_iter().inspect(|one| assert!(one.ends_with("enter created x"))).collect();
        assert_eq!((heard.len(), world.client.queue_stats("w").await.unwrap().pushed), (1500, 1500));
        world.client.delete_table("o").await.unwrap();
        assert_eq!(world.pairs().await.iter().filter(|one| one.ends_with("exit deleted x")).count(), 1500);
    });
}

#[test]
fn pairs_match_a_model_through_kills_while_both_sides_move_at_once() {
    for seed in 0..sized(4, 60) as u64 {
        simulate(seed, Setup::nodes(3), async |sim| {
            let mut rng = sim.rng();
            let _second = Bridge::start(&sim).await;
            let mut world = World::new(sim).await;
            let other = if seed % 4 == 3 { "t" } else { "o" };
            let pair_by = (seed % 2 == 1).then_some("order");
            world.watch("w", json!({ "near": { "table": other, "metres": 300, "pair_by": pair_by } })).await;
            let layers = ["t", other].map(|table| Layer::new(&world.client, table).unwrap());
            // Every place of each version, by table and id.
            let mut places = BTreeMap::<(&str, String), BTreeMap<u64, (Point, u8)>>::new();
            for round in 0..60 {
                let mut pending = Vec::new();
                // Enough in all for a snapshot.
                for _ in 0..if round == 20 { 5000 } else { 12 } {
                    let layer = &layers[rng.usize(..2)];
                    let id = if round == 20 { format!("far {}", rng.u8(..40)) } else { rng.u8(..10).to_string() };
                    let lat = if round == 20 { 80.0 * rng.f64() - 85.0 } else { rng.f64() / 100.0 };
                    let order = rng.u8(..2);
                    let feature = new_feature(
                        &id,
                        if round == 20 { 170.0 * rng.f64() } else { rng.f64() / 100.0 },
                        lat,
                        json!({ "order": order }),
                    );
                    pending.push((
                        (layer.table.name(), id),
                        (feature.point, order),
                        layer.send(&feature, None, None).await.unwrap(),
                    ));
                }
                for (key, place, write) in pending {
                    let fabriq_client::WriteOutcome::Done(version) = write.await.unwrap() else {
                        panic!("it has no condition")
                    };
                    places.entry(key).or_default().insert(version, place);
                }
                world.harm(&mut rng).await;
                sleep(Duration::from_millis(rng.u64(..600))).await;
            }
            let is_pair = |(one, one_order): (Point, u8), (two, two_order)| {
                one.distance(two) <= 300.0 && (pair_by.is_none() || one_order == two_order)
            };
            let mut together = BTreeSet::new();
            let mut versions = BTreeMap::new();
            let heard = world.settled("w").await;
            for one in &heard {
                let [own, partner] = [("t", &one["new"]), (other, &one["other"])].map(|(table, feature)| {
                    let id = feature["id"].as_str().unwrap().to_owned();
                    (places[&(table, id.clone())][&feature["version"].as_u64().unwrap()], id)
                });
                assert_eq!(is_pair(own.0, partner.0), one["event"] == "enter", "seed {seed}: {one}");
                assert!(
                    versions.insert(own.1.clone(), one["version"].as_u64()) <= Some(one["version"].as_u64()),
                    "seed {seed}: {one}"
                );
                let pair = (own.1, partner.1);
                assert!(
                    if one["event"] == "enter" { together.insert(pair) } else { together.remove(&pair) },
                    "seed {seed}: {one}"
                );
            }
            let last = |table| {
                places
                    .iter()
                    .filter(move |((of, _), _)| *of == table)
                    .map(|((_, id), all)| (id, *all.values().last().unwrap()))
            };
            let pairs = last("t").flat_map(|own| last(other).map(move |partner| (own, partner)));
            let pairs =
                pairs.filter(|(own, partner)| is_pair(own.1, partner.1) && (other != "t" || own.0 != partner.0));
            assert_eq!(
                together,
                pairs.map(|(own, partner)| (own.0.clone(), partner.0.clone())).collect(),
                "seed {seed}"
            );
            assert!(heard.len() > 200 && world.client.partitions("t.bridge.moves").await.unwrap()[0].start > 0);
        });
    }
}

#[test]
fn no_meeting_is_missed_while_one_side_stands_still() {
    simulate(2, Setup::nodes(3), async |sim| {
        let mut rng = sim.rng();
        let mut world = World::new(sim).await;
        world.watch("w", near(300.0)).await;
        let posts: Vec<Point> = (0..6).map(|_| Point { lon: rng.f64() / 100.0, lat: rng.f64() / 100.0 }).collect();
        for (id, post) in posts.iter().enumerate() {
            world.put(&id.to_string(), post.lon, post.lat).await;
        }
        assert!(world.pairs().await.is_empty());
        let mut expected = vec![Vec::new(); posts.len()];
        for _ in 0..200 {
            let point = Point { lon: rng.f64() / 100.0, lat: rng.f64() / 100.0 };
            world.report("o", "x", (point.lon, point.lat), json!({})).await;
            for (post, events) in posts.iter().zip(&mut expected) {
                let event = if post.distance(point) <= 300.0 { "enter" } else { "exit" };
                events.extend((*events.last().unwrap_or(&"exit") != event).then_some(event));
            }
            world.harm(&mut rng).await;
        }
        let heard = world.settled("w").await;
        assert_eq!(Vec::from_iter(events_by_id(&heard).into_values()), expected);
    });
}

/// Whether each feature's notifications come in the order of its versions, where areas and a `near` watch share a queue.
/// The `near` watch begins late and ends early. Without `has_relay`, its relay is removed again and again.
fn areas_and_pairs_keep_one_order(seed: u64, has_relay: bool) -> bool {
    simulate(seed, Setup::nodes(3), async |sim| {
        let mut rng = sim.rng();
        let _second = Bridge::start(&sim).await;
        let mut world = World::new(sim).await;
        let zone = json!({ "bbox": [0, 0, 0.005, 1], "queue": "w", "events": ["enter", "exit"] });
        world.watch("zone", zone).await;
        let mut expected = vec![Vec::new(); 6];
        for round in 0..80 {
            match round {
                10 => {
                    world.watch("w", near(300.0)).await;
                    world.report("o", "x", (0.005, 0.001), json!({})).await;
                }
                55 => world.layer.table.remove_watch("w").await.unwrap(),
                _ => {}
            }
            if !has_relay {
                drop(world.layer.table.remove_watch(RELAY).await);
            }
            let mut pending = Vec::new();
            for id in (0..20).map(|_| rng.usize(..6)).collect::<Vec<_>>() {
                let lon = rng.f64() / 100.0;
                let event = if lon <= 0.005 { "enter" } else { "exit" };
                if *expected[id].last().unwrap_or(&"exit") != event {
                    expected[id].push(event);
                }
                pending.push(
                    world.layer.send(&new_feature(&id.to_string(), lon, 0.001, json!({})), None, None).await.unwrap(),
                );
            }
            futures_util::future::try_join_all(pending).await.unwrap();
            world.harm(&mut rng).await;
            sleep(Duration::from_millis(rng.u64(..400))).await;
        }
        world.layer.table.remove_watch("zone").await.unwrap();
        expected.iter_mut().filter(|events| events.len() % 2 == 1).for_each(|events| events.push("exit"));
        let heard = world.settled("w").await;
        let (crossings, meetings): (Vec<Value>, Vec<Value>) =
            heard.iter().cloned().partition(|one| one["watch"] == "zone");
        assert!(meetings.len() > 100 && world.layer.table.watches(0).await.unwrap().watches.is_empty(), "seed {seed}");
        assert!(!has_relay || Vec::from_iter(events_by_id(&crossings).into_values()) == expected, "seed {seed}");
        let versions = |id: String| heard.iter().filter(move |one| one["id"] == id).map(|one| one["version"].as_u64());
        (0..6).all(|id| versions(id.to_string()).is_sorted())
    })
}

#[test]
fn a_features_crossings_and_meetings_come_in_one_order_through_kills() {
    for seed in 0..sized(4, 60) as u64 {
        assert!(areas_and_pairs_keep_one_order(seed, true), "seed {seed}");
    }
    assert!(!areas_and_pairs_keep_one_order(0, false));
}

#[test]
fn a_relay_is_mended_and_stays_with_its_log_while_its_queue_has_a_watch() {
    story(async |world| {
        let table = &world.layer.table;
        world.watch("w", near(100.0)).await;
        table.remove_watch(RELAY).await.unwrap();
        eventually("it is back", secs(10), async || table.find_watch(RELAY).await.unwrap().is_some()).await;
        world.watch("zone", json!({ "bbox": [0, 0, 1, 1], "queue": "w" })).await;
        table.remove_watch("w").await.unwrap();
        sleep(secs(10)).await;
        table.end_unless_shared(table.find_watch(RELAY).await.unwrap().unwrap().id, "w").await.unwrap();
        assert!(world.client.delete_topic("t.bridge.moves").await.is_err());
        world.put("a", 0.5, 0.5).await;
        assert_eq!(world.settled("w").await[0]["new"]["id"], "a");
        world.layer.destroy().await.unwrap();
        assert!(world.client.list_topics().await.unwrap().is_empty());
    });
}
