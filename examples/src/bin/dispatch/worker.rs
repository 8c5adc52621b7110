//! The two steps of a match. Each ends with `ack_and_push`, so of a dead or stalled worker and its successor, only one
//! takes the ride on.

use std::time::Duration;

use anyhow::{Result, bail};
use fabriq_client::{Client, Message, Outputs, RowWrite, StoredMessage, Table, WriteOutcome};
use fabriq_examples::{Bridge, stopped, work_options};
use serde_json::json;

use crate::{DRIVERS, MATCHES, RIDES, Ride};

const ANSWER_WITHIN: Duration = Duration::from_millis(200);
/// A reservation that is not confirmed in this time ends by itself, whatever became of its worker.
const RESERVED_FOR: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub async fn run(client: &Client, bridge: Bridge, holds: Table) -> Result<()> {
    let step = |task: StoredMessage| {
        let bridge = bridge.clone();
        let holds = holds.clone();
        async move {
            let mut ride: Ride = serde_json::from_slice(task.body())?;
            match ride.driver.take() {
                None => offer(&bridge, &holds, ride).await,
                Some((driver, version)) => confirm(&holds, ride, driver, version).await,
            }
        }
    };
    eprintln!("{:?}", client.work(RIDES, work_options(32), stopped(), step).await?);
    Ok(())
}

fn next(queue: &str, ride: &Ride, delay: Duration) -> Result<Outputs> {
    Ok(vec![(queue.to_owned(), Message::new(serde_json::to_vec(ride)?).delay(delay))])
}

/// Stands for the driver's phone: most accept, some refuse, and a few never answer.
async fn ask(_driver: &str, _ride: &Ride) -> bool {
    match fastrand::u8(..100) {
        ..80 => true,
        80..95 => false,
        _ => std::future::pending().await,
    }
}

/// Reserves the nearest free driver and asks, and goes on to the next until one accepts.
async fn offer(bridge: &Bridge, holds: &Table, mut ride: Ride) -> Result<Outputs> {
    let [lon, lat] = ride.pickup;
    let mut busy = Vec::new();
    for count in [8, 64, 512] {
        let nearest = bridge.call("POST", &format!("{DRIVERS}/query"), json!({ "nearest": [lon, lat, count] })).await?;
        for driver in nearest["features"].as_array().into_iter().flatten().filter_map(|feature| feature["id"].as_str())
        {
            if ride.passed.iter().chain(&busy).any(|other| other == driver) {
                continue;
            }
            let reserve = RowWrite::put(driver, ride.id.as_bytes()).if_version(0).ttl(RESERVED_FOR);
            let WriteOutcome::Done(version) = holds.write(reserve).await? else {
                busy.push(driver.to_owned());
                continue;
            };
            if tokio::time::timeout(ANSWER_WITHIN, ask(driver, &ride)).await == Ok(true) {
                return next(RIDES, &Ride { driver: Some((driver.to_owned(), version)), ..ride }, Duration::ZERO);
            }
            holds.write(RowWrite::delete(driver).if_version(version)).await?;
            ride.passed.push(driver.to_owned());
        }
    }
    next(RIDES, &Ride { passed: Vec::new(), ..ride }, RETRY_AFTER)
}

/// Makes the reservation last. That one version of the hold is either confirmed or has expired, never both, so every
/// worker that gets this message comes to the same end.
async fn confirm(holds: &Table, ride: Ride, driver: String, reserved: u64) -> Result<Outputs> {
    let confirmed = format!("{} confirmed {reserved}", ride.id);
    let version = match holds.write(RowWrite::put(&driver, confirmed.as_bytes()).if_version(reserved)).await? {
        WriteOutcome::Done(version) => Some(version),
        WriteOutcome::Conflict(_) => {
            holds.get(&driver).await?.filter(|hold| hold.value() == confirmed.as_bytes()).map(|hold| hold.version())
        }
        other => bail!("a write with no time was {other:?}"),
    };
    match version {
        Some(version) => next(MATCHES, &Ride { driver: Some((driver, version)), ..ride }, Duration::ZERO),
        None => next(RIDES, &ride, Duration::ZERO),
    }
}
