//! Stores what one connection produces, in order for each partition.
//!
//! A partition's lane has one append under way, and the batches that arrive meanwhile go together in the next. A batch
//! without a producer's numbers gets the lane's own, so that the node can repeat an append and still store it once.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use fabriq_calls::{Caller, Leaders, lock};
use fabriq_core::packing::{self, Checked};
use fabriq_protocol::{
    batch::MessageRef,
    limits,
    packed::{EPOCH_AT, PRODUCER_AT, SEQUENCE_AT, field},
    topic::{Append, Appended, BRIEF_PRODUCER, Label, Partition, Placement, sequence_after},
};
use tokio::sync::oneshot;

use crate::error::{Error, Refusal};

/// A partition remembers no more of one producer's.
const BATCHES_PER_APPEND: usize = 5;
const BYTES_PER_APPEND: usize = limits::BATCH_BYTES_MAX - 1024;

pub struct Stored {
    pub offset: u64,
    /// The partition's.
    pub start: u64,
}

pub type Outcome = Result<Stored, Refusal>;
type SharedLane = Arc<Mutex<Lane>>;

struct Waiting {
    batch: Bytes,
    checked: Checked,
    outcome: oneshot::Sender<Outcome>,
}

#[derive(Default)]
struct Lane {
    waiting: VecDeque<Waiting>,
    is_running: bool,
    /// The id and the next sequence that it gives.
    producer: Option<(u64, u32)>,
    /// A partition lets a producer that it does not know begin anywhere. So when a first batch has failed, those that were sent
    /// behind it must not get in before it is sent again. This many may yet come.
    followers: usize,
}

#[derive(Default)]
pub struct Lanes(Mutex<HashMap<(u32, u16), SharedLane>>);

impl Lanes {
    /// The batch has its place in the order when this returns.
    pub fn submit(
        &self,
        caller: &Caller<impl Leaders>,
        partition: Partition,
        batch: Bytes,
        checked: Checked,
    ) -> oneshot::Receiver<Outcome> {
        let (outcome, receiver) = oneshot::channel();
        let shared = lock(&self.0).entry((partition.topic, partition.number)).or_default().clone();
        let mut lane = lock(&shared);
        lane.admit(Waiting { batch, checked, outcome });
        if !std::mem::replace(&mut lane.is_running, true) {
            tokio::spawn(run(shared.clone(), caller.clone(), partition));
        }
        receiver
    }
}

async fn run(lane: SharedLane, caller: Caller<impl Leaders>, partition: Partition) {
    let shard = caller.shard_of(&partition);
    loop {
        let Some((append, outcomes)) = lock(&lane).next_append(&partition, || caller.leaders().random()) else {
            return;
        };
        match caller.call::<Appended>(shard, caller.leaders().deadline(), |_| append.clone().into()).await {
            Ok(Appended { start, placements }) => {
                for (outcome, placement) in outcomes.into_iter().zip(placements) {
                    let _ = outcome.send(offset_of(placement).map(|offset| Stored { offset, start }));
                }
            }
            Err(failure) => {
                lock(&lane).note_failure(&append.labels[0]);
                let refusal = Error::about_topic(&failure, Error::NotLeaderOrFollower).because(failure.fault.detail);
                outcomes.into_iter().for_each(|outcome| drop(outcome.send(Err(refusal.clone()))));
            }
        }
    }
}

fn offset_of(placement: Placement) -> Result<u64, Refusal> {
    match placement {
        Placement::At(offset) => Ok(offset),
        Placement::OutOfOrder => {
            Err(Error::OutOfOrderSequenceNumber.because("an earlier batch of this producer is missing"))
        }
        Placement::StaleEpoch => Err(Error::InvalidProducerEpoch.because("the producer has gone on to a later epoch")),
    }
}

impl Lane {
    fn admit(&mut self, next: Waiting) {
        if self.followers > 0 && field::<4>(&next.batch, SEQUENCE_AT) > 0 {
            self.followers -= 1;
            let _ = next.outcome.send(Err(Error::NotLeaderOrFollower.because("the batch before it was not stored")));
            return;
        }
        self.followers = 0;
        self.waiting.push_back(next);
    }

    fn note_failure(&mut self, first: &Label) {
        self.producer = None;
        // Their connection has ended, and they may be sent again on another.
        self.waiting.retain(|next| !next.outcome.is_closed());
        if first.sequence == 0 && first.producer < BRIEF_PRODUCER {
            self.followers = BATCHES_PER_APPEND - 1;
            std::mem::take(&mut self.waiting).into_iter().for_each(|next| self.admit(next));
        }
    }

    fn next_append(
        &mut self,
        partition: &Partition,
        random: impl Fn() -> u64,
    ) -> Option<(Append, Vec<oneshot::Sender<Outcome>>)> {
        self.is_running = !self.waiting.is_empty();
        let mut bytes = Vec::with_capacity(self.waiting.front()?.batch.len() + 8);
        let (mut labels, mut outcomes) = (Vec::new(), Vec::new());
        while let Some(Waiting { batch, checked, outcome }) = self.waiting.pop_front_if(|next| {
            labels.len() < BATCHES_PER_APPEND && bytes.len() + next.batch.len() <= BYTES_PER_APPEND
        }) {
            labels.push(self.label(&batch, &checked, &random));
            outcomes.push(outcome);
            MessageRef { body: &batch, ..MessageRef::default() }.write(&mut bytes);
            let body_at = bytes.len() - batch.len();
            packing::correct_time(&mut bytes[body_at..], &checked);
        }
        Some((Append { partition: partition.clone(), labels, batch: bytes.into() }, outcomes))
    }

    fn label(
        &mut self,
        batch: &[u8],
        &Checked { count, latest_time, .. }: &Checked,
        random: impl Fn() -> u64,
    ) -> Label {
        if let (Ok(producer), Ok(epoch), Ok(sequence)) = (
            field::<8>(batch, PRODUCER_AT).try_into(),
            field::<2>(batch, EPOCH_AT).try_into(),
            field::<4>(batch, SEQUENCE_AT).try_into(),
        ) {
            return Label { producer, epoch, sequence, count, latest_time };
        }
        let (producer, sequence) = self.producer.unwrap_or_else(|| (random() | BRIEF_PRODUCER, 0));
        self.producer = Some((producer, sequence_after(sequence, count)));
        Label { producer, epoch: 0, sequence, count, latest_time }
    }
}
