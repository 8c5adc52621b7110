//! Made-up vehicles that drive through fences around San Francisco Bay.

use std::time::Duration;

use anyhow::{Context, Result};
use fabriq_client::Client;
use fabriq_launcher::{Bridge, Cluster};
use fastrand::Rng;
use geo_bridge::{Layer, earth::Point, feature::NewFeature};
use serde_json::{Value, json};

use crate::geo::fleet::definition;

const VEHICLES: usize = 180;
const TICK: Duration = Duration::from_millis(250);
/// They drive this much faster than life.
const HASTE: f64 = 25.0;
const KINDS: [(&str, u32); 4] = [("bus", 30), ("van", 45), ("bike", 18), ("taxi", 55)];
/// Each vehicle keeps to one of these boxes, which are on land.
const DISTRICTS: [[f64; 4]; 3] =
    [[-122.49, 37.715, -122.405, 37.785], [-122.285, 37.8, -122.2, 37.87], [-122.235, 37.765, -122.165, 37.815]];

struct Vehicle {
    number: usize,
    at: Point,
    goal: Point,
}

impl Vehicle {
    fn somewhere(number: usize, rng: &mut Rng) -> Point {
        let [west, south, east, north] = DISTRICTS[[0, 0, 1, 1, 0, 2, 1][number % 7]];
        Point { lon: west + rng.f64() * (east - west), lat: south + rng.f64() * (north - south) }
    }

    fn drive(&mut self, rng: &mut Rng) -> NewFeature {
        let Self { number, at, goal } = self;
        let (kind, speed) = KINDS[*number % KINDS.len()];
        let share = (f64::from(speed) / 3.6 * HASTE * TICK.as_secs_f64() / at.distance(*goal)).min(1.0);
        *at = Point { lon: at.lon + (goal.lon - at.lon) * share, lat: at.lat + (goal.lat - at.lat) * share };
        if share == 1.0 {
            *goal = Self::somewhere(*number, rng);
        }
        let id = format!("{kind}-{number}");
        NewFeature {
            properties: json!({ "kind": kind, "name": id, "speed": speed }).to_string(),
            id,
            point: *at,
            time: None,
        }
    }
}

async fn drive(layer: &Layer) -> Result<()> {
    let mut rng = Rng::with_seed(1);
    let mut ticks = tokio::time::interval(TICK);
    let start = |number| Vehicle {
        number,
        at: Vehicle::somewhere(number, &mut rng),
        goal: Vehicle::somewhere(number, &mut rng),
    };
    let mut vehicles: Vec<Vehicle> = (0..VEHICLES).map(start).collect();
    // These stay where they are, so that a visitor has something to drag and edit.
    for number in 0..6 {
        let id = format!("charger-{number}");
        let point = Vehicle::somewhere(number, &mut rng);
        let properties = json!({ "kind": "charger", "name": id }).to_string();
        layer.send(&NewFeature { id, point, properties, time: None }, None, None).await?.await?;
    }
    loop {
        ticks.tick().await;
        let mut pending = Vec::new();
        for vehicle in &mut vehicles {
            pending.push(layer.send(&vehicle.drive(&mut rng), None, None).await?);
        }
        for write in pending {
            write.await?;
        }
    }
}

async fn print_notifications(client: &Client) -> Result<()> {
    let mut notifications = client.consume("crossings").await?;
    loop {
        let delivery = notifications.receive().await?.context("the stream has ended")?;
        let notification: Value = serde_json::from_slice(delivery.body())?;
        let [id, event, watch] = ["id", "event", "watch"].map(|name| notification[name].as_str().unwrap_or_default());
        println!("popped    {id:9} {event:6} {watch}");
        drop(delivery.ack());
    }
}

/// Ends only with an error.
pub async fn run(cluster: &Cluster, client: &Client) -> Result<()> {
    let layer = Layer::create(client, "vehicles").await?;
    let bridge = Bridge::start(cluster)?;
    let park = [[-122.49, 37.76], [-122.455, 37.762], [-122.45, 37.777], [-122.49, 37.774], [-122.49, 37.76]];
    let fence = |(name, mut area): (&str, Value)| {
        (area["queue"], area["events"]) = (json!("crossings"), json!(["enter", "exit"]));
        Ok((name.to_owned(), definition(area)?))
    };
    let fences = [
        ("Market", json!({ "circle": [-122.425, 37.745, 1500] })),
        ("Park", json!({ "polygons": { "type": "Polygon", "coordinates": [park] } })),
        ("Depot", json!({ "bbox": [-122.265, 37.825, -122.23, 37.85] })),
        ("Hill", json!({ "circle": [-122.195, 37.785, 1300] })),
    ];
    layer.add_watches(fences.into_iter().map(fence).collect::<Result<_>>()?).await?;
    let link = format!("http://{}/#table=vehicles&key={}&view=37.79,-122.33,12", bridge.address, bridge.key);
    // Now and then again, since the notifications scroll it away.
    let remind = async {
        loop {
            println!("\nmap       {link}\n");
            tokio::time::sleep(Duration::from_secs(8)).await;
        }
    };
    tokio::select! {
        biased;
        failed = remind => failed,
        failed = drive(&layer) => failed,
        failed = print_notifications(client) => failed,
    }
}
