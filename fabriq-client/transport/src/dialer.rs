//! A client's connections to nodes: one long-lived stream each, over QUIC where UDP gets an answer, and else over TCP.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Arc, Mutex, OnceLock, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use fabriq_calls::{Failure, lock};
use fabriq_protocol::{
    CLIENT_ALPN,
    codec::Record,
    fault::{Code, Fault},
    frame::Envelope,
    limits,
    reply::Reply,
    request::Request,
};
use futures_util::future::Either;
use quinn::{ConnectionError, EndpointConfig};
use tokio::{
    sync::{RwLock, mpsc},
    time::{Instant, timeout, timeout_at},
};

use crate::{
    link::{BoxFuture, Dialer, Inbox, Outbox},
    names::resolve,
    router::DIAL_WITHIN,
    socket::{SOCKET_BUFFER_BYTES, bind, endpoint},
    stream::{self, Reader, Writer, read_frame, read_until},
    tcp, tls,
    tuning::IDLE_TIMEOUT,
};

const GOODBYE_WITHIN: Duration = Duration::from_millis(500);
const RECEIVING_EVERY: Duration = Duration::from_millis(250);
/// A dial gives up this much sooner than its router would, so that it can say why.
const TO_EXPLAIN: Duration = Duration::from_millis(50);
/// For this long after a connection has fallen back, others do not wait for UDP first.
const TCP_FIRST_FOR: Duration = Duration::from_secs(10);
const UNKNOWN_CA_ALERT: u8 = 48;
const PACKET_BYTES: u64 = 1200;

#[derive(Clone)]
pub(crate) struct NetworkDialer {
    quic: quinn::ClientConfig,
    tcp: Arc<rustls::ClientConfig>,
    name: String,
    /// When UDP was last waited for in vain.
    fell_back_at: Arc<Mutex<Option<Instant>>>,
    /// Each connection holds this for reading while it lives.
    connections: Arc<RwLock<()>>,
}

struct Connection {
    writer: Writer,
    reader: Reader,
    quic: Option<quinn::Connection>,
}

type PacketCount = Box<dyn Fn() -> u64 + Send + Sync>;

fn unavailable(error: impl std::fmt::Display) -> Failure {
    Failure::unavailable(error.to_string())
}

fn other_cluster() -> Failure {
    Failure::new(
        Code::DENIED,
        "it belongs to another cluster: its key does not match the URL's ca fingerprint, which also changes when the secret is rotated",
    )
}

impl NetworkDialer {
    /// A dialer that trusts the cluster with this fingerprint.
    pub fn new(fingerprint: [u8; 32]) -> Self {
        Self {
            quic: tls::client_config(fingerprint, CLIENT_ALPN),
            tcp: tls::pinned(fingerprint, CLIENT_ALPN),
            name: tls::server_name(fingerprint),
            fell_back_at: Arc::default(),
            connections: Arc::default(),
        }
    }

    async fn connect(&self, address: &str) -> Result<(Connection, PacketCount), Failure> {
        let deadline = Instant::now() + DIAL_WITHIN - TO_EXPLAIN;
        let remote = resolve(address).await.map_err(unavailable)?;
        let tcp_failure = OnceLock::new();
        let over_tcp = async || self.over_tcp(remote).await.map_err(|failure| tcp_failure.set(failure)).ok();
        let connecting = async {
            let fell_back_at = lock(&self.fell_back_at).take().filter(|at| at.elapsed() < TCP_FIRST_FOR);
            let (connected, at) = if fell_back_at.is_some()
                && let Some(connected) = over_tcp().await
            {
                (Either::Right(connected), fell_back_at)
            } else {
                (tcp::fall_back(|| self.over_quic(remote), over_tcp(), deadline).await?, Some(Instant::now()))
            };
            *lock(&self.fell_back_at) = at.filter(|_| matches!(connected, Either::Right(_)));
            Ok(connected.into_inner())
        };
        let Ok(connected) = timeout_at(deadline, connecting).await else {
            return Err(match tcp_failure.into_inner() {
                Some(failure) if failure.is(Code::DENIED) => failure,
                Some(failure) => unavailable(format!("no answer over UDP, and over TCP: {}", failure.fault)),
                None => unavailable("no answer over UDP or TCP"),
            });
        };
        connected
    }

    async fn over_quic(&self, remote: SocketAddr) -> Result<(Connection, PacketCount), Failure> {
        let local: IpAddr = match remote.ip() {
            IpAddr::V4(ip) if ip.is_loopback() => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(ip) if ip.is_loopback() => ip.into(),
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        // A sandbox that gives no UDP socket is a network on which UDP gets no answer.
        let Ok((socket, _)) = bind((local, 0).into(), SOCKET_BUFFER_BYTES) else { return std::future::pending().await };
        let endpoint = endpoint(socket, EndpointConfig::default(), None).map_err(unavailable)?;
        let connecting = endpoint.connect_with(self.quic.clone(), remote, &self.name).map_err(unavailable)?;
        let connection = connecting.await.map_err(|error| match error {
            ConnectionError::TransportError(error)
                if error.code == quinn::TransportErrorCode::crypto(UNKNOWN_CA_ALERT) =>
            {
                other_cluster()
            }
            error => unavailable(error),
        })?;
        let (writer, reader) = stream::of_quic(connection.open_bi().await.map_err(unavailable)?);
        let quic = Some(connection.clone());
        Ok((Connection { writer, reader, quic }, Box::new(move || connection.stats().udp_rx.datagrams)))
    }

    async fn over_tcp(&self, remote: SocketAddr) -> Result<(Connection, PacketCount), Failure> {
        let explain = |error: io::Error| match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer)) => other_cluster(),
            _ => unavailable(error),
        };
        let stream = tcp::connect(self.tcp.clone(), &self.name, remote, IDLE_TIMEOUT).await.map_err(explain)?;
        let bytes = stream.get_ref().0.bytes.clone();
        let (writer, reader) = stream::of_tcp(stream);
        Ok((Connection { writer, reader, quic: None }, Box::new(move || bytes.load(Relaxed) / PACKET_BYTES)))
    }
}

impl Dialer for NetworkDialer {
    fn dial(&self, address: &str, inbox: Arc<Inbox>) -> BoxFuture<Result<Outbox, Failure>> {
        let dialer = self.clone();
        let address = address.to_owned();
        Box::pin(async move {
            let (connection, packets_received) = dialer.connect(&address).await?;
            let (requests, queue) = mpsc::unbounded_channel();
            let alive = dialer.connections.read_owned().await;
            tokio::spawn(async move {
                connection.carry(queue, &inbox).await;
                drop(alive);
            });
            Ok(Outbox { requests, packets_received })
        })
    }

    fn finish(&self) -> BoxFuture<()> {
        let connections = self.connections.clone();
        Box::pin(async move { drop(connections.write().await) })
    }
}

impl Connection {
    async fn carry(self, mut queue: mpsc::UnboundedReceiver<(Envelope, Request)>, inbox: &Inbox) {
        let Self { mut writer, mut reader, quic } = self;
        let reading = async {
            while let Some(Ok((envelope, length))) = read_frame(&mut reader, limits::REPLY_BYTES_MAX).await
                && let Some(record) = read_reply(&mut reader, length, inbox).await
            {
                inbox.deliver(
                    envelope.id,
                    Reply::decode(&record).unwrap_or_else(|error| Fault::interrupted(error.to_string()).into()),
                );
            }
        };
        let writing = async {
            write_frames(&mut writer, &mut queue).await;
            // The node closes its side once it has read everything.
            let goodbye = async {
                writer.finish().await;
                std::future::pending::<()>().await;
            };
            let _ = timeout(GOODBYE_WITHIN, goodbye).await;
        };
        tokio::select! {
            () = reading => {}
            () = writing => {}
        }
        let why = quic.as_ref().and_then(quinn::Connection::close_reason);
        inbox.close(&why.map_or_else(|| "the node closed the connection".to_owned(), |why| why.to_string()));
        quic.inspect(|connection| connection.close(0u32.into(), b""));
    }
}

/// Reads a reply, and tells the inbox now and then if that takes long and still gets on.
async fn read_reply(stream: &mut Reader, length: usize, inbox: &Inbox) -> Option<Bytes> {
    let mut record = Vec::with_capacity(length);
    loop {
        let before = record.len();
        match timeout(RECEIVING_EVERY, read_until(stream, &mut record, length)).await {
            Ok(read) => return read.map(|()| record.into()),
            Err(_) if record.len() > before => inbox.receiving(),
            Err(_) => {}
        }
    }
}

/// Writes what is queued, all of it at once, until the queue or the stream ends.
async fn write_frames(stream: &mut Writer, queue: &mut mpsc::UnboundedReceiver<(Envelope, Request)>) {
    let mut requests = Vec::new();
    while queue.recv_many(&mut requests, 64).await > 0 {
        let frames = requests.drain(..).flat_map(|(envelope, request)| envelope.seal(&request).into_chunks());
        if stream.write_all(&mut frames.collect::<Vec<_>>()).await.is_err() {
            return;
        }
    }
}
