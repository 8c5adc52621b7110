//! The frozen views that backups read a group from.
//!
//! A client has every group held, and resumes them only once all are. If each then confirms that it led throughout and
//! changed nothing, there was a moment at which the whole cluster was exactly what the views show.

use std::collections::{BTreeMap, VecDeque};

use fabriq_protocol::{
    CATALOG, GroupId, Micros, SECOND,
    backup::{BackupPage, Held, ReadBackup},
    fault::{Code, Fault},
};

use crate::{
    catalog::keys::seal_secrets,
    context::Context,
    event::describe_group,
    image::Reader,
    mail::Caller,
    read::{Page, PagePurpose, Wanted},
    replica::Replica,
    secrets::NODE_KEY,
};

const VIEW_IDLE_MAX: Micros = 60 * SECOND;
const VIEWS_MAX: usize = 8;
const PAGE_BYTES: usize = 256 << 10;

pub(super) fn interrupted(group: GroupId) -> Fault {
    Fault::new(Code::CONFLICT, format!("{} changed its leader, or was kept waiting too long", describe_group(group)))
}

/// A hold whose checkpoint is not on the disk yet.
struct Settling {
    caller: Caller,
    backup: u64,
    /// The write that holds the checkpoint, once there is one.
    write: Option<u64>,
}

pub(super) struct Backups {
    group: GroupId,
    settling: VecDeque<Settling>,
    /// By backup, each with the time of its last use.
    views: BTreeMap<u64, (Reader, Micros)>,
    reads_under_way: usize,
}

impl Backups {
    pub fn new(group: GroupId) -> Self {
        Self { group, settling: VecDeque::new(), views: BTreeMap::new(), reads_under_way: 0 }
    }

    pub fn is_idle(&self) -> bool {
        self.settling.is_empty() && self.views.is_empty()
    }

    /// Everything that was proposed before the hold has been applied.
    pub fn held(&mut self, caller: Caller, backup: u64) {
        self.settling.push_back(Settling { caller, backup, write: None });
    }

    pub fn wants_checkpoint(&self) -> bool {
        self.settling.back().is_some_and(|settling| settling.write.is_none())
    }

    pub fn checkpointed(&mut self, context: &Context) {
        for settling in &mut self.settling {
            settling.write.get_or_insert_with(|| context.store.sync());
        }
    }

    /// `holder` is the backup that the group stands still for now.
    pub fn written(&mut self, write: u64, holder: Option<u64>, replica: &Replica, context: &mut Context) {
        let is_written = |settling: &mut Settling| settling.write.is_some_and(|awaited| awaited <= write);
        while let Some(Settling { caller, backup, .. }) = self.settling.pop_front_if(is_written) {
            if holder != Some(backup) {
                context.answer(caller, interrupted(self.group));
                continue;
            }
            if self.views.len() >= VIEWS_MAX
                && let Some((&stalest, _)) = self.views.iter().min_by_key(|(_, (_, used_at))| *used_at)
            {
                self.views.remove(&stalest);
            }
            let reader = Reader::new(context.store.disk().freeze(), replica.log().space.home);
            self.views.insert(backup, (reader, context.now));
            context.answer(caller, Held { at: context.cluster_time() });
        }
    }

    pub fn read(&mut self, caller: Caller, read: &ReadBackup, context: &mut Context) -> Result<(), Fault> {
        let (reader, used_at) = self.views.get_mut(&read.backup).ok_or_else(|| interrupted(self.group))?;
        if self.reads_under_way >= VIEWS_MAX {
            return Err(Fault::elsewhere("too many pages of backups are being read"));
        }
        self.reads_under_way += 1;
        *used_at = context.now;
        let mut reader = reader.clone();
        reader.seek(&read.from);
        context.read(self.group, Wanted::Page { reader, bytes_max: PAGE_BYTES, purpose: PagePurpose::Backup(caller) });
        Ok(())
    }

    pub fn loaded(&mut self, caller: Caller, Page { reader, mut rows, is_last }: Page, context: &mut Context) {
        self.reads_under_way -= 1;
        if self.group == CATALOG {
            let node_key = context.config.keys.iter().find(|key| key.id == NODE_KEY);
            seal_secrets(&mut rows, node_key.expect("a node has a key"));
        }
        context.answer(caller, BackupPage { group: self.group, rows, next: (!is_last).then(|| reader.cursor()) });
    }

    pub fn tick(&mut self, now: Micros) {
        self.views.retain(|_, (_, used_at)| now < *used_at + VIEW_IDLE_MAX);
    }
}
