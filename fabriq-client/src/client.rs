//! The handle, and the ways to get one.

use std::{fmt, sync::Arc, time::SystemTime};

use fabriq_calls::{Caller, Failure, Pusher, Settler};
use fabriq_protocol::{fault::Code, limits, search::ClientInfo};
use fabriq_transport::{Router, Timeouts};

use crate::{ConnectOptions, Error, Message, MessageId, Producer, delivery::Held};

/// Connects to the cluster at `fabriq://KEY:SECRET@host:port,host:port?ca=FINGERPRINT`.
///
/// Any one address is enough to find the others. `fabriq dev` prints its URL, and `fabriq serve` writes it to
/// `client.url` in its data directory.
pub async fn connect(url: &str) -> Result<Client, Error> {
    connect_with(url, ConnectOptions::new()).await
}

/// [`connect`], with options.
pub async fn connect_with(url: &str, options: ConnectOptions) -> Result<Client, Error> {
    if !(1..=limits::BATCH_MESSAGES_MAX).contains(&options.batch_messages) {
        return Err(Error::new(Code::INVALID, format!("a batch holds 1 to {} messages", limits::BATCH_MESSAGES_MAX)));
    }
    let router = Router::connect(url, Timeouts::from(&options)).await?;
    Ok(Client::over(router, &options, SystemTime::now()))
}

#[doc(hidden)]
impl From<&ConnectOptions> for Timeouts {
    fn from(options: &ConnectOptions) -> Self {
        Self { call: options.timeout, connect: options.connect_timeout }
    }
}

/// A connection to a cluster. Clones share it, and their pushes and acks share batches.
#[derive(Clone)]
pub struct Client {
    pub(crate) router: Arc<Router>,
    pub(crate) caller: Caller<Router>,
    pub(crate) pusher: Arc<Pusher<Router>>,
    pub(crate) settler: Arc<Settler<Router, Held>>,
    pub(crate) info: Arc<ClientInfo>,
}

impl Client {
    /// A client over a router that has connected in any way, such as in the simulator. `now` is its calendar.
    #[doc(hidden)]
    pub fn over(router: Arc<Router>, options: &ConnectOptions, now: SystemTime) -> Self {
        let caller = Caller::new(router.clone());
        let pusher = Pusher::new(caller.clone(), options.batch_messages, now);
        let info = Arc::new(ClientInfo::new(String::new(), &options.client_name));
        Self { router, pusher, settler: Settler::new(caller.clone()), caller, info }
    }
    /// Pushes to a queue or a topic, and returns once the message is fsynced on a majority of its replicas.
    ///
    /// If this future is dropped, the message may still be stored.
    pub async fn push(&self, target: &str, message: impl Into<Message>) -> Result<MessageId, Error> {
        limits::check_name(target)?;
        let placed = self.pusher.push(target, message.into().checked()?).await?.await?;
        Ok(MessageId(placed.id()))
    }

    /// A producer that pushes to a queue or a topic without waiting for each confirmation.
    pub fn producer(&self, target: &str) -> Producer {
        Producer::new(self.pusher.clone(), target)
    }

    /// Ends this client and its clones: stops consumers, waits for the pushes and settlements under way, and says
    /// goodbye to the nodes. It returns within the [time-out](ConnectOptions::timeout), with an error if some were left.
    ///
    /// A program that ends without this loses only what it had not awaited.
    pub async fn close(&self) -> Result<(), Error> {
        if self.router.close().await {
            return Ok(());
        }
        Err(Failure::unavailable("the client closed before all of its operations had ended").in_doubt(true).into())
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Client").finish_non_exhaustive()
    }
}
