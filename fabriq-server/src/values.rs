//! The values that JSON has in a form of fabriq's own. Each type reads or writes that form, and describes it.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use fabriq_client::{MessageState, Position};
use fabriq_protocol::page::MessageId;
use fabriq_support::schema;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::{Map, Value, json};

/// A string stands for itself, and any other value for its JSON.
pub fn text(value: Value) -> String {
    if let Value::String(text) = value { text } else { value.to_string() }
}

/// Names with their values. Bytes are given as `{"base64": TEXT}`, with a list of texts where a name is repeated.
pub fn parse_headers(object: Map<String, Value>) -> Result<Vec<(String, Vec<u8>)>> {
    let mut headers = Vec::new();
    for (name, value) in object {
        let Some(encoded) = value.as_object().filter(|members| members.len() == 1).and_then(|one| one.get("base64"))
        else {
            headers.push((name, text(value).into_bytes()));
            continue;
        };
        for encoded in encoded.as_array().map_or(std::slice::from_ref(encoded), Vec::as_slice) {
            let bytes = encoded.as_str().and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
            headers.push((name.clone(), bytes.with_context(|| format!("the value of {name:.60?} is not base64"))?));
        }
    }
    Ok(headers)
}

/// Text such as `30s`, or a number of seconds.
pub fn parse_span(value: Value) -> Result<Duration, String> {
    match value.as_f64() {
        Some(seconds) => Duration::try_from_secs_f64(seconds).map_err(|error| error.to_string()),
        None => fabriq_support::duration(&text(value)),
    }
}

/// A date and time with its offset from UTC, or with its time zone in brackets.
pub fn parse_time(text: &str) -> Result<SystemTime, String> {
    let text = text.trim();
    let zoned = || text.parse::<jiff::ZonedDateTime>().map(|zoned| zoned.timestamp());
    text.parse::<jiff::Timestamp>().or_else(|_| zoned()).and_then(SystemTime::try_from).map_err(|_| {
        format!(
            "{} is not a time with its zone, such as 2027-03-01T09:00Z, 2027-03-01T09:00+01:00 or \
             2027-03-01T09:00[Europe/Paris]",
            fabriq_support::error::excerpt(text)
        )
    })
}

/// `earliest`, `latest`, a time, or a span that means so long ago.
pub fn parse_position(text: &str) -> Result<Position, String> {
    let text = text.trim();
    let ago = || fabriq_support::duration(text.trim_start_matches('-').trim_end_matches("ago").trim()).ok();
    match &*text.to_lowercase() {
        "earliest" => Ok(Position::Earliest),
        "latest" => Ok(Position::Latest),
        _ => match ago().filter(|_| text.contains(char::is_alphabetic)) {
            Some(span) => Ok(Position::Time(SystemTime::now().checked_sub(span).unwrap_or(SystemTime::UNIX_EPOCH))),
            None => parse_time(text)
                .map(Position::Time)
                .map_err(|error| format!("{error}, nor earliest, latest or a span such as 2h")),
        },
    }
}

/// A span, or `forever`.
pub fn parse_retention(value: Value) -> Result<Duration, String> {
    if value.as_str().is_some_and(|text| text.trim().eq_ignore_ascii_case("forever")) {
        Ok(Duration::MAX)
    } else {
        parse_span(value)
    }
}

pub fn format_time(time: SystemTime) -> String {
    // A record may have any time, and the format ends with the year 9999.
    humantime::format_rfc3339_millis(time.min(SystemTime::UNIX_EPOCH + Duration::from_secs(253_402_300_799)))
        .to_string()
}

/// The form that [`parse_headers`] reads: text as it is, and anything else as base64.
fn format_headers(all: &[(String, Vec<u8>)]) -> Map<String, Value> {
    let header = |(name, _): &(String, Vec<u8>)| {
        let values: Vec<&[u8]> =
            all.iter().filter(|(other, _)| other == name).map(|(_, value)| value.as_slice()).collect();
        let value = match values[..] {
            [one] => str::from_utf8(one).map_or_else(|_| json!({ "base64": BASE64_STANDARD.encode(one) }), Value::from),
            _ => json!({ "base64": values.iter().map(|value| BASE64_STANDARD.encode(value)).collect::<Value>() }),
        };
        (name.to_owned(), value)
    };
    let firsts = all.iter().enumerate().filter(|(at, (name, _))| all[..*at].iter().all(|(other, _)| other != name));
    firsts.map(|(_, first)| header(first)).collect()
}

const STATES: [(MessageState, &str); 4] = [
    (MessageState::Ready, "ready"),
    (MessageState::Leased, "leased"),
    (MessageState::Delayed, "delayed"),
    (MessageState::BehindKey, "behind-key"),
];

pub fn format_state(state: MessageState) -> &'static str {
    STATES.iter().find(|(known, _)| *known == state).map_or("", |(_, name)| name)
}

pub fn parse_state(text: &str) -> Result<MessageState, &'static str> {
    let known = STATES.iter().find(|(_, name)| name.eq_ignore_ascii_case(&text.replace('_', "-")));
    known.map(|(state, _)| *state).ok_or("a state is ready, leased, delayed or behind-key")
}

/// Of a queue, a topic, a schedule or a key.
#[derive(Serialize, Deserialize)]
pub struct Name(pub String);

schema!(Name as "Name": |_| { "type": "string", "pattern": "^[A-Za-z0-9_-][A-Za-z0-9_.-]*$", "maxLength": 128 });

#[derive(Clone, Copy, Default)]
pub struct Span(pub Duration);

schema!(Span as "Duration": |_| {
    "type": ["string", "number"],
    "description": "Text, or in a request also a number of seconds.",
    "examples": ["30s", "1h 30m", 0.5],
});

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_duration(self.0))
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_span(Value::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}

/// As a request gives it.
pub struct Time(pub SystemTime);

schema!(Time as "Time": |_| {
    "type": "string",
    "description": "With its offset from UTC, or its time zone. One in the past means now.",
    "examples": ["2027-03-01T09:00Z", "2027-03-01T09:00+01:00", "2027-03-01T09:00[Europe/Paris]"],
});

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_time(&String::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}

pub struct Point(pub Position);

schema!(Point as "Position": |_| {
    "type": "string",
    "description": "A point in each partition: its oldest record, its end, its first record of a time, or of so long ago.",
    "examples": ["earliest", "latest", "2027-03-01T09:00Z", "2h"],
});

impl<'de> Deserialize<'de> for Point {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_position(&String::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline, extend("format" = "date-time"))]
pub struct Timestamp(pub String);

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(format_time(time))
    }
}

/// A 64-bit number, which not every reader of JSON keeps exact.
#[derive(Clone, Copy)]
pub struct Wide(pub u64);

schema!(Wide as "Uint64": |_| {
    "type": ["string", "integer"],
    "description": "Decimal digits as text, or in a request also a number.",
});

impl Serialize for Wide {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Wide {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = text(Value::deserialize(deserializer)?).parse();
        number.map(Self).map_err(|_| D::Error::custom(format_args!("expected a whole number from 0 to {}", u64::MAX)))
    }
}

/// Stretches of a table's index, each with its first and last key.
#[derive(Deserialize, JsonSchema)]
pub struct Ranges(Vec<[Wide; 2]>);

impl Default for Ranges {
    fn default() -> Self {
        Self(vec![[Wide(0), Wide(u64::MAX)]])
    }
}

impl Ranges {
    pub fn merged(self) -> Result<Vec<(u64, u64)>> {
        anyhow::ensure!(self.0.iter().all(|[first, last]| first.0 <= last.0), "`ranges`: one ends before it begins");
        Ok(fabriq_protocol::table::merged(self.0.into_iter().map(|[first, last]| (first.0, last.0))))
    }
}

pub struct Base64(Vec<u8>);

schema!(Base64 as "Base64": |_| { "type": "string", "contentEncoding": "base64" });

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?);
        bytes.map(Self).map_err(|_| D::Error::custom("it is not base64"))
    }
}

/// What a request gives as the member `name`, or as `name_base64`.
pub fn text_or_bytes(name: &str, text: Option<String>, bytes: Option<Base64>) -> Result<Option<Vec<u8>>> {
    anyhow::ensure!(text.is_none() || bytes.is_none(), "it has both `{name}` and `{name}_base64`");
    Ok(text.map(String::into_bytes).or(bytes.map(|bytes| bytes.0)))
}

pub struct Id(pub MessageId);

schema!(Id as "MessageId": |_| {
    "type": "string",
    "description": "As fabriq shows it, or as SQS does.",
    "examples": ["7-1042-0", "5f3a91c2-0007-4000-8000-000000000412"],
});

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(D::Error::custom)
    }
}

pub struct State(pub MessageState);

schema!(State as "State": |_| {
    "enum": STATES.map(|(_, name)| name),
    "description": "One that is `behind-key` waits for an earlier message with its key. A queue's count of `ready` includes those.",
});

impl Serialize for State {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(format_state(self.0))
    }
}

impl<'de> Deserialize<'de> for State {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_state(&String::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}

#[derive(Default)]
pub struct Headers(pub Vec<(String, Vec<u8>)>);

struct EncodedValues;

schema!(EncodedValues as "Bytes": |_| {
    "type": "object",
    "description": "A value that is not UTF-8, or the values of a name that is repeated.",
    "required": ["base64"],
    "additionalProperties": false,
    "properties": {
        "base64": { "type": ["string", "array"], "contentEncoding": "base64", "items": { "type": "string", "contentEncoding": "base64" } },
    },
});

schema!(Headers as "Headers": |generator| {
    "type": "object",
    "additionalProperties": { "oneOf": [{ "type": "string" }, generator.subschema_for::<EncodedValues>()] },
});

impl Serialize for Headers {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        format_headers(&self.0).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Headers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let headers = parse_headers(Map::deserialize(deserializer)?);
        headers.map(Self).map_err(|error| D::Error::custom(format_args!("{error:#}")))
    }
}
