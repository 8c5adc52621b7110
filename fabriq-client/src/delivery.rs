//! Leased messages: settling them, and renewing their leases meanwhile.

use std::{
    fmt,
    ops::{Deref, Range},
    pin::Pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use fabriq_calls::{Leaders, Outputs, Promise, SettleOutcome, Settler, verdict};
use fabriq_protocol::{
    GroupId,
    fault::{Code, Fault},
    limits,
    page::Page,
    reply::Leased,
    request::{self, Action},
};
use fabriq_transport::Router;

use crate::{Error, Message, StoredMessage, micros, prefetch::Prefetch};

/// One lease, for as long as anything of it is buffered, handed out or being settled.
pub(crate) struct Held {
    settler: Arc<Settler<Router, Held>>,
    prefetch: Arc<Prefetch>,
    shard: GroupId,
    lease: u64,
    duration: Duration,
    hops: u8,
    swept: bool,
    page: Arc<Page>,
    /// For each position, whether it is still to be renewed.
    open: Vec<AtomicBool>,
    unsettled: AtomicU32,
    /// Some delivery was dropped, so the lease lives on until it expires.
    neglected: AtomicBool,
    renewer: tokio::task::AbortHandle,
}

impl Held {
    /// Queues an action on some positions. `outputs` are the encoded messages that it pushes.
    fn settle(
        self: &Arc<Self>,
        positions: Range<u32>,
        action: Action,
        outputs: &[u8],
        now: bool,
    ) -> Arc<SettleOutcome> {
        let settlement =
            request::Settlement { lease: self.lease, first: positions.start, count: positions.len() as u32, action };
        self.settler.submit(self.shard, Some(self), settlement, outputs, now)
    }
    fn open_ranges(&self) -> Vec<Range<u32>> {
        let mut ranges: Vec<Range<u32>> = Vec::new();
        for (position, _) in (0..).zip(&self.open).filter(|(_, open)| open.load(Relaxed)) {
            match ranges.last_mut() {
                Some(last) if last.end == position => last.end += 1,
                _ => ranges.push(position..position + 1),
            }
        }
        ranges
    }

    /// Stops renewing these positions and frees their credit. Returns whether they were the lease's last.
    fn let_go(&self, positions: Range<u32>) -> bool {
        let count = positions.len() as u32;
        let were_last = self.close(positions);
        self.prefetch.free(count);
        were_last
    }

    /// The same, but for their credit.
    fn close(&self, positions: Range<u32>) -> bool {
        let count = positions.len() as u32;
        positions.for_each(|position| self.open[position as usize].store(false, Relaxed));
        self.unsettled.fetch_sub(count, Relaxed) == count
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.renewer.abort();
        self.prefetch.forget(self.shard, self.lease, self.neglected.load(Relaxed).then_some(self.duration));
    }
}

async fn renew(held: Weak<Held>, duration: Duration) {
    loop {
        tokio::time::sleep(duration / 3).await;
        let Some(held) = held.upgrade() else { return };
        let renew = |range| held.settle(range, Action::Renew(micros(duration)), &[], true);
        for outcome in held.open_ranges().into_iter().map(renew).collect::<Vec<_>>() {
            let refusals = outcome.wait().await.iter().flat_map(|settled| &settled.refusals);
            for refusal in refusals.filter(|refusal| refusal.lease == held.lease) {
                let lost = held.open.iter().skip(refusal.first as usize).take(refusal.count as usize);
                lost.for_each(|open| open.store(false, Relaxed));
            }
        }
    }
}

/// The messages of a lease that are not yet handed out. Dropping it gives them back.
pub(crate) struct Deliveries {
    held: Arc<Held>,
    positions: Range<u32>,
}

impl Deliveries {
    pub fn new(
        router: &Router,
        settler: &Arc<Settler<Router, Held>>,
        prefetch: &Arc<Prefetch>,
        leased: Leased,
    ) -> Result<Self, Error> {
        if leased.shard >= router.shards() {
            return Err(Error::new(Code::UNEXPECTED, "the node's reply names a shard that does not exist"));
        }
        let page = Page::new(leased.shard, leased.messages)?;
        let duration = Duration::from_micros(leased.duration);
        let count = page.batch().count();
        prefetch.remember(leased.shard, leased.lease, count);
        let held = Arc::new_cyclic(|held| Held {
            settler: settler.clone(),
            prefetch: prefetch.clone(),
            shard: leased.shard,
            lease: leased.lease,
            duration,
            hops: leased.hops,
            swept: leased.swept,
            page,
            open: (0..count).map(|_| AtomicBool::new(true)).collect(),
            unsettled: AtomicU32::new(count),
            neglected: AtomicBool::new(false),
            renewer: router.runtime().spawn(renew(held.clone(), duration)).abort_handle(),
        });
        Ok(Self { held, positions: 0..count })
    }

    pub fn count_left(&self) -> u32 {
        self.positions.len() as u32
    }
}

impl Iterator for Deliveries {
    type Item = Delivery;

    fn next(&mut self) -> Option<Delivery> {
        for position in self.positions.by_ref() {
            self.held.prefetch.unbuffer(1);
            // One whose lease was lost in the buffer is someone else's by now.
            if self.held.open[position as usize].load(Relaxed) {
                let message = StoredMessage(self.held.page.message(position));
                return Some(Delivery { message, held: self.held.clone(), settled: false });
            }
            self.held.let_go(position..position + 1);
        }
        None
    }
}

impl Drop for Deliveries {
    fn drop(&mut self) {
        if !self.positions.is_empty() {
            self.held.close(self.positions.clone());
            self.held.prefetch.give_back(self.count_left());
            self.held.settle(self.positions.clone(), Action::Release, &[], true);
        }
    }
}

/// A message under a lease. It derefs to the [`StoredMessage`], which has the body and the rest.
///
/// The client renews the lease for as long as this exists. If it is dropped unsettled, the lease runs out and the
/// message is delivered again.
pub struct Delivery {
    message: StoredMessage,
    held: Arc<Held>,
    settled: bool,
}

impl Delivery {
    /// Finishes the message. Once that is confirmed it never returns.
    ///
    /// The ack is sent whether or not it is awaited, within about 2 ms, so a fast consumer can go on and await many of
    /// them later. Before the program ends, await them or [close](crate::Client::close) the client. The compiler warns
    /// of one that is forgotten:
    ///
    /// ```compile_fail
    /// # #![deny(unused_must_use)]
    /// # fn finish(delivery: fabriq_client::Delivery) {
    /// delivery.ack();
    /// # }
    /// ```
    pub fn ack(self) -> Settlement {
        self.settle(Action::Ack, &[])
    }

    /// Finishes the message and pushes these outputs, each to its queue or topic, in one step: all of it happens
    /// or none does. If an output is refused, the message goes back to its queue without spending an attempt.
    ///
    /// An output with no `traceparent` header gets this message's, with its `tracestate`.
    pub fn ack_and_push<T: Into<String>, M: Into<Message>>(
        self,
        outputs: impl IntoIterator<Item = (T, M)>,
    ) -> Settlement {
        match self.encode(outputs) {
            Ok(Outputs { targets, bytes }) => self.settle(Action::ack_with(targets), &bytes),
            Err(error) => self.fail(error),
        }
    }

    /// Pushes some of this message's outputs ahead of its ack, where there are too many for one step. They are created
    /// only while the lease holds and the message's [progress](StoredMessage::progress) is below `progress`, which it
    /// then becomes. So a consumer that takes over can go on from there, and each part appears once.
    ///
    /// Await each part before the next. If one is refused, the message goes back to its queue.
    pub fn push_part<T: Into<String>, M: Into<Message>>(
        &self,
        progress: u64,
        outputs: impl IntoIterator<Item = (T, M)>,
    ) -> Settlement {
        self.settlement(match self.encode(outputs) {
            Ok(Outputs { targets, bytes }) => {
                self.held.settle(self.positions(), Action::Advance(progress, targets), &bytes, true)
            }
            Err(fault) => Promise::fulfilled(Err(fault.into())),
        })
    }

    /// Says that this attempt failed. The message returns after the queue's back-off, or is dead-lettered with
    /// `error` if that was its last attempt.
    pub fn nack(self, error: &str) -> Settlement {
        self.settle(Action::nack(None, error), &[])
    }

    /// [`nack`](Self::nack), with this delay in place of the queue's back-off.
    pub fn nack_with_delay(self, error: &str, delay: Duration) -> Settlement {
        match limits::check_span("the delay", micros(delay), 0, limits::DELAY_MAX) {
            Ok(()) => self.settle(Action::nack(Some(micros(delay)), error), &[]),
            Err(fault) => self.fail(fault),
        }
    }

    /// Gives the message back untouched. It is ready again at once, and no attempt is spent.
    pub fn release(self) -> Settlement {
        self.settle(Action::Release, &[])
    }

    /// The number of the lease. For one message it rises with each delivery, so an outside system can refuse the
    /// work of a consumer whose lease has ended.
    pub fn lease(&self) -> u64 {
        self.held.lease
    }

    /// How many requests between nodes it took to find the message: 0 to 3.
    pub fn hops(&self) -> u8 {
        self.held.hops
    }

    /// Whether the first hops found nothing, so that every leader was asked. [`hops`](Self::hops) counts from there.
    pub fn swept(&self) -> bool {
        self.held.swept
    }

    /// Tells the shard that work on a last attempt begins.
    pub(crate) fn start(&self) -> Settlement {
        self.settlement(self.held.settle(self.positions(), Action::Start, &[], true))
    }

    fn encode<T: Into<String>, M: Into<Message>>(
        &self,
        outputs: impl IntoIterator<Item = (T, M)>,
    ) -> Result<Outputs, Fault> {
        let mut encoded = Outputs::default();
        for (target, message) in outputs {
            let message = message.into();
            let mut output = message.checked()?;
            output.continue_trace(&self.message.0.content());
            encoded.add(target.into(), &output)?;
        }
        Ok(encoded)
    }

    fn positions(&self) -> Range<u32> {
        let position = self.message.0.position();
        position..position + 1
    }

    fn settlement(&self, outcome: Arc<SettleOutcome>) -> Settlement {
        let Held { shard, lease, ref settler, .. } = *self.held;
        Settlement {
            outcome,
            settler: Some(settler.clone()),
            shard,
            lease,
            position: self.message.0.position(),
            slot: None,
        }
    }

    fn settle(mut self, action: Action, outputs: &[u8]) -> Settlement {
        self.settled = true;
        let is_last = self.held.let_go(self.positions());
        // No other message waits for the plain ack of one without a key.
        let now = is_last && (action != Action::Ack || self.held.page.batch().has_attributes());
        self.settlement(self.held.settle(self.positions(), action, outputs, now))
    }

    /// What was asked cannot be done, and would be asked again, so the attempt counts as failed.
    fn fail(self, fault: Fault) -> Settlement {
        let settlement = self.nack(&fault.detail);
        Settlement { outcome: Promise::fulfilled(Err(fault.into())), ..settlement }
    }
}

impl Deref for Delivery {
    type Target = StoredMessage;

    fn deref(&self) -> &StoredMessage {
        &self.message
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        if !self.settled {
            self.held.neglected.store(true, Relaxed);
            self.held.let_go(self.positions());
        }
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Delivery").field("message", &self.message).field("lease", &self.lease()).finish()
    }
}

/// Resolves when an ack, nack or release is fsynced on a majority of replicas. Dropping it does not stop that.
#[must_use = "await it, now or later, to learn whether it was confirmed"]
pub struct Settlement {
    outcome: Arc<SettleOutcome>,
    /// Until the first poll, which sends the settlement if it is waiting for company.
    settler: Option<Arc<Settler<Router, Held>>>,
    shard: GroupId,
    lease: u64,
    position: u32,
    slot: Option<usize>,
}

impl Settlement {
    /// Whether awaiting this would return at once.
    pub fn is_finished(&self) -> bool {
        self.outcome.get().is_some()
    }

    /// For a caller that wants the result but is not held up by it.
    pub(crate) fn unhurried(self) -> Self {
        Self { settler: None, ..self }
    }
}

impl Future for Settlement {
    type Output = Result<(), Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        let Self { outcome, settler, shard, lease, position, slot } = self.get_mut();
        if let Some(settler) = settler.take().filter(|_| outcome.get().is_none()) {
            settler.hurry(*shard);
        }
        outcome.poll(slot, context).map(|outcome| Ok(verdict(outcome, *lease, *position, None)?))
    }
}

impl fmt::Debug for Settlement {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Settlement").field("lease", &self.lease).finish_non_exhaustive()
    }
}
