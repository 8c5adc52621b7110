//! CreateTopics: makes retained topics.

use fabriq_protocol::{
    access::Scope,
    fault::Code,
    limits,
    topic::{Intent, USUAL_PARTITIONS},
};

use super::Request;
use crate::{
    call::{Call, Client, gather},
    configs::{Keeping, Setting},
    error::{Error, Refusal},
    wire::{NO_THROTTLE, Parsed, Reader, Since, Writer},
};

const DEFAULT: i16 = -1;

pub struct CreateTopics {
    topics: Vec<Topic>,
    only_validates: bool,
}

struct Topic {
    name: String,
    partitions: i32,
    copies: i16,
    is_placed: bool,
    settings: Vec<Setting>,
}

impl Request for CreateTopics {
    fn read(from: &mut Reader) -> Parsed<Self> {
        let topics = from.structs(|from| {
            let (name, partitions, copies) = from.get()?;
            let is_placed = !from.structs(Reader::get::<(i32, Vec<i32>)>)?.is_empty();
            Ok(Topic { name, partitions, copies, is_placed, settings: from.structs(Reader::get)? })
        })?;
        let (_timeout, only_validates): (i32, _) = from.get()?;
        Ok(Self { topics, only_validates })
    }

    async fn answer(self, call: &mut Call, out: &mut Writer) {
        let client = &*call.client;
        let copies = client.door.broker.metadata().copies();
        let created = gather(self.topics.iter().map(|topic| topic.create(client, copies, self.only_validates))).await;
        let cluster = client.cluster();
        out.put(NO_THROTTLE);
        out.structs(self.topics.iter().zip(created), |out, (topic, created)| {
            let id = created.as_ref().ok().and_then(|(id, ..)| *id).map_or(0, |id| cluster.topic_id(id));
            out.put((&*topic.name, Since(7, id), Refusal::of(&created)));
            if out.version >= 5 {
                out.put(
                    created.as_ref().map_or((-1, -1), |(_, partitions, _)| (i32::from(*partitions), i16::from(copies))),
                );
                out.structs(&created.map(|(.., keeping)| keeping.configs(copies)).unwrap_or_default(), Writer::put);
            }
        });
    }
}

impl Topic {
    /// Its id, if it was made, and what it is like.
    async fn create(
        &self,
        client: &Client,
        copies: u8,
        only_validates: bool,
    ) -> Result<(Option<u32>, u16, Keeping), Refusal> {
        let name = &self.name;
        limits::check_name(name).map_err(|fault| Error::InvalidTopic.because(fault.detail))?;
        client.key.entry.check(Scope::ADMIN, name)?;
        if self.is_placed {
            return Err(Error::InvalidReplicaAssignment.because("fabriq places partitions itself"));
        }
        if self.copies != DEFAULT && !(1..=i16::from(copies)).contains(&self.copies) {
            return Err(Error::InvalidReplicationFactor
                .because(format!("this cluster keeps {copies} of everything, and not {}", self.copies)));
        }
        let partitions =
            if self.partitions == i32::from(DEFAULT) { USUAL_PARTITIONS } else { check_partitions(self.partitions)? };
        let keeping = Keeping::DEFAULT.with(&self.settings, copies)?;
        let exists = || Error::TopicAlreadyExists.because(format!("`{name}` exists"));
        if only_validates {
            return client.caller().describe(name).await?.map_or(Ok((None, partitions, keeping)), |_| Err(exists()));
        }
        match client.caller().change(keeping.change(name, Intent::Create, partitions)).await {
            Err(failure) if failure.is(Code::CONFLICT) => Err(exists()),
            Err(failure) => Err(failure.into()),
            Ok(()) => {
                Ok((client.caller().retained(name).await.ok().map(|topic| topic.layout.topic), partitions, keeping))
            }
        }
    }
}

pub fn check_partitions(count: i32) -> Result<u16, Refusal> {
    let valid = u16::try_from(count).ok().filter(|count| (1..=limits::PARTITIONS_MAX).contains(count));
    valid.ok_or_else(|| {
        Error::InvalidPartitions.because(format!("a topic has 1 to {} partitions", limits::PARTITIONS_MAX))
    })
}
