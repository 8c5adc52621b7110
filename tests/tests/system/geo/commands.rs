//! `import`, `watch` and `query`, and bridges that are killed.

use std::{collections::BTreeMap, time::Instant};

use super::*;

#[tokio::test]
async fn the_commands_need_no_bridge_and_take_negative_coordinates() {
    let cluster = Cluster::start(1).await.unwrap();
    let geo = Cli::geo_bridge(&cluster);
    let ids = |found: Vec<Value>| found.iter().map(|one| one["id"].clone()).collect::<Value>();
    geo.fails("query t --bbox -1,-1,1,1", b"", &["no table"]);
    let file =
        b"Buses\n\nBus;When;LAT;Lng\na;2.1.2026 10:00;-1,5;-2\nb;1.1.2026;-96.3;30.6\nc;1.1.2026;5;5\na;1.1.2026;9;9\n";
    geo.fails(
        "import t - --id bus --time when",
        file,
        &["line 5: ", "swapped", "2 stored in `t`, 1 replaced", "1 bad"],
    );
    assert_eq!(ids(geo.json("query t --bbox -3,-3,-1,-1")), json!(["a"]));
    assert_eq!(ids(geo.json("query t --circle -2,-1.5,10")), json!(["a"]));
    assert_eq!(ids(geo.json("query t --nearest 4,4,5")), json!(["c", "a"]));
    for _ in 0..2 {
        assert_eq!(geo.ok("watch add t --queue q --circle -2,-1.5,10 --events enter,exit --name stop"), "stop\n");
    }
    assert_eq!(
        geo.json("watch list t").iter().map(|watch| &watch["events"]).collect::<Vec<_>>(),
        [&json!(["enter", "exit"])]
    );
    let _bridge = Bridge::start(&cluster).unwrap();
    let fabriq = Cli::fabriq(&cluster);
    assert_eq!(fabriq.json("pop q --wait 60s")[0]["reason"], "snapshot");
    geo.ok("watch remove t stop");
    geo.fails("watch remove t stop", b"", &["stop"]);
    geo.fails("watch add t --queue q --bbox 1,2,3", b"", &["4 finite numbers"]);
    assert_eq!(fabriq.json("pop q --wait 60s")[0]["reason"], "unwatched");
}

#[tokio::test]
async fn a_trace_gives_each_crossing_once_though_a_bridge_and_a_node_are_killed() {
    let mut cluster = Cluster::start(3).await.unwrap();
    let geo = Cli::geo_bridge(&cluster);
    let client = cluster.client().await.unwrap();
    let zones = cluster.directory.path().join("zones");
    let zone = |west: u8| {
        let ring = [[west, 0], [west + 1, 0], [west + 1, 1], [west, 1], [west, 0]];
        json!({ "type": "Feature", "id": west, "geometry": { "type": "Polygon", "coordinates": [ring] } })
    };
    std::fs::write(
        &zones,
        json!({ "type": "FeatureCollection", "features": (0..10).map(zone).collect::<Value>() }).to_string(),
    )
    .unwrap();
    geo.ok(&format!("watch add t --queue q --events enter,exit --polygons {}", zones.display()));

    let mut rng = fastrand::Rng::with_seed(1);
    let mut zones = [None; 50];
    let mut expected = BTreeMap::<String, Vec<String>>::new();
    let mut rows = (0..).map(|number: usize| {
        let bus = number % 50;
        let zone = rng.u8(..14);
        let was = zones[bus];
        let is = Some(zone).filter(|zone| *zone < 10);
        let events: Vec<_> =
            [(was, "exit"), (is, "enter")].into_iter().filter(|(zone, _)| zone.is_some() && was != is).collect();
        expected
            .entry(bus.to_string())
            .or_default()
            .extend(events.iter().map(|(zone, event)| format!("{event} {}", zone.unwrap())));
        zones[bus] = is;
        format!("{bus},{zone}.5,0.5\n")
    });
    let first = Bridge::start(&cluster).unwrap();
    let mut import = Process(geo.command("import t -").stdin(Stdio::piped()).spawn().unwrap());
    let mut input = import.0.stdin.take().unwrap();
    input.write_all(format!("id,lon,lat\n{}", rows.by_ref().take(40_000).collect::<String>()).as_bytes()).unwrap();
    until("the first bridge is at work", async || acked(&client, "t.changes").await > 1000).await;
    let _second = Bridge::start(&cluster).unwrap();
    let killed = Instant::now();
    drop(first);
    cluster.kill(0);
    input.write_all(rows.take(10_000).collect::<String>().as_bytes()).unwrap();
    drop(input);
    assert!(import.exit(PATIENCE).await.unwrap().success());
    until("all is matched", async || acked(&client, "t.changes").await == 50_000).await;
    println!("matched {:?} after the kills", killed.elapsed());

    let mut popped = BTreeMap::<String, Vec<String>>::new();
    for one in Cli::fabriq(&cluster).json("pop q --all --wait 3s") {
        let [id, event, watch] = ["id", "event", "watch"].map(|name| one[name].as_str().unwrap());
        popped.entry(id.to_owned()).or_default().push(format!("{event} {watch}"));
    }
    assert!(popped == expected, "{} of {}", popped.values().flatten().count(), expected.values().flatten().count());
}
