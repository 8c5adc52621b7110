//! Replaying a watch's notifications gives exactly what a query of its area returns, whatever goes wrong meanwhile.

use std::{cell::Cell, collections::BTreeMap};

use fabriq_sim::Weather;
use fastrand::Rng;
use geo_bridge::{earth::Place, feature::Feature, watch::Fence};
use tokio::time::sleep;

use crate::*;

const FEATURES: u8 = 30;
const WATCHES: usize = 8;

/// What a watch's notifications say is inside, with each feature's version.
fn replay(notifications: &[Value]) -> Result<BTreeMap<String, u64>, String> {
    let mut inside = BTreeMap::new();
    let mut versions = BTreeMap::new();
    for one in notifications {
        let id = one["id"].as_str().unwrap().to_owned();
        let version = one["version"].as_u64().unwrap();
        let was = if one["event"] == "exit" { inside.remove(&id) } else { inside.insert(id.clone(), version) };
        let expected = one["old"]["version"].as_u64().filter(|_| one["event"] != "enter");
        if was != expected || was.is_none() != (one["event"] == "enter") || versions.insert(id, version) > Some(version)
        {
            return Err(format!("{one} came when the feature was inside as {was:?}"));
        }
    }
    Ok(inside)
}

/// Two degrees square, across 180 degrees.
fn somewhere(rng: &mut Rng) -> [f64; 2] {
    [(359.0 + rng.f64() * 2.0) % 360.0 - 180.0, 60.0 + rng.f64() * 2.0]
}

fn any_watch(rng: &mut Rng, queue: &str) -> Map<String, Value> {
    let [lon, lat] = somewhere(rng);
    let [other, other_lat] = somewhere(rng);
    let mut watch = object(match rng.u8(..4) {
        0 => json!({ "bbox": [lon, lat.min(other_lat), other, lat.max(other_lat)] }),
        1 => json!({ "circle": [lon, lat, rng.f64() * 1e5] }),
        2 => {
            let line = json!({ "type": "LineString", "coordinates": [[lon, lat], [other, other_lat], somewhere(rng)] });
            json!({ "corridor": { "line": line, "metres": 1.0 + rng.f64() * 3e4 } })
        }
        _ => {
            let corners = [[lon, lat], [other, other_lat], somewhere(rng), [lon, lat]];
            polygon(json!([corners.map(|[lon, lat]| [lon.rem_euclid(360.0), lat])]))
        }
    });
    let filter = rng.bool().then(|| json!({ "n": { "lt": 6 } }));
    let margin = if rng.u8(..3) == 0 { 10_000 } else { 0 };
    watch.extend(object(json!({ "queue": queue, "filter": filter, "margin": margin })));
    watch
}

async fn pause(rng: &mut Rng, up_to_ms: u64) {
    sleep(Duration::from_millis(rng.u64(..up_to_ms))).await;
}

/// Under faults any of these may fail, which the rule must survive.
async fn write(layer: &Layer, mut rng: Rng, is_over: &Cell<bool>) {
    while !is_over.get() {
        let [lon, lat] = somewhere(&mut rng);
        let id = rng.u8(..FEATURES).to_string();
        let new_feature = new_feature(&id, lon, lat, json!({ "n": rng.u8(..10) }));
        let version = async || layer.get(&id).await.map_or(1, |row| row.version());
        let _ = match rng.u8(..12) {
            0 => layer.delete(&id, None).await,
            1 => layer.put(&new_feature, None, Some(secs(1))).await,
            2 => layer.edit(&new_feature, version().await).await,
            3 => layer.revert(&id, version().await).await,
            _ => layer.put(&new_feature, None, None).await,
        };
        pause(&mut rng, 100).await;
    }
}

/// Adds watches while the writes go on, and replaces or removes some again. Returns each one's fence, unless it was removed.
async fn watch(layer: &Layer, mut rng: Rng) -> Vec<Option<Fence>> {
    let mut fences = Vec::new();
    for number in 0..WATCHES {
        let name = number.to_string();
        let watch = any_watch(&mut rng, &format!("q{number}"));
        let add =
            async || layer.add_watches(vec![(name.clone(), Definition::new(watch.clone()).unwrap())]).await.is_ok();
        eventually("the watch is added", secs(200), add).await;
        fences.push(Definition::new(watch).ok().map(|definition| definition.fence));
        pause(&mut rng, 3000).await;
        if let changed = rng.usize(..=number)
            && fences[changed].is_some()
        {
            let watch = any_watch(&mut rng, &format!("q{changed}"));
            let new = || vec![(changed.to_string(), Definition::new(watch.clone()).unwrap())];
            eventually("the watch is replaced", secs(200), async || layer.replace_watches(new()).await.is_ok()).await;
            fences[changed] = Definition::new(watch).ok().map(|definition| definition.fence);
        }
        if let victim = rng.usize(..3 * WATCHES)
            && fences.get_mut(victim).and_then(Option::take).is_some()
        {
            let is_gone = |error: fabriq_client::Error| error.kind() == fabriq_client::ErrorKind::NotFound;
            let remove = async || layer.table.remove_watch(&victim.to_string()).await.map_or_else(is_gone, |()| true);
            eventually("the watch is removed", secs(200), remove).await;
        }
    }
    fences
}

async fn strike(sim: &Sim, bridges: &mut Vec<Bridge>, mut rng: Rng) {
    for _ in 0..16 {
        let node = sim.nodes()[rng.usize(..3)];
        match rng.u8(..9) {
            0 | 1 if bridges.len() > 1 => bridges.swap_remove(rng.usize(..bridges.len())).kill(sim),
            2 => sim.isolate(bridges[rng.usize(..bridges.len())].0),
            3 => sim.cut_power(node),
            4 => sim.pause(node, secs(rng.u64(..7))),
            5 => sim.set_weather(Weather { loss: 0.1, repeats: 0.1, stragglers: 0.2, delay_ms: 200, latency_ms: 0 }),
            6 => sim.break_connections(|_, _| rng.bool()),
            7 => sim.nodes().into_iter().for_each(|node| sim.restart(node)),
            _ => sim.mend_network(),
        }
        pause(&mut rng, 2000).await;
    }
    sim.mend_network();
    sim.nodes().into_iter().for_each(|node| sim.restart(node));
}

/// Returns the notifications of every watch.
async fn run(sim: Sim) -> Vec<Vec<Value>> {
    let mut world = World::new(sim.clone()).await;
    let mut rng = sim.rng();
    let is_over = Cell::new(false);
    let mut bridges = Vec::from_iter(world.bridge.take());
    for _ in 0..3 {
        bridges.push(Bridge::start(&sim).await);
    }
    let layer = &world.layer;
    let [first, second, third] = [(); 3].map(|()| rng.fork());
    let disturbing = async {
        let (fences, ()) = tokio::join!(watch(layer, third), strike(&sim, &mut bridges, rng));
        is_over.set(true);
        fences
    };
    let (fences, (), ()) = tokio::join!(disturbing, write(layer, first, &is_over), write(layer, second, &is_over));
    sim.settle().await;
    let mut rows = Vec::new();
    eventually("what should expire has", secs(30), async || {
        rows.clear();
        for id in 0..FEATURES {
            rows.extend(layer.table.get(&id.to_string()).await.unwrap());
        }
        rows.iter().all(|row| row.expires_at().is_none())
    })
    .await;

    let mut all = Vec::new();
    for (number, fence) in fences.iter().enumerate() {
        let replayed = replay(all.push_mut(world.notifications(&format!("q{number}")).await)).unwrap();
        let Some(Fence { area: Some(area), filter, margin, .. }) = fence else {
            assert_eq!(replayed, BTreeMap::new());
            continue;
        };
        let mut inside = BTreeSet::new();
        let mut expected = BTreeMap::new();
        for Feature { row, content, .. } in rows.iter().filter_map(Feature::of) {
            let place =
                if filter.passes(content.properties) { area.place(content.point, *margin) } else { Place::Outside };
            inside.extend((place == Place::Inside).then(|| row.key().to_owned()));
            if place == Place::Inside || place == Place::Margin && replayed.contains_key(row.key()) {
                expected.insert(row.key().to_owned(), row.version());
            }
        }
        assert_eq!((replayed, world.query(area, filter).await), (expected, inside), "watch {number}");
    }
    all
}

#[test]
fn replay_gives_the_query_under_faults() {
    let mut reasons = BTreeSet::new();
    for seed in 0..fabriq_sim::sized(40, 2000) as u64 {
        println!("seed {seed}");
        reasons.extend(simulate(seed, Setup::nodes(3), run).concat().iter().map(|one| one["reason"].to_string()));
    }
    assert!(reasons.len() >= 8, "{reasons:?}");
}

#[test]
fn the_replay_catches_a_lost_a_repeated_and_a_late_notification() {
    let good = simulate(0, Setup::nodes(3), run).into_iter().max_by_key(Vec::len).unwrap();
    let places: Vec<usize> = (0..good.len()).filter(|&at| good[at]["id"] == good[good.len() / 2]["id"]).collect();
    type Forgery<'a> = &'a dyn Fn(&mut Vec<Value>);
    let forgeries: [Forgery; 3] =
        [&|all| drop(all.remove(places[0])), &|all| all.insert(places[1], good[places[1]].clone()), &|all| {
            all.swap(places[0], places[1])
        }];
    for forge in forgeries {
        let mut forged = good.clone();
        forge(&mut forged);
        assert!(replay(&forged).is_err());
    }
}
