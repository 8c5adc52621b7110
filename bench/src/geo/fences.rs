//! What a fleet's fences cost beyond enters and exits. Each figure is taken at two sizes, ten times apart.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fabriq_client::Delivery;
use futures_util::{StreamExt, TryStreamExt, stream};
use geo_bridge::{Layer, earth::Point, feature::NewFeature, filter::Filter, watch::Definition};
use serde_json::json;
use tokio::{sync::watch, time::timeout};

use super::{
    PATIENCE, Scene,
    fleet::{SIDE, definition},
    pop,
};
use crate::{
    report::{Report, Target, median, quantile},
    throughput::ROUNDS,
};

const FENCES: u64 = 23_000;
const ORDERS_PER_SECOND: u64 = 200;
/// 20 km, in degrees.
const OUTSIDE: f64 = 0.18;
const BEACON: Point = Point { lon: 50.0, lat: 50.0 };

/// How many notifications the probe has had.
type Probes = watch::Receiver<u64>;

fn order(number: u64) -> Result<(String, Definition)> {
    let mut rng = fastrand::Rng::with_seed(number);
    let watch = json!({ "circle": [rng.f64() * SIDE, rng.f64() * SIDE, 30], "queue": "orders", "events": ["enter"] });
    Ok((format!("order {number}"), definition(watch)?))
}

impl Scene {
    /// With `probes`, a round lasts until its moves have been paired too.
    async fn median_rate(&mut self, total: u64, probes: Option<&Probes>) -> Result<f64> {
        let mut rates = Vec::new();
        for _ in 0..ROUNDS {
            let started = Instant::now();
            self.drive(total, None).await?;
            if let Some(probes) = probes {
                self.await_pairs(probes).await?;
            }
            rates.push(total as f64 / started.elapsed().as_secs_f64());
        }
        Ok(median(rates))
    }

    /// Waits until the bridge has matched all moves so far, by meeting or leaving a beacon that lies apart from the fleet.
    async fn await_pairs(&self, probes: &Probes) -> Result<()> {
        let before = *probes.borrow();
        let point = Point { lon: BEACON.lon + (before % 2) as f64, ..BEACON };
        self.layer.put(&feature("probe", point), None, None).await?;
        timeout(PATIENCE, probes.clone().wait_for(|count| *count > before)).await??;
        Ok(())
    }

    /// Watches the vehicles for a tenth as many customers, who stand still.
    async fn add_customers(&self) -> Result<()> {
        let customers = Layer::create(&self.client, "customers").await?;
        let mut rng = fastrand::Rng::with_seed(2);
        let mut pending = Vec::new();
        for number in 0..self.fleet.size() / 10 {
            let point = Point { lon: rng.f64() * SIDE, lat: rng.f64() * SIDE };
            pending.push(customers.send(&feature(&number.to_string(), point), None, None).await?);
        }
        futures_util::future::try_join_all(pending).await?;
        customers.put(&feature("beacon", BEACON), None, None).await?;
        let near = definition(json!({ "near": { "table": "customers", "metres": 50 }, "queue": "meetings" }))?;
        self.layer.add_watches(vec![("meetings".to_owned(), near)]).await?;
        self.settle().await
    }
}

fn feature(id: &str, point: Point) -> NewFeature {
    NewFeature { id: id.to_owned(), point, properties: "{}".to_owned(), time: None }
}

async fn writes(size: u64, report: &mut Report) -> Result<()> {
    let total = report.amount(300_000);
    let mut scene = Scene::start(1, size, report.amount(FENCES)).await?;
    let plain = scene.median_rate(total, None).await?;
    report.figure(&format!("{size} features, plain fences"), plain, "writes/s", Target::None);
    // No dwell is due within the run, but each enter and exit pays for one.
    for (dwell, is_measured) in [(Some("1h"), true), (None, false)] {
        scene.layer.replace_watches(scene.fleet.fences("crossings", dwell)?).await?;
        scene.settle().await?;
        if is_measured {
            let share = scene.median_rate(total, None).await? / plain;
            report.figure(
                &format!("{size} features, a dwell on each fence, over that"),
                share,
                "x",
                Target::AtLeast(0.5),
            );
        }
    }
    scene.add_customers().await?;
    let client = scene.client.clone();
    let (count, probes) = watch::channel(0);
    let measuring = async {
        scene.await_pairs(&probes).await?;
        scene.median_rate(total, Some(&probes)).await
    };
    let hear = |meeting: &Delivery| {
        if meeting.key() == Some("probe") {
            count.send_modify(|count| *count += 1);
        }
        Ok(())
    };
    let share = tokio::select! {
        rate = measuring => rate? / plain,
        failed = pop(&client, "meetings", hear) => return failed,
    };
    report.figure(&format!("{size} features, a `near` watch as well, over that"), share, "x", Target::AtLeast(0.5));
    Ok(())
}

async fn nearest(scene: &Scene, report: &mut Report) -> Result<()> {
    let size = scene.fleet.size();
    let middle = SIDE / 2.0;
    let outside = [(-OUTSIDE, middle), (SIDE + OUTSIDE, middle), (middle, -OUTSIDE), (SIDE + OUTSIDE, SIDE + OUTSIDE)];
    let time = async |lon, lat| {
        let mut times = Vec::new();
        for _ in 0..21 {
            let started = Instant::now();
            let found = scene.layer.nearest(Point { lon, lat }, 10, &Filter::default()).await?;
            ensure!(found.len() as u64 == size.min(10), "a query found too few");
            times.push(started.elapsed().as_secs_f64() * 1e3);
        }
        Ok(median(times))
    };
    report.figure(
        &format!("{size} features: the nearest 10 from the centre"),
        time(middle, middle).await?,
        "ms",
        Target::None,
    );
    let mut worst: f64 = 0.0;
    for (lon, lat) in outside {
        worst = worst.max(time(lon, lat).await?);
    }
    report.figure(&format!("{size} features: from 20 km outside, the worst of four sides"), worst, "ms", Target::None);
    report.figure(
        &format!("{size} features: from the other side of the earth"),
        time(-179.0, 0.0).await?,
        "ms",
        Target::None,
    );
    Ok(())
}

async fn add_at_once(scene: &Scene, orders: std::ops::Range<u64>) -> Result<()> {
    scene.layer.add_watches(orders.map(order).collect::<Result<_>>()?).await?;
    scene.settle().await
}

async fn watches(size: u64, report: &mut Report) -> Result<()> {
    let scene = Scene::start(3, size, 1).await?;
    nearest(&scene, report).await?;
    let changes = async || anyhow::Ok(scene.client.queue_stats("fleet.changes").await?.pushed);
    let before = changes().await?;
    let started = Instant::now();
    add_at_once(&scene, 0..size / 2).await?;
    let what = format!("adding {} watches over {size} features", size / 2);
    report.figure(&what, started.elapsed().as_secs_f64(), "s", Target::None);
    report.figure(
        "changes for each feature",
        (changes().await? - before) as f64 / size as f64,
        "",
        Target::Under(1.01),
    );
    add_at_once(&scene, size / 2..size).await?;

    let total = report.amount(10 * ORDERS_PER_SECOND).min(size);
    let started = tokio::time::Instant::now();
    let turn_over = async |number: u64| {
        let due = started + Duration::from_secs(number) / ORDERS_PER_SECOND as u32;
        tokio::time::sleep_until(due).await;
        scene.layer.add_watches(vec![order(size + number)?]).await?;
        scene.layer.table.remove_watch(&order(number)?.0).await?;
        anyhow::Ok(due.elapsed().as_secs_f64() * 1e3)
    };
    let mut times: Vec<f64> = stream::iter(0..total).map(turn_over).buffer_unordered(256).try_collect().await?;
    scene.settle().await?;
    let rate = total as f64 / started.elapsed().as_secs_f64();
    report.figure(
        &format!("{size} live watches: orders begun and ended, of {ORDERS_PER_SECOND}"),
        rate,
        "a second",
        Target::AtLeast(190.0),
    );
    report.figure("both calls, p99", quantile(&mut times, 0.99), "ms", Target::None);
    let unforgotten = scene.layer.table.watches(0).await?.watches.iter().filter(|watch| watch.ended.is_some()).count();
    report.figure("ended watches that wait to be forgotten", unforgotten as f64, "", Target::None);
    Ok(())
}

pub async fn run(report: &mut Report) -> Result<()> {
    for size in [10_000, 100_000].map(|size| report.amount(size).max(20)) {
        watches(size, report).await?;
        writes(2 * size, report).await?;
    }
    Ok(())
}
