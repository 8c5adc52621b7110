//! The task behind a pop or consumer. It talks to the home node, moves to another when that one fails, and cancels the
//! leases that were lost on the way.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use fabriq_calls::{CANCEL_WITHIN, Leaders, lock};
use fabriq_protocol::{
    GroupId, NodeId,
    fault::Code,
    frame::Envelope,
    limits,
    reply::Reply,
    request::{Credit, Pop, Stop, Terms},
};
use fabriq_transport::link::Call;
use tokio::{
    sync::{Notify, mpsc},
    time::{Instant, sleep},
};

use crate::{Client, Error, ErrorKind, delivery::Deliveries, micros};

const HOME_WITHIN: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// What a pop or consumer holds, shared with its deliveries.
#[derive(Default)]
pub(crate) struct Prefetch {
    limit: AtomicU32,
    /// Received and not yet settled, and of those, not yet handed out.
    held: AtomicU32,
    buffered: AtomicU32,
    /// The home node's unspent credit.
    granted: AtomicU32,
    credit_due: Notify,
    /// The leases that a cancellation must spare. Those with a time were dropped, and have expired by then.
    leases: Mutex<BTreeMap<(GroupId, u64), Option<Instant>>>,
}

impl Prefetch {
    pub fn remember(&self, shard: GroupId, lease: u64, count: u32) {
        lock(&self.leases).insert((shard, lease), None);
        self.held.fetch_add(count, SeqCst);
        self.buffered.fetch_add(count, SeqCst);
        self.granted.store(self.granted.load(SeqCst).saturating_sub(count), SeqCst);
    }

    pub fn forget(&self, shard: GroupId, lease: u64, expires_in: Option<Duration>) {
        let mut leases = lock(&self.leases);
        let Some(expires_in) = expires_in else {
            leases.remove(&(shard, lease));
            return;
        };
        let now = Instant::now();
        leases.insert((shard, lease), Some(now + 2 * expires_in + CANCEL_WITHIN));
        if leases.len().is_power_of_two() {
            leases.retain(|_, until| until.is_none_or(|until| until > now));
        }
    }

    fn leases_on(&self, shard: GroupId) -> Vec<u64> {
        lock(&self.leases).range((shard, 0)..=(shard, u64::MAX)).map(|(&(_, lease), _)| lease).collect()
    }

    pub fn unbuffer(&self, count: u32) {
        if self.buffered.fetch_sub(count, SeqCst) == count {
            self.review();
        }
    }

    pub fn free(&self, count: u32) {
        self.held.fetch_sub(count, SeqCst);
        self.review();
    }

    pub fn set_prefetch(&self, prefetch: u32) {
        self.limit.store(prefetch.min(limits::PREFETCH_MAX), SeqCst);
        self.review();
    }

    fn review(&self) {
        if self.credit() > 0 {
            self.credit_due.notify_one();
        }
    }

    /// The credit to grant now. It goes in large steps while the buffer lasts, so that leases stay large.
    fn credit(&self) -> u32 {
        let prefetch = self.limit.load(SeqCst);
        let granted = self.granted.load(SeqCst);
        let spare = prefetch.saturating_sub(self.held.load(SeqCst) + granted);
        if spare >= prefetch / 4 || spare > granted && self.buffered.load(SeqCst) == 0 { spare } else { 0 }
    }

    fn grant(&self) -> u32 {
        let credit = self.credit();
        self.granted.fetch_add(credit, SeqCst);
        credit
    }
}

pub(crate) enum Event {
    Subscribed,
    Leased(Deliveries),
    /// Why the last try came to nothing.
    Retrying(String),
    Failed(Error),
}

/// How one call to a home node ended.
enum End {
    Done,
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
        prefetch: u32,
        lease: Duration,
        wait: Option<Duration>,
    ) -> Result<(mpsc::UnboundedReceiver<Event>, Arc<Prefetch>), Error> {
        limits::check_pop(queue, prefetch, wait.map_or(0, micros))?;
        let prefetch = Arc::new(Prefetch { limit: prefetch.into(), ..Prefetch::default() });
        let (events, receiver) = mpsc::unbounded_channel();
        let fetcher = Self {
            client: client.clone(),
            queue: queue.to_owned(),
            lease,
            wait_until: wait.map(|wait| Instant::now() + wait),
            prefetch: prefetch.clone(),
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
                    self.prefetch.granted.store(0, SeqCst);
                    let pop = Pop {
                        queue: self.queue.clone(),
                        holder,
                        credit: self.prefetch.grant(),
                        wait,
                        lease,
                        terms: Terms::default(),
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

    /// Takes one call's replies and feeds it credit.
    async fn follow(&mut self, mut call: Call) -> End {
        let is_consumer = self.wait_until.is_none();
        self.stopping = false;
        let mut is_subscribed = false;
        let end = loop {
            let reply = tokio::select! {
                biased;
                reply = call.next() => reply,
                () = self.stopped(), if !self.stopping => {
                    self.stopping = true;
                    call.follow_up(Stop);
                    continue;
                }
                () = self.prefetch.credit_due.notified(), if is_consumer && !self.stopping => {
                    if let more @ 1.. = self.prefetch.grant() {
                        call.follow_up(Credit { received: 0, more });
                    }
                    continue;
                }
            };
            match reply {
                Ok(Reply::Subscribed(_)) => {
                    is_subscribed = true;
                    self.report(Event::Subscribed);
                }
                Ok(Reply::Leased(leased)) => match Deliveries::new(&self.client, &self.prefetch, leased) {
                    Ok(deliveries) => {
                        call.follow_up(Credit {
                            received: 1,
                            more: if is_consumer { self.prefetch.grant() } else { 0 },
                        });
                        self.has_delivered = true;
                        self.report(Event::Leased(deliveries));
                    }
                    Err(error) => {
                        call.follow_up(Stop);
                        break End::Refused(error);
                    }
                },
                Ok(Reply::Fault(fault)) if fault.is_transient() => {
                    break End::Retry { lost: fault.code == Code::INTERRUPTED, reason: fault.detail };
                }
                Ok(Reply::Fault(fault)) => break End::Refused(Error::from(fault)),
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
