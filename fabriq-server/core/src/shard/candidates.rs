//! What a shard could lease of a queue, and the entry that leases it.

use fabriq_protocol::Micros;

use super::{maintenance::rule, proposals::Effect};
use crate::{
    QueueId,
    mail::{Candidate, LeaseOrder},
    metadata::Metadata,
    state::{
        State,
        leases::Lessee,
        op::{Grant, GrantTo},
        run::PLAIN,
    },
};

/// Past this many open leases, a shard grants no more until some end.
const LEASES_MAX: usize = 100_000;
/// A queue with fewer messages than this leased on a shard is not held back by the leases of others.
const LEASED_BY_RIGHT: u64 = 64;

/// Whether a shard has nothing that was ready at some moment.
#[derive(Debug, PartialEq)]
pub(crate) enum Emptiness {
    Proved,
    Unproved,
    /// Leases in the log may take all of it.
    Undecided,
}

pub(super) fn candidate(state: &mut State, queue: QueueId, pending: Effect, now: Micros) -> Option<Candidate> {
    let has_room = state.leases.count() < LEASES_MAX;
    let mut candidate = Candidate {
        ready: Vec::new(),
        behind_key: 0,
        message_bytes: 0,
        oldest: now,
        oldest_priority: PLAIN,
        is_suspect: false,
    };
    let mut size = pending.added;
    if let Some(stored) = state.queues.inspect(queue) {
        if !has_room && stored.counters.leased >= LEASED_BY_RIGHT {
            return None;
        }
        candidate.ready.clone_from(&stored.counters.ready);
        candidate.behind_key = stored.counters.behind_key;
        candidate.is_suspect = stored.top_priority().and_then(|top| stored.head(top)).is_some_and(|head| head.suspect);
        if let Some(oldest) = stored.oldest() {
            candidate.oldest = oldest.ready_at;
            candidate.oldest_priority = oldest.priority;
        }
        size.messages += stored.counters.messages();
        size.bytes += stored.counters.bytes;
    }
    candidate.message_bytes = size.bytes / size.messages.max(1);
    match candidate.ready.binary_search_by(|(priority, _)| PLAIN.cmp(priority)) {
        _ if pending.ready == 0 => {}
        Ok(at) => candidate.ready[at].1 += pending.ready,
        Err(at) => candidate.ready.insert(at, (PLAIN, pending.ready)),
    }
    candidate.without(pending.reserved)
}

/// Of a queue that is open for pops, and that has no candidate here.
pub(super) fn emptiness(state: &mut State, queue: QueueId, pending: Effect, at: Micros) -> Emptiness {
    let Some(stored) = state.queues.inspect(queue) else { return Emptiness::Proved };
    if stored.must_open() {
        return Emptiness::Unproved;
    }
    match stored.oldest() {
        Some(run) if run.ready_at <= at && pending.reserved > 0 => Emptiness::Undecided,
        Some(run) if run.ready_at <= at => Emptiness::Unproved,
        _ => Emptiness::Proved,
    }
}

pub(super) fn grant(LeaseOrder { fetch, is_alone, ignore_priority, .. }: &LeaseOrder, metadata: &Metadata) -> GrantTo {
    let settings = &metadata.queues[&fetch.queue].settings;
    let needs_rule = settings.retention > 0 || settings.dead_letter_on_pop;
    let grant = Grant {
        queue: fetch.queue,
        holder: fetch.holder,
        max: fetch.max,
        bytes_max: fetch.bytes_max,
        duration: if fetch.duration > 0 { fetch.duration } else { settings.lease },
        max_attempts: if settings.dead_letter_on_pop { 0 } else { settings.max_attempts },
        prefetch: fetch.prefetch,
        alone: *is_alone,
        ignore_priority: *ignore_priority,
        terms: fetch.terms,
        rule: if needs_rule { rule(metadata, fetch.queue) } else { None },
    };
    GrantTo { grant, lessee: Lessee { key: fetch.key, client: fetch.client.clone() } }
}
