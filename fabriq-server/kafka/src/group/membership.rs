//! One group's members, through their rebalances. It does no I/O, and is told the time.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    time::Duration,
};

use bytes::Bytes;
use fabriq_protocol::{group::METADATA_BYTES_MAX, limits::GROUP_MEMBERS_MAX};
use tokio::{sync::oneshot, time::Instant};

use super::{GroupMetadata, Member};
use crate::error::Error;

const SESSIONS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(1800);

/// An empty group waits this long for the members that start together.
const GATHERING: Duration = Duration::from_millis(300);

pub type Reply<T> = oneshot::Sender<Result<T, Error>>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Phase {
    Empty,
    /// It collects joins, between these times.
    Joining {
        earliest: Instant,
        latest: Instant,
    },
    /// It awaits the leader's assignment.
    Syncing {
        latest: Instant,
    },
    Stable,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Joining { .. } => "PreparingRebalance",
            Self::Syncing { .. } => "CompletingRebalance",
            Self::Stable => "Stable",
        }
    }
}

/// Who a request says that it is from.
pub struct Credentials {
    pub generation: i32,
    pub id: String,
    pub instance: Option<String>,
}

pub struct Join {
    /// Empty the first time.
    pub id: String,
    /// What it gets if so.
    pub fresh_id: String,
    /// It must come again with that id, so that a client which gives up leaves no member behind.
    pub confirms_id: bool,
    pub protocol_type: String,
    pub member: Member,
}

#[derive(Debug, Default, PartialEq)]
pub struct Joined {
    pub generation: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    pub id: String,
    /// For the leader: each member's id, instance and metadata.
    pub members: Vec<(String, Option<String>, Bytes)>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Synced {
    pub protocol_type: String,
    pub protocol: String,
    pub assignment: Bytes,
}

pub struct Membership {
    metadata: GroupMetadata,
    phase: Phase,
    /// What its members subscribe to, and some that have left did.
    topics: BTreeSet<String>,
    /// Those of the stored metadata that have not been heard. An instance may have got another id since it was stored.
    unheard: BTreeSet<String>,
    expiries: BTreeMap<String, Instant>,
    /// The ids that were given out and not yet used, each with its expiry.
    promised: BTreeMap<String, Instant>,
    joining: BTreeMap<String, Reply<Joined>>,
    syncing: BTreeMap<String, Reply<Synced>>,
    is_unsaved: bool,
    /// They go out once the metadata is saved.
    replies: Vec<Box<dyn FnOnce() + Send>>,
}

impl Membership {
    pub fn new(metadata: GroupMetadata, now: Instant) -> Self {
        Self {
            phase: if metadata.members.is_empty() { Phase::Empty } else { Phase::Stable },
            topics: metadata.topics(),
            unheard: metadata.members.keys().cloned().collect(),
            expiries: metadata.members.iter().map(|(id, member)| (id.clone(), now + member.session)).collect(),
            metadata,
            promised: BTreeMap::new(),
            joining: BTreeMap::new(),
            syncing: BTreeMap::new(),
            is_unsaved: false,
            replies: Vec::new(),
        }
    }

    pub fn metadata(&self) -> &GroupMetadata {
        &self.metadata
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn topics(&self) -> &BTreeSet<String> {
        &self.topics
    }

    pub fn is_idle(&self) -> bool {
        self.phase == Phase::Empty && self.promised.is_empty()
    }

    /// The metadata, if it must be stored before anybody is answered.
    pub fn take_unsaved(&mut self) -> Option<&GroupMetadata> {
        std::mem::take(&mut self.is_unsaved).then_some(&self.metadata)
    }

    pub fn send_replies(&mut self) {
        self.replies.drain(..).for_each(|send| send());
    }

    pub fn reply<T: Send + 'static>(&mut self, to: Reply<T>, result: Result<T, Error>) {
        self.replies.push(Box::new(move || drop(to.send(result))));
    }

    fn id_of(&self, instance: Option<&str>) -> Option<&String> {
        let instance = instance?;
        self.metadata.members.iter().find(|(_, member)| member.instance.as_deref() == Some(instance)).map(|(id, _)| id)
    }

    fn check_id(&self, id: &str, instance: Option<&str>) -> Result<(), Error> {
        match self.metadata.members.get(id) {
            Some(member) if instance.is_none() || member.instance.as_deref() == instance => Ok(()),
            _ if self.id_of(instance).is_some_and(|holder| !self.unheard.contains(holder)) => {
                Err(Error::FencedInstanceId)
            }
            _ => Err(Error::UnknownMemberId),
        }
    }

    fn renew(&mut self, id: &str, now: Instant) {
        self.unheard.remove(id);
        self.expiries.insert(id.to_owned(), now + self.metadata.members[id].session);
    }

    /// A request of a member of this generation shows that it lives.
    fn hear(&mut self, from: &Credentials, now: Instant) -> Result<(), Error> {
        self.check_id(&from.id, from.instance.as_deref())?;
        if from.generation != self.metadata.generation {
            return Err(Error::IllegalGeneration);
        }
        self.renew(&from.id, now);
        Ok(())
    }

    pub fn heartbeat(&mut self, from: &Credentials, now: Instant) -> Result<(), Error> {
        self.hear(from, now)?;
        if matches!(self.phase, Phase::Joining { .. }) { Err(Error::RebalanceInProgress) } else { Ok(()) }
    }

    /// Someone who assigns partitions without the group may commit while it is empty.
    pub fn check_commit(&mut self, from: &Credentials, now: Instant) -> Result<(), Error> {
        if from.generation < 0 && self.phase == Phase::Empty {
            return Ok(());
        }
        self.hear(from, now)?;
        if matches!(self.phase, Phase::Syncing { .. }) { Err(Error::RebalanceInProgress) } else { Ok(()) }
    }

    /// Returns the id that the member has had, if it is one already.
    fn check_join(&self, Join { id, protocol_type, member, .. }: &Join) -> Result<Option<String>, Error> {
        if !SESSIONS.contains(&member.session) {
            return Err(Error::InvalidSessionTimeout);
        }
        let earlier = match id.as_str() {
            "" => self.id_of(member.instance.as_deref()).cloned(),
            _ if self.promised.contains_key(id) && member.instance.is_none() => None,
            _ => self.check_id(id, member.instance.as_deref()).map(|()| Some(id.clone()))?,
        };
        let others =
            || self.metadata.members.iter().filter(|(id, _)| Some(*id) != earlier.as_ref()).map(|(_, other)| other);
        let is_shared = |(name, _): &(String, Bytes)| others().all(|other| other.metadata(name).is_some());
        let is_same_type = others().next().is_none() || *protocol_type == self.metadata.protocol_type;
        if !is_same_type || !member.protocols.iter().any(is_shared) {
            return Err(Error::InconsistentGroupProtocol);
        }
        let count = others().count() + self.promised.keys().filter(|promised| *promised != id).count();
        // The other half is for the assignments.
        if count >= GROUP_MEMBERS_MAX
            || others().chain([member]).map(Member::bytes).sum::<usize>() > METADATA_BYTES_MAX / 2
        {
            return Err(Error::GroupMaxSizeReached);
        }
        Ok(earlier)
    }

    pub fn join(&mut self, join: Join, to: Reply<Joined>, now: Instant) {
        let earlier = match self.check_join(&join) {
            Ok(earlier) => earlier,
            Err(error) => return self.reply(to, Err(error)),
        };
        let Join { id, fresh_id, confirms_id, protocol_type, mut member } = join;
        if id.is_empty() && confirms_id && member.instance.is_none() {
            self.promised.insert(fresh_id, now + member.session);
            return self.reply(to, Err(Error::MemberIdRequired));
        }
        let id = if id.is_empty() { fresh_id } else { id };
        let is_replacing = earlier.as_ref().is_some_and(|earlier| *earlier != id);
        let farewell = if is_replacing { Error::FencedInstanceId } else { Error::RebalanceInProgress };
        let old = earlier.as_ref().and_then(|earlier| self.remove(earlier, farewell));
        let topics = member.topics(&protocol_type);
        let needs_no_rebalance = old.as_ref().is_some_and(|old| match self.phase {
            // What a restarted member owns is in its metadata, and does not count.
            Phase::Stable if is_replacing => {
                let subscribed = |topics: Vec<String>| BTreeSet::from_iter(topics);
                member.metadata(&self.metadata.protocol).is_some()
                    && subscribed(old.topics(&protocol_type)) == subscribed(topics.clone())
            }
            Phase::Stable => old.protocols == member.protocols && id != self.metadata.leader,
            Phase::Syncing { .. } => old.protocols == member.protocols && !is_replacing,
            Phase::Empty | Phase::Joining { .. } => false,
        });
        if let Some(old) = old {
            member.assignment = old.assignment;
            member.instance = old.instance;
        }
        self.promised.remove(&id);

        self.metadata.protocol_type = protocol_type;
        self.metadata.members.insert(id.clone(), member);
        if !topics.iter().all(|topic| self.topics.contains(topic)) {
            self.topics = self.metadata.topics();
        }
        self.renew(&id, now);
        // A leader that has restarted is told its old id, so that it makes no assignment which nobody would get.
        let joined = needs_no_rebalance.then(|| self.joined(&id));
        if earlier.as_ref() == Some(&self.metadata.leader) {
            self.metadata.leader.clone_from(&id);
        }
        if let Some(joined) = joined {
            self.is_unsaved |= is_replacing;
            return self.reply(to, Ok(joined));
        }
        self.joining.insert(id, to);
        self.rebalance(now);
    }

    fn joined(&self, id: &str) -> Joined {
        let GroupMetadata { generation, protocol_type, protocol, leader, members } = &self.metadata;
        let entry = |(id, member): (&String, &Member)| {
            (id.clone(), member.instance.clone(), member.metadata(protocol).cloned().unwrap_or_default())
        };
        Joined {
            generation: *generation,
            protocol_type: protocol_type.clone(),
            protocol: protocol.clone(),
            leader: leader.clone(),
            id: id.to_owned(),
            members: if id == leader { members.iter().map(entry).collect() } else { Vec::new() },
        }
    }

    fn synced(&self, id: &str) -> Synced {
        let GroupMetadata { protocol_type, protocol, members, .. } = &self.metadata;
        Synced {
            protocol_type: protocol_type.clone(),
            protocol: protocol.clone(),
            assignment: members[id].assignment.clone(),
        }
    }

    pub fn sync(&mut self, from: &Credentials, assignments: Vec<(String, Bytes)>, to: Reply<Synced>, now: Instant) {
        if let Err(error) = self.heartbeat(from, now) {
            return self.reply(to, Err(error));
        }
        if self.phase == Phase::Stable {
            return self.reply(to, Ok(self.synced(&from.id)));
        }
        if assignments.iter().map(|(_, assignment)| assignment.len()).sum::<usize>() > METADATA_BYTES_MAX / 2 {
            return self.reply(to, Err(Error::GroupMaxSizeReached));
        }
        if let Some(earlier) = self.syncing.insert(from.id.clone(), to) {
            self.reply(earlier, Err(Error::RebalanceInProgress));
        }
        if from.id != self.metadata.leader {
            return;
        }
        let mut assignments = BTreeMap::from_iter(assignments);
        for (id, member) in &mut self.metadata.members {
            member.assignment = Bytes::copy_from_slice(&assignments.remove(id).unwrap_or_default());
        }
        (self.phase, self.is_unsaved) = (Phase::Stable, true);
        for (id, to) in std::mem::take(&mut self.syncing) {
            self.renew(&id, now);
            self.reply(to, Ok(self.synced(&id)));
        }
    }

    /// An administrator names a static member by its instance alone.
    pub fn leave(&mut self, id: &str, instance: Option<&str>, now: Instant) -> Result<(), Error> {
        let id =
            if id.is_empty() { self.id_of(instance).ok_or(Error::UnknownMemberId)?.clone() } else { id.to_owned() };
        if self.promised.remove(&id).is_none() {
            self.check_id(&id, instance)?;
            self.remove(&id, Error::UnknownMemberId);
            self.rebalance(now);
        }
        Ok(())
    }

    /// What it still waits for gets this error.
    fn remove(&mut self, id: &str, error: Error) -> Option<Member> {
        if let Some(to) = self.joining.remove(id) {
            self.reply(to, Err(error));
        }
        if let Some(to) = self.syncing.remove(id) {
            self.reply(to, Err(error));
        }
        self.expiries.remove(id);
        self.metadata.members.remove(id)
    }

    fn patience(&self) -> Duration {
        self.metadata.members.values().map(|member| member.rebalance).max().unwrap_or_default()
    }

    fn rebalance(&mut self, now: Instant) {
        for (id, to) in std::mem::take(&mut self.syncing) {
            self.renew(&id, now);
            self.reply(to, Err(Error::RebalanceInProgress));
        }
        if !matches!(self.phase, Phase::Joining { .. }) {
            let earliest = if self.phase == Phase::Empty { now + GATHERING } else { now };
            self.phase = Phase::Joining { earliest, latest: earliest.max(now + self.patience()) };
        }
        self.try_next_generation(now);
    }

    /// Removes the members that are late, and ends the phase whose time is up.
    pub fn advance(&mut self, now: Instant) {
        self.promised.retain(|_, expiry| *expiry > now);
        let is_late = |(id, member): &(&String, &Member)| {
            let is_overdue = match self.phase {
                Phase::Joining { latest, .. } => now >= latest && member.instance.is_none(),
                Phase::Syncing { latest } => now >= latest,
                Phase::Empty | Phase::Stable => false,
            };
            (is_overdue || self.expiries[*id] <= now)
                && !self.joining.contains_key(*id)
                && !self.syncing.contains_key(*id)
        };
        let late: Vec<String> = self.metadata.members.iter().filter(is_late).map(|(id, _)| id.clone()).collect();
        for id in &late {
            self.remove(id, Error::UnknownMemberId);
        }
        if late.is_empty() { self.try_next_generation(now) } else { self.rebalance(now) }
    }

    fn try_next_generation(&mut self, now: Instant) {
        let Phase::Joining { earliest, latest } = self.phase else { return };
        if self.metadata.members.is_empty() {
            self.metadata = GroupMetadata {
                generation: self.metadata.generation.wrapping_add(1).max(1),
                ..GroupMetadata::default()
            };
            (self.phase, self.is_unsaved) = (Phase::Empty, true);
            return self.topics.clear();
        }
        let are_all_here = self.joining.len() == self.metadata.members.len() && self.promised.is_empty();
        let Some(first) = self.joining.keys().next().filter(|_| now >= if are_all_here { earliest } else { latest })
        else {
            return;
        };
        if !self.joining.contains_key(&self.metadata.leader) {
            self.metadata.leader.clone_from(first);
        }
        self.metadata.protocol = self.elect_protocol();
        self.metadata.generation = self.metadata.generation.wrapping_add(1).max(1);
        self.phase = Phase::Syncing { latest: now + self.patience().max(*SESSIONS.start()) };
        for (id, to) in std::mem::take(&mut self.joining) {
            self.renew(&id, now);
            self.reply(to, Ok(self.joined(&id)));
        }
    }

    /// Each member votes for its favourite among those that all know.
    fn elect_protocol(&self) -> String {
        let members = || self.metadata.members.values();
        let known = self.metadata.members[&self.metadata.leader].protocols.iter().map(|(name, _)| name);
        let shared: Vec<&String> =
            known.filter(|name| members().all(|member| member.metadata(name).is_some())).collect();
        let votes = |name: &&String| {
            members()
                .filter(|member| {
                    member.protocols.iter().map(|(name, _)| name).find(|name| shared.contains(name)) == Some(name)
                })
                .count()
        };
        shared.iter().copied().rev().max_by_key(votes).cloned().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests;
