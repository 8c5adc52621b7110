//! The one error type.

use std::{fmt, sync::Arc};

use fabriq_protocol::fault::{Code, Fault};

/// What went wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A URL, name, setting or other argument is not valid.
    Invalid,
    /// A size or count is past its limit.
    TooLarge,
    /// The access key is wrong or revoked, or the node is not of the URL's cluster.
    Denied,
    /// The access key lacks the right.
    Forbidden,
    /// There is no such queue, topic, table, watch or node.
    NotFound,
    /// The change contradicts what exists, or a topic has no subscriber to take the message.
    Conflict,
    /// The queue has reached its limit.
    QueueFull,
    /// A node's disk is down to its reserve.
    DiskFull,
    /// The lease ended first, so the message was or will be delivered again.
    LeaseLost,
    /// The cluster, or the part of it that was needed, did not answer in time.
    Unavailable,
    /// A newer server gave a reason that this client does not know.
    Other,
}

/// An operation that failed, or whose outcome is unknown.
#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    outcome_unknown: bool,
    code: Option<Code>,
    detail: Arc<str>,
    target: Option<Arc<str>>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, detail: impl Into<Arc<str>>) -> Self {
        Self { kind, outcome_unknown: false, code: None, detail: detail.into(), target: None }
    }

    pub(crate) fn unavailable(detail: impl Into<Arc<str>>) -> Self {
        Self::new(ErrorKind::Unavailable, detail)
    }

    pub(crate) fn from_fault(fault: Fault) -> Self {
        let kind = match fault.code {
            Code::ELSEWHERE | Code::INTERRUPTED | Code::FORGOTTEN => ErrorKind::Unavailable,
            Code::INVALID => ErrorKind::Invalid,
            Code::TOO_LARGE => ErrorKind::TooLarge,
            Code::DENIED => ErrorKind::Denied,
            Code::FORBIDDEN => ErrorKind::Forbidden,
            Code::NOT_FOUND => ErrorKind::NotFound,
            Code::CONFLICT => ErrorKind::Conflict,
            Code::QUEUE_FULL => ErrorKind::QueueFull,
            Code::DISK_FULL => ErrorKind::DiskFull,
            Code::LEASE_LOST => ErrorKind::LeaseLost,
            _ => ErrorKind::Other,
        };
        Self { code: Some(fault.code), target: fault.target.map(Arc::from), ..Self::new(kind, fault.detail) }
    }

    pub(crate) fn in_doubt(self, outcome_unknown: bool) -> Self {
        Self { outcome_unknown, ..self }
    }

    /// For an operation that changes nothing, and so has no outcome to be unsure of.
    pub(crate) fn harmless(self) -> Self {
        self.in_doubt(false)
    }

    pub(crate) fn is_forgotten(&self) -> bool {
        self.code == Some(Code::FORGOTTEN)
    }

    pub(crate) fn detail(&self) -> &str {
        &self.detail
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Where outputs were refused because a queue or topic is full or missing, its name. Where a dead-letter queue
    /// cannot be deleted, the name of a queue that uses it.
    pub fn target(&self) -> Option<&str> {
        self.target.as_deref()
    }

    /// If false, the operation did not take effect and never will. If true, it may have, or may yet: pushing such a
    /// message again can store it twice, unless it has a [deduplication id](crate::Message::dedup_id).
    pub fn is_outcome_unknown(&self) -> bool {
        self.outcome_unknown
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}: {}", if self.outcome_unknown { "outcome unknown" } else { "failed" }, self.detail)
    }
}

impl std::error::Error for Error {}
