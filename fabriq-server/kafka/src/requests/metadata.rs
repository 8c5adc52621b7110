//! Metadata: the nodes, and who leads the partitions of some topics. It never creates a topic.

use std::collections::{BTreeMap, BTreeSet};

use fabriq_calls::Leaders;
use fabriq_protocol::{
    access::Scope,
    topic::{self, Retained},
};

use super::Request;
use crate::{
    call::{Call, Client},
    cluster::{Cluster, LEADER_EPOCH, NO_BROKER, broker_id},
    error::Error,
    wire::{Each, NO_OPERATIONS, NO_THROTTLE, Parsed, Reader, Since, Writer},
};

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
        let cluster = client.cluster();
        let all = || cluster.metadata.retained_names().filter_map(|name| client.topic(name, Scope::SEE).ok());
        let topics: Vec<_> = match self.0 {
            None => all().map(|topic| (Some(topic.name.clone()), 0, Ok(topic))).collect(),
            Some(asked) => {
                let mut by_id = None;
                let mut find = |name: &Option<String>, id| match name {
                    Some(name) => Ok(client.topic(name, Scope::SEE)?),
                    None => {
                        let by_id: &mut BTreeMap<_, _> = by_id.get_or_insert_with(|| {
                            all().map(|topic| (cluster.topic_id(topic.layout.topic), topic)).collect()
                        });
                        by_id.get(&id).cloned().ok_or(Error::UnknownTopicId)
                    }
                };
                asked.into_iter().map(|(name, id)| (name.clone(), id, find(&name, id))).collect()
            }
        };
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
