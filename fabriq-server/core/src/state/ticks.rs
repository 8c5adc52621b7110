//! The last tick that each of a shard's schedules has pushed, so that none is pushed twice.

use fabriq_protocol::{Micros, archived, records};

use crate::store::{ResidentTable, Space, keys::TableId};

records! { 127 => LastTick }

archived! {
    pub struct LastTick {
        at: Micros,
    }
}

/// By the schedule's id.
pub(crate) struct Ticks(ResidentTable<1, LastTick>);

impl Ticks {
    pub async fn open(space: &Space) -> Self {
        Self(ResidentTable::open(space, TableId::Ticks, &[]).await)
    }

    /// Zero before the first.
    pub fn last(&self, schedule: u64) -> Micros {
        self.0.get([schedule]).map_or(0, |tick| tick.at)
    }

    pub fn schedules(&self) -> impl Iterator<Item = u64> {
        self.0.rows().keys().map(|&[id]| id)
    }

    /// Returns whether this tick is new.
    pub fn advance(&mut self, schedule: u64, at: Micros) -> bool {
        let is_new = at > self.last(schedule);
        if is_new {
            self.0.insert([schedule], LastTick { at });
        }
        is_new
    }

    pub fn forget(&mut self, schedules: &[u64]) {
        for &id in schedules {
            self.0.remove([id]);
        }
    }

    pub fn checkpoint(&mut self) {
        self.0.checkpoint();
    }
}
