//! The catalog's schedules. The shards' leaders push their ticks.

use fabriq_protocol::{
    Micros,
    fault::{Code, Fault},
    limits,
    schedule::{PutSchedule, ScheduleEntry, Schedules as Page},
};

use crate::{
    metadata::{Metadata, Named},
    schedule::Calendar,
    store::{ResidentTable, Space, keys::TableId},
};

const PAGE_MAX: usize = 200;

pub(super) struct Schedules {
    /// By id.
    rows: ResidentTable<1, ScheduleEntry>,
}

impl Schedules {
    pub async fn open(space: &Space, metadata: &mut Metadata) -> Self {
        let rows: ResidentTable<1, ScheduleEntry> = ResidentTable::open(space, TableId::Schedules, &[]).await;
        metadata.schedules = rows.rows().values().map(|entry| (entry.schedule.name.clone(), entry.clone())).collect();
        metadata.schedules_version = metadata.version();
        Self { rows }
    }

    pub fn put(
        &mut self,
        PutSchedule { schedule, may_replace }: PutSchedule,
        metadata: &mut Metadata,
    ) -> Result<(), Fault> {
        if !matches!(metadata.names.get(&schedule.target), Some(Named::Topic(_))) {
            metadata.plain_queue(&schedule.target)?;
        }
        let name = schedule.name.clone();
        let now = metadata.row.now;
        let (id, since) = match metadata.schedules.get(&name) {
            Some(old) if old.schedule == schedule => return Ok(()),
            // The key decides the shard, and only that shard knows which ticks have been pushed.
            Some(old) if may_replace && old.schedule.key != schedule.key => {
                let detail = format!("the key of schedule `{name}` cannot change; delete the schedule first");
                return Err(Fault::new(Code::CONFLICT, detail));
            }
            Some(old) if may_replace => {
                let has_same_times = old.schedule.cron == schedule.cron && old.schedule.time_zone == schedule.time_zone;
                (old.id, if has_same_times { old.since } else { now })
            }
            Some(old) => {
                let parts = old.schedule.differences(&schedule).join(", ");
                let detail =
                    format!("schedule `{name}` exists with other settings ({parts}); delete it, or replace it");
                return Err(Fault::new(Code::CONFLICT, detail));
            }
            None => {
                limits::check_size(
                    "the number of schedules",
                    metadata.schedules.size() + 1,
                    limits::SCHEDULES_MAX,
                    "schedules",
                )?;
                (metadata.version(), now)
            }
        };
        let entry = ScheduleEntry { id, since, schedule };
        self.rows.insert([id], entry.clone());
        metadata.schedules.insert_mut(name, entry);
        metadata.schedules_version = metadata.version();
        Ok(())
    }

    pub fn delete(&mut self, name: &str, metadata: &mut Metadata) -> Result<(), Fault> {
        let missing = || Fault::new(Code::NOT_FOUND, format!("schedule `{name:.128}` does not exist"));
        self.rows.remove([metadata.schedules.get(name).ok_or_else(missing)?.id]);
        metadata.schedules.remove_mut(name);
        metadata.schedules_version = metadata.version();
        Ok(())
    }

    /// Refuses to delete a queue or topic that a schedule pushes to.
    pub fn check_unused(&self, target: &str) -> Result<(), Fault> {
        let Some(entry) = self.rows.rows().values().find(|entry| entry.schedule.target == target) else {
            return Ok(());
        };
        let detail = format!("schedule `{}` pushes to `{target}`; delete the schedule first", entry.schedule.name);
        Err(Fault::new(Code::CONFLICT, detail))
    }

    pub fn checkpoint(&mut self) {
        self.rows.checkpoint();
    }
}

/// A page of the schedules whose targets are shown, from this name on.
pub(crate) fn list_schedules(metadata: &Metadata, from: String, now: Micros, is_shown: impl Fn(&str) -> bool) -> Page {
    let schedules = metadata.schedules.range(from..).map(|(_, entry)| &entry.schedule);
    let page = schedules.filter(|schedule| is_shown(&schedule.target)).take(PAGE_MAX);
    Page {
        schedules: page
            .map(|one| (one.clone(), Calendar::of(one).ok().and_then(|times| times.next_after(now))))
            .collect(),
    }
}
