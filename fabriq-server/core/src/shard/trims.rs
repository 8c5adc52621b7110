//! When a partition has records to drop, and a table days of its history.

use fabriq_protocol::Micros;

use crate::{
    metadata::Metadata,
    retention::Retention,
    state::{
        State,
        op::{ForgetHistory, Op, Trim},
        partitions::PartitionId,
    },
};

/// Further ones wait until these are applied.
const TRIMS_AT_ONCE: usize = 8;

pub(super) fn entry(partition: PartitionId, retention: &Retention, before: u64) -> Trim {
    let feeds = retention.feeds.iter().map(|feed| feed.id).collect();
    Trim { partition, retention: retention.time, bytes_max: retention.share_bytes(), before, feeds }
}

/// What is to be proposed now, and when to look again.
pub(super) async fn due(state: &mut State, metadata: &Metadata, now: Micros) -> (Vec<Op>, Option<Micros>) {
    let mut tasks = Vec::new();
    let mut next = None;
    let mut is_due = |at: Micros| {
        next = next.into_iter().chain((at > now).then_some(at)).min();
        at <= now
    };
    for id in state.partitions.ids().collect::<Vec<_>>() {
        let Some(retention) = metadata.retentions.get(&id.topic).filter(|_| tasks.len() < TRIMS_AT_ONCE) else {
            continue;
        };
        let head = state.partitions.head(id);
        let has_stale_cursor =
            state.partitions.feeds(id).any(|feed| retention.feeds.iter().all(|live| live.id != feed));
        let is_old = head.kept_from < head.end && is_due(state.outages.end_of(head.oldest_at, retention.time));
        let is_surplus = head.bytes() > retention.share_bytes();
        let mut can_drop = false;
        if (is_old || is_surplus || head.kept_from < head.start)
            && let Some((offset, first)) = state.partitions.stretches(id, head.kept_from, 1).await.pop()
        {
            let end = offset + u64::from(first.count);
            let is_fed = end <= state.partitions.slowest(id, retention.feeds.iter().map(|feed| feed.id)).offset;
            can_drop = end <= head.start || is_fed && (is_old || is_surplus && end < head.end);
        }
        if can_drop || has_stale_cursor {
            tasks.push(entry(id, retention, 0).into());
        }
    }
    for (table, day_end) in state.history.first_days() {
        match metadata.queues.get(&table).map(|info| info.settings.history) {
            Some(0) => tasks.push(ForgetHistory { table, before: Micros::MAX }.into()),
            Some(kept_for) if is_due(day_end + kept_for) => {
                tasks.push(ForgetHistory { table, before: now - kept_for }.into())
            }
            _ => {}
        }
    }
    (tasks, next)
}
