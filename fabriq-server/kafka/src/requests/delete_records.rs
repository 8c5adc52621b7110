//! DeleteRecords: drops the records before an offset, as far as the subscribed queues have had them.

use fabriq_protocol::access::Scope;

use super::Request;
use crate::{
    call::{Call, Client, flatten, gather, regroup},
    error::{Error, Refusal},
    wire::{ByTopic, NO_THROTTLE, Parsed, Reader, Writer},
};

const END: i64 = -1;

pub struct DeleteRecords(ByTopic<(i32, i64)>);

impl Request for DeleteRecords {
    fn read(from: &mut Reader) -> Parsed<Self> {
        from.by_topic(Reader::get).map(Self)
    }

    async fn answer(self, call: &mut Call, out: &mut Writer) {
        let starts =
            gather(flatten(&self.0).map(|(name, &(number, before))| delete(&call.client, name, number, before))).await;
        let numbers = flatten(&self.0).map(|(_, (number, _))| *number);
        out.put(NO_THROTTLE);
        out.by_topic(regroup(&self.0, numbers.zip(starts)), |out, (number, start)| {
            out.put((number, start.unwrap_or(-1), Error::of(&start)))
        });
    }
}

/// Returns where the partition now starts.
async fn delete(client: &Client, name: &str, number: i32, before: i64) -> Result<i64, Error> {
    let partition = client.partition(name, number, Scope::ADMIN)?;
    let end = client.caller().seek(partition.clone(), None).await.map_err(Refusal::from)?.0.end;
    let before = if before == END { Some(end) } else { u64::try_from(before).ok().filter(|before| *before <= end) };
    let bounds = client
        .caller()
        .delete_records(partition, before.ok_or(Error::OffsetOutOfRange)?)
        .await
        .map_err(Refusal::from)?;
    Ok(bounds.start as i64)
}
