//! Messages that the cluster pushes by itself, at the times of a cron expression.

use std::time::SystemTime;

use fabriq_protocol::{
    Micros, limits,
    schedule::{self, DeleteSchedule, PutSchedule},
};

use crate::{Client, Error, admin::checked, time_of};

/// What to push, where and when. Each message also gets the headers `schedule` and `scheduled-at`.
///
/// ```
/// # use fabriq_client::Schedule;
/// let report = Schedule::new("daily-report", "0 9 * * MON-FRI", "reports", "build").time_zone("Europe/Paris");
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Schedule {
    /// Up to 128 letters, digits, `-`, `_` and `.`.
    pub name: String,
    /// Five fields, or six with the seconds first, or a word such as `@daily`.
    pub cron: String,
    /// A name such as `Europe/Paris`.
    pub time_zone: String,
    /// A queue or a topic.
    pub target: String,
    /// That of each message. With the key and the headers it may have 16 KiB.
    pub body: Vec<u8>,
    /// The [key](crate::Message::key) of each message.
    pub key: Option<String>,
    /// The [priority](crate::Message::priority) of each.
    pub priority: u8,
    /// The headers of each.
    pub headers: Vec<(String, Vec<u8>)>,
}

impl Schedule {
    /// One whose times are in UTC.
    pub fn new(
        name: impl Into<String>,
        cron: impl Into<String>,
        target: impl Into<String>,
        body: impl Into<Vec<u8>>,
    ) -> Self {
        Self {
            name: name.into(),
            cron: cron.into(),
            time_zone: "UTC".to_owned(),
            target: target.into(),
            body: body.into(),
            key: None,
            priority: 0,
            headers: Vec::new(),
        }
    }

    /// Reads its times in this zone.
    #[must_use]
    pub fn time_zone(self, name: impl Into<String>) -> Self {
        Self { time_zone: name.into(), ..self }
    }
}

#[doc(hidden)]
impl From<Schedule> for schedule::Schedule {
    fn from(Schedule { name, cron, time_zone, target, body, key, priority, mut headers }: Schedule) -> Self {
        // Their order is no difference between two schedules.
        headers.sort_by(|one, other| one.0.cmp(&other.0));
        Self { name, cron, time_zone, target, body, key, priority, headers }
    }
}

/// A schedule as the cluster holds it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScheduleInfo {
    /// As it was made.
    pub schedule: Schedule,
    /// Its next tick.
    pub next: Option<SystemTime>,
}

#[doc(hidden)]
impl From<(schedule::Schedule, Option<Micros>)> for ScheduleInfo {
    fn from((stored, next): (schedule::Schedule, Option<Micros>)) -> Self {
        let schedule::Schedule { name, cron, time_zone, target, body, key, priority, headers } = stored;
        Self {
            schedule: Schedule { name, cron, time_zone, target, body, key, priority, headers },
            next: next.map(time_of),
        }
    }
}

impl Client {
    async fn put_schedule(&self, schedule: Schedule, may_replace: bool) -> Result<(), Error> {
        limits::check_size("the schedule's message", schedule.body.len(), limits::SCHEDULED_BYTES_MAX, "bytes")?;
        self.change(PutSchedule { schedule: schedule.into(), may_replace }).await
    }

    /// Makes a schedule. If one has its name this succeeds, unless the two differ.
    pub async fn create_schedule(&self, schedule: Schedule) -> Result<(), Error> {
        self.put_schedule(schedule, false).await
    }

    /// Makes a schedule, in place of any other of its name. That one must have the same key.
    pub async fn replace_schedule(&self, schedule: Schedule) -> Result<(), Error> {
        self.put_schedule(schedule, true).await
    }

    /// Ends a schedule. It pushes nothing once this has returned.
    pub async fn delete_schedule(&self, name: &str) -> Result<(), Error> {
        self.change(DeleteSchedule { name: checked(name)? }).await
    }

    /// The schedules of the queues and topics that this client's key is an admin of, by name.
    pub async fn list_schedules(&self) -> Result<Vec<ScheduleInfo>, Error> {
        Ok(self.caller.list_schedules().await?.into_iter().map(ScheduleInfo::from).collect())
    }
}
