//! The error of the HTTP APIs.

use std::fmt;

use fabriq_client::ErrorKind;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, schemars::JsonSchema)]
#[schemars(inline)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    Invalid,
    TooLarge,
    Denied,
    Forbidden,
    NotFound,
    Conflict,
    Full,
    Unavailable,
}

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, schemars::JsonSchema)]
#[schemars(transform = crate::openapi::absent_unless_given)]
pub struct Error {
    pub code: Code,
    pub message: String,
    /// If true, the change may have taken effect, or may yet.
    pub outcome_unknown: bool,
    /// This `conflict` is that the lease has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease_lost: Option<bool>,
    /// This `conflict` is that a reader's offset is not in its partition, as when retention has overtaken it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub out_of_range: Option<bool>,
    /// The queue or topic that refused an output, or a queue that keeps its dead-letter queue from being deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
}

#[derive(serde::Serialize, schemars::JsonSchema)]
#[schemars(transform = with_results)]
pub struct Failure {
    pub error: Error,
}

/// A [batch](crate::api::Batch) in which nothing went well has its items beside the error.
fn with_results(schema: &mut schemars::Schema) {
    if let Some(properties) = schema.get_mut("properties") {
        properties["results"] =
            serde_json::json!({ "type": "array", "description": "Only of a batch: each item's own error." });
    }
}

impl Error {
    pub fn new(code: Code, message: impl fmt::Display) -> Self {
        Self {
            code,
            message: message.to_string(),
            outcome_unknown: false,
            lease_lost: None,
            out_of_range: None,
            target: None,
        }
    }

    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(Code::Invalid, message)
    }

    /// Says where the fault is.
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    /// Refuses a size above its limit. `unit` is plural.
    pub fn check_size(what: &str, size: usize, limit: usize, unit: &str) -> Result<()> {
        if size <= limit {
            return Ok(());
        }
        Err(Self::new(Code::TooLarge, format!("{what} is too large: {size} {unit}, and the limit is {limit}")))
    }
}

/// The start of a user's text, quoted, for a message.
pub fn excerpt(text: impl fmt::Display) -> String {
    format!("{:?}", format!("{:.60}", text.to_string()))
}

impl From<fabriq_client::Error> for Error {
    fn from(error: fabriq_client::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Invalid => Code::Invalid,
            ErrorKind::TooLarge => Code::TooLarge,
            ErrorKind::Denied => Code::Denied,
            ErrorKind::Forbidden => Code::Forbidden,
            ErrorKind::NotFound => Code::NotFound,
            ErrorKind::Conflict | ErrorKind::LeaseLost | ErrorKind::OutOfRange => Code::Conflict,
            ErrorKind::QueueFull | ErrorKind::DiskFull => Code::Full,
            _ => Code::Unavailable,
        };
        let message = error.to_string().trim_start_matches("failed: ").to_owned();
        Self {
            code,
            message,
            outcome_unknown: error.is_outcome_unknown(),
            lease_lost: (error.kind() == ErrorKind::LeaseLost).then_some(true),
            out_of_range: (error.kind() == ErrorKind::OutOfRange).then_some(true),
            target: error.target().map(str::to_owned),
        }
    }
}

impl From<fabriq_calls::Failure> for Error {
    fn from(failure: fabriq_calls::Failure) -> Self {
        fabriq_client::Error::from(failure).into()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
