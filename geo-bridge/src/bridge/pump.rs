//! From a table's changes to notifications.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use fabriq_client::{Cause, ConsumeOptions, Delivery, ErrorKind, Message, RowChange, Settlement, WatchInfo};
use serde_json::{Value, json};
use tokio::{sync::mpsc, task::JoinSet};

use super::{feeds::FENCES_HEADER, margins::Margins, mirror::Mirror};
use crate::{
    Result,
    matcher::{self, Notice, Verdict, Watches},
    watch::Event,
};

/// Enough to take changes faster than a client can write them, so that the change queue stays in memory.
const PREFETCH: u32 = 24 << 10;
/// A change with more outputs than this is finished in parts.
const PART_OUTPUTS: usize = 500;
const PART_BYTES: usize = 1 << 20;
/// A feed is told of this many crossings for one change.
const CROSSINGS_MAX: usize = 100;

/// Why a watch was cut off.
pub(super) const QUEUE_FULL: &str = "queue_full";
const QUEUE_GONE: &str = "queue_gone";

/// An output's position is its watch's id above one of these, so that a change's exits come first.
const EXITS: u64 = 1 << 62;
const OTHERS: u64 = 2 << 62;

/// The next outputs of a change, in the order of their positions.
struct Part {
    outputs: Vec<(String, Message)>,
    /// If more follow, the position of the last.
    until: Option<u64>,
}

/// The outputs whose position is above `after`.
fn part(
    table: &str,
    watches: &Watches,
    delivery: &Delivery,
    change: &RowChange,
    verdict: &Verdict,
    after: u64,
) -> Part {
    let crossings = || verdict.notices.iter().filter(|notice| notice.event != Event::Update);
    let is_news = change.cause != Cause::Restamped || crossings().next().is_some();
    let feeds = watches.feeds(change.stamp).filter(|_| is_news).map(|feed| (feed, None));
    let notices = verdict.notices.iter().filter(|notice| notice.is_wanted()).map(|notice| (notice.watch, Some(notice)));
    let position = |watch: &WatchInfo, notice: Option<&Notice>| match notice {
        // Format 1 orders by id alone, and a change that has begun so must go on so.
        _ if (1..EXITS).contains(&after) => watch.id,
        Some(Notice { event: Event::Exit, .. }) => EXITS + watch.id,
        _ => OTHERS + watch.id,
    };
    let takers = notices.chain(feeds).map(|(watch, notice)| (position(watch, notice), watch, notice));
    let mut takers: Vec<_> = takers.filter(|(position, ..)| *position > after).collect();
    takers.sort_by_key(|(position, ..)| *position);
    let mut outputs = Vec::new();
    let mut bytes = 0;
    let mut subject = None;
    let mut last = after;
    for (position, watch, notice) in takers {
        if outputs.len() == PART_OUTPUTS || bytes >= PART_BYTES {
            return Part { outputs, until: Some(last) };
        }
        let id = delivery.key().unwrap_or_default();
        let (queue, message) = if let Some(notice) = notice {
            let subject = subject.get_or_insert_with(|| matcher::subject(id, change));
            let body = matcher::notification(
                notice.event.name(),
                notice.reason,
                table,
                (&watch.name, notice.fence),
                Some(subject),
            );
            bytes += body.len();
            (notice.fence.queue.as_str(), Message::new(body))
        } else {
            let crossed = crossings().take(CROSSINGS_MAX);
            let fences = crossed
                .map(|notice| json!({ "watch": notice.watch.name, "event": notice.event, "reason": notice.reason }));
            let fences = fences.collect::<Value>().to_string();
            bytes += delivery.body().len() + fences.len();
            (watch.name.as_str(), Message::new(delivery.body()).header(FENCES_HEADER, fences))
        };
        outputs.push((queue.to_owned(), message.key(id)));
        last = position;
    }
    Part { outputs, until: None }
}

pub(super) async fn run(mirror: Arc<Mirror>) -> Result<()> {
    let client = &mirror.layer.client;
    let table = &mirror.layer.table;
    let mut changes = client.consume_with(&table.change_queue(), ConsumeOptions::new().prefetch(PREFETCH)).await?;
    let (unconfirmed, settlements) = mpsc::channel(PREFETCH as usize);
    let mut tasks = JoinSet::new();
    tasks.spawn(confirm(mirror.clone(), settlements));
    while let Some(delivery) = changes.receive().await? {
        let Some(change) = RowChange::of(&delivery) else {
            tracing::warn!("a change of `{}` is of a newer format, and is left to a newer bridge", table.name());
            continue;
        };
        if change.stamp > mirror.read().version {
            mirror.reach(change.stamp).await?;
        }
        let whole = {
            let watches = mirror.read();
            let verdict =
                Some(watches.judge(&change, &[])).filter(|verdict| !verdict.needs_past && verdict.lingering.is_empty());
            let first =
                verdict.map(|verdict| part(table.name(), &watches, &delivery, &change, &verdict, delivery.progress()));
            first.filter(|part| part.until.is_none())
        };
        mirror.changes.fetch_add(1, Relaxed);
        match whole {
            Some(Part { outputs, .. }) if outputs.is_empty() => drop(delivery.ack()),
            Some(Part { outputs, .. }) => drop(unconfirmed.send((outputs.len(), delivery.ack_and_push(outputs))).await),
            None => {
                while tasks.try_join_next().is_some() {}
                let mirror = mirror.clone();
                tasks.spawn(async move {
                    mirror.note(finish_slowly(&mirror, delivery, &change).await);
                });
            }
        }
    }
    Ok(())
}

/// For a change that involves a margin, or has too many outputs for one step.
async fn finish_slowly(mirror: &Mirror, delivery: Delivery, change: &RowChange) -> Result<()> {
    let id = delivery.key().unwrap_or_default().to_owned();
    let mut after = delivery.progress();
    let margins = Margins::new(&mirror.layer, &id, change)?;
    let needs_past = mirror.read().judge(change, &[]).needs_past;
    let lingered = if needs_past { margins.before().await? } else { Vec::new() };
    let lingering = mirror.read().judge(change, &lingered).lingering;
    if !lingering.is_empty() {
        margins.keep(&lingered, &lingering).await?;
    }
    loop {
        let Part { outputs, until } = {
            let watches = mirror.read();
            part(mirror.layer.table.name(), &watches, &delivery, change, &watches.judge(change, &lingered), after)
        };
        let Some(until) = until else {
            check(mirror, (outputs.len(), delivery.ack_and_push(outputs))).await?;
            break;
        };
        check(mirror, (outputs.len(), delivery.push_part(until, outputs))).await?;
        after = until;
    }
    if lingering.is_empty() && !lingered.is_empty() { margins.clear().await } else { Ok(()) }
}

async fn confirm(mirror: Arc<Mirror>, mut settlements: mpsc::Receiver<(usize, Settlement)>) {
    while let Some(settlement) = settlements.recv().await {
        mirror.note(check(&mirror, settlement).await);
    }
}

/// Cuts off the watches of a full queue, so that they hold up no others. After any other refusal the change comes again,
/// until its cause is mended or the watch is removed.
async fn check(mirror: &Mirror, (outputs, settlement): (usize, Settlement)) -> Result<()> {
    let Err(error) = settlement.await else {
        mirror.notifications.fetch_add(outputs as u64, Relaxed);
        return Ok(());
    };
    let note = match error.kind() {
        ErrorKind::QueueFull => QUEUE_FULL,
        ErrorKind::NotFound | ErrorKind::Invalid | ErrorKind::Forbidden | ErrorKind::Conflict => QUEUE_GONE,
        _ => return Err(error.into()),
    };
    let mut ids: Vec<u64> = {
        let watches = mirror.read();
        let feeding = error.target().into_iter().flat_map(|queue| watches.feeding(queue));
        feeding.filter(|watch| note == QUEUE_FULL || !watches.lives_on(watch.id)).map(|watch| watch.id).collect()
    };
    // One may have been replaced meanwhile, and its successor would go on from what is now lost.
    while !ids.is_empty() {
        tracing::warn!("ending {} watches of `{}`, since pushing {error}", ids.len(), mirror.layer.table.name());
        mirror.layer.table.end_watches(&ids, note).await?;
        mirror.sync().await?;
        let watches = mirror.read();
        let successors = ids.iter().filter_map(|id| watches.get(watches.get(*id)?.later?));
        ids = successors.filter(|entry| entry.info.note.is_empty()).map(|entry| entry.info.id).collect();
    }
    Err(error.into())
}
