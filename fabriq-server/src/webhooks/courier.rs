//! Takes messages, calls their webhook, and settles each by the answer.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use axum::http::Uri;
use bytes::Bytes;
use fabriq_broker::{Broker, Key, Receive, Received};
use fabriq_core::webhook::Webhook;
use fabriq_protocol::{
    micros,
    page::PagedMessage,
    request::{Action, Terms},
    search::ClientInfo,
};
use http_body_util::{BodyExt, Full};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use tokio::{
    sync::{Semaphore, watch},
    time::{sleep, timeout},
};

use super::request;

pub(super) const PAUSE: Duration = Duration::from_millis(200);
/// For each queue, from each node.
const CALLS_AT_ONCE: usize = 16;
/// Each takes a file.
const ALL_CALLS_AT_ONCE: usize = 1024;
const ANSWER_WITHIN: Duration = Duration::from_secs(30);
/// It is renewed during a call, so this is how soon the messages of a node that has died come back.
const LEASE: Duration = Duration::from_secs(6);
const WAIT: Duration = Duration::from_secs(60);
/// How long calls may go on once the node is stopping.
const GRACE: Duration = Duration::from_secs(3);
/// How much of a refusal's body goes into the message's error.
const EXCERPT_BYTES: usize = 512;

const CALLS_METRIC: &str = "fabriq_webhook_calls_total";

/// It follows no redirect and uses no proxy.
type Http = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

pub(super) struct Route {
    pub queue: String,
    pub uri: Uri,
    pub webhook: Webhook,
}

pub(super) struct Courier {
    broker: Arc<Broker>,
    /// Made for the first call, since that reads the system's certificates.
    http: OnceLock<Http>,
    calls: Semaphore,
    /// Each delivery holds a receiver of this.
    stop: watch::Sender<bool>,
}

fn http_client() -> Http {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let tls = rustls::ClientConfig::builder_with_provider(fabriq_transport::tls::provider())
        .with_safe_default_protocol_versions()
        .expect("ring has them")
        .with_root_certificates(roots)
        .with_no_client_auth();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let connector =
        HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().wrap_connector(tcp);
    // Servers often close a connection that has been idle for 5 s, and a call that crossed that would fail.
    Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(Duration::from_secs(1))
        .build(connector)
}

impl Courier {
    pub fn new(broker: Arc<Broker>, stop: watch::Sender<bool>) -> Arc<Self> {
        metrics::describe_counter!(CALLS_METRIC, "Calls of webhooks, by how they ended.");
        for outcome in ["delivered", "given_back", "failed"] {
            metrics::counter!(CALLS_METRIC, "outcome" => outcome).increment(0);
        }
        let calls = Semaphore::new(fabriq_support::file_share(16, ALL_CALLS_AT_ONCE));
        Arc::new(Self { broker, http: OnceLock::new(), calls, stop })
    }

    /// Returns once the queue has another webhook. It takes only as many messages as it can start at once, so that the queue's rate is the receiver's.
    pub async fn consume(self: Arc<Self>, route: Route) {
        let route = Arc::new(route);
        let slots = Arc::new(Semaphore::new(CALLS_AT_ONCE));
        let client = ClientInfo::new(String::new(), "the queue's webhook");
        loop {
            drop((slots.acquire().await, self.calls.acquire().await));
            let max = slots.available_permits().min(self.calls.available_permits()).max(1) as u32;
            let terms = Terms { prefetch: true, ..Terms::default() };
            let receive = Receive { max, wait: WAIT, lease: LEASE, terms, holder: None };
            let taking = async {
                let root = self.broker.keys()?.root().clone();
                let taken = self.broker.session(&root).receive(&route.queue, receive, &client).await.ok()?;
                Some((root, taken))
            };
            let Some((root, taken)) = taking.await else {
                sleep(PAUSE).await;
                continue;
            };
            if self.broker.metadata().webhook(&route.queue).as_ref() != Some(&route.webhook) {
                // Each is on its way without being awaited.
                return taken
                    .iter()
                    .for_each(|one| drop(self.broker.session(&root).submit(one.ticket, Action::Release, &[])));
            }
            for received in taken {
                let slot = slots.clone().try_acquire_owned();
                let delivering = self.clone().deliver(route.clone(), root.clone(), received, self.stop.subscribe());
                tokio::spawn(async move { (delivering.await, drop(slot)) });
            }
        }
    }

    async fn deliver(
        self: Arc<Self>,
        route: Arc<Route>,
        root: Arc<Key>,
        Received { message, ticket, .. }: Received,
        mut stop: watch::Receiver<bool>,
    ) {
        let session = self.broker.session(&root);
        let renewing = async {
            loop {
                sleep(LEASE / 3).await;
                // Where this fails for good, so does the settlement, and the message comes again.
                let _ = session.settle(ticket, Action::Renew(micros(LEASE))).await;
            }
        };
        let stopped = async {
            let _ = stop.wait_for(|stop| *stop).await;
            sleep(GRACE).await;
        };
        // A last attempt after a crash counts once it is started. Without a start, the message comes again.
        if message.span().on_trial && session.settle(ticket, Action::Start).await.is_err() {
            return;
        }
        let action = tokio::select! {
            called = self.call(&route, &message) => match called {
                Ok(()) => Action::Ack,
                Err(error) => Action::nack(None, &format!("{error:#}")),
            },
            () = stopped => Action::Release,
            never = renewing => never,
        };
        let outcome = match action {
            Action::Ack => "delivered",
            Action::Release => "given_back",
            _ => "failed",
        };
        metrics::counter!(CALLS_METRIC, "outcome" => outcome).increment(1);
        if let Action::Nack { error, .. } = &action
            && message.span().attempt.is_power_of_two()
            && message.span().attempt > 2
        {
            tracing::warn!("message {} of `{}` keeps failing: {error:?}", message.id(), route.queue);
        }
        let _ = session.settle(ticket, action).await;
    }

    async fn call(&self, route: &Route, message: &PagedMessage) -> Result<()> {
        let _turn = self.calls.acquire().await?;
        let id = message.id().to_uuid(self.broker.lineage() as u32, message.span().copy);
        let request = request::signed(route, &id, message, SystemTime::now())?;
        let answering = self.http.get_or_init(http_client).request(request);
        let answer = timeout(ANSWER_WITHIN, answering).await.ok();
        let answer = answer.with_context(|| format!("the webhook gave no answer within {ANSWER_WITHIN:?}"))?;
        let (head, mut body) = answer.context("the webhook cannot be reached")?.into_parts();
        // A connection is used again only once its answer has been read.
        let mut excerpt = Vec::new();
        let reading = async {
            while excerpt.len() < EXCERPT_BYTES
                && let Some(Ok(frame)) = body.frame().await
            {
                excerpt.extend(frame.into_data().unwrap_or_default().iter().take(EXCERPT_BYTES));
            }
        };
        let _ = timeout(PAUSE, reading).await;
        excerpt.truncate(EXCERPT_BYTES);
        let excerpt = String::from_utf8_lossy(excerpt.trim_ascii());
        ensure!(!head.status.is_redirection(), "the webhook answered {}, and no redirect is followed", head.status);
        ensure!(head.status.is_success(), "the webhook answered {}: {excerpt}", head.status);
        Ok(())
    }
}
