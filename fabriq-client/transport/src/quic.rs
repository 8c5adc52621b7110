//! Connections over QUIC: one long-lived stream each.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use fabriq_calls::Failure;
use fabriq_protocol::{
    CLIENT_ALPN,
    codec::Record,
    fault::{Code, Fault},
    frame::{Envelope, HEADER_BYTES},
    limits,
    reply::Reply,
    request::Request,
};
use quinn::{Connection, ConnectionError, EndpointConfig, RecvStream, SendStream};
use tokio::{
    sync::{RwLock, mpsc},
    time::timeout,
};

use crate::{
    link::{BoxFuture, Dialer, Inbox, Outbox},
    names::resolve,
    socket::{SOCKET_BUFFER_BYTES, bind, endpoint},
    tls,
};

const GOODBYE_WITHIN: Duration = Duration::from_millis(500);

const RECEIVING_EVERY: Duration = Duration::from_millis(250);

/// Reads a frame's header. `None` means that the stream has ended.
pub async fn read_frame(stream: &mut RecvStream, limit: usize) -> Option<Result<(Envelope, usize), Fault>> {
    let mut header = [0; HEADER_BYTES];
    stream.read_exact(&mut header).await.ok()?;
    Some(Envelope::open(header, limit))
}

/// Reads `length` bytes. `None` means that the stream has ended.
pub async fn read_record(stream: &mut RecvStream, length: usize) -> Option<Bytes> {
    let mut record = Vec::with_capacity(length);
    read_until(stream, &mut record, length).await?;
    Some(record.into())
}

/// Reads on until `record` has this length. `None` means that the stream has ended. Cancel safe.
pub async fn read_until(stream: &mut RecvStream, record: &mut Vec<u8>, length: usize) -> Option<()> {
    while record.len() < length {
        record.extend_from_slice(&stream.read_chunk(length - record.len(), true).await.ok()??.bytes);
    }
    Some(())
}

/// Reads a reply, and tells the inbox now and then if that takes long and still gets on.
async fn read_reply(stream: &mut RecvStream, length: usize, inbox: &Inbox) -> Option<Bytes> {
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
async fn write_frames(stream: &mut SendStream, queue: &mut mpsc::UnboundedReceiver<(Envelope, Request)>) {
    let mut requests = Vec::new();
    while queue.recv_many(&mut requests, 64).await > 0 {
        let frames = requests.drain(..).flat_map(|(envelope, request)| envelope.seal(&request).into_chunks());
        if stream.write_all_chunks(&mut frames.collect::<Vec<_>>()).await.is_err() {
            return;
        }
    }
}

/// Connects over QUIC.
pub struct QuicDialer {
    config: quinn::ClientConfig,
    name: String,
    /// Each connection holds this for reading while it lives.
    connections: Arc<RwLock<()>>,
}

impl QuicDialer {
    /// A dialer that trusts the cluster with this fingerprint.
    pub fn new(fingerprint: [u8; 32]) -> Self {
        Self {
            config: tls::client_config(fingerprint, CLIENT_ALPN),
            name: tls::server_name(fingerprint),
            connections: Arc::default(),
        }
    }
}

impl Dialer for QuicDialer {
    fn dial(&self, address: &str, inbox: Arc<Inbox>) -> BoxFuture<Result<Outbox, Failure>> {
        let config = self.config.clone();
        let name = self.name.clone();
        let address = address.to_owned();
        let alive = self.connections.clone();
        Box::pin(async move {
            let connection = connect(config, &name, &address).await?;
            let (send, receive) =
                connection.open_bi().await.map_err(|error| Failure::unavailable(error.to_string()))?;
            let (requests, queue) = mpsc::unbounded_channel();
            let alive = alive.read_owned().await;
            let probe = connection.clone();
            tokio::spawn(async move {
                carry(&connection, send, receive, queue, &inbox).await;
                connection.close(0u32.into(), b"");
                drop(alive);
            });
            Ok(Outbox { requests, packets_received: Box::new(move || probe.stats().udp_rx.datagrams) })
        })
    }

    fn finish(&self) -> BoxFuture<()> {
        let connections = self.connections.clone();
        Box::pin(async move { drop(connections.write().await) })
    }
}

async fn connect(config: quinn::ClientConfig, name: &str, address: &str) -> Result<Connection, Failure> {
    let unavailable = |error: &dyn std::fmt::Display| Failure::unavailable(error.to_string());
    let remote = resolve(address).await.map_err(|error| unavailable(&error))?;
    let local: IpAddr = match remote.ip() {
        IpAddr::V4(ip) if ip.is_loopback() => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(ip) if ip.is_loopback() => ip.into(),
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let (socket, _) = bind((local, 0).into(), SOCKET_BUFFER_BYTES).map_err(|error| unavailable(&error))?;
    let endpoint = endpoint(socket, EndpointConfig::default(), None).map_err(|error| unavailable(&error))?;
    let connecting = endpoint.connect_with(config, remote, name).map_err(|error| unavailable(&error))?;
    connecting.await.map_err(|error| match error {
        ConnectionError::TransportError(error) if error.code == quinn::TransportErrorCode::crypto(UNKNOWN_CA_ALERT) => {
            Failure::new(
                Code::DENIED,
                "it belongs to another cluster: its key does not match the URL's ca fingerprint, which also changes when the secret is rotated",
            )
        }
        error => unavailable(&error),
    })
}

const UNKNOWN_CA_ALERT: u8 = 48;

async fn carry(
    connection: &Connection,
    mut send: SendStream,
    mut receive: RecvStream,
    mut queue: mpsc::UnboundedReceiver<(Envelope, Request)>,
    inbox: &Inbox,
) {
    let reading = async {
        while let Some(Ok((envelope, length))) = read_frame(&mut receive, limits::REPLY_BYTES_MAX).await
            && let Some(record) = read_reply(&mut receive, length, inbox).await
        {
            inbox.deliver(
                envelope.id,
                Reply::decode(&record).unwrap_or_else(|error| Fault::interrupted(error.to_string()).into()),
            );
        }
    };
    let writing = async {
        write_frames(&mut send, &mut queue).await;
        // The node closes its side once it has read everything.
        let _ = send.finish();
        tokio::time::sleep(GOODBYE_WITHIN).await;
    };
    tokio::select! {
        () = reading => {}
        () = writing => {}
    }
    inbox.close(
        &connection.close_reason().map_or_else(|| "the node closed the connection".to_owned(), |why| why.to_string()),
    );
}
