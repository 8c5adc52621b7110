//! One Raft group on one node, whatever its entries mean: elections, leading, moving, snapshots and backups.

mod backups;
mod election;
mod leadership;
mod member;
mod moves;
mod receiver;
mod sender;

pub(crate) use self::member::Group;
