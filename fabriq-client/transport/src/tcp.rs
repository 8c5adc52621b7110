//! TLS over TCP, for networks on which UDP gets no answer.

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::future::{Either, select};
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Instant, sleep, timeout_at},
};
use tokio_rustls::{TlsConnector, client::TlsStream};

/// QUIC has this long to answer before TCP is tried beside it, and at least as long again once that has answered.
const HEAD_START: Duration = Duration::from_millis(200);
/// With no more than this waiting in the kernel, writes go at the link's pace, which shows that it moves.
#[cfg(target_os = "linux")]
const UNSENT_BYTES_MAX: u32 = 32 << 10;

/// Has the system end a connection on which nothing is acknowledged for this long.
pub fn tune(stream: &TcpStream, idle_timeout: Duration) -> io::Result<()> {
    let socket = SockRef::from(stream);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(idle_timeout / 3).with_interval(idle_timeout / 3))?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(idle_timeout)).and(socket.set_tcp_notsent_lowat(UNSENT_BYTES_MAX))?;
    Ok(())
}

/// A connection that counts the bytes that move either way.
pub struct Metered {
    stream: TcpStream,
    pub(crate) bytes: Arc<AtomicU64>,
}

impl AsyncRead for Metered {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.bytes.fetch_add((buffer.filled().len() - before) as u64, Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write(context, bytes))?;
        self.bytes.fetch_add(written as u64, Relaxed);
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

/// `name` is the [server name](crate::tls::server_name) of the key that `tls` has pinned.
pub async fn connect(
    tls: Arc<rustls::ClientConfig>,
    name: &str,
    remote: SocketAddr,
    idle_timeout: Duration,
) -> io::Result<TlsStream<Metered>> {
    let stream = TcpStream::connect(remote).await?;
    tune(&stream, idle_timeout)?;
    let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
    TlsConnector::from(tls).connect(name, Metered { stream, bytes: Arc::default() }).await
}

/// Connects with `quic`, or with `tcp` if only that gets an answer. An error of `tcp` is left to its caller to note.
///
/// A node that has just come up answers both, though QUIC may be backing off by then. So QUIC gets a second, fresh try,
/// which ends by the caller's `deadline`.
pub async fn fall_back<Q, T, E, F: Future<Output = Result<Q, E>>>(
    quic: impl Fn() -> F,
    tcp: impl Future<Output = Option<T>>,
    deadline: Instant,
) -> Result<Either<Q, T>, E> {
    let late_tcp = async {
        sleep(HEAD_START).await;
        let began = Instant::now();
        let Some(connection) = tcp.await else { return std::future::pending().await };
        match timeout_at(deadline.min(Instant::now() + HEAD_START.max(began.elapsed())), quic()).await {
            Ok(Ok(connection)) => Either::Left(connection),
            _ => Either::Right(connection),
        }
    };
    match select(std::pin::pin!(quic()), std::pin::pin!(late_tcp)).await {
        Either::Left((connected, _)) => connected.map(Either::Left),
        Either::Right((connection, _)) => Ok(connection),
    }
}
