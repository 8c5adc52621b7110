//! A client inside the node. It reaches its own node through memory, and the others as any client does.

use std::{sync::Arc, time::SystemTime};

use fabriq_client::{
    Client, ConnectOptions, Error,
    internals::{self, BoxFuture, Dialer, Inbox, Outbox, QuicDialer},
};
use fabriq_protocol::request::Hello;

use super::{clients::Clients, secret};

#[derive(Clone)]
pub struct Inside {
    pub cluster: u64,
    pub(super) address: String,
    pub(super) clients: Arc<Clients>,
    pub(super) others: Arc<QuicDialer>,
}

impl Inside {
    pub async fn connect(&self, hello: Hello) -> Result<Client, Error> {
        let (addresses, seed) = (vec![self.address.clone()], u64::from_le_bytes(secret::random()));
        internals::connect_through(
            Box::new(self.clone()),
            hello,
            addresses,
            ConnectOptions::new(),
            seed,
            SystemTime::now(),
        )
        .await
    }
}

impl Dialer for Inside {
    fn dial(&self, address: &str, inbox: Arc<Inbox>) -> BoxFuture<Result<Outbox, Error>> {
        if address != self.address {
            return self.others.dial(address, inbox);
        }
        let outbox = Outbox { requests: self.clients.serve_inside(inbox), packets_received: Box::new(|| 0) };
        Box::pin(std::future::ready(Ok(outbox)))
    }

    fn finish(&self) -> BoxFuture<()> {
        self.others.finish()
    }
}
