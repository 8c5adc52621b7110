//! Dispatch and pricing, while their workers and a node are killed.

use std::collections::{BTreeMap, BTreeSet};

use fabriq_launcher::Bridge;
use serde_json::json;

use crate::*;

struct Town {
    workers: Vec<Process>,
    bridge: Bridge,
    cluster: Cluster,
    client: Client,
    example: &'static str,
    kills: usize,
}

impl Town {
    async fn start(example: &'static str) -> Self {
        let cluster = Cluster::start_with(3, &["--shards", "4"]).await.unwrap();
        let bridge = Bridge::start(&cluster).unwrap();
        let client = cluster.client().await.unwrap();
        Self { workers: Vec::new(), bridge, cluster, client, example, kills: 0 }
    }

    fn command(&self, words: &str) -> Command {
        Cli { program: self.example, url: self.cluster.url() }
            .command(&format!("--bridge http://{} {words}", self.bridge.address))
    }

    /// Keeps three workers, by killing the oldest. Every third time a node is killed, and the time after it returns.
    fn strike(&mut self) {
        self.workers.push(Process(self.command("work").spawn().unwrap()));
        if self.workers.len() > 3 {
            self.workers.remove(0);
            self.kills += 1;
            match (self.kills % 3, self.kills / 3 % 3) {
                (1, node) => self.cluster.kill(node),
                (2, node) => self.cluster.run(node).unwrap(),
                _ => {}
            }
        }
    }

    /// Sends a request that is safe to repeat, until it succeeds.
    async fn call(&self, method: &str, path: &str, body: Value) -> Value {
        let url = format!("http://{}/v1/tables/{path}", self.bridge.address);
        let attempt = async || {
            let (status, answer) = request(&agent(), method, url.clone(), &self.bridge.key, &body.to_string());
            (status < 300 && !answer.to_string().contains("\"error\"")).then_some(answer)
        };
        wait_for(path, PATIENCE, attempt).await.unwrap()
    }
}

#[tokio::test]
async fn ten_thousand_rides_get_one_driver_each() {
    let mut town = Town::start("dispatch").await;
    let mut city = Process(town.command("city --rides 10000 --waiting 256").stdout(Stdio::piped()).spawn().unwrap());
    (0..3).for_each(|_| town.strike());
    for matched in (800..10_000).step_by(800) {
        until("rides are matched", async || acked(&town.client, "dispatch.matches").await >= matched).await;
        town.strike();
    }
    assert!(city.exit(2 * PATIENCE).await.unwrap().success());
    let report = std::io::read_to_string(city.0.stdout.take().unwrap()).unwrap();
    assert!(report.starts_with("10000 rides got one driver each") && report.contains("time to match"), "{report}");
    eprint!("{report}");
}

#[tokio::test]
async fn a_ride_is_offered_to_the_free_drivers_from_the_nearest_on() {
    let mut town = Town::start("dispatch").await;
    // Their names are in another order than their distances.
    let mut free: Vec<String> = (0..200).map(|place| format!("driver-{}", place * 77 % 200)).collect();
    let driver = |(id, place): (&String, u32)| json!({ "type": "Feature", "id": id, "geometry": { "type": "Point", "coordinates": [0.001 * f64::from(place), 0.0] } });
    let features: Value = free.iter().zip(1..).map(driver).collect();
    town.call("PUT", "dispatch.drivers", json!({})).await;
    town.call("POST", "dispatch.drivers/features", json!({ "features": features })).await;
    town.strike();
    until("the worker has made its queues", async || town.client.queue_stats("dispatch.rides").await.is_ok()).await;

    let mut matches = town.client.consume("dispatch.matches").await.unwrap();
    let mut passes = 0;
    for id in 0..100 {
        let ride = json!({ "id": format!("ride-{id}"), "pickup": [0.0, 0.0] });
        town.client.push("dispatch.rides", ride.to_string()).await.unwrap();
        let matched = tokio::time::timeout(PATIENCE, matches.receive()).await.unwrap().unwrap().unwrap();
        let ride: Value = serde_json::from_slice(matched.body()).unwrap();
        matched.ack().await.unwrap();
        let passed = ride["passed"].as_array().unwrap();
        assert_eq!(*passed, free[..passed.len()], "{ride}");
        assert_eq!(ride["driver"][0], free.remove(passed.len()), "{ride}");
        passes += passed.len();
    }
    assert!(passes > 0, "one driver in five passes");
}

/// The table, the feature, where it was, and when, in seconds since 1970.
type Event = (&'static str, u32, [f64; 2], i64);

/// The price of each cell and minute, worked out in one go.
fn batch(events: &[Event]) -> BTreeMap<(String, i64), Value> {
    let mut seen: BTreeMap<(String, i64), [BTreeSet<u32>; 2]> = BTreeMap::new();
    for &(table, id, [x, y], time) in events {
        let cell = geohash::encode(geohash::Coord { x, y }, 6).unwrap();
        seen.entry((cell, time / 60)).or_default()[usize::from(table == "requests")].insert(id);
    }
    let price = |[supply, demand]: [usize; 2]| {
        let tenths = (20 * demand + supply.max(1)) / (2 * supply.max(1));
        json!([supply, demand, tenths.clamp(10, 30) as f64 / 10.0])
    };
    seen.into_iter().map(|(place, sets)| (place, price(sets.map(|set| set.len())))).collect()
}

#[tokio::test]
async fn prices_equal_a_batch_computation() {
    let mut town = Town::start("pricing").await;
    let mut rng = fastrand::Rng::with_seed(1);
    let start = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 - 3600;
    // Each feature's own times rise, and some features are minutes behind the others.
    let mut round = |round: i64| -> Vec<Event> {
        let mut event = |table, id: u32| {
            (
                table,
                id,
                [-122.43 + 0.03 * rng.f64(), 37.76 + 0.02 * rng.f64()],
                start + round * 25 - i64::from(id % 7) * 40,
            )
        };
        (0..300)
            .map(|id| if id < 100 { event("drivers", id) } else { event("requests", id + 1000 * round as u32) })
            .collect()
    };
    let write = async |town: &Town, events: &[Event]| {
        for table in ["drivers", "requests"] {
            let feature = |&(_, id, place, time): &Event| json!({ "type": "Feature", "id": id, "geometry": { "type": "Point", "coordinates": place }, "time": time });
            let features: Value = events.iter().filter(|event| event.0 == table).map(feature).collect();
            town.call("PUT", &format!("pricing.{table}"), json!({})).await;
            town.call("POST", &format!("pricing.{table}/features"), json!({ "features": features })).await;
        }
    };
    town.client.create_topic("pricing.prices").await.unwrap();
    town.client.create_queue("heard").await.unwrap();
    town.client.subscribe("pricing.prices", "heard").await.unwrap();

    // The first round is stored before any worker runs, and the request from two days ago is too late to count.
    let mut events = round(0);
    write(&town, &events).await;
    write(&town, &[("requests", 999, [0.0, 0.0], start - 48 * 3600)]).await;
    (0..3).for_each(|_| town.strike());
    let heard = async |town: &Town| town.client.queue_stats("heard").await.map_or(0, |stats| stats.pushed) as usize;
    until("what was stored is priced", async || heard(&town).await == events.len()).await;
    for number in 1..12 {
        let more = round(number);
        let before = heard(&town).await;
        write(&town, &more).await;
        events.extend(more);
        let some = before + fastrand::usize(1..150);
        until("prices come", async || heard(&town).await >= some).await;
        town.strike();
    }

    // Each event that raises a count gives exactly one price.
    let expected = batch(&events);
    let count: u64 = expected.values().map(|price| price[0].as_u64().unwrap() + price[1].as_u64().unwrap()).sum();
    until("every price is on the map", async || acked(&town.client, "pricing.map").await >= count).await;
    let figures = |price: &Value| {
        let minute = price["minute"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second() / 60;
        (
            (price["cell"].as_str().unwrap().to_owned(), minute),
            json!([price["supply"], price["demand"], price["multiplier"]]),
        )
    };
    (0..3)
        .filter(|&node| town.cluster.nodes[node].process.is_none())
        .collect::<Vec<_>>()
        .into_iter()
        .for_each(|node| town.cluster.run(node).unwrap());
    town.cluster.settle().await.unwrap();
    let prices = Cli::fabriq(&town.cluster).json("pop heard --all");
    let last: BTreeMap<_, _> = prices.iter().map(figures).collect();
    assert_eq!((prices.len() as u64, &last), (count, &expected));
    assert_ne!(last, batch(&events[1..]), "the comparison would miss a lost event");

    let shown = town.call("POST", "pricing.cells/query", json!({ "bbox": [-180, -90, 180, 90] })).await;
    let shown: BTreeMap<_, _> =
        shown["features"].as_array().unwrap().iter().map(|cell| figures(&cell["properties"])).collect();
    let latest: BTreeMap<_, _> = expected.into_iter().map(|(place, price)| (place.0.clone(), (place, price))).collect();
    assert_eq!(shown, latest.into_values().collect());
}
