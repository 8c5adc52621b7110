//! Schedules: messages that the cluster pushes by itself, at the times of a cron expression.

use crate::Micros;

crate::records! { 158 => ScheduleEntry }

crate::archived! {
    #[derive(Eq)]
    pub struct Schedule {
        pub name: String,
        pub cron: String,
        /// A name in the IANA database.
        pub time_zone: String,
        /// A queue or a topic.
        pub target: String,
        pub body: Vec<u8>,
        pub key: Option<String>,
        pub priority: u8,
        pub headers: Vec<(String, Vec<u8>)>,
    }

    /// A schedule as the catalog holds it.
    pub struct ScheduleEntry {
        /// Never reused, and kept when the schedule is replaced.
        pub id: u64,
        /// Only ticks after this count.
        pub since: Micros,
        pub schedule: Schedule,
    }

    pub struct PutSchedule {
        pub schedule: Schedule,
        /// If not, another schedule of this name is a conflict.
        pub may_replace: bool,
    }

    pub struct DeleteSchedule {
        pub name: String,
    }

    /// Asks for a page of schedules, from this name on.
    pub struct ListSchedules {
        pub from: String,
    }

    /// Each with its next tick, if it has one. Only an empty page is the end.
    pub struct Schedules {
        pub schedules: Vec<(Schedule, Option<Micros>)>,
    }
}

impl Schedule {
    /// The names of the parts in which the two differ.
    pub fn differences(&self, other: &Self) -> Vec<&'static str> {
        let parts = [
            ("cron", self.cron == other.cron),
            ("time_zone", self.time_zone == other.time_zone),
            ("to", self.target == other.target),
            ("body", self.body == other.body),
            ("key", self.key == other.key),
            ("priority", self.priority == other.priority),
            ("headers", self.headers == other.headers),
        ];
        parts.into_iter().filter(|(_, is_same)| !is_same).map(|(name, _)| name).collect()
    }
}
