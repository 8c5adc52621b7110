//! Gets requests to the leaders of their groups, in batches, and so that each takes effect once.
//!
//! How a leader is reached is left to [`Leaders`]: the SDK dials it, and a node's broker has its own node relay. This
//! crate is internal to fabriq.

mod ahead;
mod amend;
mod backup;
mod caller;
mod catalog;
mod failure;
mod groups;
mod keys;
mod leaders;
mod one_off;
mod outputs;
mod promise;
mod pusher;
mod queues;
mod reader;
mod search;
mod sequence;
mod settler;
mod spread;
mod stored;
mod tables;
mod topics;

pub use self::{
    amend::{Bulk, BulkCounts, Selection},
    backup::Backup,
    caller::Caller,
    failure::{Failure, expect},
    groups::{Group, GroupOffset},
    keys::Revocation,
    leaders::{Attempt, Leaders},
    one_off::RequestId,
    outputs::Outputs,
    promise::Promise,
    pusher::{Pusher, Queued},
    queues::CANCEL_WITHIN,
    reader::{End, Membership, ReadPlan, Reader, Record, Start},
    search::{Cursor, ErrorGroup, ErrorGroups, Sighted},
    sequence::Sequence,
    settler::{SettleOutcome, Settler, verdict},
    stored::Placed,
    tables::{PastChange, StoredRow, WatchList},
};

/// A poisoned lock here guards nothing that a panic could have left half done.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Bytes that are fit for a secret.
pub fn random<const N: usize>() -> Result<[u8; N], Failure> {
    let mut bytes = [0; N];
    let filled = ring::rand::SecureRandom::fill(&ring::rand::SystemRandom::new(), &mut bytes);
    filled.map(|()| bytes).map_err(|_| Failure::unavailable("the system gives no random numbers"))
}
