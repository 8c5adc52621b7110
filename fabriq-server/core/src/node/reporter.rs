//! Keeps this node's report up to date, from what its groups and workers say.

use std::collections::{BTreeMap, BTreeSet};

use fabriq_protocol::{GroupId, NodeId, reply::DiskLevel};

use crate::peer::{Led, Report};

#[derive(Default)]
pub(super) struct Reporter {
    groups: BTreeMap<GroupId, Led>,
    unaffordable: BTreeSet<GroupId>,
    stopped: BTreeSet<GroupId>,
    is_draining: bool,
    disk: DiskLevel,
    is_disk_stalled: bool,
    is_due: bool,
    /// The nodes that may have missed the last report.
    uninformed: BTreeSet<NodeId>,
}

impl Reporter {
    pub fn set_led(&mut self, group: GroupId, led: Option<Led>) {
        match led {
            Some(led) => self.groups.insert(group, led),
            None => self.groups.remove(&group),
        };
        self.is_due = true;
    }

    pub fn set_unaffordable(&mut self, group: GroupId, is_unaffordable: bool) {
        self.is_due |= if is_unaffordable { self.unaffordable.insert(group) } else { self.unaffordable.remove(&group) };
    }

    pub fn stopped(&mut self, group: GroupId) {
        self.is_due |= self.stopped.insert(group);
    }

    pub fn drain(&mut self) {
        self.is_draining = true;
        self.is_due = true;
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining
    }

    pub fn set_disk(&mut self, level: DiskLevel) {
        self.is_due |= self.disk != level;
        self.disk = level;
    }

    /// Returns whether that is a change.
    pub fn set_disk_stalled(&mut self, is_stalled: bool) -> bool {
        let has_changed = self.is_disk_stalled != is_stalled;
        self.is_disk_stalled = is_stalled;
        self.is_due |= has_changed;
        has_changed
    }

    /// Has the report made again, although nothing here has changed.
    pub fn repeat(&mut self) {
        self.is_due = true;
    }

    pub fn repeat_to(&mut self, node: NodeId) {
        self.uninformed.insert(node);
    }

    /// The report, if one is due, with the nodes that it is for unless those are all. It leaves out the groups that
    /// `is_running` does not pick.
    pub fn take(
        &mut self,
        workers: u16,
        is_running: impl Fn(GroupId) -> bool,
    ) -> Option<(Report, Option<BTreeSet<NodeId>>)> {
        let uninformed = std::mem::take(&mut self.uninformed);
        let only = if std::mem::take(&mut self.is_due) { None } else { Some(uninformed) };
        if only.as_ref().is_some_and(BTreeSet::is_empty) {
            return None;
        }
        let report = Report {
            workers,
            is_draining: self.is_draining,
            disk: self.disk,
            is_disk_stalled: self.is_disk_stalled,
            unaffordable: self.unaffordable.iter().copied().collect(),
            stopped: self.stopped.iter().copied().collect(),
            groups: self.groups.values().filter(|led| is_running(led.group)).cloned().collect(),
        };
        Some((report, only))
    }
}
