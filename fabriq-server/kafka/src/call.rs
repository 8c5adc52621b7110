//! Who asks, and what a request needs to know to be answered.

use std::{collections::HashSet, net::IpAddr, sync::Arc};

use fabriq_broker::Key;
use fabriq_calls::{Caller, Leaders};
use fabriq_protocol::{
    access::Scope,
    topic::{Partition, Retained},
};
use futures_util::{StreamExt, stream};
use tokio::sync::OwnedSemaphorePermit;

use crate::{
    Door,
    cluster::{Cluster, LEADER_EPOCH},
    error::{Error, Refusal},
    lanes::Lanes,
    wire::{ByTopic, Malformed, Parsed},
};

/// Of one request's questions to the shards.
const AT_ONCE_MAX: usize = 64;
const PARTITIONS_MAX: usize = 10_000;

/// A connection that has shown its key.
pub struct Client {
    pub door: Arc<Door>,
    pub key: Arc<Key>,
    pub host: IpAddr,
    /// It dialled an alias.
    pub is_outside: bool,
    pub lanes: Lanes,
}

/// One request of a client.
pub struct Call {
    pub client: Arc<Client>,
    pub client_id: String,
    /// Its answer's share of the door's memory, until that has been sent.
    pub room: Option<OwnedSemaphorePermit>,
}

impl Client {
    pub fn caller(&self) -> &Caller<impl Leaders + use<>> {
        self.door.broker.session(&self.key).admin()
    }

    pub fn cluster(&self) -> Cluster<'_> {
        Cluster::new(&self.door.broker, if self.is_outside { &self.door.aliases } else { &[] })
    }

    pub fn is_revoked(&self) -> bool {
        self.door.broker.keys().is_none_or(|keys| keys.get(&self.key.entry.id).is_none())
    }

    /// A topic on which the key has this right, as this node knows it.
    pub fn topic(&self, name: &str, scope: Scope) -> Result<Retained, Refusal> {
        self.key.entry.check(scope, name)?;
        self.door.broker.metadata().retained(name).map_err(|fault| Error::UnknownTopicOrPartition.because(fault.detail))
    }

    /// The same, as the catalog's leader knows it.
    pub async fn latest_topic(&self, name: &str, scope: Scope) -> Result<Retained, Refusal> {
        self.key.entry.check(scope, name)?;
        self.caller().retained(name).await.map_err(|failure| match Refusal::from(failure) {
            refusal if refusal.error == Error::InvalidRequest => {
                Refusal { error: Error::UnknownTopicOrPartition, ..refusal }
            }
            refusal => refusal,
        })
    }

    pub fn partition(&self, name: &str, number: i32, scope: Scope) -> Result<Partition, Refusal> {
        partition_of(&self.topic(name, scope)?, number)
    }
}

pub fn partition_of(topic: &Retained, number: i32) -> Result<Partition, Refusal> {
    let known = u16::try_from(number).ok().filter(|number| *number < topic.layout.partitions);
    let missing =
        || Error::UnknownTopicOrPartition.because(format!("topic `{}` has no partition {number}", topic.name));
    known.map(|number| topic.partition(number)).ok_or_else(missing)
}

/// Each partition of a request is a question to a shard.
pub fn distinct<T>(topics: ByTopic<T>, number: impl Fn(&T) -> i32) -> Parsed<ByTopic<T>> {
    let mut seen = HashSet::new();
    let are_distinct =
        flatten(&topics).all(|(name, one)| seen.insert((name, number(one))) && seen.len() <= PARTITIONS_MAX);
    are_distinct.then_some(topics).ok_or(Malformed("it names a partition twice, or over 10,000"))
}

pub fn check_epoch(asked: Option<i32>) -> Result<(), Error> {
    if asked > Some(LEADER_EPOCH) { Err(Error::UnknownLeaderEpoch) } else { Ok(()) }
}

/// Puts a result for each partition, in the order of the request, under the request's topics.
pub fn regroup<T, R>(topics: &ByTopic<T>, results: impl IntoIterator<Item = R>) -> ByTopic<R> {
    let mut results = results.into_iter();
    topics.iter().map(|(name, partitions)| (name.clone(), results.by_ref().take(partitions.len()).collect())).collect()
}

pub fn flatten<T>(topics: &ByTopic<T>) -> impl Iterator<Item = (&str, &T)> {
    topics.iter().flat_map(|(name, partitions)| partitions.iter().map(move |partition| (name.as_str(), partition)))
}

/// Runs a few at a time, and keeps their order.
pub fn gather<F: Future>(work: impl Iterator<Item = F>) -> impl Future<Output = Vec<F::Output>> {
    stream::iter(Vec::from_iter(work)).buffered(AT_ONCE_MAX).collect()
}
