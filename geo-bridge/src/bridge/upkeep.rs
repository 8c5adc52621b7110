//! Ends watches that have expired, and forgets those that have ended once no change can concern them any more.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use fabriq_client::{ErrorKind, Message, WatchInfo};
use jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    feeds,
    mirror::{Mirror, RETRY_AFTER},
    pump::QUEUE_FULL,
};
use crate::{Result, matcher, watch::FEED_DEFINITION};

/// Each try reads watches from the catalog, so one that waits for room in a full queue is not made often.
const FULL_PAUSE: Duration = Duration::from_secs(3);
/// A bridge that misses the end of a watch before it is forgotten must read all of them again. Where there are many, the
/// others get some time.
const MANY_WATCHES: usize = 1000;
const OTHERS_KNOW_AFTER: Duration = Duration::from_secs(2);

pub(super) async fn run(mirror: Arc<Mirror>, mut versions: watch::Receiver<u64>) -> Result<()> {
    // When it first had each version.
    let mut seen = BTreeMap::new();
    loop {
        let version = *versions.borrow_and_update();
        mirror.reach(version).await?;
        let expired = mirror.read().expired(Timestamp::now());
        if !expired.is_empty() {
            mirror.layer.table.end_watches(&expired, "").await?;
            mirror.sync().await?;
        }
        end_idle_relays(&mirror).await?;
        let has_ended = !mirror.read().ended.is_empty();
        if has_ended {
            let patience = if mirror.read().live() > MANY_WATCHES { OTHERS_KNOW_AFTER } else { Duration::ZERO };
            seen.entry(mirror.read().version).or_insert_with(Instant::now);
            if let Some((&known, _)) = seen.iter().rfind(|(_, at)| at.elapsed() >= patience) {
                seen = seen.split_off(&known);
                forget_settled(&mirror, known).await?;
            }
            sleep(RETRY_AFTER).await;
            continue;
        }
        let until_expiry =
            mirror.read().next_expiry().map(|at| Timestamp::now().duration_until(at).try_into().unwrap_or_default());
        tokio::select! {
            changed = versions.changed() => if changed.is_err() { return Ok(()) },
            () = sleep(until_expiry.unwrap_or_default()), if until_expiry.is_some() => {}
        }
    }
}

/// A watch that is added meanwhile may have notifications in the log already, so the relay then stays.
async fn end_idle_relays(mirror: &Mirror) -> Result<()> {
    let idle = mirror.read().idle_relays();
    for (id, queue) in idle {
        mirror.layer.table.end_unless_shared(id, &queue).await?;
        mirror.sync().await?;
    }
    Ok(())
}

/// Forgets the watches that ended by the version `known`, and that no change can concern.
async fn forget_settled(mirror: &Mirror, known: u64) -> Result<()> {
    let table = &mirror.layer.table;
    let settled = table.stats().await?.settled_version.min(known);
    let mut due = mirror.read().ended.clone();
    for entry in mirror.read().ending() {
        due.remove(&entry.info.id);
    }
    due.retain(|_, changed| *changed <= settled);
    let Some(first) = due.values().min() else { return Ok(()) };
    // Another bridge may have been here first, so only what the cluster still holds is acted on.
    let mut forgotten = Vec::new();
    let mut full = BTreeSet::new();
    for watch in table.watches(first - 1).await?.watches {
        if due.get(&watch.id) == Some(&watch.changed) && take_leave(mirror, &watch, &mut full).await? {
            forgotten.push(watch.id);
        } else {
            due.remove(&watch.id);
        }
    }
    table.forget_watches(&forgotten).await?;
    due.into_keys().for_each(|id| mirror.write().remove(id));
    if !full.is_empty() {
        sleep(FULL_PAUSE).await;
    }
    Ok(())
}

/// Does what is left to do for an ended watch, and returns whether it could. `full` gathers the queues that have no room.
async fn take_leave(mirror: &Mirror, watch: &WatchInfo, full: &mut BTreeSet<String>) -> Result<bool> {
    if watch.definition == FEED_DEFINITION && watch.name == watch.target {
        return feeds::erase(&mirror.layer, &watch.name).await.map(|()| true);
    }
    let Some(overflow) = overflow(mirror, watch) else { return Ok(true) };
    if !full.contains(&watch.target) {
        match mirror.layer.client.push(&watch.target, overflow).await {
            Err(error) if error.kind() == ErrorKind::QueueFull => drop(full.insert(watch.target.clone())),
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            _ => return Ok(true),
        }
    }
    Ok(false)
}

/// The last word of a watch that a full queue has ended. One that was replaced leaves it to its successor.
fn overflow(mirror: &Mirror, watch: &WatchInfo) -> Option<Message> {
    let watches = mirror.read();
    let fence =
        watches.get(watch.id).filter(|entry| entry.later.is_none() && watch.note == QUEUE_FULL)?.fence.as_ref()?;
    let body = matcher::notification("overflow", QUEUE_FULL, mirror.layer.table.name(), (&watch.name, fence), None);
    Some(Message::new(body).dedup_id(format!("overflow {}", watch.id)))
}
