//! Other systems give a feature one piece of text, where this one has properties.

use serde_json::{Map, Value, json};

const WRAPPER: &str = "payload";

fn unwrapped(object: &Map<String, Value>) -> Option<&str> {
    object.get(WRAPPER).filter(|_| object.len() == 1)?.as_str()
}

/// The members of a payload that is a JSON object, or else the payload as one member.
pub fn members(payload: &str) -> Map<String, Value> {
    serde_json::from_str(payload).unwrap_or_else(|_| Map::from_iter([(WRAPPER.to_owned(), payload.into())]))
}

/// Properties from which [`from_properties`] gives the very same text.
pub fn to_properties(payload: &str) -> String {
    let is_bare_line = payload.trim() == payload && !payload.contains(['\n', '\r']);
    match serde_json::from_str(payload) {
        Ok(object) if is_bare_line && unwrapped(&object).is_none() => payload.to_owned(),
        _ => json!({ WRAPPER: payload }).to_string(),
    }
}

pub fn from_properties(properties: &str) -> String {
    let object = serde_json::from_str(properties).unwrap_or_default();
    unwrapped(&object).unwrap_or(properties).to_owned()
}
