//! Gathers acks, nacks and renewals into one request at a time for each shard.

use std::{
    collections::{BTreeSet, VecDeque},
    ops::Range,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use fabriq_protocol::{
    GroupId,
    fault::Code,
    limits,
    reply::Settled,
    request::{Action, Settle, Settlement},
};
use tokio::time::Instant;

use crate::{Error, delivery::Held, lock, promise::Promise, router::Router};

/// A settlement that nobody awaits waits this long for company, if its lease has more to come or it holds nothing up.
const LINGER: Duration = Duration::from_millis(2);
const REQUEST_BYTES: usize = 256 << 10;
const SETTLEMENT_BYTES: usize = 48;

pub(crate) type Outcome = Promise<Result<Settled, Error>>;

struct Unsent {
    settlements: Vec<Settlement>,
    outputs: Vec<u8>,
    output_count: usize,
    bytes: usize,
    /// A cancellation must spare these leases until they are settled.
    leases: Vec<Arc<Held>>,
    deadline: Instant,
    outcome: Arc<Outcome>,
}

#[derive(Default)]
struct ShardQueue {
    requests: VecDeque<Unsent>,
    sending: bool,
    lingering: bool,
}

pub(crate) struct Settler {
    router: Arc<Router>,
    queues: Vec<Mutex<ShardQueue>>,
}

impl Settler {
    pub fn new(router: Arc<Router>, shards: u16) -> Arc<Self> {
        Arc::new(Self { router, queues: (0..shards).map(|_| Mutex::default()).collect() })
    }

    /// Queues an action on some positions of a lease. `outputs` are the encoded messages that it pushes.
    pub fn settle(
        self: &Arc<Self>,
        held: &Arc<Held>,
        positions: Range<u32>,
        action: Action,
        outputs: &[u8],
        now: bool,
    ) -> Arc<Outcome> {
        let settlement =
            Settlement { lease: held.lease, first: positions.start, count: positions.len() as u32, action };
        self.submit(held.shard, Some(held), settlement, outputs, now)
    }

    /// The same for any lease, whether or not this client holds it.
    pub fn submit(
        self: &Arc<Self>,
        shard: GroupId,
        held: Option<&Arc<Held>>,
        settlement: Settlement,
        outputs: &[u8],
        now: bool,
    ) -> Arc<Outcome> {
        let (output_count, text_bytes) = match &settlement.action {
            Action::AckAndPush(targets) | Action::Advance(_, targets) => {
                (targets.len(), targets.iter().map(|target| target.len() + 8).sum())
            }
            Action::AckEach(target) => (1, target.len()),
            Action::Nack { error, .. } => (0, error.len()),
            Action::LeaseAgain(queue, _) => (0, queue.len()),
            _ => (0, 0),
        };
        let mut queue = lock(&self.queues[usize::from(shard)]);
        let has_room = |request: &Unsent| {
            request.bytes < REQUEST_BYTES
                && request.settlements.len() < limits::SETTLEMENTS_MAX
                && request.output_count + output_count <= limits::BATCH_MESSAGES_MAX as usize
        };
        if !queue.requests.back().is_some_and(has_room) {
            let (settlements, outputs, leases) = Default::default();
            let (deadline, outcome) = (self.router.deadline(), Promise::new());
            queue.requests.push_back(Unsent {
                settlements,
                outputs,
                output_count: 0,
                bytes: 0,
                leases,
                deadline,
                outcome,
            });
        }
        let request = queue.requests.back_mut().expect("there is one now");
        match request.settlements.last_mut() {
            Some(last)
                if (last.lease, last.first + last.count) == (settlement.lease, settlement.first)
                    && !matches!(last.action, Action::AckAndPush(_) | Action::Advance(..) | Action::Hide(_))
                    && last.action == settlement.action =>
            {
                last.count += settlement.count;
            }
            _ => {
                request.settlements.push(settlement);
                request.bytes += SETTLEMENT_BYTES + text_bytes;
            }
        }
        request.outputs.extend_from_slice(outputs);
        request.output_count += output_count;
        request.bytes += outputs.len();
        if let Some(held) = held.filter(|held| !request.leases.last().is_some_and(|last| Arc::ptr_eq(last, held))) {
            request.leases.push(held.clone());
        }
        let outcome = request.outcome.clone();
        if now {
            self.start(shard, &mut queue);
        } else if !queue.sending && !std::mem::replace(&mut queue.lingering, true) {
            let settler = self.clone();
            self.router.spawn(async move {
                tokio::time::sleep(LINGER).await;
                let mut queue = lock(&settler.queues[usize::from(shard)]);
                queue.lingering = false;
                settler.start(shard, &mut queue);
            });
        }
        outcome
    }

    /// Sends what is lingering, since someone now waits for it.
    pub fn hurry(self: &Arc<Self>, shard: GroupId) {
        self.start(shard, &mut lock(&self.queues[usize::from(shard)]));
    }

    fn start(self: &Arc<Self>, shard: GroupId, queue: &mut ShardQueue) {
        if !queue.requests.is_empty() && !std::mem::replace(&mut queue.sending, true) {
            self.router.spawn(self.clone().send_all(shard));
        }
    }

    async fn send_all(self: Arc<Self>, shard: GroupId) {
        let next = || {
            let mut queue = lock(&self.queues[usize::from(shard)]);
            queue.sending = !queue.requests.is_empty();
            queue.requests.pop_front()
        };
        while let Some(request) = next() {
            let settle = Settle { settlements: request.settlements, outputs: request.outputs.into() };
            let is_retry = AtomicBool::new(false);
            let attempt = |in_doubt| {
                is_retry.store(in_doubt, Relaxed);
                settle.clone().into()
            };
            let mut result = self.router.call(shard, request.deadline, attempt).await;
            if let Some(settled) = result.as_mut().ok().filter(|_| is_retry.load(Relaxed)) {
                doubt_refused_parts(&settle, settled);
            }
            request.outcome.fulfil(result);
        }
    }
}

/// A part leaves its message leased, so its retry can be refused although an unanswered attempt was taken.
fn doubt_refused_parts(settle: &Settle, settled: &mut Settled) {
    let parts = settle.settlements.iter().filter(|settlement| matches!(settlement.action, Action::Advance(..)));
    let parts: BTreeSet<_> = parts.map(|part| (part.lease, part.first)).collect();
    for refusal in settled.refusals.iter_mut().filter(|refusal| parts.contains(&(refusal.lease, refusal.first))) {
        refusal.fault.code = Code::FORGOTTEN;
    }
}
