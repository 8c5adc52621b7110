//! Message attributes: their rules, their digests, and how they are kept as headers.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use fabriq_protocol::page::PagedMessage;
use md5::{Digest, Md5};
use serde_json::{Value, json};

use super::{
    error::{self, Result, shown},
    params::Params,
};

const ATTRIBUTES_MAX: usize = 10;
const NAME_BYTES_MAX: usize = 256;
/// No attribute can have these names. The first holds a line `name=type` for each that is not a plain `String`.
pub const TYPES_HEADER: &str = "AWS.Types";
pub const TRACE_HEADER: &str = "AWS.TraceHeader";

pub fn is_text_char(char: char) -> bool {
    matches!(char, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..)
}

pub fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| text.chars().all(is_text_char))
}

pub fn md5(bytes: &[u8]) -> String {
    hex::encode(Md5::digest(bytes))
}

#[derive(Debug, Clone, PartialEq)]
pub struct Attribute<'a> {
    pub name: &'a str,
    pub data_type: &'a str,
    pub value: Cow<'a, [u8]>,
}

fn is_name(name: &str) -> bool {
    let is_prefixed = |prefix: &str| name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
    name.len() <= NAME_BYTES_MAX
        && name
            .split('.')
            .all(|part| !part.is_empty() && part.chars().all(|char| char.is_alphanumeric() || "-_".contains(char)))
        && !is_prefixed("AWS.")
        && !is_prefixed("Amazon.")
}

/// A number of up to 38 digits and in range, without leading and trailing zeros.
fn trimmed_number(text: &str) -> Option<String> {
    let value = text.parse::<f64>().ok()?.abs();
    let (mantissa, exponent) = text.split_at(text.find(['e', 'E']).unwrap_or(text.len()));
    let unsigned = mantissa.trim_start_matches(['+', '-']);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let whole = whole.trim_start_matches('0');
    let fraction = fraction.trim_end_matches('0');
    let digits = [whole, fraction].concat().trim_matches('0').len();
    let sign = if text.starts_with('-') { "-" } else { "" };
    let parts = [
        sign,
        if whole.is_empty() { "0" } else { whole },
        if fraction.is_empty() { "" } else { "." },
        fraction,
        exponent,
    ];
    (digits == 0 || digits <= 38 && (1e-128..=1e126).contains(&value)).then(|| parts.concat())
}

impl<'a> Attribute<'a> {
    pub fn string(name: &'a str, value: &'a str) -> Self {
        Self { name, data_type: "String", value: value.as_bytes().into() }
    }

    fn base_type(&self) -> &'a str {
        self.data_type.split('.').next().unwrap_or_default()
    }

    pub fn bytes(&self) -> usize {
        self.name.len() + self.data_type.len() + self.value.len()
    }

    fn read(name: &'a str, params: Params<'a>) -> Result<Self> {
        let bad = |what: &str| error::BAD_VALUE.with(format!("The message attribute '{}' {what}.", shown(name)));
        if !is_name(name) {
            return Err(bad(
                "has an invalid name: use up to 256 letters, digits, '_', '-' and single inner '.', with no prefix AWS. or Amazon.",
            ));
        }
        let mut attribute =
            Self { name, data_type: params.text("DataType")?.unwrap_or_default(), value: Cow::default() };
        let is_label = |data_type: &str| {
            data_type.len() <= NAME_BYTES_MAX && data_type.chars().all(|char| char >= ' ' && is_text_char(char))
        };
        if !["String", "Number", "Binary"].contains(&attribute.base_type()) || !is_label(attribute.data_type) {
            return Err(bad("must have the type String, Number or Binary, with an optional .label"));
        }
        if !(params.texts("StringListValues")?.is_empty() && params.texts("BinaryListValues")?.is_empty()) {
            return Err(bad("has list values, which are not supported"));
        }
        attribute.value = if attribute.base_type() == "Binary" {
            let encoded = params.text("BinaryValue")?.unwrap_or_default();
            BASE64_STANDARD.decode(encoded).map_err(|_| bad("is not base64"))?.into()
        } else {
            let text = params.text("StringValue")?.unwrap_or_default();
            if !text.chars().all(is_text_char) {
                return Err(bad("has a character that is not allowed"));
            }
            if attribute.base_type() == "Number" && trimmed_number(text).is_none() {
                return Err(bad("is not a number of up to 38 digits between 1e-128 and 1e126"));
            }
            text.as_bytes().into()
        };
        if attribute.value.is_empty() { Err(bad("must have a value of its type")) } else { Ok(attribute) }
    }

    /// The attributes of one of a request's maps.
    pub fn read_all(params: Params<'a>, map: &str) -> Result<Vec<Self>> {
        let all: Vec<Self> =
            params.map(map)?.map(|(name, value)| Self::read(name, Params(value))).collect::<Result<_>>()?;
        error::BAD_VALUE.unless(all.len() <= ATTRIBUTES_MAX, || {
            format!("Number of message attributes [{}] exceeds the allowed maximum [{ATTRIBUTES_MAX}].", all.len())
        })?;
        Ok(all)
    }

    /// The value as it is stored and received.
    pub fn trim(&mut self) {
        if let Some(number) = as_text(&self.value).filter(|_| self.base_type() == "Number").and_then(trimmed_number) {
            self.value = number.into_bytes().into();
        }
    }

    pub fn to_json(&self) -> Value {
        match self.base_type() {
            "Binary" => json!({ "BinaryValue": BASE64_STANDARD.encode(&self.value), "DataType": self.data_type }),
            _ => json!({ "StringValue": String::from_utf8_lossy(&self.value), "DataType": self.data_type }),
        }
    }

    /// A message's headers, but for those that SQS could not carry: empty, repeated or oddly named ones.
    pub fn of(message: &'a PagedMessage) -> Vec<Self> {
        let types = message.header(TYPES_HEADER).and_then(as_text).unwrap_or_default();
        let mut all = Vec::<Self>::new();
        for (name, value) in
            message.content().headers.into_iter().filter(|(name, value)| is_name(name) && !value.is_empty())
        {
            let stated = types.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
            let data_type = match as_text(value) {
                Some(_) => stated.unwrap_or("String"),
                None => stated.filter(|stated| stated.starts_with("Binary.")).unwrap_or("Binary"),
            };
            if all.iter().all(|earlier| earlier.name != name) {
                all.push(Self { name, data_type, value: value.into() });
            }
        }
        all
    }

    /// Whether a receive's filter asks for this one.
    pub fn matches(&self, filter: &str) -> bool {
        ["All", "*", self.name].contains(&filter)
            || filter.strip_suffix(".*").is_some_and(|prefix| self.name.starts_with(prefix))
    }
}

/// The value of [`TYPES_HEADER`].
pub fn types(attributes: &[Attribute]) -> String {
    let typed = attributes.iter().filter(|attribute| attribute.data_type != "String");
    typed.flat_map(|attribute| [attribute.name, "=", attribute.data_type, "\n"]).collect()
}

/// `None` for no attributes.
pub fn digest(attributes: &[Attribute]) -> Option<String> {
    let mut sorted = Vec::from_iter(attributes);
    let mut hasher = Md5::new();
    sorted.sort_by_key(|attribute| attribute.name);
    for attribute in sorted {
        let transport = [if attribute.base_type() == "Binary" { 2 } else { 1 }];
        for (before, part) in [
            (&[][..], attribute.name.as_bytes()),
            (&[], attribute.data_type.as_bytes()),
            (&transport, &attribute.value),
        ] {
            [before, &(part.len() as u32).to_be_bytes(), part].iter().for_each(|bytes| hasher.update(bytes));
        }
    }
    (!attributes.is_empty()).then(|| hex::encode(hasher.finalize()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digests_are_those_that_aws_gives() {
        let of = |pairs: &[(&str, &str)]| {
            digest(&pairs.iter().map(|(name, value)| Attribute::string(name, value)).collect::<Vec<_>>())
        };
        assert_eq!(of(&[("MyAttribute", "foobar")]).unwrap(), "adb59cd4678ea5a855436b949cd07ab6");
        assert_eq!(
            of(&[("Hello", "There"), ("Help.Me", "Me"), ("General", "Kenobi")]).unwrap(),
            "4c360f3fdafd970e05fae2f149d997f5"
        );
        assert_eq!(of(&[]), None);
    }

    #[test]
    fn numbers_are_checked_and_trimmed() {
        for (text, trimmed) in
            [("007.500", "7.5"), ("100", "100"), ("-0.50", "-0.5"), ("0.0", "0"), ("+1.10e3", "1.1e3")]
        {
            assert_eq!(trimmed_number(text).unwrap(), trimmed);
        }
        for text in ["", "one", "inf", "NaN", "1e127", "1e-129", "1e-999", "1 ", &"1".repeat(39)] {
            assert_eq!(trimmed_number(text), None, "{text}");
        }
    }
}
