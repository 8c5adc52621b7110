//! The node's one loop: takes whatever has arrived, runs the core once, and hands out what it produced.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use fabriq_client::internals::Inbox;
use fabriq_core::{ClientId, Input, Node, Now, Output, TICK, store::Write};
use fabriq_protocol::{frame::Envelope, reply::Member};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot, watch};

use super::{clients::Replies, peers::Peers};

const EVENTS_PER_TURN: usize = 1024;

/// Where a client's replies go.
pub enum Sink {
    Remote(Replies),
    Inside(Arc<Inbox>),
}

enum Event {
    /// The permit is the input's share of a budget, held until the core has taken it.
    Input(Input, Option<OwnedSemaphorePermit>),
    Connected(ClientId, Sink),
    Inspect(Box<dyn FnOnce(&mut Node) + Send>),
}

/// The way into the loop. What is sent once the loop has ended is dropped, since the process is ending too.
#[derive(Clone)]
pub struct Handle {
    events: mpsc::UnboundedSender<Event>,
    catalog_version: watch::Receiver<u64>,
}

pub struct Events {
    queue: mpsc::UnboundedReceiver<Event>,
    catalog_version: watch::Sender<u64>,
}

impl Handle {
    pub fn new() -> (Self, Events) {
        let ((events, queue), (versions, catalog_version)) = (mpsc::unbounded_channel(), watch::channel(0));
        (Self { events, catalog_version }, Events { queue, catalog_version: versions })
    }

    pub fn catalog_version(&self) -> u64 {
        *self.catalog_version.borrow()
    }

    pub fn catalog_versions(&self) -> watch::Receiver<u64> {
        self.catalog_version.clone()
    }

    pub fn input(&self, input: Input) {
        let _ = self.events.send(Event::Input(input, None));
    }

    pub fn budgeted(&self, input: Input, permit: OwnedSemaphorePermit) {
        let _ = self.events.send(Event::Input(input, Some(permit)));
    }

    pub fn connected(&self, client: ClientId, replies: Sink) {
        let _ = self.events.send(Event::Connected(client, replies));
    }

    pub async fn inspect<T: Send + 'static>(&self, look: impl FnOnce(&mut Node) -> T + Send + 'static) -> Option<T> {
        let (sender, receiver) = oneshot::channel();
        let _ = self.events.send(Event::Inspect(Box::new(|node| drop(sender.send(look(node))))));
        receiver.await.ok()
    }
}

#[derive(Clone, Copy)]
pub struct Clocks(Instant);

impl Clocks {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn now(self) -> Now {
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Now { monotonic: self.0.elapsed().as_micros() as u64, wall: wall.as_micros() as u64 }
    }
}

pub struct Driver {
    pub node: Node,
    pub clocks: Clocks,
    pub events: Events,
    pub writes: std::sync::mpsc::Sender<Arc<Write>>,
    pub peers: Arc<Peers>,
    pub members: watch::Sender<Vec<Member>>,
}

impl Driver {
    /// Returns when the node has been removed from its cluster.
    pub async fn run(mut self) {
        let mut clients: HashMap<ClientId, Sink> = HashMap::new();
        let mut ticks = tokio::time::interval(Duration::from_micros(TICK));
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut events = Vec::with_capacity(EVENTS_PER_TURN);
        loop {
            tokio::select! {
                biased;
                _ = ticks.tick() => events.push(Event::Input(Input::Tick, None)),
                _ = self.events.queue.recv_many(&mut events, EVENTS_PER_TURN) => {}
            }
            // Links that have something ready get it into this turn.
            tokio::task::yield_now().await;
            let room = EVENTS_PER_TURN - events.len();
            events.extend(std::iter::from_fn(|| self.events.queue.try_recv().ok()).take(room));
            let now = self.clocks.now();
            for event in events.drain(..) {
                match event {
                    Event::Input(input, _permit) => {
                        if let Input::ClientClosed(client) = &input {
                            clients.remove(client);
                        }
                        self.node.handle(now, input);
                    }
                    Event::Connected(client, replies) => drop(clients.insert(client, replies)),
                    Event::Inspect(look) => look(&mut self.node),
                }
            }
            self.node.flush();
            let version = self.node.catalog_version();
            self.events.catalog_version.send_if_modified(|told| std::mem::replace(told, version) != version);
            while let Some(output) = self.node.poll_output() {
                match output {
                    Output::Write(write) => self.writes.send(write).expect("the writer runs as long as the process"),
                    Output::Frame { to, lane, frame } => self.peers.send(to, lane, frame.encode().into_chunks()),
                    Output::Reply { client, call, reply } => match clients.get_mut(&client) {
                        Some(Sink::Remote(replies)) => replies.send(Envelope::call(call), &reply),
                        Some(Sink::Inside(inbox)) => inbox.deliver(call, reply),
                        None => {}
                    },
                    Output::Disconnect(client) => drop(clients.remove(&client)),
                    Output::Members(members) => {
                        self.peers.set_members(&members);
                        self.members.send_replace(members);
                    }
                    Output::Removed => return,
                }
            }
        }
    }
}
