//! The UDP socket under a QUIC endpoint.

use std::{
    io::{self, IoSliceMut},
    net::{SocketAddr, UdpSocket},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use quinn::{
    AsyncUdpSocket, Endpoint, EndpointConfig, Runtime, TokioRuntime, UdpPoller,
    udp::{RecvMeta, Transmit},
};

use crate::bursts::Bursts;

/// Probing finds how much of this a path carries. Ten such packets still fit in one segmented send.
pub(crate) const PACKET_BYTES_MAX: u16 = 6400;
/// Enough for the bursts of a busy link.
pub const SOCKET_BUFFER_BYTES: usize = 4 << 20;
/// The kernel joins packets for one read only up to the size of a datagram.
const READ_BYTES_MAX: usize = 64 << 10;

/// quinn makes room for 64 of the largest packets in each read, which comes to 13 MB for an endpoint. This has it make
/// room for what a read can hold.
#[derive(Debug)]
struct Socket {
    inner: Arc<dyn AsyncUdpSocket>,
    bursts: Arc<Bursts>,
}

impl AsyncUdpSocket for Socket {
    fn max_receive_segments(&self) -> usize {
        self.inner.max_receive_segments().min(READ_BYTES_MAX.div_ceil(PACKET_BYTES_MAX.into()))
    }

    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        self.inner.clone().create_io_poller()
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        self.bursts.try_send(transmit)
    }

    fn poll_recv(
        &self,
        context: &mut Context,
        into: &mut [IoSliceMut],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        self.inner.poll_recv(context, into, meta)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.inner.local_addr()
    }

    fn max_transmit_segments(&self) -> usize {
        self.inner.max_transmit_segments()
    }

    fn may_fragment(&self) -> bool {
        self.inner.may_fragment()
    }
}

/// A socket with buffers of this size as far as the system allows, and the size of the smaller one.
pub fn bind(address: SocketAddr, buffer_bytes: usize) -> io::Result<(UdpSocket, usize)> {
    let socket = UdpSocket::bind(address)?;
    let options = socket2::SockRef::from(&socket);
    options.set_recv_buffer_size(buffer_bytes)?;
    options.set_send_buffer_size(buffer_bytes)?;
    // Linux reports twice what it has granted, to count its own bookkeeping.
    let granted = options.recv_buffer_size()?.min(options.send_buffer_size()?) / 2;
    Ok((socket, granted))
}

/// An endpoint on this socket.
pub fn endpoint(
    socket: UdpSocket,
    mut config: EndpointConfig,
    server: Option<quinn::ServerConfig>,
) -> io::Result<Endpoint> {
    config.max_udp_payload_size(PACKET_BYTES_MAX).expect("it is in range");
    let inner = TokioRuntime.wrap_udp_socket(socket)?;
    let socket = Arc::new(Socket { bursts: Bursts::new(inner.clone()), inner });
    Endpoint::new_with_abstract_socket(config, server, socket, Arc::new(TokioRuntime))
}
