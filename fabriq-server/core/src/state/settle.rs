//! How leases end: settling, cancelling and expiry.

use std::{collections::BTreeSet, ops::Range};

use fabriq_protocol::{
    Micros, SECOND,
    batch::Batch,
    fault::{Code, Fault},
    reply::{Refusal, Settled},
    request::QueuePosition,
};

use super::{
    enqueue::Incoming,
    leases::{Lease, Part},
    machine::State,
    memory::{QUICK_LEASE, Receipt},
    op::{Expire, Finish, Parcel, Revoke, Rule, Step, Verdict},
    run::Run,
};
use crate::{
    QueueId,
    planted::{self, Bug},
};

/// A consumer that crashes on a message may do so before it confirms the delivery, so this excuse wears out.
const ABANDONED_FREE_MAX: u8 = 3;
/// Keeps a worker from spinning on an input whose output is refused.
const REFUSED_PAUSE: Micros = SECOND;
/// A message that is leased again is held this long, for the settlement that follows.
const LEASED_AGAIN_FOR: Micros = 5 * SECOND;
/// Bounds a reply. Only settlements that overlap each other come near it.
const REFUSALS_MAX: usize = 100_000;

impl State {
    pub(super) fn put_back(&mut self, number: u64, lease: Lease) {
        if let Some(ended) = self.leases.put(number, lease)
            && (!ended.returned.is_empty() || self.meta.now - ended.granted_at > QUICK_LEASE)
        {
            self.memory.keep_receipt(number, Receipt { returned: ended.returned }, self.meta.now);
        }
    }

    pub(super) async fn settle(&mut self, entry: u64, op: Finish, batch: &Batch) -> Settled {
        let mut refusals = Vec::new();
        let mut outputs = Vec::new();
        let by_lease: Vec<&[Step]> = op.steps.chunk_by(|one, next| one.lease == next.lease).collect();
        for steps in by_lease {
            let number = steps[0].lease;
            let lease = match self.leases.take(number) {
                Some(lease) => Some(lease),
                None => self.reopen(steps).await,
            };
            let Some(mut lease) = lease else {
                self.answer_from_receipt(steps, &mut refusals).await;
                continue;
            };
            for step in steps {
                let intact = refuse_returned(step, &lease.returned, &mut refusals);
                self.settle_step(&mut lease, step, intact, &op.rules, &mut outputs, &mut refusals).await;
            }
            self.put_back(number, lease);
        }
        let mut incoming = Incoming::new(entry, batch);
        self.emit(&mut incoming, outputs).await;
        self.references.add(entry, incoming.referenced);
        Settled { refusals, cut: None }
    }

    /// The positions that went back from a lease that has ended, unless that is forgotten.
    async fn returned_from(&mut self, number: u64) -> Option<Vec<(u32, u32)>> {
        let is_recent = number > self.meta.forgotten_lease && number <= self.meta.last_lease;
        self.memory.receipts.get([number]).await.map(|receipt| receipt.returned.clone()).or(is_recent.then(Vec::new))
    }

    /// A lease that has ended, for steps that may take a message back into it.
    async fn reopen(&mut self, steps: &[Step]) -> Option<Lease> {
        let number = Some(steps[0].lease).filter(|number| *number <= self.meta.last_lease)?;
        let (queue, ..) = steps.iter().find_map(|step| step.verdict.leased_again())?;
        let returned = self.returned_from(number).await.unwrap_or_else(|| vec![(0, u32::MAX)]);
        (!returned.is_empty()).then(|| Lease { queue, returned, ..Lease::default() })
    }

    async fn lease_again(
        &mut self,
        lease: &mut Lease,
        position: u32,
        queue_position: QueuePosition,
        due: Option<Micros>,
    ) -> Option<()> {
        let at = lease.returned.iter().position(|&(start, end)| (start..end).contains(&position))?;
        self.queues.counters(lease.queue).filter(|counters| counters.messages() > 0)?;
        let queue = self.queues.change(lease.queue);
        let backing_off = match due {
            Some(due) => queue.take_backing_off(queue_position, due).await,
            None => None,
        };
        let run = match backing_off {
            Some(run) => run,
            None => queue.take_at(queue_position).await?,
        };
        queue.counters.leased += 1;
        let (start, end) = lease.returned.swap_remove(at);
        lease.returned.extend([(start, position), (position + 1, end)].into_iter().filter(|(start, end)| start < end));
        let part = Part { position, deadline: self.meta.now + LEASED_AGAIN_FOR, unstarted: false, run };
        lease.parts.insert(lease.parts.partition_point(|part| part.position < position), part);
        Some(())
    }

    async fn answer_from_receipt(&mut self, steps: &[Step], refusals: &mut Vec<Refusal>) {
        let Some(returned) = self.returned_from(steps[0].lease).await else {
            let fault = Fault::new(Code::FORGOTTEN, "the lease ended more than ten minutes ago");
            return refusals.extend(steps.iter().map(|step| step.refusal(step.positions(), fault.clone())));
        };
        for step in steps {
            if refuse_returned(step, &returned, refusals) && matches!(step.verdict, Verdict::Hide(_)) {
                refusals.push(step.finished());
            }
        }
    }

    async fn settle_step(
        &mut self,
        lease: &mut Lease,
        step: &Step,
        intact: bool,
        rules: &[Rule],
        outputs: &mut Vec<Parcel>,
        refusals: &mut Vec<Refusal>,
    ) {
        let now = self.meta.now;
        let held = lease.isolate(&step.positions());
        match &step.verdict {
            Verdict::Hide(_) if held.is_empty() => refusals.extend(intact.then(|| step.finished())),
            Verdict::LeaseAgain(..) | Verdict::LeaseAgainDelayed { .. } => {
                if let Some((_, queue_position, due)) =
                    step.verdict.leased_again().filter(|(queue, ..)| *queue == lease.queue)
                {
                    Box::pin(self.lease_again(lease, step.first, queue_position, due)).await;
                }
            }
            Verdict::Renew(duration) | Verdict::Hide(duration @ 1..) => {
                lease.parts[held].iter_mut().for_each(|part| part.deadline = now + duration)
            }
            Verdict::Start => lease.parts[held].iter_mut().for_each(|part| part.unstarted = false),
            Verdict::Advance(to, parcels) => {
                let parts = &mut lease.parts[held];
                if intact && !parts.is_empty() && parts.iter().all(|part| part.run.progress < *to) {
                    parts.iter_mut().for_each(|part| part.run.progress = *to);
                    outputs.extend_from_slice(parcels);
                }
            }
            // A holder that has cancelled is alive, and has kept just what it got.
            Verdict::Abandon if self.memory.is_barred(lease.holder).await => {}
            // Outputs stand for all of their inputs, so either all are finished or none is.
            Verdict::Ack(parcels) if held.is_empty() || !(intact || parcels.is_empty()) => {}
            Verdict::Ack(parcels) => {
                for part in lease.parts.drain(held) {
                    self.ack(lease.queue, &part.run).await;
                }
                outputs.extend_from_slice(parcels);
            }
            Verdict::AckEach(parcel) => {
                for part in lease.parts.drain(held) {
                    self.ack(lease.queue, &part.run).await;
                    let first = parcel.first + part.position - step.first;
                    let count = part.run.count;
                    match outputs.last_mut() {
                        Some(last) if last.first + last.count == first && last.targets == parcel.targets => {
                            last.count += count
                        }
                        _ => outputs.push(Parcel { first, count, targets: parcel.targets.clone() }),
                    }
                }
            }
            verdict => {
                if let Verdict::Refuse(fault) = verdict
                    && !held.is_empty()
                {
                    refusals.push(step.refusal(step.positions(), fault.clone()));
                }
                for part in lease.give_up(held, |_| true) {
                    Box::pin(self.take_back(lease.queue, part.run, verdict, rules)).await;
                }
            }
        }
    }

    async fn ack(&mut self, queue: QueueId, run: &Run) {
        let queue = self.queues.change(queue);
        queue.counters.leased -= u64::from(run.count);
        queue.counters.acked += u64::from(run.count);
        queue.finish(run, self.meta.now).await;
        self.release_bodies(run).await;
    }

    /// Returns leased messages to their queue, or dead-letters them.
    pub(super) async fn take_back(&mut self, queue: QueueId, mut run: Run, verdict: &Verdict, rules: &[Rule]) {
        self.queues.change(queue).counters.leased -= u64::from(run.count);
        let pause = match verdict {
            Verdict::Nack { delay, error } => {
                return self.retry(queue, Run { suspect: false, ..run }, *delay, error, rules).await;
            }
            Verdict::Hide(_) => {
                return self
                    .retry(queue, Run { suspect: false, ..run }, Some(0), "its consumer gave it up", rules)
                    .await;
            }
            Verdict::Abandon if run.abandoned >= ABANDONED_FREE_MAX => {
                return self
                    .retry(queue, Run { suspect: true, ..run }, None, "its consumers keep vanishing", rules)
                    .await;
            }
            Verdict::Refuse(_) => REFUSED_PAUSE,
            _ => 0,
        };
        run.abandoned += u8::from(*verdict == Verdict::Abandon);
        run.attempts -= 1;
        let now = self.meta.now;
        self.queues.change(queue).give_back(now + pause, run, now).await;
    }

    pub(super) async fn revoke(&mut self, op: &Revoke) {
        self.memory.bar(op.holder, self.meta.now);
        let keep: BTreeSet<u64> = op.keep.iter().copied().collect();
        self.release_leases(|number, lease| lease.holder == op.holder && !keep.contains(&number)).await;
    }

    pub(super) async fn release_leases(&mut self, wanted: impl Fn(u64, &Lease) -> bool) {
        for number in self.leases.matching(wanted) {
            let mut lease = self.leases.take(number).expect("it just matched");
            for part in lease.give_up(0..lease.parts.len(), |_| true) {
                self.take_back(lease.queue, part.run, &Verdict::Release, &[]).await;
            }
            self.put_back(number, lease);
        }
    }

    pub(super) async fn expire(&mut self, op: &Expire) {
        let now = self.meta.now;
        for &number in &op.leases {
            let Some(mut lease) = self.leases.take(number) else { continue };
            for part in lease.give_up(0..lease.parts.len(), |part| part.deadline <= now) {
                if part.unstarted {
                    self.take_back(lease.queue, part.run, &Verdict::Release, &[]).await;
                } else {
                    self.queues.change(lease.queue).counters.leased -= u64::from(part.run.count);
                    self.retry(lease.queue, Run { suspect: true, ..part.run }, None, "the lease expired", &op.rules)
                        .await;
                }
            }
            self.put_back(number, lease);
        }
    }
}

impl Step {
    fn positions(&self) -> Range<u32> {
        self.first..self.first.saturating_add(self.count)
    }

    fn finished(&self) -> Refusal {
        self.refusal(self.positions(), Fault::new(Code::NOT_FOUND, "the message is finished"))
    }

    fn refusal(&self, positions: Range<u32>, fault: Fault) -> Refusal {
        Refusal { lease: self.lease, first: positions.start, count: positions.len() as u32, fault }
    }
}

/// Refuses the positions of a step that have gone back to the queue, and returns whether none has.
fn refuse_returned(step: &Step, returned: &[(u32, u32)], refusals: &mut Vec<Refusal>) -> bool {
    // Giving back what is already back is a success, and is what a retry looks like.
    if matches!(step.verdict, Verdict::Nack { .. } | Verdict::Release | Verdict::Abandon)
        || step.verdict.leased_again().is_some()
        || planted::is(Bug::AcceptStaleAck)
    {
        return true;
    }
    let positions = step.positions();
    let before = refusals.len();
    if before > REFUSALS_MAX && !returned.is_empty() {
        refusals.push(
            step.refusal(positions, Fault::new(Code::FORGOTTEN, "too much of one request was refused to list it all")),
        );
        return false;
    }
    for &(start, end) in returned {
        let lost = start.max(positions.start)..end.min(positions.end);
        if !lost.is_empty() {
            let fault = match &step.verdict {
                Verdict::Refuse(fault) => fault.clone(),
                _ => Fault::new(Code::LEASE_LOST, "the lease has ended, so the message may be with another consumer"),
            };
            refusals.push(step.refusal(lost, fault));
        }
    }
    refusals.len() == before
}
