//! ListGroups: the groups that this node coordinates. A client asks each node.

use super::Request;
use crate::{
    call::Call,
    error::Error,
    group::{GroupMetadata, Phase},
    wire::{NO_THROTTLE, Parsed, Reader, Since, Writer},
};

pub struct ListGroups {
    /// None asks for all.
    states: Vec<String>,
}

impl Request for ListGroups {
    fn read(from: &mut Reader) -> Parsed<Self> {
        Ok(Self { states: from.since(4)?.unwrap_or_default() })
    }

    async fn answer(self, call: &mut Call, out: &mut Writer) {
        let client = &call.client;
        let shards = Vec::from_iter(client.cluster().led_here().map(|(shard, _)| shard));
        let stored = client
            .caller()
            .list_groups(shards.into_iter())
            .await
            .map_err(|failure| Error::about_group(&failure, Error::Unknown));
        out.put((Since(1, NO_THROTTLE), Error::of(&stored)));
        let mut groups = Vec::new();
        for group in stored.unwrap_or_default() {
            let described = if group.readers > 0 {
                client.door.coordinator.describe(&group.name, &client.key).await.ok()
            } else {
                None
            };
            let (phase, metadata) = described.unwrap_or((Phase::Empty, GroupMetadata::default()));
            let state = if phase == Phase::Empty && group.readers > 0 { Phase::Stable } else { phase }.name();
            if self.states.is_empty() || self.states.iter().any(|asked| asked.eq_ignore_ascii_case(state)) {
                groups.push((group.name, metadata.kind().to_owned(), Since(4, state)));
            }
        }
        out.structs(groups, Writer::put);
    }
}
