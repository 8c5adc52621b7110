//! Serves a table's `near` watches, from its log of moves.
//!
//! One message, the *turn*, says how far the log has been notified. A bridge that holds it works out the next events, and
//! finishes it together with those and with the next turn. So each event is sent once, whichever bridge dies.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use fabriq_client::{Cause, ConsumeOptions, Delivery, Message, ReadOptions, Reader, Record};
use fabriq_protocol::{
    limits,
    table::{ChangeRef, MOVES_SUFFIX, POSITIONS_SUFFIX, TURN_SUFFIX},
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::Instant;

use super::{
    feeds::{FENCES_HEADER, PAIR_HEADER},
    mirror::Mirror,
    outputs::PART_BYTES,
    pump,
    snapshot::Snapshot,
};
use crate::{
    Result,
    feature::{Feature, OrNull},
    matcher::{self, Entry},
    pairs::{Crossing, Move, Pairs},
};

/// The maps of so many bridges are told of pairs.
const FEEDS_MAX: usize = 16;
const TURN_KEY: &str = "turn";
const UPKEEP_EVERY: Duration = Duration::from_millis(500);
/// A snapshot is due after this many moves, and eight more for each feature.
const SNAPSHOT_MOVES: u64 = 4096;
/// The note of a watch whose last pair has been told of its end.
const PARTED: &str = "parted";

#[derive(Clone, Default, Serialize, Deserialize)]
struct Turn {
    /// Of the next move to notify.
    offset: u64,
    /// If some of its events have been sent, the place of the last.
    sent: Option<Vec<String>>,
    snapshot: Snapshot,
}

impl Turn {
    fn message(&self) -> Message {
        Message::new(serde_json::to_vec(self).expect("it is plain data")).key(TURN_KEY)
    }
}

/// The features as of some offset of the log, and the moves after that.
struct Follower {
    mirror: Arc<Mirror>,
    pairs: Pairs,
    offset: u64,
    reader: Reader,
    unread: VecDeque<Record>,
    /// Of the watches that `pairs` has.
    version: u64,
    upkeep_at: Instant,
    /// Once the log is followed to this offset, it has had all moves from before that version of the watches.
    settled: Option<(u64, u64)>,
}

/// The outputs of one turn.
#[derive(Default)]
struct Outputs {
    messages: Vec<(String, Message)>,
    bytes: usize,
}

pub(super) async fn run(mirror: Arc<Mirror>) -> Result<()> {
    let is_needed = || mirror.read().trackers().any(Entry::is_near);
    if !is_needed() {
        return Ok(());
    }
    let client = &mirror.layer.client;
    let queue = mirror.layer.name_with(TURN_SUFFIX);
    if client.queue_stats(&queue).await?.pushed == 0 {
        client.push(&queue, Turn::default().message().dedup_id("first")).await?;
    }
    let mut turns = client.consume_with(&queue, ConsumeOptions::new().prefetch(1)).await?;
    let mut known: Option<Follower> = None;
    while is_needed()
        && let Some(delivery) = turns.receive().await?
    {
        let turn: Turn = serde_json::from_slice(delivery.body()).map_err(crate::Error::invalid)?;
        let follower = match known.take().filter(|known| (turn.snapshot.offset..=turn.offset).contains(&known.offset)) {
            Some(follower) => known.insert(follower),
            None => known.insert(Follower::open(mirror.clone(), turn.snapshot).await?),
        };
        follower.catch_up(turn.offset).await?;
        follower.take_turn(delivery, turn).await?;
    }
    Ok(())
}

impl Follower {
    async fn open(mirror: Arc<Mirror>, snapshot: Snapshot) -> Result<Self> {
        let layer = &mirror.layer;
        let pairs = snapshot.read(layer).await?;
        let reader =
            layer.client.read(&layer.name_with(MOVES_SUFFIX), ReadOptions::new().offset(0, snapshot.offset)).await?;
        mirror.sync().await?;
        Ok(Self {
            mirror,
            pairs,
            offset: snapshot.offset,
            reader,
            unread: VecDeque::new(),
            version: 0,
            upkeep_at: Instant::now(),
            settled: None,
        })
    }

    /// Takes the moves that other bridges have notified.
    async fn catch_up(&mut self, offset: u64) -> Result<()> {
        if self.offset < offset {
            self.mirror.sync().await?;
        }
        while self.offset < offset {
            let Some(record) = self.unread.pop_front() else {
                self.unread.extend(self.reader.poll(UPKEEP_EVERY).await?);
                continue;
            };
            Move::parse(record.body()).and_then(|moved| self.pairs.step(moved)).inspect(|step| self.pairs.apply(step));
            self.offset += 1;
        }
        Ok(())
    }

    fn follow_watches(&mut self) {
        let watches = self.mirror.read();
        if std::mem::replace(&mut self.version, watches.version) != watches.version {
            self.pairs.follow(watches.trackers());
        }
    }

    /// Goes on until there is something to send or to store, or no watch is left.
    async fn take_turn(&mut self, delivery: Delivery, mut turn: Turn) -> Result<()> {
        let mirror = self.mirror.clone();
        let layer = &mirror.layer;
        let mut outputs = Outputs::default();
        let mut is_snapshot_due = false;
        while outputs.messages.is_empty() && !is_snapshot_due && mirror.read().trackers().any(Entry::is_near) {
            if self.upkeep_at.elapsed() >= UPKEEP_EVERY && turn.sent.is_none() {
                self.do_upkeep().await?;
            }
            if self.unread.is_empty() {
                self.unread.extend(self.reader.poll(UPKEEP_EVERY).await?);
            }
            self.notify(&mut turn.sent, &mut outputs).await?;
            is_snapshot_due = self.offset - turn.snapshot.offset >= SNAPSHOT_MOVES + 8 * self.pairs.count() as u64;
        }
        turn.offset = self.offset;
        if is_snapshot_due {
            turn.snapshot = Snapshot::write(layer, &self.pairs, self.offset).await?;
        }
        let notifications = outputs.messages.len();
        outputs.messages.push((layer.name_with(TURN_SUFFIX), turn.message()));
        pump::check(&mirror, (notifications, delivery.ack_and_push(outputs.messages))).await?;
        if is_snapshot_due {
            layer.client.delete_records(&layer.name_with(MOVES_SUFFIX), 0, turn.snapshot.offset).await?;
            layer.client.delete_records(&layer.name_with(POSITIONS_SUFFIX), 0, turn.snapshot.first).await?;
        }
        Ok(())
    }

    /// Takes the moves that have been read, as far as their events fit in one turn.
    async fn notify(&mut self, sent: &mut Option<Vec<String>>, outputs: &mut Outputs) -> Result<()> {
        self.follow_watches();
        while let Some(record) = self.unread.pop_front() {
            if let Some(step) = Move::parse(record.body()).and_then(|moved| self.pairs.step(moved)) {
                if step.stamp() > self.version && step.moved.table_id == self.mirror.table_id {
                    self.mirror.reach(step.stamp()).await?;
                    self.follow_watches();
                }
                let crossings = self.pairs.crossings(&step);
                let done =
                    sent.as_ref().map_or(0, |sent| crossings.partition_point(|crossing| crossing.place() <= *sent));
                for (at, crossing) in crossings.iter().enumerate().skip(done) {
                    if outputs.messages.len() >= limits::OUTPUTS_MAX - FEEDS_MAX - 2 || outputs.bytes >= PART_BYTES {
                        *sent = at.checked_sub(1).map(|last| crossings[last].place());
                        self.unread.push_front(record.clone());
                        return Ok(());
                    }
                    outputs.add(crossing, &self.mirror);
                }
                self.pairs.apply(&step);
            }
            *sent = None;
            self.offset += 1;
        }
        Ok(())
    }

    /// All events so far must have been sent.
    async fn do_upkeep(&mut self) -> Result<()> {
        self.upkeep_at = Instant::now();
        self.bury_tables().await?;
        self.follow_watches();
        let layer = &self.mirror.layer;
        if self.mirror.read().trackers().all(|entry| !entry.is_near() || entry.info.ended.is_none()) {
            return Ok(());
        }
        if self.settled.is_none() {
            let version = layer.table.stats().await?.settled_version;
            let end = layer.client.partitions(&layer.name_with(MOVES_SUFFIX)).await?.first().map_or(0, |log| log.end);
            self.settled = Some((end, version));
        }
        if let Some((_, version)) = self.settled.take_if(|(offset, _)| *offset <= self.offset) {
            let parted: Vec<u64> =
                self.pairs.parted().filter(|watch| watch.changed <= version).map(|watch| watch.id).collect();
            layer.table.end_watches(&parted, PARTED).await?;
            self.mirror.sync().await?;
        }
        Ok(())
    }

    /// A deleted table says nothing of its features, so their ends are put in the log for it.
    async fn bury_tables(&mut self) -> Result<()> {
        let layer = &self.mirror.layer;
        let tables = layer.client.list_tables().await?;
        let dead = self.pairs.take_dead_tables(|id| tables.iter().any(|table| table.id == id));
        if dead.is_empty() {
            return Ok(());
        }
        let mut producer = layer.client.producer(&layer.name_with(MOVES_SUFFIX));
        let end = |moved| Move { cause: Cause::Deleted, is_tracked: false, row: &[], ..moved }.encode();
        let ends: Vec<_> = self.pairs.as_moves().filter(|moved| dead.contains(&moved.table_id)).map(end).collect();
        for end in ends {
            producer.send(end).await?;
        }
        Ok(producer.flush().await?)
    }
}

impl Outputs {
    fn add(&mut self, crossing: &Crossing, mirror: &Mirror) {
        let &Crossing { pairing, event, reason, id, version, rows, other, distance, .. } = crossing;
        if pairing.fence.events.contains(&event) {
            let distance = OrNull(distance.map(|metres| format!("{metres:.3}")));
            let subject = format!(
                r#"{},"other":{},"distance":{distance}"#,
                matcher::subject(id, version, rows),
                OrNull(Feature::of(other))
            );
            let watch = (pairing.watch.name.as_str(), &pairing.fence);
            let body = matcher::notification(event.name(), reason, mirror.layer.table.name(), watch, Some(&subject));
            self.bytes += body.len();
            self.messages.push((pairing.fence.queue.clone(), Message::new(body).key(id)));
        }
        let watches = mirror.read();
        for feed in watches.feeds(watches.version).take(FEEDS_MAX) {
            let [old, new] = rows.map(|row| row.map_or(&[][..], |row| row.stored()));
            let mut body = Vec::new();
            ChangeRef { cause: ChangeRef::BACKFILLED, version, stamp: 0, old, new }.write(&mut body);
            let fences =
                json!([{ "watch": pairing.watch.name, "event": event, "reason": reason, "other": other.key() }]);
            self.bytes += body.len();
            let message = Message::new(body).header(FENCES_HEADER, fences.to_string()).header(PAIR_HEADER, "").key(id);
            self.messages.push((feed.name.clone(), message));
        }
    }
}
