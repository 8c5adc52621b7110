//! Runs the groups of the shards that this node leads, each behind a lock that its requests take in turn.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use fabriq_broker::{Broker, Key};
use fabriq_calls::{Caller, Failure, Leaders, lock};
use fabriq_protocol::{
    GroupId,
    access::{KeyEntry, Scope},
    fault::Code,
    group::{self, Author, GroupEntry, METADATA_BYTES_MAX, Offset, PutGroupMetadata},
    reply::Done,
};
use tokio::{
    sync::{OwnedMutexGuard, OwnedSemaphorePermit, Semaphore, oneshot},
    time::{Instant, sleep},
};

use super::{Credentials, GroupMetadata, Join, Joined, Phase, Synced, membership::Membership};
use crate::{cluster::Cluster, error::Error};

const GROUPS_MAX: usize = 20_000;
const PROTOCOLS_MAX: usize = 16;
const MEMBER_BYTES_MAX: usize = 256 << 10;
/// Of the members of all groups.
const ALL_BYTES_MAX: usize = 256 << 20;
/// How often a group with members looks at the time, and the node at what it leads.
const TICK: Duration = Duration::from_millis(100);
const LOOK_EVERY: Duration = Duration::from_secs(1);
const IDLE_MAX: Duration = Duration::from_secs(30);

/// `None` until it has been loaded, and after a failure that leaves the stored metadata in doubt.
type Slot = tokio::sync::Mutex<Option<Loaded>>;

struct Loaded {
    term: u64,
    membership: Membership,
    used_at: Instant,
    /// Those that it had offsets in when it was loaded.
    stored_topics: BTreeSet<String>,
    /// Its part of the memory for members, as of its last change.
    room: Option<OwnedSemaphorePermit>,
}

pub struct Coordinator {
    broker: Arc<Broker>,
    groups: Mutex<HashMap<String, Arc<Slot>>>,
    bytes: Arc<Semaphore>,
}

/// A loaded group, for one request at a time.
struct Turn<'a> {
    coordinator: &'a Coordinator,
    name: &'a str,
    slot: OwnedMutexGuard<Option<Loaded>>,
}

impl Coordinator {
    pub fn start(broker: Arc<Broker>) -> Arc<Self> {
        let coordinator =
            Arc::new(Self { broker, groups: Mutex::default(), bytes: Semaphore::new(ALL_BYTES_MAX).into() });
        tokio::spawn(coordinator.clone().adopt_groups());
        coordinator
    }

    pub async fn join(self: &Arc<Self>, name: &str, key: &Key, join: Join) -> Result<Joined, Error> {
        if join.member.protocols.len() > PROTOCOLS_MAX || join.member.bytes() > MEMBER_BYTES_MAX {
            return Err(Error::GroupMaxSizeReached);
        }
        if self.bytes.available_permits() < METADATA_BYTES_MAX {
            return Err(Error::CoordinatorNotAvailable);
        }
        // One that subscribes to nothing must not be a way in for a key that may consume nothing.
        key.entry
            .rights
            .iter()
            .find(|right| [Scope::POP, Scope::ADMIN].contains(&right.scope))
            .ok_or(Error::GroupAuthorizationFailed)?;
        check_rights(&key.entry, Scope::POP, &join.member.topics(&join.protocol_type))?;
        check_rights(&key.entry, Scope::POP, &self.turn(name).await?.loaded().stored_topics)?;
        let (to, joined) = oneshot::channel();
        self.change(name, key, move |group, now| group.join(join, to, now)).await?;
        joined.await.unwrap_or(Err(Error::NotCoordinator))
    }

    pub async fn sync(
        self: &Arc<Self>,
        name: &str,
        key: &Key,
        from: Credentials,
        assignments: Vec<(String, Bytes)>,
    ) -> Result<Synced, Error> {
        let (to, synced) = oneshot::channel();
        self.change(name, key, move |group, now| group.sync(&from, assignments, to, now)).await?;
        synced.await.unwrap_or(Err(Error::NotCoordinator))
    }

    pub async fn heartbeat(self: &Arc<Self>, name: &str, key: &Key, from: Credentials) -> Result<(), Error> {
        self.change(name, key, move |group, now| group.heartbeat(&from, now)).await?
    }

    pub async fn leave(
        self: &Arc<Self>,
        name: &str,
        key: &Key,
        members: Vec<(String, Option<String>)>,
    ) -> Result<Vec<Error>, Error> {
        self.change(name, key, move |group, now| {
            members.iter().map(|(id, instance)| Error::of(&group.leave(id, instance.as_deref(), now))).collect()
        })
        .await
    }

    /// No rebalance can come between the check of the member and the storing of its offsets.
    pub async fn commit(
        self: &Arc<Self>,
        name: &str,
        key: &Key,
        from: Credentials,
        offsets: Vec<Offset>,
    ) -> Result<(), Error> {
        let mut turn = self.turn(name).await?;
        let Loaded { term, membership, .. } = turn.loaded();
        check_rights(&key.entry, Scope::POP, membership.topics())?;
        membership.check_commit(&from, Instant::now())?;
        let stored = self.broker.session(key).admin().commit(name, Author::Coordinator(*term), offsets).await;
        stored.map_err(|failure| Error::about_group(&failure, Error::UnknownMemberId))
    }

    pub async fn describe(self: &Arc<Self>, name: &str, key: &Key) -> Result<(Phase, GroupMetadata), Error> {
        let mut turn = self.turn(name).await?;
        let membership = &turn.loaded().membership;
        check_rights(&key.entry, Scope::SEE, membership.topics())?;
        let described = (membership.phase(), membership.metadata().clone());
        // Any name can be asked about.
        turn.slot.take_if(|loaded| loaded.membership.is_idle());
        Ok(described)
    }

    /// It runs to its end, whatever becomes of the request.
    async fn change<T: Send + 'static>(
        self: &Arc<Self>,
        name: &str,
        key: &Key,
        change: impl FnOnce(&mut Membership, Instant) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (coordinator, name, rights) = (self.clone(), name.to_owned(), key.entry.clone());
        let changing = tokio::spawn(async move {
            let mut turn = coordinator.turn(&name).await?;
            let membership = &mut turn.loaded().membership;
            check_rights(&rights, Scope::POP, membership.topics())?;
            let result = change(membership, Instant::now());
            turn.save().await.map(|()| result)
        });
        changing.await.unwrap_or(Err(Error::NotCoordinator))
    }

    fn root(&self) -> Result<Arc<Key>, Error> {
        self.broker.keys().map(|keys| keys.root().clone()).ok_or(Error::CoordinatorNotAvailable)
    }

    /// The term of the group's shard, if this node leads it.
    fn term_of(&self, name: &str) -> Result<u64, Error> {
        self.broker.with_topology(|topology| {
            let shards =
                topology.leaders.len().checked_sub(1).filter(|shards| *shards > 0).ok_or(Error::NotCoordinator)?;
            let leader = topology.leader(group::shard_of(name, shards as u16));
            (leader.node == topology.node).then_some(leader.term).ok_or(Error::NotCoordinator)
        })
    }

    async fn turn<'a>(self: &'a Arc<Self>, name: &'a str) -> Result<Turn<'a>, Error> {
        group::check_name(name).map_err(|_| Error::InvalidGroupId)?;
        self.term_of(name)?;
        let mut slot = self.slot(name)?.lock_owned().await;
        let term = self.term_of(name)?;
        if slot.as_ref().is_none_or(|loaded| loaded.term != term) {
            *slot = None;
            *slot = Some(self.load(name, term).await?);
        }
        let mut turn = Turn { coordinator: self, name, slot };
        turn.loaded().used_at = Instant::now();
        Ok(turn)
    }

    fn slot(self: &Arc<Self>, name: &str) -> Result<Arc<Slot>, Error> {
        let mut groups = lock(&self.groups);
        if let Some(slot) = groups.get(name) {
            return Ok(slot.clone());
        }
        if groups.len() >= GROUPS_MAX {
            return Err(Error::CoordinatorNotAvailable);
        }
        let slot = Arc::<Slot>::default();
        groups.insert(name.to_owned(), slot.clone());
        tokio::spawn(self.clone().keep_time(name.to_owned(), slot.clone()));
        Ok(slot)
    }

    async fn load(&self, name: &str, term: u64) -> Result<Loaded, Error> {
        let root = self.root()?;
        let stored =
            self.broker.session(&root).admin().find_group(name).await.map_err(|_| Error::CoordinatorNotAvailable)?;
        let GroupEntry { offsets, metadata, .. } = stored.unwrap_or_default();
        // A group's metadata only spares its members a rebalance.
        let membership = Membership::new(GroupMetadata::decode(metadata.into()).unwrap_or_default(), Instant::now());
        let stored_topics = offsets.into_iter().map(|offset| offset.topic).collect();
        Ok(Loaded { term, membership, used_at: Instant::now(), stored_topics, room: None })
    }

    /// Ends a group's sessions and phases when they are due, and forgets it once it is idle or another node's.
    async fn keep_time(self: Arc<Self>, name: String, shared: Arc<Slot>) {
        let mut has_members = false;
        loop {
            sleep(TICK).await;
            // Heartbeats that wait for the lock behind this are not late.
            let now = Instant::now();
            let mut slot = shared.clone().lock_owned().await;
            let term = self.term_of(&name);
            slot.take_if(|loaded| {
                term != Ok(loaded.term) || loaded.membership.is_idle() && loaded.used_at.elapsed() > IDLE_MAX
            });
            if let Some(loaded) = slot.as_mut() {
                has_members = !loaded.membership.is_idle();
                loaded.membership.advance(now);
                let _ = Turn { coordinator: &self, name: &name, slot }.save().await;
                continue;
            }
            drop(slot);
            // After a failure, the members of the stored metadata must still expire.
            if has_members && term.is_ok() {
                let _ = self.turn(&name).await;
                continue;
            }
            let mut groups = lock(&self.groups);
            if Arc::strong_count(&shared) == 2 && shared.try_lock().is_ok_and(|slot| slot.is_none()) {
                groups.remove(&name);
                return;
            }
        }
    }

    /// Loads the groups of each shard that this node comes to lead, so that members who never return still expire.
    async fn adopt_groups(self: Arc<Self>) {
        let mut adopted: BTreeMap<GroupId, u64> = BTreeMap::new();
        loop {
            sleep(LOOK_EVERY).await;
            let has_topics = self.broker.metadata().retained_names().next().is_some();
            let Some(root) = self.root().ok().filter(|_| has_topics) else { continue };
            // A node learns who leads what once it has a session.
            self.broker.session(&root);
            let led = Vec::from_iter(Cluster::new(&self.broker, &[]).led_here());
            for (shard, term) in led {
                if adopted.get(&shard) != Some(&term) && self.adopt(shard).await.is_some() {
                    adopted.insert(shard, term);
                }
            }
        }
    }

    async fn adopt(self: &Arc<Self>, shard: GroupId) -> Option<()> {
        let root = self.root().ok()?;
        let groups = self.broker.session(&root).admin().list_groups(shard..shard + 1).await.ok()?;
        for group in groups.iter().filter(|group| group.readers > 0) {
            self.turn(&group.name).await.ok()?;
        }
        Some(())
    }
}

fn check_rights<'a>(key: &KeyEntry, scope: Scope, topics: impl IntoIterator<Item = &'a String>) -> Result<(), Error> {
    topics.into_iter().all(|topic| key.allows(scope, topic)).then_some(()).ok_or(Error::GroupAuthorizationFailed)
}

impl Turn<'_> {
    fn loaded(&mut self) -> &mut Loaded {
        self.slot.as_mut().expect("a turn is given only at a loaded group")
    }

    /// Stores the metadata if it has changed, and then lets the answers go. If that fails, all who wait must ask again.
    async fn save(mut self) -> Result<(), Error> {
        let (coordinator, name) = (self.coordinator, self.name);
        let Loaded { term, membership, room, .. } = self.loaded();
        let bytes = membership
            .metadata()
            .members
            .values()
            .map(|member| member.bytes() + member.assignment.len())
            .sum::<usize>();
        *room = None;
        *room = coordinator.bytes.clone().try_acquire_many_owned(bytes as u32).ok();
        if let Some(metadata) = membership.take_unsaved() {
            let members = metadata.members.len() as u32;
            let metadata = if members > 0 { metadata.encode() } else { Vec::new() };
            let root = coordinator.root()?;
            let put = PutGroupMetadata { group: name.to_owned(), term: *term, members, metadata };
            if let Err(failure) = store(coordinator.broker.session(&root).admin(), put).await {
                *self.slot = None;
                let error = Error::about_group(&failure, Error::InconsistentGroupProtocol);
                return Err(if failure.is(Code::TOO_LARGE) { Error::GroupMaxSizeReached } else { error });
            }
        }
        membership.send_replies();
        Ok(())
    }
}

async fn store(caller: &Caller<impl Leaders>, put: PutGroupMetadata) -> Result<Done, Failure> {
    let shard = group::shard_of(&put.group, caller.leaders().shards());
    caller.call(shard, caller.leaders().deadline(), |_| put.clone().into()).await
}
