//! Pipelined pushes.

use std::{
    collections::VecDeque,
    fmt,
    ops::Range,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use fabriq_protocol::limits;

use crate::{
    Error, Message, MessageId,
    pusher::{Outcome, Pusher, Stored},
};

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
    pusher: Arc<Pusher>,
    target: Result<String, Error>,
    results: Results,
}

/// What has become of a producer's messages.
#[derive(Default)]
struct Results {
    /// Its stretches of the batches that it has not yet seen confirmed.
    unconfirmed: VecDeque<(Arc<Outcome>, Range<u32>)>,
    confirmed: u64,
    unknown: u64,
    error: Option<Error>,
    /// The pusher's count, when all of `unconfirmed` was last looked through.
    failures: u64,
}

impl Producer {
    pub(crate) fn new(pusher: Arc<Pusher>, target: &str) -> Self {
        let target = limits::check_name(target).map(|()| target.to_owned()).map_err(Error::from_fault);
        Self { pusher, target, results: Results::default() }
    }

    /// Queues a message, and waits only while the buffer is full. Messages with one key are stored in the order sent.
    ///
    /// The message is sent whether or not its [`Confirmation`] is awaited. An error means that this message was not
    /// queued, either for its own fault or because an earlier one has failed; then [`flush`](Self::flush) clears it.
    pub async fn send(&mut self, message: impl Into<Message>) -> Result<Confirmation, Error> {
        let (target, message) = (self.target.as_ref().map_err(Error::clone)?, message.into());
        let confirmation = self.pusher.push_if(target, message.checked()?, |count| self.results.check(count)).await?;
        let position = confirmation.position;
        match self.results.unconfirmed.back_mut() {
            Some((outcome, run)) if Arc::ptr_eq(outcome, &confirmation.outcome) && run.end == position => run.end += 1,
            _ => self.results.unconfirmed.push_back((confirmation.outcome.clone(), position..position + 1)),
        }
        Ok(confirmation)
    }

    /// Waits for every message sent so far, and returns the first error since the last flush. Cancel safe.
    pub async fn flush(&mut self) -> Result<(), Error> {
        while let Some((outcome, _)) = self.results.unconfirmed.front() {
            outcome.wait().await;
            self.results.collect();
        }
        self.results.error.take().map_or(Ok(()), Err)
    }

    /// How many of its messages this producer has seen confirmed. After a flush that is all that were.
    pub fn confirmed(&self) -> u64 {
        self.results.confirmed
    }

    /// How many of its messages ended with an unknown outcome. The others that are not confirmed were not stored.
    pub fn unknown(&self) -> u64 {
        self.results.unknown
    }
}

impl Results {
    /// Fails if an earlier message has. A slow batch must not hide the failure of a later one.
    fn check(&mut self, failures: u64) -> Result<(), Error> {
        if std::mem::replace(&mut self.failures, failures) != failures {
            self.unconfirmed.make_contiguous().sort_by_cached_key(|(outcome, _)| outcome.get().is_none());
        }
        self.collect();
        self.error.clone().map_or(Ok(()), Err)
    }

    fn collect(&mut self) {
        while let Some((outcome, run)) = self.unconfirmed.pop_front_if(|(outcome, _)| outcome.get().is_some()) {
            let stored = outcome.get().expect("it is fulfilled");
            let accepted_until = stored.accepted.clamp(run.start, run.end);
            self.confirmed += u64::from(accepted_until - run.start);
            let error = stored.error.clone().filter(|_| accepted_until < run.end);
            if error.as_ref().is_some_and(Error::is_outcome_unknown) {
                self.unknown += u64::from(run.end - accepted_until);
            }
            // An unknown outcome is the more important news.
            if error.as_ref().is_some_and(|error| self.error.is_none() || error.is_outcome_unknown()) {
                self.error = error;
            }
        }
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Producer").field("confirmed", &self.confirmed()).finish_non_exhaustive()
    }
}

/// Resolves when a message is fsynced on a majority of its replicas. Dropping it does not stop the push.
pub struct Confirmation {
    outcome: Arc<Outcome>,
    position: u32,
    slot: Option<usize>,
}

impl Confirmation {
    pub(crate) fn new(outcome: Arc<Outcome>, position: u32) -> Self {
        Self { outcome, position, slot: None }
    }

    /// The message's id, and whether it was passed over, so that this is what the shard gave in its place.
    pub(crate) fn poll_place(&mut self, context: &Context) -> Poll<Result<(MessageId, bool), Error>> {
        let Self { outcome, position, slot } = self;
        outcome.poll(slot, context).map(|&Stored { shard, ref parts, accepted, ref error }| {
            if let Some(error) = error.as_ref().filter(|_| *position >= accepted) {
                return Err(error.clone());
            }
            let (first, pushed) = &parts[parts.partition_point(|(first, _)| first <= position) - 1];
            let offset = *position - first;
            Ok(match pushed.duplicates.binary_search_by_key(&offset, |duplicate| duplicate.position) {
                Ok(at) => (
                    MessageId { shard, entry: pushed.duplicates[at].entry, offset: pushed.duplicates[at].offset },
                    true,
                ),
                Err(_) => (MessageId { shard, entry: pushed.entry, offset }, false),
            })
        })
    }
}

impl Future for Confirmation {
    /// For a duplicate, the id is that of the first message.
    type Output = Result<MessageId, Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        self.get_mut().poll_place(context).map_ok(|(id, _)| id)
    }
}

impl fmt::Debug for Confirmation {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Confirmation").finish_non_exhaustive()
    }
}
