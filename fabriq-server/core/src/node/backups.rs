//! A leader's part in a backup.
//!
//! A client has every group held, and resumes them only once all are. If each then confirms that it led throughout and
//! changed nothing, there was a moment at which the whole cluster was exactly what the views show.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use fabriq_protocol::{
    CATALOG, GroupId, Micros, SECOND,
    backup::{BackupPage, Held, ReadBackup},
    fault::{Code, Fault},
};

use super::{
    Node,
    lead::{Asker, describe},
    requests::Caller,
};
use crate::{NODE_KEY, catalog::keys::seal_secrets, image::Reader};

/// A client that dies in the middle stops a group for this long.
const HOLD_MAX: Micros = 3 * SECOND;
const VIEW_IDLE_MAX: Micros = 60 * SECOND;
const VIEWS_PER_GROUP_MAX: usize = 8;
const PAGE_BYTES: usize = 256 << 10;

/// A group whose checkpoint is on its way to the disk.
struct Settling {
    write: u64,
    group: GroupId,
    backup: u64,
    caller: Caller,
}

#[derive(Default)]
pub(super) struct Backups {
    settling: VecDeque<Settling>,
    /// Each with the time of its last use.
    views: BTreeMap<(GroupId, u64), (Reader, Micros)>,
}

fn interrupted(group: GroupId) -> Fault {
    Fault::new(Code::CONFLICT, format!("{} changed its leader, or was kept waiting too long", describe(group)))
}

impl Node {
    /// When the empty entry is applied, so is everything that was proposed before the hold.
    pub(super) fn hold(&mut self, caller: Caller, group: GroupId, backup: u64) {
        self.append(group, Bytes::new(), Asker::Hold(caller, backup), Vec::new());
        self.lead(group).hold = Some((backup, self.now() + HOLD_MAX));
    }

    pub(super) fn held(&mut self, caller: Caller, group: GroupId, backup: u64) {
        self.checkpoint(group);
        self.backups.settling.push_back(Settling { write: self.store.sync(), group, backup, caller });
    }

    fn is_held(&self, group: GroupId, backup: u64) -> bool {
        self.leads.get(&group).and_then(|lead| lead.hold).is_some_and(|(holder, _)| holder == backup)
    }

    pub(super) fn backups_written(&mut self, written: u64) {
        while let Some(Settling { group, backup, caller, .. }) =
            self.backups.settling.pop_front_if(|settling| settling.write <= written)
        {
            if !self.is_held(group, backup) {
                self.answer(caller, interrupted(group));
                continue;
            }
            let (now, views) = (self.now(), &mut self.backups.views);
            let others = views.range((group, 0)..=(group, u64::MAX));
            if others.clone().count() >= VIEWS_PER_GROUP_MAX
                && let Some((&stalest, _)) = others.min_by_key(|(_, (_, used_at))| *used_at)
            {
                views.remove(&stalest);
            }
            let reader = Reader::new(self.store.disk().freeze(), self.replicas[&group].log().space.home);
            views.insert((group, backup), (reader, now));
            self.answer(caller, Held { at: self.clock.cluster() });
        }
    }

    /// That an entry commits in this term proves that no other node has led meanwhile.
    pub(super) fn resume(&mut self, caller: Caller, group: GroupId, backup: u64) -> Result<(), Fault> {
        if self.is_held(group, backup) {
            self.end_hold(group);
            if self.serves(group) {
                self.append(group, Bytes::new(), Asker::Call(caller), Vec::new());
                return Ok(());
            }
        }
        Err(interrupted(group))
    }

    pub(super) fn read_backup(&mut self, group: GroupId, read: &ReadBackup) -> Result<BackupPage, Fault> {
        let now = self.now();
        let (reader, used_at) = self.backups.views.get_mut(&(group, read.backup)).ok_or_else(|| interrupted(group))?;
        *used_at = now;
        reader.seek(&read.from);
        let (mut rows, is_last) = reader.read(PAGE_BYTES);
        if group == CATALOG {
            seal_secrets(&mut rows, self.config.keys.iter().find(|key| key.id == NODE_KEY).expect("a node has a key"));
        }
        Ok(BackupPage { group, rows, next: (!is_last).then(|| reader.cursor()) })
    }

    pub(super) fn tick_backups(&mut self) {
        let now = self.now();
        self.backups.views.retain(|_, (_, used_at)| now < *used_at + VIEW_IDLE_MAX);
        let lapsed = self.leads.iter().filter(|(_, lead)| lead.hold.is_some_and(|(_, until)| now >= until));
        lapsed.map(|(&group, _)| group).collect::<Vec<_>>().into_iter().for_each(|group| self.end_hold(group));
    }
}
