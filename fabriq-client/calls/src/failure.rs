//! How a call ends when it does not succeed.

use std::fmt;

use fabriq_protocol::{
    fault::{Code, Fault},
    reply::Reply,
};

#[derive(Debug, Clone)]
pub struct Failure {
    pub fault: Fault,
    /// The request may have taken effect, or may yet.
    pub is_outcome_unknown: bool,
}

impl Failure {
    pub fn new(code: Code, detail: impl Into<String>) -> Self {
        Fault::new(code, detail).into()
    }

    pub fn unavailable(detail: impl Into<String>) -> Self {
        Fault::elsewhere(detail).into()
    }

    pub fn is(&self, code: Code) -> bool {
        self.fault.code == code
    }

    /// Whether the cluster, or the part of it that was needed, did not answer in time.
    pub fn is_unavailable(&self) -> bool {
        self.fault.is_transient() || self.is(Code::FORGOTTEN)
    }

    #[must_use]
    pub fn in_doubt(self, is_outcome_unknown: bool) -> Self {
        Self { is_outcome_unknown, ..self }
    }

    /// For a request that changes nothing, and so has no outcome to be unsure of.
    #[must_use]
    pub fn harmless(self) -> Self {
        self.in_doubt(false)
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self { fault, is_outcome_unknown: false }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}: {}", if self.is_outcome_unknown { "outcome unknown" } else { "failed" }, self.fault)
    }
}

impl std::error::Error for Failure {}

/// The reply, if it is of the kind that the request asks for.
pub fn expect<R: TryFrom<Reply, Error = Reply>>(reply: Reply) -> Result<R, Failure> {
    R::try_from(reply).map_err(|reply| match reply {
        Reply::Fault(fault) => fault.into(),
        _ => Failure::new(Code::UNEXPECTED, "the node's reply does not fit the request"),
    })
}
