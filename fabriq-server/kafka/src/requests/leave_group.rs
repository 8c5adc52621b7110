//! LeaveGroup: takes members out of their group.

use fabriq_protocol::limits::GROUP_MEMBERS_MAX;

use super::Request;
use crate::{
    call::Call,
    error::Error,
    wire::{Malformed, NO_THROTTLE, Parsed, Reader, Since, Writer},
};

pub struct LeaveGroup {
    group: String,
    /// Each by its id and its instance.
    members: Vec<(String, Option<String>)>,
}

impl Request for LeaveGroup {
    fn read(from: &mut Reader) -> Parsed<Self> {
        let group = from.get()?;
        let members = if from.version < 3 { vec![(from.get()?, None)] } else { from.structs(Reader::get)? };
        (members.len() <= GROUP_MEMBERS_MAX)
            .then_some(Self { group, members })
            .ok_or(Malformed("it names more members than a group can have"))
    }

    async fn answer(self, call: &mut Call, out: &mut Writer) {
        let left = call.client.door.coordinator.leave(&self.group, &call.client.key, self.members.clone()).await;
        out.put(Since(1, NO_THROTTLE));
        if out.version < 3 {
            return out.put(left.map_or_else(|error| error, |errors| errors[0]));
        }
        out.put(Error::of(&left));
        out.structs(self.members.into_iter().zip(left.unwrap_or_default()), |out, ((id, instance), error)| {
            out.put((id, instance.as_deref(), error))
        });
    }
}
