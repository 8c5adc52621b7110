//! What must exist beside a watch, so that bridges can serve it.

use fabriq_protocol::{
    Micros, SECOND,
    table::{MARGINS_SUFFIX, MOVES_SUFFIX, POSITIONS_SUFFIX, STAYS_SUFFIX, TIMERS_SUFFIX, TURN_SUFFIX},
};

use crate::watch::Fence;

/// The lease and the longest back-off of a [`Need::Queue`].
pub const QUEUE_PATIENCE: Micros = 5 * SECOND;
/// A companion's definition begins with this.
pub const COMPANION_MARK: &str = "moves ";

/// A relay's definition is this and its queue.
pub const RELAY_MARK: &str = "relay ";

/// Each with its name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Features(String),
    State(String),
    Queue(String),
    /// A topic with one partition, that keeps all until a bridge deletes it.
    Log(String),
}

/// A watch on the other table of a `near` watch, which sends that table's moves to the log. It is put after the watch,
/// with a definition that is new each time. So a bridge that has just found the old one unneeded cannot end this one.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Companion {
    pub table: String,
    /// Its name and its target.
    pub log: String,
}

/// A watch beside a `near` watch, with no area. While it lives, the notifications of the table's areas for the
/// same queue go through the log of moves too, and so keep one order with the pairs'.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Relay {
    pub name: String,
    pub definition: String,
    /// Its target, which therefore cannot be deleted.
    pub log: String,
}

pub fn companion_definition(random: u64) -> String {
    format!("{COMPANION_MARK}{random:016x}")
}

impl Fence {
    /// For a watch of this table.
    pub fn needs(&self, table: &str) -> Vec<Need> {
        let name = |suffix| format!("{table}{suffix}");
        let mut needs = Vec::new();
        if self.margin > 0.0 {
            needs.push(Need::State(name(MARGINS_SUFFIX)));
        }
        if self.is_timed() {
            needs.extend([Need::State(name(STAYS_SUFFIX)), Need::Queue(name(TIMERS_SUFFIX))]);
        }
        if let Some(near) = &self.near {
            needs.extend([Need::Features(near.table.clone()), Need::Queue(name(TURN_SUFFIX))]);
            needs.extend([MOVES_SUFFIX, POSITIONS_SUFFIX].map(name).map(Need::Log));
        }
        needs
    }

    pub fn relay(&self, table: &str) -> Option<Relay> {
        let queue = self.near.as_ref().map(|_| &self.queue)?;
        let log = format!("{table}{MOVES_SUFFIX}");
        Some(Relay { name: format!("{log}/{queue}"), definition: format!("{RELAY_MARK}{queue}"), log })
    }

    pub fn companion(&self, table: &str) -> Option<Companion> {
        let other = self.near.as_ref().filter(|near| near.table != table)?;
        Some(Companion { table: other.table.clone(), log: format!("{table}{MOVES_SUFFIX}") })
    }
}
