//! What calls need of a way to the cluster.

use std::{sync::Arc, time::Duration};

use fabriq_protocol::{
    GroupId, NodeId,
    reply::{Reply, Topology},
    request::Request,
};
use tokio::time::Instant;

use crate::Failure;

/// One try at a request.
pub struct Attempt {
    /// The node that was taken for the leader, or zero.
    pub leader: NodeId,
    /// `None` if it was not worth waiting for any more.
    pub reply: Option<Reply>,
}

/// A way to the leaders, under one access key.
pub trait Leaders: Send + Sync + 'static {
    fn shards(&self) -> u16;

    /// How long a call goes on trying.
    fn timeout(&self) -> Duration;

    /// The clock that deadlines are on.
    fn now(&self) -> Instant;

    fn deadline(&self) -> Instant {
        self.now() + self.timeout()
    }

    /// Never zero.
    fn random(&self) -> u64;

    /// Shows `look` who leads what, and which nodes have been slow lately.
    fn with_topology<T>(&self, look: impl FnOnce(&Topology, &dyn Fn(NodeId) -> bool) -> T) -> T;

    fn spawn(self: &Arc<Self>, work: impl Future<Output = ()> + Send + 'static);

    /// Sends a request towards a group's leader. An error means that it was not sent.
    fn attempt(
        self: &Arc<Self>,
        group: GroupId,
        request: Request,
        deadline: Instant,
    ) -> impl Future<Output = Result<Attempt, Failure>> + Send;

    /// Notes that a leader keeps failing, so that batches which may go anywhere avoid it.
    fn mark_slow(&self, leader: NodeId);

    /// Returns once the group has another leader than this one.
    fn await_successor(self: &Arc<Self>, group: GroupId, leader: NodeId) -> impl Future<Output = ()> + Send;
}
