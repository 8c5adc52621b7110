//! The task behind a pop or consumer. It talks to the home node, moves to another when that one fails, and cancels the
//! leases that were lost on the way.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use fabriq_calls::{CANCEL_WITHIN, Leaders, lock};
use fabriq_protocol::{
    NodeId,
    fault::Code,
    frame::Envelope,
    limits,
    reply::Reply,
    request::{Credit, Pop, Stop, Terms},
};
use fabriq_transport::link::Call;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};

use crate::{
    Client, Delivery, Error, ErrorKind,
    delivery::Deliveries,
    micros,
    pace::{PREFETCH_MIN, Pace},
    prefetch::Prefetch,
};

const HOME_WITHIN: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// What a lease has left for its consumer. The fetcher may give that back at any time.
pub(crate) struct Buffered(Arc<Mutex<Option<Deliveries>>>);

impl Buffered {
    pub fn take(self) -> Option<Deliveries> {
        lock(&self.0).take()
    }

    pub fn next_delivery(&self) -> Option<Delivery> {
        lock(&self.0).as_mut()?.next()
    }
}

pub(crate) enum Event {
    Subscribed,
    Leased(Buffered),
    /// Why the last try came to nothing.
    Retrying(String),
    Failed(Error),
}

/// How one call to a home node ended.
enum End {
    Done,
    /// It was ended to void its credit, and another is to follow.
    Withdrawn,
    /// Try again, perhaps elsewhere. `lost` if leases may have gone astray.
    Retry {
        reason: String,
        lost: bool,
    },
    Refused(Error),
}

pub(crate) struct Fetcher {
    client: Client,
    queue: String,
    lease: Duration,
    /// `None` for a consumer.
    wait_until: Option<Instant>,
    prefetch: Arc<Prefetch>,
    /// If the prefetch is to follow it.
    pace: Option<Pace>,
    /// The leases that may still wait for the consumer, the oldest first.
    buffered: VecDeque<Weak<Mutex<Option<Deliveries>>>>,
    events: mpsc::UnboundedSender<Event>,
    has_delivered: bool,
    stopping: bool,
    /// When a consumer reports that the cluster is out of reach.
    give_up: Instant,
}

impl Fetcher {
    pub fn start(
        client: &Client,
        queue: &str,
        prefetch: Option<u32>,
        lease: Duration,
        wait: Option<Duration>,
    ) -> Result<(mpsc::UnboundedReceiver<Event>, Arc<Prefetch>), Error> {
        let pace = prefetch.is_none().then(|| Pace::new(Instant::now()));
        let prefetch = prefetch.unwrap_or(PREFETCH_MIN);
        limits::check_pop(queue, prefetch, wait.map_or(0, micros))?;
        let prefetch = Arc::new(Prefetch::new(prefetch));
        let (events, receiver) = mpsc::unbounded_channel();
        let fetcher = Self {
            client: client.clone(),
            queue: queue.to_owned(),
            lease,
            wait_until: wait.map(|wait| Instant::now() + wait),
            prefetch: prefetch.clone(),
            pace,
            buffered: VecDeque::new(),
            events,
            has_delivered: false,
            stopping: false,
            give_up: client.router.deadline(),
        };
        client.router.spawn(fetcher.run());
        Ok((receiver, prefetch))
    }

    fn report(&self, event: Event) {
        // With nobody left to take them, dropping the deliveries gives them back.
        let _ = self.events.send(event);
    }

    async fn stopped(&self) {
        tokio::select! {
            biased;
            () = self.events.closed() => {}
            () = self.client.router.closing() => {}
        }
    }

    async fn run(mut self) {
        let router = self.client.router.clone();
        let mut avoid: NodeId = 0;
        loop {
            let home = tokio::select! {
                biased;
                () = self.stopped() => return,
                home = router.home(avoid, router.now() + HOME_WITHIN) => home,
            };

            let (holder, end) = match home {
                Ok((node, link)) => {
                    avoid = node;
                    if self.waits_longer_than(HOME_WITHIN) {
                        router.keep_adviser();
                    }
                    let holder = router.random();
                    let lease = micros(self.lease);
                    let wait = self.wait_until.map(|until| micros(until.saturating_duration_since(Instant::now())));

                    let pop = Pop {
                        queue: self.queue.clone(),
                        holder,
                        credit: self.prefetch.grant_anew(),
                        wait,
                        lease,
                        terms: Terms::default(),
                        client: (*self.client.info).clone(),
                    };
                    (holder, self.follow(link.call(Envelope::default(), pop.into())).await)
                }
                Err(failure) if failure.is_unavailable() => {
                    (0, End::Retry { reason: failure.fault.detail, lost: false })
                }
                Err(failure) => (0, End::Refused(failure.into())),
            };
            let reason = match end {
                End::Done => return,
                End::Withdrawn => {
                    avoid = 0;
                    continue;
                }
                End::Refused(error)
                    if error.kind() == ErrorKind::NotFound && self.client.caller.may_exist(&self.queue).await =>
                {
                    "the home node has not heard of the queue yet".to_owned()
                }
                End::Refused(error) => return self.report(Event::Failed(error)),
                End::Retry { reason, lost } => {
                    if lost {
                        self.cancel(holder).await;
                    }
                    reason
                }
            };
            if self.wait_until.is_some() && self.has_delivered {
                return;
            }
            if self.wait_until.is_some() {
                self.report(Event::Retrying(reason));
            } else if router.now() >= self.give_up {
                self.report(Event::Failed(Error::unavailable(reason)));
                self.give_up = router.deadline();
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    fn waits_longer_than(&self, time: Duration) -> bool {
        self.wait_until.is_none_or(|until| until > Instant::now() + time)
    }

    fn buffer(&mut self, deliveries: Deliveries) {
        let buffered = Arc::new(Mutex::new(Some(deliveries)));
        while self.buffered.pop_front_if(|lease| lease.strong_count() == 0).is_some() {}
        self.buffered.push_back(Arc::downgrade(&buffered));
        self.report(Event::Leased(Buffered(buffered)));
    }

    /// Fits the prefetch to the consumer's pace, and gives back the latest leases if that has fallen far.
    fn follow_pace(&mut self) {
        let Some(pace) = &mut self.pace else { return };
        pace.settled(self.prefetch.take_freed(), Instant::now());
        self.prefetch.set_prefetch(pace.prefetch());
        while self.prefetch.has_surplus()
            && let Some(lease) = self.buffered.pop_back()
        {
            drop(lease.upgrade().and_then(|lease| Buffered(lease).take()));
        }
    }

    /// Takes one call's replies and feeds it credit.
    async fn follow(&mut self, mut call: Call) -> End {
        let is_consumer = self.wait_until.is_none();
        self.stopping = false;
        let mut is_subscribed = false;
        let mut is_withdrawn = false;
        let end = loop {
            if self.pace.is_some() && self.prefetch.has_granted_surplus() && !self.stopping {
                is_withdrawn = true;
                self.stopping = true;
                call.follow_up(Stop);
            }
            let review_at = self.pace.as_ref().and_then(Pace::next_review);
            let reply = tokio::select! {
                biased;
                reply = call.next() => reply,
                () = self.stopped(), if !self.stopping => {
                    self.stopping = true;
                    call.follow_up(Stop);
                    continue;
                }
                () = self.prefetch.credit_due(), if is_consumer && !self.stopping => {
                    self.follow_pace();
                    if let more @ 1.. = self.prefetch.grant() {
                        call.follow_up(Credit { received: 0, more });
                    }
                    continue;
                }
                () = async { sleep_until(review_at.expect("it is enabled")).await }, if review_at.is_some() => {
                    self.follow_pace();
                    continue;
                }
            };
            match reply {
                Ok(Reply::Subscribed(_)) => {
                    is_subscribed = true;
                    self.report(Event::Subscribed);
                }
                Ok(Reply::Leased(leased)) => {
                    let bytes = leased.messages.batch.len();
                    match Deliveries::new(&self.client.router, &self.client.settler, &self.prefetch, leased) {
                        Ok(deliveries) => {
                            if let Some(pace) = &mut self.pace {
                                pace.received(deliveries.count_left(), bytes);
                            }
                            self.follow_pace();
                            call.follow_up(Credit {
                                received: 1,
                                more: if is_consumer { self.prefetch.grant() } else { 0 },
                            });
                            self.has_delivered = true;
                            self.buffer(deliveries);
                        }
                        Err(error) => {
                            call.follow_up(Stop);
                            break End::Refused(error);
                        }
                    }
                }
                Ok(Reply::Fault(fault)) if fault.is_transient() => {
                    break End::Retry { lost: fault.code == Code::INTERRUPTED, reason: fault.detail };
                }
                Ok(Reply::Fault(fault)) => break End::Refused(Error::from(fault)),
                Ok(_) if is_withdrawn => break End::Withdrawn,
                Ok(_) => break End::Done,
                Err(failure) => break End::Retry { reason: failure.fault.detail, lost: true },
            }
        };
        if is_subscribed {
            self.give_up = self.client.router.deadline();
        }
        end
    }

    /// Has every shard release the holder's leases that never arrived here. Only a pop that could otherwise miss those
    /// messages waits for that.
    async fn cancel(&self, holder: u64) {
        let cancelled = self.client.caller.cancel(holder, |shard| self.prefetch.leases_on(shard));
        if !self.waits_longer_than(CANCEL_WITHIN) {
            cancelled.await;
        }
    }
}
