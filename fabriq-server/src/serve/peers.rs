//! Links between nodes. Each node dials those that it has something for, and reads the links that others dial.
//!
//! TLS proves the node that is dialled, and the hello proves the caller. Frames that cannot be sent are dropped: the
//! core expects loss.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use fabriq_core::{
    Input,
    peer::{Frame, Lane, PROTOCOL_VERSIONS, PeerHello},
};
use fabriq_protocol::{NodeId, codec::Record, reply::Member};
use fabriq_transport::quic::read_record;
use futures_util::future::join_all;
use quinn::{Connection, Endpoint, RecvStream, SendStream};
use subtle::ConstantTimeEq;
use tokio::{
    sync::{Semaphore, mpsc},
    time::{sleep, timeout},
};

use super::{
    handle::Handle,
    secret::{PEER_ALPN, Secret},
};

const DIAL_WITHIN: Duration = Duration::from_secs(1);
const REDIAL_AFTER: Duration = Duration::from_millis(100);
/// Short, since QUIC's back-off would keep a link silent long after a partition heals.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);
const QUEUE_BYTES_MAX: usize = 48 << 20;
const FRAME_BYTES_MAX: usize = 48 << 20;
const HELLO_BYTES_MAX: usize = 2048;
const WELCOME: &[u8] = b"welcome";
/// The second word of a frame's header.
const CORE_FRAME: u32 = 0;
const GOSSIP_FRAME: u32 = 1;

#[derive(Default)]
struct Peer {
    address: String,
    /// Of the node, when it gave that address; zero for the catalog's word, which may be older.
    boot: u64,
    queues: Option<[Queue; 2]>,
}

struct Queue {
    frames: mpsc::UnboundedSender<Vec<Bytes>>,
    bytes: Arc<AtomicUsize>,
}

struct Drain {
    frames: mpsc::UnboundedReceiver<Vec<Bytes>>,
    bytes: Arc<AtomicUsize>,
}

pub struct Peers {
    endpoint: Endpoint,
    config: quinn::ClientConfig,
    server_name: String,
    hello: PeerHello,
    accepted: Vec<String>,
    node: Handle,
    gossip: mpsc::Sender<(NodeId, Bytes)>,
    peers: Mutex<HashMap<NodeId, Peer>>,
}

impl Peers {
    pub fn new(
        endpoint: Endpoint,
        secret: &Secret,
        hello: PeerHello,
        node: Handle,
        gossip: mpsc::Sender<(NodeId, Bytes)>,
    ) -> Arc<Self> {
        let mut transport = fabriq_transport::tuning::transport_config();
        transport.max_idle_timeout(IDLE_TIMEOUT.try_into().ok()).keep_alive_interval(Some(IDLE_TIMEOUT / 3));
        let mut config = fabriq_transport::tls::client_config(secret.fingerprint(), PEER_ALPN);
        config.transport_config(Arc::new(transport));
        let server_name = fabriq_transport::tls::server_name(secret.fingerprint());
        let accepted = node_secrets(secret);
        Arc::new(Self { endpoint, config, server_name, hello, accepted, node, gossip, peers: Mutex::default() })
    }

    fn peers(&self) -> MutexGuard<'_, HashMap<NodeId, Peer>> {
        self.peers.lock().expect("a panic ends the node")
    }

    pub fn set_members(&self, members: &[Member]) {
        // A node that is not listed yet has said hello itself, and will again if it is forgotten here.
        self.peers().retain(|node, peer| peer.boot > 0 || members.iter().any(|member| member.id == *node));
        members.iter().for_each(|member| self.learn(member.id, &member.address, 0));
    }

    pub fn learn(&self, node: NodeId, address: &str, boot: u64) {
        let mut peers = self.peers();
        let peer = peers.entry(node).or_default();
        if boot >= peer.boot {
            // A new start or address makes the old link worthless.
            let is_stale = peer.address != address || peer.boot > 0 && boot > peer.boot;
            *peer = Peer { address: address.to_owned(), boot, queues: peer.queues.take().filter(|_| !is_stale) };
        }
    }

    pub fn send(self: &Arc<Self>, to: NodeId, lane: Lane, frame: Vec<Bytes>) {
        let mut peers = self.peers();
        let Some(Peer { address, queues, .. }) = peers.get_mut(&to) else { return };
        if queues.as_ref().is_none_or(|queues| queues[0].frames.is_closed()) {
            let [(control, control_drain), (data, data_drain)] = [(); 2].map(|()| {
                let (frames, receiver) = mpsc::unbounded_channel();
                let bytes = Arc::<AtomicUsize>::default();
                (Queue { frames, bytes: bytes.clone() }, Drain { frames: receiver, bytes })
            });
            *queues = Some([control, data]);
            tokio::spawn(self.clone().carry(to, address.clone(), control_drain, data_drain));
        }
        let queue = &queues.as_ref().expect("they were just made")[lane as usize];
        if queue.bytes.load(Relaxed) < QUEUE_BYTES_MAX {
            queue.bytes.fetch_add(frame.iter().map(Bytes::len).sum(), Relaxed);
            let _ = queue.frames.send(frame);
        }
    }

    pub fn send_gossip(self: &Arc<Self>, to: NodeId, message: &[u8]) {
        let frame = [&(message.len() as u32).to_le_bytes(), &GOSSIP_FRAME.to_le_bytes(), message].concat();
        self.send(to, Lane::Control, vec![frame.into()]);
    }

    /// Runs one link until it fails. The next frame then starts another.
    async fn carry(self: Arc<Self>, to: NodeId, address: String, mut control: Drain, mut data: Drain) {
        let link = async {
            let connection = self.dial(to, &address).await?;
            let mut control_stream = connection.open_uni().await?;
            let mut data_stream = connection.open_uni().await?;
            control_stream.set_priority(1)?;
            tokio::select! {
                result = control.write_to(&mut control_stream) => result,
                result = data.write_to(&mut data_stream) => result,
                error = connection.closed() => Err(error.into()),
            }
        };
        if let Err(error) = link.await {
            tracing::debug!("link to {address}: {error:#}");
            sleep(REDIAL_AFTER).await;
        }
    }

    async fn dial(&self, to: NodeId, address: &str) -> Result<Connection> {
        let remote = fabriq_transport::names::resolve(address).await?;
        timeout(DIAL_WITHIN, self.connect(to, remote)).await.context("no answer")?
    }

    async fn connect(&self, to: NodeId, remote: SocketAddr) -> Result<Connection> {
        let connection = self.endpoint.connect_with(self.config.clone(), remote, &self.server_name)?.await?;
        let (mut send, mut receive) = connection.open_bi().await?;
        send.write_all(&PeerHello { to, ..self.hello.clone() }.encode()).await?;
        send.finish()?;
        ensure!(receive.read_to_end(WELCOME.len()).await? == WELCOME, "the hello was refused");
        Ok(connection)
    }

    /// Tells whoever is at these addresses where this node is, in case every member has moved.
    pub async fn announce(self: Arc<Self>, addresses: Vec<String>) {
        for _ in 0..10 {
            join_all(addresses.iter().map(|address| self.dial(0, address))).await;
            sleep(DIAL_WITHIN).await;
        }
    }

    pub async fn serve(&self, connection: Connection) {
        let result = async {
            let from = timeout(2 * DIAL_WITHIN, self.greet(&connection)).await??;
            let reading = || async { self.read(from, connection.accept_uni().await?).await };
            tokio::try_join!(reading(), reading())
        };
        if let Err(error) = result.await {
            tracing::debug!("link from {}: {error:#}", connection.remote_address());
        }
    }

    async fn greet(&self, connection: &Connection) -> Result<NodeId> {
        let (hello, mut send) = read_hello(connection, &self.accepted).await?;
        let (oldest, newest) = hello.protocol_versions;
        if oldest > PROTOCOL_VERSIONS.1 || newest < PROTOCOL_VERSIONS.0 {
            tracing::warn!("{} runs fabriq {}, too far from this release to link with", hello.address, hello.version);
            anyhow::bail!("it speaks no protocol version of ours");
        }
        ensure!(hello.cluster == self.hello.cluster, "it is of another cluster");
        ensure!(hello.from != self.hello.from && [0, self.hello.from].contains(&hello.to), "it looks for another node");
        self.learn(hello.from, &hello.address, hello.boot);
        send.write_all(WELCOME).await?;
        send.finish()?;
        Ok(hello.from)
    }

    async fn read(&self, from: NodeId, mut stream: RecvStream) -> Result<()> {
        let budget = Arc::new(Semaphore::new(FRAME_BYTES_MAX));
        let mut has_skipped = false;
        let mut skip = |error| {
            if !std::mem::replace(&mut has_skipped, true) {
                tracing::error!("node {from:016x} sends messages that are skipped: {error}");
            }
        };
        loop {
            let mut header = [0; 8];
            stream.read_exact(&mut header).await?;
            let header = u64::from_le_bytes(header);
            let length = header as u32;
            let kind = (header >> 32) as u32;
            ensure!(length as usize <= FRAME_BYTES_MAX, "a frame of {length} bytes is too large");
            let permit = budget.clone().acquire_many_owned(length.max(4096)).await?;
            let bytes = read_record(&mut stream, length as usize).await.context("the link ended in a frame")?;
            match kind {
                CORE_FRAME => {
                    self.node.budgeted(Input::Frame { from, frame: Frame::decode(bytes, &mut skip)? }, permit)
                }
                GOSSIP_FRAME => drop(self.gossip.try_send((from, bytes))),
                _ => {}
            }
        }
    }
}

pub fn is_peer(connection: &Connection) -> bool {
    let handshake =
        connection.handshake_data().and_then(|data| data.downcast::<quinn::crypto::rustls::HandshakeData>().ok());
    handshake.is_some_and(|handshake| handshake.protocol.as_deref() == Some(PEER_ALPN))
}

fn node_secrets(secret: &Secret) -> Vec<String> {
    secret.accepted().map(|secret| secret.node_key().secret).collect()
}

async fn read_hello(connection: &Connection, accepted: &[String]) -> Result<(PeerHello, SendStream)> {
    let (send, mut receive) = connection.accept_bi().await?;
    let hello = PeerHello::decode(&receive.read_to_end(HELLO_BYTES_MAX).await?.into())?;
    ensure!(
        accepted.iter().any(|secret| hello.secret.as_bytes().ct_eq(secret.as_bytes()).into()),
        "it has another secret"
    );
    Ok((hello, send))
}

/// Listens a moment for a node that looks for a member at this address, and returns where that node is. There is one
/// if this is a founder that has lost its directory.
pub async fn caller(endpoint: &Endpoint, secret: &Secret) -> Option<String> {
    let hello = async |incoming: quinn::Incoming| {
        let connection = incoming.await.ok().filter(is_peer)?;
        read_hello(&connection, &node_secrets(secret)).await.ok().map(|(hello, _)| hello)
    };
    let listening = async {
        loop {
            if let Ok(Some(hello)) = timeout(DIAL_WITHIN / 4, hello(endpoint.accept().await?)).await {
                return Some(hello.address);
            }
        }
    };
    timeout(DIAL_WITHIN + 2 * REDIAL_AFTER, listening).await.ok()?
}

impl Drain {
    async fn write_to(&mut self, stream: &mut SendStream) -> Result<()> {
        let mut frames = Vec::new();
        while self.frames.recv_many(&mut frames, 64).await > 0 {
            let mut chunks: Vec<Bytes> = frames.drain(..).flatten().collect();
            let bytes = chunks.iter().map(Bytes::len).sum();
            stream.write_all_chunks(&mut chunks).await?;
            self.bytes.fetch_sub(bytes, Relaxed);
        }
        Ok(())
    }
}
