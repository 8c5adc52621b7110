//! The entries that a leader proposes by itself: timers, fences and clearing out.

use std::collections::{BTreeMap, BTreeSet};

use fabriq_protocol::{CATALOG, GroupId, Micros, SECOND, fault::Fault, reply::Done};

use super::{Node, lead::Asker};
use crate::{
    QueueId,
    shard::op::{DropQueue, Expire, Forget, Mark, Mature, Op, Rule},
};

const LEASES_PER_ENTRY: usize = 256;
const FENCE_TICKS: u64 = 20;
const QUEUES_PER_ENTRY: usize = 64;
/// Forgetting is in no hurry, and is cheaper in bulk.
const FORGET_SLACK: Micros = 5 * SECOND;

/// A leader's timers for its queues, and its housekeeping.
#[derive(Default)]
pub(super) struct Agenda {
    due: BTreeMap<QueueId, Micros>,
    by_time: BTreeSet<(Micros, QueueId)>,
    /// The catalog version that the timers were set by, and the `drop_version` that `dropped` was found by.
    catalog_version: u64,
    drop_version: u64,
    dropped: BTreeSet<QueueId>,
    /// The newest catalog version that has been proposed for its own sake.
    marked: u64,
    pub in_flight: usize,
    /// A round of chores has ended, and may have left more.
    again: bool,
}

impl Agenda {
    pub fn chore_done(&mut self) {
        self.in_flight -= 1;
        self.again = self.in_flight == 0;
    }

    fn set(&mut self, queue: QueueId, due: Option<Micros>) {
        if let Some(old) = self.due.remove(&queue) {
            self.by_time.remove(&(old, queue));
        }
        if let Some(due) = due {
            self.due.insert(queue, due);
            self.by_time.insert((due, queue));
        }
    }
}

impl Node {
    pub(super) fn tick_chores(&mut self) {
        for group in self.served_shards().collect::<Vec<_>>() {
            self.do_chores(group);
            self.tick_forwards(group);
            // A fence for a version that never comes must not stay for ever. A caller that is still there asks again.
            if self.ticks.is_multiple_of(FENCE_TICKS) {
                for (_, caller) in std::mem::take(&mut self.lead(group).fences) {
                    self.answer(caller, Fault::elsewhere(format!("shard {group} has not heard of the change yet")));
                }
            }
        }
    }

    pub(super) fn served_shards(&self) -> impl Iterator<Item = GroupId> {
        let leads = self.leads.range(..CATALOG);
        leads.filter(|&(&group, lead)| lead.serving && lead.is_current(&self.replicas[&group])).map(|(&group, _)| group)
    }

    /// Goes on with what waited for entries of the group to be applied.
    pub(super) fn after_apply(&mut self, group: GroupId) {
        if group == CATALOG || !self.serves(group) {
            return;
        }
        let applied = self.replicas[&group].applied().index;
        self.lead(group).drafts.forget_through(applied);
        self.pass_fences(group);
        self.send_forwards(group);
        if std::mem::take(&mut self.lead(group).agenda.again) {
            self.do_chores(group);
        }
    }

    pub(super) fn pass_fences(&mut self, group: GroupId) {
        let reached = self.shards[&group].meta.catalog_version;
        let passed: Vec<_> = self.lead(group).fences.extract_if(.., |(version, _)| *version <= reached).collect();
        passed.into_iter().for_each(|(_, caller)| self.answer(caller, Done));
        if let Some(next) = self.lead(group).fences.iter().map(|(version, _)| *version).min() {
            self.mark(group, next);
        }
    }

    /// Gets this catalog version into the shard's log, if this node has it and it is not on its way already.
    pub(super) fn mark(&mut self, group: GroupId, version: u64) {
        let known = self.catalog.roster.version;
        let agenda = &mut self.lead(group).agenda;
        if agenda.marked < version && version <= known {
            agenda.marked = known;
            self.propose(group, &Mark, Asker::Nobody, Vec::new());
        }
    }

    fn do_chores(&mut self, group: GroupId) {
        if self.lead(group).agenda.in_flight > 0 {
            return;
        }
        let now = self.shard_time(group);
        let forget = self.shards.get_mut(&group).and_then(|shard| shard.memory.next_due());
        let forget = forget.filter(|due| due + FORGET_SLACK <= now).map(|_| Op::from(Forget));
        for op in
            [self.expiry(group, now), self.maturity(group, now), self.dropping(group), forget].into_iter().flatten()
        {
            self.propose(group, &op, Asker::Chore, Vec::new());
        }
        self.table_chores(group, now);
    }

    /// The settings that entries about a queue's failures carry, unless the queue is gone.
    pub(super) fn rule(&self, queue: QueueId) -> Option<Rule> {
        let info = self.catalog.queues.get(&queue)?;
        let settings = &info.settings;
        let named = Some(&settings.dead_letter).filter(|name| !name.is_empty());
        let dead_letter = named.and_then(|name| self.catalog.plain_queue(name).ok()).map_or(0, |(id, _)| id);
        // While its dead-letter queue is deleted, a queue gives up on no message, and lets none expire.
        let holds_letters = named.is_some() && dead_letter == 0;
        Some(Rule {
            queue,
            name: info.name.clone(),
            max_attempts: if holds_letters { 0 } else { settings.max_attempts },
            dead_letter,
            backoff_min: settings.backoff_min,
            backoff_max: settings.backoff_max,
            retention: if holds_letters { 0 } else { settings.retention },
            dead_letter_expired: settings.dead_letter_expired,
            dead_letter_on_pop: settings.dead_letter_on_pop,
            retry_at_once: settings.retry_at_once,
            dead_letter_spent: true,
        })
    }

    pub(super) fn rules_for(&self, group: GroupId, leases: impl Iterator<Item = u64>) -> Vec<Rule> {
        let queues: BTreeSet<QueueId> = leases.filter_map(|lease| self.shards[&group].leases.queue_of(lease)).collect();
        queues.into_iter().filter_map(|queue| self.rule(queue)).collect()
    }

    fn expiry(&self, group: GroupId, now: Micros) -> Option<Op> {
        let leases: Vec<u64> = self.shards[&group].leases.overdue(now).take(LEASES_PER_ENTRY).collect();
        (!leases.is_empty() && self.now() >= self.leads[&group].expires_from)
            .then(|| Expire { rules: self.rules_for(group, leases.iter().copied()), leases }.into())
    }

    fn maturity(&mut self, group: GroupId, now: Micros) -> Option<Op> {
        let (lead, shard) = (self.leads.get_mut(&group)?, self.shards.get(&group)?);
        let version = self.catalog.roster.version;
        if std::mem::replace(&mut lead.agenda.catalog_version, version) != version {
            lead.unscheduled.extend(shard.queues.holding());
        }
        for queue in std::mem::take(&mut lead.unscheduled) {
            let due = self.rule(queue).and_then(|rule| self.shards.get_mut(&group)?.next_maturity(&rule));
            self.lead(group).agenda.set(queue, due);
        }
        let due = self.leads[&group].agenda.by_time.range(..=(now, QueueId::MAX)).take(QUEUES_PER_ENTRY);
        let rules: Vec<Rule> = due.filter_map(|&(_, queue)| self.rule(queue)).collect();
        (!rules.is_empty()).then(|| Mature { rules }.into())
    }

    fn dropping(&mut self, group: GroupId) -> Option<Op> {
        let (shard, drop_version) = (&self.shards[&group], self.catalog.roster.drop_version);
        let agenda = &mut self.leads.get_mut(&group)?.agenda;
        if agenda.drop_version < drop_version {
            // Only once the shard has applied an entry from after the drop can no earlier one bring the queue back.
            if shard.meta.catalog_version < drop_version {
                self.mark(group, drop_version);
                return None;
            }
            agenda.drop_version = drop_version;
            agenda.dropped.extend(
                shard.queues.known().chain(shard.tables.known()).filter(|&queue| self.catalog.is_dropped(queue)),
            );
        }
        while let Some(&queue) = agenda.dropped.first() {
            if shard.queues.tally(queue).is_some_and(|tally| tally.pushed > 0) || shard.tables.share(queue).is_some() {
                return Some(DropQueue { queue }.into());
            }
            agenda.dropped.remove(&queue);
        }
        None
    }
}
