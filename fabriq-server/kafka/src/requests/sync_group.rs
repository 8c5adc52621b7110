//! SyncGroup: the leader hands in the assignments, and each member gets its own.

use bytes::Bytes;

use super::Request;
use crate::{
    call::Call,
    error::Error,
    group::{Credentials, Synced},
    wire::{NO_THROTTLE, Parsed, Reader, Since, Writer},
};

pub struct SyncGroup {
    group: String,
    member: Credentials,
    assignments: Vec<(String, Bytes)>,
}

impl Request for SyncGroup {
    fn read(from: &mut Reader) -> Parsed<Self> {
        let (group, member) =
            (from.get()?, Credentials { generation: from.get()?, id: from.get()?, instance: from.since(3)?.flatten() });
        let _protocol = from.since::<(Option<String>, Option<String>)>(5)?;
        Ok(Self { group, member, assignments: from.structs(Reader::get)? })
    }

    async fn answer(self, call: &mut Call, out: &mut Writer) {
        let client = &call.client;
        let synced = client.door.coordinator.sync(&self.group, &client.key, self.member, self.assignments).await;
        let error = Error::of(&synced);
        let Synced { protocol_type, protocol, assignment } = synced.unwrap_or_default();
        let told = |text| (error == Error::None).then_some(text);
        out.put((Since(1, NO_THROTTLE), error, Since(5, (told(&*protocol_type), told(&*protocol))), assignment));
    }
}
