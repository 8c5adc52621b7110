//! The values that JSON has in a form of fabriq's own. Each type reads or writes that form, and describes it.

use std::time::{Duration, SystemTime};

use fabriq_client::MessageState;
use fabriq_protocol::page::MessageId;
use fabriq_support::schema;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::{Map, Value};

use crate::{fields, views};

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
        fields::span(Value::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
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
        fields::time(&String::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline, extend("format" = "date-time"))]
pub struct Timestamp(pub String);

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(views::time(time))
    }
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
    "enum": views::search::STATES.map(|(_, name)| name),
    "description": "One that is `behind-key` waits for an earlier message with its key. A queue's count of `ready` includes those.",
});

impl Serialize for State {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(views::search::state(self.0))
    }
}

impl<'de> Deserialize<'de> for State {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        views::search::parse_state(&String::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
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
        views::headers(&self.0).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Headers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let headers = fields::headers(Map::deserialize(deserializer)?);
        headers.map(Self).map_err(|error| D::Error::custom(format_args!("{error:#}")))
    }
}
