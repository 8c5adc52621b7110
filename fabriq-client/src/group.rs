//! Groups of readers, and the offsets that they have stored.

use crate::{Client, Error, Position};

/// A group. It exists once it has stored an offset.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupInfo {
    /// Its name.
    pub name: String,
    /// How many readers it has now.
    pub readers: u32,
    /// One for each partition of each topic that it reads, and that the key may see.
    pub offsets: Vec<GroupOffset>,
}

/// Where a group stands in one partition.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupOffset {
    /// The topic.
    pub topic: String,
    /// The partition.
    pub partition: u16,
    /// Of the record that it reads next, if it has stored one.
    pub offset: Option<u64>,
    /// Of the partition's first record. A group that is before it has been overtaken.
    pub start: u64,
    /// Of the next record that the partition will get.
    pub end: u64,
    /// How many records it is behind the end.
    pub lag: u64,
}

impl GroupInfo {
    /// Over all its partitions.
    pub fn lag(&self) -> u64 {
        self.offsets.iter().map(|one| one.lag).sum()
    }
}

#[doc(hidden)]
impl From<fabriq_calls::Group> for GroupInfo {
    fn from(group: fabriq_calls::Group) -> Self {
        let offset = |one: fabriq_calls::GroupOffset| GroupOffset {
            lag: one.lag(),
            topic: one.topic,
            partition: one.partition,
            offset: one.offset,
            start: one.bounds.start,
            end: one.bounds.end,
        };
        Self { name: group.name, readers: group.readers, offsets: group.offsets.into_iter().map(offset).collect() }
    }
}

impl Client {
    /// All groups, by name.
    pub async fn list_groups(&self) -> Result<Vec<GroupInfo>, Error> {
        Ok(self.caller.groups().await?.into_iter().map(GroupInfo::from).collect())
    }

    /// One group.
    pub async fn group_info(&self, name: &str) -> Result<GroupInfo, Error> {
        Ok(self.caller.group(name).await?.into())
    }

    /// Moves a group to this point in all of a topic's partitions. That is refused while it has readers.
    pub async fn reset_group(&self, name: &str, topic: &str, to: Position) -> Result<(), Error> {
        Ok(self.caller.reset_group(name, topic, to.into()).await?)
    }

    /// Forgets a group's offsets. That is refused while it has readers.
    pub async fn delete_group(&self, name: &str) -> Result<(), Error> {
        Ok(self.caller.delete_group(name).await?)
    }
}
