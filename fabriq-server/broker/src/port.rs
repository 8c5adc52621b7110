//! The way into the broker's own node: its open calls, and what it has said of the leaders.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use fabriq_calls::lock;
use fabriq_core::{ClientId, FIRST_BROKER_CLIENT, Input};
use fabriq_protocol::{
    GroupId, NodeId,
    frame::Envelope,
    reply::{Leader, News, Reply, Topology},
    request::{Hello, Request},
};
use tokio::{
    sync::{Notify, mpsc},
    time::Instant,
};

/// How long batches that may go anywhere avoid a node that was slow or lost.
const AVOID_FOR: Duration = Duration::from_secs(1);

struct State {
    topology: Topology,
    slow: BTreeMap<NodeId, Instant>,
    open: BTreeMap<u64, mpsc::UnboundedSender<Reply>>,
    last_call: u64,
    next_client: ClientId,
    rng: fastrand::Rng,
}

pub struct Port {
    post: Box<dyn Fn(Input) + Send + Sync>,
    shards: u16,
    state: Mutex<State>,
    leaders_changed: Notify,
}

impl Port {
    /// `post` hands an input to the node, in order. The driver [delivers](Self::deliver) the replies.
    pub fn new(post: impl Fn(Input) + Send + Sync + 'static, shards: u16, seed: u64) -> Arc<Self> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let leaders = vec![Leader::default(); usize::from(shards) + 1];
        let state = State {
            topology: Topology { cluster: 0, node: 0, members: Vec::new(), leaders },
            slow: BTreeMap::new(),
            open: BTreeMap::new(),
            // So that no leader's answer from before a restart is taken for a new one.
            last_call: rng.u64(..1 << 62),
            next_client: FIRST_BROKER_CLIENT,
            rng,
        };
        Arc::new(Self { post: Box::new(post), shards, state: Mutex::new(state), leaders_changed: Notify::new() })
    }

    /// Takes the node's reply to a client from [`FIRST_BROKER_CLIENT`] on.
    pub fn deliver(&self, call: u64, reply: Reply) {
        let state = &mut *lock(&self.state);
        match (state.open.get(&call), reply) {
            (Some(replies), reply) => return drop(replies.send(reply)),
            (None, Reply::Topology(topology)) => state.topology = topology,
            (None, Reply::News(News { leaders, lost })) => {
                state.slow.extend(lost.into_iter().map(|node| (node, Instant::now())));
                for (group, leader) in leaders {
                    state.topology.set_leader(group, leader);
                }
            }
            (None, _) => return,
        }
        self.leaders_changed.notify_waiters();
    }

    pub(crate) fn shards(&self) -> u16 {
        self.shards
    }

    pub(crate) fn random(&self) -> u64 {
        lock(&self.state).rng.u64(1..)
    }

    /// Makes a client of the node. If the key is refused, so are the client's requests.
    pub(crate) fn connect(&self, hello: Hello) -> ClientId {
        let client = {
            let mut state = lock(&self.state);
            state.next_client += 1;
            state.next_client - 1
        };
        (self.post)(Input::Request { client, envelope: Envelope::default(), request: hello.into() });
        client
    }

    pub(crate) fn disconnect(&self, client: ClientId) {
        (self.post)(Input::ClientClosed(client));
    }

    /// Sends a request to the node, or through it to a group's leader.
    pub(crate) fn call(self: &Arc<Self>, client: ClientId, group: Option<GroupId>, request: Request) -> Call {
        let (sender, replies) = mpsc::unbounded_channel();
        let id = {
            let state = &mut *lock(&self.state);
            state.last_call += 1;
            state.open.insert(state.last_call, sender);
            state.last_call
        };
        let envelope = Envelope { id, group: group.unwrap_or_default(), relay: group.is_some() };
        (self.post)(Input::Request { client, envelope, request });
        Call { port: self.clone(), client, id, replies }
    }

    pub(crate) fn with_topology<T>(&self, look: impl FnOnce(&Topology, &dyn Fn(NodeId) -> bool) -> T) -> T {
        let state = lock(&self.state);
        look(&state.topology, &|node| state.slow.get(&node).is_some_and(|since| since.elapsed() < AVOID_FOR))
    }

    pub(crate) fn mark_slow(&self, node: NodeId) {
        lock(&self.state).slow.insert(node, Instant::now());
    }

    pub(crate) fn leader(&self, group: GroupId) -> Leader {
        lock(&self.state).topology.leader(group)
    }

    pub(crate) async fn await_leader(&self, group: GroupId, is_awaited: impl Fn(Leader) -> bool) {
        while let changed = self.leaders_changed.notified()
            && !is_awaited(self.leader(group))
        {
            changed.await;
        }
    }
}

/// A request whose replies are awaited.
pub(crate) struct Call {
    port: Arc<Port>,
    client: ClientId,
    id: u64,
    replies: mpsc::UnboundedReceiver<Reply>,
}

impl Call {
    /// Cancel safe.
    pub async fn next(&mut self) -> Reply {
        self.replies.recv().await.expect("the port keeps the sender until the call is dropped")
    }

    /// Sends a further request under this call's id.
    pub fn follow_up(&self, request: impl Into<Request>) {
        (self.port.post)(Input::Request {
            client: self.client,
            envelope: Envelope::call(self.id),
            request: request.into(),
        });
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        lock(&self.port.state).open.remove(&self.id);
    }
}
