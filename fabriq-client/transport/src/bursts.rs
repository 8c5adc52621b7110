//! Joins a connection's sends into as few system calls as the kernel allows.
//!
//! quinn hands over ten packets at a time. At an MTU of 1,500 that is under a quarter of what one segmented send can take,
//! and each send crosses the whole network stack at both ends. So ten full packets wait here for those that follow them,
//! until the tasks that are ready have run.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    pin::Pin,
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
const SEND_PACKETS_MAX: usize = 64;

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
            && self.packets.len() + transmit.contents.len() <= SEND_BYTES_MAX.min(SEND_PACKETS_MAX * self.packet_bytes)
    }

    fn transmit(&self) -> Transmit<'_> {
        let Self { destination, ecn, src_ip, packet_bytes, ref packets } = *self;
        Transmit { destination, ecn, src_ip, segment_size: Some(packet_bytes), contents: packets }
    }
}

#[derive(Debug)]
pub(crate) struct Bursts {
    socket: Arc<dyn AsyncUdpSocket>,
    /// It is never held during a send, since all of an endpoint's connections share it.
    waiting: Mutex<Waiting>,
}

#[derive(Debug, Default)]
struct Waiting {
    bursts: Vec<Burst>,
    /// A task is on its way to send them.
    has_sender: bool,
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

    /// As [`AsyncUdpSocket::try_send`].
    pub fn try_send(self: &Arc<Self>, transmit: &Transmit) -> io::Result<()> {
        if let Some(mut burst) = self.take(|burst| burst.destination == transmit.destination) {
            if burst.can_take(transmit) {
                burst.packets.extend_from_slice(transmit.contents);
                if self.is_worth_a_wait(transmit, burst.packets.len()) {
                    self.keep(burst);
                } else {
                    self.send(burst);
                }
                return Ok(());
            }
            if !self.send(burst) {
                return Err(io::ErrorKind::WouldBlock.into());
            }
        }
        let &Transmit { destination, ecn, src_ip, segment_size, contents } = transmit;
        let Some(packet_bytes) = segment_size.filter(|_| self.is_worth_a_wait(transmit, contents.len())) else {
            return self.socket.try_send(transmit);
        };
        let mut packets = Vec::with_capacity(SEND_BYTES_MAX);
        packets.extend_from_slice(contents);
        self.keep(Burst { destination, ecn, src_ip, packet_bytes, packets });
        Ok(())
    }

    fn take(&self, is_wanted: impl Fn(&Burst) -> bool) -> Option<Burst> {
        let bursts = &mut lock(&self.waiting).bursts;
        Some(bursts.remove(bursts.iter().position(is_wanted)?))
    }

    fn keep(self: &Arc<Self>, burst: Burst) {
        let mut waiting = lock(&self.waiting);
        waiting.bursts.push(burst);
        if !std::mem::replace(&mut waiting.has_sender, true) {
            tokio::spawn(self.clone().send_the_rest());
        }
    }

    /// Returns whether the socket has had room, and else keeps the burst. One that cannot be sent at all is lost, and QUIC
    /// sends its data again.
    fn send(self: &Arc<Self>, burst: Burst) -> bool {
        let is_blocked =
            self.socket.try_send(&burst.transmit()).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        if is_blocked {
            self.keep(burst);
        }
        !is_blocked
    }

    /// Ends the sender's work if there is none.
    fn next_for_sender(&self) -> Option<Burst> {
        let mut waiting = lock(&self.waiting);
        waiting.has_sender = !waiting.bursts.is_empty();
        waiting.has_sender.then(|| waiting.bursts.remove(0))
    }

    fn send_the_rest(self: Arc<Self>) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        Box::pin(async move {
            tokio::task::yield_now().await;
            while let Some(burst) = self.next_for_sender() {
                if !self.send(burst) {
                    let mut poller = self.socket.clone().create_io_poller();
                    if std::future::poll_fn(|context| poller.as_mut().poll_writable(context)).await.is_err() {
                        lock(&self.waiting).bursts.clear();
                    }
                }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::IoSliceMut,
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
        while lock(&bursts.waiting).has_sender {
            tokio::task::yield_now().await;
        }
        let (sends, mut sent) = std::mem::take(&mut *lock(&socket.0));
        sent.sort_by_key(|(port, _)| *port);
        expected.sort_by_key(|(port, _)| *port);
        assert!(sent == expected);
        assert!(sends * 2 / 3 < 1500, "{sends}");
    }
}
