//! What the catalog says at one version: members, placement, queues, topics, tables and keys.
//!
//! The controller publishes a copy after each change, and nobody changes that. Copies share most of their memory.

use fabriq_protocol::{
    CATALOG, GroupId, Micros, NodeId,
    access::{KeyEntry, Right, Scope},
    archived,
    fault::{Code, Fault},
    limits, records,
    reply::{Listed, Listing, Member},
    request::List,
    schedule::ScheduleEntry,
    settings::{Pace, Setting, Settings, Subscription},
    table::{self, TableEntry},
};
use rpds::RedBlackTreeMapSync as Map;

use crate::{
    QueueId,
    retention::Retention,
    secrets::{AccessKey, NODE_KEY},
};

/// Names a key within the cluster. Never reused.
pub(crate) type Serial = u32;

/// Of the keys that derive from the cluster's secret, and so are in no catalog.
pub(crate) const NODE_SERIAL: Serial = 0;
pub(crate) const ROOT_SERIAL: Serial = 1;
/// A serial has to fit in the top of a producer session's id.
pub(crate) const SERIAL_BITS: u32 = 20;

pub(crate) const FILTER_BYTES_MAX: usize = 4096;
const DEFAULT_COPIES: u8 = 3;
const PAGE_MAX: usize = 1000;
const PAGE_BYTES: usize = 8 << 20;
/// For more watches than this at once, one pass over the whole index is cheaper than a seek for each range.
const BACKFILLED_APART_MAX: usize = 256;
/// The settings of a table's queue that cannot lose or reorder a change.
const SETTABLE: [u16; 8] = [
    Setting::HISTORY,
    Setting::LEASE,
    Setting::MAX_MESSAGES,
    Setting::MAX_BYTES,
    Setting::PAUSED,
    Setting::RATE,
    Setting::RATE_PERIOD,
    Setting::MAX_LEASED,
];

records! { 150 => MetadataRow, 152 => Topic, 157 => ClusterRow }

archived! {
    /// The catalog's one record of everything but queues, topics and tables.
    #[derive(Default)]
    pub struct MetadataRow {
        /// The log index of the last change.
        pub version: u64,
        /// The version that last deleted or purged a queue, or deleted a retained topic.
        pub drop_version: u64,
        pub members_version: u64,
        /// The `members_version` that `placement` was planned for, and the version that set it.
        pub planned_for: u64,
        pub placement_version: u64,
        /// Of queues and topics.
        pub last_id: u32,
        /// Of watches and feeds.
pub last_watch: u64,
        pub members: Vec<Member>,
        /// Removed members, which may never return.
        pub retired: Vec<NodeId>,
        pub placement: Vec<Vec<NodeId>>,
        /// By serial.
        pub keys: Vec<Key>,
        pub last_key: Serial,
        /// The time of the last change.
        pub now: Micros,
        /// The queues that were deleted in the minute before that, and when.
        pub deleted: Vec<(String, Micros)>,
        /// The latest tokens, and the refusal that each got.
        pub tokens: Vec<(u64, Option<Fault>)>,
    }

    /// A cluster of format 1 has none of this until it first needs it.
    #[derive(Default)]
    pub struct ClusterRow {
        /// The id of the cluster that this one is, or was restored or recovered from.
        pub lineage: u64,
        /// Whether the root keys derive from the lineage too. They do unless it began in format 1.
        pub has_own_root: bool,
        /// Nodes were removed although shards lost copies by it.
        pub has_shrunk: bool,
        /// How many copies each shard is to have, or zero unless that was chosen.
        pub copies: u8,
        pub holds: Vec<Hold>,
    }

    /// New outputs for a topic wait, since it is about to get more partitions.
    pub struct Hold {
        pub topic: u32,
        /// The catalog's version and time when that began.
        pub version: u64,
        pub at: Micros,
    }

    pub struct Topic {
        pub name: String,
        pub subscriptions: Vec<Subscription>,
    }

    pub struct Key {
        pub serial: Serial,
        pub secret: String,
        pub entry: KeyEntry,
    }
}

#[derive(Clone)]
pub(crate) struct QueueInfo {
    pub name: String,
    pub settings: Settings,
    pub created_at: Micros,
    pub purged_at: Micros,
}

/// Queues and topics share one space of names.
#[derive(Clone, Copy)]
pub(crate) enum Named {
    Queue(QueueId),
    Topic(u32),
}

/// On a node that has no copy of the catalog yet, this is empty and has version zero.
#[derive(Clone, Default)]
pub struct Metadata {
    pub(crate) row: MetadataRow,
    pub(crate) cluster: ClusterRow,
    pub(crate) queues: Map<QueueId, QueueInfo>,
    pub(crate) topics: Map<u32, Topic>,
    /// Of the topics that have one.
    pub(crate) retentions: Map<u32, Retention>,
    pub(crate) names: Map<String, Named>,
    pub(crate) tables: Map<QueueId, TableEntry>,
    /// The ranges of each watch, by its table, the version of its last change, and its id.
    pub(crate) watches: Map<(QueueId, u64, u64), Vec<(u64, u64)>>,
    /// Tables that are about to get more watches. It is not stored, since it only saves work.
    pub(crate) backfills_wait_until: Map<QueueId, Micros>,
    pub(crate) schedules: Map<String, ScheduleEntry>,
    /// No schedule has changed since this version.
    pub(crate) schedules_version: u64,
    /// No queue that was there before this version has other settings now.
    pub(crate) settings_version: u64,
    /// From the node's [config](crate::Config::guarded_notes).
    pub(crate) guarded_notes: Vec<String>,
    /// From there too.
    pub(crate) webhook_hosts: Vec<String>,
    /// The keys that are in no catalog.
    derived_keys: Vec<Key>,
}

impl Metadata {
    pub fn version(&self) -> u64 {
        self.row.version
    }

    /// The id of the cluster that this one, which has the id `cluster`, is or was restored or recovered from.
    pub fn lineage(&self, cluster: u64) -> u64 {
        if self.cluster.lineage == 0 { cluster } else { self.cluster.lineage }
    }

    pub fn members(&self) -> &[Member] {
        &self.row.members
    }

    pub fn member(&self, node: NodeId) -> Option<&Member> {
        self.members().iter().find(|member| member.id == node)
    }

    /// How people know a node: by its address, or else by its id.
    pub(crate) fn name_of(&self, node: NodeId) -> String {
        self.member(node).map_or_else(|| format!("{node:016x}"), |member| member.address.clone())
    }

    /// Where the group's voters belong, its leader first.
    pub fn placement(&self, group: GroupId) -> &[NodeId] {
        let placement = &self.row.placement;
        let voters = if group == CATALOG { placement.last() } else { placement.get(usize::from(group)) };
        voters.map_or(&[], Vec::as_slice)
    }

    /// How many copies each shard gets where there are enough nodes.
    pub(crate) fn planned_copies(&self) -> usize {
        usize::from(if self.cluster.copies == 0 { DEFAULT_COPIES } else { self.cluster.copies })
    }

    /// How many copies each shard is meant to have. Unless that was chosen, a cluster that has never had enough nodes for
    /// more is meant to have one.
    pub fn copies(&self) -> u8 {
        let has_had_enough = self.cluster.has_shrunk || self.placement(0).len() >= self.planned_copies();
        if self.cluster.copies > 0 || has_had_enough { self.planned_copies() as u8 } else { 1 }
    }

    pub(crate) fn queue(&self, name: &str) -> Result<(QueueId, &QueueInfo), Fault> {
        match self.names.get(name) {
            Some(Named::Queue(id)) => Ok((*id, &self.queues[id])),
            Some(Named::Topic(_)) => {
                Err(Fault::invalid(format!("`{name}` is a topic; use a queue that subscribes to it")))
            }
            None => Err(limits::check_name(name).err().unwrap_or_else(|| Fault::no_queue(name))),
        }
    }

    /// A queue that does not hold a table's changes.
    pub(crate) fn plain_queue(&self, name: &str) -> Result<(QueueId, &QueueInfo), Fault> {
        let (id, info) = self.queue(name)?;
        self.check_plain(id, None)?;
        Ok((id, info))
    }

    /// Refuses what would add to or take from a table's changes. `changes` are the settings to be set, if that is all.
    pub(crate) fn check_plain(&self, queue: QueueId, changes: Option<&[Setting]>) -> Result<(), Fault> {
        let is_harmless = changes.is_some_and(|changes| changes.iter().all(|change| SETTABLE.contains(&change.key)));
        let Some(table) = self.tables.get(&queue).filter(|_| !is_harmless) else { return Ok(()) };
        Err(Fault::invalid(format!(
            "`{}` holds the changes of table `{}`: it can only be consumed, paused, and given a lease or limits",
            self.queues[&queue].name, table.name
        )))
    }

    /// Whether this id was deleted or purged, as opposed to not yet known here.
    pub(crate) fn is_dropped(&self, id: QueueId) -> bool {
        id <= self.row.last_id && !self.queues.contains_key(&id) && !self.topics.contains_key(&id)
    }

    pub(crate) fn has_limit(&self, queue: QueueId) -> bool {
        self.queues.get(&queue).is_some_and(|info| info.settings.max_messages > 0 || info.settings.max_bytes > 0)
    }

    pub(crate) fn pace(&self, queue: QueueId) -> Pace {
        self.queues.get(&queue).map(|info| info.settings.pace).unwrap_or_default()
    }

    pub(crate) fn is_open_for_pops(&self, queue: QueueId) -> bool {
        self.queues.get(&queue).is_some_and(|info| !info.settings.paused)
    }

    /// Every queue's id and name.
    pub fn queue_names(&self) -> impl Iterator<Item = (QueueId, &str)> {
        self.queues.iter().map(|(&id, info)| (id, info.name.as_str()))
    }

    /// The queues whose settings are wanted, by name.
    pub fn queues_where(&self, wanted: impl Fn(&Settings) -> bool) -> Vec<String> {
        self.queues.values().filter(|info| wanted(&info.settings)).map(|info| info.name.clone()).collect()
    }

    /// Whether the queue of this name gets a table's changes.
    pub fn is_change_queue(&self, name: &str) -> bool {
        matches!(self.names.get(name), Some(Named::Queue(id)) if self.tables.contains_key(id))
    }

    pub fn describe(&self, name: &str) -> Option<Listed> {
        let listed = Listed { name: name.to_owned(), ..Listed::default() };
        Some(match self.names.get(name)? {
            Named::Queue(id) => {
                let &QueueInfo { ref settings, created_at, purged_at, .. } = &self.queues[id];
                Listed { settings: settings.to_list(), created_at, purged_at, ..listed }
            }
            Named::Topic(id) => {
                let settings = self.retained(name).map(|retained| retained.settings()).unwrap_or_default();
                Listed { is_topic: true, settings, subscriptions: self.topics[id].subscriptions.clone(), ..listed }
            }
        })
    }

    /// A page ends early where subscriptions or notes make it large; only an empty one is the end.
    pub(crate) fn list(&self, list: &List, now: Micros, is_shown: impl Fn(&str) -> bool) -> Listing {
        let mut room = PAGE_BYTES;
        let fits = |entry: &Listed| {
            let notes: usize = entry.settings.iter().map(|setting| setting.text.len()).sum();
            room = room.saturating_sub(entry.subscriptions.len() * FILTER_BYTES_MAX + notes);
            room > 0
        };
        let shown = self.names.range(list.from.clone()..).filter(|(name, _)| is_shown(name));
        let page = shown.take(PAGE_MAX.min(list.max as usize)).filter_map(|(name, _)| self.describe(name));
        let deleted_at = self.row.deleted.iter().rfind(|(name, _)| *name == list.from).map_or(0, |(_, at)| *at);
        Listing { entries: page.take_while(fits).collect(), now, deleted_at }
    }

    pub(crate) fn table(&self, name: &str) -> Result<&TableEntry, Fault> {
        let entry = self.queue(&table::change_queue(name)?).ok().and_then(|(id, _)| self.tables.get(&id));
        entry.ok_or_else(|| Fault::new(Code::NOT_FOUND, format!("table `{name}` does not exist")))
    }

    /// The table whose changes, feed or consumers' state this name holds.
    pub(crate) fn owner<'a>(&self, name: &'a str) -> Option<&'a str> {
        let is_table = |name: &&str| self.table(name).is_ok();
        // Someone's own queue may happen to be named as a table's state is.
        let is_mere_queue = table::is_named_as_state(name) && self.names.contains_key(name);
        table::possible_owners(name).find(is_table).filter(|_| !is_mere_queue)
    }

    /// The queues, topics and tables that would be internal to a table of this name, if it does not exist yet.
    pub(crate) fn names_internal_to<'a>(&'a self, table: &'a str) -> impl Iterator<Item = &'a str> {
        let is_new = self.table(table).is_err();
        let names = self.names.keys().map(String::as_str).filter(move |name| is_new && name.starts_with(table));
        names.filter(move |name| {
            !table::is_named_as_state(name) && table::possible_owners(name).any(|owner| owner == table)
        })
    }

    pub(crate) fn is_watched(&self, table: QueueId) -> bool {
        self.watches.range((table, 0, 0)..=(table, u64::MAX, u64::MAX)).next().is_some()
    }

    /// Where the rows are that the watches changed after `done`, up to `through`, must hear of.
    pub(crate) fn backfill_ranges(&self, table: QueueId, done: u64, through: u64) -> Vec<(u64, u64)> {
        let changed = self.watches.range((table, done + 1, 0)..=(table, through, u64::MAX));
        let changed: Vec<_> = changed.take(BACKFILLED_APART_MAX + 1).collect();
        if changed.len() > BACKFILLED_APART_MAX {
            return vec![(0, u64::MAX)];
        }
        table::merged(changed.iter().flat_map(|(_, ranges)| ranges.iter().copied()))
    }

    /// Works out the keys that are in no catalog. The root keys depend on which cluster this is.
    pub(crate) fn derive_keys(&mut self, bases: &[AccessKey]) {
        let derive = |base: &AccessKey| {
            let (serial, name, AccessKey { id, secret }) = match &*base.id {
                NODE_KEY => (NODE_SERIAL, NODE_KEY, base.clone()),
                _ if self.cluster.has_own_root => (ROOT_SERIAL, "root", base.of_lineage(self.cluster.lineage)),
                _ => (ROOT_SERIAL, "root", base.clone()),
            };
            let rights = vec![Right { scope: Scope::ADMIN, prefix: String::new() }];
            Key { serial, secret, entry: KeyEntry { id, name: name.to_owned(), rights, created_at: 0 } }
        };
        self.derived_keys = bases.iter().map(derive).collect();
    }

    pub(crate) fn all_keys(&self) -> impl Iterator<Item = &Key> {
        self.derived_keys.iter().chain(&self.row.keys)
    }

    pub(crate) fn key(&self, serial: Serial) -> Option<&Key> {
        let created = || self.row.keys.binary_search_by_key(&serial, |key| key.serial).ok();
        self.derived_keys.iter().find(|key| key.serial == serial).or_else(|| Some(&self.row.keys[created()?]))
    }

    /// That of the node's own secret.
    pub fn root_key(&self) -> AccessKey {
        let root = self.key(ROOT_SERIAL).expect("a node has a secret");
        AccessKey { id: root.entry.id.clone(), secret: root.secret.clone() }
    }

    /// The keys that clients may use, each with its secret.
    pub fn access_keys(&self) -> impl Iterator<Item = (&KeyEntry, &str)> {
        self.all_keys().filter(|key| key.serial != NODE_SERIAL).map(|key| (&key.entry, key.secret.as_str()))
    }
}
