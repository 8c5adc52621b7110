//! The requests about groups.

use std::collections::BTreeMap;

use fabriq_protocol::{
    GroupId,
    fault::Code,
    group::{self, Author, Commit, DeleteGroup, GroupEntry, GroupPage, ListGroups, Offset},
    reply::Done,
    topic::Bounds,
};

use crate::{Caller, Failure, Leaders, Start, topics::in_order};

/// A group, beside the ends of what it reads.
pub struct Group {
    pub name: String,
    pub readers: u32,
    /// For each partition of each topic in which it has an offset.
    pub offsets: Vec<GroupOffset>,
}

pub struct GroupOffset {
    pub topic: String,
    pub partition: u16,
    pub offset: Option<u64>,
    pub bounds: Bounds,
}

impl GroupOffset {
    /// How many records it has yet to get, counting those that retention has taken from it.
    pub fn lag(&self) -> u64 {
        self.bounds.end.saturating_sub(self.offset.unwrap_or(self.bounds.start))
    }
}

impl<L: Leaders> Caller<L> {
    fn shard_of_group(&self, name: &str) -> Result<GroupId, Failure> {
        group::check_name(name)?;
        Ok(group::shard_of(name, self.leaders().shards()))
    }

    pub async fn find_group(&self, name: &str) -> Result<Option<GroupEntry>, Failure> {
        let list = ListGroups { name: Some(name.to_owned()), from: [0, 0] };
        Ok(self.read::<GroupPage>(self.shard_of_group(name)?, list.into()).await?.groups.pop())
    }

    /// The groups of these shards that the key may see, by name.
    pub async fn list_groups(&self, shards: impl Iterator<Item = GroupId>) -> Result<Vec<GroupEntry>, Failure> {
        let list = |shard| {
            let caller = self.clone();
            async move {
                let mut groups = Vec::new();
                let mut next = Some([0, 0]);
                while let Some(from) = next {
                    let page: GroupPage = caller.read(shard, ListGroups { name: None, from }.into()).await?;
                    groups.extend(page.groups);
                    next = page.next;
                }
                Ok(groups)
            }
        };
        let shares: Result<Vec<_>, Failure> = in_order(shards.map(list)).await.into_iter().collect();
        let mut groups = shares?.concat();
        groups.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(groups)
    }

    /// Each topic is asked once.
    pub async fn with_lag(&self, entries: Vec<GroupEntry>) -> Result<Vec<Group>, Failure> {
        let mut topics: BTreeMap<String, Vec<Bounds>> = BTreeMap::new();
        let mut groups = Vec::new();
        for GroupEntry { name, readers, offsets: stored, .. } in entries {
            let mut offsets = Vec::new();
            for stored in stored.chunk_by(|one, other| one.topic == other.topic) {
                let topic = &stored[0].topic;
                if !topics.contains_key(topic) {
                    let bounds = match async { self.bounds(&self.retained(topic).await?).await }.await {
                        Err(failure) if failure.is(Code::NOT_FOUND) => Vec::new(),
                        bounds => bounds?,
                    };
                    topics.insert(topic.clone(), bounds);
                }
                offsets.extend((0..).zip(&topics[topic]).map(|(partition, &bounds)| {
                    let offset =
                        stored.binary_search_by_key(&partition, |one| one.partition).ok().map(|at| stored[at].offset);
                    GroupOffset { topic: topic.clone(), partition, offset, bounds }
                }));
            }
            groups.push(Group { name, readers, offsets });
        }
        Ok(groups)
    }

    pub async fn groups(&self) -> Result<Vec<Group>, Failure> {
        self.with_lag(self.list_groups(0..self.leaders().shards()).await?).await
    }

    pub async fn group(&self, name: &str) -> Result<Group, Failure> {
        let entry = self.find_group(name).await?.ok_or_else(|| no_group(name))?;
        Ok(self.with_lag(vec![entry]).await?.remove(0))
    }

    pub async fn commit(&self, group: &str, author: Author, offsets: Vec<Offset>) -> Result<(), Failure> {
        let commit = Commit { group: group.to_owned(), author, offsets };
        self.call::<Done>(self.shard_of_group(group)?, self.leaders().deadline(), |_| commit.clone().into())
            .await
            .map(drop)
    }

    /// Moves a group that has no readers, in all partitions of a topic. A missing group is made.
    pub async fn reset_group(&self, group: &str, topic: &str, to: Start) -> Result<(), Failure> {
        group::check_name(group)?;
        let retained = self.retained(topic).await?;
        let offsets = self.resolve(&retained, (0..retained.layout.partitions).collect(), to).await?;
        self.commit(group, Author::Operator, offsets_in(topic, offsets)).await
    }

    pub async fn delete_group(&self, name: &str) -> Result<(), Failure> {
        self.find_group(name).await?.ok_or_else(|| no_group(name))?;
        let delete = DeleteGroup { group: name.to_owned() };
        self.call::<Done>(self.shard_of_group(name)?, self.leaders().deadline(), |_| delete.clone().into())
            .await
            .map(drop)
    }
}

pub(crate) fn offsets_in(topic: &str, offsets: impl IntoIterator<Item = (u16, u64)>) -> Vec<Offset> {
    offsets
        .into_iter()
        .map(|(partition, offset)| Offset { topic: topic.to_owned(), partition, offset, note: String::new() })
        .collect()
}

fn no_group(name: &str) -> Failure {
    Failure::new(Code::NOT_FOUND, format!("there is no group `{name}`; one exists once it has stored an offset"))
}
