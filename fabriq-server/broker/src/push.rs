//! Pushes of several messages, each with a result of its own.

use std::{sync::Arc, time::Duration};

use fabriq_calls::{Caller, Failure, Leaders, Placed, Pusher, Queued, Sequence};
use fabriq_protocol::{
    batch::MessageRef,
    limits,
    page::MessageId,
    reply::FoundOriginal,
    request::{DEDUP_PREFIX, FindOriginal},
    ring,
};
use tokio::time::{Instant, sleep};

use crate::relay::Relay;

/// How long a duplicate waits for the message that has reserved its id to be stored.
const ORIGINAL_WITHIN: Duration = Duration::from_secs(5);
const ORIGINAL_PAUSE: Duration = Duration::from_millis(10);

type Results = Vec<Result<MessageId, Failure>>;

/// Going on after a message that was not taken would leave a gap in its key's order, so those after it are refused too.
async fn queue_all(
    pusher: &Arc<Pusher<Relay>>,
    target: &str,
    messages: &[MessageRef<'_>],
) -> Vec<Result<Queued, Failure>> {
    let mut sequence = Sequence::default();
    let mut all: Vec<Result<Queued, Failure>> = Vec::new();
    for message in messages {
        all.push(match (all.last(), message.check()) {
            (Some(Err(failure)), _) => Err(failure.clone()),
            (_, Err(fault)) => Err(fault.into()),
            _ => sequence.push(pusher, target, message.clone()).await.map_err(Failure::harmless),
        });
    }
    all
}

pub(crate) async fn in_order(pusher: &Arc<Pusher<Relay>>, target: &str, messages: &[MessageRef<'_>]) -> Results {
    if let Err(fault) = limits::check_name(target) {
        return vec![Err(fault.into()); messages.len()];
    }
    let mut results = Vec::new();
    for queued in queue_all(pusher, target, messages).await {
        results.push(async { Ok(queued?.await?.id()) }.await);
    }
    results
}

fn key_hash(message: &MessageRef) -> u64 {
    ring::hash(message.key.unwrap_or_default().as_bytes())
}

/// Each id is first reserved for its message's key, on the id's own shard. Under any other key the message is a duplicate.
pub(crate) async fn once_across_keys(
    caller: &Caller<Relay>,
    pusher: &Arc<Pusher<Relay>>,
    queue: &str,
    messages: &[MessageRef<'_>],
) -> Results {
    let rivals = match reserve_ids(pusher, queue, messages).await {
        Ok(rivals) => rivals,
        // Storing the others could leave a gap in a key's order.
        Err(failure) => return vec![Err(failure.harmless()); messages.len()],
    };
    let originals =
        messages.iter().zip(&rivals).filter(|(_, rival)| rival.is_none()).map(|(message, _)| message.clone());
    let mut pushed = in_order(pusher, queue, &originals.collect::<Vec<_>>()).await.into_iter();
    let mut results = Vec::new();
    for (message, rival) in messages.iter().zip(rivals) {
        results.push(match rival {
            None => pushed.next().expect("each original has a result"),
            Some(key) => await_original(caller, queue, key, message.dedup_id.unwrap_or_default()).await,
        });
    }
    results
}

/// For each message, the hash of another key that had reserved its id already.
async fn reserve_ids(
    pusher: &Arc<Pusher<Relay>>,
    queue: &str,
    messages: &[MessageRef<'_>],
) -> Result<Vec<Option<u64>>, Failure> {
    let target = format!("{DEDUP_PREFIX}{queue}");
    let mut reservations = Vec::new();
    for message in messages {
        let hash = key_hash(message).to_le_bytes();
        let reservation = MessageRef { body: &hash, dedup_id: message.dedup_id, ..MessageRef::default() };
        reservations.push(pusher.push(&target, reservation).await?);
    }
    let mut rivals = Vec::new();
    for (message, reservation) in messages.iter().zip(reservations) {
        rivals.push(match reservation.await? {
            Placed::PassedOver(MessageId { entry: owner, .. }) if owner != key_hash(message) => Some(owner),
            _ => None,
        });
    }
    Ok(rivals)
}

/// A reservation is no message, so a duplicate is confirmed only once its original is stored.
async fn await_original(caller: &Caller<Relay>, queue: &str, key: u64, id: &str) -> Result<MessageId, Failure> {
    let shard = ring::shard_of(key, caller.leaders().shards());
    let deadline = Instant::now() + ORIGINAL_WITHIN;
    while Instant::now() < deadline {
        let find = FindOriginal { queue: queue.to_owned(), key, id: id.to_owned() };
        if let Some((entry, offset)) = caller.read::<FoundOriginal>(shard, find.into()).await?.first {
            return Ok(MessageId { shard, entry, offset });
        }
        sleep(ORIGINAL_PAUSE).await;
    }
    Err(Failure::unavailable("a send under another key has this deduplication id, and has not succeeded yet"))
}
