//! Clients' connections. Every buffer on the way in and out has a limit, so no client can hold much memory for long.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use fabriq_client::internals::{Inbox, read_frame, read_record};
use fabriq_core::{ClientId, Input};
use fabriq_protocol::{codec::Record, fault::Fault, frame::Envelope, limits, reply::Reply, request::Request};
use fabriq_support::room::Room;
use quinn::{Connection, RecvStream, SendStream};
use tokio::{
    sync::{Notify, Semaphore, mpsc, oneshot},
    time::timeout,
};

use super::driver::{Handle, Sink};

const HELLO_WITHIN: Duration = Duration::from_secs(5);
/// A frame that has begun must be whole in this time, and a reply taken.
const FRAME_WITHIN: Duration = Duration::from_secs(10);
const GOODBYE_WITHIN: Duration = Duration::from_secs(1);
/// What one client may have waiting for the core. A small request counts as `REQUEST_BYTES_MIN`.
const CLIENT_REQUEST_BYTES: usize = limits::REQUEST_BYTES_MAX + (1 << 20);
const REQUEST_BYTES_MIN: usize = 8 << 10;
/// A request that may get a large reply counts this much more, so that few such replies are made in one turn.
const LARGE_REPLY_BYTES: u32 = 128 << 10;
/// With this much unsent, a client's requests wait; with `UNSENT_BYTES_MAX`, it is cut off.
const UNSENT_BYTES_PAUSE: usize = 4 << 20;
const UNSENT_BYTES_MAX: usize = 96 << 20;
/// With this much unsent to all clients, any that is past the pause is cut off.
const ALL_UNSENT_BYTES_MAX: usize = 256 << 20;

/// What all clients of a node share.
pub struct Clients {
    node: Handle,
    last_id: AtomicU64,
    large_frames: Room,
    unsent_bytes: Arc<AtomicUsize>,
}

#[derive(Default)]
struct Backlog {
    bytes: AtomicUsize,
    shrunk: Notify,
}

/// A reply that counts against its client and the node until it is dropped.
struct Unsent {
    chunks: Vec<Bytes>,
    bytes: usize,
    backlog: Arc<Backlog>,
    all: Arc<AtomicUsize>,
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.all.fetch_sub(self.bytes, Relaxed);
        if self.backlog.bytes.fetch_sub(self.bytes, Relaxed) > UNSENT_BYTES_PAUSE {
            self.backlog.shrunk.notify_one();
        }
    }
}

/// The way to one client.
pub struct Replies {
    connection: Connection,
    queue: mpsc::UnboundedSender<Unsent>,
    backlog: Arc<Backlog>,
    all: Arc<AtomicUsize>,
    /// Told whether the first request was a hello that the core accepted.
    verdict: Option<oneshot::Sender<bool>>,
}

impl Replies {
    pub fn send(&mut self, envelope: Envelope, reply: &Reply) {
        let (own, all) = (self.backlog.bytes.load(Relaxed), self.all.load(Relaxed));
        if own > UNSENT_BYTES_MAX || own > UNSENT_BYTES_PAUSE && all > ALL_UNSENT_BYTES_MAX {
            return self.connection.close(0u32.into(), b"the client does not read its replies");
        }
        let frame = envelope.seal(reply);
        let bytes = frame.position();
        self.backlog.bytes.fetch_add(bytes, Relaxed);
        self.all.fetch_add(bytes, Relaxed);
        let _ = self.queue.send(Unsent {
            chunks: frame.into_chunks(),
            bytes,
            backlog: self.backlog.clone(),
            all: self.all.clone(),
        });
        if let Some(verdict) = self.verdict.take() {
            let _ = verdict.send(matches!(reply, Reply::Topology(_)));
        }
    }
}

impl Clients {
    pub fn new(node: Handle) -> Self {
        Self { node, last_id: AtomicU64::new(0), large_frames: Room::default(), unsent_bytes: Arc::default() }
    }

    /// Serves a client of the node's own, whose requests its callers bound.
    pub fn serve_inside(&self, inbox: Arc<Inbox>) -> mpsc::UnboundedSender<(Envelope, Request)> {
        let (client, node) = (self.last_id.fetch_add(1, Relaxed) + 1, self.node.clone());
        let (requests, mut queue) = mpsc::unbounded_channel();
        node.connected(client, Sink::Inside(inbox));
        tokio::spawn(async move {
            while let Some((envelope, request)) = queue.recv().await {
                node.input(Input::Request { client, envelope, request });
            }
            node.input(Input::ClientClosed(client));
        });
        requests
    }

    pub async fn serve(&self, connection: Connection) {
        let Ok(Ok((mut send, mut receive))) = timeout(HELLO_WITHIN, connection.accept_bi()).await else { return };
        let client = self.last_id.fetch_add(1, Relaxed) + 1;
        let ((queue, mut unsent), (verdict, accepted)) = (mpsc::unbounded_channel(), oneshot::channel());
        let replies = |verdict| Replies {
            connection: connection.clone(),
            queue: queue.clone(),
            backlog: Arc::default(),
            all: self.unsent_bytes.clone(),
            verdict,
        };
        let for_core = replies(Some(verdict));
        let own = Replies { backlog: for_core.backlog.clone(), ..replies(None) };
        drop(queue);
        self.node.connected(client, Sink::Remote(for_core));
        let reading = async {
            self.read(client, &mut receive, own, accepted).await;
            self.node.input(Input::ClientClosed(client));
        };
        // Writing ends once the core has let go of the client and all that it had for it is out.
        let writing = async {
            if write(&mut send, &mut unsent).await.is_some() {
                let _ = send.finish();
                let _ = timeout(GOODBYE_WITHIN, send.stopped()).await;
            }
            unsent.close();
            while unsent.try_recv().is_ok() {}
            connection.close(0u32.into(), b"");
        };
        tokio::join!(reading, writing);
    }

    async fn read(
        &self,
        client: ClientId,
        stream: &mut RecvStream,
        mut replies: Replies,
        accepted: oneshot::Receiver<bool>,
    ) -> Option<()> {
        let budget = Arc::new(Semaphore::new(CLIENT_REQUEST_BYTES));
        let mut key = None;
        let hello = self.read_request(client, &mut key, stream, &budget, &mut replies);
        if !timeout(HELLO_WITHIN, hello).await.ok()?? || !accepted.await.ok()? {
            return None;
        }
        loop {
            while replies.backlog.bytes.load(Relaxed) > UNSENT_BYTES_PAUSE {
                replies.backlog.shrunk.notified().await;
            }
            self.read_request(client, &mut key, stream, &budget, &mut replies).await?;
        }
    }

    /// Returns whether a request went to the core, or `None` if the connection is over. `key` is the id that
    /// its first hello gave.
    async fn read_request(
        &self,
        client: ClientId,
        key: &mut Option<String>,
        stream: &mut RecvStream,
        budget: &Arc<Semaphore>,
        replies: &mut Replies,
    ) -> Option<bool> {
        let limit = if key.is_some() { limits::REQUEST_BYTES_MAX } else { limits::HELLO_BYTES_MAX };
        let header = read_frame(stream, limit).await?;
        let (envelope, length) = header.map_err(|fault| replies.send(Envelope::default(), &fault.into())).ok()?;
        let mut permit = budget.clone().acquire_many_owned(length.max(REQUEST_BYTES_MIN) as u32).await.ok()?;
        let mut share = self.large_frames.share(key.as_deref().unwrap_or_default());
        share.grow_to(length).await;
        let record = timeout(FRAME_WITHIN, read_record(stream, length)).await.ok()??;
        drop(share);
        match Request::decode(&record) {
            Ok(request) => {
                if let Request::Hello(hello) = &request {
                    key.get_or_insert_with(|| hello.key.clone());
                }
                if matches!(
                    request,
                    Request::Peek(_)
                        | Request::Regain(_)
                        | Request::List(_)
                        | Request::Scan(_)
                        | Request::ListWatches(_)
                        | Request::ListTables(_)
                ) {
                    permit.merge(budget.clone().acquire_many_owned(LARGE_REPLY_BYTES).await.ok()?);
                }
                self.node.budgeted(Input::Request { client, envelope, request }, permit);
            }
            Err(error) => {
                replies.send(envelope, &Fault::invalid(error.to_string()).into());
                return Some(false);
            }
        }
        Some(true)
    }
}

/// `None` means that the client is gone or does not read.
async fn write(stream: &mut SendStream, queue: &mut mpsc::UnboundedReceiver<Unsent>) -> Option<()> {
    let mut unsent = Vec::new();
    while queue.recv_many(&mut unsent, 64).await > 0 {
        let mut frames: Vec<Bytes> = unsent.iter_mut().flat_map(|reply| reply.chunks.drain(..)).collect();
        let mut done = 0;
        while done < frames.len() {
            done += timeout(FRAME_WITHIN, stream.write_chunks(&mut frames[done..])).await.ok()?.ok()?.chunks;
        }
        unsent.clear();
    }
    Some(())
}
