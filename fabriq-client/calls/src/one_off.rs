//! Pushes that belong to no session, and so can be repeated through any node.
//!
//! Everything about such a push follows from its request: which shard gets the messages that could go to any, and the
//! name of each part that a leader takes. A repeat therefore meets the results of the first try, part by part.

use std::collections::BTreeMap;

use bytes::Bytes;
use fabriq_protocol::{
    GroupId,
    batch::MessageRef,
    limits,
    request::{ONE_OFF, Push},
    ring::shard_of,
};
use ring::digest::{Context, SHA256};
use tokio::task::JoinSet;

use crate::{
    Caller, Failure, Leaders, Placed,
    pusher::{BATCH_BYTES, Stored, count_max},
};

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
}

/// The messages for one shard.
#[derive(Default)]
struct Share {
    bytes: Vec<u8>,
    /// Where each begins.
    starts: Vec<usize>,
}

impl<L: Leaders> Caller<L> {
    /// None is stored after one that breaks a limit, since that would leave a gap in a key's order.
    pub async fn push_once(
        &self,
        request: RequestId,
        target: &str,
        messages: &[MessageRef<'_>],
    ) -> Vec<Result<Placed, Failure>> {
        let shards = self.leaders().shards();
        let mut shares = BTreeMap::<GroupId, Share>::new();
        let mut checked = Ok(());
        let mut places = Vec::new();
        for message in messages {
            checked = checked.and_then(|()| message.check());
            places.push(checked.clone().map(|()| {
                let shard = message.shard(shards).unwrap_or_else(|| shard_of(request.short(), shards));
                let share = shares.entry(shard).or_default();
                share.starts.push(share.bytes.len());
                message.write(&mut share.bytes);
                (shard, share.starts.len() as u32 - 1)
            }));
        }
        let mut sending = JoinSet::new();
        for (shard, share) in shares {
            let caller = self.clone();
            let target = target.to_owned();
            sending.spawn(async move { (shard, caller.store_share(request, target, shard, share).await) });
        }
        let stored = BTreeMap::from_iter(sending.join_all().await);
        let placed = |(shard, position)| stored[&shard].placed(position);
        places.into_iter().map(|place| placed(place?)).collect()
    }

    async fn store_share(&self, request: RequestId, target: String, shard: GroupId, share: Share) -> Stored {
        let RequestId([session, sequence]) = request;
        let Share { bytes, starts } = share;
        let bytes = Bytes::from(bytes);
        let count_max = count_max(&target, limits::BATCH_MESSAGES_MAX);
        let mut stored = Stored::on(shard);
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
            match self.call(shard, self.leaders().deadline(), |_| push.clone().into()).await {
                Ok(pushed) => next = stored.add(pushed),
                Err(failure) if failure.is_unavailable() => stored.error = Some(failure.in_doubt(true)),
                Err(failure) => stored.error = Some(failure),
            }
        }
        stored
    }
}
