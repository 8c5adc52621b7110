//! FindCoordinator: the node that leads a group's shard.

use fabriq_calls::Leaders;
use fabriq_protocol::group;

use super::Request;
use crate::{
    call::Call,
    cluster::Endpoint,
    error::Error,
    wire::{NO_TEXT, NO_THROTTLE, Parsed, Reader, Since, Writer},
};

const GROUP: i8 = 0;

pub struct FindCoordinator {
    name: String,
    is_group: bool,
}

impl Request for FindCoordinator {
    fn read(from: &mut Reader) -> Parsed<Self> {
        Ok(Self { name: from.get()?, is_group: from.since(1)?.unwrap_or(GROUP) == GROUP })
    }

    async fn answer(self, call: &mut Call, out: &mut Writer) {
        let cluster = call.client.cluster();
        let shard = group::shard_of(&self.name, call.client.caller().leaders().shards());
        // A transaction is refused at the next request, where clients take no for an answer.
        let found = if self.is_group {
            cluster.leader(shard).and_then(|node| cluster.endpoint(node))
        } else {
            cluster.own_endpoint()
        };
        let found = found.ok_or(Error::CoordinatorNotAvailable);
        out.put((Since(1, NO_THROTTLE), Error::of(&found), Since(1, NO_TEXT), found.unwrap_or(Endpoint::NONE)));
    }
}
