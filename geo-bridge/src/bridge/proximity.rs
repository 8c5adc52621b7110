//! Serves a table's `near` watches from its log of moves, and with them the areas that notify the same queues.
//!
//! One message, the *turn*, says how many moves have been notified. A bridge that holds it works out the next events, and
//! finishes it together with those and with the next turn. So each event is sent once, whichever bridge dies.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use fabriq_client::{Cause, ConsumeOptions, Delivery, Message, ReadOptions, Reader, Record, TableInfo};
use fabriq_protocol::{
    Micros,
    table::{MOVES_SUFFIX, POSITIONS_SUFFIX, TURN_SUFFIX},
};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::{mirror::Mirror, pump, snapshot::Snapshot, turn_outputs::TurnOutputs, watermarks::Watermarks};
use crate::{
    KIND, Result,
    matcher::Entry,
    pairs::{Move, Pairs, Relayed, Sequencer, encode_watermark},
};

const TURN_KEY: &str = "turn";
const UPKEEP_EVERY: Duration = Duration::from_millis(500);
/// A snapshot is due after this many moves, and eight more for each feature.
const SNAPSHOT_MOVES: u64 = 4096;
/// The note of an ended watch whose last notification has been sent.
const PARTED: &str = "parted";

#[derive(Clone, Default, Serialize, Deserialize)]
struct Turn {
    moves: u64,
    /// If some events of the next have been sent, the place of the last.
    sent: Option<Vec<String>>,
    snapshot: Snapshot,
}

impl Turn {
    fn message(&self) -> Message {
        Message::new(serde_json::to_vec(self).expect("it is plain data")).key(TURN_KEY)
    }
}

/// The features after some number of moves, and the moves after those.
struct Follower {
    mirror: Arc<Mirror>,
    pairs: Pairs,
    moves: u64,
    sequencer: Sequencer,
    /// Of the first record of the log that the sequencer has not had.
    offset: u64,
    reader: Reader,
    unread: VecDeque<Record>,
    watermarks: Watermarks,
    /// The last that it has put in the log, and since when it has found no later one.
    marked: Micros,
    held_up_at: Option<Instant>,
    /// The ids of the other tables on which it has seen to a companion.
    accompanied: BTreeSet<u64>,
    /// Of the watches that `pairs` has.
    version: u64,
    upkeep_at: Instant,
    /// The moves from before this time include all from before that version of the watches.
    settled: Option<(Micros, u64)>,
}

pub(super) async fn run(mirror: Arc<Mirror>) -> Result<()> {
    let is_needed = || mirror.read().needs_turns();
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
        let can_go_on = |known: &Follower| known.offset >= turn.snapshot.offset && known.moves <= turn.moves;
        let follower = match known.take().filter(can_go_on) {
            Some(follower) => known.insert(follower),
            None => known.insert(Follower::open(mirror.clone(), turn.snapshot).await?),
        };
        follower.catch_up(turn.moves).await?;
        follower.take_turn(delivery, turn).await?;
    }
    Ok(())
}

impl Follower {
    async fn open(mirror: Arc<Mirror>, snapshot: Snapshot) -> Result<Self> {
        let layer = &mirror.layer;
        let (pairs, sequencer) = snapshot.read(layer).await?;
        let reader =
            layer.client.read(&layer.name_with(MOVES_SUFFIX), ReadOptions::new().offset(0, snapshot.offset)).await?;
        mirror.sync().await?;
        Ok(Self {
            mirror,
            pairs,
            moves: snapshot.moves,
            sequencer,
            watermarks: Watermarks::default(),
            marked: 0,
            held_up_at: None,
            accompanied: BTreeSet::new(),
            offset: snapshot.offset,
            reader,
            unread: VecDeque::new(),
            version: 0,
            upkeep_at: Instant::now(),
            settled: None,
        })
    }

    /// The move that is due, of those that have been read.
    fn next_move(&mut self) -> Option<Vec<u8>> {
        while !self.sequencer.is_due() {
            self.sequencer.take_in(self.unread.pop_front()?.body());
            self.offset += 1;
        }
        self.sequencer.waiting().next().map(Vec::from)
    }

    fn end_move(&mut self) {
        self.sequencer.drop_first();
        self.moves += 1;
    }

    /// Takes the moves that other bridges have notified.
    async fn catch_up(&mut self, moves: u64) -> Result<()> {
        if self.moves < moves {
            self.mirror.sync().await?;
        }
        while self.moves < moves {
            match self.next_move() {
                Some(record) => {
                    self.pairs.pass(&record);
                    self.end_move();
                }
                None => self.unread.extend(self.reader.poll(UPKEEP_EVERY).await?),
            }
        }
        Ok(())
    }

    /// Its own table, and those that its watches pair it with.
    fn tables(&self) -> BTreeSet<String> {
        let watches = self.mirror.read();
        let others = watches.trackers().filter_map(|entry| Some(entry.fence.as_ref()?.near.as_ref()?.table.clone()));
        others.chain([self.mirror.layer.table.name().to_owned()]).collect()
    }

    /// Reads on in the log. If that would let waiting moves go, it puts a watermark there first.
    async fn read_on(&mut self) -> Result<()> {
        let mut wait = UPKEEP_EVERY;
        let settling = self.settled.map(|(time, _)| time);
        if let Some(awaited) = self
            .sequencer
            .first_time()
            .into_iter()
            .chain(settling)
            .min()
            .filter(|_| self.marked <= self.sequencer.watermark())
        {
            let layer = &self.mirror.layer;

            let (tables, began) = (self.tables(), Instant::now());
            let watermark = self.watermarks.look(&layer.client, &tables).await?;
            if watermark > awaited.max(self.marked) {
                layer.client.push(&layer.name_with(MOVES_SUFFIX), encode_watermark(watermark)).await?;
                self.marked = watermark;
                self.held_up_at = None;
            } else {
                sleep((self.held_up_at.get_or_insert(began).elapsed() / 4).min(UPKEEP_EVERY / 4)).await;
                wait = Duration::ZERO;
            }
        }
        self.unread.extend(self.reader.poll(wait).await?);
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
        let mut outputs = TurnOutputs::default();
        let mut is_snapshot_due = false;
        while outputs.messages.is_empty() && !is_snapshot_due && mirror.read().needs_turns() {
            if self.upkeep_at.elapsed() >= UPKEEP_EVERY && turn.sent.is_none() {
                self.do_upkeep().await?;
            }
            if self.next_move().is_none() {
                self.read_on().await?;
            }
            self.notify(&mut turn.sent, &mut outputs).await?;
            is_snapshot_due = self.moves - turn.snapshot.moves
                >= SNAPSHOT_MOVES + 8 * self.pairs.count() as u64 + self.sequencer.count() as u64;
        }
        turn.moves = self.moves;
        if is_snapshot_due {
            turn.snapshot = Snapshot::write(layer, &self.pairs, &self.sequencer, (self.offset, self.moves)).await?;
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
    async fn notify(&mut self, sent: &mut Option<Vec<String>>, outputs: &mut TurnOutputs) -> Result<()> {
        self.follow_watches();
        while let Some(record) = self.next_move() {
            if let Some(relayed) = Relayed::parse(&record) {
                if outputs.is_full() {
                    return Ok(());
                }
                self.mirror.reach(relayed.stamp).await?;
                outputs.relay(&relayed, &self.mirror);
            } else if let Some(step) = Move::parse(&record).and_then(|moved| self.pairs.step(moved)) {
                if step.stamp() > self.version && step.moved.table_id == self.mirror.table_id {
                    self.mirror.reach(step.stamp()).await?;
                    self.follow_watches();
                }
                let crossings = self.pairs.crossings(&step);
                let done =
                    sent.as_ref().map_or(0, |sent| crossings.partition_point(|crossing| crossing.place() <= *sent));
                for (at, crossing) in crossings.iter().enumerate().skip(done) {
                    if outputs.is_full() {
                        *sent = at.checked_sub(1).map(|last| crossings[last].place());
                        return Ok(());
                    }
                    outputs.add(crossing, &self.mirror);
                }
                self.pairs.apply(&step);
            }
            *sent = None;
            self.end_move();
        }
        Ok(())
    }

    /// All events so far must have been sent.
    async fn do_upkeep(&mut self) -> Result<()> {
        self.upkeep_at = Instant::now();
        let tables = self.mirror.layer.client.list_tables().await?;
        self.bury_tables(&tables).await?;
        self.accompany(&tables).await?;
        self.follow_watches();
        let layer = &self.mirror.layer;
        if self.mirror.read().ending().next().is_none() {
            return Ok(());
        }
        if self.settled.is_none() {
            let version = layer.table.stats().await?.settled_version;
            let times = layer.table.backlogs().await?.into_iter().map(|(_, backlog)| backlog.since);
            self.settled = times.max().map(|time| (time, version));
        }
        let notified_until = self.sequencer.watermark().min(self.sequencer.first_time().unwrap_or(Micros::MAX));
        if let Some((_, version)) = self.settled.take_if(|(time, _)| *time < notified_until) {
            let parted: Vec<u64> = {
                let watches = self.mirror.read();
                let areas = watches.ending().filter(|entry| !entry.is_near()).map(|entry| &entry.info);
                self.pairs
                    .parted()
                    .chain(areas)
                    .filter(|watch| watch.changed <= version)
                    .map(|watch| watch.id)
                    .collect()
            };
            layer.table.end_watches(&parted, PARTED).await?;
            self.mirror.sync().await?;
        }
        Ok(())
    }

    /// The other table of a watch may have been made anew, or whoever added the watch may have died before its companion or relay.
    async fn accompany(&mut self, tables: &[TableInfo]) -> Result<()> {
        let layer = &self.mirror.layer;
        let relays = layer.relays(self.mirror.read().lacking_relays());
        if !relays.is_empty() {
            layer.table.add_watches(relays).await?;
        }
        let is_live = |entry: &&Entry| entry.info.ended.is_none();
        let companion_of = |entry: &Entry| entry.fence.as_ref()?.companion(layer.table.name());
        let companions: BTreeSet<_> = self.mirror.read().trackers().filter(is_live).filter_map(companion_of).collect();
        for companion in companions {
            let is_other = |table: &&TableInfo| table.name == companion.table && table.kind == KIND;
            let Some(other) = tables.iter().find(is_other).filter(|table| !self.accompanied.contains(&table.id)) else {
                continue;
            };
            if layer.client.table(&other.name)?.find_watch(&companion.log).await?.is_none() {
                layer.accompany([companion].into()).await?;
            }
            self.accompanied.insert(other.id);
        }
        Ok(())
    }

    /// A deleted table says nothing of its features, so their ends are put in the log for it.
    async fn bury_tables(&mut self, tables: &[TableInfo]) -> Result<()> {
        let layer = &self.mirror.layer;
        let dead = self.pairs.take_dead_tables(|id| tables.iter().any(|table| table.id == id));
        if dead.is_empty() {
            return Ok(());
        }
        let mut producer = layer.client.producer(&layer.name_with(MOVES_SUFFIX));
        let time = self.sequencer.last_time().unwrap_or(0);
        let end = |moved| Move { cause: Cause::Deleted, time, is_tracked: false, row: &[], ..moved }.encode();
        let ends: Vec<_> = self.pairs.as_moves().filter(|moved| dead.contains(&moved.table_id)).map(end).collect();
        for end in ends {
            producer.send(end).await?;
        }
        Ok(producer.flush().await?)
    }
}
