//! What the groups of one worker, or the catalog's one group, share.

mod cache;
mod quotas;
mod shared;
mod throttle;

pub(crate) use self::{
    quotas::Room,
    shared::{Context, DISK_STALL, Load},
    throttle::Slot,
};
