//! What all connections share, and how one is let in.

use std::sync::Arc;

use fabriq_broker::Broker;
use fabriq_support::tls::{Arrival, Guests};
use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;

use crate::{Alias, call::Client, connection, group::Coordinator, lanes::Lanes, login};

const CONNECTIONS_MAX: usize = 10_000;
/// Of the requests that are being read or worked on, and the same again for the answers to fetches.
const BUFFERED_BYTES_MAX: usize = 256 << 20;

pub struct Door {
    pub(crate) broker: Arc<Broker>,
    pub(crate) coordinator: Arc<Coordinator>,
    pub(crate) aliases: Vec<Alias>,
    pub(crate) request_bytes: Arc<Semaphore>,
    pub(crate) fetched_bytes: Arc<Semaphore>,
    places: Arc<Semaphore>,
}

impl Door {
    pub fn open(broker: Arc<Broker>, aliases: Vec<Alias>) -> Arc<Self> {
        Arc::new(Self {
            coordinator: Coordinator::start(broker.clone()),
            broker,
            aliases,
            request_bytes: Semaphore::new(BUFFERED_BYTES_MAX).into(),
            fetched_bytes: Semaphore::new(BUFFERED_BYTES_MAX).into(),
            places: Semaphore::new(fabriq_support::file_share(4, CONNECTIONS_MAX)).into(),
        })
    }

    async fn admit(self: Arc<Self>, mut arrival: Arrival) -> Option<()> {
        let key = login::log_in(&self.broker, &mut arrival).await?;
        let place = self.places.clone().try_acquire_owned().ok()?;
        // This also tells a node that has served nobody yet who leads what.
        self.broker.session(&key).status().await.ok()?;
        let Arrival { stream, peer, server_name, .. } = arrival;
        let is_outside = server_name.is_some_and(|name| self.aliases.iter().any(|alias| alias.has_host(&name)));
        let client = Arc::new(Client { door: self, key, host: peer.ip(), is_outside, lanes: Lanes::default() });
        tokio::spawn(async move {
            connection::serve(stream, client).await;
            drop(place);
        });
        Some(())
    }
}

impl Guests for Door {
    fn receive(self: Arc<Self>, arrival: Arrival) -> BoxFuture<'static, Option<()>> {
        Box::pin(self.admit(arrival))
    }
}
