//! Leases: settling, cancelling and expiry.

use std::{collections::BTreeSet, ops::Range};

use fabriq_protocol::{
    Micros, SECOND, archived,
    batch::Batch,
    fault::{Code, Fault},
    records,
    reply::{Refusal, Settled},
    request::Seat,
};

use super::{
    Run, Shard,
    intake::Intake,
    memory::{QUICK_LEASE, Receipt},
    op::{Expire, Finish, Parcel, Revoke, Rule, Step, Verdict},
};
use crate::{
    QueueId,
    planted::{self, Bug},
    store::{Space, Table, keys::TableId},
};

/// A consumer that crashes on a message may do so before it confirms the delivery, so this excuse wears out.
const ABANDONED_FREE_MAX: u8 = 3;
/// Keeps a worker from spinning on an input whose output is refused.
const REFUSED_PAUSE: Micros = SECOND;
/// A reclaimed message is held this long, for the settlement that follows.
const RECLAIMED_FOR: Micros = 5 * SECOND;
/// Bounds a reply. Only settlements that overlap each other come near it.
const REFUSALS_MAX: usize = 100_000;

records! { 142 => Lease }

archived! {
    #[derive(Default)]
    pub struct Lease {
        pub queue: QueueId,
        pub holder: u64,
        pub tag: u64,
        pub granted_at: Micros,
        /// What is still held, by position.
        pub parts: Vec<Part>,
        /// The ranges of positions that went back. What is neither held nor here was acked.
        pub returned: Vec<(u32, u32)>,
    }

    pub struct Part {
        pub position: u32,
        pub deadline: Micros,
        /// A last attempt that waits in a consumer's buffer. If it expires there, it does not count.
        pub unstarted: bool,
        pub run: Run,
    }
}

impl Lease {
    fn deadline(&self) -> Option<Micros> {
        self.parts.iter().map(|part| part.deadline).min()
    }

    /// Splits parts at the ends of `positions`, and returns the indices of those inside.
    fn isolate(&mut self, positions: &Range<u32>) -> Range<usize> {
        let mut cut = |position: u32| {
            let at = self.parts.partition_point(|part| part.position + part.run.count <= position);
            match self.parts.get_mut(at) {
                Some(part) if part.position < position => {
                    let run = part.run.split_front(position - part.position);
                    let front = Part { run, ..*part };
                    part.position = position;
                    self.parts.insert(at, front);
                    at + 1
                }
                _ => at,
            }
        };
        cut(positions.start)..cut(positions.end)
    }

    /// Takes out parts that go back to the queue.
    fn give_up(&mut self, parts: Range<usize>, which: impl Fn(&Part) -> bool) -> Vec<Part> {
        let parts: Vec<Part> = self.parts.extract_if(parts, |part| which(part)).collect();
        for part in &parts {
            match self.returned.last_mut() {
                Some((_, end)) if *end == part.position => *end += part.run.count,
                _ => self.returned.push((part.position, part.position + part.run.count)),
            }
        }
        parts
    }
}

/// The open leases, which are all in memory.
pub(crate) struct Leases {
    table: Table<1, Lease>,
    deadlines: BTreeSet<(Micros, u64)>,
    tags: BTreeSet<(u64, u64)>,
}

impl Leases {
    pub fn open(space: &Space) -> Self {
        let table: Table<1, Lease> = space.resident_table(TableId::Leases);
        let deadlines = table.resident().iter().filter_map(|(&[number], lease)| Some((lease.deadline()?, number)));
        let tags = table.resident().iter().map(|(&[number], lease)| (lease.tag, number)).filter(|(tag, _)| *tag != 0);
        Self { deadlines: deadlines.collect(), tags: tags.collect(), table }
    }

    pub fn tagged(&self, tag: u64) -> impl Iterator<Item = (u64, &Lease)> {
        self.tags.range((tag, 0)..=(tag, u64::MAX)).map(|&(_, number)| (number, &self.table.resident()[&[number]]))
    }

    pub fn count(&self) -> usize {
        self.deadlines.len()
    }

    pub fn queue_of(&self, number: u64) -> Option<QueueId> {
        self.table.resident().get(&[number]).map(|lease| lease.queue)
    }

    /// How many messages a lease still holds.
    pub fn held(&self, number: u64) -> u32 {
        self.table.resident().get(&[number]).into_iter().flat_map(|lease| &lease.parts).map(|part| part.run.count).sum()
    }

    pub fn overdue(&self, now: Micros) -> impl Iterator<Item = u64> {
        self.deadlines.range(..=(now, u64::MAX)).map(|&(_, number)| number)
    }

    /// The places in the shard's order of a queue's leased messages.
    pub fn sequences(&self, queue: QueueId) -> impl Iterator<Item = u64> {
        let leases = self.table.resident().values().filter(move |lease| lease.queue == queue);
        leases.flat_map(|lease| &lease.parts).map(|part| part.run.sequence)
    }

    fn matching(&self, wanted: impl Fn(u64, &Lease) -> bool) -> Vec<u64> {
        let leases = self.table.resident().iter();
        leases.filter(|&(&[number], lease)| wanted(number, lease)).map(|(&[number], _)| number).collect()
    }

    /// Takes a lease out to change it. [`Shard::put_back`] must follow.
    fn take(&mut self, number: u64) -> Option<Lease> {
        let lease = self.table.remove([number])?;
        self.tags.remove(&(lease.tag, number));
        self.deadlines.remove(&(lease.deadline()?, number));
        Some(lease)
    }

    pub fn checkpoint(&mut self) {
        self.table.checkpoint();
    }
}

impl Shard {
    pub(super) fn put_back(&mut self, number: u64, lease: Lease) {
        if let Some(deadline) = lease.deadline() {
            self.leases.deadlines.insert((deadline, number));
            self.leases.tags.extend((lease.tag != 0).then_some((lease.tag, number)));
            self.leases.table.insert([number], lease);
        } else if !lease.returned.is_empty() || self.meta.now - lease.granted_at > QUICK_LEASE {
            self.memory.keep_receipt(number, Receipt { returned: lease.returned }, self.meta.now);
        }
    }

    pub(super) fn settle(&mut self, entry: u64, op: Finish, batch: &Batch) -> Settled {
        let (mut refusals, mut outputs) = (Vec::new(), Vec::new());
        for steps in op.steps.chunk_by(|one, next| one.lease == next.lease) {
            let number = steps[0].lease;
            let Some(mut lease) = self.leases.take(number).or_else(|| self.reopen(steps)) else {
                self.answer_from_receipt(steps, &mut refusals);
                continue;
            };
            for step in steps {
                let intact = refuse_returned(step, &lease.returned, &mut refusals);
                self.settle_step(&mut lease, step, intact, &op.rules, &mut outputs, &mut refusals);
            }
            self.put_back(number, lease);
        }
        let mut intake = Intake::new(entry, batch);
        self.emit(&mut intake, outputs);
        self.references.add(entry, intake.referenced);
        Settled { refusals }
    }

    /// The positions that went back from a lease that has ended, unless that is forgotten.
    fn returned_from(&mut self, number: u64) -> Option<Vec<(u32, u32)>> {
        let is_recent = number > self.meta.forgotten_lease && number <= self.meta.last_lease;
        self.memory.receipts.get([number]).map(|receipt| receipt.returned.clone()).or(is_recent.then(Vec::new))
    }

    /// A lease that has ended, for steps that may take a message back into it.
    fn reopen(&mut self, steps: &[Step]) -> Option<Lease> {
        let number = Some(steps[0].lease).filter(|number| *number <= self.meta.last_lease)?;
        let (queue, ..) = steps.iter().find_map(|step| step.verdict.reclaimed())?;
        let returned = self.returned_from(number).unwrap_or_else(|| vec![(0, u32::MAX)]);
        (!returned.is_empty()).then(|| Lease { queue, returned, ..Lease::default() })
    }

    fn reclaim(&mut self, lease: &mut Lease, position: u32, seat: Seat, due: Option<Micros>) -> Option<()> {
        let at = lease.returned.iter().position(|&(start, end)| (start..end).contains(&position))?;
        self.queues.inspect(lease.queue)?;
        let queue = self.queues.change(lease.queue);
        let run = due.and_then(|due| queue.take_backing_off(seat, due)).or_else(|| queue.take_seated(seat))?;
        queue.tally.leased += 1;
        let (start, end) = lease.returned.swap_remove(at);
        lease.returned.extend([(start, position), (position + 1, end)].into_iter().filter(|(start, end)| start < end));
        let part = Part { position, deadline: self.meta.now + RECLAIMED_FOR, unstarted: false, run };
        lease.parts.insert(lease.parts.partition_point(|part| part.position < position), part);
        Some(())
    }

    fn answer_from_receipt(&mut self, steps: &[Step], refusals: &mut Vec<Refusal>) {
        let Some(returned) = self.returned_from(steps[0].lease) else {
            let fault = Fault::new(Code::FORGOTTEN, "the lease ended more than ten minutes ago");
            return refusals.extend(steps.iter().map(|step| step.refusal(step.positions(), fault.clone())));
        };
        for step in steps {
            if refuse_returned(step, &returned, refusals) && matches!(step.verdict, Verdict::Hide(_)) {
                refusals.push(step.finished());
            }
        }
    }

    fn settle_step(
        &mut self,
        lease: &mut Lease,
        step: &Step,
        intact: bool,
        rules: &[Rule],
        outputs: &mut Vec<Parcel>,
        refusals: &mut Vec<Refusal>,
    ) {
        let (now, held) = (self.meta.now, lease.isolate(&step.positions()));
        match &step.verdict {
            Verdict::Hide(_) if held.is_empty() => refusals.extend(intact.then(|| step.finished())),
            Verdict::Reclaim(..) | Verdict::ReclaimDelayed { .. } => {
                if let Some((_, seat, due)) = step.verdict.reclaimed().filter(|(queue, ..)| *queue == lease.queue) {
                    self.reclaim(lease, step.first, seat, due);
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
            Verdict::Abandon if self.memory.is_barred(lease.holder) => {}
            // Outputs stand for all of their inputs, so either all are finished or none is.
            Verdict::Ack(parcels) if held.is_empty() || !(intact || parcels.is_empty()) => {}
            Verdict::Ack(parcels) => {
                lease.parts.drain(held).for_each(|part| self.ack(lease.queue, &part.run));
                outputs.extend_from_slice(parcels);
            }
            Verdict::AckEach(parcel) => {
                for part in lease.parts.drain(held) {
                    self.ack(lease.queue, &part.run);
                    let (first, count) = (parcel.first + part.position - step.first, part.run.count);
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
                    self.take_back(lease.queue, part.run, verdict, rules);
                }
            }
        }
    }

    fn ack(&mut self, queue: QueueId, run: &Run) {
        let queue = self.queues.change(queue);
        queue.tally.leased -= u64::from(run.count);
        queue.tally.acked += u64::from(run.count);
        queue.finish(run, self.meta.now);
        self.release_bodies(run);
    }

    /// Returns leased messages to their queue, or dead-letters them.
    fn take_back(&mut self, queue: QueueId, mut run: Run, verdict: &Verdict, rules: &[Rule]) {
        self.queues.change(queue).tally.leased -= u64::from(run.count);
        let pause = match verdict {
            Verdict::Nack { delay, error } => {
                return self.retry(queue, Run { suspect: false, ..run }, *delay, error, rules);
            }
            Verdict::Hide(_) => {
                return self.retry(queue, Run { suspect: false, ..run }, Some(0), "its consumer gave it up", rules);
            }
            Verdict::Abandon if run.abandoned >= ABANDONED_FREE_MAX => {
                return self.retry(queue, Run { suspect: true, ..run }, None, "its consumers keep vanishing", rules);
            }
            Verdict::Refuse(_) => REFUSED_PAUSE,
            _ => 0,
        };
        run.abandoned += u8::from(*verdict == Verdict::Abandon);
        run.attempts -= 1;
        let now = self.meta.now;
        self.queues.change(queue).give_back(now + pause, run, now);
    }

    pub(super) fn revoke(&mut self, op: &Revoke) {
        self.memory.bar(op.holder, self.meta.now);
        let keep: BTreeSet<u64> = op.keep.iter().copied().collect();
        self.release_leases(|number, lease| lease.holder == op.holder && !keep.contains(&number));
    }

    pub(super) fn release_leases(&mut self, wanted: impl Fn(u64, &Lease) -> bool) {
        for number in self.leases.matching(wanted) {
            let mut lease = self.leases.take(number).expect("it just matched");
            for part in lease.give_up(0..lease.parts.len(), |_| true) {
                self.take_back(lease.queue, part.run, &Verdict::Release, &[]);
            }
            self.put_back(number, lease);
        }
    }

    pub(super) fn expire(&mut self, op: &Expire) {
        let now = self.meta.now;
        for &number in &op.leases {
            let Some(mut lease) = self.leases.take(number) else { continue };
            for part in lease.give_up(0..lease.parts.len(), |part| part.deadline <= now) {
                if part.unstarted {
                    self.take_back(lease.queue, part.run, &Verdict::Release, &[]);
                } else {
                    self.queues.change(lease.queue).tally.leased -= u64::from(part.run.count);
                    self.retry(lease.queue, Run { suspect: true, ..part.run }, None, "the lease expired", &op.rules);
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
        || step.verdict.reclaimed().is_some()
        || planted::is(Bug::AcceptStaleAck)
    {
        return true;
    }
    let (positions, before) = (step.positions(), refusals.len());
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
