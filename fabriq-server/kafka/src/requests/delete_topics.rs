//! DeleteTopics: deletes retained topics, with their records.

use fabriq_protocol::{access::Scope, request::DeleteTopic};

use super::Request;
use crate::{
    call::{Call, Client, gather},
    error::Refusal,
    wire::{NO_THROTTLE, Parsed, Reader, Since, Writer},
};

pub struct DeleteTopics(Vec<String>);

impl Request for DeleteTopics {
    fn read(from: &mut Reader) -> Parsed<Self> {
        from.get().map(Self)
    }

    async fn answer(self, call: &mut Call, out: &mut Writer) {
        let deleted = gather(self.0.iter().map(|name| delete(name, &call.client))).await;
        out.put(NO_THROTTLE);
        out.structs(self.0.into_iter().zip(deleted), |out, (name, deleted)| {
            let (error, reason) = Refusal::of(&deleted);
            out.put((name, error, Since(5, reason)));
        });
    }
}

async fn delete(name: &str, client: &Client) -> Result<(), Refusal> {
    let name = client.latest_topic(name, Scope::ADMIN).await?.name;
    Ok(client.caller().change(DeleteTopic { name }).await?)
}
