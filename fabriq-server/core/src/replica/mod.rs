//! Raft for one group, on the `raft` crate. It knows nothing of what entries mean.

mod log;
mod member;
mod reshape;
mod wire;

pub(crate) use self::{
    log::{Applied, Log},
    member::{Replica, StoredHardState},
    reshape::Shape,
};
