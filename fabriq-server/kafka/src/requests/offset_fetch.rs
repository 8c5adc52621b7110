//! OffsetFetch: where a group goes on.

use std::collections::BTreeMap;

use fabriq_protocol::access::Scope;

use super::Request;
use crate::{
    call::{Call, flatten, regroup},
    error::Error,
    wire::{ByTopic, NO_THROTTLE, Parsed, Reader, Since, Writer},
};

const NO_OFFSET: i64 = -1;
const NO_EPOCH: i32 = -1;

pub struct OffsetFetch {
    group: String,
    /// `None` asks for all that the group has.
    topics: Option<ByTopic<i32>>,
}

impl Request for OffsetFetch {
    fn read(from: &mut Reader) -> Parsed<Self> {
        Ok(Self { group: from.get()?, topics: from.nullable_structs(Reader::get)? })
    }

    async fn answer(self, call: &mut Call, out: &mut Writer) {
        let client = &call.client;
        let found = client
            .caller()
            .find_group(&self.group)
            .await
            .map_err(|failure| Error::about_group(&failure, Error::Unknown));
        let error = Error::of(&found);
        let stored = found.unwrap_or_default().unwrap_or_default().offsets;
        let topics = self.topics.unwrap_or_else(|| {
            let by_topic = stored.chunk_by(|one, other| one.topic == other.topic);
            by_topic
                .map(|offsets| (offsets[0].topic.clone(), offsets.iter().map(|one| one.partition.into()).collect()))
                .collect()
        });
        let mut stored: BTreeMap<_, _> = stored
            .iter()
            .map(|one| ((&*one.topic, i32::from(one.partition)), (one.offset as i64, &*one.note)))
            .collect();
        let answers = flatten(&topics).map(|(name, &number)| {
            let error = if client.key.entry.allows(Scope::SEE, name) { error } else { Error::TopicAuthorizationFailed };
            // A note goes out once, however often it is asked for.
            let found = stored.get_mut(&(name, number)).map(|(offset, note)| (*offset, std::mem::take(note)));
            (number, found.unwrap_or((NO_OFFSET, "")), error)
        });
        out.put(Since(3, NO_THROTTLE));
        out.by_topic(regroup(&topics, answers), |out, (number, (offset, note), error)| {
            out.put((number, offset, Since(5, NO_EPOCH), note, error))
        });
        out.put(Since(2, error));
    }
}
