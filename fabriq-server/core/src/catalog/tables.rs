//! Changes to tables and their watches. A table is its change queue, with a row here under the same id.

use std::collections::{BTreeMap, BTreeSet};

use fabriq_protocol::{
    SECOND,
    fault::{Code, Fault},
    limits::{self, check_size},
    settings::{Setting, Settings},
    table::{
        self, AddWatches, CreateTable, EndWatches, ForgetWatches, ListWatches, NewWatch, TableEntry, WatchEntry,
        Watches,
    },
};

use super::Catalog;
use crate::{
    QueueId,
    store::{Space, Table, keys::TableId},
};

const PAGE_BYTES: usize = 1 << 20;
/// For more watches than this at once, one pass over the whole index is cheaper than a seek for each range.
const SWEPT_APART_MAX: usize = 256;
/// The changes that a dead consumer held go to another after this long.
const LEASE: u64 = 5 * SECOND;
/// The settings that cannot lose or reorder a change.
const SETTABLE: [u16; 4] = [Setting::LEASE, Setting::MAX_MESSAGES, Setting::MAX_BYTES, Setting::PAUSED];

pub(crate) struct Tables {
    entries: Table<1, TableEntry>,
    watches: Table<2, WatchEntry>,
    live: BTreeMap<(QueueId, String), u64>,
    by_change: BTreeSet<(QueueId, u64, u64)>,
    watch_bytes: usize,
}

/// About what a watch takes in memory.
fn weight(watch: &NewWatch) -> usize {
    256 + 2 * watch.name.len() + watch.definition.len() + size_of_val(watch.ranges.as_slice())
}

impl Tables {
    pub fn open(space: &Space) -> Self {
        let (entries, watches) = (space.resident_table(TableId::Tables), space.resident_table(TableId::Watches));
        let mut tables = Self { entries, watches, live: BTreeMap::new(), by_change: BTreeSet::new(), watch_bytes: 0 };
        for ([table, _], entry) in tables.watches.resident().clone() {
            tables.index(table as QueueId, &entry);
        }
        tables
    }

    pub fn get(&self, id: QueueId) -> Option<&TableEntry> {
        self.entries.resident().get(&[id.into()])
    }

    pub fn all(&self) -> impl Iterator<Item = &TableEntry> {
        self.entries.resident().values()
    }

    /// The table's watches whose last change is `from` or later, in that order.
    fn changed_from(&self, table: QueueId, (version, id): (u64, u64)) -> impl Iterator<Item = &WatchEntry> {
        let places = self.by_change.range((table, version, id)..=(table, u64::MAX, u64::MAX));
        places.map(move |&(_, _, id)| &self.watches.resident()[&[table.into(), id]])
    }

    pub fn is_live(&self, table: QueueId, watch: &str) -> bool {
        self.live.contains_key(&(table, watch.to_owned()))
    }

    pub fn is_watched(&self, table: QueueId) -> bool {
        self.changed_from(table, (0, 0)).next().is_some()
    }

    /// Where the rows are that the watches changed after `done`, up to `through`, must hear of.
    pub fn ranges(&self, table: QueueId, done: u64, through: u64) -> Vec<(u64, u64)> {
        let changed = self.changed_from(table, (done + 1, 0)).take_while(|entry| entry.changed <= through);
        let changed: Vec<_> = changed.take(SWEPT_APART_MAX + 1).collect();
        if changed.len() > SWEPT_APART_MAX {
            return vec![(0, u64::MAX)];
        }
        table::merged(changed.iter().flat_map(|entry| entry.watch.ranges.iter().copied()))
    }

    fn index(&mut self, table: QueueId, entry: &WatchEntry) {
        self.watch_bytes += weight(&entry.watch);
        self.by_change.insert((table, entry.changed, entry.id));
        if entry.ended == 0 {
            self.live.insert((table, entry.watch.name.clone()), entry.id);
        }
    }

    fn put(&mut self, table: QueueId, entry: WatchEntry) {
        let version = &mut self.entries.get_mut([table.into()]).expect("it was looked up").watch_version;
        *version = entry.changed.max(*version);
        self.index(table, &entry);
        self.watches.insert([table.into(), entry.id], entry);
    }

    fn take_if(&mut self, table: QueueId, id: u64, wanted: impl Fn(&WatchEntry) -> bool) -> Option<WatchEntry> {
        self.watches.get([table.into(), id]).filter(|entry| wanted(entry))?;
        let entry = self.watches.remove([table.into(), id])?;
        self.watch_bytes -= weight(&entry.watch);
        self.by_change.remove(&(table, entry.changed, id));
        if entry.ended == 0 {
            self.live.remove(&(table, entry.watch.name.clone()));
        }
        Some(entry)
    }

    pub fn checkpoint(&mut self) {
        self.entries.checkpoint();
        self.watches.checkpoint();
    }
}

impl Catalog {
    pub fn table(&self, name: &str) -> Result<&TableEntry, Fault> {
        let entry = self.queue(&table::change_queue(name)?).ok().and_then(|(id, _)| self.tables.get(id));
        entry.ok_or_else(|| Fault::new(Code::NOT_FOUND, format!("table `{name}` does not exist")))
    }

    /// The table whose changes, feed or consumers' state this name holds.
    pub fn owner<'a>(&self, name: &'a str) -> Option<&'a str> {
        let is_table = |name: &&str| self.table(name).is_ok();
        // Someone's own queue may happen to be named as a table's state is.
        let is_mere_queue =
            table::STATE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)) && self.names.contains_key(name);
        table::possible_owners(name).find(is_table).filter(|_| !is_mere_queue)
    }

    /// The queues, topics and tables that would be internal to a table of this name, if it does not exist yet.
    pub fn names_internal_to<'a>(&'a self, table: &'a str) -> impl Iterator<Item = &'a str> {
        let is_new = self.table(table).is_err();
        let names = self.names.keys().map(String::as_str).filter(move |name| is_new && name.starts_with(table));
        let is_state = |name: &str| table::STATE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
        names.filter(move |name| !is_state(name) && table::possible_owners(name).any(|owner| owner == table))
    }

    /// Refuses to delete a queue or topic that a live watch notifies.
    pub(super) fn check_unwatched(&self, name: &str) -> Result<(), Fault> {
        let mut watches = self.tables.watches.resident().iter();
        let Some((&[table, _], entry)) = watches.find(|(_, entry)| entry.ended == 0 && entry.watch.target == name)
        else {
            return Ok(());
        };
        let table = &self.tables.entries.resident()[&[table]].name;
        let detail =
            format!("watch {:?} of table `{table}` notifies `{name}`; remove the watch first", entry.watch.name);
        Err(Fault::new(Code::CONFLICT, detail))
    }

    /// Refuses what would add to or take from a table's changes. `changes` are the settings to be set, if that is all.
    pub fn check_plain(&self, queue: QueueId, changes: Option<&[Setting]>) -> Result<(), Fault> {
        let is_harmless = changes.is_some_and(|changes| changes.iter().all(|change| SETTABLE.contains(&change.key)));
        let Some(table) = self.tables.get(queue).filter(|_| !is_harmless) else { return Ok(()) };
        Err(Fault::invalid(format!(
            "`{}` holds the changes of table `{}`: it can only be consumed, paused, and given a lease or limits",
            self.queues[&queue].name, table.name
        )))
    }

    pub(super) fn create_table(&mut self, CreateTable { name, kind }: CreateTable) -> Result<(), Fault> {
        let queue = table::change_queue(&name)?;
        check_size("the table's kind", kind.len(), limits::NAME_BYTES_MAX, "bytes")?;
        let conflict = match self.table(&name) {
            Ok(table) if table.kind == kind => return Ok(()),
            Ok(table) => format!("table `{name}` exists, and is of the kind {:?}", table.kind),
            Err(_) if self.names.contains_key(&queue) => {
                format!("table `{name}` needs the name `{queue}`, which is taken")
            }
            Err(_) => {
                check_size("the number of tables", self.tables.all().count() + 1, limits::TABLES_MAX, "tables")?;
                let id = self.claim(&queue)?;
                self.add_queue(id, queue, Settings { lease: LEASE, ..Settings::default() });
                self.tables.entries.insert([id.into()], TableEntry { id, name, kind, watch_version: 0, forgotten: 0 });
                return Ok(());
            }
        };
        Err(Fault::new(Code::CONFLICT, conflict))
    }

    pub(super) fn delete_table(&mut self, name: &str) -> Result<(), Fault> {
        let table = self.table(name)?.id;
        for id in self.tables.changed_from(table, (0, 0)).map(|entry| entry.id).collect::<Vec<_>>() {
            self.tables.take_if(table, id, |_| true);
        }
        self.tables.entries.remove([table.into()]);
        self.take_queue(table);
        Ok(())
    }

    /// A watch that is already live, with the same definition, is left as it is.
    pub(super) fn add_watches(&mut self, add: AddWatches) -> Result<(), Fault> {
        let (table, version) = (self.table(&add.table)?.id, self.roster.version);
        let (mut new, mut names) = (Vec::new(), BTreeSet::new());
        for watch in add.watches {
            check_size("the watch's name", watch.name.len(), limits::LABEL_BYTES_MAX, "bytes")?;
            check_size("the watch's definition", watch.definition.len(), limits::WATCH_BYTES_MAX, "bytes")?;
            check_size("the watch's target", watch.target.len(), limits::NAME_BYTES_MAX, "bytes")?;
            check_size("the watch", watch.ranges.len(), limits::RANGES_MAX, "ranges")?;
            if watch.name.is_empty() || !names.insert(watch.name.clone()) {
                return Err(Fault::invalid(format!("the watch name {:?} is empty or given twice", watch.name)));
            }
            match self.tables.live.get(&(table, watch.name.clone())) {
                None => new.push(watch),
                Some(&id)
                    if self.tables.watches.resident()[&[table.into(), id]].watch.definition == watch.definition => {}
                Some(_) => {
                    let detail = format!("watch {:?} exists with another definition; remove it first", watch.name);
                    return Err(Fault::new(Code::CONFLICT, detail));
                }
            }
        }
        let bytes = self.tables.watch_bytes + new.iter().map(weight).sum::<usize>();
        check_size("the sum of the cluster's watches", bytes, limits::ALL_WATCHES_BYTES_MAX, "bytes")?;
        for watch in new {
            self.roster.last_watch += 1;
            let (id, note) = (self.roster.last_watch, String::new());
            self.tables.put(table, WatchEntry { id, watch, added: version, ended: 0, changed: version, note });
        }
        Ok(())
    }

    /// A watch keeps its first end, and its first note.
    pub(super) fn end_watches(&mut self, EndWatches { table, name, mut ids, note }: EndWatches) -> Result<(), Fault> {
        check_size("the note", note.len(), limits::NAME_BYTES_MAX, "bytes")?;
        let (id, changed) = (self.table(&table)?.id, self.roster.version);
        if let Some(name) = name {
            check_size("the watch's name", name.len(), limits::LABEL_BYTES_MAX, "bytes")?;
            let missing = || Fault::new(Code::NOT_FOUND, format!("table `{table}` has no watch {name:?}"));
            ids.push(*self.tables.live.get(&(id, name.clone())).ok_or_else(missing)?);
        }
        for watch in ids {
            if let Some(entry) = self.tables.take_if(id, watch, |entry| entry.note.is_empty()) {
                let ended = if entry.ended == 0 { changed } else { entry.ended };
                self.tables.put(id, WatchEntry { ended, changed, note: note.clone(), ..entry });
            }
        }
        Ok(())
    }

    pub(super) fn forget_watches(&mut self, forget: &ForgetWatches) -> Result<(), Fault> {
        let table = self.table(&forget.table)?.id;
        for &id in &forget.ids {
            if let Some(entry) = self.tables.take_if(table, id, |entry| entry.ended > 0) {
                let forgotten = &mut self.tables.entries.get_mut([table.into()]).expect("it was looked up").forgotten;
                *forgotten = entry.changed.max(*forgotten);
            }
        }
        Ok(())
    }

    pub fn list_watches(&self, list: &ListWatches) -> Result<Watches, Fault> {
        let (table, mut bytes) = (self.table(&list.table)?.clone(), 0);
        let mut changed = self.tables.changed_from(table.id, list.from);
        let mut watches = Vec::new();
        while bytes < PAGE_BYTES
            && let Some(entry) = changed.next()
        {
            bytes += weight(&entry.watch);
            watches.push(entry.clone());
        }
        Ok(Watches { table, watches, next: changed.next().map(|entry| (entry.changed, entry.id)) })
    }
}
