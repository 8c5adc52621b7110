//! Reaches the leaders through the broker's own node, as one access key.

use std::{sync::Arc, time::Duration};

use fabriq_calls::{Attempt, Failure, Leaders};
use fabriq_core::ClientId;
use fabriq_protocol::{
    GroupId, NodeId,
    reply::Topology,
    request::{Hello, Request},
};
use tokio::{
    runtime::Handle,
    time::{Instant, sleep, sleep_until},
};

use crate::port::{Call, Port};

const TIMEOUT: Duration = Duration::from_secs(15);
/// A frame between two nodes may be lost, and then nothing else ends the wait.
const ATTEMPT_WITHIN: Duration = Duration::from_secs(2);
/// A leader that hands over still answers, so it gets this long after its successor is known.
const LAST_ANSWER_WITHIN: Duration = Duration::from_millis(100);

pub struct Relay {
    port: Arc<Port>,
    client: ClientId,
    runtime: Handle,
}

impl Relay {
    pub(crate) fn connect(port: Arc<Port>, hello: Hello) -> Self {
        Self { client: port.connect(hello), port, runtime: Handle::current() }
    }

    /// Sends a request that the node serves by itself.
    pub(crate) fn call_home(&self, request: impl Into<Request>) -> Call {
        self.port.call(self.client, None, request.into())
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.port.disconnect(self.client);
    }
}

impl Leaders for Relay {
    fn shards(&self) -> u16 {
        self.port.shards()
    }

    fn timeout(&self) -> Duration {
        TIMEOUT
    }

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn random(&self) -> u64 {
        self.port.random()
    }

    fn with_topology<T>(&self, look: impl FnOnce(&Topology, &dyn Fn(NodeId) -> bool) -> T) -> T {
        self.port.with_topology(look)
    }

    fn spawn(self: &Arc<Self>, work: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(work);
    }

    async fn attempt(
        self: &Arc<Self>,
        group: GroupId,
        request: Request,
        deadline: Instant,
    ) -> Result<Attempt, Failure> {
        let leader = self.port.leader(group);
        let mut call = self.port.call(self.client, Some(group), request);
        let replaced = async {
            self.port.await_leader(group, |latest| latest != leader).await;
            if !self.with_topology(|_, is_slow| is_slow(leader.node)) {
                sleep(LAST_ANSWER_WITHIN).await;
            }
        };
        let reply = tokio::select! {
            biased;
            reply = call.next() => Some(reply),
            () = replaced => None,
            () = sleep_until(deadline.min(Instant::now() + ATTEMPT_WITHIN)) => {
                self.mark_slow(leader.node);
                None
            }
        };
        Ok(Attempt { leader: leader.node, reply })
    }

    fn mark_slow(&self, leader: NodeId) {
        self.port.mark_slow(leader);
    }

    async fn await_successor(self: &Arc<Self>, group: GroupId, leader: NodeId) {
        self.port.await_leader(group, |latest| latest.node != leader).await;
    }
}
