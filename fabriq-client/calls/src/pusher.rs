//! Gathers pushes into batches, and gets each stored once.
//!
//! There is no timer: a lone message leaves at once, and a batch is whatever has piled up behind those in flight.
//!
//! Any target counts as a queue until a leader says that it has partitions. The batches made so far are then sent message
//! by message, and later pushes wait until those are done.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex},
    task::{Context, Poll},
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use fabriq_protocol::{
    GroupId, NodeId,
    batch::{Batch, MessageRef},
    fault::Code,
    limits,
    reply::{Opened, Pushed, Topology},
    request::{Open, Push},
    table,
    topic::{self, Layout},
};
use tokio::{sync::Semaphore, time::Instant};

use crate::{Caller, Failure, Leaders, Placed, Promise, RequestId, lock, spread::Spread, stored::Stored};

pub(crate) const BATCH_BYTES: usize = 256 << 10;
/// Past this much that is unconfirmed for one target, its pushes wait. Other targets are not held up.
const BUFFER_BYTES: usize = 4 << 20;
const MESSAGE_OVERHEAD_BYTES: usize = 16;
/// How many batches that may go to any shard are in flight for one target: few while they still have room to grow.
const PARTIAL_IN_FLIGHT: usize = 2;
const FULL_IN_FLIGHT: usize = 16;
/// How long such batches keep away from a shard that has turned one away. One with less time left stays where it is.
const AVOID_FOR: Duration = Duration::from_secs(1);

pub(crate) type PushOutcome = Promise<Stored>;

/// A message in a batch. Dropping this does not stop its push.
pub struct Queued {
    pub(crate) outcome: Arc<PushOutcome>,
    pub(crate) position: u32,
    slot: Option<usize>,
}

impl Future for Queued {
    type Output = Result<Placed, Failure>;

    fn poll(self: std::pin::Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        let Self { outcome, position, slot } = self.get_mut();
        outcome.poll(slot, context).map(|stored| stored.placed(*position))
    }
}

/// How many messages a batch for this target may have, if one for a queue may have `usual`.
pub(crate) fn count_max(target: &str, usual: u32) -> u32 {
    if target.starts_with(table::TARGET_PREFIX) { limits::BATCH_WRITES_MAX } else { usual }
}

struct Unsent {
    bytes: Vec<u8>,
    count: u32,
    count_max: u32,
    permits: usize,
    deadline: Instant,
    outcome: Arc<PushOutcome>,
}

impl Unsent {
    fn is_full(&self) -> bool {
        self.count >= self.count_max || self.bytes.len() >= BATCH_BYTES
    }
}

/// The batches of one target for one shard or partition, or for any.
#[derive(Default)]
struct Pile {
    batches: VecDeque<Unsent>,
    in_flight: usize,
    /// A batch that waits behind others which get stored has its whole time-out from when the last of them was.
    renewed_deadline: Option<Instant>,
}

struct Target {
    layout: Layout,
    /// Its pushes are waiting to go by another layout.
    is_switching: bool,
    piles: BTreeMap<Option<u16>, Pile>,
    room: Arc<Semaphore>,
    /// Enough for a batch like the last one, so that the next is spared its growing.
    batch_capacity: usize,
}

/// A producer session on one shard. It has one batch in flight.
#[derive(Clone, Copy, Default)]
struct Session {
    id: Option<u64>,
    sequence: u64,
}

/// The shards that have turned a batch away, and when.
#[derive(Default)]
struct Avoided(BTreeMap<GroupId, Instant>);

impl Avoided {
    fn is_healthy(&self, shard: GroupId, topology: &Topology, is_slow: &dyn Fn(NodeId) -> bool) -> bool {
        let leader = topology.leader(shard).node;
        leader != 0 && !is_slow(leader) && self.0.get(&shard).is_none_or(|since| since.elapsed() > AVOID_FOR)
    }
}

/// A batch on its way to one shard.
struct Sending {
    target: Arc<str>,
    /// The same, or one of its partitions.
    address: String,
    partition: Option<u16>,
    shard: GroupId,
    session: Session,
    deadline: Instant,
    /// Any shard would do for it, and none has any of it yet.
    may_leave: bool,
    has_left: bool,
}

struct State {
    targets: BTreeMap<Arc<str>, Target>,
    /// Of the targets that are known to have partitions.
    layouts: BTreeMap<Arc<str>, Layout>,
    /// Counts the batches that could go to any partition.
    next_partition: u16,
    /// The piles with unsent batches. One that has been served goes to the back.
    turns: VecDeque<(Arc<str>, Option<GroupId>)>,
    /// For each shard, its session while no batch is using it.
    idle: Vec<Option<Session>>,
    spread: Spread,
    avoided: Avoided,
    dispatch_due: bool,
    /// Counts the failed batches that were for one shard.
    failures: u64,
}

pub struct Pusher<L> {
    caller: Caller<L>,
    batch_messages: u32,
    state: Mutex<State>,
}

impl<L: Leaders> Pusher<L> {
    pub fn new(caller: Caller<L>, batch_messages: u32, now: SystemTime) -> Arc<Self> {
        let state = State {
            targets: BTreeMap::new(),
            layouts: BTreeMap::new(),
            next_partition: caller.leaders().random() as u16,
            turns: VecDeque::new(),
            idle: vec![Some(Session::default()); caller.leaders().shards().into()],
            spread: Spread::new(now, caller.leaders().random()),
            avoided: Avoided::default(),
            dispatch_due: false,
            failures: 0,
        };
        Arc::new(Self { caller, batch_messages, state: Mutex::new(state) })
    }

    /// Queues a message that is within the limits, waiting only for room in the buffer.
    pub async fn push(self: &Arc<Self>, name: &str, message: MessageRef<'_>) -> Result<Queued, Failure> {
        self.push_if(name, message, |_| Ok(())).await
    }

    /// `may_go` is given a count of failures that could leave a gap in a key. No other comes until the message is queued.
    pub(crate) async fn push_if(
        self: &Arc<Self>,
        name: &str,
        message: MessageRef<'_>,
        mut may_go: impl FnMut(u64) -> Result<(), Failure>,
    ) -> Result<Queued, Failure> {
        let header_bytes: usize = message.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        let permits = message.body.len() + header_bytes + MESSAGE_OVERHEAD_BYTES;
        let shards = self.caller.leaders().shards();
        let mut granted = None;
        loop {
            let room = {
                let state = &mut *lock(&self.state);
                may_go(state.failures)?;
                if !state.targets.contains_key(name) {
                    state.targets.insert(
                        name.into(),
                        Target {
                            layout: state.layouts.get(name).copied().unwrap_or_default(),
                            is_switching: false,
                            piles: BTreeMap::new(),
                            room: Arc::new(Semaphore::new(BUFFER_BYTES)),
                            batch_capacity: 0,
                        },
                    );
                }
                let target = state.targets.get_mut(name).expect("it was just made");
                let permit = granted.take().map(tokio::sync::OwnedSemaphorePermit::forget);
                if permit
                    .or_else(|| target.room.try_acquire_many(permits as u32).ok().map(|permit| permit.forget()))
                    .is_some()
                {
                    let pinned = if target.layout.partitions == 0 {
                        message.shard(shards)
                    } else {
                        target.layout.partition_of(&message)
                    };
                    let pile = target.piles.entry(pinned).or_default();
                    let is_new = pile.batches.is_empty();
                    if pile.batches.back().is_none_or(Unsent::is_full) {
                        let deadline = self.caller.leaders().deadline();
                        let outcome = Promise::new();
                        let count_max = count_max(name, self.batch_messages);
                        let expected_bytes = pile.batches.back().map_or(target.batch_capacity, |full| full.bytes.len());
                        let bytes = Vec::with_capacity(expected_bytes);
                        pile.batches.push_back(Unsent { bytes, count: 0, count_max, permits: 0, deadline, outcome });
                    }
                    let batch = pile.batches.back_mut().expect("there is one now");
                    message.write(&mut batch.bytes);
                    batch.count += 1;
                    batch.permits += permits;
                    let queued = Queued { outcome: batch.outcome.clone(), position: batch.count - 1, slot: None };
                    let has_filled = batch.is_full();
                    if is_new {
                        state.turns.push_back((name.into(), pinned));
                    }
                    if (is_new || has_filled) && !std::mem::replace(&mut state.dispatch_due, true) {
                        let pusher = self.clone();
                        self.caller.leaders().spawn(async move { pusher.dispatch() });
                    }
                    return Ok(queued);
                }
                target.room.clone()
            };
            granted = Some(room.acquire_many_owned(permits as u32).await.expect("it is never closed"));
        }
    }

    /// Sends each batch that may go now.
    fn dispatch(self: &Arc<Self>) {
        let state = &mut *lock(&self.state);
        state.dispatch_due = false;
        let mut blocked = VecDeque::new();
        while state.idle.iter().any(Option::is_some)
            && let Some((name, pinned)) = state.turns.pop_front()
        {
            let target = state.targets.get_mut(&name).expect("it has batches");
            let layout = target.layout;
            let pile = target.piles.get_mut(&pinned).expect("it has batches");
            let shards = self.caller.leaders().shards();
            let shard_of =
                |number| if layout.partitions == 0 { number } else { topic::shard_of(layout.topic, number, shards) };
            let is_idle = |number: &u16| state.idle[usize::from(shard_of(*number))].is_some();
            let limit = if pile.batches[0].is_full() { FULL_IN_FLIGHT } else { PARTIAL_IN_FLIGHT };
            let number = match pinned {
                Some(number) => Some(number).filter(is_idle),
                None if pile.in_flight >= limit => None,
                None => self.caller.leaders().with_topology(|topology, is_slow| {
                    let is_healthy = |number| state.avoided.is_healthy(shard_of(number), topology, is_slow);
                    let count = if layout.partitions == 0 { shards } else { layout.partitions };
                    let has_healthy = (0..count).any(is_healthy);
                    let is_usable = |number: &u16| is_idle(number) && (!has_healthy || is_healthy(*number));
                    if layout.partitions == 0 {
                        return state.spread.choose(topology, &name, pile.batches[0].bytes.len(), is_usable);
                    }
                    let first = state.next_partition % count;
                    (first..count).chain(0..first).find(is_usable).inspect(|number| state.next_partition = number + 1)
                }),
            };
            let Some(number) = number else {
                blocked.push_back((name, pinned));
                continue;
            };
            let mut batch = pile.batches.pop_front().expect("it has batches");
            batch.deadline = batch.deadline.max(pile.renewed_deadline.unwrap_or(batch.deadline));
            pile.in_flight += 1;
            if !pile.batches.is_empty() {
                state.turns.push_back((name.clone(), pinned));
            }
            let partition = (layout.partitions > 0).then_some(number);
            let sending = Sending {
                address: partition.map_or_else(|| name.to_string(), |number| layout.target(&name, number)),
                target: name,
                partition,
                shard: shard_of(number),
                session: state.idle[usize::from(shard_of(number))].take().expect("it is idle"),
                deadline: batch.deadline,
                may_leave: pinned.is_none(),
                has_left: false,
            };
            self.caller.leaders().spawn(self.clone().send(sending, pinned, batch));
        }
        blocked.append(&mut state.turns);
        state.turns = blocked;
    }

    async fn send(self: Arc<Self>, mut sending: Sending, pinned: Option<u16>, mut batch: Unsent) {
        let bytes = Bytes::from(std::mem::take(&mut batch.bytes));
        let name = sending.target.clone();
        let mut stored = self.store_in_parts(&mut sending, &bytes, batch.count).await;
        if let Some(layout) = stored.error.as_ref().and_then(|failure| Layout::of_refusal(&failure.fault)) {
            self.switch(&name, layout);
            let parsed = Batch::parse(bytes.clone()).expect("its leader has read it");
            let rest: Vec<MessageRef> = (stored.accepted..batch.count).map(|index| parsed.message(index)).collect();
            let request = RequestId::random(&**self.caller.leaders());
            stored.add_rerouted(Box::pin(self.caller.push_once(request, &name, layout, &rest)).await);
        }
        if sending.has_left {
            self.put_back(&sending, Unsent { bytes: bytes.into(), ..batch });
        } else {
            let state = &mut *lock(&self.state);
            state.idle[usize::from(sending.shard)] = Some(sending.session);
            let target = state.targets.get_mut(&name).expect("it has a batch in flight");
            target.room.add_permits(batch.permits);
            target.batch_capacity = (bytes.len() + bytes.len() / 2).min(BATCH_BYTES);
            let pile = target.piles.get_mut(&pinned).expect("it has a batch in flight");
            pile.in_flight -= 1;
            if stored.error.is_none() {
                pile.renewed_deadline = Some(self.caller.leaders().deadline());
            }
            // What waits behind a failed batch would leave a gap in the order of its keys.
            if let Some(error) = stored.error.as_ref().filter(|_| pinned.is_some()) {
                for batch in pile.batches.drain(..) {
                    target.room.add_permits(batch.permits);
                    batch.outcome.fulfil(Stored::failed(error.clone().harmless()));
                }
                state.turns.retain(|turn| (&turn.0, turn.1) != (&name, pinned));
                state.failures += 1;
            }
            target.piles.retain(|_, pile| pile.in_flight > 0 || !pile.batches.is_empty());
            if target.piles.is_empty() && Arc::strong_count(&target.room) == 1 {
                state.targets.remove(&name);
            }
            batch.outcome.fulfil(stored);
        }
        self.dispatch();
    }

    /// Has a target go by this layout, once it has no batch left that was made by the old one.
    fn switch(self: &Arc<Self>, name: &Arc<str>, layout: Layout) {
        let mut state = lock(&self.state);
        let target = state.targets.get_mut(name).expect("it has a batch in flight");
        if std::mem::replace(&mut target.is_switching, true) {
            return;
        }
        let all_room = target.room.clone().acquire_many_owned(BUFFER_BYTES as u32);
        let pusher = self.clone();
        let name = name.clone();
        self.caller.leaders().spawn(async move {
            let _all_room = all_room.await;
            let state = &mut *lock(&pusher.state);
            let target = state.targets.get_mut(&name).expect("its room is held");
            target.layout = layout;
            target.is_switching = false;
            state.layouts.insert(name, layout);
        });
    }

    /// Whether a batch that its shard turns away is to try another.
    fn leave(&self, sending: &mut Sending) -> bool {
        let leaders = self.caller.leaders();
        if sending.may_leave && leaders.now() + AVOID_FOR < sending.deadline {
            let avoided = &mut lock(&self.state).avoided;
            avoided.0.insert(sending.shard, Instant::now());
            sending.has_left = leaders.with_topology(|topology, is_slow| {
                (0..topology.shards()).any(|shard| avoided.is_healthy(shard, topology, is_slow))
            });
        }
        sending.has_left
    }

    fn put_back(&self, sending: &Sending, batch: Unsent) {
        let state = &mut *lock(&self.state);
        state.idle[usize::from(sending.shard)] = Some(sending.session);
        let target = state.targets.get_mut(&sending.target);
        let pile = target.and_then(|target| target.piles.get_mut(&None)).expect("it has a batch in flight");
        pile.in_flight -= 1;
        if pile.batches.is_empty() {
            state.turns.push_front((sending.target.clone(), None));
        }
        pile.batches.push_front(batch);
    }

    /// Sends a batch of `count` messages, and then whatever its leader has left for later.
    async fn store_in_parts(&self, sending: &mut Sending, bytes: &Bytes, count: u32) -> Stored {
        let mut stored = Stored::on(sending.shard, sending.partition);
        let mut parsed = None;
        let mut part = bytes.clone();
        loop {
            let pushed = match self.store(sending, part).await {
                Ok(pushed) => pushed,
                Err(error) => {
                    stored.error = Some(error);
                    return stored;
                }
            };
            let next = stored.add(pushed);
            if stored.error.is_some() || stored.accepted >= count {
                return stored;
            }
            let batch = parsed.get_or_insert_with(|| Batch::parse(bytes.clone()).expect("its leader has read it"));
            part = bytes.slice(batch.span(stored.accepted..count.min(stored.accepted + next)));
            sending.deadline = self.caller.leaders().deadline();
            sending.may_leave = false;
        }
    }

    /// After an unanswered attempt a batch keeps its shard, session and number, by which the shard knows it again.
    async fn store(&self, sending: &mut Sending, batch: Bytes) -> Result<Pushed, Failure> {
        let Sending { shard, deadline, .. } = *sending;
        let target = sending.address.clone();
        loop {
            let id = match sending.session.id {
                Some(id) => id,
                None => {
                    let opened =
                        self.caller.call_or_leave::<Opened>(shard, deadline, |_| Open.into(), || self.leave(sending));
                    opened.await.map_err(Failure::harmless)?.session
                }
            };
            let sequence = sending.session.sequence + 1;
            sending.session = Session { id: Some(id), sequence };
            let push = |in_doubt| {
                Push { session: id, sequence, in_doubt, target: target.clone(), batch: batch.clone() }.into()
            };
            let result = self.caller.call_or_leave(shard, deadline, push, || self.leave(sending)).await;
            match &result {
                Err(error) if error.is(Code::FORGOTTEN) => sending.session.id = None,
                _ => return result,
            }
            if result.as_ref().is_err_and(|failure| failure.is_outcome_unknown) {
                return result;
            }
        }
    }
}
