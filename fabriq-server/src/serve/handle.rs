//! The way into the node's loop, for the tasks and threads around it.

use std::sync::Arc;

use fabriq_core::{ClientId, Input, Metadata, Node, Worker};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot, watch};

use super::replies::Replies;

const WORKERS_ANSWER_WITHIN: std::time::Duration = std::time::Duration::from_secs(5);

/// Called once on each worker's own thread.
pub type WorkerLook = Arc<dyn Fn(&mut Worker) + Send + Sync>;

pub enum Event {
    /// The permit is the input's share of a budget, held until the node and its workers have taken it.
    Input(Input, Option<OwnedSemaphorePermit>),
    Connected(ClientId, Replies),
    Inspect(Box<dyn FnOnce(&mut Node) + Send>),
    InspectWorkers(WorkerLook),
}

/// What is sent once the loop has ended is dropped, since the process is ending too.
#[derive(Clone)]
pub struct Handle {
    events: mpsc::UnboundedSender<Event>,
    metadata: watch::Receiver<Arc<Metadata>>,
}

/// The loop's side of its handles.
pub struct Events {
    pub queue: mpsc::UnboundedReceiver<Event>,
    pub metadata: watch::Sender<Arc<Metadata>>,
}

impl Handle {
    pub fn new() -> (Self, Events) {
        let (events, queue) = mpsc::unbounded_channel();
        let (publisher, metadata) = watch::channel(Arc::default());
        (Self { events, metadata }, Events { queue, metadata: publisher })
    }

    /// This node's copy of the catalog. It has version zero until the node has one.
    pub fn metadata(&self) -> Arc<Metadata> {
        self.metadata.borrow().clone()
    }

    pub fn metadata_changes(&self) -> watch::Receiver<Arc<Metadata>> {
        self.metadata.clone()
    }

    pub fn input(&self, input: Input) {
        let _ = self.events.send(Event::Input(input, None));
    }

    pub fn poster(&self) -> impl Fn(Input) + use<> {
        let handle = self.clone();
        move |input| handle.input(input)
    }

    pub fn budgeted(&self, input: Input, permit: OwnedSemaphorePermit) {
        let _ = self.events.send(Event::Input(input, Some(permit)));
    }

    pub fn connected(&self, client: ClientId, replies: Replies) {
        let _ = self.events.send(Event::Connected(client, replies));
    }

    pub async fn inspect<T: Send + 'static>(&self, look: impl FnOnce(&mut Node) -> T + Send + 'static) -> Option<T> {
        let (sender, receiver) = oneshot::channel();
        let _ = self.events.send(Event::Inspect(Box::new(|node| drop(sender.send(look(node))))));
        receiver.await.ok()
    }

    /// What `look` finds at each worker that does not hang.
    pub async fn inspect_workers<T: Send + 'static>(&self, look: fn(&mut Worker) -> T) -> Vec<T> {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let _ = self.events.send(Event::InspectWorkers(Arc::new(move |worker| drop(sender.send(look(worker))))));
        let mut found = Vec::new();
        let gather = async { while receiver.recv_many(&mut found, usize::MAX).await > 0 {} };
        let _ = tokio::time::timeout(WORKERS_ANSWER_WITHIN, gather).await;
        found
    }
}
