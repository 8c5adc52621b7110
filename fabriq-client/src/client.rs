//! The handle, and the ways to get one.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use fabriq_protocol::{limits, request::Hello};

use crate::{
    ConnectOptions, Error, ErrorKind, Message, MessageId, Producer,
    pusher::Pusher,
    router::Router,
    settler::Settler,
    transport::{Dialer, quic::QuicDialer},
    url::Url,
};

/// Longer than this, a retry could outlive what the shards remember of it.
const TIMEOUT_MAX: Duration = Duration::from_micros(limits::MEMORY / 2);

/// Connects to the cluster at `fabriq://KEY:SECRET@host:port,host:port?ca=FINGERPRINT`.
///
/// Any one address is enough to find the others. `fabriq dev` prints its URL, and `fabriq serve` writes it to
/// `client.url` in its data directory.
pub async fn connect(url: &str) -> Result<Client, Error> {
    connect_with(url, ConnectOptions::new()).await
}

/// [`connect`], with options.
pub async fn connect_with(url: &str, options: ConnectOptions) -> Result<Client, Error> {
    let url = Url::parse(url)?;
    let dialer = Box::new(QuicDialer::new(url.fingerprint));
    let seed = u64::from_le_bytes(crate::random()?);
    connect_through(dialer, url.hello, url.addresses, options, seed, SystemTime::now()).await
}

/// Connects through any transport. All of the client's randomness comes from `seed`, and its calendar from `now`.
pub async fn connect_through(
    dialer: Box<dyn Dialer>,
    hello: Hello,
    addresses: Vec<String>,
    options: ConnectOptions,
    seed: u64,
    now: SystemTime,
) -> Result<Client, Error> {
    if options.timeout.is_zero() || options.timeout.max(options.connect_timeout) > TIMEOUT_MAX {
        return Err(Error::new(
            ErrorKind::Invalid,
            format!("a time-out must be above zero and at most {TIMEOUT_MAX:?}"),
        ));
    }
    if !(1..=limits::BATCH_MESSAGES_MAX).contains(&options.batch_messages) {
        return Err(Error::new(
            ErrorKind::Invalid,
            format!("a batch holds 1 to {} messages", limits::BATCH_MESSAGES_MAX),
        ));
    }
    let router = Router::new(dialer, hello, addresses, options.timeout, seed);
    router.home(0, router.patience.now() + options.connect_timeout).await?;
    let shards = router.topology().shards();
    let pusher = Pusher::new(router.clone(), shards, options.batch_messages, now);
    let settler = Settler::new(router.clone(), shards);
    Ok(Client { router, shards, pusher, settler })
}

/// A connection to a cluster. Clones share it, and their pushes and acks share batches.
#[derive(Clone)]
pub struct Client {
    pub(crate) router: Arc<Router>,
    pub(crate) shards: u16,
    pub(crate) pusher: Arc<Pusher>,
    pub(crate) settler: Arc<Settler>,
}

impl Client {
    /// Pushes to a queue or a topic, and returns once the message is fsynced on a majority of its replicas.
    ///
    /// If this future is dropped, the message may still be stored.
    pub async fn push(&self, target: &str, message: impl Into<Message>) -> Result<MessageId, Error> {
        limits::check_name(target).map_err(Error::from_fault)?;
        self.pusher.push(target, message.into().checked()?).await?.await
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
        Err(Error::unavailable("the client closed before all of its operations had ended").in_doubt(true))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Client").finish_non_exhaustive()
    }
}
