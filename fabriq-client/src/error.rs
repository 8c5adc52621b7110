//! The one error type.

use std::fmt;

use fabriq_calls::Failure;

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
    /// The lease ended first, so the message was or will be delivered again. Or a reader has lost its partition.
    LeaseLost,
    /// The cluster, or the part of it that was needed, did not answer in time.
    Unavailable,
    /// A newer server gave a reason that this client does not know.
    Other,
    /// A reader's offset is not in its partition: retention has overtaken it, or it is past the end.
    OutOfRange,
}

/// An operation that failed, or whose outcome is unknown.
#[derive(Debug, Clone)]
pub struct Error(Failure);

#[doc(hidden)]
impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self(failure)
    }
}

#[doc(hidden)]
impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self(fault.into())
    }
}

impl Error {
    pub(crate) fn new(code: Code, detail: impl Into<String>) -> Self {
        Failure::new(code, detail).into()
    }

    pub(crate) fn unavailable(detail: impl Into<String>) -> Self {
        Failure::unavailable(detail).into()
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        match self.0.fault.code {
            _ if self.0.is_unavailable() => ErrorKind::Unavailable,
            Code::INVALID => ErrorKind::Invalid,
            Code::TOO_LARGE => ErrorKind::TooLarge,
            Code::DENIED => ErrorKind::Denied,
            Code::FORBIDDEN => ErrorKind::Forbidden,
            Code::NOT_FOUND => ErrorKind::NotFound,
            Code::CONFLICT => ErrorKind::Conflict,
            Code::QUEUE_FULL => ErrorKind::QueueFull,
            Code::DISK_FULL => ErrorKind::DiskFull,
            Code::LEASE_LOST => ErrorKind::LeaseLost,
            Code::OUT_OF_RANGE => ErrorKind::OutOfRange,
            _ => ErrorKind::Other,
        }
    }

    /// Where outputs were refused because a queue or topic is full or missing, its name. Where a dead-letter queue
    /// cannot be deleted, the name of a queue that uses it.
    pub fn target(&self) -> Option<&str> {
        self.0.fault.target.as_deref()
    }

    /// If false, the operation did not take effect and never will. If true, it may have, or may yet: pushing such a
    /// message again can store it twice, unless it has a [deduplication id](crate::Message::dedup_id).
    pub fn is_outcome_unknown(&self) -> bool {
        self.0.is_outcome_unknown
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl std::error::Error for Error {}
