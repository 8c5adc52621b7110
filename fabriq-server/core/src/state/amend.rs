//! What operators do to messages: delete, release, reschedule, move and correct them.

use std::{collections::BTreeMap, fmt::Write, ops::Range};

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
    pub(super) async fn amend(&mut self, index: u64, op: &Amend) -> (Reply, Option<String>) {
        if let Some(reply) = self.memory.answer_repeat(op.session, op.sequence).await {
            return (reply, None);
        }
        let changed = self.amend_picks(op).await;
        let result = Pushed { entry: index, accepted: changed.iter().map(|run| run.count).sum(), ..Pushed::default() };
        self.memory.record(op.session, op.sequence, result.clone(), self.meta.now).await;
        let audit =
            (result.accepted > 0).then(|| format!("{} ({}): {}", op.summary, result.accepted, self.ids(&changed)));
        (result.into(), audit)
    }

    async fn amend_picks(&mut self, op: &Amend) -> Vec<Run> {
        let mut changed = Vec::new();
        if self.queues.counters(op.queue).is_none_or(|counters| counters.messages() == 0) {
            return changed;
        }
        let in_flight = self.queues.change(op.queue).census().in_flight(op.queue, &self.leases).await;
        let by_entry: Vec<&[Pick]> = op.picks.chunk_by(|one, next| one.entry == next.entry).collect();
        for picks in by_entry {
            let entry = picks[0].entry;
            let present = self.queues.change(op.queue).census().of_entries(entry..=entry, &in_flight).await;
            let mut picked = Vec::new();
            for pick in picks {
                let offsets = pick.offset..pick.offset.saturating_add(pick.count);
                let is_sole = pick.copy == 0 && self.references.are_sole_copies(entry, offsets).await;
                picked.extend(places(pick, is_sole, &present));
            }
            for mut sequences in picked {
                while !sequences.is_empty() {
                    let found = self.queues.change(op.queue).census().locate(entry, sequences.start, &in_flight).await;
                    let Some(sighting) = found.and_then(|sighting| sighting.within(sequences.clone())) else { break };
                    sequences.start = sighting.run.end();
                    if self.amend_one(op, &sighting).await.is_some() {
                        changed.push(sighting.run);
                    }
                }
            }
        }
        changed
    }

    /// `None` if these messages stay as they are.
    async fn amend_one(&mut self, op: &Amend, sighting: &Sighting) -> Option<()> {
        let now = self.meta.now;
        let is_leased = matches!(sighting.spot, Spot::Leased { .. });
        match &op.amendment {
            _ if is_leased && !op.includes_leased => return None,
            Amendment::Release => {
                for run in self.break_lease(sighting)? {
                    self.take_back(op.queue, run, &Verdict::Release, &[]).await;
                }
            }
            Amendment::Delete => {
                for run in self.remove(op.queue, sighting).await? {
                    self.release_bodies(&run).await;
                }
            }
            Amendment::Move { in_key_order: true, .. } if sighting.state() == MessageState::BehindKey => return None,
            &Amendment::Move { to, is_redrive, .. } => {
                for run in self.remove(op.queue, sighting).await? {
                    self.admit_afresh(to, Run { origin: run.origin.filter(|_| !is_redrive), ..run }).await;
                }
            }
            Amendment::Reschedule(_) | Amendment::Correct(_) if is_leased => return None,
            &Amendment::Reschedule(due) => {
                let due = due.max(now);
                // One that is ready at once joins the tail, as it would after a delay.
                let joins_tail = due == now
                    && matches!(sighting.spot, Spot::Delayed { .. } | Spot::InDelayedBatch { .. } | Spot::Ready);
                self.queues
                    .change(op.queue)
                    .revise(sighting, now, |_, run| {
                        let run = Run { ready_at: due, ..run };
                        (due, if joins_tail { self.meta.sequenced(run) } else { run })
                    })
                    .await?;
            }
            Amendment::Correct(body) => {
                let copy = self.references.number_copy(&sighting.run).await;
                self.corrections.correct(&Run { copy, ..sighting.run.clone() }, body.clone());
                let correct = |due, run| (due, Run { copy, is_corrected: true, ..run });
                self.queues.change(op.queue).revise(sighting, now, correct).await?;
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
    async fn remove(&mut self, queue: QueueId, sighting: &Sighting) -> Option<Vec<Run>> {
        let now = self.meta.now;
        if !matches!(sighting.spot, Spot::Leased { .. }) {
            return self.queues.change(queue).remove(sighting, now).await;
        }
        let runs = self.break_lease(sighting)?;
        let queue = self.queues.change(queue);
        queue.counters.leased -= runs.iter().map(|run| u64::from(run.count)).sum::<u64>();
        let mut removed = Vec::new();
        for run in runs {
            removed.extend(queue.let_go(run, now).await);
        }
        Some(removed)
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

/// Where a pick's messages are in the shard's order, among those of its entry, which are in the order of their ids.
///
/// One may have gone to the queue's tail since it was picked, as it does when its delay ends. There it is known by its
/// copy's number, or if it was picked without one, by being the only copy.
fn places(pick: &Pick, is_sole: bool, present: &[Sighting]) -> Vec<Range<u64>> {
    let offsets = pick.offset..pick.offset.saturating_add(pick.count);
    let first = present.partition_point(|seen| seen.run.offset + seen.run.count <= offsets.start);
    let mut places = BTreeMap::new();
    for Sighting { run, .. } in present[first..].iter().take_while(|seen| seen.run.offset < offsets.end) {
        for offset in run.offset.max(offsets.start)..offsets.end.min(run.offset + run.count) {
            let place = run.sequence + u64::from(offset - run.offset);
            let picked = pick.sequence.saturating_add((offset - pick.offset).into());
            if place == picked || place > picked && (is_sole || pick.copy > 0 && run.copy == pick.copy) {
                places.entry(offset).or_insert(place);
            }
        }
    }
    let places: Vec<u64> = places.into_values().collect();
    places.chunk_by(|one, next| one + 1 == *next).map(|same| same[0]..same[0] + same.len() as u64).collect()
}
