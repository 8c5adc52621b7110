//! Ends watches that have expired, and forgets those that have ended once no change can concern them any more.

use std::{sync::Arc, time::Duration};

use fabriq_client::{ErrorKind, Message};
use tokio::{sync::watch, time::sleep};

use super::{
    feeds,
    mirror::{Mirror, RETRY_AFTER},
    pump::QUEUE_FULL,
};
use crate::{Result, matcher};

/// Each try reads watches from the catalog, so one that waits for room in a full queue is not made often.
const FULL_PAUSE: Duration = Duration::from_secs(3);

pub(super) async fn run(mirror: Arc<Mirror>, mut versions: watch::Receiver<u64>) -> Result<()> {
    loop {
        let version = *versions.borrow_and_update();
        mirror.reach(version).await?;
        let expired = mirror.read().expired(jiff::Timestamp::now());
        if !expired.is_empty() {
            mirror.layer.table.end_watches(&expired, "").await?;
            mirror.sync().await?;
        }
        let has_ended = !mirror.read().ended.is_empty();
        if has_ended {
            forget_settled(&mirror).await?;
        }
        if has_ended || mirror.read().has_expiries() {
            sleep(RETRY_AFTER).await;
        } else if versions.changed().await.is_err() {
            return Ok(());
        }
    }
}

async fn forget_settled(mirror: &Mirror) -> Result<()> {
    let client = &mirror.layer.client;
    let table = &mirror.layer.table;
    let settled = table.stats().await?.settled_version;
    let mut due = mirror.read().ended.clone();
    due.retain(|_, changed| *changed <= settled);
    let Some(first) = due.values().min() else { return Ok(()) };
    // Another bridge may have been here first, so only what the cluster still holds is acted on.
    let mut forgotten = Vec::new();
    let mut full = Vec::new();
    for watch in table.watches(first - 1).await?.watches {
        let overflow = {
            let watches = mirror.read();
            // A watch that was replaced leaves the last word to its successor.
            let fence =
                watches.get(watch.id).filter(|entry| entry.later.is_none()).and_then(|entry| entry.fence.as_ref());
            fence.filter(|_| watch.note == QUEUE_FULL).map(|fence| {
                (
                    fence.queue.clone(),
                    matcher::notification("overflow", QUEUE_FULL, table.name(), (&watch.name, fence), None),
                )
            })
        };
        match overflow {
            _ if due.get(&watch.id) != Some(&watch.changed) => {
                due.remove(&watch.id);
                continue;
            }
            Some((queue, body)) => {
                let last_word = Message::new(body).dedup_id(format!("overflow {}", watch.id));
                if full.contains(&queue) {
                    due.remove(&watch.id);
                    continue;
                }
                match client.push(&queue, last_word).await {
                    Err(error) if error.kind() == ErrorKind::QueueFull => {
                        full.push(queue);
                        due.remove(&watch.id);
                        continue;
                    }
                    Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
                    _ => {}
                }
            }
            None if watch.definition == crate::watch::FEED_DEFINITION && watch.name == watch.target => {
                feeds::erase(&mirror.layer, &watch.name).await?
            }
            _ => {}
        }
        forgotten.push(watch.id);
    }
    table.forget_watches(&forgotten).await?;
    due.into_keys().for_each(|id| mirror.write().remove(id));
    if !full.is_empty() {
        sleep(FULL_PAUSE).await;
    }
    Ok(())
}
