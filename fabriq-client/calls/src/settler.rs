//! Gathers acks, nacks and renewals into one request at a time for each shard.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use fabriq_protocol::{
    GroupId,
    batch::Batch,
    fault::Code,
    limits,
    reply::Settled,
    request::{Action, Settle, Settlement},
};
use tokio::time::Instant;

use crate::{Caller, Failure, Leaders, Promise, lock};

/// A settlement that nobody awaits waits this long for company, if its lease has more to come or it holds nothing up.
const LINGER: Duration = Duration::from_millis(2);
const REQUEST_BYTES: usize = 256 << 10;
const SETTLEMENT_BYTES: usize = 48;

pub type SettleOutcome = Promise<Result<Settled, Failure>>;

/// What an outcome says of one position of a lease. A refusal with the code `foreign` is another settlement's.
pub fn verdict(
    outcome: &Result<Settled, Failure>,
    lease: u64,
    position: u32,
    foreign: Option<Code>,
) -> Result<(), Failure> {
    let mut refusals =
        outcome.as_ref().map_err(Failure::clone)?.refusals.iter().filter(|refusal| Some(refusal.fault.code) != foreign);
    match refusals.find(|refusal| refusal.lease == lease && position.wrapping_sub(refusal.first) < refusal.count) {
        None => Ok(()),
        Some(refusal) => Err(Failure::from(refusal.fault.clone()).in_doubt(refusal.fault.code == Code::FORGOTTEN)),
    }
}

struct Unsent<H> {
    settlements: Vec<Settlement>,
    outputs: Vec<u8>,
    output_count: usize,
    bytes: usize,
    leases: Vec<Arc<H>>,
    deadline: Instant,
    outcome: Arc<SettleOutcome>,
}

impl<H> Unsent<H> {
    fn new(deadline: Instant) -> Self {
        Self {
            settlements: Vec::new(),
            outputs: Vec::new(),
            output_count: 0,
            bytes: 0,
            leases: Vec::new(),
            deadline,
            outcome: Promise::new(),
        }
    }
}

struct ShardQueue<H> {
    requests: VecDeque<Unsent<H>>,
    sending: bool,
    lingering: bool,
}

/// `H` is what a caller holds of a lease. It is kept until the lease is settled, so that a cancellation spares it.
pub struct Settler<L, H> {
    caller: Caller<L>,
    queues: Vec<Mutex<ShardQueue<H>>>,
}

impl<L: Leaders, H: Send + Sync + 'static> Settler<L, H> {
    pub fn new(caller: Caller<L>) -> Arc<Self> {
        let idle = |_| Mutex::new(ShardQueue { requests: VecDeque::new(), sending: false, lingering: false });
        Arc::new(Self { queues: (0..caller.leaders().shards()).map(idle).collect(), caller })
    }

    /// Queues a settlement. `outputs` are the encoded messages that it pushes. Unless it is to go `now`, it lingers.
    pub fn submit(
        self: &Arc<Self>,
        shard: GroupId,
        held: Option<&Arc<H>>,
        settlement: Settlement,
        outputs: &[u8],
        now: bool,
    ) -> Arc<SettleOutcome> {
        let output_count = settlement.weigh_outputs(|_| 1);
        let text_bytes = match &settlement.action {
            Action::AckAndPush(targets) | Action::Advance(_, targets) => {
                targets.iter().map(|target| target.len() + 8).sum()
            }
            Action::AckEach(text) | Action::Nack { error: text, .. } | Action::LeaseAgain(text, _) => text.len(),
            _ => 0,
        };
        let mut queue = lock(&self.queues[usize::from(shard)]);
        let has_room = |request: &Unsent<H>| {
            request.bytes < REQUEST_BYTES
                && request.settlements.len() < limits::SETTLEMENTS_MAX
                && request.output_count + output_count <= limits::BATCH_MESSAGES_MAX as usize
        };
        if !queue.requests.back().is_some_and(has_room) {
            queue.requests.push_back(Unsent::new(self.caller.leaders().deadline()));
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
            self.caller.leaders().spawn(async move {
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

    fn start(self: &Arc<Self>, shard: GroupId, queue: &mut ShardQueue<H>) {
        if !queue.requests.is_empty() && !std::mem::replace(&mut queue.sending, true) {
            self.caller.leaders().spawn(self.clone().send_all(shard));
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
            request.outcome.fulfil(self.send(shard, settle, request.deadline).await);
        }
    }

    /// Sends a request, and then whatever the leader has cut off it.
    async fn send(&self, shard: GroupId, mut settle: Settle, mut deadline: Instant) -> Result<Settled, Failure> {
        let is_retry = AtomicBool::new(false);
        let mut refusals = Vec::new();
        let mut is_begun = false;
        loop {
            let attempt = |in_doubt| {
                is_retry.fetch_or(in_doubt, Relaxed);
                settle.clone().into()
            };
            let mut settled: Settled = match self.caller.call(shard, deadline, attempt).await {
                Err(failure) if is_begun => return Err(failure.in_doubt(true)),
                result => result?,
            };
            if is_retry.load(Relaxed) {
                doubt_refused_parts(&settle, &mut settled);
            }
            refusals.append(&mut settled.refusals);
            let Some(cut) = settled.cut else { return Ok(Settled { refusals, cut: None }) };
            let settlements = cut.split_off(&mut settle.settlements);
            let taken = settle.settlements.iter().map(|settlement| settlement.weigh_outputs(|_| 1) as u32).sum();
            let batch = Batch::parse(settle.outputs)?;
            settle = Settle { settlements, outputs: batch.bytes().slice(batch.span(taken..batch.count())) };
            is_begun = true;
            deadline = self.caller.leaders().deadline();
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
