//! A link to one node: many calls over one ordered stream, and a watchdog that notices silence.

use std::{
    collections::BTreeMap,
    pin::Pin,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use fabriq_calls::{Failure, lock};
use fabriq_protocol::{
    frame::Envelope,
    reply::{News, Reply},
    request::{Ping, Receiving, Request},
};
use tokio::{
    sync::{Notify, mpsc},
    time::{Instant, timeout},
};

use crate::patience::Patience;

const CHECK_EVERY: Duration = Duration::from_millis(500);
/// How long a link that has only waiting pops may be quiet before it is pinged.
const QUIET_WHILE_WAITING: Duration = Duration::from_secs(2);
/// While a ping is out, the link is looked at this often. Once nothing has moved for `SILENT_STEPS`, it is closed; and
/// after one, if another node has lost this one too.
const STEP: Duration = Duration::from_millis(250);
const SILENT_STEPS: u32 = 6;
/// This many packets in a step mean that the ping is queued behind large frames, and the node is there.
const BUSY_PACKETS: u64 = 3;

/// A future that can be returned through a trait object.
pub type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// Makes connections: over a network, or in a simulation.
pub trait Dialer: Send + Sync {
    /// Connects to a node, whose replies then go to `inbox`.
    fn dial(&self, address: &str, inbox: Arc<Inbox>) -> BoxFuture<Result<Outbox, Failure>>;

    /// Waits until the connections whose outboxes were dropped have said goodbye.
    fn finish(&self) -> BoxFuture<()>;
}

/// The sending side of a connection. Dropping it closes the connection.
pub struct Outbox {
    /// Takes requests, in order.
    pub requests: mpsc::UnboundedSender<(Envelope, Request)>,
    /// Counts the packets that have arrived, or over TCP, about how many have moved.
    pub packets_received: Box<dyn Fn() -> u64 + Send + Sync>,
}

/// The receiving side of a connection.
pub struct Inbox {
    state: Mutex<Calls>,
    called: Notify,
    suspected: Notify,
}

struct Calls {
    /// `None` before the connection is made, and once it is closed.
    outbox: Option<Outbox>,
    closed: Option<Failure>,
    /// Where each call's replies go, and whether it is a pop.
    open: BTreeMap<u64, (mpsc::UnboundedSender<Reply>, bool)>,
    last_id: u64,
    heard_at: Instant,
    /// Another node has lost this one, and nothing has come from it since.
    is_suspect: bool,
    /// `None` once the connection is closed.
    news: Option<mpsc::UnboundedSender<News>>,
}

impl Inbox {
    /// Takes a reply from the node.
    pub fn deliver(&self, id: u64, reply: Reply) {
        let mut calls = lock(&self.state);
        calls.heard_at = Instant::now();
        calls.is_suspect = false;
        match (calls.open.get(&id), reply) {
            (Some((replies, _)), reply) => drop(replies.send(reply)),
            (None, Reply::Fault(fault)) if id == 0 => calls.close(fault.into()),
            (None, Reply::News(news)) => drop(calls.news.as_ref().map(|listener| listener.send(news))),
            _ => {}
        }
    }

    /// Says that a reply has been arriving for a while, and still is.
    pub fn receiving(&self) {
        lock(&self.state).send(Envelope::default(), Receiving.into());
    }

    /// Says that the connection has ended.
    pub fn close(&self, why: &str) {
        lock(&self.state).close(Failure::unavailable(why));
    }
}

impl Calls {
    fn close(&mut self, why: Failure) {
        self.closed.get_or_insert(why);
        self.outbox = None;
        self.news = None;
        self.open.clear();
    }

    fn send(&self, envelope: Envelope, request: Request) {
        if let Some(outbox) = &self.outbox {
            // If the connection is gone, the inbox is about to hear of it.
            let _ = outbox.requests.send((envelope, request));
        }
    }

    /// Whether the node has been quiet for too long, or has left a call open whose id is `old_id` or earlier.
    fn needs_ping(&self, old_id: u64) -> bool {
        let is_overdue = self.open.range(..=old_id).any(|(_, (_, is_pop))| !is_pop);
        !self.open.is_empty() && (is_overdue || self.is_suspect || self.heard_at.elapsed() >= QUIET_WHILE_WAITING)
    }

    fn packets_received(&self) -> u64 {
        self.outbox.as_ref().map_or(0, |outbox| (outbox.packets_received)())
    }
}

pub struct Link {
    inbox: Arc<Inbox>,
    watchdog: tokio::task::AbortHandle,
}

impl Link {
    /// The node's news go to `news`, until the link closes.
    pub(crate) async fn dial(
        dialer: &dyn Dialer,
        address: &str,
        patience: Arc<Patience>,
        news: mpsc::UnboundedSender<News>,
    ) -> Result<Arc<Self>, Failure> {
        let calls = Calls {
            outbox: None,
            closed: None,
            open: BTreeMap::new(),
            last_id: 0,
            heard_at: Instant::now(),
            is_suspect: false,
            news: Some(news),
        };
        let inbox = Arc::new(Inbox { state: Mutex::new(calls), called: Notify::new(), suspected: Notify::new() });
        let outbox = dialer.dial(address, inbox.clone()).await?;
        let mut calls = lock(&inbox.state);
        calls.outbox = calls.closed.is_none().then_some(outbox);
        let watchdog = |link: &Weak<Self>| tokio::spawn(watch(link.clone(), inbox.clone(), patience)).abort_handle();
        Ok(Arc::new_cyclic(|link| Self { inbox: inbox.clone(), watchdog: watchdog(link) }))
    }

    /// Has the link closed soon, unless its node answers.
    pub fn suspect(&self) {
        lock(&self.inbox.state).is_suspect = true;
        self.inbox.suspected.notify_one();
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
async fn watch(link: Weak<Link>, inbox: Arc<Inbox>, patience: Arc<Patience>) {
    let mut was_congested = false;
    loop {
        if lock(&inbox.state).open.is_empty() {
            inbox.called.notified().await;
        }
        let old_id = lock(&inbox.state).last_id;
        if !was_congested {
            let _ = timeout(CHECK_EVERY, inbox.suspected.notified()).await;
        }
        let needs_ping = lock(&inbox.state).needs_ping(old_id);
        was_congested = match link.upgrade() {
            Some(link) if needs_ping => {
                let ping = link.call(Envelope::default(), Ping.into());
                drop(link);
                await_ping(ping, &inbox, &patience).await
            }
            Some(_) => false,
            None => return,
        };
    }
}

/// Waits until a ping is answered, or closes the link. Returns whether the ping was held up by bytes that moved.
async fn await_ping(mut ping: Call, inbox: &Inbox, patience: &Patience) -> bool {
    let progress = |calls: &Calls| (calls.heard_at, calls.packets_received());
    let mut was_congested = false;
    let mut silent_steps = 0;
    loop {
        let (heard_at, packets) = progress(&lock(&inbox.state));
        if timeout(STEP, ping.next()).await.is_ok() {
            return was_congested;
        }
        let mut calls = lock(&inbox.state);
        if calls.heard_at != heard_at || calls.packets_received() >= packets + BUSY_PACKETS {
            patience.congested(STEP);
            was_congested = true;
            silent_steps = 0;
        } else if calls.is_suspect || silent_steps + 1 == SILENT_STEPS {
            calls.close(Failure::unavailable("the node has stopped answering"));
        } else {
            silent_steps += 1;
        }
    }
}

/// A request whose replies are awaited.
pub struct Call {
    link: Arc<Link>,
    id: u64,
    replies: mpsc::UnboundedReceiver<Reply>,
}

impl Call {
    /// Cancel safe. An error means that the link has closed.
    pub async fn next(&mut self) -> Result<Reply, Failure> {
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
