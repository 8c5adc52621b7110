//! Pushes that belong to no session, and so can be repeated through any node.
//!
//! Everything about such a push follows from its request: which shard gets the messages that could go to any, and the
//! name of each part that a leader takes. A repeat therefore meets the results of the first try, part by part. That includes
//! a leader's word that the target has other partitions, after which the messages concerned go by those.

use std::collections::BTreeMap;

use bytes::Bytes;
use fabriq_protocol::{
    batch::MessageRef,
    limits,
    request::{ONE_OFF, Push},
    ring::shard_of,
    topic::{self, Layout},
};
use ring::digest::{Context, SHA256};
use tokio::task::JoinSet;

use crate::{
    Caller, Failure, Leaders, Placed,
    pusher::{BATCH_BYTES, count_max},
    stored::Stored,
};

const REROUTES_MAX: usize = 4;

/// What tells a request from all others of its access key.
#[derive(Clone, Copy)]
pub struct RequestId([u64; 2]);

impl RequestId {
    /// A digest of all that makes the request this one.
    pub fn of<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut digest = Context::new(&SHA256);
        for piece in pieces {
            digest.update(&(piece.len() as u64).to_le_bytes());
            digest.update(piece);
        }
        let digest = digest.finish();
        let words = digest.as_ref().as_chunks().0;
        Self([0, 1].map(|word| u64::from_le_bytes(words[word])))
    }

    pub fn short(self) -> u64 {
        self.0[0]
    }

    pub(crate) fn random(leaders: &impl Leaders) -> Self {
        Self([leaders.random(), leaders.random()])
    }

    /// That of its messages for one target, since partitions may share a shard.
    fn for_target(self, target: &str) -> Self {
        Self::of([&self.0[0].to_le_bytes()[..], &self.0[1].to_le_bytes(), target.as_bytes()])
    }
}

/// The messages for one shard, or one partition.
#[derive(Default)]
struct Share {
    bytes: Vec<u8>,
    /// Where each begins.
    starts: Vec<usize>,
}

impl<L: Leaders> Caller<L> {
    /// None is stored after one that breaks a limit, since that would leave a gap in a key's order. `layout` is the one to
    /// try first.
    pub async fn push_once(
        &self,
        request: RequestId,
        target: &str,
        mut layout: Layout,
        messages: &[MessageRef<'_>],
    ) -> Vec<Result<Placed, Failure>> {
        let mut results = self.push_by(request, target, layout, messages.iter()).await;
        let other_layout = |result: &Result<Placed, Failure>| Layout::of_refusal(&result.as_ref().err()?.fault);
        for _ in 0..REROUTES_MAX {
            let Some(next) = results.iter().find_map(other_layout).filter(|next| *next != layout) else { break };
            // Which messages go on must be the same in a repeat.
            if results.iter().any(|result| result.as_ref().is_err_and(Failure::is_unavailable)) {
                break;
            }
            layout = next;
            let places: Vec<usize> = (0..results.len()).filter(|&at| other_layout(&results[at]).is_some()).collect();
            let again = self.push_by(request, target, layout, places.iter().map(|&at| &messages[at])).await;
            places.into_iter().zip(again).for_each(|(at, result)| results[at] = result);
        }
        for result in results.iter_mut().filter(|result| other_layout(result).is_some()) {
            *result = Err(Failure::unavailable(format!("the partitions of `{target}` are changing")));
        }
        results
    }

    async fn push_by<'a>(
        &self,
        request: RequestId,
        name: &str,
        layout: Layout,
        messages: impl Iterator<Item = &'a MessageRef<'a>>,
    ) -> Vec<Result<Placed, Failure>> {
        let shards = self.leaders().shards();
        let mut shares = BTreeMap::<u16, Share>::new();
        let mut checked = Ok(());
        let mut places = Vec::new();
        for message in messages {
            checked = checked.and_then(|()| message.check());
            places.push(checked.clone().map(|()| {
                let number = match layout.partitions {
                    0 => message.shard(shards).unwrap_or_else(|| shard_of(request.short(), shards)),
                    partitions => layout.partition_of(message).unwrap_or_else(|| shard_of(request.short(), partitions)),
                };
                let share = shares.entry(number).or_default();
                share.starts.push(share.bytes.len());
                message.write(&mut share.bytes);
                (number, share.starts.len() as u32 - 1)
            }));
        }
        let mut sending = JoinSet::new();
        for (number, share) in shares {
            let caller = self.clone();
            let (request, target, stored) = if layout.partitions == 0 {
                (request, name.to_owned(), Stored::on(number, None))
            } else {
                let target = layout.target(name, number);
                (
                    request.for_target(&target),
                    target,
                    Stored::on(topic::shard_of(layout.topic, number, shards), Some(number)),
                )
            };
            sending.spawn(async move { (number, caller.store_share(request, target, stored, share).await) });
        }
        let stored = BTreeMap::from_iter(sending.join_all().await);
        let placed = |(number, position)| stored[&number].placed(position);
        places.into_iter().map(|place| placed(place?)).collect()
    }

    async fn store_share(&self, request: RequestId, target: String, mut stored: Stored, share: Share) -> Stored {
        let RequestId([session, sequence]) = request;
        let Share { bytes, starts } = share;
        let bytes = Bytes::from(bytes);
        let count_max = count_max(&target, limits::BATCH_MESSAGES_MAX);

        let mut next = count_max;
        while stored.error.is_none()
            && let Some(rest @ &[start, ..]) = starts.get(stored.accepted as usize..)
        {
            let count = rest.partition_point(|other| other - start < BATCH_BYTES).min(next.min(count_max) as usize);
            let push = Push {
                session,
                sequence: sequence.wrapping_add(stored.accepted.into()) | ONE_OFF,
                // Another node may have a try of its own under way.
                in_doubt: true,
                target: target.clone(),
                batch: bytes.slice(start..rest.get(count).copied().unwrap_or(bytes.len())),
            };
            match self.call(stored.shard, self.leaders().deadline(), |_| push.clone().into()).await {
                Ok(pushed) => next = stored.add(pushed),
                Err(failure) if failure.is_unavailable() => stored.error = Some(failure.in_doubt(true)),
                Err(failure) => stored.error = Some(failure),
            }
        }
        stored
    }
}
