//! Clients that write a table at random, and the checker that holds its changes to what was written and what is there.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use fabriq_client::{Cause, Client, Error, MessageId, Row, RowChange, RowWrite, Table, Watch, WriteOutcome};
use fastrand::Rng;
use tokio::time::sleep;

use crate::history::{Violation, no_progress, require};

const TABLE: &str = "stock";
const KEYS: u8 = 40;
/// The watch that is added while writes go on covers the index keys up to this one.
const LATE_UP_TO: u64 = 49;

/// A write. A put's value is its place in the list of writes.
#[derive(Debug, Clone)]
struct Write {
    key: String,
    if_version: Option<u64>,
    /// `None` while it is unknown.
    version: Option<Option<u64>>,
}

#[derive(Default)]
struct Notes {
    writes: Vec<Write>,
    /// By key and lease.
    changes: BTreeMap<(String, u64), (MessageId, RowChange)>,
}

pub struct Ledger {
    table: Table,
    notes: Mutex<Notes>,
}

fn token(row: &Row) -> usize {
    str::from_utf8(row.value()).ok().and_then(|text| text.parse().ok()).unwrap_or(usize::MAX)
}

impl Ledger {
    pub async fn new(client: &Client) -> Result<Self, Error> {
        let table = client.create_table(TABLE, "test").await?;
        table.add_watches([Watch::new("all", "", &[0..=u64::MAX])]).await?;
        Ok(Self { table, notes: Mutex::default() })
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().expect("nothing panics while it holds this")
    }

    /// Sends a few writes at once, and waits for them.
    pub async fn write(&self, client: &Client, rng: &mut Rng) {
        let table = client.table(TABLE).expect("the name is sound");
        let mut pending = Vec::new();
        for _ in 0..rng.u8(1..5) {
            // Some keys are fought over, and some are left alone for long.
            let key = if rng.bool() { rng.u8(..3) } else { rng.u8(..KEYS) }.to_string();
            let read = if rng.u8(..4) == 0 { table.get(&key).await.ok() } else { None };
            let if_version = read.map(|row| row.map_or(0, |row| row.version()));
            let place = self.notes().writes.len();
            self.notes().writes.push(Write { key: key.clone(), if_version, version: None });
            let value = place.to_string();
            let write = match rng.u8(..8) {
                0 => RowWrite::delete(&key),
                1 => RowWrite::put(&key, value.as_bytes()).ttl(Duration::from_millis(rng.u64(1..2000))),
                _ => RowWrite::put(&key, value.as_bytes()),
            };
            let write = if_version.into_iter().fold(write.index(rng.u64(..100)), RowWrite::if_version);
            pending.push((place, table.send(write).await));
        }
        for (place, write) in pending {
            self.record(place, async { write?.await }.await);
        }
    }

    fn record(&self, place: usize, outcome: Result<WriteOutcome, Error>) {
        self.notes().writes[place].version = match outcome {
            Ok(WriteOutcome::Done(version)) => Some(Some(version)),
            Err(error) if error.is_outcome_unknown() => None,
            _ => Some(None),
        };
    }

    pub async fn add_late_watch(&self) -> Result<(), Error> {
        self.table.add_watches([Watch::new("late", "", &[0..=LATE_UP_TO])]).await
    }

    /// Records the changes, for as long as it is polled.
    pub async fn follow(&self, client: &Client) {
        loop {
            if let Ok(mut changes) = client.consume(&self.table.change_queue()).await {
                while let Ok(Some(delivery)) = changes.receive().await {
                    let change = RowChange::of(&delivery).expect("only changes are in this queue");
                    let key = delivery.key().expect("a change has its row's key").to_owned();
                    self.notes().changes.insert((key, delivery.lease()), (delivery.id(), change));
                    drop(delivery.ack());
                }
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// What the changes seen so far leave in the table, if each follows from the one before and from one write.
    fn replay(&self) -> Result<BTreeMap<String, Row>, Violation> {
        let notes = self.notes();
        let mut rows = BTreeMap::new();
        let mut last = None;
        let mut written = BTreeSet::new();
        for ((key, _), (id, change)) in &notes.changes {
            let before = last.replace((key, id, change.version)).filter(|before| before.0 == key);
            if before.is_some_and(|before| before.1 == id) {
                continue;
            }
            let show = || format!("row {key}: {change:?} after {before:?}");
            require(change.old == rows.remove(key), "each change follows the last", show)?;
            let is_backfill = change.cause == Cause::Restamped;
            require(
                before.is_none_or(|before| before.2 + u64::from(!is_backfill) <= change.version),
                "versions rise",
                show,
            )?;
            let Some(new) = &change.new else { continue };
            if !is_backfill {
                let write = notes.writes.get(token(new)).filter(|write| write.key == *key);
                let is_owed =
                    write.is_some_and(|write| write.version.is_none_or(|version| version == Some(change.version)));
                require(is_owed && written.insert(token(new)), "written once", show)?;
                let met = change.old.as_ref().map_or(0, Row::version);
                require(
                    write.and_then(|write| write.if_version).is_none_or(|wanted| wanted == met),
                    "conditions hold",
                    show,
                )?;
            }
            rows.insert(key.clone(), new.clone());
        }
        Ok(rows)
    }

    pub fn check_safety(&self) -> Result<(), Violation> {
        self.replay().map(drop)
    }

    /// Holds once writes have stopped and their changes are consumed.
    pub async fn check_drained(&self) -> Result<(), Violation> {
        self.add_late_watch().await.map_err(no_progress)?;
        let late =
            self.table.watches(0).await.map_err(no_progress)?.watches.pop().map_or(u64::MAX, |watch| watch.added);
        let stats = self.table.stats().await.map_err(no_progress)?;
        require(stats.settled_version >= late, "progress", || {
            format!("the table has {stats:?}, and a watch of {late}")
        })?;
        let mut scanned = BTreeMap::new();
        let mut from = None;
        loop {
            let page = self.table.scan(&[0..=u64::MAX], from, 7).await.map_err(no_progress)?;
            scanned.extend(page.rows.into_iter().map(|row| (row.key().to_owned(), row)));
            from = page.next;
            if from.is_none() {
                break;
            }
        }
        let replayed = self.replay()?;
        let show = || format!("{stats:?}, scanned {scanned:?}, replayed {replayed:?}");
        require(replayed == scanned && stats.rows == scanned.len() as u64, "replay gives the table", show)?;
        require(scanned.values().all(|row| row.expires_at().is_none()), "rows expire", show)?;
        require(
            scanned.values().all(|row| row.index() > Some(LATE_UP_TO) || row.stamp() >= late),
            "a watch sees what was there",
            show,
        )?;
        let notes = self.notes();
        let seen: BTreeSet<_> = notes.changes.iter().map(|((key, _), (_, change))| (key, change.version)).collect();
        let lost = notes
            .writes
            .iter()
            .find(|write| write.version.flatten().is_some_and(|version| !seen.contains(&(&write.key, version))));
        require(lost.is_none(), "nothing lost", || format!("no change came for {lost:?}"))
    }
}
