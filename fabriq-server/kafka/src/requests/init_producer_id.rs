//! InitProducerId: gives an idempotent producer its id, and refuses a transactional one.

use fabriq_calls::Leaders;
use fabriq_protocol::topic::BRIEF_PRODUCER;

use super::Request;
use crate::{
    call::Call,
    error::Error,
    wire::{NO_THROTTLE, Parsed, Reader, Writer},
};

pub struct InitProducerId {
    is_transactional: bool,
}

impl Request for InitProducerId {
    fn read(from: &mut Reader) -> Parsed<Self> {
        Ok(Self { is_transactional: from.get::<Option<String>>()?.is_some() })
    }

    async fn answer(self, call: &mut Call, out: &mut Writer) {
        let client = &call.client;
        if self.is_transactional {
            // It is the one code on which every client gives up, and the answer has no room for the reason.
            tracing::warn!(
                "a Kafka producer of `{}` at {} has a transactional.id, and fabriq has no transactions",
                client.key.entry.name,
                client.host
            );
            return out.put((NO_THROTTLE, Error::TransactionalIdAuthorizationFailed, -1i64, -1i16));
        }
        out.put((NO_THROTTLE, Error::None, (client.caller().leaders().random() % BRIEF_PRODUCER) as i64, 0i16));
    }
}
