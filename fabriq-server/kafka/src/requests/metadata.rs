//! Metadata: the nodes, and who leads the partitions of some topics. It never creates a topic.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fabriq_calls::Leaders;
use fabriq_protocol::{
    access::Scope,
    topic::{self, Retained},
};
use tokio::time::{Instant, timeout_at};

use super::Request;
use crate::{
    call::{Call, Client, gather},
    cluster::{Cluster, LEADER_EPOCH, NO_BROKER, broker_id},
    error::Error,
    wire::{Each, NO_OPERATIONS, NO_THROTTLE, Parsed, Reader, Since, Writer},
};

const CATALOG_WITHIN: Duration = Duration::from_secs(1);

/// `None` asks for all topics. Each is named by its name, or else by its id.
pub struct Metadata(Option<BTreeSet<(Option<String>, u128)>>);

impl Request for Metadata {
    fn read(from: &mut Reader) -> Parsed<Self> {
        let topics = from.nullable_structs(|from| {
            let (id, name): (_, Option<String>) = (from.since(10)?, from.get()?);
            let name = name.filter(|name| !name.is_empty() || id.unwrap_or(0) == 0);
            Ok((name.clone(), if name.is_some() { 0 } else { id.unwrap_or(0) }))
        })?;
        Ok(Self(topics.filter(|topics| from.version > 0 || !topics.is_empty()).map(BTreeSet::from_iter)))
    }

    async fn answer(self, call: &mut Call, out: &mut Writer) {
        let client = &*call.client;
        let known = client.cluster();
        let all = || known.metadata.retained_names().filter_map(|name| client.topic(name, Scope::SEE).ok());
        let topics: Vec<_> = match self.0 {
            None => all().map(|topic| (None, 0, Ok(topic))).collect(),
            Some(asked) => {
                let has_ids = asked.iter().any(|(name, _)| name.is_none());
                let names: BTreeMap<_, _> = all()
                    .take_while(|_| has_ids)
                    .map(|topic| (known.topic_id(topic.layout.topic), topic.name))
                    .collect();
                let deadline = Instant::now() + CATALOG_WITHIN;
                let found =
                    gather(asked.iter().map(|(name, id)| find(name.as_ref().or(names.get(id)), client, deadline)))
                        .await;
                asked.into_iter().zip(found).map(|((name, id), found)| (name, id, found)).collect()
            }
        };
        let cluster = client.cluster();
        out.put(Since(3, NO_THROTTLE));
        out.structs(cluster.brokers(), |out, broker| out.put((broker, Since(1, broker.zone))));
        out.put((Since(2, cluster.id()), Since(1, cluster.controller())));
        out.structs(topics, |out, (name, id, topic)| {
            let (name, id) = topic
                .as_ref()
                .map_or((name, id), |topic| (Some(topic.name.clone()), cluster.topic_id(topic.layout.topic)));
            let name = name.as_deref().or((out.version < 12).then_some(""));
            out.put((Error::of(&topic), name, Since(10, id), Since(1, false)));
            write_partitions(topic.ok(), client, &cluster, out);
            out.put(Since(8, NO_OPERATIONS));
        });
        if (8..=10).contains(&out.version) {
            out.put(NO_OPERATIONS);
        }
    }
}

/// A client that is told of fewer partitions than before fails their records. So the catalog's leader is asked, and this
/// node's copy, which may be behind, serves only while there is none.
async fn find(name: Option<&String>, client: &Client, deadline: Instant) -> Result<Retained, Error> {
    let name = name.ok_or(Error::UnknownTopicId)?;
    match timeout_at(deadline, client.latest_topic(name, Scope::SEE)).await {
        Ok(latest) => Ok(latest?),
        Err(_) => client.topic(name, Scope::SEE).map_err(|_| Error::LeaderNotAvailable),
    }
}

fn write_partitions(topic: Option<Retained>, client: &Client, cluster: &Cluster, out: &mut Writer) {
    let layout = topic.map(|topic| topic.layout).unwrap_or_default();
    out.structs(0..layout.partitions, |out, number| {
        let shard = topic::shard_of(layout.topic, number, client.caller().leaders().shards());
        let leader = cluster.leader(shard).ok_or(Error::LeaderNotAvailable);
        let copies = cluster.metadata.placement(shard);
        let those = |are_up| {
            Each(Vec::from_iter(
                copies.iter().filter(|node| cluster.is_listed(**node) == are_up).copied().map(broker_id),
            ))
        };
        out.put((Error::of(&leader), i32::from(number), leader.map_or(NO_BROKER, broker_id), Since(7, LEADER_EPOCH)));
        out.put((Each(copies.iter().copied().map(broker_id)), those(true), Since(5, those(false))));
    });
}
