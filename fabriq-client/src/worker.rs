//! The worker loop: runs a function for each message, and settles the message by its result.

use std::{
    fmt::Display,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    pin::pin,
    time::Duration,
};

use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};

use crate::{Client, ConsumeOptions, Delivery, Error, ErrorKind, Message, Settlement, StoredMessage, WorkOptions};

/// A worker takes ahead only what it expects to start within this time, which covers the wait for a lease.
const LOOK_AHEAD: Duration = Duration::from_millis(8);
const AHEAD_PER_SLOT_MAX: f64 = 16.0;
/// Nothing is taken ahead of tasks this long, and what was goes back when no task has ended for this long.
const STALL: Duration = Duration::from_millis(50);
/// After outputs were refused for lack of room or of a subscriber, no task starts for this long, since it would run in vain.
const REST: Duration = Duration::from_secs(1);

/// What a task pushes as it finishes: each message with its queue or topic.
pub type Outputs = Vec<(String, Message)>;

/// What [`Client::work`] did.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkReport {
    /// Tasks that succeeded, and whose ack was confirmed.
    pub succeeded: u64,
    /// Tasks that returned an error, panicked or ran out of time.
    pub failed: u64,
    /// Tasks that were given back at the stop.
    pub released: u64,
    /// Tasks that succeeded but whose ack was refused or not confirmed, so that they may run again.
    pub unconfirmed: u64,
}

enum Ending {
    Succeeded(Outputs),
    Failed(String),
    Released,
}

impl Client {
    /// Runs `handler` for each message of a queue, until `stop` resolves or the queue is deleted.
    ///
    /// The lease is renewed while a task runs. A task that returns its outputs is finished with
    /// [`ack_and_push`](Delivery::ack_and_push), so they appear exactly once. One that fails, panics or runs out of
    /// time is nacked with the reason. The worker holds no more than it can start at once, so a busy one starves no
    /// other. Once it has started, it outlasts outages of the cluster, and ends with an error only where trying
    /// again cannot help.
    ///
    /// ```no_run
    /// # async fn run(client: fabriq_client::Client) -> Result<(), fabriq_client::Error> {
    /// let options = fabriq_client::WorkOptions::new().concurrency(8);
    /// client.work("words", options, std::future::pending(), |task| async move {
    ///     let word = std::str::from_utf8(task.body())?;
    ///     Ok::<_, std::str::Utf8Error>(vec![("shouts".to_owned(), word.to_uppercase().into())])
    /// }).await?;
    /// # Ok(()) }
    /// ```
    pub async fn work<F, E>(
        &self,
        queue: &str,
        options: WorkOptions,
        stop: impl Future<Output = ()>,
        mut handler: impl FnMut(StoredMessage) -> F,
    ) -> Result<WorkReport, Error>
    where
        F: Future<Output = Result<Outputs, E>> + Send + 'static,
        E: Display + 'static,
    {
        let slots = options.concurrency;
        let mut consumer = self.consume_with(queue, ConsumeOptions::new().prefetch(slots).lease(options.lease)).await?;
        let mut stop = pin!(stop);
        let (abort, aborted) = watch::channel(());
        let mut running = JoinSet::new();
        let mut ledger = Ledger::default();
        let mut typical = None::<Duration>;
        let mut last_end = Instant::now();
        while ledger.fatal.is_none() {
            let has_room = running.len() < slots as usize;
            tokio::select! {
                biased;
                () = &mut stop => break,
                Some(Ok((delivery, ending, took))) = running.join_next() => {
                    ledger.settle(delivery, ending);
                    last_end = Instant::now();
                    let mean = *typical.insert(typical.map_or(took, |typical| (typical * 7 + took) / 8));
                    consumer.set_prefetch(slots + ahead(slots, mean));
                }
                Some(Ok(result)) = ledger.settling.join_next() => ledger.record(result),
                () = sleep_until(ledger.rest_until.unwrap_or(last_end)), if ledger.rest_until.is_some() => {
                    ledger.rest_until = None;
                }
                delivery = consumer.receive(), if has_room && ledger.rest_until.is_none() => match delivery {
                    Ok(Some(delivery)) => {
                        let task = catch_unwind(AssertUnwindSafe(|| handler(StoredMessage::clone(&delivery))));
                        let task = async { task.unwrap_or_else(|panic| resume_unwind(panic)).await };
                        running.spawn(run(delivery, task, options.timeout, aborted.clone()));
                        last_end = Instant::now();
                    }
                    Ok(None) => break,
                    Err(error) => ledger.stream_failed(error),
                },
                () = sleep_until(last_end + STALL), if !has_room => {
                    (typical, last_end) = (None, Instant::now());
                    consumer.set_prefetch(slots);
                    consumer.release_buffer().unwrap_or_else(|error| ledger.stream_failed(error));
                }
            }
        }
        drop(consumer);
        let mut grace = pin!(tokio::time::sleep(options.grace));
        let mut abort = Some(abort);
        while !running.is_empty() {
            tokio::select! {
                biased;
                Some(Ok((delivery, ending, _))) = running.join_next() => ledger.settle(delivery, ending),
                () = &mut grace, if abort.is_some() => abort = None,
            }
        }
        while let Some(Ok(result)) = ledger.settling.join_next().await {
            ledger.record(result);
        }
        ledger.fatal.map_or(Ok(ledger.report), Err)
    }
}

/// How many tasks to take beyond those that run, when each takes about `mean`.
fn ahead(slots: u32, mean: Duration) -> u32 {
    let per_slot = if mean < STALL { LOOK_AHEAD.div_duration_f64(mean).min(AHEAD_PER_SLOT_MAX) } else { 0.0 };
    (f64::from(slots) * per_slot).ceil() as u32
}

async fn run<E: Display>(
    delivery: Delivery,
    task: impl Future<Output = Result<Outputs, E>> + Send + 'static,
    limit: Duration,
    mut aborted: watch::Receiver<()>,
) -> (Delivery, Ending, Duration) {
    let started = Instant::now();
    let mut task = pin!(task);
    let guarded = std::future::poll_fn(|context| {
        let polled = catch_unwind(AssertUnwindSafe(|| task.as_mut().poll(context)));
        match polled {
            Ok(polled) => {
                polled.map(|result| result.map_or_else(|error| Ending::Failed(error.to_string()), Ending::Succeeded))
            }
            Err(_) => Ending::Failed("the task panicked".to_owned()).into(),
        }
    });
    let ending = tokio::select! {
        biased;
        ending = timeout(limit, guarded) => ending.unwrap_or_else(|_| Ending::Failed(format!("the task timed out after {limit:?}"))),
        _ = aborted.changed() => Ending::Released,
    };
    (delivery, ending, started.elapsed())
}

/// Settles tasks and counts how they end.
#[derive(Default)]
struct Ledger {
    report: WorkReport,
    /// Each gives the result of an ack, or `None` for any other settlement.
    settling: JoinSet<Option<Result<(), Error>>>,
    fatal: Option<Error>,
    rest_until: Option<Instant>,
}

impl Ledger {
    fn settle(&mut self, delivery: Delivery, ending: Ending) {
        let (settlement, is_ack): (Settlement, _) = match ending {
            Ending::Succeeded(outputs) => (delivery.ack_and_push(outputs), true),
            Ending::Failed(error) => {
                self.report.failed += 1;
                (delivery.nack(&error), false)
            }
            Ending::Released => {
                self.report.released += 1;
                (delivery.release(), false)
            }
        };
        self.settling.spawn(async move { Some(settlement.unhurried().await).filter(|_| is_ack) });
    }

    fn stream_failed(&mut self, error: Error) {
        self.fatal = Some(error).filter(|error| error.kind() != ErrorKind::Unavailable);
    }

    fn record(&mut self, ack: Option<Result<(), Error>>) {
        match ack {
            Some(Ok(())) => self.report.succeeded += 1,
            Some(Err(error)) => {
                self.report.unconfirmed += 1;
                match error.kind() {
                    ErrorKind::NotFound | ErrorKind::Denied | ErrorKind::Forbidden => self.fatal = Some(error),
                    ErrorKind::QueueFull | ErrorKind::DiskFull | ErrorKind::Conflict => {
                        self.rest_until = Some(Instant::now() + REST);
                    }
                    _ => {}
                }
            }
            None => {}
        }
    }
}
