//! Joins a connection's sends into as few system calls as the kernel allows.
//!
//! quinn hands over ten packets at a time. At an MTU of 1,500 that is under a quarter of what one segmented send can take,
//! and each send crosses the whole network stack at both ends. So ten full packets wait here for those that follow them,
//! until the tasks that are ready have run.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::{Arc, Mutex},
};

use fabriq_calls::lock;
use quinn::{
    AsyncUdpSocket,
    udp::{EcnCodepoint, Transmit},
};

/// What quinn hands over at once while it has more to send.
const PACKETS_PER_TRANSMIT: usize = 10;
/// Of one segmented send, less the headers of IPv6 and UDP.
const SEND_BYTES_MAX: usize = 65_535 - 48;

/// Packets of one size that go one way.
#[derive(Debug)]
struct Burst {
    destination: SocketAddr,
    ecn: Option<EcnCodepoint>,
    src_ip: Option<IpAddr>,
    packet_bytes: usize,
    packets: Vec<u8>,
}

impl Burst {
    /// Only the last packet of a send may be shorter.
    fn can_take(&self, transmit: &Transmit) -> bool {
        let is_alike = transmit
            .segment_size
            .map_or(transmit.contents.len() <= self.packet_bytes, |size| size == self.packet_bytes);
        is_alike
            && (transmit.ecn, transmit.src_ip) == (self.ecn, self.src_ip)
            && self.packets.len().is_multiple_of(self.packet_bytes)
            && self.packets.len() + transmit.contents.len() <= SEND_BYTES_MAX
    }

    fn transmit(&self) -> Transmit<'_> {
        let Self { destination, ecn, src_ip, packet_bytes, ref packets } = *self;
        Transmit { destination, ecn, src_ip, segment_size: Some(packet_bytes), contents: packets }
    }
}

#[derive(Debug)]
pub(crate) struct Bursts {
    socket: Arc<dyn AsyncUdpSocket>,
    /// One for each destination at most. A task is on its way to send them.
    waiting: Mutex<Vec<Burst>>,
}

impl Bursts {
    pub fn new(socket: Arc<dyn AsyncUdpSocket>) -> Arc<Self> {
        Arc::new(Self { socket, waiting: Mutex::default() })
    }

    /// Whether more is likely to follow these packets, and one send has room for that after `bytes`.
    fn is_worth_a_wait(&self, transmit: &Transmit, bytes: usize) -> bool {
        transmit.segment_size.is_some_and(|size| {
            let with_next = bytes + transmit.contents.len();
            transmit.contents.len() == PACKETS_PER_TRANSMIT * size
                && with_next <= SEND_BYTES_MAX.min(self.socket.max_transmit_segments() * size)
        })
    }

    /// As [`AsyncUdpSocket::try_send`]. Packets leave in the order that they came. A burst that cannot be sent at all is
    /// lost, and QUIC sends its data again.
    pub fn try_send(self: &Arc<Self>, transmit: &Transmit) -> io::Result<()> {
        let mut waiting = lock(&self.waiting);
        if let Some(at) = waiting.iter().position(|burst| burst.destination == transmit.destination) {
            let burst = &mut waiting[at];
            let is_taken = burst.can_take(transmit);
            if is_taken {
                burst.packets.extend_from_slice(transmit.contents);
                if self.is_worth_a_wait(transmit, burst.packets.len()) {
                    return Ok(());
                }
            }
            match self.socket.try_send(&burst.transmit()) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    return if is_taken { Ok(()) } else { Err(error) };
                }
                _ => drop(waiting.swap_remove(at)),
            }
            if is_taken {
                return Ok(());
            }
        }
        let &Transmit { destination, ecn, src_ip, segment_size: Some(packet_bytes), contents } = transmit else {
            return self.socket.try_send(transmit);
        };
        if !self.is_worth_a_wait(transmit, contents.len()) {
            return self.socket.try_send(transmit);
        }
        if waiting.is_empty() {
            tokio::spawn(self.clone().send_the_rest());
        }
        let mut packets = Vec::with_capacity(SEND_BYTES_MAX);
        packets.extend_from_slice(contents);
        waiting.push(Burst { destination, ecn, src_ip, packet_bytes, packets });
        Ok(())
    }

    async fn send_the_rest(self: Arc<Self>) {
        tokio::task::yield_now().await;
        while !self.send_waiting() {
            let mut poller = self.socket.clone().create_io_poller();
            if std::future::poll_fn(|context| poller.as_mut().poll_writable(context)).await.is_err() {
                return lock(&self.waiting).clear();
            }
        }
    }

    /// Returns whether the socket has had room for all.
    fn send_waiting(&self) -> bool {
        let is_blocked = |error: io::Error| error.kind() == io::ErrorKind::WouldBlock;
        let mut waiting = lock(&self.waiting);
        waiting.retain(|burst| self.socket.try_send(&burst.transmit()).is_err_and(is_blocked));
        waiting.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::IoSliceMut,
        pin::Pin,
        task::{Context, Poll},
    };

    use quinn::{UdpPoller, udp::RecvMeta};

    use super::*;

    /// Notes each packet with its port, and is full at every third send.
    #[derive(Debug, Default)]
    struct Recorder(Mutex<(usize, Vec<Packet>)>);

    type Packet = (u16, Vec<u8>);

    #[derive(Debug)]
    struct Writable;

    impl UdpPoller for Writable {
        fn poll_writable(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }
    }

    fn packets<'a>(transmit: &'a Transmit) -> impl Iterator<Item = (u16, Vec<u8>)> + 'a {
        let size = transmit.segment_size.unwrap_or(usize::MAX);
        transmit.contents.chunks(size).map(|packet| (transmit.destination.port(), packet.to_vec()))
    }

    impl AsyncUdpSocket for Recorder {
        fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
            let (sends, sent) = &mut *lock(&self.0);
            *sends += 1;
            if sends.is_multiple_of(3) {
                return Err(io::ErrorKind::WouldBlock.into());
            }
            assert!(transmit.contents.len() <= SEND_BYTES_MAX && packets(transmit).count() <= 64);
            sent.extend(packets(transmit));
            Ok(())
        }

        fn max_transmit_segments(&self) -> usize {
            64
        }

        fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
            Box::pin(Writable)
        }

        fn poll_recv(&self, _: &mut Context, _: &mut [IoSliceMut], _: &mut [RecvMeta]) -> Poll<io::Result<usize>> {
            Poll::Pending
        }

        fn local_addr(&self) -> io::Result<SocketAddr> {
            Err(io::ErrorKind::Unsupported.into())
        }
    }

    #[tokio::test]
    async fn each_packet_leaves_whole_and_in_order_in_fewer_sends() {
        let mut rng = fastrand::Rng::with_seed(1);
        let socket = Arc::new(Recorder::default());
        let bursts = Bursts::new(socket.clone());
        let mut expected = Vec::new();
        for _ in 0..3000 {
            let size = if rng.u8(..30) == 0 { [1200, 6400][rng.usize(..2)] } else { 1452 };
            let length = if rng.u8(..8) == 0 { rng.usize(1..=10 * size) } else { 10 * size };
            let mut contents = vec![0; length];
            rng.fill(&mut contents);
            let destination = ([127, 0, 0, 1], rng.u16(1..4)).into();
            let segment_size = (length > size).then_some(size);
            let transmit = Transmit { destination, ecn: None, src_ip: None, segment_size, contents: &contents };
            while bursts.try_send(&transmit).is_err() {}
            expected.extend(packets(&transmit));
        }
        while !lock(&bursts.waiting).is_empty() {
            tokio::task::yield_now().await;
        }
        let (sends, mut sent) = std::mem::take(&mut *lock(&socket.0));
        sent.sort_by_key(|(port, _)| *port);
        expected.sort_by_key(|(port, _)| *port);
        assert!(sent == expected);
        assert!(sends * 2 / 3 < 1500, "{sends}");
    }
}
