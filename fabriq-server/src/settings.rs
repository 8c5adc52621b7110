//! The settings of a queue or a topic, and a schedule, read from JSON: the body of a request, or a table of a manifest.

use std::time::Duration;

use bytesize::ByteSize;
use fabriq_client::{QueueOptions, Rate, Schedule};
use fabriq_protocol::{
    micros,
    settings::Setting,
    topic::{Intent, PutTopic},
};
use fabriq_support::{
    api::{check_used, take},
    error::{Error, Result, excerpt},
    schema,
};
use serde_json::{Map, Value};

use crate::{
    fields::Fields,
    values::{self, Headers, Name},
};

/// Such as `10/s`, `600/m` or `1/10s`. Zero is no limit.
pub fn rate(text: &str) -> Result<Rate, String> {
    let refusal = || format!("{} is not a rate such as 10/s, 600/m or 1/10s", excerpt(text));
    if text.trim() == "0" {
        return Ok(Rate::default());
    }
    let (messages, period) = text.split_once('/').ok_or_else(refusal)?;
    let period = period.trim().to_lowercase();
    let count = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
    Ok(Rate {
        messages: messages.trim().parse().map_err(|_| refusal())?,
        period: fabriq_support::duration(&format!("{count}{period}")).map_err(|_| refusal())?,
    })
}

/// Takes a member out, and reads it with `parse`. Null counts as absent.
fn take_with<T>(
    object: &mut Map<String, Value>,
    name: &str,
    parse: impl FnOnce(Value) -> Result<T, String>,
) -> Result<Option<T>> {
    take(object, name)?.map(parse).transpose().map_err(|error| Error::invalid(format!("`{name}`: {error:.200}")))
}

fn take_span(object: &mut Map<String, Value>, name: &str) -> Result<Option<Duration>> {
    take_with(object, name, values::parse_span)
}

fn take_text(object: &mut Map<String, Value>, name: &str) -> Result<Option<String>> {
    take(object, name)
}

fn take_rate(object: &mut Map<String, Value>, name: &str) -> Result<Option<Rate>> {
    take_with(object, name, |value| rate(&values::text(value)))
}

/// A number of bytes, or text such as `10GiB`.
fn take_size(object: &mut Map<String, Value>, name: &str) -> Result<Option<u64>> {
    if !object.get(name).is_some_and(Value::is_string) {
        return take(object, name);
    }
    take_with(object, name, |value| values::text(value).parse::<ByteSize>().map(|size| size.0))
}

/// Takes out the settings that an object names. Null is a setting's "none", so that what is shown can be put back.
pub fn take_queue(object: &mut Map<String, Value>) -> Result<Vec<Setting>> {
    let mut options = QueueOptions::new();
    macro_rules! set {
        ($take:ident: $($setting:ident)+) => {
            $(if object.contains_key(stringify!($setting)) {
                options = options.$setting($take(object, stringify!($setting))?.unwrap_or_default());
            })+
        };
    }
    set!(take_span: lease delay dedup_window retention backoff max_backoff);
    set!(take: max_attempts max_messages max_leased dead_letter_expired retry_at_once paused);
    set!(take_size: max_bytes);
    set!(take_rate: rate);
    set!(take_text: dead_letter webhook);
    Ok(options.into())
}

/// What [`take_topic`] reads.
pub struct TopicSettings;

schema!(TopicSettings as "TopicSettings": |_| {
    "type": "object",
    "additionalProperties": false,
    "description": "With any of these, the topic keeps what is pushed to it.",
    "properties": {
        "retention": { "type": ["string", "number", "null"], "default": "7d", "examples": ["7d", "forever", 3600] },
        "max_bytes": { "type": ["integer", "string", "null"], "description": "Each partition has an equal share. 0 is no limit." },
        "partitions": { "type": ["integer", "null"], "default": 8, "minimum": 1, "maximum": 1024, "description": "It can only rise." },
    },
});

/// Takes out the settings of a retained topic, if an object names any.
pub fn take_topic(object: &mut Map<String, Value>, name: &str, intent: Intent) -> Result<Option<PutTopic>> {
    let retention = take_with(object, "retention", values::parse_retention)?.map(micros);
    let max_bytes = take_size(object, "max_bytes")?;
    let partitions = take(object, "partitions")?;
    let names_any = retention.is_some() || max_bytes.is_some() || partitions.is_some();
    Ok(names_any.then(|| PutTopic { name: name.to_owned(), intent, retention, max_bytes, partitions }))
}

/// What [`schedule`] reads, with the two members that only a request has.
pub struct NewSchedule;

schema!(NewSchedule as "NewSchedule": |generator| {
    "type": "object",
    "required": ["cron", "to"],
    "additionalProperties": false,
    "anyOf": [{ "required": ["body"] }, { "required": ["body_base64"] }],
    "description": "It goes `to` a queue or a topic. Each message also gets the headers `schedule` and `scheduled-at`.",
    "properties": {
        "name": generator.subschema_for::<Name>(),
        "cron": { "type": "string", "examples": ["0 9 * * MON-FRI", "*/10 * * * * *", "@daily"] },
        "time_zone": { "type": "string", "default": "UTC", "examples": ["Europe/Paris"] },
        "to": generator.subschema_for::<Name>(),
        "body": { "type": "string", "description": "Up to 16 KiB with the key and the headers." },
        "body_base64": { "type": "string", "contentEncoding": "base64" },
        "key": { "type": ["string", "null"] },
        "priority": generator.subschema_for::<u8>(),
        "headers": generator.subschema_for::<Headers>(),
        "replace": { "type": "boolean", "default": false },
    },
});

pub fn schedule(name: &str, mut object: Map<String, Value>) -> Result<Schedule> {
    let mut required = |name: &str| {
        take::<String>(&mut object, name)?.ok_or_else(|| Error::invalid(format!("a schedule needs `{name}`")))
    };
    let cron = required("cron")?;
    let target = required("to")?;
    let time_zone = take::<String>(&mut object, "time_zone")?;
    let message = ["body", "body_base64", "key", "priority", "headers"].map(|name| object.remove_entry(name));
    check_used(&object)?;
    let message = Fields::new(message.into_iter().flatten().collect());
    let message = message.map_err(|error| Error::invalid(format!("the schedule: {error:#}")))?;
    let mut schedule = time_zone.into_iter().fold(Schedule::new(name, cron, target, message.body), Schedule::time_zone);
    schedule.key = message.key;
    schedule.priority = message.priority.unwrap_or(0);
    schedule.headers = message.headers;
    Ok(schedule)
}

#[test]
fn a_rate_reads_as_it_is_shown() {
    for (typed, shown) in
        [("10/s", "10/s"), (" 600 / MIN ", "600/m"), ("1/10s", "1/10s"), ("5/1h 30m", "5/1h 30m"), ("2/day", "2/day")]
    {
        assert_eq!(crate::views::rate(rate(typed).unwrap()), shown);
        assert_eq!(rate(shown), rate(typed));
    }
    for bad in ["10", "1.5/s", "-1/s", "10/", "/s", "10/parsec"] {
        assert!(rate(bad).unwrap_err().contains("not a rate"), "{bad}");
    }
}
