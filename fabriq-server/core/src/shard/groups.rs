//! The requests about groups: who may store which offsets, and what each key sees.

use fabriq_protocol::{
    GroupId, Micros,
    access::Scope,
    fault::{Code, Fault},
    group::{
        self, Assigned, Assignment, Attend, Author, Commit, GroupEntry, GroupPage, ListGroups, Offset, PutGroupMetadata,
    },
    limits::{self, check_size},
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    admission::check_load,
    parts::Parts,
    proposals::Completion,
    proposer::Proposer,
    readers::{Readers, Standing},
};
use crate::{
    context::Context,
    mail::{Caller, FIRST_BROKER_CLIENT},
    state::{
        groups::{Groups, StoredGroup, StoredOffset},
        op::{ChangeGroup, GroupChange},
        partitions::PartitionId,
        resets::Admitted,
    },
};

const PAGE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct GroupLeader {
    readers: Readers,
    /// The resets and admissions that are not yet applied. Until they are, the readers concerned would be misjudged.
    pending: Vec<Pending>,
}

struct Pending {
    index: u64,
    group: String,
    /// Unless it concerns all.
    reader: Option<u64>,
}

impl GroupLeader {
    pub fn new(now: Micros) -> Self {
        Self { readers: Readers::new(now), pending: Vec::new() }
    }

    pub fn tick(&mut self, now: Micros) {
        self.readers.expire(now);
    }

    pub fn request<'a>(&'a mut self, caller: Caller, parts: &'a Parts, context: &'a Context) -> GroupRequest<'a> {
        let replica = parts.group.replica();
        self.pending.retain(|pending| pending.index > replica.applied().index);
        GroupRequest {
            caller,
            shard: parts.id,
            term: replica.term(),
            pending: &self.pending,
            groups: &parts.state.groups,
            readers: &mut self.readers,
            context,
        }
    }

    pub fn attend(
        &mut self,
        caller: Caller,
        attend: Attend,
        proposer: &mut Proposer,
        parts: &mut Parts,
        context: &mut Context,
    ) -> Result<(), Fault> {
        check_load(0, context)?;
        let reader = Some(attend.reader);
        let (assignment, admission) = self.request(caller, parts, context).attend(attend)?;
        if let Some(admission) = admission {
            self.pending.push(Pending {
                index: parts.group.replica().next_index(),
                group: admission.name.clone(),
                reader,
            });
            proposer.propose(&admission, Completion::Nothing, parts, context);
        }
        context.answer(caller, assignment);
        Ok(())
    }

    pub fn change(
        &mut self,
        caller: Caller,
        work_out: impl FnOnce(GroupRequest) -> Result<ChangeGroup, Fault>,
        proposer: &mut Proposer,
        parts: &mut Parts,
        context: &mut Context,
    ) -> Result<(), Fault> {
        check_load(0, context)?;
        let op = work_out(self.request(caller, parts, context))?;
        if op.change.is_reset() {
            self.pending.push(Pending {
                index: parts.group.replica().next_index(),
                group: op.name.clone(),
                reader: None,
            });
            self.readers.expire(context.now);
        }
        proposer.propose(&op, Completion::Answer(caller), parts, context);
        Ok(())
    }
}

/// One request, at the leader of a shard.
pub(super) struct GroupRequest<'a> {
    caller: Caller,
    shard: GroupId,
    term: u64,
    pending: &'a [Pending],
    groups: &'a Groups,
    readers: &'a mut Readers,
    context: &'a Context,
}

impl GroupRequest<'_> {
    fn now(&self) -> Micros {
        self.context.now
    }

    /// The group, if it exists.
    fn find(&self, name: &str) -> Result<Option<&StoredGroup>, Fault> {
        group::check_name(name)?;
        if group::shard_of(name, self.context.config.shards) != self.shard {
            return Err(Fault::invalid("the request was sent to another shard than that of its group"));
        }
        Ok(self.groups.get(name))
    }

    fn check_room(&self, name: &str) -> Result<(), Fault> {
        let count = self.groups.count() + usize::from(self.find(name)?.is_none());
        check_size("the number of groups on one shard", count, limits::GROUPS_MAX, "groups")
    }

    fn check_no_members(&self, name: &str) -> Result<(), Fault> {
        if self.find(name)?.is_some_and(|group| group.members > 0) {
            return Err(Fault::new(
                Code::CONFLICT,
                format!("group `{name}` has consumers of another protocol; stop them first"),
            ));
        }
        Ok(())
    }

    fn check_no_readers(&self, name: &str) -> Result<(), Fault> {
        if self.readers.count(name, self.now()) > 0 {
            return Err(Fault::new(Code::CONFLICT, format!("group `{name}` has readers; stop them first")));
        }
        Ok(())
    }

    fn check_coordinator(&self, term: u64) -> Result<(), Fault> {
        if self.caller.client < FIRST_BROKER_CLIENT || term != self.term {
            return Err(Fault::new(Code::LEASE_LOST, "another node coordinates the group now"));
        }
        Ok(())
    }

    /// Those that have attended since the group's last reset, if it has had one.
    fn admitted(&self, name: &str, reader: u64) -> Result<Option<&[Admitted]>, Fault> {
        if self.pending.iter().any(|pending| pending.group == name && pending.reader.is_none_or(|one| one == reader)) {
            return Err(Fault::elsewhere(format!("group `{name}` is being reset")));
        }
        Ok(self.groups.resets.get(name).map(|reset| &reset.readers[..]))
    }

    /// With the entry that admits the reader, if this is its first time since a reset.
    fn attend(self, attend: Attend) -> Result<(Assignment, Option<ChangeGroup>), Fault> {
        let Attend { group: name, reader, holding, .. } = &attend;
        self.check_no_members(name)?;
        let layout = self.context.metadata.retained(&attend.topic)?.layout;
        let group = self.groups.get(name);
        let has_begun = group.is_some_and(|group| group.has_begun(layout.topic));
        let stale = holding
            .iter()
            .fold(0, |seed, (number, offset)| xxh3_64_with_seed(&offset.to_le_bytes(), seed ^ u64::from(*number)));
        let admitted = self.admitted(name, *reader)?;
        let own = admitted.map(|all| all.iter().find(|one| one.reader == *reader));
        let has_missed_reset = !holding.is_empty() && own.is_some_and(|own| own.is_none_or(|own| own.stale == stale));
        let is_alone = admitted.is_some_and(|all| all.iter().all(|one| one.reader == *reader));
        let admit =
            || ChangeGroup { name: name.clone(), change: GroupChange::Admit(Admitted { reader: *reader, stale }) };
        let admission = (own == Some(None) && attend.absence > 0).then(admit);
        let standing = Standing { has_begun, has_missed_reset, is_alone };
        let share = self.readers.attend(attend, layout.topic, layout.partitions, standing, self.context.now)?;
        let assigned = |(number, is_kept)| {
            let stored = group.and_then(|group| group.offset(PartitionId { topic: layout.topic, number }));
            Assigned { partition: number, stored, is_kept }
        };
        let partitions = share.partitions.into_iter().map(assigned).collect();
        Ok((Assignment { partitions, has_begun, is_pending: share.is_pending, has_missed_reset }, admission))
    }

    fn resolve(&self, Offset { topic, partition, offset, note }: Offset) -> Result<StoredOffset, Fault> {
        check_size("the offset's note", note.len(), group::NOTE_BYTES_MAX, "bytes")?;
        let layout = self.context.metadata.retained(&topic)?.layout;
        if partition >= layout.partitions {
            return Err(Fault::new(Code::NOT_FOUND, format!("topic `{topic}` has no partition {partition}")));
        }
        Ok(StoredOffset { partition: PartitionId { topic: layout.topic, number: partition }, offset, note })
    }

    pub fn commit(self, Commit { group: name, author, offsets }: Commit) -> Result<ChangeGroup, Fault> {
        self.check_room(&name)?;
        let offsets: Vec<StoredOffset> = offsets.into_iter().map(|one| self.resolve(one)).collect::<Result<_, _>>()?;
        let group = self.groups.get(&name);
        let is_new = |new: &&StoredOffset| group.is_none_or(|group| group.offset(new.partition).is_none());
        let count = group.map_or(0, |group| group.offsets.len()) + offsets.iter().filter(is_new).count();
        check_size("the group", count, limits::GROUP_OFFSETS_MAX, "offsets")?;
        let change = match author {
            Author::Reader(reader) => {
                self.check_no_members(&name)?;
                let has_missed_reset =
                    self.admitted(&name, reader)?.is_some_and(|all| all.iter().all(|one| one.reader != reader));
                for PartitionId { topic, number } in offsets.iter().map(|one| one.partition) {
                    self.readers.check_owner(&name, (topic, number), reader, has_missed_reset, self.now())?;
                }
                GroupChange::Advance(offsets)
            }
            Author::Coordinator(term) => {
                self.check_coordinator(term).and_then(|()| self.check_no_readers(&name))?;
                GroupChange::Set(offsets)
            }
            Author::Founder
                if offsets.array_windows().any(|[one, next]| one.partition.topic != next.partition.topic) =>
            {
                return Err(Fault::invalid("a group begins in one topic at a time"));
            }
            Author::Founder => self.check_no_members(&name).map(|()| GroupChange::Begin(offsets))?,
            Author::Operator => {
                self.check_no_members(&name).and_then(|()| self.check_no_readers(&name))?;
                GroupChange::Reset(offsets)
            }
        };
        Ok(ChangeGroup { name, change })
    }

    pub fn put_metadata(
        self,
        PutGroupMetadata { group: name, term, members, metadata }: PutGroupMetadata,
    ) -> Result<ChangeGroup, Fault> {
        self.check_coordinator(term)?;
        self.check_room(&name)?;
        self.check_no_readers(&name)?;
        check_size("the group's metadata", metadata.len(), group::METADATA_BYTES_MAX, "bytes")?;
        Ok(ChangeGroup { name, change: GroupChange::Metadata { members, metadata } })
    }

    pub fn delete(self, name: String) -> Result<ChangeGroup, Fault> {
        let metadata = &self.context.metadata;
        let rights = metadata.rights(self.caller.key)?;
        let topics = self.find(&name)?.into_iter().flat_map(|group| &group.offsets);
        let mut topics = topics.filter_map(|stored| metadata.topics.get(&stored.partition.topic));
        topics.try_for_each(|topic| rights.check(Scope::POP, &topic.name))?;
        self.check_no_members(&name).and_then(|()| self.check_no_readers(&name))?;
        Ok(ChangeGroup { name, change: GroupChange::Delete })
    }

    /// A key sees a group's offsets in the topics that it has a right on.
    pub fn list(self, list: &ListGroups) -> Result<GroupPage, Fault> {
        let metadata = &self.context.metadata;
        let rights = metadata.rights(self.caller.key)?;
        let sees_all = rights.allows(Scope::ADMIN, "");
        let offset = |StoredOffset { partition, offset, note }: &StoredOffset| {
            let topic = metadata.topics.get(&partition.topic).filter(|topic| rights.allows(Scope::SEE, &topic.name))?;
            Some(Offset { topic: topic.name.clone(), partition: partition.number, offset: *offset, note: note.clone() })
        };
        let entry = |group: &StoredGroup| {
            let offsets: Vec<Offset> = group.offsets.iter().filter_map(offset).collect();
            let sees_metadata = sees_all && list.name.is_some() && self.caller.client >= FIRST_BROKER_CLIENT;
            (sees_all || !offsets.is_empty()).then(|| GroupEntry {
                name: group.name.clone(),
                readers: group.members + self.readers.count(&group.name, self.now()),
                offsets,
                metadata: if sees_metadata { group.metadata.clone() } else { Vec::new() },
            })
        };
        if let Some(name) = &list.name {
            return Ok(GroupPage { groups: Vec::from_iter(self.find(name)?.and_then(entry)), next: None });
        }
        let mut page = GroupPage { groups: Vec::new(), next: None };
        let mut bytes = 0;
        for (place, group) in self.groups.from(list.from) {
            if bytes >= PAGE_BYTES {
                page.next = Some(place);
                break;
            }
            bytes += group.name.len() + group.offsets.iter().map(|stored| 64 + stored.note.len()).sum::<usize>();
            page.groups.extend(entry(group));
        }
        Ok(page)
    }
}
