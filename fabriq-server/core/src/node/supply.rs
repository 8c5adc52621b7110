//! The leader's side of a pop: leases messages for home nodes, and tells those that wait when there are more.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use fabriq_protocol::{GroupId, Micros, NodeId, SECOND};

use super::{
    Node,
    lead::{Asker, Pending},
};
use crate::{
    QueueId,
    peer::{Abandon, Fetch, FetchDone, Fetched, Stock, Wake, Watch, Watched},
    shard::{
        Granted, Shard,
        op::{Finish, Grant, Step, Verdict},
        queue::{CROWD, PLAIN},
    },
};

/// One fetch takes about this much, from at most this many shards.
const FETCH_BYTES: u32 = 1 << 20;
const FETCH_SHARDS_MAX: usize = 16;
/// Past this many open leases, a shard grants no more until some end.
const LEASES_PER_SHARD_MAX: usize = 100_000;
/// A queue with fewer messages than this leased on a shard is not held back by the leases of others.
const LEASED_BY_RIGHT: u64 = 64;
/// Once a message has waited this long behind higher priorities, one fetch in `OLDEST_FIRST_SHARE` ignores them.
const PASSED_OVER: Micros = 5 * SECOND;
const OLDEST_FIRST_SHARE: u32 = 8;

/// A fetch whose leases are in the log.
struct Job {
    home: NodeId,
    errand: u64,
    queue: QueueId,
    proposals: usize,
    served: bool,
    broken: bool,
}

/// What one shard could lease now.
struct Offer {
    shard: GroupId,
    available: u64,
    /// The highest rank that no lease has claimed, and how many have it.
    rank: u16,
    at_rank: u64,
    behind_key: u64,
    oldest: Micros,
    oldest_rank: u16,
    suspect: bool,
}

impl Offer {
    /// The most that a lease of its top rank could hold.
    fn size(&self, fetch: &Fetch) -> u64 {
        self.at_rank + if fetch.terms.with_followers { self.behind_key } else { 0 }
    }
}

#[derive(Default)]
pub(super) struct Supply {
    jobs: BTreeMap<u64, Job>,
    last_job: u64,
    /// The home nodes that were told "nothing" and are owed a wake-up.
    watchers: BTreeMap<QueueId, BTreeSet<NodeId>>,
    /// Sweeps that wait to see whether leases in the log take all that was ready when they came.
    undecided: BTreeMap<QueueId, Vec<(NodeId, u64, Micros)>>,
}

impl Supply {
    pub fn watched(&self) -> impl Iterator<Item = QueueId> {
        self.watchers.keys().copied()
    }

    pub fn retain(&mut self, exists: impl Fn(QueueId) -> bool) {
        self.watchers.retain(|&queue, _| exists(queue));
    }
}

impl Node {
    fn is_open_for_pops(&self, queue: QueueId) -> bool {
        self.catalog.queues.get(&queue).is_some_and(|info| !info.settings.paused)
    }

    fn offers(&mut self, queue: QueueId) -> Vec<Offer> {
        let mut offers = Vec::new();
        if !self.is_open_for_pops(queue) {
            return offers;
        }
        for (&group, lead) in self.leads.iter().filter(|(_, lead)| lead.serving) {
            let has_room = |shard: &&mut Shard| {
                shard.leases.count() < LEASES_PER_SHARD_MAX
                    || shard.queues.tally(queue).is_none_or(|tally| tally.leased < LEASED_BY_RIGHT)
            };
            let Some(shard) = self.shards.get_mut(&group).filter(has_room) else {
                continue;
            };
            let (pending, mut stored) = (lead.pending(queue), shard.queues.inspect(queue));
            let lanes = stored.as_ref().map_or(&[][..], |stored| &stored.tally.ready);
            let available =
                (lanes.iter().map(|(_, count)| count).sum::<u64>() + pending.ready).saturating_sub(pending.claimed);
            if available == 0 || !lead.is_current(&self.replicas[&group]) {
                continue;
            }
            let mut through = 0;
            let unclaimed = lanes.iter().find_map(|&(rank, count)| {
                through += count;
                (through > pending.claimed && rank > PLAIN).then(|| (rank, through - pending.claimed))
            });
            let (crowd, behind_key) =
                stored.as_ref().map_or((0, 0), |stored| (stored.tally.crowd(), stored.tally.behind_key));
            let (rank, at_rank) =
                unclaimed.unwrap_or(if available > crowd { (PLAIN, available - crowd) } else { (CROWD, available) });
            let suspect =
                stored.as_mut().and_then(|stored| stored.head(stored.top_rank()?)).is_some_and(|head| head.suspect);
            let oldest = stored.and_then(|stored| stored.oldest()).map(|run| (run.ready_at, run.rank));
            let (oldest, oldest_rank) = oldest.unwrap_or((self.clock.cluster(), rank));
            offers.push(Offer { shard: group, available, rank, at_rank, behind_key, oldest, oldest_rank, suspect });
        }
        offers
    }

    /// What this node could lease now, counting pushes that are in the log but not yet applied.
    pub(super) fn stock(&mut self, queue: QueueId) -> Stock {
        let offers = self.offers(queue);
        let oldest = offers.iter().map(|offer| offer.oldest).min().unwrap_or(0);
        let is_crowd = offers.iter().all(|offer| offer.rank == CROWD);
        Stock { available: offers.iter().map(|offer| offer.available).sum(), oldest, is_crowd }
    }

    /// The stock, and in the same step, if there is none, the promise of a wake-up.
    fn stock_or_watch(&mut self, home: NodeId, queue: QueueId) -> Stock {
        let stock = self.stock(queue);
        if stock.available == 0 && home != self.config.id {
            self.supply.watchers.entry(queue).or_default().insert(home);
        }
        stock
    }

    /// The shards to lease from, in order, and whether to ignore rank.
    fn choose_offers(&mut self, fetch: &Fetch) -> (Vec<Offer>, bool) {
        let mut offers = self.offers(fetch.queue);
        offers.sort_by_key(|offer| offer.oldest);
        let top = offers.iter().map(|offer| offer.rank).max().unwrap_or(0);
        let is_passed_over =
            |offer: &Offer| offer.oldest_rank < top && offer.oldest + PASSED_OVER < self.clock.cluster();
        if let Some(at) = offers.iter().position(is_passed_over).filter(|_| self.rng.u32(..OLDEST_FIRST_SHARE) == 0) {
            let offer = offers.swap_remove(at);
            return (vec![Offer { at_rank: offer.available, ..offer }], true);
        }
        offers.retain(|offer| offer.rank == top);
        if top == CROWD {
            // Tenants take turns whatever the age of their backlogs.
            self.rng.shuffle(&mut offers);
        }
        // A message that may crash its consumer could be on its last attempt, which a pop must get alone.
        let cut =
            offers.iter().position(|offer| offer.suspect && !fetch.prefetch).map_or(FETCH_SHARDS_MAX, |at| at.max(1));
        let mut left = u64::from(fetch.max);
        let needed = offers.iter().take_while(|offer| {
            let before = left;
            left = left.saturating_sub(offer.size(fetch));
            before > 0
        });
        offers.truncate(needed.count().min(cut).min(FETCH_SHARDS_MAX));
        (offers, false)
    }

    pub(super) fn handle_fetch(&mut self, home: NodeId, fetch: &Fetch) {
        let (offers, ignore_priority) = self.choose_offers(fetch);
        let mut job = Job {
            home,
            errand: fetch.errand,
            queue: fetch.queue,
            proposals: offers.len(),
            served: false,
            broken: false,
        };
        job.broken = self.key(fetch.key).is_err()
            || offers.iter().any(|offer| {
                self.shards.get_mut(&offer.shard).is_some_and(|shard| shard.memory.is_barred(fetch.holder))
            });
        if offers.is_empty() || job.broken {
            return self.finish_job(job);
        }
        self.supply.last_job += 1;
        self.supply.jobs.insert(self.supply.last_job, job);
        let settings = &self.catalog.queues[&fetch.queue].settings;
        let mut grant = Grant {
            queue: fetch.queue,
            holder: fetch.holder,
            max: 0,
            bytes_max: FETCH_BYTES / offers.len() as u32,
            duration: if fetch.duration > 0 { fetch.duration } else { settings.lease },
            max_attempts: if settings.dead_letter_on_pop { 0 } else { settings.max_attempts },
            prefetch: fetch.prefetch,
            alone: offers.len() == 1,
            ignore_priority,
            terms: fetch.terms,
            rule: (settings.retention > 0 || settings.dead_letter_on_pop).then(|| self.rule(fetch.queue)).flatten(),
        };
        let mut left = fetch.max;
        for offer in offers {
            grant.max = offer.size(fetch).min(left.into()) as u32;
            left -= grant.max;
            let claim = Pending { claimed: offer.at_rank.min(grant.max.into()), ..Pending::default() };
            self.propose(offer.shard, &grant, Asker::Fetch(self.supply.last_job), vec![(fetch.queue, claim)]);
        }
    }

    pub(super) fn fetch_granted(&mut self, id: u64, shard: GroupId, granted: Option<Granted>) {
        if let Some(granted) = granted {
            let job = self.supply.jobs.get_mut(&id).expect("a job lasts until its last proposal ends");
            job.served = true;
            let (home, errand, mut leased) = (job.home, job.errand, granted.into_lease(shard));
            if !leased.messages.spans.iter().all(|span| self.replicas[&shard].has_reached(home, span.entry)) {
                leased.messages.batch = self.read_bodies(shard, &leased.messages.spans);
            }
            self.send(home, Fetched { errand, leased });
        }
        self.end_proposal(id, false);
    }

    pub(super) fn fetch_interrupted(&mut self, id: u64) {
        self.end_proposal(id, true);
    }

    fn end_proposal(&mut self, id: u64, broken: bool) {
        let mut job = self.supply.jobs.remove(&id).expect("a job lasts until its last proposal ends");
        job.proposals -= 1;
        job.broken |= broken;
        self.touched.insert(job.queue);
        if job.proposals == 0 {
            self.finish_job(job);
        } else {
            self.supply.jobs.insert(id, job);
        }
    }

    fn finish_job(&mut self, Job { home, errand, queue, served, broken, .. }: Job) {
        let is_owner = self.list_owner(queue) == Some(self.config.id);
        let holders = (is_owner && !served).then(|| self.holders(queue));
        let stock = if home == self.config.id { Stock::default() } else { self.stock_or_watch(home, queue) };
        self.send(home, FetchDone { errand, broken, stock, holders });
    }

    pub(super) fn handle_watch(&mut self, home: NodeId, Watch { errand, queue }: Watch) {
        let came_at = self.served_shards().collect::<Vec<_>>().into_iter().map(|shard| self.shard_time(shard)).max();
        self.answer_watch(queue, (home, errand, came_at.unwrap_or(0)));
    }

    fn answer_watch(&mut self, queue: QueueId, watch @ (home, errand, came_at): (NodeId, u64, Micros)) {
        let (stock, is_open) = (self.stock_or_watch(home, queue), self.is_open_for_pops(queue));
        let mut empty = Vec::new();
        // The asker's catalog is behind if the queue is gone, and it must not take that for emptiness.
        if stock.available == 0 && !self.catalog.is_dropped(queue) {
            for group in self.served_shards().collect::<Vec<_>>() {
                let stored = self.shards.get_mut(&group).and_then(|shard| shard.queues.inspect(queue));
                if !(is_open && stored.and_then(|stored| stored.oldest()).is_some_and(|run| run.ready_at <= came_at)) {
                    empty.push(group);
                } else if self.leads[&group].pending(queue).claimed > 0 {
                    return self.supply.undecided.entry(queue).or_default().push(watch);
                }
            }
        }
        self.send(home, Watched { errand, stock, empty });
    }

    /// Tells whoever waits on a queue that has changed.
    pub(super) fn announce(&mut self, queue: QueueId) {
        for watch in self.supply.undecided.remove(&queue).unwrap_or_default() {
            self.answer_watch(queue, watch);
        }
        if !self.lists.note(queue) && !self.supply.watchers.contains_key(&queue) {
            return;
        }
        let stock = self.stock(queue);
        if stock.available > 0 {
            for home in self.supply.watchers.remove(&queue).unwrap_or_default() {
                self.send(home, Wake { queue, stock });
            }
            self.publish_first(queue, stock);
        }
    }

    pub(super) fn handle_abandon(&mut self, &Abandon { shard, lease, was_sent }: &Abandon) {
        if self.serves(shard) {
            let verdict = if was_sent { Verdict::Abandon } else { Verdict::Release };
            let steps = vec![Step { lease, first: 0, count: u32::MAX, verdict }];
            let op = Finish { steps, rules: self.rules_for(shard, [lease].into_iter()), outputs: Bytes::new() };
            self.propose(shard, &op, Asker::Nobody, Vec::new());
        }
    }
}
