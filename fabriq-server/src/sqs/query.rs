//! The Query protocol: forms in and XML out, translated from and to the JSON protocol's shape.

use std::fmt::Write;

use percent_encoding::percent_decode;
use serde_json::{Map, Value, json};

use super::{
    content::is_text_char,
    error::{self, Result, shown},
    params::{VALUES_MAX, too_many_values},
};

const NAMESPACE: &str = "http://queue.amazonaws.com/doc/2012-11-05/";
const DEPTH_MAX: usize = 8;
/// Each list's name here and in JSON.
const LISTS: [(&str, &str); 8] = [
    ("AttributeName", "AttributeNames"),
    ("MessageAttributeName", "MessageAttributeNames"),
    ("MessageSystemAttributeName", "MessageSystemAttributeNames"),
    ("TagKey", "TagKeys"),
    ("AWSAccountId", "AWSAccountIds"),
    ("ActionName", "Actions"),
    ("Message", "Messages"),
    ("BatchResultErrorEntry", "Failed"),
];
/// Each map's name here and in JSON, and what it calls its keys.
const MAPS: [(&str, &str, &str); 4] = [
    ("Attribute", "Attributes", "Name"),
    ("MessageAttribute", "MessageAttributes", "Name"),
    ("MessageSystemAttribute", "MessageSystemAttributes", "Name"),
    ("Tag", "Tags", "Key"),
];

/// The names and values of a form or a query string.
pub fn pairs(form: &[u8]) -> Result<Vec<(String, String)>> {
    let decode = |part: Option<&[u8]>| {
        let spaced: Vec<u8> =
            part.unwrap_or_default().iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
        String::from_utf8(percent_decode(&spaced).collect())
            .map_err(|_| error::BAD_FORM.with("A parameter is not UTF-8."))
    };
    let pair = |(index, pair): (usize, &[u8])| {
        error::BAD_VALUE.unless(index < VALUES_MAX, too_many_values)?;
        let mut parts = pair.splitn(2, |&byte| byte == b'=');
        Ok((decode(parts.next())?, decode(parts.next())?))
    };
    form.split(|&byte| byte == b'&').filter(|pair| !pair.is_empty()).enumerate().map(pair).collect()
}

pub fn parse(pairs: impl IntoIterator<Item = (String, String)>) -> Result<Value> {
    let mut root = Value::Object(Map::new());
    for (name, value) in pairs {
        let malformed = || error::BAD_FORM.with(format!("The parameter {} is malformed or repeated.", shown(&name)));
        let mut place = &mut root;
        for (depth, part) in name.split('.').enumerate() {
            if depth == DEPTH_MAX || place.is_string() {
                return Err(malformed());
            }
            place = &mut place[part];
        }
        if !std::mem::replace(place, value.into()).is_null() {
            return Err(malformed());
        }
    }
    reshape(root)
}

/// Numbered items in their order. A lone one needs no number.
fn items(value: Value) -> Vec<Value> {
    match value {
        Value::Object(numbered) if numbered.keys().all(|key| key.parse::<u32>().is_ok()) => {
            let mut items: Vec<_> = numbered.into_iter().collect();
            items.sort_by_cached_key(|(key, _)| key.parse::<u32>().ok());
            items.into_iter().map(|(_, item)| item).collect()
        }
        lone => Vec::from_iter(Some(lone).filter(|lone| lone != "")),
    }
}

fn reshape(value: Value) -> Result<Value> {
    let Value::Object(fields) = value else { return Ok(value) };
    let field = |(name, value): (String, Value)| {
        if let Some(&(_, plural, key)) = MAPS.iter().find(|(one, many, _)| [*one, *many].contains(&name.as_str())) {
            let entry = |mut item: Value| {
                let key = item.get(key).and_then(Value::as_str).map(str::to_owned);
                let key =
                    key.ok_or_else(|| error::BAD_VALUE.with(format!("Each of the {plural} must have a name.")))?;
                Ok((key, item.get_mut("Value").map_or_else(|| "".into(), Value::take)))
            };
            return Ok((plural.to_owned(), items(value).into_iter().map(entry).collect::<Result<_>>()?));
        }
        let list = LISTS.iter().find(|(one, many)| [*one, *many].contains(&name.as_str())).map(|(_, many)| *many);
        Ok(match list.or(name.ends_with("RequestEntry").then_some("Entries")) {
            Some(plural) => (plural.to_owned(), items(value).into_iter().map(reshape).collect::<Result<_>>()?),
            None => (name, value),
        })
    };
    fields.into_iter().map(field).collect()
}

struct Xml<'a> {
    action: &'a str,
    text: String,
}

impl Xml<'_> {
    fn element(&mut self, name: &str, inside: impl FnOnce(&mut Self)) {
        self.text.extend(["<", name, ">"]);
        inside(self);
        self.text.extend(["</", name, ">"]);
    }

    /// A parser would turn a bare carriage return into a line feed, and refuse what is no text.
    fn escaped(&mut self, text: &str) {
        self.text.push_str(
            &quick_xml::escape::escape(text).replace('\r', "&#xD;").replace(|char| !is_text_char(char), "\u{fffd}"),
        );
    }

    fn value(&mut self, value: &Value) {
        match value {
            Value::Object(fields) => fields.iter().for_each(|(name, value)| self.field(name, value)),
            Value::String(text) => self.escaped(text),
            other => _ = write!(self.text, "{other}"),
        }
    }

    fn field(&mut self, name: &str, value: &Value) {
        match (value, MAPS.iter().find(|(_, many, _)| *many == name)) {
            (Value::Array(items), _) => {
                let one = match LISTS.iter().find(|(_, many)| *many == name) {
                    Some((one, _)) => (*one).to_owned(),
                    None if name.eq_ignore_ascii_case("QueueUrls") => "QueueUrl".to_owned(),
                    None => format!("{}ResultEntry", self.action),
                };
                items.iter().for_each(|item| self.element(&one, |xml| xml.value(item)));
            }
            (Value::Object(entries), Some((one, _, key_name))) => {
                for (key, value) in entries {
                    self.element(one, |xml| {
                        xml.element(key_name, |xml| xml.escaped(key));
                        xml.element("Value", |xml| xml.value(value));
                    });
                }
            }
            _ => self.element(name, |xml| xml.value(value)),
        }
    }
}

/// The same as [`document`], for a request that accepts only JSON.
pub fn json_document(action: &str, fields: &Value) -> String {
    match action {
        "Error" => fields.to_string(),
        _ => json!({ format!("{action}Response"): fields }).to_string(),
    }
}

/// A document whose root is `{action}Response`.
pub fn document(action: &str, fields: &Value) -> String {
    let mut xml = Xml { action, text: format!(r#"<?xml version="1.0"?><{action}Response xmlns="{NAMESPACE}">"#) };
    xml.value(fields);
    xml.text.extend(["</", action, "Response>"]);
    xml.text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn form(text: &str) -> Result<Value> {
        parse(pairs(text.as_bytes())?)
    }

    #[test]
    fn a_form_takes_the_shape_of_json() {
        let text = "XRequestEntry.10.Id=b&XRequestEntry.2.Id=a+%2B&XRequestEntry.2.MessageAttribute.1.Name=n.m\
                    &XRequestEntry.2.MessageAttribute.1.Value.DataType=String&Tag.Key=k&Tag.Value=&AttributeNames=";
        let entries = json!([{ "Id": "a +", "MessageAttributes": { "n.m": { "DataType": "String" } } }, { "Id": "b" }]);
        assert_eq!(form(text).unwrap(), json!({ "Entries": entries, "Tags": { "k": "" }, "AttributeNames": [] }));
    }

    #[test]
    fn a_malformed_form_is_refused_and_never_panics() {
        for text in ["a=1&a=2", "a=1&a.b=2", "a.b=1&a=2", "a=%ff", "a.a.a.a.a.a.a.a.a=1", "Tag.1=x", "Tag.1.Key.a=x"] {
            assert!(form(text).is_err(), "{text}");
        }
        let mut rng = fastrand::Rng::with_seed(1);
        let words = ["Tag", "Key", "Value", "TagKey", "XRequestEntry", "1", ".", ".", "=", "&", "%"];
        for _ in 0..20_000 {
            let text: String = (0..rng.u8(..20)).map(|_| words[rng.usize(..words.len())]).collect();
            assert!(form(&text).ok().is_none_or(|value| value.is_object()), "{text}");
        }
    }

    #[test]
    fn text_in_a_reply_stays_text() {
        let xml = document("X", &json!({ "Tags": { "<k>": "a\r\n&\0" }, "Successful": [{ "N": 1 }] }));
        let inside =
            "<Tag><Key>&lt;k&gt;</Key><Value>a&#xD;\n&amp;\u{fffd}</Value></Tag><XResultEntry><N>1</N></XResultEntry>";
        assert!(xml.ends_with(&format!("\">{inside}</XResponse>")), "{xml}");
    }
}
