//! A link to one node: many calls over one ordered stream, and a watchdog that notices silence.

pub mod names;
pub mod quic;
pub mod socket;
pub mod tls;

use std::{
    collections::BTreeMap,
    pin::Pin,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use fabriq_protocol::{
    frame::Envelope,
    reply::Reply,
    request::{Ping, Request},
};
use tokio::{
    sync::{Notify, mpsc},
    time::{Instant, sleep},
};

use crate::{Error, lock};

const CHECK_EVERY: Duration = Duration::from_millis(500);
/// How long a link that has only waiting pops may be quiet before it is pinged.
const QUIET_WHILE_WAITING: Duration = Duration::from_secs(2);
const PING_WITHIN: Duration = Duration::from_millis(1500);
/// More packets than this during a ping mean that it is queued behind large frames, and the node is there.
const BUSY_PACKETS: u64 = 16;

/// A future that can be returned through a trait object.
pub type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// Makes connections: over QUIC, or in a simulation.
pub trait Dialer: Send + Sync {
    /// Connects to a node, whose replies then go to `inbox`.
    fn dial(&self, address: &str, inbox: Arc<Inbox>) -> BoxFuture<Result<Outbox, Error>>;

    /// Waits until the connections whose outboxes were dropped have said goodbye.
    fn finish(&self) -> BoxFuture<()>;
}

/// The sending side of a connection. Dropping it closes the connection.
pub struct Outbox {
    /// Takes requests, in order.
    pub requests: mpsc::UnboundedSender<(Envelope, Request)>,
    /// Counts the packets that have arrived.
    pub packets_received: Box<dyn Fn() -> u64 + Send + Sync>,
}

/// The receiving side of a connection.
pub struct Inbox {
    state: Mutex<Calls>,
    called: Notify,
}

struct Calls {
    /// `None` before the connection is made, and once it is closed.
    outbox: Option<Outbox>,
    closed: Option<Error>,
    /// Where each call's replies go, and whether it is a pop.
    open: BTreeMap<u64, (mpsc::UnboundedSender<Reply>, bool)>,
    last_id: u64,
    heard_at: Instant,
}

impl Inbox {
    /// Takes a reply from the node.
    pub fn deliver(&self, id: u64, reply: Reply) {
        let mut calls = lock(&self.state);
        calls.heard_at = Instant::now();
        match (calls.open.get(&id), reply) {
            (Some((replies, _)), reply) => drop(replies.send(reply)),
            (None, Reply::Fault(fault)) if id == 0 => calls.close(Error::from_fault(fault)),
            _ => {}
        }
    }

    /// Says that the connection has ended.
    pub fn close(&self, why: &str) {
        lock(&self.state).close(Error::unavailable(why));
    }
}

impl Calls {
    fn close(&mut self, why: Error) {
        self.closed.get_or_insert(why);
        self.outbox = None;
        self.open.clear();
    }

    fn send(&self, envelope: Envelope, request: Request) {
        if let Some(outbox) = &self.outbox {
            // If the connection is gone, the inbox is about to hear of it.
            let _ = outbox.requests.send((envelope, request));
        }
    }

    fn packets_received(&self) -> u64 {
        self.outbox.as_ref().map_or(0, |outbox| (outbox.packets_received)())
    }
}

pub(crate) struct Link {
    inbox: Arc<Inbox>,
    watchdog: tokio::task::AbortHandle,
}

impl Link {
    pub async fn dial(dialer: &dyn Dialer, address: &str) -> Result<Arc<Self>, Error> {
        let calls = Calls { outbox: None, closed: None, open: BTreeMap::new(), last_id: 0, heard_at: Instant::now() };
        let inbox = Arc::new(Inbox { state: Mutex::new(calls), called: Notify::new() });
        let outbox = dialer.dial(address, inbox.clone()).await?;
        let mut calls = lock(&inbox.state);
        calls.outbox = calls.closed.is_none().then_some(outbox);
        let watchdog = |link: &Weak<Self>| tokio::spawn(watch(link.clone(), inbox.clone())).abort_handle();
        Ok(Arc::new_cyclic(|link| Self { inbox: inbox.clone(), watchdog: watchdog(link) }))
    }

    pub fn is_open(&self) -> bool {
        lock(&self.inbox.state).closed.is_none()
    }

    pub fn close(&self) {
        self.inbox.close("the client is closed");
    }

    /// Sends a request. The envelope's id is filled in.
    pub fn call(self: &Arc<Self>, envelope: Envelope, request: Request) -> Call {
        let (sender, replies) = mpsc::unbounded_channel();
        let mut calls = lock(&self.inbox.state);
        calls.last_id += 1;
        let id = calls.last_id;
        if calls.open.is_empty() {
            self.inbox.called.notify_one();
        }
        if calls.closed.is_none() {
            calls.open.insert(id, (sender, matches!(request, Request::Pop(_))));
            calls.send(Envelope { id, ..envelope }, request);
        }
        Call { link: self.clone(), id, replies }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.close();
        self.watchdog.abort();
    }
}

/// Closes the link when its node stops answering. QUIC alone would take many seconds to notice.
async fn watch(link: Weak<Link>, inbox: Arc<Inbox>) {
    loop {
        if lock(&inbox.state).open.is_empty() {
            inbox.called.notified().await;
        }
        sleep(CHECK_EVERY).await;
        let (heard_at, packets) = {
            let calls = lock(&inbox.state);
            let patience =
                if calls.open.values().all(|(_, is_pop)| *is_pop) { QUIET_WHILE_WAITING } else { CHECK_EVERY };
            if calls.open.is_empty() || calls.heard_at.elapsed() < patience {
                continue;
            }
            (calls.heard_at, calls.packets_received())
        };
        let Some(mut ping) = link.upgrade().map(|link| link.call(Envelope::default(), Ping.into())) else { return };
        let _ = tokio::time::timeout(PING_WITHIN, ping.next()).await;
        let mut calls = lock(&inbox.state);
        if calls.heard_at == heard_at && calls.packets_received() < packets + BUSY_PACKETS {
            calls.close(Error::unavailable("the node has stopped answering"));
        }
    }
}

/// A request whose replies are awaited.
pub(crate) struct Call {
    link: Arc<Link>,
    id: u64,
    replies: mpsc::UnboundedReceiver<Reply>,
}

impl Call {
    /// Cancel safe. An error means that the link has closed.
    pub async fn next(&mut self) -> Result<Reply, Error> {
        let reply = self.replies.recv().await;
        reply.ok_or_else(|| lock(&self.link.inbox.state).closed.clone().expect("only closing drops a call's sender"))
    }

    /// Sends a further request under this call's id.
    pub fn follow_up(&self, request: impl Into<Request>) {
        lock(&self.link.inbox.state).send(Envelope::call(self.id), request.into());
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        lock(&self.link.inbox.state).open.remove(&self.id);
    }
}
