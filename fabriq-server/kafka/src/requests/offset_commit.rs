//! OffsetCommit: stores where a group goes on.

use fabriq_protocol::{
    access::Scope,
    group::{NOTE_BYTES_MAX, Offset},
};

use super::Request;
use crate::{
    call::{Call, Client, flatten, regroup},
    error::Error,
    group::Credentials,
    wire::{ByTopic, NO_THROTTLE, Parsed, Reader, Since, Writer},
};

pub struct OffsetCommit {
    group: String,
    member: Credentials,
    topics: ByTopic<Position>,
}

struct Position {
    number: i32,
    offset: i64,
    note: Option<String>,
}

impl Request for OffsetCommit {
    fn read(from: &mut Reader) -> Parsed<Self> {
        let (group, member) =
            (from.get()?, Credentials { generation: from.get()?, id: from.get()?, instance: from.since(7)?.flatten() });
        let _retention = if from.version <= 4 { from.get()? } else { -1i64 };
        let topics = from.by_topic(|from| {
            let (number, offset, _epoch) = (from.get()?, from.get()?, from.since::<i32>(6)?);
            Ok(Position { number, offset, note: from.get()? })
        })?;
        Ok(Self { group, member, topics })
    }

    async fn answer(self, call: &mut Call, out: &mut Writer) {
        let client = &*call.client;
        let checked = Vec::from_iter(
            flatten(&self.topics).map(|(name, position)| (position.number, position.check(name, client))),
        );
        let offsets = checked.iter().filter_map(|(_, offset)| offset.clone().ok()).collect();
        let stored = client.door.coordinator.commit(&self.group, &client.key, self.member, offsets).await;
        out.put(Since(3, NO_THROTTLE));
        out.by_topic(regroup(&self.topics, checked), |out, (number, offset)| {
            out.put((number, Error::of(&offset.and(stored))))
        });
    }
}

impl Position {
    fn check(&self, name: &str, client: &Client) -> Result<Offset, Error> {
        let partition = client.partition(name, self.number, Scope::POP)?;
        let note = Some(self.note.clone().unwrap_or_default()).filter(|note| note.len() <= NOTE_BYTES_MAX);
        Ok(Offset {
            topic: partition.name,
            partition: partition.number,
            offset: self.offset.try_into().map_err(|_| Error::OffsetOutOfRange)?,
            note: note.ok_or(Error::OffsetMetadataTooLarge)?,
        })
    }
}
