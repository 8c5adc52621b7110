//! ListOffsets: the start or end of partitions, or their first record of some time.

use fabriq_protocol::{MILLISECOND, access::Scope, limits::UNPACKED_BYTES_MAX};

use super::Request;
use crate::{
    call::{Call, Client, check_epoch, distinct, flatten, gather, regroup},
    cluster::LEADER_EPOCH,
    error::Error,
    wire::{ByTopic, NO_THROTTLE, Parsed, Reader, Since, Writer},
};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const UNKNOWN: i64 = -1;

pub struct ListOffsets(ByTopic<Wanted>);

struct Wanted {
    number: i32,
    epoch: Option<i32>,
    time: i64,
}

impl Request for ListOffsets {
    fn read(from: &mut Reader) -> Parsed<Self> {
        let (_replica, _isolation) = (from.get::<i32>()?, from.since::<i8>(2)?);
        let topics =
            from.by_topic(|from| Ok(Wanted { number: from.get()?, epoch: from.since(4)?, time: from.get()? }))?;
        distinct(topics, |wanted| wanted.number).map(Self)
    }

    async fn answer(self, call: &mut Call, out: &mut Writer) {
        let found = gather(flatten(&self.0).map(|(name, wanted)| wanted.find(name, &call.client))).await;
        let numbers = flatten(&self.0).map(|(_, wanted)| wanted.number);
        out.put(Since(2, NO_THROTTLE));
        out.by_topic(regroup(&self.0, numbers.zip(found)), |out, (number, found)| {
            let (time, offset) = found.unwrap_or((UNKNOWN, UNKNOWN));
            out.put((
                number,
                Error::of(&found),
                time,
                offset,
                Since(4, if offset == UNKNOWN { -1 } else { LEADER_EPOCH }),
            ));
        });
    }
}

impl Wanted {
    /// A time and an offset.
    async fn find(&self, name: &str, client: &Client) -> Result<(i64, i64), Error> {
        let partition = client.partition(name, self.number, Scope::SEE)?;
        check_epoch(self.epoch)?;
        let time = u64::try_from(self.time).ok().map(|time| time.saturating_mul(MILLISECOND));
        // A search by time decompresses a batch.
        let _room = client.door.fetched_bytes.acquire_many(time.map_or(0, |_| UNPACKED_BYTES_MAX as u32)).await;
        let found = client.caller().seek(partition, time).await;
        let (bounds, found_at) = found.map_err(|failure| Error::about_topic(&failure, Error::LeaderNotAvailable))?;
        match self.time {
            LATEST => Ok((UNKNOWN, bounds.end as i64)),
            EARLIEST => Ok((UNKNOWN, bounds.start as i64)),
            0.. => Ok(found_at.map_or((UNKNOWN, UNKNOWN), |time| ((time / MILLISECOND) as i64, bounds.found as i64))),
            _ => Err(Error::UnsupportedVersion),
        }
    }
}
