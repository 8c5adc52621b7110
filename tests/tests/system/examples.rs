//! Dispatch, while its workers and a node are killed.

use fabriq_launcher::Bridge;
use serde_json::json;

use crate::*;

struct Town {
    workers: Vec<Process>,
    bridge: Bridge,
    cluster: Cluster,
    client: Client,
    kills: usize,
}

impl Town {
    async fn start() -> Self {
        let cluster = Cluster::start_with(3, &["--shards", "4"]).await.unwrap();
        let bridge = Bridge::start(&cluster).unwrap();
        let client = cluster.client().await.unwrap();
        Self { workers: Vec::new(), bridge, cluster, client, kills: 0 }
    }

    fn command(&self, words: &str) -> Command {
        Cli { program: "dispatch", url: self.cluster.url() }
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
    let mut town = Town::start().await;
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
    let mut town = Town::start().await;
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
