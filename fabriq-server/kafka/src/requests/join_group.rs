//! JoinGroup: takes part in a group's next rebalance.

use bytes::Bytes;
use fabriq_calls::Leaders;

use super::Request;
use crate::{
    call::Call,
    error::Error,
    group::{Join, Joined, Member},
    wire::{NO_THROTTLE, Parsed, Reader, Since, Writer},
};

pub struct JoinGroup {
    group: String,
    id: String,
    protocol_type: String,
    member: Member,
}

impl Request for JoinGroup {
    fn read(from: &mut Reader) -> Parsed<Self> {
        let (group, session) = from.get()?;
        let rebalance = from.since(1)?.unwrap_or(session);
        let (id, instance, protocol_type) = (from.get()?, from.since(5)?.flatten(), from.get()?);
        // A copy, since it outlives the request.
        let protocols = from.structs(|from| Ok((from.get()?, Bytes::copy_from_slice(&from.get::<Bytes>()?))))?;
        Ok(Self {
            group,
            id,
            protocol_type,
            member: Member { instance, session, rebalance, protocols, ..Member::default() },
        })
    }

    async fn answer(self, call: &mut Call, out: &mut Writer) {
        let Self { group, id, protocol_type, member } = self;
        let client = &call.client;
        let random = || client.caller().leaders().random();
        let fresh_id =
            format!("{:.64}-{:016x}{:016x}", member.instance.as_ref().unwrap_or(&call.client_id), random(), random());
        let member = Member { client_id: call.client_id.clone(), host: format!("/{}", client.host), ..member };
        let join =
            Join { id: id.clone(), fresh_id: fresh_id.clone(), confirms_id: out.version >= 4, protocol_type, member };
        let joined = client.door.coordinator.join(&group, &client.key, join).await;
        let error = Error::of(&joined);
        let id = if error == Error::MemberIdRequired { fresh_id } else { id };
        let Joined { generation, protocol_type, protocol, leader, id, members } =
            joined.unwrap_or(Joined { generation: -1, id, ..Joined::default() });
        out.put((Since(2, NO_THROTTLE), error, generation, Since(7, protocol_type), protocol, leader, id));
        out.structs(members, |out, (id, instance, metadata)| out.put((id, Since(5, instance.as_deref()), metadata)));
    }
}
