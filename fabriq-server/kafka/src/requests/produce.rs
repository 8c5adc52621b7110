//! Produce: stores a batch in each of some partitions. Whatever `acks` says, a majority syncs it.

use bytes::Bytes;
use fabriq_core::packing;
use fabriq_protocol::{access::Scope, fault::Code, limits::UNPACKED_BYTES_MAX, topic::Retained};
use tokio::sync::oneshot;

use super::{Answer, Answering};
use crate::{
    call::{Client, flatten, partition_of, regroup},
    error::{Error, Refusal},
    lanes::Outcome,
    wire::{ByTopic, NO_ELEMENTS, NO_THROTTLE, Parsed, Reader, Since, Writer},
};

/// Of all the batches of one request.
const UNPACKED_PER_REQUEST_MAX: usize = 16 * UNPACKED_BYTES_MAX;
/// A record keeps its producer's time.
const NO_APPEND_TIME: i64 = -1;

pub struct Produce {
    is_transactional: bool,
    acks: i16,
    topics: ByTopic<(i32, Bytes)>,
}

impl Produce {
    pub fn read(from: &mut Reader) -> Parsed<Self> {
        let transaction = from.since::<Option<String>>(3)?.flatten();
        let (acks, _timeout): (_, i32) = from.get()?;
        Ok(Self { is_transactional: transaction.is_some(), acks, topics: from.by_topic(Reader::get)? })
    }

    pub fn batches(&self) -> impl Iterator<Item = &Bytes> {
        flatten(&self.topics).map(|(_, (_, batch))| batch)
    }

    fn submit_one(
        &self,
        client: &Client,
        topic: &Result<Retained, Refusal>,
        (number, batch): &(i32, Bytes),
        unpacked: &mut usize,
    ) -> Result<oneshot::Receiver<Outcome>, Refusal> {
        if !(-1..=1).contains(&self.acks) {
            return Err(Error::InvalidRequiredAcks.because("acks must be 0, 1 or all"));
        }
        if self.is_transactional {
            return Err(Error::TransactionalIdAuthorizationFailed.because("fabriq has no transactions"));
        }
        let partition = partition_of(topic.as_ref().map_err(Refusal::clone)?, *number)?;
        if *unpacked >= UNPACKED_PER_REQUEST_MAX {
            return Err(Error::MessageTooLarge
                .because(format!("the request decompresses to over {UNPACKED_PER_REQUEST_MAX} bytes")));
        }
        let checked = packing::check(batch);
        *unpacked += checked.as_ref().map_or(UNPACKED_BYTES_MAX, |checked| checked.unpacked_bytes);
        let checked = checked.map_err(|fault| {
            let error = if fault.code == Code::TOO_LARGE { Error::MessageTooLarge } else { Error::InvalidRecord };
            error.because(fault.detail)
        })?;
        Ok(client.lanes.submit(client.caller(), partition, batch.clone(), checked))
    }

    pub async fn submit(self, client: &Client, mut out: Writer) -> Answering {
        let mut unpacked = 0;
        let mut submitted = Vec::new();
        for (name, partitions) in &self.topics {
            let topic = find(name, partitions, client).await;
            for partition in partitions {
                submitted.push((partition.0, self.submit_one(client, &topic, partition, &mut unpacked)));
                // Much decompressing must not hold up the node's other work.
                if unpacked > UNPACKED_BYTES_MAX / 4 {
                    tokio::task::yield_now().await;
                }
            }
        }
        Box::pin(async move {
            let mut outcomes = Vec::new();
            for (number, submitted) in submitted {
                let outcome = match submitted {
                    Ok(outcome) => outcome.await.ok()?,
                    Err(refusal) => Err(refusal),
                };
                outcomes.push((number, outcome));
            }
            // A closed connection is all that such a producer can be told.
            if self.acks == 0 {
                return outcomes.iter().all(|(_, outcome)| outcome.is_ok()).then_some(Answer::NONE);
            }
            out.by_topic(regroup(&self.topics, outcomes), |out, (number, outcome)| {
                let (error, reason) = Refusal::of(&outcome);
                let (offset, start) =
                    outcome.as_ref().map_or((-1, -1), |stored| (stored.offset as i64, stored.start as i64));
                out.put((
                    number,
                    error,
                    offset,
                    Since(2, NO_APPEND_TIME),
                    Since(5, start),
                    Since(8, (NO_ELEMENTS, reason)),
                ));
            });
            out.put(Since(1, NO_THROTTLE));
            Some(Answer::new(out, None))
        })
    }
}

/// This node's catalog may be behind. To refuse a batch for that, and then take the next, would put them out of order.
async fn find(name: &str, partitions: &[(i32, Bytes)], client: &Client) -> Result<Retained, Refusal> {
    let has_all = |topic: &Retained| partitions.iter().all(|(number, _)| *number < topic.layout.partitions.into());
    match client.topic(name, Scope::PUSH) {
        Ok(topic) if has_all(&topic) => Ok(topic),
        _ => client.latest_topic(name, Scope::PUSH).await,
    }
}
