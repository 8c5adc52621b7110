//! Links between nodes. Each node dials those that it has something for, and reads the links that others dial.
//!
//! TLS proves the node that is dialled, and the hello proves the caller. Frames that cannot be sent are dropped: the
//! core expects loss.
//!
//! A link has two lanes, so that votes and heartbeats do not wait behind data. Over QUIC they are streams of one connection,
//! and over TCP a connection each.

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
use fabriq_transport::{
    stream::{self, Reader, Writer, read_record},
    tcp,
};
use futures_util::future::{Either, join_all};
use quinn::Endpoint;
use subtle::ConstantTimeEq;
use tokio::{
    io::AsyncReadExt,
    sync::{Semaphore, mpsc},
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    handle::Handle,
    listener::{Accepted, Arrival, Listener},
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

/// The control lane and the data lane, and what ends when the link does.
struct Lanes([Writer; 2], Either<quinn::Connection, [Reader; 2]>);

pub struct Peers {
    endpoint: Endpoint,
    config: quinn::ClientConfig,
    tcp_config: Arc<rustls::ClientConfig>,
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
        let tcp_config = fabriq_transport::tls::pinned(secret.fingerprint(), PEER_ALPN);
        let server_name = secret.server_name();
        let accepted = node_secrets(secret);
        Arc::new(Self {
            endpoint,
            config,
            tcp_config,
            server_name,
            hello,
            accepted,
            node,
            gossip,
            peers: Mutex::default(),
        })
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
            let Lanes([mut control_lane, mut data_lane], ending) = self.dial(to, &address).await?;
            let ended = async {
                match ending {
                    Either::Left(connection) => connection.closed().await.into(),
                    Either::Right([mut control, mut data]) => {
                        tokio::select! {
                            _ = control.read_u8() => {}
                            _ = data.read_u8() => {}
                        }
                        anyhow::anyhow!("the connection has ended")
                    }
                }
            };
            tokio::select! {
                result = control.write_to(&mut control_lane) => result,
                result = data.write_to(&mut data_lane) => result,
                error = ended => Err(error),
            }
        };
        if let Err(error) = link.await {
            tracing::debug!("link to {address}: {error:#}");
            sleep(REDIAL_AFTER).await;
        }
    }

    async fn dial(&self, to: NodeId, address: &str) -> Result<Lanes> {
        let remote = fabriq_transport::names::resolve(address).await?;
        let over_tcp = async { self.over_tcp(to, remote).await.ok() };
        let deadline = Instant::now() + DIAL_WITHIN;
        let connecting = tcp::fall_back(|| self.over_quic(to, remote), over_tcp, deadline);
        let lanes = timeout_at(deadline, connecting).await.context("no answer")??;
        if matches!(lanes, Either::Right(_)) {
            tracing::info!("{address} does not answer over UDP, so the link to it is over TCP");
        }
        Ok(lanes.into_inner())
    }

    async fn over_quic(&self, to: NodeId, remote: SocketAddr) -> Result<Lanes> {
        let connection = self.endpoint.connect_with(self.config.clone(), remote, &self.server_name)?.await?;
        let (mut send, receive) = connection.open_bi().await?;
        send.write_all(&PeerHello { to, ..self.hello.clone() }.encode()).await?;
        send.finish()?;
        await_welcome(&mut (Box::new(receive) as Reader)).await?;
        let lanes = [connection.open_uni().await?, connection.open_uni().await?];
        lanes[0].set_priority(1)?;
        Ok(Lanes(lanes.map(Writer::Quic), Either::Left(connection)))
    }

    async fn over_tcp(&self, to: NodeId, remote: SocketAddr) -> Result<Lanes> {
        let lane = async || {
            let connection = tcp::connect(self.tcp_config.clone(), &self.server_name, remote, IDLE_TIMEOUT).await?;
            let (mut writer, mut reader) = stream::of_tcp(connection);
            let hello = PeerHello { to, ..self.hello.clone() }.encode();
            writer.write_all(&mut [(hello.len() as u16).to_be_bytes().to_vec().into(), hello]).await?;
            await_welcome(&mut reader).await.map(|()| (writer, reader))
        };
        let (control, data) = tokio::try_join!(lane(), lane())?;
        Ok(Lanes([control.0, data.0], Either::Right([control.1, data.1])))
    }

    /// Tells whoever is at these addresses where this node is, in case every member has moved.
    pub async fn announce(self: Arc<Self>, addresses: Vec<String>) {
        for _ in 0..10 {
            join_all(addresses.iter().map(|address| self.dial(0, address))).await;
            sleep(DIAL_WITHIN).await;
        }
    }

    pub async fn serve(&self, mut link: Accepted) {
        let result = async {
            let from = timeout(2 * DIAL_WITHIN, self.greet(&mut link)).await??;
            let Some(connection) = &link.quic else { return self.read(from, &mut link.reader).await };
            if let Writer::Quic(welcome) = &mut link.writer {
                welcome.finish()?;
            }
            let reading = async || self.read(from, &mut (Box::new(connection.accept_uni().await?) as Reader)).await;
            tokio::try_join!(reading(), reading()).map(drop)
        };
        if let Err(error) = result.await {
            tracing::debug!("link from {}: {error:#}", link.address);
        }
    }

    async fn greet(&self, link: &mut Accepted) -> Result<NodeId> {
        let hello = read_hello(link, &self.accepted).await?;
        let (oldest, newest) = hello.protocol_versions;
        if oldest > PROTOCOL_VERSIONS.1 || newest < PROTOCOL_VERSIONS.0 {
            tracing::warn!("{} runs fabriq {}, too far from this release to link with", hello.address, hello.version);
            anyhow::bail!("it speaks no protocol version of ours");
        }
        ensure!(hello.cluster == self.hello.cluster, "it is of another cluster");
        ensure!(hello.from != self.hello.from && [0, self.hello.from].contains(&hello.to), "it looks for another node");
        self.learn(hello.from, &hello.address, hello.boot);
        link.writer.write_all(&mut [WELCOME.into()]).await?;
        Ok(hello.from)
    }

    async fn read(&self, from: NodeId, stream: &mut Reader) -> Result<()> {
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
            let bytes = read_record(stream, length as usize).await.context("the link ended in a frame")?;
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

fn node_secrets(secret: &Secret) -> Vec<String> {
    secret.accepted().map(|secret| secret.node_key().secret).collect()
}

async fn await_welcome(reader: &mut Reader) -> Result<()> {
    ensure!(read_record(reader, WELCOME.len()).await.is_some_and(|answer| answer == WELCOME), "the hello was refused");
    Ok(())
}

/// Over QUIC a hello has a stream to itself. Over TCP its length comes first.
async fn read_hello(link: &mut Accepted, accepted: &[String]) -> Result<PeerHello> {
    let length = if link.quic.is_some() { HELLO_BYTES_MAX } else { link.reader.read_u16().await?.into() };
    let mut hello = Vec::new();
    (&mut link.reader).take(length.min(HELLO_BYTES_MAX) as u64).read_to_end(&mut hello).await?;
    let hello = PeerHello::decode(&hello.into())?;
    ensure!(
        accepted.iter().any(|secret| hello.secret.as_bytes().ct_eq(secret.as_bytes()).into()),
        "it has another secret"
    );
    Ok(hello)
}

/// Listens a moment for a node that looks for a member at this address, and returns where that node is. There is one
/// if this is a founder that has lost its directory.
pub async fn caller(listener: &mut Listener, secret: &Secret) -> Option<String> {
    let hello = async |arrival: Arrival| {
        let mut link = arrival.accept().await.filter(|link| link.is_peer)?;
        read_hello(&mut link, &node_secrets(secret)).await.ok()
    };
    let listening = async {
        loop {
            if let Ok(Some(hello)) = timeout(DIAL_WITHIN / 4, hello(listener.next().await?)).await {
                return Some(hello.address);
            }
        }
    };
    timeout(DIAL_WITHIN + 2 * REDIAL_AFTER, listening).await.ok()?
}

impl Drain {
    async fn write_to(&mut self, stream: &mut Writer) -> Result<()> {
        let mut frames = Vec::new();
        while self.frames.recv_many(&mut frames, 64).await > 0 {
            let mut chunks: Vec<Bytes> = frames.drain(..).flatten().collect();
            let bytes = chunks.iter().map(Bytes::len).sum();
            stream.write_all(&mut chunks).await?;
            self.bytes.fetch_sub(bytes, Relaxed);
        }
        Ok(())
    }
}
