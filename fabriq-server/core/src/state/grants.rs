//! Which messages a new lease gets.

use bytes::Bytes;
use fabriq_protocol::{
    GroupId, Micros,
    reply::{Leased, Messages, Span},
};

use super::{
    corrections::Corrections,
    leases::{Lease, Lessee, Part},
    machine::State,
    meta::MAINTENANCE_STEPS_MAX,
    op::Grant,
    run::Run,
};
use crate::QueueId;

/// Bounds a reply.
const FOUND_LEASES_MAX: usize = 10;

/// A lease as its holder is to see it.
pub(crate) struct Granted {
    pub lease: u64,
    pub granted_at: Micros,
    pub duration: Micros,
    pub spans: Vec<Span>,
}

impl Run {
    pub(crate) async fn into_span(self, corrections: &mut Corrections) -> Span {
        let correction = corrections.get(&self).await.map(|body| body.to_vec());
        let Self {
            entry,
            offset,
            count,
            copy,
            attempts: attempt,
            priority,
            sequence,
            stored_at,
            first_leased_at,
            progress,
            origin,
            ..
        } = self;
        Span {
            entry,
            offset,
            count,
            copy,
            attempt,
            priority,
            sequence,
            stored_at,
            first_leased_at,
            on_trial: false,
            progress,
            origin,
            correction,
        }
    }
}

impl Granted {
    /// The reply, but for its bodies.
    pub fn into_lease(self, shard: GroupId) -> Leased {
        let Self { lease, granted_at, duration, spans } = self;
        Leased {
            shard,
            lease,
            granted_at,
            duration,
            hops: 0,
            swept: false,
            messages: Messages { spans, batch: Bytes::new() },
        }
    }

    async fn new(number: u64, lease: &Lease, duration: Micros, corrections: &mut Corrections) -> Self {
        let mut spans = Vec::with_capacity(lease.parts.len());
        for part in &lease.parts {
            spans.push(Span { on_trial: part.unstarted, ..part.run.clone().into_span(corrections).await });
        }
        Self { lease: number, granted_at: lease.granted_at, duration, spans }
    }
}

impl State {
    pub(super) async fn grant(&mut self, op: &Grant, lessee: Option<Lessee>) -> Option<Granted> {
        self.fire_timers(op.rule.as_slice()).await;
        if self.queues.counters(op.queue)?.ready.is_empty() || self.memory.is_barred(op.holder).await {
            return None;
        }
        let now = self.meta.now;
        let queue = self.queues.change(op.queue);
        let rule = op.rule.as_ref().filter(|rule| rule.dead_letter_on_pop);
        let is_spent = |run: &Run| rule.is_some_and(|rule| rule.is_spent(run));
        let mut parts = Vec::<Part>::new();
        let mut spent = Vec::new();
        let mut position = 0;
        let mut bytes = 0;
        while position < op.max && bytes < op.bytes_max && spent.len() < MAINTENANCE_STEPS_MAX {
            let successor = match parts.last().filter(|_| op.terms.with_successors) {
                Some(last) => queue.take_successor(&last.run, |run| run.ready_at <= now && !is_spent(run)).await,
                None => None,
            };
            let (mut run, on_trial) = if let Some(successor) = successor {
                (successor, false)
            } else {
                queue.load_fronts().await;
                let head = if op.ignore_priority {
                    queue.oldest()
                } else {
                    queue.top_priority().and_then(|top| queue.head(top))
                };
                let Some(head) = head else { break };
                let priority = head.priority;
                let end = head.end();
                if is_spent(head) {
                    spent.extend(queue.take(priority, end, u32::MAX).await);
                    continue;
                }
                // A last attempt after a crash decides the message's fate, so it must not share the blame for
                // another's: a consumer says when it starts on it, and a pop gets it alone.
                let on_trial = head.suspect && op.max_attempts > 0 && head.attempts + 1 >= op.max_attempts;
                let alone = on_trial && !op.prefetch;
                if alone && !(op.alone && parts.is_empty()) {
                    break;
                }
                let fitting = ((op.bytes_max - bytes) / (head.bytes / head.count)).clamp(1, op.max - position);
                // Successors are leased through their key's group.
                let needs_group = head.has_batched_keys && op.terms.with_successors;
                let max = if alone || needs_group { 1 } else { fitting };
                let run = queue
                    .take_turn(priority, end, max, |next| self.meta.sequenced(next))
                    .await
                    .expect("it is the head");
                (if needs_group { queue.unbatch(run).await.remove(0) } else { run }, on_trial)
            };
            // Other replicas may have applied a grant of format 1, which has no lessee, before they were upgraded.
            if run.copy == 0 && lessee.is_some() {
                run.copy = Box::pin(self.references.number_copy(&run)).await;
            }
            run.attempts = run.attempts.saturating_add(1);
            run.first_leased_at = if run.first_leased_at == 0 { now } else { run.first_leased_at };
            let part = Part { position, deadline: now + op.duration, unstarted: on_trial && op.prefetch, run };
            position += part.run.count;
            bytes += part.run.reply_bytes();
            parts.push(part);
            if on_trial && !op.prefetch {
                break;
            }
        }
        queue.counters.leased += u64::from(position);
        if let Some(rule) = rule {
            for run in spent {
                Box::pin(self.dead_letter(rule, run, "it has used up its attempts")).await;
            }
        }
        if parts.is_empty() {
            return None;
        }
        self.meta.last_lease += 1;
        let lease = Lease {
            queue: op.queue,
            holder: op.holder,
            tag: op.terms.tag,
            granted_at: now,
            parts,
            returned: Vec::new(),
        };
        let granted = Granted::new(self.meta.last_lease, &lease, op.duration, &mut self.corrections).await;
        if let Some(lessee) = lessee {
            self.leases.set_lessee(granted.lease, lessee);
        }
        self.put_back(granted.lease, lease);
        Some(granted)
    }

    /// The leases with this tag that are as they were granted.
    pub async fn find_leases(&mut self, queue: QueueId, tag: u64) -> Vec<Granted> {
        let is_untouched = |lease: &Lease| {
            let follow = |next, part: &Part| (part.position == next).then_some(next + part.run.count);
            lease.queue == queue && lease.returned.is_empty() && lease.parts.iter().try_fold(0, follow).is_some()
        };
        let untouched = self.leases.tagged(tag).filter(|(_, lease)| is_untouched(lease));
        let untouched: Vec<(u64, &Lease)> = untouched.take(FOUND_LEASES_MAX).collect();
        let mut granted = Vec::new();
        for (number, lease) in untouched {
            granted.push(Granted::new(number, lease, 0, &mut self.corrections).await);
        }
        granted
    }
}
