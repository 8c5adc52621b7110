//! Kafka's error codes. Which one is given decides whether a client tries again.

use fabriq_calls::Failure;
use fabriq_protocol::fault::{Code, Fault};

use crate::wire::{Put, Writer};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Error {
    Unknown = -1,
    None = 0,
    OffsetOutOfRange = 1,
    UnknownTopicOrPartition = 3,
    LeaderNotAvailable = 5,
    NotLeaderOrFollower = 6,
    RequestTimedOut = 7,
    MessageTooLarge = 10,
    OffsetMetadataTooLarge = 12,
    CoordinatorNotAvailable = 15,
    NotCoordinator = 16,
    InvalidTopic = 17,
    NotEnoughReplicas = 19,
    InvalidRequiredAcks = 21,
    IllegalGeneration = 22,
    InconsistentGroupProtocol = 23,
    InvalidGroupId = 24,
    UnknownMemberId = 25,
    InvalidSessionTimeout = 26,
    RebalanceInProgress = 27,
    InvalidCommitOffsetSize = 28,
    TopicAuthorizationFailed = 29,
    GroupAuthorizationFailed = 30,
    UnsupportedSaslMechanism = 33,
    IllegalSaslState = 34,
    UnsupportedVersion = 35,
    TopicAlreadyExists = 36,
    InvalidPartitions = 37,
    InvalidReplicationFactor = 38,
    InvalidReplicaAssignment = 39,
    InvalidConfig = 40,
    InvalidRequest = 42,
    PolicyViolation = 44,
    OutOfOrderSequenceNumber = 45,
    InvalidProducerEpoch = 47,
    TransactionalIdAuthorizationFailed = 53,
    SaslAuthenticationFailed = 58,
    NonEmptyGroup = 68,
    GroupIdNotFound = 69,
    UnknownLeaderEpoch = 75,
    MemberIdRequired = 79,
    GroupMaxSizeReached = 81,
    FencedInstanceId = 82,
    InvalidRecord = 87,
    UnknownTopicId = 100,
}

impl Error {
    pub fn of<T>(result: &Result<T, Self>) -> Self {
        result.as_ref().err().copied().unwrap_or(Self::None)
    }

    /// For a request about a topic. `unavailable` is the code on which clients repeat that kind of request.
    pub fn about_topic(failure: &Failure, unavailable: Self) -> Self {
        match failure.fault.code {
            _ if failure.is_unavailable() => unavailable,
            Code::NOT_FOUND => Self::UnknownTopicOrPartition,
            Code::DENIED | Code::FORBIDDEN => Self::TopicAuthorizationFailed,
            Code::OUT_OF_RANGE => Self::OffsetOutOfRange,
            Code::INVALID => Self::InvalidRequest,
            Code::TOO_LARGE | Code::CONFLICT => Self::PolicyViolation,
            Code::QUEUE_FULL | Code::DISK_FULL => Self::NotEnoughReplicas,
            _ => Self::Unknown,
        }
    }

    /// For a request about a group. `in_use` is the code for a group that has readers of another kind.
    pub fn about_group(failure: &Failure, in_use: Self) -> Self {
        match failure.fault.code {
            Code::LEASE_LOST => Self::NotCoordinator,
            Code::CONFLICT => in_use,
            Code::DENIED | Code::FORBIDDEN => Self::GroupAuthorizationFailed,
            Code::INVALID => Self::InvalidGroupId,
            Code::TOO_LARGE => Self::InvalidCommitOffsetSize,
            _ => Self::about_topic(failure, Self::CoordinatorNotAvailable),
        }
    }

    pub fn because(self, reason: impl Into<String>) -> Refusal {
        Refusal { error: self, reason: Some(reason.into()) }
    }
}

impl Put for Error {
    fn put(self, out: &mut Writer) {
        out.put(self as i16);
    }
}

/// An error, with words for the answers that have room for them.
#[derive(Debug, Clone, PartialEq)]
pub struct Refusal {
    pub error: Error,
    pub reason: Option<String>,
}

impl Refusal {
    pub fn of<T>(result: &Result<T, Self>) -> (Error, Option<&str>) {
        result.as_ref().err().map_or((Error::None, None), |refusal| (refusal.error, refusal.reason.as_deref()))
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        refusal.error
    }
}

/// As an administrator is told.
impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Error::about_topic(&failure, Error::RequestTimedOut).because(failure.fault.detail)
    }
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Failure::from(fault).into()
    }
}
