//! The parameters of a request and the fields of a reply, in the JSON protocol's shape.

use std::{cell::Cell, collections::BTreeSet, marker::PhantomData, ops::RangeInclusive};

use serde::de::{self, DeserializeSeed, Deserializer, Visitor};
use serde_json::{Map, Value, json};

use super::error::{self, Result, shown};

/// Bounds the memory of a parsed request, which its size alone does not. A full batch has about 500.
pub const VALUES_MAX: usize = 4096;
const ENTRIES_MAX: usize = 10;

/// Parses a body of the JSON protocol.
pub fn parse(body: &[u8]) -> Result<Value> {
    let mut json = serde_json::Deserializer::from_slice(if body.is_empty() { b"{}" } else { body });
    let count = Cell::new(0);
    let object = json.deserialize_map(Counted(&count)).and_then(|object| json.end().map(|()| object));
    error::BAD_VALUE.unless(count.get() <= VALUES_MAX, too_many_values)?;
    object
        .map_err(|cause| error::BAD_JSON.with(format!("The body is not a JSON object: {}.", shown(&cause.to_string()))))
}

pub fn too_many_values() -> String {
    format!("A request can have at most {VALUES_MAX} values.")
}

/// Builds a value, and gives up once there are too many.
#[derive(Clone, Copy)]
struct Counted<'a>(&'a Cell<usize>);

impl<'de> DeserializeSeed<'de> for Counted<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Value, D::Error> {
        self.0.update(|count| count + 1);
        if self.0.get() > VALUES_MAX { Err(de::Error::custom("too many values")) } else { json.deserialize_any(self) }
    }
}

macro_rules! visit {
    ($($method:ident: $type:ty),+) => {
        $(fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        })+
    };
}

impl<'de> Visitor<'de> for Counted<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("an object")
    }

    visit!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| entries.next_entry_seed(PhantomData::<String>, self).transpose()).collect()
    }
}

/// Whether this is 1 to 80 letters, digits, hyphens and underscores.
pub fn is_identifier(text: &str) -> bool {
    (1..=80).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

#[derive(Clone, Copy)]
pub struct Params<'a>(pub &'a Value);

fn mistyped(name: &str, expected: &str) -> error::Error {
    error::BAD_VALUE.with(format!("The parameter {name} must be {expected}."))
}

pub fn missing(name: &str) -> error::Error {
    error::MISSING.with(format!("The request must contain the parameter {name}."))
}

impl<'a> Params<'a> {
    fn get(self, name: &str) -> Option<&'a Value> {
        self.0.get(name).filter(|value| !value.is_null())
    }

    /// Refuses any parameter but these, and those of the Query protocol itself.
    pub fn check_known(self, known: &[&str]) -> Result<()> {
        let is_known =
            |name: &str| known.contains(&name) || ["Action", "Version"].contains(&name) || name.starts_with("X-Amz-");
        let unknown = self.0.as_object().into_iter().flatten().find(|(name, _)| !is_known(name));
        unknown.map_or(Ok(()), |(name, _)| {
            Err(error::BAD_VALUE.with(format!("This action has no parameter {}.", shown(name))))
        })
    }

    pub fn text(self, name: &str) -> Result<Option<&'a str>> {
        self.get(name).map(|value| value.as_str().ok_or_else(|| mistyped(name, "a string"))).transpose()
    }

    pub fn required(self, name: &str) -> Result<&'a str> {
        self.text(name)?.filter(|text| !text.is_empty()).ok_or_else(|| missing(name))
    }

    /// A number, or its digits.
    pub fn number(self, name: &str, range: RangeInclusive<u32>) -> Result<Option<u32>> {
        let Some(value) = self.get(name) else { return Ok(None) };
        let digits = value.as_str().or(value.as_number().map(serde_json::Number::as_str)).unwrap_or_default();
        let number = digits.parse().ok().filter(|number| range.contains(number));
        number.map(Some).ok_or_else(|| {
            let digits = shown(digits);
            let start = range.start();
            let end = range.end();
            error::BAD_VALUE.with(format!("Value {digits} for parameter {name} is invalid. Reason: Must be between {start} and {end}, if provided."))
        })
    }

    /// A group, deduplication or attempt id.
    pub fn token(self, name: &str) -> Result<Option<&'a str>> {
        let token = self.text(name)?;
        let is_valid =
            |token: &str| (1..=128).contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_graphic());
        if token.is_none_or(is_valid) {
            Ok(token)
        } else {
            Err(mistyped(name, "1 to 128 ASCII letters, digits and punctuation marks"))
        }
    }

    /// The Query protocol writes an empty list as an empty string.
    fn list(self, name: &str) -> Result<&'a [Value]> {
        let list = self.get(name).filter(|value| *value != "");
        list.map_or(Ok(&[]), |value| value.as_array().map(Vec::as_slice).ok_or_else(|| mistyped(name, "a list")))
    }

    pub fn texts(self, name: &str) -> Result<Vec<&'a str>> {
        self.list(name)?.iter().map(|item| item.as_str().ok_or_else(|| mistyped(name, "a list of strings"))).collect()
    }

    pub fn map(self, name: &str) -> Result<impl Iterator<Item = (&'a str, &'a Value)> + use<'a>> {
        let map = self.get(name).map(|value| value.as_object().ok_or_else(|| mistyped(name, "a map"))).transpose()?;
        Ok(map.into_iter().flatten().map(|(key, value)| (key.as_str(), value)))
    }

    pub fn text_map(self, name: &str) -> Result<Vec<(&'a str, &'a str)>> {
        self.map(name)?
            .map(|(key, value)| Ok((key, value.as_str().ok_or_else(|| mistyped(name, "a map of strings"))?)))
            .collect()
    }

    /// The entries of a batch, whose ids are valid and distinct.
    pub fn entries(self) -> Result<Vec<Params<'a>>> {
        let entries = self.list("Entries")?;
        let mut ids = BTreeSet::new();
        error::EMPTY_BATCH
            .unless(!entries.is_empty(), || "There should be at least one entry in the request.".into())?;
        error::TOO_MANY_ENTRIES.unless(entries.len() <= ENTRIES_MAX, || {
            format!("Maximum number of entries per request are {ENTRIES_MAX}. You have sent {}.", entries.len())
        })?;
        for entry in entries {
            let id = Params(entry).text("Id")?.ok_or_else(|| missing("Id"))?;
            error::BAD_ENTRY_ID.unless(is_identifier(id), || {
                "A batch entry id can only contain alphanumeric characters, hyphens and underscores. It can be at most 80 letters long.".into()
            })?;
            error::REPEATED_ENTRY_ID.unless(ids.insert(id), || format!("Id {id} repeated."))?;
        }
        Ok(entries.iter().map(Params).collect())
    }
}

/// An object without its null and empty fields, which SQS leaves out.
pub fn fields<K: Into<String>>(fields: impl IntoIterator<Item = (K, Value)>) -> Value {
    let is_empty = |value: &Value| {
        value.is_null() || value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty)
    };
    fields.into_iter().filter(|(_, value)| !is_empty(value)).collect()
}

/// The reply to a batch, from the result of each entry.
pub fn batch_reply(entries: &[Params], results: impl IntoIterator<Item = Result<Value>>) -> Value {
    let mut successful = Vec::new();
    let mut failed = Vec::new();
    for (entry, result) in entries.iter().zip(results) {
        match result {
            Ok(mut reply) => {
                reply["Id"] = entry.0["Id"].clone();
                successful.push(reply);
            }
            Err(error::Error { kind, message }) => failed.push(
                json!({ "Id": entry.0["Id"], "SenderFault": kind.is_senders_fault(), "Code": kind.code, "Message": message }),
            ),
        }
    }
    fields([("Successful", successful.into()), ("Failed", failed.into())])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_counts_values_and_not_text() {
        assert!(parse(json!({ "MessageBody": "\",".repeat(VALUES_MAX * 2) }).to_string().as_bytes()).is_ok());
        let many = json!({ "Entries": vec![json!({}); VALUES_MAX + 1] }).to_string();
        assert_eq!(parse(many.as_bytes()).unwrap_err().message, too_many_values());
        for bad in ["[]", "{", "\u{0}", &"{\"a\":".repeat(5000)] {
            assert_eq!(parse(bad.as_bytes()).unwrap_err().kind, error::BAD_JSON);
        }
    }
}
