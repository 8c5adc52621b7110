//! An HTTP listener that silent clients cannot fill.

mod places;

use std::{convert::Infallible, time::Duration};

use axum::{http::StatusCode, response::IntoResponse};
use hyper::{
    Request,
    body::Incoming,
    header::{CONNECTION, RETRY_AFTER},
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::TcpListener,
    sync::{Notify, watch},
    time::timeout,
};

use self::places::{Place, Places};
use crate::{
    api::Json,
    error::{Code, Error},
    tls::{Arrival, InTheClear, Reception},
};

const CONNECTIONS_MAX: usize = 10_000;
const HEALTH_PATHS: [&str; 3] = ["/healthz", "/readyz", "/metrics"];
/// A new connection is closed when its handshake and the head of its first request are not whole in this time.
const FIRST_HEAD_WITHIN: Duration = Duration::from_secs(10);
/// The same for each later head. It is above the minute for which load balancers keep idle connections.
const HEAD_WITHIN: Duration = Duration::from_secs(75);
/// A connection is closed when its client takes nothing of a reply for this long.
const READ_WITHIN: Duration = Duration::from_secs(30);
const HEAD_BYTES_MAX: usize = 64 << 10;

struct Connection {
    router: axum::Router,
    place: Place,

    asked: Notify,
}

/// Once `stop` is true, takes no more connections, and returns when each has had its last reply.
pub async fn serve(
    mut listener: TcpListener,
    reception: impl Into<Reception>,
    router: axum::Router,
    stop: watch::Sender<bool>,
) {
    let reception = reception.into();
    let places = Places::new(crate::file_share(2, CONNECTIONS_MAX));
    let mut stopping = stop.subscribe();
    loop {
        let accepting = async {
            let accepted = axum::serve::Listener::accept(&mut listener).await;
            (accepted, places.take().await)
        };
        let ((stream, peer), place) = tokio::select! {
            accepted = accepting => accepted,
            _ = stopping.wait_for(|stop| *stop) => break,
        };
        let _ = stream.set_nodelay(true);
        let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(READ_WITHIN));
        let peer = (peer.ip().to_canonical(), peer.port()).into();
        let connection = Connection { router: router.clone(), place, asked: Notify::new() };
        let reception = reception.clone();
        let stop = stop.subscribe();
        tokio::spawn(async move {
            let serving = async { connection.converse(reception.receive(stream, peer).await?, stop).await };
            tokio::select! {
                _ = serving => {}
                Err(_) = timeout(FIRST_HEAD_WITHIN, connection.asked.notified()) => {}
                () = connection.place.lost() => {}
            }
        });
    }
    drop((listener, stopping));
    stop.closed().await;
}

impl Connection {
    async fn converse(
        &self,
        Arrival { stream, peer, is_in_the_clear, .. }: Arrival,
        mut stop: watch::Receiver<bool>,
    ) -> Option<()> {
        let mut http = hyper::server::conn::http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEAD_WITHIN).max_buf_size(HEAD_BYTES_MAX);
        let router = TowerToHyperService::new(self.router.clone());
        let service = service_fn(|mut request: Request<Incoming>| {
            self.asked.notify_one();
            let busy = self.place.begin_request(HEALTH_PATHS.contains(&request.uri().path()));
            request.extensions_mut().insert(peer);
            if is_in_the_clear {
                request.extensions_mut().insert(InTheClear);
            }
            let answering = busy.map(|busy| (busy, router.call(request)));
            async move {
                let Some((_busy, answer)) = answering else { return Ok::<_, Infallible>(too_busy()) };
                answer.await
            }
        });
        let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service).with_upgrades());
        tokio::select! {
            biased;
            _ = stop.wait_for(|stop| *stop) => connection.as_mut().graceful_shutdown(),
            ended = &mut connection => return ended.ok(),
        }
        connection.await.ok()
    }
}

fn too_busy() -> axum::response::Response {
    let error = Error::new(Code::Unavailable, "the server has as many requests under way as it has room for");
    let headers = [(CONNECTION, "close"), (RETRY_AFTER, "1")];
    (StatusCode::SERVICE_UNAVAILABLE, headers, Json::of(&serde_json::json!({ "error": error }))).into_response()
}
