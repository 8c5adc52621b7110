//! What a search finds.

use fabriq_support::openapi::absent_unless_given;
use schemars::JsonSchema;
use serde::Serialize;

use super::Contents;
use crate::values::{State, Timestamp};

#[derive(Serialize, JsonSchema)]
#[schemars(transform = absent_unless_given)]
pub struct FoundMessage {
    #[serde(flatten)]
    contents: Contents,
    state: State,
    /// Only on a delayed one.
    #[serde(skip_serializing_if = "Option::is_none")]
    delayed_until: Option<Timestamp>,
    /// Only on a leased one.
    #[serde(skip_serializing_if = "Option::is_none")]
    holder: Option<Holder>,
}

/// Who has a lease. What is not known is null.
#[derive(Serialize, JsonSchema)]
struct Holder {
    /// The id of the access key, unless that is revoked.
    key: Option<String>,
    key_name: Option<String>,
    /// Where the pop came from.
    address: Option<String>,
    /// What the program calls itself.
    client: Option<String>,
    since: Timestamp,
    /// When the lease ends, unless it is renewed.
    until: Timestamp,
}

pub fn found(message: &fabriq_client::FoundMessage) -> FoundMessage {
    FoundMessage {
        contents: super::message(message),
        state: State(message.state()),
        delayed_until: message.delayed_until().map(Timestamp::from),
        holder: message.lease().map(|lease| Holder {
            key: lease.key_id,
            key_name: lease.key_name,
            address: lease.address,
            client: lease.client_name,
            since: lease.since.into(),
            until: lease.until.into(),
        }),
    }
}

#[derive(Serialize, JsonSchema)]
pub struct ErrorGroup {
    /// The queue in which they died.
    origin: String,
    error: String,
    count: u64,
    /// When the latest died.
    last_at: Timestamp,
}

pub fn error_group(group: &fabriq_client::ErrorGroup) -> ErrorGroup {
    ErrorGroup {
        origin: group.origin.clone(),
        error: group.error.clone(),
        count: group.count,
        last_at: group.last_at.into(),
    }
}
