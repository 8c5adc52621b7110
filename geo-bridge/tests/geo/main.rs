//! geo-bridge against the production core and client, in simulated time.

mod earth;
mod features;
mod fleet;
mod readers;
mod replay;
mod reshaping;
mod watches;

use std::{collections::BTreeSet, time::Duration};

use fabriq_client::{Client, ConnectOptions, PopOptions};
use fabriq_sim::{Host, Setup, Sim, eventually, simulate};
use geo_bridge::{
    Layer,
    earth::{Area, Point},
    feature::NewFeature,
    filter::Filter,
    watch::Definition,
};
use serde_json::{Map, Value, json};
use tokio::task::JoinSet;

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn object(value: Value) -> Map<String, Value> {
    serde_json::from_value(value).unwrap()
}

fn area(value: Value) -> Area {
    Area::take(&mut object(value)).unwrap()
}

fn polygon(rings: Value) -> Value {
    json!({ "polygons": { "type": "Polygon", "coordinates": rings } })
}

fn square(from: f64, to: f64) -> Value {
    json!([[from, from], [to, from], [to, to], [from, to], [from, from]])
}

fn new_feature(id: &str, lon: f64, lat: f64, properties: Value) -> NewFeature {
    NewFeature::new(Some(id.to_owned()), Point::new(lon, lat).unwrap(), properties.to_string(), None).unwrap()
}

/// A bridge on a machine of its own. It stops when dropped.
struct Bridge(Host, #[expect(dead_code)] JoinSet<geo_bridge::Error>);

impl Bridge {
    async fn start(sim: &Sim) -> Self {
        let (client, host) = sim.client_at(&sim.nodes(), ConnectOptions::new()).await;
        Self(host, JoinSet::from_iter([geo_bridge::bridge::run(client, Default::default())]))
    }

    /// Ends it with no last word.
    fn kill(self, sim: &Sim) {
        sim.isolate(self.0);
    }
}

/// The table `t`, and a bridge.
struct World {
    sim: Sim,
    client: Client,
    layer: Layer,
    bridge: Option<Bridge>,
}

fn story(tell: impl AsyncFnOnce(World)) {
    simulate(1, Setup::nodes(3), async |sim| tell(World::new(sim).await).await);
}

impl World {
    async fn new(sim: Sim) -> Self {
        let client = sim.client().await;
        Self { layer: Layer::create(&client, "t").await.unwrap(), bridge: Some(Bridge::start(&sim).await), client, sim }
    }

    async fn put(&self, id: &str, lon: f64, lat: f64) -> u64 {
        self.layer.put(&new_feature(id, lon, lat, json!({})), None, None).await.unwrap()
    }

    /// A watch whose queue has its name, unless the definition names another.
    async fn watch(&self, name: &str, definition: Value) {
        let mut definition = object(definition);
        definition.entry("queue").or_insert(name.into());
        self.layer.add_watches(vec![(name.to_owned(), Definition::new(definition).unwrap())]).await.unwrap();
    }

    async fn backlog(&self) -> u64 {
        self.client.queue_stats("t.changes").await.map_or(u64::MAX, |stats| stats.ready + stats.leased + stats.delayed)
    }

    /// Waits until the bridges have matched every change so far.
    async fn matched(&self) {
        eventually("every change is matched", secs(120), async || {
            let version = self.layer.table.watches(u64::MAX).await.unwrap().version;
            self.layer.table.stats().await.unwrap().settled_version >= version && self.backlog().await == 0
        })
        .await;
    }

    /// Every notification that the writes so far cause in a queue.
    async fn notifications(&self, queue: &str) -> Vec<Value> {
        self.matched().await;
        let mut all = Vec::new();
        loop {
            let deliveries = self.client.pop_with(queue, PopOptions::new().max(1000)).await.unwrap();
            if deliveries.is_empty() {
                return all;
            }
            all.extend(deliveries.iter().map(|delivery| serde_json::from_slice::<Value>(delivery.body()).unwrap()));
            for ack in deliveries.into_iter().map(|delivery| delivery.ack()).collect::<Vec<_>>() {
                ack.await.unwrap();
            }
        }
    }

    /// Those, as "ID EVENT REASON", each feature's in their order.
    async fn events(&self, queue: &str) -> Vec<String> {
        let mut all = self.notifications(queue).await;
        all.sort_by_key(|notification| notification["id"].to_string());
        all.iter()
            .map(|all| ["id", "event", "reason"].map(|name| all[name].as_str().unwrap_or("-")).join(" "))
            .collect()
    }

    /// The ids in an area, through pages of seven.
    async fn query(&self, area: &Area, filter: &Filter) -> BTreeSet<String> {
        let mut ids = BTreeSet::new();
        let mut from = None;
        loop {
            let page = self.layer.query(area, filter, from, 7).await.unwrap();
            assert!(page.rows.len() <= 7 && page.rows.iter().all(|row| ids.insert(row.key().to_owned())));
            from = page.next;
            if from.is_none() {
                return ids;
            }
        }
    }

    async fn inside(&self, value: Value) -> Vec<String> {
        self.query(&area(value), &Filter::default()).await.into_iter().collect()
    }
}
