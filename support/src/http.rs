//! An HTTP listener that silent clients cannot fill.

use std::{sync::Arc, time::Duration};

use hyper::service::{Service, service_fn};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    sync::{Notify, Semaphore, watch},
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

/// Past this many connections, new ones are closed.
const CONNECTIONS_MAX: usize = 10_000;
/// A new connection is closed when its handshake and the head of its first request are not whole in this time.
const FIRST_HEAD_WITHIN: Duration = Duration::from_secs(10);
/// The same for each later head. It is above the minute for which load balancers keep idle connections.
const HEAD_WITHIN: Duration = Duration::from_secs(75);
/// A connection is closed when its client takes nothing of a reply for this long.
const READ_WITHIN: Duration = Duration::from_secs(30);
const HEAD_BYTES_MAX: usize = 64 << 10;

/// Once `stop` is true, takes no more connections, and returns when each has had its last reply.
pub async fn serve(
    mut listener: TcpListener,
    tls: Option<TlsAcceptor>,
    router: axum::Router,
    stop: watch::Sender<bool>,
) {
    let (room, mut stopping) = (Arc::new(Semaphore::new(CONNECTIONS_MAX)), stop.subscribe());
    loop {
        let (stream, _) = tokio::select! {
            accepted = axum::serve::Listener::accept(&mut listener) => accepted,
            _ = stopping.wait_for(|stop| *stop) => break,
        };
        let Ok(permit) = room.clone().try_acquire_owned() else { continue };
        let _ = stream.set_nodelay(true);
        let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(READ_WITHIN));
        let (tls, router, stop) = (tls.clone(), router.clone(), stop.subscribe());
        tokio::spawn(async move {
            let (asked, _permit) = (Notify::new(), permit);
            let serving = async {
                match tls {
                    Some(tls) => converse(tls.accept(stream).await.ok()?, router, &asked, stop).await,
                    None => converse(stream, router, &asked, stop).await,
                }
            };
            tokio::select! {
                _ = serving => {}
                Err(_) = timeout(FIRST_HEAD_WITHIN, asked.notified()) => {}
            }
        });
    }
    drop((listener, stopping));
    stop.closed().await;
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    router: axum::Router,
    asked: &Notify,
    mut stop: watch::Receiver<bool>,
) -> Option<()> {
    let (mut http, router) = (hyper::server::conn::http1::Builder::new(), TowerToHyperService::new(router));
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_WITHIN).max_buf_size(HEAD_BYTES_MAX);
    let service = service_fn(|request| {
        asked.notify_one();
        router.call(request)
    });
    let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service).with_upgrades());
    tokio::select! {
        biased;
        _ = stop.wait_for(|stop| *stop) => connection.as_mut().graceful_shutdown(),
        ended = &mut connection => return ended.ok(),
    }
    connection.await.ok()
}
