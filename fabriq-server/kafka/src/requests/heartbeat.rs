//! Heartbeat: keeps a member in its group, and tells it of a rebalance.

use super::Request;
use crate::{
    call::Call,
    error::Error,
    group::Credentials,
    wire::{NO_THROTTLE, Parsed, Reader, Since, Writer},
};

pub struct Heartbeat {
    group: String,
    member: Credentials,
}

impl Request for Heartbeat {
    fn read(from: &mut Reader) -> Parsed<Self> {
        Ok(Self {
            group: from.get()?,
            member: Credentials { generation: from.get()?, id: from.get()?, instance: from.since(3)?.flatten() },
        })
    }

    async fn answer(self, call: &mut Call, out: &mut Writer) {
        let heard = call.client.door.coordinator.heartbeat(&self.group, &call.client.key, self.member).await;
        out.put((Since(1, NO_THROTTLE), Error::of(&heard)));
    }
}
