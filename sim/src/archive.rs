//! Clients that read retained topics at random, and the checker that holds what they see to the topics' promises.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use fabriq_client::{Client, Error, ErrorKind, MessageId, Position, ReadOptions, Record, TopicOptions};
use fastrand::Rng;
use tokio::time::sleep;

use crate::history::{History, Outcome, Violation, no_progress, require};

/// The first keeps all, and the second drops its records within the run.
pub const TOPICS: [&str; 2] = ["kept", "brief"];
/// The queue that subscribes to both.
pub const FED: &str = "fed";
const GROUP: &str = "auditors";

/// A topic, a partition and an offset.
type Place = (&'static str, u16, u64);

#[derive(Default)]
struct Notes {
    /// The token at each place, as pushes and readers have found it.
    tokens: BTreeMap<Place, usize>,
    /// The group's confirmed offsets.
    committed: BTreeMap<u16, u64>,
    violation: Option<Violation>,
}

#[derive(Default)]
pub struct Archive {
    notes: Mutex<Notes>,
}

fn token(record: &Record) -> usize {
    str::from_utf8(record.body()).ok().and_then(|body| body.trim_end().parse().ok()).unwrap_or(usize::MAX)
}

impl Notes {
    fn require(&mut self, holds: bool, promise: &'static str, detail: impl FnOnce() -> String) {
        self.violation = self.violation.take().or(require(holds, promise, detail).err());
    }

    fn found(&mut self, place: Place, token: usize) {
        let known = *self.tokens.entry(place).or_insert(token);
        self.require(known == token, "a record keeps its offset", || format!("{place:?} has had {known} and {token}"));
    }
}

impl Archive {
    /// The queue must exist.
    pub async fn new(client: &Client) -> Result<Self, Error> {
        for (topic, retention) in TOPICS.into_iter().zip([Duration::MAX, Duration::from_secs(1)]) {
            client.create_topic_with(topic, TopicOptions::new().retention(retention).partitions(2)).await?;
            client.subscribe(topic, FED).await?;
        }
        Ok(Self::default())
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().expect("nothing panics while it holds this")
    }

    pub fn confirmed(&self, topic: &'static str, id: MessageId, token: usize) {
        let numbers: Vec<u64> = id.to_string().split('-').flat_map(str::parse).collect();
        self.notes().found((topic, numbers[0] as u16, numbers[1]), token);
    }

    /// Reads for a while, alone or in the group, for as long as it is polled.
    pub async fn follow(&self, client: &Client, mut rng: Rng) {
        loop {
            let options = ReadOptions::new().max(rng.u32(1..40));
            // Under faults any of these may fail.
            let _ = match rng.u8(..4) {
                0 => self.check_offsets(client).await,
                1 => self.read(client, TOPICS[0], options.group(GROUP).absence(Duration::from_secs(2)), true).await,
                number => self.read(client, TOPICS[usize::from(number - 2)], options, false).await,
            };
            sleep(Duration::from_millis(rng.u64(..1500))).await;
        }
    }

    async fn read(
        &self,
        client: &Client,
        topic: &'static str,
        options: ReadOptions,
        commits: bool,
    ) -> Result<(), Error> {
        let mut reader = client.read(topic, options).await?;
        let mut next: BTreeMap<u16, u64> = reader.positions().filter(|_| topic == TOPICS[0]).collect();
        for _ in 0..8 {
            let polled = reader.poll(Duration::from_millis(200)).await;
            let is_overtaken = polled.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfRange);
            self.notes().require(!is_overtaken || topic == TOPICS[1], "no gap", || format!("{topic} gave {polled:?}"));
            for record in polled? {
                let place @ (_, partition, offset) = (topic, record.partition(), record.offset());
                let expected = next.insert(partition, offset + 1).filter(|_| !commits);
                let mut notes = self.notes();
                notes.require(expected.is_none_or(|at| at == offset), "no gap", || {
                    format!("{place:?} came for {expected:?}")
                });
                notes.found(place, token(&record));
            }
            if commits {
                reader.commit().await?;
                let mut notes = self.notes();
                for (partition, offset) in reader.positions() {
                    let committed = notes.committed.entry(partition).or_default();
                    *committed = offset.max(*committed);
                }
            }
        }
        reader.close().await
    }

    async fn check_offsets(&self, client: &Client) -> Result<(), Error> {
        let committed = self.notes().committed.clone();
        let offsets = match client.group_info(GROUP).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            group => group?.offsets,
        };
        for (partition, offset) in committed {
            let stored = offsets.get(usize::from(partition)).and_then(|one| one.offset);
            let show = || format!("partition {partition} is at {stored:?} after {offset} was confirmed");
            self.notes().require(stored >= Some(offset), "an offset survives", show);
        }
        Ok(())
    }

    pub fn check_safety(&self, history: &History) -> Result<(), Violation> {
        let notes = self.notes();
        notes.violation.clone().map_or(Ok(()), Err)?;
        let mut places = BTreeMap::new();
        for (place, &token) in &notes.tokens {
            let is_owed = history.sent.get(token).is_some_and(|sent| sent.outcome != Outcome::Failed);
            require(is_owed, "only what was sent", || format!("{place:?} has {token}"))?;
            let earlier = places.insert(token, place);
            require(earlier.is_none(), "stored once", || format!("{token} is at {earlier:?} and {place:?}"))?;
        }
        Ok(())
    }

    /// Holds once pushes have stopped and the queue is drained.
    pub async fn check_drained(&self, client: &Client) -> Result<(), Violation> {
        let mut reader = client.read(TOPICS[0], ReadOptions::new().to(Position::Latest)).await.map_err(no_progress)?;
        let mut read = BTreeMap::new();
        while let Some(records) = reader.next().await.map_err(no_progress)? {
            read.extend(records.iter().map(|record| ((TOPICS[0], record.partition(), record.offset()), token(record))));
        }
        self.check_offsets(client).await.map_err(no_progress)?;
        let left = client.partitions(TOPICS[1]).await.map_err(no_progress)?;
        require(left.iter().all(|partition| partition.bytes == 0), "progress", || {
            format!("retention has left {left:?}")
        })?;
        let mut notes = self.notes();
        let lost = notes.tokens.iter().find(|(place, token)| place.0 == TOPICS[0] && read.get(place) != Some(token));
        require(lost.is_none(), "a record keeps its offset", || format!("{lost:?} is not read there"))?;
        read.into_iter().for_each(|(place, token)| notes.found(place, token));
        Ok(())
    }
}
