//! Pops and consumers.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use fabriq_calls::Leaders;
use tokio::sync::mpsc;

use crate::{
    Client, ConsumeOptions, Delivery, Error, PopOptions, Settlement,
    delivery::Deliveries,
    fetcher::{Buffered, Event, Fetcher},
    prefetch::Prefetch,
};

impl Client {
    /// Takes one ready message, or returns `None` if there is none.
    ///
    /// In a healthy cluster this finds any ready message whose push was confirmed before it began.
    pub async fn pop(&self, queue: &str) -> Result<Option<Delivery>, Error> {
        Ok(self.pop_with(queue, PopOptions::new()).await?.pop())
    }

    /// Takes up to a number of messages, waiting for the first if asked to. It may return fewer than there are.
    ///
    /// Cancel safe: if this future is dropped, what it had taken goes back without spending an attempt.
    pub async fn pop_with(&self, queue: &str, options: PopOptions) -> Result<Vec<Delivery>, Error> {
        let mut deliveries: Vec<Delivery> = self.lease(queue, options).await?.into_iter().flatten().collect();
        deliveries.sort_by_cached_key(|delivery| (std::cmp::Reverse(delivery.priority()), delivery.stored_at()));
        Ok(deliveries)
    }

    async fn lease(&self, queue: &str, options: PopOptions) -> Result<Vec<Deliveries>, Error> {
        let (mut events, _) = Fetcher::start(self, queue, Some(options.max), options.lease, Some(options.wait))?;
        let mut leases = Vec::new();
        let mut reason = "its home node did not answer".to_owned();
        let deadline = self.router.deadline() + options.wait;
        loop {
            let event = tokio::select! {
                biased;
                event = events.recv() => Ok(event),
                () = self.router.until(deadline) => Err(()),
            };
            match event {
                Ok(Some(Event::Leased(buffered))) => leases.extend(buffered.take()),
                Ok(Some(Event::Retrying(why))) => reason = why,
                Ok(Some(Event::Subscribed)) => {}
                Ok(Some(Event::Failed(error))) => return Err(error),
                Err(_) if leases.is_empty() => {
                    return Err(Error::unavailable(format!("the pop got no answer in time: {reason}")));
                }
                Ok(None) if leases.is_empty() && self.router.is_closing() => {
                    return Err(Error::unavailable("the client is closed"));
                }
                Ok(None) | Err(_) => return Ok(leases),
            }
        }
    }

    /// A stream of a queue's messages, as they become ready.
    pub async fn consume(&self, queue: &str) -> Result<Consumer, Error> {
        self.consume_with(queue, ConsumeOptions::new()).await
    }

    /// [`consume`](Self::consume), with options.
    pub async fn consume_with(&self, queue: &str, options: ConsumeOptions) -> Result<Consumer, Error> {
        let (mut events, prefetch) = Fetcher::start(self, queue, options.prefetch, options.lease, None)?;
        match events.recv().await {
            Some(Event::Failed(error)) => Err(error),
            Some(_) => Ok(Consumer { events, prefetch, current: None, starting: None }),
            None => Err(Error::unavailable("the client is closed")),
        }
    }
}

/// A [`Stream`](futures_core::Stream) of deliveries. Made by [`Client::consume`].
///
/// ```no_run
/// # async fn run(client: fabriq_client::Client) -> Result<(), fabriq_client::Error> {
/// let mut orders = client.consume("orders").await?;
/// while let Some(delivery) = orders.receive().await? {
///     println!("{}", String::from_utf8_lossy(delivery.body()));
///     delivery.ack().await?;
/// }
/// # Ok(()) }
/// ```
///
/// It follows leaders and reconnects by itself. An [`Unavailable`](crate::ErrorKind::Unavailable) error says that no node has
/// been able to serve it for a whole time-out, and the stream goes on trying; after any other error it ends. Dropping it gives
/// back the messages in its buffer.
pub struct Consumer {
    events: mpsc::UnboundedReceiver<Event>,
    prefetch: Arc<Prefetch>,
    current: Option<Buffered>,
    /// A last attempt, which is handed out once the shard knows that it has begun.
    starting: Option<(Delivery, Settlement)>,
}

impl Consumer {
    /// The next delivery, or `None` once the stream has ended. Cancel safe.
    pub async fn receive(&mut self) -> Result<Option<Delivery>, Error> {
        std::future::poll_fn(|context| self.poll_delivery(context)).await.transpose()
    }

    pub(crate) fn set_prefetch(&self, prefetch: u32) {
        self.prefetch.set_prefetch(prefetch);
    }

    /// Gives back what is buffered.
    pub(crate) fn release_buffer(&mut self) -> Result<(), Error> {
        self.current = None;
        while let Ok(event) = self.events.try_recv() {
            if let Event::Failed(error) = event {
                return Err(error);
            }
        }
        Ok(())
    }

    fn poll_delivery(&mut self, context: &mut Context) -> Poll<Option<Result<Delivery, Error>>> {
        loop {
            if let Some((_, started)) = &mut self.starting {
                let started = ready!(Pin::new(started).poll(context));
                match self.starting.take() {
                    Some((delivery, _)) if started.is_ok() => return Poll::Ready(Some(Ok(delivery))),
                    unstarted => drop(unstarted.map(|(delivery, _)| delivery.release())),
                }
            }
            match self.current.as_ref().and_then(Buffered::next_delivery) {
                Some(delivery) if delivery.is_on_trial() => {
                    let started = delivery.start();
                    self.starting = Some((delivery, started));
                    continue;
                }
                Some(delivery) => return Poll::Ready(Some(Ok(delivery))),
                None => self.current = None,
            }
            match ready!(self.events.poll_recv(context)) {
                Some(Event::Leased(buffered)) => self.current = Some(buffered),
                Some(Event::Subscribed | Event::Retrying(_)) => {}
                Some(Event::Failed(error)) => return Poll::Ready(Some(Err(error))),
                None => return Poll::Ready(None),
            }
        }
    }
}

impl futures_core::Stream for Consumer {
    type Item = Result<Delivery, Error>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        self.get_mut().poll_delivery(context)
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        drop(self.starting.take().map(|(delivery, _)| delivery.release()));
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Consumer").finish_non_exhaustive()
    }
}
