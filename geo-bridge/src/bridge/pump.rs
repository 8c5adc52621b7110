//! From a table's changes to notifications.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use fabriq_client::{ConsumeOptions, Delivery, ErrorKind, RowChange, Settlement};
use fabriq_protocol::micros_of;
use tokio::{sync::mpsc, task::JoinSet};

use super::{
    margins::Margins,
    mirror::Mirror,
    outputs::{Outputs, Part},
    stays::Stays,
};
use crate::{
    Result,
    matcher::{Past, Verdict},
};

/// Enough to take changes faster than a client can write them, so that the change queue stays in memory.
const PREFETCH: u32 = 24 << 10;
/// Why a watch was cut off.
pub(super) const QUEUE_FULL: &str = "queue_full";
const QUEUE_GONE: &str = "queue_gone";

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
        let whole = outputs_at_once(&mirror, &delivery, &change);
        mirror.changes.fetch_add(1, Relaxed);
        match whole {
            Some(Part { outputs, .. }) if outputs.is_empty() => drop(delivery.ack()),
            Some(Part { outputs, notifications, .. }) => {
                drop(unconfirmed.send((notifications, delivery.ack_and_push(outputs))).await)
            }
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

fn unknown_past(delivery: &Delivery) -> Past {
    Past { at: micros_of(delivery.stored_at()), ..Past::default() }
}

/// All of a change's outputs, unless they depend on the feature's past, or are too many for one step.
fn outputs_at_once(mirror: &Mirror, delivery: &Delivery, change: &RowChange) -> Option<Part> {
    let watches = &*mirror.read();
    let verdict = &watches.judge(change, &unknown_past(delivery));
    let id = delivery.key().unwrap_or_default();
    let needs_stays =
        verdict.timing.needs_stays || verdict.timing.may_dwell && !mirror.hints.rules_out_dwell(id, change);
    if verdict.needs_past || !verdict.lingering.is_empty() || needs_stays {
        return None;
    }
    Some(Outputs { mirror, watches, delivery, change, verdict }.part(delivery.progress()))
        .filter(|part| part.until.is_none())
}

/// For any other change. What it leaves for the next is stored before it is finished.
async fn finish_slowly(mirror: &Mirror, delivery: Delivery, change: &RowChange) -> Result<()> {
    let id = delivery.key().unwrap_or_default().to_owned();
    let margins = Margins::new(&mirror.layer, &id, change)?;
    let stays = Stays::new(&mirror.layer, &delivery)?;
    let mut past = unknown_past(&delivery);
    if mirror.read().judge(change, &past).needs_past {
        past.lingered = margins.before().await?;
    }
    if mirror.read().judge(change, &past).timing.may_have_stays {
        past.stays = stays.before().await?;
    }
    let (lingering, timing) = {
        let watches = mirror.read();
        let Verdict { lingering, timing, .. } = watches.judge(change, &past);
        (lingering, timing)
    };
    if !lingering.is_empty() {
        margins.keep(&past.lingered, &lingering).await?;
    }
    if !timing.stays.is_empty() && timing.stays != past.stays {
        stays.keep(&past.stays, &timing.stays).await?;
    }
    let mut after = delivery.progress();
    loop {
        let Part { outputs, notifications, until } = {
            let watches = &*mirror.read();
            Outputs { mirror, watches, delivery: &delivery, change, verdict: &watches.judge(change, &past) }.part(after)
        };
        let Some(until) = until else {
            check(mirror, (notifications, delivery.ack_and_push(outputs))).await?;
            break;
        };
        check(mirror, (notifications, delivery.push_part(until, outputs))).await?;
        after = until;
    }
    if !timing.stays.is_empty() && change.new.as_ref().is_some_and(|row| row.time().is_some()) {
        mirror.hints.note(&id, change, timing.next_dwell);
    }
    if timing.stays.is_empty() && !past.stays.is_empty() {
        stays.clear().await?;
    }
    if lingering.is_empty() && !past.lingered.is_empty() { margins.clear().await } else { Ok(()) }
}

async fn confirm(mirror: Arc<Mirror>, mut settlements: mpsc::Receiver<(usize, Settlement)>) {
    while let Some(settlement) = settlements.recv().await {
        mirror.note(check(&mirror, settlement).await);
    }
}

/// Cuts off the watches of a full queue, so that they hold up no others. After any other refusal the change comes again,
/// until its cause is mended or the watch is removed.
pub(super) async fn check(mirror: &Mirror, (outputs, settlement): (usize, Settlement)) -> Result<()> {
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
