//! DescribeCluster: the nodes.

use super::Request;
use crate::{
    call::Call,
    error::Error,
    wire::{NO_OPERATIONS, NO_TEXT, NO_THROTTLE, Parsed, Reader, Since, Writer},
};

const BROKERS: i8 = 1;

pub struct DescribeCluster;

impl Request for DescribeCluster {
    fn read(_: &mut Reader) -> Parsed<Self> {
        Ok(Self)
    }

    async fn answer(self, call: &mut Call, out: &mut Writer) {
        let cluster = call.client.cluster();
        out.put((NO_THROTTLE, Error::None, NO_TEXT, Since(1, BROKERS), cluster.id(), cluster.controller()));
        out.structs(cluster.brokers(), |out, broker| out.put((broker, broker.zone)));
        out.put(NO_OPERATIONS);
    }
}
