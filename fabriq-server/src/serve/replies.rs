//! The replies on their way to one client, and the limits on them.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;
use fabriq_protocol::{frame::Envelope, reply::Reply};
use tokio::sync::{Notify, mpsc, oneshot};

/// With this much unsent, a client's requests wait; with `UNSENT_BYTES_MAX`, it is cut off.
const UNSENT_BYTES_PAUSE: usize = 4 << 20;
const UNSENT_BYTES_MAX: usize = 96 << 20;
/// With this much unsent to all clients, any that is past the pause is cut off.
const ALL_UNSENT_BYTES_MAX: usize = 256 << 20;

struct Backlog {
    bytes: AtomicUsize,
    shrunk: Notify,
    is_cut_off: AtomicBool,
    overgrown: Notify,
    /// Of all of the node's clients.
    all_bytes: Arc<AtomicUsize>,
}

/// A reply that counts against its client and the node until it is dropped.
pub struct Unsent {
    pub chunks: Vec<Bytes>,
    bytes: usize,
    backlog: Arc<Backlog>,
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.backlog.all_bytes.fetch_sub(self.bytes, Relaxed);
        if self.backlog.bytes.fetch_sub(self.bytes, Relaxed) > UNSENT_BYTES_PAUSE {
            self.backlog.shrunk.notify_one();
        }
    }
}

pub struct Replies {
    pub address: std::net::SocketAddr,
    queue: mpsc::UnboundedSender<Unsent>,
    backlog: Arc<Backlog>,
    verdict: Option<oneshot::Sender<bool>>,
}

impl Replies {
    /// `all_bytes` counts what is unsent to all clients.
    pub fn new(address: std::net::SocketAddr, all_bytes: Arc<AtomicUsize>) -> (Self, mpsc::UnboundedReceiver<Unsent>) {
        let (queue, unsent) = mpsc::unbounded_channel();
        let backlog = Arc::new(Backlog {
            bytes: 0.into(),
            shrunk: Notify::new(),
            is_cut_off: false.into(),
            overgrown: Notify::new(),
            all_bytes,
        });
        (Self { address, queue, backlog, verdict: None }, unsent)
    }

    /// Another way to the same client, which tells whether its first reply accepts a hello.
    pub fn with_verdict(&self) -> (Self, oneshot::Receiver<bool>) {
        let (verdict, accepted) = oneshot::channel();
        let Self { address, queue, backlog, .. } = self;
        let other = Self { address: *address, queue: queue.clone(), backlog: backlog.clone(), verdict: Some(verdict) };
        (other, accepted)
    }

    /// Waits until the client has taken enough for its next request to be read.
    pub async fn room(&self) {
        while self.backlog.bytes.load(Relaxed) > UNSENT_BYTES_PAUSE {
            self.backlog.shrunk.notified().await;
        }
    }

    /// Resolves once the client has left so much unread that it must go.
    pub fn cut_off(&self) -> impl Future<Output = ()> + use<> {
        let backlog = self.backlog.clone();
        async move { backlog.overgrown.notified().await }
    }

    pub fn send(&mut self, envelope: Envelope, reply: &Reply) {
        let own = self.backlog.bytes.load(Relaxed);
        let all = self.backlog.all_bytes.load(Relaxed);
        if own > UNSENT_BYTES_MAX || own > UNSENT_BYTES_PAUSE && all > ALL_UNSENT_BYTES_MAX {
            self.backlog.is_cut_off.store(true, Relaxed);
            self.backlog.overgrown.notify_one();
        }
        // Nothing may follow a reply that was left out.
        if self.backlog.is_cut_off.load(Relaxed) {
            return;
        }
        let frame = envelope.seal(reply);
        let bytes = frame.position();
        self.backlog.bytes.fetch_add(bytes, Relaxed);
        self.backlog.all_bytes.fetch_add(bytes, Relaxed);
        let _ = self.queue.send(Unsent { chunks: frame.into_chunks(), bytes, backlog: self.backlog.clone() });
        if let Some(verdict) = self.verdict.take() {
            let _ = verdict.send(matches!(reply, Reply::Topology(_)));
        }
    }
}
