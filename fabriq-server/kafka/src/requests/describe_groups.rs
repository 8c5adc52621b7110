//! DescribeGroups: the members of groups, and their assignments.

use std::collections::BTreeSet;

use super::Request;
use crate::{
    call::{Call, Client, gather},
    error::Error,
    group::{GroupMetadata, Phase},
    wire::{NO_OPERATIONS, NO_THROTTLE, Parsed, Reader, Since, Writer},
};

/// The state of a group that does not exist.
const DEAD: &str = "Dead";

pub struct DescribeGroups(BTreeSet<String>);

impl Request for DescribeGroups {
    fn read(from: &mut Reader) -> Parsed<Self> {
        Ok(Self(from.get::<Vec<_>>()?.into_iter().collect()))
    }

    async fn answer(self, call: &mut Call, out: &mut Writer) {
        let described = gather(self.0.iter().map(|name| describe(name, &call.client))).await;
        out.put(Since(1, NO_THROTTLE));
        out.structs(self.0.iter().zip(described), |out, (name, described)| {
            let error = Error::of(&described);
            let (state, metadata) = described.unwrap_or_default();
            let kind = if state == DEAD { "" } else { metadata.kind() };
            out.put((error, &**name, state, kind, &*metadata.protocol));
            out.structs(&metadata.members, |out, (id, member)| {
                out.put((&**id, Since(4, member.instance.as_deref()), &*member.client_id, &*member.host));
                out.put((member.metadata(&metadata.protocol).cloned().unwrap_or_default(), member.assignment.clone()));
            });
            out.put(Since(3, NO_OPERATIONS));
        });
    }
}

/// A group that fabriq's own readers share is stable, and shows no members.
async fn describe(name: &str, client: &Client) -> Result<(&'static str, GroupMetadata), Error> {
    let (phase, metadata) = client.door.coordinator.describe(name, &client.key).await?;
    if phase != Phase::Empty {
        return Ok((phase.name(), metadata));
    }
    let stored =
        client.caller().find_group(name).await.map_err(|failure| Error::about_group(&failure, Error::Unknown))?;
    Ok((stored.map_or(DEAD, |stored| if stored.readers > 0 { Phase::Stable } else { phase }.name()), metadata))
}
