//! A message as JSON: a line of `push --jsonl`, or the body of an HTTP push.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use fabriq_client::Message;
use fabriq_protocol::{batch::MessageRef, micros};
use fabriq_support::schema;
use serde_json::{Map, Value};

use crate::values::{Headers, Span, Time, parse_headers, parse_span, parse_time, text};

/// What `pop --json` and `message list --json` add. These are passed over in what is such output, so that it can be pushed again.
const DELIVERY_FIELDS: [&str; 15] = [
    "id",
    "receipt",
    "attempt",
    "hops",
    "swept",
    "lease",
    "stored_at",
    "origin",
    "state",
    "holder",
    "delayed_until",
    "lease_ms",
    "progress",
    "needs_start",
    "change",
];

/// A message, with `None` wherever the command's flags apply.
#[derive(Debug, Default, PartialEq)]
pub struct Fields {
    pub body: Vec<u8>,
    pub key: Option<String>,
    pub tenant: Option<String>,
    pub delay: Option<Duration>,
    pub dedup_id: Option<String>,
    pub priority: Option<u8>,
    pub headers: Vec<(String, Vec<u8>)>,
}

schema!(Fields as "NewMessage": |generator| {
    "type": "object",
    "additionalProperties": false,
    "oneOf": [{ "required": ["body"] }, { "required": ["body_base64"] }],
    "description": "It is ready after its `delay`, or else `at` a time.",
    "properties": {
        "body": { "type": "string", "description": "Up to 1 MiB." },
        "body_base64": { "type": "string", "contentEncoding": "base64" },
        "key": { "type": "string", "description": "A key's messages come in order, one at a time." },
        "delay": generator.subschema_for::<Span>(),
        "at": generator.subschema_for::<Time>(),
        "dedup_id": { "type": "string", "description": "Makes a repeated request safe, within the queue's `dedup_window`." },
        "priority": generator.subschema_for::<u8>(),
        "tenant": { "type": "string" },
        "headers": generator.subschema_for::<Headers>(),
    },
});

/// Returns `None` for a blank line.
pub fn parse(line: &[u8]) -> Result<Option<Fields>> {
    let line = str::from_utf8(line).context("it is not UTF-8; name its encoding with --encoding")?;
    // Files that were joined each bring their mark.
    let line = line.trim_start_matches('\u{feff}').trim();
    if line.is_empty() {
        return Ok(None);
    }
    let object: Map<String, Value> = serde_json::from_str(line).map_err(|error| {
        if line.starts_with('[') || line == "{" {
            let what = if line == "{" { "an object over several lines" } else { "a JSON array" };
            return anyhow!("it begins {what}, and --jsonl takes one object on each line; `jq -c` can make that");
        }
        anyhow!("it is not a JSON object such as {{\"body\": \"text\"}} (at column {})", error.column())
    })?;
    Fields::new(object).map(Some)
}

/// How long it is until a time. One in the past is no delay.
pub fn delay_until(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::now()).unwrap_or_default()
}

impl From<Fields> for Message {
    fn from(Fields { body, key, tenant, delay, dedup_id, priority, headers }: Fields) -> Self {
        let message = key.into_iter().fold(Message::new(body).priority(priority.unwrap_or(0)), Message::key);
        let message = dedup_id.into_iter().fold(tenant.into_iter().fold(message, Message::tenant), Message::dedup_id);
        let message = delay.into_iter().fold(message, Message::delay);
        headers.into_iter().fold(message, |message, (name, value)| message.header(name, value))
    }
}

impl Fields {
    pub fn as_message(&self) -> MessageRef<'_> {
        MessageRef {
            body: &self.body,
            key: self.key.as_deref(),
            dedup_id: self.dedup_id.as_deref(),
            tenant: self.tenant.as_deref(),
            delay: self.delay.map(micros),
            priority: self.priority.unwrap_or(0),
            headers: self.headers.iter().map(|(name, value)| (name.as_str(), value.as_slice())).collect(),
        }
    }

    pub fn new(object: Map<String, Value>) -> Result<Self> {
        let mut fields = Fields::default();
        let mut body = None;
        let mut exact_body = None;
        // In a message of someone's own, an `id` or a `lease` is meant to do something.
        let is_delivery = ["id", "attempt", "stored_at"].iter().all(|name| object.contains_key(*name));
        for (name, value) in object {
            match name.to_ascii_lowercase().as_str() {
                "body" | "body_base64" | "key" | "tenant" | "dedup_id" | "delay" | "at" | "priority" | "headers"
                    if value.is_null() => {}
                "body" => body = Some(text(value).into_bytes()),
                "body_base64" => {
                    exact_body = Some(BASE64_STANDARD.decode(text(value)).context("`body_base64` is not base64")?)
                }
                "key" => fields.key = Some(text(value)),
                "tenant" => fields.tenant = Some(text(value)),
                "dedup_id" => fields.dedup_id = Some(text(value)),
                "delay" | "at" if fields.delay.is_some() => bail!("it has both a `delay` and a time `at`"),
                "at" => {
                    fields.delay =
                        Some(delay_until(parse_time(&text(value)).map_err(|error| anyhow!("`at`: {error}"))?))
                }
                "delay" => fields.delay = Some(parse_span(value).map_err(|error| anyhow!("`delay`: {error}"))?),
                "priority" => {
                    fields.priority =
                        Some(text(value).parse().ok().context("`priority` must be a whole number from 0 to 255")?)
                }
                "headers" => {
                    let Value::Object(object) = value else { bail!("`headers` must be an object of names and values") };
                    fields.headers = parse_headers(object).context("`headers`")?;
                }
                name if is_delivery && DELIVERY_FIELDS.contains(&name) => {}
                _ => bail!(
                    "it has the unknown field {name:.60?}; there are body, body_base64, key, delay, at, dedup_id, priority, tenant and headers"
                ),
            }
        }
        Ok(Fields { body: exact_body.or(body).context("it has no `body`")?, ..fields })
    }
}

/// The value of a flag such as `--header`.
pub fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("expected NAME=VALUE")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_line_give_one_message() {
        let expected = Fields {
            body: b"x".to_vec(),
            key: Some("7".into()),
            delay: Some(Duration::from_secs(90)),
            priority: Some(3),
            ..Fields::default()
        };
        for line in [
            r#"{"body":"x","key":"7","delay":"90s","priority":3}"#,
            "\u{feff} {\"Body\": \"x\", \"KEY\": 7, \"delay\": 90, \"priority\": \"3\", \"dedup_id\": null}\r",
            r#"{"body":"?","body_base64":"eA==","key":"7","delay":"1m 30s","priority":3,"id":"0-1-2","attempt":1,"stored_at":"","headers":{}}"#,
        ] {
            assert_eq!(parse(line.as_bytes()).unwrap().as_ref(), Some(&expected), "{line}");
        }
        assert_eq!(parse(b" \r").unwrap(), None);
        assert_eq!(
            parse(br#"{"body":{"z":1.10,"a":12345678901234567890123}}"#).unwrap().unwrap().body,
            br#"{"z":1.10,"a":12345678901234567890123}"#
        );
    }

    #[test]
    fn a_bad_line_names_its_fault() {
        for (line, fault) in [
            ("body", "not a JSON object"),
            ("[", "JSON array"),
            (r#"{"body":"x","id":"mine"}"#, "unknown field \"id\""),
            (r#"{"body":"x","dry_run":null}"#, "dry_run"),
            (r#"{"body":"x","headers":{"h":{"base64":"?"}}}"#, "not base64"),
            (r#"{"key":"k"}"#, "no `body`"),
            (r#"{"body":"x","dealy":"1s"}"#, "dealy"),
            (r#"{"body":"x","delay":"soon"}"#, "not a duration"),
            (r#"{"body":"x","delay":-1}"#, "`delay`"),
            (r#"{"body":"x","priority":256}"#, "0 to 255"),
            (r#"{"body":"x","headers":[]}"#, "`headers`"),
        ] {
            let error = format!("{:#}", parse(line.as_bytes()).unwrap_err());
            assert!(error.contains(fault), "{line}: {error}");
        }
    }
}
