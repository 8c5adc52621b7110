//! What a search finds.

use fabriq_client::{ErrorGroup, FoundMessage, MessageState};
use serde_json::{Value, json};

use super::time;

const STATES: [(MessageState, &str); 4] = [
    (MessageState::Ready, "ready"),
    (MessageState::Leased, "leased"),
    (MessageState::Delayed, "delayed"),
    (MessageState::BehindKey, "behind-key"),
];

pub fn state(state: MessageState) -> &'static str {
    STATES.iter().find(|(known, _)| *known == state).map_or("", |(_, name)| name)
}

pub fn parse_state(text: &str) -> Result<MessageState, &'static str> {
    let known = STATES.iter().find(|(_, name)| name.eq_ignore_ascii_case(&text.replace('_', "-")));
    known.map(|(state, _)| *state).ok_or("a state is ready, leased, delayed or behind-key")
}

pub fn found(message: &FoundMessage) -> Value {
    let mut json = super::message(message);
    json["state"] = state(message.state()).into();
    if let Some(until) = message.delayed_until() {
        json["delayed_until"] = time(until).into();
    }
    if let Some(lease) = message.lease() {
        json["holder"] = json!({
            "key": lease.key_id,
            "key_name": lease.key_name,
            "address": lease.address,
            "client": lease.client_name,
            "since": time(lease.since),
            "until": time(lease.until),
        });
    }
    json
}

pub fn error_group(group: &ErrorGroup) -> Value {
    json!({ "origin": group.origin, "error": group.error, "count": group.count, "last_at": time(group.last_at) })
}
