//! SQS's errors, each with its two names and its status.

use axum::http::StatusCode;
use fabriq_calls::Failure;
use fabriq_protocol::fault::Code;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Kind {
    /// The name in the JSON protocol.
    pub shape: &'static str,
    /// The name in the Query protocol.
    pub code: &'static str,
    status: u16,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Error {
    pub kind: Kind,
    pub message: String,
}

const fn plain(name: &'static str, status: u16) -> Kind {
    Kind { shape: name, code: name, status }
}

macro_rules! prefixed {
    ($name:literal, $status:literal) => {
        Kind { shape: $name, code: concat!("AWS.SimpleQueueService.", $name), status: $status }
    };
}

pub const NO_QUEUE: Kind = Kind { shape: "QueueDoesNotExist", ..prefixed!("NonExistentQueue", 400) };
pub const QUEUE_EXISTS: Kind = Kind { shape: "QueueNameExists", ..plain("QueueAlreadyExists", 400) };
pub const DELETED_RECENTLY: Kind = prefixed!("QueueDeletedRecently", 400);
pub const EMPTY_BATCH: Kind = prefixed!("EmptyBatchRequest", 400);
pub const TOO_MANY_ENTRIES: Kind = prefixed!("TooManyEntriesInBatchRequest", 400);
pub const REPEATED_ENTRY_ID: Kind = prefixed!("BatchEntryIdsNotDistinct", 400);
pub const BATCH_TOO_LONG: Kind = prefixed!("BatchRequestTooLong", 400);
pub const BAD_ENTRY_ID: Kind = prefixed!("InvalidBatchEntryId", 400);
pub const PURGE_IN_PROGRESS: Kind = prefixed!("PurgeQueueInProgress", 403);
pub const BAD_ATTRIBUTE_NAME: Kind = plain("InvalidAttributeName", 400);
pub const BAD_ATTRIBUTE_VALUE: Kind = plain("InvalidAttributeValue", 400);
pub const BAD_CONTENTS: Kind = plain("InvalidMessageContents", 400);
pub const BAD_VALUE: Kind = Kind { shape: "InvalidParameterValueException", ..plain("InvalidParameterValue", 400) };
pub const MISSING: Kind = Kind { shape: "MissingRequiredParameterException", ..plain("MissingParameter", 400) };
pub const BAD_HANDLE: Kind = plain("ReceiptHandleIsInvalid", 404);
pub const NO_RESOURCE: Kind = plain("ResourceNotFoundException", 404);
pub const NO_SOURCE: Kind = plain("CouldNotDetermineMessageSource", 400);
pub const OVER_LIMIT: Kind = plain("OverLimit", 403);
pub const BAD_ACTION: Kind = plain("InvalidAction", 400);
pub const NO_ACTION: Kind = plain("UnknownOperationException", 404);
pub const BAD_JSON: Kind = plain("SerializationException", 400);
pub const BAD_FORM: Kind = plain("MalformedQueryString", 400);
pub const TOO_LARGE: Kind = plain("RequestEntityTooLarge", 413);
pub const TOO_SLOW: Kind = plain("RequestTimeout", 408);
pub const UNSIGNED: Kind = plain("MissingAuthenticationToken", 403);
pub const INCOMPLETE_SIGNATURE: Kind = plain("IncompleteSignature", 400);
pub const UNKNOWN_KEY: Kind = plain("InvalidClientTokenId", 403);
pub const FORBIDDEN: Kind = Kind { shape: "AccessDeniedException", ..plain("AccessDenied", 403) };
pub const INSECURE: Kind = plain("InvalidSecurity", 403);
pub const BAD_SIGNATURE: Kind = plain("SignatureDoesNotMatch", 403);
pub const UNAVAILABLE: Kind = plain("ServiceUnavailable", 503);

impl Kind {
    pub fn with(self, message: impl Into<String>) -> Error {
        Error { kind: self, message: message.into() }
    }

    pub fn unless(self, is_well: bool, message: impl FnOnce() -> String) -> Result<()> {
        if is_well { Ok(()) } else { Err(self.with(message())) }
    }

    pub fn status(self) -> StatusCode {
        StatusCode::from_u16(self.status).expect("each is a constant")
    }

    pub fn is_senders_fault(self) -> bool {
        self.status < 500
    }
}

pub fn no_queue() -> Error {
    NO_QUEUE.with("The specified queue does not exist.")
}

pub fn unknown_key() -> Error {
    UNKNOWN_KEY.with("The security token included in the request is invalid.")
}

/// As much of a client's text as belongs in a message.
pub fn shown(text: &str) -> &str {
    &text[..text.floor_char_boundary(200)]
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let kind = match failure.fault.code {
            Code::NOT_FOUND => return no_queue(),
            Code::INVALID | Code::TOO_LARGE | Code::CONFLICT | Code::LEASE_LOST => BAD_VALUE,
            Code::DENIED => return unknown_key(),
            Code::FORBIDDEN => FORBIDDEN,
            Code::QUEUE_FULL => OVER_LIMIT,
            _ => UNAVAILABLE,
        };
        kind.with(if failure.is_outcome_unknown { failure.to_string() } else { failure.fault.to_string() })
    }
}
