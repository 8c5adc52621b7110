//! The controller owns the node's replica of the catalog, and publishes its metadata. Where it leads, it also plans
//! the placement, retires the members that have left, and ends the holds that are overdue.

use std::sync::Arc;

use fabriq_protocol::{
    CATALOG, GroupId, Micros, NodeId, SECOND,
    access::{Keys, Links, Scope},
    codec::Record,
    fault::Fault,
    reply::{Copies, Done, Reply},
    request::{Admin, Change, Place, Removed, Request},
    settings::Setting,
    table::Tables,
    topic::EndHolds,
};

use raft::eraftpb::Entry;

use crate::{
    catalog::{Catalog, Command, list_schedules},
    config::Config,
    containment::contain,
    context::Context,
    event::Event,
    group::Group,
    mail::{Caller, Notice},
    metadata::{Metadata, NODE_SERIAL},
    peer::PeerMessage,
    placement,
    planted::{self, Bug},
    read::{Found, Loaded, Read, Wanted},
    stamp::Stamp,
    store::{Disk, Progress, Store, Task, Write, wait_for},
    view::View,
};

/// Past this many changes that are not yet applied, further ones are told to come again.
const PROPOSALS_MAX: u64 = 1024;
const PROPOSED_BYTES_MAX: usize = 64 << 20;
/// Whoever holds a topic's outputs may die, or wait for a shard that is down.
const HOLD_MAX: Micros = 10 * SECOND;

pub(crate) struct Controller {
    context: Context,
    group: Group,
    catalog: Catalog,
    /// The catalog that is to replace it, while its rows are being read. Nothing is applied or answered meanwhile.
    reopening: Option<Task<Catalog>>,
    /// Since the log was last wholly applied.
    proposed_bytes: usize,
    /// The index of its own last change.
    last_task: u64,
    /// The commands that have been applied since the checkpoint.
    unsaved: Vec<Entry>,
    /// It met an entry that it cannot apply. The metadata stays as it was before that, until the node starts again.
    is_stopped: bool,
}

impl Controller {
    pub fn open(config: Arc<Config>, disk: Arc<dyn Disk>, seed: u64) -> Self {
        let context = Context::new(config, disk, seed);
        let group = Group::open(CATALOG, &context);
        let catalog = wait_for(&context.store, Catalog::open(group.space()));
        let mut controller = Self {
            context,
            group,
            catalog,
            reopening: None,
            proposed_bytes: 0,
            last_task: 0,
            unsaved: Vec::new(),
            is_stopped: false,
        };
        controller.publish();
        controller
    }

    fn publish(&mut self) {
        self.catalog.metadata.derive_keys(&self.context.config.keys);
        self.catalog.metadata.guarded_notes.clone_from(&self.context.config.guarded_notes);
        self.catalog.metadata.webhook_hosts.clone_from(&self.context.config.webhook_hosts);
        self.context.metadata = Arc::new(self.catalog.metadata.clone());
    }

    pub fn metadata(&self) -> &Arc<Metadata> {
        &self.context.metadata
    }

    /// The store of the node's own thread.
    pub fn store(&self) -> &Store {
        &self.context.store
    }

    pub fn is_disk_stalled(&self) -> bool {
        self.context.is_disk_stalled()
    }

    pub fn set_time(&mut self, now: Micros, clock_offset: i64) {
        self.context.now = now;
        self.context.clock_offset = clock_offset;
    }

    pub fn set_view(&mut self, view: Arc<View>) {
        self.context.view = view;
    }

    pub fn node_lost(&mut self, node: NodeId) {
        if !self.is_stopped {
            self.group.node_lost(node, &self.context);
        }
    }

    pub fn handle(&mut self, from: NodeId, message: PeerMessage) {
        if self.is_running() {
            self.group.handle(from, message, &mut self.context);
        }
    }

    pub fn written(&mut self) {
        let write = self.context.finish_write();
        self.group.written(write, &mut self.context);
    }

    pub fn loaded(&mut self, loaded: Loaded) {
        match loaded.found {
            Found::Rows(rows) => {
                let task = self.reopening.take().expect("it asked for them");
                self.follow_reopening(task.resume(&self.context.store, rows));
            }
            found => self.group.loaded(found, &mut self.context),
        }
    }

    /// Takes the catalog from the store again.
    fn reopen(&mut self) {
        self.follow_reopening(Task::start(&self.context.store, Catalog::open(self.group.space())));
    }

    fn follow_reopening(&mut self, progress: Progress<Catalog>) {
        match progress {
            Progress::Waits(task, read) => {
                self.reopening = Some(task);
                self.context.read(CATALOG, Wanted::Rows(read));
            }
            Progress::Done(catalog) => {
                self.catalog = catalog;
                for entry in std::mem::take(&mut self.unsaved) {
                    self.catalog.apply(entry.index, &entry.data);
                }
                self.publish();
            }
        }
    }

    fn is_running(&self) -> bool {
        !self.is_stopped && self.reopening.is_none()
    }

    pub fn serve(&mut self, caller: Caller, request: Request) {
        if let Err(fault) = self.try_serve(caller, request) {
            self.context.answer(caller, fault);
        }
    }

    fn try_serve(&mut self, caller: Caller, request: Request) -> Result<(), Fault> {
        match self.group.screen(caller, request, &mut self.context)? {
            None => Ok(()),
            Some(Request::Admin(_)) if self.unapplied() > PROPOSALS_MAX || self.proposed_bytes > PROPOSED_BYTES_MAX => {
                Err(Fault::elsewhere("too many changes are waiting for the catalog"))
            }
            Some(Request::Admin(admin)) => {
                self.propose(&Command { author: caller.key, admin }, Some(caller));
                Ok(())
            }
            Some(
                request @ (Request::List(_)
                | Request::ListTables(_)
                | Request::ListSchedules(_)
                | Request::ListKeys(_)
                | Request::ListLinks(_)
                | Request::FindWatches(_)
                | Request::ListWatches(_)),
            ) => self.group.confirm_read(caller, request),
            Some(_) => Err(Fault::invalid(format!("this request cannot go to group {CATALOG}"))),
        }
    }

    fn unapplied(&self) -> u64 {
        self.group.replica().next_index() - 1 - self.group.replica().applied().index
    }

    fn propose(&mut self, command: &Command, caller: Option<Caller>) -> u64 {
        let stamp = Stamp { time: self.context.cluster_time(), catalog_version: self.metadata().version() };
        let data = stamp.before(command);
        self.proposed_bytes += data.len();
        self.group.propose(data, caller, &self.context)
    }

    fn read(&self, caller: Caller, request: Request) -> Result<Reply, Fault> {
        let metadata = self.metadata();
        let rights = metadata.rights(caller.key)?;
        rights.authorize(&request)?;
        let is_shown = |name: &str| rights.allows(Scope::SEE, name);
        Ok(match request {
            Request::List(list) => {
                let mut listing = metadata.list(&list, self.context.cluster_time(), is_shown);
                for listed in &mut listing.entries {
                    let webhook = metadata.webhook(&listed.name).filter(|_| rights.allows(Scope::ADMIN, &listed.name));
                    listed.settings.extend(webhook.map(|webhook| Setting::webhook_secret(webhook.secrets[0])));
                }
                listing.into()
            }
            Request::ListTables(_) => {
                Tables { tables: metadata.tables.values().filter(|table| is_shown(&table.name)).cloned().collect() }
                    .into()
            }
            Request::ListSchedules(list) => {
                let is_managed = |target: &str| rights.allows(Scope::ADMIN, target);
                list_schedules(metadata, list.from, self.context.cluster_time(), is_managed).into()
            }
            Request::ListKeys(_) => Keys { keys: metadata.access_keys().map(|(key, _)| key.clone()).collect() }.into(),
            Request::ListLinks(list) => {
                Links { links: self.catalog.links_of(&list.key), descendants: self.catalog.descendants_of(&list.key) }
                    .into()
            }
            Request::FindWatches(find) => self.catalog.find_watches(&find)?.into(),
            Request::ListWatches(list) => self.catalog.list_watches(&list)?.into(),
            _ => return Err(Fault::invalid("this request is no read")),
        })
    }

    /// `copies` gives a group's members, as its leader has last reported them.
    pub fn tick(&mut self, copies: impl Fn(GroupId) -> Copies) {
        if !self.is_running() {
            return;
        }
        self.context.ticks += 1;
        self.group.tick(1, &mut self.context);
        let is_idle = self.last_task <= self.group.replica().applied().index || self.unapplied() == 0;
        if self.group.serves()
            && is_idle
            && let Some(change) = self.next_change(copies)
        {
            let admin = Admin { token: self.context.rng().u64(..), change: change.encode() };
            self.last_task = self.propose(&Command { author: NODE_SERIAL, admin }, None);
        }
    }

    fn next_change(&self, copies: impl Fn(GroupId) -> Copies) -> Option<Change> {
        let Context { metadata, view, config, .. } = &self.context;
        let row = &metadata.row;
        if row.planned_for != row.members_version {
            let placement = placement::plan(&row.members, &row.placement, metadata.planned_copies());
            return Some(Place { members_version: row.members_version, placement }.into());
        }
        let before = self.context.cluster_time().saturating_sub(HOLD_MAX);
        if metadata.cluster.holds.iter().any(|hold| hold.at < before) {
            return Some(EndHolds { before }.into());
        }
        let is_done_with = |group: GroupId, node: NodeId| {
            let leader = view.leader_of(group).and_then(|leader| view.nodes.get(&leader));
            let Copies { voters, learners, .. } = copies(group);
            leader.is_some_and(|leader| leader.catalog_version >= row.placement_version)
                && !voters.contains(&node)
                && (group == CATALOG || !learners.contains(&node))
        };
        let mut leaving = row.members.iter().filter(|member| member.leaving).map(|member| member.id);
        leaving.find(|&node| config.groups().all(|group| is_done_with(group, node))).map(|node| Removed { node }.into())
    }

    /// Does all that has become possible, and returns what the node must hear of.
    pub fn advance(&mut self) -> Vec<Notice> {
        while self.is_running() {
            self.advance_once();
            if !self.group.has_work() {
                break;
            }
        }
        self.context.take_notices()
    }

    fn advance_once(&mut self) {
        self.group.advance();
        while let Some(entry) = self.group.next_committed() {
            match self.apply(&entry) {
                Ok(reply) => self.group.mark_applied(&entry, reply, &mut self.context),
                Err(why) => return self.stop(entry.index, why),
            }
        }
        if self.group.install(&mut self.context) {
            self.unsaved.clear();
            self.group.review(1, &mut self.context);
            return self.reopen();
        }
        if self.catalog.metadata.version() != self.metadata().version() {
            self.publish();
        }
        if self.unapplied() == 0 {
            self.proposed_bytes = 0;
        }
        self.group.review(1, &mut self.context);
        while let Some((caller, request)) = self.group.next_read() {
            let reply = self.read(caller, request).unwrap_or_else(Reply::from);
            self.context.answer(caller, reply);
        }
        if self.group.wants_checkpoint() {
            self.group.checkpoint(&self.context, |_| false);
            self.catalog.checkpoint();
            self.unsaved.clear();
        }
    }

    /// Returns the answer for whoever proposed the entry, or why it cannot be applied.
    fn apply(&mut self, entry: &Entry) -> Result<Reply, String> {
        if !Group::is_command(entry) {
            return Ok(Done.into());
        }
        let reply = contain(|| {
            let reply = self.catalog.apply(entry.index, &entry.data);
            assert!(!planted::is(Bug::PanicInCatalog), "a planted bug");
            reply
        })?;
        self.unsaved.push(entry.clone());
        self.catalog.audit.drain(..).for_each(|line| self.context.log(CATALOG, Event::Audit(line)));
        Ok(reply)
    }

    /// The shards go on, and need every change before the one that has failed.
    fn stop(&mut self, index: u64, why: String) {
        self.is_stopped = true;
        self.group.stop(&mut self.context);
        self.reopen();
        self.context.log(CATALOG, Event::Stopped(index, why));
    }

    pub fn start_write(&mut self) -> Option<Arc<Write>> {
        self.context.start_write()
    }

    pub fn take_reads(&mut self) -> Vec<Read> {
        self.context.take_reads()
    }
}

#[cfg(test)]
mod tests {
    use fabriq_protocol::request::Join;

    use super::*;
    use crate::testing::{self, MapDisk, NODE};

    /// Ticks the controller, and runs it with a disk that is done at once.
    fn run(controller: &mut Controller, disk: &MapDisk) {
        controller.tick(|_| Copies::default());
        controller.advance();
        while let Some(write) = controller.start_write() {
            disk.write(&write);
            controller.written();
            controller.advance();
        }
    }

    fn changed(change: &Change) -> (Arc<Metadata>, Controller) {
        let disk = testing::founded_disk();
        let mut controller = Controller::open(testing::config(1), disk.clone(), 1);
        controller.set_view(testing::view());
        run(&mut controller, &disk);
        let before = controller.metadata().clone();
        let caller = Caller { node: NODE, client: 1, call: 1, key: NODE_SERIAL };
        controller.serve(caller, Admin { token: 1, change: change.encode() }.into());
        (0..2).for_each(|_| run(&mut controller, &disk));
        (before, controller)
    }

    #[test]
    fn a_change_is_published_as_new_metadata_and_leaves_the_old_as_it_was() {
        let (before, controller) = changed(&testing::create_queue("new"));
        assert!(before.describe("new").is_none() && controller.metadata().describe("new").is_some());
        assert!(controller.metadata().version() > before.version());
    }

    #[test]
    fn it_plans_a_placement_for_a_node_that_joins() {
        let (_, controller) =
            changed(&Join { node: 2, address: "there".into(), zone: String::new(), replaces: 0 }.into());
        assert!((0..testing::SHARDS).all(|shard| controller.metadata().placement(shard).contains(&2)));
    }
}
