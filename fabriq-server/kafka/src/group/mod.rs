//! Kafka's classic consumer groups. The node that leads a group's shard coordinates it.
//!
//! The members live in that node's memory, and the shard stores their metadata after each rebalance. The next leader begins
//! from it, so the members go on without another.

mod coordinator;
mod membership;
mod metadata;

pub use self::{
    coordinator::Coordinator,
    membership::{Credentials, Join, Joined, Phase, Synced},
    metadata::{GroupMetadata, Member},
};
