//! Leases that outlive the request that took them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fabriq_calls::{Caller, Failure, Leaders, Settler};
use fabriq_protocol::{
    GroupId,
    fault::{Code, Fault},
    limits, micros,
    page::{Page, PagedMessage},
    reply::{FoundLeases, Leased, Reply},
    request::{Action, Credit, FindLeases, Pop, QueuePosition, Settlement, Stop, Terms},
    search::ClientInfo,
};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{Ticket, port::Call, relay::Relay};

/// A pop is served by one node, so others are asked for the rest, for this long at most.
const TOP_UP_WITHIN: Duration = Duration::from_millis(250);
const TOP_UP_BYTES_MAX: usize = 16 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// What to lease.
#[derive(Clone, Copy, Default)]
pub struct Receive {
    pub max: u32,
    pub wait: Duration,
    /// Zero for the queue's setting.
    pub lease: Duration,
    pub terms: Terms,
    /// Marks the leases, so that a caller who never gets them can cancel them.
    pub holder: Option<u64>,
}

pub struct Received {
    pub message: PagedMessage,
    pub ticket: Ticket,
    /// How long its lease is.
    pub duration: Duration,
}

fn count(leased: &Leased) -> u32 {
    leased.messages.spans.iter().map(|span| span.count).sum()
}

/// Oldest first, with each key's messages together.
fn in_order(leases: Vec<Leased>) -> Result<Vec<Received>, Failure> {
    let mut received = Vec::new();
    for Leased { shard, lease, granted_at, duration, messages, .. } in leases {
        received.extend(Page::new(shard, messages)?.messages().map(|message| {
            let span = message.span();
            let queue_position =
                QueuePosition { priority: span.priority, sequence: message.sequence(), attempt: span.attempt };
            Received {
                ticket: Ticket { shard, lease, position: message.position(), queue_position, granted_at },
                message,
                duration: Duration::from_micros(duration),
            }
        }));
    }
    let age = |message: &PagedMessage| (message.span().stored_at, message.id());
    let mut heads = BTreeMap::new();
    for Received { message, .. } in &received {
        if let Some(key) = message.content().key {
            heads.entry(key.to_owned()).or_insert(age(message));
        }
    }
    received
        .sort_by_cached_key(|Received { message, .. }| message.content().key.map_or(age(message), |key| heads[key]));
    Ok(received)
}

pub(crate) async fn find_leases(caller: &Caller<Relay>, queue: &str, tag: u64) -> Result<Vec<Received>, Failure> {
    let found = caller.ask_every_shard::<FoundLeases>(FindLeases { queue: queue.to_owned(), tag }.into()).await?;
    in_order(found.into_iter().flat_map(|(_, found)| found.leases).collect())
}

/// What one receive has so far. Dropping it gives all of that back, and what is still on its way.
pub(crate) struct Taken {
    caller: Caller<Relay>,
    settler: Arc<Settler<Relay, ()>>,
    leases: Vec<Leased>,
    /// The pop that has not ended yet, and its holder.
    open: Option<(Call, u64)>,
    /// Nobody wants the messages any more, and the open pop has been told to stop.
    is_abandoned: bool,
}

impl Taken {
    pub fn new(caller: Caller<Relay>, settler: Arc<Settler<Relay, ()>>) -> Self {
        Self { caller, settler, leases: Vec::new(), open: None, is_abandoned: false }
    }

    pub async fn receive(
        mut self,
        queue: &str,
        receive: Receive,
        client: &ClientInfo,
    ) -> Result<Vec<Received>, Failure> {
        limits::check_pop(queue, receive.max, micros(receive.wait))?;
        self.pop(queue, receive, client).await?;
        let top_up = async {
            let mut held_before = 0;
            while let held = self.leases.iter().map(count).sum::<u32>()
                && (held_before + 1..receive.max).contains(&held)
                && !receive.terms.prefetch
                && self.leases.iter().map(|leased| leased.messages.batch.len()).sum::<usize>() < TOP_UP_BYTES_MAX
                && self
                    .pop(queue, Receive { max: receive.max - held, wait: Duration::ZERO, ..receive }, client)
                    .await
                    .is_ok()
            {
                held_before = held;
            }
        };
        let _ = timeout(TOP_UP_WITHIN, top_up).await;
        in_order(std::mem::take(&mut self.leases))
    }

    /// Pops until it has got something, or the queue is known to be empty at the end of the wait.
    async fn pop(
        &mut self,
        queue: &str,
        Receive { max, wait, lease, terms, holder: given_holder }: Receive,
        client: &ClientInfo,
    ) -> Result<(), Failure> {
        let wait_until = Instant::now() + wait;
        let deadline = self.caller.leaders().deadline() + wait;
        let had = self.leases.len();
        let mut reason = "the node did not answer".to_owned();
        while Instant::now() < deadline {
            let holder = given_holder.unwrap_or_else(|| self.caller.leaders().random());
            let wait = wait_until.saturating_duration_since(Instant::now());
            let pop = Pop {
                queue: queue.to_owned(),
                holder,
                credit: max,
                wait: Some(micros(wait)),
                lease: micros(lease),
                terms,
                client: client.clone(),
            };
            self.open = Some((self.caller.leaders().call_home(pop), holder));
            let ended = timeout_at(deadline, self.follow()).await;
            match ended {
                _ if self.leases.len() > had => return Ok(()),
                Err(_) => break,
                Ok(Ok(())) => return Ok(()),
                // That has cancelled the holder, and only the caller can name another.
                Ok(Err(fault)) if fault.code == Code::INTERRUPTED && given_holder.is_some() => {
                    return Err(Failure::unavailable(fault.detail));
                }
                Ok(Err(fault)) if fault.is_transient() => reason = fault.detail,
                Ok(Err(fault)) if fault.code == Code::NOT_FOUND && self.caller.may_exist(queue).await => {
                    reason = fault.detail
                }
                Ok(Err(fault)) => return Err(fault.into()),
            }
            sleep(RETRY_PAUSE).await;
        }
        Err(Failure::unavailable(format!("the pop got no answer in time: {reason}")))
    }

    /// Takes the replies of the open pop, until it ends. Cancel safe.
    async fn follow(&mut self) -> Result<(), Fault> {
        let Some((call, holder)) = &mut self.open else { return Ok(()) };
        let holder = *holder;
        let last = loop {
            match call.next().await {
                Reply::Leased(leased) => self.leases.push(leased),
                last => break last,
            }
            call.follow_up(Credit { received: 1, more: 0 });
        };
        self.open = None;
        let Reply::Fault(fault) = last else { return Ok(()) };
        if fault.code == Code::INTERRUPTED {
            // Leases may have gone astray, and the next pop is to find their messages.
            let cancelled = self.caller.cancel(holder, |shard| self.leases_on(shard));
            if self.leases.is_empty() {
                cancelled.await;
            }
        }
        Err(fault)
    }

    fn leases_on(&self, shard: GroupId) -> Vec<u64> {
        self.leases.iter().filter(|leased| leased.shard == shard).map(|leased| leased.lease).collect()
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        for leased in &self.leases {
            let release = Settlement { lease: leased.lease, first: 0, count: count(leased), action: Action::Release };
            self.settler.submit(leased.shard, None, release, &[], true);
        }
        if let Some((call, holder)) = self.open.take().filter(|_| !self.is_abandoned) {
            call.follow_up(Stop);
            let mut rest = Self {
                caller: self.caller.clone(),
                settler: self.settler.clone(),
                leases: Vec::new(),
                open: Some((call, holder)),
                is_abandoned: true,
            };
            self.caller.leaders().spawn(async move {
                let _ = timeout(rest.caller.leaders().timeout(), rest.follow()).await;
            });
        }
    }
}
