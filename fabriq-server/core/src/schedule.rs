//! What a schedule means: when it ticks, and what each tick pushes.

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Seconds, Year},
};
use fabriq_protocol::{
    GroupId, Micros, SECOND,
    batch::MessageRef,
    fault::Fault,
    limits::{self, check_size},
    ring,
    schedule::Schedule,
};
use jiff::{Timestamp, ZonedDateTime, tz::TimeZone};

/// Each tick that is no later than this is pushed. Of those that are later, only the last is.
const CATCH_UP: Micros = 300 * SECOND;

/// The times of a schedule. The zones' rules are built in, so that nodes of one release agree on them.
pub(crate) struct Calendar {
    cron: Cron,
    zone: TimeZone,
}

fn timestamp(time: Micros) -> Timestamp {
    Timestamp::from_second((time / SECOND) as i64).unwrap_or(Timestamp::MAX)
}

fn micros(time: &ZonedDateTime) -> Option<Micros> {
    Some(u64::try_from(time.timestamp().as_second()).ok()? * SECOND)
}

impl Calendar {
    pub fn of(Schedule { cron, time_zone, .. }: &Schedule) -> Result<Self, Fault> {
        check_size("the cron expression", cron.len(), limits::LABEL_BYTES_MAX, "bytes")?;
        let parser = CronParser::builder().seconds(Seconds::Optional).year(Year::Disallowed);
        let parsed = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(cron);
        let unknown_zone =
            |_| Fault::invalid(format!("{time_zone:.64?} is no time zone; name one such as Europe/Paris"));
        Ok(Self {
            cron: parsed.map_err(|why| {
                Fault::invalid(format!("{cron:?} is no cron expression such as \"0 9 * * MON-FRI\": {why}"))
            })?,
            zone: TimeZone::get(time_zone).ok().filter(|zone| !zone.is_unknown()).ok_or(()).map_err(unknown_zone)?,
        })
    }

    fn zoned(&self, time: Micros) -> ZonedDateTime {
        timestamp(time).to_zoned_datetime(self.zone.clone())
    }

    pub fn next_after(&self, time: Micros) -> Option<Micros> {
        micros(&self.cron.find_next_occurrence(&self.zoned(time), false).ok()?)
    }

    /// The tick to push at `now`, where `first` is the first that has not been.
    pub fn catch_up(&self, first: Micros, now: Micros) -> Micros {
        let late = now.saturating_sub(CATCH_UP);
        if first > late {
            return first;
        }
        let last_late = self.cron.find_previous_occurrence(&self.zoned(late), true).ok();
        last_late.as_ref().and_then(micros).map_or(first, |tick| tick.max(first))
    }
}

/// The shard that pushes a schedule's messages.
pub(crate) fn shard_of(schedule: &Schedule, shards: u16) -> GroupId {
    ring::shard_of(ring::hash(schedule.key.as_ref().unwrap_or(&schedule.name).as_bytes()), shards)
}

/// The message of one tick, as a batch.
pub(crate) fn message_of(schedule: &Schedule, tick: Micros) -> Result<Vec<u8>, Fault> {
    let tick = timestamp(tick).to_string();
    let own = schedule.headers.iter().map(|(name, value)| (name.as_str(), value.as_slice()));
    let message = MessageRef {
        body: &schedule.body,
        key: schedule.key.as_deref(),
        priority: schedule.priority,
        headers: own.chain([("schedule", schedule.name.as_bytes()), ("scheduled-at", tick.as_bytes())]).collect(),
        ..MessageRef::default()
    };
    message.check()?;
    let mut batch = Vec::new();
    message.write(&mut batch);
    Ok(batch)
}

/// A later release may read an expression otherwise, so this is checked before a schedule enters the log, and not after.
pub fn check(schedule: &Schedule, now: Micros) -> Result<(), Fault> {
    limits::check_name(&schedule.name)?;
    limits::check_name(&schedule.target)?;
    let headers: usize = schedule.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
    let bytes = schedule.body.len() + schedule.key.as_ref().map_or(0, String::len) + headers;
    check_size("the schedule's message", bytes, limits::SCHEDULED_BYTES_MAX, "bytes")?;
    if schedule.headers.iter().any(|(name, _)| ["schedule", "scheduled-at"].contains(&name.as_str())) {
        return Err(Fault::invalid("the cluster sets the headers `schedule` and `scheduled-at` itself"));
    }
    let never = || Fault::invalid(format!("no date has the times {:?}", schedule.cron));
    message_of(schedule, Calendar::of(schedule)?.next_after(now).ok_or_else(never)?).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(cron: &str, zone: &str) -> Schedule {
        Schedule {
            name: "s".into(),
            cron: cron.into(),
            time_zone: zone.into(),
            target: "q".into(),
            body: Vec::new(),
            key: None,
            priority: 0,
            headers: Vec::new(),
        }
    }

    fn time(text: &str) -> Micros {
        text.parse::<Timestamp>().unwrap().as_microsecond() as u64
    }

    /// The next ticks in Paris, each as the day, hour and minute in UTC.
    fn ticks(cron: &str, after: &str, count: usize) -> String {
        let calendar = Calendar::of(&schedule(cron, "Europe/Paris")).unwrap();
        let ticks = std::iter::successors(Some(time(after)), |last| calendar.next_after(*last)).skip(1).take(count);
        ticks.map(|tick| timestamp(tick).strftime("%dT%H:%M").to_string()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_fixed_time_ticks_once_on_the_day_that_skips_it_and_on_the_day_that_repeats_it() {
        assert_eq!(ticks("30 2 * * *", "2027-03-27T00:00Z", 3), "27T01:30 28T01:00 29T00:30");
        assert_eq!(ticks("30 2 * * *", "2027-10-30T00:00Z", 3), "30T00:30 31T00:30 01T01:30");
        assert_eq!(ticks("30 2,14 * * *", "2027-10-31T00:00Z", 2), "31T00:30 31T13:30");
        assert_eq!(ticks("30 2 * * *", "2027-10-31T01:10Z", 1), "01T01:30");
    }

    #[test]
    fn an_interval_keeps_its_pace_through_both_changes() {
        assert_eq!(ticks("*/30 * * * *", "2027-03-28T00:00Z", 4), "28T00:30 28T01:00 28T01:30 28T02:00");
        assert_eq!(ticks("*/30 * * * *", "2027-10-31T00:00Z", 5), "31T00:30 31T01:00 31T01:30 31T02:00 31T02:30");
    }

    #[test]
    fn of_the_ticks_that_are_over_five_minutes_late_only_the_last_is_pushed() {
        let catch_up =
            |cron, first, now| Calendar::of(&schedule(cron, "Europe/Paris")).unwrap().catch_up(time(first), time(now));
        assert_eq!(catch_up("* * * * *", "2027-01-01T10:00Z", "2027-01-01T10:04:59Z"), time("2027-01-01T10:00Z"));
        assert_eq!(catch_up("* * * * *", "2027-01-01T10:00Z", "2027-01-01T12:00:30Z"), time("2027-01-01T11:55Z"));
        assert_eq!(catch_up("0 9 * * *", "2027-01-01T08:00Z", "2027-01-04T07:00Z"), time("2027-01-03T08:00Z"));
        assert_eq!(catch_up("30 2 * * *", "2027-10-30T00:30Z", "2027-10-31T09:00Z"), time("2027-10-31T00:30Z"));
    }

    #[test]
    fn a_bad_schedule_is_refused_with_its_cause() {
        for (cron, zone, cause) in [
            ("61 * * * *", "UTC", "no cron expression"),
            ("every day", "UTC", "no cron expression"),
            ("0 0 30 2 *", "UTC", "no date"),
            ("@daily", "Paris", "no time zone"),
            ("@daily", "Etc/Unknown", "no time zone"),
        ] {
            let detail = check(&schedule(cron, zone), time("2027-01-01T00:00Z")).unwrap_err().detail;
            assert!(detail.contains(cause), "{cron} in {zone}: {detail}");
        }
        check(&schedule(" 0  9 * jan mon-fri ", "europe/paris"), 0).unwrap();
    }

    #[test]
    fn no_expression_panics() {
        let mut rng = fastrand::Rng::with_seed(1);
        let samples = ["*/5 1-3,22 L * 5#2", "0 0 15W JAN-MAR ?", "10/7 * * * * 5L", "@hourly", "0 0 1 * +MON"];
        for sample in samples.into_iter().cycle().take(3000) {
            let cron = crate::formats::mutate(sample.as_bytes(), &mut rng);
            let checked = check(&schedule(&String::from_utf8_lossy(&cron), "Pacific/Apia"), time("2027-01-01T00:00Z"));
            assert!(checked.is_ok() || checked.is_err_and(|fault| fault.code == fabriq_protocol::fault::Code::INVALID));
        }
    }
}
