//! Where connections of the native protocol come in: over QUIC, or over TCP by way of the HTTP port.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use fabriq_support::tls::NativeStream;
use fabriq_transport::stream::{self, Reader, Writer};
use tokio::{
    sync::{Semaphore, mpsc},
    time::timeout,
};

use super::{clients::Clients, peers::Peers, secret::PEER_ALPN};

const CLIENTS_MAX: usize = 20_000;
/// Counted apart from clients, so that those can never keep nodes from each other.
const HANDSHAKES_MAX: usize = 4096;
const HANDSHAKE_WITHIN: Duration = Duration::from_secs(5);

pub struct Listener {
    endpoint: quinn::Endpoint,
    streams: mpsc::Receiver<NativeStream>,
}

/// A caller that may still have its handshake to do.
pub enum Arrival {
    Quic(Box<quinn::Incoming>),
    Tcp(Box<NativeStream>),
}

/// A caller's first stream.
pub struct Accepted {
    pub address: SocketAddr,
    pub is_peer: bool,
    pub writer: Writer,
    pub reader: Reader,
    /// If it came that way.
    pub quic: Option<quinn::Connection>,
}

impl Listener {
    /// Also returns where the HTTP port is to send its native streams.
    pub fn new(endpoint: quinn::Endpoint) -> (Self, mpsc::Sender<NativeStream>) {
        let (sender, streams) = mpsc::channel(64);
        (Self { endpoint, streams }, sender)
    }

    /// `None` once the endpoint is closed.
    pub async fn next(&mut self) -> Option<Arrival> {
        tokio::select! {
            incoming = self.endpoint.accept() => Some(Arrival::Quic(incoming?.into())),
            Some(stream) = self.streams.recv() => Some(Arrival::Tcp(stream.into())),
        }
    }

    pub async fn serve(mut self, clients: Arc<Clients>, peers: Arc<Peers>) {
        let handshakes = Arc::new(Semaphore::new(HANDSHAKES_MAX));
        let quic_room = Arc::new(Semaphore::new(CLIENTS_MAX));
        // Each of these takes a file, and the database must never lack those.
        let tcp_room = Arc::new(Semaphore::new(fabriq_support::file_share(8, CLIENTS_MAX)));
        while let Some(arrival) = self.next().await {
            // Dropping an arrival refuses it.
            let Ok(handshake) = handshakes.clone().try_acquire_owned() else { continue };
            let room = if matches!(arrival, Arrival::Quic(_)) { quic_room.clone() } else { tcp_room.clone() };
            let clients = clients.clone();
            let peers = peers.clone();
            tokio::spawn(async move {
                let Ok(Some(accepted)) = timeout(HANDSHAKE_WITHIN, arrival.accept()).await else { return };
                drop(handshake);
                if accepted.is_peer {
                    peers.serve(accepted).await;
                } else if let Ok(_place) = room.try_acquire() {
                    clients.serve(accepted).await;
                } else if let Some(connection) = accepted.quic {
                    connection.close(0u32.into(), b"the node has too many clients");
                }
            });
        }
    }
}

impl Arrival {
    pub async fn accept(self) -> Option<Accepted> {
        let (address, protocol, (writer, reader), quic) = match self {
            Self::Quic(incoming) => {
                let connection = (*incoming).await.ok()?;
                let handshake = connection.handshake_data()?.downcast::<quinn::crypto::rustls::HandshakeData>().ok()?;
                let streams = stream::of_quic(connection.accept_bi().await.ok()?);
                (connection.remote_address(), handshake.protocol, streams, Some(connection))
            }
            Self::Tcp(tls) => {
                let (socket, session) = tls.get_ref();
                fabriq_transport::tcp::tune(socket, fabriq_transport::tuning::IDLE_TIMEOUT).ok()?;
                (socket.peer_addr().ok()?, session.alpn_protocol().map(Vec::from), stream::of_tcp(tls), None)
            }
        };
        let address = (address.ip().to_canonical(), address.port()).into();
        Some(Accepted { address, is_peer: protocol.as_deref() == Some(PEER_ALPN), writer, reader, quic })
    }
}
