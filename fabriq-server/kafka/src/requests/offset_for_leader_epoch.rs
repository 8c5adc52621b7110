//! OffsetForLeaderEpoch: where an epoch ends. There is only one, so that is the end of the partition.

use fabriq_protocol::access::Scope;

use super::Request;
use crate::{
    call::{Call, Client, check_epoch, flatten, gather, regroup},
    cluster::LEADER_EPOCH,
    error::Error,
    wire::{ByTopic, NO_THROTTLE, Parsed, Reader, Writer},
};

/// Each partition with the epoch that the client takes for the current one, and the one that it asks about.
pub struct OffsetForLeaderEpoch(ByTopic<(i32, i32, i32)>);

impl Request for OffsetForLeaderEpoch {
    fn read(from: &mut Reader) -> Parsed<Self> {
        let _replica = from.since::<i32>(3)?;
        from.by_topic(Reader::get).map(Self)
    }

    async fn answer(self, call: &mut Call, out: &mut Writer) {
        let ends =
            gather(flatten(&self.0).map(|(name, &(number, current, _))| end_of(&call.client, name, number, current)))
                .await;
        let numbers = flatten(&self.0).map(|(_, (number, ..))| *number);
        out.put(NO_THROTTLE);
        out.by_topic(regroup(&self.0, numbers.zip(ends)), |out, (number, end)| {
            out.put((Error::of(&end), number, end.map_or((-1, -1), |end| (LEADER_EPOCH, end))));
        });
    }
}

async fn end_of(client: &Client, name: &str, number: i32, epoch: i32) -> Result<i64, Error> {
    let partition = client.partition(name, number, Scope::SEE)?;
    check_epoch(Some(epoch))?;
    let found = client.caller().seek(partition, None).await;
    found
        .map(|(bounds, _)| bounds.end as i64)
        .map_err(|failure| Error::about_topic(&failure, Error::NotLeaderOrFollower))
}
