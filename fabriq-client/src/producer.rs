//! Pipelined pushes.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use fabriq_calls::{Pusher, Queued, Sequence};
use fabriq_protocol::limits;
use fabriq_transport::Router;

use crate::{Error, Message, MessageId};

/// Pushes to one queue or topic without waiting for each message. Made by [`Client::producer`](crate::Client::producer).
///
/// ```no_run
/// # async fn fill(client: fabriq_client::Client) -> Result<(), fabriq_client::Error> {
/// let mut producer = client.producer("orders");
/// for order in 0..100_000 {
///     producer.send(format!("order {order}")).await?;
/// }
/// producer.flush().await?;
/// # Ok(()) }
/// ```
pub struct Producer {
    pusher: Arc<Pusher<Router>>,
    target: Result<String, Error>,
    sequence: Sequence,
}

impl Producer {
    pub(crate) fn new(pusher: Arc<Pusher<Router>>, target: &str) -> Self {
        let target = limits::check_name(target).map(|()| target.to_owned()).map_err(Error::from);
        Self { pusher, target, sequence: Sequence::default() }
    }

    /// Queues a message, and waits only while the buffer is full. Messages with one key are stored in the order sent.
    ///
    /// The message is sent whether or not its [`Confirmation`] is awaited. An error means that this message was not
    /// queued, either for its own fault or because an earlier one has failed; then [`flush`](Self::flush) clears it.
    pub async fn send(&mut self, message: impl Into<Message>) -> Result<Confirmation, Error> {
        let target = self.target.as_ref().map_err(Error::clone)?;
        Ok(Confirmation(self.sequence.push(&self.pusher, target, message.into().checked()?).await?))
    }

    /// Waits for every message sent so far, and returns the first error since the last flush. Cancel safe.
    pub async fn flush(&mut self) -> Result<(), Error> {
        Ok(self.sequence.flush().await?)
    }

    /// How many of its messages this producer has seen confirmed. After a flush that is all that were.
    pub fn confirmed(&self) -> u64 {
        self.sequence.confirmed()
    }

    /// How many of its messages ended with an unknown outcome. The others that are not confirmed were not stored.
    pub fn unknown(&self) -> u64 {
        self.sequence.unknown()
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Producer").field("confirmed", &self.confirmed()).finish_non_exhaustive()
    }
}

/// Resolves when a message is fsynced on a majority of its replicas. Dropping it does not stop the push.
pub struct Confirmation(Queued);

impl Future for Confirmation {
    /// For a duplicate, the id is that of the first message.
    type Output = Result<MessageId, Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        Pin::new(&mut self.get_mut().0).poll(context).map(|placed| Ok(MessageId(placed?.id())))
    }
}

impl fmt::Debug for Confirmation {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Confirmation").finish_non_exhaustive()
    }
}
