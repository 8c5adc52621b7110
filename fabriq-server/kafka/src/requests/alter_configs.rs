//! AlterConfigs, which sets all of a topic's settings, and IncrementalAlterConfigs, which changes some.

use fabriq_protocol::{
    access::Scope,
    topic::{Intent, PutTopic},
};

use super::Request;
use crate::{
    call::{Call, Client, gather},
    configs::{Keeping, Setting, TOPIC},
    error::{Error, Refusal},
    wire::{NO_THROTTLE, Parsed, Reader, Writer},
};

const SET: i8 = 0;
const DELETE: i8 = 1;

pub struct AlterConfigs<const IS_INCREMENTAL: bool> {
    resources: Vec<Resource>,
    only_validates: bool,
}

struct Resource {
    kind: i8,
    name: String,
    /// Each with its operation.
    changes: Vec<(String, i8, Option<String>)>,
}

impl<const IS_INCREMENTAL: bool> Request for AlterConfigs<IS_INCREMENTAL> {
    fn read(from: &mut Reader) -> Parsed<Self> {
        let change = |from: &mut Reader| Ok((from.get()?, if IS_INCREMENTAL { from.get()? } else { SET }, from.get()?));
        let resources =
            from.structs(|from| Ok(Resource { kind: from.get()?, name: from.get()?, changes: from.structs(change)? }))?;
        Ok(Self { resources, only_validates: from.get()? })
    }

    async fn answer(self, call: &mut Call, out: &mut Writer) {
        let altered = gather(self.resources.iter().map(|resource| self.alter(resource, &call.client))).await;
        out.put(NO_THROTTLE);
        out.structs(self.resources.iter().zip(altered), |out, (resource, altered)| {
            out.put((Refusal::of(&altered), resource.kind, &*resource.name))
        });
    }
}

impl<const IS_INCREMENTAL: bool> AlterConfigs<IS_INCREMENTAL> {
    async fn alter(&self, Resource { kind, name, changes }: &Resource, client: &Client) -> Result<(), Refusal> {
        if *kind != TOPIC {
            return Err(Error::InvalidRequest.because("only topics have settings"));
        }
        let topic = client.latest_topic(name, Scope::ADMIN).await?;
        let settings: Vec<Setting> = changes.iter().map(setting).collect::<Result<_, _>>()?;
        let before = if IS_INCREMENTAL { Keeping::of(&topic) } else { Keeping::DEFAULT };
        let keeping = before.with(&settings, client.door.broker.metadata().copies())?;
        if !self.only_validates {
            let change = keeping.change(name, Intent::Change, topic.layout.partitions);
            client.caller().change(PutTopic { partitions: None, ..change }).await?;
        }
        Ok(())
    }
}

fn setting((name, operation, value): &(String, i8, Option<String>)) -> Result<Setting, Refusal> {
    match *operation {
        SET => Ok((name.clone(), value.clone())),
        DELETE => Ok((name.clone(), None)),
        _ => Err(Error::InvalidConfig
            .because(format!("`{name:.100}` can only be set or deleted, and fabriq has no compaction"))),
    }
}
