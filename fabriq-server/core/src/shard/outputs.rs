//! How many of a request's outputs go into one entry.
//!
//! A client gathers its settlements into requests, and cannot know what their outputs cost. So the leader takes as many as it
//! may at once, and the client sends the rest again. Only the outputs of one message cannot be parted.

use std::collections::BTreeMap;

use fabriq_protocol::{batch::Batch, reply::Cut, request::Settlement};

use super::admission::{FAN_OUT_BYTES_MAX, Wait, targets_of, wait_for_fan_out};
use crate::{QueueId, context::Context, metadata::Named, peer::Size, state::op::Target};

/// What an output for some queue or topic costs.
struct Destination {
    fan_out_bytes: usize,
    /// Those of its queues that have a limit.
    limited: Vec<QueueId>,
}

/// What the outputs so far take, as if every filter let them through.
struct Budget<'a> {
    context: &'a Context,
    destinations: BTreeMap<&'a str, Destination>,
    fan_out_bytes: usize,
    added: BTreeMap<QueueId, Size>,
}

impl<'a> Budget<'a> {
    fn spend(&mut self, name: &'a str, bytes: usize) {
        let metadata = &self.context.metadata;
        let destination = self.destinations.entry(name).or_insert_with(|| {
            let targets = targets_of(metadata, name).unwrap_or_default();
            Destination {
                fan_out_bytes: targets.iter().map(Target::bytes).sum(),
                limited: targets.iter().map(|target| target.queue).filter(|&queue| metadata.has_limit(queue)).collect(),
            }
        });
        self.fan_out_bytes += destination.fan_out_bytes;
        for &queue in &destination.limited {
            let added = self.added.entry(queue).or_default();
            *added = *added + Size { messages: 1, bytes: bytes as u64 };
        }
    }

    /// `None` unless some queue has got more than this worker's share of its room. Else, whether the other workers have heard
    /// of all its pushes to such queues. A queue with less room than that share refuses the excess instead.
    fn past_share(&self) -> Option<bool> {
        let is_past = |added: u64, share: u64, room: u64| added > share && share < room;
        let is_all_seen = |(&queue, added): (&QueueId, &Size)| {
            let settings = &self.context.metadata.queues[&queue].settings;
            let room = self.context.quotas().room(queue, settings, self.context.view.leading_workers);
            let is_past = is_past(added.messages, room.at_once.messages, room.in_queue.messages)
                || is_past(added.bytes, room.at_once.bytes, room.in_queue.bytes);
            is_past.then_some(room.is_all_seen)
        };
        self.added.iter().filter_map(is_all_seen).min()
    }
}

/// Where the entry for these settlements ends, unless it has them all. `batch` has their outputs.
pub(super) fn find_cut(settlements: &[Settlement], batch: &Batch, context: &Context) -> Result<Option<Cut>, Wait> {
    wait_for_topics(settlements, context).map_or(Ok(()), Err)?;
    let mut budget = Budget { context, destinations: BTreeMap::new(), fan_out_bytes: 0, added: BTreeMap::new() };
    let mut outputs = 0..batch.count();
    for (settlement, one) in (0..).zip(settlements) {
        for (messages, names) in (0..).zip(one.outputs()) {
            for name in names {
                // Admission refuses a request that has too few.
                let Some(output) = outputs.next() else { return Ok(None) };
                budget.spend(name, batch.span(output..output + 1).len());
            }
            let is_all_seen = budget.past_share();
            let is_over = is_all_seen.is_some() || budget.fan_out_bytes > FAN_OUT_BYTES_MAX;
            if is_over && (settlement, messages) != (0, 0) {
                return Ok(Some(Cut { settlement, messages }));
            }
            if is_all_seen == Some(false) {
                return Err(Wait::Quota);
            }
        }
    }
    Ok(None)
}

/// Outputs for a topic wait while they are held, and like a push to one, until the worker has little else to do.
fn wait_for_topics(settlements: &[Settlement], context: &Context) -> Option<Wait> {
    let is_held = |name: &String| usize::from(context.metadata.is_held(name));
    if !context.metadata.cluster.holds.is_empty() && settlements.iter().any(|one| one.weigh_outputs(is_held) > 0) {
        return Some(Wait::Catalog(context.metadata.version()));
    }
    let copies = |name: &String| match context.metadata.names.get(name) {
        Some(Named::Topic(id)) if !context.metadata.retentions.contains_key(id) => {
            context.metadata.topics[id].subscriptions.len().saturating_sub(1)
        }
        _ => 0,
    };
    wait_for_fan_out(settlements.iter().map(|settlement| settlement.weigh_outputs(copies)).sum(), context)
}
