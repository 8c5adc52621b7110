//! What clients saw, and the checker that holds it to the promises.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use fabriq_client::{Error, MessageId};
use tokio::time::Instant;

/// Nodes whose clocks differ by less than a second each trust their own.
const CLOCK_TOLERANCE: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Confirmed,
    Failed,
    /// Also of an operation that has not ended.
    Unknown,
}

impl Outcome {
    pub fn of<T>(result: &Result<T, Error>) -> Self {
        match result {
            Ok(_) => Self::Confirmed,
            Err(error) if error.is_outcome_unknown() => Self::Unknown,
            Err(_) => Self::Failed,
        }
    }
}

/// A message that a push or an `ack_and_push` tried to create. Its body is its token, which is its place in the history.
#[derive(Debug, Clone)]
pub struct Sent {
    /// The queues that should get it. A queue and its dead-letter queue count as one.
    pub queues: Vec<&'static str>,
    /// Messages with one key are sent in the order of their tokens.
    pub key: Option<String>,
    pub not_before: Instant,
    pub outcome: Outcome,
    pub id: Option<MessageId>,
    /// For an output, the token of its input.
    pub input: Option<usize>,
}

#[derive(Debug, Clone)]
pub struct Received {
    pub token: usize,
    pub queue: &'static str,
    pub id: MessageId,
    pub lease: u64,
    pub attempt: u32,
    pub hops: u8,
    pub at: Instant,
    /// Unless the holder gives it up, nobody else may spend an attempt on it before this.
    pub held_until: Option<Instant>,
    /// When its ack was sent, and how that ended.
    pub ack: Option<(Instant, Outcome)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation {
    pub promise: &'static str,
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}: {}", self.promise, self.detail)
    }
}

pub fn require(holds: bool, promise: &'static str, detail: impl FnOnce() -> String) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(Violation { promise, detail: detail() }) }
}

pub fn no_progress(error: Error) -> Violation {
    Violation { promise: "progress", detail: error.to_string() }
}

#[derive(Debug, Clone, Default)]
pub struct History {
    pub sent: Vec<Sent>,
    pub received: Vec<Received>,
    /// The errors that pops and consumers gave.
    pub pop_errors: Vec<String>,
}

impl Received {
    fn ack_outcome(&self) -> Option<Outcome> {
        self.ack.map(|(_, outcome)| outcome)
    }
}

impl History {
    /// Each message's deliveries in each queue, by lease.
    fn deliveries(&self) -> BTreeMap<(usize, &'static str), Vec<&Received>> {
        let mut all: BTreeMap<_, Vec<&Received>> = BTreeMap::new();
        self.received
            .iter()
            .for_each(|received| all.entry((received.token, received.queue)).or_default().push(received));
        all.values_mut().for_each(|deliveries| deliveries.sort_by_key(|received| received.lease));
        all
    }

    /// Checks what must hold at every moment.
    pub fn check_safety(&self) -> Result<(), Violation> {
        let all = self.deliveries();
        for (&(token, queue), deliveries) in &all {
            let sent = self.sent.get(token).filter(|sent| sent.queues.contains(&queue));
            let show = || format!("message {token} in {queue}: {sent:?}, {deliveries:?}");
            require(sent.is_some(), "only what was sent", show)?;
            let sent = &self.sent[token];
            require(sent.outcome != Outcome::Failed, "a failure never takes effect", show)?;
            require(
                deliveries.iter().all(|received| received.id == sent.id.unwrap_or(deliveries[0].id)),
                "stored once",
                show,
            )?;
            require(deliveries.iter().all(|received| received.hops <= 3), "three hops", show)?;
            require(
                deliveries.iter().all(|received| received.at + CLOCK_TOLERANCE >= sent.not_before),
                "never early",
                show,
            )?;
            for [earlier, later] in deliveries.array_windows() {
                require(earlier.lease < later.lease, "held by one", show)?;
                require(earlier.ack_outcome() != Some(Outcome::Confirmed), "finished once", show)?;
                let has_expired = later.attempt > earlier.attempt;
                require(
                    !has_expired || earlier.held_until.is_none_or(|until| later.at + CLOCK_TOLERANCE >= until),
                    "held by one",
                    show,
                )?;
            }
        }
        let mut inputs = BTreeMap::new();
        for token in all.keys().map(|(token, _)| *token).collect::<BTreeSet<_>>() {
            let earlier = self.sent[token].input.and_then(|input| inputs.insert(input, token));
            require(earlier.is_none(), "effects once", || format!("outputs {earlier:?} and {token} have one input"))?;
        }
        self.check_order(&all)
    }

    fn check_order(&self, all: &BTreeMap<(usize, &'static str), Vec<&Received>>) -> Result<(), Violation> {
        let mut last: BTreeMap<(&str, &str), &Received> = BTreeMap::new();
        // A push whose outcome is unknown may land after a later one.
        for (&(token, queue), deliveries) in
            all.iter().filter(|((token, _), _)| self.sent[*token].outcome == Outcome::Confirmed)
        {
            let Some(key) = &self.sent[token].key else { continue };
            if let Some(before) = last.insert((queue, key), deliveries[deliveries.len() - 1]) {
                let first = deliveries[0];
                let is_after = before.lease < first.lease && before.ack.is_some_and(|(at, _)| at <= first.at);
                require(is_after, "order by key", || format!("{first:?} did not wait for {before:?}"))?;
            }
        }
        Ok(())
    }

    /// Checks that every message that is known to exist has been finished.
    pub fn check_finished(&self) -> Result<(), Violation> {
        let all = self.deliveries();
        let seen: BTreeSet<usize> = all.keys().map(|(token, _)| *token).collect();
        for (token, sent) in self
            .sent
            .iter()
            .enumerate()
            .filter(|(token, sent)| sent.outcome == Outcome::Confirmed || seen.contains(token))
        {
            for &queue in &sent.queues {
                let last = all.get(&(token, queue)).and_then(|deliveries| deliveries.last());
                let is_finished =
                    last.and_then(|last| last.ack_outcome()).is_some_and(|outcome| outcome != Outcome::Failed);
                require(is_finished, "nothing lost", || {
                    format!("message {token} in {queue}: {sent:?}, last seen as {last:?}")
                })?;
            }
        }
        Ok(())
    }
}
