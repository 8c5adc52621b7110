//! What time and failure do to messages: back-off, dead letters, delays, retention, redrive and purging.

use fabriq_protocol::{Micros, reply::Origin, ring};

use super::{
    machine::State,
    meta::MAINTENANCE_STEPS_MAX,
    op::{Return, Rule},
    run::{PLAIN, Run},
};
use crate::QueueId;

impl Rule {
    pub(super) fn is_spent(&self, run: &Run) -> bool {
        self.max_attempts > 0 && run.attempts >= self.max_attempts
    }

    /// Doubles with each attempt up to the longest, less up to half as jitter. `seed` is the same on every replica.
    fn backoff(&self, attempts: u32, seed: u64) -> Micros {
        let Some(doublings) = attempts.max(1).checked_sub(1 + u32::from(self.retry_at_once)) else { return 0 };
        let doubled = self.backoff_min.saturating_mul(1 << doublings.min(40));
        let full = doubled.min(self.backoff_max);
        full - ring::hash(&seed.to_le_bytes()) % (full / 2 + 1)
    }
}

impl State {
    /// Deals with messages whose attempt has failed.
    pub(super) async fn retry(&mut self, queue: QueueId, run: Run, delay: Option<Micros>, error: &str, rules: &[Rule]) {
        let now = self.meta.now;
        let rule = rules.iter().find(|rule| rule.queue == queue);
        match rule {
            Some(rule) if rule.is_spent(&run) && !rule.dead_letter_on_pop => self.dead_letter(rule, run, error).await,
            _ => {
                let delay = delay.or_else(|| Some(rule?.backoff(run.attempts, now ^ run.sequence))).unwrap_or(0);
                self.queues.change(queue).give_back(now + delay, run, now).await;
            }
        }
    }

    pub(super) async fn dead_letter(&mut self, rule: &Rule, run: Run, error: &str) {
        self.queues.change(rule.queue).counters.dead_lettered += u64::from(run.count);
        // A letter that dies again still belongs to the queue where it began.
        let queue = run.origin.as_ref().map_or(&rule.name, |origin| &origin.queue).clone();
        let origin = Origin { queue, attempts: run.attempts, error: error.to_owned(), died_at: self.meta.now };
        self.relocate(rule.queue, rule.dead_letter, Run { origin: Some(Box::new(origin)), ..run }).await;
    }

    /// Moves messages that were taken out of one queue to another.
    async fn relocate(&mut self, from: QueueId, to: QueueId, run: Run) {
        for run in self.queues.change(from).let_go(run, self.meta.now).await {
            self.admit_afresh(to, run).await;
        }
    }

    /// Starts messages at the tail of a queue. They keep their ids, their first delay and their hold on their bodies.
    pub(super) async fn admit_afresh(&mut self, to: QueueId, run: Run) {
        let now = self.meta.now;
        let run = self.meta.sequenced(Run {
            attempts: 0,
            priority: run.priority.max(PLAIN),
            ready_at: run.ready_at.max(now),
            suspect: false,
            abandoned: 0,
            ..run
        });
        self.queues.change(to).admit(run, now).await;
    }

    /// When a queue next needs a `FireTimers` entry.
    pub fn next_timer(&mut self, rule: &Rule) -> Option<Micros> {
        let queue = self.queues.inspect(rule.queue)?;
        // Any entry that changes the queue goes on with that.
        if queue.must_open() {
            return Some(0);
        }
        let oldest = if rule.retention > 0 { queue.oldest() } else { None };
        let expiry = oldest.map(|run| self.outages.end_of(run.ready_at, rule.retention));
        expiry.into_iter().chain(queue.next_due()).min()
    }

    pub(super) async fn fire_timers(&mut self, rules: &[Rule]) {
        let steps = (MAINTENANCE_STEPS_MAX / rules.len().max(1)).max(16);
        for rule in rules {
            for _ in 0..steps {
                if !(self.end_delay(rule.queue).await | self.end_retention(rule).await) {
                    break;
                }
            }
        }
    }

    async fn end_delay(&mut self, queue: QueueId) -> bool {
        let now = self.meta.now;
        let Some((due, mut run)) = self.queues.change(queue).take_due(now).await else { return false };
        // A first delay ends at the tail. A retry goes back to where it was.
        if due == run.ready_at {
            run = self.meta.sequenced(run);
        }
        self.queues.change(queue).place(now, run, now).await;
        true
    }

    async fn end_retention(&mut self, rule: &Rule) -> bool {
        let now = self.meta.now;
        let queue = self.queues.change(rule.queue);
        queue.load_fronts().await;
        let old =
            queue.oldest().filter(|run| rule.retention > 0 && self.outages.end_of(run.ready_at, rule.retention) <= now);
        let Some((priority, end)) = old.map(|run| (run.priority, run.end())) else { return false };
        let run = queue.take(priority, end, u32::MAX).await.expect("it is the oldest");
        queue.counters.expired += u64::from(run.count);
        if rule.dead_letter_expired || rule.dead_letter_spent && rule.is_spent(&run) {
            self.dead_letter(rule, run, "the queue's retention ran out").await;
        } else {
            queue.finish(&run, now).await;
            self.release_bodies(&run).await;
        }
        true
    }

    pub(super) async fn redrive(&mut self, op: &Return) {
        let mut successors = 0;
        for letter in &op.letters {
            let mut next = Some((letter.priority, letter.end));
            while let Some((priority, end)) = next {
                let queue = self.queues.change(op.queue);
                let Some(run) = queue.take(priority, end, u32::MAX).await else { break };
                // A key's next letter goes along at once, or a long group would take an entry for each.
                let same_origin = |successor: &&Run| {
                    successor.ready_at <= op.until
                        && successor.origin.as_ref().map(|origin| &origin.queue)
                            == run.origin.as_ref().map(|origin| &origin.queue)
                };
                let successor = match run.key {
                    Some(key) => queue.successor(key).await,
                    None => None,
                };
                next = successor
                    .filter(same_origin)
                    .filter(|_| successors < MAINTENANCE_STEPS_MAX)
                    .map(|successor| (successor.priority, successor.end()));
                successors += 1;

                self.relocate(op.queue, letter.origin, Run { origin: None, ..run }).await;
            }
        }
    }

    pub(super) async fn drop_queue(&mut self, queue: QueueId) {
        self.tables.erase(queue);
        self.history.forget(queue, Micros::MAX);
        self.drop_topic(queue).await;
        if self.queues.change(queue).counters.leased > 0 {
            self.release_leases(|_, lease| lease.queue == queue).await;
        }
        for _ in 0..MAINTENANCE_STEPS_MAX {
            match self.queues.change(queue).discard_one().await {
                Some(run) => self.release_bodies(&run).await,
                None => return self.queues.erase(queue),
            }
        }
    }
}
