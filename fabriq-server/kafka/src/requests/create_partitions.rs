//! CreatePartitions: gives topics more partitions. Each may hold as much as the others.

use fabriq_protocol::{access::Scope, topic::Intent};

use super::{Request, create_topics::check_partitions};
use crate::{
    call::{Call, Client, gather},
    configs::Keeping,
    error::{Error, Refusal},
    wire::{NO_THROTTLE, Parsed, Reader, Writer},
};

pub struct CreatePartitions {
    topics: Vec<Growth>,
    only_validates: bool,
}

struct Growth {
    name: String,
    partitions: i32,
    is_placed: bool,
}

impl Request for CreatePartitions {
    fn read(from: &mut Reader) -> Parsed<Self> {
        let topics = from.structs(|from| {
            Ok(Growth {
                name: from.get()?,
                partitions: from.get()?,
                is_placed: !from.structs(Reader::get::<Vec<i32>>)?.is_empty(),
            })
        })?;
        let (_timeout, only_validates): (i32, _) = from.get()?;
        Ok(Self { topics, only_validates })
    }

    async fn answer(self, call: &mut Call, out: &mut Writer) {
        let grown = gather(self.topics.iter().map(|topic| topic.grow(&call.client, self.only_validates))).await;
        out.put(NO_THROTTLE);
        out.structs(self.topics.iter().zip(grown), |out, (topic, grown)| out.put((&*topic.name, Refusal::of(&grown))));
    }
}

impl Growth {
    async fn grow(&self, client: &Client, only_validates: bool) -> Result<(), Refusal> {
        let topic = client.latest_topic(&self.name, Scope::ADMIN).await?;
        let partitions = check_partitions(self.partitions)?;
        if partitions <= topic.layout.partitions {
            return Err(Error::InvalidPartitions
                .because(format!("topic `{}` has {} partitions already", topic.name, topic.layout.partitions)));
        }
        if self.is_placed {
            return Err(Error::InvalidReplicaAssignment.because("fabriq places partitions itself"));
        }
        if !only_validates {
            client.caller().change(Keeping::of(&topic).change(&topic.name, Intent::Change, partitions)).await?;
        }
        Ok(())
    }
}
