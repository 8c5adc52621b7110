//! The state machine of the catalog: members, placement, queues, topics, tables and access keys.

pub(crate) mod authors;
pub(crate) mod keys;
mod members;
mod queues;
mod tables;

use std::collections::BTreeMap;

use bytes::Bytes;
use fabriq_protocol::{
    CATALOG, GroupId, Micros, NodeId, archived,
    codec::Record,
    fault::{Code, Fault},
    records,
    reply::{Changed, Member, Reply},
    request::{Admin, Change},
    settings::{Setting, Settings, Subscription},
};

use self::{authors::Authors, keys::Serial};
use crate::{
    QueueId,
    replica::Stamp,
    store::{Space, Table, decode, keys::TableId},
};

/// How many changes a retry may lag behind and still be recognised.
const TOKENS_MAX: usize = 4096;

records! { 150 => Roster, 151 => QueueRow, 152 => Topic, 155 => Command, 157 => ClusterRow }

archived! {
    /// The catalog's one record of everything but queues and topics.
    #[derive(Default)]
    pub struct Roster {
        /// The log index of the last change.
        pub version: u64,
        /// The version that last deleted or purged a queue.
        pub drop_version: u64,
        pub members_version: u64,
        /// The `members_version` that `placement` was planned for, and the version that set it.
        pub planned_for: u64,
        pub placement_version: u64,
        /// Of queues and topics.
        last_id: u32,
        last_watch: u64,
        pub members: Vec<Member>,
        /// Removed members, which may never return.
        pub retired: Vec<NodeId>,
        pub placement: Vec<Vec<NodeId>>,
        /// By serial.
        pub keys: Vec<keys::Key>,
        pub last_key: keys::Serial,
        /// The time of the last change.
        pub now: Micros,
        /// The queues that were deleted in the minute before that, and when.
        deleted: Vec<(String, Micros)>,
        /// The latest tokens, and the refusal that each got.
        tokens: Vec<(u64, Option<Fault>)>,
    }

    /// An entry of the catalog's log.
    pub struct Command {
        pub author: Serial,
        pub admin: Admin,
    }

    /// A cluster of format 1 has none of this until it first needs it.
    #[derive(Copy, Default)]
    pub struct ClusterRow {
        /// The id of the cluster that this one is, or was restored or recovered from.
        pub lineage: u64,
        /// Whether the root keys derive from the lineage too. They do unless it began in format 1.
        pub has_own_root: bool,
        /// Nodes were removed although shards lost copies by it.
        has_shrunk: bool,
        /// How many copies each shard is to have, or zero unless that was chosen.
        pub copies: u8,
    }

    pub struct QueueRow {
        name: String,
        settings: Vec<Setting>,
        created_at: Micros,
        purged_at: Micros,
    }

    pub struct Topic {
        pub name: String,
        pub subscriptions: Vec<Subscription>,
    }
}

pub(crate) struct QueueInfo {
    pub name: String,
    pub settings: Settings,
    created_at: Micros,
    purged_at: Micros,
}

/// Queues and topics share one space of names.
#[derive(Clone, Copy)]
pub(crate) enum Named {
    Queue(QueueId),
    Topic(u32),
}

pub(crate) struct Catalog {
    space: Space,
    pub roster: Roster,
    pub cluster: ClusterRow,
    authors: Authors,
    queue_rows: Table<1, QueueRow>,
    topics: Table<1, Topic>,
    pub queues: BTreeMap<QueueId, QueueInfo>,
    pub names: BTreeMap<String, Named>,
    pub tables: tables::Tables,
}

impl Catalog {
    /// On a node that has no copy yet, this is empty and has version zero.
    pub fn open(space: Space) -> Self {
        let queue_rows: Table<1, QueueRow> = space.resident_table(TableId::Queues);
        let topics: Table<1, Topic> = space.resident_table(TableId::Topics);
        let (mut queues, mut names) = (BTreeMap::new(), BTreeMap::new());
        for (&[id], row) in queue_rows.resident() {
            let (name, settings) = (row.name.clone(), Settings::from_list(&row.settings));
            queues.insert(
                id as QueueId,
                QueueInfo { name, settings, created_at: row.created_at, purged_at: row.purged_at },
            );
            names.insert(row.name.clone(), Named::Queue(id as QueueId));
        }
        names.extend(topics.resident().iter().map(|(&[id], topic)| (topic.name.clone(), Named::Topic(id as u32))));
        let roster = space.store.record(&space.home.single(TableId::Meta)).unwrap_or_default();
        let cluster = space.store.record(&space.home.single(TableId::Cluster)).unwrap_or_default();
        let tables = tables::Tables::open(&space);
        Self { authors: Authors::open(&space), space, roster, cluster, queue_rows, topics, queues, names, tables }
    }

    /// Makes this the catalog of a new cluster, with whatever queues and keys it has. Its shards have met no later
    /// version, and no queue with a higher id.
    pub fn found(&mut self, founder: Member, shards: u16, version: u64, last_id: QueueId) {
        self.cluster.has_shrunk = self.copies() > 1;
        self.roster = Roster {
            version,
            drop_version: if last_id > 0 { version } else { 0 },
            last_id: self.roster.last_id.max(last_id),
            last_watch: self.roster.last_watch,
            placement: vec![vec![founder.id]; usize::from(shards) + 1],
            members: vec![founder],
            keys: std::mem::take(&mut self.roster.keys),
            last_key: self.roster.last_key,
            ..Roster::default()
        };
    }

    /// Applies the entry at `index`. One of format 1 is a bare [`Admin`], and must do just what it did then.
    pub fn apply(&mut self, index: u64, entry: &Bytes) -> Reply {
        let (stamp, record) = Stamp::strip(entry);
        let (author, admin) = match Command::decode(&record) {
            Ok(Command { author, admin }) => (Some(author), admin),
            Err(_) => (None, decode::<Admin>(&record)),
        };
        self.roster.now = self.roster.now.max(stamp.time);
        let earlier = self.roster.tokens.iter().rfind(|(token, _)| *token == admin.token);
        let refusal = earlier.map(|(_, refusal)| refusal.clone()).unwrap_or_else(|| {
            let before = std::mem::replace(&mut self.roster.version, index);
            let change = decode(&admin.change);
            let refusal = match author {
                Some(author) => self.command(author, change).err(),
                None => self.change(change, Settings::default()).err(),
            };
            if refusal.is_some() {
                self.roster.version = before;
            }
            if self.roster.tokens.len() == TOKENS_MAX {
                self.roster.tokens.drain(..TOKENS_MAX / 4);
            }
            self.roster.tokens.push((admin.token, refusal.clone()));
            refusal
        });
        refusal.map_or(Changed { catalog_version: self.roster.version }.into(), Reply::from)
    }

    fn command(&mut self, author: Serial, change: Change) -> Result<(), Fault> {
        // Its revocation may have entered the log just ahead, and what it made now would outlive that unseen.
        let author = match self.roster.key(author) {
            None if author > keys::ROOT_SERIAL => {
                return Err(Fault::new(Code::DENIED, "the access key has been revoked"));
            }
            key => key.map(|key| key.entry.id.clone()),
        };
        match &change {
            Change::DeleteQueue(delete) => self.check_unwatched(&delete.name)?,
            Change::DeleteDeadLetterQueue(delete) => self.check_unwatched(&delete.name)?,
            Change::DeleteTopic(delete) => self.check_unwatched(&delete.name)?,
            Change::Remove(remove) => self.check_copies(remove.node)?,
            _ => {}
        }
        let works = self.works(&change);
        self.change(change, Settings::of_new_queue())?;
        works.into_iter().for_each(|work| self.authors.record(author.as_deref(), work));
        if let Some(fallen) = self.authors.fallen(|work| self.stands(work)) {
            self.authors.forget(fallen);
        }
        Ok(())
    }

    /// A refused change changes nothing.
    fn change(&mut self, change: Change, new_queue: Settings) -> Result<(), Fault> {
        match change {
            Change::CreateQueue(create) => self.create_queue(create, &new_queue),
            Change::SetQueue(set) => self.set_queue(set),
            Change::PurgeQueue(purge) => self.purge_queue(&purge.name),
            Change::DeleteQueue(delete) => {
                self.check_takes_no_letters(&delete.name).and_then(|()| self.delete_queue(&delete.name))
            }
            Change::DeleteDeadLetterQueue(delete) => self.delete_queue(&delete.name),
            Change::CreateTopic(create) => self.create_topic(create.name),
            Change::DeleteTopic(delete) => self.delete_topic(&delete.name),
            Change::Subscribe(subscribe) => self.subscribe(subscribe),
            Change::Unsubscribe(unsubscribe) => self.unsubscribe(&unsubscribe),
            Change::CreateTable(create) => self.create_table(create),
            Change::DeleteTable(delete) => self.delete_table(&delete.name),
            Change::AddWatches(add) => self.add_watches(add),
            Change::EndWatches(end) => self.end_watches(end),
            Change::ForgetWatches(forget) => self.forget_watches(&forget),
            Change::CreateKey(create) => self.roster.create_key(create),
            Change::RevokeKey(revoke) => self.revoke_key(&revoke.id),
            Change::Join(join) => self.roster.join(join),
            Change::Remove(remove) => self.roster.remove(remove.node),
            Change::SetCopies(set) => self.set_copies(set.copies),
            Change::Shrink(shrink) => self.shrink(shrink.node),
            Change::Removed(removed) => self.roster.retire(removed.node),
            Change::Place(place) => self.roster.place(place),
        }
    }

    pub fn queue(&self, name: &str) -> Result<(QueueId, &QueueInfo), Fault> {
        match self.names.get(name) {
            Some(Named::Queue(id)) => Ok((*id, &self.queues[id])),
            Some(Named::Topic(_)) => {
                Err(Fault::invalid(format!("`{name}` is a topic; use a queue that subscribes to it")))
            }
            None => Err(fabriq_protocol::limits::check_name(name).err().unwrap_or_else(|| Fault::no_queue(name))),
        }
    }

    /// A queue that does not hold a table's changes.
    pub fn plain_queue(&self, name: &str) -> Result<(QueueId, &QueueInfo), Fault> {
        let (id, info) = self.queue(name)?;
        self.check_plain(id, None).map(|()| (id, info))
    }

    pub fn topic(&self, id: u32) -> &Topic {
        &self.topics.resident()[&[id.into()]]
    }

    /// Whether this id was deleted or purged, as opposed to not yet known here.
    pub fn is_dropped(&self, id: QueueId) -> bool {
        id <= self.roster.last_id && !self.queues.contains_key(&id)
    }

    /// Where the group's voters belong, its leader first.
    pub fn placement(&self, group: GroupId) -> &[NodeId] {
        let placement = &self.roster.placement;
        let voters = if group == CATALOG { placement.last() } else { placement.get(usize::from(group)) };
        voters.map_or(&[], Vec::as_slice)
    }

    pub fn checkpoint(&mut self) {
        self.space.store.put(self.space.home.single(TableId::Meta), self.roster.encode());
        self.space.store.put(self.space.home.single(TableId::Cluster), self.cluster.encode());
        self.authors.checkpoint();
        self.queue_rows.checkpoint();
        self.topics.checkpoint();
        self.tables.checkpoint();
    }
}
