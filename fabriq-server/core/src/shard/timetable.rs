//! When each of a shard's schedules is next due, as its leader plans it.

use std::collections::{BTreeMap, BTreeSet};

use fabriq_protocol::{GroupId, Micros, SECOND, schedule::ScheduleEntry};

use crate::{
    metadata::Metadata,
    schedule::{Calendar, shard_of},
    state::ticks::Ticks,
};

/// A tick that was refused is tried again after this long.
const RETRY_AFTER: Micros = SECOND;

struct Plan {
    entry: ScheduleEntry,
    calendar: Calendar,
    /// The first tick that has not been proposed, and when to try that.
    tick: Micros,
    due: Micros,
}

/// A tick that is to be pushed now.
pub(super) struct DueTick {
    pub entry: ScheduleEntry,
    pub at: Micros,
}

#[derive(Default)]
pub(super) struct Timetable {
    /// The `schedules_version` that it was made by.
    version: u64,
    plans: BTreeMap<u64, Plan>,
    by_time: BTreeSet<(Micros, u64)>,
}

impl Timetable {
    /// Follows the catalog. Returns the schedules that are gone, and that the shard still has a tick of.
    pub fn update(&mut self, shard: GroupId, shards: u16, ticks: &Ticks, metadata: &Metadata) -> Vec<u64> {
        if std::mem::replace(&mut self.version, metadata.schedules_version) == metadata.schedules_version {
            return Vec::new();
        }
        let mut earlier = std::mem::take(&mut self.plans);
        let mut gone: BTreeSet<u64> = ticks.schedules().collect();
        for entry in metadata.schedules.values() {
            gone.remove(&entry.id);
            if shard_of(&entry.schedule, shards) == shard {
                let plan =
                    earlier.remove(&entry.id).filter(|plan| plan.entry == *entry).or_else(|| Plan::new(entry, ticks));
                self.plans.extend(plan.map(|plan| (entry.id, plan)));
            }
        }
        self.by_time = self.plans.iter().map(|(&id, plan)| (plan.due, id)).collect();
        gone.into_iter().collect()
    }

    pub fn next_due(&self) -> Option<Micros> {
        self.by_time.first().map(|&(due, _)| due)
    }

    /// It is to be answered with [`Self::pushed`] or [`Self::refused`].
    pub fn take_due(&mut self, now: Micros) -> Option<DueTick> {
        self.next_due().filter(|due| *due <= now)?;
        let plan = &self.plans[&self.by_time.pop_first()?.1];
        Some(DueTick { entry: plan.entry.clone(), at: plan.calendar.catch_up(plan.tick, now) })
    }

    fn plan(&mut self, tick: &DueTick) -> &mut Plan {
        self.plans.get_mut(&tick.entry.id).expect("the tick is of a plan")
    }

    pub fn pushed(&mut self, tick: &DueTick) {
        let plan = self.plan(tick);
        let next = plan.calendar.next_after(tick.at).unwrap_or(Micros::MAX);
        plan.tick = next;
        plan.due = next;
        self.by_time.insert((next, tick.entry.id));
    }

    /// Returns whether this is the tick's first refusal.
    pub fn refused(&mut self, tick: &DueTick, now: Micros) -> bool {
        self.by_time.insert((now + RETRY_AFTER, tick.entry.id));
        let plan = self.plan(tick);
        std::mem::replace(&mut plan.due, now + RETRY_AFTER) == plan.tick
    }
}

impl Plan {
    fn new(entry: &ScheduleEntry, ticks: &Ticks) -> Option<Self> {
        let calendar = Calendar::of(&entry.schedule).ok()?;
        let tick = calendar.next_after(entry.since.max(ticks.last(entry.id)))?;
        Some(Self { entry: entry.clone(), calendar, tick, due: tick })
    }
}
