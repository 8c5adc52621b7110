//! What operators do to messages: delete, release, reschedule, move and correct them.

use std::fmt::Write;

use fabriq_protocol::{
    page::MessageId,
    reply::{Pushed, Reply},
    search::{MessageState, Pick},
};

use super::{
    machine::State,
    op::{Amend, Amendment, Verdict},
    run::Run,
    sighting::{Sighting, Spot},
};
use crate::QueueId;

/// A line of the audit log names this many stretches of ids.
const AUDITED_RUNS_MAX: usize = 32;

impl State {
    /// Also returns a line for the audit log, if anything has changed.
    pub(super) fn amend(&mut self, index: u64, op: &Amend) -> (Reply, Option<String>) {
        if let Some(reply) = self.memory.answer_repeat(op.session, op.sequence) {
            return (reply, None);
        }
        let changed = self.amend_picks(op);
        let result = Pushed { entry: index, accepted: changed.iter().map(|run| run.count).sum(), ..Pushed::default() };
        self.memory.record(op.session, op.sequence, result.clone(), self.meta.now);
        let audit =
            (result.accepted > 0).then(|| format!("{} ({}): {}", op.summary, result.accepted, self.ids(&changed)));
        (result.into(), audit)
    }

    fn amend_picks(&mut self, op: &Amend) -> Vec<Run> {
        let mut changed = Vec::new();
        if self.queues.counters(op.queue).is_none_or(|counters| counters.messages() == 0) {
            return changed;
        }
        let in_flight = self.queues.change(op.queue).census().in_flight(op.queue, &self.leases);
        for &Pick { entry, offset, count, sequence: first } in &op.picks {
            let end = first.saturating_add(count.into());
            let mut sequence = first;
            while sequence < end && self.references.holds(entry) {
                let found = self.queues.change(op.queue).census().locate(entry, sequence, &in_flight);
                let Some(sighting) = found.and_then(|sighting| sighting.within(sequence..end)) else {
                    sequence += 1;
                    continue;
                };
                let is_picked = u64::from(sighting.run.offset) == u64::from(offset) + (sequence - first);
                sequence = sighting.run.end();
                if is_picked && self.amend_one(op, &sighting).is_some() {
                    changed.push(sighting.run);
                }
            }
        }
        changed
    }

    /// `None` if these messages stay as they are.
    fn amend_one(&mut self, op: &Amend, sighting: &Sighting) -> Option<()> {
        let now = self.meta.now;
        let is_leased = matches!(sighting.spot, Spot::Leased { .. });
        match &op.amendment {
            _ if is_leased && !op.includes_leased => return None,
            Amendment::Release => {
                for run in self.break_lease(sighting)? {
                    self.take_back(op.queue, run, &Verdict::Release, &[]);
                }
            }
            Amendment::Delete => self.remove(op.queue, sighting)?.iter().for_each(|run| self.release_bodies(run)),
            Amendment::Move { in_key_order: true, .. } if sighting.state() == MessageState::BehindKey => return None,
            &Amendment::Move { to, is_redrive, .. } => {
                for run in self.remove(op.queue, sighting)? {
                    self.admit_afresh(to, Run { origin: run.origin.filter(|_| !is_redrive), ..run });
                }
            }
            Amendment::Reschedule(_) | Amendment::Correct(_) if is_leased => return None,
            &Amendment::Reschedule(due) => {
                let due = due.max(now);
                // One that is ready at once joins the tail, as it would after a delay.
                let joins_tail = due == now
                    && matches!(sighting.spot, Spot::Delayed { .. } | Spot::InDelayedBatch { .. } | Spot::Ready);
                self.queues.change(op.queue).revise(sighting, now, |_, run| {
                    let run = Run { ready_at: due, ..run };
                    (due, if joins_tail { self.meta.sequenced(run) } else { run })
                })?;
            }
            Amendment::Correct(body) => {
                let correct = |due, run| (due, self.corrections.correct(run, body.clone()));
                self.queues.change(op.queue).revise(sighting, now, correct)?;
            }
        }
        Some(())
    }

    /// Takes messages out of their lease, whose holder is refused from then on. They still count as leased.
    fn break_lease(&mut self, sighting: &Sighting) -> Option<Vec<Run>> {
        let Spot::Leased { lease: number, position, .. } = sighting.spot else { return None };
        let mut lease = self.leases.take(number)?;
        let held = lease.isolate(&(position..position + sighting.run.count));
        let runs: Vec<Run> = lease.give_up(held, |_| true).into_iter().map(|part| part.run).collect();
        self.put_back(number, lease);
        Some(runs).filter(|runs| !runs.is_empty())
    }

    /// Takes messages out of their queue for good. They keep their hold on their bodies.
    fn remove(&mut self, queue: QueueId, sighting: &Sighting) -> Option<Vec<Run>> {
        let now = self.meta.now;
        if !matches!(sighting.spot, Spot::Leased { .. }) {
            return self.queues.change(queue).remove(sighting, now);
        }
        let runs = self.break_lease(sighting)?;
        let queue = self.queues.change(queue);
        queue.counters.leased -= runs.iter().map(|run| u64::from(run.count)).sum::<u64>();
        Some(runs.into_iter().flat_map(|run| queue.let_go(run, now)).collect())
    }

    fn ids(&self, runs: &[Run]) -> String {
        let mut text = String::new();
        for &Run { entry, offset, count, .. } in runs.iter().take(AUDITED_RUNS_MAX) {
            let _ = write!(text, "{} ", MessageId { shard: self.id, entry, offset });
            if count > 1 {
                let _ = write!(text, "to {} ", MessageId { shard: self.id, entry, offset: offset + count - 1 });
            }
        }
        if runs.len() > AUDITED_RUNS_MAX { text + "and more" } else { text.trim_end().to_owned() }
    }
}
