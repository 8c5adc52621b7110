//! The pops and consumers whose home is this node: their credit, deadlines and unconfirmed deliveries.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fabriq_protocol::{
    GroupId, Micros, SECOND,
    fault::{Code, Fault},
    limits::{self, check_size},
    reply::{Done, Leased, Reply, Subscribed},
    request::{Credit, Pop, Terms},
};

use super::{ClientId, Node};
use crate::{QueueId, catalog::keys::Serial, peer::Abandon};

/// A client that has not confirmed a delivery in this time is taken for dead.
const CONFIRM_WITHIN: Micros = 4 * SECOND;
/// How long past its wait a pop may go on trying to prove the queue empty.
const PROOF_WITHIN: Micros = 2 * SECOND;
/// Longer than an election. While a shard has no leader that this node can hear, its waiters try another this often.
const STRANDED_TICKS: u64 = 30;
const UNCONFIRMED_BYTES_MAX: usize = 4 << 20;
const ERRANDS_PER_CONSUMER: u8 = 8;

/// A connection and a call on it.
pub(super) type WaiterId = (ClientId, u64);

struct Unconfirmed {
    sent_at: Micros,
    shard: GroupId,
    lease: u64,
    bytes: usize,
}

pub(super) struct Waiter {
    pub key: Serial,
    pub queue: QueueId,
    pub holder: u64,
    pub duration: Micros,
    pub terms: Terms,
    /// Not counting what errands have reserved.
    pub credit: u32,
    /// `None` for a consumer.
    pub deadline: Option<Micros>,
    pub errands: u8,
    /// Errands up to this number are an earlier waiter's, whose call id the client has used again.
    born_after: u64,
    pub in_line: bool,
    pub search: Search,
    /// Only a sweep with this number or a later one began after the pop did.
    pub first_sweep: u64,
    /// Its last reply, to be sent when its errands are back.
    ending: Option<Reply>,
    ended: bool,
    unconfirmed: VecDeque<Unconfirmed>,
}

/// How far a waiter has got in looking for its next messages.
#[derive(Clone, Copy, Default)]
pub(super) struct Search {
    pub hops: u8,
    pub has_list: bool,
    pub swept: bool,
}

impl Waiter {
    pub fn is_hungry(&self) -> bool {
        self.is_open()
            && self.credit > 0
            && self.errands < if self.deadline.is_none() { ERRANDS_PER_CONSUMER } else { 1 }
            && self.unconfirmed.iter().map(|delivery| delivery.bytes).sum::<usize>() < UNCONFIRMED_BYTES_MAX
    }

    pub fn is_open(&self) -> bool {
        self.ending.is_none() && !self.ended
    }
}

#[derive(Default)]
pub(super) struct Waiters {
    all: BTreeMap<WaiterId, Waiter>,
    per_client: BTreeMap<ClientId, usize>,
    per_queue: BTreeMap<QueueId, usize>,
    deadlines: BTreeSet<(Micros, WaiterId)>,
    confirming: BTreeSet<WaiterId>,
    /// For how long some shard has had no leader.
    unled_ticks: u64,
}

impl Waiters {
    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn count_of(&self, queue: QueueId) -> usize {
        self.per_queue.get(&queue).copied().unwrap_or(0)
    }

    pub fn get(&mut self, id: WaiterId) -> Option<&mut Waiter> {
        self.all.get_mut(&id)
    }

    pub fn of(&self, client: ClientId) -> Vec<WaiterId> {
        self.all.range((client, 0)..=(client, u64::MAX)).map(|(&id, _)| id).collect()
    }

    pub fn sender_of(&mut self, id: WaiterId, errand: u64) -> Option<&mut Waiter> {
        self.get(id).filter(|waiter| errand > waiter.born_after)
    }

    pub fn queues(&self) -> impl Iterator<Item = QueueId> {
        self.per_queue.keys().copied()
    }

    fn remove(&mut self, id: WaiterId) -> Option<Waiter> {
        fn decrement<K: Ord>(counts: &mut BTreeMap<K, usize>, key: K) {
            if let Some(count) = counts.remove(&key).filter(|count| *count > 1) {
                counts.insert(key, count - 1);
            }
        }
        let waiter = self.all.remove(&id)?;
        decrement(&mut self.per_client, id.0);
        decrement(&mut self.per_queue, waiter.queue);
        self.confirming.remove(&id);
        self.deadlines.remove(&(waiter.deadline.unwrap_or(0), id));
        Some(waiter)
    }
}

impl Node {
    pub(super) fn open_waiter(&mut self, id: WaiterId, key: Serial, pop: Pop) -> Result<(), Fault> {
        if self.draining {
            return Err(Fault::elsewhere("the node is shutting down"));
        }
        if self.waiters.all.contains_key(&id) {
            return Err(Fault::invalid("this call is already open"));
        }
        let open = self.waiters.per_client.get(&id.0).copied().unwrap_or(0);
        check_size("the number of open pops", open + 1, limits::POPS_PER_CONNECTION_MAX, "pops on one connection")?;
        check_size("the pop", pop.credit as usize, limits::PREFETCH_MAX as usize, "messages")?;
        limits::check_span("the wait", pop.wait.unwrap_or(0), 0, limits::WAIT_MAX)?;
        if pop.lease > 0 {
            limits::check_lease(pop.lease)?;
        }
        let queue = self.catalog.queue(&pop.queue)?.0;
        if pop.wait.is_none() && self.peers.shard_leaders.is_empty() && self.waiters.unled_ticks >= STRANDED_TICKS {
            return Err(self.why_not_served(0));
        }
        let waiter = Waiter {
            key,
            queue,
            holder: pop.holder,
            duration: pop.lease,
            terms: pop.terms,
            credit: pop.credit,
            deadline: pop.wait.map(|wait| self.now() + wait),
            errands: 0,
            born_after: self.demands.last_errand,
            in_line: false,
            search: Search::default(),
            first_sweep: self.demands.next_sweep(queue),
            ending: None,
            ended: false,
            unconfirmed: VecDeque::new(),
        };
        match (pop.wait, waiter.deadline) {
            (Some(0), _) => self.demands.overdue(queue, id),
            (_, Some(deadline)) => self.waiters.deadlines.extend([(deadline, id)]),
            _ => self.reply(id.0, id.1, Subscribed),
        }
        self.waiters.all.insert(id, waiter);
        *self.waiters.per_client.entry(id.0).or_default() += 1;
        *self.waiters.per_queue.entry(queue).or_default() += 1;
        self.touched.insert(queue);
        self.review_waiter(id);
        Ok(())
    }

    pub(super) fn credit(&mut self, id: WaiterId, credit: &Credit) {
        let Some(waiter) = self.waiters.get(id) else { return };
        waiter.credit = waiter.credit.saturating_add(credit.more).min(limits::PREFETCH_MAX);
        waiter.unconfirmed.drain(..waiter.unconfirmed.len().min(credit.received as usize));
        if waiter.unconfirmed.is_empty() {
            self.waiters.confirming.remove(&id);
        }
        self.review_waiter(id);
    }

    pub(super) fn stop_waiter(&mut self, id: WaiterId) {
        self.end_waiter(id, Done);
    }

    /// Ends a waiter once its errands are back. A fault that the client must act on replaces any other ending.
    pub(super) fn end_waiter(&mut self, id: WaiterId, reply: impl Into<Reply>) {
        let Some(waiter) = self.waiters.get(id) else { return };
        let reply = reply.into();
        let is_doubt = matches!(&reply, Reply::Fault(fault) if fault.code == Code::INTERRUPTED);
        if waiter.is_open() || is_doubt && !waiter.ended {
            waiter.ending = Some(reply);
        }
        self.review_waiter(id);
    }

    /// Sends the waiters of these queues to look elsewhere.
    pub(super) fn dismiss_waiters(&mut self, of: impl Fn(QueueId) -> bool, why: &str) {
        for id in self.waiters.all.iter().filter(|(_, waiter)| of(waiter.queue)).map(|(&id, _)| id).collect::<Vec<_>>()
        {
            self.end_waiter(id, Fault::elsewhere(why));
        }
    }

    /// Acts on a change to a waiter: ends it, forgets it or puts it in line.
    pub(super) fn review_waiter(&mut self, id: WaiterId) {
        let Some(waiter) = self.waiters.get(id) else { return };
        let ending = waiter.ending.take_if(|_| waiter.errands == 0);
        waiter.ended |= ending.is_some();
        if waiter.ended && waiter.unconfirmed.is_empty() {
            self.waiters.remove(id);
        } else if waiter.is_hungry() {
            if !std::mem::replace(&mut waiter.in_line, true) {
                self.demands.line_up(waiter.queue, id, waiter.search.hops > 0);
            }
            self.touched.insert(waiter.queue);
        }
        if let Some(reply) = ending {
            self.reply(id.0, id.1, reply);
        }
    }

    pub(super) fn deliver(&mut self, id: WaiterId, errand: u64, leased: Leased) {
        let sent_at = self.now();
        let Some(waiter) = self.waiters.sender_of(id, errand).filter(|waiter| !waiter.ended) else {
            return self.abandon(leased.shard, leased.lease, false);
        };
        waiter.unconfirmed.push_back(Unconfirmed {
            sent_at,
            shard: leased.shard,
            lease: leased.lease,
            bytes: leased.messages.batch.len(),
        });
        if waiter.deadline.is_some() && waiter.is_open() {
            waiter.ending = Some(Done.into());
        }
        self.waiters.confirming.insert(id);
        self.counters.leases_by_hops[usize::from(leased.swept)][usize::from(leased.hops)] += 1;
        self.reply(id.0, id.1, leased);
    }

    /// Gives back a lease that its holder has not confirmed. If this message is lost too, the lease expires.
    pub(super) fn abandon(&mut self, shard: GroupId, lease: u64, was_sent: bool) {
        if let Some(leader) = self.leader_of(shard) {
            self.send(leader, Abandon { shard, lease, was_sent });
        }
    }

    fn drop_waiter(&mut self, id: WaiterId) {
        let Some(waiter) = self.waiters.remove(id) else { return };
        self.touched.insert(waiter.queue);
        waiter.unconfirmed.into_iter().for_each(|delivery| self.abandon(delivery.shard, delivery.lease, true));
    }

    pub(super) fn drop_waiters_of(&mut self, client: ClientId) {
        // What it has not confirmed stays leased for now: it may have arrived, and the client is then back soon to say so.
        for id in self.waiters.of(client) {
            let waiter = self.waiters.get(id).expect("it was just listed");
            (waiter.ending, waiter.ended) = (None, true);
            self.review_waiter(id);
        }
    }

    pub(super) fn tick_waiters(&mut self) {
        let now = self.now();
        while let Some(&(_, id)) = self.waiters.deadlines.first().filter(|(deadline, _)| *deadline <= now) {
            self.waiters.deadlines.pop_first();
            let queue = self.waiters.all[&id].queue;
            self.demands.overdue(queue, id);
            self.touched.insert(queue);
        }
        let is_silent = |id: &WaiterId| now > self.waiters.all[id].unconfirmed[0].sent_at + CONFIRM_WITHIN;
        for id in self.waiters.confirming.iter().copied().filter(is_silent).collect::<Vec<_>>() {
            self.drop_waiter(id);
            self.reply(id.0, id.1, Fault::interrupted("the client did not confirm a delivery in time"));
        }
        let unled = self.unled_shard();
        self.waiters.unled_ticks = unled.map_or(0, |_| self.waiters.unled_ticks + 1);
        if let Some(shard) = unled.filter(|_| self.waiters.unled_ticks.is_multiple_of(STRANDED_TICKS)) {
            self.dismiss_waiters(|_| true, &self.why_not_served(shard).detail);
        }
    }

    fn unled_shard(&self) -> Option<GroupId> {
        (0..self.config.shards).find(|&shard| self.leader_of(shard).is_none())
    }

    /// Ends a pop whose wait is over, if it can be ended. Returns whether it still needs a sweep.
    pub(super) fn end_overdue(&mut self, id: WaiterId, proved: u64) -> bool {
        let now = self.now();
        let Some(waiter) = self.waiters.get(id).filter(|waiter| waiter.is_open()) else { return false };
        if waiter.errands > 0 {
            return true;
        }
        if proved >= waiter.first_sweep {
            self.end_waiter(id, Done);
        } else if waiter.deadline.is_some_and(|deadline| now > deadline + PROOF_WITHIN) {
            let fault = self.unled_shard().map(|shard| self.why_not_served(shard));
            self.end_waiter(id, fault.unwrap_or_else(|| Fault::elsewhere("not every shard answered")));
        } else {
            return true;
        }
        false
    }
}
