//! From a position to a price on the map. The counters of a cell are a pair of sets, so neither the order of events nor a repeat of
//! one can change it.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, ensure};
use fabriq_client::{Message, Outputs, RowWrite, StoredMessage, Table, WriteOutcome};
use fabriq_examples::{Bridge, point};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{CELLS, DRIVERS, PRICES, SIGHTINGS};

/// A minute takes late events for this long after its start, and its counters are kept for twice as long.
const OPEN_FOR: Duration = Duration::from_secs(24 * 3600);
/// Each count stops here, so that they fit in a row.
const COUNT_MAX: usize = 1500;
const MULTIPLIER_MAX: f64 = 3.0;

#[derive(Serialize, Deserialize)]
struct Sighting {
    cell: String,
    minute: String,
    is_driver: bool,
    /// The hash of the feature's id.
    who: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Counters {
    drivers: BTreeSet<u64>,
    requests: BTreeSet<u64>,
    /// The id of the message that changed it last.
    changed_by: String,
}

/// Sends a notification on under the key of its cell, so that each cell's events are counted one at a time.
pub fn locate(task: &StoredMessage) -> Result<Outputs> {
    let notification: Value = serde_json::from_slice(task.body())?;
    let feature = &notification["new"];
    let Some(time) = feature["time"].as_str() else { return Ok(Vec::new()) };
    let minute = Timestamp::from_second(time.parse::<Timestamp>()?.as_second() / 60 * 60)?;
    if minute + OPEN_FOR < Timestamp::try_from(task.stored_at())? {
        return Ok(Vec::new());
    }
    let [x, y]: [f64; 2] = serde_json::from_value(feature["geometry"]["coordinates"].clone())?;
    // The library would wrap the north pole round to the south.
    let cell = geohash::encode(geohash::Coord { x, y: y.min(89.999_999) }, 6)?;
    let who = xxhash_rust::xxh3::xxh3_64(notification["id"].to_string().as_bytes());
    let sighting = Sighting { cell, minute: minute.to_string(), is_driver: notification["table"] == DRIVERS, who };
    Ok(vec![(SIGHTINGS.to_owned(), Message::new(serde_json::to_vec(&sighting)?).key(sighting.cell))])
}

/// Publishes a price for each sighting that changes the counters, once, also if a worker died between the two.
pub async fn count(tallies: Table, task: StoredMessage) -> Result<Outputs> {
    let Sighting { cell, minute, is_driver, who } = serde_json::from_slice(task.body())?;
    let id = task.id().to_string();
    let key = format!("{cell} {minute}");
    let row = tallies.get(&key).await?;
    let mut counters: Counters =
        row.as_ref().map(|row| serde_json::from_slice(row.value())).transpose()?.unwrap_or_default();
    let counted = if is_driver { &mut counters.drivers } else { &mut counters.requests };
    if counted.len() < COUNT_MAX && counted.insert(who) {
        counters.changed_by.clone_from(&id);
        let value = serde_json::to_vec(&counters)?;
        let version = row.map_or(0, |row| row.version());
        let written = tallies.write(RowWrite::put(&key, &value).if_version(version).ttl(2 * OPEN_FOR)).await?;
        ensure!(matches!(written, WriteOutcome::Done(_)), "the counters have changed meanwhile");
    }
    if counters.changed_by != id {
        return Ok(Vec::new());
    }
    let supply = counters.drivers.len();
    let demand = counters.requests.len();
    let multiplier = ((demand as f64 / supply.max(1) as f64).clamp(1.0, MULTIPLIER_MAX) * 10.0).round() / 10.0;
    let price = json!({ "cell": cell, "minute": minute, "supply": supply, "demand": demand, "multiplier": multiplier });
    Ok(vec![(PRICES.to_owned(), Message::new(price.to_string()).key(cell))])
}

/// Puts a price at the centre of its cell. Its time rises with the minute and the counts, so no older one replaces it.
pub async fn show(bridge: Bridge, task: StoredMessage) -> Result<Outputs> {
    let price: Value = serde_json::from_slice(task.body())?;
    let text = |name: &str| price[name].as_str().context("a price lacks its cell or minute");
    let cell = text("cell")?;
    let counts = ["supply", "demand"].iter().filter_map(|name| price[name].as_u64()).sum();
    let centre = geohash::decode(cell)?.0;
    let time = text("minute")?.parse::<Timestamp>()? + Duration::from_micros(counts);
    let mut feature = point(cell, [centre.x, centre.y], price.clone());
    feature["time"] = time.to_string().into();
    bridge.put(CELLS, vec![feature]).await.map(|()| Vec::new())
}
