//! Changes to tables and their watches. A table is its change queue, with a row here under the same id.

use std::collections::BTreeSet;

use fabriq_protocol::{
    SECOND,
    fault::{Code, Fault},
    limits::{self, check_size},
    settings::Settings,
    table::{
        self, AddWatches, CreateTable, EndUnlessShared, EndWatches, FindWatches, ForgetWatches, ListWatches,
        PutWatches, TableEntry, WatchEntry, Watches,
    },
};

use super::{machine::Catalog, watches::weight};
use crate::QueueId;

const PAGE_BYTES: usize = 1 << 20;
/// The changes that a dead consumer held go to another after this long.
const LEASE: u64 = 5 * SECOND;
/// How long a backfill waits for the next step of a long list of watches, which may never come.
const NEXT_STEP_WITHIN: u64 = 5 * SECOND;

impl Catalog {
    /// Refuses to delete a queue or topic that a live watch notifies.
    pub(super) fn check_unwatched(&self, name: &str) -> Result<(), Fault> {
        let Some((table, entry)) = self.watches.notifying(name) else { return Ok(()) };
        let table = &self.metadata.tables[&table].name;
        let detail =
            format!("watch {:?} of table `{table}` notifies `{name}`; remove the watch first", entry.watch.name);
        Err(Fault::new(Code::CONFLICT, detail))
    }

    pub(super) fn create_table(&mut self, CreateTable { name, kind }: CreateTable) -> Result<(), Fault> {
        let queue = table::change_queue(&name)?;
        check_size("the table's kind", kind.len(), limits::NAME_BYTES_MAX, "bytes")?;
        let conflict = match self.metadata.table(&name) {
            Ok(table) if table.kind == kind => return Ok(()),
            Ok(table) => format!("table `{name}` exists, and is of the kind {:?}", table.kind),
            Err(_) if self.metadata.names.contains_key(&queue) => {
                format!("table `{name}` needs the name `{queue}`, which is taken")
            }
            Err(_) => {
                check_size("the number of tables", self.metadata.tables.size() + 1, limits::TABLES_MAX, "tables")?;
                let id = self.allocate_id(&queue)?;
                self.add_queue(id, queue, Settings { lease: LEASE, ..Settings::default() });
                self.put_table(TableEntry { id, name, kind, watch_version: 0, forgotten: 0 });
                return Ok(());
            }
        };
        Err(Fault::new(Code::CONFLICT, conflict))
    }

    pub(super) fn delete_table(&mut self, name: &str) -> Result<(), Fault> {
        let table = self.metadata.table(name)?.id;
        let ids: Vec<u64> = self.watches.changed_from(table, (0, 0), &self.metadata).map(|entry| entry.id).collect();
        for id in ids {
            self.watches.take_if(table, id, &mut self.metadata, |_| true);
        }
        self.metadata.backfills_wait_until.remove_mut(&table);
        self.take_queue(table);
        Ok(())
    }

    fn put_watch(&mut self, table: QueueId, entry: WatchEntry) {
        let known = &self.metadata.tables[&table];
        if entry.changed > known.watch_version {
            self.put_table(TableEntry { watch_version: entry.changed, ..known.clone() });
        }
        self.watches.put(table, entry, &mut self.metadata);
    }

    pub(super) fn put_watches(&mut self, PutWatches { add, may_replace, has_more }: PutWatches) -> Result<(), Fault> {
        let table = self.metadata.table(&add.table)?.id;
        let is_step = add.watches.len() > 1;
        self.add_watches(add, may_replace)?;
        if has_more {
            self.metadata.backfills_wait_until.insert_mut(table, self.metadata.row.now + NEXT_STEP_WITHIN);
        } else if is_step {
            self.metadata.backfills_wait_until.remove_mut(&table);
        }
        Ok(())
    }

    /// A watch that is already live, with the same definition, is left as it is.
    pub(super) fn add_watches(&mut self, add: AddWatches, may_replace: bool) -> Result<(), Fault> {
        let table = self.metadata.table(&add.table)?.id;
        let mut new = Vec::new();
        let mut replaced = Vec::new();
        let mut names = BTreeSet::new();
        for watch in add.watches {
            check_size("the watch's name", watch.name.len(), limits::LABEL_BYTES_MAX, "bytes")?;
            check_size("the watch's definition", watch.definition.len(), limits::WATCH_BYTES_MAX, "bytes")?;
            check_size("the watch's target", watch.target.len(), limits::NAME_BYTES_MAX, "bytes")?;
            check_size("the watch", watch.ranges.len(), limits::RANGES_MAX, "ranges")?;
            if watch.name.is_empty() || !names.insert(watch.name.clone()) {
                return Err(Fault::invalid(format!("the watch name {:?} is empty or given twice", watch.name)));
            }
            match self.watches.live(table, &watch.name) {
                None => new.push(watch),
                Some(live) if live.watch.definition == watch.definition => {}
                Some(live) if may_replace => {
                    replaced.push(live.id);
                    new.push(watch);
                }
                Some(_) => {
                    let detail = format!("watch {:?} exists with another definition; remove it first", watch.name);
                    return Err(Fault::new(Code::CONFLICT, detail));
                }
            }
        }
        let bytes = self.watches.bytes() + new.iter().map(weight).sum::<usize>();
        check_size("the sum of the cluster's watches", bytes, limits::ALL_WATCHES_BYTES_MAX, "bytes")?;
        self.end_watches(EndWatches { table: add.table, name: None, ids: replaced, note: String::new() })?;
        let version = self.metadata.version();
        for watch in new {
            self.metadata.row.last_watch += 1;
            let id = self.metadata.row.last_watch;
            let entry = WatchEntry { id, watch, added: version, ended: 0, changed: version, note: String::new() };
            self.put_watch(table, entry);
        }
        Ok(())
    }

    /// A watch keeps its first end, and its first note.
    pub(super) fn end_watches(&mut self, EndWatches { table, name, mut ids, note }: EndWatches) -> Result<(), Fault> {
        check_size("the note", note.len(), limits::NAME_BYTES_MAX, "bytes")?;
        let id = self.metadata.table(&table)?.id;
        if let Some(name) = name {
            check_size("the watch's name", name.len(), limits::LABEL_BYTES_MAX, "bytes")?;
            let missing = || Fault::new(Code::NOT_FOUND, format!("table `{table}` has no watch {name:?}"));
            ids.push(self.watches.live(id, &name).ok_or_else(missing)?.id);
        }
        let changed = self.metadata.version();
        for watch in ids {
            if let Some(entry) = self.watches.take_if(id, watch, &mut self.metadata, |entry| entry.note.is_empty()) {
                let ended = if entry.ended == 0 { changed } else { entry.ended };
                self.put_watch(id, WatchEntry { ended, changed, note: note.clone(), ..entry });
            }
        }
        Ok(())
    }

    pub(super) fn end_unless_shared(
        &mut self,
        EndUnlessShared { table, id, target }: EndUnlessShared,
    ) -> Result<(), Fault> {
        let table_id = self.metadata.table(&table)?.id;
        if self.watches.changed_from(table_id, (0, 0), &self.metadata).any(|entry| entry.watch.target == target) {
            return Ok(());
        }
        self.end_watches(EndWatches { table, name: None, ids: vec![id], note: String::new() })
    }

    pub(super) fn forget_watches(&mut self, forget: &ForgetWatches) -> Result<(), Fault> {
        let mut table = self.metadata.table(&forget.table)?.clone();
        for &id in &forget.ids {
            if let Some(entry) = self.watches.take_if(table.id, id, &mut self.metadata, |entry| entry.ended > 0) {
                table.forgotten = table.forgotten.max(entry.changed);
            }
        }
        self.put_table(table);
        Ok(())
    }

    pub fn find_watches(&self, find: &FindWatches) -> Result<Watches, Fault> {
        let table = self.metadata.table(&find.table)?.clone();
        let mut bytes = 0;
        let mut watches = Vec::new();
        for entry in find.names.iter().filter_map(|name| self.watches.live(table.id, name)) {
            if bytes < PAGE_BYTES {
                bytes += weight(&entry.watch);
                watches.push(entry.clone());
            }
        }
        Ok(Watches { table, watches, next: None })
    }

    pub fn list_watches(&self, list: &ListWatches) -> Result<Watches, Fault> {
        let table = self.metadata.table(&list.table)?.clone();
        let mut changed = self.watches.changed_from(table.id, list.from, &self.metadata);
        let mut watches = Vec::new();
        let mut bytes = 0;
        while bytes < PAGE_BYTES
            && let Some(entry) = changed.next()
        {
            bytes += weight(&entry.watch);
            watches.push(entry.clone());
        }
        Ok(Watches { table, watches, next: changed.next().map(|entry| (entry.changed, entry.id)) })
    }
}
