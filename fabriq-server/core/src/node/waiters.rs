//! The pops and consumers whose home is this node: their credit, their turns, and their unconfirmed deliveries.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fabriq_protocol::{
    GroupId, Micros, SECOND,
    fault::{Code, Fault},
    limits,
    reply::{Done, Leased, Reply},
    request::{Credit, Pop},
};

use super::{cluster::Cluster, outbox::Outbox, search::Progress};
use crate::{
    QueueId,
    mail::{ClientId, FIRST_BROKER_CLIENT},
    metadata::Serial,
    peer::{Abandon, Extend, Fetch},
};

/// A client that has shown no progress on a delivery for this long is taken for dead.
const CONFIRM_WITHIN: Micros = 4 * SECOND;
const FETCH_MESSAGES_MAX: u32 = 2048;
const FETCH_BYTES_MIN: usize = 256 << 10;
const FETCH_BYTES_MAX: usize = 1 << 20;
const FETCHES_MAX: usize = 8;
/// A consumer's window is about how much it may have on its way. It grows while deliveries are confirmed promptly, and
/// shrinks while they are not, so that on a slow link they do not queue up ahead of the answers to its acks.
const WINDOW_BYTES_FIRST: usize = FETCHES_MAX * FETCH_BYTES_MIN;
const PROMPT: Micros = SECOND;

/// A connection and a call on it.
pub(super) type WaiterId = (ClientId, u64);

struct Unconfirmed {
    sent_at: Micros,
    shard: GroupId,
    lease: u64,
    duration: Micros,
    /// When the lease was granted or last extended.
    renewed_at: Micros,
    bytes: usize,
}

pub(super) struct Waiter {
    pub queue: QueueId,
    pub progress: Progress,
    /// Only a sweep with this number or a later one began after the pop did.
    pub first_sweep: u64,
    /// `None` for a consumer.
    pub deadline: Option<Micros>,
    key: Serial,
    pop: Pop,
    /// Not counting what its fetches have reserved.
    credit: u32,
    fetches: usize,
    window_bytes: usize,
    /// Requests up to this number are an earlier waiter's, whose call id the client has used again.
    born_after: u64,
    is_enqueued: bool,
    /// Its last reply, to be sent when its fetches are back.
    ending: Option<Reply>,
    has_ended: bool,
    unconfirmed: VecDeque<Unconfirmed>,
}

impl Waiter {
    pub fn new(key: Serial, queue: QueueId, pop: Pop, now: Micros, born_after: u64, first_sweep: u64) -> Self {
        Self {
            queue,
            progress: Progress::default(),
            first_sweep,
            deadline: pop.wait.map(|wait| now + wait),
            key,
            credit: pop.credit,
            pop,
            fetches: 0,
            window_bytes: WINDOW_BYTES_FIRST,
            born_after,
            is_enqueued: false,
            ending: None,
            has_ended: false,
            unconfirmed: VecDeque::new(),
        }
    }

    fn fetches_max(&self) -> usize {
        if self.deadline.is_some() { 1 } else { (self.window_bytes / FETCH_BYTES_MIN).min(FETCHES_MAX) }
    }

    pub fn is_hungry(&self) -> bool {
        self.is_open()
            && self.credit > 0
            && self.fetches < self.fetches_max()
            && self.unconfirmed.iter().map(|delivery| delivery.bytes).sum::<usize>() < self.window_bytes / 2
    }

    pub fn is_open(&self) -> bool {
        self.ending.is_none() && !self.has_ended
    }

    pub fn is_fetching(&self) -> bool {
        self.fetches > 0
    }

    pub fn takes_successors(&self) -> bool {
        self.pop.terms.with_successors
    }

    /// Reserves credit for a fetch of up to `wanted`, so that a consumer never holds more than it asked for.
    pub fn begin_fetch(&mut self, request: u64, wanted: u64) -> Fetch {
        let max = wanted.min(self.credit.min(FETCH_MESSAGES_MAX).into()) as u32;
        self.credit -= max;
        self.fetches += 1;
        self.progress = Progress::default();
        Fetch {
            request,
            queue: self.queue,
            key: self.key,
            holder: self.pop.holder,
            max,
            bytes_max: (self.window_bytes / self.fetches_max()).min(FETCH_BYTES_MAX) as u32,
            duration: self.pop.lease,
            prefetch: self.deadline.is_none() || self.pop.terms.prefetch,
            terms: self.pop.terms,
            client: self.pop.client.clone(),
        }
    }

    /// `unused` is the credit that the fetch had reserved and did not need.
    pub fn end_fetch(&mut self, unused: u32) {
        self.fetches -= 1;
        self.credit += unused;
    }

    fn confirmed(&mut self, delivery: &Unconfirmed, now: Micros) {
        let is_prompt = now < delivery.sent_at + PROMPT;
        let window_bytes = if is_prompt { self.window_bytes + delivery.bytes } else { self.window_bytes / 2 };
        self.window_bytes = window_bytes.clamp(FETCH_BYTES_MIN, FETCHES_MAX * FETCH_BYTES_MAX);
    }
}

/// A connection that has waiters.
#[derive(Default)]
struct Connection {
    waiters: usize,
    /// When it last said that a long reply is still arriving.
    receiving_at: Micros,
    /// When it last confirmed a delivery, and when that had been sent.
    confirmed: (Micros, Micros),
}

impl Connection {
    /// When a delivery that was sent at this time last came closer. Replies arrive in order.
    fn progress_at(&self, sent_at: Micros) -> Micros {
        let (confirmed_at, its_sent_at) = self.confirmed;
        sent_at.max(self.receiving_at).max(if its_sent_at <= sent_at { confirmed_at } else { 0 })
    }
}

/// The waiters of one queue.
#[derive(Default)]
struct Turns {
    waiters: usize,
    /// Those that want more, and some that did.
    hungry: VecDeque<WaiterId>,
    /// Pops whose wait is over.
    overdue: Vec<WaiterId>,
}

#[derive(Default)]
pub(super) struct Waiters {
    all: BTreeMap<WaiterId, Waiter>,
    connections: BTreeMap<ClientId, Connection>,
    queues: BTreeMap<QueueId, Turns>,
    deadlines: BTreeSet<(Micros, WaiterId)>,
    confirming: BTreeSet<WaiterId>,
    /// The queues whose waiters may have somewhere new to look.
    pub touched: BTreeSet<QueueId>,
}

impl Waiters {
    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn count_on(&self, client: ClientId) -> usize {
        self.connections.get(&client).map_or(0, |connection| connection.waiters)
    }

    pub fn get(&mut self, id: WaiterId) -> Option<&mut Waiter> {
        self.all.get_mut(&id)
    }

    /// The waiter that made a request, if it is still there.
    pub fn sender_of(&mut self, id: WaiterId, request: u64) -> Option<&mut Waiter> {
        self.get(id).filter(|waiter| request > waiter.born_after)
    }

    pub fn matching(&self, is_wanted: impl Fn(&Waiter) -> bool) -> Vec<WaiterId> {
        self.all.iter().filter(|(_, waiter)| is_wanted(waiter)).map(|(&id, _)| id).collect()
    }

    /// Those that are not of the node's own broker.
    pub fn remote(&self) -> Vec<WaiterId> {
        self.all.range(..(FIRST_BROKER_CLIENT, 0)).map(|(&id, _)| id).collect()
    }

    pub fn of(&self, client: ClientId) -> Vec<WaiterId> {
        self.all.range((client, 0)..=(client, u64::MAX)).map(|(&id, _)| id).collect()
    }

    pub fn touch(&mut self, queue: QueueId) {
        if self.queues.contains_key(&queue) {
            self.touched.insert(queue);
        }
    }

    pub fn touch_all(&mut self) {
        self.touched.extend(self.queues.keys());
    }

    pub fn add(&mut self, id: WaiterId, waiter: Waiter, outbox: &mut Outbox) {
        let turns = self.queues.entry(waiter.queue).or_default();
        turns.waiters += 1;
        match waiter.deadline {
            Some(_) if waiter.pop.wait == Some(0) => turns.overdue.push(id),
            Some(deadline) => drop(self.deadlines.insert((deadline, id))),
            None => {}
        }
        self.connections.entry(id.0).or_default().waiters += 1;
        self.touched.insert(waiter.queue);
        self.all.insert(id, waiter);
        self.review(id, outbox);
    }

    fn remove(&mut self, id: WaiterId) -> Option<Waiter> {
        let waiter = self.all.remove(&id)?;
        let connection = self.connections.get_mut(&id.0).expect("it had a waiter");
        connection.waiters -= 1;
        if connection.waiters == 0 {
            self.connections.remove(&id.0);
        }
        let turns = self.queues.get_mut(&waiter.queue).expect("it had a waiter");
        turns.waiters -= 1;
        if turns.waiters == 0 {
            self.queues.remove(&waiter.queue);
        } else if turns.hungry.len() > 2 * turns.waiters {
            // Waiters that have gone are not reached while one that sleeps is ahead of them.
            let mut seen = BTreeSet::new();
            turns
                .hungry
                .retain(|id| self.all.get(id).is_some_and(|other| other.queue == waiter.queue) && seen.insert(*id));
        }
        self.confirming.remove(&id);
        self.deadlines.remove(&(waiter.deadline.unwrap_or(0), id));
        Some(waiter)
    }

    /// Takes the next waiter of a queue that wants more.
    pub fn next_hungry(&mut self, queue: QueueId) -> Option<WaiterId> {
        let hungry = &mut self.queues.get_mut(&queue)?.hungry;
        while let Some(id) = hungry.pop_front() {
            if let Some(waiter) = self.all.get_mut(&id).filter(|waiter| waiter.queue == queue) {
                waiter.is_enqueued = false;
                if waiter.is_hungry() {
                    return Some(id);
                }
            }
        }
        None
    }

    /// Has a waiter wait for its turn, if it wants more. One in mid-search keeps its turn.
    pub fn enqueue(&mut self, id: WaiterId, keeps_turn: bool) {
        let Some(waiter) = self.all.get_mut(&id).filter(|waiter| waiter.is_hungry() && !waiter.is_enqueued) else {
            return;
        };
        waiter.is_enqueued = true;
        let hungry = &mut self.queues.get_mut(&waiter.queue).expect("it has a waiter").hungry;
        if keeps_turn { hungry.push_front(id) } else { hungry.push_back(id) }
    }

    /// The queue's pops whose wait is over. Those that go on must be [put back](Self::keep_overdue).
    pub fn take_overdue(&mut self, queue: QueueId) -> Vec<WaiterId> {
        self.queues.get_mut(&queue).map(|turns| std::mem::take(&mut turns.overdue)).unwrap_or_default()
    }

    pub fn keep_overdue(&mut self, queue: QueueId, id: WaiterId) {
        self.queues.get_mut(&queue).expect("it has a waiter").overdue.push(id);
    }

    pub fn credit(&mut self, id: WaiterId, credit: &Credit, now: Micros, outbox: &mut Outbox) {
        let Some(waiter) = self.all.get_mut(&id) else { return };
        waiter.credit = waiter.credit.saturating_add(credit.more).min(limits::PREFETCH_MAX);
        for _ in 0..credit.received {
            let Some(delivery) = waiter.unconfirmed.pop_front() else { break };
            waiter.confirmed(&delivery, now);
            self.connections.get_mut(&id.0).expect("it has a waiter").confirmed = (now, delivery.sent_at);
        }
        if waiter.unconfirmed.is_empty() {
            self.confirming.remove(&id);
        }
        self.review(id, outbox);
    }

    pub fn receiving(&mut self, client: ClientId, now: Micros) {
        if let Some(connection) = self.connections.get_mut(&client) {
            connection.receiving_at = now;
        }
    }

    /// Ends a waiter once its fetches are back. A fault that the client must act on replaces any other ending.
    pub fn end(&mut self, id: WaiterId, reply: impl Into<Reply>, outbox: &mut Outbox) {
        let Some(waiter) = self.get(id) else { return };
        let reply = reply.into();
        let is_doubt = matches!(&reply, Reply::Fault(fault) if fault.code == Code::INTERRUPTED);
        if waiter.is_open() || is_doubt && !waiter.has_ended {
            waiter.ending = Some(reply);
        }
        self.review(id, outbox);
    }

    /// What a client has not confirmed stays leased for now: it may have arrived, and the client is then back soon to
    /// say so.
    pub fn client_closed(&mut self, client: ClientId, outbox: &mut Outbox) {
        for id in self.of(client) {
            let waiter = self.get(id).expect("it was just listed");
            waiter.ending = None;
            waiter.has_ended = true;
            self.review(id, outbox);
        }
    }

    /// Acts on a change to a waiter: ends it, forgets it or enqueues it.
    pub fn review(&mut self, id: WaiterId, outbox: &mut Outbox) {
        let Some(waiter) = self.all.get_mut(&id) else { return };
        if let Some(reply) = waiter.ending.take_if(|_| waiter.fetches == 0) {
            waiter.has_ended = true;
            outbox.reply(id.0, id.1, reply);
        }
        if waiter.has_ended && waiter.unconfirmed.is_empty() {
            self.remove(id);
        } else if waiter.is_hungry() {
            let is_searching = waiter.progress.hops > 0;
            self.touched.insert(waiter.queue);
            self.enqueue(id, is_searching);
        }
    }

    /// Sends a lease to the waiter that made a request. If that has gone, the lease comes back.
    pub fn deliver(
        &mut self,
        id: WaiterId,
        request: u64,
        leased: Leased,
        now: Micros,
        outbox: &mut Outbox,
    ) -> Option<Leased> {
        let Some(waiter) = self.sender_of(id, request).filter(|waiter| !waiter.has_ended) else { return Some(leased) };
        let Leased { shard, lease, duration, .. } = leased;
        let bytes = leased.messages.batch.len();
        waiter.unconfirmed.push_back(Unconfirmed { sent_at: now, shard, lease, duration, renewed_at: now, bytes });
        if waiter.deadline.is_some() && waiter.is_open() {
            waiter.ending = Some(Done.into());
        }
        self.confirming.insert(id);
        outbox.reply(id.0, id.1, leased);
        None
    }

    pub fn tick(&mut self, cluster: &Cluster, outbox: &mut Outbox) {
        while let Some(&(_, id)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= cluster.now()) {
            self.deadlines.pop_first();
            let queue = self.all[&id].queue;
            self.keep_overdue(queue, id);
            self.touched.insert(queue);
        }
        for id in self.confirming.iter().copied().collect::<Vec<_>>() {
            self.tend_unconfirmed(id, cluster, outbox);
        }
    }

    /// Keeps leases alive that are slowly on their way, and gives back those of a client that is silent.
    fn tend_unconfirmed(&mut self, id: WaiterId, cluster: &Cluster, outbox: &mut Outbox) {
        let now = cluster.now();
        let connection = &self.connections[&id.0];
        let unconfirmed = &mut self.all.get_mut(&id).expect("it is confirming").unconfirmed;
        if now > connection.progress_at(unconfirmed[0].sent_at) + CONFIRM_WITHIN {
            let waiter = self.remove(id).expect("it is confirming");
            self.touch(waiter.queue);
            for Unconfirmed { shard, lease, .. } in waiter.unconfirmed {
                abandon(Abandon { shard, lease, was_sent: true }, cluster, outbox);
            }
            return outbox.reply(id.0, id.1, Fault::interrupted("the client did not confirm a delivery in time"));
        }
        for delivery in unconfirmed {
            let &mut Unconfirmed { sent_at, shard, lease, duration, renewed_at, .. } = delivery;
            if now >= renewed_at + duration / 3
                && connection.progress_at(sent_at) > renewed_at
                && let Some(leader) = cluster.routes.leader_of(shard)
            {
                delivery.renewed_at = now;
                outbox.send(leader, Extend { shard, lease, duration });
            }
        }
    }
}

/// Gives back a lease that its holder has not confirmed. If this message is lost too, the lease expires.
pub(super) fn abandon(abandon: Abandon, cluster: &Cluster, outbox: &mut Outbox) {
    if let Some(leader) = cluster.routes.leader_of(abandon.shard) {
        outbox.send(leader, abandon);
    }
}
