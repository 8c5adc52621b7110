//! The home node's side of a pop: finds messages in 0 to 3 hops, and sweeps before it sleeps or answers empty.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fabriq_protocol::{GroupId, Micros, NodeId, SECOND, fault::Fault, reply::Leased};

use super::{
    Node,
    waiters::{Search, WaiterId},
};
use crate::{
    QueueId,
    peer::{Fetch, FetchDone, Fetched, Holding, Lookup, Stock, Wake, Watch, Watched},
};

const HOPS_MAX: u8 = 3;
const FETCH_MESSAGES_MAX: u32 = 2048;
/// More may have come since a node named its stock, so a fetch asks for at least this many.
const FETCH_MESSAGES_MIN: u64 = 32;
const ERRAND_WITHIN: Micros = 5 * SECOND;
/// Every other fetch goes to a node whose oldest message is this much older than any here.
const OLDER_BY: Micros = SECOND;
/// How often a node that serves pops by itself asks who holds older messages.
const LOOKUP_EVERY: Micros = SECOND / 2;

/// What is known of another leader's stock of a queue. A leader with no entry is unknown.
#[derive(Clone, Copy)]
enum Source {
    Stocked(Stock),
    /// An answer is on its way.
    Asked,
    /// It has nothing, and will say when it has.
    Armed,
}

/// One round of asking every leader.
struct Sweep {
    unproved: BTreeSet<GroupId>,
    unanswered: usize,
    found_stock: bool,
}

/// This node's waiters on one queue, and where they might find messages.
#[derive(Default)]
struct Demand {
    line: VecDeque<WaiterId>,
    /// Pops whose wait is over.
    overdue: Vec<WaiterId>,
    sources: BTreeMap<NodeId, Source>,
    sweep: Option<Sweep>,
    sweeps: u64,
    /// The last sweep that found every shard empty.
    proved: u64,
    went_by_age: bool,
    /// Counts the fetches that went round the leaders.
    turns: usize,
    next_lookup: Micros,
}

/// A request to a leader that is not yet answered.
struct Errand {
    node: NodeId,
    queue: QueueId,
    deadline: Micros,
    purpose: Purpose,
}

enum Purpose {
    Fetch { waiter: WaiterId, reserved: u32, search: Search, served: bool },
    Sweep,
}

pub(super) struct Demands {
    queues: BTreeMap<QueueId, Demand>,
    errands: BTreeMap<u64, Errand>,
    pub last_errand: u64,
    /// Queues with overdue pops, to be looked at again at the next tick.
    unfinished: BTreeSet<QueueId>,
    /// Queues whose last sweep found neither stock nor every shard. They wait for a tick or a new leader.
    resting: BTreeSet<QueueId>,
    /// The catalog's `drop_version` when dropped queues were last cleared.
    pub drop_version: u64,
}

impl Demands {
    /// Errands are numbered from a random start, so that no answer from before a restart is taken for a new one.
    pub fn new(last_errand: u64) -> Self {
        let (queues, errands) = (BTreeMap::new(), BTreeMap::new());
        Self { queues, errands, last_errand, unfinished: BTreeSet::new(), resting: BTreeSet::new(), drop_version: 0 }
    }

    fn of(&mut self, queue: QueueId) -> &mut Demand {
        self.queues.entry(queue).or_default()
    }

    pub fn next_sweep(&mut self, queue: QueueId) -> u64 {
        self.of(queue).sweeps + 1
    }

    /// A waiter in mid-search keeps its turn.
    pub fn line_up(&mut self, queue: QueueId, waiter: WaiterId, is_searching: bool) {
        let line = &mut self.of(queue).line;
        if is_searching { line.push_front(waiter) } else { line.push_back(waiter) }
    }

    pub fn overdue(&mut self, queue: QueueId, waiter: WaiterId) {
        self.of(queue).overdue.push(waiter);
    }

    pub fn retain(&mut self, exists: impl Fn(QueueId) -> bool) {
        self.queues.retain(|&queue, _| exists(queue));
    }
}

impl Node {
    /// Sends a queue's waiters, in turn, wherever messages may be.
    pub(super) fn pump(&mut self, queue: QueueId) {
        while let Some(id) = self.demands.queues.get_mut(&queue).and_then(|demand| demand.line.pop_front()) {
            let Some(waiter) = self.waiters.get(id).filter(|waiter| waiter.queue == queue) else { continue };
            waiter.in_line = false;
            let (mut search, is_hungry) = (waiter.search, waiter.is_hungry());
            if !is_hungry {
                continue;
            }
            let source = self.next_source(queue, &mut search);
            let waiter = self.waiters.get(id).expect("it is hungry");
            match source {
                Some((node, available)) => self.fetch(id, node, available, search),
                None => {
                    (waiter.in_line, waiter.search) = (true, Search { swept: search.swept, ..Search::default() });
                    self.demands.line_up(queue, id, true);
                    break;
                }
            }
        }
        // Waiters that have gone are not reached while one that sleeps is ahead of them.
        let present = self.waiters.count_of(queue);
        if let Some(demand) = self.demands.queues.get_mut(&queue).filter(|demand| demand.line.len() > 2 * present) {
            let mut seen = BTreeSet::new();
            demand
                .line
                .retain(|&id| self.waiters.get(id).is_some_and(|waiter| waiter.queue == queue) && seen.insert(id));
        }
        self.prove_empty(queue);
    }

    /// Where to ask next, and how much that node is thought to have. `None` means sleep: word will come.
    fn next_source(&mut self, queue: QueueId, search: &mut Search) -> Option<(NodeId, u64)> {
        let (id, now, local, owner) = (self.config.id, self.now(), self.stock(queue), self.list_owner(queue));
        let demand = self.demands.of(queue);
        let stocked = |(&node, source): (&NodeId, &Source)| match *source {
            Source::Stocked(stock) => Some((node, stock)),
            _ => None,
        };
        let known = demand.sources.iter().filter_map(stocked).min_by_key(|(_, stock)| stock.oldest);
        let known = known.filter(|_| search.hops < HOPS_MAX);
        let found = (local.available > 0).then_some(local).or(known.map(|(_, stock)| stock));
        if let Some(owner) =
            owner.filter(|_| found.is_some() && now >= demand.next_lookup && self.peers.shard_leaders.len() > 1)
        {
            demand.next_lookup = now + LOOKUP_EVERY;
            self.send(owner, Lookup { queue });
        }
        let demand = self.demands.of(queue);
        if found.is_some_and(|stock| stock.is_crowd) && search.hops == 0 {
            // A quiet tenant's message may be on any node.
            let leaders = self.peers.shard_leaders.iter();
            demand.turns += 1;
            let turn = leaders.clone().nth(demand.turns % leaders.len().max(1)).filter(|&&node| node != id);
            if let Some(&node) = turn.filter(|node| !matches!(demand.sources.get(node), Some(Source::Armed))) {
                return Some((node, u64::MAX));
            }
        }
        if local.available > 0 {
            let older = known.filter(|(_, stock)| stock.oldest + OLDER_BY < local.oldest && !demand.went_by_age);
            demand.went_by_age = older.is_some();
            return Some(older.map_or((id, local.available), |(node, stock)| (node, stock.available)));
        }
        if let Some((node, stock)) = known {
            return Some((node, stock.available));
        }
        let is_open_question =
            |node: &NodeId| *node != id && matches!(demand.sources.get(node), None | Some(Source::Stocked(_)));
        let unknown: Vec<NodeId> = self.peers.shard_leaders.iter().copied().filter(is_open_question).collect();
        match (search.hops, owner) {
            _ if unknown.is_empty() => None,
            (0, _) => Some((unknown[self.rng.usize(..unknown.len())], u64::MAX)),
            (1, Some(owner)) if !search.has_list && owner != id => Some((owner, u64::MAX)),
            (1, Some(_)) if !search.has_list => {
                search.has_list = true;
                let holders = self.holders(queue);
                self.learn_holders(queue, &holders);
                self.next_source(queue, search)
            }
            _ => {
                search.swept = true;
                self.sweep(queue);
                None
            }
        }
    }

    fn send_errand(&mut self, node: NodeId, queue: QueueId, purpose: Purpose) -> u64 {
        self.demands.last_errand += 1;
        self.demands
            .errands
            .insert(self.demands.last_errand, Errand { node, queue, deadline: self.now() + ERRAND_WITHIN, purpose });
        self.demands.last_errand
    }

    /// Reserves credit and asks a node for that many, so that a consumer never holds more than it asked for.
    fn fetch(&mut self, id: WaiterId, node: NodeId, available: u64, mut search: Search) {
        let is_local = node == self.config.id;
        let waiter = self.waiters.get(id).expect("it is hungry");
        let wanted =
            if is_local && !waiter.terms.with_followers { available } else { available.max(FETCH_MESSAGES_MIN) };
        let max = wanted.min(waiter.credit.min(FETCH_MESSAGES_MAX).into()) as u32;
        waiter.credit -= max;
        waiter.errands += 1;
        waiter.search = Search::default();
        search.hops += u8::from(!is_local);
        let (queue, key, holder, duration, prefetch, terms) =
            (waiter.queue, waiter.key, waiter.holder, waiter.duration, waiter.deadline.is_none(), waiter.terms);
        if waiter.is_hungry() {
            waiter.in_line = true;
            self.demands.line_up(queue, id, false);
        }
        let errand = self.send_errand(node, queue, Purpose::Fetch { waiter: id, reserved: max, search, served: false });
        let fetch = Fetch { errand, queue, key, holder, max, duration, prefetch, terms };
        if is_local {
            return self.handle_fetch(node, &fetch);
        }
        let source = self.demands.of(queue).sources.entry(node).or_insert(Source::Asked);
        match source {
            Source::Stocked(stock) if stock.available > max.into() => stock.available -= u64::from(max),
            _ => *source = Source::Asked,
        }
        self.send(node, fetch);
    }

    pub(super) fn handle_fetched(&mut self, Fetched { errand, mut leased }: Fetched) {
        if leased.messages.batch.is_empty() {
            if !self.demands.errands.contains_key(&errand) || !self.has_bodies(&leased) {
                return self.abandon(leased.shard, leased.lease, false);
            }
            leased.messages.batch = self.read_bodies(leased.shard, &leased.messages.spans);
        }
        let Some(Errand { purpose: Purpose::Fetch { waiter, reserved, search, served }, .. }) =
            self.demands.errands.get_mut(&errand)
        else {
            return self.abandon(leased.shard, leased.lease, false);
        };
        *reserved -= leased.messages.spans.iter().map(|span| span.count).sum::<u32>();
        *served = true;
        let (waiter, leased) = (*waiter, Leased { hops: search.hops, swept: search.swept, ..leased });
        self.deliver(waiter, errand, leased);
    }

    pub(super) fn handle_fetch_done(&mut self, done: FetchDone) {
        let Some(Errand { node, queue, purpose, .. }) = self.demands.errands.remove(&done.errand) else { return };
        self.learn_stock(queue, node, done.stock);
        self.learn_holders(queue, done.holders.as_deref().unwrap_or_default());
        self.end_fetch(done.errand, &purpose, done.holders.is_some(), done.broken);
    }

    fn end_fetch(&mut self, errand: u64, purpose: &Purpose, has_list: bool, broken: bool) {
        let &Purpose::Fetch { waiter: id, reserved, search, served } = purpose else { return };
        let Some(waiter) = self.waiters.sender_of(id, errand) else { return };
        waiter.errands -= 1;
        waiter.credit += reserved;
        if !served {
            waiter.search = Search { has_list: search.has_list || has_list, ..search };
        }
        if broken {
            // Only the client knows which leases it got, so it cancels the rest.
            self.end_waiter(id, Fault::interrupted("a leader was lost in the middle of a pop"));
        } else {
            self.review_waiter(id);
        }
    }

    fn learn_stock(&mut self, queue: QueueId, node: NodeId, stock: Stock) {
        if let Some(demand) = self.demands.queues.get_mut(&queue).filter(|_| node != self.config.id) {
            demand.sources.insert(node, if stock.available > 0 { Source::Stocked(stock) } else { Source::Armed });
        }
        self.touched.insert(queue);
    }

    pub(super) fn handle_wake(&mut self, node: NodeId, wake: &Wake) {
        self.learn_stock(wake.queue, node, wake.stock);
    }

    /// A list is hearsay, so it never overrules a node's own promise to speak up.
    pub(super) fn learn_holders(&mut self, queue: QueueId, holders: &[Holding]) {
        for &Holding { node, stock, .. } in
            holders.iter().filter(|holding| self.peers.shard_leaders.contains(&holding.node))
        {
            if let Some(demand) = self.demands.queues.get_mut(&queue).filter(|_| node != self.config.id) {
                match demand.sources.entry(node).or_insert(Source::Stocked(stock)) {
                    Source::Stocked(known) => known.oldest = stock.oldest,
                    Source::Asked | Source::Armed => {}
                }
            }
        }
    }

    /// Ends the overdue pops that a sweep has covered, and starts one for the others.
    fn prove_empty(&mut self, queue: QueueId) {
        let Some(demand) = self.demands.queues.get_mut(&queue).filter(|demand| !demand.overdue.is_empty()) else {
            return;
        };
        let (mut overdue, proved) = (std::mem::take(&mut demand.overdue), demand.proved);
        overdue.retain(|&id| {
            self.waiters.get(id).is_some_and(|waiter| waiter.queue == queue) && self.end_overdue(id, proved)
        });
        let mut is_needed = false;
        for &id in &overdue {
            let waiter = self.waiters.get(id).expect("it was kept");
            if waiter.is_hungry() {
                (waiter.search.swept, is_needed) = (true, true);
            }
        }
        if !overdue.is_empty() {
            self.demands.unfinished.insert(queue);
        }
        self.demands.of(queue).overdue = overdue;
        if is_needed {
            self.sweep(queue);
        }
    }

    /// Asks every leader, once for all of this node's waiters.
    fn sweep(&mut self, queue: QueueId) {
        let leaders = self.peers.shard_leaders.clone();
        if leaders.is_empty() || self.demands.resting.contains(&queue) || self.demands.of(queue).sweep.is_some() {
            return;
        }
        self.counters.sweeps += 1;
        let demand = self.demands.of(queue);
        demand.sweeps += 1;
        demand.sweep =
            Some(Sweep { unproved: (0..self.config.shards).collect(), unanswered: leaders.len(), found_stock: false });
        demand
            .sources
            .extend(leaders.iter().filter(|&&node| node != self.config.id).map(|&node| (node, Source::Asked)));
        for node in leaders {
            let errand = self.send_errand(node, queue, Purpose::Sweep);
            self.send(node, Watch { errand, queue });
        }
    }

    pub(super) fn handle_watched(&mut self, watched: &Watched) {
        let Some(Errand { node, queue, .. }) = self.demands.errands.remove(&watched.errand) else { return };
        self.learn_stock(queue, node, watched.stock);
        self.sweep_answered(queue, &watched.empty, watched.stock.available > 0);
    }

    fn sweep_answered(&mut self, queue: QueueId, empty: &[GroupId], found_stock: bool) {
        let Some(demand) = self.demands.queues.get_mut(&queue) else { return };
        // A purge drops the sweep with its queue.
        let Some(sweep) = demand.sweep.as_mut() else { return };
        sweep.unproved.retain(|shard| !empty.contains(shard));
        sweep.found_stock |= found_stock;
        sweep.unanswered -= 1;
        match demand.sweep.take_if(|sweep| sweep.unanswered == 0) {
            Some(sweep) if sweep.unproved.is_empty() => demand.proved = demand.sweeps,
            Some(sweep) if !sweep.found_stock => self.demands.resting.extend([queue]),
            _ => {}
        }
    }

    /// Gives up on errands, whose outcome is then unknown.
    fn fail_errands(&mut self, failed: impl Fn(&Errand) -> bool) {
        for (number, errand) in self.demands.errands.extract_if(.., |_, errand| failed(errand)).collect::<Vec<_>>() {
            if let Some(demand) = self.demands.queues.get_mut(&errand.queue) {
                demand.sources.remove(&errand.node);
            }
            match errand.purpose {
                Purpose::Sweep => self.sweep_answered(errand.queue, &[], false),
                purpose => self.end_fetch(number, &purpose, false, true),
            }
            self.touched.insert(errand.queue);
        }
    }

    /// Drops all that was known or expected of a node.
    pub(super) fn forget_source(&mut self, node: NodeId) {
        self.fail_errands(|errand| errand.node == node);
        for demand in self.demands.queues.values_mut() {
            demand.sources.remove(&node);
        }
        self.touched.extend(self.waiters.queues());
    }

    /// Leadership has moved: nodes that lead nothing are no sources, and new leaders must be asked.
    pub(super) fn review_sources(&mut self) {
        let leaders = self.peers.shard_leaders.clone();
        // A node that has handed everything over still answers what it was asked; a dead one does not.
        let since = self.now().saturating_sub(SECOND / 2);
        let is_gone =
            |node: &NodeId| *node != self.config.id && !leaders.contains(node) && !self.peers.heard_since(*node, since);
        let gone: BTreeSet<NodeId> = self.demands.errands.values().map(|errand| errand.node).filter(is_gone).collect();
        self.fail_errands(|errand| gone.contains(&errand.node));
        self.demands.queues.values_mut().for_each(|demand| demand.sources.retain(|node, _| leaders.contains(node)));
        self.demands.resting.clear();
        self.touched.extend(self.waiters.queues());
    }

    pub(super) fn tick_errands(&mut self) {
        let now = self.now();
        self.fail_errands(|errand| now > errand.deadline);
        self.touched.append(&mut self.demands.resting);
        self.touched.append(&mut self.demands.unfinished);
    }
}
